/* The stand-in's runtime: each kind of check can fail, and each fault can be injected. */
#include "rig.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static char host[256];

static void launch_relu(void)
{
    acl_tensor_t *x = rig_tensor(ACL_F32, DIMS(2), (float[]){-1, 2});
    RUN(aclnnRelu, x, x);
}

static void *allocate_on_new_thread(void *code)
{
    void *memory;
    *(int *)code = aclrtMalloc(&memory, 1, 0);
    return NULL;
}

static void calls_need_a_context(void **state)
{
    (void)state;
    pthread_t thread;
    int code;
    OK(pthread_create(&thread, NULL, allocate_on_new_thread, &code));
    OK(pthread_join(thread, NULL));
    assert_int_equal(code, ACL_NO_CONTEXT);

    void *memory = rig_memory(NULL, 64);
    REJECTED(aclrtSetDevice(2), ACL_BAD_DEVICE, "device 2");
    OK(aclrtSetDevice(1));
    REJECTED(aclrtSynchronizeStream(stream), ACL_OTHER_CONTEXT, "device 0");
    assert_null(aclGetRecentErrMsg());
    assert_int_equal(aclrtPeekAtLastError(0), ACL_OTHER_CONTEXT);
    MISUSE("not in the memory of device 1", aclrtMemcpy(memory, 64, host, 64, ACL_HOST_TO_DEVICE));
    OK(aclrtResetDevice(1));
    OK(aclrtSetDevice(0));
    OK(aclrtResetDevice(0));

    MISUSE("already destroyed", aclrtDestroyStream(stream), aclrtSynchronizeStream(stream));
    IN_CHILD(0, "rejected: aclrtFree", aclrtFree(NULL));
}

static void device_memory_is_hidden_and_bounded(void **state)
{
    (void)state;
    char *memory = rig_memory(NULL, 64);
    void *other;
    EXPECT(memory, uint8_t, 0xFF, 0xFF);
    IN_CHILD(SIGSEGV, "", host[0] = *(volatile char *)memory);
    MISUSE("runs past", aclrtMemcpy(host, 64, memory + 1, 64, ACL_DEVICE_TO_HOST));
    MISUSE("runs past", aclrtMemcpy(memory, 65, host, 1, ACL_HOST_TO_DEVICE));
    MISUSE("runs past", aclrtMemsetAsync(memory + 32, 33, 0, 33, stream));
    MISUSE("is device memory", aclrtMemcpy(memory, 64, host, 64, ACL_DEVICE_TO_HOST));
    MISUSE("overlap", aclrtMemcpy(memory, 8, memory + 4, 8, ACL_DEVICE_TO_DEVICE));
    MISUSE("64 bytes", aclrtMemcpyAsync(memory, 8, memory + 32, 8, ACL_DEVICE_TO_DEVICE, stream));
    REJECTED(aclrtMemcpy(memory, 4, host, 8, ACL_HOST_TO_DEVICE), ACL_BAD_ARGUMENT, "8 bytes");
    REJECTED(aclrtMemcpy(memory, 4, host, 0, ACL_HOST_TO_DEVICE), ACL_BAD_ARGUMENT, "0 bytes");
    REJECTED(aclrtMemcpyAsync(host, 1, host + 1, 1, ACL_HOST_TO_HOST, stream), ACL_UNSUPPORTED,
             "within the host");
    REJECTED(aclrtMalloc(&other, 0, 0), ACL_BAD_ARGUMENT, "size is 0");
    REJECTED(aclrtMalloc(&other, (size_t)4096 << 20, 0), ACL_NO_MEMORY, "no memory");
    REJECTED(aclrtFree(NULL), ACL_BAD_ARGUMENT, "not the start");
    REJECTED(aclrtFree(memory + 32), ACL_BAD_ARGUMENT, "not the start");
    REJECTED(aclrtFreeHost(memory), ACL_BAD_ARGUMENT, "not the start");
}

static void work_waits_until_it_is_asked_after(void **state)
{
    (void)state;
    void *memory = rig_memory(NULL, 64), *pinned;
    acl_event_t *start, *end;
    int done;
    float ms;
    OK(aclrtMallocHost(&pinned, 64));
    OK(aclrtCreateEventExWithFlag(&start, ACL_EVENT_TIMING));
    OK(aclrtCreateEventExWithFlag(&end, ACL_EVENT_TIMING));
    OK(aclrtRecordEvent(start, stream));
    OK(aclrtMemsetAsync(memory, 64, 7, 64, stream));
    OK(aclrtMemcpyAsync(pinned, 64, memory, 64, ACL_DEVICE_TO_HOST, stream));
    OK(aclrtRecordEvent(end, stream));

    MISUSE("in use by a queued aclrtMemsetAsync", aclrtFree(memory));
    MISUSE("in use by a queued aclrtMemcpyAsync", aclrtFreeHost(pinned));
    MISUSE("in use", aclrtMemcpy(host, 64, memory, 64, ACL_DEVICE_TO_HOST));
    REJECTED(aclrtEventElapsedTime(&ms, start, end), ACL_NO_TIMESTAMP, "complete");
    OK(aclrtQueryEventStatus(end, &done));
    assert_true(!done && *(char *)pinned == 0);
    OK(aclrtQueryEventStatus(end, &done));
    assert_true(done && *(char *)pinned == 7);
    OK(aclrtEventElapsedTime(&ms, start, end));
    REJECTED(aclrtEventElapsedTime(&ms, end, start), ACL_TIMESTAMPS_REVERSED, "before");
    REJECTED(aclrtStreamWaitEvent(stream, end), ACL_UNSUPPORTED, "sync flag");
    OK(aclrtDestroyEvent(start) || aclrtDestroyEvent(end) || aclrtFreeHost(pinned));
}

