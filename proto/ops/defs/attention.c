#include "proto/ops/defs/attention.h"

#include <float.h>
#include <inttypes.h>

#include "proto/ops/defs/indexing.h"

#define INT32 DEV_TYPE(DEV_INT32)
#define ROWS  .strides = DEV_STRIDES_ROWS

static const dev_layout_t *layout_of(const dev_op_t *op, unsigned operand)
{
    return &op->operands[operand].layout;
}

/* An operand that is absent passes. */
static dev_status_t require_shape(const dev_op_t *op, unsigned operand, dev_layout_t wanted,
                                  dev_error_t *err)
{
    const dev_layout_t *layout = layout_of(op, operand);
    const char *name = dev_op_def(op->code)->operands[operand].name;
    return layout->dtype ? dev_require_shape(layout, name, &wanted, err) : DEV_OK;
}

/* ---- attention ---- */

static const int32_t *values_of(const dev_op_t *op, unsigned operand)
{
    return layout_of(op, operand)->dtype ? op->operands[operand].data : NULL;
}

dev_attention_t dev_attention_of(const dev_op_t *op)
{
    const dev_layout_t *q = layout_of(op, DEV_ATTENTION_Q), *k = layout_of(op, DEV_ATTENTION_K);
    const dev_layout_t *counts = layout_of(op, DEV_ATTENTION_COUNTS);
    const dev_layout_t *pages = layout_of(op, DEV_ATTENTION_PAGES);
    const int64_t table_size = pages->dtype ? pages->shape[1] : 1, room = table_size * k->shape[1];
    const int64_t window = op->params[DEV_ATTENTION_WINDOW].integer;
    return (dev_attention_t){
        .sequences = counts->dtype ? counts->shape[0] : q->shape[0],
        .tokens = q->shape[q->rank - 3],
        .heads = q->shape[q->rank - 2],
        .groups = k->shape[2],
        .key_size = k->shape[3],
        .value_size = layout_of(op, DEV_ATTENTION_V)->shape[3],
        .page_size = k->shape[1],
        .table_size = table_size,
        .room = room,
        .window = window ? DEV_MIN(window, room) : room,
        .packed = counts->dtype,
        .causal = op->params[DEV_ATTENTION_CAUSAL].integer,
        .soft_cap = (float)op->params[DEV_ATTENTION_SOFT_CAP].real,
        .counts = values_of(op, DEV_ATTENTION_COUNTS),
        .lengths = values_of(op, DEV_ATTENTION_LENGTHS),
        .pages = values_of(op, DEV_ATTENTION_PAGES),
    };
}

static dev_status_t check_ranks(const dev_op_t *op, dev_error_t *err)
{
    const dev_layout_t *q = layout_of(op, DEV_ATTENTION_Q), *k = layout_of(op, DEV_ATTENTION_K);
    const dev_layout_t *counts = layout_of(op, DEV_ATTENTION_COUNTS);
    const dev_layout_t *pages = layout_of(op, DEV_ATTENTION_PAGES);
    if (q->rank != (counts->dtype ? 3 : 4))
        return dev_fail(err, DEV_ERR_SHAPE,
                        "q is %s, but must be [B, T, H, D], or with counts [T, H, D]",
                        dev_layout_text(q).text);
    DEV_TRY(dev_require_rank(k, "k", 4, err));
    DEV_TRY(dev_require_rank(layout_of(op, DEV_ATTENTION_V), "v", 4, err));
    if (counts->dtype)
        DEV_TRY(dev_require_rank(counts, "counts", 1, err));
    if (pages->dtype)
        DEV_TRY(dev_require_rank(pages, "pages", 2, err));
    int64_t table_size = pages->dtype ? pages->shape[1] : 1;
    if ((double)table_size * (double)k->shape[1] > INT32_MAX)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "a sequence has %" PRId64 " pages of %" PRId64
                        " keys, but may have at most %d keys",
                        table_size, k->shape[1], INT32_MAX);
    return DEV_OK;
}

static dev_status_t check_heads(const dev_attention_t *a, dev_error_t *err)
{
    if (!a->groups || a->heads % a->groups)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "k has %" PRId64 " heads, which does not divide the %" PRId64
                        " of q; heads are the last dimension but one",
                        a->groups, a->heads);
    if (DEV_MAX(a->key_size, a->value_size) > DEV_MAX_HEAD_SIZE)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "a head of k has %" PRId64 " elements and one of v %" PRId64
                        ", but each may have at most %d",
                        a->key_size, a->value_size, DEV_MAX_HEAD_SIZE);
    return DEV_OK;
}

