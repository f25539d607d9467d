#include "kernels/cpu/matmul/finish.h"

#include <math.h>

#include "kernels/cpu/matmul/groups.h"
#include "kernels/cpu/simd/floats.h"

#define SAFE_SUM 0x1p124 /* no sum of terms that total less overflows, however it is rounded */

TEMPLATE void store_rounded(dev_dtype_t dtype, uint8_t *to, vec_t values)
{
    if (dtype == DEV_F16) {
        vec_store_f16(to, values);
    } else if (dtype == DEV_BF16) {
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512_BF16
        if (vec_try_store_bf16(to, values))
            return;
#endif
        uvec_t bits = (uvec_t)values;
        uvec_t is_nan = (uvec_t)((ivec_t)(bits & DEV_F32_MAGNITUDE) > (int32_t)DEV_F32_INF);
        uvec_t rounded = bits + ((0x7FFF + (bits >> 16 & 1)) & ~is_nan);
        vec_store_uint16(to, (rounded | (is_nan & DEV_F32_NAN)) >> 16);
    } else {
        vec_store(to, values);
    }
}

TEMPLATE void store_some(dev_dtype_t dtype, uint8_t *to, int64_t count, vec_t values)
{
    if (count == LANES) {
        store_rounded(dtype, to, values);
    } else {
        vec_t whole = {0};
        store_rounded(dtype, (uint8_t *)&whole, values);
#if DEV_ISA_LEVEL >= DEV_LEVEL_AVX512 && !defined(DEV_EMULATED)
        if (bytes_of(dtype, 1) == 2) /* a load wider than that store would wait for it */
            whole = (vec_t)_mm512_castsi256_si512(_mm256_loadu_si256((const void *)&whole));
#endif
        vec_store_bytes(to, bytes_of(dtype, count), whole);
    }
}

/* What up to LANES neighbouring columns apply to their sums. */
typedef struct {
    vec_t scales, bias;
} columns_t;

TEMPLATE columns_t load_columns(const dev_gemm_t *gemm, int64_t column, int64_t count)
{
    columns_t columns = {(vec_t){0} + 1, {0}};
    if (gemm->bias)
        columns.bias = load_some_floats(gemm->bias_dtype, gemm->bias, column, count);
    if (!dev_gemm_has_line_scales(&gemm->b))
        return columns;
    if (!gemm->b.quantization.zero_points)
        columns.scales = load_some_floats(DEV_F32, gemm->b.scales, column, count);
    else /* they lie between the scales */
        for (int64_t j = 0; j < count; j++)
            columns.scales[j] = scale_at(&gemm->b, column + j, 0);
    return columns;
}

TEMPLATE vec_t scale_and_add(const dev_gemm_t *gemm, int64_t row, columns_t columns, vec_t sums)
{
    if (dev_word_is_integer(gemm->kind))
        sums = vec_from_int((ivec_t)sums);
    if (dev_gemm_has_line_scales(&gemm->a))
        sums *= scale_at(&gemm->a, row, 0);
    return vec_fma(sums, columns.scales, columns.bias);
}

TEMPLATE ivec_t is_non_finite(vec_t values)
{
    return ((uvec_t)values & DEV_F32_INF) == DEV_F32_INF;
}

/* ---- Overflow -------------------------------------------------------------------------------- */

static bool can_overflow(const dev_gemm_t *gemm, dev_gemm_magnitude_t a, dev_gemm_magnitude_t b)
{
    return a.bound * b.bound * (double)gemm->k > SAFE_SUM;
}

/* Writes a row of a part again, with `exact` sums in place of its `values` that are not finite. */
static void store_repaired(const dev_gemm_t *gemm, dev_gemm_tile_t part, int64_t i, vec_t values,
                           const double exact[LANES], vec_t bias)
{
    const dev_dtype_t dtype = gemm->out_dtype;
    vec_t rounded;
    for (int j = 0; j < LANES; j++)
        rounded[j] = (float)(exact[j] + bias[j]);
    if (dtype != DEV_F32 && vec_any(~is_non_finite(rounded))) /* these are rounded once more */
        for (int j = 0; j < LANES; j++)
            rounded[j] = dev_f32_round_to_odd(exact[j] + bias[j]);
    const ivec_t replaced = is_non_finite(values);
    store_some(dtype, gemm->out + (part.row + i) * gemm->out_stride + bytes_of(dtype, part.column),
               part.columns, (vec_t)(((ivec_t)rounded & replaced) | ((ivec_t)values & ~replaced)));
}

