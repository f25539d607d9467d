/* The descriptions, the examples, the verifier and the CPU's rows, for every op of the list. */
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "proto/ops/defs/attention.h"
#include "proto/ops/footprint.h"
#include "proto/wire/view.h"
#include "tests/kernels/op_builder.h"

static dev_error_t err;
static dev_cpu_t *cpu;

static void descriptions_keep_the_rules(void **state)
{
    (void)state;
    DEV_FOR_EACH_OP (def) {
        assert_ptr_equal(dev_op_def(def->code), def);
        assert_ptr_equal(dev_op_named(def->name), def);
        assert_true(def->operand_count <= DEV_MAX_OPERANDS && strlen(def->name) < 22);
        assert_true(def->param_count <= DEV_MAX_OP_PARAMS && def->summary[0]);
        assert_string_equal(def->operands[0].name, "out");
        assert_true(def->operands[0].role == DEV_ROLE_WRITTEN && !def->operands[0].optional);
        for (unsigned i = 1; i < def->operand_count; i++) {
            const dev_operand_info_t *info = &def->operands[i];
            assert_true(i == 1 || dev_role_writes(info->role) || !dev_role_writes(info[-1].role));
            assert_true(info->role != DEV_ROLE_UPDATED || dev_op_is_update(def));
            assert_true(!dev_role_is_bounded(info->role) || info->strides == DEV_STRIDES_DENSE);
        }
    }
    for (uint64_t code = 32; code < 64; code++)
        assert_null(dev_op_def(code));
    assert_true(!dev_op_def(0) && !dev_op_def(15) && !dev_op_def(UINT64_MAX));
}

/* Two examples from one seed: one stays as it was, and the CPU runs the other. */
static void run_example(const dev_op_t *shaped, uint64_t seed, dev_op_t *before, dev_op_t *after)
{
    const char *kernel;
    *before = *after = *shaped;
    assert_succeeds(dev_example_fill(before, seed, &err), err);
    assert_succeeds(dev_example_fill(after, seed, &err), err);
    assert_succeeds(dev_cpu_fits(after, &err), err);
    assert_succeeds(dev_cpu_run(cpu, after, &kernel, &err), err);
}

static dev_verdict_t judge(const dev_op_t *before, const dev_op_t *after)
{
    dev_verdict_t verdict;
    assert_succeeds(dev_verify_change(before, after, &verdict, &err), err);
    return verdict;
}

static void check_example(const dev_op_t *shaped, uint64_t seed)
{
    dev_op_t before, after;
    run_example(shaped, seed, &before, &after);
    dev_verdict_t verdict = judge(&before, &after);
    if (!verdict.passed)
        fail_msg("%s into %s: %s", dev_op_def(after.code)->name, dev_operand_text(&after.out).text,
                 verdict.text.text);
    if (after.out.strided) { /* the gaps are as they were */
        dev_operand_copy(&before.out, &after.out);
        assert_memory_equal(before.out.data, after.out.data, dev_operand_bytes(&after.out));
    }
    dev_example_free(&before);
    dev_example_free(&after);
}

static void the_cpu_passes_every_variant_of_every_op(void **state)
{
    static const dev_example_size_t sizes[] = {
        {19, 21, 70, 0, false}, {19, 37, 70, 2, true}, {3, 5, 0, 2, true}, {1, 40, 33, 0, true},
        {0, 5, 3, 0, false},    {5, 0, 3, 2, false},   {4, 7, 9, 0, true},
    };
    (void)state;
    DEV_FOR_EACH_OP (def) {
        uint64_t count = 0;
        for (dev_op_t variant = {0};
             dev_variants_next(&(dev_variants_t){.code = def->code}, &variant); count++)
            for (size_t i = 0; i <= DEV_COUNT(sizes) - (count > 0); i++) {
                dev_op_t op = variant;
                if (def->is_matmul && count > 0 && (count + i) % 3)
                    continue;
                assert_succeeds(dev_example_shape(
                                    &op, i < DEV_COUNT(sizes) ? sizes[i] : dev_example_large, &err),
                                err);
                check_example(&op, count);
            }
        assert_true(count > 0);
    }
}

static void variants_keep_to_the_types_asked_for(void **state)
{
    (void)state;
    dev_variants_t wanted = {DEV_OP_MATMUL,
                             .dtypes = {0, DEV_TYPE(DEV_BF16), DEV_TYPE(DEV_MXFP4), 1}};
    int count = 0;
    for (dev_op_t op = {0}; dev_variants_next(&wanted, &op); count++)
        assert_true(op.in[DEV_IN_B].layout.dtype == DEV_MXFP4 && op.params[1].integer == 1);
    assert_int_equal(count, 4); /* two outputs, and a either way round */
}

