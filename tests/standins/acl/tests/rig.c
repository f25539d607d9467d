#include "rig.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define MAX_OWNED 256

acl_stream_t *stream;
uint64_t planned_bytes;
acl_executor_t *planned;
void *rig_last;

static struct {
    void *memory;
    acl_tensor_t *tensor;
    acl_list_t *list;
    acl_scalar_t *scalar;
} owned[MAX_OWNED];
static int owned_count;

static const char *const files[] = {"ACL_STANDIN_REPORT", "ACL_STANDIN_TRACE",
                                    "ACL_STANDIN_INJECT"};
static char folder[64];
static pid_t child;

static int own(void)
{
    assert_true(owned_count < MAX_OWNED);
    memset(&owned[owned_count], 0, sizeof *owned);
    return owned_count++;
}

int rig_setup(void **state)
{
    (void)state;
    snprintf(folder, sizeof folder, "/tmp/acl-standin-XXXXXX");
    assert_non_null(mkdtemp(folder));
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        char path[128];
        snprintf(path, sizeof path, "%s/%s", folder, files[i]);
        setenv(files[i], path, 1);
    }
    unsetenv("ACL_STANDIN_SOC");
    setenv("ACL_STANDIN_DEVICES", "2", 1);
    return aclInit(NULL) || aclrtSetDevice(0) || aclrtCreateStream(&stream);
}

static const char *path_of(const char *setting)
{
    const char *path = getenv(setting);
    return path ? path : "";
}

int rig_teardown(void **state)
{
    (void)state;
    OK(aclrtDestroyStream(stream));
    while (owned_count > 0) {
        int i = --owned_count;
        if (owned[i].memory)
            OK(aclrtFree(owned[i].memory));
        OK(aclDestroyTensor(owned[i].tensor));
        OK(aclDestroyTensorList(owned[i].list));
        OK(aclDestroyScalar(owned[i].scalar));
    }
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        unlink(path_of(files[i]));
    return rmdir(folder) || aclrtResetDevice(0) || aclFinalize();
}

void *rig_memory(const void *bytes, size_t size)
{
    void **memory = &owned[own()].memory;
    OK(aclrtMalloc(memory, size, 0));
    if (bytes)
        OK(aclrtMemcpy(*memory, size, bytes, size, ACL_HOST_TO_DEVICE));
    return *memory;
}

acl_tensor_t *rig_view(void *data, int64_t storage, int type, const int64_t *dims,
                       const int64_t *strides, int64_t offset)
{
    uint64_t rank = 0;
    while (dims[rank])
        rank++;
    return owned[own()].tensor =
               aclCreateTensor(dims, rank, type, strides, offset, ACL_ND, &storage, 1, data);
}

acl_tensor_t *rig_tensor(int type, const int64_t *dims, const void *bytes)
{
    static const int bits[] = {
        [ACL_F32] = 32, [ACL_F16] = 16, [ACL_I8] = 8,   [ACL_I32] = 32,
        [ACL_U8] = 8,   [ACL_U16] = 16, [ACL_I64] = 64, [ACL_BF16] = 16,
        [ACL_E5M2] = 8, [ACL_E4M3] = 8, [ACL_E8M0] = 8, [ACL_E2M1] = 4,
    };
    int64_t count = 1;
    for (const int64_t *dim = dims; *dim; dim++)
        count *= *dim;
    rig_last = rig_memory(bytes, (count * bits[type] + 7) / 8);
    return rig_view(rig_last, count, type, dims, NULL, 0);
}

acl_list_t *rig_list(acl_tensor_t *tensor)
{
    for (int i = 0; i < owned_count; i++)
        if (owned[i].tensor == tensor)
            owned[i].tensor = NULL;
    return owned[own()].list = aclCreateTensorList(&tensor, 1);
}

acl_scalar_t *rig_scalar(int type, void *value)
{
    return owned[own()].scalar = aclCreateScalar(value, type);
}

void rig_expect(const void *data, const void *expected, size_t size)
{
    char actual[256];
    OK(aclrtSynchronizeStream(stream));
    OK(aclrtMemcpy(actual, sizeof actual, data, size, ACL_DEVICE_TO_HOST));
    assert_memory_equal(actual, expected, size);
}

static const char *contents(const char *setting)
{
    static char text[4096];
    FILE *file = fopen(path_of(setting), "r");
    size_t length = file ? fread(text, 1, sizeof text - 1, file) : 0;
    text[length] = '\0';
    if (file)
        fclose(file);
    return text;
}

const char *rig_trace(void)
{
    return contents("ACL_STANDIN_TRACE");
}

void rig_inject(const char *line)
{
    FILE *file = fopen(path_of("ACL_STANDIN_INJECT"), "w");
    assert_non_null(file);
    fputs(line, file);
    fclose(file);
}

bool rig_fork(void)
{
    unlink(path_of("ACL_STANDIN_REPORT"));
    fflush(NULL);
    child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        /* No core file, and no return into cmocka's loop from a signal or a failed assertion. */
        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGSEGV, SIG_DFL);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
    }
    return child == 0;
}

void rig_reap(int expected_signal, const char *text)
{
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_contains(contents("ACL_STANDIN_REPORT"), text);
    assert_int_equal(WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status),
                     expected_signal);
}
