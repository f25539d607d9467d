/* client/examples/decoder, with random weights; and the hook on a session's ops. */
#include <string.h>

#include "client/examples/decoder/decoder.h"
#include "tests/api/fixture.h"

enum { PROMPT = 60, TOKENS = 80, SEQUENCES = 3 };

static const decoder_config_t config = {
    .dtype = DEV_F32,
    .vocabulary = 1000,
    .hidden = 64,
    .layers = 2,
    .max_positions = 1000,
    .heads = 4,
    .kv_heads = 2,
    .head_dim = 16,
    .inner = 64,
    .eps = 1e-6F,
    .qk_norm = true,
    .rope_frequencies = {1, 0.3F, 0.1F, 0.03F, 0.01F},
    .rope_scale = 1,
};

#define assert_decoder(call, wanted, part)                                                         \
    do {                                                                                           \
        assert_int_equal(call, wanted);                                                            \
        assert_non_null(strstr(decoder_last_error(), part));                                       \
    } while (0)

static void append_prompt(decoder_t *decoder, int sequence)
{
    int32_t prompt[PROMPT];
    for (int i = 0; i < PROMPT; i++)
        prompt[i] = (i * 37 + sequence * 101) % 1000;
    assert_int_equal(decoder_append(decoder, sequence, prompt, PROMPT), DEV_OK);
}

/* It samples, with a penalty, so that an answer depends on all the state that there is. */
static decoder_t *open_with_prompts(dev_session_t *session, int64_t cache_tokens)
{
    decoder_t *decoder;
    decoder_options_t options = {SEQUENCES, PROMPT + TOKENS,      cache_tokens,
                                 .seed = 7, .temperature = 0.05F, .penalty = 1.3F};
    assert_int_equal(decoder_open(session, &config, NULL, &options, &decoder), DEV_OK);
    for (int sequence = 0; sequence < SEQUENCES; sequence++)
        append_prompt(decoder, sequence);
    return decoder;
}

typedef struct {
    int32_t tokens[TOKENS];
    int count, stop_at;
} answer_t;

static bool take_token(void *context, const int32_t *tokens)
{
    answer_t *answer = context;
    answer->tokens[answer->count++] = tokens[0];
    return answer->count != answer->stop_at;
}

/* Goes on with the answer of the batch's first sequence, until it has that many tokens. */
static dev_status_t go_on(decoder_t *decoder, const int *batch, int count, int until,
                          answer_t *answer, bool op_by_op)
{
    return decoder_generate(decoder, &(decoder_answer_t){batch, count, until - answer->count,
                                                         take_token, answer, op_by_op});
}

static dev_status_t go_on_alone(decoder_t *decoder, int sequence, int until, answer_t *answer)
{
    return go_on(decoder, &sequence, 1, until, answer, false);
}

static answer_t undisturbed(dev_session_t *session, int sequence)
{
    answer_t answer = {0};
    decoder_t *decoder = open_with_prompts(session, 0);
    assert_int_equal(go_on_alone(decoder, sequence, TOKENS, &answer), DEV_OK);
    decoder_close(&decoder);
    return answer;
}

static void assert_finishes_undisturbed(dev_session_t *session, decoder_t *decoder, int sequence,
                                        answer_t *answer)
{
    answer_t wanted = undisturbed(session, sequence);
    assert_int_equal(go_on_alone(decoder, sequence, TOKENS, answer), DEV_OK);
    assert_memory_equal(answer->tokens, wanted.tokens, sizeof wanted.tokens);
}

static void test_an_answer_is_the_same_however_it_is_batched_or_stopped(void **state)
{
    answer_t answer = {.stop_at = 3};
    decoder_t *decoder = open_with_prompts(*state, 0);
    assert_int_equal(go_on(decoder, (int[]){2, 0, 1}, 3, TOKENS, &answer, false), DEV_OK);
    assert_int_equal(answer.count, 3);
    assert_int_equal(go_on(decoder, (int[]){2, 1}, 2, 30, &answer, true), DEV_OK);
    assert_finishes_undisturbed(*state, decoder, 2, &answer);
    decoder_close(&decoder);
    assert_ok(dev_session_wait(*state));
}

typedef struct {
    dev_session_t *session;
    int writes_left;
} canceller_t;

/* Cancels a long op that is queued within a step, and with it the rest of that step so far. */
static dev_status_t cancel_in_a_step(void *context, const dev_op_def_t *op,
                                     const dev_tensor_t *operands, size_t count,
                                     const dev_param_t *params, size_t param_count)
{
    canceller_t *canceller = context;
    dev_session_t *session = canceller->session;
    if (strcmp(dev_op_name(op), "cache_write") != 0 || canceller->writes_left-- != 0)
        return dev_op_run(session, op, operands, count, params, param_count);
    dev_tensor_t in = make_matrix(session, DEV_F32, 1024, 1024);
    dev_tensor_t out = make_matrix(session, DEV_F32, 1024, 1024);
    for (int i = 0; i < 1000; i++)
        assert_ok(dev_matmul(session, in, in, out, NULL));
    assert_ok(dev_op_run(session, op, operands, count, params, param_count));
    return dev_session_cancel(session);
}

