/* The HIP face. NEW_PROPERTIES, if defined, is the symbol that fills the newer layout. The numbers
 * here are written out, so that a slip in devd's own is not repeated. */
#include <stdio.h>
#include <string.h>

#include "server/backends/hip/symbols.h"
#include "server/backends/hip/types.h"
#include "tests/gpu/standin/standin.h"

#define DECLARE(name, ...) DEV_API int name(__VA_ARGS__);
HIP_SYMBOLS(DECLARE)
DEV_API const char *hipGetErrorString(int code);
DEV_API int hipGetDeviceProperties(void *out_properties, int ordinal);

#define NAME(hip, cuda) hip
#include "tests/gpu/standin/alike.h"

int hipGetDeviceCount(int *out_count)
{
    return standin_count_devices("HIP_VISIBLE_DEVICES", out_count);
}

int hipInit(unsigned flags)
{
    int count;
    return flags ? STANDIN_BAD_VALUE : hipGetDeviceCount(&count) ? STANDIN_BAD_DEVICE : 0;
}

int hipSetDevice(int ordinal)
{
    return standin_select(ordinal);
}

const char *hipGetErrorString(int code)
{
    return standin_error_text(code);
}

int hipGetLastError(void)
{
    return 0;
}

static int fill_properties(char *bytes, int ordinal, size_t size, size_t arch_at, size_t units_at)
{
    memset(bytes, 1, size);
    if (standin_name(bytes, 256, ordinal) != 0)
        return STANDIN_BAD_DEVICE;
    snprintf(bytes + arch_at, 256, "%s:sramecc+:xnack-", standin_arch(ordinal));
    memcpy(bytes + units_at, &(int){STANDIN_UNITS}, sizeof(int));
    return 0;
}

#ifdef NEW_PROPERTIES
DEV_API int NEW_PROPERTIES(void *out_properties, int ordinal);

/* Hygon does not publish its layout, so one architecture poses as having another. */
int NEW_PROPERTIES(void *out_properties, int ordinal)
{
    bool odd = standin_arch(ordinal) && strcmp(standin_arch(ordinal), "gfx938") == 0;
    return odd ? fill_properties(out_properties, ordinal, 4000, 2000, 1000)
               : fill_properties(out_properties, ordinal, 1472, 1160, 388);
}
#endif

int hipGetDeviceProperties(void *out_properties, int ordinal)
{
    return fill_properties(out_properties, ordinal, 792, 396, 336);
}

int hipMalloc(void **out_address, size_t size)
{
    return standin_alloc(out_address, size);
}

int hipFree(void *address)
{
    standin_wait_for_all();
    return standin_free(address);
}

int hipHostFree(void *host)
{
    standin_wait_for_all();
    return standin_free_pinned(host);
}

int hipMemcpyAsync(void *to, const void *from, size_t size, hipMemcpyKind kind, void *stream)
{
    if (kind != 1 && kind != 2)
        standin_misuse("a copy of kind %d", kind);
    return (kind == 1 ? standin_upload : standin_download)(to, from, size, stream);
}

int hipMemsetAsync(void *address, int byte, size_t size, void *stream)
{
    return standin_set(address, byte, size, stream);
}
