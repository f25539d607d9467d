/* One line on standard error for each event. Control characters become '?', so no client's text can
 * forge a line. */
#ifndef DEV_SERVER_LOG_H
#define DEV_SERVER_LOG_H

#include "proto/error.h"

typedef enum { LOG_INFO, LOG_WARNING, LOG_ERROR } log_level_t;

void log_line(log_level_t level, const char *format, ...) DEV_PRINTF(2, 3);

#endif
