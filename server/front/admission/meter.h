/* Counts the bytes that someone else reads from a stream socket. */
#ifndef DEV_SERVER_FRONT_ADMISSION_METER_H
#define DEV_SERVER_FRONT_ADMISSION_METER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    bool is_unix;
    int offset; /* as last seen */
    uint64_t bytes;
} meter_t;

/* The reader goes on meanwhile, so a count is a range. On a Unix socket some bytes are never
 * counted. */
typedef struct {
    uint64_t least; /* had been read by the end of the call */
    uint64_t most;  /* no more had been by its start */
} meter_reading_t;

/* False if the descriptor is not a connection that a listener accepted. */
bool meter_start(meter_t *meter, int descriptor);

meter_reading_t meter_read(meter_t *meter, int descriptor);

#endif
