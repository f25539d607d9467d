/* Tensors, lists, scalars, arrays and executors. As in ACL, a descriptor is checked when used. */
#include "tests/standins/acl/core/call.h"

#include <string.h>

static int destroy(const char *function, sim_kind_t kind, const void *handle)
{
    if (handle)
        sim_handle_destroy(function, kind, handle);
    return 0;
}

static void check_known(const char *function, int type)
{
    if (!sim_type_bits(type))
        sim_unmodelled(function, "that data type");
}

acl_tensor_t *aclCreateTensor(const int64_t *dims, uint64_t rank, int type, const int64_t *strides,
                              int64_t offset, int format, const int64_t *storage_dims,
                              uint64_t storage_rank, void *data)
{
    if ((rank && !dims) || (storage_rank && !storage_dims)) {
        sim_reject(ACLNN_NULL_ARGUMENT, __func__, "the dims are NULL");
        return NULL;
    }
    check_known(__func__, type);
    if (rank > SIM_MAX_RANK || offset < 0)
        sim_misuse(__func__, "no operator takes a rank above 8 or a negative offset");
    sim_view_t view = {.type = type,
                       .format = format,
                       .rank = (int)rank,
                       .offset = offset,
                       .data = (uintptr_t)data};
    int64_t count = 1;
    for (int i = view.rank - 1; i >= 0; count *= dims[i--]) {
        view.dims[i] = dims[i];
        view.strides[i] = strides ? strides[i] : count;
        if (view.dims[i] < 0 || view.strides[i] < 0)
            sim_misuse(__func__, "axis %d has a negative size or stride", i);
    }
    view.storage = storage_rank ? 1 : count;
    for (uint64_t i = 0; i < storage_rank; i++)
        view.storage *= storage_dims[i];
    return sim_handle_new(SIM_TENSOR, &view, sizeof view);
}

int aclDestroyTensor(acl_tensor_t *handle)
{
    return destroy(__func__, SIM_TENSOR, handle);
}

acl_list_t *aclCreateTensorList(acl_tensor_t *const *tensors, uint64_t count)
{
    if (count != 1)
        sim_unmodelled(__func__, "a list of other than one tensor");
    sim_list_t list = {tensors[0]};
    sim_handle_get(__func__, SIM_TENSOR, list.only);
    return sim_handle_new(SIM_LIST, &list, sizeof list);
}

int aclDestroyTensorList(acl_list_t *handle)
{
    if (handle) {
        const sim_list_t *list = sim_handle_get(__func__, SIM_LIST, handle);
        destroy(__func__, SIM_TENSOR, list->only);
    }
    return destroy(__func__, SIM_LIST, handle);
}

acl_scalar_t *aclCreateScalar(void *value, int type)
{
    if (!value) {
        sim_reject(ACLNN_NULL_ARGUMENT, __func__, "the value is NULL");
        return NULL;
    }
    check_known(__func__, type);
    sim_scalar_t scalar = {.type = type};
    memcpy(&scalar.code, value, (sim_type_bits(type) + 7) / 8);
    return sim_handle_new(SIM_SCALAR, &scalar, sizeof scalar);
}

int aclDestroyScalar(acl_scalar_t *handle)
{
    return destroy(__func__, SIM_SCALAR, handle);
}

acl_ints_t *aclCreateIntArray(const int64_t *values, uint64_t count)
{
    if (count > SIM_MAX_RANK)
        sim_unmodelled(__func__, "an array of more than 8");
    sim_ints_t ints = {.count = count};
    for (size_t i = 0; i < count; i++)
        ints.values[i] = values[i];
    return sim_handle_new(SIM_INTS, &ints, sizeof ints);
}

int aclDestroyIntArray(acl_ints_t *handle)
{
    return destroy(__func__, SIM_INTS, handle);
}

int aclSetAclOpExecutorRepeatable(acl_executor_t *handle)
{
    sim_call_t *call = sim_handle_get(__func__, SIM_EXECUTOR, handle);
    call->repeatable = true;
    return 0;
}

int aclDestroyAclOpExecutor(acl_executor_t *handle)
{
    const sim_call_t *call = sim_handle_get(__func__, SIM_EXECUTOR, handle);
    if (!call->repeatable)
        sim_misuse(__func__, "only a repeatable executor is the caller's to destroy");
    return destroy(__func__, SIM_EXECUTOR, handle);
}
