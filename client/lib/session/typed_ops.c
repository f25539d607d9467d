/* A typed call for each op. */
#include "client/lib/call.h"
#include "proto/ops/op.h"

/* Each is an array and its count. */
#define TENSORS(...) (dev_tensor_t[]){__VA_ARGS__}, DEV_COUNT(((dev_tensor_t[]){__VA_ARGS__}))
#define PARAMS(...)  (dev_param_t[]){__VA_ARGS__}, DEV_COUNT(((dev_param_t[]){__VA_ARGS__}))

dev_status_t dev_copy(dev_session_t *session, dev_tensor_t in, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_copy, TENSORS(out, in), NULL, 0);
}

dev_status_t dev_broadcast(dev_session_t *session, dev_tensor_t in, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_copy, TENSORS(out, in), PARAMS({true}));
}

dev_status_t dev_fill(dev_session_t *session, double value, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_fill, TENSORS(out), PARAMS({.real = value}));
}

dev_status_t dev_cast(dev_session_t *session, dev_tensor_t in, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_cast, TENSORS(out, in), NULL, 0);
}

dev_status_t dev_matmul(dev_session_t *session, dev_tensor_t a, dev_tensor_t b, dev_tensor_t out,
                        const dev_matmul_options_t *options)
{
    dev_matmul_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    return dev_op_run(session, &dev_op_matmul, TENSORS(out, a, b, given.bias),
                      PARAMS({given.transpose_a}, {given.transpose_b}));
}

dev_status_t dev_grouped_matmul(dev_session_t *session, dev_tensor_t a, dev_tensor_t b,
                                dev_tensor_t counts, dev_tensor_t out,
                                const dev_matmul_options_t *options)
{
    dev_matmul_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    return dev_op_run(session, &dev_op_grouped_matmul, TENSORS(out, a, b, given.bias, counts),
                      PARAMS({given.transpose_a}, {given.transpose_b}));
}

dev_status_t dev_quantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                          const dev_quantize_options_t *options)
{
    dev_quantize_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    DEV_TRY(dev_call_check_unused(given.reserved, sizeof given.reserved));
    return dev_op_run(session, &dev_op_quantize, TENSORS(out, in, given.scale, given.zero_point),
                      PARAMS({given.scale_rounding}, {given.per_tensor}));
}

dev_status_t dev_dequantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_dequantize, TENSORS(out, in), NULL, 0);
}

dev_status_t dev_activate(dev_session_t *session, dev_activation_t function, dev_tensor_t in,
                          dev_tensor_t out, const dev_activate_options_t *options)
{
    dev_activate_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    return dev_op_run(
        session, &dev_op_activate, TENSORS(out, in),
        PARAMS({function}, {given.gate}, {.real = given.alpha}, {.real = given.limit}));
}

dev_status_t dev_gather_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                             dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_gather_rows, TENSORS(out, in, indices), NULL, 0);
}

dev_status_t dev_sum_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                          dev_tensor_t weights, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_sum_rows, TENSORS(out, in, indices, weights), NULL, 0);
}

dev_status_t dev_unary(dev_session_t *session, dev_unary_t function, dev_tensor_t in,
                       dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_unary, TENSORS(out, in), PARAMS({function}));
}

dev_status_t dev_binary(dev_session_t *session, dev_binary_t function, dev_tensor_t a,
                        dev_tensor_t b, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_binary, TENSORS(out, a, b), PARAMS({function}));
}

dev_status_t dev_select(dev_session_t *session, dev_tensor_t condition, dev_tensor_t a,
                        dev_tensor_t b, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_select, TENSORS(out, condition, a, b), NULL, 0);
}

dev_status_t dev_arange(dev_session_t *session, double start, double step, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_arange, TENSORS(out),
                      PARAMS({.real = start}, {.real = step}));
}

dev_status_t dev_reduce(dev_session_t *session, dev_reduction_t function, dev_tensor_t in,
                        int dimension, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_reduce, TENSORS(out, in), PARAMS({function}, {dimension}));
}

dev_status_t dev_gather(dev_session_t *session, dev_tensor_t in, int dimension,
                        dev_tensor_t indices, dev_tensor_t out)
{
    return dev_op_run(session, &dev_op_gather, TENSORS(out, in, indices), PARAMS({dimension}));
}

