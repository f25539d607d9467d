#include "server/front/admission/socket_owner.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/transport/endpoint.h"

int socket_owner_open(void)
{
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    return kernel < 0 ? -errno : kernel;
}

static void copy_address(const dev_sockaddr_t *address, __be32 out_host[4], __be16 *out_port)
{
    if (address->as.any.sa_family == AF_INET) {
        out_host[0] = address->as.ipv4.sin_addr.s_addr;
        *out_port = address->as.ipv4.sin_port;
    } else {
        memcpy(out_host, &address->as.ipv6.sin6_addr, sizeof address->as.ipv6.sin6_addr);
        *out_port = address->as.ipv6.sin6_port;
    }
}

/* See sock_diag(7). The kernel has queued its answer by the time that send() returns. */
static int describe_socket(int kernel, const dev_sockaddr_t *source,
                           const dev_sockaddr_t *destination, struct inet_diag_msg *out_socket)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = {
        {.nlmsg_len = sizeof request,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = (__u8)source->as.any.sa_family,
         .sdiag_protocol = IPPROTO_TCP,
         .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}},
    };
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg socket;
            struct nlmsgerr failure;
        } as;
    } answer = {.header.nlmsg_type = NLMSG_NOOP};
    copy_address(source, request.body.id.idiag_src, &request.body.id.idiag_sport);
    copy_address(destination, request.body.id.idiag_dst, &request.body.id.idiag_dport);

    if (send(kernel, &request, sizeof request, 0) < 0 ||
        recv(kernel, &answer, sizeof answer, 0) < 0)
        return errno;
    *out_socket = answer.as.socket;
    return answer.header.nlmsg_type == NLMSG_ERROR ? -answer.as.failure.error : 0;
}

int socket_owner_of_peer(int kernel, int descriptor, uid_t *out_uid)
{
    if (kernel < 0)
        return -kernel;
    dev_sockaddr_t own = {.size = sizeof own.as}, peer = {.size = sizeof peer.as};
    if (getsockname(descriptor, &own.as.any, &own.size) != 0 ||
        getpeername(descriptor, &peer.as.any, &peer.size) != 0)
        return errno;
    if (own.as.any.sa_family != AF_INET && own.as.any.sa_family != AF_INET6)
        return EAFNOSUPPORT;
    struct inet_diag_msg found = {.idiag_inode = 0};
    int error = describe_socket(kernel, &peer, &own, &found);
    if (error)
        return error;
    /* A socket that its process has closed has no inode, and is reported as root's. With no match,
     * the kernel describes any listener on that port. */
    if (found.idiag_state != TCP_ESTABLISHED || found.idiag_inode == 0)
        return ENOTCONN;
    /* Had this connection been reset, the match could be a later one between the same ports. */
    if (getpeername(descriptor, &peer.as.any, &peer.size) != 0)
        return errno;
    *out_uid = found.idiag_uid;
    return 0;
}

/* The last number of the file's first line: 0 if the file is empty, `absent` if there is none. */
static int64_t read_number(const char *path, int64_t absent)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return absent;
    char line[64];
    const char *text = fgets(line, sizeof line, file) ? line : "0";
    const char *space = strrchr(text, ' ');
    fclose(file);
    return strtoll(space ? space : text, NULL, 10);
}

/* See user_namespaces(7). A line of the map ends with the length of its range. */
int64_t socket_owner_overflow_uid(void)
{
    if (read_number("/proc/self/uid_map", UINT32_MAX) == UINT32_MAX)
        return -1;
    return read_number("/proc/sys/kernel/overflowuid", 65534);
}
