#include "server/worker/peer_copy/payload.h"

static void take_in_hand(payload_t *payload, storage_t *storage, dev_view_t view)
{
    storage_release(&payload->storage);
    payload->storage = storage_retain(storage);
    payload->view = view;
    payload->offset = 0;
    payload->size = view.spans[DEV_SPAN_DATA].size + view.spans[DEV_SPAN_SCALES].size;
}

payload_t payload_of_tensor(const tensor_t *tensor)
{
    payload_t payload = {.module = NULL};
    take_in_hand(&payload, tensor->storage, tensor->view);
    return payload;
}

payload_t payload_of_module(module_t *module)
{
    return (payload_t){.module = module_retain(module)};
}

void payload_release(payload_t *payload)
{
    storage_release(&payload->storage);
    module_release(&payload->module);
    *payload = (payload_t){.module = NULL};
}

bool payload_seek(payload_t *payload)
{
    const module_t *module = payload->module;
    while (payload->offset == payload->size && module &&
           payload->next_entry < module->storage_count) {
        size_t index = payload->next_entry++;
        if (module->storages[index])
            take_in_hand(payload, module->storages[index],
                         dev_manifest_view(&module->manifest.entries[index].layout));
    }
    return payload->offset < payload->size;
}

dev_span_t payload_take(payload_t *payload, size_t most)
{
    dev_span_t span = dev_view_locate(&payload->view, payload->offset,
                                      DEV_MIN(payload->size - payload->offset, most));
    payload->offset += span.size;
    return span;
}
