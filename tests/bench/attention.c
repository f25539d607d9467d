/* The memory that attention takes beyond its operands, on a prompt whose scores would be 36 GiB. */
#include "tests/bench/bench.h"

#define TOKENS 32768

static dev_tensor_t resident_heads(dev_session_t *session, int64_t heads)
{
    dev_tensor_t tensor;
    must(dev_tensor_create(session, &(dev_layout_t){DEV_BF16, 4, {1, TOKENS, heads, 64}}, &tensor));
    must(dev_fill(session, 1, tensor));
    return tensor;
}

void bench_attention(bench_t *bench)
{
    static const char name[] = "memory of attention over 32,768 tokens";
    if (!bench_wants(bench, name))
        return;
    dev_session_t *session = bench->session;
    dev_tensor_t q = resident_heads(session, 9), out = resident_heads(session, 9);
    dev_tensor_t cache = resident_heads(session, 3);
    const dev_attention_options_t options = {.size = sizeof options, .causal = true};
    must(dev_session_wait(session));
    double before = bench_reset_peak_rss_mib(bench->worker);
    must(dev_attention(session, q, cache, cache, out, &options));
    must(dev_session_wait(session));
    bench_report_cost(bench, name, bench_peak_rss_mib(bench->worker) - before, 8, "MiB");
    must(dev_tensor_free(session, &q));
    must(dev_tensor_free(session, &out));
    must(dev_tensor_free(session, &cache));
}
