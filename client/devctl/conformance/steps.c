#include "client/devctl/conformance/steps.h"

#include <string.h>

#include "kernels/reference/judge.h"
#include "kernels/reference/verify.h"
#include "proto/base/clock.h"

/* ---- Steps ----------------------------------------------------------------------------------- */

static dev_status_t own(ctl_test_t *test, dev_layout_t layout, ctl_mirror_t **out_owned,
                        dev_error_t *err)
{
    if (test->owned_count == CTL_MAX_TEST_TENSORS)
        return dev_fail(err, DEV_ERR_LIMIT, "a case may make %d tensors", CTL_MAX_TEST_TENSORS);
    *out_owned = &test->owned[test->owned_count++];
    **out_owned = (ctl_mirror_t){.tensor = {0}};
    return dev_operand_alloc(&layout, &(*out_owned)->host, err);
}

dev_status_t ctl_test_host(ctl_test_t *test, dev_layout_t layout, dev_operand_t *out_host,
                           dev_error_t *err)
{
    ctl_mirror_t *owned;
    DEV_TRY(own(test, layout, &owned, err));
    *out_host = owned->host;
    return DEV_OK;
}

dev_status_t ctl_test_zeros(ctl_test_t *test, dev_layout_t layout, ctl_mirror_t *out_mirror,
                            dev_error_t *err)
{
    ctl_mirror_t *owned;
    DEV_TRY(own(test, layout, &owned, err));
    CTL_TRY(dev_tensor_create(test->session, &layout, &owned->tensor), err);
    *out_mirror = *owned;
    return DEV_OK;
}

dev_status_t ctl_test_random(ctl_test_t *test, dev_layout_t layout, ctl_mirror_t *out_mirror,
                             dev_error_t *err)
{
    DEV_TRY(ctl_test_zeros(test, layout, out_mirror, err));
    dev_operand_randomize(&out_mirror->host, &test->random);
    return ctl_remote_write(test->session, out_mirror->tensor, &out_mirror->host, err);
}

void ctl_copy_rows(const dev_operand_t *to, int64_t to_row, const dev_operand_t *from,
                   int64_t from_row, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        dev_operand_copy_row(from, from_row + i, to, to_row + i);
}

dev_status_t ctl_test_rows(ctl_test_t *test, const ctl_mirror_t *base, int64_t first, int64_t count,
                           ctl_mirror_t *out_view, dev_error_t *err)
{
    ctl_mirror_t *owned;
    const dev_layout_t *layout = &base->host.layout;
    DEV_TRY(own(test, ctl_matrix(layout->dtype, count, layout->shape[1]), &owned, err));
    CTL_TRY(dev_tensor_view_rows(test->session, base->tensor, first, count, &owned->tensor), err);
    ctl_copy_rows(&owned->host, 0, &base->host, first, count);
    *out_view = *owned;
    return DEV_OK;
}

dev_status_t ctl_expect_bytes(const void *found, const void *expected, size_t size,
                              const char *what, dev_error_t *err)
{
    const uint8_t *a = found, *b = expected;
    for (size_t at = 0; at < size; at++)
        if (a[at] != b[at])
            return dev_fail(err, CTL_ERR_WRONG, "%s: byte %zu of %zu is 0x%02x, not 0x%02x", what,
                            at, size, a[at], b[at]);
    return DEV_OK;
}

dev_status_t ctl_test_expect(ctl_test_t *test, const ctl_mirror_t *mirror, const char *what,
                             dev_error_t *err)
{
    dev_operand_t found;
    size_t size = dev_layout_bytes(&mirror->host.layout);
    DEV_TRY(dev_operand_alloc(&mirror->host.layout, &found, err));
    memset(found.data, 0xA5, size);
    dev_status_t status = ctl_remote_read(test->session, mirror->tensor, &found, err);
    if (status == DEV_OK)
        status = ctl_expect_bytes(found.data, mirror->host.data, size, what, err);
    dev_operand_free(&found);
    return status;
}

static ctl_outcome_t outcome_of(dev_status_t status)
{
    switch (status) {
    case DEV_OK:
        return CTL_PASSED;
    case DEV_ERR_UNSUPPORTED:
        return CTL_UNSUPPORTED;
    case DEV_ERR_TIMEOUT:
        return CTL_TIMED_OUT;
    case DEV_ERR_DEVICE_LOST:
    case DEV_ERR_SESSION_LOST:
    case DEV_ERR_UNREACHABLE:
        return CTL_CRASHED;
    default:
        return CTL_FAILED;
    }
}

dev_status_t ctl_expect_status(dev_status_t found, dev_status_t wanted, const char *what,
                               dev_error_t *err)
{
    if (found == wanted)
        return DEV_OK;
    if (found == DEV_OK)
        return dev_fail(err, CTL_ERR_WRONG, "%s succeeded, but must fail with \"%s\"", what,
                        dev_status_name(wanted));
    if (outcome_of(found) != CTL_FAILED)
        return ctl_call(found, err);
    return dev_fail(err, CTL_ERR_WRONG, "%s must give \"%s\", but gave \"%s\": %s", what,
                    dev_status_name(wanted), dev_status_name(found), dev_last_error());
}

