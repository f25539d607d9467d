/* The files that an operator edits: the configuration, the clients file and the two kinds of key.
 * Each input is tried as all of them. */
#include <string.h>

#include "proto/transport/key.h"
#include "server/backends/cpu/cpu_backend.h"
#include "server/front/admission/clients.h"
#include "server/settings.h"
#include "tests/fuzz/fuzz.h"

#define KEY "0123456789abcdefghijABCDEFGHIJ.-:+=^!/*?"

const backend_t *const backend_list[] = {&cpu_backend, NULL};

unsigned fuzz_start(void)
{
    static const char *const seeds[] = {
        "\xef\xbb\xbf[devd]\r\nlisten = *:1, ipc://a ; c\r\nkey: \"a #b\"\r\nuser-memory = none",
        "device = cpu:0,cpu\nmetrics = [::1]:9\nlog-level = INFO\ninsecure = no\nlease = 0.5\n",
        "# team\n" KEY " alice admin user-sessions=3 # boss\nunix:1000 alice\nunix:bob\n",
        "# secret\n" DEV_SECRET_TAG KEY "\n",
        KEY "\n",
    };
    for (size_t i = 0; i < DEV_COUNT(seeds); i++)
        fuzz_seed(seeds[i], strlen(seeds[i]));
    return 2000;
}

static void try_clients(const char *path)
{
    dev_error_t err;
    clients_t clients;
    if (clients_read(path, &(limits_t){0}, &clients, &err) != DEV_OK) {
        fuzz_check(strstr(err.message, path));
        return;
    }
    for (const client_t *at = clients.entries; at < clients.entries + clients.count; at++) {
        fuzz_check(clients_name_is_valid(at->user.name));
        fuzz_check(clients_find(&clients, at->credential) == &at->user);
    }
    clients_destroy(&clients);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    const char *path = fuzz_file("settings", data, size);
    dev_error_t err;
    static options_t options;
    bool given[MAX_SETTINGS] = {false};
    memset(&options, 0, sizeof options);
    snprintf(options.config, sizeof options.config, "%s", path);
    fuzz_check(config_read(&options, given, &err) == DEV_OK || strstr(err.message, path));

    try_clients(path);
    dev_key_pair_t pair;
    bool is_secret = dev_key_read_secret(path, &pair, &err) == DEV_OK;
    fuzz_check(dev_key_read_public(path, &pair.public_key, &err) != DEV_OK || !is_secret);
}
