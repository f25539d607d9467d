/* A model's tensors on the device, and the ops of one step. */
#ifndef MODEL_H
#define MODEL_H

#include "scope.h"

/* What a matmul's input is rounded to. */
typedef struct {
    dev_dtype_t dtype;              /* 0: it is not */
    dev_tensor_t scale, zero_point; /* absent unless they are static */
} rounding_t;

/* One matmul. The weight is [outputs, inputs], or for experts [experts, outputs, inputs]. */
typedef struct {
    dev_tensor_t weight, bias;
    int64_t outputs;
    rounding_t input;
    bool shares_input; /* it takes that of the part before, as it was rounded */
} part_t;

enum { MAX_PARTS = 3 };

/* The projections of one input, with their outputs side by side. They are one part, unless a
 * checkpoint has quantised them differently. */
typedef struct {
    part_t parts[MAX_PARTS];
    int count;
    int64_t outputs;
} linear_t;

typedef struct {
    dev_tensor_t weight, bias;
} norm_t;

typedef struct {
    norm_t attention_norm, q_norm, k_norm, mlp_norm;
    linear_t qkv, out, router, gate_up, down;
    dev_tensor_t keys, values; /* its cache: [pages, tokens in a page, kv_heads, head_dim] */
} layer_t;

typedef struct {
    scope_t *scope;
    decoder_config_t config;
    dev_dtype_t dtype; /* of the activations and the cache */
    dev_tensor_t embedding;
    norm_t norm;
    dev_tensor_t cos, sin; /* [positions, head_dim / 2] */
    linear_t head;
    layer_t layers[DECODER_MAX_LAYERS];
} model_t;

/* A step has a row for each token that it reads. Each sequence's rows follow each other, and any
 * after the last sequence are padding. All but the logits are int32. */
typedef struct {
    dev_tensor_t ids, positions, slots; /* [rows]; a slot is the token's place in the cache */
    dev_tensor_t counts, lengths;       /* [batch]: its rows, and its tokens with those */
    dev_tensor_t last_rows;             /* [batch]; absent if every row is a sequence's last */
    dev_tensor_t pages;                 /* [batch, width] */

    dev_tensor_t written; /* a scalar, which has the error if the cache was not filled */
    dev_tensor_t logits;  /* f32 [batch, vocabulary]; absent if the step only fills the cache */
} step_t;

/* Queues a step's ops. It leaves some temporaries in the scope, for the caller to release. */
void model_forward(const model_t *model, const step_t *step);

#endif
