/* Descriptors, and the reading and writing of the elements that a tensor's descriptor names. */
#ifndef DEV_TESTS_ACL_VIEW_H
#define DEV_TESTS_ACL_VIEW_H

#include "memory.h"
#include "number.h"

#define SIM_MAX_RANK 8

/* Dims, strides, offset and storage count elements, of 4 bits too. */
typedef struct {
    const char *name; /* of the argument; NULL if it is absent */
    int type, format, rank;
    int64_t dims[SIM_MAX_RANK], strides[SIM_MAX_RANK], offset, storage;
    uintptr_t data;
} sim_view_t;

typedef struct {
    int type; /* SIM_NO_TYPE if it is absent */
    uint64_t code;
} sim_scalar_t;

typedef struct {
    size_t count;
    int64_t values[SIM_MAX_RANK];
} sim_ints_t;

typedef struct {
    acl_tensor_t *only;
} sim_list_t;

/* A negative axis counts from the end. Axes that a view lacks have size 1, and changing them does
 * nothing, so checks can go on after one has failed. */
int64_t sim_dim(const sim_view_t *view, int axis);
sim_view_t sim_swap(sim_view_t view, int axis, int other);
sim_view_t sim_slice(sim_view_t view, int axis, int64_t first, int64_t count);
sim_view_t sim_select(sim_view_t view, int axis, int64_t index);

/* Gives `view` the dims of `shape`, but for the last `kept` of each; false if they do not fit. */
bool sim_broadcast(sim_view_t *view, const sim_view_t *shape, int kept);

/* Sets the rank and the dims, all but the last `kept`, to those that `a` and `b` broadcast to. */
sim_view_t sim_common_shape(const sim_view_t *a, const sim_view_t *b, int kept);

int64_t sim_count(const sim_view_t *view);
bool sim_same_shape(const sim_view_t *a, const sim_view_t *b);
bool sim_is_dense(sim_view_t view);

/* One more than the last element's index in the storage, and the bytes from first to last. */
int64_t sim_extent(const sim_view_t *view);
sim_range_t sim_range(const sim_view_t *view);

/* Elements in row-major order. The caller frees what is read; NULL if the view is absent. */
uint64_t *sim_read(const sim_view_t *view);
float *sim_read_floats(const sim_view_t *view);
void sim_write(const sim_view_t *view, const uint64_t *codes);

#endif
