#include "client/lib/connect/health.h"

#include <string.h>

#include "proto/wire/manifest.h"

static dev_text_t text_of(const msgpack_object *map, const char *key)
{
    dev_text_t out;
    dev_map_string(map, key, out.text, sizeof out.text);
    return out;
}

static bool matches(const char *device, const char *wanted)
{
    size_t size = wanted ? strlen(wanted) : 0;
    return !size || (strncmp(device, wanted, size) == 0 && (!device[size] || device[size] == ':'));
}

/* Takes the first usable row of a list of devices, or of those rows of a list of modules that have
 * that name. Returns how many rows matched in all but their state. */
static size_t take_usable(dev_link_t *link, const msgpack_object *list, const char *device,
                          const char *module)
{
    size_t found = 0;
    for (size_t i = 0; list && i < list->via.array.size; i++) {
        const msgpack_object *row = &list->via.array.ptr[i];
        dev_text_t name = text_of(row, module ? "device" : "name");
        if (!matches(name.text, device) ||
            (module && strcmp(text_of(row, "name").text, module) != 0))
            continue;
        found++;
        dev_text_t state = text_of(row, "state");
        bool usable = module ? strcmp(state.text, "failed") != 0 : strcmp(state.text, "ready") == 0;
        if (usable && !*link->device)
            dev_text_copy(link->device, sizeof link->device, name.text, strlen(name.text));
    }
    return found;
}

static dev_status_t check_node(dev_link_t *link, const msgpack_object *info, const char *device,
                               dev_error_t *err)
{
    const char *node = link->endpoint.text;
    if (dev_map_unsigned(info, "stopping"))
        return dev_fail(err, DEV_ERR_UNREACHABLE, "%s is stopping", node);
    if (!take_usable(link, dev_map_find(info, "devices", MSGPACK_OBJECT_ARRAY), device, NULL))
        return dev_fail(err, DEV_ERR_NO_DEVICE, "%s has no device \"%s\"", node,
                        device ? device : "");
    if (!*link->device)
        return dev_fail(err, DEV_ERR_DEVICE_LOST, "%s is restarting its device", node);
    return DEV_OK;
}

static dev_status_t check_modules(dev_link_t *link, const msgpack_object *page,
                                  const dev_connect_options_t *options, dev_error_t *err)
{
    const char *device = options->device ? options->device : "";
    *link->device = '\0';
    size_t found = take_usable(link, dev_map_find(page, "modules", MSGPACK_OBJECT_ARRAY), device,
                               options->module);
    if (*link->device)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_NOT_FOUND, "%s has no module \"%s\"%s%s%s", link->endpoint.text,
                    options->module, *device ? " on " : "", device,
                    found ? " that it could restore" : "");
}

static dev_status_t check_module(dev_link_t *link, const dev_connect_options_t *options,
                                 dev_error_t *err)
{
    /* The list is in order, and this starts it at the first row with the name. */
    char bytes[DEV_MAX_MODULE_NAME + 64];
    dev_writer_t body;
    dev_writer_init(&body, bytes, sizeof bytes);
    msgpack_pack_map(&body.packer, 1);
    dev_writer_key_string(&body, "name", options->module);

    dev_message_t *answer;
    msgpack_object page;
    DEV_TRY(dev_link_greet(link, DEV_MSG_MODULES, &body, &answer, err));
    dev_status_t status = dev_message_map(answer, &link->reader, &page, err);
    if (status == DEV_OK)
        status = check_modules(link, &page, options, err);
    dev_message_destroy(&answer);
    return status;
}

dev_status_t dev_health_check(dev_link_t *link, const dev_connect_options_t *options,
                              bool *out_answered, dev_error_t *err)
{
    dev_message_t *answer;
    msgpack_object info;
    *out_answered = false;
    DEV_TRY(dev_link_greet(link, DEV_MSG_INFO, NULL, &answer, err));
    *out_answered = true;
    dev_status_t status = dev_message_map(answer, &link->reader, &info, err);
    if (status == DEV_OK)
        status = check_node(link, &info, options->device, err);
    dev_message_destroy(&answer);
    return status == DEV_OK && options->module ? check_module(link, options, err) : status;
}
