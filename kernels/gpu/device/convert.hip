/* The ops that change a tensor's type: cast, dequantize and quantize. All give the reference's
 * bits. */
#include "kernels/gpu/device/rows.h"
#include "kernels/scale_search.h"

DEV_KERNEL(dev_cast_floats, dev_gpu_convert_args_t)
{
    dev_place_t place = dev_place(&args.grid, dev_block(), 1, DEV_OCTET);
    if (place.count > 0)
        dev_floats_store(&args.out, place.row, place.column, place.count,
                         dev_floats_load(&args.in, place.row, place.column, place.count));
}

DEV_KERNEL(dev_dequantize_codes, dev_gpu_convert_args_t)
{
    dev_place_t place = dev_place(&args.grid, dev_block(), 1, DEV_OCTET);
    if (place.count == 0)
        return;
    dev_run_t run = dev_elements_load(&args.in, place.row, place.column, DEV_OCTET, place.count);
    dev_octet_t octet = dev_decode_codes(&run, args.in.dtype, 0);
    bool mx = dev_is_mx(args.in.dtype);
    float scale = mx ? dev_e8m0_to_f32(*dev_mx_scale_at(&args.in, place.row, place.column))
                     : *dev_row_scale_at(&args.in, place.row);
    /* An MX product is exact in f32 or overflows it. A qint8 one must not be rounded twice. */
    if (mx || args.out.dtype == DEV_F32) {
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            octet.values[i] *= scale;
    } else {
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            octet.values[i] = dev_f32_round_to_odd((double)octet.values[i] * scale);
    }
    dev_floats_store(&args.out, place.row, place.column, place.count, octet);
}

/* ---- Largest magnitudes, as f32 bits, in which NaN is the largest of all ----------------------
 */

DEV_FN uint32_t larger(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

DEV_FN uint32_t octet_amax(dev_octet_t octet)
{
    uint32_t amax = 0;
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++)
        amax = larger(amax, dev_f32_bits(octet.values[i]) & DEV_F32_MAGNITUDE);
    return amax;
}

/* Over each aligned set of `threads`, a power of two up to DEV_TEAM. */
DEV_FN uint32_t neighbours_amax(uint32_t amax, uint32_t threads)
{
    DEV_UNROLLED
    for (uint32_t mask = 1; mask < threads; mask *= 2)
        amax = larger(amax, dev_exchange(amax, mask));
    return amax;
}

typedef struct {
    uint32_t amax[DEV_THREADS / DEV_TEAM];
    uint64_t error[DEV_THREADS / DEV_TEAM];
} teams_t;

DEV_FN uint32_t block_amax(uint32_t amax, teams_t *shared)
{
    amax = neighbours_amax(amax, DEV_TEAM);
    if (dev_thread() % DEV_TEAM == 0)
        shared->amax[dev_thread() / DEV_TEAM] = amax;
    dev_barrier();
    DEV_UNROLLED
    for (uint32_t team = 0; team < DEV_THREADS / DEV_TEAM; team++)
        amax = larger(amax, shared->amax[team]);
    return amax;
}

/* Of the octets of a row that start at `first`, and at every `step` after it, before `end`. */
DEV_FN uint32_t strided_amax(const dev_gpu_tensor_t *in, int64_t row, int64_t first, int64_t step,
                             int64_t end)
{
    uint32_t amax = 0;
    for (int64_t at = first; at < end; at += step)
        amax =
            larger(amax, octet_amax(dev_floats_load(in, row, at, dev_within(end - at, DEV_OCTET))));
    return amax;
}

/* ---- Errors, for the search ------------------------------------------------------------------ */

DEV_FN uint32_t octet_error(dev_quantization_t type, uint32_t amax, int candidate,
                            dev_octet_t octet)
{
    dev_range_t range = {amax, 0};
    dev_trial_t trial = dev_search_trial(type, range, dev_search_candidate(type, range, candidate));
    uint32_t error = 0;
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++)
        error += dev_search_error(type.element, trial, octet.values[i]);
    return error;
}

DEV_FN uint64_t neighbours_error(uint64_t error, uint32_t threads)
{
    DEV_UNROLLED
    for (uint32_t mask = 1; mask < threads; mask *= 2)
        error += (uint64_t)dev_exchange((uint32_t)(error >> 32), mask) << 32 |
                 dev_exchange((uint32_t)error, mask);
    return error;
}

DEV_FN uint64_t block_error(uint64_t error, teams_t *shared)
{
    error = neighbours_error(error, DEV_TEAM);
    dev_barrier(); /* the last sums have been read */
    if (dev_thread() % DEV_TEAM == 0)
        shared->error[dev_thread() / DEV_TEAM] = error;
    dev_barrier();
    error = 0;
    DEV_UNROLLED
    for (uint32_t team = 0; team < DEV_THREADS / DEV_TEAM; team++)
        error += shared->error[team];
    return error;
}

/* ---- Quantising ------------------------------------------------------------------------------ */

#define BLOCK_THREADS 4 /* to an MX block */

