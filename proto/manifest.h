/* A manifest says what a module holds: each entry's name, layout and source, the ties between
 * entries, and the metadata. The client, the worker and the store's files all use this one form.
 *
 * Packed, it is a run of small MessagePack records, so it can be cut between any two of them and
 * is never decoded whole. docs/protocol.md has the records. */
#ifndef DEV_PROTO_MANIFEST_H
#define DEV_PROTO_MANIFEST_H

#include "proto/view.h"

#define DEV_HASH_BYTES         32 /* SHA-256 */
#define DEV_MAX_OPAQUE_NAME    15
#define DEV_MAX_MODULE_NAME    255
#define DEV_MAX_RECORD_BYTES   ((size_t)32 << 10)
#define DEV_MAX_MANIFEST_BYTES ((size_t)512 << 20) /* in memory, and so packed too */

typedef struct {
    const char *name;
    /* What the device holds. An opaque entry has dtype 0 and its own shape here. */
    dev_layout_t layout;
    /* The type that the bytes come in. It differs from the layout's if the device quantises them,
     * and is 0 for an opaque entry. */
    dev_dtype_t source;
    uint32_t owner; /* the entry whose bytes these are: this one, or an earlier one if it is tied */
    uint64_t source_bytes;
    uint8_t hash[DEV_HASH_BYTES];         /* of the source bytes; zeros until it is known */
    char opaque[DEV_MAX_OPAQUE_NAME + 1]; /* such as "f64"; "" for a type that devd has */
} dev_entry_t;

/* Zeroed, it is empty. Only the calls below change it, but for an entry's `hash`. */
typedef struct {
    dev_entry_t *entries;
    size_t entry_count;
    dev_metadata_t *metadata;
    size_t metadata_count;
    uint64_t bytes, source_bytes; /* tied entries count once */
    size_t footprint;             /* about the host memory that all this takes */

    /* Private. */
    size_t entry_capacity, metadata_capacity, value_size;
    uint32_t *index, index_key;
} dev_manifest_t;

void dev_manifest_destroy(dev_manifest_t *manifest);

/* Checks an entry and copies it in. `owner` is entry_count, or else the entry that it is tied to,
 * from which it then takes all but its name. `source_bytes` is needed only if it is opaque. */
dev_status_t dev_manifest_add(dev_manifest_t *manifest, const dev_entry_t *entry, dev_error_t *err);
dev_status_t dev_manifest_add_metadata(dev_manifest_t *manifest, const char *key, const char *value,
                                       dev_error_t *err);

/* Adds to the end of the latest value. */
dev_status_t dev_manifest_extend_metadata(dev_manifest_t *manifest, const char *more, size_t size,
                                          dev_error_t *err);

/* Gives an entry that is not tied the source and the hash of `from`, which has its layout. */
void dev_manifest_set_source(dev_manifest_t *manifest, size_t index, const dev_entry_t *from);

/* In constant time, whoever chose the names. NULL if there is none. */
const dev_entry_t *dev_manifest_find(const dev_manifest_t *manifest, const char *name);

static inline bool dev_manifest_is_tied(const dev_manifest_t *manifest, size_t index)
{
    return manifest->entries[index].owner != index;
}

/* The whole of an entry's storage, as a tensor. An opaque entry is uint8 [bytes]. */
dev_view_t dev_entry_view(const dev_entry_t *entry, uint64_t storage);
uint64_t dev_entry_bytes(const dev_entry_t *entry);

/* Whether the device would hold both with one type and shape. */
bool dev_entries_alike(const dev_entry_t *a, const dev_entry_t *b);

/* "bf16[2, 3]" or "f64[]", with the type of the source. */
dev_text_t dev_entry_text(const dev_entry_t *entry);

/* A published name is 1 to DEV_MAX_MODULE_NAME bytes of printable UTF-8. */
dev_status_t dev_module_name_check(const char *name, size_t size, dev_error_t *err);

/* ---- Packed ---- */

/* How far packing has come. It starts as zeros. */
typedef struct {
    size_t entry, pair, value_offset;
} dev_manifest_cursor_t;

/* Packs as many whole records as fit into a buffer of at least DEV_MAX_RECORD_BYTES, and returns
 * their size, which is 0 at the end. */
size_t dev_manifest_pack_some(const dev_manifest_t *manifest, bool with_hashes,
                              dev_manifest_cursor_t *cursor, char *buffer, size_t capacity);

/* Packs all of it. The caller frees *out_bytes. */
dev_status_t dev_manifest_pack(const dev_manifest_t *manifest, bool with_hashes, char **out_bytes,
                               size_t *out_size, dev_error_t *err);

/* Adds a run of whole records, which may be hostile. Those before a fault stay added. */
dev_status_t dev_manifest_unpack(dev_manifest_t *manifest, const void *bytes, size_t size,
                                 dev_error_t *err);

#endif
