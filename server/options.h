/* The daemon's settings, from its command line and its configuration file. */
#ifndef DEV_SERVER_OPTIONS_H
#define DEV_SERVER_OPTIONS_H

#include <limits.h>
#include <stdio.h>

#include "proto/transport/endpoint.h"
#include "server/user.h"

#define MAX_LISTENERS 16
#define MAX_DEVICES   32

/* A path or a text that is "" was not given. */
typedef struct {
    dev_endpoint_t listen[MAX_LISTENERS];
    size_t listen_count;
    char devices[MAX_DEVICES][32]; /* "cpu:0", or a kind alone */
    size_t device_count;
    uint64_t threads; /* 0: as many as the host allows */

    char state_dir[PATH_MAX], kernel_dir[PATH_MAX];
    bool state_dir_named; /* by a setting or by its variable, and so not the default */
    uint64_t store_size;  /* 0: the store's own default */

    char key[PATH_MAX], clients[PATH_MAX], group[256];
    bool insecure, allow_sent_kernels;
    limits_t limits; /* of each user, where the clients file gives no others */
    uint64_t max_connections;

    int64_t lease_ns, drain_ns, op_timeout_ns, probe_timeout_ns;

    char metrics[sizeof(dev_endpoint_text_t)]; /* HOST:PORT */
    char log_level[8], log_format[8];

    char config[PATH_MAX];
    bool check_config, private_daemon, help, version;
} options_t;

/* Takes each setting from the command line, else from the file that --config names, else its
 * default. *out_bad_usage says whether a failure is the command line's. */
dev_status_t options_parse(int argc, char **argv, options_t *out_options, bool *out_bad_usage,
                           dev_error_t *err);

/* Sets the limit of that name, such as "user-memory". */
dev_status_t options_set_limit(limits_t *limits, const char *name, const char *text,
                               dev_error_t *err);

void options_print_help(FILE *file);

#endif
