/* CPU rows that run each op's reference, so that tests in Python can compare those with PyTorch. */
#include "kernels/cpu/row.h"
#include "kernels/reference/reference.h"

static const char *run(dev_cpu_t *cpu, const dev_op_t *op)
{
    (void)cpu;
    dev_error_t err;
    return dev_reference_run(op, &err) == DEV_OK ? "reference" : NULL;
}

static const dev_cpu_row_t row = {.run = run};

#define ENTRY(constant, code, name) [DEV_OP_INDEX(code)] = &row,
const dev_cpu_row_t *const dev_cpu_list[DEV_MAX_OPS] = {DEV_OPS(ENTRY)};
