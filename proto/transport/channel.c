#include "proto/transport/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/wire/wire.h"

#define CONTROL_BYTES (64 * DEV_KIB) /* a whole number of pages of any size */
#define RING_BYTES    (2 * DEV_MIB)
#define TOTAL_BYTES   (CONTROL_BYTES + 2 * RING_BYTES)
#define ALIGNMENT     ((size_t)64)
#define SEALS         (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* A record starts with its body size and its bulk size, in one word. Records never wrap: this word
 * in place of one says that the rest of the ring is unused. */
typedef _Atomic uint64_t record_head_t;
#define SKIP_TO_START UINT64_MAX

enum { WANT_RECORD = 1, WANT_ROOM = 2 };

/* What one end tells the other, a cache line apart. Positions count bytes and only grow. */
typedef struct {
    _Alignas(128) _Atomic uint64_t written;
    _Alignas(128) _Atomic uint64_t read;
    _Alignas(128) _Atomic unsigned wants; /* set by a sleeper, cleared by whoever wakes it */
    _Alignas(128) _Atomic uint64_t cancelled;
    _Atomic unsigned paused;
    _Alignas(128) _Atomic uint64_t claimed; /* the end of the record that is being filled */
    _Atomic unsigned held;                  /* set by the peer while it trims this end's ring */
} control_t;

struct dev_channel {
    char *memory;
    int memory_fd, bell; /* the first is -1 once this end cannot be lent */
    control_t *own, *peer;
    char *outgoing, *incoming;
    uint64_t written, reserved_end, peer_read;
    uint64_t read, peeked_end;
    unsigned wants;
    bool was_held, broken;
};

_Static_assert(2 * (DEV_MAX_BODY + DEV_MAX_BULK + 2 * ALIGNMENT) <= RING_BYTES,
               "an empty ring must hold the largest record wherever it stands");

static dev_status_t system_error(const char *what, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot %s a channel: %s", what, strerror(errno));
}

/* `side` is 0 for the end that made the channel. Takes `bell` over, on success only. */
static dev_status_t map_end(int memory_fd, int bell, size_t side, dev_channel_t **out_channel,
                            dev_error_t *err)
{
    char *memory = mmap(NULL, TOTAL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    if (memory == MAP_FAILED)
        return system_error("map", err);
    madvise(memory, TOTAL_BYTES, MADV_DONTFORK);
    dev_channel_t *channel = malloc(sizeof *channel);
    if (!channel) {
        munmap(memory, TOTAL_BYTES);
        return dev_out_of_memory(err);
    }
    *channel = (dev_channel_t){
        .memory = memory,
        .memory_fd = -1,
        .bell = bell,
        .own = (control_t *)memory + side,
        .peer = (control_t *)memory + (1 - side),
        .outgoing = memory + CONTROL_BYTES + side * RING_BYTES,
        .incoming = memory + CONTROL_BYTES + (1 - side) * RING_BYTES,
    };
    *out_channel = channel;
    return DEV_OK;
}

dev_status_t dev_channel_create(dev_channel_t **out_channel, int out_peer_fds[DEV_CHANNEL_FDS],
                                dev_error_t *err)
{
    int bells[2];
    int memory_fd = memfd_create("devd-channel", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory_fd < 0)
        return system_error("make", err);
    if (ftruncate(memory_fd, TOTAL_BYTES) != 0 || fcntl(memory_fd, F_ADD_SEALS, SEALS) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, bells) != 0) {
        system_error("make", err);
        goto close_memory;
    }
    if (map_end(memory_fd, bells[0], 0, out_channel, err) != DEV_OK)
        goto close_bells;
    (*out_channel)->memory_fd = fcntl(memory_fd, F_DUPFD_CLOEXEC, 0);
    out_peer_fds[DEV_CHANNEL_MEMORY] = memory_fd;
    out_peer_fds[DEV_CHANNEL_BELL] = bells[1];
    return DEV_OK;

close_bells:
    close(bells[0]);
    close(bells[1]);
close_memory:
    close(memory_fd);
    return err->status;
}

static dev_status_t attach(const int fds[DEV_CHANNEL_FDS], size_t side, dev_channel_t **out_channel,
                           dev_error_t *err)
{
    /* Memory that could shrink would let the peer raise SIGBUS here. */
    int memory_fd = fds[DEV_CHANNEL_MEMORY], seals = fcntl(memory_fd, F_GET_SEALS);
    struct stat file;
    dev_status_t status;
    if (seals < 0 || (seals & SEALS) != SEALS || fstat(memory_fd, &file) != 0 ||
        file.st_size != TOTAL_BYTES)
        status = dev_fail(err, DEV_ERR_PROTOCOL, "a channel's memory must be sealed at %zu bytes",
                          TOTAL_BYTES);
    else
        status = map_end(memory_fd, fds[DEV_CHANNEL_BELL], side, out_channel, err);
    close(memory_fd);
    if (status != DEV_OK)
        close(fds[DEV_CHANNEL_BELL]);
    return status;
}

