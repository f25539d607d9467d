/* The calls that HIP and CUDA have alike. A face defines NAME(hip, cuda) to pick its own. */
#ifndef DEV_TESTS_STANDIN_ALIKE_H
#define DEV_TESTS_STANDIN_ALIKE_H

#include "tests/gpu/standin/standin.h"

// NOLINTBEGIN(misc-definitions-in-headers): each library includes this once

int NAME(hipDeviceGetName, cuDeviceGetName)(char *out_name, int capacity, int ordinal)
{
    return standin_name(out_name, capacity, ordinal);
}

int NAME(hipMemGetInfo, cuMemGetInfo_v2)(size_t *out_free, size_t *out_total)
{
    return standin_memory_info(out_free, out_total);
}

int NAME(hipHostMalloc, cuMemHostAlloc)(void **out_host, size_t size, unsigned flags)
{
    return standin_alloc_pinned(out_host, size, flags);
}

int NAME(hipStreamCreateWithFlags, cuStreamCreate)(void **out_stream, unsigned flags)
{
    return standin_stream_create(out_stream, flags);
}

int NAME(hipStreamDestroy, cuStreamDestroy_v2)(void *stream)
{
    return standin_stream_destroy(stream);
}

int NAME(hipStreamSynchronize, cuStreamSynchronize)(void *stream)
{
    return standin_stream_wait(stream);
}

int NAME(hipStreamWaitEvent, cuStreamWaitEvent)(void *stream, void *event, unsigned flags)
{
    return standin_stream_follow(stream, event, flags);
}

int NAME(hipEventCreateWithFlags, cuEventCreate)(void **out_event, unsigned flags)
{
    return standin_event_create(out_event, flags);
}

int NAME(hipEventDestroy, cuEventDestroy_v2)(void *event)
{
    return standin_event_destroy(event);
}

int NAME(hipEventRecord, cuEventRecord)(void *event, void *stream)
{
    return standin_event_record(event, stream);
}

int NAME(hipEventQuery, cuEventQuery)(void *event)
{
    return standin_event_query(event);
}

int NAME(hipEventSynchronize, cuEventSynchronize)(void *event)
{
    return standin_event_wait(event);
}

int NAME(hipEventElapsedTime, cuEventElapsedTime)(float *out_ms, void *start, void *stop)
{
    return standin_event_elapsed(out_ms, start, stop);
}

int NAME(hipModuleLoadData, cuModuleLoadData)(void **out_module, const void *image)
{
    return standin_module_load(out_module, image);
}

int NAME(hipModuleUnload, cuModuleUnload)(void *module)
{
    return standin_module_unload(module);
}

int NAME(hipModuleGetFunction, cuModuleGetFunction)(void **out_function, void *module,
                                                    const char *symbol)
{
    return standin_module_find(out_function, module, symbol);
}

int NAME(hipModuleLaunchKernel, cuLaunchKernel)(void *function, unsigned grid_x, unsigned grid_y,
                                                unsigned grid_z, unsigned block_x, unsigned block_y,
                                                unsigned block_z, unsigned shared_bytes,
                                                void *stream, void **params, void **extra)
{
    return standin_launch(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream, params, extra);
}

// NOLINTEND(misc-definitions-in-headers)

#endif
