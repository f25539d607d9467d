/* Fills tensors on the device a piece at a time, from a checkpoint or at random. Failures go to the
 * checkpoint's scope. */
#ifndef UPLOAD_H
#define UPLOAD_H

#include "checkpoint.h"

/* Set the first two fields, and zero the rest. */
typedef struct {
    const checkpoint_t *checkpoint;
    uint64_t random; /* the seed */

    char *buffer;       /* two pieces, on the host */
    dev_tensor_t stage; /* and on the device, which the scope owns */
    dev_dtype_t dtype;  /* the latest that floats were quantised to, and the rule for it */
    dev_scale_rounding_t rounding;
} upload_t;

void upload_open(upload_t *u);
void upload_close(upload_t *u);

/* Fills `rows` rows of `to` from row `first`, where the rows of a stack's matrices follow each
 * other. The device converts an entry of floats, and a quantised one goes as it is stored. */
void upload_entry(upload_t *u, const char *name, dev_tensor_t to, int64_t first, int64_t rows);

/* A table of [positions, head_dim / 2] cosines or sines. */
void upload_rope_table(upload_t *u, const decoder_config_t *config, dev_tensor_t table,
                       float (*function)(float));

#endif
