/* Magnitudes are compared as bf16, which is the high half of an f32, two to a word. */
#include <math.h>

#include "kernels/cpu/matmul/finish.h"
#include "kernels/cpu/matmul/groups.h"
#include "kernels/cpu/matmul/permute.h"

#define INT8_BOUND 128
#define F16_BOUND  65504
#define F16_INF    0x7C00
#define HALVES     (2 * LANES)
#define BF16_ONE   0x3F80
#define BF16_INF   0x7F80
#define LOW_HALF   (1 + 0x1p-7) /* the most by which an f32 exceeds its high half */

/* In each lane, the greatest magnitude so far. Adding `offset` before the comparison makes those
 * that must not count negative: from Inf on, or only NaN. */
typedef struct {
    hvec_t of_all, with_offset;
    uint16_t offset;
} greatest_t;

enum { SKIP_INF_AND_NAN = 0x8000 - BF16_INF, SKIP_NAN = SKIP_INF_AND_NAN - 1 };

TEMPLATE void note(uvec_t magnitudes, greatest_t *greatest)
{
    greatest->of_all = vec_max_int16(greatest->of_all, (hvec_t)magnitudes);
    greatest->with_offset =
        vec_max_int16(greatest->with_offset, (hvec_t)((uhvec_t)magnitudes + greatest->offset));
}

/* Of `runs` runs of `count` floats each, which start `stride` bytes apart. */
static greatest_t scan_floats(dev_dtype_t dtype, const uint8_t *from, int64_t count, int64_t runs,
                              int64_t stride, uint16_t offset)
{
    const uint32_t mask = dtype == DEV_F32 ? 0x7FFF0000 : 0x7FFF7FFF;
    const int64_t bytes = bytes_of(dtype, count), whole = bytes / VECTOR_BYTES * VECTOR_BYTES;
    greatest_t greatest = {.offset = offset};
    for (int64_t run = 0; run < runs && dev_checkpoint(); run++) {
        const uint8_t *first = from + run * stride;
        for (int64_t at = 0; at < whole && dev_checkpoint(); at += VECTOR_BYTES)
            note((uvec_t)vec_load(first + at) & mask, &greatest);
        if (whole < bytes)
            note((uvec_t)vec_load_bytes(first + whole, bytes - whole) & mask, &greatest);
    }
    return greatest;
}

static greatest_t scan_lines(const dev_gemm_side_t *side, int64_t k, int64_t line, int64_t lines)
{
    if (side->k_first)
        return scan_floats(side->dtype, side->data + bytes_of(side->dtype, line), lines, k,
                           side->stride, SKIP_INF_AND_NAN);
    return scan_floats(side->dtype, side->data + line * side->stride, k, lines, side->stride,
                       SKIP_INF_AND_NAN);
}

/* An e8m0 code is the exponent of its scale, so NaN looks like Inf. */
static greatest_t scan_block_scales(const uint8_t *codes, int64_t count)
{
    greatest_t greatest = {.offset = SKIP_INF_AND_NAN};
    for (int64_t at = 0; at < count && dev_checkpoint(); at += VECTOR_BYTES) {
        const uvec_t words = (uvec_t)vec_load_bytes(codes + at, count - at);
        note((words & 0x00FF00FF) << 7, &greatest);
        note((words & 0xFF00FF00) >> 1, &greatest);
    }
    return greatest;
}

/* Of `lanes` lanes from `first`, for elements of up to `factor` times what was scanned. */
TEMPLATE dev_gemm_magnitude_t magnitude_of(greatest_t greatest, int64_t first, int64_t lanes,
                                           int least_nan, double factor)
{
    int16_t of_all = 0, with_offset = (int16_t)(BF16_ONE + greatest.offset);
    for (int64_t lane = first; lane < first + lanes; lane++) {
        of_all = (int16_t)DEV_MAX(of_all, greatest.of_all[lane]);
        with_offset = (int16_t)DEV_MAX(with_offset, greatest.with_offset[lane]);
    }
    const double high_half = dev_bf16_to_f32((uint16_t)(with_offset - greatest.offset));
    return (dev_gemm_magnitude_t){high_half * LOW_HALF * factor, of_all >= least_nan};
}

