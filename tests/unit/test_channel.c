/* Both ends of a channel in one process, with a third mapping to play a hostile peer. */
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/reference/host.h"
#include "proto/transport/channel.h"
#include "proto/wire/wire.h"
#include "tests/test.h"

typedef struct {
    dev_channel_t *sender, *receiver;
    int memory_fd;
    size_t memory_size;
} pair_t;

static dev_error_t err;

static pair_t open_pair(void)
{
    pair_t pair;
    int fds[DEV_CHANNEL_FDS];
    assert_int_equal(dev_channel_create(&pair.sender, fds, &err), DEV_OK);
    pair.memory_fd = dup(fds[DEV_CHANNEL_MEMORY]);
    pair.memory_size = (size_t)lseek(pair.memory_fd, 0, SEEK_END);
    assert_int_equal(dev_channel_attach(fds, &pair.receiver, &err), DEV_OK);
    return pair;
}

static void close_pair(pair_t *pair)
{
    dev_channel_destroy(&pair->sender);
    dev_channel_destroy(&pair->receiver);
    close(pair->memory_fd);
}

static bool rings(const dev_channel_t *channel)
{
    return poll(&(struct pollfd){dev_channel_bell(channel), POLLIN, 0}, 1, 0) == 1;
}

/* A record's sizes and bytes follow from its number. */
static size_t size_of(int number, size_t limit)
{
    dev_random_t random = {(uint64_t)number + limit};
    return number % 7 == 0 ? limit : dev_random_next(&random) % (limit >> number % 16);
}

static bool send_record(dev_channel_t *channel, int number)
{
    dev_record_t record;
    if (!dev_channel_reserve(channel, size_of(number, DEV_MAX_BODY), size_of(number, DEV_MAX_BULK),
                             &record))
        return false;
    memset(record.body, number, record.body_size);
    memset(record.bulk, ~number, record.bulk_size);
    dev_channel_commit(channel);
    return true;
}