static void test_a_cancel_in_mid_answer_costs_no_sequence_its_cache(void **state)
{
    answer_t bystander = {0}, answer = {0};
    decoder_t *decoder = open_with_prompts(*state, 0);
    assert_int_equal(go_on_alone(decoder, 0, 10, &bystander), DEV_OK);
    assert_int_equal(go_on_alone(decoder, 1, 10, &answer), DEV_OK);

    assert_ok(dev_session_set_op_hook(*state, cancel_in_a_step, &(canceller_t){*state, 41}));
    assert_decoder(go_on(decoder, (int[]){1}, 1, TOKENS, &answer, true), DEV_ERR_CANCELLED,
                   "cancel");
    assert_ok(dev_session_set_op_hook(*state, NULL, NULL));
    assert_in_range(answer.count, 11, 30);

    assert_finishes_undisturbed(*state, decoder, 0, &bystander);
    assert_finishes_undisturbed(*state, decoder, 1, &answer);
    decoder_close(&decoder);
}

static void test_a_full_cache_is_refused_until_pages_come_back(void **state)
{
    answer_t first = {0}, second = {0};
    decoder_t *decoder = open_with_prompts(*state, INT64_C(4) * 64);
    assert_int_equal(go_on_alone(decoder, 1, 2, &second), DEV_OK);
    assert_int_equal(go_on_alone(decoder, 0, TOKENS, &first), DEV_OK);
    assert_decoder(go_on_alone(decoder, 1, TOKENS, &second), DEV_ERR_NO_MEMORY,
                   "the cache is full: the answer needs 2 more pages of 64 tokens, and 0 are free");
    assert_int_equal(decoder_truncate(decoder, 0, 0), DEV_OK);
    assert_finishes_undisturbed(*state, decoder, 1, &second);
    decoder_close(&decoder);
}

static void test_bad_arguments_change_nothing(void **state)
{
    answer_t answer = {0};
    decoder_t *decoder = open_with_prompts(*state, 0);
    assert_decoder(decoder_append(decoder, 0, (int32_t[]){1, 1000}, 2), DEV_ERR_RANGE, "is 1000");
    assert_decoder(decoder_append(decoder, 3, (int32_t[]){1}, 1), DEV_ERR_RANGE, "no sequence 3");
    assert_decoder(decoder_truncate(decoder, -1, 0), DEV_ERR_RANGE, "no sequence -1");
    assert_decoder(go_on_alone(decoder, 0, TOKENS + 2, &answer), DEV_ERR_RANGE, "context of 140");
    assert_decoder(go_on_alone(decoder, 0, 0, &answer), DEV_ERR_INVALID, "a token to add");
    assert_decoder(go_on(decoder, (int[]){0, 0}, 2, 1, &answer, false), DEV_ERR_INVALID, "twice");
    assert_int_equal(decoder_truncate(decoder, 1, 0), DEV_OK);
    assert_decoder(go_on(decoder, (int[]){0, 1}, 2, 1, &answer, false), DEV_ERR_INVALID, "empty");
    assert_finishes_undisturbed(*state, decoder, 0, &answer);
    decoder_close(&decoder);

    decoder_options_t options = {1, 1001, .top_p = 2};
    assert_decoder(decoder_open(*state, &config, NULL, &options, &decoder), DEV_ERR_RANGE,
                   "the model's 1000 positions");
    options.context = 10;
    assert_int_not_equal(decoder_open(*state, &config, NULL, &options, &decoder), DEV_OK);
    assert_non_null(strstr(decoder_last_error(), "top_p"));
    options = (decoder_options_t){4096, 1, 64, .memory = 8 * MIB}; /* the logits take 16 */
    assert_decoder(decoder_open(*state, &config, NULL, &options, &decoder), DEV_ERR_NO_MEMORY,
                   "does not fit");
    assert_ok(dev_session_wait(*state));
    daemon_await_memory(&shared_daemon, 0);
}

/* Fills with twice the value, and refuses every other op. */
static dev_status_t double_fills(void *session, const dev_op_def_t *op,
                                 const dev_tensor_t *operands, size_t count,
                                 const dev_param_t *params, size_t param_count)
{
    if (strcmp(dev_op_name(op), "fill") != 0 || count != 1 || param_count != 1)
        return DEV_ERR_DENIED;
    return dev_fill(session, 2 * params[0].real, operands[0]);
}

static void test_a_hook_takes_the_place_of_each_op(void **state)
{
    dev_tensor_t a = make_matrix(*state, DEV_F32, 2, 2), b = make_matrix(*state, DEV_F32, 2, 2);
    assert_ok(dev_session_set_op_hook(*state, double_fills, *state));
    assert_ok(dev_fill(*state, 3, a));
    assert_int_equal(dev_copy(*state, b, a), DEV_ERR_DENIED);
    assert_all(*state, a, 6);
    assert_ok(dev_session_set_op_hook(*state, NULL, NULL));
    assert_ok(dev_fill(*state, 3, a));
    assert_all(*state, a, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(test_an_answer_is_the_same_however_it_is_batched_or_stopped),
        session_test(test_a_cancel_in_mid_answer_costs_no_sequence_its_cache),
        session_test(test_a_full_cache_is_refused_until_pages_come_back),
        session_test(test_bad_arguments_change_nothing),
        session_test(test_a_hook_takes_the_place_of_each_op),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
