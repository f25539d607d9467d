"""The daemon against a client that does not use the library, and so can get everything wrong."""

import contextlib
import os
import random
import signal
import struct

import msgpack
import pytest
import wire
from harness import DEVD, Daemon, eventually
from wire import COPY, F16, F32, FILL, FREE, MATMUL, OK, READ, UINT8, WRITE, Client, create, pack


@pytest.fixture
def client(daemon):
    with Client(daemon.endpoint) as opened:
        yield opened.hello()
    eventually(lambda: daemon.info()["devices"][0]["memory_used"] == 0)
    assert daemon.info()["devices"][0]["restarts"] == 0


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


def still_works(client):
    client.run([FREE, 900])
    assert client.run(create(900, F32, 1), [FILL, 900, [], [5]]) == (OK, "")
    return client.read(900, 4) == floats(5)


def test_a_whole_step_is_one_message_each_way(client):
    commands = [create(1, F32, 1, 2), create(2, F32, 1, 2), create(3, F32, 1, 1)]
    commands += [[WRITE, 1, [], [0, 8]], [WRITE, 2, [], [0, 8]], [MATMUL, 3, [1, 2], [0, 1]]]
    client.batch(pack(*commands, [READ, 0, [3], [41, 0, 4]]), floats(1, 2, 3, 4))
    assert client.replies() == ([[41, OK, 4, ""]], floats(11))
    assert MATMUL in client.welcome["capabilities"]["ops"]
    assert F16 not in client.welcome["capabilities"]["matmul"][F32]


def test_versions_are_agreed_or_both_named(daemon):
    with Client(daemon.endpoint) as client:
        _, body = client.request(wire.HELLO, {"protocol": 9, "oldest": 1, "colour": ["blue"]})
        assert body["protocol"] == 1
        client.token = b""
        envelope, body = client.request(wire.HELLO, {"protocol": 9, "oldest": 7})
        assert (envelope[0], body["status"]) == (wire.ERROR, wire.VERSION)
        assert "protocol 7 to 9" in body["message"] and "speaks 1 to 1" in body["message"]
        # A second hello replaces the connection's session.
        assert client.hello().request(wire.INFO)[1]["sessions"] == 1


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([b""], "at byte 0 of 0 is truncated"),
        ([b"GET / HTTP/1.1"], "14 bytes that start with 0x47"),
        ([b"\xc1"], "is malformed"),
        ([b"\xdd\xff\xff\xff\xff"], "at byte 0 of 5 is truncated"),
        ([b"\x91" * 99 + b"\x00"], "nests deeper than 32"),
        ([b"\x90" * 999], "has 999 bytes"),
        ([pack([wire.DATA, b"short", 1, 0])], "token of 0 or 16 bytes"),
        ([pack([wire.PING, b"", 1, 0]), b"", b"", b"", b""], "5 frames; the limit is 3"),
        ([pack([wire.PING, b"", 1, 0]), bytes(70000)], "70000 and 0 bytes"),
        ([pack([wire.HELLO, b"", 1, 0]), b"\x83\xa1"], "the body: "),
        ([pack([99, b"", 1, 0])], "no message of kind 99"),
    ],
)
def test_a_junk_message_is_named_and_the_session_goes_on(client, frames, message):
    client.socket.send_multipart(frames)
    assert message in client.error()[1]
    assert still_works(client)


ANSWERED_CODES = (*range(8, 14), 33, 42, 44, 47, 48, 49, *range(56, 61))


@pytest.mark.parametrize(
    ("body", "bulk", "message"),
    [
        (pack(create(2, F32, 4))[:-1], b"", "is truncated"),
        (pack("hello"), b"", "must be an array"),
        (pack([FILL, 1, [], ["x"]]), b"", "parameter 0 of fill is not a number"),
        (pack([COPY, 1, [-1]]), b"", "input 0 of copy is not a handle"),
        (pack([WRITE, 1, [], [0, 4]]), b"abc", "claims 4 bytes, but the message has 3"),
        (pack([WRITE, 1, [], [0, -4]]), b"abc", "claims -4 bytes"),
        (b"", b"abc", "3 bulk bytes belong to no write"),
        *((pack([code, 0, [], [-4]]), b"", "is negative") for code in ANSWERED_CODES),
    ],
)
def test_a_junk_batch_is_run_up_to_its_fault(client, body, bulk, message):
    client.batch(pack(create(1, F32, 1), [FILL, 1, [], [3]]) + body, bulk)
    [(reply_id, status, command, text)], _ = client.replies()
    assert (reply_id, status, command) == (0, wire.PROTOCOL, 3) and message in text
    assert client.read(1, 4) == floats(3)


