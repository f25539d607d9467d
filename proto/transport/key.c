#include "proto/transport/key.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#include "proto/base/lines.h"
#include "proto/transport/endpoint.h"

bool dev_key_parse(const char *text, dev_key_t *out_key)
{
    uint8_t bytes[DEV_KEY_BYTES];
    if (strlen(text) != DEV_KEY_TEXT_BYTES - 1)
        return false;
    for (const char *at = text; *at; at++) /* libzmq's own table is indexed before it checks */
        if (*at <= ' ' || *at > '}')
            return false;
    bool valid = zmq_z85_decode(bytes, text) && zmq_z85_encode(out_key->text, bytes, sizeof bytes);
    explicit_bzero(bytes, sizeof bytes);
    return valid && strcmp(out_key->text, text) == 0;
}

bool dev_key_is_secret_line(const char *line)
{
    return strncmp(line, DEV_SECRET_TAG, strlen(DEV_SECRET_TAG)) == 0;
}

dev_status_t dev_key_require_support(dev_error_t *err)
{
    if (zmq_has("curve"))
        return DEV_OK;
    return dev_fail(err, DEV_ERR_UNSUPPORTED,
                    "this libzmq was built without CURVE, so it cannot use keys: install one that "
                    "was built with libsodium");
}

/* The first line that is neither blank nor a comment, or "". No key starts with '#'. */
static const char *first_line(dev_lines_t *lines)
{
    const char *line;
    do
        line = dev_lines_next(lines);
    while (line && (!*line || *line == '#'));
    return line ? line : "";
}

static dev_status_t take_secret(dev_lines_t *lines, dev_key_pair_t *out_pair, dev_error_t *err)
{
    const char *line = first_line(lines);
    if (dev_key_parse(line, &out_pair->public_key))
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s holds a public key, and the secret one is needed: its file has the "
                        "same name without .pub",
                        lines->path);
    if (!dev_key_is_secret_line(line) ||
        !dev_key_parse(line + strlen(DEV_SECRET_TAG), &out_pair->secret_key) ||
        zmq_curve_public(out_pair->public_key.text, out_pair->secret_key.text) != 0)
        return dev_fail(err, DEV_ERR_FORMAT, "%s holds no secret key: 'devctl keygen' makes one",
                        lines->path);
    out_pair->exposed = lines->mode & (S_IROTH | S_IWOTH);
    return DEV_OK;
}

/* Whether what should be a path is a key, and not the mistyped name of a file. */
static bool is_key_itself(const char *path, dev_key_t *out_key)
{
    const char *suffix = strrchr(path, '.');
    return dev_key_parse(path, out_key) && access(path, F_OK) != 0 &&
           !(suffix && (strcmp(suffix, ".pub") == 0 || strcmp(suffix, ".key") == 0));
}

/* Such a path must not be repeated. A configuration file puts its folder before it. */
static bool ends_in_key(const char *path, dev_key_t *scratch)
{
    size_t size = strlen(path);
    const char *tail = path + size - DEV_MIN(size, DEV_KEY_TEXT_BYTES - 1);
    return (tail == path || tail[-1] == '/') && is_key_itself(tail, scratch) &&
           access(path, F_OK) != 0;
}

dev_status_t dev_key_read_secret(const char *path, dev_key_pair_t *out_pair, dev_error_t *err)
{
    dev_lines_t lines;
    DEV_TRY(dev_key_require_support(err));
    if (ends_in_key(path, &out_pair->secret_key) || strstr(path, DEV_SECRET_TAG))
        return dev_fail(err, DEV_ERR_NOT_FOUND,
                        "no file has the name that was given for the secret key, and it looks like "
                        "a key: give the key's file, never the key itself");
    DEV_TRY(dev_lines_open(&lines, path, err));
    dev_status_t status = take_secret(&lines, out_pair, err);
    dev_lines_close(&lines);
    return status;
}

static dev_status_t take_public(dev_lines_t *lines, dev_key_t *out_key, dev_error_t *err)
{
    const char *line = first_line(lines);
    if (dev_key_is_secret_line(line))
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s holds a secret key, which should stay on its own host: use %s.pub",
                        lines->path, lines->path);
    if (!dev_key_parse(line, out_key))
        return dev_fail(err, DEV_ERR_FORMAT, "%s holds no public key, which is 40 characters",
                        lines->path);
    return DEV_OK;
}

dev_status_t dev_key_read_public(const char *path_or_key, dev_key_t *out_key, dev_error_t *err)
{
    dev_lines_t lines;
    if (is_key_itself(path_or_key, out_key))
        return DEV_OK;
    if (strstr(path_or_key, DEV_SECRET_TAG))
        return dev_fail(err, DEV_ERR_FORMAT, "a secret key was given in place of a public one");
    DEV_TRY(dev_lines_open(&lines, path_or_key, err));
    dev_status_t status = take_public(&lines, out_key, err);
    dev_lines_close(&lines);
    return status;
}

void dev_key_list_next(const char **list, char out_item[PATH_MAX])
{
    const char *text = *list + strspn(*list, " ");
    size_t size = strcspn(text, ",");
    *list = text[size] ? text + size + 1 : NULL;
    while (size && strchr(" \r\n", text[size - 1]))
        size--;
    size = DEV_MIN(size, PATH_MAX - 1);
    memcpy(out_item, text, size);
    out_item[size] = '\0';
}

bool dev_key_list_pick(const char *keys, const char *endpoints, const char *endpoint,
                       char out_item[PATH_MAX])
{
    dev_error_t ignored;
    dev_endpoint_t wanted, listed;
    char other[PATH_MAX];
    bool found = false;
    if (dev_endpoint_parse(endpoint, &wanted, &ignored) != DEV_OK)
        return false;
    while (keys && endpoints && dev_endpoint_parse_next(&endpoints, &listed, &ignored) == DEV_OK) {
        bool here = !strcmp(dev_endpoint_text(&listed).text, dev_endpoint_text(&wanted).text);
        dev_key_list_next(&keys, here ? out_item : other);
        found |= here;
    }
    return found && !keys && !endpoints;
}
