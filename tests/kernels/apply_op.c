/* Applies an op of one input to standard input, so that tests in Python can reach every kernel set.
 *
 *   apply_op                                             lists the usable sets
 *   apply_op SET OP FROM TO ROWS IN_COLUMNS OUT_COLUMNS [PARAM]... [SCALAR]...
 *
 * SET may be "reference". Numbers after the op's parameters are further inputs, each one f32. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "kernels/reference/host.h"
#include "kernels/reference/reference.h"

enum {
    ARG_SET = 1,
    ARG_OP,
    ARG_FROM,
    ARG_TO,
    ARG_ROWS,
    ARG_IN_COLUMNS,
    ARG_OUT_COLUMNS,
    ARG_PARAMS
};

static dev_status_t allocate(const char *dtype, const char *rows, const char *columns,
                             dev_operand_t *out_operand, dev_error_t *err)
{
    dev_layout_t layout = {
        dev_dtype_from_name(dtype), 2, {strtoll(rows, NULL, 10), strtoll(columns, NULL, 10)}};
    return dev_operand_alloc(&layout, out_operand, err);
}

static dev_status_t parse(int argc, char **argv, dev_op_t *op, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_named(argv[ARG_OP]);
    if (!def)
        return dev_fail(err, DEV_ERR_NOT_FOUND, "%s is not an op", argv[ARG_OP]);
    op->code = def->code;
    for (int i = 0; i < (int)def->param_count && ARG_PARAMS + i < argc; i++) {
        op->params[i].real = strtod(argv[ARG_PARAMS + i], NULL);
        if (def->params[i].kind != DEV_PARAM_REAL)
            op->params[i].integer = strtoll(argv[ARG_PARAMS + i], NULL, 10);
    }
    DEV_TRY(allocate(argv[ARG_FROM], argv[ARG_ROWS], argv[ARG_IN_COLUMNS], &op->in[0], err));
    DEV_TRY(allocate(argv[ARG_TO], argv[ARG_ROWS], argv[ARG_OUT_COLUMNS], &op->out, err));
    static float scalars[DEV_MAX_INPUTS];
    for (int at = ARG_PARAMS + (int)def->param_count, i = 1; at < argc && i < DEV_MAX_INPUTS;
         at++, i++) {
        scalars[i] = strtof(argv[at], NULL);
        op->in[i] = (dev_operand_t){.layout.dtype = DEV_F32, .data = &scalars[i]};
    }
    return dev_op_check(op, err);
}

static dev_status_t run_on(const char *set, const dev_op_t *op, dev_error_t *err)
{
    if (strcmp(set, "reference") == 0)
        return dev_reference_run(op, err);
    dev_cpu_t *cpu;
    DEV_TRY(dev_cpu_create(set, 2, &cpu, err));
    const char *kernel;
    dev_status_t status = dev_cpu_run(cpu, op, &kernel, err);
    dev_cpu_destroy(&cpu);
    return status;
}

static dev_status_t apply(int argc, char **argv, dev_op_t *op, dev_error_t *err)
{
    DEV_TRY(parse(argc, argv, op, err));
    size_t in_bytes = dev_layout_bytes(&op->in[0].layout);
    size_t out_bytes = dev_layout_bytes(&op->out.layout);
    if (fread(op->in[0].data, 1, in_bytes, stdin) != in_bytes || getchar() != EOF)
        return dev_fail(err, DEV_ERR_INVALID, "the input must have %zu bytes", in_bytes);
    memset(op->out.data, 0xA5, out_bytes); /* so that a zero is one that the op wrote */
    DEV_TRY(run_on(argv[ARG_SET], op, err));
    fwrite(op->out.data, 1, out_bytes, stdout);
    return DEV_OK;
}

int main(int argc, char **argv)
{
    if (argc < ARG_PARAMS) {
        for (dev_isa_t isa = 0; isa < DEV_ISA_END && dev_isa_usable(isa); isa++)
            puts(dev_isa_name(isa));
        return argc == 1 ? 0 : 2;
    }
    dev_op_t op = {0};
    dev_error_t err;
    dev_status_t status = apply(argc, argv, &op, &err);
    if (status != DEV_OK)
        fprintf(stderr, "apply_op: %s\n", err.message);
    dev_operand_free(&op.in[0]);
    dev_operand_free(&op.out);
    return status != DEV_OK;
}