static void streams_race_unless_an_event_orders_them(void **state)
{
    (void)state;
    void *from = rig_memory(NULL, 64), *to = rig_memory(NULL, 64);
    acl_stream_t *other;
    acl_event_t *filled;
    OK(aclrtCreateStream(&other));
    OK(aclrtCreateEventExWithFlag(&filled, ACL_EVENT_CROSS_STREAM));
    OK(aclrtMemsetAsync(from, 64, 7, 64, other));
    OK(aclrtRecordEvent(filled, other));
    OK(aclrtSynchronizeStream(stream));
    MISUSE("races", aclrtMemcpyAsync(to, 64, from, 64, ACL_DEVICE_TO_DEVICE, stream));
    OK(aclrtStreamWaitEvent(stream, filled));
    OK(aclrtMemcpyAsync(to, 64, from, 64, ACL_DEVICE_TO_DEVICE, stream));
    EXPECT(to, uint8_t, 7, 7);
    OK(aclrtDestroyEvent(filled) || aclrtDestroyStream(other));
}

static void executors_and_descriptors_have_lifetimes(void **state)
{
    (void)state;
    acl_tensor_t *x = rig_tensor(ACL_F32, DIMS(256), NULL);
    void *data = rig_last, *workspace = rig_memory(NULL, 1024);
    OK(PLAN(aclnnRelu, x, x));
    MISUSE("already destroyed", aclDestroyTensor(x), LAUNCH(aclnnRelu));
    MISUSE("already destroyed", aclDestroyTensorList(aclCreateTensorList(&x, 1)),
           aclDestroyTensor(x));
    MISUSE("made for aclnnRelu", LAUNCH(aclnnSilu));
    MISUSE("asked for", aclnnRelu(workspace, planned_bytes - 1, planned, stream));
    MISUSE("runs past", aclnnRelu(rig_memory(NULL, 64), planned_bytes, planned, stream));
    MISUSE("workspace overlaps", aclnnRelu(data, planned_bytes, planned, stream));
    MISUSE("only a repeatable", aclDestroyAclOpExecutor(planned));
    OK(aclrtMemsetAsync(workspace, 1024, 0, 1024, stream));
    OK(aclnnRelu(workspace, planned_bytes, planned, stream));
    MISUSE("consumed", LAUNCH(aclnnRelu));
    EXPECT(workspace, uint8_t, 0xFF);

    OK(PLAN(aclnnRelu, x, x));
    OK(aclSetAclOpExecutorRepeatable(planned));
    OK(aclnnRelu(workspace, planned_bytes, planned, stream));
    OK(LAUNCH(aclnnRelu));
    OK(aclDestroyAclOpExecutor(planned));
    MISUSE("in use by a queued aclnnRelu", aclrtFree(workspace));
}

static void relu_at(void *data, int64_t storage, int64_t in_offset, int64_t out_offset)
{
    RUN(aclnnRelu, rig_view(data, storage, ACL_F32, DIMS(8), NULL, in_offset),
        rig_view(data, storage, ACL_F32, DIMS(8), NULL, out_offset));
}

static void tensors_must_be_well_placed(void **state)
{
    (void)state;
    char *memory = rig_memory(NULL, 64);
    relu_at(memory, 16, 0, 8);
    MISUSE("not aligned", relu_at(memory + 16, 8, 0, 0));
    MISUSE("runs past", relu_at(memory, 17, 0, 0));
    MISUSE("not in the memory", relu_at(host, 8, 0, 0));
    MISUSE("out overlaps self", relu_at(memory, 16, 0, 4));
    acl_tensor_t *beyond = rig_view(memory, 16, ACL_F32, DIMS(8), NULL, 9);
    REJECTED(PLAN(aclnnRelu, beyond, beyond), ACLNN_BAD_ARGUMENT, "storage of 16");
}