/* The most by which an element, less its zero point, multiplies its scale. */
static double element_bound(const dev_quantization_t *quantization)
{
    static const double bounds[] = {
        [DEV_ELEMENT_INT8] = INT8_BOUND, [DEV_ELEMENT_UINT4] = 8, [DEV_ELEMENT_E4M3] = 448,
        [DEV_ELEMENT_E5M2] = 57344,      [DEV_ELEMENT_E2M1] = 6,  [DEV_ELEMENT_HIF8] = 32768,
    };
    return bounds[quantization->element] * (quantization->zero_points ? 2 : 1);
}

/* An infinite scale counts, since it does not factor out of a sum. */
static dev_gemm_magnitude_t float_scales_magnitude(const dev_gemm_side_t *side, int64_t k,
                                                   int64_t line, int64_t lines)
{
    const dev_dtype_t dtype = side->quantization.scale_dtype;
    const int64_t groups = dev_row_groups(&side->quantization, k);
    const int64_t runs = side->quantization.zero_points ? lines : 1;
    const uint16_t skip_nan = dtype == DEV_F16 ? 0x7FFF - F16_INF : SKIP_NAN;
    const greatest_t greatest = scan_floats(dtype, scales_of(side, line), groups * lines / runs,
                                            runs, side->scale_stride, skip_nan);
    const double factor = element_bound(&side->quantization);
    if (dtype != DEV_F16)
        return magnitude_of(greatest, 0, HALVES, BF16_INF + 1, factor);
    const bool infinite = vec_any((ivec_t)((uvec_t)(greatest.with_offset == INT16_MAX) != 0));
    return (dev_gemm_magnitude_t){.bound = infinite ? INFINITY : F16_BOUND * factor};
}

dev_gemm_magnitude_t dev_gemm_magnitude(const dev_gemm_side_t *side, int64_t k, int64_t line,
                                        int64_t lines)
{
    if (side->dtype == DEV_F16 || side->dtype == DEV_INT8)
        return (dev_gemm_magnitude_t){.bound = side->dtype == DEV_F16 ? F16_BOUND : INT8_BOUND};
    if (dev_dtype_is_float(side->dtype))
        return magnitude_of(scan_lines(side, k, line, lines), 0, HALVES, BF16_INF + 1,
                            side->scales ? DEV_PERMUTED_SCALE : 1);
    if (!dev_dtype_is_mx(side->dtype))
        return float_scales_magnitude(side, k, line, lines);
    return magnitude_of(scan_block_scales(scales_of(side, line), lines * side->scale_stride), 0,
                        HALVES, BF16_INF, element_bound(&side->quantization));
}

void dev_gemm_row_magnitudes(const dev_gemm_side_t *side, int64_t k, int64_t line, int64_t lines,
                             dev_gemm_magnitude_t *out_magnitudes)
{
    if (!side->k_first || (side->dtype != DEV_F32 && side->dtype != DEV_BF16)) {
        for (int64_t i = 0; i < lines; i++)
            out_magnitudes[i] = dev_gemm_magnitude(side, k, line + i, 1);
        return;
    }
    /* The lines of one vector are read together, and each keeps to its own lanes. */
    const int64_t lanes = bytes_of(side->dtype, 1) / 2;
    for (int64_t first = 0; first < lines; first += LANES) {
        const int64_t count = DEV_MIN(LANES, lines - first);
        const greatest_t greatest = scan_lines(side, k, line + first, count);
        for (int64_t i = 0; i < count; i++)
            out_magnitudes[first + i] = magnitude_of(greatest, i * lanes, lanes, BF16_INF + 1, 1);
    }
}
