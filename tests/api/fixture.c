#include "tests/api/fixture.h"

#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_POLLS 12000 /* of 10 ms: only a hang reaches it */

daemon_t shared_daemon;

bool on_shared_memory(void)
{
    return getenv("DEVD_TEST_SHARED_MEMORY") != NULL;
}

daemon_t daemon_start(const char *const *arguments)
{
    static unsigned started;
    char at[64] = "tcp://127.0.0.1:0";
    if (on_shared_memory())
        snprintf(at, sizeof at, "ipc://@devd-test-%d-%u", (int)getpid(), started++);
    const char *argv[16] = {DEVD_PROGRAM, "--device", "cpu:0", "--listen", at};
    for (size_t i = 0; arguments[i]; i++)
        argv[5 + i] = arguments[i];
    int output[2];
    assert_int_equal(pipe(output), 0);
    daemon_t daemon = {.state_dir = "/tmp/devd-state-XXXXXX"};
    assert_non_null(mkdtemp(daemon.state_dir));
    daemon.pid = fork();
    if (daemon.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("DEVD_STATE_DIR", daemon.state_dir, 1);
        dup2(output[1], STDOUT_FILENO);
        execv(argv[0], (char *const *)argv);
        _exit(127);
    }
    close(output[1]);
    FILE *lines = fdopen(output[0], "r");
    assert_int_equal(fscanf(lines, "listening on %127s", daemon.endpoint), 1);
    fclose(lines);
    return daemon;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int end_by(daemon_t *daemon, int signal)
{
    int status;
    kill(daemon->pid, signal);
    assert_int_equal(waitpid(daemon->pid, &status, 0), daemon->pid);
    nftw(daemon->state_dir, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    return status;
}

void daemon_stop(daemon_t *daemon)
{
    assert_int_equal(end_by(daemon, SIGTERM), 0);
}

void daemon_kill(daemon_t *daemon)
{
    end_by(daemon, SIGKILL);
}

dev_session_t *daemon_session(const daemon_t *daemon)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = daemon->endpoint};
    dev_session_t *session = NULL;
    assert_ok(dev_session_open(&options, &session));
    dev_session_stats_t stats = {.size = sizeof stats};
    assert_ok(dev_session_stats(session, &stats));
    assert_true(stats.shared_memory || !on_shared_memory());
    return session;
}

dev_device_info_t daemon_device(const daemon_t *daemon)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = daemon->endpoint};
    dev_node_t *node = NULL;
    const dev_node_info_t *info = NULL;
    assert_ok(dev_node_open(&options, &node));
    assert_ok(dev_node_info(node, &info));
    dev_device_info_t device = *info->devices[0];
    dev_node_close(&node);
    return device;
}

void daemon_await_memory(const daemon_t *daemon, uint64_t bytes)
{
    for (int i = 0; i < PATIENCE_POLLS && daemon_device(daemon).memory_used != bytes; i++)
        poll(NULL, 0, 10);
    assert_int_equal(daemon_device(daemon).memory_used, bytes);
}

int shared_daemon_setup(void **state)
{
    (void)state;
    shared_daemon = daemon_start((const char *[]){"--lease", "1", NULL});
    return 0;
}

int shared_daemon_teardown(void **state)
{
    (void)state;
    daemon_stop(&shared_daemon);
    return 0;
}

int session_setup(void **state)
{
    *state = daemon_session(&shared_daemon);
    return 0;
}

/* Whatever a test did, its worker must have survived it, and give all its memory back. */
int session_teardown(void **state)
{
    dev_session_close((dev_session_t **)state);
    daemon_await_memory(&shared_daemon, 0);
    assert_int_equal(daemon_device(&shared_daemon).restarts, 0);
    return 0;
}

void check_status(dev_status_t status, dev_status_t wanted, const char *part, const char *file,
                  int line)
{
    if (status == wanted && (status == DEV_OK || strstr(dev_last_error(), part)))
        return;
    print_error("wanted %s with \"%s\", but got %s: %s\n", dev_status_name(wanted), part,
                dev_status_name(status), status ? dev_last_error() : "");
    _fail(file, line);
}

dev_tensor_t make_matrix(dev_session_t *session, dev_dtype_t dtype, int64_t rows, int64_t columns)
{
    dev_tensor_t tensor = {0};
    assert_ok(dev_tensor_create(session, &(dev_layout_t){dtype, 2, {rows, columns}}, &tensor));
    return tensor;
}

void assert_all(dev_session_t *session, dev_tensor_t tensor, float value)
{
    dev_layout_t layout;
    assert_ok(dev_tensor_layout(session, tensor, &layout));
    size_t bytes = dev_layout_bytes(&layout), wrong = 0;
    float *values = (float *)make_pattern(bytes, 1);
    assert_ok(dev_tensor_read(session, tensor, 0, values, bytes));
    for (size_t i = 0; i < bytes / sizeof *values; i++)
        wrong += values[i] != value;
    free(values);
    assert_int_equal(wrong, 0);
}

uint8_t *make_pattern(size_t size, unsigned seed)
{
    uint8_t *bytes = malloc(size + 1);
    assert_non_null(bytes);
    uint32_t state = seed;
    for (size_t i = 0; i < size; i++) {
        state = state * 1664525 + 1013904223;
        bytes[i] = (uint8_t)(state >> 24);
    }
    return bytes;
}
