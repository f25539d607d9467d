/* What a checkpoint's files say, word for word, before it is made into a state. */
#ifndef DEV_CLIENT_CHECKPOINT_TENSOR_TABLE_H
#define DEV_CLIENT_CHECKPOINT_TENSOR_TABLE_H

#include <jansson.h>

#include "client/lib/checkpoint/state.h"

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
dev_status_t dev_tensor_table_to_state(dev_tensor_table_t *table, dev_state_t *state,
                                       dev_error_t *err);

#endif
