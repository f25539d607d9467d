/* A copy with any strides. It walks the output in the order of its memory, as tiles of two
 * dimensions: the output's innermost, and the input's innermost of the others. */
#include "kernels/cpu/row.h"

#define TASK_BYTES (INT64_C(128) << 10)
#define TILE_REACH (INT64_C(64) << 20) /* along each side, in an output whose pages may be new */
#define BLOCK      16 /* bytes of a vector: a transpose moves squares of that many each way */

typedef struct {
    int64_t count, from, to; /* the steps are in bytes */
} axis_t;

typedef struct {
    const char *from;
    char *to;
    int64_t size;                  /* of an element */
    axis_t axes[DEV_MAX_RANK + 2]; /* a tile's columns, its rows, and the rest */
    int axis_count;
    int64_t tile[2], tiles, tiles_a_task;
} walk_t;

#define SPECIALIZED static inline __attribute__((always_inline))

typedef uint8_t vector_t __attribute__((vector_size(BLOCK)));

/* The elements of `a` and `b` in turn, from the low halves or the high. */
SPECIALIZED vector_t interleave(int size, vector_t a, vector_t b, int half)
{
#define AT(i) (half * BLOCK / 2 + (i) / size / 2 * size + (i) % size + (i) / size % 2 * BLOCK)
#define ALL(F)                                                                                     \
    F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7), F(8), F(9), F(10), F(11), F(12), F(13), F(14), \
        F(15)
#ifdef __clang__
#define PICK(i) (AT(i) < BLOCK ? a[AT(i) % BLOCK] : b[AT(i) % BLOCK])
    return (vector_t){ALL(PICK)};
#else
    return __builtin_shuffle(a, b, (vector_t){ALL((uint8_t)AT)});
#endif
}

/* Interleaving the first half of the vectors with the second, log2(side) times, transposes them. */
SPECIALIZED void transpose_block(int size, const char *from, int64_t from_step, char *to,
                                 int64_t to_step)
{
    const int64_t side = BLOCK / size;
    vector_t lines[BLOCK], mixed[BLOCK];
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++)
        memcpy(&lines[i], from + i * from_step, BLOCK);
#pragma GCC unroll 4
    for (int round = __builtin_ctz(BLOCK / size); round > 0; round--) {
#pragma GCC unroll 8
        for (int64_t i = 0; i < side / 2; i++) {
            mixed[2 * i] = interleave(size, lines[i], lines[i + side / 2], 0);
            mixed[2 * i + 1] = interleave(size, lines[i], lines[i + side / 2], 1);
        }
#pragma GCC unroll 16
        for (int64_t i = 0; i < side; i++)
            lines[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; i++)
        memcpy(to + i * to_step, &lines[i], BLOCK);
}

SPECIALIZED void copy_tile(int size, const char *from, char *to, axis_t x, axis_t y)
{
    const int64_t side = BLOCK / size;
    bool transposes = x.to == size && y.from == size && x.from != size;
    int64_t rows = transposes ? y.count / side * side : 0, columns = x.count / side * side;
    for (int64_t i = 0; i < rows && dev_checkpoint(); i += side)
        for (int64_t j = 0; j < columns; j += side)
            transpose_block(size, from + i * size + j * x.from, x.from, to + i * y.to + j * size,
                            y.to);
    for (int64_t i = 0; i < y.count; i++, from += y.from, to += y.to) {
        if (x.from == size && x.to == size)
            memcpy(to, from, x.count * size);
        else
            for (int64_t j = i < rows ? columns : 0; j < x.count; j++)
                memcpy(to + j * x.to, from + j * x.from, size);
    }
}

static void copy_tiles(void *context, int64_t task, unsigned thread)
{
    const walk_t *walk = context;
    int64_t first = task * walk->tiles_a_task,
            end = DEV_MIN(first + walk->tiles_a_task, walk->tiles);
    (void)thread;
    for (int64_t tile = first; tile < end && dev_checkpoint(); tile++) {
        const char *from = walk->from;
        char *to = walk->to;
        axis_t sides[2] = {walk->axes[0], walk->axes[1]};
        for (int64_t i = 0, rest = tile; i < walk->axis_count; i++) {
            const axis_t *axis = &walk->axes[i];
            int64_t length = i < 2 ? walk->tile[i] : 1, parts = dev_divide_up(axis->count, length);
            int64_t at = rest % parts * length;
            rest /= parts;
            from += at * axis->from;
            to += at * axis->to;
            if (i < 2)
                sides[i].count = DEV_MIN(length, axis->count - at);
        }
        if (walk->size == 1)
            copy_tile(1, from, to, sides[0], sides[1]);
        else if (walk->size == 2)
            copy_tile(2, from, to, sides[0], sides[1]);
        else if (walk->size == 4)
            copy_tile(4, from, to, sides[0], sides[1]);
        else
            copy_tile(8, from, to, sides[0], sides[1]);
    }
}

/* Sorts the dimensions by the output's strides, and joins those that continue each other. */
static void list_axes(walk_t *walk, const dev_operand_t *in, const dev_operand_t *out)
{
    axis_t sorted[DEV_MAX_RANK], *last = NULL;
    int count = 0;
    for (uint32_t i = 0; i < out->layout.rank; i++) {
        axis_t axis = {out->layout.shape[i], dev_operand_stride(in, i) * walk->size,
                       dev_operand_stride(out, i) * walk->size};
        if (axis.count == 1)
            continue;
        int at = count++;
        for (; at > 0 && sorted[at - 1].to > axis.to; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = axis;
    }
    for (const axis_t *axis = sorted; axis < sorted + count; axis++) {
        if (last && axis->from == last->from * last->count && axis->to == last->to * last->count)
            last->count *= axis->count;
        else
            *(last = &walk->axes[walk->axis_count++]) = *axis;
    }
    while (walk->axis_count < 2)
        walk->axes[walk->axis_count++] = (axis_t){1, 0, 0};
}

const char *dev_move_strided(dev_pool_t *pool, const dev_operand_t *in, const dev_operand_t *out)
{
    walk_t walk = {in->data, out->data, .size = (int64_t)dev_row_bytes(out->layout.dtype, 1)};
    axis_t *axes = walk.axes;
    list_axes(&walk, in, out);
    bool transposes = false;
    for (int i = 1; i < walk.axis_count; i++)
        if (axes[i].from > 0 && axes[i].from < axes[transposes].from) {
            axis_t inner = axes[i];
            axes[i] = axes[1];
            axes[1] = inner;
            transposes = true;
        }
    /* A transpose's tile has whole cache lines both ways, and few enough to stay in L1. */
    walk.tile[0] = DEV_MIN(axes[0].count, (transposes ? 128 : TASK_BYTES) / walk.size);
    walk.tile[1] = DEV_MIN(
        axes[1].count, dev_round_up(16384 / walk.size / walk.tile[0] + 1, transposes ? BLOCK : 1));
    for (int i = 0; i < 2; i++)
        if (walk.tile[i] * axes[i].to > TILE_REACH)
            walk.tile[i] = dev_divide_up(TILE_REACH, axes[i].to);
    walk.tiles = dev_layout_elements(&out->layout) / axes[0].count / axes[1].count *
                 dev_divide_up(axes[0].count, walk.tile[0]) *
                 dev_divide_up(axes[1].count, walk.tile[1]);
    walk.tiles_a_task = dev_divide_up(TASK_BYTES, walk.tile[0] * walk.tile[1] * walk.size);
    dev_pool_run(pool, dev_divide_up(walk.tiles, walk.tiles_a_task), copy_tiles, &walk);
    return transposes ? "copy_transposed" : "copy_strided";
}
