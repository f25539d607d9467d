"""Loads spoken by hand, as docs/protocol.md describes them: right, wrong, and cut short."""

import hashlib
import os
import struct

import pytest
from harness import Daemon, eventually
from wire import (
    BOOL,
    COPY,
    F32,
    HANDLE,
    INVALID,
    LIMIT,
    NO_MEMORY,
    OK,
    PROTOCOL,
    RANGE,
    SHAPE,
    TYPE,
    UINT8,
    WRITE,
    Client,
    create,
    pack,
)

BEGIN, DESCRIBE, OFFER, SEND, COMMIT, FREE, TENSOR, PUBLISH, ATTACH, SURVEY = range(40, 50)
STACK = 51
MXFP4, DENIED, MISMATCH = 11, 18, 23
SEARCH = 2


def entry(name, size=8):
    return [1, name, 0, UINT8, [size], UINT8]


def ruled(rule, dtype=MXFP4):
    return [1, "w", 0, dtype, [2, 32], F32, b"", None, None, rule]


def ask(client, code, target=1, data=None):
    """The status of the answer, and its document or else its message."""
    client.batch(pack([code, target, [], [9], *([] if data is None else [data])]))
    document = b""
    while True:
        [reply], bulk = client.replies()
        document += bulk
        if not reply[4:] or not reply[4]:
            return reply[1], reply[3] if reply[1] else document


def begin(client, *records, target=1, base=0):
    client.batch(pack([BEGIN, target, [base]], [DESCRIBE, target, [], [], pack(*records)]))


def offer(client, *blobs, target=1):
    return ask(client, OFFER, target, b"".join(hashlib.sha256(blob).digest() for blob in blobs))


def survey(client, *sizes):
    return ask(client, SURVEY, 1, struct.pack(f"<{len(sizes)}Q", *sizes))


def send(client, index, data, offset=0, target=1):
    client.batch(pack([SEND, target, [], [index, offset, len(data)]]), data)


def load(client, blob, target=1, base=0):
    begin(client, entry("w", len(blob)), target=target, base=base)
    if offer(client, blob, target=target) == (OK, b"\1"):
        send(client, 0, blob, target=target)
    return ask(client, COMMIT, target)


def weight(client, size=8):
    client.batch(pack([TENSOR, 5, [1], [0]]))
    found = client.read(5, size)
    client.run([2, 5])
    return found


def stack(target, *entries, more=b""):
    return [STACK, target, [1], [], struct.pack(f"<{len(entries)}I", *entries) + more]


def memory_used(daemon):
    return daemon.info()["devices"][0]["memory_used"]


@pytest.fixture
def client(daemon):
    with Client(daemon.endpoint).hello() as opened:
        yield opened
    assert daemon.info()["devices"][0]["restarts"] == 0


def test_a_commit_names_what_is_still_missing(client):
    a, b = os.urandom(8), os.urandom(8)
    begin(client, entry("a"), [2, "tie", 0, 0], entry("b"), [3, "key", "va"], [4, "lue"])
    assert offer(client, a, b"", b) == (OK, b"\1\0\1")
    send(client, 2, b[:3])
    send(client, 2, b[3:], offset=3)
    assert ask(client, COMMIT) == (OK, b"\1\0\0")
    assert weight(client)[0] == HANDLE
    send(client, 0, a)
    assert ask(client, COMMIT) == (OK, b"")
    assert weight(client) == a


