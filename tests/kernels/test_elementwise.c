/* Every elementwise op of every kernel set, against the reference. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/cpu/quantize/kernel_set.h"
#include "kernels/cpu/row.h"
#include "tests/kernels/op_builder.h"

#define PICK(array, random) ((array)[dev_random_below(random, DEV_COUNT(array))])

static const dev_dtype_t floats[] = {DEV_F32, DEV_F16, DEV_BF16};
static const dev_dtype_t index_types[] = {DEV_INT32, DEV_INT64};

static dev_pool_t *pool;

static int start_pool(void **state)
{
    (void)state;
    dev_error_t err;
    return dev_pool_create(3, &pool, &err);
}

static int stop_pool(void **state)
{
    (void)state;
    dev_pool_destroy(&pool);
    return 0;
}

static void run(dev_isa_t isa, const dev_op_t *op, const char **out_kernel)
{
    dev_error_t err;
    assert_succeeds(dev_cpu_run(&(dev_cpu_t){.isa = isa, .pool = pool}, op, out_kernel, &err), err);
}

/* Runs the op into a view that is aligned to no more than an element, between guard bytes. */
static void check_on(dev_isa_t isa, dev_op_t op, uint64_t seed)
{
    enum { GUARD = 128, FILLER = 0xA5 };
    const dev_layout_t *layout = &op.out.layout;
    size_t bytes = dev_layout_data_bytes(layout), scale_bytes = dev_layout_scale_bytes(layout);
    size_t data_at = GUARD + dev_row_bytes(layout->dtype, 1);
    size_t scales_at = (data_at + bytes + GUARD) / 4 * 4, size = scales_at + scale_bytes + GUARD;
    uint8_t *memory = memset(test_malloc(size), FILLER, size);
    op.out.data = memory + data_at;
    op.out.scales = memory + scales_at;

    const char *kernel = NULL;
    run(isa, &op, &kernel);
    dev_verdict_t verdict = verdict_on(&op);
    if (!verdict.passed)
        fail_msg("seed %" PRIu64 ", %s into %s: %s", seed, kernel, dev_layout_text(layout).text,
                 verdict.text.text);
    memset(op.out.data, FILLER, bytes);
    memset(op.out.scales, FILLER, scale_bytes);
    assert_true(memory[0] == FILLER && memcmp(memory, memory + 1, size - 1) == 0);
    test_free(memory);
}

/* Also frees the op. The sets above AVX-512 have no elementwise kernels of their own. */
static void check_on_every_set(dev_op_t op, uint64_t seed)
{
    op = checked(op);
    for (dev_isa_t isa = 0; isa <= DEV_ISA_AVX512 && dev_isa_usable(isa); isa++)
        check_on(isa, op, seed);
    free_op(&op);
}

/* ---- Seeded cases ---------------------------------------------------------------------------- */

/* Tame values, or any bits at all, or tame ones with a few of the awkward. */
static dev_operand_t input(dev_dtype_t dtype, int64_t rows, int64_t columns, dev_random_t *random)
{
    static const double awkward[] = {0,    -0.0,  INFINITY, -INFINITY, NAN,     1e-40,
                                     3e38, -3e38, 65504,    -88,       0x1p-24, -1e-30};
    dev_operand_t operand = random_operand(LAYOUT(dtype, rows, columns), random);
    int64_t style = dev_random_below(random, 3);
    dev_operand_t bytes = {LAYOUT(DEV_UINT8, (int64_t)dev_layout_bytes(&operand.layout)),
                           .data = operand.data};
    if (style == 0)
        dev_operand_randomize(&bytes, random);
    for (int i = 0; style == 1 && dev_dtype_is_float(dtype) && rows * columns > 0 && i < 4; i++) {
        int64_t at = dev_random_below(random, rows * columns);
        dev_operand_set(&operand, at / columns, at % columns, PICK(awkward, random));
    }
    return operand;
}

static dev_operand_t indices_below(int64_t bound, dev_layout_t layout, dev_random_t *random)
{
    layout.dtype = PICK(index_types, random);
    dev_operand_t indices = random_operand(layout, random);
    int64_t columns = dev_layout_columns(&layout);
    for (int64_t at = 0; at < dev_layout_elements(&layout); at++)
        dev_operand_set(&indices, at / columns, at % columns,
                        (double)dev_random_below(random, bound));
    return indices;
}

/* Each family of the set is as likely as the next, and then each of its types. */
static dev_dtype_t type_among(uint64_t families, dev_random_t *random)
{
    dev_dtype_t family, chosen = 0;
    do
        family = (dev_dtype_t)dev_random_below(random, DEV_DTYPE_END);
    while (!(families & DEV_TYPE(family)));
    int64_t seen = 0;
    for (dev_dtype_t dtype = family; DEV_FAMILY(dtype) == family; dtype = dev_dtype_next(dtype))
        if (dev_random_below(random, ++seen) == 0)
            chosen = dtype;
    return chosen;
}

