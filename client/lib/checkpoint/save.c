/* dev_state_save(). Like the reference writer it pads the header to 8 bytes and puts wider types
 * first, so that every tensor is aligned for a reader that maps the file. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/call.h"
#include "client/lib/checkpoint/quantized/weight.h"
#include "client/lib/checkpoint/tensor_table.h"
#include "proto/base/file.h"

#define PIECE_BYTES (4 << 20)

typedef struct {
    const dev_state_t *state;
    dev_draft_t draft;
    bool opened;     /* an object has just been, so no comma is due */
    size_t pairs;    /* of metadata, so far */
    uint64_t offset; /* of the next tensor */
    uint64_t start;  /* of the tensors in the file */
    char *piece;
    /* For each entry, where its members go. NULL if packings are not used. */
    uint64_t (*members)[DEV_MEMBER_END];
} writer_t;

/* Call it before anything else can change errno. */
static dev_status_t check_stream(const writer_t *writer, dev_error_t *err)
{
    return ferror(writer->draft.stream) ? dev_file_cannot_write(writer->draft.path, errno, err)
                                        : DEV_OK;
}

typedef dev_status_t part_writer_t(writer_t *writer, const dev_state_entry_t *entry,
                                   const dev_part_t *part, dev_error_t *err);

static dev_status_t for_each_part(writer_t *writer, part_writer_t *write, dev_error_t *err)
{
    for (unsigned bits = 64; bits >= 8; bits /= 2) {
        for (size_t i = 0; i < dev_state_count(writer->state); i++) {
            const dev_state_entry_t *entry = dev_state_entry(writer->state, i);
            if (entry->original)
                continue;
            dev_parts_t parts;
            dev_parts_split(entry, writer->members, &parts);
            for (size_t j = 0; j < parts.count; j++)
                if (DEV_MAX(parts.parts[j].type->bits, 8) == bits)
                    DEV_TRY(write(writer, entry, &parts.parts[j], err));
        }
    }
    return DEV_OK;
}

static dev_status_t write_string(writer_t *writer, const char *text, dev_error_t *err)
{
    json_t *string = json_string(text);
    bool written = json_dumpf(string, writer->draft.stream, JSON_ENCODE_ANY) == 0;
    dev_status_t status = check_stream(writer, err);
    json_decref(string);
    return status == DEV_OK && !written ? dev_out_of_memory(err) : status;
}

static dev_status_t write_key(writer_t *writer, const char *key, dev_error_t *err)
{
    if (!writer->opened)
        fputc(',', writer->draft.stream);
    writer->opened = false;
    DEV_TRY(write_string(writer, key, err));
    fputc(':', writer->draft.stream);
    return DEV_OK;
}

static dev_status_t write_pair(writer_t *writer, const char *key, const char *value,
                               dev_error_t *err)
{
    if (writer->pairs++ == 0)
        fputs("\"__metadata__\":{", writer->draft.stream);
    DEV_TRY(write_key(writer, key, err));
    return write_string(writer, value, err);
}

static dev_status_t write_tie(writer_t *writer, const dev_entry_info_t *tie, dev_error_t *err)
{
    const char *noted = dev_state_metadata(writer->state, tie->name);
    if (!dev_key_can_tie(tie->name) || (noted && strcmp(noted, tie->tied_to) != 0))
        return dev_fail(err, DEV_ERR_INVALID,
                        "a tie is saved as metadata, where the key \"%s\" has another use: rename "
                        "the entry",
                        dev_text_shown(tie->name).text);
    return noted ? DEV_OK : write_pair(writer, tie->name, tie->tied_to, err);
}

static dev_status_t write_scheme(writer_t *writer, const dev_state_entry_t *entry, dev_error_t *err)
{
    char *text = dev_packing_text(entry->packing, false);
    dev_status_t status =
        text ? write_pair(writer, dev_part_name(DEV_SCHEME_KEY, entry->info.name).text, text, err)
             : dev_out_of_memory(err);
    free(text);
    return status;
}

