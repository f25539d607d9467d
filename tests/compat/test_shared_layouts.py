"""A daemon either serves a released layout of shared memory as it was, or refuses it, so that the
client goes on over ZeroMQ. Each layout that is released gets a client here, which never changes."""

import mmap
import os
import socket
import struct

import pytest
import wire
from harness import PATIENCE, Daemon, eventually

FILL_AND_READ = wire.pack(
    wire.create(1, wire.F32, 2),
    [wire.FILL, 1, [], [2.0]],
    [wire.WRITE, 1, [], [4, 4]],
    [wire.READ, 0, [1], [7, 0, 8]],
)
WRITTEN, READ_BACK = struct.pack("<f", 3), struct.pack("<2f", 2, 3)


@pytest.fixture
def claim(folder):
    """Gives a client, and the descriptors that it was granted for a layout."""
    with (
        Daemon("--device", "cpu:0", "--threads", 1, listen=[f"ipc://{folder}/devd"]) as daemon,
        wire.Client(daemon.endpoint) as client,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control,
    ):

        def of(layout):
            token = client.hello().token
            control.settimeout(PATIENCE)
            control.connect(f"{folder}/devd.shm")
            control.send(bytes([layout]) + token[:8])
            grant, descriptors, _, _ = socket.recv_fds(control, 64, 8)
            assert grant == (token[8:] if descriptors else b"")
            return client, descriptors

        yield of


def over_zeromq(client):
    client.hello().batch(FILL_AND_READ, WRITTEN)
    return client.replies()[1]


def padded(data):
    return data + bytes(-len(data) % 64)


def over_layout_1(memory_file, bell):
    out, back, ring = 64 << 10, (64 << 10) + (2 << 20), 2 << 20
    with mmap.mmap(memory_file, 0) as memory, socket.socket(fileno=bell) as ringer:
        os.close(memory_file)
        assert len(memory) == back + ring
        sizes = struct.pack("=Q", len(FILL_AND_READ) << 32 | len(WRITTEN))
        record = padded(sizes + FILL_AND_READ) + padded(WRITTEN)
        struct.pack_into("=Q", memory, 512, len(record))
        eventually(lambda: struct.unpack_from("=I", memory, 520) == (0,))
        memory[out : out + len(record)] = record
        struct.pack_into("=Q", memory, 0, len(record))
        ringer.send(b"\0")
        eventually(lambda: struct.unpack_from("=Q", memory, 640) != (0,))
        eventually(lambda: struct.unpack_from("=Q", memory, 640 + 128) == (len(record),))
        body, bulk = divmod(struct.unpack_from("=Q", memory, back)[0], 1 << 32)
        assert wire.msgpack.unpackb(memory[back + 8 : back + 8 + body])[:3] == [7, 0, 8]
        start = back + len(padded(bytes(8 + body)))
        return memory[start : start + bulk]


def test_layout_1_is_served_as_released_or_refused(claim):
    client, descriptors = claim(1)
    assert (over_layout_1(*descriptors) if descriptors else over_zeromq(client)) == READ_BACK


def test_a_client_of_an_unknown_layout_goes_on_over_zeromq(claim):
    client, descriptors = claim(255)
    assert descriptors == [] and over_zeromq(client) == READ_BACK
