#include "client/devctl/job/matmul_spec.h"

#include <inttypes.h>

#define DECODE_ROWS 16 /* up to this many rows a weight, the time goes on reading the weights */

dev_status_t ctl_matmul_settle(ctl_matmul_spec_t *spec, dev_error_t *err)
{
    const ctl_matmul_shape_t *shape = &spec->shape;
    int unset = (shape->m == CTL_UNSET) + (shape->n == CTL_UNSET) + (shape->k == CTL_UNSET);
    if (unset == 1 || unset == 2)
        return dev_fail(err, DEV_ERR_INVALID, "give all of --m, --n and --k, or none of them");
    if (spec->groups && (spec->batch || spec->trans_a))
        return dev_fail(err, DEV_ERR_INVALID,
                        "--groups shares out the rows of one A, so it goes with neither --batch "
                        "nor --trans-a 1");
    if (!spec->weight_dtype)
        spec->weight_dtype = spec->dtype;
    if (dev_dtype_is_quantized(spec->dtype) && spec->trans_a)
        return dev_fail(err, DEV_ERR_INVALID, "%s has scales along K, so it needs --trans-a 0",
                        dev_dtype_name(spec->dtype));
    if (dev_dtype_is_quantized(spec->weight_dtype) && !spec->trans_b)
        return dev_fail(err, DEV_ERR_INVALID, "%s has scales along K, so it needs --trans-b 1",
                        dev_dtype_name(spec->weight_dtype));
    const bool integers = spec->dtype == DEV_INT8 && spec->weight_dtype == DEV_INT8;
    if (!spec->out_dtype)
        spec->out_dtype = dev_dtype_is_float(spec->dtype) ? spec->dtype
                          : integers                      ? DEV_INT32
                                                          : DEV_BF16;
    return DEV_OK;
}

/* "int8" is plain integers when the result is int32. Otherwise it carries a scale for each row,
 * unless it is stored K first, where a row is not a run along K. */
static dev_dtype_t stored_type(const ctl_matmul_spec_t *spec, dev_dtype_t dtype, bool k_last)
{
    return dtype == DEV_INT8 && spec->out_dtype != DEV_INT32 && k_last ? DEV_QINT8 : dtype;
}

dev_status_t ctl_matmul_open(ctl_job_t *job, ctl_target_t *target, const ctl_matmul_spec_t *spec,
                             ctl_matmul_shape_t shape, uint64_t seed, dev_error_t *err)
{
    dev_op_t op = {
        .code = spec->groups ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL,
        .out.layout.dtype = spec->out_dtype,
        .params = {{spec->trans_a}, {spec->trans_b}},
    };
    op.in[DEV_IN_A].layout.dtype = stored_type(spec, spec->dtype, !spec->trans_a);
    op.in[DEV_IN_B].layout.dtype = stored_type(spec, spec->weight_dtype, spec->trans_b);
    op.in[DEV_IN_BIAS].layout.dtype = spec->bias ? spec->out_dtype : 0;
    op.in[DEV_IN_COUNTS].layout.dtype = spec->groups ? DEV_INT64 : 0;
    dev_example_size_t size = {shape.m, shape.n, shape.k, .batch = spec->groups + spec->batch};
    return ctl_job_open(job, target, &op, size, seed, err);
}

uint64_t ctl_matmul_decode_bytes(const ctl_matmul_spec_t *spec, const ctl_job_t *job,
                                 ctl_matmul_shape_t shape)
{
    const dev_op_t *op = &job->op;
    uint64_t bytes = dev_layout_bytes(&op->in[DEV_IN_B].layout);
    int64_t used = spec->groups ? 0 : 1;
    for (int64_t g = 0; g < spec->groups; g++)
        used += dev_index_at(&op->in[DEV_IN_COUNTS], g) > 0;
    if (shape.m == 0 || shape.m > DECODE_ROWS * used)
        return 0;
    return spec->groups ? bytes / (uint64_t)spec->groups * (uint64_t)used : bytes;
}

void ctl_matmul_print_title(const ctl_matmul_spec_t *spec, ctl_report_t *report)
{
    dev_text_t stack = {""};
    if (spec->groups)
        stack = ctl_text(", %" PRId64 " uneven groups", spec->groups);
    if (spec->batch)
        stack = ctl_text(", batch of %" PRId64, spec->batch);
    ctl_report_device(report);
    ctl_report_say(report, "%s[%s] x %s[%s]%s -> %s%s", dev_dtype_name(spec->dtype),
                   spec->trans_a ? "K, M" : "M, K", dev_dtype_name(spec->weight_dtype),
                   spec->trans_b ? "N, K" : "K, N", spec->bias ? " + bias" : "",
                   dev_dtype_name(spec->out_dtype), stack.text);
}

dev_text_t ctl_matmul_shape_text(ctl_matmul_shape_t shape)
{
    return ctl_text("%" PRId64 "x%" PRId64 "x%" PRId64, shape.m, shape.n, shape.k);
}

json_t *ctl_matmul_describe(const ctl_matmul_spec_t *spec, ctl_matmul_shape_t shape)
{
    return json_pack(
        "{sI sI sI ss ss ss sI sI sb sb sb}", "m", (json_int_t)shape.m, "n", (json_int_t)shape.n,
        "k", (json_int_t)shape.k, "dtype", dev_dtype_name(spec->dtype), "weight_dtype",
        dev_dtype_name(spec->weight_dtype), "out_dtype", dev_dtype_name(spec->out_dtype), "groups",
        (json_int_t)spec->groups, "batch", (json_int_t)DEV_MAX(spec->batch, 1), "trans_a",
        spec->trans_a != 0, "trans_b", spec->trans_b != 0, "bias", spec->bias);
}
