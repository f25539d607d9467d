/* A copy with any strides. */
#include "kernels/cpu/elementwise/copy.h"
#include "kernels/cpu/elementwise/walk.h"
#include "kernels/cpu/row.h"

#define TASK_BYTES (INT64_C(128) << 10)
#define TILE_BYTES 16384
#define BLOCK      16 /* bytes of a vector: a transpose moves squares of that many each way */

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

/* An element at a time, with the longer side inside if x is short. */
SPECIALIZED void copy_elements(int size, const char *from, char *to, dev_side_t x, dev_side_t y)
{
    const bool swaps = x.count < DEV_SHORT_AXIS && x.count < y.count;
    const dev_side_t inner = swaps ? y : x, outer = swaps ? x : y;
    for (int64_t i = 0; i < outer.count; i++)
#pragma GCC unroll 4
        for (int64_t j = 0; j < inner.count; j++)
            memcpy(to + i * outer.to + j * inner.to, from + i * outer.from + j * inner.from, size);
}

SPECIALIZED void copy_tile(int size, const char *from, char *to, dev_side_t x, dev_side_t y)
{
    if (x.from == size && x.to == size) {
        for (int64_t i = 0; i < y.count; i++)
            dev_copy_run(to + i * y.to, from + i * y.from, x.count * size);
        return;
    }
    const int64_t side = BLOCK / size, columns = x.count / side * side;
    const int64_t rows = x.to == size && y.from == size && columns ? y.count / side * side : 0;
    for (int64_t i = 0; i < rows && dev_checkpoint(); i += side)
        for (int64_t j = 0; j < columns; j += side)
            transpose_block(size, from + i * size + j * x.from, x.from, to + i * y.to + j * size,
                            y.to);
    /* What the squares leave: beside them, and below. */
    if (rows && columns < x.count)
        copy_elements(size, from + columns * x.from, to + columns * x.to,
                      (dev_side_t){x.count - columns, x.from, x.to},
                      (dev_side_t){rows, y.from, y.to});
    if (rows < y.count)
        copy_elements(size, from + rows * y.from, to + rows * y.to, x,
                      (dev_side_t){y.count - rows, y.from, y.to});
}

void dev_copy_tile(int64_t size, const char *from, char *to, dev_side_t x, dev_side_t y)
{
    if (size == 1)
        copy_tile(1, from, to, x, y);
    else if (size == 2)
        copy_tile(2, from, to, x, y);
    else if (size == 4)
        copy_tile(4, from, to, x, y);
    else
        copy_tile(8, from, to, x, y);
}

enum { TO, FROM };

typedef struct {
    dev_operand_t operands[2];
    int64_t size; /* of an element */
    dev_walk_t walk;
} job_t;

static void copy_tiles(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    const dev_walk_t *walk = &job->walk;
    const int64_t *x = walk->axes[0].steps, *y = walk->axes[1].steps;
    DEV_FOR_EACH_TILE (tile, walk, task)
        dev_copy_tile(job->size, (const char *)job->operands[FROM].data + tile.offsets[FROM],
                      (char *)job->operands[TO].data + tile.offsets[TO],
                      (dev_side_t){dev_walk_side(walk, &tile, 0), x[FROM], x[TO]},
                      (dev_side_t){dev_walk_side(walk, &tile, 1), y[FROM], y[TO]});
}

const char *dev_move_strided(dev_pool_t *pool, const dev_operand_t *in, const dev_operand_t *out)
{
    job_t job = {{[TO] = *out, [FROM] = *in}, .size = (int64_t)dev_row_bytes(out->layout.dtype, 1)};
    dev_walk_plan(&job.walk, job.operands, DEV_COUNT(job.operands));
    const bool transposes = job.walk.transposes;
    /* A transpose's tile has whole cache lines both ways, and few enough to stay in L1. */
    int64_t width = job.walk.axes[1].count < DEV_SHORT_AXIS ? TILE_BYTES / DEV_SHORT_AXIS : 128;
    int64_t columns = DEV_MIN(job.walk.axes[0].count, (transposes ? width : TASK_BYTES) / job.size);
    int64_t rows =
        dev_round_up(TILE_BYTES / job.size / DEV_MAX(columns, 1) + 1, transposes ? BLOCK : 1);
    /* A task a thread: each then streams through memory, and mostly finds its part in its cache. */
    int64_t share = dev_divide_up(dev_layout_elements(&out->layout), dev_pool_threads(pool));
    share = DEV_MAX(share, TASK_BYTES / job.size);
    dev_pool_run(pool, dev_walk_cut(&job.walk, columns, rows, share), copy_tiles, &job);
    return transposes ? "copy_transposed" : "copy_strided";
}
