/* The part of the ACL and aclnn interface that the stand-in offers, declared from the public
 * documentation. The back end has declarations of its own and must never include these. */
#ifndef DEV_TESTS_ACL_H
#define DEV_TESTS_ACL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    ACL_UNINITIALISED = 100001,
    ACL_INITIALISED_TWICE = 100002,
    ACL_BAD_ARGUMENT = 107000,
    ACL_BAD_DEVICE = 107001,
    ACL_NO_CONTEXT = 107002,
    ACL_OTHER_CONTEXT = 107003,
    ACL_NO_TIMESTAMP = 107006,
    ACL_TIMESTAMPS_REVERSED = 107007,
    ACLNN_NULL_ARGUMENT = 161001,
    ACLNN_BAD_ARGUMENT = 161002,
    ACL_UNSUPPORTED = 207000,
    ACL_NO_MEMORY = 207001,
    ACLNN_RUNTIME_ERROR = 361001,
    ACL_CORE_FAULT = 507015,
    ACL_WAIT_TIMED_OUT = 507046,
};

enum {
    ACL_F32 = 0,
    ACL_F16 = 1,
    ACL_I8 = 2,
    ACL_I32 = 3,
    ACL_U8 = 4,
    ACL_I16 = 6,
    ACL_U16 = 7,
    ACL_U32 = 8,
    ACL_I64 = 9,
    ACL_U64 = 10,
    ACL_F64 = 11,
    ACL_BF16 = 27,
    ACL_I4 = 29,
    ACL_E5M2 = 35,
    ACL_E4M3 = 36,
    ACL_E8M0 = 37,
    ACL_E2M1 = 40,
};

enum { ACL_ND = 2, ACL_FRACTAL_NZ = 29 };
enum { ACL_HOST_TO_HOST, ACL_HOST_TO_DEVICE, ACL_DEVICE_TO_HOST, ACL_DEVICE_TO_DEVICE };
enum { ACL_EVENT_CROSS_STREAM = 1, ACL_EVENT_PROGRESS = 2, ACL_EVENT_TIMING = 8 };

typedef struct acl_stream acl_stream_t;
typedef struct acl_event acl_event_t;
typedef struct acl_tensor acl_tensor_t;
typedef struct acl_list acl_list_t;
typedef struct acl_scalar acl_scalar_t;
typedef struct acl_ints acl_ints_t;
typedef struct acl_executor acl_executor_t;

/* ---- libacl_rt.so or libascendcl.so ---------------------------------------------------------- */

int aclInit(const char *config);
int aclFinalize(void);
const char *aclrtGetSocName(void);
const char *aclGetRecentErrMsg(void);
int aclrtPeekAtLastError(int level);
int aclrtGetDeviceCount(uint32_t *count);
int aclrtSetDevice(int32_t device);
int aclrtResetDevice(int32_t device);

int aclrtCreateStream(acl_stream_t **out);
int aclrtDestroyStream(acl_stream_t *handle);
int aclrtSetStreamFailureMode(acl_stream_t *handle, uint64_t mode);
int aclrtSynchronizeStream(acl_stream_t *handle);
int aclrtSynchronizeStreamWithTimeout(acl_stream_t *handle, int32_t ms);
int aclrtStreamQuery(acl_stream_t *handle, int *busy);
int aclrtStreamWaitEvent(acl_stream_t *handle, acl_event_t *awaited);
int aclrtCreateEventExWithFlag(acl_event_t **out, uint32_t flags);
int aclrtDestroyEvent(acl_event_t *handle);
int aclrtRecordEvent(acl_event_t *handle, acl_stream_t *on);
int aclrtQueryEventStatus(acl_event_t *handle, int *done);
int aclrtSynchronizeEvent(acl_event_t *handle);
int aclrtEventElapsedTime(float *ms, acl_event_t *from, acl_event_t *to);

int aclrtGetMemInfo(int attribute, size_t *free_bytes, size_t *total_bytes);
int aclrtMalloc(void **out, size_t size, int policy);
int aclrtFree(void *address);
int aclrtMallocHost(void **out, size_t size);
int aclrtFreeHost(void *address);
int aclrtMemcpy(void *to, size_t room, const void *from, size_t size, int kind);
int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, int kind,
                     acl_stream_t *on);
int aclrtMemsetAsync(void *to, size_t room, int32_t byte, size_t size, acl_stream_t *on);

/* ---- libnnopbase.so -------------------------------------------------------------------------- */

acl_tensor_t *aclCreateTensor(const int64_t *dims, uint64_t rank, int type, const int64_t *strides,
                              int64_t offset, int format, const int64_t *storage_dims,
                              uint64_t storage_rank, void *data);
int aclDestroyTensor(acl_tensor_t *handle);
acl_list_t *aclCreateTensorList(acl_tensor_t *const *tensors, uint64_t count);
int aclDestroyTensorList(acl_list_t *handle);
acl_scalar_t *aclCreateScalar(void *value, int type);
int aclDestroyScalar(acl_scalar_t *handle);
acl_ints_t *aclCreateIntArray(const int64_t *values, uint64_t count);
int aclDestroyIntArray(acl_ints_t *handle);
int aclSetAclOpExecutorRepeatable(acl_executor_t *handle);
int aclDestroyAclOpExecutor(acl_executor_t *handle);

