#include "server/worker/crossing/cargo.h"

static void take_in_hand(cargo_t *cargo, storage_t *storage, dev_view_t view)
{
    storage_release(&cargo->storage);
    cargo->storage = storage_retain(storage);
    cargo->view = view;
    cargo->offset = 0;
    cargo->size = view.spans[DEV_SPAN_DATA].size + view.spans[DEV_SPAN_SCALES].size;
}

cargo_t cargo_of_tensor(const tensor_t *tensor)
{
    cargo_t cargo = {.module = NULL};
    take_in_hand(&cargo, tensor->storage, tensor->view);
    return cargo;
}

cargo_t cargo_of_module(module_t *module)
{
    return (cargo_t){.module = module_retain(module)};
}

void cargo_release(cargo_t *cargo)
{
    storage_release(&cargo->storage);
    module_release(&cargo->module);
    *cargo = (cargo_t){.module = NULL};
}

bool cargo_seek(cargo_t *cargo)
{
    const module_t *module = cargo->module;
    while (cargo->offset == cargo->size && module && cargo->next_entry < module->storage_count) {
        size_t index = cargo->next_entry++;
        if (module->storages[index])
            take_in_hand(cargo, module->storages[index],
                         dev_manifest_view(&module->manifest.entries[index].layout));
    }
    return cargo->offset < cargo->size;
}

dev_span_t cargo_take(cargo_t *cargo, size_t most)
{
    dev_span_t span =
        dev_view_locate(&cargo->view, cargo->offset, DEV_MIN(cargo->size - cargo->offset, most));
    cargo->offset += span.size;
    return span;
}
