#include "proto/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *dev_status_name(dev_status_t status)
{
    static const char *const names[] = {
        [DEV_OK] = "ok",
        [DEV_ERR_INVALID] = "invalid argument",
        [DEV_ERR_SHAPE] = "wrong shape",
        [DEV_ERR_TYPE] = "wrong type",
        [DEV_ERR_RANGE] = "out of range",
        [DEV_ERR_HANDLE] = "bad handle",
        [DEV_ERR_NO_MEMORY] = "out of memory",
        [DEV_ERR_LIMIT] = "limit reached",
        [DEV_ERR_UNSUPPORTED] = "unsupported",
        [DEV_ERR_TIMEOUT] = "timed out",
        [DEV_ERR_UNREACHABLE] = "unreachable",
        [DEV_ERR_PROTOCOL] = "protocol error",
        [DEV_ERR_VERSION] = "version mismatch",
        [DEV_ERR_NO_DEVICE] = "no such device",
        [DEV_ERR_DEVICE_LOST] = "device lost",
        [DEV_ERR_SESSION_LOST] = "session lost",
        [DEV_ERR_FORKED] = "used after fork",
        [DEV_ERR_SYSTEM] = "system error",
        [DEV_ERR_DENIED] = "denied",
        [DEV_ERR_NOT_FOUND] = "not found",
        [DEV_ERR_CANCELLED] = "cancelled",
        [DEV_ERR_INTERRUPTED] = "interrupted",
        [DEV_ERR_FORMAT] = "bad file",
        [DEV_ERR_MISMATCH] = "state mismatch",
    };
    return (size_t)status < DEV_COUNT(names) ? names[status] : "unknown status";
}

const char *dev_version(void)
{
    return DEV_VERSION;
}

void dev_error_set(dev_error_t *err, dev_status_t status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
}

dev_status_t dev_error_append(dev_error_t *err, const char *format, ...)
{
    size_t used = strlen(err->message);
    va_list args;
    va_start(args, format);
    vsnprintf(err->message + used, sizeof err->message - used, format, args);
    va_end(args);
    return err->status;
}

dev_status_t dev_error_prefix(dev_error_t *err, const char *format, ...)
{
    dev_error_t cause = *err;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    return dev_error_append(err, "%s", cause.message);
}

/* The length of the printable UTF-8 character at `at`, or 0. */
static size_t printable_length(const unsigned char *at)
{
    static const uint32_t least[] = {0, 0, 0xA0, 0x800, 0x10000};
    if (at[0] < 0x80)
        return at[0] >= ' ' && at[0] != 0x7F;
    size_t length = at[0] >= 0xF8   ? 0
                    : at[0] >= 0xF0 ? 4
                    : at[0] >= 0xE0 ? 3
                    : at[0] >= 0xC0 ? 2
                                    : 0;
    uint32_t code = at[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3FU);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= least[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

void dev_text_sanitize(char *text)
{
    while (*text) {
        size_t length = printable_length((const unsigned char *)text);
        if (length == 0)
            *text++ = '?';
        text += length;
    }
}

void dev_text_copy(char *out_text, size_t capacity, const char *text, size_t size)
{
    size = DEV_MIN(size, capacity - 1);
    for (size_t i = 0; i < size; i++)
        out_text[i] = (char)(text[i] ? text[i] : '?');
    out_text[size] = '\0';
    dev_text_sanitize(out_text);
}

dev_text_t dev_text_printable(const char *text, size_t size)
{
    dev_text_t out;
    dev_text_copy(out.text, sizeof out.text, text, size);
    return out;
}
