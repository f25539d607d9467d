#include "proto/base/error.h"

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
