/* A manifest says what a module holds: each entry's name, layout and source, the ties between
 * entries, and the metadata. The client, the worker and the store's files all use this one form.
 *
 * Packed, it is a run of small MessagePack records, so it can be cut between any two of them and
 * is never decoded whole. docs/protocol.md has the records. */
#ifndef DEV_PROTO_WIRE_MANIFEST_H
#define DEV_PROTO_WIRE_MANIFEST_H

#include "proto/base/hash_map.h"
#include "proto/wire/view.h"

#define DEV_HASH_BYTES         32 /* SHA-256 */
#define DEV_MAX_OPAQUE_NAME    15
#define DEV_MAX_OPAQUE_RANK    64
#define DEV_MAX_MODULE_NAME    255
#define DEV_MAX_RECORD_BYTES   ((size_t)12 << 10)
#define DEV_MAX_MANIFEST_BYTES ((size_t)512 << 20) /* in memory, and so packed too */

/* A type that no op takes, or a rank above DEV_MAX_RANK. Only clients give it a meaning. */
typedef struct {
    const char *type; /* such as "f64"; NULL for an entry that is not opaque */
    uint32_t rank;
    const int64_t *shape;
} dev_opaque_t;

/* An entry, as a module has it. */
typedef struct {
    const char *name;
    dev_layout_t layout; /* as the device holds it: uint8 [bytes] if it is opaque */
    dev_dtype_t source;  /* the type that the bytes come in: a float if the device quantises them */
    uint32_t owner; /* the entry whose bytes these are: this one, or an earlier one if it is tied */
    dev_scale_rounding_t rounding; /* the rule by which the device quantises them, or else 0 */
    uint8_t spelling; /* how its checkpoint wrote it, which only clients give a meaning */
    uint64_t source_bytes;
    uint8_t hash[DEV_HASH_BYTES]; /* of the source bytes; zeros until it is known */
    dev_opaque_t opaque;
} dev_manifest_entry_t;

/* Zeroed, it is empty. Only the calls below change it, but for an entry's `hash`. */
typedef struct {
    dev_manifest_entry_t *entries;
    size_t entry_count;
    dev_metadata_t *metadata;
    size_t metadata_count;
    uint64_t bytes, source_bytes; /* tied entries count once */
    size_t footprint;             /* about the host memory that all this takes */

    /* Private. */
    size_t entry_capacity, metadata_capacity, value_size;
    dev_hash_map_t numbers; /* by name: each entry's index plus one */
} dev_manifest_t;

void dev_manifest_destroy(dev_manifest_t *manifest);

/* Checks an entry and copies it in. `owner` is entry_count, or else the entry that it is tied to,
 * from which it then takes all but its name and spelling. Its `source_bytes` is ignored. */
dev_status_t dev_manifest_add(dev_manifest_t *manifest, const dev_manifest_entry_t *entry,
                              dev_error_t *err);
dev_status_t dev_manifest_add_metadata(dev_manifest_t *manifest, const char *key, const char *value,
                                       dev_error_t *err);

/* Adds to the end of the latest value. */
dev_status_t dev_manifest_extend_metadata(dev_manifest_t *manifest, const char *more, size_t size,
                                          dev_error_t *err);

/* Gives an entry that is not tied the source, the rule and the hash of `from`, which has its
 * layout. */
void dev_manifest_set_source(dev_manifest_t *manifest, size_t index,
                             const dev_manifest_entry_t *from);

/* In constant time, whoever chose the names. NULL if there is none. */
const dev_manifest_entry_t *dev_manifest_find(const dev_manifest_t *manifest, const char *name);

static inline bool dev_manifest_is_tied(const dev_manifest_t *manifest, size_t index)
{
    return manifest->entries[index].owner != index;
}

static inline bool dev_manifest_is_converted(const dev_manifest_entry_t *entry)
{
    return entry->source != entry->layout.dtype;
}

/* Whether an entry has bytes of its own to send, and so a blob in the store. */
static inline bool dev_manifest_has_bytes(const dev_manifest_t *manifest, size_t index)
{
    return !dev_manifest_is_tied(manifest, index) && manifest->entries[index].source_bytes;
}

/* The whole of an entry's storage, as a read-only tensor. */
dev_view_t dev_manifest_view(const dev_layout_t *layout);

/* Adds an entry to the layout of a stack, which starts as zeros. */
dev_status_t dev_stack_grow(dev_layout_t *stack, const char *name, const dev_layout_t *entry,
                            dev_error_t *err);

/* The entry at `place` of a storage that holds a stack of `count`, as a read-only tensor. */
dev_view_t dev_stack_view(const dev_layout_t *entry, size_t count, size_t place);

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

/* The same from byte *offset, which it advances. It stops after the record that reaches `until`. */
dev_status_t dev_manifest_unpack_some(dev_manifest_t *manifest, const void *bytes, size_t size,
                                      size_t *offset, size_t until, dev_error_t *err);

#endif
