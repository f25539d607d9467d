/* Counts the bytes that someone else reads from a stream socket. */
#ifndef DEV_SERVER_FRONT_METER_H
#define DEV_SERVER_FRONT_METER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool is_unix;
    uint64_t bytes;
} meter_t;

/* False if the descriptor is not a connection that a listener accepted. */
bool meter_start(meter_t *meter, int descriptor);

/* The count so far, which never runs ahead of the truth. */
uint64_t meter_read(meter_t *meter, int descriptor);

#endif