@pytest.mark.parametrize(
    ("command", "status", "message", "marks"),
    [
        ([MATMUL, 1, [2, 2]], wire.SHAPE, "K differs: a is f32[2, 3]", True),
        ([MATMUL, 1, [2, 3]], wire.TYPE, "f32 × f16", True),
        ([MATMUL, 1, [2]], wire.HANDLE, "b is missing", True),
        ([MATMUL, 1, [2, 2], [0, 7]], wire.INVALID, "transpose_b is 7", True),
        ([MATMUL, 1, [1, 1]], wire.INVALID, "shares memory", True),
        ([COPY, 1, [4]], wire.HANDLE, "no tensor 4", True),
        ([COPY, 1, [2**60]], wire.HANDLE, f"no tensor {2**60}", True),
        ([WRITE, 1, [], [17, 0]], wire.RANGE, "at offset 17", True),
        ([200, 1, [2]], wire.UNSUPPORTED, "does not know code 200", True),
        ([FILL, 1, [], [1, 1]], wire.UNSUPPORTED, "a parameter", True),
        ([FREE, 4], wire.HANDLE, "no tensor 4", False),
        (create(1, F32, 1), wire.HANDLE, "handle 1 is in use", False),
        (create(2**20, F32, 1), wire.HANDLE, "from 1 to 1048575", False),
        (create(5, 2**32 + 1, 1), wire.TYPE, "4294967297 is not a type", False),
        (create(5, F32, 2**40, 2**40), wire.LIMIT, "overflows", False),
        ([wire.VIEW_ROWS, 5, [1], [1, 2]], wire.RANGE, "2 rows from row 1", False),
    ],
)
def test_the_worker_checks_every_command_itself(client, command, status, message, marks):
    made = [create(1, F32, 2, 2), create(2, F32, 2, 3), create(3, F16, 3, 2), create(4, F32, 2, 2)]
    error = client.run(*made, [FREE, 4], command)
    assert error[0] == status and message in error[1] and "(command 6)" in error[1]
    assert client.read(1, 16) == (error if marks else bytes(16))
    assert still_works(client)


def test_handles_and_tokens_belong_to_one_session(daemon, client):
    assert client.run(create(1, F32, 1), [FILL, 1, [], [7]]) == (OK, "")
    with Client(daemon.endpoint) as other:
        assert other.hello().read(1, 4)[0] == wire.HANDLE
        own, other.token = other.token, client.token
        other.send(wire.DATA, pack([FILL, 1, [], [9]]), sequence=client.sent + 1)
        assert other.error()[0] == wire.SESSION_LOST
        other.send(wire.BYE)
        other.token = own
    assert client.read(1, 4) == floats(7)


def test_a_repeat_or_a_gap_runs_nothing(client):
    assert client.run(create(1, F32, 1), [FILL, 1, [], [1]]) == (OK, "")
    client.send(wire.DATA, pack([FILL, 1, [], [2]]), sequence=client.sent)
    client.send(wire.DATA, pack([FILL, 1, [], [3]]), sequence=client.sent + 2)
    assert client.receive(wire.RESUME)[0][3] == client.sent
    assert client.read(1, 4) == floats(1)

    client.received -= 1  # as if the last reply had been lost
    client.send(wire.RESUME)
    assert client.replies()[1] == floats(1)

    client.received += 5
    client.send(wire.ACK)
    assert "only 2 were sent" in client.error()[1]
    client.received -= 5


