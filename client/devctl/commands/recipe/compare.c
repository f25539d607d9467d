#include "client/devctl/commands/recipe/problem.h"

#include <inttypes.h>
#include <math.h>

#include "client/devctl/cli/command.h"
#include "kernels/reference/host.h"
#include "kernels/reference/product.h"

#define SAMPLES 256 /* elements of each product that another layout must get right */
#define CLOSER  16  /* how many times closer another layout must be, if the given one fits too */

/* The part's op, with the expected file in the place of its result. */
static dev_op_t expected_op(const ctl_part_t *part, const dev_operand_t *expected)
{
    dev_op_t op = part->op;
    op.out = dev_operand_rows(expected, part->first_row, op.out.layout.shape[0]);
    return op;
}

/* The element's error, as a share of its bound. */
static double error_ratio(const dev_op_t *op, const dev_product_t *product, int64_t row,
                          int64_t column)
{
    dev_judge_t judge = dev_judge_begin(op);
    dev_judge_tile(&judge, product, dev_product_tile(product, row, column, 1));
    return judge.ratio;
}

/* By more than the last place of a bf16, or than the recipe's own tolerance for an f32. */
static bool differ(const dev_operand_t *result, const dev_operand_t *expected, int64_t row,
                   int64_t column)
{
    dev_dtype_t dtype = result->layout.dtype;
    double tolerance = dtype == DEV_BF16 ? 0x1p-7 : dtype == DEV_F32 ? 1e-4 : 0;
    double got = dev_operand_get(result, row, column);
    double wanted = dev_operand_get(expected, row, column);
    if (!isfinite(got) || !isfinite(wanted))
        return got != wanted && !(isnan(got) && isnan(wanted));
    return fabs(got - wanted) > tolerance * fmax(fabs(got), fabs(wanted));
}

static int64_t count_differences(const ctl_problem_t *problem, const dev_operand_t *expected)
{
    int64_t count = 0, rows = ctl_problem_compared_rows(problem);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < problem->shape.n; column++)
            count += differ(&problem->out, expected, row, column);
    return count;
}

/* Where a sum's terms cancel, two correct results can be far apart. Counts such differences, and
 * stops at the first of another kind, since each costs a whole sum. */
static int64_t count_explained(const ctl_problem_t *problem, const dev_operand_t *expected)
{
    int64_t count = 0;
    for (const ctl_part_t *part = problem->parts; part < problem->parts + problem->part_count;
         part++) {
        dev_op_t op = expected_op(part, expected);
        for (dev_product_t product = {0}; dev_product_next(&op, &product) && product.k > 0;) {
            for (int64_t at = 0; at < product.a.lines * product.b.lines; at++) {
                int64_t row = at / product.b.lines, column = at % product.b.lines;
                if (!differ(&part->op.out, &op.out, product.out_row + row, column))
                    continue;
                if (error_ratio(&op, &product, row, column) > 1)
                    return count;
                count++;
            }
        }
    }
    return count;
}

/* The worst error_ratio() in a sample of the expected file, with the input files read in that
 * layout. It stops at the first that is above `limit`. */
static double misfit(const ctl_case_t *shape, const dev_operand_t *expected, double limit)
{
    dev_error_t ignored;
    dev_layout_t out = ctl_case_output(shape);
    ctl_problem_t problem = {0};
    dev_random_t random = {0};
    bool readable = ctl_case_check(shape, &ignored) == DEV_OK &&
                    dev_layout_same_shape(&out, &expected->layout) &&
                    ctl_problem_read(&problem, shape, &ignored) == DEV_OK && problem.covered > 0;
    double worst = readable ? 0 : INFINITY;
    for (size_t i = 0; worst <= limit && i < problem.part_count; i++) {
        dev_op_t op = expected_op(&problem.parts[i], expected);
        for (dev_product_t product = {0}; dev_product_next(&op, &product) && product.k > 0;) {
            for (int j = 0; worst <= limit && product.a.lines > 0 && j < SAMPLES; j++) {
                uint64_t row = dev_random_next(&random) % (uint64_t)product.a.lines;
                uint64_t column = dev_random_next(&random) % (uint64_t)product.b.lines;
                worst = fmax(worst, error_ratio(&op, &product, (int64_t)row, (int64_t)column));
            }
        }
    }
    ctl_problem_free(&problem);
    return worst;
}

