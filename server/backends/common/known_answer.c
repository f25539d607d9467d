#include "server/backends/common/known_answer.h"

#include <math.h>

#include "kernels/reference/reference.h"
#include "kernels/reference/verify.h"

#define GROUPS 3

/* ---- Values that devices treat differently ---- */

/* Of the first stored row, or else the first stored column. */
static void rescale_first(const dev_operand_t *operand, bool row, double factor)
{
    const dev_layout_t *layout = &operand->layout;
    for (int64_t i = 0; i < (row ? dev_layout_columns(layout) : dev_layout_rows(layout)); i++)
        dev_operand_set(operand, row ? 0 : i, row ? i : 0,
                        dev_operand_get(operand, row ? 0 : i, row ? i : 0) * factor);
}

static void add_subnormals(const known_answer_t *check, const dev_op_t *host)
{
    if (check->subnormals >= KEEPS_F16_SUBNORMALS && host->in[0].layout.dtype == DEV_F16) {
        rescale_first(&host->in[0], true, 0x1p-16);
    } else if (check->subnormals == KEEPS_ALL_SUBNORMALS && dev_op_def(host->code)->is_matmul) {
        rescale_first(&host->in[DEV_IN_A], !host->args.matmul.transpose_a, 0x1p-128);
        rescale_first(&host->in[DEV_IN_B], host->args.matmul.transpose_b, 0x1p64);
    }
}

/* For an exact op that changes a type: extreme MX scales, or rows of zeros and of small values, a
 * NaN and an infinity. Returns whether it added any. */
static bool add_special_values(const known_answer_t *check, const dev_op_t *host)
{
    static const uint8_t scales[] = {DEV_E8M0_NAN, 254, 0, 3, 110};
    const dev_operand_t *in = &host->in[0];
    dev_dtype_t dtype = in->layout.dtype;
    if (!dtype || dtype == host->out.layout.dtype || dev_layout_rows(&in->layout) < 5 ||
        !dev_reference_list[DEV_OP_INDEX(host->code)]->write)
        return false;
    if (dev_dtype_is_mx(dtype))
        memcpy(in->scales, scales, check->subnormals ? sizeof scales : 2);
    if (!dev_dtype_is_float(dtype))
        return dev_dtype_is_mx(dtype);
    int64_t columns = dev_layout_columns(&in->layout);
    for (int64_t column = 0; column < columns; column++) {
        dev_operand_set(in, 0, column, column % 2 ? -0.0 : 0.0);
        if (check->subnormals)
            dev_operand_set(in, 1, column, 0x1p-24 * (double)(column - 40));
    }
    dev_operand_set(in, 2, 0, NAN);
    dev_operand_set(in, 3, columns - 1, -INFINITY);
    return true;
}

/* ---- One example ---- */

/* One op three times: on the host as it starts, on the device, and on the host as it ends. */
typedef struct {
    dev_op_t before, device, after;
} example_t;

static dev_status_t upload(backend_device_t *device, void **address, const void *host, size_t size,
                           dev_error_t *err)
{
    if (size && !*address)
        DEV_TRY(gpu_memory_alloc(device, size, address, err));
    return gpu_memory_upload(device, *address, host, size, err);
}

static dev_status_t run(const known_answer_t *check, example_t *example, dev_error_t *err)
{
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++) {
        dev_operand_t *from = &example->before.operands[i], *to = &example->device.operands[i];
        if (!from->layout.dtype)
            continue;
        DEV_TRY(upload(check->device, &to->data, from->data, dev_operand_data_bytes(to), err));
        DEV_TRY(upload(check->device, &to->scales, from->scales,
                       dev_layout_scale_bytes(&to->layout), err));
    }
    DEV_TRY(gpu_memory_prepare(check->device, &example->device, err));
    return check->run(check->kernel, &example->device, &example->before, err);
}

static dev_status_t run_and_verify(const known_answer_t *check, example_t *example,
                                   dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(example->before.code);
    DEV_TRY(run(check, example, err));
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def)) {
        dev_operand_t *from = &example->device.operands[i], *to = &example->after.operands[i];
        if (!to->layout.dtype)
            continue;
        DEV_TRY(gpu_memory_download(check->device, to->data, from->data, dev_operand_data_bytes(to),
                                    err));
        DEV_TRY(gpu_memory_download(check->device, to->scales, from->scales,
                                    dev_layout_scale_bytes(&to->layout), err));
    }
    dev_verdict_t result;
    DEV_TRY(dev_verify_change(&example->before, &example->after, &result, err));
    if (result.passed)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SYSTEM, "wrong result of %s into %s in its known-answer check: %s",
                    def->name, dev_layout_text(&example->after.out.layout).text, result.text.text);
}

