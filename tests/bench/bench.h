/* The method that every row shares. Any failure ends the program with a message. */
#ifndef DEV_TESTS_BENCH_BENCH_H
#define DEV_TESTS_BENCH_BENCH_H

#include <devclient.h>
#include <sys/types.h>

#include "kernels/cpu/pool.h"

#define MIB ((size_t)1 << 20)

typedef struct {
    const char *filter;                 /* a part of the names of the rows to run */
    dev_session_t *session, *same_host; /* over TCP, and over shared memory */
    pid_t front, worker;
    dev_pool_t *pool; /* for the floors, with as many threads as the device */
    int rows, missed, wrong;
} bench_t;

/* One side of a comparison. */
typedef struct {
    void (*start)(void *context);  /* one repetition */
    void (*finish)(void *context); /* waits for them all; NULL if `start` does */
    void *context;
} side_t;

typedef struct {
    double seconds, peer_seconds; /* of a repetition, each a median */
    double ratio;                 /* the median of peer time / own time, over pairs of turns */
} comparison_t;

typedef struct {
    const char *name, *peer;
    const char *unit; /* of amount / 10^9 a second; NULL shows milliseconds */
    double amount;
    double target; /* the least ratio */
    bool verified;
} row_t;

bool bench_wants(const bench_t *bench, const char *name);

/* The sides take turns of equal repetitions, and each starts once the other's threads are asleep.
 */
comparison_t bench_compare(side_t ours, side_t peer);

void bench_print_heading(void);
void bench_report(bench_t *bench, row_t row, comparison_t comparison);

/* The same for a row whose target is the most that devd may take, in times of its peer. */
void bench_report_time(bench_t *bench, row_t row, comparison_t comparison);

/* A row that is a figure with an upper limit. */
void bench_report_cost(bench_t *bench, const char *name, double cost, double limit,
                       const char *unit);

/* For libdevclient's calls, and for the kernels'. */
void must(dev_status_t status);
void must_locally(dev_status_t status, const dev_error_t *err);

/* Resident memory on huge pages, as the daemon's tensors are. The caller frees it. */
void *bench_alloc(size_t bytes);

/* Enough copies of that many bytes that each has left the caches when its turn comes again. */
size_t bench_copies(size_t bytes);

dev_session_t *bench_open(const char *endpoint);

/* The second lowers the peak to what is resident now, and returns it. */
double bench_peak_rss_mib(pid_t process);
double bench_reset_peak_rss_mib(pid_t process);

double bench_cpu_seconds(pid_t process);
void bench_sleep(double seconds);

/* The rows. */
void bench_transfers(bench_t *bench);
void bench_far_upload(bench_t *bench, const char *name, dev_session_t *session);
void bench_attention(bench_t *bench);
void bench_steps(bench_t *bench);
void bench_queues(bench_t *bench);
void bench_ops(bench_t *bench);
void bench_grouped(bench_t *bench);
void bench_non_finite(bench_t *bench);
void bench_sharing(bench_t *bench);
void bench_slices(bench_t *bench);
void bench_modules(bench_t *bench);

#endif
