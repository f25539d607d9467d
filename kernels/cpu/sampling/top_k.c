#include "kernels/cpu/sampling/selection.h"

/* Keys have 32 bits. Those of an int64 row are the top bits of each value's distance from the
 * least, which is usually all of them. */
typedef struct {
    const dev_operand_t *in;
    int64_t start;  /* of the row, in elements */
    int32_t flip;   /* all ones for the smallest, which reverses the keys' order */
    uint64_t least; /* of an int64 row */
    int dropped_bits;
} row_t;

static void find_range(row_t *row, int64_t columns)
{
    const int64_t *values = (const int64_t *)row->in->data + row->start;
    int64_t least = INT64_MAX, most = INT64_MIN;
    DEV_FOR_EACH_STRIP (at, n, columns)
        for (int64_t i = at; i < at + n; i++) {
            least = DEV_MIN(least, values[i]);
            most = DEV_MAX(most, values[i]);
        }
    row->least = least;
    row->dropped_bits = 32 - __builtin_clzll((most - row->least) | UINT32_MAX);
}

static inline int32_t wide_key(const row_t *row, int64_t at, int shift)
{
    const uint64_t distance = ((const uint64_t *)row->in->data)[row->start + at] - row->least;
    return (int32_t)(uint32_t)(distance >> shift) ^ INT32_MIN ^ row->flip;
}

static void load_keys(row_t row, int64_t at, int64_t count, int32_t *restrict keys)
{
    const void *data = row.in->data;
    const int64_t from = row.start + at;
    switch (row.in->layout.dtype) {
    case DEV_INT64:
        for (int64_t i = 0; i < count; i++)
            keys[i] = wide_key(&row, at + i, row.dropped_bits);
        break;
    case DEV_INT32:
        for (int64_t i = 0; i < count; i++)
            keys[i] = ((const int32_t *)data)[from + i] ^ row.flip;
        break;
    case DEV_INT8:
    case DEV_UINT8: {
        const int32_t flip = row.flip ^ (row.in->layout.dtype == DEV_INT8 ? 0x80 : 0);
        for (int64_t i = 0; i < count; i++)
            keys[i] = ((const uint8_t *)data)[from + i] ^ flip;
        break;
    }
    default: {
        dev_strip_t strip;
        const float *values = dev_strip_load(row.in, from, count, strip.at);
        for (int64_t i = 0; i < count; i++)
            keys[i] = dev_key_of(values[i]) ^ row.flip;
    }
    }
}

/* Sorts each run of equal keys among the first k by the low bits of its values. */
static void break_ties(const row_t *row, const dev_keys_t *list, int64_t k)
{
    for (int64_t first = 0, end = 1; first < k && dev_checkpoint(); first = end++) {
        while (end < list->count && list->keys[end] == list->keys[first] && dev_checkpoint())
            end++;
        if (end - first == 1)
            continue;
        DEV_FOR_EACH_STRIP (at, n, end - first)
            for (int64_t i = first + at; i < first + at + n; i++)
                list->keys[i] = wide_key(row, list->indices[i], 0);
        dev_keys_sort(list->keys + first, list->indices + first, end - first, list->spare);
    }
}

DEV_SPECIALIZED void pick(size_t size, const row_t *row, const int32_t *indices, int64_t count,
                          const dev_operand_t *out, int64_t at)
{
    const char *from = (const char *)row->in->data + row->start * size;
    char *to = (char *)out->data + at * size;
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * size, from + indices[i] * size, size);
}

static void store(const dev_op_t *op, const row_t *row, const int32_t *indices, int64_t count,
                  int64_t at)
{
    const dev_operand_t *out_indices = &op->operands[DEV_TOP_K_INDICES];
    const int bits = dev_dtype_bits(op->out.layout.dtype);
    if (bits == 8)
        pick(1, row, indices, count, &op->out, at);
    else if (bits == 16)
        pick(2, row, indices, count, &op->out, at);
    else if (bits == 32)
        pick(4, row, indices, count, &op->out, at);
    else
        pick(8, row, indices, count, &op->out, at);
    for (int64_t i = 0; out_indices->layout.dtype && i < count; i++)
        dev_store_index(out_indices, at + i, indices[i]);
}

static void run(const dev_op_t *op, int64_t first, int64_t end, int32_t *scratch)
{
    const dev_operand_t *in = &op->operands[DEV_TOP_K_IN];
    const int64_t columns = dev_layout_columns(&in->layout), k = op->params[DEV_TOP_K_K].integer;
    for (int64_t r = first; r < end; r++) {
        row_t row = {in, dev_row_start(in, r, columns),
                     .flip = op->params[DEV_TOP_K_SMALLEST].integer ? -1 : 0};
        dev_keys_t list = dev_keys_in(scratch, columns);
        if (in->layout.dtype == DEV_INT64)
            find_range(&row, columns);
        DEV_FOR_EACH_STRIP (at, n, columns)
            load_keys(row, at, n, list.keys + at);
        dev_keys_rank(&list, k);
        if (row.dropped_bits)
            break_ties(&row, &list, k);
        DEV_FOR_EACH_STRIP (at, n, k)
            store(op, &row, list.indices + at, n, r * k + at);
    }
}

const dev_choice_kernel_t DEV_ISA_SYMBOL(dev_top_k_kernel) = {DEV_ISA_NAME(top_k), DEV_RANK_WORDS,
                                                              run};
