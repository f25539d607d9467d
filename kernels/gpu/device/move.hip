/* The ops that move rows: copy, fill, gather_rows and sum_rows. */
#include "kernels/gpu/device/rows.h"

#define BYTES 16 /* for each thread */

DEV_FN void copy_bytes(const dev_gpu_rows_args_t *args, int64_t from_row, dev_place_t place)
{
    const uint8_t *from = args->in.data + (from_row * args->in.row_bytes + place.column);
    uint8_t *to = args->out.data + (place.row * args->out.row_bytes + place.column);
    dev_run_store(to, BYTES, place.count, dev_run_load(from, BYTES, 8 * place.count));
}

DEV_KERNEL(dev_copy_bytes, dev_gpu_rows_args_t)
{
    dev_place_t place = dev_place(&args, dev_block(), 1, BYTES);
    if (place.count > 0)
        copy_bytes(&args, place.row, place);
}

DEV_KERNEL(dev_fill_bytes, dev_gpu_rows_args_t)
{
    dev_place_t place = dev_place(&args, dev_block(), 1, BYTES);
    uint32_t low = (uint32_t)args.pattern, high = (uint32_t)(args.pattern >> 32);
    dev_run_t run = {{low, high, low, high}};
    if (place.count > 0)
        dev_run_store(args.out.data + place.column, BYTES, place.count, run);
}

/* ---- Rows chosen by indices, which may be anything ------------------------------------------- */

typedef struct {
    int64_t first_bad[DEV_THREADS];
} checker_t;

DEV_FN bool is_row(const dev_gpu_rows_args_t *args, int64_t index)
{
    return index >= 0 && index < args->in_rows;
}

/* One block finds the first bad index, beside the others' work. So the record needs no atomics and
 * no clearing, and the error is the same on every run. */
DEV_FN void check_indices(const dev_gpu_rows_args_t *args, checker_t *shared)
{
    int64_t count = args->rows * args->terms, at = dev_thread();
    while (at < count && is_row(args, dev_index_load(&args->indices, at)))
        at += DEV_THREADS;
    for (uint32_t half = DEV_THREADS / 2; half > 0; half /= 2) {
        shared->first_bad[dev_thread()] = at;
        dev_barrier();
        if (dev_thread() < half && shared->first_bad[dev_thread() + half] < at)
            at = shared->first_bad[dev_thread() + half];
        dev_barrier();
    }
    if (dev_thread() == 0) {
        dev_gpu_status_t status = {-1, 0, 0};
        if (at < count) {
            status.at = at;
            status.value = dev_index_load(&args->indices, at);
        }
        *args->status = status;
    }
}

DEV_KERNEL(dev_gather_bytes, dev_gpu_rows_args_t)
{
    DEV_SHARED(checker_t, shared);
    if (dev_block() == 0) {
        check_indices(&args, shared);
        return;
    }
    dev_place_t place = dev_place(&args, dev_block() - 1, 1, BYTES);
    if (place.count == 0)
        return;
    int64_t from = dev_index_load(&args.indices, place.row);
    if (is_row(&args, from))
        copy_bytes(&args, from, place);
}

DEV_KERNEL(dev_sum_floats, dev_gpu_rows_args_t)
{
    DEV_SHARED(checker_t, shared);
    if (dev_block() == 0) {
        check_indices(&args, shared);
        return;
    }
    dev_place_t place = dev_place(&args, dev_block() - 1, 1, DEV_OCTET);
    if (place.count == 0)
        return;
    dev_octet_t sums = {{0}};
    for (int64_t j = 0; j < args.terms; j++) {
        int64_t from = dev_index_load(&args.indices, place.row * args.terms + j);
        if (!is_row(&args, from))
            return;
        float weight = dev_float_load(&args.weights, place.row, j);
        dev_octet_t term = dev_floats_load(&args.in, from, place.column, place.count);
        DEV_UNROLLED
        for (uint32_t i = 0; i < DEV_OCTET; i++)
            sums.values[i] = dev_fma(weight, term.values[i], sums.values[i]);
    }
    dev_floats_store(&args.out, place.row, place.column, place.count, sums);
}