static dev_status_t broadcast_mask(dev_op_t *op, const dev_attention_t *a, dev_error_t *err)
{
    dev_operand_t *mask = &op->operands[DEV_ATTENTION_MASK];
    const dev_dtype_t dtype = mask->layout.dtype;
    const dev_layout_t scores =
        a->packed ? (dev_layout_t){dtype, 3, {a->heads, a->tokens, a->room}}
                  : (dev_layout_t){dtype, 4, {a->sequences, a->heads, a->tokens, a->room}};
    DEV_TRY(dev_require_dtype(&mask->layout, "mask",
                              DEV_TYPE(DEV_BOOL) | DEV_TYPE(DEV_F32) |
                                  DEV_TYPE(layout_of(op, DEV_ATTENTION_Q)->dtype),
                              err));
    DEV_TRY(dev_layout_check(&scores, err));
    if (dev_operand_broadcast(mask, &scores))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_SHAPE, "mask is %s, but must broadcast to %s",
                    dev_layout_text(&mask->layout).text, dev_layout_text(&scores).text);
}

static dev_status_t infer_attention(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    DEV_TRY(check_ranks(op, err));
    const dev_attention_t a = dev_attention_of(op);
    const dev_layout_t *q = layout_of(op, DEV_ATTENTION_Q), *k = layout_of(op, DEV_ATTENTION_K);
    const int64_t pages = k->shape[0];
    DEV_TRY(check_heads(&a, err));
    if (!layout_of(op, DEV_ATTENTION_PAGES)->dtype && pages != a.sequences)
        return dev_fail(err, DEV_ERR_SHAPE,
                        "k is %s, but without pages it must have a page for each of the %" PRId64
                        " sequences",
                        dev_layout_text(k).text, a.sequences);
    if (op->params[DEV_ATTENTION_WINDOW].integer && !a.causal)
        return dev_fail(err, DEV_ERR_INVALID, "a window needs causal: set that, or give a mask");
    DEV_TRY(require_shape(
        op, DEV_ATTENTION_K,
        (dev_layout_t){0, 4, {pages, a.page_size, a.groups, q->shape[q->rank - 1]}}, err));
    DEV_TRY(require_shape(op, DEV_ATTENTION_V,
                          (dev_layout_t){0, 4, {pages, a.page_size, a.groups, a.value_size}}, err));
    DEV_TRY(require_shape(op, DEV_ATTENTION_SINKS, (dev_layout_t){0, 1, {a.heads}}, err));
    DEV_TRY(require_shape(op, DEV_ATTENTION_LENGTHS, (dev_layout_t){0, 1, {a.sequences}}, err));
    DEV_TRY(require_shape(op, DEV_ATTENTION_PAGES,
                          (dev_layout_t){0, 2, {a.sequences, a.table_size}}, err));
    *out = *q;
    out->shape[q->rank - 1] = a.value_size;
    return layout_of(op, DEV_ATTENTION_MASK)->dtype ? broadcast_mask(op, &a, err) : DEV_OK;
}

/* As if every sequence filled its page table. */
static double attention_cost(const dev_op_t *op, double *bytes)
{
    const dev_attention_t a = dev_attention_of(op);
    const dev_operand_t *mask = &op->operands[DEV_ATTENTION_MASK];
    const double keys = (double)DEV_MIN(a.room, a.window + DEV_MAX(a.tokens - 1, 0));
    const double rows = (double)a.sequences * keys * (double)a.groups;
    double seen = (double)a.window;
    if (a.causal && !a.packed && a.tokens <= a.room)
        seen = DEV_MIN(seen, (double)a.room - (double)(a.tokens - 1) / 2);
    bytes[DEV_ATTENTION_K] = rows * (double)dev_row_bytes(op->out.layout.dtype, a.key_size);
    bytes[DEV_ATTENTION_V] = rows * (double)dev_row_bytes(op->out.layout.dtype, a.value_size);
    if (mask->layout.dtype && mask->strided)
        bytes[DEV_ATTENTION_MASK] =
            DEV_MIN(bytes[DEV_ATTENTION_MASK], (double)dev_operand_data_bytes(mask));
    return (double)dev_layout_rows(&op->out.layout) * seen * (double)(a.key_size + a.value_size);
}

/* With tiny heads, the time goes on each sequence, each row and each score. */
static double attention_least_work(const dev_op_t *op)
{
    const dev_attention_t a = dev_attention_of(op);
    return 256 * (double)a.sequences +
           (double)dev_layout_rows(&op->out.layout) * (4096 + 64 * (double)a.window);
}

static int64_t attention_bound(const dev_op_t *op, unsigned operand)
{
    return operand == DEV_ATTENTION_LENGTHS ? dev_attention_of(op).room + 1
           : operand == DEV_ATTENTION_PAGES ? layout_of(op, DEV_ATTENTION_K)->shape[0]
                                            : layout_of(op, DEV_ATTENTION_Q)->shape[0];
}

