/* The deadline of devctl's child processes. */
#include <limits.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/devctl/cli/child.h"
#include "tests/test.h"

enum { OUTPUT_BYTES = 2 * PIPE_BUF };

/* A child whose deadline has passed, with all its output waiting in the pipe. */
static ctl_child_t await_late_child(bool exits)
{
    static const char output[OUTPUT_BYTES];
    ctl_child_t child;
    dev_error_t err;
    siginfo_t info;
    size_t slot;
    assert_int_equal(ctl_child_fork(&child, 0, &err), DEV_OK);
    if (!child.pid) {
        if (write(STDOUT_FILENO, output, sizeof output) == sizeof output && !exits)
            raise(SIGSTOP);
        _exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitid(P_PID, (id_t)child.pid, &info, WEXITED | WSTOPPED | WNOWAIT), 0);
    assert_true(ctl_children_await(&child, 1, &slot));
    free(child.output);
    return child;
}

static void output_does_not_put_off_the_deadline(void **state)
{
    (void)state;
    ctl_child_t child = await_late_child(false);
    assert_true(child.killed);
    assert_true(child.output_size < OUTPUT_BYTES);
}

static void a_child_that_has_ended_is_read_whole(void **state)
{
    (void)state;
    ctl_child_t child = await_late_child(true);
    assert_false(child.killed);
    assert_int_equal(child.output_size, OUTPUT_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_does_not_put_off_the_deadline),
        cmocka_unit_test(a_child_that_has_ended_is_read_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
