#include "process.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEXT_SIZE 512

bool sim_initialised;
sim_device_t sim_devices[SIM_MAX_DEVICES];
_Thread_local int sim_current = -1;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int sim_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void sim_unlock(const int *locked)
{
    (void)locked;
    pthread_mutex_unlock(&lock);
}

void *sim_calloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        sim_unmodelled("calloc", "more memory than the host has");
    return memory;
}

/* ---- Settings -------------------------------------------------------------------------------- */

const char *sim_soc(void)
{
    const char *name = getenv("ACL_STANDIN_SOC");
    return name ? name : "Ascend950PR_9599";
}

bool sim_is_950(void)
{
    return strncmp(sim_soc(), "Ascend950", strlen("Ascend950")) == 0;
}

long sim_setting(const char *name, long fallback)
{
    const char *text = getenv(name);
    if (!text)
        return fallback;
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0)
        sim_misuse(name, "\"%s\" is not a count", text);
    return value;
}

bool sim_injected(int code)
{
    const char *path = getenv("ACL_STANDIN_INJECT");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char line[64] = "", *rest;
    bool asked = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    if (strtol(line, &rest, 10) != code || !asked)
        return false;
    const char *device = strpbrk(rest, "0123456789");
    if (device && strtol(device, NULL, 10) != sim_current)
        return false;
    /* Of several processes, only one succeeds in removing the file. */
    return strstr(rest, "always") || unlink(path) == 0;
}

/* ---- Failing --------------------------------------------------------------------------------- */

static _Thread_local char error_text[2 * TEXT_SIZE], taken_text[2 * TEXT_SIZE];
static _Thread_local int last_error;

static void append_line(const char *setting, const char *line)
{
    const char *path = getenv(setting);
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (file >= 0) {
        dprintf(file, "%s\n", line);
        close(file);
    }
}

static void report(const char *outcome, const char *function, const char *text)
{
    char line[2 * TEXT_SIZE];
    snprintf(line, sizeof line, "%s: %s: %s", outcome, function, text);
    fprintf(stderr, "ACL stand-in: %s\n", line);
    append_line("ACL_STANDIN_REPORT", line);
}

void sim_trace(const char *name)
{
    append_line("ACL_STANDIN_TRACE", name);
}

/* Like ACL's, the text has a class of error in front, several lines, and a line break last. */
static int set_error(int code, const char *function, const char *text)
{
    bool from_operator = code / 1000 % 100 == 61;
    snprintf(error_text, sizeof error_text, "%s: [PID: %d] %s\n        %s returned %d\n",
             from_operator ? "EZ1001" : "EE1001", (int)getpid(), text, function, code);
    if (!from_operator)
        last_error = code;
    return code;
}

#define FORMAT_INTO(text, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(text, sizeof(text), format, arguments);                                          \
        va_end(arguments);                                                                         \
    } while (0)

int sim_fail(int code, const char *function, const char *format, ...)
{
    char text[TEXT_SIZE];
    FORMAT_INTO(text, format);
    return set_error(code, function, text);
}

int sim_reject(int code, const char *function, const char *format, ...)
{
    char text[TEXT_SIZE];
    FORMAT_INTO(text, format);
    report("rejected", function, text);
    return set_error(code, function, text);
}

void sim_misuse(const char *function, const char *format, ...)
{
    char text[TEXT_SIZE];
    FORMAT_INTO(text, format);
    report("misuse", function, text);
    abort();
}

void sim_unmodelled(const char *function, const char *what)
{
    report("not modelled", function, what);
    abort();
}

const char *sim_take_error_text(void)
{
    memcpy(taken_text, error_text, sizeof taken_text);
    error_text[0] = '\0';
    return taken_text[0] ? taken_text : NULL;
}

int sim_last_error(void)
{
    return last_error;
}

int sim_need_context(const char *function)
{
    if (!sim_initialised)
        return sim_reject(ACL_UNINITIALISED, function, "aclInit has not been called");
    if (sim_current < 0 || !sim_devices[sim_current].users)
        return sim_reject(ACL_NO_CONTEXT, function, "this thread has no context");
    return 0;
}

/* ---- Handles --------------------------------------------------------------------------------- */

#define FIRST_HANDLE 0x100

static const char *const kind_names[] = {
    [SIM_STREAM] = "stream",     [SIM_EVENT] = "event",   [SIM_TENSOR] = "tensor",
    [SIM_LIST] = "tensor list",  [SIM_SCALAR] = "scalar", [SIM_INTS] = "int array",
    [SIM_EXECUTOR] = "executor",
};

static struct {
    sim_kind_t kind;
    void *object; /* NULL once destroyed */
} * handles;
static size_t handle_count, handle_room;

void *sim_handle_new(sim_kind_t kind, const void *object, size_t size)
{
    SIM_LOCKED();
    if (handle_count == handle_room) {
        handle_room = 2 * handle_room + 1024;
        void *larger = sim_calloc(handle_room, sizeof *handles);
        if (handles)
            memcpy(larger, handles, handle_count * sizeof *handles);
        free(handles);
        handles = larger;
    }
    handles[handle_count].kind = kind;
    handles[handle_count].object = memcpy(sim_calloc(1, size), object, size);
    return (void *)(FIRST_HANDLE + handle_count++);
}

void *sim_handle_get(const char *function, sim_kind_t kind, const void *handle)
{
    SIM_LOCKED();
    size_t index = (uintptr_t)handle - FIRST_HANDLE;
    if (index >= handle_count || handles[index].kind != kind)
        sim_misuse(function, "%p is no %s", handle, kind_names[kind]);
    if (!handles[index].object)
        sim_misuse(function, "the %s %p is already %s", kind_names[kind], handle,
                   kind == SIM_EXECUTOR ? "consumed or destroyed" : "destroyed");
    return handles[index].object;
}

void sim_handle_destroy(const char *function, sim_kind_t kind, const void *handle)
{
    SIM_LOCKED();
    free(sim_handle_get(function, kind, handle));
    handles[(uintptr_t)handle - FIRST_HANDLE].object = NULL;
}

void sim_handles_check_none_left(const char *when)
{
    for (size_t i = 0; i < handle_count; i++)
        if (handles[i].object)
            sim_misuse(when, "leak of the %s %#zx", kind_names[handles[i].kind], FIRST_HANDLE + i);
}
