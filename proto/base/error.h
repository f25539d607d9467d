/* An error is a code for programs and a sentence for people. It is written once, where the fault is
 * found, and travels unchanged to the client. */
#ifndef DEV_PROTO_BASE_ERROR_H
#define DEV_PROTO_BASE_ERROR_H

#include "proto/devclient_types.h"

#define DEV_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define DEV_COUNT(array)                (sizeof(array) / sizeof((array)[0]))
#define DEV_MIN(a, b)                   ((a) < (b) ? (a) : (b))
#define DEV_MAX(a, b)                   ((a) > (b) ? (a) : (b))

/* Returns from the calling function if `call` fails. Only for callers with nothing to undo. */
#define DEV_TRY(call)                                                                              \
    do {                                                                                           \
        dev_status_t tried_ = (call);                                                              \
        if (tried_ != DEV_OK)                                                                      \
            return tried_;                                                                         \
    } while (0)

typedef struct {
    dev_status_t status;
    char message[1020];
} dev_error_t;

/* Fills `err` and yields `status`, which is evaluated twice. A macro, so that the static analyser
 * sees what a failing path returns. */
#define dev_fail(err, status, ...) (dev_error_set(err, status, __VA_ARGS__), (status))

#define dev_out_of_memory(err) dev_fail(err, DEV_ERR_NO_MEMORY, "the host is out of memory")

void dev_error_set(dev_error_t *err, dev_status_t status, const char *format, ...) DEV_PRINTF(3, 4);

/* Add to the end or the start of the message, which is cut to fit. Both return the status. */
dev_status_t dev_error_append(dev_error_t *err, const char *format, ...) DEV_PRINTF(2, 3);
dev_status_t dev_error_prefix(dev_error_t *err, const char *format, ...) DEV_PRINTF(2, 3);

/* Returns the status of an outcome that was kept, and if it is a failure copies it to `err`. */
static inline dev_status_t dev_error_pass(dev_error_t *err, const dev_error_t *outcome)
{
    if (outcome->status != DEV_OK)
        *err = *outcome;
    return outcome->status;
}

/* A short string returned by value, for use as an argument: printf("%s", f().text). */
typedef struct {
    char text[192];
} dev_text_t;

/* snprintf() into one. */
dev_text_t dev_text_format(const char *format, ...) DEV_PRINTF(1, 2);

/* `size` bytes of someone else's text, cut to fit, and safe in a message, a log line or JSON. '?'
 * stands for each byte that is not UTF-8, and for each of an unprintable character: a C0, C1 or
 * bidirectional control, or a line or paragraph separator. */
dev_text_t dev_text_printable(const char *text, size_t size);

/* The same for a C string. */
dev_text_t dev_text_shown(const char *text);

/* The same into a buffer of any capacity, and to a C string in place. */
void dev_text_copy(char *out_text, size_t capacity, const char *text, size_t size);
void dev_text_sanitize(char *text);

/* The same in place, for an array that may lack its NUL. */
#define DEV_TEXT_CLEAN(array)                                                                      \
    dev_text_copy(array, sizeof(array), array, strnlen(array, sizeof(array)))

/* Like dev_text_copy(), but keeps bidirectional controls and separators, which a module's name may
 * have. For text that is looked up or passed on: whatever shows it must still make it printable. */
void dev_text_copy_name(char *out_text, size_t capacity, const char *text, size_t size);

/* Checks that the bytes of a text file are UTF-8, and steps over a byte order mark. The error names
 * the line, and does not repeat it. */
dev_status_t dev_text_read_utf8(const char **text, size_t *size, dev_error_t *err);

#define DEV_BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* The same JSON, with \uXXXX for each unprintable character but the newlines between values. The
 * caller frees it. NULL if the host is out of memory. */
char *dev_text_escape_json(const char *json);

#endif
