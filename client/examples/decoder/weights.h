/* Puts a model's weights on the device, from a checkpoint or at random. */
#ifndef WEIGHTS_H
#define WEIGHTS_H

#include "model.h"

/* The caller sets the first four fields and zeroes the rest, makes the calls below in their order,
 * and ends with the last whatever has failed. Failures go to the model's scope. */
typedef struct {
    model_t *model;
    const dev_state_t *state; /* NULL: random weights */
    dev_dtype_t dtype;        /* of the linear layers */
    uint64_t random;          /* the seed */

    uint64_t bytes, token_bytes; /* once checked: all of them, and those that one token reads */

    /* Private. */
    enum { WEIGHTS_CHECK, WEIGHTS_CREATE, WEIGHTS_SEND } pass;
    struct weights_entry *entries; /* the checkpoint's, sorted by name */
    size_t entry_count;
    char prefix[32];    /* of the names: the layer's */
    char *buffer;       /* two pieces, on the host */
    dev_tensor_t stage; /* and on the device */
} weights_t;

/* Compares the checkpoint's tensors with the config, without the device. */
void weights_check(weights_t *w);

/* Makes the model's weights, and rotary tables for that many positions. */
void weights_create(weights_t *w, int64_t positions);

void weights_send(weights_t *w);
void weights_close(weights_t *w);

#endif
