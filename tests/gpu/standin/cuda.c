/* The face of the CUDA driver. A device's handle is its ordinal. */
#include <stdlib.h>
#include <string.h>

#include "server/backends/cuda/symbols.h"
#include "server/backends/cuda/types.h"
#include "tests/gpu/standin/standin.h"

#define DECLARE(name, ...) DEV_API int name(__VA_ARGS__);
CUDA_SYMBOLS(DECLARE)

#define NAME(hip, cuda) cuda
#include "tests/gpu/standin/alike.h"

#define NOT_INITIALISED 3

static int device_count, context_device;

int cuInit(unsigned flags)
{
    return flags ? STANDIN_BAD_VALUE : standin_count_devices("CUDA_VISIBLE_DEVICES", &device_count);
}

int cuGetErrorString(CUresult code, const char **out_text)
{
    *out_text = standin_error_text(code);
    return 0;
}

int cuDeviceGetCount(int *out_count)
{
    *out_count = device_count;
    return device_count ? 0 : NOT_INITIALISED;
}

int cuDeviceGet(int *out_device, int ordinal)
{
    *out_device = ordinal;
    return standin_arch(ordinal) ? 0 : STANDIN_BAD_DEVICE;
}

int cuDeviceGetAttribute(int *out_value, CUdevice_attribute attribute, int device)
{
    int capability = (int)strtol(standin_arch(device) + strlen("sm_"), NULL, 10);
    *out_value = attribute == 75   ? capability / 10
                 : attribute == 76 ? capability % 10
                                   : STANDIN_UNITS;
    return attribute == 75 || attribute == 76 || attribute == 16 ? 0 : STANDIN_BAD_VALUE;
}

int cuDevicePrimaryCtxRetain(CUcontext *out_context, int device)
{
    context_device = device;
    *out_context = &context_device;
    return 0;
}

int cuCtxSetCurrent(CUcontext context)
{
    return standin_select(*(int *)context);
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    return device == context_device ? standin_select(-1) : STANDIN_BAD_DEVICE;
}

int cuMemAlloc_v2(CUdeviceptr *out_address, size_t size)
{
    void *address = NULL;
    int code = standin_alloc(&address, size);
    *out_address = (uintptr_t)address;
    return code;
}

int cuMemFree_v2(CUdeviceptr address)
{
    return standin_free((void *)address);
}

int cuMemFreeHost(void *host)
{
    return standin_free_pinned(host);
}

int cuMemsetD8Async(CUdeviceptr address, unsigned char byte, size_t size, void *stream)
{
    return standin_set((void *)address, byte, size, stream);
}

int cuMemcpyHtoDAsync_v2(CUdeviceptr address, const void *pinned, size_t size, void *stream)
{
    return standin_upload((void *)address, pinned, size, stream);
}

int cuMemcpyDtoHAsync_v2(void *pinned, CUdeviceptr address, size_t size, void *stream)
{
    return standin_download(pinned, (void *)address, size, stream);
}
