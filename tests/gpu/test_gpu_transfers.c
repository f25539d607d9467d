/* The GPU back end's copies, through its vtable, on the stand-in. There, work runs only when it is
 * waited for, so what has not run shows what was not waited for. */
#include <dlfcn.h>
#include <stdlib.h>

#include "proto/wire/wire.h"
#include "server/backends/backend.h"
#include "server/backends/common/crash_guard.h"
#include "tests/test.h"

#define BYTES (3 * DEV_MAX_BULK + 1000)

#define assert_ok(call) assert_int_equal(call, DEV_OK)

extern const backend_t hip_backend;
const backend_t *const backend_list[] = {&hip_backend, NULL};

static backend_device_t *device;
static dev_error_t err;
static uint8_t chunk[DEV_MAX_BULK];

static int open_device(void **state)
{
    (void)state;
    static crash_guard_t crash_guard;
    static const backend_options_t options = {.kernel_dir = EMULATED_BUNDLES};
    setenv("DEVD_HIP_LIBRARY", STANDIN_HIP, 1);
    setenv("STANDIN_ARCHS", "gfx1100", 1);
    setenv("STANDIN_MEMORY", "128M", 1);
    setenv("DEVD_KERNELS_OFF", "*_*", 1);
    crash_guard_attach(&crash_guard);
    return hip_backend.open(0, &options, &device, &err);
}

static int close_device(void **state)
{
    (void)state;
    hip_backend.close(device);
    return 0;
}

static char *take(size_t size)
{
    void *address = NULL;
    assert_ok(hip_backend.alloc(device, size, &address, &err));
    return address;
}

static void write_bytes(char *address, size_t size, int value)
{
    for (size_t at = 0; at < size; at += DEV_MAX_BULK) {
        memset(chunk, value, sizeof chunk);
        assert_ok(hip_backend.upload(device, address + at, chunk, DEV_MIN(size - at, DEV_MAX_BULK),
                                     &err));
        memset(chunk, ~value, sizeof chunk); /* the call is done with it */
    }
}

static void expect_bytes(const char *address, size_t size, int value)
{
    for (size_t at = 0; at < size; at += DEV_MAX_BULK) {
        size_t piece = DEV_MIN(size - at, DEV_MAX_BULK);
        assert_ok(hip_backend.download(device, chunk, address + at, piece, &err));
        assert_int_equal(chunk[0], value);
        assert_memory_equal(chunk, chunk + 1, piece - 1);
    }
}

static void submit_fill(backend_job_t *job, char *address, size_t size, int value)
{
    *job = (backend_job_t){.op = {DEV_OP_FILL,
                                  .out = {{DEV_UINT8, 1, {(int64_t)size}}, .data = address},
                                  .params = {{.real = value}}}};
    assert_ok(dev_op_check(&job->op, &err));
    hip_backend.submit(device, job);
    hip_backend.end_run(device);
}

static void await(const backend_job_t *job)
{
    while (!hip_backend.poll(device))
        continue;
    assert_ok(job->error.status);
    assert_true(job->device_ns > 0);
}

static void uploads_outlast_the_staging_ring(void **state)
{
    (void)state;
    enum { COUNT = 100, SIZE = 200001 };
    char *address = take((size_t)COUNT * SIZE);
    for (size_t i = 0; i < COUNT; i++)
        write_bytes(address + i * SIZE, SIZE, (int)i);
    for (size_t i = 0; i < COUNT; i++)
        expect_bytes(address + i * SIZE, SIZE, (int)i);
    hip_backend.free(device, address, (size_t)COUNT * SIZE);
}

static void copies_do_not_wait_for_a_kernel(void **state)
{
    (void)state;
    char *busy = take(100), *other = take(BYTES);
    backend_job_t job;
    submit_fill(&job, busy, 100, 7);
    write_bytes(other, BYTES, 9);
    expect_bytes(other, BYTES, 9);
    assert_null(hip_backend.poll(device));
    await(&job);
    expect_bytes(busy, 100, 7);
    hip_backend.free(device, other, BYTES);
    hip_backend.free(device, busy, 100);
}

/* Reading the last chunk makes the earlier ones arrive too, and they are then left untaken. */
static void abandon_a_read(const char *address, int value)
{
    assert_ok(hip_backend.prefetch(device, address, BYTES, &err));
    expect_bytes(address + 3 * DEV_MAX_BULK, BYTES - 3 * DEV_MAX_BULK, value);
}

static void what_was_fetched_ahead_is_never_stale(void **state)
{
    (void)state;
    char *address = take(BYTES);
    abandon_a_read(address, 0);
    write_bytes(address, BYTES, 1);
    expect_bytes(address, BYTES, 1);

    backend_job_t job;
    abandon_a_read(address, 1);
    submit_fill(&job, address, BYTES, 2);
    await(&job);
    expect_bytes(address, BYTES, 2);

    abandon_a_read(address, 2);
    hip_backend.free(device, address, BYTES);
    assert_ptr_equal(take(BYTES), address); /* perhaps by another user */
    expect_bytes(address, BYTES, 0);
    hip_backend.free(device, address, BYTES);
}

static size_t left_to_the_runtime(void)
{
    void *library = dlopen(STANDIN_HIP, RTLD_NOW);
    int (*memory_info)(size_t *, size_t *);
    *(void **)&memory_info = dlsym(library, "hipMemGetInfo");
    size_t available, total;
    assert_int_equal(memory_info(&available, &total), 0);
    dlclose(library);
    return available;
}

static void the_cache_does_not_starve_the_runtime(void **state)
{
    (void)state;
    const size_t cached = 20 * DEV_MIB;
    hip_backend.free(device, take(cached), cached);
    size_t nearly_all = left_to_the_runtime() - 3 * DEV_MIB;
    char *address = take(nearly_all);
    assert_in_range(left_to_the_runtime(), cached, SIZE_MAX);
    hip_backend.free(device, address, nearly_all);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uploads_outlast_the_staging_ring),
        cmocka_unit_test(copies_do_not_wait_for_a_kernel),
        cmocka_unit_test(what_was_fetched_ahead_is_never_stale),
        cmocka_unit_test(the_cache_does_not_starve_the_runtime),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
