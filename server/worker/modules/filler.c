#include "server/worker/modules/filler.h"

#include <string.h>

/* The floats of one conversion: enough to be worth an op, and few enough to stay in a cache and to
 * keep no other session waiting. A longer row goes alone. */
#define PIECE_BYTES (2 * DEV_MIB)

bool filler_idle(const filler_t *filler)
{
    return !filler->rows || !filler->rows->jobs;
}

dev_status_t filler_check(const filler_t *filler, const module_t *module, dev_error_t *err)
{
    if (!filler->rows)
        return DEV_OK;
    const storage_t *storage = module->storages[filler->latest];
    const fault_t *fault =
        marks_find(&storage->marks, (dev_span_t[DEV_SPAN_COUNT]){{0, storage->size}});
    if (!fault)
        return DEV_OK;
    const char *name = module->manifest.entries[filler->latest].name;
    return dev_fail(err, fault->status, "\"%s\": %s", dev_text_printable(name, strlen(name)).text,
                    fault->message);
}

void filler_destroy(filler_t *filler)
{
    storage_release(&filler->rows);
}

static dev_status_t upload(device_t *device, char *address, run_t *run, size_t size,
                           dev_error_t *err)
{
    dev_status_t status = device->backend->upload(device->handle, address, run->data, size, err);
    run->offset += size;
    run->data += size;
    run->size -= size;
    return device_outcome(device, status, err);
}

static dev_status_t copy(device_t *device, const dev_member_t *entry, storage_t *storage,
                         run_t *run, dev_error_t *err)
{
    dev_view_t view = dev_manifest_view(&entry->layout);
    while (run->size) {
        dev_span_t span = dev_view_locate(&view, run->offset, run->size);
        DEV_TRY(upload(device, storage->address + span.offset, run, span.size, err));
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

static dev_status_t quantize(filler_t *filler, const dev_member_t *entry, storage_t *storage,
                             size_t first, size_t count, dev_error_t *err)
{
    dev_layout_t floats = {entry->source, 2, {(int64_t)count, dev_layout_columns(&entry->layout)}};
    tensor_t in = rows_of(filler->rows, &floats, 0, count);
    tensor_t out = rows_of(storage, &entry->layout, first, count);
    const dev_view_t *inputs[DEV_MAX_INPUTS] = {&in.view};
    jobs_t *jobs = filler->jobs;
    DEV_TRY(dev_views_make_op(&(dev_command_t){.code = DEV_OP_QUANTIZE}, &out.view, inputs,
                              &jobs->device->handle->info.caps, jobs_next_op(jobs), err));
    jobs_start_op(jobs, NULL, (tensor_t *[JOB_TENSORS]){[DEV_IN_SOURCE] = &in, [JOB_OUT] = &out});
    return DEV_OK;
}

static dev_status_t convert(filler_t *filler, const module_t *module, run_t *run, dev_error_t *err)
{
    const dev_member_t *entry = &module->manifest.entries[run->entry];
    storage_t *storage = module->storages[run->entry];
    size_t row = dev_row_bytes(entry->source, dev_layout_columns(&entry->layout));
    size_t piece = DEV_MAX(PIECE_BYTES / row, 1) * row;
    while (run->size && filler_idle(filler)) {
        DEV_TRY(filler_check(filler, module, err));
        filler->latest = run->entry;
        size_t filled = run->offset % piece, start = run->offset - filled;
        size_t whole = DEV_MIN(piece, entry->source_bytes - start);
        bool completes = run->size >= whole - filled;
        if (completes && !jobs_next_op(filler->jobs))
            break;
        if (!filler->rows || filler->rows->size < whole) {
            storage_release(&filler->rows);
            DEV_TRY(storage_create(storage->account, whole, &filler->rows, err));
        }
        DEV_TRY(upload(filler->jobs->device, filler->rows->address + filled, run,
                       DEV_MIN(run->size, whole - filled), err));
        if (completes)
            DEV_TRY(quantize(filler, entry, storage, start / row, whole / row, err));
    }
    return DEV_OK;
}

dev_status_t filler_feed(filler_t *filler, const module_t *module, run_t *run, dev_error_t *err)
{
    const dev_member_t *entry = &module->manifest.entries[run->entry];
    return entry->source == entry->layout.dtype
               ? copy(filler->jobs->device, entry, module->storages[run->entry], run, err)
               : convert(filler, module, run, err);
}