def test_a_client_that_does_not_acknowledge_is_sent_one_window(daemon, client):
    size, window = 64 << 20, client.welcome["window"]
    client.batch(pack(create(1, UINT8, size), [READ, 0, [1], [1, 0, size]]))
    got = 0
    while got < window * 7 // 8:
        got += len(client.replies()[1])
    with Client(daemon.endpoint) as other:
        assert still_works(other.hello())
    while client.socket.poll(300):
        got += len(client.socket.recv_multipart()[-1])
    assert got <= window

    # Its commands now pile up behind the read, until they pass the window.
    client.received = 0
    for _ in range(60):
        client.batch(pack([WRITE, 1, [], [0, 1 << 18]]), bytes(1 << 18))
    assert f"overruns the window of {window} bytes" in client.error()[1]


def test_a_burst_of_hellos_waits_for_a_busy_worker(client):
    """More of them than the socket to the worker holds."""
    worker = client.welcome["device"]["worker_pid"]
    os.kill(worker, signal.SIGSTOP)
    try:
        refusals = [client.hello().welcome.get("message") for _ in range(400)]
    finally:
        os.kill(worker, signal.SIGCONT)
    assert set(refusals) == {None}
    assert client.run(wire.create(1, wire.F32, 4)) == (wire.OK, "")


def test_sessions_leave_descriptors_for_those_who_come_next(tmp_path):
    """libzmq aborts if an ipc accept finds none."""
    listen = [f"ipc://@devd-test-{os.getpid()}-{tmp_path.name}"]
    limited = Daemon("--nofile=160", DEVD, "--device", "cpu:0", listen=listen, program="prlimit")
    with limited as daemon, contextlib.ExitStack() as clients:
        while "message" not in (last := clients.enter_context(Client(listen[0])).hello()).welcome:
            assert last.run() == (OK, "")
        assert last.welcome["status"] == wire.LIMIT and "160" in last.welcome["message"]
        for _ in range(20):
            clients.enter_context(Client(daemon.endpoint)).request(wire.PING)


def test_random_commands_harm_nobody(daemon, client):
    rng = random.Random(5)

    def number():
        return rng.choice([0, 1, 2, 3, 33, -1, 2**31, 2**62] if rng.random() < 0.1 else [0, 1, 2])

    def command():
        code = rng.choice([1, 1, 1, 2, 2, 3, 4, 5, 6, *range(16, 27)])
        params = [number() for _ in range(rng.randrange(5) * rng.randrange(2))]
        if code == wire.CREATE:
            params = [rng.randrange(1, 12), rng.randrange(4), *(rng.choice([0, 2, 2, 2]),) * 3]
        inputs = [rng.randrange(1, 9) for _ in range(rng.choice([0, 1, 1, 2, 3]) * (code > 2))]
        return [code, rng.randrange(1, 9), inputs, [] if code == FREE else params]

    statuses = {client.run(command())[0] for _ in range(10000)}
    assert statuses >= {OK, wire.SHAPE, wire.TYPE, wire.HANDLE, wire.RANGE, wire.UNSUPPORTED}

    for _ in range(1000):
        body = bytearray(pack(*(command() for _ in range(8))))
        for _ in range(3):
            body[rng.randrange(len(body))] = rng.randrange(256)
        client.batch(bytes(body), rng.randbytes(rng.randrange(9)))
        client.batch(msgpack.packb([wire.WAIT, 0, [], [123456]]))
        while client.replies()[0][-1][0] != 123456:
            pass
    assert still_works(client)


def record(client, *ops, parameters=b"", handle=1):
    """Records a graph, and returns the status and the text of its end."""
    return client.ask([wire.GRAPH_BEGIN, 0], *ops, [wire.GRAPH_END, handle, [], [7], parameters])[
        :2
    ]


