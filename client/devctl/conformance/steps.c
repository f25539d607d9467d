#include "client/devctl/conformance/steps.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernels/reference/judge.h"
#include "kernels/reference/verify.h"
#include "proto/base/clock.h"

/* ---- Steps ----------------------------------------------------------------------------------- */

void ctl_step(ctl_test_t *test, dev_status_t status)
{
    if (status != DEV_OK)
        longjmp(test->on_failure, 1);
}

void ctl_must(ctl_test_t *test, dev_status_t status)
{
    ctl_step(test, ctl_call(status, &test->err));
}

void ctl_test_fail(ctl_test_t *test, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(test->err.message, sizeof test->err.message, format, arguments);
    va_end(arguments);
    test->err.status = CTL_ERR_WRONG;
    longjmp(test->on_failure, 1);
}

dev_operand_t ctl_test_host(ctl_test_t *test, dev_layout_t layout)
{
    dev_operand_t host;
    ctl_step(test, dev_operand_alloc(&layout, &host, &test->err));
    return host;
}

static ctl_mirror_t keep(ctl_test_t *test, dev_tensor_t tensor, dev_layout_t layout)
{
    if (test->tensor_count == CTL_MAX_TEST_TENSORS)
        ctl_test_fail(test, "a case may make %d tensors", CTL_MAX_TEST_TENSORS);
    test->tensors[test->tensor_count++] = tensor;
    return (ctl_mirror_t){tensor, ctl_test_host(test, layout)};
}

ctl_mirror_t ctl_test_zeros(ctl_test_t *test, dev_layout_t layout)
{
    dev_tensor_t tensor;
    ctl_must(test, dev_tensor_create(test->session, &layout, &tensor));
    return keep(test, tensor, layout);
}

ctl_mirror_t ctl_test_random(ctl_test_t *test, dev_layout_t layout)
{
    ctl_mirror_t mirror = ctl_test_zeros(test, layout);
    dev_operand_randomize(&mirror.host, &test->random);
    ctl_test_write(test, mirror.tensor, &mirror.host);
    return mirror;
}

void ctl_copy_rows(const dev_operand_t *to, int64_t to_row, const dev_operand_t *from,
                   int64_t from_row, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        dev_operand_copy_row(from, from_row + i, to, to_row + i);
}

ctl_mirror_t ctl_test_rows(ctl_test_t *test, const ctl_mirror_t *base, int64_t first, int64_t count)
{
    dev_tensor_t tensor;
    const dev_layout_t *layout = &base->host.layout;
    ctl_must(test, dev_tensor_view_rows(test->session, base->tensor, first, count, &tensor));
    ctl_mirror_t view = keep(test, tensor, ctl_matrix(layout->dtype, count, layout->shape[1]));
    ctl_copy_rows(&view.host, 0, &base->host, first, count);
    return view;
}

void ctl_test_write(ctl_test_t *test, dev_tensor_t tensor, const dev_operand_t *host)
{
    ctl_step(test, ctl_remote_write(test->session, tensor, host, &test->err));
}

void ctl_test_read(ctl_test_t *test, dev_tensor_t tensor, const dev_operand_t *host)
{
    ctl_step(test, ctl_remote_read(test->session, tensor, host, &test->err));
}

void ctl_expect_bytes(ctl_test_t *test, const void *found, const void *expected, size_t size,
                      const char *what)
{
    const uint8_t *a = found, *b = expected;
    for (size_t at = 0; at < size; at++)
        if (a[at] != b[at])
            ctl_test_fail(test, "%s: byte %zu of %zu is 0x%02x, not 0x%02x", what, at, size, a[at],
                          b[at]);
}

