/* A Llama, Qwen 2, Qwen 3 or Qwen3-MoE decoder that runs wholly on a devd device.
 *
 *   model.c      the model: the ops of one step
 *   config.c     reads its config.json
 *   weights.c    lays out its weights
 *   projection.c decides the type of each, and how its input is rounded
 *   checkpoint.c finds them by name
 *   upload.c     sends them
 *   scheduler.c  plans the steps, and shares out the cache
 *   decoder.c    records the steps as graphs, and keeps several in flight
 *   scope.c      owns their tensors, and keeps the first error
 *   generate.c   a program on this header */
#ifndef DECODER_H
#define DECODER_H

#include <devclient.h>

/* The message of this thread's latest failure in any of these calls. */
const char *decoder_last_error(void);

/* Sets that message, and returns `status`. */
dev_status_t decoder_fail(dev_status_t status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* ---- The model's files ---- */

enum { DECODER_MAX_LAYERS = 1024, DECODER_MAX_HEAD_DIM = 1024 };

typedef struct {
    const char *family; /* "llama" */
    dev_dtype_t dtype;  /* of the checkpoint's floats */
    int64_t vocabulary, hidden, layers, max_positions;
    int64_t heads, kv_heads, head_dim;
    int64_t inner;                      /* the width of an MLP */
    int64_t experts, top, expert_inner; /* a mixture's: each token goes to its `top` experts */
    float eps;
    bool tied, qkv_bias, out_bias, mlp_bias, qk_norm, normalize_top;
    bool quantized; /* it has a quantization_config */

    /* The angle of each pair for a step of one position, and the factor on cosines and sines. */
    float rope_frequencies[DECODER_MAX_HEAD_DIM / 2], rope_scale;

    int64_t windows[DECODER_MAX_LAYERS]; /* 0: the layer sees every earlier token */
    bool mixtures[DECODER_MAX_LAYERS];
} decoder_config_t;

/* `path` is a checkpoint's folder, or a config.json alone, for which *out_weights is NULL. The
 * caller ends *out_weights with dev_state_destroy(). */
dev_status_t decoder_read_files(const char *path, decoder_config_t *out_config,
                                dev_state_t **out_weights);

/* ---- Generating ---- */

enum { DECODER_MAX_SEQUENCES = 4096 };

typedef struct {
    int sequences;   /* how many it holds, numbered from 0 */
    int64_t context; /* the most positions in one of them */

    /* Zero gives the default of each of the rest. */
    int64_t cache_tokens; /* that the sequences share; by default all can be full at once */
    /* A quantised type is applied as by a load, and a float type to all that is not stored
     * quantised. By default they are of the activations' type. */
    dev_dtype_t weight_dtype;
    /* A float type; by default the weights', if that is one, else the checkpoint's. Or the type to
     * which the inputs of quantised weights are rounded, as dev_activation_dtype() takes it. Any
     * choice replaces the rounding that a checkpoint asks for. */
    dev_dtype_t activation_dtype;
    uint64_t memory;                   /* that it may take; by default what the device has free */
    uint64_t seed;                     /* of the draws, and of random weights */
    float temperature, top_p, penalty; /* as for dev_sample(); by default greedy */
    int64_t top_k;
} decoder_options_t;

typedef struct {
    dev_dtype_t dtype;                          /* of the residual stream and the cache */
    dev_dtype_t weight_dtype, activation_dtype; /* of a projection's two factors */
    uint64_t weight_bytes, cache_bytes;
    uint64_t token_bytes; /* the weights that one token reads */
    uint64_t steps;       /* queued so far */
    uint64_t waits;       /* for a step with no other behind it: each is a round trip */
    dev_tensor_t logits;  /* f32 [batch, vocabulary], of the latest step that drew tokens */
} decoder_info_t;

typedef struct decoder decoder_t;

/* Sends the weights, or with NULL makes random ones. Whatever is wrong with the checkpoint, and any
 * op or memory that the device lacks, is found before that. Only `session` is borrowed, until
 * decoder_close(). That sets *decoder to NULL, and accepts a NULL *decoder. */
dev_status_t decoder_open(dev_session_t *session, const decoder_config_t *config,
                          const dev_state_t *weights, const decoder_options_t *options,
                          decoder_t **out_decoder);
void decoder_close(decoder_t **decoder);

const decoder_info_t *decoder_info(const decoder_t *decoder);

/* Adds tokens to a sequence, such as its prompt. The next answer reads them. */
dev_status_t decoder_append(decoder_t *decoder, int sequence, const int32_t *tokens, int64_t count);

/* Keeps at most its first `length` tokens, and gives the cache's pages beyond them back. */
dev_status_t decoder_truncate(decoder_t *decoder, int sequence, int64_t length);

typedef struct {
    const int *sequences; /* the batch */
    int count;
    int64_t tokens; /* to add to each */

    /* Is given each step's tokens as they arrive, one for each of the batch, and returns whether to
     * go on. It may use the session, but not the decoder. */
    bool (*on_tokens)(void *context, const int32_t *tokens);
    void *context;

    bool op_by_op; /* use no graphs, so that a hook sees each op run */
} decoder_answer_t;

/* If it fails or is stopped, it cancels all that the session has queued. Each sequence then ends
 * with the last token that arrived, and another call goes on from there. */
dev_status_t decoder_generate(decoder_t *decoder, const decoder_answer_t *answer);

#endif