@pytest.mark.parametrize(
    ("records", "status", "words"),
    [
        ([entry("a"), entry("a")], INVALID, 'two entries are named "a"'),
        ([[2, "tie", 0, 0]], PROTOCOL, "no tie"),
        ([entry("a\0b")], PROTOCOL, "no entry"),
        ([entry("n" * 1025)], LIMIT, "1025 bytes"),
        ([[1, "a", 0, F32, [2**40, 2**40], F32]], LIMIT, "overflows"),
        ([[1, "a", 0, F32, [1] * 9, F32]], PROTOCOL, "no entry"),
        ([[1, "a", 0, MXFP4, [2, 32], UINT8]], TYPE, "uint8 cannot become mxfp4"),
        ([ruled(SEARCH, F32)], INVALID, "has a rule for its scales, but comes as f32"),
        ([ruled(9)], INVALID, '"w": quantize'),
        ([ruled("search")], PROTOCOL, "no entry"),
        ([[1, "a", 0, BOOL, [2], BOOL]], TYPE, "must be sent as an opaque one"),
        ([entry("a", 2**47)], NO_MEMORY, '"a", uint8[140737488355328]: cannot allocate'),
        ([[4, "more"]], PROTOCOL, "before any metadata"),
        ([None], PROTOCOL, "no entry"),
        ([], RANGE, "0 entries await one"),
    ],
)
def test_a_bad_manifest_fails_its_load_and_nothing_else(client, records, status, words):
    begin(client, *records)
    found, message = offer(client, b"")
    assert found == status and words in message
    assert ask(client, COMMIT)[0] == status
    assert client.run() == (OK, "")
    assert load(client, b"12345678") == (OK, b"")


@pytest.mark.parametrize(
    ("writes", "words"),
    [
        ([(2, 0, 8)], "entry 2 was not asked for"),
        ([(-1, 0, 8)], "was not asked for"),
        ([(0, 0, 8), (0, 0, 8)], "entry 0 was not asked for"),
        ([(0, 4, 4)], "out of turn"),
        ([(0, -4, 4)], "out of turn"),
        ([(0, 0, 4), (1, 4, 4)], "out of turn"),
        ([(0, 0, 9)], "9 bytes at offset 0 are no part"),
        ([(0, 0, 0)], "0 bytes"),
        ([(0, 0, 4)], "one is half sent"),
        ([(0, 0, 8), (1, 0, 8)], "do not have the hash"),
    ],
)
def test_bad_writes_fail_the_commit(client, writes, words):
    begin(client, entry("a"), entry("b"))
    assert offer(client, os.urandom(8), os.urandom(8)) == (OK, b"\1\1")
    for index, offset, size in writes:
        send(client, index, bytes(size), offset)
    status, message = ask(client, COMMIT)
    assert status != OK and words in message
    assert weight(client)[0] == HANDLE


def test_wrong_bytes_are_not_stored_under_the_hash_that_was_claimed(client):
    blob = os.urandom(8)
    begin(client, entry("w"))
    offer(client, blob)
    send(client, 0, bytes(8))
    assert ask(client, COMMIT)[0] == INVALID
    begin(client, entry("w"))
    assert offer(client, blob) == (OK, b"\1")


def test_a_stored_module_can_be_loaded_in_one_batch(client):
    blob = os.urandom(8)
    load(client, blob, target=2)
    described = [BEGIN, 1], [DESCRIBE, 1, [], [], pack(entry("w"))]
    client.batch(
        pack(*described, [OFFER, 1, [], [7], hashlib.sha256(blob).digest()], [COMMIT, 1, [], [8]])
    )
    while (replies := client.replies()[0])[-1][0] != 8:
        pass
    assert replies[-1][1] == OK and weight(client) == blob


@pytest.mark.parametrize("size", [77, 200_001])
def test_the_daemon_works_out_a_hash_that_is_offered_as_zeros(client, size):
    blob = os.urandom(size)
    begin(client, entry("w", size))
    assert survey(client, size) == (OK, b"\0")
    assert ask(client, OFFER, 1, bytes(32)) == (OK, b"\1")
    send(client, 0, blob[:70])
    send(client, 0, blob[70:], offset=70)
    assert ask(client, COMMIT) == (OK, b"")
    assert weight(client, size) == blob
    assert client.run([FREE, 1])[0] == OK
    begin(client, entry("w", size))
    assert survey(client, size + 1, size) == (OK, b"\0\1")
    assert offer(client, blob) == (OK, b"\0")
    assert ask(client, COMMIT) == (OK, b"")
    assert weight(client, size) == blob