def test_a_graph_is_replayed_by_one_command(client):
    client.run(*(create(handle, F32, 1) for handle in (1, 2, 3, 4)), [FILL, 3, [], [6]])
    assert record(client, [COPY, 2, [1]], parameters=wire.handles(1, 2)) == (OK, "")
    assert client.run([wire.GRAPH_RUN, 1, [], [], wire.handles(3, 4)]) == (OK, "")
    assert (client.read(2, 4), client.read(4, 4)) == (floats(0), floats(6))
    status, text = client.run([wire.GRAPH_FREE, 1], [wire.GRAPH_FREE, 1], [wire.GRAPH_RUN, 1])
    assert status == wire.HANDLE and "no graph 1" in text


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (wire.handles(2, 2), wire.INVALID, "op 1, copy: out shares memory with in"),
        (wire.handles(3, 2), wire.SHAPE, "arguments[0]: it is f32[9], but its parameter is f32[1]"),
        (wire.handles(77, 2), wire.HANDLE, "no tensor 77"),
        (wire.handles(1, 2, 2), wire.INVALID, "3 arguments came for 2 parameters"),
        (wire.handles(1, 2) + b"x", wire.INVALID, "the data has 9 bytes"),
    ],
)
def test_a_run_that_is_refused_spoils_its_outputs(client, arguments, status, message):
    client.run(create(1, F32, 1), create(2, F32, 1), create(3, F32, 9), create(4, F32, 1))
    record(client, [COPY, 2, [1]], [FILL, 4, [], [1]], parameters=wire.handles(1, 2))
    outcome = client.run([wire.GRAPH_RUN, 1, [], [], arguments])
    assert outcome[0] == status and message in outcome[1]
    assert client.read(2, 4) == client.read(4, 4) == outcome
    assert client.read(1, 4) == floats(0)


def test_a_run_from_a_newer_client_spoils_its_outputs(client):
    client.run(create(1, F32, 1))
    record(client, [FILL, 1, [], [1]])
    outcome = client.run([wire.GRAPH_RUN, 1, [], [1]])
    assert outcome[0] == wire.UNSUPPORTED and client.read(1, 4) == outcome


@pytest.mark.parametrize(
    ("op", "end", "status"),
    [
        ([COPY, 1, [1]], {}, wire.INVALID),
        ([111, 1], {}, wire.UNSUPPORTED),  # the last code that an op may take
        ([FILL, 1], {"parameters": wire.handles(1, 1)}, wire.INVALID),
        ([FILL, 1], {"parameters": wire.handles(5)}, wire.HANDLE),
        ([FILL, 1], {"parameters": wire.handles(1) * 2049}, wire.LIMIT),
        ([FILL, 1], {"handle": 65536}, wire.LIMIT),
    ],
)
def test_a_bad_recording_is_refused_at_its_end_and_changes_nothing(client, op, end, status):
    client.run(create(1, F32, 1), [FILL, 1, [], [3]])
    assert record(client, [FILL, 1, [], [4]], op, **end)[0] == status
    assert client.read(1, 4) == floats(3)
    assert client.run() == (OK, "") and still_works(client)


def test_a_requests_text_may_be_a_bin_and_nil_is_left_out(daemon):
    with Client(daemon.endpoint) as client:
        _, body = client.request(wire.HELLO, {"protocol": 1, b"device": b"hip:7"})
        assert 'no device "hip:7"' in body["message"]
        envelope, body = client.request(wire.HELLO, {"protocol": 1, "device": None})
        client.token = envelope[1]
        assert body["device"]["name"] == "cpu:0"


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (wire.HELLO, "device", 1),
        (wire.HELLO, "protocol", "1"),
        (wire.DIAGNOSE, "wait_ms", -1),
        (wire.KERNELS, "device", ["cpu:0"]),
        (wire.SESSIONS, "after", 1.5),
        (wire.END_SESSION, "id", "7"),
        (wire.MODULES, "name", {}),
        (wire.DROP_MODULE, "device", 1),
    ],
)
def test_a_known_key_with_a_value_of_the_wrong_type_is_refused(client, kind, key, value):
    _, body = client.request(kind, {key: value})
    assert body["status"] == wire.PROTOCOL and f'"{key}" must be' in body["message"]
    assert still_works(client)


def test_data_must_be_bytes(client):
    status, text, _ = client.ask([wire.GRAPH_RUN, 1, [], [], [1, 2]])
    assert status == wire.PROTOCOL and "neither a bin nor a str" in text
