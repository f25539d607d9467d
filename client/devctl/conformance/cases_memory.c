/* The cases of memory, transfers and views. Each script takes its layout from the case's output. */
#include <string.h>

#include "client/devctl/conformance/steps.h"

static dev_layout_t layout_of(const ctl_test_t *test)
{
    return test->entry->op.out.layout;
}

static dev_status_t round_trip(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t tensor;
    DEV_TRY(ctl_test_random(test, layout_of(test), &tensor, err));
    return ctl_test_expect(test, &tensor, "what was written", err);
}

/* Odd ranges: inside an element, over the border between elements and scales, and at each end. */
static dev_status_t move_parts(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t tensor;
    dev_operand_t fresh, found;
    dev_layout_t layout = layout_of(test);
    size_t size = dev_layout_bytes(&layout),
           border = DEV_MIN(dev_layout_data_bytes(&layout), size - 9);
    const struct {
        size_t offset, size;
    } parts[] = {{0, 1}, {3, 61}, {size / 3, size / 2}, {border - 5, 11}, {size - 1, 1}, {size, 0}};
    DEV_TRY(ctl_test_random(test, layout, &tensor, err));
    DEV_TRY(ctl_test_host(test, layout, &fresh, err));
    DEV_TRY(ctl_test_host(test, layout, &found, err));
    for (size_t i = 0; i < DEV_COUNT(parts); i++) {
        size_t offset = parts[i].offset, bytes = parts[i].size;
        dev_operand_randomize(&fresh, &test->random);
        memcpy((char *)tensor.host.data + offset, fresh.data, bytes);
        CTL_TRY(dev_tensor_write(test->session, tensor.tensor, offset, fresh.data, bytes), err);
        CTL_TRY(dev_tensor_read(test->session, tensor.tensor, offset, found.data, bytes), err);
        DEV_TRY(ctl_expect_bytes(found.data, fresh.data, bytes, "a part that was written", err));
    }
    return ctl_test_expect(test, &tensor, "the whole, after parts were written", err);
}

/* Each read must see the write before it, and not the one after. */
static dev_status_t move_queued(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t tensor;
    dev_operand_t sent[3], found[3];
    dev_layout_t layout = layout_of(test);
    size_t size = dev_layout_bytes(&layout);
    DEV_TRY(ctl_test_zeros(test, layout, &tensor, err));
    for (size_t i = 0; i < DEV_COUNT(sent); i++) {
        DEV_TRY(ctl_test_host(test, layout, &sent[i], err));
        DEV_TRY(ctl_test_host(test, layout, &found[i], err));
        dev_operand_randomize(&sent[i], &test->random);
    }
    for (size_t i = 0; i < DEV_COUNT(sent); i++) {
        CTL_TRY(dev_tensor_write_queued(test->session, tensor.tensor, 0, sent[i].data, size), err);
        CTL_TRY(dev_tensor_read_queued(test->session, tensor.tensor, 0, found[i].data, size), err);
    }
    CTL_TRY(dev_session_wait(test->session), err);
    for (size_t i = 0; i < DEV_COUNT(sent); i++)
        DEV_TRY(ctl_expect_bytes(found[i].data, sent[i].data, size, "a queued read", err));
    return DEV_OK;
}

/* A pool is likely to hand out again what was just dirtied and freed. */
static dev_status_t start_as_zeros(ctl_test_t *test, dev_error_t *err)
{
    for (int round = 0; round < 3; round++) {
        ctl_mirror_t tensor;
        DEV_TRY(ctl_test_zeros(test, layout_of(test), &tensor, err));
        DEV_TRY(ctl_test_expect(test, &tensor, "a new tensor", err));
        memset(tensor.host.data, 0x5A, dev_layout_bytes(&tensor.host.layout));
        DEV_TRY(ctl_remote_write(test->session, tensor.tensor, &tensor.host, err));
        CTL_TRY(dev_tensor_free(test->session, &tensor.tensor), err);
    }
    return DEV_OK;
}

static dev_status_t keep_apart(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t tensors[32];
    dev_layout_t layout = layout_of(test);
    for (size_t i = 0; i < DEV_COUNT(tensors); i++) {
        layout.shape[0] = 1 + dev_random_below(&test->random, layout_of(test).shape[0]);
        DEV_TRY(ctl_test_random(test, layout, &tensors[i], err));
        if (i % 3 == 2)
            CTL_TRY(dev_tensor_free(test->session, &tensors[i - 1].tensor), err);
    }
    for (size_t i = 0; i < DEV_COUNT(tensors); i++)
        if (tensors[i].tensor.id)
            DEV_TRY(ctl_test_expect(test, &tensors[i], "one of many tensors", err));
    return DEV_OK;
}