static dev_status_t write_entry_metadata(writer_t *writer, const dev_state_entry_t *entry,
                                         dev_error_t *err)
{
    if (entry->original)
        return write_tie(writer, &entry->info, err);
    if (writer->members && *entry->info.scheme)
        return write_scheme(writer, entry, err);
    dev_parts_t parts;
    dev_parts_split(entry, writer->members, &parts);
    if (!parts.declared)
        return DEV_OK;
    return write_pair(writer, dev_part_name(DEV_DECLARATION, entry->info.name).text,
                      dev_parts_declaration(&entry->layout).text, err);
}

static dev_status_t write_metadata(writer_t *writer, dev_error_t *err)
{
    const dev_contents_t *contents = dev_state_contents(writer->state);
    for (size_t i = 0; i < contents->metadata_count; i++) {
        const dev_metadata_t *pair = contents->metadata[i];
        if (dev_starts_with(pair->key, DEV_PACKING_KEY))
            continue;
        if (dev_key_declares(pair->key))
            return dev_fail(err, DEV_ERR_INVALID,
                            "the metadata key \"%s\" is of the kind that describes a quantised "
                            "entry: choose another",
                            dev_text_shown(pair->key).text);
        DEV_TRY(write_pair(writer, pair->key, pair->value, err));
    }
    for (size_t i = 0; i < contents->entry_count; i++)
        DEV_TRY(write_entry_metadata(writer, dev_state_entry(writer->state, i), err));
    if (writer->pairs > 0)
        fputc('}', writer->draft.stream);
    return DEV_OK;
}

static dev_status_t write_description(writer_t *writer, const dev_state_entry_t *entry,
                                      const dev_part_t *part, dev_error_t *err)
{
    FILE *stream = writer->draft.stream;
    dev_part_name_t name = dev_member_name(entry->info.name, part->suffix);
    bool is_packed = writer->members && entry->packing;
    if (is_packed && part->role != DEV_MEMBER_END)
        writer->members[entry->index][part->role] = writer->offset;
    if (!is_packed && *part->suffix && dev_state_find(writer->state, name.text))
        return dev_fail(err, DEV_ERR_INVALID,
                        "a part of the quantised \"%s\" is saved as \"%s\", which is another "
                        "entry's name: rename or leave out one of them",
                        dev_text_shown(entry->info.name).text, dev_text_shown(name.text).text);
    DEV_TRY(write_key(writer, name.text, err));
    fprintf(stream, "{\"dtype\":\"%s\",\"shape\":[", part->type->stored);
    for (uint32_t i = 0; i < part->rank; i++)
        fprintf(stream, "%s%" PRId64, i ? "," : "", part->shape[i]);
    fprintf(stream, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", writer->offset,
            writer->offset + part->size);
    writer->offset += part->size;
    return DEV_OK;
}

static dev_status_t write_header(writer_t *writer, dev_error_t *err)
{
    FILE *stream = writer->draft.stream;
    uint64_t length = 0;
    fwrite(&length, sizeof length, 1, stream);
    fputc('{', stream);
    writer->opened = true;
    DEV_TRY(write_metadata(writer, err));
    DEV_TRY(for_each_part(writer, write_description, err));
    fputc('}', stream);
    off_t end = ftello(stream), padded = dev_round_up(end, sizeof length);
    fprintf(stream, "%*s", (int)(padded - end), "");
    fflush(stream);
    DEV_TRY(check_stream(writer, err));

    writer->start = (uint64_t)padded;
    length = writer->start - sizeof length;
    if (length > DEV_MAX_JSON_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "the header would take %" PRIu64 " bytes, and safetensors allows %d: save "
                        "fewer tensors in each file",
                        length, DEV_MAX_JSON_BYTES);
    length = htole64(length);
    fseeko(stream, 0, SEEK_SET);
    fwrite(&length, sizeof length, 1, stream);
    fseeko(stream, 0, SEEK_END);
    return check_stream(writer, err);
}

