"""--user-queued: what the front holds for one user is bounded, and nothing is lost."""

import contextlib
import os
import random
import signal

import wire
from harness import Daemon, eventually

CHUNK, CHUNKS, MIB = 256 << 10, 30, 1 << 20
OWN = MIB + CHUNK + (68 << 10)  # what each session may hold in any case


def write(client, data, number):
    body = wire.pack([wire.WRITE, 1, [], [number * CHUNK, CHUNK]])
    client.send(wire.DATA, body, data[number * CHUNK :][:CHUNK], sequence=2 + number)


def test_commands_past_the_limit_are_asked_for_again():
    data = random.Random(1).randbytes(CHUNK * CHUNKS)
    with (
        Daemon("--device", "cpu:0", "--user-queued", "2M") as daemon,
        wire.Client(daemon.endpoint) as client,
    ):
        assert client.hello().run(wire.create(1, wire.UINT8, len(data)))[0] == wire.OK
        worker = client.welcome["device"]["worker_pid"]
        os.kill(worker, signal.SIGSTOP)
        for number in range(CHUNKS):
            write(client, data, number)
        client.request(wire.PING)
        os.kill(worker, signal.SIGCONT)

        last = wire.pack([wire.READ, 0, [1], [1, len(data) - CHUNK, CHUNK]])
        client.send(wire.DATA, last, sequence=2 + CHUNKS)
        taken = []
        while (message := client.receive(wire.RESUME, wire.DATA))[0][0] == wire.RESUME:
            taken.append(message[0][3] - 1)
            for number in range(taken[-1], CHUNKS):
                write(client, data, number)
            client.send(wire.DATA, last, sequence=2 + CHUNKS)
        assert message[2] == data[-CHUNK:]
        assert taken[0] * CHUNK <= 2 * MIB + 2 * MIB + CHUNK  # the channel, and the limit


def test_replies_past_the_limit_wait_in_the_channel():
    def unacknowledged(client):
        """How many messages have come, by a request's answer, which follows them."""
        client.send(wire.PING, sequence=77)
        while (envelope := client.receive(wire.DATA, wire.ANSWER)[0])[0] == wire.DATA:
            client.sent = envelope[2]
        return client.sent

    with (
        Daemon("--device", "cpu:0", "--user-queued", "3M") as daemon,
        contextlib.ExitStack() as stack,
    ):
        clients = [stack.enter_context(wire.Client(daemon.endpoint)).hello() for _ in range(3)]
        size = CHUNK * CHUNKS
        for client in clients:
            client.batch(
                wire.pack(wire.create(1, wire.UINT8, size), [wire.READ, 0, [1], [1, 0, size]])
            )
            eventually(lambda client=client: unacknowledged(client) * CHUNK >= MIB)
        daemon.info()
        assert sum(map(unacknowledged, clients)) * CHUNK <= 3 * MIB + 3 * OWN

        for client in clients:
            client.received = client.sent
            while client.received < CHUNKS:
                client.send(wire.ACK)
                assert client.replies() == ([[1, wire.OK, CHUNK, ""]], bytes(CHUNK))
