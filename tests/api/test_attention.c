/* A step of decoding over a cache that two sequences share: a write that fails spoils the attention
 * that needs it, and nothing else. */
#include "tests/api/fixture.h"

enum { PAGE = 4 };

/* A head is one element. Queries are 0, so a result is the mean of a sequence's values. */
static struct {
    dev_session_t *session;
    dev_tensor_t q, k, v, slots, counts, lengths, pages, k_cache, v_cache, written, out;
    bool as_graph;
    dev_graph_t graph;
} step;

static dev_tensor_t zeros(dev_layout_t layout)
{
    dev_tensor_t tensor;
    assert_ok(dev_tensor_create(step.session, &layout, &tensor));
    assert_ok(dev_fill(step.session, 0, tensor));
    return tensor;
}

static void set(dev_tensor_t tensor, double value)
{
    assert_ok(dev_fill(step.session, value, tensor));
}

static void queue_ops(void)
{
    const dev_attention_options_t options = {.size = sizeof options,
                                             .counts = step.counts,
                                             .lengths = step.lengths,
                                             .pages = step.pages,
                                             .written = step.written,
                                             .causal = true};
    assert_ok(dev_cache_write(step.session, step.k, step.v, step.slots, step.k_cache, step.v_cache,
                              step.written));
    assert_ok(dev_attention(step.session, step.q, step.k_cache, step.v_cache, step.out, &options));
}

static void start(dev_session_t *session, bool as_graph)
{
    const dev_layout_t token = {DEV_F32, 3, {1, 1, 1}}, cache = {DEV_F32, 4, {2, PAGE, 1, 1}};
    const dev_layout_t one = {DEV_INT32, 1, {1}};
    step.session = session;
    step.q = zeros(token), step.k = zeros(token), step.v = zeros(token), step.out = zeros(token);
    step.k_cache = zeros(cache), step.v_cache = zeros(cache);
    step.slots = zeros(one), step.counts = zeros(one), step.lengths = zeros(one);
    step.pages = zeros((dev_layout_t){DEV_INT32, 2, {1, 1}});
    step.written = zeros((dev_layout_t){.dtype = DEV_INT32});
    set(step.counts, 1);
    step.as_graph = as_graph;
    if (as_graph) {
        assert_ok(dev_graph_begin(session));
        queue_ops();
        assert_ok(dev_graph_end(session, NULL, 0, &step.graph));
    }
}

/* Each sequence has the page of its own number. */
static void prepare(int sequence, int position, float value)
{
    set(step.v, value);
    set(step.slots, sequence * PAGE + position);
    set(step.lengths, position + 1);
    set(step.pages, sequence);
}

static void run(void)
{
    if (step.as_graph)
        assert_ok(dev_graph_run(step.session, step.graph, NULL, 0));
    else
        queue_ops();
}

static void assert_step(int sequence, int position, float value, float mean)
{
    prepare(sequence, position, value);
    run();
    assert_all(step.session, step.out, mean);
}

static void assert_spoiled(dev_status_t status, const char *part)
{
    float values[2 * PAGE];
    assert_status(dev_tensor_read(step.session, step.out, 0, values, sizeof *values), status, part);
    assert_ok(dev_tensor_read(step.session, step.v_cache, 0, values, sizeof values));
    assert_memory_equal(values, ((float[2 *PAGE]){2, [PAGE] = 10}), sizeof values);
    assert_step(0, 1, 4, 3);
    assert_step(1, 1, 20, 15);
}

static void start_both_sequences(dev_session_t *session, bool as_graph)
{
    start(session, as_graph);
    assert_step(0, 0, 2, 2);
    assert_step(1, 0, 10, 10);
}

static void a_full_cache_spoils_one_step(void **state)
{
    for (int as_graph = 0; as_graph < 2; as_graph++) {
        start_both_sequences(*state, as_graph);
        prepare(1, 1, 99);
        set(step.slots, 2 * PAGE);
        run();
        assert_spoiled(DEV_ERR_RANGE, "slots[0] is 8, but the cache has 8 slots");
    }
}

static void a_failed_input_spoils_one_step(void **state)
{
    for (int as_graph = 0; as_graph < 2; as_graph++) {
        start_both_sequences(*state, as_graph);
        const dev_attention_options_t options = {
            .size = sizeof options, .counts = step.counts, .pages = step.pages};
        set(step.pages, 7);
        assert_ok(
            dev_attention(step.session, step.q, step.k_cache, step.v_cache, step.k, &options));
        prepare(1, 1, 99);
        run();
        set(step.k, 0);
        assert_spoiled(DEV_ERR_RANGE, "pages[0, 0] is 7");
    }
}

static void a_cancel_spoils_one_step(void **state)
{
    enum { SIDE = 1024 };
    dev_tensor_t square = make_matrix(*state, DEV_F32, SIDE, SIDE);
    dev_tensor_t product = make_matrix(*state, DEV_F32, SIDE, SIDE);
    for (int as_graph = 0; as_graph < 2; as_graph++) {
        start_both_sequences(*state, as_graph);
        prepare(1, 1, 99);
        assert_all(step.session, step.v, 99);
        for (int i = 0; i < 200; i++) /* the step waits behind these */
            assert_ok(dev_matmul(step.session, square, square, product, NULL));
        run();
        assert_ok(dev_session_cancel(step.session));
        assert_spoiled(DEV_ERR_CANCELLED, "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(a_full_cache_spoils_one_step),
        session_test(a_failed_input_spoils_one_step),
        session_test(a_cancel_spoils_one_step),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
