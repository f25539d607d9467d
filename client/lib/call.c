#include "client/lib/call.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_STRUCT_BYTES 4096 /* a larger size was never set */

static _Thread_local dev_error_t last_error;

dev_error_t *dev_call_error(void)
{
    return &last_error;
}

/* Each thread's latest long message, which is freed when the thread ends. */
static pthread_key_t long_text;
static bool has_long_text;

static void make_long_text(void)
{
    has_long_text = pthread_key_create(&long_text, free) == 0;
}

static _Thread_local dev_status_t long_status;

dev_status_t dev_call_fail_at_length(dev_status_t status, char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_long_text);
    dev_error_set(&last_error, status, "%s", text);
    char *earlier = has_long_text ? pthread_getspecific(long_text) : NULL;
    bool kept = has_long_text && pthread_setspecific(long_text, text) == 0;
    free(kept ? earlier : text);
    long_status = kept ? status : DEV_OK;
    return status;
}

const char *dev_last_error(void)
{
    /* The long message stands for as long as the error is still its start. */
    const char *whole = long_status != DEV_OK && long_status == last_error.status
                            ? pthread_getspecific(long_text)
                            : NULL;
    if (whole && strncmp(whole, last_error.message, sizeof last_error.message - 1) == 0)
        return whole;
    dev_text_sanitize(last_error.message);
    return last_error.message;
}

static uint32_t size_of(const void *sized)
{
    uint32_t size;
    memcpy(&size, sized, sizeof size);
    return size;
}

static dev_status_t check_size(const void *sized, const char *name)
{
    uint32_t size = size_of(sized);
    if (size >= sizeof size && size <= MAX_STRUCT_BYTES)
        return DEV_OK;
    return dev_fail(&last_error, DEV_ERR_INVALID,
                    "%s->size is %" PRIu32 ": set it to the sizeof of the struct", name, size);
}

dev_status_t dev_call_check_unused(const void *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (((const char *)bytes)[i])
            return dev_fail(&last_error, DEV_ERR_UNSUPPORTED,
                            "the options use a field that libdevclient %s lacks: zero the fields "
                            "that you do not use, or upgrade it",
                            dev_version());
    return DEV_OK;
}

dev_status_t dev_call_options(const void *options, void *out_options, size_t size)
{
    memset(out_options, 0, size);
    if (!options)
        return DEV_OK;
    DEV_TRY(check_size(options, "options"));
    size_t given = size_of(options);
    if (given > size)
        DEV_TRY(dev_call_check_unused((const char *)options + size, given - size));
    memcpy(out_options, options, DEV_MIN(given, size));
    return DEV_OK;
}

dev_status_t dev_call_check_result(const void *out_result, const char *name)
{
    if (!out_result)
        return dev_fail(&last_error, DEV_ERR_INVALID, "%s is NULL", name);
    return check_size(out_result, name);
}

void dev_call_put_result(void *out_result, const void *result, size_t size)
{
    uint32_t room = size_of(out_result);
    memset(out_result, 0, room);
    memcpy(out_result, result, DEV_MIN(room, size));
    memcpy(out_result, &room, sizeof room);
}