#define CHECK_RUN 65536 /* entries of a table, between two calls of `proceed` */

/* Only the pages that hold a key in `keys`. */
static dev_status_t check_pages(const dev_attention_t *a, int64_t sequence, dev_key_range_t keys,
                                int64_t pages, bool (*proceed)(void), dev_error_t *err)
{
    for (int64_t i = keys.first / a->page_size; i * a->page_size < keys.end; i++) {
        if ((i + 1) % CHECK_RUN == 0)
            DEV_TRY(dev_check_proceeds(proceed, err));
        int64_t page = dev_attention_page(a, sequence, i);
        if (page < 0 || page >= pages)
            return dev_fail(err, DEV_ERR_RANGE,
                            "pages[%" PRId64 ", %" PRId64 "] is %" PRId64 ", but k has %" PRId64
                            " pages, and the sequence's %" PRId64 " keys need that entry",
                            sequence, i, page, pages, keys.end);
    }
    return DEV_OK;
}

static dev_status_t check_sequences(const dev_op_t *op, bool (*proceed)(void), dev_error_t *err)
{
    const dev_attention_t a = dev_attention_of(op);
    if (!a.counts && !a.lengths && !(a.pages && a.room))
        return DEV_OK;
    for (int64_t b = 0, left = a.tokens; b < a.sequences; b++) {
        const dev_sequence_t sequence = dev_attention_sequence(&a, b);
        DEV_TRY(dev_check_proceeds(proceed, err));
        if (sequence.queries < 0 || sequence.queries > left)
            return dev_fail(err, DEV_ERR_RANGE,
                            "counts[%" PRId64 "] is %" PRId64 ", but must be from 0 to the %" PRId64
                            " that are left of the %" PRId64 " tokens of q",
                            b, sequence.queries, left, a.tokens);
        left -= a.packed ? sequence.queries : 0;
        if (sequence.length < 0 || sequence.length > a.room)
            return dev_fail(err, DEV_ERR_RANGE,
                            "lengths[%" PRId64 "] is %" PRId64 ", but must be from 0 to %" PRId64
                            ": a sequence has room for %" PRId64 " × %" PRId64 " keys",
                            b, sequence.length, a.room, a.table_size, a.page_size);
        if (a.pages && sequence.queries && sequence.length)
            DEV_TRY(check_pages(&a, b, dev_attention_keys(&a, sequence, 0, sequence.queries),
                                attention_bound(op, DEV_ATTENTION_PAGES), proceed, err));
    }
    return DEV_OK;
}

#define LIKE_Q         .type_of = DEV_ATTENTION_Q
#define TABLE(as, of_) .role = (as), .dtypes = INT32, .optional = true, .bound_operand = (of_)

const dev_op_def_t dev_op_attention = {
    DEV_OP_ATTENTION,
    "attention",
    "out = softmax(scale · q × kᵀ + mask) × v, for each head of each sequence",
    DEV_OPERANDS({"out", DEV_OUTPUT(DEV_FLOAT_TYPES), ROWS, LIKE_Q},
                 {"q", DEV_INPUT(DEV_FLOAT_TYPES), ROWS},
                 {"k", DEV_INPUT(DEV_FLOAT_TYPES), ROWS, LIKE_Q},
                 {"v", DEV_INPUT(DEV_FLOAT_TYPES), ROWS, LIKE_Q},
                 {"mask", DEV_INPUT(DEV_FLOAT_TYPES | DEV_TYPE(DEV_BOOL)),
                  .strides = DEV_STRIDES_ANY, .optional = true},
                 {"sinks", DEV_INPUT(DEV_FLOAT_TYPES), .optional = true, LIKE_Q},
                 {"counts", TABLE(DEV_ROLE_COUNTS, DEV_ATTENTION_Q)},
                 {"lengths", TABLE(DEV_ROLE_INDICES, DEV_ATTENTION_K)},
                 {"pages", TABLE(DEV_ROLE_INDICES, DEV_ATTENTION_K)},
                 {"written", DEV_INPUT(INT32), .optional = true}),
    DEV_PARAMS({"scale", DEV_PARAM_REAL, .least = -FLT_MAX, .most = FLT_MAX}, {"causal", DEV_FLAG},
               {"window", DEV_PARAM_INTEGER, .most = INT32_MAX},
               {"soft_cap", DEV_PARAM_REAL, .least = 1e-6, .most = 1e6}),
    .infer = infer_attention,
    .cost = attention_cost,
    .least_work = attention_least_work,
    .bound = attention_bound,
    .check_values = check_sequences,
};

