/* The verdict on every element. verify_quickly.c has the other entry point. */
#include "kernels/reference/verify.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/reference/quantized.h"
#include "kernels/reference/reference.h"

/* ---- Ops with one right answer --------------------------------------------------------------- */

static bool is_nan(dev_dtype_t dtype, uint64_t bits)
{
    return (dtype == DEV_F32 && isnan(dev_f32_from_bits((uint32_t)bits))) ||
           (dtype == DEV_F16 && isnan(dev_f16_to_f32((uint16_t)bits))) ||
           (dtype == DEV_BF16 && isnan(dev_bf16_to_f32((uint16_t)bits)));
}

typedef struct {
    int64_t at; /* -1 if there is none */
    uint64_t found, expected;
} difference_t;

/* The first of two arrays' entries whose bits differ, unless both are NaN. */
static difference_t first_difference(dev_dtype_t dtype, const char *found, const char *expected,
                                     size_t bytes)
{
    size_t size = dev_row_bytes(dtype, 1);
    if (bytes == 0 || memcmp(found, expected, bytes) == 0)
        return (difference_t){.at = -1};
    for (size_t at = 0; at < bytes; at += size) {
        difference_t entry = {.at = (int64_t)(at / size)};
        memcpy(&entry.found, found + at, size);
        memcpy(&entry.expected, expected + at, size);
        if (entry.found != entry.expected &&
            !(is_nan(dtype, entry.found) && is_nan(dtype, entry.expected)))
            return entry;
    }
    return (difference_t){.at = -1};
}

/* The type in which scales are compared: their own, unless there is more among them. */
static dev_dtype_t scale_unit(const dev_layout_t *layout)
{
    const dev_quantization_t quantization = dev_dtype_quantization(layout->dtype);
    return quantization.element && !quantization.zero_points && !quantization.ordered
               ? quantization.scale_dtype
               : DEV_UINT8;
}

/* The row-major index of the first element that a differing entry of the data or scales affects. */
static int64_t element_of(const dev_layout_t *layout, bool in_scales, difference_t difference)
{
    int64_t columns = dev_layout_columns(layout), at = difference.at;
    if (in_scales)
        return dev_quantized_first_affected(layout, dev_row_bytes(scale_unit(layout), at));
    if (dev_dtype_bits(layout->dtype) != 4)
        return at;
    int64_t bytes = (int64_t)dev_row_bytes(layout->dtype, columns);
    int64_t column = at % bytes * 2 + ((difference.found ^ difference.expected) % 16 == 0);
    return at / bytes * columns + DEV_MIN(column, columns - 1);
}

static dev_verdict_t compare(const dev_operand_t *found, const dev_operand_t *expected)
{
    const dev_layout_t *layout = &found->layout;
    difference_t difference = first_difference(scale_unit(layout), found->scales, expected->scales,
                                               dev_layout_scale_bytes(layout));
    bool in_scales = difference.at >= 0;
    if (!in_scales)
        difference = first_difference(layout->dtype, found->data, expected->data,
                                      dev_layout_data_bytes(layout));
    if (difference.at < 0)
        return (dev_verdict_t){true, 0, -1, {"every element is exact"}};

    int64_t at = element_of(layout, in_scales, difference), columns = dev_layout_columns(layout);
    dev_verdict_t verdict = {false, INFINITY, at, {"a row without elements has the wrong scale"}};
    if (columns > 0)
        snprintf(verdict.text.text, sizeof verdict.text.text,
                 "%.64s is %.10g, not %.10g (%s 0x%" PRIx64 ", not 0x%" PRIx64 ")",
                 dev_element_text(layout, at).text,
                 dev_operand_get(found, at / columns, at % columns),
                 dev_operand_get(expected, at / columns, at % columns),
                 in_scales ? "scale" : "bits", difference.found, difference.expected);
    return verdict;
}

/* ---- Any op ---------------------------------------------------------------------------------- */

static dev_status_t compare_strided(const dev_operand_t *found, const dev_operand_t *expected,
                                    dev_verdict_t *out_verdict, dev_error_t *err)
{
    dev_operand_t dense = *found;
    if (found->strided) {
        DEV_TRY(dev_operand_alloc(&found->layout, &dense, err));
        dev_operand_copy(found, &dense);
    }
    *out_verdict = compare(&dense, expected);
    if (found->strided)
        dev_operand_free(&dense);
    return DEV_OK;
}

/* `copies` gets a dense copy, as it was before, of each operand that is compared bit for bit: all
 * that an exact op writes, or else what an update must have left alone. */
static dev_status_t verify(const dev_op_t *before, const dev_op_t *after, dev_op_t *copies,
                           dev_verdict_t *out_verdict, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(before->code);
    const dev_reference_t *reference;
    DEV_TRY(dev_reference_find(before, &reference, err));
    DEV_TRY(dev_op_check_values(before, err));
    dev_op_t own = *before;
    for (unsigned i = 0; i < def->operand_count; i++) {
        bool updated = def->operands[i].role == DEV_ROLE_UPDATED;
        if (!own.operands[i].layout.dtype ||
            !(updated || (reference->write && dev_role_writes(def->operands[i].role))))
            continue;
        DEV_TRY(dev_operand_alloc(&own.operands[i].layout, &copies->operands[i], err));
        if (updated)
            dev_operand_copy(&own.operands[i], &copies->operands[i]);
        own.operands[i] = copies->operands[i];
    }

    dev_judge_t judge = dev_judge_begin(after);
    judge.unjudged = copies;
    DEV_TRY(reference->write ? dev_reference_run(&own, err)
                             : dev_reference_expect(reference, before, &judge, err));
    dev_verdict_t verdict = dev_judge_verdict(&judge), exact;
    for (unsigned i = 0; i < def->operand_count; i++) {
        const dev_operand_t *found = &after->operands[i];
        if (copies->operands[i].data) {
            DEV_TRY(compare_strided(found, &copies->operands[i], &exact, err));
            if (verdict.passed && (reference->write || !exact.passed)) {
                verdict = exact;
                judge.operand = i;
            }
        } else if (def->operands[i].role == DEV_ROLE_WRITTEN && found->layout.dtype &&
                   judge.counts[i] != dev_layout_elements(&found->layout)) {
            return dev_fail(err, DEV_ERR_UNSUPPORTED,
                            "the reference of %s gave %" PRId64 " elements for %s, which is %s",
                            def->name, judge.counts[i], def->operands[i].name,
                            dev_layout_text(&found->layout).text);
        }
    }
    *out_verdict = verdict;
    if (judge.operand && verdict.worst_at >= 0)
        snprintf(out_verdict->text.text, sizeof verdict.text.text, "in %.24s, %.160s",
                 def->operands[judge.operand].name, verdict.text.text);
    return DEV_OK;
}

dev_status_t dev_verify_change(const dev_op_t *before, const dev_op_t *after,
                               dev_verdict_t *out_verdict, dev_error_t *err)
{
    dev_op_t copies = {.code = before->code};
    dev_status_t status = verify(before, after, &copies, out_verdict, err);
    dev_example_free(&copies);
    return status;
}

dev_status_t dev_verify(const dev_op_t *op, dev_verdict_t *out_verdict, dev_error_t *err)
{
    if (dev_op_is_update(dev_op_def(op->code)))
        return dev_fail(err, DEV_ERR_INVALID, "%s is an update: verify it with dev_verify_change()",
                        dev_op_def(op->code)->name);
    return dev_verify_change(op, op, out_verdict, err);
}
