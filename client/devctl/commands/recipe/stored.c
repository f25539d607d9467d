#include "client/devctl/commands/recipe/case.h"

#include <string.h>

#define TILE_ROWS 16 /* of an NZ tile, of elements or of scales */
#define BLOCK     32 /* a transposition takes this many stored rows at a time, which stay cached */

ctl_stored_t ctl_stored_describe(const ctl_case_t *shape, int which)
{
    bool splits_k = ctl_case_splits_k(shape);
    ctl_stored_t stored = {shape->recipe->a, 1, shape->m, shape->k, .k_first = shape->trans_a};
    if (which == DEV_IN_B)
        stored = (ctl_stored_t){
            .dtype = shape->recipe->b,
            .count = shape->groups && !splits_k ? shape->groups : 1,
            .xs = shape->n,
            .ks = shape->k,
            .k_first = !shape->trans_b,
            .nz_width = shape->nz ? shape->recipe->nz_width : 0,
            .scale_nz = shape->scale_nz,
        };
    if (dev_dtype_is_mx(stored.dtype))
        stored.pairs = splits_k ? shape->k / CTL_PAIR_SPAN + shape->groups
                                : dev_round_up(shape->k, CTL_PAIR_SPAN) / CTL_PAIR_SPAN;
    return stored;
}

/* One stored matrix is strips of columns, one after the other. ND is the case of a single strip. */
typedef struct {
    int64_t rows, width, elements;
} strips_t;

static strips_t strips_of(const ctl_stored_t *stored)
{
    int64_t rows = stored->k_first ? stored->ks : stored->xs;
    int64_t columns = stored->k_first ? stored->xs : stored->ks;
    if (!stored->nz_width)
        return (strips_t){rows, columns, rows * columns};
    rows = dev_round_up(rows, TILE_ROWS);
    return (strips_t){rows, stored->nz_width, rows * dev_round_up(columns, stored->nz_width)};
}

static int64_t element_index(strips_t strips, int64_t row, int64_t column)
{
    return (column / strips.width * strips.rows + row) * strips.width + column % strips.width;
}

static int64_t scales_in_matrix(const ctl_stored_t *stored)
{
    return dev_round_up(stored->xs, stored->scale_nz ? TILE_ROWS : 1) * stored->pairs * 2;
}

static int64_t pair_index(const ctl_stored_t *stored, int64_t x, int64_t pair)
{
    if (stored->scale_nz)
        return (x / TILE_ROWS * stored->pairs + pair) * TILE_ROWS + x % TILE_ROWS;
    return stored->k_first ? pair * stored->xs + x : x * stored->pairs + pair;
}

size_t ctl_stored_element_bytes(const ctl_stored_t *stored)
{
    return dev_row_bytes(stored->dtype, stored->count * strips_of(stored).elements);
}

size_t ctl_stored_scale_bytes(const ctl_stored_t *stored)
{
    return (size_t)(stored->count * scales_in_matrix(stored));
}

/* Moves elements between one stored matrix and its natural form. Places count elements. */
typedef struct {
    uint8_t *file, *natural;
    int64_t bits;
    int64_t stride; /* from one natural row to the next */
    bool to_file;
} mover_t;

static inline void move(const mover_t *mover, int64_t file_at, int64_t natural_at, int64_t count)
{
    uint8_t *to = mover->to_file ? mover->file : mover->natural;
    const uint8_t *from = mover->to_file ? mover->natural : mover->file;
    int64_t to_bit = (mover->to_file ? file_at : natural_at) * mover->bits;
    int64_t from_bit = (mover->to_file ? natural_at : file_at) * mover->bits;
    if (count * mover->bits == 4)
        to[to_bit / 8] |= (uint8_t)((from[from_bit / 8] >> from_bit % 8 & 15) << to_bit % 8);
    else
        memcpy(to + to_bit / 8, from + from_bit / 8, (size_t)(count * mover->bits / 8));
}

/* K-last on both sides. The recipes' limits keep each run of fp4 on whole bytes. */
static void move_runs(const mover_t *mover, strips_t strips, int64_t xs, int64_t ks)
{
    for (int64_t x = 0; x < xs; x++)
        for (int64_t k = 0; k < ks; k += strips.width)
            move(mover, element_index(strips, x, k), x * mover->stride + k,
                 DEV_MIN(strips.width, ks - k));
}

static void move_transposed(const mover_t *mover, strips_t strips, int64_t xs, int64_t ks,
                            int64_t first_k)
{
    for (int64_t k0 = 0; k0 < ks; k0 += BLOCK) {
        for (int64_t x = 0; x < xs; x++) {
            int64_t top = element_index(strips, first_k, x);
            for (int64_t k = k0; k < DEV_MIN(k0 + BLOCK, ks); k++)
                move(mover, top + k * strips.width, x * mover->stride + k, 1);
        }
    }
}

static void move_scales(const mover_t *mover, const ctl_stored_t *stored, int64_t first_pair)
{
    for (int64_t x = 0; x < stored->xs; x++)
        for (int64_t block = 0; block < mover->stride; block++)
            move(mover, 2 * pair_index(stored, x, first_pair + block / 2) + block % 2,
                 x * mover->stride + block, 1);
}

void ctl_stored_convert(const ctl_stored_t *stored, const dev_operand_t *natural,
                        ctl_origin_t origin, ctl_direction_t direction)
{
    strips_t strips = strips_of(stored);
    int64_t ks = dev_layout_columns(&natural->layout), xs = stored->xs;
    int64_t bits = (int64_t)dev_row_bytes(stored->dtype, 8);
    int64_t row_bytes = (int64_t)dev_row_bytes(stored->dtype, ks);
    int64_t blocks = (int64_t)dev_row_scale_bytes(stored->dtype, ks);
    for (int64_t i = 0; i < stored->count; i++) {
        mover_t elements = {stored->elements + i * strips.elements * bits / 8,
                            (uint8_t *)natural->data + i * xs * row_bytes, bits,
                            row_bytes * 8 / bits, direction == CTL_TO_FILES};
        if (stored->k_first)
            move_transposed(&elements, strips, xs, ks, origin.k);
        else
            move_runs(&elements, strips, xs, ks);
        if (stored->pairs) {
            mover_t scales = {stored->scales + i * scales_in_matrix(stored),
                              (uint8_t *)natural->scales + i * xs * blocks, 8, blocks,
                              direction == CTL_TO_FILES};
            move_scales(&scales, stored, origin.pair);
        }
    }
}
