/* A TUN device has the near address. A thread holds each packet that is sent to the far one, swaps
 * its two addresses, which changes no checksum, and gives it back. */
#include "tests/bench/delay.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/base/clock.h"

#define MTU         65520 /* as large as a card's offloads make packets look */
#define MAX_PACKETS 512   /* far more than TCP's buffers let into flight */

typedef struct {
    int64_t due_ns;
    ssize_t size;
    union {
        struct iphdr header;
        char bytes[MTU];
    };
} packet_t;

static int tun;
static int64_t delay_ns;

static bool take_packet(packet_t *packet)
{
    packet->size = read(tun, packet->bytes, MTU);
    if (packet->size < (ssize_t)sizeof packet->header || packet->header.version != IPVERSION)
        return false;
    packet->due_ns = dev_now_ns() + delay_ns;
    uint32_t source = packet->header.saddr;
    packet->header.saddr = packet->header.daddr;
    packet->header.daddr = source;
    return true;
}

static void *carry(void *memory)
{
    packet_t *packets = memory;
    prctl(PR_SET_TIMERSLACK, 1);
    for (size_t taken = 0, given = 0;;) {
        bool moved = taken - given < MAX_PACKETS && take_packet(&packets[taken % MAX_PACKETS]);
        taken += moved;
        const packet_t *oldest = given < taken ? &packets[given % MAX_PACKETS] : NULL;
        int64_t left_ns = oldest ? oldest->due_ns - dev_now_ns() : DEV_S - 1;
        if (left_ns <= 0) {
            if (write(tun, oldest->bytes, (size_t)oldest->size) != oldest->size)
                err(1, "the delayed link failed");
            given++;
        } else if (!moved) {
            ppoll(&(struct pollfd){tun, POLLIN, 0}, 1, &(struct timespec){0, left_ns}, NULL);
        }
    }
    return NULL;
}

static bool set_address(int control, unsigned long which, struct ifreq request, const char *text)
{
    *(struct sockaddr_in *)&request.ifr_addr =
        (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {inet_addr(text)}};
    return ioctl(control, which, &request) == 0;
}

static bool bring_up(int control, struct ifreq request)
{
    request.ifr_flags = IFF_UP;
    return ioctl(control, SIOCSIFFLAGS, &request) == 0;
}

bool delay_start(double seconds_each_way)
{
    delay_ns = (int64_t)(seconds_each_way * 1e9);
    if (unshare(CLONE_NEWNET) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        return false;
    struct ifreq device = {.ifr_name = "delayed", .ifr_flags = IFF_TUN | IFF_NO_PI};
    int control = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    tun = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    pthread_t thread;
    bool started =
        tun >= 0 && ioctl(tun, TUNSETIFF, &device) == 0 &&
        set_address(control, SIOCSIFADDR, device, DELAYED.listen) &&
        set_address(control, SIOCSIFDSTADDR, device, DELAYED.connect) &&
        ioctl(control, SIOCSIFMTU, &(struct ifreq){.ifr_name = "delayed", .ifr_mtu = MTU}) == 0 &&
        bring_up(control, device) && bring_up(control, (struct ifreq){.ifr_name = "lo"}) &&
        pthread_create(&thread, NULL, carry, bench_alloc(MAX_PACKETS * sizeof(packet_t))) == 0;
    if (started)
        close(control);
    return started;
}
