/* The rows of a shared node: encrypted transfers against bare libzmq with CURVE, and what a crowd
 * of idle sessions costs. */
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zmq.h>

#include "kernels/reference/host.h"
#include "proto/wire/wire.h"
#include "tests/bench/bench.h"
#include "tests/bench/daemon.h"

#define BYTES          (64 * MIB)
#define CROWD          256
#define SETTLE_SECONDS 2.5 /* idle channels and the heap are trimmed after a second */

typedef struct {
    dev_session_t *session;
    dev_tensor_t tensor;
    uint8_t *sent, *received;
    void *contexts[2], *sockets[2]; /* bare libzmq: an I/O thread for each end, as two hosts have */
} transfer_t;

/* ---- A daemon with keys ---------------------------------------------------------------------- */

typedef struct {
    pid_t front;
    dev_text_t endpoint;
    char folder[32], files[4][64], server_key[DEV_KEY_TEXT_BYTES];
    dev_connect_options_t options;
} keyed_t;

static void keyed_start(keyed_t *keyed)
{
    static const char *const names[] = {"node", "node.pub", "client", "client.pub"};
    char client_key[DEV_KEY_TEXT_BYTES];
    strcpy(keyed->folder, "/tmp/devd-keys-XXXXXX");
    if (!mkdtemp(keyed->folder))
        err(1, "cannot make a folder for the keys");
    for (size_t i = 0; i < DEV_COUNT(names); i++)
        stpcpy(stpcpy(stpcpy(keyed->files[i], keyed->folder), "/"), names[i]);
    must(dev_key_create(keyed->files[0], keyed->server_key));
    must(dev_key_create(keyed->files[2], client_key));
    keyed->front = daemon_start_with(
        (const char *[]){"--key", keyed->files[0], "--clients", keyed->files[3], NULL},
        &keyed->endpoint);
    keyed->options = (dev_connect_options_t){.size = sizeof keyed->options,
                                             .endpoint = keyed->endpoint.text,
                                             .key = keyed->files[2],
                                             .server_key = keyed->server_key};
}

static void keyed_stop(keyed_t *keyed)
{
    daemon_stop(keyed->front);
    for (size_t i = 0; i < DEV_COUNT(keyed->files); i++)
        unlink(keyed->files[i]);
    rmdir(keyed->folder);
}

/* ---- Bare libzmq ----------------------------------------------------------------------------- */

static void must_zmq(int result)
{
    if (result < 0)
        errx(1, "libzmq: %s", zmq_strerror(zmq_errno()));
}

static void bare_connect(transfer_t *transfer)
{
    char public[2][DEV_KEY_TEXT_BYTES], secret[2][DEV_KEY_TEXT_BYTES], endpoint[64];
    size_t size = sizeof endpoint;
    int on = 1, mark = DEV_WINDOW / DEV_MAX_BULK;
    for (int i = 0; i < 2; i++) {
        transfer->contexts[i] = zmq_ctx_new();
        void *socket = transfer->sockets[i] = zmq_socket(transfer->contexts[i], ZMQ_DEALER);
        must_zmq(zmq_curve_keypair(public[i], secret[i]));
        must_zmq(zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, public[i], sizeof public[i]));
        must_zmq(zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, secret[i], sizeof secret[i]));
        must_zmq(zmq_setsockopt(socket, ZMQ_SNDHWM, &mark, sizeof mark));
    }
    must_zmq(zmq_setsockopt(transfer->sockets[1], ZMQ_CURVE_SERVER, &on, sizeof on));
    must_zmq(zmq_bind(transfer->sockets[1], "tcp://127.0.0.1:*"));
    must_zmq(zmq_getsockopt(transfer->sockets[1], ZMQ_LAST_ENDPOINT, endpoint, &size));
    must_zmq(zmq_setsockopt(transfer->sockets[0], ZMQ_CURVE_SERVERKEY, public[1], sizeof *public));
    must_zmq(zmq_connect(transfer->sockets[0], endpoint));
}

/* Lends its bytes, so the sender's only copy is the cipher's. */
static void *bare_send(void *context)
{
    const transfer_t *transfer = context;
    for (size_t done = 0; done < BYTES; done += DEV_MAX_BULK)
        must_zmq(zmq_send_const(transfer->sockets[0], transfer->sent + done, DEV_MAX_BULK, 0));
    return NULL;
}

static void bare_transfer(void *context)
{
    const transfer_t *transfer = context;
    pthread_t sender;
    if (pthread_create(&sender, NULL, bare_send, context) != 0)
        errx(1, "cannot start a thread");
    for (size_t done = 0; done < BYTES; done += DEV_MAX_BULK)
        must_zmq(zmq_recv(transfer->sockets[1], transfer->received + done, DEV_MAX_BULK, 0));
    pthread_join(sender, NULL);
}