/* Given the shape of op->out and a float type there, each draws the rest of a case. */
typedef void draw_fn(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random);

static void draw_copy(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    op->code = DEV_OP_COPY;
    op->out.layout.dtype = type_among(DEV_ALL_TYPES, random);
    op->in[0] = input(op->out.layout.dtype, rows, columns, random);
}

static void draw_fill(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    static const double reals[] = {0, -0.0, 0.1, -1e39, NAN, 0x1.0100001p0};
    (void)rows, (void)columns;
    op->code = DEV_OP_FILL;
    dev_dtype_t dtype = op->out.layout.dtype =
        (dev_dtype_t)(1 + dev_random_below(random, DEV_INT64));
    op->params[0].real = dev_dtype_is_float(dtype)
                             ? PICK(reals, random)
                             : (double)(dev_random_below(random, 5) - (dtype == DEV_UINT8 ? 0 : 2));
}

static void draw_cast(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    op->code = DEV_OP_CAST;
    op->in[0] = input(PICK(floats, random), rows, columns, random);
}

static void draw_quantize(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    op->code = DEV_OP_QUANTIZE;
    op->in[0] = input(op->out.layout.dtype, rows, columns, random);
    do
        op->out.layout.dtype = type_among(DEV_QUANTIZED_TYPES & ~DEV_TYPE(DEV_HIF8), random);
    while (dev_dtype_is_ordered(op->out.layout.dtype));
    const dev_quantization_t type = dev_dtype_quantization(op->out.layout.dtype);
    const int64_t option = dev_random_below(random, type.group ? 3 : 4);
    if (option == 1)
        op->params[0].integer = DEV_SCALE_SEARCH;
    else if (option == 2 && dev_dtype_is_mx(op->out.layout.dtype))
        op->params[0].integer = DEV_SCALE_CEIL;
    else if (option == 2)
        op->params[1].integer = !type.group;
    for (int i = 0; option == 3 && i <= type.zero_points; i++)
        op->in[DEV_IN_SCALE + i] = input(PICK(floats, random), 1, 1, random);
}

static void draw_dequantize(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    op->code = DEV_OP_DEQUANTIZE;
    op->in[0] = input(type_among(DEV_QUANTIZED_TYPES, random), rows, columns, random);
}

static void draw_activate(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    op->code = DEV_OP_ACTIVATE;
    int64_t function = dev_random_below(random, DEV_SWIGLU_CLAMPED + 1);
    bool clamped = function == DEV_SWIGLU_CLAMPED;
    op->params[0].integer = function;
    op->params[1].integer = DEV_GATE_INTERLEAVED - dev_random_below(random, clamped ? 2 : 3);
    if (clamped && dev_random_below(random, 2)) {
        op->params[2].real = 0.75;
        op->params[3].real = 1.5;
    }
    op->in[0] =
        input(PICK(floats, random), rows, op->params[1].integer ? 2 * columns : columns, random);
}

static void draw_gather_rows(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    op->code = DEV_OP_GATHER_ROWS;
    op->out.layout.dtype = type_among(DEV_ALL_TYPES, random);
    op->in[DEV_IN_SOURCE] = input(op->out.layout.dtype, 5, columns, random);
    op->in[DEV_IN_INDICES] = indices_below(5, LAYOUT(0, rows), random);
    if (dev_dtype_is_ordered(op->out.layout.dtype) ||
        (dev_dtype_is_quantized(op->out.layout.dtype) && dev_random_below(random, 3)))
        op->out.layout.dtype = PICK(floats, random);
}

static void draw_sum_rows(dev_op_t *op, int64_t rows, int64_t columns, dev_random_t *random)
{
    int64_t terms = dev_random_below(random, 6);
    op->code = DEV_OP_SUM_ROWS;
    op->in[DEV_IN_SOURCE] = input(PICK(floats, random), 5, columns, random);
    op->in[DEV_IN_INDICES] = indices_below(5, LAYOUT(0, rows, terms), random);
    op->in[DEV_IN_WEIGHTS] = input(PICK(floats, random), rows, terms, random);
}

static void check_drawn(draw_fn *draw, int64_t rows, int64_t columns, uint64_t seed)
{
    dev_random_t random = {seed};
    dev_op_t op = {.out.layout = LAYOUT(PICK(floats, &random), rows, columns)};
    draw(&op, rows, columns, &random);
    check_on_every_set(op, seed);
}

