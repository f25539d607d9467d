/* Times each op that other code queues on a session, and judges a sample of them against the
 * reference, on the very operands that they had. */
#ifndef DEVCTL_JOB_AUDIT_H
#define DEVCTL_JOB_AUDIT_H

#include "client/devctl/job/job.h"

#define CTL_AUDIT_TIMERS 1024
#define CTL_AUDIT_KINDS  64

/* Set the first two fields, and zero the rest. */
typedef struct {
    dev_session_t *session;
    uint64_t seed;
    bool untimed; /* while it is set, ops add nothing to `calls` and `device_us` */

    struct {
        int64_t calls, judged;
        double device_us;
    } ops[DEV_MAX_OPS];     /* by DEV_OP_INDEX() */
    dev_text_t first_wrong; /* "" while there is none */

    size_t timer_count;
    struct {
        dev_timer_t timer;
        dev_opcode_t code;
    } timers[CTL_AUDIT_TIMERS];

    /* The ops that were judged, as hashes of their layouts. Zero the count to have each kind judged
     * once more. */
    size_t kind_count;
    uint64_t kinds[CTL_AUDIT_KINDS];
} ctl_audit_t;

/* For a session's hook: runs the op. If it is a `candidate`, and none with its layouts was judged
 * yet, it is. A wrong result is noted, and is no failure. */
dev_status_t ctl_audit_op(ctl_audit_t *audit, bool candidate, const dev_op_def_t *def,
                          const dev_tensor_t *operands, size_t count, const dev_param_t *params,
                          size_t param_count, dev_error_t *err);

/* Waits for the times that `ops` still lacks. */
dev_status_t ctl_audit_collect(ctl_audit_t *audit, dev_error_t *err);

#endif