void ctl_test_expect(ctl_test_t *test, const ctl_mirror_t *mirror, const char *what)
{
    dev_operand_t found = ctl_test_host(test, mirror->host.layout);
    size_t size = dev_layout_bytes(&found.layout);
    memset(found.data, 0xA5, size);
    ctl_test_read(test, mirror->tensor, &found);
    ctl_expect_bytes(test, found.data, mirror->host.data, size, what);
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

void ctl_expect_status(ctl_test_t *test, dev_status_t found, dev_status_t wanted, const char *what)
{
    if (found == wanted)
        return;
    if (found == DEV_OK)
        ctl_test_fail(test, "%s succeeded, but must fail with \"%s\"", what,
                      dev_status_name(wanted));
    if (outcome_of(found) != CTL_FAILED)
        ctl_must(test, found);
    ctl_test_fail(test, "%s must give \"%s\", but gave \"%s\": %s", what, dev_status_name(wanted),
                  dev_status_name(found), dev_last_error());
}

void ctl_test_compare(ctl_test_t *test, const dev_op_t *before, const dev_op_t *after)
{
    dev_verdict_t verdict;
    ctl_result_t *result = test->result;
    ctl_step(test, dev_verify_change(before, after, &verdict, &test->err));
    if (verdict.worst > result->worst_error && verdict.worst_at >= 0) {
        dev_text_t where = dev_element_text(&after->out.layout, verdict.worst_at);
        result->worst_error = verdict.worst;
        dev_text_copy(result->worst_at, sizeof result->worst_at, where.text, strlen(where.text));
    }
    if (!verdict.passed)
        ctl_test_fail(test, "%s", verdict.text.text);
}

void ctl_test_verify(ctl_test_t *test, const dev_op_t *op, dev_tensor_t out)
{
    ctl_test_read(test, out, &op->out);
    ctl_test_compare(test, op, op);
}

void ctl_test_verify_linear(ctl_test_t *test, const dev_operand_t *x, const dev_operand_t *weights,
                            const ctl_mirror_t *y)
{
    dev_op_t op = {DEV_OP_MATMUL, .out = y->host, .in = {*x, *weights},
                   .params = {{false}, {true}}};
    ctl_step(test, dev_op_check(&op, &test->err));
    ctl_test_verify(test, &op, y->tensor);
}

/* ---- The run --------------------------------------------------------------------------------- */

/* The least that uses memory, both transfers and the compute stream. */
static void check_device(ctl_test_t *test)
{
    dev_status_t earlier = dev_session_wait(test->session);
    if (outcome_of(earlier) > CTL_FAILED)
        ctl_must(test, earlier);
    ctl_mirror_t source = ctl_test_random(test, (dev_layout_t){DEV_F32, 1, {64}});
    ctl_mirror_t copy = ctl_test_zeros(test, source.host.layout);
    ctl_must(test, dev_copy(test->session, source.tensor, copy.tensor));
    copy.host = source.host;
    ctl_test_expect(test, &copy, "a plain copy");
}

static dev_status_t run_script(ctl_test_t *test, void (*script)(ctl_test_t *test))
{
    test->stage.text[0] = '\0';
    if (setjmp(test->on_failure))
        return dev_error_prefix(&test->err, "%s", test->stage.text);
    script(test);
    return DEV_OK;
}

/* A hang is a hang, whether the case's limit or the daemon's ends it. */
static ctl_outcome_t diagnose(dev_status_t status, const dev_error_t *err)
{
    bool hung = status == DEV_ERR_DEVICE_LOST && strstr(err->message, "--op-timeout");
    return hung ? CTL_TIMED_OUT : outcome_of(status);
}

static void check_afterwards(ctl_test_t *test, int64_t deadline_ns)
{
    ctl_result_t *result = test->result;
    dev_session_set_timeout(test->session, (uint32_t)DEV_MAX(dev_ms_until(deadline_ns), 1));
    /* Freeing can do harm too. The case may have freed some already, which is refused at once. */
    while (test->tensor_count)
        dev_tensor_free(test->session, &test->tensors[--test->tensor_count]);
    ctl_outcome_t health = diagnose(run_script(test, check_device), &test->err);
    if (!ctl_outcome_is_bad(health))
        return;
    ctl_result_note(result, "%s left the device broken: %s",
                    result->outcome == CTL_PASSED ? "its result was right, but it" : "it also",
                    test->err.message);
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
    ctl_result_t result = {.outcome = CTL_NOT_RUN};
    ctl_test_t test = {entry, options, .random = {seed ^ hash(entry ? entry->name : "")}, &result};
    int64_t deadline_ns = dev_now_ns() + options->timeout_ms * DEV_MS;
    dev_status_t status = ctl_call(dev_session_open(options, &test.session), &test.err);
    if (status == DEV_OK)
        status = run_script(&test, !entry          ? check_device
                                   : entry->script ? entry->script
                                                   : ctl_test_op);
    result.outcome = diagnose(status, &test.err);
    result.harmful = result.outcome > CTL_FAILED;
    if (status != DEV_OK)
        ctl_result_note(&result, "%s", test.err.message);
    result.refused = !test.session;
    if (entry && test.session && !result.harmful)
        check_afterwards(&test, deadline_ns);
    dev_session_close(&test.session);
    return result;
}
