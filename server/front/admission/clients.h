/* The clients file: who is admitted, under what name, with what role and limits. A line is
 *
 *     PUBLIC_KEY|unix:LOGIN|unix:UID  [NAME  [admin|user]  [LIMIT=VALUE]...]
 *
 * so a public key's own file is a clients file too. Lines with one name are one user. */
#ifndef DEV_SERVER_FRONT_ADMISSION_CLIENTS_H
#define DEV_SERVER_FRONT_ADMISSION_CLIENTS_H

#include "server/user.h"

#define MAX_CLIENTS 10000
#define UNIX_PREFIX "unix:"

typedef struct {
    char credential[sizeof UNIX_PREFIX + MAX_USER_NAME]; /* the line's first word */
    user_t user;
    unsigned line;
    bool is_key;
    bool named;     /* the line gives a name */
    bool describes; /* the line gives a role or a limit */
} client_t;

/* Zeroed, it is empty. */
typedef struct {
    client_t *entries; /* in order of credential */
    size_t count, key_count;
} clients_t;

/* An error gives the file and the line, and leaves *out_clients alone. */
dev_status_t clients_read(const char *path, const limits_t *defaults, clients_t *out_clients,
                          dev_error_t *err);
void clients_destroy(clients_t *clients);

/* NULL if it is not listed. */
const user_t *clients_find(const clients_t *clients, const char *credential);

bool clients_has_name(const clients_t *clients, const char *name);

/* Letters, digits and "._@-", starting with a letter, a digit or '_': safe in any path or label. */
bool clients_name_is_valid(const char *name);

#endif