def test_a_bad_survey_or_a_late_description_fails_the_load(client):
    begin(client, entry("w"))
    assert ask(client, SURVEY, 1, bytes(9))[0] == RANGE
    begin(client, entry("w"))
    ask(client, OFFER, 1, bytes(32))
    send(client, 0, os.urandom(8))
    client.batch(pack([DESCRIBE, 1, [], [], pack(*(entry(str(i)) for i in range(99)))]))
    status, message = ask(client, COMMIT)
    assert status == INVALID and "described before" in message


def test_the_worker_guards_a_module_by_itself(client):
    blob = os.urandom(8)
    load(client, blob)
    assert load(client, bytes(9), target=2, base=1)[0] == MISMATCH
    assert load(client, bytes(8), target=1)[0] == HANDLE
    assert client.run([TENSOR, 6, [1], [1]])[0] == RANGE
    assert client.run([TENSOR, 7, [1], [0]], [WRITE, 7, [], [0, 8]], bulk=bytes(8))[0] != OK
    assert client.run(create(8, UINT8, 8), [COPY, 7, [8]])[0] != OK

    begin(client, entry("w"), target=2, base=1)  # and it is published before the commit
    if offer(client, bytes(8), target=2) == (OK, b"\1"):
        send(client, 0, bytes(8), target=2)
    assert ask(client, PUBLISH, 1, b"guarded") == (OK, b"")
    assert ask(client, COMMIT, 2)[0] == DENIED
    assert weight(client) == blob
    status, records = ask(client, ATTACH, 3, b"guarded")
    assert status == OK and hashlib.sha256(blob).digest() not in records
    assert ask(client, ATTACH, 4, b"guarded\0")[0] == INVALID


def test_a_client_that_leaves_in_mid_load_leaves_nothing():
    with Daemon("--device", "cpu:0") as daemon:
        with Client(daemon.endpoint).hello() as client, Client(daemon.endpoint).hello() as other:
            begin(client, entry("w", 1 << 20))
            offer(client, os.urandom(8))
            send(client, 0, bytes(1000))
            assert load(other, os.urandom(8)) == (OK, b"")
            assert memory_used(daemon) == (1 << 20) + 8
        eventually(lambda: memory_used(daemon) == 0)


def test_a_damaged_entry_of_the_store_is_asked_for_at_the_commit(tmp_path):
    blob = os.urandom(200_000)
    daemon = Daemon("--device", "cpu:0", "--state-dir", tmp_path)
    with daemon, Client(daemon.endpoint).hello() as client:
        load(client, blob, target=2)
        [path] = [p for p in tmp_path.rglob("*") if p.is_file() and blob in p.read_bytes()]
        path.chmod(0o600)
        path.write_bytes(path.read_bytes().replace(blob, blob[:-1] + bytes([blob[-1] ^ 1])))
        begin(client, entry("w", len(blob)))
        assert offer(client, blob) == (OK, b"\0")
        assert ask(client, COMMIT) == (OK, b"\1")
        send(client, 0, blob)
        assert ask(client, COMMIT) == (OK, b"")
        assert weight(client, len(blob)) == blob


def test_a_stack_is_checked_and_may_be_cut_short(daemon, client):
    a, b, wide = os.urandom(8), os.urandom(8), os.urandom(9)
    begin(client, entry("a"), entry("b"), entry("wide", 9))
    offer(client, a, b, wide)
    for index, blob in enumerate((a, b, wide)):
        send(client, index, blob)
    assert ask(client, COMMIT) == (OK, b"")

    client.batch(pack(stack(2, 1, 0, 1), stack(3, 0, 3), stack(4, 0, more=b"\0"), stack(5, 0, 2)))
    assert client.read(2, 24) == b + a + b
    assert [client.read(target, 1)[0] for target in (3, 4, 5)] == [RANGE, RANGE, SHAPE]
    client.batch(pack(stack(6, *[0] * 4000)))
