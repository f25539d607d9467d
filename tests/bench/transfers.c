/* The rows of moving data: speed against a raw TCP socket or memcpy, the memory that it takes, and
 * the CPU that the daemon uses afterwards, when it is idle. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/reference/host.h"
#include "tests/bench/delay.h"

#define IDLE_SECONDS 2.0

typedef struct {
    dev_session_t *session;
    size_t bytes;
    dev_tensor_t tensor;
    uint8_t *sent, *received;
} transfer_t;

static transfer_t prepare(dev_session_t *session, size_t bytes)
{
    const dev_layout_t layout = {DEV_INT64, 1, {(int64_t)(bytes / sizeof(int64_t))}};
    transfer_t transfer = {session, bytes, .sent = bench_alloc(bytes),
                           .received = bench_alloc(bytes)};
    dev_operand_randomize(&(dev_operand_t){layout, .data = transfer.sent}, &(dev_random_t){1});
    must(dev_tensor_create(session, &layout, &transfer.tensor));
    return transfer;
}

static void end(transfer_t *transfer)
{
    must(dev_tensor_free(transfer->session, &transfer->tensor));
    must(dev_session_wait(transfer->session));
    free(transfer->sent);
    free(transfer->received);
}

static void upload(void *context)
{
    const transfer_t *transfer = context;
    must(dev_tensor_write(transfer->session, transfer->tensor, 0, transfer->sent, transfer->bytes));
    must(dev_session_wait(transfer->session));
}

static void download(void *context)
{
    const transfer_t *transfer = context;
    must(dev_tensor_read(transfer->session, transfer->tensor, 0, transfer->received,
                         transfer->bytes));
}

static void copy(void *context)
{
    const transfer_t *transfer = context;
    memcpy(transfer->received, transfer->sent, transfer->bytes);
}

static void compare(bench_t *bench, row_t row, void (*move)(void *), transfer_t *transfer,
                    side_t floor)
{
    if (!bench_wants(bench, row.name))
        return;
    upload(transfer);
    comparison_t comparison = bench_compare((side_t){move, NULL, transfer}, floor);
    memset(transfer->received, 0, transfer->bytes);
    download(transfer);
    row.unit = "GB/s";
    row.amount = (double)transfer->bytes;
    row.verified = memcmp(transfer->sent, transfer->received, transfer->bytes) == 0;
    bench_report(bench, row, comparison);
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

double bench_peak_rss_mib(pid_t process)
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

double bench_reset_peak_rss_mib(pid_t process)
{
    FILE *file = open_proc(process, "clear_refs", "w");
    if (fputs("5", file) < 0 || fclose(file) != 0)
        err(1, "cannot reset the peak memory of process %d", (int)process);
    return bench_peak_rss_mib(process);
}

static const char client_memory[] = "memory a transfer adds to the client";
static const char daemon_memory[] = "memory a transfer adds to the daemon";

static void measure_memory(bench_t *bench, transfer_t *transfer)
{
    must(dev_fill(bench->session, 1, transfer->tensor)); /* makes the tensor itself resident */
    must(dev_session_wait(bench->session));
    double client = bench_reset_peak_rss_mib(getpid());
    double daemon =
        bench_reset_peak_rss_mib(bench->front) + bench_reset_peak_rss_mib(bench->worker);
    upload(transfer);
    download(transfer);
    bench_report_cost(bench, client_memory, bench_peak_rss_mib(getpid()) - client, 64, "MiB");
    bench_report_cost(bench, daemon_memory,
                      bench_peak_rss_mib(bench->front) + bench_peak_rss_mib(bench->worker) - daemon,
                      64, "MiB");
}

/* ---- Rows ------------------------------------------------------------------------------------ */

static double daemon_cpu_seconds(const bench_t *bench)
{
    return bench_cpu_seconds(bench->front) + bench_cpu_seconds(bench->worker);
}

static void measure_idle(bench_t *bench)
{
    static const char name[] = "CPU of an idle daemon, with sessions";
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
    transfer_t transfer = prepare(bench->session, 256 * MIB);
    if (bench_wants(bench, client_memory) || bench_wants(bench, daemon_memory))
        measure_memory(bench, &transfer);
    side_t floor = sockets_tcp_transfer(LOOPBACK, transfer.sent, transfer.received, transfer.bytes);
    compare(bench, (row_t){"upload 256 MiB over TCP", "a raw TCP socket", .target = 0.75}, upload,
            &transfer, floor);
    compare(bench, (row_t){"download 256 MiB over TCP", "a raw TCP socket", .target = 0.75},
            download, &transfer, floor);
    sockets_end(floor);
    end(&transfer);

    transfer = prepare(bench->same_host, 256 * MIB);
    floor = (side_t){copy, NULL, &transfer};
    compare(bench, (row_t){"upload 256 MiB on the same host", "memcpy", .target = 0.5}, upload,
            &transfer, floor);
    compare(bench, (row_t){"download 256 MiB on the same host", "memcpy", .target = 0.5}, download,
            &transfer, floor);
    end(&transfer);
    measure_idle(bench);
}

void bench_far_upload(bench_t *bench, const char *name, dev_session_t *session)
{
    transfer_t transfer = prepare(session, 64 * MIB);
    side_t floor = sockets_tcp_transfer(DELAYED, transfer.sent, transfer.received, transfer.bytes);
    compare(bench, (row_t){name, "a raw TCP socket", .target = 0.8}, upload, &transfer, floor);
    sockets_end(floor);
    end(&transfer);
}
