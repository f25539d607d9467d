/* The rows of grouped matmul: bf16 or MXFP4 rows by 32 MXFP4 experts of 2880 × 2880.
 *
 * The device holds several copies of the experts, and each repetition takes another window of 32
 * from them, so that even the few experts of a small batch come from RAM. */
#include <stdio.h>

#include "tests/bench/peers.h"
#include "tests/bench/remote.h"

enum { GROUPS = 32, SIDE = 2880, COPIES = 5, WINDOWS = (COPIES - 1) * GROUPS + 1 };
enum { WINDOW_STEP = GROUPS + 5 }; /* shares no factor with WINDOWS */

typedef struct {
    dev_operand_t host; /* window 0 */
    dev_tensor_t all, windows[WINDOWS], singles[COPIES * GROUPS];
} experts_t;

typedef struct {
    dev_session_t *session;
    const experts_t *experts;
    const int64_t *counts;
    dev_tensor_t a, out;
    dev_tensor_t a_groups[GROUPS], out_groups[GROUPS];
    dev_tensor_t heads[WINDOWS]; /* each window's first `head_groups` experts */
    int64_t head_groups;
    size_t turn;
} job_t;

static const dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};

static void upload_experts(dev_session_t *session, experts_t *experts)
{
    experts->host.layout = (dev_layout_t){DEV_MXFP4, 3, {GROUPS, SIDE, SIDE}};
    dev_tensor_t source = remote_random(session, &experts->host, 1);
    must(dev_tensor_create(session,
                           &(dev_layout_t){DEV_MXFP4, 3, {(int64_t)COPIES * GROUPS, SIDE, SIDE}},
                           &experts->all));
    for (int w = 0; w < WINDOWS; w++) {
        must(dev_tensor_view_rows(session, experts->all, w, GROUPS, &experts->windows[w]));
        if (w % GROUPS == 0)
            must(dev_copy(session, source, experts->windows[w]));
    }
    for (int e = 0; e < COPIES * GROUPS; e++) {
        dev_tensor_t entry;
        must(dev_tensor_view_rows(session, experts->all, e, 1, &entry));
        must(dev_tensor_view_shape(session, entry, 2, (int64_t[]){SIDE, SIDE},
                                   &experts->singles[e]));
        must(dev_tensor_free(session, &entry));
    }
    must(dev_tensor_free(session, &source));
}

static size_t next_window(job_t *job)
{
    return job->turn++ * WINDOW_STEP % WINDOWS;
}

static void queue_grouped(void *context)
{
    job_t *job = context;
    must(dev_grouped_matmul_host(job->session, job->a, job->experts->windows[next_window(job)],
                                 job->counts, GROUPS, job->out, &options));
}

static void queue_one_by_one(void *context)
{
    job_t *job = context;
    const dev_tensor_t *weights = job->experts->singles + next_window(job);
    for (int g = 0; g < GROUPS; g++)
        if (job->counts[g] > 0)
            must(dev_matmul(job->session, job->a_groups[g], weights[g], job->out_groups[g],
                            &options));
}

static void queue_without_empty_groups(void *context)
{
    job_t *job = context;
    must(dev_grouped_matmul_host(job->session, job->a, job->heads[next_window(job)], job->counts,
                                 job->head_groups, job->out, &options));
}

/* A library's matmul for each group, with weights of its own. */
static void multiply_by_peers(void *context)
{
    for (const side_t *peer = context, *end = peer + GROUPS; peer < end; peer++)
        if (peer->start)
            peer->start(peer->context);
}

static comparison_t compare_with_library(side_t ours, const int64_t counts[GROUPS])
{
    side_t peers[GROUPS] = {{0}};
    for (int g = 0; g < GROUPS; g++)
        if (counts[g])
            peers[g] = peer_matmul(peer_for(DEV_BF16).dtype, counts[g], SIDE, SIDE);
    comparison_t comparison = bench_compare(ours, (side_t){multiply_by_peers, NULL, peers});
    for (int g = 0; g < GROUPS; g++)
        if (counts[g])
            peer_matmul_end(peers[g]);
    return comparison;
}