/* ---- Transfers ------------------------------------------------------------------------------- */

static void upload(void *context)
{
    const transfer_t *transfer = context;
    must(dev_tensor_write(transfer->session, transfer->tensor, 0, transfer->sent, BYTES));
    must(dev_session_wait(transfer->session));
}

static void download(void *context)
{
    const transfer_t *transfer = context;
    must(dev_tensor_read(transfer->session, transfer->tensor, 0, transfer->received, BYTES));
}

static void measure_transfer(bench_t *bench, const char *name, void (*move)(void *context))
{
    if (!bench_wants(bench, name))
        return;
    keyed_t keyed;
    keyed_start(&keyed);
    const dev_layout_t layout = {DEV_INT64, 1, {BYTES / sizeof(int64_t)}};
    transfer_t transfer = {.sent = bench_alloc(BYTES), .received = bench_alloc(BYTES)};
    dev_operand_randomize(&(dev_operand_t){layout, .data = transfer.sent}, &(dev_random_t){1});
    must(dev_session_open(&keyed.options, &transfer.session));
    must(dev_tensor_create(transfer.session, &layout, &transfer.tensor));
    bare_connect(&transfer);
    upload(&transfer);

    row_t row = {name, "libzmq with CURVE", "GB/s", BYTES, .target = 0.85};
    comparison_t comparison =
        bench_compare((side_t){move, NULL, &transfer}, (side_t){bare_transfer, NULL, &transfer});
    memset(transfer.received, 0, BYTES);
    download(&transfer);
    row.verified = memcmp(transfer.sent, transfer.received, BYTES) == 0;
    bench_report(bench, row, comparison);

    for (int i = 0; i < 2; i++) {
        zmq_close(transfer.sockets[i]);
        zmq_ctx_term(transfer.contexts[i]);
    }
    dev_session_close(&transfer.session);
    keyed_stop(&keyed);
    free(transfer.sent);
    free(transfer.received);
}

/* ---- The crowd ------------------------------------------------------------------------------- */

static double resident_mib(pid_t process)
{
    char path[64], line[128];
    snprintf(path, sizeof path, "/proc/%d/statm", (int)process);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, sizeof line, file))
        err(1, "cannot read %s", path);
    fclose(file);
    return strtod(line + strcspn(line, " "), NULL) * getpagesize() / MIB;
}

/* Enough each way to touch every page of the session's channel. */
static bool echoes(dev_session_t *session, uint8_t value)
{
    static uint8_t sent[2 * MIB], received[sizeof sent];
    dev_tensor_t tensor;
    memset(sent, value, sizeof sent);
    must(dev_tensor_create(session, &(dev_layout_t){DEV_UINT8, 1, {sizeof sent}}, &tensor));
    must(dev_tensor_write(session, tensor, 0, sent, sizeof sent));
    must(dev_tensor_read(session, tensor, 0, received, sizeof sent));
    must(dev_tensor_free(session, &tensor));
    must(dev_session_wait(session));
    return memcmp(sent, received, sizeof sent) == 0;
}

static void measure_crowd(bench_t *bench)
{
    static const char name[] = "memory of an idle session, of 256";
    if (!bench_wants(bench, name))
        return;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    keyed_t keyed;
    keyed_start(&keyed);
    dev_session_t *sessions[CROWD];
    must(dev_session_open(&keyed.options, &sessions[0]));
    pid_t worker = (pid_t)dev_session_device(sessions[0])->worker_pid;
    dev_session_close(&sessions[0]);

    double before = resident_mib(keyed.front) + resident_mib(worker);
    for (size_t i = 0; i < CROWD; i++)
        must(dev_session_open(&keyed.options, &sessions[i]));
    for (size_t i = 0; i < CROWD; i++)
        if (!echoes(sessions[i], (uint8_t)i))
            errx(1, "session %zu of %d read back other bytes than it wrote", i, CROWD);
    bench_sleep(SETTLE_SECONDS);
    double after = resident_mib(keyed.front) + resident_mib(worker);
    bench_report_cost(bench, name, (after - before) / CROWD * 1024, 1024, "KiB");
    for (size_t i = 0; i < CROWD; i++)
        dev_session_close(&sessions[i]);
    keyed_stop(&keyed);
}

void bench_sharing(bench_t *bench)
{
    measure_transfer(bench, "encrypted upload 64 MiB", upload);
    measure_transfer(bench, "encrypted download 64 MiB", download);
    measure_crowd(bench);
}