static dev_status_t view_rows(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t base, view, inner;
    DEV_TRY(ctl_test_random(test, layout_of(test), &base, err));
    DEV_TRY(ctl_test_rows(test, &base, 1, 5, &view, err));
    DEV_TRY(ctl_test_expect(test, &view, "a view", err));
    DEV_TRY(ctl_test_rows(test, &view, 2, 2, &inner, err));
    dev_operand_randomize(&inner.host, &test->random);
    DEV_TRY(ctl_remote_write(test->session, inner.tensor, &inner.host, err));
    ctl_copy_rows(&base.host, 3, &inner.host, 0, 2);
    DEV_TRY(ctl_test_expect(test, &base, "the base, after a write to a view of a view", err));
    CTL_TRY(dev_tensor_free(test->session, &base.tensor), err);
    DEV_TRY(ctl_test_random(test, layout_of(test), &base, err));
    return ctl_test_expect(test, &inner, "a view whose base was freed", err);
}

static dev_status_t copy_within(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t base, from, to;
    DEV_TRY(ctl_test_random(test, layout_of(test), &base, err));
    DEV_TRY(ctl_test_rows(test, &base, 0, 3, &from, err));
    DEV_TRY(ctl_test_rows(test, &base, 3, 3, &to, err));
    CTL_TRY(dev_copy(test->session, from.tensor, to.tensor), err);
    ctl_copy_rows(&base.host, 3, &from.host, 0, 3);
    return ctl_test_expect(test, &base, "a tensor, after a copy between its rows", err);
}

static dev_status_t view_parts(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t whole;
    dev_tensor_t elements, scales;
    dev_layout_t layout = layout_of(test);
    DEV_TRY(ctl_test_zeros(test, layout, &whole, err));
    dev_operand_randomize(&whole.host, &test->random);
    CTL_TRY(dev_tensor_view_elements(test->session, whole.tensor, &elements), err);
    CTL_TRY(dev_tensor_view_scales(test->session, whole.tensor, &scales), err);
    CTL_TRY(dev_tensor_write(test->session, scales, 0, whole.host.scales,
                             dev_layout_scale_bytes(&layout)),
            err);
    CTL_TRY(dev_tensor_write(test->session, elements, 0, whole.host.data,
                             dev_layout_data_bytes(&layout)),
            err);
    return ctl_test_expect(test, &whole, "a tensor written through its two parts", err);
}

#define EVERY_TYPE (~0U)
#define QUANTIZED  (~0U << DEV_QINT8)
#define BYTES      CTL_DTYPE(DEV_UINT8)
#define TYPICAL    (CTL_DTYPE(DEV_BF16) | CTL_DTYPE(DEV_QINT8) | CTL_DTYPE(DEV_MXFP4))

static const struct {
    const char *family, *name;
    dev_status_t (*script)(ctl_test_t *test, dev_error_t *err);
    unsigned types;
    int64_t rows, columns;
} scripts[] = {
    {"transfer", "round_trip", round_trip, EVERY_TYPE, 7, 67},
    {"transfer", "one_byte", round_trip, BYTES, 1, 1},
    {"transfer", "empty", round_trip, TYPICAL, 0, 67},
    {"transfer", "large", round_trip, BYTES, 1031, 9001},
    {"transfer", "parts", move_parts, TYPICAL, 7, 67},
    {"transfer", "large_parts", move_parts, CTL_DTYPE(DEV_MXFP8), 1031, 2503},
    {"transfer", "queued", move_queued, TYPICAL, 7, 67},
    {"transfer", "large_queued", move_queued, BYTES, 1031, 1301},
    {"memory", "zeroed", start_as_zeros, TYPICAL, 7, 67},
    {"memory", "zeroed_byte", start_as_zeros, BYTES, 1, 1},
    {"memory", "zeroed_large", start_as_zeros, BYTES, 1031, 2503},
    {"memory", "many_tensors", keep_apart, BYTES, 300, 67},
    {"view", "rows", view_rows, EVERY_TYPE, 7, 67},
    {"view", "copy_within", copy_within, TYPICAL, 7, 67},
    {"view", "elements_and_scales", view_parts, QUANTIZED, 7, 67},
};

void ctl_add_memory_cases(ctl_suite_t *suite)
{
    for (size_t i = 0; i < DEV_COUNT(scripts); i++) {
        CTL_FOR_EACH_DTYPE (type) {
            ctl_test_case_t entry = {
                .family = scripts[i].family,
                .op.out.layout = ctl_matrix(type, scripts[i].rows, scripts[i].columns),
                .script = scripts[i].script,
            };
            if (scripts[i].types & CTL_DTYPE(type))
                ctl_suite_add(suite, entry, dev_dtype_name(type), scripts[i].name);
        }
    }
}
