#include "client/lib/trace/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "client/lib/session/queue/queue.h"

#define MAX_PENDING 8192      /* past these, one span on the device covers several calls */
#define FIRST_TRACK (1 << 23) /* above every thread's id */

/* Microseconds, without the locale's idea of a decimal point. */
#define US        "%" PRId64 ".%03d"
#define AS_US(ns) (int64_t)(ns) / DEV_US, (int)((ns) % DEV_US)
#define SPAN      "\"ph\":\"X\",\"cat\":\"%s\",\"name\":\"%s\",\"tid\":%d,\"ts\":" US ",\"dur\":" US

/* A question whose reply ends a span: the clock behind a call's ops, or a read. */
typedef struct {
    uint64_t id;
    int64_t sent_ns;
    size_t read_bytes; /* 0 for a clock */
    uint64_t code, calls;
    dev_clock_reading_t reading;
} pending_t;

struct dev_trace {
    int number; /* in this process, from 1 */

    const char *function;
    int64_t entered_ns;
    uint64_t bytes_written, bytes_read, round_trips; /* at the entry */

    uint64_t begun, sent, ended; /* counts of pending spans */
    uint64_t unclocked_calls;
    uint64_t device_ns;    /* the latest reading */
    int64_t busy_until_ns; /* the end of the latest span on the device */
    pending_t pending_spans[MAX_PENDING];
};

enum { DEVICE_TRACK, MESSAGE_TRACK, TRACKS };

static int track_of(const dev_trace_t *trace, int kind)
{
    return FIRST_TRACK + TRACKS * trace->number + kind;
}

static void name_track(const dev_trace_t *trace, int kind, const char *what, const char *how)
{
    dev_trace_file_add("\"ph\":\"M\",\"name\":\"thread_name\",\"tid\":%d,"
                       "\"args\":{\"name\":\"session %d: %s%s\"}",
                       track_of(trace, kind), trace->number, dev_trace_file_escape(what).text, how);
}

dev_status_t dev_trace_open(dev_session_t *session, int64_t start_ns, dev_error_t *err)
{
    static atomic_int sessions;
    bool on;
    DEV_TRY(dev_trace_file_open(&on, err));
    if (!on)
        return DEV_OK;
    if (!(session->trace = calloc(1, sizeof *session->trace)))
        return dev_out_of_memory(err);
    session->trace->number = ++sessions;
    dev_trace_enter(session, "dev_session_open");
    session->trace->entered_ns = start_ns;
    return DEV_OK;
}

void dev_trace_opened(dev_session_t *session)
{
    name_track(session->trace, DEVICE_TRACK, session->device->name, "");
    name_track(session->trace, MESSAGE_TRACK, session->link.endpoint.text,
               session->path == &dev_shared_path ? ", shared memory" : "");
    dev_trace_leave(session, DEV_OK);
    dev_trace_file_flush(true);
}

void dev_trace_close(dev_session_t *session)
{
    dev_trace_file_flush(true);
    free(session->trace);
    session->trace = NULL;
}

/* ---- Spans that end with a reply ---- */

static pending_t *next_pending(dev_trace_t *trace)
{
    return trace->begun - trace->ended < MAX_PENDING
               ? &trace->pending_spans[trace->begun % MAX_PENDING]
               : NULL;
}

void dev_trace_read(dev_session_t *session, uint64_t id, size_t size)
{
    pending_t *pending = next_pending(session->trace);
    if (pending) {
        *pending = (pending_t){.id = id, .read_bytes = size};
        session->trace->begun++;
    }
}

/* It never waits, and a loss that it meets is for the next call to report. */
static void read_clock(dev_session_t *session, uint64_t code)
{
    dev_trace_t *trace = session->trace;
    dev_error_t ignored;
    trace->unclocked_calls++;
    if (!dev_outbox_fits(&session->outbox, DEV_MAX_COMMAND_BYTES, 0) &&
        dev_queue_nudge(session, &ignored) != DEV_OK)
        return;
    pending_t *pending = next_pending(trace);
    if (!pending)
        return;
    *pending = (pending_t){.code = code, .calls = trace->unclocked_calls};
    dev_awaited_t awaited = {.code = DEV_CMD_CLOCK, .reading = &pending->reading};
    if (dev_replies_expect(&session->replies, awaited, &pending->id, &ignored) != DEV_OK)
        return;
    dev_command_t clock = {.code = DEV_CMD_CLOCK, .params = {{(int64_t)pending->id}}};
    dev_outbox_add(&session->outbox, &clock, NULL, 0);
    trace->unclocked_calls = 0;
    trace->begun++;
}

