/* The verdict on a large matmul: a cheap screen picks tiles, and only those are judged in full.
 *
 * With random weights u on a tile's rows and t on its columns, the tile C should satisfy
 * u·C·t = (u·A)(B·t). So both factors are folded, a tile's worth of lines into one, and a dot
 * product of folded lines checks a whole tile. The residual is the sum of the tile's errors, which
 * for a correct result is rounding noise. No threshold on it is both sharp and safe, so it only
 * ranks the tiles: a result fails for an element outside its allowance, and for nothing else. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/reference/host.h"
#include "kernels/reference/product.h"

#define SMALL_WORK  0x1p24 /* multiply-adds that are judged in full within a moment */
#define SCREEN_WORK 0x1p28 /* those of the screen, above which its tiles grow */
#define SUSPECTS    32     /* the tiles of highest rank that are judged */
#define RUN         1024   /* elements decoded at a time; a multiple of every tile's side */

/* A residual this large beside the tile's norm is judged at once. When it is innocent (a NaN in an
 * input, a sum that overflows or cancels) it then takes no other suspect's place. */
#define GLARING 0x1p-4

typedef struct {
    double score;
    dev_product_t product;
    dev_tile_t tile;
} suspect_t;

/* A factor with each `side` lines folded into one. */
typedef struct {
    double *weights; /* [lines] */
    double *lines;   /* [ceil(lines / side)][K] */
} folded_t;

typedef struct {
    dev_judge_t judge;
    int64_t side;
    folded_t a, b;
    suspect_t suspects[SUSPECTS]; /* by falling score */
    size_t suspect_count;
} screen_t;

