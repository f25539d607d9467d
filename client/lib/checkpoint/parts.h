/* How an entry is written as safetensors' tensors, and found again. A quantised entry is two of
 * them, and any other is one. docs/checkpoints.md has the conventions. */
#ifndef DEV_CLIENT_CHECKPOINT_PARTS_H
#define DEV_CLIENT_CHECKPOINT_PARTS_H

#include "client/lib/checkpoint/tensor_table.h"

/* With an entry's name, the metadata key that declares its type and its last dimension. */
#define DEV_DECLARATION "devd.quantized."

typedef struct {
    const char *suffix; /* after the entry's name */
    const dev_file_type_t *type;
    uint64_t offset, size; /* within the entry's bytes */
    uint32_t rank;
    int64_t shape[DEV_MAX_ENTRY_RANK];
} dev_part_t;

typedef struct {
    size_t count;
    dev_part_t parts[2];
    bool declared; /* its shapes do not tell its layout, so the metadata must */
} dev_parts_t;

typedef struct {
    char text[sizeof DEV_DECLARATION + DEV_MAX_NAME_BYTES];
} dev_part_name_t;

/* For an entry that is not tied. */
void dev_parts_split(const dev_state_entry_t *entry, dev_parts_t *out_parts);

/* One of the two is an entry's name, and the other a suffix or DEV_DECLARATION. */
dev_part_name_t dev_part_name(const char *first, const char *second);

/* The value of that key: "mxfp8 70". */
dev_text_t dev_parts_declaration(const dev_layout_t *layout);

/* If `tensor` is a part of a quantised entry, adds that to the state and takes both its parts. */
dev_status_t dev_parts_join(dev_tensor_table_t *table, const dev_file_tensor_t *tensor,
                            dev_state_t *state, dev_error_t *err);

/* The name that a tensor's entry would have, given an object whose keys are all the tensors' names:
 * without its suffix if it is one of a quantised entry's two parts, and else its own. */
dev_part_name_t dev_parts_entry_name(const json_t *names, const char *tensor);

/* Whether a metadata key is such a declaration, and whether it may be the name of a tie. */
bool dev_key_declares(const char *key);
bool dev_key_can_tie(const char *key);

#endif
