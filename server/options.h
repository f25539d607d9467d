/* The daemon's command line. */
#ifndef DEV_SERVER_OPTIONS_H
#define DEV_SERVER_OPTIONS_H

#include <limits.h>
#include <stdio.h>

#include "proto/endpoint.h"

#define MAX_LISTENERS 16
#define MAX_DEVICES   32

typedef struct {
    dev_endpoint_t listen[MAX_LISTENERS];
    size_t listen_count;
    const char *devices[MAX_DEVICES]; /* "cpu:0", or a kind alone; they point into argv */
    size_t device_count;
    unsigned threads;        /* 0: as many as the host allows */
    uint64_t session_memory; /* 0: no limit but the device's */
    int64_t lease_ns;
    int64_t op_timeout_ns;
    int64_t probe_timeout_ns;
    char state_dir[PATH_MAX], kernel_dir[PATH_MAX]; /* "": none */
    bool allow_sent_kernels;
    bool insecure;
    bool private_daemon;
    bool help, version;
} options_t;

/* Applies the defaults. Any failure is bad usage. */
dev_status_t options_parse(int argc, char **argv, options_t *out_options, dev_error_t *err);

void options_print_help(FILE *file);

#endif
