#include "server/worker/modules/uploader.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/array.h"

/* The floats of one conversion: enough to be worth an op, and few enough to stay in a cache and to
 * keep no other session waiting. A longer row goes alone. */
#define PIECE_BYTES      (2 * DEV_MIB)
#define HOST_PIECE_BYTES (64 * DEV_KIB)

void uploader_close(uploader_t *uploader)
{
    storage_release(&uploader->rows);
    dev_cpu_destroy(&uploader->host.cpu);
    free(uploader->host.buffer);
}

bool uploader_idle(const uploader_t *uploader)
{
    return !uploader->rows || !uploader->rows->jobs;
}

dev_status_t uploader_check(const uploader_t *uploader, const module_t *module, dev_error_t *err)
{
    if (!uploader->rows)
        return DEV_OK;
    const storage_t *storage = module->holdings[uploader->latest].storage;
    const fault_t *fault =
        marks_find(&storage->marks, &(dev_footprint_t){.span = {0, storage->size}});
    if (!fault)
        return DEV_OK;
    return dev_fail(err, fault->status, "\"%s\": %s",
                    module_entry_name(module, uploader->latest).text, fault->message);
}

static dev_status_t upload(device_t *device, char *address, const void *data, size_t size,
                           dev_error_t *err)
{
    dev_status_t status = device->backend->upload(device->handle, address, data, size, err);
    return device_outcome(device, status, err);
}

/* Takes the first `size` bytes off a chunk, and returns them. */
static const char *take(chunk_t *chunk, size_t size)
{
    chunk->offset += size;
    chunk->data += size;
    chunk->size -= size;
    return chunk->data - size;
}

static dev_status_t copy(device_t *device, const dev_manifest_entry_t *entry, storage_t *storage,
                         chunk_t *chunk, dev_error_t *err)
{
    dev_view_t view = dev_manifest_view(&entry->layout);
    while (chunk->size) {
        dev_span_t span = dev_view_locate(&view, chunk->offset, chunk->size);
        DEV_TRY(
            upload(device, storage->address + span.offset, take(chunk, span.size), span.size, err));
    }
    return DEV_OK;
}

/* ---- Quantising ---- */

/* The rows that are quantised together, and what a chunk adds to them. */
typedef struct {
    size_t first, count; /* rows */
    size_t bytes;        /* of their floats */
    size_t filled, more; /* bytes: from earlier chunks, and from this one */
} piece_t;

static piece_t piece_at(const dev_manifest_entry_t *entry, const chunk_t *chunk, size_t most_bytes)
{
    size_t row = dev_row_bytes(entry->source, dev_layout_columns(&entry->layout));
    size_t usual = DEV_MAX(most_bytes / row, 1) * row;
    size_t filled = chunk->offset % usual, start = chunk->offset - filled;
    size_t bytes = DEV_MIN(usual, entry->source_bytes - start);
    return (piece_t){start / row, bytes / row, bytes, filled, DEV_MIN(chunk->size, bytes - filled)};
}

/* Rows from `first` of a storage that holds `layout`, as a matrix that an op may write. */
static tensor_t rows_of(storage_t *storage, const dev_layout_t *layout, size_t first, size_t count)
{
    int64_t columns = dev_layout_columns(layout);
    size_t data = dev_row_bytes(layout->dtype, columns);
    size_t scales = dev_row_scale_bytes(layout->dtype, columns);
    size_t scales_at = dev_manifest_view(layout).spans[DEV_SPAN_SCALES].offset;
    dev_view_t view = {
        .layout = {layout->dtype, 2, {(int64_t)count, columns}},
        .storage = (uintptr_t)storage,
        .spans = {{first * data, count * data}, {scales_at + first * scales, count * scales}}};
    return (tensor_t){.view = view, .storage = storage};
}

/* The checked op for that many of an entry's rows, with no addresses. */
static dev_status_t make_op(const dev_manifest_entry_t *entry, dev_scale_rounding_t rounding,
                            size_t rows, dev_op_t *out_op, dev_error_t *err)
{
    dev_layout_t floats = {entry->source, 2, {(int64_t)rows, dev_layout_columns(&entry->layout)}};
    *out_op = (dev_op_t){.code = DEV_OP_QUANTIZE, .params = {{rounding}}};
    out_op->in[DEV_IN_SOURCE].layout = floats;
    out_op->out.layout = dev_layout_as(entry->layout.dtype, &floats);
    return dev_op_check(out_op, err);
}

static dev_status_t fits(const device_t *device, const dev_manifest_entry_t *entry,
                         dev_scale_rounding_t rounding, dev_error_t *err)
{
    dev_op_t op;
    DEV_TRY(make_op(entry, rounding, 1, &op, err));
    return device->backend->fits(device->handle, &op, err);
}

static dev_status_t blame(const module_t *module, size_t index, dev_error_t *err)
{
    return dev_error_prefix(err, "\"%s\": quantize: ", module_entry_name(module, index).text);
}

dev_status_t uploader_check_entry(const uploader_t *uploader, const module_t *module, size_t index,
                                  dev_error_t *err)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[index];
    dev_op_t op;
    if (dev_manifest_has_bytes(&module->manifest, index) && dev_manifest_is_converted(entry) &&
        (make_op(entry, entry->rounding, 1, &op, err) != DEV_OK ||
         fits(uploader->jobs->device, entry, DEV_SCALE_FLOOR, err) != DEV_OK))
        return blame(module, index, err);
    return DEV_OK;
}