dev_status_t dev_channel_attach(const int fds[DEV_CHANNEL_FDS], dev_channel_t **out_channel,
                                dev_error_t *err)
{
    return attach(fds, 1, out_channel, err);
}

dev_status_t dev_channel_borrow(const int fds[DEV_CHANNEL_FDS], dev_channel_t **out_channel,
                                dev_error_t *err)
{
    return attach(fds, 0, out_channel, err);
}

bool dev_channel_lendable(const dev_channel_t *channel, int out_fds[DEV_CHANNEL_FDS])
{
    out_fds[DEV_CHANNEL_MEMORY] = channel->memory_fd;
    out_fds[DEV_CHANNEL_BELL] = channel->bell;
    return channel->memory_fd >= 0;
}

void dev_channel_end_lending(dev_channel_t *channel)
{
    if (channel->memory_fd >= 0)
        close(channel->memory_fd);
    channel->memory_fd = -1;
}

void dev_channel_hang_up(dev_channel_t *channel)
{
    shutdown(channel->bell, SHUT_RDWR);
    channel->broken = true;
}

void dev_channel_destroy(dev_channel_t **channel)
{
    if (!*channel)
        return;
    dev_channel_hang_up(*channel); /* another process may hold this bell too */
    dev_channel_end_lending(*channel);
    munmap((*channel)->memory, TOTAL_BYTES);
    close((*channel)->bell);
    free(*channel);
    *channel = NULL;
}

static size_t aligned(size_t size)
{
    return (size + ALIGNMENT - 1) & ~(ALIGNMENT - 1);
}

static size_t record_bytes(size_t body_size, size_t bulk_size)
{
    return aligned(sizeof(record_head_t) + body_size) + aligned(bulk_size);
}

static dev_record_t record_at(char *start, size_t body_size, size_t bulk_size)
{
    return (dev_record_t){start + sizeof(record_head_t), start + record_bytes(body_size, 0),
                          body_size, bulk_size};
}

static record_head_t *head_at(char *ring, uint64_t position)
{
    return (record_head_t *)(ring + position % RING_BYTES);
}

