/* The conformance cases of each op, and larger random ones, on every kernel set and on 1 and 3
 * threads. `test_ops NAME` tests one op. */
#include <inttypes.h>
#include <stdio.h>

#include "kernels/cpu/row.h"
#include "tests/kernels/op_builder.h"

#define LARGE_CASES 8

/* The work of a large case: enough for several tasks, and little enough for the reference. */
#define LEAST_WORK 4e6
#define MOST_WORK  2e7

/* These have test_elementwise.c, as the matmuls have matmul/. */
static const dev_op_set_t tested_elsewhere =
    DEV_OP_BIT(DEV_OP_COPY) | DEV_OP_BIT(DEV_OP_FILL) | DEV_OP_BIT(DEV_OP_QUANTIZE) |
    DEV_OP_BIT(DEV_OP_DEQUANTIZE) | DEV_OP_BIT(DEV_OP_ACTIVATE) | DEV_OP_BIT(DEV_OP_GATHER_ROWS) |
    DEV_OP_BIT(DEV_OP_SUM_ROWS);

static dev_cpu_t *alone[DEV_ISA_END], *threaded[DEV_ISA_END];

static int create_cpus(void **state)
{
    (void)state;
    dev_error_t err;
    for (dev_isa_t isa = 0; isa < DEV_ISA_END && dev_isa_usable(isa); isa++) {
        DEV_TRY(dev_cpu_create(dev_isa_name(isa), 1, &alone[isa], &err));
        DEV_TRY(dev_cpu_create(dev_isa_name(isa), 3, &threaded[isa], &err));
    }
    return 0;
}

static int destroy_cpus(void **state)
{
    (void)state;
    for (dev_isa_t isa = 0; isa < DEV_ISA_END; isa++) {
        dev_cpu_destroy(&alone[isa]);
        dev_cpu_destroy(&threaded[isa]);
    }
    return 0;
}

/* Runs the op on copies of the operands that it writes, and returns it with those. cmocka puts
 * guard bytes around each. */
static dev_op_t run_on_copies(dev_cpu_t *cpu, const dev_op_t *before, bool in_place)
{
    const dev_op_def_t *def = dev_op_def(before->code);
    const unsigned alias = in_place ? dev_op_first_alias(def) : 0;
    dev_op_t after = *before;
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def)) {
        const dev_operand_t *from = &before->operands[i ? i : alias];
        if (!from->layout.dtype)
            continue;
        size_t bytes = dev_operand_bytes(from);
        char *data = after.operands[i].data = memcpy(test_malloc(bytes), from->data, bytes);
        after.operands[i].scales = data + dev_operand_data_bytes(from);
    }
    dev_op_t op = after;
    op.operands[alias].data = op.out.data;

    const char *kernel;
    dev_error_t err;
    assert_succeeds(dev_cpu_fits(&op, &err), err);
    assert_succeeds(dev_cpu_run(cpu, &op, &kernel, &err), err);
    return after;
}

static bool same_results(const dev_op_t *a, const dev_op_t *b)
{
    const dev_op_def_t *def = dev_op_def(a->code);
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def))
        if (a->operands[i].layout.dtype && memcmp(a->operands[i].data, b->operands[i].data,
                                                  dev_operand_bytes(&a->operands[i])) != 0)
            return false;
    return true;
}

static void free_results(dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    DEV_FOR_EACH_WRITTEN (i, def, dev_op_inputs_end(def))
        if (op->operands[i].layout.dtype)
            test_free(op->operands[i].data);
}

/* Results with the bits of the set before are not verified again. */
static void check_on_every_set(const dev_op_t *op, bool in_place, const char *name)
{
    dev_op_t verified = {0};
    for (dev_isa_t isa = 0; isa < DEV_ISA_END && alone[isa]; isa++) {
        dev_op_t one = run_on_copies(alone[isa], op, in_place);
        dev_op_t three = run_on_copies(threaded[isa], op, in_place);
        dev_verdict_t verdict = {.passed = true};
        dev_error_t err;
        if (!isa || !same_results(&one, &verified))
            assert_succeeds(dev_verify_change(op, &one, &verdict, &err), err);
        if (!verdict.passed || !same_results(&one, &three))
            fail_msg("%s on %s into %s: %s", name, dev_isa_name(isa),
                     dev_operand_text(&op->out).text,
                     verdict.passed ? "1 and 3 threads give different bits" : verdict.text.text);
        free_results(&three);
        if (isa)
            free_results(&verified);
        verified = one;
    }
    free_results(&verified);
}

