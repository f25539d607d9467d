/* A weight's elements. In int32 words they are unsigned, the first in the lowest bits, so a row of
 * words is a row of devd's but for the sign of 8-bit ones. GPTQ stores the transpose of those
 * words. AWQ's words run down a column instead. */
#include "client/lib/checkpoint/quantized/weight.h"

#include <stdlib.h>
#include <string.h>

#define TILE 16 /* words in a cache line */

/* A transposed band is a run from each stored row, so only a tall one is read in few calls. */
#define TRANSPOSED_BAND_BYTES ((size_t)16 << 20)
#define TRANSPOSED_BAND_ROWS  16384
#define BAND_BYTES            ((size_t)256 << 10)

static size_t row_bytes(const dev_packed_weight_t *weight)
{
    return dev_row_bytes(weight->layout.dtype, dev_layout_columns(&weight->layout));
}

static bool in_words(const dev_packed_weight_t *weight)
{
    return dev_packing_in_words(weight->packing, DEV_MEMBER_ELEMENTS);
}

static bool is_offset_by_128(const dev_packed_weight_t *weight)
{
    return in_words(weight) && dev_dtype_bits(weight->layout.dtype) == 8;
}

int64_t dev_elements_band_rows(const dev_packed_weight_t *weight)
{
    if (!dev_maker_transposes(weight->packing->maker))
        return (int64_t)DEV_MAX(BAND_BYTES / row_bytes(weight), 1);
    size_t rows = DEV_MIN(TRANSPOSED_BAND_BYTES / row_bytes(weight), TRANSPOSED_BAND_ROWS);
    return (int64_t)DEV_MAX(rows / TILE, 1) * TILE;
}

bool dev_elements_are_verbatim(const dev_packed_weight_t *weight)
{
    return !dev_maker_transposes(weight->packing->maker) && !is_offset_by_128(weight) &&
           !dev_dtype_is_ordered(weight->layout.dtype) &&
           (!in_words(weight) || row_bytes(weight) % sizeof(uint32_t) == 0);
}

/* ---- Within rows ---- */

static void flip_signs(uint8_t *bytes, size_t size)
{
    size_t at = 0;
    for (uint64_t eight; at + sizeof eight <= size; at += sizeof eight) {
        memcpy(&eight, bytes + at, sizeof eight);
        eight ^= UINT64_C(0x8080808080808080);
        memcpy(bytes + at, &eight, sizeof eight);
    }
    for (; at < size; at++)
        bytes[at] ^= 0x80;
}

/* Element i of the row becomes the one that was at from[i]. An ordered row is whole groups, and so
 * whole words. `spread` has a byte for each element. */
static void gather_row(uint8_t *restrict row, size_t size, int bits, const uint32_t *from,
                       uint8_t *restrict spread)
{
    if (bits == 8) {
        memcpy(spread, row, size);
        for (size_t i = 0; i < size; i++)
            row[i] = spread[from[i]];
        return;
    }
    for (size_t at = 0; at < size; at += TILE)
        for (size_t i = 0; i < TILE; i++) {
            spread[2 * (at + i)] = row[at + i] & 15;
            spread[2 * (at + i) + 1] = row[at + i] >> 4;
        }
    for (size_t i = 0; i < size; i++)
        row[i] = (uint8_t)(spread[from[2 * i]] | spread[from[2 * i + 1]] << 4);
}

static dev_status_t gather(const dev_packed_weight_t *weight, int64_t count, uint8_t *rows,
                           const uint32_t *from, dev_error_t *err)
{
    size_t size = row_bytes(weight);
    uint8_t *spread = malloc(2 * size);
    if (!spread)
        return dev_out_of_memory(err);
    for (int64_t row = 0; row < count; row++)
        gather_row(rows + row * size, size, dev_dtype_bits(weight->layout.dtype), from, spread);
    free(spread);
    return DEV_OK;
}

static dev_status_t sort_columns(const dev_packed_weight_t *weight, dev_band_t band, uint8_t *rows,
                                 dev_error_t *err)
{
    size_t count = (size_t)dev_layout_columns(&weight->layout);
    uint32_t *places;
    DEV_TRY(dev_places_unpack(weight, band.matrix, &places, err));
    uint32_t *columns = malloc(count * sizeof *columns);
    for (uint32_t column = 0; columns && column < count; column++)
        columns[places[column]] = column;
    dev_status_t status =
        columns ? gather(weight, band.rows, rows, columns, err) : dev_out_of_memory(err);
    free(columns);
    free(places);
    return status;
}

/* ---- Transposing ---- */

typedef struct {
    uint32_t *words;
    size_t stride;
} matrix_t;

/* Of `rows` by `columns` words of `from`. Whole tiles pass through a copy, since the strides are
 * often powers of two and their lines would evict one another. */
static void transpose(matrix_t from, size_t rows, size_t columns, matrix_t to)
{
    for (size_t row = 0; row < rows; row += TILE)
        for (size_t column = 0; column < columns; column += TILE) {
            size_t height = DEV_MIN(rows - row, TILE), width = DEV_MIN(columns - column, TILE);
            const uint32_t *in = from.words + row * from.stride + column;
            uint32_t *out = to.words + column * to.stride + row, tile[TILE][TILE];
            if (height < TILE || width < TILE) {
                for (size_t i = 0; i < height; i++)
                    for (size_t j = 0; j < width; j++)
                        out[j * to.stride + i] = in[i * from.stride + j];
                continue;
            }
            for (size_t i = 0; i < TILE; i++)
                memcpy(tile[i], in + i * from.stride, sizeof tile[i]);
            for (size_t j = 0; j < TILE; j++)
#pragma GCC unroll 16
                for (size_t i = 0; i < TILE; i++)
                    out[j * to.stride + i] = tile[i][j];
        }
}

