#include "server/backends/common/crash_guard.h"

#include <stdio.h>
#include <string.h>

static trials_t *own;

void trials_attach(trials_t *trials)
{
    own = trials;
}

/* FNV-1a. A collision could only keep a kernel off. */
static uint64_t mix(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

uint64_t trial_digest(const void *bytes, size_t size)
{
    return mix(UINT64_C(0xcbf29ce484222325), bytes, size);
}

bool trial_begin(const char *name, const void *code, size_t code_size)
{
    own->current = mix(trial_digest(name, strlen(name)), code, code_size);
    for (size_t i = 0; i < own->failed_count; i++)
        if (own->failed[i] == own->current)
            return false;
    snprintf(own->current_name, sizeof own->current_name, "%s", name);
    return true;
}

void trial_end(void)
{
    own->current_name[0] = '\0';
}

bool trials_note_loss(trials_t *kept, const trials_t *workers)
{
    if (!workers->current_name[0] || kept->failed_count == TRIAL_MAX_FAILED)
        return false;
    kept->failed[kept->failed_count++] = workers->current;
    return true;
}