/* Every thread calls this, since it exchanges. */
DEV_FN uint8_t choose_mx_scale(dev_element_t element, uint64_t rounding, dev_octet_t octet)
{
    dev_quantization_t type = {element, BLOCK_THREADS * DEV_OCTET, DEV_UINT8, false, false};
    dev_range_t range = {neighbours_amax(octet_amax(octet), BLOCK_THREADS), 0};
    uint8_t scale =
        dev_mx_scale(dev_element_format(element), range.above, rounding == DEV_SCALE_CEIL);
    if (rounding != DEV_SCALE_SEARCH)
        return scale;
    uint64_t plain = neighbours_error(octet_error(type, range.above, 0, octet), BLOCK_THREADS);
    uint64_t doubled = neighbours_error(octet_error(type, range.above, 1, octet), BLOCK_THREADS) +
                       dev_search_handicap(1, type.group);
    return (uint8_t)(scale + (dev_search_applies(type, range) && doubled < plain));
}

DEV_FN void quantize_octet(const dev_gpu_quantize_args_t *args, dev_element_t element,
                           dev_place_t place, dev_octet_t octet)
{
    dev_minifloat_t format = dev_element_format(element);
    uint8_t scale = choose_mx_scale(element, args->rounding, octet);
    if (place.count == 0)
        return;
    uint32_t bits = format.sign_at + 1;
    dev_run_t run = {{0}};
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++)
        run.words[i * bits / 32] |= (uint32_t)dev_mx_encode(format, octet.values[i], scale)
                                    << i * bits % 32;
    dev_run_store(dev_address(&args->out, place.row, place.column), DEV_OCTET * bits / 8,
                  (place.count * bits + 7) / 8, run);
    if (dev_thread() % BLOCK_THREADS == 0)
        *dev_mx_scale_at(&args->out, place.row, place.column) = scale;
}

DEV_KERNEL(dev_quantize_mx, dev_gpu_quantize_args_t)
{
    dev_place_t place = dev_place(&args.grid, dev_block(), BLOCK_THREADS, DEV_OCTET);
    dev_octet_t octet = dev_floats_load(&args.in, place.row, place.column, place.count);
    if (args.out.dtype == DEV_MXFP4)
        quantize_octet(&args, DEV_ELEMENT_E2M1, place, octet);
    else if (args.out.dtype == DEV_MXFP8)
        quantize_octet(&args, DEV_ELEMENT_E4M3, place, octet);
    else
        quantize_octet(&args, DEV_ELEMENT_E5M2, place, octet);
}

#if DEV_GPU_MAXIMA != DEV_THREADS
#error "each thread of dev_quantize_int8 reads one of the maxima"
#endif

/* The whole tensor as one row, a part of it for each block. */
DEV_KERNEL(dev_find_maxima, dev_gpu_quantize_args_t)
{
    DEV_SHARED(teams_t, shared);
    int64_t first = (dev_block() * DEV_THREADS + dev_thread()) * DEV_OCTET;
    int64_t step = (int64_t)DEV_GPU_MAXIMA * DEV_THREADS * DEV_OCTET;
    uint32_t amax = block_amax(
        strided_amax(&args.in, 0, first, step, args.grid.rows * args.grid.columns), shared);
    if (dev_thread() == 0)
        args.maxima[dev_block()] = amax;
}

/* Every thread of a row's block calls this. */
DEV_FN float choose_int8_scale(const dev_gpu_quantize_args_t *args, int64_t row, uint32_t amax,
                               teams_t *shared)
{
    dev_quantization_t type = {DEV_ELEMENT_INT8, 0, DEV_F32, false, false};
    dev_range_t range = {amax, 0};
    bool searches = args->rounding == DEV_SCALE_SEARCH && dev_search_applies(type, range);
    int64_t columns = args->grid.columns;
    uint64_t least = UINT64_MAX;
    int best = 0;
    DEV_ROLLED
    for (int candidate = 0; searches && candidate < DEV_SEARCH_CANDIDATES; candidate++) {
        uint64_t error = 0;
        for (int64_t at = (int64_t)dev_thread() * DEV_OCTET; at < columns;
             at += (int64_t)DEV_THREADS * DEV_OCTET)
            error += octet_error(
                type, amax, candidate,
                dev_floats_load(&args->in, row, at, dev_within(columns - at, DEV_OCTET)));
        error = block_error(error, shared) + dev_search_handicap(candidate, (uint64_t)columns);
        best = error < least ? candidate : best;
        least = error < least ? error : least;
    }
    return dev_search_candidate(type, range, best).scale;
}

/* A block takes a row, which it reads again from the cache. */
DEV_KERNEL(dev_quantize_int8, dev_gpu_quantize_args_t)
{
    DEV_SHARED(teams_t, shared);
    int64_t row = dev_block(), first = (int64_t)dev_thread() * DEV_OCTET;
    int64_t step = (int64_t)DEV_THREADS * DEV_OCTET;
    if (row >= args.grid.rows)
        return;
    uint32_t amax = args.maxima ? args.maxima[dev_thread()]
                                : strided_amax(&args.in, row, first, step, args.grid.columns);
    float scale = choose_int8_scale(&args, row, block_amax(amax, shared), shared);
    if (dev_thread() == 0)
        *dev_row_scale_at(&args.out, row) = scale;
    for (int64_t column = first; column < args.grid.columns; column += step) {
        uint32_t count = dev_within(args.grid.columns - column, DEV_OCTET);
        dev_octet_t octet = dev_floats_load(&args.in, row, column, count);
        dev_run_t run = {{0}};
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            run.words[i / 4] |= (uint32_t)(uint8_t)dev_qint8_encode(octet.values[i], scale)
                                << i % 4 * 8;
        dev_elements_store(&args.out, row, column, count, run);
    }
}