static void ring(dev_channel_t *channel)
{
    send(channel->bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* The store before this, its load, and the sleeper's in dev_channel_arm() are sequentially
 * consistent: either the sleeper sees what was stored, or this sees the sleeper. */
static void announce(dev_channel_t *channel, unsigned news)
{
    if ((atomic_load(&channel->peer->wants) & news) && atomic_exchange(&channel->peer->wants, 0))
        ring(channel);
}

static bool fail(dev_channel_t *channel)
{
    channel->broken = true;
    return false;
}

/* Sequentially consistent too: either trim_incoming() sees the claim, or this sees its hold. */
static bool claim(dev_channel_t *channel, uint64_t end)
{
    atomic_store(&channel->own->claimed, end);
    channel->was_held = atomic_load(&channel->own->held) != 0;
    return !channel->was_held;
}

bool dev_channel_reserve(dev_channel_t *channel, size_t body_size, size_t bulk_size,
                         dev_record_t *out_record)
{
    size_t bytes = record_bytes(body_size, bulk_size);
    size_t to_end = RING_BYTES - channel->written % RING_BYTES;
    uint64_t start = channel->written + (bytes > to_end ? to_end : 0);
    if (start + bytes - channel->peer_read > RING_BYTES) {
        uint64_t peer_read = atomic_load_explicit(&channel->peer->read, memory_order_acquire);
        if (peer_read < channel->peer_read || peer_read > channel->written)
            return fail(channel);
        channel->peer_read = peer_read;
    }
    channel->was_held = false;
    if (start + bytes - channel->peer_read > RING_BYTES || !claim(channel, start + bytes)) {
        channel->wants |= WANT_ROOM;
        return false;
    }
    channel->wants &= ~(unsigned)WANT_ROOM;
    if (start != channel->written)
        atomic_store_explicit(head_at(channel->outgoing, channel->written), SKIP_TO_START,
                              memory_order_relaxed);
    record_head_t *head = head_at(channel->outgoing, start);
    atomic_store_explicit(head, (uint64_t)body_size << 32 | bulk_size, memory_order_relaxed);
    channel->reserved_end = start + bytes;
    *out_record = record_at((char *)head, body_size, bulk_size);
    return true;
}

void dev_channel_commit(dev_channel_t *channel)
{
    channel->written = channel->reserved_end;
    atomic_store(&channel->own->written, channel->written);
    announce(channel, WANT_RECORD);
}

bool dev_channel_peek(dev_channel_t *channel, dev_record_t *out_record)
{
    uint64_t start = channel->read;
    uint64_t available =
        atomic_load_explicit(&channel->peer->written, memory_order_acquire) - start;
    if (available == 0) {
        channel->wants |= WANT_RECORD;
        return false;
    }
    channel->wants &= ~(unsigned)WANT_RECORD;
    uint64_t sizes = atomic_load_explicit(head_at(channel->incoming, start), memory_order_relaxed);
    if (sizes == SKIP_TO_START) {
        start += RING_BYTES - start % RING_BYTES;
        sizes = atomic_load_explicit(head_at(channel->incoming, start), memory_order_relaxed);
    }
    size_t body_size = sizes >> 32, bulk_size = (uint32_t)sizes;
    size_t bytes = record_bytes(body_size, bulk_size);
    if (available > RING_BYTES || body_size > DEV_MAX_BODY || bulk_size > DEV_MAX_BULK ||
        start % RING_BYTES + bytes > RING_BYTES || start + bytes - channel->read > available)
        return fail(channel);
    channel->peeked_end = start + bytes;
    *out_record = record_at((char *)head_at(channel->incoming, start), body_size, bulk_size);
    return true;
}

void dev_channel_release(dev_channel_t *channel)
{
    channel->read = channel->peeked_end;
    atomic_store(&channel->own->read, channel->read);
    announce(channel, WANT_ROOM);
}

void dev_channel_cancel(dev_channel_t *channel, uint64_t last_command)
{
    atomic_store(&channel->own->cancelled, last_command);
    ring(channel);
}

uint64_t dev_channel_cancelled(const dev_channel_t *channel)
{
    return atomic_load_explicit(&channel->peer->cancelled, memory_order_relaxed);
}

void dev_channel_pause(dev_channel_t *channel, bool paused)
{
    atomic_store(&channel->own->paused, paused);
    ring(channel);
}

/* Nothing else is looked at during a pause, so damage that looks like one would never be found. */
bool dev_channel_paused(dev_channel_t *channel)
{
    unsigned paused = atomic_load(&channel->peer->paused);
    channel->broken |= paused > 1;
    return paused != 0;
}

bool dev_channel_broken(const dev_channel_t *channel)
{
    return channel->broken;
}

static bool may_have_room(const dev_channel_t *channel)
{
    return channel->was_held ? atomic_load(&channel->own->held) == 0
                             : atomic_load(&channel->peer->read) != channel->peer_read;
}

bool dev_channel_has_news(const dev_channel_t *channel)
{
    unsigned wants = channel->wants;
    return ((wants & WANT_RECORD) && atomic_load(&channel->peer->written) != channel->read) ||
           ((wants & WANT_ROOM) && may_have_room(channel));
}

bool dev_channel_arm(dev_channel_t *channel)
{
    if (!dev_channel_has_news(channel)) { /* or the bell would ring for nothing */
        atomic_store(&channel->own->wants, channel->wants);
        if (!dev_channel_has_news(channel))
            return true;
    }
    channel->wants = 0; /* the caller's next tries say what it still wants */
    return false;
}

int dev_channel_bell(const dev_channel_t *channel)
{
    return channel->bell;
}

void dev_channel_answer_bell(dev_channel_t *channel)
{
    char rings[64];
    ssize_t count = recv(channel->bell, rings, sizeof rings, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        channel->broken = true;
}

/* A client has no thread to trim its own ring with while it is idle. */
static void trim_incoming(dev_channel_t *channel)
{
    atomic_store(&channel->peer->held, 1);
    if (atomic_load(&channel->peer->claimed) == channel->read)
        madvise(channel->incoming, RING_BYTES, MADV_REMOVE);
    atomic_store(&channel->peer->held, 0);
    announce(channel, WANT_ROOM);
}

bool dev_channel_trim(dev_channel_t *channel)
{
    trim_incoming(channel);
    if (atomic_load_explicit(&channel->peer->read, memory_order_acquire) != channel->written)
        return false;
    madvise(channel->outgoing, RING_BYTES, MADV_REMOVE);
    return true;
}
