/* Decides which devices the daemon serves, and logs why. */
#ifndef DEV_SERVER_FRONT_SELECTION_H
#define DEV_SERVER_FRONT_SELECTION_H

#include "server/options.h"

typedef struct {
    char text[32]; /* "cpu:0" */
} device_name_t;

typedef struct {
    device_name_t names[MAX_DEVICES];
    size_t count;
} selection_t;

/* At least one device, each once, in the order that they were asked for. */
dev_status_t selection_make(const options_t *options, selection_t *out_selection, dev_error_t *err);

#endif
