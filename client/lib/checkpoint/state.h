/* A state, as the rest of the library sees it: entries in the order that they were added, each with
 * a source for its bytes. Any number of threads may read one that nobody is changing. */
#ifndef DEV_CLIENT_CHECKPOINT_STATE_H
#define DEV_CLIENT_CHECKPOINT_STATE_H

#include <devclient.h>

#include "client/lib/arena.h"
#include "client/lib/checkpoint/files.h"
#include "client/lib/checkpoint/names.h"
#include "proto/ops/layout.h"

#define DEV_MAX_ENTRY_RANK 64 /* above DEV_MAX_RANK, an entry of any type is opaque */

/* An element type of safetensors. */
typedef struct {
    const char *stored; /* in a file: "I8" */
    const char *name;   /* in a state: "int8" */
    unsigned bits;
} dev_file_type_t;

/* Both give NULL if there is none. The second also knows `stored` in lower case. */
const dev_file_type_t *dev_file_type(const char *stored);
const dev_file_type_t *dev_file_type_named(const char *name);

/* Fails if the shape is negative or too large, or its elements end inside a byte. */
dev_status_t dev_file_type_bytes(const dev_file_type_t *type, uint32_t rank, const int64_t *shape,
                                 uint64_t *out_bytes, dev_error_t *err);

/* How an entry was written in the checkpoint that it came from, so that it is saved the same way.
 * A module carries the number with the entry, and gives it no meaning. */
typedef enum {
    DEV_SPELLING_USUAL = 0,
    DEV_SPELLING_DOTTED = 1, /* mxfp4 as NAME.blocks and NAME.scales */
    /* 2 is on some ties in stored modules, and means the same as 0. */
    DEV_SPELLING_PACKED = 3, /* this and any above: the number of a packing in the metadata */
} dev_spelling_t;

typedef struct dev_state_entry dev_state_entry_t;
typedef struct dev_packing dev_packing_t;
typedef struct dev_packed_weight dev_packed_weight_t;
typedef struct dev_band_cache dev_band_cache_t;

/* Copies `size` bytes of `entry` from byte `offset`. The range is inside it, and is not empty. */
typedef dev_status_t dev_entry_reader_t(void *context, const dev_state_entry_t *entry,
                                        uint64_t offset, void *data, size_t size, dev_error_t *err);

typedef struct {
    enum {
        DEV_SOURCE_MEMORY,
        DEV_SOURCE_FILES,
        DEV_SOURCE_READER,
        /* These are only inside dev_state_open(). */
        DEV_SOURCE_MISSING,
        DEV_SOURCE_REFUSED,
    } kind;
    /* If not NULL, the files hold it as another tool packed it: it is this weight, or its bias. */
    const dev_packed_weight_t *packed;
    bool is_bias;
    union {
        const void *memory;     /* borrowed, or in the state's arena */
        dev_extent_t pieces[2]; /* the elements, then a quantised entry's scales */
        const char *listed;     /* a missing tensor's name */
        const char *reason;     /* why it is refused */
        struct {
            dev_entry_reader_t *read;
            void *context;
        } reader;
    };
} dev_source_t;

/* It stays at its address until the state is destroyed. A tied entry repeats the type, the shape
 * and the source of its original, which comes before it and is never itself tied. */
struct dev_state_entry {
    dev_entry_info_t info; /* first, so that the pointers in dev_contents_t are to entries */
    dev_layout_t layout;   /* as a device holds it: uint8 [bytes] if it is opaque */
    const dev_state_entry_t *original; /* NULL unless it is tied */
    dev_source_t source;
    const dev_packing_t *packing; /* the one that its spelling names, if that suits it; or NULL */
    uint32_t index;               /* its place in the state */
    uint8_t spelling;
    bool opaque;
};

struct dev_state {
    dev_arena_t arena;  /* may also hold entries' bytes */
    dev_files_t files;  /* that its pieces lie in. They are closed with it */
    dev_text_t scheme;  /* how the files beside its checkpoint say that it is quantised, or "" */
    dev_state_t *whole; /* that it was chosen from, whose sources it uses. It is destroyed too */
    dev_band_cache_t *cache;                      /* for its packed weights */
    const dev_packing_t *packings[UINT8_MAX + 1]; /* by spelling, as its metadata has them */

    /* The rest is private. */
    dev_names_t entries, metadata;
    dev_contents_t contents; /* a view of those two */
};

static inline size_t dev_state_count(const dev_state_t *state)
{
    return state->entries.count;
}

static inline const dev_state_entry_t *dev_state_entry(const dev_state_t *state, size_t index)
{
    return state->entries.items[index];
}

/* Both take constant time, and give NULL if there is none. */
const dev_state_entry_t *dev_state_find(const dev_state_t *state, const char *name);
const char *dev_state_metadata(const dev_state_t *state, const char *key);

/* As dev_state_find(), for a caller's name. */
dev_status_t dev_state_require(const dev_state_t *state, const char *name,
                               const dev_state_entry_t **out_entry, dev_error_t *err);

/* Checks and adds the entry that `info` describes, and copies what that points to. Its `bytes` is
 * ignored. If its `tied_to` is neither NULL nor "", so is all but its name, and `source` too. A
 * failure changes nothing. */
dev_status_t dev_state_append(dev_state_t *state, const dev_entry_info_t *info, uint8_t spelling,
                              const dev_source_t *source, dev_error_t *err);

/* Checks the range, and copies it from wherever it is. */
dev_status_t dev_entry_read(const dev_state_entry_t *entry, uint64_t offset, void *data,
                            size_t size, dev_error_t *err);

/* The entry's bytes if they are in memory, which saves a copy; else NULL. */
const void *dev_entry_memory(const dev_state_entry_t *entry);

/* "bf16[2, 3]", cut to fit. */
dev_text_t dev_entry_info_text(const dev_entry_info_t *info);

#endif
