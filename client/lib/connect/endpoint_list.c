#include "client/lib/connect/endpoint_list.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/wire.h"

/* An option that is "" turns the variable off. */
static const char *option_or_variable(const char *option, const char *variable)
{
    const char *value = option ? option : getenv(variable);
    return value && *value ? value : NULL;
}

static size_t count_items(const char *list)
{
    size_t count = 1;
    for (; *list; list++)
        count += *list == ',';
    return count;
}

static dev_status_t read_endpoints(dev_endpoint_list_t *endpoints, const char *list,
                                   dev_error_t *err)
{
    size_t most = count_items(list);
    if (most > DEV_MAX_ENDPOINTS)
        return dev_fail(err, DEV_ERR_LIMIT, "%zu endpoints are listed; the limit is %d", most,
                        DEV_MAX_ENDPOINTS);
    endpoints->entries = calloc(most, sizeof *endpoints->entries);
    if (!endpoints->entries)
        return dev_out_of_memory(err);
    while (list)
        DEV_TRY(
            dev_endpoint_parse_next(&list, &endpoints->entries[endpoints->count++].endpoint, err));
    return DEV_OK;
}

static dev_status_t read_server_key(const char *item, dev_listed_endpoint_t *entry,
                                    dev_error_t *err)
{
    if (entry->endpoint.ipc)
        return DEV_OK;
    if (!*item)
        return dev_fail(err, DEV_ERR_INVALID, "the server key for %s is empty",
                        dev_endpoint_text(&entry->endpoint).text);
    if (dev_key_read_public(item, &entry->server_key, err) != DEV_OK)
        return dev_error_prefix(err, "the server's key: ");
    return DEV_OK;
}

/* The two variables go together, even for a caller that names only some of those endpoints. */
static bool pick_from_variables(const dev_listed_endpoint_t *entry, char out_item[PATH_MAX])
{
    return dev_key_list_pick(getenv("DEVD_SERVER_KEY"), getenv("DEVD_ENDPOINT"),
                             dev_endpoint_text(&entry->endpoint).text, out_item);
}

static dev_status_t read_server_keys(dev_endpoint_list_t *endpoints, const char *list,
                                     bool from_variable, dev_error_t *err)
{
    size_t count = count_items(list);
    const char *rest = list;
    for (dev_listed_endpoint_t *entry = endpoints->entries;
         entry < endpoints->entries + endpoints->count; entry++) {
        char listed[PATH_MAX], picked[PATH_MAX];
        bool is_picked = from_variable && pick_from_variables(entry, picked);
        if (!is_picked && count != 1 && count != endpoints->count)
            return dev_fail(
                err, DEV_ERR_INVALID,
                "there are %zu server keys for %zu endpoints: give one, or one for each", count,
                endpoints->count);
        rest = rest ? rest : list;
        dev_key_list_next(&rest, listed);
        DEV_TRY(read_server_key(is_picked ? picked : listed, entry, err));
    }
    return DEV_OK;
}

static dev_status_t read_keys(dev_endpoint_list_t *endpoints, const dev_connect_options_t *options,
                              dev_error_t *err)
{
    const char *key = option_or_variable(options->key, "DEVD_KEY");
    const char *server_key = option_or_variable(options->server_key, "DEVD_SERVER_KEY");
    if (!key && !server_key)
        return DEV_OK;
    if (!server_key)
        return dev_fail(err, DEV_ERR_INVALID,
                        "this client has a key, but not the daemon's public key to know it by: "
                        "give that with --server-key or $DEVD_SERVER_KEY");
    if (!key)
        return dev_fail(err, DEV_ERR_INVALID,
                        "this client has the daemon's public key, but no key of its own: give that "
                        "with --key or $DEVD_KEY; 'devctl keygen' makes one");
    if (dev_key_read_secret(key, &endpoints->key, err) != DEV_OK)
        return dev_error_prefix(err, "this client's key: ");
    if (endpoints->key.exposed)
        return dev_fail(err, DEV_ERR_DENIED,
                        "any user of this host can read the secret key in %s, so it is not used: "
                        "chmod 600 it",
                        key);
    return read_server_keys(endpoints, server_key, !options->server_key, err);
}

dev_status_t dev_endpoint_list_read(dev_endpoint_list_t *endpoints,
                                    const dev_connect_options_t *options, dev_error_t *err)
{
    *endpoints = (dev_endpoint_list_t){.entries = NULL};
    const char *list = options->endpoint;
    list = list ? list : option_or_variable(NULL, "DEVD_ENDPOINT");
    DEV_TRY(read_endpoints(endpoints, list ? list : DEV_DEFAULT_ENDPOINT, err));
    for (size_t i = 0; i < endpoints->count; i++)
        if (!endpoints->entries[i].endpoint.ipc)
            return read_keys(endpoints, options, err);
    return DEV_OK;
}

void dev_endpoint_list_destroy(dev_endpoint_list_t *endpoints)
{
    for (size_t i = 0; i < endpoints->count; i++)
        dev_lookup_destroy(&endpoints->entries[i].lookup);
    free(endpoints->entries);
    explicit_bzero(endpoints, sizeof *endpoints);
}
