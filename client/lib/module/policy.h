/* Which weights a load quantises, to which type, and by which rule. */
#ifndef DEV_CLIENT_MODULE_POLICY_H
#define DEV_CLIENT_MODULE_POLICY_H

#include "client/lib/session/session.h"

typedef struct {
    char *pattern;
    dev_dtype_t dtype; /* 0: keep */
    bool used;
} dev_override_t;

typedef struct {
    dev_dtype_t dtype; /* of projections; 0: none */
    dev_override_t *overrides;
    size_t override_count;
    struct {
        dev_dtype_t dtype;
        dev_scale_rounding_t rounding;
    } rules[DEV_DTYPE_END]; /* the device's latest answer for each family */
} dev_policy_t;

/* What one name asks for an entry. Among the names of a tied entry, the least `priority` wins. */
typedef struct {
    dev_dtype_t dtype; /* the entry's own, if it stays as it is */
    size_t priority;
} dev_choice_t;

/* From options that have passed dev_call_options(). Destroy it even after a failure. */
dev_status_t dev_policy_init(dev_policy_t *policy, const dev_load_options_t *options,
                             dev_error_t *err);
void dev_policy_destroy(dev_policy_t *policy);

/* Also marks the overrides that match. */
dev_choice_t dev_policy_choose(dev_policy_t *policy, const char *name, const dev_layout_t *layout);

/* Fails if an override has matched nothing so far. */
dev_status_t dev_policy_check_used(const dev_policy_t *policy, dev_error_t *err);

/* dev_weight_rounding(), for a call that has entered the session. It remembers the answer. */
dev_status_t dev_policy_rounding(dev_policy_t *policy, dev_session_t *session, dev_dtype_t dtype,
                                 dev_scale_rounding_t *out_rounding, dev_error_t *err);

#endif
