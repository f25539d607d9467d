#include "server/front/admission/accepted.h"

#include "proto/base/array.h"

accepted_entry_t *accepted_add(accepted_t *accepted, int descriptor)
{
    size_t old = accepted->capacity, index = (size_t)descriptor;
    if (!DEV_ARRAY_RESERVE(accepted->by_descriptor, accepted->capacity, index + 1))
        return NULL;
    memset(accepted->by_descriptor + old, 0, (accepted->capacity - old) * sizeof(accepted_entry_t));
    accepted_entry_t *entry = &accepted->by_descriptor[index];
    accepted->replaced[accepted->count % ACCEPTED_KEPT] = *entry;
    *entry = (accepted_entry_t){.number = ++accepted->count, .descriptor = descriptor};
    return entry;
}

/* The oldest are forgotten first, so a forgotten connection is never taken for an earlier one. */
accepted_entry_t *accepted_find(accepted_t *accepted, int descriptor, uint64_t count)
{
    if ((size_t)descriptor >= accepted->capacity)
        return NULL;
    accepted_entry_t *entry = &accepted->by_descriptor[descriptor];
    for (size_t age = 1; entry->descriptor != descriptor || entry->number > count; age++) {
        if (age > ACCEPTED_KEPT)
            return NULL;
        entry = &accepted->replaced[(accepted->count - age) % ACCEPTED_KEPT];
    }
    return entry->number ? entry : NULL;
}

void accepted_destroy(accepted_t *accepted)
{
    free(accepted->by_descriptor);
    memset(accepted, 0, sizeof *accepted);
}
