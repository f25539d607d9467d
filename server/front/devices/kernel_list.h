/* The answer to KERNELS: what this devd carries for every back end, or what one device has. */
#ifndef DEV_SERVER_FRONT_DEVICES_KERNEL_LIST_H
#define DEV_SERVER_FRONT_DEVICES_KERNEL_LIST_H

#include "server/front/devices/supervisor.h"

/* The node's own list, made when it is first asked for. It starts as zeros, and is private. */
typedef struct {
    struct listed_kernel *entries;
    size_t count, capacity;
    bool made, short_of_memory;
} kernel_list_t;

void kernel_list_destroy(kernel_list_t *list);

/* Each packs one page of a list, from entry `first`. */
dev_status_t kernel_list_of_node(kernel_list_t *list, const options_t *options, uint64_t first,
                                 dev_writer_t *answer, dev_error_t *err);
dev_status_t kernel_list_of_device(const supervisor_t *device, uint64_t first, dev_writer_t *answer,
                                   dev_error_t *err);

#endif