static dev_status_t start_job(uploader_t *uploader, const dev_manifest_entry_t *entry,
                              storage_t *storage, const piece_t *piece, dev_error_t *err)
{
    dev_layout_t floats = {
        entry->source, 2, {(int64_t)piece->count, dev_layout_columns(&entry->layout)}};
    tensor_t in = rows_of(uploader->rows, &floats, 0, piece->count);
    tensor_t out = rows_of(storage, &entry->layout, piece->first, piece->count);
    tensor_t *tensors[DEV_MAX_OPERANDS] = {&out, &in};
    const dev_param_t params[DEV_MAX_OP_PARAMS] = {{entry->rounding}};
    job_t *job = jobs_next(uploader->jobs);
    DEV_TRY(job_fill(job, uploader->jobs->device, &dev_op_quantize, tensors, params, err));
    jobs_start(uploader->jobs, job, NULL);
    return DEV_OK;
}

static dev_status_t convert_on_device(uploader_t *uploader, const module_t *module, chunk_t *chunk,
                                      dev_error_t *err)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[chunk->entry];
    storage_t *storage = module->holdings[chunk->entry].storage;
    while (chunk->size && uploader_idle(uploader)) {
        DEV_TRY(uploader_check(uploader, module, err));
        uploader->latest = chunk->entry;
        piece_t piece = piece_at(entry, chunk, PIECE_BYTES);
        bool completes = piece.filled + piece.more == piece.bytes;
        if (completes && !jobs_next(uploader->jobs))
            break;
        if (!uploader->rows || uploader->rows->size < piece.bytes) {
            storage_release(&uploader->rows);
            DEV_TRY(storage_create(storage->account, piece.bytes, &uploader->rows, err));
        }
        DEV_TRY(upload(uploader->jobs->device, uploader->rows->address + piece.filled,
                       take(chunk, piece.more), piece.more, err));
        if (completes && start_job(uploader, entry, storage, &piece, err) != DEV_OK)
            return blame(module, chunk->entry, err);
    }
    return DEV_OK;
}

/* The host's buffer has a piece's floats, then its scales, then its elements. */
static dev_status_t convert_piece_on_host(uploader_t *uploader, const dev_manifest_entry_t *entry,
                                          storage_t *storage, chunk_t *chunk, dev_error_t *err)
{
    piece_t piece = piece_at(entry, chunk, HOST_PIECE_BYTES);
    tensor_t out = rows_of(storage, &entry->layout, piece.first, piece.count);
    const dev_span_t data = out.view.spans[DEV_SPAN_DATA], scales = out.view.spans[DEV_SPAN_SCALES];
    size_t scales_at = (size_t)dev_round_up((int64_t)piece.bytes, sizeof(float));
    size_t size = scales_at + scales.size + data.size;
    DEV_TRY(account_check(storage->account, RESOURCE_HOST_MEMORY, size, err));
    if (!DEV_ARRAY_RESERVE(uploader->host.buffer, uploader->host.capacity, size))
        return dev_out_of_memory(err);
    char *buffer = uploader->host.buffer;
    memcpy(buffer + piece.filled, take(chunk, piece.more), piece.more);
    if (piece.filled + piece.more < piece.bytes)
        return DEV_OK;

    dev_op_t op;
    const char *kernel;
    device_t *device = uploader->jobs->device;
    DEV_TRY(make_op(entry, entry->rounding, piece.count, &op, err));
    op.in[DEV_IN_SOURCE].data = buffer;
    op.out.scales = buffer + scales_at;
    op.out.data = buffer + scales_at + scales.size;
    DEV_TRY(dev_cpu_fits(&op, err));
    DEV_TRY(dev_cpu_run(uploader->host.cpu, &op, &kernel, err));
    DEV_TRY(upload(device, storage->address + data.offset, op.out.data, data.size, err));
    return upload(device, storage->address + scales.offset, op.out.scales, scales.size, err);
}

static dev_status_t convert_on_host(uploader_t *uploader, const module_t *module, chunk_t *chunk,
                                    dev_error_t *err)
{
    if (!uploader->host.cpu)
        DEV_TRY(dev_cpu_create(NULL, 1, &uploader->host.cpu, err));
    while (chunk->size)
        if (convert_piece_on_host(uploader, &module->manifest.entries[chunk->entry],
                                  module->holdings[chunk->entry].storage, chunk, err) != DEV_OK)
            return blame(module, chunk->entry, err);
    return DEV_OK;
}

dev_status_t uploader_feed(uploader_t *uploader, const module_t *module, chunk_t *chunk,
                           dev_error_t *err)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[chunk->entry];
    device_t *device = uploader->jobs->device;
    dev_error_t why_not;
    if (!dev_manifest_is_converted(entry))
        return copy(device, entry, module->holdings[chunk->entry].storage, chunk, err);
    return fits(device, entry, entry->rounding, &why_not) == DEV_OK
               ? convert_on_device(uploader, module, chunk, err)
               : convert_on_host(uploader, module, chunk, err);
}
