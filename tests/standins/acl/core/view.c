#include "view.h"

#include <stdlib.h>
#include <string.h>

/* The index of the axis, or -1 if the view lacks it. */
static int find_axis(const sim_view_t *view, int axis)
{
    int index = axis < 0 ? axis + view->rank : axis;
    return index >= 0 && index < view->rank ? index : -1;
}

int64_t sim_dim(const sim_view_t *view, int axis)
{
    int i = find_axis(view, axis);
    return i < 0 ? 1 : view->dims[i];
}

sim_view_t sim_swap(sim_view_t view, int axis, int other)
{
    int i = find_axis(&view, axis), j = find_axis(&view, other);
    sim_view_t swapped = view;
    if (i >= 0 && j >= 0) {
        swapped.dims[i] = view.dims[j];
        swapped.dims[j] = view.dims[i];
        swapped.strides[i] = view.strides[j];
        swapped.strides[j] = view.strides[i];
    }
    return swapped;
}

sim_view_t sim_slice(sim_view_t view, int axis, int64_t first, int64_t count)
{
    int i = find_axis(&view, axis);
    if (i >= 0) {
        view.offset += first * view.strides[i];
        view.dims[i] = count;
    }
    return view;
}

sim_view_t sim_select(sim_view_t view, int axis, int64_t index)
{
    int i = find_axis(&view, axis);
    if (i < 0)
        return view;
    view.offset += index * view.strides[i];
    for (view.rank--; i < view.rank; i++) {
        view.dims[i] = view.dims[i + 1];
        view.strides[i] = view.strides[i + 1];
    }
    return view;
}

bool sim_broadcast(sim_view_t *view, const sim_view_t *shape, int kept)
{
    int added = shape->rank - view->rank;
    if (added < 0)
        return false;
    sim_view_t wide = *view;
    wide.rank = shape->rank;
    for (int i = 0; i < wide.rank; i++) {
        int64_t dim = i < added ? 1 : view->dims[i - added];
        wide.dims[i] = i < wide.rank - kept ? shape->dims[i] : dim;
        if (dim != wide.dims[i] && dim != 1)
            return false;
        wide.strides[i] = i < added || dim != wide.dims[i] ? 0 : view->strides[i - added];
    }
    *view = wide;
    return true;
}

sim_view_t sim_common_shape(const sim_view_t *a, const sim_view_t *b, int kept)
{
    sim_view_t shape = {.rank = a->rank > b->rank ? a->rank : b->rank};
    for (int i = 0; i < shape.rank - kept; i++) {
        int64_t dim = sim_dim(a, i - shape.rank);
        shape.dims[i] = dim == 1 ? sim_dim(b, i - shape.rank) : dim;
    }
    return shape;
}

int64_t sim_count(const sim_view_t *view)
{
    int64_t count = 1;
    for (int i = 0; i < view->rank; i++)
        count *= view->dims[i];
    return count;
}

bool sim_same_shape(const sim_view_t *a, const sim_view_t *b)
{
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

bool sim_is_dense(sim_view_t view)
{
    int64_t stride = 1;
    for (int i = view.rank - 1; i >= 0; i--) {
        if (view.dims[i] != 1 && view.strides[i] != stride)
            return sim_count(&view) == 0;
        stride *= view.dims[i];
    }
    return true;
}

int64_t sim_extent(const sim_view_t *view)
{
    int64_t last = view->offset;
    for (int i = 0; i < view->rank; i++)
        last += (view->dims[i] - 1) * view->strides[i];
    return sim_count(view) ? last + 1 : 0;
}

sim_range_t sim_range(const sim_view_t *view)
{
    if (!view->name || !sim_count(view))
        return (sim_range_t){0};
    int bits = sim_type_bits(view->type);
    size_t first = view->offset * bits / 8, end = (sim_extent(view) * bits + 7) / 8;
    return (sim_range_t){.address = view->data + first, .size = end - first};
}

/* Moves `index` on in row-major order, and returns how far that moves in the storage. */
static int64_t step(const sim_view_t *view, int64_t *index)
{
    int64_t moved = 0;
    for (int i = view->rank - 1; i >= 0; i--) {
        if (++index[i] < view->dims[i])
            return moved + view->strides[i];
        moved -= (index[i] - 1) * view->strides[i];
        index[i] = 0;
    }
    return moved;
}

uint64_t *sim_read(const sim_view_t *view)
{
    if (!view->name)
        return NULL;
    int64_t count = sim_count(view), at = view->offset, index[SIM_MAX_RANK] = {0};
    uint64_t *codes = sim_calloc(count, sizeof *codes);
    const uint8_t *complement = sim_complement_at(view->data);
    int bytes = sim_type_bits(view->type) / 8;
    for (int64_t i = 0; i < count; i++, at += step(view, index)) {
        uint64_t code = bytes ? 0 : (uint8_t)~complement[at / 2] >> at % 2 * 4 & 0xF;
        for (int j = 0; j < bytes; j++)
            code |= (uint64_t)(uint8_t)~complement[at * bytes + j] << 8 * j;
        codes[i] = code;
    }
    return codes;
}

float *sim_read_floats(const sim_view_t *view)
{
    uint64_t *codes = sim_read(view);
    if (!codes)
        return NULL;
    int64_t count = sim_count(view);
    float *values = sim_calloc(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)sim_decode(view->type, codes[i]);
    free(codes);
    return values;
}

void sim_write(const sim_view_t *view, const uint64_t *codes)
{
    int64_t count = sim_count(view), at = view->offset, index[SIM_MAX_RANK] = {0};
    uint8_t *complement = sim_complement_at(view->data);
    int bytes = sim_type_bits(view->type) / 8;
    for (int64_t i = 0; i < count; i++, at += step(view, index)) {
        if (!bytes) {
            int64_t shift = at % 2 * 4;
            complement[at / 2] =
                (uint8_t)((complement[at / 2] & 0xF0 >> shift) | (~codes[i] & 0xF) << shift);
        }
        for (int j = 0; j < bytes; j++)
            complement[at * bytes + j] = (uint8_t)(~codes[i] >> 8 * j);
    }
}