static dev_status_t write_bytes(writer_t *writer, const dev_state_entry_t *entry,
                                const dev_part_t *part, dev_error_t *err)
{
    if (part->role != DEV_MEMBER_END)
        return fseeko(writer->draft.stream, (off_t)part->size, SEEK_CUR) == 0
                   ? DEV_OK
                   : dev_file_cannot_write(writer->draft.path, errno, err);
    const char *memory = dev_entry_memory(entry);
    for (uint64_t at = part->offset, end = at + part->size; at < end; at += PIECE_BYTES) {
        size_t size = DEV_MIN(end - at, PIECE_BYTES);
        if (!memory)
            DEV_TRY(dev_entry_read(entry, at, writer->piece, size, err));
        fwrite(memory ? memory + at : writer->piece, 1, size, writer->draft.stream);
        DEV_TRY(check_stream(writer, err));
    }
    return DEV_OK;
}

/* A weight's members are written together, each at its own place. */
static dev_status_t write_packed(writer_t *writer, bool *exact, dev_error_t *err)
{
    if (ftruncate(fileno(writer->draft.stream), (off_t)(writer->start + writer->offset)) != 0)
        return dev_file_cannot_write(writer->draft.path, errno, err);
    for (size_t i = 0; i < dev_state_count(writer->state) && *exact; i++) {
        const dev_state_entry_t *entry = dev_state_entry(writer->state, i);
        for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++)
            writer->members[i][role] += writer->start;
        if (entry->packing && !entry->original)
            DEV_TRY(dev_packed_write(writer->state, entry, &writer->draft, writer->members[i],
                                     exact, err));
    }
    return DEV_OK;
}

/* It leaves `path` alone if it clears *exact. */
static dev_status_t write_draft(writer_t *writer, bool *exact, dev_error_t *err)
{
    int error = dev_draft_open(&writer->draft);
    if (error)
        return dev_file_cannot_write(writer->draft.path, error, err);
    DEV_TRY(write_header(writer, err));
    if (writer->members)
        DEV_TRY(write_packed(writer, exact, err));
    if (!*exact)
        return DEV_OK;
    DEV_TRY(for_each_part(writer, write_bytes, err));
    /* Not every file system can sync a folder, and by then the file is whole under its name. */
    error = dev_draft_commit(&writer->draft);
    return writer->draft.renamed ? DEV_OK : dev_file_cannot_write(writer->draft.path, error, err);
}

static dev_status_t write_file(const dev_state_t *state, const char *path, bool packed,
                               bool *out_exact, dev_error_t *err)
{
    writer_t writer = {.state = state,
                       .draft = {AT_FDCWD, path, .mode = 0666, .durable = true},
                       .piece = malloc(PIECE_BYTES)};
    writer.members = packed ? calloc(dev_state_count(state), sizeof *writer.members) : NULL;
    *out_exact = true;
    dev_status_t status = writer.piece && (writer.members || !packed)
                              ? write_draft(&writer, out_exact, err)
                              : dev_out_of_memory(err);
    dev_draft_close(&writer.draft);
    free(writer.members);
    free(writer.piece);
    return status;
}

/* Whether it has entries that another tool stored, and all can be written that way again. */
static bool can_pack(const dev_state_t *state)
{
    bool any = false;
    for (size_t i = 0; i < dev_state_count(state); i++) {
        const dev_state_entry_t *entry = dev_state_entry(state, i);
        if (!entry->packing || entry->original)
            continue;
        if (!dev_packed_can_write(state, entry))
            return false;
        any = true;
    }
    return any;
}

dev_status_t dev_state_save(const dev_state_t *state, const char *path)
{
    dev_error_t *err = dev_call_error();
    DEV_TRY(dev_call_require(state));
    DEV_TRY(dev_call_require(path));
    if (!*path)
        return dev_fail(err, DEV_ERR_INVALID, "the path to save to is empty");
    DEV_TRY(dev_file_check_replaceable(path, err));
    bool exact;
    DEV_TRY(write_file(state, path, can_pack(state), &exact, err));
    return exact ? DEV_OK : write_file(state, path, false, &exact, err);
}
