/* The rows of moving data: speed against a raw TCP socket, the memory that it takes, and the CPU
 * that the daemon uses afterwards, when it is idle. */
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "kernels/host.h"
#include "tests/bench/bench.h"

#define BYTES        (256 * MIB)
#define IDLE_SECONDS 2.0

typedef struct {
    dev_session_t *session;
    dev_tensor_t tensor;
    uint8_t *sent, *received;
    int sockets[2]; /* the two ends of one loopback connection */
} transfer_t;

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

static bool arrived_intact(transfer_t *transfer)
{
    memset(transfer->received, 0, BYTES);
    download(transfer);
    return memcmp(transfer->sent, transfer->received, BYTES) == 0;
}

/* ---- The raw socket -------------------------------------------------------------------------- */

static void connect_to_self(int sockets[2])
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *any = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    sockets[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || sockets[0] < 0 || bind(listener, any, size) || listen(listener, 1) ||
        getsockname(listener, any, &size) || connect(sockets[0], any, size))
        err(1, "cannot make a loopback connection");
    sockets[1] = accept(listener, NULL, NULL);
    if (sockets[1] < 0)
        err(1, "cannot accept a loopback connection");
    close(listener);
}

static void *send_all(void *context)
{
    const transfer_t *transfer = context;
    for (size_t done = 0; done < BYTES;) {
        ssize_t size =
            send(transfer->sockets[0], transfer->sent + done, BYTES - done, MSG_NOSIGNAL);
        if (size <= 0)
            err(1, "cannot send");
        done += size;
    }
    return NULL;
}

static void raw_transfer(void *context)
{
    const transfer_t *transfer = context;
    pthread_t sender;
    if (pthread_create(&sender, NULL, send_all, context) != 0)
        errx(1, "cannot start a thread");
    for (size_t done = 0; done < BYTES;) {
        ssize_t size = recv(transfer->sockets[1], transfer->received + done, BYTES - done, 0);
        if (size <= 0)
            err(1, "cannot receive");
        done += size;
    }
    pthread_join(sender, NULL);
}

/* ---- Memory ---------------------------------------------------------------------------------- */

static FILE *open_proc(pid_t process, const char *name, const char *mode)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)process, name);
    FILE *file = fopen(path, mode);
    if (!file)
        err(1, "cannot open %s", path);
    return file;
}

static double peak_rss_mib(pid_t process)
{
    static const char key[] = "VmHWM:";
    FILE *status = open_proc(process, "status", "r");
    char line[256];
    while (fgets(line, sizeof line, status))
        if (strncmp(line, key, strlen(key)) == 0) {
            fclose(status);
            return strtod(line + strlen(key), NULL) / 1024;
        }
    errx(1, "process %d reports no peak memory", (int)process);
}

/* Lowers the peak to what is resident now, and returns it. */
static double reset_peak_rss_mib(pid_t process)
{
    FILE *file = open_proc(process, "clear_refs", "w");
    if (fputs("5", file) < 0 || fclose(file) != 0)
        err(1, "cannot reset the peak memory of process %d", (int)process);
    return peak_rss_mib(process);
}

static const char client_memory[] = "memory a transfer adds to the client";
static const char daemon_memory[] = "memory a transfer adds to the daemon";

static void measure_memory(bench_t *bench, transfer_t *transfer)
{
    must(dev_fill(bench->session, 1, transfer->tensor)); /* makes the tensor itself resident */
    must(dev_session_wait(bench->session));
    double client = reset_peak_rss_mib(getpid());
    double daemon = reset_peak_rss_mib(bench->front) + reset_peak_rss_mib(bench->worker);
    upload(transfer);
    download(transfer);
    bench_report_cost(bench, client_memory, peak_rss_mib(getpid()) - client, 64, "MiB");
    bench_report_cost(bench, daemon_memory,
                      peak_rss_mib(bench->front) + peak_rss_mib(bench->worker) - daemon, 64, "MiB");
}

/* ---- Rows ------------------------------------------------------------------------------------ */

static double daemon_cpu_seconds(const bench_t *bench)
{
    return bench_cpu_seconds(bench->front) + bench_cpu_seconds(bench->worker);
}

static void measure_idle(bench_t *bench)
{
    static const char name[] = "CPU of an idle daemon, with a session";
    if (!bench_wants(bench, name))
        return;
    bench_sleep(IDLE_SECONDS); /* it gives the transfers' pages back after a second, once */
    double before = daemon_cpu_seconds(bench);
    bench_sleep(IDLE_SECONDS);
    bench_report_cost(bench, name, (daemon_cpu_seconds(bench) - before) / IDLE_SECONDS * 1e3, 1,
                      "ms/s");
}

void bench_transfers(bench_t *bench)
{
    static const struct {
        const char *name;
        void (*move)(void *context);
    } directions[] = {{"upload 256 MiB", upload}, {"download 256 MiB", download}};
    const dev_layout_t layout = {DEV_INT64, 1, {BYTES / sizeof(int64_t)}};
    transfer_t transfer = {bench->session, .sent = bench_alloc(BYTES),
                           .received = bench_alloc(BYTES)};
    dev_operand_randomize(&(dev_operand_t){layout, transfer.sent, NULL}, &(dev_random_t){1});
    must(dev_tensor_create(bench->session, &layout, &transfer.tensor));
    connect_to_self(transfer.sockets);

    if (bench_wants(bench, client_memory) || bench_wants(bench, daemon_memory))
        measure_memory(bench, &transfer);
    for (size_t i = 0; i < DEV_COUNT(directions); i++) {
        row_t row = {directions[i].name, "a raw TCP socket", "GB/s", BYTES, .target = 0.6};
        if (!bench_wants(bench, row.name))
            continue;
        upload(&transfer);
        comparison_t comparison = bench_compare((side_t){directions[i].move, NULL, &transfer},
                                                (side_t){raw_transfer, NULL, &transfer});
        row.verified = arrived_intact(&transfer);
        bench_report(bench, row, comparison);
    }
    measure_idle(bench);

    close(transfer.sockets[0]);
    close(transfer.sockets[1]);
    must(dev_tensor_free(bench->session, &transfer.tensor));
    free(transfer.sent);
    free(transfer.received);
}
