/* The devices, the handles and the injected faults. */
#include "tests/gpu/standin/device.h"

#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_DEVICES 8

static dev_text_t archs[MAX_DEVICES];
static int visible[MAX_DEVICES], visible_count, selected = -1, sticky;
static LIST_HEAD(, object) objects[KINDS];
static const char *const kind_names[KINDS] = {
    "device memory", "pinned memory", "stream", "event", "module", "function", "BLAS handle"};

void standin_misuse(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("stand-in: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    abort();
}

int fault_at(const char *point, const char *symbol)
{
    const char *path = getenv("STANDIN_FAULTS");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return 0;
    char name[128], pattern[128], action[16], line[256], once[8] = "";
    bool found = false;
    snprintf(name, sizeof name, "%s%s", point, symbol);
    while (!found && fgets(line, sizeof line, file))
        found = sscanf(line, "%127s %15s %7s", pattern, action, once) >= 2 &&
                fnmatch(pattern, name, 0) == 0;
    fclose(file);
    if (!found)
        return 0;
    if (*once)
        unlink(path);
    if (strcmp(action, "abort") == 0)
        abort();
    while (strcmp(action, "hang") == 0)
        pause();
    return strcmp(action, "skip") == 0 ? FAULT_SKIP : (int)strtol(action, NULL, 10);
}

const char *standin_error_text(int code)
{
    return code == GPU_OUT_OF_MEMORY   ? "out of memory"
           : code == STANDIN_NO_DEVICE ? "no device"
           : code == 700               ? "an illegal memory access was encountered"
                                       : "something else";
}

/* ---- Devices ---- */

/* As in the real runtimes, the first bad number ends the list. */
int standin_count_devices(const char *visibility, int *out_count)
{
    int count = 0;
    for (const char *list = getenv("STANDIN_ARCHS"); list && *list && count < MAX_DEVICES;) {
        size_t size = strcspn(list, ",");
        archs[count] = dev_text_printable(list, size);
        visible[count] = count;
        count++;
        list += size + (list[size] != '\0');
    }
    const char *picked = getenv(visibility);
    visible_count = picked ? 0 : count;
    for (char *end; picked && visible_count < MAX_DEVICES; picked = *end ? end + 1 : NULL) {
        long number = strtol(picked, &end, 10);
        if (end == picked || number < 0 || number >= count)
            break;
        visible[visible_count++] = (int)number;
    }
    *out_count = visible_count;
    return visible_count ? 0 : STANDIN_NO_DEVICE;
}

const char *standin_arch(int ordinal)
{
    return ordinal >= 0 && ordinal < visible_count ? archs[visible[ordinal]].text : NULL;
}

int standin_name(char *out_name, int capacity, int ordinal)
{
    if (!standin_arch(ordinal))
        return STANDIN_BAD_DEVICE;
    snprintf(out_name, (size_t)capacity, "Stand-in %d", visible[ordinal]);
    return 0;
}

int standin_select(int ordinal)
{
    if (ordinal != -1 && !standin_arch(ordinal))
        return STANDIN_BAD_DEVICE;
    selected = ordinal;
    return 0;
}

int device_state(void)
{
    if (selected < 0)
        standin_misuse("a call with no device selected");
    return sticky;
}

void device_break(int code)
{
    sticky = sticky ? sticky : code;
}

const char *device_arch(void)
{
    return standin_arch(selected);
}

/* ---- Handles ---- */

void *object_create(kind_t kind, size_t size)
{
    object_t *object = calloc(1, size);
    if (!object)
        standin_misuse("the host is out of memory");
    LIST_INSERT_HEAD(&objects[kind], object, link);
    return object;
}

void *object_next(kind_t kind, void *previous)
{
    return previous ? LIST_NEXT((object_t *)previous, link) : LIST_FIRST(&objects[kind]);
}

void *object_check(kind_t kind, void *handle)
{
    for (void *object = NULL; (object = object_next(kind, object));)
        if (object == handle)
            return handle;
    standin_misuse("%p is no live %s", handle, kind_names[kind]);
}

void object_destroy(kind_t kind, void *handle)
{
    object_t *object = object_check(kind, handle);
    LIST_REMOVE(object, link);
    free(object);
}

__attribute__((destructor)) static void report_leaks(void)
{
    for (kind_t kind = 0; kind < KINDS; kind++)
        if (!LIST_EMPTY(&objects[kind]))
            fprintf(stderr, "stand-in: a leak of %s\n", kind_names[kind]);
}
