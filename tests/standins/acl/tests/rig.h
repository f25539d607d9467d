/* What the stand-in's own tests share: a device, a stream, and tensors that free themselves. */
#ifndef DEV_TESTS_ACL_RIG_H
#define DEV_TESTS_ACL_RIG_H

#include "tests/standins/acl/acl.h"
#include "tests/test.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

extern acl_stream_t *stream;

/* Where PLAN() leaves its results. */
extern uint64_t planned_bytes;
extern acl_executor_t *planned;

int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

#define OK(call) assert_int_equal((call), 0)

/* Device memory that the teardown frees, holding `bytes` unless that is NULL. */
void *rig_memory(const void *bytes, size_t size);

/* A list ends at its first 0. Without strides the tensor is dense; its storage is `storage`
 * elements at `data`. The teardown destroys these descriptors. */
#define DIMS(...) ((const int64_t[]){__VA_ARGS__, 0})
acl_tensor_t *rig_view(void *data, int64_t storage, int type, const int64_t *dims,
                       const int64_t *strides, int64_t offset);
acl_list_t *rig_list(acl_tensor_t *tensor);
acl_scalar_t *rig_scalar(int type, void *value);

/* A dense tensor in new memory, whose address goes to `rig_last`. */
acl_tensor_t *rig_tensor(int type, const int64_t *dims, const void *bytes);
extern void *rig_last;

#define PLAN(op, ...) op##GetWorkspaceSize(__VA_ARGS__, &planned_bytes, &planned)
#define LAUNCH(op)    op(rig_memory(NULL, planned_bytes), planned_bytes, planned, stream)
#define RUN(op, ...)                                                                               \
    do {                                                                                           \
        OK(PLAN(op, __VA_ARGS__));                                                                 \
        OK(LAUNCH(op));                                                                            \
    } while (0)

/* Waits, and compares device memory with the values. */
void rig_expect(const void *data, const void *expected, size_t size);
#define EXPECT(data, type, ...)                                                                    \
    rig_expect(data, (const type[]){__VA_ARGS__}, sizeof(const type[]){__VA_ARGS__})

#define REJECTED(call, code, text)                                                                 \
    do {                                                                                           \
        assert_int_equal((call), (code));                                                          \
        const char *message = aclGetRecentErrMsg();                                                \
        assert_non_null(message);                                                                  \
        assert_contains(message, text);                                                            \
    } while (0)

/* Runs the statements in a child process, which must die of the signal (0: exit cleanly) after
 * writing `text` to its report. */
#define IN_CHILD(signal, text, ...)                                                                \
    do {                                                                                           \
        if (rig_fork()) {                                                                          \
            __VA_ARGS__;                                                                           \
            _exit(0);                                                                              \
        }                                                                                          \
        rig_reap(signal, text);                                                                    \
    } while (0)
#define MISUSE(text, ...) IN_CHILD(SIGABRT, text, __VA_ARGS__)
bool rig_fork(void);
void rig_reap(int expected_signal, const char *text);

/* The rig's file for ACL_STANDIN_INJECT, and what ACL_STANDIN_TRACE has gathered. */
void rig_inject(const char *line);
const char *rig_trace(void);

#endif
