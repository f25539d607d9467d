/* A channel's two ends, in any order of events. While the memory is left alone, each record arrives
 * whole and in turn. Once the script has scribbled on it, as a client on the daemon's host can, an
 * end may break, but never gives a record that lies outside its ring. */
#include <sys/mman.h>

#include "proto/transport/channel.h"
#include "proto/wire/wire.h"
#include "tests/fuzz/script.h"

/* The layout, as docs/protocol.md gives it. */
#define CONTROL_BYTES (64 * DEV_KIB)
#define RING_BYTES    (2 * DEV_MIB)
#define TOTAL_BYTES   (CONTROL_BYTES + 2 * RING_BYTES)
static const size_t control_words[] = {0, 128, 256, 384, 512, 520};
#define SECOND_CONTROL 640

typedef struct {
    dev_channel_t *channel;
    char *outgoing, *incoming; /* in this end's own mapping */
    uint8_t sent, received;
} end_t;

typedef struct {
    end_t ends[2];
    char *memory;
    size_t latest_head; /* where in it the latest record starts */
    bool damaged;
} world_t;

unsigned fuzz_start(void)
{
    script_seed_at_random(8);
    return 500;
}

static void check_inside(const dev_record_t *record, const char *ring)
{
    fuzz_check(record->body_size <= DEV_MAX_BODY && record->bulk_size <= DEV_MAX_BULK);
    fuzz_check(record->body > ring && record->body + record->body_size <= record->bulk);
    fuzz_check(record->bulk + record->bulk_size <= ring + RING_BYTES);
}

static void send_record(world_t *world, size_t side, size_t body_size, size_t bulk_size)
{
    end_t *end = &world->ends[side];
    dev_record_t record;
    if (!dev_channel_reserve(end->channel, body_size, bulk_size, &record))
        return;
    check_inside(&record, end->outgoing);
    record.body[0] = record.body[body_size - 1] = (char)++end->sent;
    if (bulk_size)
        record.bulk[bulk_size - 1] = (char)end->sent;
    dev_channel_commit(end->channel);
    world->latest_head =
        CONTROL_BYTES + side * RING_BYTES + (size_t)(record.body - end->outgoing) - 8;
}

static bool take_record(const world_t *world, end_t *end)
{
    dev_record_t record;
    if (!dev_channel_peek(end->channel, &record))
        return false;
    check_inside(&record, end->incoming);
    char number = (char)++end->received;
    fuzz_check(world->damaged ||
               (record.body[0] == number && record.body[record.body_size - 1] == number &&
                (!record.bulk_size || record.bulk[record.bulk_size - 1] == number)));
    dev_channel_release(end->channel);
    return true;
}

static void scribble(world_t *world, size_t side, script_t *script)
{
    size_t which = script_number(script, 1) % 8;
    size_t at = which < DEV_COUNT(control_words) ? side * SECOND_CONTROL + control_words[which]
                                                 : world->latest_head;
    uint64_t *word = (uint64_t *)(world->memory + at), how = script_number(script, 1);
    *word = how & 1 ? script_number(script, 8)
                    : *word + ((uint64_t)(int8_t)script_number(script, 1) << how / 2 % 64);
    world->damaged = true;
}

static void act(world_t *world, script_t *script, bool hostile)
{
    uint64_t choice = script_number(script, 1);
    size_t side = choice & 1, event = choice >> 1 & 7;
    dev_channel_t *channel = world->ends[side].channel;
    if (event < 3) {
        size_t body_size = 1 + script_number(script, 2);
        send_record(world, side, body_size, DEV_MAX_BULK - (choice >> 4) * (DEV_MAX_BULK / 15));
    } else if (event < 5) {
        take_record(world, &world->ends[side]);
    } else if (event == 5) {
        dev_channel_arm(channel);
        dev_channel_answer_bell(channel);
    } else if (event == 6) {
        dev_channel_trim(channel);
    } else if (hostile) {
        scribble(world, side, script);
    }
}

static void open_world(world_t *world)
{
    int fds[DEV_CHANNEL_FDS];
    dev_error_t err;
    fuzz_check(dev_channel_create(&world->ends[0].channel, fds, &err) == DEV_OK);
    world->memory =
        mmap(NULL, TOTAL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fds[DEV_CHANNEL_MEMORY], 0);
    fuzz_check(world->memory != MAP_FAILED);
    fuzz_check(dev_channel_attach(fds, &world->ends[1].channel, &err) == DEV_OK);
    for (int side = 0; side < 2; side++) {
        end_t *end = &world->ends[side];
        dev_record_t first;
        fuzz_check(dev_channel_reserve(end->channel, 0, 0, &first));
        end->outgoing = first.body - 8;
        end->incoming = side ? end->outgoing - RING_BYTES : end->outgoing + RING_BYTES;
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    world_t world = {.latest_head = CONTROL_BYTES};
    open_world(&world);
    script_t script = {data, DEV_MIN(size, 512)};
    for (bool hostile = script_number(&script, 1) & 1; script.left > 0;)
        act(&world, &script, hostile);
    for (int side = 0; side < 2 && !world.damaged; side++) {
        end_t *end = &world.ends[side];
        while (take_record(&world, end)) {
        }
        fuzz_check(!dev_channel_broken(end->channel) && end->received == world.ends[!side].sent);
    }
    for (int side = 0; side < 2; side++)
        dev_channel_destroy(&world.ends[side].channel);
    munmap(world.memory, TOTAL_BYTES);
}