static void a_wrong_byte_in_any_written_operand_fails(void **state)
{
    (void)state;
    DEV_FOR_EACH_OP (def) {
        dev_variants_t all = {.code = def->code};
        dev_op_t op = {0}, before, after;
        for (unsigned i = 0; i < def->operand_count;
             i++) /* quantize's usual types take no zero point */
            all.dtypes[i] = DEV_ALL_TYPES | (def->code == DEV_OP_QUANTIZE);
        assert_true(dev_variants_next(&all, &op));
        assert_succeeds(dev_example_shape(&op, dev_example_small, &err), err);
        run_example(&op, 1, &before, &after);
        for (unsigned i = 0; i < def->operand_count; i++) {
            uint8_t *top = (uint8_t *)after.operands[i].data + 3;
            if (!dev_role_writes(def->operands[i].role))
                continue;
            *top ^= 0x40;
            dev_verdict_t verdict = judge(&before, &after);
            assert_false(verdict.passed);
            assert_contains(verdict.text.text, i ? def->operands[i].name : "element");
            *top ^= 0x40;
        }
        dev_example_free(&before);
        dev_example_free(&after);
    }
}

static void every_op_has_one_definition(void **state)
{
    (void)state;
    const dev_reference_t *reference;
    DEV_FOR_EACH_OP (def) {
        assert_succeeds(dev_reference_find(&(dev_op_t){.code = def->code}, &reference, &err), err);
        assert_int_equal(!!reference->write + !!reference->element + !!reference->expect, 1);
    }
}

static void cost_counts_what_is_touched(void **state)
{
    (void)state;
    dev_op_t gather = checked((dev_op_t){
        DEV_OP_GATHER_ROWS, .out.layout = LAYOUT(DEV_F32, 2, 64),
        .in = {{.layout = LAYOUT(DEV_F32, 1 << 20, 64)}, {.layout = LAYOUT(DEV_INT32, 2)}}});
    assert_true(dev_op_cost(&gather).bytes == 2 * 512 + 8);
    dev_op_t grouped =
        checked((dev_op_t){DEV_OP_GROUPED_MATMUL, .out.layout = LAYOUT(DEV_F32, 2, 8),
                           .in = {{.layout = LAYOUT(DEV_F32, 2, 4)},
                                  {.layout = LAYOUT(DEV_F32, 128, 4, 8)},
                                  [DEV_IN_COUNTS] = {.layout = LAYOUT(DEV_INT32, 128)}}});
    assert_true(dev_op_cost(&grouped).bytes == 64 + 32 + 2 * 128 + 512);
    assert_true(dev_op_cost(&grouped).multiply_adds == 2 * 4 * 8);
}

static void assert_rows_count(dev_op_t op)
{
    op = checked(op);
    assert_true(dev_op_work(&op) >= 1000 * (double)dev_layout_rows(&op.out.layout));
}

/* The CPU runs an op of little work on the worker's own thread, where nothing can interrupt it. */
static void work_counts_rows_of_one_element(void **state)
{
    (void)state;
    enum { ROWS = 1 << 20 };
    const dev_operand_t rows = {.layout = LAYOUT(DEV_BF16, ROWS, 1, 1, 1)};
    const dev_operand_t no_table = {.layout = LAYOUT(DEV_BF16, 0)};
    const dev_operand_t no_keys = {.layout = LAYOUT(DEV_BF16, ROWS, 0, 1, 1)};
    assert_rows_count((dev_op_t){DEV_OP_RMS_NORM, .out = rows, .in = {rows}});
    assert_rows_count((dev_op_t){DEV_OP_LAYER_NORM, .out = rows, .in = {rows}});
    assert_rows_count((dev_op_t){DEV_OP_SOFTMAX, .out = rows, .in = {rows}});
    assert_rows_count((dev_op_t){DEV_OP_ROPE, .out = rows, .in = {rows, no_table, no_table}});
    assert_rows_count((dev_op_t){DEV_OP_ATTENTION, .out = rows, .in = {rows, no_keys, no_keys}});
}

