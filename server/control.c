#include "server/control.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *map_page(int fd, size_t size)
{
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return page == MAP_FAILED ? NULL : page;
}

void *shared_page_create(size_t size, int *out_fd, dev_error_t *err)
{
    int fd = memfd_create("devd-status", MFD_CLOEXEC);
    void *page = fd >= 0 && ftruncate(fd, (off_t)size) == 0 ? map_page(fd, size) : NULL;
    if (!page) {
        dev_error_set(err, DEV_ERR_SYSTEM, "cannot make a status page: %s", strerror(errno));
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    *out_fd = fd;
    return page;
}

void *shared_page_attach(int fd, size_t size)
{
    void *page = map_page(fd, size);
    close(fd);
    return page;
}

void shared_page_destroy(void *page, size_t size)
{
    if (page)
        munmap(page, size);
}

_Static_assert(CONTROL_MAX_FDS <= DEV_MAX_MESSAGE_FDS, "one message carries them all");

dev_status_t control_send(int socket, const int *fds, size_t count, const admission_t *admission,
                          dev_error_t *err)
{
    static const admission_t none;
    if (dev_fd_send(socket, admission ? admission : &none, sizeof none, fds, count, MSG_DONTWAIT) <=
        0)
        return dev_fail(err, DEV_ERR_SYSTEM, "the device's worker takes no message: %s",
                        strerror(errno));
    return DEV_OK;
}

int control_receive(int socket, int out_fds[CONTROL_MAX_FDS], admission_t *out_admission)
{
    admission_t ignored;
    if (dev_fd_receive(socket, out_admission ? out_admission : &ignored, sizeof ignored, out_fds,
                       CONTROL_MAX_FDS, 0) <= 0)
        return -1;
    int count = 0;
    while (count < CONTROL_MAX_FDS && out_fds[count] >= 0)
        count++;
    return count;
}