static void seeded_cases(void **state)
{
    static const int64_t row_counts[] = {0, 1, 1, 2, 3, 7};
    static const int64_t widths[] = {0, 1, 2, 7, 8, 31, 32, 33, 63, 64, 97, 1023, 1024, 1025, 2080};
    static const int64_t several_tasks[][2] = {{1, 140001}, {67, 2080}, {30011, 5}};
    draw_fn *draw = *(draw_fn **)*state;
    dev_random_t shapes = {1};
    uint64_t seed = 0;
    for (; seed < 400; seed++) {
        int64_t rows = PICK(row_counts, &shapes);
        check_drawn(draw, rows, PICK(widths, &shapes), seed);
    }
    for (size_t i = 0; i < DEV_COUNT(several_tasks); i++)
        check_drawn(draw, several_tasks[i][0], several_tasks[i][1], seed++);
}

/* ---- Particular cases ------------------------------------------------------------------------ */

static dev_operand_t every_code_of(dev_dtype_t dtype)
{
    dev_operand_t operand = random_operand(LAYOUT(dtype, 65536), &(dev_random_t){0});
    for (int code = 0; code < 65536; code++)
        ((uint16_t *)operand.data)[code] = (uint16_t)code;
    return operand;
}

static void activations_hold_for_every_16_bit_input(void **state)
{
    (void)state;
    for (dev_dtype_t dtype = DEV_F16; dtype <= DEV_BF16; dtype++)
        for (int function = DEV_RELU; function <= DEV_SILU; function++)
            check_on_every_set((dev_op_t){.code = DEV_OP_ACTIVATE,
                                          .out.layout = LAYOUT(DEV_F32, 65536),
                                          .in = {every_code_of(dtype)},
                                          .params = {{function}}},
                               0);
}

static void activation_works_in_place(void **state)
{
    (void)state;
    for (size_t i = 0; i < DEV_COUNT(floats); i++) {
        dev_layout_t layout = LAYOUT(floats[i], 3, 1500);
        dev_op_t op = checked((dev_op_t){.code = DEV_OP_ACTIVATE,
                                         .out = random_operand(layout, &(dev_random_t){1}),
                                         .in = {random_operand(layout, &(dev_random_t){1})},
                                         .params = {{DEV_GELU}}});
        dev_op_t in_place = op;
        in_place.in[0] = op.out;
        const char *kernel = NULL;
        run(DEV_ISA_PORTABLE, &in_place, &kernel);
        assert_string_equal(kernel, "activate_portable");
        assert_true(verdict_on(&op).passed);
        free_op(&op);
    }
}

static void a_per_tensor_scale_comes_from_the_last_task_too(void **state)
{
    (void)state;
    dev_operand_t in = random_operand(LAYOUT(DEV_BF16, 300, 701), &(dev_random_t){2});
    dev_operand_set(&in, 299, 700, -9);
    check_on_every_set((dev_op_t){.code = DEV_OP_QUANTIZE,
                                  .out.layout = LAYOUT(DEV_QINT8, 300, 701),
                                  .in = {in},
                                  .params = {{0}, {true}}},
                       0);
}

static void empty_rows_take_no_time_however_many(void **state)
{
    (void)state;
    dev_random_t random = {0};
    for (dev_opcode_t code = DEV_OP_QUANTIZE; code <= DEV_OP_ACTIVATE; code++) {
        dev_layout_t in =
            LAYOUT(code == DEV_OP_DEQUANTIZE ? DEV_MXFP4 : DEV_F32, INT64_C(1) << 47, 0);
        dev_layout_t out =
            LAYOUT(code == DEV_OP_QUANTIZE ? DEV_MXFP4 : DEV_F32, INT64_C(1) << 47, 0);
        check_on_every_set(
            (dev_op_t){.code = code, .out.layout = out, .in = {random_operand(in, &random)}}, 0);
    }
}

/* ---- Past 4 GiB ------------------------------------------------------------------------------ */

#define FAR_COLUMNS 1000
#define FAR_ROW     INT64_C(8600000) /* its first element is past 2^33 */

