/* Compiling this checks devd's declarations against a real hip_runtime_api.h, of any release. */
#include <hip/hip_runtime_api.h>
#include <stddef.h>

#include "server/backends/common/runtime.h"
#include "server/backends/hip/symbols.h"

#define SAME(name, ...)                                                                            \
    _Static_assert(_Generic(&(name), hipError_t(*)(__VA_ARGS__) : 1, default : 0), #name);
#define EQUAL(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs)

HIP_SYMBOLS(SAME)
SAME(hipGetDeviceProperties, hipDeviceProp_t *, int)
EQUAL(_Generic(&hipGetErrorString, const char *(*)(hipError_t) : 1, default : 0), 1);

EQUAL(sizeof(int), sizeof(hipError_t));
EQUAL(sizeof(int), sizeof(hipMemcpyKind));
EQUAL(4 * sizeof(void *),
      sizeof(hipStream_t) + sizeof(hipEvent_t) + sizeof(hipModule_t) + sizeof(hipFunction_t));

EQUAL(0, hipSuccess);
EQUAL(0, hipHostMallocDefault);
EQUAL(GPU_OUT_OF_MEMORY, hipErrorOutOfMemory);
EQUAL(GPU_NOT_READY, hipErrorNotReady);
EQUAL(GPU_STREAM_NON_BLOCKING, hipStreamNonBlocking);
EQUAL(GPU_EVENT_TIMED, hipEventDefault);
EQUAL(GPU_EVENT_UNTIMED, hipEventDisableTiming);
EQUAL(HIP_HOST_TO_DEVICE, hipMemcpyHostToDevice);
EQUAL(HIP_DEVICE_TO_HOST, hipMemcpyDeviceToHost);

#ifdef hipDeviceProp_t /* from ROCm 6 on, a macro for the newer layout */
EQUAL(HIP_NEW_ARCH_AT, offsetof(hipDeviceProp_t, gcnArchName));
EQUAL(HIP_NEW_UNITS_AT, offsetof(hipDeviceProp_t, multiProcessorCount));
#else
EQUAL(HIP_OLD_ARCH_AT, offsetof(hipDeviceProp_t, gcnArchName));
EQUAL(HIP_OLD_UNITS_AT, offsetof(hipDeviceProp_t, multiProcessorCount));
#endif