static double dot(const double *x, const double *y, int64_t count)
{
    enum { LANES = 8 }; /* independent sums, for the compiler to vectorise */
    double lanes[LANES] = {0}, sum = 0;
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += x[at + lane] * y[at + lane];
    for (; at < count; at++)
        sum += x[at] * y[at];
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

static void fold_k_last(const dev_factor_t *factor, int64_t k, int64_t side, const folded_t *folded)
{
    double run[RUN];
    for (int64_t line = 0; line < factor->lines; line++) {
        double weight = folded->weights[line], *sum = folded->lines + line / side * k;
        if (line % side == 0)
            memset(sum, 0, k * sizeof *sum);
        for (int64_t at = 0; at < k; at += RUN) {
            int64_t count = DEV_MIN(RUN, k - at);
            dev_operand_get_run(factor->operand, factor->first_row + line, at, count, run);
            for (int64_t i = 0; i < count; i++)
                sum[at + i] += weight * run[i];
        }
    }
}

static void fold_k_first(const dev_factor_t *factor, int64_t k, int64_t side,
                         const folded_t *folded)
{
    double run[RUN];
    for (int64_t first = 0; first < factor->lines; first += RUN) {
        int64_t count = DEV_MIN(RUN, factor->lines - first);
        for (int64_t at = 0; at < k; at++) {
            dev_operand_get_run(factor->operand, factor->first_row + at, first, count, run);
            double *sum = folded->lines + first / side * k + at;
            for (int64_t i = 0; i < count; i += side, sum += k)
                *sum = dot(folded->weights + first + i, run + i, DEV_MIN(side, count - i));
        }
    }
}

static void fold(const dev_factor_t *factor, int64_t k, int64_t side, const folded_t *folded)
{
    (factor->k_first ? fold_k_first : fold_k_last)(factor, k, side, folded);
}

/* The tile's residual as a part of its norm. */
static double score_tile(const screen_t *screen, const dev_product_t *product, dev_tile_t tile)
{
    const double *u = screen->a.weights + tile.row, *t = screen->b.weights + tile.column;
    double run[DEV_TILE_SIDE], bias = 0, found = 0, squares = 0;
    if (product->bias) {
        dev_operand_get_run(product->bias, product->bias_row, tile.column, tile.columns, run);
        bias = dot(t, run, tile.columns);
    }
    for (int64_t i = 0; i < tile.rows; i++) {
        dev_operand_get_run(&screen->judge.op->out, product->out_row + tile.row + i, tile.column,
                            tile.columns, run);
        found += u[i] * (dot(t, run, tile.columns) - bias);
        squares += dot(run, run, tile.columns);
    }
    double expected = dot(screen->a.lines + tile.row / screen->side * product->k,
                          screen->b.lines + tile.column / screen->side * product->k, product->k);
    double residual = fabs(found - expected);
    return residual == 0 ? 0 : residual / sqrt(squares);
}

static void screen_tile(screen_t *screen, const dev_product_t *product, dev_tile_t tile)
{
    double score = score_tile(screen, product, tile);
    if (!(score < GLARING)) {
        if (screen->judge.ratio <= 1) /* else the verdict is in */
            dev_judge_tile(&screen->judge, product, tile);
        return;
    }
    if (screen->suspect_count < SUSPECTS)
        screen->suspect_count++;
    else if (score <= screen->suspects[SUSPECTS - 1].score)
        return;
    size_t at = screen->suspect_count - 1;
    for (; at > 0 && screen->suspects[at - 1].score < score; at--)
        screen->suspects[at] = screen->suspects[at - 1];
    screen->suspects[at] = (suspect_t){score, *product, tile};
}

static void screen_product(screen_t *screen, const dev_product_t *product)
{
    int64_t side = screen->side, band = 8 * side; /* the rows whose folded lines stay in cache */
    fold(&product->a, product->k, side, &screen->a);
    fold(&product->b, product->k, side, &screen->b);
    for (int64_t first = 0; first < product->a.lines; first += band)
        for (int64_t column = 0; column < product->b.lines; column += side)
            for (int64_t row = first; row < DEV_MIN(first + band, product->a.lines); row += side)
                screen_tile(screen, product, dev_product_tile(product, row, column, side));
}

static int64_t folded_values(int64_t lines, int64_t k, int64_t side)
{
    return lines + (lines + side - 1) / side * k;
}

/* The weights are ±1 to ±1.5: no error is played down, and two do not cancel by their signs alone.
 * The caller frees `weights`, which is NULL if memory ran out. */
static folded_t create_folded(int64_t lines, int64_t k, int64_t side, dev_random_t *random)
{
    double *weights = calloc(folded_values(lines, k, side), sizeof *weights);
    if (!weights)
        return (folded_t){0};
    for (int64_t line = 0; line < lines; line++) {
        uint64_t bits = dev_random_next(random);
        weights[line] = (bits & 1 ? 1 : -1) * (1 + (double)(bits >> 32) * 0x1p-33);
    }
    return (folded_t){weights, weights + lines};
}

/* The side of the screen's tiles, or 0 for an op that is judged in full. */
static int64_t screen_side(const dev_op_t *op)
{
    if (!dev_op_def(op->code)->is_matmul)
        return 0;
    double work = (double)dev_layout_elements(&op->out.layout) * (double)op->args.matmul.k;
    int64_t side = 8;
    while (side < DEV_TILE_SIDE && work > SCREEN_WORK * (double)(side * side))
        side *= 2;
    return work > SMALL_WORK ? side : 0;
}

uint64_t dev_verify_quickly_bytes(const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    int64_t side = screen_side(op);
    if (!side)
        return (1U + op->out.strided) *
               dev_layout_bytes(&op->out.layout); /* the reference's result, and a dense copy */
    return sizeof(double) *
           (folded_values(args->m, args->k, side) + folded_values(args->n, args->k, side));
}

dev_status_t dev_verify_quickly(const dev_op_t *op, uint64_t seed, dev_verdict_t *out_verdict,
                                dev_error_t *err)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    screen_t screen = {.judge = dev_judge_begin(op), .side = screen_side(op)};
    if (!screen.side)
        return dev_verify(op, out_verdict, err);
    DEV_TRY(dev_op_check_values(op, err));

    dev_random_t random = {seed};
    screen.a = create_folded(args->m, args->k, screen.side, &random);
    screen.b = create_folded(args->n, args->k, screen.side, &random);
    dev_status_t status = DEV_OK;
    if (!screen.a.weights || !screen.b.weights) {
        status = dev_fail(err, DEV_ERR_NO_MEMORY, "the host lacks the memory to verify %s",
                          dev_layout_text(&op->out.layout).text);
        goto free_folded;
    }

    for (dev_product_t product = {0}; dev_product_next(op, &product);)
        if (product.a.lines > 0)
            screen_product(&screen, &product);
    for (size_t i = 0; i < screen.suspect_count; i++)
        dev_judge_tile(&screen.judge, &screen.suspects[i].product, screen.suspects[i].tile);
    *out_verdict = dev_judge_verdict(&screen.judge);

free_folded:
    free(screen.a.weights);
    free(screen.b.weights);
    return status;
}