dev_status_t dev_scatter(dev_session_t *session, dev_tensor_t in, int dimension,
                         dev_tensor_t indices, dev_tensor_t values, dev_tensor_t out,
                         const dev_scatter_options_t *options)
{
    dev_scatter_options_t given;
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_scatter_options_t, reserved)));
    return dev_op_run(session, &dev_op_scatter, TENSORS(out, in, indices, values),
                      PARAMS({dimension}, {given.accumulate}));
}

static dev_status_t norm(dev_session_t *session, const dev_op_def_t *def, dev_tensor_t in,
                         dev_tensor_t out, const dev_norm_options_t *options)
{
    dev_norm_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    return dev_op_run(session, def,
                      TENSORS(out, in, given.weight, given.bias, given.residual, given.sum),
                      PARAMS({.real = given.eps}, {.real = given.weight_offset}));
}

dev_status_t dev_rms_norm(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                          const dev_norm_options_t *options)
{
    return norm(session, &dev_op_rms_norm, in, out, options);
}

dev_status_t dev_layer_norm(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                            const dev_norm_options_t *options)
{
    return norm(session, &dev_op_layer_norm, in, out, options);
}

dev_status_t dev_softmax(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                         const dev_softmax_options_t *options)
{
    dev_softmax_options_t given;
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_softmax_options_t, reserved)));
    return dev_op_run(session, &dev_op_softmax, TENSORS(out, in), PARAMS({given.log}));
}

dev_status_t dev_rope(dev_session_t *session, dev_tensor_t in, dev_tensor_t cos, dev_tensor_t sin,
                      dev_tensor_t out, const dev_rope_options_t *options)
{
    dev_rope_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    return dev_op_run(session, &dev_op_rope, TENSORS(out, in, cos, sin, given.positions),
                      PARAMS({given.pairing}));
}

dev_status_t dev_attention(dev_session_t *session, dev_tensor_t q, dev_tensor_t k, dev_tensor_t v,
                           dev_tensor_t out, const dev_attention_options_t *options)
{
    dev_attention_options_t given;
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_attention_options_t, reserved)));
    return dev_op_run(
        session, &dev_op_attention,
        TENSORS(out, q, k, v, given.mask, given.sinks, given.counts, given.lengths, given.pages,
                given.written),
        PARAMS({.real = given.scale}, {given.causal}, {given.window}, {.real = given.soft_cap}));
}

dev_status_t dev_cache_write(dev_session_t *session, dev_tensor_t k, dev_tensor_t v,
                             dev_tensor_t slots, dev_tensor_t k_cache, dev_tensor_t v_cache,
                             dev_tensor_t out_written)
{
    return dev_op_run(session, &dev_op_cache_write,
                      TENSORS(out_written, k, v, slots, k_cache, v_cache), NULL, 0);
}

dev_status_t dev_top_k(dev_session_t *session, dev_tensor_t in, int64_t k, dev_tensor_t out,
                       dev_tensor_t indices, const dev_top_k_options_t *options)
{
    dev_top_k_options_t given;
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_top_k_options_t, reserved)));
    return dev_op_run(session, &dev_op_top_k, TENSORS(out, in, indices),
                      PARAMS({k}, {given.smallest}));
}

dev_status_t dev_route(dev_session_t *session, dev_tensor_t logits, int64_t k, dev_tensor_t weights,
                       dev_tensor_t experts, const dev_route_options_t *options)
{
    dev_route_options_t given;
    DEV_TRY(dev_call_options(options, &given, offsetof(dev_route_options_t, reserved)));
    return dev_op_run(
        session, &dev_op_route,
        TENSORS(weights, logits, given.bias, experts, given.counts, given.rows, given.places),
        PARAMS({k}, {given.scoring}, {given.normalize}, {.real = given.scale}, {given.groups},
               {given.groups_kept}, {given.group_top}));
}

dev_status_t dev_sample(dev_session_t *session, dev_tensor_t logits, dev_tensor_t out,
                        const dev_sample_options_t *options)
{
    dev_sample_options_t given;
    DEV_TRY(dev_call_options(options, &given, sizeof given));
    return dev_op_run(session, &dev_op_sample, TENSORS(out, logits, given.seeds, given.seen),
                      PARAMS({.real = given.temperature}, {given.top_k}, {.real = given.top_p},
                             {.real = given.penalty}));
}