/* Of at most MICRO_ROWS × LANES: replaces each value that an overflow may have made Inf or NaN by
 * one that rounds as the exact one would. `rows` are the magnitudes of its rows of A. */
static void repair_part(const dev_gemm_t *gemm, dev_gemm_tile_t part,
                        const dev_gemm_magnitude_t *rows, const dev_word_t *sums, int64_t step)
{
    const columns_t columns = load_columns(gemm, part.column, part.columns);
    const dev_gemm_magnitude_t b = dev_gemm_magnitude(&gemm->b, gemm->k, part.column, part.columns);
    vec_t values[MICRO_ROWS];
    double exact[MICRO_ROWS][LANES];
    bool wanted[MICRO_ROWS], any_wanted = false;
    for (int64_t i = 0; i < part.rows; i++) {
        const vec_t row_sums = vec_load(sums + i * step);
        values[i] = scale_and_add(gemm, part.row + i, columns, row_sums);
        wanted[i] = !rows[i].found_nan && can_overflow(gemm, rows[i], b) &&
                    vec_any(is_non_finite(values[i]));
        /* Integer sums are exact already, but an infinite scale does not factor out of one. */
        if (wanted[i] && dev_word_is_integer(gemm->kind) && isfinite(rows[i].bound * b.bound)) {
            const double scale = scale_at(&gemm->a, part.row + i, 0);
            for (int j = 0; j < LANES; j++)
                exact[i][j] = ((ivec_t)row_sums)[j] * scale * columns.scales[j];
            store_repaired(gemm, part, i, values[i], exact[i], columns.bias);
            wanted[i] = false;
        }
        any_wanted |= wanted[i];
    }
    if (!any_wanted)
        return;
    for (int64_t i = 0; i < part.rows; i++) {
        const ivec_t is_summed = wanted[i] ? is_non_finite(values[i]) : (ivec_t){0};
        const vec_t start = (vec_t)(~is_summed & DEV_F32_NAN);
        for (int j = 0; j < LANES; j++)
            exact[i][j] = start[j];
    }
    gemm->overflow->exact_products += dev_gemm_exact_sums(gemm, part, exact);
    for (int64_t i = 0; i < part.rows; i++)
        if (wanted[i])
            store_repaired(gemm, part, i, values[i], exact[i], columns.bias);
}

/* For a result with an Inf or a NaN. One look at the whole tile's operands settles most. */
__attribute__((noinline)) static void repair(const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                                             const dev_word_t *sums, int64_t step)
{
    dev_gemm_overflow_t *overflow = gemm->overflow;
    if (!overflow->checked) {
        const dev_gemm_tile_t whole = overflow->tile;
        overflow->checked = true;
        overflow->possible =
            can_overflow(gemm, dev_gemm_magnitude(&gemm->a, gemm->k, whole.row, whole.rows),
                         dev_gemm_magnitude(&gemm->b, gemm->k, whole.column, whole.columns));
    }
    for (int64_t i = 0; i < tile.rows && overflow->possible && dev_checkpoint(); i += MICRO_ROWS) {
        dev_gemm_tile_t part = {.row = tile.row + i, .rows = DEV_MIN(MICRO_ROWS, tile.rows - i)};
        dev_gemm_magnitude_t rows[MICRO_ROWS];
        dev_gemm_row_magnitudes(&gemm->a, gemm->k, part.row, part.rows, rows);
        for (int64_t j = 0; j < tile.columns && dev_checkpoint(); j += LANES) {
            part.column = tile.column + j;
            part.columns = DEV_MIN(LANES, tile.columns - j);
            repair_part(gemm, part, rows, sums + i * step + j, step);
        }
    }
}

/* ---- The finish ------------------------------------------------------------------------------ */

/* Sums of floats need only the bias, and are written a row at a time. */
TEMPLATE void finish_floats(dev_dtype_t dtype, const uint8_t *bias, const dev_gemm_t *gemm,
                            dev_gemm_tile_t tile, const dev_word_t *sums, int64_t step)
{
    const dev_dtype_t bias_dtype = gemm->bias_dtype;
    const int64_t stride = gemm->out_stride, count = DEV_MIN(tile.columns, LANES);
    const int64_t last = tile.columns - count; /* the last vector may overlap the one before */
    const vec_t last_bias =
        bias ? load_some_floats(bias_dtype, bias, tile.column + last, count) : (vec_t){0};
    uint8_t *out = gemm->out + tile.row * stride + bytes_of(dtype, tile.column);
    for (int64_t i = 0; i < tile.rows; i++, sums += step) {
        for (int64_t j = 0; j < last; j += LANES) {
            vec_t values = vec_load(sums + j);
            if (bias)
                values += load_floats(bias_dtype, bias + float_bytes(bias_dtype, tile.column + j));
            store_rounded(dtype, out + i * stride + bytes_of(dtype, j), values);
        }
        const vec_t values = vec_load(sums + last); /* adding no bias must not change a -0 */
        store_some(dtype, out + i * stride + bytes_of(dtype, last), count,
                   bias ? values + last_bias : values);
    }
}

