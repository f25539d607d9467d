#include "kernels/cpu/cpu.h"

#include <stdlib.h>

#include "kernels/cpu/elementwise/elementwise.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/limits.h"
#include "kernels/cpu/matmul/matmul.h"
#include "kernels/cpu/pool.h"
#include "kernels/reference/reference.h"

struct dev_cpu {
    dev_isa_t isa;
    dev_pool_t *pool;
    dev_multiplier_t *multiplier;
};

dev_status_t dev_cpu_create(const char *isa, unsigned threads, dev_cpu_t **out_cpu,
                            dev_error_t *err)
{
    dev_cpu_t *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "no memory for a CPU device");
    dev_status_t status = dev_isa_choose(isa, &cpu->isa, err);
    if (status == DEV_OK)
        status = dev_pool_create(threads ? threads : dev_host_threads(), &cpu->pool, err);
    if (status == DEV_OK)
        status = dev_multiplier_create(cpu->pool, cpu->isa, &cpu->multiplier, err);
    if (status != DEV_OK) {
        dev_cpu_destroy(&cpu);
        return status;
    }
    *out_cpu = cpu;
    return DEV_OK;
}

void dev_cpu_destroy(dev_cpu_t **cpu)
{
    if (!*cpu)
        return;
    dev_multiplier_destroy(&(*cpu)->multiplier);
    dev_pool_destroy(&(*cpu)->pool);
    free(*cpu);
    *cpu = NULL;
}

const char *dev_cpu_isa(const dev_cpu_t *cpu)
{
    return dev_isa_name(cpu->isa);
}

unsigned dev_cpu_threads(const dev_cpu_t *cpu)
{
    return dev_pool_threads(cpu->pool);
}

int64_t dev_cpu_exact_products(const dev_cpu_t *cpu)
{
    return dev_multiplier_exact_products(cpu->multiplier);
}

dev_status_t dev_cpu_run(dev_cpu_t *cpu, const dev_op_t *op, const char **out_kernel,
                         dev_error_t *err)
{
    DEV_TRY(dev_op_check_values(op, err));
    if (op->code != DEV_OP_MATMUL && op->code != DEV_OP_GROUPED_MATMUL)
        return dev_elementwise_run(cpu->pool, cpu->isa, op, out_kernel, err);
    if (op->args.matmul.k == 0) { /* nothing to multiply: the result is the bias */
        *out_kernel = "reference";
        return dev_reference_run(op, err);
    }
    *out_kernel = dev_multiplier_run(cpu->multiplier, op);
    return DEV_OK;
}
