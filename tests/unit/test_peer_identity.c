/* Whose a keyless TCP connection is: what the kernel says, and which connection sent a message. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/transport/endpoint.h"
#include "server/front/admission/accepted.h"
#include "server/front/admission/socket_owner.h"
#include "tests/test.h"

/* Gives the accepted end, and the client's. */
static int connect_on_loopback(int *out_client)
{
    dev_sockaddr_t at = {.as.ipv4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}},
                         .size = sizeof at.as.ipv4};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    *out_client = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, &at.as.any, at.size), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, &at.as.any, &at.size), 0);
    assert_int_equal(connect(*out_client, &at.as.any, at.size), 0);
    int accepted = accept(listener, NULL, NULL);
    close(listener);
    return accepted;
}

static void an_open_peer_has_its_owner_and_a_closed_one_none(void **state)
{
    (void)state;
    uid_t own = geteuid(), user = own ? own : 54321, found = 0;
    int client, kernel = socket_owner_open();
    assert_int_equal(seteuid(user), 0);
    int accepted = connect_on_loopback(&client);
    assert_int_equal(seteuid(own), 0);
    assert_int_equal(socket_owner_of_peer(kernel, accepted, &found), 0);
    assert_int_equal(found, user);

    close(client); /* the kernel still has the socket, and says that it is root's */
    assert_int_equal(socket_owner_of_peer(kernel, accepted, &found), ENOTCONN);
    close(accepted);
    assert_int_equal(socket_owner_of_peer(kernel, accepted, &found), EBADF);
    close(kernel);
}

/* Each connection is found by any count from its own number up to its successor's, or is forgotten.
 * It is never taken for another. */
static void a_message_finds_its_own_connection_or_none(void **state)
{
    (void)state;
    enum { TOTAL = 4 * ACCEPTED_KEPT, DESCRIPTORS = 300 };
    static accepted_t accepted;
    static int descriptors[TOTAL + 1];
    unsigned seed = 1;
    assert_null(accepted_find(&accepted, 0, 0));
    for (uint64_t number = 1; number <= TOTAL; number++) {
        descriptors[number] = number == 1 ? DESCRIPTORS : rand_r(&seed) % DESCRIPTORS;
        assert_int_equal(accepted_add(&accepted, descriptors[number])->number, number);
    }
    for (uint64_t number = 1; number <= TOTAL; number++) {
        uint64_t successor = number + 1;
        while (successor <= TOTAL && descriptors[successor] != descriptors[number])
            successor++;
        uint64_t count = number + (uint64_t)rand_r(&seed) % (successor - number);
        const accepted_entry_t *entry = accepted_find(&accepted, descriptors[number], count);
        assert_int_equal(entry ? entry->number : 0, successor + ACCEPTED_KEPT > TOTAL ? number : 0);
    }
    assert_null(accepted_find(&accepted, -1, TOTAL));
    assert_null(accepted_find(&accepted, DESCRIPTORS + 1, TOTAL));
    accepted_destroy(&accepted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_open_peer_has_its_owner_and_a_closed_one_none),
        cmocka_unit_test(a_message_finds_its_own_connection_or_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
