/* The cases of errors: calls that are refused, and failures on the device that follow the data. Bad
 * counts and indices are with their ops. */
#include "client/devctl/conformance/steps.h"

enum { ROWS = 4, COLUMNS = 32 };

#define MATRIX(type, rows, columns)                                                                \
    {                                                                                              \
        .layout = { DEV_##type, 2, {rows, columns} }                                               \
    }

static const struct {
    const char *name;
    dev_status_t status;
    dev_op_t op;
} refusals[] = {
    {"k_differs",
     DEV_ERR_SHAPE,
     {DEV_OP_MATMUL, .out = MATRIX(F32, 2, 5), .in = {MATRIX(F32, 2, 3), MATRIX(F32, 4, 5)}}},
    {"wrong_output_shape",
     DEV_ERR_SHAPE,
     {DEV_OP_MATMUL, .out = MATRIX(F32, 5, 2), .in = {MATRIX(F32, 2, 3), MATRIX(F32, 3, 5)}}},
    {"wrong_bias_shape",
     DEV_ERR_SHAPE,
     {DEV_OP_MATMUL, .out = MATRIX(F32, 2, 5),
      .in = {MATRIX(F32, 2, 3), MATRIX(F32, 3, 5), MATRIX(F32, 2, 5)}}},
    {"mixed_floats",
     DEV_ERR_TYPE,
     {DEV_OP_MATMUL, .out = MATRIX(F32, 2, 5), .in = {MATRIX(F16, 2, 3), MATRIX(BF16, 3, 5)}}},
    {"scales_not_along_k",
     DEV_ERR_INVALID,
     {DEV_OP_MATMUL, .out = MATRIX(F32, 2, 32),
      .in = {MATRIX(MXFP4, 2, 32), MATRIX(MXFP4, 32, 32)}}},
    {"copy_between_types",
     DEV_ERR_TYPE,
     {DEV_OP_COPY, .out = MATRIX(F16, 2, 3), .in = {MATRIX(BF16, 2, 3)}}},
    {"cast_to_quantized",
     DEV_ERR_TYPE,
     {DEV_OP_CAST, .out = MATRIX(QINT8, 2, 3), .in = {MATRIX(F32, 2, 3)}}},
    {"no_broadcast",
     DEV_ERR_SHAPE,
     {DEV_OP_BINARY, .out = MATRIX(F32, 2, 3), .in = {MATRIX(F32, 2, 3), MATRIX(F32, 2, 2)}}},
    {"mixed_integers",
     DEV_ERR_TYPE,
     {DEV_OP_BINARY, .out = MATRIX(INT64, 2, 3), .in = {MATRIX(INT64, 2, 3), MATRIX(INT32, 2, 3)}}},
    {"exp_of_integers",
     DEV_ERR_TYPE,
     {DEV_OP_UNARY, .out = MATRIX(INT32, 2, 3), .in = {MATRIX(INT32, 2, 3)},
      .params = {{DEV_UNARY_EXP}}}},
    {"fractional_step",
     DEV_ERR_RANGE,
     {DEV_OP_ARANGE, .out = MATRIX(INT32, 2, 3), .params[1].real = 0.5}},
    {"quantize_to_float",
     DEV_ERR_TYPE,
     {DEV_OP_QUANTIZE, .out = MATRIX(F16, 2, 32), .in = {MATRIX(F32, 2, 32)}}},
    {"fill_out_of_range",
     DEV_ERR_RANGE,
     {DEV_OP_FILL, .out = MATRIX(INT8, 2, 3), .params[0].real = 128}},
    {"odd_gate",
     DEV_ERR_SHAPE,
     {DEV_OP_ACTIVATE, .out = MATRIX(F32, 2, 2), .in = {MATRIX(F32, 2, 5)},
      .params = {{DEV_SILU}, {DEV_GATE_SPLIT}}}},
};

static ctl_mirror_t make(ctl_test_t *test)
{
    return ctl_test_random(test, ctl_matrix(DEV_F32, ROWS, COLUMNS));
}

static void read_fails(ctl_test_t *test, const ctl_mirror_t *mirror, dev_status_t wanted,
                       const char *what)
{
    char byte;
    ctl_expect_status(test, dev_tensor_read(test->session, mirror->tensor, 0, &byte, 1), wanted,
                      what);
}

/* Queues an op into `out` that only the device can find fault with. */
static void queue_failure(ctl_test_t *test, const ctl_mirror_t *out)
{
    ctl_mirror_t source = make(test);
    ctl_mirror_t indices =
        ctl_test_zeros(test, (dev_layout_t){DEV_INT32, 1, {out->host.layout.shape[0]}});
    dev_operand_set(&indices.host, 0, 0, ROWS);
    ctl_test_write(test, indices.tensor, &indices.host);
    ctl_must(test, dev_gather_rows(test->session, source.tensor, indices.tensor, out->tensor));
}

static void follows_the_data(ctl_test_t *test)
{
    ctl_mirror_t failed = make(test);
    ctl_mirror_t dependent = make(test);
    ctl_mirror_t good = make(test);
    ctl_mirror_t copy = make(test);
    queue_failure(test, &failed);
    ctl_must(test, dev_copy(test->session, failed.tensor, dependent.tensor));
    ctl_must(test, dev_copy(test->session, good.tensor, copy.tensor));
    read_fails(test, &dependent, DEV_ERR_RANGE, "reading a copy of a failed result");
    copy.host = good.host;
    ctl_test_expect(test, &copy, "an op beside a failed one");
}

static void ends_when_overwritten(ctl_test_t *test)
{
    ctl_mirror_t tensor = make(test);
    ctl_mirror_t source = make(test);
    queue_failure(test, &tensor);
    ctl_must(test, dev_tensor_write(test->session, tensor.tensor, 0, tensor.host.data, 4));
    read_fails(test, &tensor, DEV_ERR_RANGE, "reading a partly mended result");
    ctl_test_write(test, tensor.tensor, &tensor.host);
    ctl_test_expect(test, &tensor, "a failed result, after a write");
    queue_failure(test, &tensor);
    ctl_must(test, dev_copy(test->session, source.tensor, tensor.tensor));
    tensor.host = source.host;
    ctl_test_expect(test, &tensor, "a failed result, after a copy");
}

static void stays_in_its_rows(ctl_test_t *test)
{
    ctl_mirror_t base = make(test);
    ctl_mirror_t top = ctl_test_rows(test, &base, 0, ROWS / 2);
    ctl_mirror_t bottom = ctl_test_rows(test, &base, ROWS / 2, ROWS / 2);
    queue_failure(test, &top);
    read_fails(test, &base, DEV_ERR_RANGE, "reading the base of a failed view");
    ctl_test_expect(test, &bottom, "the rows beside a failed view");
}

static void is_reported_once(ctl_test_t *test)
{
    ctl_mirror_t tensor = make(test);
    queue_failure(test, &tensor);
    ctl_expect_status(test, dev_session_wait(test->session), DEV_ERR_RANGE, "a wait");
    ctl_expect_status(test, dev_session_wait(test->session), DEV_OK, "the next wait");
    read_fails(test, &tensor, DEV_ERR_RANGE, "reading a reported failure");
}

static void out_of_memory(ctl_test_t *test)
{
    ctl_mirror_t huge;
    dev_layout_t layout = {DEV_F32, 1, {DEV_MAX_ELEMENTS}};
    ctl_must(test, dev_tensor_create(test->session, &layout, &huge.tensor));
    read_fails(test, &huge, DEV_ERR_NO_MEMORY, "reading a tensor of 1 PiB");
}

static void out_of_range(ctl_test_t *test)
{
    dev_tensor_t view;
    char bytes[2] = {0};
    ctl_mirror_t tensor = make(test);
    size_t last = dev_layout_bytes(&tensor.host.layout) - 1;
    ctl_expect_status(test, dev_tensor_write(test->session, tensor.tensor, last, bytes, 2),
                      DEV_ERR_RANGE, "a write past the end");
    ctl_expect_status(test, dev_tensor_read(test->session, tensor.tensor, SIZE_MAX, bytes, 2),
                      DEV_ERR_RANGE, "a read whose end overflows");
    ctl_expect_status(test, dev_tensor_view_rows(test->session, tensor.tensor, 1, ROWS, &view),
                      DEV_ERR_RANGE, "a view past the end");
    ctl_test_expect(test, &tensor, "a tensor, after refused calls");
}

static void overlap(ctl_test_t *test)
{
    ctl_mirror_t base = make(test);
    ctl_mirror_t from = ctl_test_rows(test, &base, 0, ROWS - 1);
    ctl_mirror_t to = ctl_test_rows(test, &base, 1, ROWS - 1);
    ctl_expect_status(test, dev_copy(test->session, from.tensor, to.tensor), DEV_ERR_INVALID,
                      "a copy onto its own input");
}

static void freed_handle(ctl_test_t *test)
{
    ctl_mirror_t freed = make(test);
    ctl_must(test, dev_tensor_free(test->session, &(dev_tensor_t){freed.tensor.id}));
    make(test); /* likely to reuse what was freed */
    read_fails(test, &freed, DEV_ERR_HANDLE, "reading a freed tensor");
}

const ctl_script_t ctl_error_scripts[] = {
    {"error", "follows_the_data", follows_the_data, .types = DEV_TYPE(DEV_F32)},
    {"error", "ends_when_overwritten", ends_when_overwritten, .types = DEV_TYPE(DEV_F32)},
    {"error", "stays_in_its_rows", stays_in_its_rows, .types = DEV_TYPE(DEV_F32)},
    {"error", "is_reported_once", is_reported_once, .types = DEV_TYPE(DEV_F32)},
    {"error", "out_of_memory", out_of_memory, .types = DEV_TYPE(DEV_F32)},
    {"error", "out_of_range", out_of_range, .types = DEV_TYPE(DEV_F32)},
    {"error", "overlap", overlap, .types = DEV_TYPE(DEV_F32)},
    {"error", "freed_handle", freed_handle, .types = DEV_TYPE(DEV_F32)},
    {0},
};

void ctl_add_refusal_cases(ctl_suite_t *suite)
{
    for (size_t i = 0; i < DEV_COUNT(refusals); i++) {
        ctl_test_case_t entry = {
            .family = "error", .op = refusals[i].op, .refusal = refusals[i].status};
        ctl_suite_add(suite, entry, "refused", refusals[i].name);
    }
}
