/* A checkpoint's entries, by name. Failures go to the scope. */
#ifndef CHECKPOINT_H
#define CHECKPOINT_H

#include "scope.h"

/* Set the first two fields, and zero the rest. */
typedef struct {
    scope_t *scope;
    const dev_state_t *state; /* NULL: there are no entries */
    dev_dtype_t quantized;    /* once open: the type of its last quantised entry, or 0 */

    struct checkpoint_entry *entries; /* sorted by name */
    size_t count;
} checkpoint_t;

void checkpoint_open(checkpoint_t *c);
void checkpoint_close(checkpoint_t *c);

/* NULL if there is none. */
const dev_entry_info_t *checkpoint_find(const checkpoint_t *c, const char *name);

/* Notes that the model has a place for the entry, which must exist and have that shape. It must be
 * of a float type, unless `wanted` is quantised and it is too. */
void checkpoint_claim(checkpoint_t *c, const char *name, dev_layout_t wanted);

/* Fails for an entry that has no place, since the config then describes another model. */
void checkpoint_check_rest(const checkpoint_t *c);

/* The value of an entry that is one f32; NaN if there is none. */
float checkpoint_number(const checkpoint_t *c, const char *name);

/* Whether two entries end in the same `size` bytes. */
bool checkpoint_same_end(const checkpoint_t *c, const dev_entry_info_t *a,
                         const dev_entry_info_t *b, size_t size);

static inline dev_dtype_t entry_dtype(const dev_entry_info_t *entry)
{
    return entry ? dev_dtype_from_name(entry->dtype) : 0;
}

#endif
