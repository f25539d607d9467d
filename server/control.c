#include "server/control.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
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

/* An admission, and room for the descriptors. It points to itself. */
typedef struct {
    struct msghdr header;
    struct iovec part;
    admission_t admission;
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(CONTROL_MAX_FDS * sizeof(int))];
} packet_t;

static void packet_init(packet_t *packet, size_t fd_count)
{
    *packet = (packet_t){
        .header = {.msg_iov = &packet->part,
                   .msg_iovlen = 1,
                   .msg_control = packet->rights,
                   .msg_controllen = fd_count ? CMSG_SPACE(fd_count * sizeof(int)) : 0},
        .part = {&packet->admission, sizeof packet->admission},
    };
}

dev_status_t control_send(int socket, const int *fds, size_t count, const admission_t *admission,
                          dev_error_t *err)
{
    packet_t packet;
    packet_init(&packet, count);
    if (admission)
        packet.admission = *admission;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&packet.header);
    if (rights && fds) {
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        rights->cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(CMSG_DATA(rights), fds, count * sizeof(int));
    }
    if (sendmsg(socket, &packet.header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "the device's worker takes no message: %s",
                        strerror(errno));
    return DEV_OK;
}

int control_receive(int socket, int out_fds[CONTROL_MAX_FDS], admission_t *out_admission)
{
    packet_t packet;
    packet_init(&packet, CONTROL_MAX_FDS);
    ssize_t size;
    do
        size = recvmsg(socket, &packet.header, MSG_CMSG_CLOEXEC);
    while (size < 0 && errno == EINTR);
    if (size <= 0)
        return -1;
    if (out_admission)
        *out_admission = packet.admission;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&packet.header);
    if (!rights)
        return 0;
    size_t bytes = rights->cmsg_len - CMSG_LEN(0);
    memcpy(out_fds, CMSG_DATA(rights), bytes);
    return (int)(bytes / sizeof(int));
}