static dev_status_t expect_range_error(const known_answer_t *check, example_t *example,
                                       unsigned number, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(example->before.code);
    const dev_operand_t *values = &example->before.operands[number];
    int64_t at = DEV_MIN(dev_layout_elements(&values->layout) - 1, 1),
            good = dev_index_at(values, at);
    dev_operand_set(values, 0, at, -1);
    dev_status_t status = dev_op_check_values(&example->before, err) == DEV_OK
                              ? DEV_ERR_RANGE /* this op allows a -1 */
                              : run(check, example, err);
    dev_operand_set(values, 0, at, (double)good);
    if (status == DEV_OK)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s does not report a -1 in its %s", def->name,
                        def->operands[number].name);
    return status == DEV_ERR_RANGE ? DEV_OK : status;
}

static dev_status_t run_all_values(const known_answer_t *check, example_t *example, bool is_first,
                                   dev_error_t *err)
{
    DEV_TRY(dev_example_fill(&example->before, check->runs, err));
    DEV_TRY(dev_example_fill(&example->after, check->runs, err));
    add_subnormals(check, &example->before);
    DEV_TRY(run_and_verify(check, example, err));
    if (add_special_values(check, &example->before))
        DEV_TRY(run_and_verify(check, example, err));
    for (unsigned i = 0; is_first && check->reports_bad_indices && i < DEV_MAX_OPERANDS; i++)
        if (dev_op_bounded(&example->before) >> i & 1)
            DEV_TRY(expect_range_error(check, example, i, err));
    return DEV_OK;
}

static dev_status_t run_example(known_answer_t *check, const dev_op_t *op, bool is_first,
                                dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    example_t example = {*op, *op, *op};
    dev_status_t status = run_all_values(check, &example, is_first, err);
    dev_example_free(&example.before);
    dev_example_free(&example.after);
    for (unsigned i = 0; i < def->operand_count; i++) {
        gpu_memory_free(check->device, example.device.operands[i].data, 0);
        gpu_memory_free(check->device, example.device.operands[i].scales, 0);
        check->seen[i] |= DEV_TYPE(op->operands[i].layout.dtype);
    }
    for (unsigned i = 0; i < def->param_count; i++)
        if (def->params[i].kind >= DEV_PARAM_FLAG)
            check->seen[DEV_MAX_OPERANDS + i] |= UINT64_C(1) << op->params[i].integer;
    check->runs++;
    return status;
}

/* ---- The choice of examples ---- */

/* Gives a variant one of the sizes. Returns whether the kernel serves that, and then notes it. */
static bool take_size(known_answer_t *check, unsigned number, dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    dev_example_size_t size = check->sizes[number];
    dev_error_t ignored;
    for (unsigned i = 0; i < def->operand_count; i++)
        if (def->operands[i].role == DEV_ROLE_COUNTS)
            size.rows *= size.batch = GROUPS;
    if (dev_example_shape(op, size, &ignored) != DEV_OK || !check->serves(check->kernel, op))
        return false;
    check->sizes_seen |= 1U << number;
    return true;
}

static bool find_example(known_answer_t *check, const dev_variants_t *variants, dev_op_t *out_op)
{
    unsigned count = check->size_count,
             next = check->runs && count > 1 ? 1 + check->runs % (count - 1) : 0;
    for (dev_op_t variant = {0}; dev_variants_next(variants, &variant);) {
        for (unsigned i = 0; i < count; i++) {
            *out_op = variant;
            if (take_size(check, (next + count - i) % count, out_op))
                return true;
        }
    }
    return false;
}

/* The sets of the types and the parameters are numbered as in known_answer_t.seen. */
static uint64_t *set_of(dev_variants_t *variants, unsigned at)
{
    return at < DEV_MAX_OPERANDS ? &variants->dtypes[at] : &variants->params[at - DEV_MAX_OPERANDS];
}

static uint64_t unseen(const known_answer_t *check, dev_variants_t claimed, unsigned at)
{
    const dev_op_def_t *def = dev_op_def(claimed.code);
    unsigned param = at - DEV_MAX_OPERANDS;
    uint64_t all = 0, set = *set_of(&claimed, at);
    if (at < def->operand_count)
        all = def->operands[at].dtypes | def->operands[at].optional;
    else if (param < def->param_count && def->params[param].kind >= DEV_PARAM_FLAG)
        all = (UINT64_C(2) << (unsigned)def->params[param].most) - 1;
    return all & (set ? set : all) & ~check->seen[at];
}

dev_status_t known_answer_check(known_answer_t *check, const dev_variants_t *claimed,
                                dev_error_t *err)
{
    dev_op_t first, op;
    if (!find_example(check, claimed, &first))
        return dev_fail(err, DEV_ERR_UNSUPPORTED,
                        "it serves no example of %s that is small enough to check",
                        dev_op_def(claimed->code)->name);
    DEV_TRY(run_example(check, &first, true, err));
    for (unsigned at = 0; at < DEV_COUNT(check->seen); at++) {
        dev_variants_t wanted = *claimed;
        while ((*set_of(&wanted, at) = unseen(check, *claimed, at)) &&
               find_example(check, &wanted, &op))
            DEV_TRY(run_example(check, &op, false, err));
    }
    for (unsigned size = 0; size < check->size_count; size++) {
        op = first;
        if (!(check->sizes_seen >> size & 1) && take_size(check, size, &op))
            DEV_TRY(run_example(check, &op, false, err));
    }
    return DEV_OK;
}
