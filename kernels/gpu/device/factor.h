/* Reads a matmul's factors, and applies their scales on the way.
 *
 * An element times a power of two is exact, in f32 and in bf16, unless it leaves their range. Then
 * the product with the other factor may still be ordinary, so the reader calls the value extreme,
 * and finish.h computes that tile again in double precision. A qint8 weight gives its scale's
 * exponent here and the rest at the finish. Between two int8 factors no scale is applied here.
 * A scale of NaN is not extreme: it makes NaN of every sum that it is in, at any precision. */
#ifndef DEV_KERNELS_GPU_DEVICE_FACTOR_H
#define DEV_KERNELS_GPU_DEVICE_FACTOR_H

#include "kernels/gpu/device/octet.h"

/* The scales under which every e5m2, from 2^-16 to below 2^16, is a normal number. */
#define LEAST_SCALE 17
#define MOST_SCALE  239
#define UNIT_SCALE  127

/* A run within one MX block, and its scale. */
typedef struct {
    dev_run_t run;
    float scale; /* a power of two, NaN, or a qint8's Inf */
} piece_t;

DEV_FN bool is_nan_bits(uint32_t bits)
{
    return (bits & DEV_F32_MAGNITUDE) > DEV_F32_INF;
}

/* ---- Reading ahead --------------------------------------------------------------------------- */

/* Reads one run after another, each in two calls with other work between them. The fetch only
 * starts loads, into registers of their own: any choice among them there would make the wave wait.
 * Rows that are not whole, aligned quads cannot be read like that, and are read late instead. */
typedef struct {
    dev_quad_t low, high;
    int64_t at;       /* in bytes from the start of the elements */
    int64_t scale_at; /* in 32nds of a byte from the start of the scales: one for each element */
    uint32_t count;   /* of the fetched run's elements that exist */
    uint32_t block_scale, row_scale; /* e8m0; the one that does not apply is 0 */
} reader_t;

/* `column` is a multiple of the runs' length. Without `scaled`, a qint8's scale is not read. */
DEV_FN reader_t reader_open(const dev_gpu_tensor_t *factor, int64_t row, int64_t column,
                            bool scaled)
{
    reader_t reader;
    reader.at = row * factor->row_bytes + (column * dev_element_bits(factor->dtype) >> 3);
    reader.scale_at = row * factor->row_scale_bytes * 32 + column;
    reader.row_scale = dev_is_mx(factor->dtype) ? 0 : UNIT_SCALE;
    if (scaled && factor->dtype == DEV_QINT8) {
        uint32_t bits = dev_f32_bits(*dev_row_scale_at(factor, row));
        reader.row_scale = is_nan_bits(bits) ? UNIT_SCALE : bits >> 23 & 0xFF;
    }
    return reader;
}

/* Moves `length` along K.  */
DEV_FN void reader_advance(reader_t *reader, const dev_gpu_tensor_t *factor, uint32_t length)
{
    reader->at +=
        factor->k_first ? length * factor->row_bytes : length * dev_element_bits(factor->dtype) / 8;
    reader->scale_at += length;
}

DEV_FN void reader_fetch(reader_t *reader, const dev_gpu_tensor_t *factor, uint32_t count)
{
    uint32_t bits = factor->whole_quads ? count * dev_element_bits(factor->dtype) : 0;
    dev_quad_t zeros = {{0}};
    const uint8_t *from = factor->data + (reader->at & -(int64_t)sizeof zeros);
    reader->count = count;
    reader->low = reader->high = zeros;
    reader->block_scale = 0;
    if (bits > 0)
        reader->low = DEV_AS(const dev_quad_t, from)[0];
    if (bits > 8 * sizeof zeros)
        reader->high = DEV_AS(const dev_quad_t, from)[1];
    if (count > 0 && dev_is_mx(factor->dtype))
        reader->block_scale = factor->scales[reader->scale_at >> 5];
}

/* Loads return in order, so a wait that was left until later would take in the next fetch too. */
DEV_FN void await_run(dev_run_t *run)
{
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_RUN_WORDS; i++)
        run->words[i] = dev_pin(run->words[i]);
}

