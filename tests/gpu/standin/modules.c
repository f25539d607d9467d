/* Modules and launches. The emulator finds a kernel by its name, whatever the code object holds. */
#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "tests/gpu/emulator/emulator.h"
#include "tests/gpu/standin/device.h"

#define OFFLOAD_MAGIC "__CLANG_OFFLOAD_BUNDLE__"
#define MAX_ARGS      4096 /* bytes, as on both vendors' devices */

enum { BAD_IMAGE = 200, NO_SUCH_KERNEL = 500, LAUNCH_FAILED = 719 };

typedef struct {
    object_t object;
    void *module;
    const emulator_kernel_t *kernel;
    dev_text_t symbol;
} function_t;

typedef struct {
    function_t *function;
    unsigned grid_x, grid_y, threads, shared_bytes;
    _Alignas(max_align_t) char args[MAX_ARGS];
} launch_t;

int standin_module_load(void **out_module, const void *image)
{
    int code = device_state() ? device_state() : fault_at("load", "");
    if (code)
        return code;
    if (strncmp(image, ELFMAG, SELFMAG) != 0 &&
        strncmp(image, OFFLOAD_MAGIC, strlen(OFFLOAD_MAGIC)) != 0)
        return BAD_IMAGE;
    *out_module = object_create(MODULE, sizeof(object_t));
    return 0;
}

int standin_module_unload(void *module)
{
    for (function_t *function = object_next(FUNCTION, NULL), *next; function; function = next) {
        next = object_next(FUNCTION, function);
        if (function->module == module)
            object_destroy(FUNCTION, function);
    }
    object_destroy(MODULE, module);
    return device_state();
}

int standin_module_find(void **out_function, void *module, const char *symbol)
{
    const emulator_kernel_t *kernel = emulator_find(symbol);
    if (!kernel)
        return NO_SUCH_KERNEL;
    function_t *function = *out_function = object_create(FUNCTION, sizeof *function);
    *function = (function_t){function->object, object_check(MODULE, module), kernel,
                             dev_text_printable(symbol, strlen(symbol))};
    return device_state();
}

static int run_launch(void *work)
{
    const launch_t *launch = work;
    const function_t *function = object_check(FUNCTION, launch->function);
    int code = fault_at("run:", function->symbol.text);
    if (code)
        return DEV_MAX(code, 0);
    dev_error_t err;
    emulator_launch_t run = {device_arch(),   launch->grid_x, launch->grid_y,
                             launch->threads, launch->args,   launch->shared_bytes};
    if (emulator_run(function->kernel, &run, &err) == DEV_OK)
        return 0;
    fprintf(stderr, "stand-in: %s: %s\n", function->symbol.text, err.message);
    return LAUNCH_FAILED;
}

int standin_launch(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **params, void **extra)
{
    launch_t launch = {
        object_check(FUNCTION, function), grid_x, grid_y, block_x, shared_bytes, {0}};
    if (grid_z != 1 || block_y != 1 || block_z != 1 || extra)
        standin_misuse("a form of launch that the emulator lacks");
    int code = fault_at("launch", "");
    if (code)
        return DEV_MAX(code, 0);
    memcpy(launch.args, params[0], emulator_args_size(launch.function->kernel));
    return stream_queue(stream, run_launch, &launch, sizeof launch);
}