typedef struct {
    dev_random_t random;
    int64_t cases;
    dev_case_t sample[LARGE_CASES]; /* an even draw from the cases so far */
} progress_t;

static void check_case(void *context, const dev_case_t *found)
{
    progress_t *progress = context;
    const dev_form_t *form = found->form;
    if (form->indices >= DEV_INDICES_NEGATIVE)
        return;
    dev_op_t op = found->op;
    dev_error_t err;
    char name[2 * sizeof(dev_text_t)];
    snprintf(name, sizeof name, "%s.%s", found->types.text, found->variant.text);
    assert_succeeds(
        dev_example_fill_with(&op, form->values, form->indices, (uint64_t)progress->cases, &err),
        err);
    check_on_every_set(&op, form->setup == DEV_SETUP_IN_PLACE, name);
    dev_example_free(&op);

    int64_t seen = progress->cases++;
    int64_t place = seen < LARGE_CASES ? seen : dev_random_below(&progress->random, seen + 1);
    if (place < LARGE_CASES)
        progress->sample[place] = *found;
}

/* From 1 to 2^bits, with small lengths as likely as large ones. */
static int64_t random_length(dev_random_t *random, int bits)
{
    return 1 + dev_random_below(random, INT64_C(2) << dev_random_below(random, bits));
}

/* Gives a case's types and choices a random size. False if no size that it tries is valid. */
static bool check_large(const dev_case_t *found, dev_random_t *random)
{
    for (int attempt = 0; attempt < 10000; attempt++) {
        dev_example_size_t size;
        size.rows = random_length(random, 15);
        size.columns = random_length(random, 18);
        size.depth = random_length(random, 12);
        size.batch = dev_random_below(random, 4);
        size.strided = dev_random_below(random, 3) == 0;

        const dev_op_def_t *def = dev_op_def(found->op.code);
        dev_op_t op = found->op;
        dev_error_t err;
        for (unsigned i = 0; i < def->param_count; i++)
            if (def->params[i].kind == DEV_PARAM_INTEGER)
                op.params[i].integer = 0;
        if (dev_example_shape(&op, size, &err) != DEV_OK)
            continue;
        double bytes = 0;
        for (unsigned i = 0; i < def->operand_count; i++)
            bytes += op.operands[i].layout.dtype ? (double)dev_operand_bytes(&op.operands[i]) : 0;
        if (dev_op_work(&op) < LEAST_WORK || DEV_MAX(dev_op_work(&op), bytes) > MOST_WORK)
            continue;

        char name[3 * sizeof(dev_text_t)];
        snprintf(name, sizeof name, "%s.%s at %" PRId64 "x%" PRId64 "x%" PRId64 ", batch %" PRId64,
                 found->types.text, found->variant.text, size.rows, size.columns, size.depth,
                 size.batch);
        assert_succeeds(dev_example_fill(&op, dev_random_next(random), &err), err);
        check_on_every_set(&op, false, name);
        dev_example_free(&op);
        return true;
    }
    return false;
}

static void matches_the_reference(void **state)
{
    progress_t progress = {0};
    dev_cases_visit(*state, check_case, &progress);
    int large = 0;
    for (int i = 0; i < DEV_MIN(progress.cases, LARGE_CASES); i++)
        large += check_large(&progress.sample[i], &progress.random);
    assert_true(large > 0);
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[DEV_MAX_OPS];
    size_t count = 0;
    DEV_FOR_EACH_OP (def)
        if (!def->is_matmul && !(tested_elsewhere & DEV_OP_BIT(def->code)) &&
            (argc < 2 || strcmp(argv[1], def->name) == 0))
            tests[count++] =
                (struct CMUnitTest){def->name, matches_the_reference, .initial_state = (void *)def};
    if (count == 0) {
        fprintf(stderr, "%s is not an op that this program tests\n", argv[1]);
        return 2;
    }
    return _cmocka_run_group_tests("ops", tests, count, create_cpus, destroy_cpus);
}
