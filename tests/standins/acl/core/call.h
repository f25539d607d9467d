/* One call of an operator. Its first half gathers and checks the arguments, of which the first to
 * fail decides the error, and makes an executor of them; its second half queues that. */
#ifndef DEV_TESTS_ACL_CALL_H
#define DEV_TESTS_ACL_CALL_H

#include "view.h"

#define SIM_MAX_DESCRIPTORS 24

/* The parts that tensors play. Those from SIM_OUT on are written. */
typedef enum {
    SIM_A,
    SIM_B,
    SIM_A_SCALE,
    SIM_B_SCALE,
    SIM_WEIGHT_SCALE,
    SIM_WEIGHT_OFFSET,
    SIM_BIAS,
    SIM_INDEX,
    SIM_OUT,
    SIM_OUT_SCALE,
    SIM_ROLES,
} sim_role_t;

typedef struct sim_call sim_call_t;
struct sim_call {
    const char *name;
    void (*run)(const sim_call_t *call);
    bool in_place; /* the output may be exactly one of the inputs */

    sim_view_t views[SIM_ROLES];
    sim_scalar_t scalars[2];
    int type;            /* in which it computes */
    int64_t mode, block; /* the operator's own */

    int error, device;
    bool repeatable;
    uint64_t workspace_bytes;
    uintptr_t workspace;
    int descriptor_count;
    struct {
        sim_kind_t kind;
        const void *handle;
    } descriptors[SIM_MAX_DESCRIPTORS];
};

sim_call_t sim_call(const char *name, void (*run)(const sim_call_t *call));

/* Returns true if neither this check nor an earlier one has failed. */
SIM_PRINTF(3) bool sim_require(sim_call_t *call, bool holds, const char *format, ...);
void sim_require_950(sim_call_t *call);

/* These do nothing for a view that is absent. SIM_SHAPE() makes their last two arguments. */
#define SIM_SHAPE(...)                                                                             \
    (const int64_t[]){__VA_ARGS__}, (int)(sizeof(const int64_t[]){__VA_ARGS__} / sizeof(int64_t))
void sim_require_shape(sim_call_t *call, const sim_view_t *view, const int64_t *dims, int rank);
void sim_require_rank(sim_call_t *call, const sim_view_t *view, int least, int most);
void sim_require_type(sim_call_t *call, const sim_view_t *view, uint64_t types);
void sim_require_dense(sim_call_t *call, const sim_view_t *view);

/* The argument `name`, which must be of one of `types`. The view belongs to the call. */
sim_view_t *sim_tensor(sim_call_t *call, sim_role_t role, const char *name, acl_tensor_t *handle,
                       uint64_t types);
sim_view_t *sim_optional(sim_call_t *call, sim_role_t role, const char *name, acl_tensor_t *handle,
                         uint64_t types);
sim_scalar_t sim_scalar(sim_call_t *call, const char *name, acl_scalar_t *handle);
sim_ints_t sim_ints(sim_call_t *call, const char *name, acl_ints_t *handle);

/* The one tensor of a list; NULL for NULL. */
acl_tensor_t *sim_only(sim_call_t *call, acl_list_t *handle);

/* The index of an axis that may count from the end. */
int sim_axis(sim_call_t *call, const sim_view_t *view, int64_t axis);

int sim_plan(sim_call_t *call, uint64_t *out_bytes, acl_executor_t **out_executor);
int sim_launch(const char *name, void *workspace, uint64_t bytes, acl_executor_t *executor,
               acl_stream_t *on);

/* Defines an operator's second half, which is the same for all. */
#define SIM_LAUNCHER(name)                                                                         \
    int name(void *workspace, uint64_t bytes, acl_executor_t *executor, acl_stream_t *stream)      \
    {                                                                                              \
        return sim_launch(#name, workspace, bytes, executor, stream);                              \
    }

#endif
