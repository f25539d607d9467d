/* Turns the tensors that another tool stored for a weight into the bytes of devd's type, and back.
 * Both ways go a band of rows at a time, so memory does not grow with the weight. */
#ifndef DEV_CLIENT_CHECKPOINT_QUANTIZED_WEIGHT_H
#define DEV_CLIENT_CHECKPOINT_QUANTIZED_WEIGHT_H

#include "client/lib/checkpoint/quantized/packing.h"

/* Where a member's bytes are. */
typedef struct {
    dev_extent_t piece;             /* in a checkpoint; or only the offset, in the draft */
    const dev_state_entry_t *entry; /* if not NULL, they are its bytes instead */
} dev_stored_t;

struct dev_packed_weight {
    const dev_packing_t *packing; /* it suits the layout */
    dev_layout_t layout;
    dev_stored_t members[DEV_MEMBER_END];
    float input_scale, input_zero_point; /* only beside a deq_scale */
    dev_band_cache_t *cache;             /* when reading */
    const dev_draft_t *draft;            /* when writing */
};

/* Some rows of one matrix. */
typedef struct {
    int64_t matrix, first, rows;
} dev_band_t;

static inline int64_t dev_weight_height(const dev_packed_weight_t *weight)
{
    return weight->layout.shape[weight->layout.rank - 2];
}

static inline int64_t dev_weight_matrices(const dev_packed_weight_t *weight)
{
    return weight->layout.rank == 3 ? weight->layout.shape[0] : 1;
}

/* The band of at most `rows` that starts at `first`. */
static inline dev_band_t dev_band_at(const dev_packed_weight_t *weight, int64_t matrix,
                                     int64_t first, int64_t rows)
{
    return (dev_band_t){matrix, first, DEV_MIN(rows, dev_weight_height(weight) - first)};
}

/* ---- stored.c ---- */

/* Between a region of a member, and memory where the runs lie end to end. */
dev_status_t dev_stored_read(const dev_packed_weight_t *weight, dev_member_role_t role,
                             dev_region_t region, void *data, dev_error_t *err);
dev_status_t dev_stored_write(const dev_packed_weight_t *weight, dev_member_role_t role,
                              dev_region_t region, const void *data, dev_error_t *err);

typedef enum {
    DEV_NUMBER_F32,
    DEV_NUMBER_F16,
    DEV_NUMBER_BF16,
    DEV_NUMBER_E8M0,
    DEV_NUMBER_INT8,
    DEV_NUMBER_INT32,
} dev_number_t;

/* How to read a type. Any of 8 bits is e8m0 as a scale and else int8, and int64 is an f32 in the
 * low half, as in a deq_scale. */
dev_number_t dev_number_of(const dev_file_type_t *type, bool is_scale);

/* A code comes back from its value unchanged, even a NaN's. */
float dev_number_value(dev_number_t number, uint32_t code);
uint32_t dev_number_code(dev_number_t number, float value);

/* ---- elements.c ---- */

/* The rows in each band of elements; and whether they are stored just as the entry has them. */
int64_t dev_elements_band_rows(const dev_packed_weight_t *weight);
bool dev_elements_are_verbatim(const dev_packed_weight_t *weight);

dev_status_t dev_elements_unpack(const dev_packed_weight_t *weight, dev_band_t band,
                                 uint8_t *out_rows, dev_error_t *err);

/* It overwrites `rows`. `places` are the matrix's, and NULL unless the type is ordered. */
dev_status_t dev_elements_pack(const dev_packed_weight_t *weight, dev_band_t band, uint8_t *rows,
                               const uint32_t *places, dev_error_t *err);

/* ---- order.c ---- */

/* Sorts a matrix's columns by the groups of its g_idx. Fails, without naming that tensor, unless
 * each group has its share of the columns. The caller frees *out_places. */
dev_status_t dev_places_unpack(const dev_packed_weight_t *weight, int64_t matrix,
                               uint32_t **out_places, dev_error_t *err);

/* Writes its g_idx. NULL places are the natural order. Clears *exact if it would give others. */
dev_status_t dev_places_pack(const dev_packed_weight_t *weight, int64_t matrix,
                             const uint32_t *places, bool *exact, dev_error_t *err);

/* ---- scales.c ---- */

#define DEV_SCALES_BAND_ROWS (INT64_C(8) * DEV_MAX_BLOCK)

/* The rows' scales and zero points, as the entry has them. */
dev_status_t dev_scales_unpack(const dev_packed_weight_t *weight, dev_band_t band,
                               uint8_t *out_rows, dev_error_t *err);

/* Clears *exact if what is stored would give other rows. Where one scale serves a matrix or a
 * stack, it is taken from `leader`, the first row of that. */
dev_status_t dev_scales_pack(const dev_packed_weight_t *weight, dev_band_t band,
                             const uint8_t *rows, const uint8_t *leader, bool *exact,
                             dev_error_t *err);

/* The float bias that a band's quant_bias stands for, given its elements. */
dev_status_t dev_bias_unfold(const dev_packed_weight_t *weight, dev_band_t band,
                             const int8_t *elements, float *out_bias, dev_error_t *err);

/* What the stored zero points are like. They count from the middle of the elements' range. */
typedef struct {
    float other;        /* the first that is not 0, or 0 */
    float unfit;        /* the first that is no element, or 0 */
    bool negative_zero; /* one is -0.0 */
} dev_zeros_survey_t;

dev_status_t dev_zeros_survey(const dev_packed_weight_t *weight, dev_zeros_survey_t *out_survey,
                              dev_error_t *err);

/* ---- reader.c ---- */

/* It holds the last two bands that were unpacked, for any threads. NULL if the host is out of
 * memory. */
dev_band_cache_t *dev_band_cache_create(void);
void dev_band_cache_destroy(dev_band_cache_t **cache);

/* Copies a range of the weight's entry, or of its unfolded bias. */
dev_status_t dev_packed_read(const dev_packed_weight_t *weight, bool bias, uint64_t offset,
                             void *data, size_t size, dev_error_t *err);

/* ---- writer.c ---- */

/* Writes an entry that has a packing as its members, at those offsets of the draft, which is full
 * of zeros there. Clears *exact if opening them would not give the entry back. */
dev_status_t dev_packed_write(const dev_state_t *state, const dev_state_entry_t *entry,
                              const dev_draft_t *draft, const uint64_t offsets[DEV_MEMBER_END],
                              bool *exact, dev_error_t *err);

/* Whether the state has the other entries that this needs, and none in the way of its members. */
bool dev_packed_can_write(const dev_state_t *state, const dev_state_entry_t *entry);

#endif
