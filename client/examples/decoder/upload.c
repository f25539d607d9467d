#include "upload.h"

#include <math.h>
#include <stdlib.h>

enum { PIECE = 2 << 20 }; /* the bytes that are sent at a time */

/* From 0 to below 1. */
static double next_random(upload_t *u)
{
    u->random = u->random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (double)(u->random >> 11) * 0x1p-53;
}

/* For random weights, the stage gets uniform values with the deviation of 0.02 that training starts
 * from. */
void upload_open(upload_t *u)
{
    scope_t *s = u->checkpoint->scope;
    size_t bytes = 2 * (size_t)PIECE;
    u->stage = scope_create(s, LAYOUT(DEV_UINT8, (int64_t)bytes));
    u->buffer = scope_calloc(s, 1, bytes);
    if (!u->buffer || u->checkpoint->state)
        return;
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        ((float *)u->buffer)[i] = (float)(0.02 * sqrt(12) * (next_random(u) - 0.5));
    CALL(s, dev_tensor_write(s->session, u->stage, 0, u->buffer, bytes));
}

void upload_close(upload_t *u)
{
    free(u->buffer);
}

static void send_bytes(upload_t *u, const char *name, size_t from, dev_tensor_t to, size_t at,
                       size_t size)
{
    scope_t *s = u->checkpoint->scope;
    for (size_t done = 0, count; done < size && !s->status; done += count) {
        count = MIN(size - done, PIECE);
        CALL(s, dev_state_read(u->checkpoint->state, name, from + done, u->buffer, count));
        CALL(s, dev_tensor_write(s->session, to, at + done, u->buffer, count));
    }
}

/* ---- Floats ---- */

/* As a load would. Random weights are not worth a search for the best scales. */
static void convert(upload_t *u, dev_tensor_t in, dev_tensor_t out, dev_dtype_t dtype)
{
    scope_t *s = u->checkpoint->scope;
    if (is_float(dtype)) {
        CALL(s, dev_cast(s->session, in, out));
        return;
    }
    if (u->checkpoint->state && u->dtype != dtype)
        CALL(s, dev_weight_rounding(s->session, u->dtype = dtype, &u->rounding));
    CALL(s, dev_quantize(s->session, in, out, OPTIONS(quantize, .scale_rounding = u->rounding)));
}

/* With no entry, each piece is some part of the noise that is on the stage. */
static void send_floats(upload_t *u, const dev_entry_info_t *entry, dev_tensor_t to, int64_t first,
                        int64_t rows)
{
    scope_t *s = u->checkpoint->scope;
    dev_layout_t piece = scope_layout(s, to);
    dev_dtype_t dtype = piece.dtype;
    if (piece.rank == 3)
        to = scope_view_shape(s, to,
                              piece = LAYOUT(0, piece.shape[0] * piece.shape[1], piece.shape[2]));
    piece.dtype = entry ? entry_dtype(entry) : DEV_F32;
    piece.shape[0] = 1;
    size_t row_bytes = dev_layout_bytes(&piece), mark = s->count;
    for (int64_t row = 0; row < rows && !s->status; row += piece.shape[0]) {
        piece.shape[0] = MIN(rows - row, (int64_t)(PIECE / row_bytes));
        int64_t offset = entry ? 0 : (int64_t)(next_random(u) * PIECE / sizeof(float));
        bool direct = entry && piece.dtype == dtype;
        dev_tensor_t out = scope_view_rows(s, to, first + row, piece.shape[0]);
        dev_tensor_t in = direct ? out : scope_view(s, u->stage, offset, piece, NULL);
        if (entry)
            send_bytes(u, entry->name, (size_t)row * row_bytes, in, 0, dev_layout_bytes(&piece));
        if (!direct)
            convert(u, in, out, dtype);
        scope_release(s, mark, NO_TENSOR);
    }
}

/* ---- Quantised entries ---- */

static void send_natural_places(upload_t *u, dev_tensor_t to, size_t at, int64_t columns)
{
    scope_t *s = u->checkpoint->scope;
    uint32_t *places = (uint32_t *)u->buffer;
    for (uint32_t column = 0; column < columns; column++)
        places[column] = column;
    CALL(s, dev_tensor_write(s->session, to, at, places, (size_t)columns * sizeof *places));
}

/* A tensor is all its rows of elements, and then for each matrix its rows of scales and any places.
 * The entry is all of `to`, or lies within one of its matrices. */
static void send_quantized(upload_t *u, const dev_entry_info_t *entry, dev_tensor_t to,
                           size_t first, size_t rows)
{
    dev_layout_t whole = scope_layout(u->checkpoint->scope, to);
    if (entry->rank == 3 || !whole.rank) {
        send_bytes(u, entry->name, 0, to, 0, entry->bytes);
        return;
    }
    dev_element_t element = dev_dtype_quantization(whole.dtype).element;
    int64_t columns = whole.shape[whole.rank - 1];
    size_t height = (size_t)whole.shape[whole.rank - 2], matrix = first / height;
    size_t all_rows = height * (size_t)(whole.rank == 3 ? whole.shape[0] : 1);
    size_t places = places_bytes(whole.dtype, columns);
    size_t elements =
        (size_t)(element == DEV_ELEMENT_UINT4 || element == DEV_ELEMENT_E2M1 ? (columns + 1) / 2
                                                                             : columns);
    size_t scales = dev_layout_bytes(&LAYOUT(whole.dtype, 1, columns)) - elements - places;
    size_t scales_at = all_rows * elements + matrix * places;
    size_t places_at = scales_at + (matrix + 1) * height * scales;

    send_bytes(u, entry->name, 0, to, first * elements, rows * elements);
    send_bytes(u, entry->name, rows * elements, to, scales_at + first * scales, rows * scales);
    if (entry_dtype(entry) == whole.dtype)
        send_bytes(u, entry->name, entry->bytes - places, to, places_at, places);
    else
        send_natural_places(u, to, places_at, columns);
}

void upload_entry(upload_t *u, const char *name, dev_tensor_t to, int64_t first, int64_t rows)
{
    scope_t *s = u->checkpoint->scope;
    const dev_entry_info_t *entry = checkpoint_find(u->checkpoint, name);
    size_t mark = s->count;
    if (entry && is_quantized(entry_dtype(entry)))
        send_quantized(u, entry, to, (size_t)first, (size_t)rows);
    else
        send_floats(u, entry, to, first, rows);
    scope_release(s, mark, NO_TENSOR);
}

/* In f32 throughout, as transformers has it. */
void upload_rope_table(upload_t *u, const decoder_config_t *config, dev_tensor_t table,
                       float (*function)(float))
{
    scope_t *s = u->checkpoint->scope;
    float *values = (float *)u->buffer;
    size_t pairs = (size_t)config->head_dim / 2,
           all = (size_t)scope_layout(s, table).shape[0] * pairs;
    for (size_t first = 0, count; first < all && !s->status; first += count) {
        count = MIN(all - first, PIECE / sizeof *values);
        for (size_t i = 0; i < count; i++) {
            size_t position = (first + i) / pairs, pair = (first + i) % pairs;
            values[i] =
                config->rope_scale * function((float)position * config->rope_frequencies[pair]);
        }
        CALL(s, dev_tensor_write(s->session, table, first * sizeof *values, values,
                                 count * sizeof *values));
    }
}
