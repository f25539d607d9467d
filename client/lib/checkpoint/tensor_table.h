/* What a checkpoint's files say, word for word, before it is made into a state. */
#ifndef DEV_CLIENT_CHECKPOINT_TENSOR_TABLE_H
#define DEV_CLIENT_CHECKPOINT_TENSOR_TABLE_H

#include <jansson.h>

#include "client/lib/checkpoint/quantized/packing.h"

struct dev_description;

/* Twice DEV_MAX_ENTRIES, since a quantised entry is stored as two tensors. */
#define DEV_MAX_FILE_TENSORS 2000000

typedef struct {
    const char *name;
    const dev_file_type_t *type;
    dev_extent_t piece;
    bool has_ties; /* so it keeps its name */
    bool taken;    /* it is in the state */
    uint32_t rank;
    int64_t shape[];
} dev_file_tensor_t;

/* All zeros is an empty one. */
typedef struct {
    dev_arena_t arena;
    dev_names_t tensors;  /* of dev_file_tensor_t: file by file, in the order of their bytes */
    dev_names_t metadata; /* of dev_metadata_t, from the headers */

    /* Only of a sharded checkpoint. */
    const dev_file_t *index;
    json_t *weight_map;         /* each tensor's name, and its shard's */
    dev_names_t index_metadata; /* of dev_metadata_t; only its ties matter */
    dev_names_t missing_shards; /* the same: a shard's name, and why it cannot be opened */
} dev_tensor_table_t;

void dev_tensor_table_clear(dev_tensor_table_t *table);

/* Copies a pair into one of the table's lists, unless that already has the key. */
dev_status_t dev_tensor_table_note(dev_tensor_table_t *table, dev_names_t *list, const char *key,
                                   const char *value, dev_error_t *err);

/* Checks a safetensors file, and adds its metadata to the table. Its tensors go in an empty list,
 * and belong to the table. */
dev_status_t dev_tensor_table_read_header(dev_tensor_table_t *table, const dev_file_t *file,
                                          dev_names_t *out_tensors, dev_error_t *err);

/* Fills the table from an index and its shards, which it opens among `files`. */
dev_status_t dev_tensor_table_read_index(dev_tensor_table_t *table, const dev_file_t *index,
                                         dev_files_t *files, dev_error_t *err);

/* Adds an empty entry, of the source DEV_SOURCE_MISSING, for each tensor that the index lists and
 * its shard lacks, so that ties and patterns see it. One that may be a tie waits for those. */
dev_status_t dev_tensor_table_add_missing(const dev_tensor_table_t *table, bool ties_are_added,
                                          dev_state_t *state, dev_error_t *err);

/* Fails if the patterns have left such an entry in the state. */
dev_status_t dev_tensor_table_refuse_missing(const dev_tensor_table_t *table,
                                             const dev_state_t *state, dev_error_t *err);

/* Adds the entries, the ties and the rest of the metadata to a state that has none. */
dev_status_t dev_tensor_table_to_state(dev_tensor_table_t *table,
                                       const struct dev_description *description,
                                       dev_state_t *state, dev_error_t *err);

/* Each adds one entry: a tensor as it is, or an empty one whose source says what is wrong. */
dev_status_t dev_tensor_table_add_plain(dev_file_tensor_t *tensor, dev_state_t *state,
                                        dev_error_t *err);
dev_status_t dev_tensor_table_add_absent(const char *name, const dev_source_t *source,
                                         dev_state_t *state, dev_error_t *err);

/* ---- parts.c ---- */

/* How an entry is written as safetensors' tensors, and found again. A quantised entry is two of
 * them, one with a packing is its members, and any other is one. docs/checkpoints.md has the
 * conventions. */
/* With an entry's name, the metadata key that declares its type and its last dimension. */
#define DEV_DECLARATION "devd.quantized."

typedef struct {
    const char *suffix;     /* for dev_member_name() */
    dev_member_role_t role; /* DEV_MEMBER_END unless it is a member, which has no offset */
    const dev_file_type_t *type;
    uint64_t offset, size; /* within the entry's bytes */
    uint32_t rank;
    int64_t shape[DEV_MAX_ENTRY_RANK];
} dev_part_t;

typedef struct {
    size_t count;
    dev_part_t parts[DEV_MEMBER_END];
    bool declared; /* its shapes do not tell its layout, so the metadata must */
} dev_parts_t;

typedef struct {
    char text[sizeof(dev_member_t) + DEV_MAX_NAME_BYTES];
} dev_part_name_t;

/* For an entry that is not tied. Its packing counts only if `packed`. */
void dev_parts_split(const dev_state_entry_t *entry, bool packed, dev_parts_t *out_parts);

/* One of the two is an entry's name, and the other a suffix or DEV_DECLARATION. */
dev_part_name_t dev_part_name(const char *first, const char *second);

/* A word that starts with a letter takes the place of what follows the name's last dot. Any other
 * is a suffix. */
dev_part_name_t dev_member_name(const char *entry, const char *word);

static inline bool dev_word_is_suffix(const char *word)
{
    return !*word || *word == '_' || *word == '.';
}

/* The words for the entries of a layer's static activations. */
#define DEV_INPUT_SCALE      "input_scale"
#define DEV_INPUT_ZERO_POINT "input_zero_point"

/* The value of that key: "mxfp8 70". */
dev_text_t dev_parts_declaration(const dev_layout_t *layout);

/* If `tensor` is a part of a quantised entry, adds that to the state and takes both its parts. */
dev_status_t dev_parts_join(dev_tensor_table_t *table, const dev_file_tensor_t *tensor,
                            dev_state_t *state, dev_error_t *err);

/* The name that a tensor's entry would have, given an object whose keys are all the tensors' names:
 * without its suffix if it is one of a quantised entry's two parts, and else its own. */
dev_part_name_t dev_parts_entry_name(const json_t *names, const char *tensor);

/* Whether a metadata key is one that devd describes entries with, and whether it may be the name of
 * a tie. */
bool dev_key_declares(const char *key);
bool dev_key_can_tie(const char *key);

/* ---- quantized/ ---- */

/* Adds the entries of each layer that another tool quantised, and takes its tensors. */
dev_status_t dev_layers_join(dev_tensor_table_t *table, const struct dev_description *description,
                             dev_state_t *state, dev_error_t *err);

/* Fails if the description says that weights are quantised, and the state's are all floats. */
dev_status_t dev_layers_check_any(const struct dev_description *description,
                                  const dev_state_t *state, dev_error_t *err);

/* Like dev_parts_entry_name(), for a member of such a layer's weight. False if it is none. */
bool dev_layer_entry_name(const json_t *names, const char *tensor, dev_part_name_t *out_name);

#endif