/* ---- libopapi.so, or its three parts --------------------------------------------------------- */

#define ACL_OPERATOR(name, ...)                                                                    \
    int name##GetWorkspaceSize(__VA_ARGS__, uint64_t *bytes, acl_executor_t **executor);           \
    int name(void *workspace, uint64_t bytes, acl_executor_t *executor, acl_stream_t *stream)

ACL_OPERATOR(aclnnCast, acl_tensor_t *x, int type, acl_tensor_t *out);
ACL_OPERATOR(aclnnInplaceCopy, acl_tensor_t *out, acl_tensor_t *x);
ACL_OPERATOR(aclnnInplaceFillScalar, acl_tensor_t *out, acl_scalar_t *value);
ACL_OPERATOR(aclnnAdd, acl_tensor_t *x, acl_tensor_t *y, acl_scalar_t *alpha, acl_tensor_t *out);
ACL_OPERATOR(aclnnAdds, acl_tensor_t *x, acl_scalar_t *y, acl_scalar_t *alpha, acl_tensor_t *out);
ACL_OPERATOR(aclnnMul, acl_tensor_t *x, acl_tensor_t *y, acl_tensor_t *out);
ACL_OPERATOR(aclnnMuls, acl_tensor_t *x, acl_scalar_t *y, acl_tensor_t *out);
ACL_OPERATOR(aclnnDiv, acl_tensor_t *x, acl_tensor_t *y, acl_tensor_t *out);
ACL_OPERATOR(aclnnClamp, acl_tensor_t *x, acl_scalar_t *low, acl_scalar_t *high, acl_tensor_t *out);
ACL_OPERATOR(aclnnBitwiseAndScalar, acl_tensor_t *x, acl_scalar_t *y, acl_tensor_t *out);
ACL_OPERATOR(aclnnBitwiseOrTensor, acl_tensor_t *x, acl_tensor_t *y, acl_tensor_t *out);
ACL_OPERATOR(aclnnAmax, acl_tensor_t *x, acl_ints_t *axes, bool keep, acl_tensor_t *out);
ACL_OPERATOR(aclnnReduceSum, acl_tensor_t *x, acl_ints_t *axes, bool keep, int type,
             acl_tensor_t *out);

ACL_OPERATOR(aclnnRelu, acl_tensor_t *x, acl_tensor_t *out);
ACL_OPERATOR(aclnnGeluV2, acl_tensor_t *x, int64_t approximate, acl_tensor_t *out);
ACL_OPERATOR(aclnnSilu, acl_tensor_t *x, acl_tensor_t *out);
ACL_OPERATOR(aclnnSigmoid, acl_tensor_t *x, acl_tensor_t *out);
ACL_OPERATOR(aclnnIndexSelect, acl_tensor_t *x, int64_t axis, acl_tensor_t *index,
             acl_tensor_t *out);
ACL_OPERATOR(aclnnDynamicMxQuant, acl_tensor_t *x, int64_t axis, const char *rounding, int64_t type,
             int64_t block, int64_t rule, acl_tensor_t *out, acl_tensor_t *scales);
ACL_OPERATOR(aclnnAntiMxQuant, acl_tensor_t *x, acl_tensor_t *scales, int64_t axis, int64_t type,
             acl_tensor_t *out);
ACL_OPERATOR(aclnnMatmul, acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *out, int8_t math);
ACL_OPERATOR(aclnnQuantMatmulV5, acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *a_scale,
             acl_tensor_t *b_scale, acl_tensor_t *out_scale, acl_tensor_t *a_offset,
             acl_tensor_t *b_offset, acl_tensor_t *out_offset, acl_tensor_t *bias, bool transpose_a,
             bool transpose_b, int64_t group_size, acl_tensor_t *out);
ACL_OPERATOR(aclnnWeightQuantBatchMatmulV2, acl_tensor_t *a, acl_tensor_t *b, acl_tensor_t *scale,
             acl_tensor_t *offset, acl_tensor_t *out_scale, acl_tensor_t *out_offset,
             acl_tensor_t *bias, int group_size, acl_tensor_t *out);

ACL_OPERATOR(aclnnGroupedMatmulV5, acl_list_t *a, acl_list_t *b, acl_list_t *bias,
             acl_list_t *b_scale, acl_list_t *offset, acl_list_t *weight_scale,
             acl_list_t *weight_offset, acl_list_t *a_scale, acl_tensor_t *groups,
             acl_list_t *activation_input, acl_list_t *activation_scale,
             acl_list_t *activation_offset, int64_t split, int64_t group_axis, int64_t list_form,
             int64_t activation, acl_ints_t *tuning, acl_list_t *out, acl_list_t *activation_out,
             acl_list_t *scale_out);

#endif
