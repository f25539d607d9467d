/* An example of any op, as the words of op_supported with some of them changed. Whatever still
 * passes the checks must run on the CPU within its memory, and agree with the reference. */
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"
#include "proto/ops/footprint.h"
#include "proto/wire/command.h"
#include "tests/fuzz/script.h"

#define MAX_WORK     1e7
#define MAX_BYTES    (1 << 20)
#define MAX_VARIANTS 64 /* that are kept of each op */

static dev_cpu_t *cpu;
static dev_op_t variants[DEV_MAX_OPS * MAX_VARIANTS];
static size_t variant_count;

/* Variants have only the usual type of each family. Gives each operand another, if that is valid.
 */
static void vary_types(dev_op_t *variant, dev_random_t *random)
{
    dev_error_t err;
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++) {
        dev_op_t other = *variant;
        dev_dtype_t *dtype = &other.operands[i].layout.dtype;
        int64_t seen = 1;
        for (dev_dtype_t next = *dtype;
             DEV_TYPE(next) & DEV_FAMILY_TYPES &&
             DEV_FAMILY(next = dev_dtype_next(next)) == DEV_FAMILY(*dtype);)
            *dtype = dev_random_below(random, ++seen) ? *dtype : next;
        if (seen > 1 && dev_example_shape(&other, dev_example_small, &err) == DEV_OK)
            variant->operands[i].layout.dtype = *dtype;
    }
}

unsigned fuzz_start(void)
{
    dev_error_t err;
    dev_random_t random = {1};
    fuzz_check(dev_cpu_create(NULL, 1, &cpu, &err) == DEV_OK);
    DEV_FOR_EACH_OP (def) {
        int64_t seen = 0;
        for (dev_op_t op = {0}; dev_variants_next(&(dev_variants_t){.code = def->code}, &op);
             seen++) {
            int64_t at = seen < MAX_VARIANTS ? seen : dev_random_below(&random, seen + 1);
            if (at < MAX_VARIANTS)
                variants[variant_count + (size_t)at] = op;
        }
        variant_count += (size_t)DEV_MIN(seen, MAX_VARIANTS);
    }
    for (size_t i = 0; i < variant_count; i++)
        vary_types(&variants[i], &random);
    script_seed_at_random(1000);
    return 3000;
}

static bool can_run(const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    for (unsigned i = 0; i < def->operand_count; i++) {
        const dev_operand_t *operand = &op->operands[i];
        dev_span_t spans[DEV_SPAN_COUNT] = {{0, dev_operand_bytes(operand)}};
        if (spans[0].size > MAX_BYTES || (dev_role_writes(def->operands[i].role) &&
                                          dev_footprint_of(operand, spans, DEV_SPAN_DATA).repeats))
            return false;
    }
    dev_error_t err;
    return dev_op_work(op) < MAX_WORK && dev_cpu_fits(op, &err) == DEV_OK;
}

static void run(const dev_op_t *op, uint64_t seed)
{
    dev_op_t before = *op, after = *op;
    dev_error_t err;
    dev_verdict_t verdict;
    const char *kernel;
    fuzz_check(dev_example_fill(&before, seed, &err) == DEV_OK);
    fuzz_check(dev_example_fill(&after, seed, &err) == DEV_OK);
    dev_status_t status = dev_cpu_run(cpu, &after, &kernel, &err);
    fuzz_check(status == dev_verify_change(&before, &after, &verdict, &err));
    fuzz_check(status == DEV_ERR_RANGE || (status == DEV_OK && verdict.passed));
    dev_example_free(&before);
    dev_example_free(&after);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    script_t script = {data, size};
    dev_op_t op = variants[script_number(&script, 2) % variant_count];
    dev_example_size_t wanted = {.strided = script_number(&script, 1) & 1};
    dev_param_t words[DEV_OP_WORDS];
    dev_error_t err;
    wanted.rows = (int64_t)(script_number(&script, 1) % 24);
    wanted.columns = (int64_t)(script_number(&script, 1) % 40);
    wanted.depth = (int64_t)(script_number(&script, 1) % 40);
    wanted.batch = (int64_t)(script_number(&script, 1) % 4);
    if (dev_example_shape(&op, wanted, &err) != DEV_OK) {
        fuzz_check(op.code == DEV_OP_ROUTE && wanted.columns == 0); /* it needs an expert */
        return;
    }

    dev_command_t command = {.params = {{0}, {op.code}, {dev_op_def(op.code)->param_count}},
                             .data = (const char *)words,
                             .data_size = dev_op_put_words(&op, words)};
    for (uint64_t changes = script_number(&script, 1) % 4; changes > 0; changes--) {
        dev_param_t *word = &words[script_number(&script, 1) % (command.data_size / sizeof *words)];
        uint64_t how = script_number(&script, 1);
        word->integer = (int64_t)(how < 224 ? how % 8 : script_number(&script, 8) >> how % 32);
    }
    if (dev_op_get_words(&command, &op, &err) == DEV_OK && dev_op_check(&op, &err) == DEV_OK &&
        can_run(&op))
        run(&op, script_number(&script, 1));
}
