/* Puts a model's weights on the device, from a checkpoint or at random. */
#ifndef WEIGHTS_H
#define WEIGHTS_H

#include "model.h"
#include "upload.h"

/* The caller sets the first five fields and zeroes the rest, makes the calls below in their order,
 * and ends with the last whatever has failed. Failures go to the model's scope. */
typedef struct {
    model_t *model;
    const dev_state_t *state; /* NULL: random weights */
    dev_dtype_t quantize;     /* the type of the projections, as for a load; or 0 */
    /* What the inputs of quantised weights are rounded to. With a float type they are not, and with
     * 0 the checkpoint decides. */
    dev_dtype_t activations;
    uint64_t seed;

    /* Once checked. */
    uint64_t bytes, token_bytes; /* all of them, and those that one token reads */
    dev_dtype_t stored, rounded; /* of the last quantised projection and of its input, or 0 */

    /* Private. */
    enum { WEIGHTS_CHECK, WEIGHTS_CREATE, WEIGHTS_SEND } pass;
    checkpoint_t checkpoint;
    upload_t upload;
    char prefix[32]; /* of the names: the layer's */
} weights_t;

/* Compares the checkpoint's tensors with the config, without the device. */
void weights_check(weights_t *w);

/* Makes the model's weights, and rotary tables for that many positions. */
void weights_create(weights_t *w, int64_t positions);

void weights_send(weights_t *w);
void weights_close(weights_t *w);

#endif