static bool all_are(const char *bytes, size_t size, int value)
{
    return size == 0 || (bytes[0] == (char)value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static bool receive_record(dev_channel_t *channel, int number)
{
    dev_record_t record;
    if (!dev_channel_peek(channel, &record))
        return false;
    assert_int_equal(record.body_size, size_of(number, DEV_MAX_BODY));
    assert_int_equal(record.bulk_size, size_of(number, DEV_MAX_BULK));
    assert_true(all_are(record.body, record.body_size, number));
    assert_true(all_are(record.bulk, record.bulk_size, ~number));
    dev_channel_release(channel);
    return true;
}

static void records_keep_their_order_through_many_wraps(void **state)
{
    (void)state;
    pair_t pair = open_pair();
    dev_random_t random = {3};
    int sent = 0, received = 0, full = 0;
    while (received < 3000) {
        for (int64_t burst = dev_random_below(&random, 60); burst--;)
            send_record(pair.sender, sent) ? sent++ : full++;
        for (int64_t burst = dev_random_below(&random, 60); burst--;)
            received += receive_record(pair.receiver, received);
        assert_false(dev_channel_broken(pair.sender) || dev_channel_broken(pair.receiver));
        assert_true(received <= sent);
    }
    assert_true(full > 0);
    close_pair(&pair);
}

static void the_bell_rings_only_for_a_sleeper(void **state)
{
    (void)state;
    pair_t pair = open_pair();
    assert_false(receive_record(pair.receiver, 1));
    assert_true(send_record(pair.sender, 1));
    assert_false(rings(pair.receiver));
    assert_false(
        dev_channel_arm(pair.receiver)); /* the record came between the look and the sleep */
    assert_true(receive_record(pair.receiver, 1));

    assert_false(receive_record(pair.receiver, 7));
    assert_true(dev_channel_arm(pair.receiver));
    while (send_record(pair.sender, 7)) {
    }
    assert_true(rings(pair.receiver));
    dev_channel_answer_bell(pair.receiver);
    assert_false(rings(pair.receiver));

    assert_true(dev_channel_arm(pair.sender));
    assert_false(rings(pair.sender));
    assert_true(receive_record(pair.receiver, 7));
    assert_true(rings(pair.sender));

    dev_channel_destroy(&pair.sender);
    assert_true(rings(pair.receiver));
    dev_channel_answer_bell(pair.receiver);
    assert_true(dev_channel_broken(pair.receiver));
    close_pair(&pair);
}

static void an_emptied_ring_gives_its_pages_back(void **state)
{
    (void)state;
    pair_t pair = open_pair();
    struct stat file;
    assert_true(send_record(pair.sender, 7));
    assert_false(dev_channel_trim(pair.sender));
    assert_true(receive_record(pair.receiver, 7));
    assert_true(dev_channel_trim(pair.sender));
    fstat(pair.memory_fd, &file);
    assert_true((size_t)file.st_blocks * 512 < DEV_MAX_BULK);
    assert_true(send_record(pair.sender, 8) && receive_record(pair.receiver, 8));
    close_pair(&pair);
}

static void a_receiver_trims_for_an_idle_sender_but_never_under_a_busy_one(void **state)
{
    (void)state;
    pair_t pair = open_pair();
    struct stat file;
    dev_record_t record;
    assert_true(dev_channel_reserve(pair.sender, 0, DEV_MAX_BULK, &record));
    memset(record.bulk, 5, record.bulk_size);
    dev_channel_trim(pair.receiver);
    dev_channel_commit(pair.sender);
    dev_channel_trim(pair.receiver);
    assert_true(dev_channel_peek(pair.receiver, &record) && all_are(record.bulk, DEV_MAX_BULK, 5));
    dev_channel_release(pair.receiver);
    dev_channel_trim(pair.receiver);
    fstat(pair.memory_fd, &file);
    assert_true((size_t)file.st_blocks * 512 < DEV_MAX_BULK);
    assert_true(send_record(pair.sender, 8) && receive_record(pair.receiver, 8));
    close_pair(&pair);
}

static void scribbles_never_lead_outside_the_ring(void **state)
{
    (void)state;
    dev_random_t random = {4};
    int broken = 0;
    for (int round = 0; round < 300; round++) {
        pair_t pair = open_pair();
        uint32_t *words =
            mmap(NULL, pair.memory_size, PROT_READ | PROT_WRITE, MAP_SHARED, pair.memory_fd, 0);
        dev_record_t first, record;
        assert_true(dev_channel_reserve(pair.sender, 0, 0, &record));
        dev_channel_commit(pair.sender);
        assert_true(dev_channel_peek(pair.receiver, &first));
        dev_channel_release(pair.receiver);
        /* The written position, and each place where a record's sizes may be looked for. */
        size_t ring_size = pair.memory_size / (2 * DEV_MIB) * DEV_MIB;
        words[0] = (uint32_t)dev_random_below(&random, (int64_t)ring_size * 9 / 8);
        for (size_t at = pair.memory_size % ring_size; at < ring_size; at += 64 * DEV_KIB) {
            for (size_t next = at + 64; next < at + 192; next += 64) {
                words[next / 4] =
                    round % 9 ? 65536 * (uint32_t)dev_random_below(&random, 6) - 64 : ~0U;
                words[next / 4 + 1] = round % 9 ? (uint32_t)dev_random_below(&random, 70) : ~0U;
            }
        }
        while (dev_channel_peek(pair.receiver, &record)) {
            assert_true(record.body >= first.body);
            assert_true(record.bulk + record.bulk_size <= first.body + ring_size);
            assert_true(record.body_size <= DEV_MAX_BODY && record.bulk_size <= DEV_MAX_BULK);
            dev_channel_release(pair.receiver);
        }
        broken += dev_channel_broken(pair.receiver);
        munmap(words, pair.memory_size);
        close_pair(&pair);
    }
    assert_true(broken > 200);
}

static void a_record_that_claims_to_cross_the_rings_end_is_refused(void **state)
{
    (void)state;
    pair_t pair = open_pair();
    dev_record_t record;
    for (int i = 0; i < 7; i++) { /* to within one full record of the end */
        assert_true(dev_channel_reserve(pair.sender, 0, DEV_MAX_BULK, &record));
        dev_channel_commit(pair.sender);
        assert_true(dev_channel_peek(pair.receiver, &record));
        dev_channel_release(pair.receiver);
    }
    assert_true(dev_channel_reserve(pair.sender, 0, 0, &record));
    dev_channel_commit(pair.sender);
    uint64_t sizes = DEV_MAX_BULK;
    memcpy(record.body - sizeof sizes, &sizes, sizeof sizes);
    assert_true(send_record(pair.sender, 7)); /* so that enough bytes count as written */
    assert_false(dev_channel_peek(pair.receiver, &record));
    assert_true(dev_channel_broken(pair.receiver));
    close_pair(&pair);
}

static void memory_that_could_shrink_is_refused(void **state)
{
    (void)state;
    pair_t pair = open_pair();
    assert_int_equal(ftruncate(pair.memory_fd, 0), -1);
    int fds[DEV_CHANNEL_FDS] = {memfd_create("unsealed", 0), dup(STDIN_FILENO)};
    assert_int_equal(ftruncate(fds[DEV_CHANNEL_MEMORY], (off_t)pair.memory_size), 0);
    dev_channel_t *channel;
    assert_int_equal(dev_channel_attach(fds, &channel, &err), DEV_ERR_PROTOCOL);
    close_pair(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_keep_their_order_through_many_wraps),
        cmocka_unit_test(the_bell_rings_only_for_a_sleeper),
        cmocka_unit_test(an_emptied_ring_gives_its_pages_back),
        cmocka_unit_test(a_receiver_trims_for_an_idle_sender_but_never_under_a_busy_one),
        cmocka_unit_test(scribbles_never_lead_outside_the_ring),
        cmocka_unit_test(a_record_that_claims_to_cross_the_rings_end_is_refused),
        cmocka_unit_test(memory_that_could_shrink_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
