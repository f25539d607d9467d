#include "tests/bench/bench.h"

#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define PAIRS        11
#define TURN_SECONDS 0.05
#define NAP_SECONDS  0.005 /* many times the daemon's spin */
#define HUGE_PAGE    (2 * MIB)

void must(dev_status_t status)
{
    if (status != DEV_OK)
        errx(1, "%s", dev_last_error());
}

void must_locally(dev_status_t status, const dev_error_t *err)
{
    if (status != DEV_OK)
        errx(1, "%s", err->message);
}

void *bench_alloc(size_t bytes)
{
    void *memory;
    if (posix_memalign(&memory, HUGE_PAGE, bytes) != 0)
        errx(1, "no memory for %zu bytes", bytes);
    madvise(memory, bytes, MADV_HUGEPAGE);
    return memset(memory, 1, bytes);
}

size_t bench_copies(size_t bytes)
{
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    size_t total = cache > (long)(128 * MIB) ? 4 * (size_t)cache : 512 * MIB;
    return (total + bytes - 1) / bytes;
}

dev_session_t *bench_open(const char *endpoint)
{
    dev_connect_options_t options = {.size = sizeof options, .endpoint = endpoint};
    dev_session_t *session;
    must(dev_session_open(&options, &session));
    return session;
}

double bench_cpu_seconds(pid_t process)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &used) != 0)
        errx(1, "cannot read the CPU time of process %d", (int)process);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

void bench_sleep(double seconds)
{
    usleep((useconds_t)(seconds * 1e6));
}

/* OpenBLAS's and OpenMP's threads spin for many milliseconds after their work. The kernel may
 * account a running thread's time only at a tick, so it takes a few quiet naps in a row. */
static void await_quiet(void)
{
    for (int naps = 0, quiet = 0; quiet < 3; naps++) {
        if (naps * NAP_SECONDS > 5)
            errx(1, "a peer's threads never sleep: unset OMP_WAIT_POLICY and GOMP_SPINCOUNT");
        double before = bench_cpu_seconds(getpid());
        bench_sleep(NAP_SECONDS);
        quiet = bench_cpu_seconds(getpid()) - before < NAP_SECONDS / 10 ? quiet + 1 : 0;
    }
}

/* Returns the seconds of one repetition. */
static double take_turn(side_t side, int repetitions)
{
    await_quiet();
    int64_t start_ns = dev_now_ns();
    for (int i = 0; i < repetitions; i++)
        side.start(side.context);
    if (side.finish)
        side.finish(side.context);
    return (double)(dev_now_ns() - start_ns) * 1e-9 / repetitions;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double samples[PAIRS])
{
    qsort(samples, PAIRS, sizeof *samples, ascending);
    return samples[PAIRS / 2];
}

comparison_t bench_compare(side_t ours, side_t peer)
{
    take_turn(ours, 1);
    take_turn(peer, 1);
    int repetitions = (int)ceil(TURN_SECONDS / take_turn(ours, 1));
    if (repetitions > 100) /* then that one turn was mostly waking up */
        repetitions = (int)ceil(TURN_SECONDS / take_turn(ours, repetitions));
    double own[PAIRS], other[PAIRS], ratios[PAIRS];
    for (int pair = 0; pair < PAIRS; pair++) {
        if (pair % 2)
            other[pair] = take_turn(peer, repetitions);
        own[pair] = take_turn(ours, repetitions);
        if (pair % 2 == 0)
            other[pair] = take_turn(peer, repetitions);
        ratios[pair] = other[pair] / own[pair];
    }
    return (comparison_t){median(own), median(other), median(ratios)};
}

bool bench_wants(const bench_t *bench, const char *name)
{
    return strstr(name, bench->filter) != NULL;
}

#define ROW_FORMAT "%-38s %14s %14s  %-20s %6s %8s  %s\n"

void bench_print_heading(void)
{
    printf(ROW_FORMAT, "work", "devd", "peer", "", "ratio", "target", "result");
}

static dev_text_t figure(const char *before, double value, int decimals, const char *unit)
{
    dev_text_t out;
    snprintf(out.text, sizeof out.text, "%s%.*f%s%s", before, decimals, value, *unit ? " " : "",
             unit);
    return out;
}

static dev_text_t speed(row_t row, double seconds)
{
    double rate = row.amount / seconds * 1e-9;
    return row.unit ? figure("", rate, rate < 100 ? 2 : 0, row.unit)
                    : figure("", seconds * 1e3, 3, "ms");
}

static const char *tally(bench_t *bench, bool verified, bool met)
{
    bench->rows++;
    bench->wrong += !verified;
    bench->missed += !met;
    return !verified ? "WRONG" : met ? "ok" : "MISSED";
}

void bench_report(bench_t *bench, row_t row, comparison_t comparison)
{
    printf(ROW_FORMAT, row.name, speed(row, comparison.seconds).text,
           speed(row, comparison.peer_seconds).text, row.peer,
           figure("", comparison.ratio, 2, "").text, figure(">= ", row.target, 2, "").text,
           tally(bench, row.verified, comparison.ratio >= row.target));
}

void bench_report_time(bench_t *bench, row_t row, comparison_t comparison)
{
    printf(ROW_FORMAT, row.name, figure("", comparison.seconds * 1e6, 1, "us").text,
           figure("", comparison.peer_seconds * 1e6, 1, "us").text, row.peer,
           figure("", 1 / comparison.ratio, 2, "").text, figure("<= ", row.target, 2, "").text,
           tally(bench, row.verified, 1 / comparison.ratio <= row.target));
}

void bench_report_cost(bench_t *bench, const char *name, double cost, double limit,
                       const char *unit)
{
    printf(ROW_FORMAT, name, figure("", cost, 2, unit).text, "", "", "",
           figure("< ", limit, 0, "").text, tally(bench, true, cost < limit));
}