/* ---- cache_write ---- */

static dev_status_t infer_cache_write(dev_op_t *op, dev_layout_t *out, dev_error_t *err)
{
    const dev_layout_t *slots = layout_of(op, DEV_CACHE_SLOTS);
    const dev_layout_t *k_cache = layout_of(op, DEV_CACHE_K_CACHE);
    const dev_layout_t *v_cache = layout_of(op, DEV_CACHE_V_CACHE);
    DEV_TRY(dev_require_rank(slots, "slots", 1, err));
    DEV_TRY(dev_require_rank(k_cache, "k_cache", 4, err));
    DEV_TRY(dev_require_rank(v_cache, "v_cache", 4, err));
    const int64_t tokens = slots->shape[0], *shape = k_cache->shape, size = v_cache->shape[3];
    if (tokens > INT32_MAX)
        return dev_fail(err, DEV_ERR_LIMIT, "there are %" PRId64 " slots, but may be at most %d",
                        tokens, INT32_MAX);
    DEV_TRY(require_shape(op, DEV_CACHE_V_CACHE,
                          (dev_layout_t){0, 4, {shape[0], shape[1], shape[2], size}}, err));
    DEV_TRY(
        require_shape(op, DEV_CACHE_K, (dev_layout_t){0, 3, {tokens, shape[2], shape[3]}}, err));
    DEV_TRY(require_shape(op, DEV_CACHE_V, (dev_layout_t){0, 3, {tokens, shape[2], size}}, err));
    out[0] = (dev_layout_t){.dtype = DEV_INT32};
    return DEV_OK;
}

static double cache_write_cost(const dev_op_t *op, double *bytes)
{
    (void)op;
    bytes[DEV_CACHE_K_CACHE] = bytes[DEV_CACHE_K];
    bytes[DEV_CACHE_V_CACHE] = bytes[DEV_CACHE_V];
    return 0;
}

/* A token's heads are one piece, as far as they lie within a huge page. */
static double cache_work(const dev_op_t *op, unsigned operand)
{
    const dev_operand_t *cache = &op->operands[operand];
    const double head_step =
        (double)dev_operand_stride(cache, 2) * dev_dtype_bits(cache->layout.dtype) / 8;
    const double pieces =
        1 + (double)(cache->layout.shape[2] - 1) * DEV_MIN(head_step / DEV_HUGE_PAGE, 1);
    return dev_scattered_work((double)layout_of(op, DEV_CACHE_SLOTS)->shape[0] * pieces, cache);
}

static double cache_write_least_work(const dev_op_t *op)
{
    return cache_work(op, DEV_CACHE_K_CACHE) + cache_work(op, DEV_CACHE_V_CACHE);
}

static int64_t count_slots(const dev_op_t *op, unsigned operand)
{
    const int64_t *shape = layout_of(op, DEV_CACHE_K_CACHE)->shape;
    (void)operand;
    return shape[0] * shape[1];
}

static dev_status_t refuse_slot(const dev_op_t *op, int64_t at, int64_t slot, dev_error_t *err)
{
    const int64_t *shape = layout_of(op, DEV_CACHE_K_CACHE)->shape;
    return dev_fail(err, DEV_ERR_RANGE,
                    "slots[%" PRId64 "] is %" PRId64 ", but the cache has %" PRId64
                    " slots, in %" PRId64 " pages of %" PRId64 ": %s",
                    at, slot, count_slots(op, DEV_CACHE_SLOTS), shape[0], shape[1],
                    slot < 0 ? "point padding at a spare slot"
                             : "if it is full, reuse a page or make a larger one");
}

#define LIKE_K .type_of = DEV_CACHE_K

const dev_op_def_t dev_op_cache_write = {
    DEV_OP_CACHE_WRITE,
    "cache_write",
    "slot slots[t] of k_cache and v_cache = k[t] and v[t], and out = how many",
    DEV_OPERANDS({"out", DEV_OUTPUT(INT32)}, {"k", DEV_INPUT(DEV_FLOAT_TYPES), ROWS},
                 {"v", DEV_INPUT(DEV_FLOAT_TYPES), ROWS, LIKE_K},
                 {"slots", DEV_BOUNDED(DEV_ROLE_INDICES, DEV_CACHE_K_CACHE, 0)},
                 {"k_cache", DEV_UPDATE(DEV_FLOAT_TYPES), ROWS, LIKE_K},
                 {"v_cache", DEV_UPDATE(DEV_FLOAT_TYPES), ROWS, LIKE_K}),
    .infer = infer_cache_write,
    .cost = cache_write_cost,
    .least_work = cache_write_least_work,
    .bound = count_slots,
    .refuse_index = refuse_slot,
};