/* The run that was last fetched, which has `length` elements. Past them may lie others of the
 * block. */
DEV_FN dev_run_t reader_run(const reader_t *reader, const dev_gpu_tensor_t *factor, uint32_t length)
{
    uint32_t bits = dev_element_bits(factor->dtype);
    dev_run_t run;
    dev_run_set_quad(&run, 0, reader->low);
    dev_run_set_quad(&run, 1, reader->high);
    await_run(&run);
    if (!factor->whole_quads) {
        run = dev_run_load_slowly(factor->data + reader->at, reader->count * bits);
        await_run(&run);
    } else if (length * bits / 8 < sizeof(dev_quad_t)) { /* a part of a quad moves to its start */
        uint64_t low = (uint64_t)run.words[1] << 32 | run.words[0];
        uint64_t high = (uint64_t)run.words[3] << 32 | run.words[2];
        uint64_t part = (reader->at & 8 ? high : low) >> (reader->at & 4) * 8;
        run.words[0] = (uint32_t)part;
        run.words[1] = (uint32_t)(part >> 32);
    }

    return run;
}

/* The same with its scale. Sets *extreme to a number that is not 0, and never clears it. */
DEV_FN piece_t reader_piece(const reader_t *reader, const dev_gpu_tensor_t *factor, uint32_t length,
                            uint32_t *extreme)
{
    uint32_t scale = dev_pin(reader->block_scale) | reader->row_scale;
    piece_t piece = {reader_run(reader, factor, length), dev_f32_from_bits(scale << 23)};
    if (scale < LEAST_SCALE || scale > MOST_SCALE) {
        if (reader->block_scale == DEV_E8M0_NAN) {
            piece.scale = dev_f32_from_bits(DEV_F32_NAN);
            return piece;
        }
        /* A block of zeros has scale 0, which is common. */
        uint32_t magnitudes = factor->dtype == DEV_MXFP4   ? 0x77777777
                              : factor->dtype == DEV_QINT8 ? 0xFFFFFFFF
                                                           : 0x7F7F7F7F;
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_RUN_WORDS; i++)
            *extreme |= piece.run.words[i] & magnitudes;
    }
    return piece;
}

/* ---- Decoding -------------------------------------------------------------------------------- */

/* Octet number `at` of a piece of int8 or a quantised type. */
DEV_FN dev_octet_t piece_decode_codes(const piece_t *piece, uint32_t dtype, uint32_t at)
{
    dev_octet_t octet = dev_decode_codes(&piece->run, dtype, at);
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++)
        octet.values[i] *= piece->scale;
    return octet;
}

/* The same for any type. */
DEV_FN dev_octet_t piece_decode(const piece_t *piece, uint32_t dtype, uint32_t at)
{
    return dev_element_bits(dtype) >= 16 ? dev_decode_floats(&piece->run, dtype, at)
                                         : piece_decode_codes(piece, dtype, at);
}

/* One element with the whole of its scale, exactly and slowly. */
DEV_FN double factor_element(const dev_gpu_tensor_t *factor, int64_t entry, int64_t line, int64_t k)
{
    int64_t row = entry * factor->entry_rows + (factor->k_first ? k : line);
    int64_t column = factor->k_first ? line : k;
    if (dev_element_bits(factor->dtype) >= 16)
        return dev_float_load(factor, row, column);
    uint32_t code = *dev_address(factor, row, column);
    if (dev_is_int8(factor->dtype))
        return (double)(int8_t)code *
               (factor->dtype == DEV_QINT8 ? *dev_row_scale_at(factor, row) : 1);
    float value = factor->dtype == DEV_MXFP4   ? dev_decode_e2m1(code >> (column & 1) * 4, 0)
                  : factor->dtype == DEV_MXFP8 ? dev_decode_e4m3(code, 0)
                                               : dev_decode_e5m2(code, 0);
    return (double)value * dev_e8m0_to_f32(*dev_mx_scale_at(factor, row, column));
}

#endif
