/* Takes each message that reaches the ROUTER: answers a request at once, and passes a session's to
 * its relay. Whatever is wrong with a message goes back to its sender, and harms nobody else. */
#ifndef DEV_SERVER_FRONT_REQUESTS_H
#define DEV_SERVER_FRONT_REQUESTS_H

#include "server/front/diagnosis.h"
#include "server/front/kernel_list.h"
#include "server/front/relay.h"

typedef struct {
    void *router;
    relays_t *relays;
    diagnosis_t *diagnosis;
    supervisor_t *devices;
    size_t device_count;
    const options_t *options;
    kernel_list_t kernels;

    dev_reader_t reader;
    char answer[DEV_MAX_BODY];
} requests_t;

/* Takes one message, if one is waiting, and returns whether it did. */
bool requests_take(requests_t *requests);

#endif
