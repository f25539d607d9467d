#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

void log_line(log_level_t level, const char *format, ...)
{
    static const char *const names[] = {"info", "warning", "error"};
    char message[2 * sizeof(dev_error_t)], stamp[32];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    dev_text_sanitize(message);

    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    fprintf(stderr, "%s.%03ldZ %s: %s\n", stamp, now.tv_nsec / 1000000, names[level], message);
}
