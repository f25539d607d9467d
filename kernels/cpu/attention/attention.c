#include "kernels/cpu/row.h"
#include "kernels/reference/reference.h"

static const char *attention(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_error_t err;
    (void)cpu;
    return dev_reference_run(op, &err) == DEV_OK ? "attention_reference" : NULL;
}

const dev_cpu_row_t dev_cpu_attention = {.run = attention};
