/* dev_key_create() */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zmq.h>

#include "client/lib/call.h"
#include "proto/transport/key.h"

#define SECRET_FILE                                                                                \
    "# A secret key for devd. Show it to nobody: the public one is in the .pub "                   \
    "file.\n" DEV_SECRET_TAG "%s\n"

/* Leaves no file if it fails. */
static dev_status_t create_file(const char *path, mode_t mode, const char *text, dev_error_t *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 && errno == EEXIST)
        return dev_fail(err, DEV_ERR_SYSTEM,
                        "%s exists, and a key is never overwritten: remove it, or choose another "
                        "name",
                        path);
    if (fd < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "cannot create %s: %s", path, strerror(errno));
    errno = ENOSPC; /* what a short write means */
    int cause = write(fd, text, strlen(text)) == (ssize_t)strlen(text) && !fsync(fd) ? 0 : errno;
    close(fd);
    if (!cause)
        return DEV_OK;
    unlink(path);
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot write %s: %s", path, strerror(cause));
}

static dev_status_t create_files(const char *path, const dev_key_pair_t *pair, dev_error_t *err)
{
    char public_path[PATH_MAX], text[sizeof SECRET_FILE + DEV_KEY_TEXT_BYTES];
    if (!*path || snprintf(public_path, sizeof public_path, "%s.pub", path) >= PATH_MAX)
        return dev_fail(err, DEV_ERR_INVALID, "the key's path is %s", *path ? "too long" : "empty");
    snprintf(text, sizeof text, SECRET_FILE, pair->secret_key.text);
    dev_status_t status = create_file(path, 0600, text, err);
    explicit_bzero(text, sizeof text);
    DEV_TRY(status);
    snprintf(text, sizeof text, "%s\n", pair->public_key.text);
    status = create_file(public_path, 0644, text, err);
    if (status != DEV_OK)
        unlink(path);
    return status;
}

dev_status_t dev_key_create(const char *path, char out_public[DEV_KEY_TEXT_BYTES])
{
    dev_error_t *err = dev_call_error();
    dev_key_pair_t pair;
    DEV_TRY(dev_call_require(path));
    DEV_TRY(dev_call_require(out_public));
    DEV_TRY(dev_key_require_support(err));
    if (zmq_curve_keypair(pair.public_key.text, pair.secret_key.text) != 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "libzmq cannot make a key: %s", zmq_strerror(errno));
    dev_status_t status = create_files(path, &pair, err);
    if (status == DEV_OK)
        memcpy(out_public, pair.public_key.text, DEV_KEY_TEXT_BYTES);
    explicit_bzero(&pair, sizeof pair);
    return status;
}
