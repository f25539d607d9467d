/* The cases of memory, transfers and views. Each script takes its layout from the case's output. */
#include <string.h>

#include "client/devctl/conformance/steps.h"

static dev_layout_t layout_of(const ctl_test_t *test)
{
    return test->entry->op.out.layout;
}

static void round_trip(ctl_test_t *test)
{
    ctl_mirror_t tensor = ctl_test_random(test, layout_of(test));
    ctl_test_expect(test, &tensor, "what was written");
}

/* Odd ranges: inside an element, over the border between elements and scales, and at each end. */
static void move_parts(ctl_test_t *test)
{
    dev_layout_t layout = layout_of(test);
    size_t size = dev_layout_bytes(&layout),
           border = DEV_MIN(dev_layout_data_bytes(&layout), size - 9);
    const struct {
        size_t offset, size;
    } parts[] = {{0, 1}, {3, 61}, {size / 3, size / 2}, {border - 5, 11}, {size - 1, 1}, {size, 0}};
    ctl_mirror_t tensor = ctl_test_random(test, layout);
    dev_operand_t fresh = ctl_test_host(test, layout);
    dev_operand_t found = ctl_test_host(test, layout);
    for (size_t i = 0; i < DEV_COUNT(parts); i++) {
        size_t offset = parts[i].offset, bytes = parts[i].size;
        dev_operand_randomize(&fresh, &test->random);
        memcpy((char *)tensor.host.data + offset, fresh.data, bytes);
        ctl_must(test, dev_tensor_write(test->session, tensor.tensor, offset, fresh.data, bytes));
        ctl_must(test, dev_tensor_read(test->session, tensor.tensor, offset, found.data, bytes));
        ctl_expect_bytes(test, found.data, fresh.data, bytes, "a part that was written");
    }
    ctl_test_expect(test, &tensor, "the whole, after parts were written");
}

/* Each read must see the write before it, and not the one after. */
static void move_queued(ctl_test_t *test)
{
    dev_operand_t sent[3], found[3];
    dev_layout_t layout = layout_of(test);
    size_t size = dev_layout_bytes(&layout);
    ctl_mirror_t tensor = ctl_test_zeros(test, layout);
    for (size_t i = 0; i < DEV_COUNT(sent); i++) {
        sent[i] = ctl_test_host(test, layout);
        found[i] = ctl_test_host(test, layout);
        dev_operand_randomize(&sent[i], &test->random);
    }
    for (size_t i = 0; i < DEV_COUNT(sent); i++) {
        ctl_must(test,
                 dev_tensor_write_queued(test->session, tensor.tensor, 0, sent[i].data, size));
        ctl_must(test,
                 dev_tensor_read_queued(test->session, tensor.tensor, 0, found[i].data, size));
    }
    ctl_must(test, dev_session_wait(test->session));
    for (size_t i = 0; i < DEV_COUNT(sent); i++)
        ctl_expect_bytes(test, found[i].data, sent[i].data, size, "a queued read");
}

/* A pool is likely to hand out again what was just dirtied and freed. */
static void start_as_zeros(ctl_test_t *test)
{
    for (int round = 0; round < 3; round++) {
        ctl_mirror_t tensor = ctl_test_zeros(test, layout_of(test));
        ctl_test_expect(test, &tensor, "a new tensor");
        memset(tensor.host.data, 0x5A, dev_layout_bytes(&tensor.host.layout));
        ctl_test_write(test, tensor.tensor, &tensor.host);
        ctl_must(test, dev_tensor_free(test->session, &tensor.tensor));
    }
}

static void keep_apart(ctl_test_t *test)
{
    ctl_mirror_t tensors[32];
    dev_layout_t layout = layout_of(test);
    for (size_t i = 0; i < DEV_COUNT(tensors); i++) {
        layout.shape[0] = 1 + dev_random_below(&test->random, layout_of(test).shape[0]);
        tensors[i] = ctl_test_random(test, layout);
        if (i % 3 == 2)
            ctl_must(test, dev_tensor_free(test->session, &tensors[i - 1].tensor));
    }
    for (size_t i = 0; i < DEV_COUNT(tensors); i++)
        if (tensors[i].tensor.id)
            ctl_test_expect(test, &tensors[i], "one of many tensors");
}

