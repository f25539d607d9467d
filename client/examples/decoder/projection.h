/* What a layer's projections are named in a checkpoint, and the form in which each is held. */
#ifndef PROJECTION_H
#define PROJECTION_H

#include "weights.h"

typedef struct {
    char text[128];
} name_t;

name_t name_in_layer(const weights_t *w, const char *stem, const char *suffix);
const dev_entry_info_t *entry_named(const weights_t *w, name_t name);

/* Quantising may add biases that the architecture lacks, which take up offsets. */
bool has_added_bias(const weights_t *w, name_t name);

typedef struct {
    const char *name;
    int64_t outputs;
} projection_t;

#define PROJECTIONS(...) .list = ((const projection_t[]){__VA_ARGS__, {0}})

/* The projections of one input. */
typedef struct {
    int64_t inputs;
    bool bias;
    const projection_t *list; /* ends with zeros */
    int64_t experts;          /* 0: there is one of each */
    bool stacked;             /* one entry holds a projection for all the experts */
} group_t;

/* How many entries each projection has, and the name and the shape of one. */
int64_t group_entries(const group_t *g);
name_t projection_name(const weights_t *w, const group_t *g, const projection_t *p, int64_t expert,
                       const char *suffix);
dev_layout_t projection_shape(const group_t *g, const projection_t *p, dev_dtype_t dtype);

typedef struct {
    dev_dtype_t dtype;
    bool bias;
    dev_dtype_t rounded;     /* the type of its input, or 0 */
    float scale, zero_point; /* of that; NaN unless they are static */
} form_t;

/* One matmul serves all the experts. If their static scales differ, each row gets its own. */
form_t projection_form(weights_t *w, const group_t *g, const projection_t *p);

bool same_rounding(form_t a, form_t b);

/* Whether `p` and the next, which are both of that type, can be rows of one matrix. */
bool same_places(weights_t *w, const group_t *g, const projection_t *p, dev_dtype_t dtype);

#endif
