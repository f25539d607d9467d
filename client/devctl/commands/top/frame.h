/* What a node is doing: its devices and its sessions, with their rates since the frame before. */
#ifndef DEVCTL_COMMANDS_TOP_FRAME_H
#define DEVCTL_COMMANDS_TOP_FRAME_H

#include <devclient.h>
#include <jansson.h>
#include <stdio.h>

#include "proto/base/error.h"

/* Makes the object that `devctl top --json` prints, the busiest session first. With a NULL
 * `earlier` it has no rates. `device` is a device, a kind, or NULL for all. */
dev_status_t ctl_frame_take(dev_node_t *node, const char *device, const json_t *earlier,
                            json_t **out_frame, dev_error_t *err);

void ctl_frame_print(FILE *to, const char *endpoint, const json_t *frame);

#endif
