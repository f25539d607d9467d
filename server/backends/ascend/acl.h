/* The part of Huawei's ACL runtime and aclnn operators that the back end calls, declared from their
 * public documentation. docs/ascend.md gives the source of each. */
#ifndef DEV_SERVER_ASCEND_ACL_H
#define DEV_SERVER_ASCEND_ACL_H

#include "server/backends/common/runtime.h"

typedef struct acl_tensor *acl_tensor_t;
typedef struct acl_list *acl_list_t; /* of tensors */
typedef struct acl_scalar *acl_scalar_t;
typedef struct acl_integers *acl_integers_t;
typedef struct acl_executor *acl_executor_t;

typedef enum {
    ACL_NO_TYPE = -1,
    ACL_F32 = 0,
    ACL_F16 = 1,
    ACL_I8 = 2,
    ACL_I32 = 3,
    ACL_U8 = 4,
    ACL_I16 = 6,
    ACL_I64 = 9,
    ACL_BF16 = 27,
    ACL_E5M2 = 35,
    ACL_E4M3 = 36,
    ACL_E8M0 = 37,
    ACL_E2M1 = 40,
} acl_type_t;

#define ACL_OUT_OF_MEMORY 207001
#define ACL_ALIGNMENT     32 /* of a tensor's data pointer, in bytes */

#define ACL_FUNCTIONS(X)                                                                           \
    X(int, aclInit, const char *)                                                                  \
    X(int, aclFinalize, void)                                                                      \
    X(const char *, aclrtGetSocName, void)                                                         \
    X(const char *, aclGetRecentErrMsg, void)                                                      \
    X(int, aclrtGetDeviceCount, uint32_t *)                                                        \
    X(int, aclrtSetDevice, int32_t)                                                                \
    X(int, aclrtResetDevice, int32_t)                                                              \
    X(int, aclrtGetMemInfo, int, size_t *, size_t *)                                               \
    X(int, aclrtCreateStream, gpu_stream_t *)                                                      \
    X(int, aclrtDestroyStream, gpu_stream_t)                                                       \
    X(int, aclrtSynchronizeStream, gpu_stream_t)                                                   \
    X(int, aclrtSetStreamFailureMode, gpu_stream_t, uint64_t)                                      \
    X(int, aclrtStreamWaitEvent, gpu_stream_t, gpu_event_t)                                        \
    X(int, aclrtCreateEventExWithFlag, gpu_event_t *, uint32_t)                                    \
    X(int, aclrtRecordEvent, gpu_event_t, gpu_stream_t)                                            \
    X(int, aclrtQueryEventStatus, gpu_event_t, int *)                                              \
    X(int, aclrtSynchronizeEvent, gpu_event_t)                                                     \
    X(int, aclrtEventElapsedTime, float *, gpu_event_t, gpu_event_t)                               \
    X(int, aclrtDestroyEvent, gpu_event_t)                                                         \
    X(int, aclrtMalloc, void **, size_t, int)                                                      \
    X(int, aclrtFree, void *)                                                                      \
    X(int, aclrtMallocHost, void **, size_t)                                                       \
    X(int, aclrtFreeHost, void *)                                                                  \
    X(int, aclrtMemcpy, void *, size_t, const void *, size_t, int)                                 \
    X(int, aclrtMemcpyAsync, void *, size_t, const void *, size_t, int, gpu_stream_t)              \
    X(int, aclrtMemsetAsync, void *, size_t, int32_t, size_t, gpu_stream_t)                        \
    X(acl_tensor_t, aclCreateTensor, const int64_t *, uint64_t, acl_type_t, const int64_t *,       \
      int64_t, int, const int64_t *, uint64_t, void *)                                             \
    X(int, aclDestroyTensor, acl_tensor_t)                                                         \
    X(acl_list_t, aclCreateTensorList, const acl_tensor_t *, uint64_t)                             \
    X(int, aclDestroyTensorList, acl_list_t)                                                       \
    X(acl_scalar_t, aclCreateScalar, void *, acl_type_t)                                           \
    X(int, aclDestroyScalar, acl_scalar_t)                                                         \
    X(acl_integers_t, aclCreateIntArray, const int64_t *, uint64_t)                                \
    X(int, aclDestroyIntArray, acl_integers_t)                                                     \
    X(int, aclSetAclOpExecutorRepeatable, acl_executor_t)                                          \
    X(int, aclDestroyAclOpExecutor, acl_executor_t)

/* Operator X is two functions. aclnnXGetWorkspaceSize checks these arguments and makes an executor,
 * which aclnnX then queues and consumes. */
