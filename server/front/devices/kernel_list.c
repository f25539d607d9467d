/* The answer to KERNELS: what this devd carries for every back end, or what one device has. */
#include "proto/base/array.h"
#include "proto/wire/info.h"
#include "server/front/requests.h"

#define PAGE_ENTRIES (DEV_MAX_BODY / (sizeof(backend_kernel_t) + sizeof(dev_op_names_t) + 256))

typedef struct {
    const char *kind;
    backend_kernel_t kernel;
} entry_t;

/* The node's own list, made when it is first asked for. */
static struct {
    entry_t *entries;
    size_t count, capacity;
    bool made, short_of_memory;
} list;

static void add_entry(void *context, const char *kind, const backend_kernel_t *kernel)
{
    (void)context;
    if (DEV_ARRAY_RESERVE(list.entries, list.capacity, list.count + 1))
        list.entries[list.count++] = (entry_t){kind, *kernel};
    else
        list.short_of_memory = true;
}

/* Returns the entry after the page's last. */
static size_t start_page(size_t count, uint64_t first, dev_writer_t *answer)
{
    size_t size = first < count ? DEV_MIN(count - first, PAGE_ENTRIES) : 0;
    msgpack_pack_map(&answer->packer, 2);
    dev_writer_key_integer(answer, "count", count);
    dev_writer_string(answer, "kernels");
    msgpack_pack_array(&answer->packer, size);
    return size ? first + size : 0;
}

/* By value, since a worker may be writing the original. */
static void pack(const char *kind, backend_kernel_t kernel, size_t number, dev_writer_t *answer)
{
#define CLEANED(text) (DEV_TEXT_CLEAN(text), (text))
    dev_op_names_t ops = dev_op_set_names(kernel.ops, ",");
    dev_kernel_info_t info = {
        .backend = kind,
        .arch = CLEANED(kernel.arch),
        .name = CLEANED(kernel.name),
        .ops = ops.text,
        .origin = CLEANED(kernel.origin),
        .why_off = CLEANED(kernel.why_off),
        .number = number,
    };
    dev_info_pack(&dev_kernel_info_type, &info, answer);
}

static dev_status_t list_node(const options_t *options, uint64_t first, dev_writer_t *answer,
                              dev_error_t *err)
{
    for (const backend_t *const *backend = backend_list; *backend && !list.made; backend++)
        if ((*backend)->list_kernels)
            (*backend)->list_kernels((*backend)->kind, options->kernel_dir, add_entry, NULL);
    if (list.short_of_memory) {
        list.count = 0;
        list.short_of_memory = false;
        return dev_out_of_memory(err);
    }
    list.made = true;
    for (size_t i = first, end = start_page(list.count, first, answer); i < end; i++)
        pack(list.entries[i].kind, list.entries[i].kernel, 0, answer);
    return DEV_OK;
}

static dev_status_t list_device(const supervisor_t *device, uint64_t first, dev_writer_t *answer,
                                dev_error_t *err)
{
    const status_page_t *page;
    backend_choice_t choice;
    DEV_TRY(supervisor_page(device, &page, err));
    DEV_TRY(backend_parse_name(device->name.text, &choice, err));
    size_t count = page->kernel_count;
    count = DEV_MIN(count, BACKEND_MAX_KERNELS);
    for (size_t i = first, end = start_page(count, first, answer); i < end; i++)
        pack(choice.backend->kind, page->kernels[i], i + 1, answer);
    return DEV_OK;
}

dev_status_t kernel_list_answer(requests_t *requests, request_t *request, dev_error_t *err)
{
    dev_writer_t *answer = &request->answer;
    uint64_t first = dev_map_unsigned(&request->body, "first");
    const msgpack_object *named = dev_map_find(&request->body, "device", MSGPACK_OBJECT_STR);
    if (!named)
        return list_node(requests->options, first, answer, err);
    dev_text_t name;
    supervisor_t *device;
    dev_object_string(named, name.text, sizeof name.text);
    DEV_TRY(requests_find_device(requests, name.text, &device, err));
    return list_device(device, first, answer, err);
}
