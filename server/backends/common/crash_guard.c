#include "server/backends/common/crash_guard.h"

#include <stdio.h>
#include <string.h>

static crash_guard_t *own;

void crash_guard_attach(crash_guard_t *crash_guard)
{
    own = crash_guard;
}

/* FNV-1a. A collision could only keep a kernel off. */
static uint64_t mix(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

uint64_t crash_guard_digest(const void *bytes, size_t size)
{
    return mix(UINT64_C(0xcbf29ce484222325), bytes, size);
}

bool crash_guard_begin(const char *name, const void *code, size_t code_size)
{
    own->current = mix(crash_guard_digest(name, strlen(name)), code, code_size);
    for (size_t i = 0; i < own->failed_count; i++)
        if (own->failed[i] == own->current)
            return false;
    snprintf(own->current_name, sizeof own->current_name, "%s", name);
    return true;
}

void crash_guard_end(void)
{
    own->current_name[0] = '\0';
}

bool crash_guard_note_loss(crash_guard_t *kept, const crash_guard_t *workers)
{
    if (!workers->current_name[0] || kept->failed_count == CRASH_GUARD_MAX_FAILED)
        return false;
    kept->failed[kept->failed_count++] = workers->current;
    return true;
}
