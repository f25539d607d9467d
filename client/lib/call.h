/* What every public call needs: its thread's error, and its options. */
#ifndef DEV_CLIENT_CALL_H
#define DEV_CLIENT_CALL_H

#include <devclient.h>

#include "proto/base/error.h"

/* Where this thread's calls leave the message for dev_last_error(). */
dev_error_t *dev_call_error(void);

/* Fails with a message of any length, which is printable but for its newlines. Takes over `text`,
 * which is from malloc(). The thread's error holds as much of its start as fits. */
dev_status_t dev_call_fail_at_length(dev_status_t status, char *text);

/* Fails if a required pointer is NULL. A macro, so that the static analyser sees the test. */
#define dev_call_require(pointer)                                                                  \
    ((pointer) ? DEV_OK : dev_fail(dev_call_error(), DEV_ERR_INVALID, #pointer " is NULL"))

/* Copies a caller's options, which start with their size, into this build's struct of `size`
 * bytes, less its `reserved`. What the caller lacks is zero; what this build lacks must be zero.
 * A caller's padding may hold anything, so no such struct ends in any, and no later field may. */
dev_status_t dev_call_options(const void *options, void *out_options, size_t size);

/* Refuses bytes of a caller's options that are not zero, such as a `reserved` that is not last. */
dev_status_t dev_call_check_unused(const void *bytes, size_t count);

/* For a result that starts with its size. The check comes before the call changes anything. The
 * copy gives an older caller as much as it has room for, and a newer one zeros for the rest. */
dev_status_t dev_call_check_result(const void *out_result, const char *name);
void dev_call_put_result(void *out_result, const void *result, size_t size);

#endif
