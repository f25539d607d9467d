/* The checks of counts and indices, for whoever can see their values. */
#include "proto/ops/indices.h"

#include <inttypes.h>

#include "proto/ops/op.h"

int64_t dev_index_at(const dev_operand_t *values, int64_t at)
{
    return values->layout.dtype == DEV_INT32 ? ((const int32_t *)values->data)[at]
                                             : ((const int64_t *)values->data)[at];
}

dev_status_t dev_count_check(int64_t group, int64_t count, int64_t taken, int64_t rows,
                             dev_error_t *err)
{
    if (count < 0)
        return dev_fail(err, DEV_ERR_RANGE, "group %" PRId64 " has the negative count %" PRId64,
                        group, count);
    if (count > rows - taken)
        return dev_fail(err, DEV_ERR_RANGE,
                        "the counts sum past the %" PRId64 " rows: group %" PRId64
                        " asks for %" PRId64 " after %" PRId64
                        " are taken; give sizes, not running totals",
                        rows, group, count, taken);
    return DEV_OK;
}

dev_status_t dev_counts_check(const dev_operand_t *values, int64_t rows, dev_error_t *err)
{
    int64_t groups = dev_layout_elements(&values->layout);
    int64_t taken = 0;
    for (int64_t g = 0; g < groups; g++) {
        int64_t count = dev_index_at(values, g);
        DEV_TRY(dev_count_check(g, count, taken, rows, err));
        taken += count;
    }
    return DEV_OK;
}

dev_status_t dev_index_check(int64_t at, int64_t row, int64_t rows, dev_error_t *err)
{
    if (row >= 0 && row < rows)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_RANGE,
                    "index %" PRId64 " is %" PRId64 ", but must be at least 0 and below %" PRId64,
                    at, row, rows);
}

#define BATCH 256

/* Whether a batch of indices is in range, without a branch for each. An index that is not has the
 * sign bit, or gives it to its distance from the last valid one. */
static bool batch_is_valid(const dev_operand_t *values, int64_t first, int64_t bound)
{
    if (values->layout.dtype == DEV_INT64) {
        const uint64_t *indices = (const uint64_t *)values->data + first;
        uint64_t signs = 0;
#pragma GCC unroll 4
        for (int i = 0; i < BATCH; i++)
            signs |= indices[i] | (bound - 1 - indices[i]);
        return !(signs >> 63);
    }
    const uint32_t *indices = (const uint32_t *)values->data + first;
    uint32_t signs = 0, last = (uint32_t)DEV_MIN(bound - 1, INT32_MAX);
#pragma GCC unroll 4
    for (int i = 0; i < BATCH; i++)
        signs |= indices[i] | (last - indices[i]);
    return !(signs >> 31);
}

bool dev_indices_are_valid(const dev_operand_t *values, int64_t first, int64_t end, int64_t bound)
{
    bool valid = true;
    for (; first + BATCH <= end; first += BATCH)
        valid &= batch_is_valid(values, first, bound);
    for (; first < end; first++)
        valid &= (uint64_t)dev_index_at(values, first) < (uint64_t)bound;
    return valid;
}

dev_status_t dev_check_proceeds(bool (*proceed)(void), dev_error_t *err)
{
    return !proceed || proceed() ? DEV_OK : dev_fail(err, DEV_ERR_CANCELLED, "the op was aborted");
}

static dev_status_t check_indices(const dev_op_t *op, unsigned operand, bool (*proceed)(void),
                                  dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_operand_t *values = &op->operands[operand];
    const int64_t count = dev_layout_elements(&values->layout);
    const int64_t bound = dev_op_bound(op, &def->operands[operand]);
    for (int64_t first = 0, end; first < count; first = end) {
        if (first)
            DEV_TRY(dev_check_proceeds(proceed, err));
        end = DEV_MIN(first + 65536, count);
        if (dev_indices_are_valid(values, first, end, bound))
            continue;
        for (int64_t i = first; i < end; i++) {
            const int64_t index = dev_index_at(values, i);
            if (dev_index_check(i, index, bound, err) != DEV_OK)
                return def->refuse_index ? def->refuse_index(op, i, index, err) : DEV_ERR_RANGE;
        }
    }
    return DEV_OK;
}

__attribute__((noinline)) static dev_status_t
check_values(const dev_op_def_t *def, const dev_op_t *op, bool (*proceed)(void), dev_error_t *err)
{
    if (def->check_values)
        return def->check_values(op, proceed, err);
    for (unsigned i = 1; i < def->operand_count; i++) {
        const dev_operand_info_t *info = &def->operands[i];
        if (info->role == DEV_ROLE_COUNTS && op->operands[i].layout.dtype)
            DEV_TRY(dev_counts_check(&op->operands[i], dev_op_bound(op, info), err));
        if (info->role == DEV_ROLE_INDICES && op->operands[i].layout.dtype)
            DEV_TRY(check_indices(op, i, proceed, err));
    }
    return DEV_OK;
}

dev_status_t dev_op_check_values(const dev_op_t *op, dev_error_t *err)
{
    return dev_op_check_values_while(op, NULL, err);
}

dev_status_t dev_op_check_values_while(const dev_op_t *op, bool (*proceed)(void), dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    for (const dev_operand_info_t *info = def->operands + def->operand_count;
         --info > def->operands;)
        if (dev_role_is_bounded(info->role))
            return check_values(def, op, proceed, err);
    return DEV_OK;
}