/* The peer of MXFP4 rows is a library. With `head_groups`, only those first groups have rows, and
 * the peer is a call that has no more. The views live until the session ends. */
static void measure(bench_t *bench, experts_t *experts, row_t row, dev_dtype_t dtype,
                    int64_t counts[GROUPS], int64_t head_groups)
{
    if (!bench_wants(bench, row.name))
        return;
    dev_session_t *session = bench->session;
    if (!experts->host.data)
        upload_experts(session, experts);
    int64_t rows = 0;
    for (int g = 0; g < GROUPS; g++)
        rows += counts[g];
    dev_op_t op = {.code = DEV_OP_GROUPED_MATMUL, .params = {{false}, {true}}};
    op.out.layout = (dev_layout_t){DEV_BF16, 2, {rows, SIDE}};
    op.in[DEV_IN_A].layout = dev_layout_as(dtype, &op.out.layout);
    job_t job = {session, experts, counts, .head_groups = head_groups};
    job.a = remote_random(session, &op.in[DEV_IN_A], 2);
    job.out = remote_random(session, &op.out, 3);
    for (int64_t g = 0, first = 0; g < GROUPS; first += counts[g++]) {
        must(dev_tensor_view_rows(session, job.a, first, counts[g], &job.a_groups[g]));
        must(dev_tensor_view_rows(session, job.out, first, counts[g], &job.out_groups[g]));
    }
    for (int w = 0; w < WINDOWS && head_groups; w++)
        must(dev_tensor_view_rows(session, experts->all, w, head_groups, &job.heads[w]));

    const side_t ours = {queue_grouped, remote_wait, &job};
    const side_t own_peer = {head_groups ? queue_without_empty_groups : queue_one_by_one,
                             remote_wait, &job};
    comparison_t comparison =
        dtype == DEV_MXFP4 ? compare_with_library(ours, counts) : bench_compare(ours, own_peer);

    job.turn = 0;
    must(dev_fill(session, 0, job.out));
    queue_grouped(&job);
    dev_op_t whole = op;
    whole.in[DEV_IN_B] = experts->host;
    whole.in[DEV_IN_COUNTS] = (dev_operand_t){{DEV_INT64, 1, {GROUPS}}, .data = counts};
    row.verified = remote_verify(session, whole, job.out);
    bench_report(bench, row, comparison);
    remote_free(session, &op, (dev_tensor_t[]){job.a, job.out}, 2);
}

void bench_grouped(bench_t *bench)
{
    static const int totals[] = {4, 64, 512, 2048, 8192};
    experts_t experts = {0};
    for (size_t i = 0; i < DEV_COUNT(totals); i++) {
        int64_t counts[GROUPS] = {0};
        dev_random_t random = {i};
        for (int r = 0; r < totals[i]; r++) /* the busiest expert gets four times the mean */
            counts[dev_random_below(&random, 1 + dev_random_below(&random, GROUPS)) * 13 %
                   GROUPS]++;
        char name[64];
        snprintf(name, sizeof name, "grouped bf16*mxfp4, %d rows", totals[i]);
        measure(bench, &experts, (row_t){name, "one by one", .target = 1}, DEV_BF16, counts, 0);
        const peer_kind_t peer = peer_for(DEV_BF16);
        snprintf(name, sizeof name, "grouped mxfp4, %d rows", totals[i]);
        if (totals[i] >= 512)
            measure(bench, &experts,
                    (row_t){name, peer.name, "GOP/s", 2.0 * totals[i] * SIDE * SIDE,
                            .target = peer.dtype == DEV_BF16 ? 1.5 : 2},
                    DEV_MXFP4, counts, 0);
    }
    /* The two do the same work, so the target leaves room for noise. */
    measure(bench, &experts,
            (row_t){"grouped, 28 of 32 groups empty", "the 4 groups alone", .target = 0.97},
            DEV_BF16, (int64_t[GROUPS]){1, 1, 1, 1}, 4);
    dev_operand_free(&experts.host);
}
