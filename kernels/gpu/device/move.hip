/* The ops that move rows: copy, fill, gather_rows and sum_rows. */
#include "kernels/gpu/device/rows.h"

#define BYTES 16 /* for each thread */

DEV_FN void copy_bytes(const uint8_t *from_row, uint8_t *to_row, dev_place_t place)
{
    dev_run_store(to_row + place.column, BYTES, place.count,
                  dev_run_load(from_row + place.column, BYTES, 8 * place.count));
}

typedef struct {
    int64_t in, out;
} offsets_t;

DEV_FN offsets_t find_row(const dev_gpu_move_args_t *args, int64_t row)
{
    offsets_t offsets = {0, 0};
    DEV_UNROLLED
    for (int i = 0; i < DEV_MAX_RANK; i++) {
        if (i >= args->rank)
            break;
        int64_t outer = dev_divide(row, args->dimensions[i].size);
        int64_t index = row - outer * args->dimensions[i].size;
        offsets.in += index * args->dimensions[i].in_stride;
        offsets.out += index * args->dimensions[i].out_stride;
        row = outer;
    }
    return offsets;
}

DEV_KERNEL(dev_copy_bytes, dev_gpu_move_args_t)
{
    dev_place_t place = dev_place(&args.grid, dev_block(), 1, BYTES);
    offsets_t row = find_row(&args, place.row);
    if (place.count > 0)
        copy_bytes(args.in + row.in, args.out + row.out, place);
}

DEV_KERNEL(dev_fill_bytes, dev_gpu_move_args_t)
{
    dev_place_t place = dev_place(&args.grid, dev_block(), 1, BYTES);
    uint32_t low = (uint32_t)args.pattern, high = (uint32_t)(args.pattern >> 32);
    dev_run_t run = {{low, high, low, high}};
    if (place.count > 0)
        dev_run_store(args.out + find_row(&args, place.row).out + place.column, BYTES, place.count,
                      run);
}

DEV_KERNEL(dev_gather_bytes, dev_gpu_gather_args_t)
{
    DEV_SHARED(dev_checker_t, shared);
    if (dev_block() == 0) {
        dev_check_indices(&args.indices, shared);
        return;
    }
    dev_place_t place = dev_place(&args.grid, dev_block() - 1, 1, BYTES);
    if (place.count == 0)
        return;
    int64_t from = dev_index_load(&args.indices.values, place.row);
    if (dev_in_bounds(&args.indices, from))
        copy_bytes(args.in + from * args.grid.columns, args.out + place.row * args.grid.columns,
                   place);
}

DEV_KERNEL(dev_sum_floats, dev_gpu_sum_args_t)
{
    DEV_SHARED(dev_checker_t, shared);
    if (dev_block() == 0) {
        dev_check_indices(&args.indices, shared);
        return;
    }
    dev_place_t place = dev_place(&args.grid, dev_block() - 1, 1, DEV_OCTET);
    if (place.count == 0)
        return;
    dev_octet_t sums = {{0}};
    for (int64_t j = 0; j < args.terms; j++) {
        int64_t from = dev_index_load(&args.indices.values, place.row * args.terms + j);
        if (!dev_in_bounds(&args.indices, from))
            return;
        float weight = dev_float_load(&args.weights, place.row, j);
        dev_octet_t term = dev_floats_load(&args.in, from, place.column, place.count);
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            sums.values[i] = dev_fma(weight, term.values[i], sums.values[i]);
    }
    dev_floats_store(&args.out, place.row, place.column, place.count, sums);
}