static double work_of_a_cache_write(int64_t tokens)
{
    const dev_operand_t rows = {.layout = LAYOUT(DEV_BF16, tokens, 8, 128)};
    const dev_operand_t cache = {.layout = LAYOUT(DEV_BF16, 8192, 64, 8, 128)};
    const dev_op_t op = checked(
        (dev_op_t){DEV_OP_CACHE_WRITE, .out.layout.dtype = DEV_INT32,
                   .in = {rows, rows, {.layout = LAYOUT(DEV_INT32, tokens)}, cache, cache}});
    return dev_op_work(&op);
}

static void work_counts_the_pages_that_a_cache_write_may_clear(void **state)
{
    (void)state;
    assert_true(work_of_a_cache_write(1) < 1e7 && work_of_a_cache_write(512) > 1e9);
}

static bool never(void)
{
    return false;
}

static void assert_check_stops(dev_op_t op)
{
    op = checked(op);
    assert_succeeds(dev_op_check_values(&op, &err), err);
    assert_int_equal(dev_op_check_values_while(&op, never, &err), DEV_ERR_CANCELLED);
}

static void a_long_check_of_indices_can_be_stopped(void **state)
{
    (void)state;
    enum { COUNT = 100000 };
    static int32_t zeros[COUNT];
    const dev_operand_t indices = {LAYOUT(DEV_INT32, COUNT), .data = zeros};
    const dev_operand_t rows = {.layout = LAYOUT(DEV_F32, COUNT, 1, 2)};
    const dev_operand_t table = {.layout = LAYOUT(DEV_F32, 1, 1)};
    const dev_operand_t cache = {.layout = LAYOUT(DEV_F32, COUNT, 1, 1, 2)};
    assert_check_stops((dev_op_t){DEV_OP_ROPE, .out = rows, .in = {rows, table, table, indices}});
    assert_check_stops((dev_op_t){DEV_OP_CACHE_WRITE, .out.layout.dtype = DEV_INT32,
                                  .in = {rows, rows, indices, cache, cache}});
    assert_check_stops(
        (dev_op_t){DEV_OP_ATTENTION, .out = rows,
                   .in = {rows, cache, cache, [DEV_ATTENTION_COUNTS - 1] = indices}});
}

static dev_op_t binary_of(dev_binary_t function, dev_layout_t layout)
{
    return checked((dev_op_t){DEV_OP_BINARY, .out.layout = layout,
                              .in = {{.layout = layout}, {.layout = layout}},
                              .params = {{function}}});
}

static void work_counts_slow_functions_and_strides(void **state)
{
    (void)state;
    dev_op_t add = binary_of(DEV_BINARY_ADD, LAYOUT(DEV_INT8, 64, 64)), view = add;
    dev_op_t power = binary_of(DEV_BINARY_POW, add.out.layout);
    assert_true(dev_op_work(&power) > 8 * dev_op_work(&add));
    assert_succeeds(dev_operand_set_strides(&view.in[0], (int64_t[]){1, 4096}, &err), err);
    assert_true(dev_op_work(&view) == dev_op_work(&add));
    assert_succeeds(dev_operand_set_strides(&view.in[0], (int64_t[]){64, 4096}, &err), err);
    assert_true(dev_op_work(&view) > 8 * dev_op_work(&add));
}

static dev_view_t view_of(uint64_t storage, dev_layout_t layout)
{
    return (dev_view_t){storage, {{0, dev_layout_bytes(&layout)}}, .layout = layout};
}

static void a_scatter_in_place_costs_what_it_touches(void **state)
{
    (void)state;
    const dev_view_t table = view_of(1, LAYOUT(DEV_F32, 1 << 20, 64));
    const dev_view_t indices = view_of(2, LAYOUT(DEV_INT32, 2, 1));
    const dev_view_t values = view_of(3, LAYOUT(DEV_F32, 2, 64)), other = view_of(4, table.layout);
    const dev_view_t *views[] = {&table, &table, &indices, &values};
    const dev_param_t params[DEV_MAX_OP_PARAMS] = {{0}};
    dev_op_t op;
    assert_succeeds(dev_views_make_op(&dev_op_scatter, views, params, &op, &err), err);
    assert_true(dev_op_cost(&op).bytes == 3 * 512 + 8);
    views[0] = &other;
    assert_succeeds(dev_views_make_op(&dev_op_scatter, views, params, &op, &err), err);
    assert_true(dev_op_cost(&op).bytes == 2 * 0x1p28 + 512 + 8);
}

enum { BYTES = 1024 };