/* Finds other flags or another tiling whose misfit() is below `limit`. */
static bool find_layout(const ctl_case_t *given, const dev_operand_t *expected, double limit,
                        ctl_case_t *out_layout)
{
    for (int bits = 1; bits < 16 && !ctl_recipe_is_mixed(given->recipe); bits++) {
        *out_layout = *given;
        out_layout->trans_a ^= bits & 1;
        out_layout->trans_b ^= bits >> 1 & 1;
        out_layout->nz ^= bits >> 2 & 1;
        out_layout->scale_nz ^= bits >> 3 & 1;
        if (misfit(out_layout, expected, limit) < limit)
            return true;
    }
    return false;
}

static dev_status_t append_layout(const ctl_case_t *given, const ctl_case_t *right,
                                  dev_error_t *err)
{
    const char *tiling = right->nz                      ? ", with --nz"
                         : right->scale_nz              ? ", with --scale-nz"
                         : given->nz || given->scale_nz ? ", without --nz or --scale-nz"
                                                        : "";
    return dev_error_append(err,
                            "the transposition flags or the layout are wrong: the files fit "
                            "TRANS_A %d and TRANS_B %d%s",
                            right->trans_a, right->trans_b, tiling);
}

dev_status_t ctl_compare_expected(const ctl_problem_t *problem, const dev_operand_t *expected,
                                  dev_error_t *err)
{
    ctl_progress("comparing with the expected file");
    int64_t differences = count_differences(problem, expected);
    if (differences == 0)
        return DEV_OK;
    /* The bound grows with K, until it takes in the product of wrongly read inputs too. */
    ctl_case_t other;
    double own = misfit(&problem->shape, expected, 1);
    bool other_fits = find_layout(&problem->shape, expected, own > 1 ? 1 : own / CLOSER, &other);
    if (!other_fits && count_explained(problem, expected) == differences)
        return DEV_OK;
    dev_error_set(err, CTL_ERR_WRONG,
                  "%" PRId64 " of %" PRId64 " elements differ from %s, which rounding cannot "
                  "explain; ",
                  differences, ctl_problem_compared_rows(problem) * problem->shape.n,
                  problem->shape.recipe->expected_file);
    if (other_fits)
        return append_layout(&problem->shape, &other, err);
    if (own <= 1)
        return dev_error_append(err, "the flags fit the rest, so that file is probably damaged");
    return dev_error_append(err, "no other transposition flags fit either, so it is probably of "
                                 "other inputs, or of other sizes (the order is M K N)");
}

ctl_ruling_t ctl_rule_apply(const dev_operand_t *result, const dev_operand_t *expected,
                            int64_t rows)
{
    dev_dtype_t dtype = result->layout.dtype;
    int64_t columns = dev_layout_columns(&result->layout), total = rows * columns;
    int64_t far = 0, off = 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            double got = dev_operand_get(result, row, column);
            double wanted = dev_operand_get(expected, row, column), error = fabs(got - wanted);
            far += !isfinite(error) || error > 0.1 * fabs(wanted);
            off += error > (dtype == DEV_F32 ? 0.0001 * fmax(got, wanted) : 0.001);
        }
    }
    if (dtype == DEV_INT32)
        return (ctl_ruling_t){off == 0,
                              ctl_text("%" PRId64 " of %" PRId64 " elements differ", off, total)};
    return (ctl_ruling_t){
        far == 0 && off <= total / 1000,
        ctl_text("%" PRId64 " of %" PRId64 " elements differ (%" PRId64 " may), %" PRId64
                 " by over 10%% (none may)",
                 off, total, total / 1000, far),
    };
}