/* Each row of sums is a column of the result. */
TEMPLATE void finish_transposed(dev_dtype_t dtype, const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                                const dev_word_t *sums, int64_t step)
{
    const int64_t size = bytes_of(dtype, 1), stride = gemm->out_stride;
    for (int64_t i = 0; i < tile.rows; i++, sums += step) {
        const float bias =
            gemm->bias ? load_some_floats(gemm->bias_dtype, gemm->bias, tile.row + i, 1)[0] : 0;
        uint8_t *out = gemm->out + tile.column * stride + (tile.row + i) * size;
        for (int64_t j = 0; j < tile.columns; j += LANES) {
            const int64_t count = DEV_MIN(LANES, tile.columns - j);
            uint8_t rounded[VECTOR_BYTES];
            if (stride == size) {
                store_some(dtype, out + j * size, count, vec_load(sums + j) + bias);
                continue;
            }
            store_rounded(dtype, rounded, vec_load(sums + j) + bias);
            for (int64_t lane = 0; lane < count; lane++)
                memcpy(out + (j + lane) * stride, rounded + lane * size, size);
        }
    }
}

TEMPLATE void finish_scaled(dev_dtype_t dtype, const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                            const dev_word_t *sums, int64_t step)
{
    const dev_gemm_t local = *gemm; /* which no store to the result can alias */
    ivec_t non_finite = {0};
    for (int64_t j = 0; j < tile.columns; j += LANES) {
        const int64_t column = tile.column + j, count = DEV_MIN(LANES, tile.columns - j);
        const columns_t columns = load_columns(&local, column, count);
        uint8_t *out = local.out + tile.row * local.out_stride + bytes_of(dtype, column);
        for (int64_t i = 0; i < tile.rows; i++) {
            vec_t values = vec_load(sums + i * step + j);
            if (dtype == DEV_INT32) {
                values = (vec_t)((uvec_t)values + (uvec_t)columns.bias);
            } else {
                values = scale_and_add(&local, tile.row + i, columns, values);
                non_finite |= is_non_finite(values);
            }
            store_some(dtype, out + i * local.out_stride, count, values);
        }
    }
    if ((local.a.scales || local.b.scales) && vec_any(non_finite))
        repair(gemm, tile, sums, step);
}

TEMPLATE void finish_as(dev_dtype_t dtype, const dev_gemm_t *gemm, dev_gemm_tile_t tile,
                        const dev_word_t *sums, int64_t step)
{
    if (dtype == DEV_INT32 || !dev_gemm_is_of_floats(gemm))
        finish_scaled(dtype, gemm, tile, sums, step);
    else if (gemm->transposed_out)
        finish_transposed(dtype, gemm, tile, sums, step);
    else if (gemm->bias)
        finish_floats(dtype, gemm->bias, gemm, tile, sums, step);
    else
        finish_floats(dtype, NULL, gemm, tile, sums, step);
}

void dev_gemm_finish(const dev_gemm_t *gemm, dev_gemm_tile_t tile, const dev_word_t *sums,
                     int64_t step)
{
    switch (gemm->out_dtype) {
    case DEV_F16:
        finish_as(DEV_F16, gemm, tile, sums, step);
        break;
    case DEV_BF16:
        finish_as(DEV_BF16, gemm, tile, sums, step);
        break;
    case DEV_INT32:
        finish_as(DEV_INT32, gemm, tile, sums, step);
        break;
    default:
        finish_as(DEV_F32, gemm, tile, sums, step);
    }
}

void dev_gemm_finish_pieces(const dev_gemm_t *gemm, int64_t row, dev_word_t *sums, int64_t pieces)
{
    const int64_t piece_step = dev_piece_words(gemm->n);
    for (int64_t piece = 1; piece < pieces; piece++)
        for (int64_t j = 0; j < gemm->n; j += LANES)
            vec_store(sums + j, vec_load(sums + j) + vec_load(sums + piece * piece_step + j));
    dev_gemm_finish(gemm, (dev_gemm_tile_t){row, 0, 1, gemm->n}, sums, 0);
}
