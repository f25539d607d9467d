#include "server/front/admission/accepted.h"

#include <stdlib.h>
#include <string.h>

accepted_entry_t *accepted_add(accepted_t *accepted, int descriptor)
{
    size_t old = accepted->capacity, index = (size_t)descriptor;
    if (index >= old) {
        size_t capacity = 2 * index + 64;
        accepted_entry_t *grown = realloc(accepted->by_descriptor, capacity * sizeof *grown);
        if (!grown)
            return NULL;
        memset(grown + old, 0, (capacity - old) * sizeof *grown);
        accepted->by_descriptor = grown;
        accepted->capacity = capacity;
    }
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