dev_status_t ctl_test_compare(ctl_test_t *test, const dev_op_t *before, const dev_op_t *after,
                              dev_error_t *err)
{
    dev_verdict_t verdict;
    ctl_result_t *result = test->result;
    DEV_TRY(dev_verify_change(before, after, &verdict, err));
    if (verdict.worst > result->worst_error && verdict.worst_at >= 0) {
        dev_text_t where = dev_element_text(&after->out.layout, verdict.worst_at);
        result->worst_error = verdict.worst;
        dev_text_copy(result->worst_at, sizeof result->worst_at, where.text, strlen(where.text));
    }
    return verdict.passed ? DEV_OK : dev_fail(err, CTL_ERR_WRONG, "%s", verdict.text.text);
}

dev_status_t ctl_test_verify(ctl_test_t *test, const dev_op_t *op, dev_tensor_t out,
                             dev_error_t *err)
{
    DEV_TRY(ctl_remote_read(test->session, out, &op->out, err));
    return ctl_test_compare(test, op, op, err);
}

dev_status_t ctl_test_verify_linear(ctl_test_t *test, const dev_operand_t *x,
                                    const dev_operand_t *weights, const ctl_mirror_t *y,
                                    dev_error_t *err)
{
    dev_op_t op = {DEV_OP_MATMUL, .out = y->host, .in = {*x, *weights},
                   .params = {{false}, {true}}};
    DEV_TRY(dev_op_check(&op, err));
    return ctl_test_verify(test, &op, y->tensor, err);
}

/* ---- The run --------------------------------------------------------------------------------- */

/* The least that uses memory, both transfers and the compute stream. */
static dev_status_t check_device(ctl_test_t *test, dev_error_t *err)
{
    ctl_mirror_t source, copy;
    dev_layout_t layout = {DEV_F32, 1, {64}};
    dev_status_t earlier = dev_session_wait(test->session);
    if (outcome_of(earlier) > CTL_FAILED)
        return ctl_call(earlier, err);
    DEV_TRY(ctl_test_random(test, layout, &source, err));
    DEV_TRY(ctl_test_zeros(test, layout, &copy, err));
    CTL_TRY(dev_copy(test->session, source.tensor, copy.tensor), err);
    copy.host = source.host;
    return ctl_test_expect(test, &copy, "a plain copy", err);
}

/* A hang is a hang, whether the case's limit or the daemon's ends it. */
static ctl_outcome_t diagnose(dev_status_t status, const dev_error_t *err)
{
    bool hung = status == DEV_ERR_DEVICE_LOST && strstr(err->message, "--op-timeout");
    return hung ? CTL_TIMED_OUT : outcome_of(status);
}

static void record(ctl_result_t *result, dev_status_t status, const dev_error_t *err)
{
    result->outcome = diagnose(status, err);
    result->harmful = result->outcome > CTL_FAILED;
    if (status != DEV_OK)
        ctl_result_note(result, "%s", err->message);
}

static void check_afterwards(ctl_test_t *test, int64_t deadline_ns)
{
    dev_error_t err;
    ctl_result_t *result = test->result;
    dev_session_set_timeout(test->session, (uint32_t)DEV_MAX(dev_ms_until(deadline_ns), 1));
    /* Freeing can do harm too. The case may have freed some already, which is refused at once. */
    for (size_t i = 0; i < test->owned_count; i++)
        dev_tensor_free(test->session, &test->owned[i].tensor);
    ctl_outcome_t health = diagnose(check_device(test, &err), &err);
    if (!ctl_outcome_is_bad(health))
        return;
    ctl_result_note(result, "%s left the device broken: %s",
                    result->outcome == CTL_PASSED ? "its result was right, but it" : "it also",
                    err.message);
    result->outcome = DEV_MAX(health, CTL_CRASHED);
    result->harmful = true;
}

/* FNV-1a, so that a case's data depends on no other case. */
static uint64_t hash(const char *name)
{
    uint64_t value = 0xCBF29CE484222325;
    for (; *name; name++)
        value = (value ^ (uint8_t)*name) * 0x100000001B3;
    return value;
}

ctl_result_t ctl_test_run(const ctl_test_case_t *entry, const dev_connect_options_t *options,
                          uint64_t seed)
{
    dev_error_t err;
    ctl_result_t result = {.outcome = CTL_NOT_RUN};
    ctl_test_t test = {entry, options, .random = {seed ^ hash(entry ? entry->name : "")}, &result};
    int64_t deadline_ns = dev_now_ns() + options->timeout_ms * DEV_MS;
    dev_status_t status = ctl_call(dev_session_open(options, &test.session), &err);
    if (status == DEV_OK)
        status = (!entry ? check_device : entry->script ? entry->script : ctl_test_op)(&test, &err);
    record(&result, status, &err);
    result.refused = !test.session;
    if (entry && test.session && !result.harmful)
        check_afterwards(&test, deadline_ns);
    dev_session_close(&test.session); /* first, since a queued transfer may borrow host memory */
    for (size_t i = 0; i < test.owned_count; i++)
        dev_operand_free(&test.owned[i].host);
    return result;
}
