/* Reads any range of a packed weight. A load goes through each twice in small pieces, to hash and
 * to send, so two bands are kept. */
#include "client/lib/checkpoint/quantized/weight.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef enum { ELEMENTS, SCALES, PLACES, BIAS } content_t;

/* A range of an entry's bytes that is unpacked at once. */
typedef struct {
    const dev_packed_weight_t *weight;
    content_t content;
    dev_band_t band;
    uint64_t offset, size;
} span_t;

typedef struct {
    span_t span; /* with no weight while it is empty */
    uint8_t *bytes;
    size_t capacity;
} slot_t;

struct dev_band_cache {
    pthread_mutex_t lock;
    slot_t slots[2];
    size_t victim;
};

dev_band_cache_t *dev_band_cache_create(void)
{
    dev_band_cache_t *cache = calloc(1, sizeof *cache);
    if (cache)
        pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

void dev_band_cache_destroy(dev_band_cache_t **cache)
{
    if (!*cache)
        return;
    pthread_mutex_destroy(&(*cache)->lock);
    free((*cache)->slots[0].bytes);
    free((*cache)->slots[1].bytes);
    free(*cache);
    *cache = NULL;
}

/* The span around `offset`, if each matrix has rows of `row_bytes` and then any places, and the
 * first matrix starts at `start`. */
static span_t span_of(const dev_packed_weight_t *weight, content_t content, uint64_t start,
                      uint64_t row_bytes, int64_t band_rows, uint64_t offset)
{
    bool has_places = content == SCALES && dev_dtype_is_ordered(weight->layout.dtype);
    uint64_t rows_bytes = dev_weight_height(weight) * row_bytes;
    uint64_t places_bytes = has_places ? dev_layout_columns(&weight->layout) * sizeof(uint32_t) : 0;
    int64_t matrix = (int64_t)((offset - start) / (rows_bytes + places_bytes));
    start += matrix * (rows_bytes + places_bytes);
    if (offset - start >= rows_bytes)
        return (span_t){weight, PLACES, {matrix, 0, 0}, start + rows_bytes, places_bytes};
    int64_t row = (int64_t)((offset - start) / row_bytes);
    dev_band_t band = dev_band_at(weight, matrix, row - row % band_rows, band_rows);
    return (span_t){weight, content, band, start + band.first * row_bytes, band.rows * row_bytes};
}

static span_t span_at(const dev_packed_weight_t *weight, bool bias, uint64_t offset)
{
    const dev_layout_t *layout = &weight->layout;
    int64_t columns = dev_layout_columns(layout), rows = dev_elements_band_rows(weight);
    size_t scales = dev_layout_data_bytes(layout);
    if (bias)
        return span_of(weight, BIAS, 0, sizeof(float), rows, offset);
    if (offset < scales)
        return span_of(weight, ELEMENTS, 0, dev_row_bytes(layout->dtype, columns), rows, offset);
    return span_of(weight, SCALES, scales, dev_row_scale_bytes(layout->dtype, columns),
                   DEV_SCALES_BAND_ROWS, offset);
}

static dev_status_t unpack_places(const span_t *span, void *out, dev_error_t *err)
{
    uint32_t *places;
    DEV_TRY(dev_places_unpack(span->weight, span->band.matrix, &places, err));
    memcpy(out, places, span->size);
    free(places);
    return DEV_OK;
}

static dev_status_t unpack_bias(const span_t *span, void *out, dev_error_t *err)
{
    void *elements = malloc(span->band.rows * dev_layout_columns(&span->weight->layout));
    dev_status_t status = elements ? dev_elements_unpack(span->weight, span->band, elements, err)
                                   : dev_out_of_memory(err);
    if (status == DEV_OK)
        status = dev_bias_unfold(span->weight, span->band, elements, out, err);
    free(elements);
    return status;
}

static dev_status_t fill(slot_t *slot, const span_t *span, dev_error_t *err)
{
    slot->span.weight = NULL;
    if (slot->capacity < span->size) {
        free(slot->bytes);
        slot->bytes = malloc(span->size);
        slot->capacity = slot->bytes ? span->size : 0;
    }
    if (!slot->bytes)
        return dev_out_of_memory(err);
    if (span->content == ELEMENTS)
        DEV_TRY(dev_elements_unpack(span->weight, span->band, slot->bytes, err));
    else if (span->content == SCALES)
        DEV_TRY(dev_scales_unpack(span->weight, span->band, slot->bytes, err));
    else
        DEV_TRY((span->content == PLACES ? unpack_places : unpack_bias)(span, slot->bytes, err));
    slot->span = *span;
    return DEV_OK;
}

static bool holds(const slot_t *slot, const span_t *span)
{
    return slot->span.weight == span->weight && slot->span.content == span->content &&
           slot->span.offset == span->offset;
}

/* A band that has been read to its end is the next to go. */
static dev_status_t copy_from(const span_t *span, uint64_t offset, void *data, size_t size,
                              dev_error_t *err)
{
    dev_band_cache_t *cache = span->weight->cache;
    pthread_mutex_lock(&cache->lock);
    size_t at = holds(&cache->slots[!cache->victim], span) ? !cache->victim : cache->victim;
    slot_t *slot = &cache->slots[at];
    dev_status_t status = holds(slot, span) ? DEV_OK : fill(slot, span, err);
    if (status == DEV_OK)
        memcpy(data, slot->bytes + (offset - span->offset), size);
    cache->victim = offset + size == span->offset + span->size ? at : !at;
    pthread_mutex_unlock(&cache->lock);
    return status;
}

dev_status_t dev_packed_read(const dev_packed_weight_t *weight, bool bias, uint64_t offset,
                             void *data, size_t size, dev_error_t *err)
{
    uint64_t verbatim =
        !bias && dev_elements_are_verbatim(weight) ? dev_layout_data_bytes(&weight->layout) : 0;
    for (size_t done = 0, part; done < size; done += part, offset += part) {
        char *to = (char *)data + done;
        if (offset < verbatim) {
            part = DEV_MIN(size - done, verbatim - offset);
            DEV_TRY(dev_stored_read(weight, DEV_MEMBER_ELEMENTS, dev_region_run(offset, part), to,
                                    err));
            continue;
        }
        span_t span = span_at(weight, bias, offset);
        part = DEV_MIN(size - done, span.offset + span.size - offset);
        DEV_TRY(copy_from(&span, offset, to, part, err));
    }
    return DEV_OK;
}