/* Transposes the 8 by 8 nibbles that each column has in 8 rows of words, by exchanging quarters,
 * then the quarters of those, and so on. */
static void transpose_nibbles(uint32_t *words, size_t width)
{
    static const uint32_t masks[] = {[4] = 0x0000FFFF, [2] = 0x00FF00FF, [1] = 0x0F0F0F0F};
    for (size_t column = 0; column < width; column++) {
        uint32_t block[8];
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            block[i] = words[i * width + column];
#pragma GCC unroll 3
        for (unsigned half = 4; half > 0; half /= 2)
#pragma GCC unroll 8
            for (unsigned i = 0; i < 8; i++) {
                if (i & half)
                    continue;
                uint32_t change = (block[i] >> 4 * half ^ block[i + half]) & masks[half];
                block[i] ^= change << 4 * half;
                block[i + half] ^= change;
            }
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            words[i * width + column] = block[i];
    }
}

/* The stored words behind `depth` words of each row of a band. */
typedef struct {
    uint32_t *words;
    size_t depth, rows;
    bool is_awq;
} slab_t;

static void transpose_each_block(const slab_t *slab)
{
    for (size_t i = 0; slab->is_awq && i < slab->depth; i++)
        transpose_nibbles(slab->words + i * slab->rows, slab->rows / 8);
}

/* Once its blocks are transposed, an AWQ slab is eight interleaved GPTQ ones: one for each row of
 * the eight that share a word, which holds the even rows and then the odd ones. */
static void exchange(const slab_t *slab, matrix_t band, bool to_band)
{
    size_t ways = slab->is_awq ? 8 : 1, width = slab->rows / ways;
    for (size_t way = 0; way < ways; way++) {
        matrix_t stored = {slab->words + way * width, slab->rows};
        matrix_t rows = {band.words + (way % 4 * 2 + way / 4) * band.stride, ways * band.stride};
        if (to_band)
            transpose(stored, slab->depth, width, rows);
        else
            transpose(rows, width, slab->depth, stored);
    }
}

static dev_status_t move_slab(const dev_packed_weight_t *weight, dev_band_t band,
                              const slab_t *slab, size_t first_word, uint32_t *rows, bool to_band,
                              dev_error_t *err)
{
    size_t words = row_bytes(weight) / sizeof *rows, ways = slab->is_awq ? 8 : 1;
    uint64_t stride = dev_weight_height(weight) * sizeof *rows / ways;
    dev_region_t region = {(band.matrix * words + first_word) * ways * stride +
                               band.first * sizeof *rows / ways,
                           stride, slab->rows * sizeof *rows / ways, slab->depth * ways};
    if (to_band) {
        DEV_TRY(dev_stored_read(weight, DEV_MEMBER_ELEMENTS, region, slab->words, err));
        transpose_each_block(slab);
    }
    exchange(slab, (matrix_t){rows + first_word, words}, to_band);
    if (to_band)
        return DEV_OK;
    transpose_each_block(slab);
    return dev_stored_write(weight, DEV_MEMBER_ELEMENTS, region, slab->words, err);
}

/* Between the stored elements and `rows`, which is aligned for words. */
static dev_status_t move(const dev_packed_weight_t *weight, dev_band_t band, void *rows,
                         bool to_band, dev_error_t *err)
{
    size_t size = row_bytes(weight), words = size / sizeof(uint32_t);
    if (!dev_maker_transposes(weight->packing->maker)) {
        uint64_t stride = in_words(weight) ? (size + 3) / 4 * 4 : size;
        dev_region_t region = {(band.matrix * dev_weight_height(weight) + band.first) * stride,
                               stride, size, (size_t)band.rows};
        return to_band ? dev_stored_read(weight, DEV_MEMBER_ELEMENTS, region, rows, err)
                       : dev_stored_write(weight, DEV_MEMBER_ELEMENTS, region, rows, err);
    }
    slab_t slab = {malloc(TILE * band.rows * sizeof *slab.words), .rows = (size_t)band.rows,
                   .is_awq = weight->packing->maker == DEV_MAKER_AWQ};
    dev_status_t status = slab.words ? DEV_OK : dev_out_of_memory(err);
    for (size_t first = 0; first < words && status == DEV_OK; first += TILE) {
        slab.depth = DEV_MIN(words - first, TILE);
        status = move_slab(weight, band, &slab, first, rows, to_band, err);
    }
    free(slab.words);
    return status;
}

dev_status_t dev_elements_unpack(const dev_packed_weight_t *weight, dev_band_t band,
                                 uint8_t *out_rows, dev_error_t *err)
{
    DEV_TRY(move(weight, band, out_rows, true, err));
    if (is_offset_by_128(weight))
        flip_signs(out_rows, band.rows * row_bytes(weight));
    return dev_dtype_is_ordered(weight->layout.dtype) ? sort_columns(weight, band, out_rows, err)
                                                      : DEV_OK;
}

dev_status_t dev_elements_pack(const dev_packed_weight_t *weight, dev_band_t band, uint8_t *rows,
                               const uint32_t *places, dev_error_t *err)
{
    if (places)
        DEV_TRY(gather(weight, band.rows, rows, places, err));
    if (is_offset_by_128(weight))
        flip_signs(rows, band.rows * row_bytes(weight));
    return move(weight, band, rows, false, err);
}
