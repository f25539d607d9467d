/* A real devd, and a session on it, for the tests of the C API. */
#ifndef DEV_TESTS_API_FIXTURE_H
#define DEV_TESTS_API_FIXTURE_H

#include <devclient.h>
#include <sys/types.h>

#include "tests/test.h"

#define MIB ((size_t)1 << 20)

typedef struct {
    pid_t pid;
    char endpoint[128];
    char state_dir[64]; /* its own, unless the arguments name another. It goes at the stop */
} daemon_t;

/* Tests run a second time with $DEVD_TEST_SHARED_MEMORY set, where daemons listen on ipc. */
bool on_shared_memory(void);

/* Starts devd on a free loopback port, with those further arguments, which end in NULL. */
daemon_t daemon_start(const char *const *arguments);

/* Stops it with SIGTERM, and checks that it exits with 0. */
void daemon_stop(daemon_t *daemon);
void daemon_kill(daemon_t *daemon); /* with SIGKILL */

dev_session_t *daemon_session(const daemon_t *daemon);
dev_device_info_t daemon_device(const daemon_t *daemon); /* the numbers only */

/* Waits until the device has exactly that much in use. */
void daemon_await_memory(const daemon_t *daemon, uint64_t bytes);

/* For cmocka: one daemon for the group, and a new session in *state for each test. */
extern daemon_t shared_daemon;
int shared_daemon_setup(void **state);
int shared_daemon_teardown(void **state);
int session_setup(void **state);
int session_teardown(void **state);
#define session_test(test) cmocka_unit_test_setup_teardown(test, session_setup, session_teardown)

#define assert_ok(call) assert_status(call, DEV_OK, "")

/* The call must give that status, with `part` in its message. */
#define assert_status(call, wanted, part) check_status(call, wanted, part, __FILE__, __LINE__)
void check_status(dev_status_t status, dev_status_t wanted, const char *part, const char *file,
                  int line);

dev_tensor_t make_matrix(dev_session_t *session, dev_dtype_t dtype, int64_t rows, int64_t columns);

/* Every element of an f32 tensor must be `value`. */
void assert_all(dev_session_t *session, dev_tensor_t tensor, float value);

/* The caller frees it. No two nearby chunks are alike. */
uint8_t *make_pattern(size_t size, unsigned seed);

#endif
