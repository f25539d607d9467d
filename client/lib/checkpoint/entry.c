/* One entry of a state: its bytes, and its description. */
#include "client/lib/checkpoint/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static dev_status_t read_pieces(const dev_extent_t *piece, uint64_t offset, char *data, size_t size,
                                dev_error_t *err)
{
    for (; size > 0; piece++) {
        uint64_t skipped = DEV_MIN(offset, piece->size);
        size_t part = DEV_MIN(size, piece->size - skipped);
        if (part > 0)
            DEV_TRY(dev_file_read(piece->file, piece->offset + skipped, data, part, err));
        offset -= skipped;
        data += part;
        size -= part;
    }
    return DEV_OK;
}

dev_status_t dev_entry_read(const dev_state_entry_t *entry, uint64_t offset, void *data,
                            size_t size, dev_error_t *err)
{
    if (offset > entry->info.bytes || size > entry->info.bytes - offset)
        return dev_fail(err, DEV_ERR_RANGE,
                        "cannot read %zu bytes at offset %" PRIu64 " of \"%s\", which has %" PRIu64,
                        size, offset, dev_name_text(entry->info.name).text, entry->info.bytes);
    if (size == 0)
        return DEV_OK;
    const dev_source_t *source = &entry->source;
    if (source->kind == DEV_SOURCE_FILES)
        return read_pieces(source->pieces, offset, data, size, err);
    if (source->kind == DEV_SOURCE_READER)
        return source->reader.read(source->reader.context,
                                   entry->original ? entry->original : entry, offset, data, size,
                                   err);
    memcpy(data, (const char *)source->memory + offset, size);
    return DEV_OK;
}

const void *dev_entry_memory(const dev_state_entry_t *entry)
{
    return entry->source.kind == DEV_SOURCE_MEMORY ? entry->source.memory : NULL;
}

dev_text_t dev_entry_info_text(const dev_entry_info_t *info)
{
    enum { ROOM_FOR_ONE_MORE = 32 };
    dev_text_t out;
    size_t used = (size_t)sprintf(out.text, "%.16s[", info->dtype);
    uint32_t i = 0;
    for (; i < info->rank && used + ROOM_FOR_ONE_MORE < sizeof out.text; i++)
        used += (size_t)sprintf(out.text + used, "%s%" PRId64, i ? ", " : "", info->shape[i]);
    sprintf(out.text + used, "%s]", i < info->rank ? ", ..." : "");
    return out;
}

dev_text_t dev_name_text(const char *name)
{
    return dev_text_printable(name, strlen(name));
}
