/* One line on standard error for each event, as text or as JSON. Unprintable characters become '?',
 * so no client's text can forge or disguise a line. Any thread may log. */
#ifndef DEV_SERVER_LOG_H
#define DEV_SERVER_LOG_H

#include "proto/base/error.h"

typedef enum { LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR } log_level_t;
typedef enum { LOG_TEXT, LOG_JSON } log_format_t;

/* By their numbers, each list ended by NULL. */
extern const char *const log_level_names[], *const log_format_names[];

/* Sets what this process and its later children log. Call it before there is a second thread. */
void log_configure(log_level_t least, log_format_t format);

/* In a child of the front: takes the front's settings. `device` is on each later line; it may be
 * NULL, and is borrowed for ever. */
void log_inherit(const char *device);

/* What an event is about, as fields that a program can select on. Zero leaves one out. */
typedef struct {
    const char *device, *user, *peer, *module;
    uint64_t session;
} log_subject_t;

void log_about(log_subject_t subject, log_level_t level, const char *format, ...) DEV_PRINTF(3, 4);
#define log_line(...) log_about((log_subject_t){0}, __VA_ARGS__)

/* For events that any client can cause at will. Zeroed, it is ready; one thread uses it. */
typedef struct {
    int64_t since_ns;
    unsigned lines;
} log_ration_t;

/* Whether such an event may have a line: ten a minute do, and then one says that the rest are left
 * out. `what` is such as "refused connections". */
bool log_ration_take(log_ration_t *ration, const char *what);

#endif
