#include "client/devctl/cli/fleet/fleet.h"

#include <string.h>
#include <unistd.h>

#include "proto/base/array.h"
#include "proto/base/lines.h"
#include "proto/transport/key.h"

#define BLANKS " \t"

dev_status_t ctl_hosts_add(ctl_hosts_t *hosts, const char *endpoint, const char *server_key,
                           dev_error_t *err)
{
    dev_endpoint_t parsed;
    dev_endpoint_text_t full = {""};
    if (endpoint) {
        DEV_TRY(dev_endpoint_parse(endpoint, &parsed, err));
        full = dev_endpoint_text(&parsed);
    }
    for (size_t i = 0; i < hosts->count; i++)
        if (strcmp(hosts->hosts[i].endpoint.text, full.text) == 0)
            return dev_fail(err, DEV_ERR_INVALID, "%s is listed twice", full.text);
    if (hosts->count == CTL_MAX_HOSTS)
        return dev_fail(err, DEV_ERR_INVALID, "there are more than %d nodes", CTL_MAX_HOSTS);
    if (!DEV_ARRAY_RESERVE(hosts->hosts, hosts->capacity, hosts->count + 1))
        return dev_out_of_memory(err);
    hosts->hosts[hosts->count++] =
        (ctl_host_t){full, dev_file_path_join(NULL, server_key ? server_key : "")};
    return DEV_OK;
}

static dev_status_t add_line(ctl_hosts_t *hosts, char *line, const char *folder, dev_error_t *err)
{
    char *rest;
    dev_key_t parsed;
    if (dev_key_is_secret_line(line))
        return dev_fail(err, DEV_ERR_INVALID, "this is a secret key, which goes with --key");
    const char *endpoint = strtok_r(line, BLANKS, &rest);
    if (!endpoint || *endpoint == '#')
        return DEV_OK;
    const char *key = strtok_r(NULL, BLANKS, &rest);
    if (!key || *key == '#') /* no key starts with that */
        return ctl_hosts_add(hosts, endpoint, NULL, err);
    const char *extra = strtok_r(NULL, BLANKS, &rest);
    if (extra && *extra != '#')
        return dev_fail(err, DEV_ERR_INVALID, "%s is one word too many: a line is ENDPOINT [KEY]",
                        ctl_text_quoted(extra).text);
    dev_file_path_t file = dev_file_path_join(*key == '/' ? NULL : folder, key);
    bool is_file = access(file.text, F_OK) == 0;
    if (!is_file && !dev_key_parse(key, &parsed))
        return dev_fail(err, DEV_ERR_INVALID, "%s is neither a key of %d characters nor a file",
                        ctl_text_quoted(key).text, DEV_KEY_TEXT_BYTES - 1);
    return ctl_hosts_add(hosts, endpoint, is_file ? file.text : key, err);
}

dev_status_t ctl_hosts_read(ctl_hosts_t *hosts, const char *path, dev_error_t *err)
{
    dev_lines_t lines;
    if (dev_lines_open(&lines, path, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    dev_file_path_t folder = dev_file_path_folder(path);
    size_t before = hosts->count;
    dev_status_t status = DEV_OK;
    for (char *line; status == DEV_OK && (line = dev_lines_next(&lines));)
        if (add_line(hosts, line, folder.text, err) != DEV_OK)
            status = dev_lines_blame(&lines, err);
    dev_lines_close(&lines);
    if (status == DEV_OK && hosts->count == before)
        return dev_fail(err, DEV_ERR_INVALID, "%s lists no node", path);
    return status;
}