static void view_rows(ctl_test_t *test)
{
    ctl_mirror_t base = ctl_test_random(test, layout_of(test));
    ctl_mirror_t view = ctl_test_rows(test, &base, 1, 5);
    ctl_test_expect(test, &view, "a view");
    ctl_mirror_t inner = ctl_test_rows(test, &view, 2, 2);
    dev_operand_randomize(&inner.host, &test->random);
    ctl_test_write(test, inner.tensor, &inner.host);
    ctl_copy_rows(&base.host, 3, &inner.host, 0, 2);
    ctl_test_expect(test, &base, "the base, after a write to a view of a view");
    ctl_must(test, dev_tensor_free(test->session, &base.tensor));
    base = ctl_test_random(test, layout_of(test));
    ctl_test_expect(test, &inner, "a view whose base was freed");
}

static void copy_within(ctl_test_t *test)
{
    ctl_mirror_t base = ctl_test_random(test, layout_of(test));
    ctl_mirror_t from = ctl_test_rows(test, &base, 0, 3);
    ctl_mirror_t to = ctl_test_rows(test, &base, 3, 3);
    ctl_must(test, dev_copy(test->session, from.tensor, to.tensor));
    ctl_copy_rows(&base.host, 3, &from.host, 0, 3);
    ctl_test_expect(test, &base, "a tensor, after a copy between its rows");
}

static void view_parts(ctl_test_t *test)
{
    dev_tensor_t elements, scales;
    dev_layout_t layout = layout_of(test);
    ctl_mirror_t whole = ctl_test_zeros(test, layout);
    dev_operand_randomize(&whole.host, &test->random);
    ctl_must(test, dev_tensor_view_elements(test->session, whole.tensor, &elements));
    ctl_must(test, dev_tensor_view_scales(test->session, whole.tensor, &scales));
    ctl_must(test, dev_tensor_write(test->session, scales, 0, whole.host.scales,
                                    dev_layout_scale_bytes(&layout)));
    ctl_must(test, dev_tensor_write(test->session, elements, 0, whole.host.data,
                                    dev_layout_data_bytes(&layout)));
    ctl_test_expect(test, &whole, "a tensor written through its two parts");
}

#define BYTES   DEV_TYPE(DEV_UINT8)
#define TYPICAL (DEV_TYPE(DEV_BF16) | DEV_TYPE(DEV_QINT8) | DEV_TYPE(DEV_MXFP4))

const ctl_script_t ctl_memory_scripts[] = {
    {"transfer", "round_trip", round_trip, DEV_ALL_TYPES, 7, 67},
    {"transfer", "one_byte", round_trip, BYTES, 1, 1},
    {"transfer", "empty", round_trip, TYPICAL, 0, 67},
    {"transfer", "large", round_trip, BYTES, 1031, 9001},
    {"transfer", "parts", move_parts, TYPICAL, 7, 67},
    {"transfer", "large_parts", move_parts, DEV_TYPE(DEV_MXFP8), 1031, 2503},
    {"transfer", "queued", move_queued, TYPICAL, 7, 67},
    {"transfer", "large_queued", move_queued, BYTES, 1031, 1301},
    {"memory", "zeroed", start_as_zeros, TYPICAL, 7, 67},
    {"memory", "zeroed_byte", start_as_zeros, BYTES, 1, 1},
    {"memory", "zeroed_large", start_as_zeros, BYTES, 1031, 2503},
    {"memory", "many_tensors", keep_apart, BYTES, 300, 67},
    {"view", "rows", view_rows, DEV_ALL_TYPES, 7, 67},
    {"view", "copy_within", copy_within, TYPICAL, 7, 67},
    {"view", "elements_and_scales", view_parts, DEV_QUANTIZED_TYPES, 7, 67},
    {0},
};
