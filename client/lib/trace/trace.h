/* A session's part of the timeline: docs/tracing.md. Its `trace` is NULL unless $DEVD_TRACE is set,
 * and the caller of each of these tests that, which is all that tracing then costs. */
#ifndef DEV_CLIENT_TRACE_TRACE_H
#define DEV_CLIENT_TRACE_TRACE_H

#include <devclient.h>

#include "client/lib/session/queue/outbox.h"
#include "proto/base/clock.h"

typedef struct dev_trace dev_trace_t;

/* Sets the session's `trace` if one is wanted. The second ends the call that opens the session,
 * which began at `start_ns`. */
dev_status_t dev_trace_open(dev_session_t *session, int64_t start_ns, dev_error_t *err);
void dev_trace_opened(dev_session_t *session);
void dev_trace_close(dev_session_t *session);

static inline int64_t dev_trace_now(const dev_trace_t *trace)
{
    return trace ? dev_now_ns() : 0;
}

/* A public call. If it has queued ops, the second asks for the device's clock behind them. */
void dev_trace_enter(dev_session_t *session, const char *function);
void dev_trace_leave(dev_session_t *session, dev_status_t status);

/* A read has been queued; the queue is being sent; replies have been taken in. */
void dev_trace_read(dev_session_t *session, uint64_t id, size_t size);
void dev_trace_sending(dev_session_t *session);
void dev_trace_received(dev_session_t *session);

/* A message has been copied to the path, or from it. */
void dev_trace_piece(dev_session_t *session, const char *name, const dev_record_t *piece,
                     int64_t start_ns);

/* ---- trace_file.c ---- */

/* The file that $DEVD_TRACE names: a JSON array of Chrome trace events, which all the threads of a
 * process share, and all the processes that run at one time. Each write ends the array anew, so the
 * file is whole whenever its writers die. Any thread may call these. */
#define DEV_TRACE_FLUSH_MS 100

/* Opens the file, unless it is open already or no variable names one. */
dev_status_t dev_trace_file_open(bool *out_on, dev_error_t *err);

/* Adds an event. The format gives its members, but for `pid`. */
void dev_trace_file_add(const char *format, ...) DEV_PRINTF(1, 2);

/* Writes the events that have gathered: always, or else if the last write is no longer recent. */
void dev_trace_file_flush(bool always);

/* What may stand between the quotes of a JSON string, cut to fit. */
dev_text_t dev_trace_file_escape(const char *text);

#endif