static void leaks_are_fatal(void **state)
{
    (void)state;
    MISUSE("aclFinalize: leak of the stream", aclFinalize());
    MISUSE("exit: leak of 48 bytes of device", rig_memory(NULL, 48), aclrtDestroyStream(stream),
           exit(0));
    acl_tensor_t *x = rig_tensor(ACL_F32, DIMS(2), NULL);
    MISUSE("leak of the executor", PLAN(aclnnRelu, x, x), aclDestroyTensor(x),
           aclrtDestroyStream(stream), aclFinalize());
}

static void fault_passes_unseen_by_queries(void)
{
    int busy;
    launch_relu();
    OK(aclrtStreamQuery(stream, &busy) || aclrtStreamQuery(stream, &busy) || busy);
    REJECTED(aclrtSynchronizeStream(stream), ACL_CORE_FAULT, "exception");
}

static void fault_stops_the_stream(void)
{
    int busy;
    OK(aclrtSetStreamFailureMode(stream, 1));
    launch_relu();
    OK(aclrtStreamQuery(stream, &busy));
    REJECTED(aclrtStreamQuery(stream, &busy), ACL_CORE_FAULT, "exception");
    REJECTED(aclrtMemsetAsync(rig_last, 1, 0, 1, stream), ACL_CORE_FAULT, "exception");
}

static void wait_times_out(void)
{
    int busy;
    launch_relu();
    REJECTED(aclrtSynchronizeStreamWithTimeout(stream, 10), ACL_WAIT_TIMED_OUT, "timed out");
    OK(aclrtStreamQuery(stream, &busy) || aclrtStreamQuery(stream, &busy) || !busy);
}

static void faults_are_injected_across_processes(void **state)
{
    (void)state;
    void *memory;
    rig_inject("207001 once");
    REJECTED(aclrtMalloc(&memory, 1, 0), ACL_NO_MEMORY, "no memory");
    rig_memory(NULL, 1);
    rig_inject("207001 always 1");
    rig_memory(NULL, 1);
    rig_inject("507015 always");
    IN_CHILD(0, "", fault_passes_unseen_by_queries());
    IN_CHILD(0, "", fault_stops_the_stream());
    rig_inject("507046 once\n");
    IN_CHILD(0, "", wait_times_out());
    launch_relu();
    EXPECT(rig_last, float, 0, 2);
}

static void *open_in(const char *tree, const char *library)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/%s", CANN_TREES, tree, library);
    return dlopen(path, RTLD_NOW);
}

static void trees_hold_what_they_claim(void **state)
{
    (void)state;
    void *nn = open_in("split", "lib64/libopapi_nn.so");
    assert_non_null(nn);
    assert_non_null(dlsym(nn, "aclnnMatmul"));
    assert_null(dlsym(nn, "aclnnGroupedMatmulV5"));
    assert_null(dlsym(nn, "aclInit"));
    assert_null(open_in("toolkit", "lib64/libopapi.so"));
    assert_null(open_in("no-hccl", "lib64/libopapi.so"));
    const char *reason = dlerror();
    assert_contains(reason, "libhccl.so");
    MISUSE("libhccl.so was loaded", open_in("single", "lib64/libhccl.so"));
}

static void the_custom_package_shows(void **state)
{
    (void)state;
    void *package = open_in("custom", "opp/vendors/example/op_api/lib/libcust_opapi.so");
    __typeof__(aclnnMatmulGetWorkspaceSize) *customGetWorkspaceSize;
    __typeof__(aclnnMatmul) *custom;
    assert_non_null(package);
    *(void **)&customGetWorkspaceSize = dlsym(package, "aclnnMatmulGetWorkspaceSize");
    *(void **)&custom = dlsym(package, "aclnnMatmul");
    acl_tensor_t *x = rig_tensor(ACL_F32, DIMS(1, 1), (float[]){3});
    acl_tensor_t *out = rig_tensor(ACL_F32, DIMS(1, 1), NULL);
    RUN(custom, x, x, out, 0);
    EXPECT(rig_last, float, 9);
    assert_contains(rig_trace(), "custom aclnnMatmul\n");
    setenv("ACL_STANDIN_CUSTOM_BUG", "1", 1);
    RUN(custom, x, x, out, 0);
    EXPECT(rig_last, float, -9);
}

static void nothing_works_before_init(void **state)
{
    (void)state;
    REJECTED(aclrtSetDevice(0), ACL_UNINITIALISED, "aclInit");
    REJECTED(PLAN(aclnnRelu, NULL, NULL), ACLNN_RUNTIME_ERROR, "aclInit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_works_before_init),
        RIG_TEST(calls_need_a_context),
        RIG_TEST(device_memory_is_hidden_and_bounded),
        RIG_TEST(work_waits_until_it_is_asked_after),
        RIG_TEST(streams_race_unless_an_event_orders_them),
        RIG_TEST(executors_and_descriptors_have_lifetimes),
        RIG_TEST(tensors_must_be_well_placed),
        RIG_TEST(leaks_are_fatal),
        RIG_TEST(faults_are_injected_across_processes),
        RIG_TEST(trees_hold_what_they_claim),
        RIG_TEST(the_custom_package_shows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
