#include "server/log.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define SETTINGS_VARIABLE "DEVD_INHERITED_LOG" /* two digits: the level and the format */
#define RATION_LINES      10
#define RATION_NS         (60 * DEV_S)

const char *const log_level_names[] = {"debug", "info", "warning", "error", NULL};
const char *const log_format_names[] = {"text", "json", NULL};

static struct {
    log_level_t least;
    log_format_t format;
    const char *device;
} settings = {LOG_INFO, LOG_TEXT, NULL};

void log_configure(log_level_t least, log_format_t format)
{
    settings.least = least;
    settings.format = format;
    setenv(SETTINGS_VARIABLE, (char[]){(char)('0' + least), (char)('0' + format), '\0'}, 1);
}

void log_inherit(const char *device)
{
    const char *digits = getenv(SETTINGS_VARIABLE);
    if (digits && strlen(digits) == 2) {
        settings.least = (log_level_t)(digits[0] - '0');
        settings.format = (log_format_t)(digits[1] - '0');
    }
    settings.device = device;
}

static dev_text_t time_stamp(void)
{
    dev_text_t out;
    struct timespec now;
    struct tm utc;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size =
        strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    snprintf(out.text + size, sizeof out.text - size, ".%03ldZ", now.tv_nsec / 1000000);
    return out;
}

static json_t *fields_of(log_subject_t subject)
{
    const char *const texts[][2] = {
        {"device", subject.device ? subject.device : settings.device},
        {"user", subject.user},
        {"peer", subject.peer},
        {"module", subject.module},
    };
    json_t *fields = json_object();
    for (size_t i = 0; i < DEV_COUNT(texts); i++) {
        const char *text = texts[i][1];
        if (text && *text)
            json_object_set_new(fields, texts[i][0], json_string(dev_text_shown(text).text));
    }
    if (subject.session)
        json_object_set_new(fields, "session", json_integer((json_int_t)subject.session));
    return fields;
}

/* Each line is one write, so those of the front and the workers never mix. */
void log_about(log_subject_t subject, log_level_t level, const char *format, ...)
{
    if (level < settings.least)
        return;
    char message[2 * sizeof(dev_error_t)];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    dev_text_sanitize(message);

    dev_text_t stamp = time_stamp();
    json_t *fields = fields_of(subject), *whole = NULL;
    if (settings.format == LOG_JSON) {
        whole = json_pack("{ss ss ss si}", "time", stamp.text, "level", log_level_names[level],
                          "message", message, "pid", (int)getpid());
        json_object_update(whole, fields);
    }
    char *json = whole || json_object_size(fields)
                     ? json_dumps(whole ? whole : fields, JSON_PRESERVE_ORDER)
                     : NULL;
    if (whole && json)
        fprintf(stderr, "%s\n", json);
    else
        fprintf(stderr, "%s %s: %s%s%s\n", stamp.text, log_level_names[level], message,
                json ? " " : "", json ? json : "");
    free(json);
    json_decref(whole);
    json_decref(fields);
}

bool log_ration_take(log_ration_t *ration, const char *what)
{
    int64_t now_ns = dev_now_ns();
    if (ration->lines == 0 || now_ns - ration->since_ns >= RATION_NS)
        *ration = (log_ration_t){now_ns, 0};
    if (ration->lines == RATION_LINES)
        log_line(LOG_WARNING, "more %s are left out of the log for up to a minute", what);
    ration->lines += ration->lines <= RATION_LINES;
    return ration->lines <= RATION_LINES;
}
