#include "kernels/cpu/cpu.h"

#include <stdlib.h>

#include "kernels/cpu/limits.h"
#include "kernels/cpu/row.h"
#include "proto/ops/indices.h"

#define CACHE_LINE   64
#define TASK_INDICES 32768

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
    free((*cpu)->scratch);
    free(*cpu);
    *cpu = NULL;
}

void *dev_cpu_scratch(dev_cpu_t *cpu, size_t bytes)
{
    if (!cpu->scratch || bytes > cpu->scratch_bytes) {
        free(cpu->scratch);
        cpu->scratch_bytes = (bytes / CACHE_LINE + 1) * CACHE_LINE;
        cpu->scratch = aligned_alloc(CACHE_LINE, cpu->scratch_bytes);
    }
    return cpu->scratch;
}

const char *dev_cpu_isa(const dev_cpu_t *cpu)
{
    return dev_isa_name(cpu->isa);
}

unsigned dev_cpu_threads(const dev_cpu_t *cpu)
{
    return dev_pool_threads(cpu->pool);
}

dev_status_t dev_cpu_fits(const dev_op_t *op, dev_error_t *err)
{
    const dev_cpu_row_t *row = dev_cpu_list[DEV_OP_INDEX(op->code)];
    if (!row)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "the CPU has no kernel for %s",
                        dev_op_def(op->code)->name);
    return row->fits ? row->fits(op, err) : DEV_OK;
}

typedef struct {
    const dev_operand_t *indices;
    int64_t count, bound;
    _Atomic int64_t valid_tasks;
} check_t;

static void check_some_indices(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    check_t *check = context;
    int64_t first = task * TASK_INDICES, end = DEV_MIN(first + TASK_INDICES, check->count);
    check->valid_tasks += dev_indices_are_valid(check->indices, first, end, check->bound);
}

/* Checking a gather's indices takes a third as long as the gather, so threads share that too. False
 * if one is bad, or the op has anything but one large tensor of indices to check. */
static bool has_many_valid_indices(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const unsigned bounded = dev_op_bounded(op);
    if (!bounded || bounded & (bounded - 1) || def->check_values)
        return false;
    const dev_operand_info_t *info = &def->operands[__builtin_ctz(bounded)];
    const dev_operand_t *indices = &op->operands[__builtin_ctz(bounded)];
    const int64_t count = dev_layout_elements(&indices->layout);
    if (info->role != DEV_ROLE_INDICES || count <= TASK_INDICES)
        return false;
    check_t check = {indices, count, .bound = dev_op_bound(op, info)};
    dev_pool_run(cpu->pool, dev_divide_up(count, TASK_INDICES), check_some_indices, &check);
    return check.valid_tasks == dev_divide_up(count, TASK_INDICES);
}

dev_status_t dev_cpu_run(dev_cpu_t *cpu, const dev_op_t *op, const char **out_kernel,
                         dev_error_t *err)
{
    if (!has_many_valid_indices(cpu, op))
        DEV_TRY(dev_op_check_values_while(op, dev_checkpoint, err));
    const char *kernel = dev_cpu_list[DEV_OP_INDEX(op->code)]->run(cpu, op);
    if (!kernel)
        return dev_out_of_memory(err);
    *out_kernel = kernel;
    return DEV_OK;
}
