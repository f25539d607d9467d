/* What the whole process shares: settings, the lock, handles, and the ways of failing. */
#ifndef DEV_TESTS_ACL_PROCESS_H
#define DEV_TESTS_ACL_PROCESS_H

#include "tests/standins/acl/acl.h"

#define SIM_MAX_DEVICES 16

#define SIM_PRINTF(at) __attribute__((format(printf, (at), (at) + 1)))

/* Holds the one lock, which is recursive, to the end of the block. */
#define SIM_LOCKED() int locked __attribute__((cleanup(sim_unlock), unused)) = sim_lock()
int sim_lock(void);
void sim_unlock(const int *locked);

typedef struct {
    int users; /* aclrtSetDevice calls not yet undone */
    size_t used_bytes;
    bool stops_on_failure;
    int failure; /* 0, ACL_CORE_FAULT or ACL_WAIT_TIMED_OUT; it lasts as long as the process */
} sim_device_t;

extern bool sim_initialised;
extern sim_device_t sim_devices[SIM_MAX_DEVICES];
extern _Thread_local int sim_current; /* the device of this thread's context, or -1 */

const char *sim_soc(void);
bool sim_is_950(void);
long sim_setting(const char *name, long fallback);

/* True if the test has asked for this error on the current device. */
bool sim_injected(int code);

/* Sets the thread's error text and returns `code`. sim_fail() is for what befalls a correct
 * program; sim_reject() is for the caller's mistakes, and also writes to the report. */
SIM_PRINTF(3) int sim_fail(int code, const char *function, const char *format, ...);
SIM_PRINTF(3) int sim_reject(int code, const char *function, const char *format, ...);
const char *sim_take_error_text(void);
int sim_last_error(void);

/* Report and abort: a mistake that the real library would let pass, and a correct call whose
 * result the stand-in cannot compute. */
SIM_PRINTF(2) _Noreturn void sim_misuse(const char *function, const char *format, ...);
_Noreturn void sim_unmodelled(const char *function, const char *what);

void sim_trace(const char *name);

/* 0 if the library is initialised and this thread has a context. */
int sim_need_context(const char *function);

/* Zeroed host memory; aborts rather than fail. */
void *sim_calloc(size_t count, size_t size);

typedef enum {
    SIM_STREAM = 1,
    SIM_EVENT,
    SIM_TENSOR,
    SIM_LIST,
    SIM_SCALAR,
    SIM_INTS,
    SIM_EXECUTOR,
} sim_kind_t;

/* A handle is a number that is never used again, so a stale one is always noticed. It owns a copy
 * of `object`. Using one that is dead or of another kind is a misuse. */
void *sim_handle_new(sim_kind_t kind, const void *object, size_t size);
void *sim_handle_get(const char *function, sim_kind_t kind, const void *handle);
void sim_handle_destroy(const char *function, sim_kind_t kind, const void *handle);
void sim_handles_check_none_left(const char *when);

#endif
