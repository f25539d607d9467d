/* Decides which devices the daemon serves, and logs why. */
#ifndef DEV_SERVER_FRONT_DEVICES_SELECTION_H
#define DEV_SERVER_FRONT_DEVICES_SELECTION_H

#include "server/front/devices/probes.h"
#include "server/options.h"

typedef struct {
    char text[32]; /* "cpu:0" */
} device_name_t;

typedef struct {
    device_name_t names[MAX_DEVICES];
    size_t count;
} selection_t;

/* Starts the probes that the choice depends on, and no others. */
void selection_probe(const options_t *options, probes_t *probes);

/* Once those have ended: at least one device, each once, in the order that they were asked for. */
dev_status_t selection_make(const options_t *options, probes_t *probes, selection_t *out_selection,
                            dev_error_t *err);

#endif