/* A tensor whose last row is FAR_ROW. Only the pages that are touched take memory. */
static dev_operand_t map_far(dev_dtype_t dtype)
{
    dev_layout_t layout = LAYOUT(dtype, FAR_ROW + 1, FAR_COLUMNS);
    char *data = mmap(NULL, dev_layout_bytes(&layout), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        skip(); /* the host forbids overcommit */
    return (dev_operand_t){layout, data, .scales = data + dev_layout_data_bytes(&layout)};
}

static void unmap_far(const dev_operand_t *operand)
{
    munmap(operand->data, dev_layout_bytes(&operand->layout));
}

static dev_operand_t far_row_of(const dev_operand_t *operand)
{
    dev_dtype_t dtype = operand->layout.dtype;
    return (dev_operand_t){
        LAYOUT(dtype, 1, FAR_COLUMNS),
        (char *)operand->data + FAR_ROW * dev_row_bytes(dtype, FAR_COLUMNS),
        .scales = (char *)operand->scales + FAR_ROW * dev_row_scale_bytes(dtype, FAR_COLUMNS),
    };
}

/* Running the whole op would take gigabytes and seconds, so the kernel gets only its last span. */
static void check_far_span(dev_cells_kernel_t kernel, dev_opcode_t code, dev_dtype_t from,
                           dev_dtype_t to)
{
    dev_op_t op = checked((dev_op_t){.code = code, .out = map_far(to), .in = {map_far(from)}});
    dev_op_t last_row = op;
    last_row.out = far_row_of(&op.out);
    last_row.in[0] = far_row_of(&op.in[0]);
    dev_operand_randomize(&last_row.in[0], &(dev_random_t){3});
    const dev_cells_t span = {FAR_ROW, 0, FAR_COLUMNS, FAR_COLUMNS};
    if (code == DEV_OP_ACTIVATE) {
        kernel.run(&(dev_elementwise_job_t){&op}, &span);
    } else {
        dev_quantize_job_t job = dev_quantize_job(&op, FAR_COLUMNS);
        kernel.run(&job, &span);
    }
    assert_true(verdict_on(&last_row).passed);
    unmap_far(&op.out);
    unmap_far(&op.in[0]);
}

static void kernels_reach_past_4_gib(void **state)
{
    (void)state;
    const dev_quantize_set_t *set = &dev_quantize_set_portable;
    check_far_span(set->quantize_mx, DEV_OP_QUANTIZE, DEV_BF16, DEV_MXFP4);
    check_far_span(set->quantize_groups, DEV_OP_QUANTIZE, DEV_BF16, DEV_QINT4);
    check_far_span(set->quantize_row, DEV_OP_QUANTIZE, DEV_F16, DEV_QINT8);
    check_far_span(set->dequantize_mx, DEV_OP_DEQUANTIZE, DEV_MXFP8, DEV_BF16);
    check_far_span(set->dequantize_scaled, DEV_OP_DEQUANTIZE, DEV_QINT8, DEV_BF16);
    check_far_span(dev_elementwise_portable.activate, DEV_OP_ACTIVATE, DEV_BF16, DEV_BF16);
}

static void indices_reach_past_4_gib(void **state)
{
    (void)state;
    dev_operand_t in = map_far(DEV_BF16), row = far_row_of(&in);
    dev_operand_randomize(&row, &(dev_random_t){4});
    int32_t index = FAR_ROW;
    float weight = 2;
    for (dev_opcode_t code = DEV_OP_GATHER_ROWS; code <= DEV_OP_SUM_ROWS; code++) {
        dev_layout_t indices = {DEV_INT32, code == DEV_OP_SUM_ROWS ? 2 : 1, {1, 1}};
        dev_op_t op = {
            .code = code,
            .out.layout = row.layout,
            .in = {in, {indices, .data = &index}, {LAYOUT(DEV_F32, 1, 1), .data = &weight}}};
        check_on(DEV_ISA_PORTABLE, checked(op), 0);
    }
    unmap_far(&in);
}

static void add_up_indices(void *context, const dev_cells_t *span)
{
    uint64_t first = dev_cells_at(span), count = span->count;
    uint64_t sum =
        count % 2 ? count * (first + (count - 1) / 2) : count / 2 * (2 * first + count - 1);
    atomic_fetch_add((_Atomic uint64_t *)context, sum);
}

static void spans_cover_a_grid_past_4_gib(void **state)
{
    (void)state;
    dev_grid_t grid = {.rows = 4, .columns = 5000000001, .width = 1 << 20, .task_cells = 3 << 20};
    uint64_t cells = grid.rows * grid.columns;
    _Atomic uint64_t sum = 0;
    dev_grid_run(pool, grid, add_up_indices, (void *)&sum);
    assert_int_equal(sum, cells / 2 * (cells - 1));
}

#define SEEDED(op)                                                                                 \
    {                                                                                              \
#op "_matches_the_reference", seeded_cases, NULL, NULL, &(draw_fn *)                       \
        {                                                                                          \
            draw_##op                                                                              \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        SEEDED(copy),
        SEEDED(fill),
        SEEDED(cast),
        SEEDED(quantize),
        SEEDED(dequantize),
        SEEDED(activate),
        SEEDED(gather_rows),
        SEEDED(sum_rows),
        cmocka_unit_test(activations_hold_for_every_16_bit_input),
        cmocka_unit_test(activation_works_in_place),
        cmocka_unit_test(a_per_tensor_scale_comes_from_the_last_task_too),
        cmocka_unit_test(empty_rows_take_no_time_however_many),
        cmocka_unit_test(kernels_reach_past_4_gib),
        cmocka_unit_test(indices_reach_past_4_gib),
        cmocka_unit_test(spans_cover_a_grid_past_4_gib),
    };
    return cmocka_run_group_tests(tests, start_pool, stop_pool);
}
