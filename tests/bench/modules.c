/* The rows of loading modules: speed against one core's SHA-256, the client's memory, and how the
 * time grows with the number of tensors. The checkpoint and the store take 4 GiB of disk. */
#include <err.h>
#include <limits.h>
#include <openssl/evp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "tests/bench/bench.h"
#include "tests/bench/daemon.h"

#define ROUNDS 3 /* each with an empty store, so each with a daemon of its own */

static const dev_layout_t matrix = {DEV_BF16, 2, {4096, 4096}}, vector = {DEV_BF16, 1, {512}};

#define MATRICES 64
#define BYTES    (2048 * MIB)

static const char first_load[] = "module: first load, 2 GiB";
static const char repeat_load[] = "module: repeat load, 2 GiB";
static const char restarted_load[] = "module: repeat, new worker";
static const char client_memory[] = "module: memory of the client";
static const char many_tensors[] = "module: 100,000 tensors, each";

typedef struct {
    char folder[PATH_MAX], checkpoint[PATH_MAX + 32];
    char *noise; /* tensor i starts at byte i of it */
    pid_t daemon;
    dev_text_t endpoint;
    dev_session_t *session;
} rig_t;

static double seconds_since(int64_t start_ns)
{
    return (double)(dev_now_ns() - start_ns) * 1e-9;
}

static double median(const double s[ROUNDS])
{
    return DEV_MAX(DEV_MIN(s[0], s[1]), DEV_MIN(DEV_MAX(s[0], s[1]), s[2]));
}

static comparison_t compare(const double own[ROUNDS], const double peer[ROUNDS])
{
    double ratios[ROUNDS];
    for (int i = 0; i < ROUNDS; i++)
        ratios[i] = peer[i] / own[i];
    return (comparison_t){median(own), median(peer), median(ratios)};
}

static dev_text_t name_of(size_t index)
{
    dev_text_t name;
    snprintf(name.text, sizeof name.text, "model.layers.%zu.weight", index);
    return name;
}

static void write_checkpoint(const rig_t *rig, size_t count, const dev_layout_t *layout)
{
    dev_state_t *state;
    must(dev_state_create(&state));
    for (size_t i = 0; i < count; i++)
        must(dev_state_add(state, name_of(i).text, layout, rig->noise + i));
    must(dev_state_save(state, rig->checkpoint));
    dev_state_destroy(&state);
}

static void start_daemon(rig_t *rig)
{
    rig->daemon = daemon_start(&rig->endpoint);
    rig->session = bench_open(rig->endpoint.text);
}

/* A new worker has no fingerprints, so it verifies the store's bytes by SHA-256. */
static void replace_worker(rig_t *rig)
{
    kill((pid_t)dev_session_device(rig->session)->worker_pid, SIGKILL);
    while (dev_session_wait(rig->session) == DEV_OK) {
    }
    dev_session_close(&rig->session);
    dev_connect_options_t options = {.size = sizeof options, .endpoint = rig->endpoint.text};
    for (int tries = 0; dev_session_open(&options, &rig->session) != DEV_OK; tries++) {
        if (tries == 600)
            errx(1, "%s", dev_last_error());
        usleep(100000);
    }
}

static void stop_daemon(rig_t *rig)
{
    dev_session_close(&rig->session);
    daemon_stop(rig->daemon);
}

static void note_sent(void *context, const dev_progress_t *progress)
{
    *(uint64_t *)context = progress->bytes_sent;
}

/* Times the checkpoint from its opening to the commit. Clears *verified unless exactly that many
 * bytes were sent, and the start of each tensor is right. */
static double time_load(const rig_t *rig, uint64_t bytes_to_send, bool *verified)
{
    uint64_t sent = 0;
    dev_load_options_t options = {.size = sizeof options, .progress = note_sent, .context = &sent};
    dev_state_t *state;
    dev_module_t module;
    int64_t start_ns = dev_now_ns();
    must(dev_state_open(rig->checkpoint, NULL, &state));
    must(dev_module_load(rig->session, state, &options, &module));
    double seconds = seconds_since(start_ns);

    size_t count = dev_state_contents(state)->entry_count;
    *verified &= sent == bytes_to_send;
    for (size_t i = 0; i < count; i += 1 + count / 100) {
        char start[1024];
        dev_tensor_t tensor;
        must(dev_module_tensor(rig->session, module, name_of(i).text, &tensor));
        must(dev_tensor_read(rig->session, tensor, 0, start, sizeof start));
        must(dev_tensor_free(rig->session, &tensor));
        *verified &= memcmp(start, rig->noise + i, sizeof start) == 0;
    }
    dev_state_destroy(&state);
    must(dev_module_free(rig->session, &module));
    must(dev_session_wait(rig->session));
    return seconds;
}

