#include "client/lib/call.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#define MAX_OPTIONS_BYTES 4096 /* a larger size was never set */

static _Thread_local dev_error_t last_error;
static unsigned forks; /* written only in a child, while it has one thread */

dev_error_t *dev_call_error(void)
{
    return &last_error;
}

const char *dev_last_error(void)
{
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
