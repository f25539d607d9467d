/* The file that $DEVD_TRACE names: a JSON array of Chrome trace events, which all the threads of a
 * process share, and all the processes that run at one time. Each write ends the array anew, so the
 * file is whole whenever its writers die. Any thread may call these. */
#ifndef DEV_CLIENT_TRACE_TRACE_FILE_H
#define DEV_CLIENT_TRACE_TRACE_FILE_H

#include "proto/base/error.h"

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
