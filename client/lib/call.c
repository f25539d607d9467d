#include "client/lib/call.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_OPTIONS_BYTES 4096 /* a larger size was never set */

static _Thread_local dev_error_t last_error;
static unsigned forks; /* written only in a child, while it has one thread */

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

dev_status_t dev_call_options(const void *options, void *out_options, size_t size)
{
    memset(out_options, 0, size);
    if (!options)
        return DEV_OK;
    uint32_t given;
    memcpy(&given, options, sizeof given);
    if (given < sizeof given || given > MAX_OPTIONS_BYTES)
        return dev_fail(&last_error, DEV_ERR_INVALID,
                        "the options' size is %" PRIu32 ": set it to the sizeof of the struct",
                        given);
    for (size_t i = size; i < given; i++)
        if (((const char *)options)[i])
            return dev_fail(&last_error, DEV_ERR_UNSUPPORTED,
                            "the options use a field that libdevclient %s lacks: upgrade it",
                            dev_version());
    memcpy(out_options, options, DEV_MIN(given, size));
    return DEV_OK;
}

static void count_fork(void)
{
    forks++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

unsigned dev_call_process(void)
{
    return forks;
}