/* The seconds that one core takes over BYTES, from its cache. It hashes a quarter of them. */
static double time_sha256(const rig_t *rig)
{
    unsigned char hash[EVP_MAX_MD_SIZE];
    int64_t start_ns = dev_now_ns();
    for (size_t done = 0; done < BYTES / 4; done += MIB / 4)
        if (!EVP_Digest(rig->noise, MIB / 4, hash, NULL, EVP_sha256(), NULL))
            errx(1, "OpenSSL has no SHA-256");
    return 4 * seconds_since(start_ns);
}

static void measure_large(bench_t *bench, rig_t *rig)
{
    double first[ROUNDS], repeat[ROUNDS], restarted[ROUNDS], floor[ROUNDS];
    bool verified = true;
    write_checkpoint(rig, MATRICES, &matrix);
    double before = bench_reset_peak_rss_mib(getpid());
    for (int i = 0; i < ROUNDS; i++) {
        start_daemon(rig);
        floor[i] = time_sha256(rig);
        first[i] = time_load(rig, BYTES, &verified);
        repeat[i] = time_load(rig, 0, &verified);
        replace_worker(rig);
        restarted[i] = time_load(rig, 0, &verified);
        stop_daemon(rig);
    }
    row_t row = {first_load, "SHA-256, one core", "GB/s", BYTES, 0.4, verified};
    bench_report(bench, row, compare(first, floor));
    row.name = repeat_load;
    row.target = 0.8;
    bench_report(bench, row, compare(repeat, floor));
    row.name = restarted_load;
    bench_report(bench, row, compare(restarted, floor));
    bench_report_cost(bench, client_memory, bench_peak_rss_mib(getpid()) - before, 128, "MiB");
}

/* A first and a repeat load, for each tensor. */
static double time_each(rig_t *rig, size_t count, bool *verified)
{
    write_checkpoint(rig, count, &vector);
    start_daemon(rig);
    double seconds = time_load(rig, count * dev_layout_bytes(&vector), verified);
    seconds += time_load(rig, 0, verified);
    stop_daemon(rig);
    return seconds / (double)count;
}

static void measure_many(bench_t *bench, rig_t *rig)
{
    double few[ROUNDS], many[ROUNDS];
    bool verified = true;
    for (int i = 0; i < ROUNDS; i++) {
        few[i] = time_each(rig, 1000, &verified);
        many[i] = time_each(rig, 100000, &verified);
    }
    /* Growth with the square would give 0.01; a larger table's cache misses may cost a little. */
    bench_report(bench, (row_t){many_tensors, "each of 1,000", NULL, 1, 0.7, verified},
                 compare(many, few));
}

void bench_modules(bench_t *bench)
{
    bool large = bench_wants(bench, first_load) || bench_wants(bench, repeat_load) ||
                 bench_wants(bench, restarted_load) || bench_wants(bench, client_memory);
    if (!large && !bench_wants(bench, many_tensors))
        return;
    static rig_t rig;
    const char *temporary = getenv("TMPDIR");
    snprintf(rig.folder, sizeof rig.folder, "%s/devd-bench-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(rig.folder))
        err(1, "cannot make %s", rig.folder);
    snprintf(rig.checkpoint, sizeof rig.checkpoint, "%s/model.safetensors", rig.folder);
    size_t size = dev_layout_bytes(&matrix) + MATRICES;
    rig.noise = bench_alloc(size);
    uint64_t random = 1;
    for (size_t i = 0; i < size; i++)
        rig.noise[i] = (char)((random = random * UINT64_C(6364136223846793005) + 1) >> 56);

    if (large)
        measure_large(bench, &rig);
    if (bench_wants(bench, many_tensors))
        measure_many(bench, &rig);
    free(rig.noise);
    unlink(rig.checkpoint);
    rmdir(rig.folder);
}
