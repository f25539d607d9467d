#include "server/front/admission/clients.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <zmq.h>

#include "proto/base/lines.h"
#include "proto/transport/key.h"
#include "server/options.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.@-"

bool clients_name_is_valid(const char *name)
{
    size_t size = strspn(name, NAME_CHARACTERS);
    return size && size <= MAX_USER_NAME && !name[size] && !strchr(".@-", *name);
}

/* ---- One line ---- */

/* NULL at the end of the line, or at a comment. No key starts with '#' or ';'. */
static char *next_word(char **rest)
{
    char *word = *rest + strspn(*rest, " \t"), *end = word + strcspn(word, " \t");
    if (!*word || *word == '#' || *word == ';')
        return NULL;
    *rest = end + (*end != '\0');
    *end = '\0';
    return word;
}

/* Also gives the user the name that serves if the line has none. */
static dev_status_t take_credential(const char *word, client_t *client, dev_error_t *err)
{
    dev_key_t key;
    uint8_t bytes[DEV_KEY_BYTES];
    char *name = client->user.name;
    client->is_key = dev_key_parse(word, &key);
    if (client->is_key) {
        zmq_z85_decode(bytes, key.text);
        snprintf(name, sizeof client->user.name, "key-%02x%02x%02x%02x%02x%02x", bytes[0], bytes[1],
                 bytes[2], bytes[3], bytes[4], bytes[5]);
    } else if (strncmp(word, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0 &&
               clients_name_is_valid(word + strlen(UNIX_PREFIX))) {
        snprintf(name, sizeof client->user.name, "%s", word + strlen(UNIX_PREFIX));
    } else {
        return dev_fail(err, DEV_ERR_INVALID,
                        "a line starts with a public key, which is 40 characters, or with "
                        "unix:LOGIN; this one's first word is neither, and has %zu",
                        strlen(word));
    }
    snprintf(client->credential, sizeof client->credential, "%s", word);
    return DEV_OK;
}

static bool is_role(const char *word)
{
    return strcasecmp(word, "admin") == 0 || strcasecmp(word, "user") == 0;
}

static dev_status_t take_attribute(char *word, user_t *user, dev_error_t *err)
{
    char *equals = strchr(word, '=');
    if (is_role(word)) {
        user->admin = strcasecmp(word, "admin") == 0;
        return DEV_OK;
    }
    if (!equals)
        return dev_fail(err, DEV_ERR_INVALID,
                        "\"%s\" is neither a role, which is admin or user, nor a limit such as "
                        "user-memory=8GiB, which has no spaces",
                        dev_text_shown(word).text);
    *equals = '\0';
    return options_set_limit(&user->limits, word, equals + 1, err);
}

static dev_status_t take_line(char *line, client_t *client, dev_error_t *err)
{
    if (dev_key_is_secret_line(line))
        return dev_fail(err, DEV_ERR_INVALID,
                        "this is a secret key, which should stay with its owner: list the public "
                        "one, from the .pub file");
    DEV_TRY(take_credential(next_word(&line), client, err));
    char *word = next_word(&line);
    if (!word)
        return DEV_OK;
    if (!clients_name_is_valid(word) || is_role(word))
        return dev_fail(err, DEV_ERR_INVALID,
                        "the second word is \"%s\", but must be the user's name: up to %d ASCII "
                        "letters, digits and ._@-, and not a role",
                        dev_text_shown(word).text, MAX_USER_NAME);
    snprintf(client->user.name, sizeof client->user.name, "%s", word);
    client->named = true;
    for (; (word = next_word(&line)); client->describes = true)
        DEV_TRY(take_attribute(word, &client->user, err));
    return DEV_OK;
}

/* ---- The file ---- */

static dev_status_t take_lines(dev_lines_t *lines, const limits_t *defaults, clients_t *clients,
                               dev_error_t *err)
{
    for (char *line; (line = dev_lines_next(lines));) {
        if (!*line || *line == '#' || *line == ';')
            continue;
        if (clients->count == MAX_CLIENTS)
            return dev_fail(err, DEV_ERR_LIMIT, "the limit is %d clients", MAX_CLIENTS);
        client_t *client = &clients->entries[clients->count++];
        *client = (client_t){.user.limits = *defaults, .line = lines->number};
        DEV_TRY(take_line(line, client, err));
        clients->key_count += client->is_key;
    }
    return DEV_OK;
}

/* Of a user's lines, one that describes the user comes first. */
static int by_name(const void *left, const void *right)
{
    const client_t *a = left, *b = right;
    int order = strcmp(a->user.name, b->user.name);
    order = order ? order : b->describes - a->describes;
    return order ? order : (int)a->line - (int)b->line;
}

static int by_credential(const void *left, const void *right)
{
    const client_t *a = left, *b = right;
    int order = strcmp(a->credential, b->credential);
    return order ? order : (int)a->line - (int)b->line;
}

static dev_status_t join_users(clients_t *clients, dev_lines_t *lines, dev_error_t *err)
{
    qsort(clients->entries, clients->count, sizeof *clients->entries, by_name);
    for (size_t i = 1; i < clients->count; i++) {
        client_t *client = &clients->entries[i], *before = client - 1;
        if (strcmp(client->user.name, before->user.name) != 0)
            continue;
        lines->number = client->line;
        if (client->is_key && !client->named && !before->named &&
            strcmp(client->credential, before->credential) != 0)
            return dev_fail(
                err, DEV_ERR_INVALID,
                "the key on line %u starts alike, so both would be %s: give each a name",
                before->line, client->user.name);
        if (client->describes &&
            (client->user.admin != before->user.admin ||
             memcmp(&client->user.limits, &before->user.limits, sizeof(limits_t)) != 0))
            return dev_fail(err, DEV_ERR_INVALID,
                            "line %u gives %s another role or other limits: give them once",
                            before->line, client->user.name);
        client->user = before->user;
    }
    return DEV_OK;
}

static dev_status_t sort_credentials(clients_t *clients, dev_lines_t *lines, dev_error_t *err)
{
    qsort(clients->entries, clients->count, sizeof *clients->entries, by_credential);
    for (size_t i = 1; i < clients->count; i++) {
        const client_t *client = &clients->entries[i], *before = client - 1;
        lines->number = client->line;
        if (strcmp(client->credential, before->credential) == 0)
            return dev_fail(err, DEV_ERR_INVALID, "line %u lists the same %s", before->line,
                            client->is_key ? "key" : "Unix user");
    }
    return DEV_OK;
}

dev_status_t clients_read(const char *path, const limits_t *defaults, clients_t *out_clients,
                          dev_error_t *err)
{
    dev_lines_t lines;
    DEV_TRY(dev_lines_open(&lines, path, err));
    size_t most = DEV_MIN(lines.size / strlen(UNIX_PREFIX) + 1, MAX_CLIENTS);
    clients_t clients = {.entries = calloc(most, sizeof *clients.entries)};
    dev_status_t status =
        clients.entries ? take_lines(&lines, defaults, &clients, err) : dev_out_of_memory(err);
    if (status == DEV_OK)
        status = join_users(&clients, &lines, err);
    if (status == DEV_OK)
        status = sort_credentials(&clients, &lines, err);
    if (status == DEV_OK) {
        *out_clients = clients;
    } else {
        dev_lines_blame(&lines, err);
        clients_destroy(&clients);
    }
    dev_lines_close(&lines);
    return status;
}

void clients_destroy(clients_t *clients)
{
    free(clients->entries);
    *clients = (clients_t){NULL, 0, 0};
}

static int to_credential(const void *credential, const void *client)
{
    return strcmp(credential, ((const client_t *)client)->credential);
}

const user_t *clients_find(const clients_t *clients, const char *credential)
{
    const client_t *client = clients->count ? bsearch(credential, clients->entries, clients->count,
                                                      sizeof *client, to_credential)
                                            : NULL;
    return client ? &client->user : NULL;
}

bool clients_has_name(const clients_t *clients, const char *name)
{
    for (size_t i = 0; i < clients->count; i++)
        if (strcmp(clients->entries[i].user.name, name) == 0)
            return true;
    return false;
}
