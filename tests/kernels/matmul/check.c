/* The tuned matmul against the reference, on every kernel set. Built twice: once for the sets that
 * this CPU runs, and once, with fewer and smaller cases, for all of them emulated. */
#include "tests/kernels/matmul/check.h"

#include <inttypes.h>
#include <math.h>

#define UNWRITTEN 0x7B

dev_cpu_t *cpus[DEV_ISA_END][THREAD_COUNTS];
dev_isa_t isa_end;
pair_t pairs[DEV_DTYPE_END * DEV_DTYPE_END];
size_t pair_count;
const int64_t heights[3] = {1, 3, 18};

static const char *kernels_run[4096];
static size_t runs;

/* The usual type has a third of the draws, and otherwise would have too few. */
static dev_dtype_t draw_type(dev_dtype_t family, bool may_be_ordered, dev_random_t *random)
{
    dev_dtype_t drawn = family;
    int64_t seen = 0;
    for (dev_dtype_t each = family; DEV_FAMILY(each) == family; each = dev_dtype_next(each))
        if ((may_be_ordered || !dev_dtype_is_ordered(each)) && !dev_random_below(random, ++seen))
            drawn = each;
    return dev_random_below(random, 3) ? drawn : family;
}

pair_t draw_types(pair_t families, dev_random_t *random)
{
    const dev_dtype_t a = draw_type(families.a, false, random);
    return (pair_t){a, draw_type(families.b, true, random)};
}

matmul_case_t case_within(pair_t families, const int64_t bounds[6], dev_random_t *random)
{
    const pair_t pair = draw_types(families, random);
    int64_t m = between(random, bounds[0], bounds[1]), n = between(random, bounds[2], bounds[3]);
    return matmul_case(pair.a, pair.b, m, n, between(random, bounds[4], bounds[5]), random);
}

/* With the gaps between a view's rows. */
static size_t out_bytes(const dev_op_t *op)
{
    const dev_layout_t *layout = &op->out.layout;
    return op->out.strided ? dev_row_bytes(layout->dtype, layout->shape[0] * op->out.strides[0])
                           : dev_layout_bytes(layout);
}

static void assert_gaps_are_unwritten(const dev_op_t *op)
{
    const dev_layout_t *layout = &op->out.layout;
    for (size_t at = 0; op->out.strided && at < out_bytes(op); at++)
        if (at % dev_row_bytes(layout->dtype, op->out.strides[0]) >=
            dev_row_bytes(layout->dtype, layout->shape[1]))
            assert_int_equal(((uint8_t *)op->out.data)[at], UNWRITTEN);
}

const char *run(dev_cpu_t *cpu, const dev_op_t *op)
{
    const char *kernel = NULL;
    dev_error_t err;
    memset(op->out.data, UNWRITTEN, out_bytes(op));
    assert_succeeds(dev_cpu_run(cpu, op, &kernel, &err), err);
    assert_gaps_are_unwritten(op);
    kernels_run[runs++ % DEV_COUNT(kernels_run)] = kernel;
    return kernel;
}

void report(const dev_op_t *op, const char *kernel, const char *what)
{
    fail_msg("%s, %s%s × %s%s → %s: %s", kernel, dev_layout_text(&op->in[DEV_IN_A].layout).text,
             op->args.matmul.transpose_a ? "ᵀ" : "", dev_layout_text(&op->in[DEV_IN_B].layout).text,
             op->args.matmul.transpose_b ? "ᵀ" : "", dev_layout_text(&op->out.layout).text, what);
}

int64_t check(dev_op_t op)
{
    static size_t turn;
    int64_t exact_products = 0;
    const size_t bytes = out_bytes(&op);
    void *first = test_malloc(bytes + 1);
    FOR_EACH_ISA (isa) {
        const char *kernel = run(cpus[isa][0], &op);
        dev_verdict_t verdict = verdict_on(&op);
        if (!verdict.passed)
            report(&op, kernel, verdict.text.text);
        exact_products = DEV_MAX(exact_products, dev_cpu_exact_products(cpus[isa][0]));
        memcpy(first, op.out.data, bytes);
        run(cpus[isa][1 + (turn + isa) % 2], &op);
        if (memcmp(first, op.out.data, bytes) != 0)
            report(&op, kernel, "more threads gave other bits");
    }
    turn++;
    test_free(first);
    matmul_cases_free();
    return exact_products;
}

void check_exactly(dev_op_t op)
{
    dev_op_t reference = op;
    reference.out = random_operand(op.out.layout, &(dev_random_t){0});
    run_reference(&reference);
    int64_t columns = dev_layout_columns(&op.out.layout);
    FOR_EACH_ISA (isa) {
        const char *kernel = run(cpus[isa][1], &op);
        for (int64_t at = 0; at < dev_layout_elements(&op.out.layout); at++) {
            double found = dev_operand_get(&op.out, at / columns, at % columns);
            double expected = dev_operand_get(&reference.out, at / columns, at % columns);
            if (found != expected && !(isnan(found) && isnan(expected))) {
                print_error("element %" PRId64 " is %a, not %a\n", at, found, expected);
                report(&op, kernel, "not exact");
            }
        }
    }
    dev_operand_free(&reference.out);
    matmul_cases_free();
}

size_t count_runs(const char *part_of_name)
{
    size_t count = 0;
    for (size_t i = 0; i < DEV_MIN(runs, DEV_COUNT(kernels_run)); i++)
        count += strstr(kernels_run[i], part_of_name) != NULL;
    runs = 0;
    return count;
}

static void set_up(void)
{
    static const unsigned thread_counts[THREAD_COUNTS] = {1, 3, 16};
    dev_error_t err;
    for (isa_end = (dev_isa_t)FIRST_ISA; isa_end < DEV_ISA_END && dev_isa_usable(isa_end);
         isa_end++)
        for (size_t t = 0; t < THREAD_COUNTS; t++)
            assert_succeeds(
                dev_cpu_create(dev_isa_name(isa_end), thread_counts[t], &cpus[isa_end][t], &err),
                err);
    FOR_EACH_ISA (isa)
        print_message("kernel set %s\n", dev_isa_name(isa));
    for (dev_dtype_t a = 1; a < DEV_DTYPE_END; a++)
        for (dev_dtype_t b = 1; b < DEV_DTYPE_END; b++)
            if (dev_matmul_defined(a, b))
                pairs[pair_count++] = (pair_t){a, b};
}

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    set_up();
    int failed = test_shapes();
    failed += test_quantized();
    failed += test_extremes();
    failed += test_sizes();
    failed += test_interface();
    FOR_EACH_ISA (isa)
        for (size_t t = 0; t < THREAD_COUNTS; t++)
            dev_cpu_destroy(&cpus[isa][t]);
    return failed != 0;
}