void dev_trace_sending(dev_session_t *session)
{
    dev_trace_t *trace = session->trace;
    for (int64_t now = dev_now_ns(); trace->sent < trace->begun; trace->sent++)
        trace->pending_spans[trace->sent % MAX_PENDING].sent_ns = now;
}

/* The daemon says how long the ops took and not when, so they are drawn as early as they can have
 * run. */
static void draw_ops(dev_trace_t *trace, const pending_t *pending)
{
    if (pending->reading.device_ns <= trace->device_ns)
        return;
    int64_t start_ns = DEV_MAX(pending->sent_ns, trace->busy_until_ns);
    int64_t ns = (int64_t)(pending->reading.device_ns - trace->device_ns);
    trace->device_ns = pending->reading.device_ns;
    trace->busy_until_ns = start_ns + ns;
    dev_trace_file_add(SPAN ",\"args\":{\"kernel\":\"%s\",\"calls\":%" PRIu64 "}", "device",
                       pending->calls > 1 ? "ops" : dev_command_name(pending->code),
                       track_of(trace, DEVICE_TRACK), AS_US(start_ns), AS_US(ns),
                       dev_trace_file_escape(pending->reading.kernel).text, pending->calls);
}

/* Reads overlap, which only the format's "async" events may. */
static void draw_read(const dev_trace_t *trace, const pending_t *pending)
{
    const int64_t times_ns[] = {pending->sent_ns, dev_now_ns()};
    for (size_t i = 0; i < DEV_COUNT(times_ns); i++)
        dev_trace_file_add(
            "\"ph\":\"%c\",\"cat\":\"read\",\"name\":\"session %d: read\",\"tid\":%d,"
            "\"id2\":{\"local\":\"%d.%" PRIu64 "\"},\"ts\":" US ",\"args\":{\"bytes\":%zu}",
            "be"[i], trace -> number, track_of(trace, MESSAGE_TRACK), trace -> number,
            pending -> id, AS_US(times_ns[i]), pending -> read_bytes);
}

void dev_trace_received(dev_session_t *session)
{
    dev_trace_t *trace = session->trace;
    for (; trace->ended < trace->sent; trace->ended++) {
        const pending_t *pending = &trace->pending_spans[trace->ended % MAX_PENDING];
        if (!dev_replies_settled(&session->replies, pending->id))
            return;
        if (pending->read_bytes)
            draw_read(trace, pending);
        else
            draw_ops(trace, pending);
    }
}

void dev_trace_piece(dev_session_t *session, const char *name, const dev_record_t *piece,
                     int64_t start_ns)
{
    int64_t ns = dev_now_ns() - start_ns;
    dev_trace_file_add(SPAN ",\"args\":{\"body_bytes\":%zu,\"bulk_bytes\":%zu}", "message", name,
                       track_of(session->trace, MESSAGE_TRACK), AS_US(start_ns), AS_US(ns),
                       piece->body_size, piece->bulk_size);
}

/* ---- Calls ---- */

void dev_trace_enter(dev_session_t *session, const char *function)
{
    dev_trace_t *trace = session->trace;
    trace->function = function;
    trace->entered_ns = dev_now_ns();
    trace->bytes_written = session->outbox.bytes_written;
    trace->bytes_read = session->replies.bytes_read;
    trace->round_trips = session->round_trips;
    session->outbox.highest_code = 0;
}

/* Calls that share a helper enter from there, and are told apart by what they queue. */
static dev_text_t name_of(const char *function, uint64_t code)
{
    bool named = !code || strncmp(function, "dev_", 4) == 0;
    return dev_text_format("%s%s",
                           named                ? ""
                           : code < DEV_CMD_END ? "dev_tensor_"
                                                : "dev_",
                           named ? function : dev_command_name(code));
}

void dev_trace_leave(dev_session_t *session, dev_status_t status)
{
    dev_trace_t *trace = session->trace;
    uint64_t code = session->outbox.highest_code;
    int64_t ns = dev_now_ns() - trace->entered_ns;
    dev_trace_file_add(SPAN ",\"args\":{\"session\":%d,\"status\":\"%s\",\"bytes_written\":%" PRIu64
                            ",\"bytes_read\":%" PRIu64 ",\"round_trips\":%" PRIu64 "}",
                       "call", name_of(trace->function, code).text, (int)syscall(SYS_gettid),
                       AS_US(trace->entered_ns), AS_US(ns), trace->number, dev_status_name(status),
                       session->outbox.bytes_written - trace->bytes_written,
                       session->replies.bytes_read - trace->bytes_read,
                       session->round_trips - trace->round_trips);
    if (code >= DEV_CMD_END && session->lost.status == DEV_OK)
        read_clock(session, code);
    dev_trace_file_flush(status != DEV_OK);
}
