#include "server/worker/modules/uploader.h"

/* The floats of one conversion: enough to be worth an op, and few enough to stay in a cache and to
 * keep no other session waiting. A longer row goes alone. */
#define PIECE_BYTES (2 * DEV_MIB)

bool uploader_idle(const uploader_t *uploader)
{
    return !uploader->rows || !uploader->rows->jobs;
}

dev_status_t uploader_check(const uploader_t *uploader, const module_t *module, dev_error_t *err)
{
    if (!uploader->rows)
        return DEV_OK;
    const storage_t *storage = module->storages[uploader->latest];
    const fault_t *fault =
        marks_find(&storage->marks, &(dev_footprint_t){.span = {0, storage->size}});
    if (!fault)
        return DEV_OK;
    return dev_fail(err, fault->status, "\"%s\": %s",
                    module_entry_name(module, uploader->latest).text, fault->message);
}

void uploader_destroy(uploader_t *uploader)
{
    storage_release(&uploader->rows);
}

static dev_status_t upload(device_t *device, char *address, chunk_t *chunk, size_t size,
                           dev_error_t *err)
{
    dev_status_t status = device->backend->upload(device->handle, address, chunk->data, size, err);
    chunk->offset += size;
    chunk->data += size;
    chunk->size -= size;
    return device_outcome(device, status, err);
}

static dev_status_t copy(device_t *device, const dev_manifest_entry_t *entry, storage_t *storage,
                         chunk_t *chunk, dev_error_t *err)
{
    dev_view_t view = dev_manifest_view(&entry->layout);
    while (chunk->size) {
        dev_span_t span = dev_view_locate(&view, chunk->offset, chunk->size);
        DEV_TRY(upload(device, storage->address + span.offset, chunk, span.size, err));
    }
    return DEV_OK;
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

static dev_status_t quantize(uploader_t *uploader, const dev_manifest_entry_t *entry,
                             storage_t *storage, size_t first, size_t count, dev_error_t *err)
{
    dev_layout_t floats = {entry->source, 2, {(int64_t)count, dev_layout_columns(&entry->layout)}};
    tensor_t in = rows_of(uploader->rows, &floats, 0, count);
    tensor_t out = rows_of(storage, &entry->layout, first, count);
    tensor_t *tensors[DEV_MAX_OPERANDS] = {&out, &in};
    static const dev_param_t usual[DEV_MAX_OP_PARAMS];
    job_t *job = jobs_next(uploader->jobs);
    DEV_TRY(job_fill(job, uploader->jobs->device, &dev_op_quantize, tensors, usual, err));
    jobs_start(uploader->jobs, job, NULL);
    return DEV_OK;
}

static dev_status_t convert(uploader_t *uploader, const module_t *module, chunk_t *chunk,
                            dev_error_t *err)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[chunk->entry];
    storage_t *storage = module->storages[chunk->entry];
    size_t row = dev_row_bytes(entry->source, dev_layout_columns(&entry->layout));
    size_t piece = DEV_MAX(PIECE_BYTES / row, 1) * row;
    while (chunk->size && uploader_idle(uploader)) {
        DEV_TRY(uploader_check(uploader, module, err));
        uploader->latest = chunk->entry;
        size_t filled = chunk->offset % piece, start = chunk->offset - filled;
        size_t whole = DEV_MIN(piece, entry->source_bytes - start);
        bool completes = chunk->size >= whole - filled;
        if (completes && !jobs_next(uploader->jobs))
            break;
        if (!uploader->rows || uploader->rows->size < whole) {
            storage_release(&uploader->rows);
            DEV_TRY(storage_create(storage->account, whole, &uploader->rows, err));
        }
        DEV_TRY(upload(uploader->jobs->device, uploader->rows->address + filled, chunk,
                       DEV_MIN(chunk->size, whole - filled), err));
        if (completes &&
            quantize(uploader, entry, storage, start / row, whole / row, err) != DEV_OK)
            return dev_error_prefix(
                err, "\"%s\": quantize: ", module_entry_name(module, chunk->entry).text);
    }
    return DEV_OK;
}

dev_status_t uploader_feed(uploader_t *uploader, const module_t *module, chunk_t *chunk,
                           dev_error_t *err)
{
    const dev_manifest_entry_t *entry = &module->manifest.entries[chunk->entry];
    return entry->source == entry->layout.dtype
               ? copy(uploader->jobs->device, entry, module->storages[chunk->entry], chunk, err)
               : convert(uploader, module, chunk, err);
}