/* Counts the elements on each byte. */
static dev_footprint_t draw_view(dev_random_t *random, uint8_t out_counts[BYTES], bool *out_repeats)
{
    static const int64_t steps[] = {0, 1, 1, 2, 4, 8, 8, 12, 32, 32};
    dev_operand_t view = {.layout = {DEV_F16, 3, {0}}};
    int64_t strides[3];
    for (int i = 0; i < 3; i++) {
        view.layout.shape[i] = 1 + dev_random_below(random, 4);
        strides[i] = steps[dev_random_below(random, DEV_COUNT(steps))];
    }
    assert_succeeds(dev_operand_set_strides(&view, strides, &err), err);
    dev_span_t spans[DEV_SPAN_COUNT] = {
        {2 * (size_t)dev_random_below(random, 40), dev_operand_bytes(&view)}};
    view.data = (uint8_t *)memset(out_counts, 0, BYTES) + spans[0].offset;
    *out_repeats = false;
    for (int64_t i = 0; i < dev_layout_elements(&view.layout); i++)
        *out_repeats |= (*(uint8_t *)dev_operand_at(&view, 0, i))++;
    return dev_footprint_of(&view, spans, DEV_SPAN_DATA);
}

static void footprints_never_miss_a_shared_byte(void **state)
{
    (void)state;
    dev_random_t random = {1};
    int told_apart = 0;
    for (int round = 0; round < 20000; round++) {
        uint8_t in_a[BYTES], in_b[BYTES];
        bool a_repeats, b_repeats, shared = false;
        dev_footprint_t a = draw_view(&random, in_a, &a_repeats),
                        b = draw_view(&random, in_b, &b_repeats);
        for (int i = 0; i < BYTES; i++)
            shared |= in_a[i] && in_b[i];
        assert_true(!shared || dev_footprints_overlap(&a, &b));
        assert_true(!a_repeats || a.repeats);
        if (!a.repeats && !b.repeats && dev_footprints_equal(&a, &b))
            assert_memory_equal(in_a, in_b, BYTES);
        told_apart += dev_spans_overlap(a.span, b.span) && !dev_footprints_overlap(&a, &b);
    }
    assert_true(told_apart > 500);
}

static void copies_take_any_order_of_dimensions(void **state)
{
    static const dev_dtype_t types[] = {DEV_UINT8, DEV_BF16, DEV_F32, DEV_INT64};
    (void)state;
    dev_random_t random = {2};
    for (int round = 0; round < 200; round++) {
        dev_op_t op = {DEV_OP_COPY, .out.layout = {types[round % 4], 3, {0}}};
        for (int i = 0; i < 3; i++)
            op.out.layout.shape[i] = 1 + dev_random_below(&random, i == round % 3 ? 3
                                                                   : round < 8    ? 400
                                                                                  : 50);
        for (dev_operand_t *each = op.operands; each < op.operands + 2; each++) {
            int64_t strides[3], stride = 1 + dev_random_below(&random, 5) / 4;
            int64_t first = dev_random_below(&random, 3), way = 1 + dev_random_below(&random, 2);
            each->layout = op.out.layout;
            for (int64_t i = 0, at = first; i < 3; i++, at = (at + way) % 3) {
                strides[at] = each != op.operands && !dev_random_below(&random, 6) ? 0 : stride;
                stride = stride * each->layout.shape[at] + dev_random_below(&random, 2);
            }
            assert_succeeds(dev_operand_set_strides(each, strides, &err), err);
        }
        op = checked(op);
        check_example(&op, (uint64_t)round);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(descriptions_keep_the_rules),
        cmocka_unit_test(the_cpu_passes_every_variant_of_every_op),
        cmocka_unit_test(variants_keep_to_the_types_asked_for),
        cmocka_unit_test(a_wrong_byte_in_any_written_operand_fails),
        cmocka_unit_test(every_op_has_one_definition),
        cmocka_unit_test(cost_counts_what_is_touched),
        cmocka_unit_test(work_counts_rows_of_one_element),
        cmocka_unit_test(work_counts_the_pages_that_a_cache_write_may_clear),
        cmocka_unit_test(a_long_check_of_indices_can_be_stopped),
        cmocka_unit_test(work_counts_slow_functions_and_strides),
        cmocka_unit_test(a_scatter_in_place_costs_what_it_touches),
        cmocka_unit_test(footprints_never_miss_a_shared_byte),
        cmocka_unit_test(copies_take_any_order_of_dimensions),
    };
    if (dev_cpu_create(NULL, 2, &cpu, &err) != DEV_OK)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    dev_cpu_destroy(&cpu);
    return failures;
}