#define ACL_OPERATORS(X)                                                                           \
    X(Matmul, acl_tensor_t, acl_tensor_t, acl_tensor_t, int8_t)                                    \
    X(QuantMatmulV5, acl_tensor_t, acl_tensor_t, acl_tensor_t, acl_tensor_t, acl_tensor_t,         \
      acl_tensor_t, acl_tensor_t, acl_tensor_t, acl_tensor_t, bool, bool, int64_t, acl_tensor_t)   \
    X(WeightQuantBatchMatmulV2, acl_tensor_t, acl_tensor_t, acl_tensor_t, acl_tensor_t,            \
      acl_tensor_t, acl_tensor_t, acl_tensor_t, int, acl_tensor_t)                                 \
    X(GroupedMatmulV5, acl_list_t, acl_list_t, acl_list_t, acl_list_t, acl_list_t, acl_list_t,     \
      acl_list_t, acl_list_t, acl_tensor_t, acl_list_t, acl_list_t, acl_list_t, int64_t, int64_t,  \
      int64_t, int64_t, acl_integers_t, acl_list_t, acl_list_t, acl_list_t)                        \
    X(DynamicMxQuant, acl_tensor_t, int64_t, char *, int64_t, int64_t, int64_t, acl_tensor_t,      \
      acl_tensor_t)                                                                                \
    X(AntiMxQuant, acl_tensor_t, acl_tensor_t, int64_t, int64_t, acl_tensor_t)                     \
    X(IndexSelect, acl_tensor_t, int64_t, acl_tensor_t, acl_tensor_t)                              \
    X(Relu, acl_tensor_t, acl_tensor_t)                                                            \
    X(GeluV2, acl_tensor_t, int64_t, acl_tensor_t)                                                 \
    X(Silu, acl_tensor_t, acl_tensor_t)                                                            \
    X(Sigmoid, acl_tensor_t, acl_tensor_t)                                                         \
    X(Cast, acl_tensor_t, acl_type_t, acl_tensor_t)                                                \
    X(InplaceCopy, acl_tensor_t, acl_tensor_t)                                                     \
    X(InplaceFillScalar, acl_tensor_t, acl_scalar_t)                                               \
    X(Add, acl_tensor_t, acl_tensor_t, acl_scalar_t, acl_tensor_t)                                 \
    X(Adds, acl_tensor_t, acl_scalar_t, acl_scalar_t, acl_tensor_t)                                \
    X(Mul, acl_tensor_t, acl_tensor_t, acl_tensor_t)                                               \
    X(Muls, acl_tensor_t, acl_scalar_t, acl_tensor_t)                                              \
    X(Div, acl_tensor_t, acl_tensor_t, acl_tensor_t)                                               \
    X(Clamp, acl_tensor_t, acl_scalar_t, acl_scalar_t, acl_tensor_t)                               \
    X(Amax, acl_tensor_t, acl_integers_t, bool, acl_tensor_t)                                      \
    X(ReduceSum, acl_tensor_t, acl_integers_t, bool, acl_type_t, acl_tensor_t)                     \
    X(BitwiseAndScalar, acl_tensor_t, acl_scalar_t, acl_tensor_t)                                  \
    X(BitwiseOrTensor, acl_tensor_t, acl_tensor_t, acl_tensor_t)

#define ACL_OPERATOR_NUMBER(name, ...) ACLNN_##name,
typedef enum { ACL_OPERATORS(ACL_OPERATOR_NUMBER) ACLNN_COUNT } acl_operator_t;

/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators */
#define ACL_FUNCTION_FIELD(result, name, ...) result (*name)(__VA_ARGS__);
#define ACL_PLANNER_FIELD(name, ...)          int (*name)(__VA_ARGS__, uint64_t *, acl_executor_t *);
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct {
    ACL_FUNCTIONS(ACL_FUNCTION_FIELD)
    struct {
        ACL_OPERATORS(ACL_PLANNER_FIELD)
    } plan;
    /* NULL for an operator that is not installed. */
    int (*launch[ACLNN_COUNT])(void *workspace, uint64_t size, acl_executor_t, gpu_stream_t);
    bool is_custom[ACLNN_COUNT]; /* it comes from a user's package */

    char soc[32];        /* "Ascend910B4" */
    bool has_mx;         /* FP8, FP4 and the operators that take them */
    const char *package; /* what installs this SoC's operators */
} acl_t;

/* The process's libraries, once the vendor has started. */
extern acl_t acl;

/* ACL behind the common runtime table. It has no modules, kernels or BLAS. */
extern const gpu_vendor_t ascend_vendor;

/* "aclnnMatmul" */
const char *acl_operator_name(acl_operator_t number);

/* DEV_OK if `result` is 0. Otherwise the error names `call` and has ACL's own text. Its status is
 * that of a lack of memory or of a device fault if the code says so, else `usual`. */
dev_status_t acl_check(const char *call, int result, dev_status_t usual, dev_error_t *err);

#endif
