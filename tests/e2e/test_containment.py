"""Clients that go wrong in the ways that libzmq does not bound harm only themselves."""

import contextlib
import re
import socket
from pathlib import Path

import msgpack
import pytest
import wire
from harness import DEVD, PATIENCE, Daemon, eventually
from keys import Client, Key, KeyedDaemon

CPU = ("--device", "cpu:0", "--threads", 1)
MIB = 1 << 20
both_transports = pytest.mark.parametrize("transport", ["tcp", "ipc"])


def listen(transport, folder):
    return [f"ipc://{folder}/s" if transport == "ipc" else "127.0.0.1:0"]


def connect(daemon):
    scheme, place = daemon.endpoint.split("://")
    peer = socket.socket(socket.AF_UNIX if scheme == "ipc" else socket.AF_INET)
    peer.connect(place if scheme == "ipc" else ("127.0.0.1", int(place.split(":")[1])))
    peer.settimeout(PATIENCE)
    return peer


def greeting(daemon, routing_id=b""):
    peer = connect(daemon)
    ready = b"\5READY\x0bSocket-Type\0\0\0\6DEALER"
    ready += b"\x08Identity" + len(routing_id).to_bytes(4, "big") + routing_id
    peer.sendall(
        b"\xff\0\0\0\0\0\0\0\1\x7f\3\0NULL".ljust(64, b"\0") + bytes([4, len(ready)]) + ready
    )
    return peer


def having_heard(peer, word):
    heard = b""
    while word not in heard:
        heard += peer.recv(256)
    return peer


def admitted(daemon):
    """A connection that has made its ZMTP handshake, and can now send any frames."""
    return having_heard(greeting(daemon), b"ROUTER")


def frame(body, more=False):
    return bytes([2 | more]) + len(body).to_bytes(8, "big") + body


def sent_until_cut_off(peer, chunk, most):
    for count in range(most // len(chunk)):
        try:
            peer.sendall(chunk)
        except ConnectionError:
            return count * len(chunk)
    pytest.fail(f"the daemon took {most} bytes")


def resident(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024


@both_transports
def test_a_crowd_past_the_descriptor_limit_keeps_nobody_out(transport, folder):
    with (
        Daemon(
            "--nofile=256", DEVD, *CPU, program="prlimit", listen=listen(transport, folder)
        ) as daemon,
        wire.Client(daemon.endpoint) as regular,
        contextlib.ExitStack() as crowd,
    ):
        regular.hello()
        for index in range(600):
            crowd.enter_context(connect(daemon)).recv(1)
            if index % 10 == 0:
                assert regular.run()[0] == wire.OK
        with wire.Client(daemon.endpoint) as newcomer:
            assert newcomer.hello().run()[0] == wire.OK
        assert 0 < daemon.log().count("limit of open files") <= 10


def test_a_client_past_the_limit_of_connections_is_told_so():
    with Daemon(*CPU, "--insecure", "--max-connections", 1) as daemon:
        with Client(daemon.endpoint) as first:
            first.hello()
            assert "all the 1 connections that --max-connections" in daemon.devctl("ping").stderr
            assert first.run()[0] == wire.OK
        eventually(lambda: daemon.devctl("ping").returncode == 0)


@both_transports
@pytest.mark.parametrize(
    "chunk", [frame(bytes(1 << 16), True), b"\1\0" * 4096], ids=["big", "empty"]
)
def test_an_endless_message_is_cut_off(transport, folder, chunk):
    with (
        Daemon(*CPU, listen=listen(transport, folder)) as daemon,
        wire.Client(daemon.endpoint) as regular,
        admitted(daemon) as peer,
    ):
        regular.hello()
        sent_until_cut_off(peer, chunk, (1024 if len(chunk) > 1 << 16 else 32) * MIB)
        eventually(lambda: "passed 1 MiB without ending" in daemon.log())
        assert regular.run()[0] == wire.OK


@both_transports
def test_a_backlog_of_whole_messages_is_not_taken_for_an_endless_one(transport, folder):
    with Daemon(*CPU, listen=listen(transport, folder)) as daemon, admitted(daemon) as peer:
        bye = frame(msgpack.packb([wire.BYE, b"", 0, 0]), True) + frame(b"", True)
        for _ in range(400):
            peer.sendall(bye + frame(bytes(MIB // 4)))
        peer.sendall(frame(msgpack.packb([wire.PING, b"", 1, 0])))
        assert peer.recv(1) and "cut off" not in daemon.log()


@both_transports
def test_a_client_that_only_asks_is_cut_off(transport, folder):
    with Daemon(*CPU, listen=listen(transport, folder)) as daemon, admitted(daemon) as peer:
        sent_until_cut_off(peer, frame(msgpack.packb([wire.INFO, b"", 1, 0])) * 100, 64 * MIB)
        eventually(lambda: "reads no answers" in daemon.log())
        assert daemon.devctl("ping").returncode == 0


def test_an_oversize_frame_costs_its_connection_and_no_memory(daemon):
    before = resident(daemon)
    with admitted(daemon) as peer:
        peer.sendall(b"\2" + (1 << 30).to_bytes(8, "big"))
        sent_until_cut_off(peer, bytes(MIB), 64 * MIB)
    assert daemon.devctl("ping").returncode == 0 and resident(daemon) < before + 16 * MIB


def descriptors(daemon):
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


def strand(daemon, count):
    """Replaces that many connections, each of which then sends a message and ends. The first
    sends more instead, and is returned."""

    def pinged():
        peer = having_heard(greeting(daemon, b"t" * 16), b"ROUTER")
        peer.sendall(ping)
        return having_heard(peer, msgpack.packb([wire.ANSWER, b"", 99, 0]))

    ping = frame(msgpack.packb([wire.PING, b"", 99, 0]))
    peers = [pinged() for _ in range(count + 1)]
    peers[0].sendall(ping * 1000)
    for peer in peers[1:]:
        peer.sendall(ping)
        peer.close()
    return peers[0]


@both_transports
def test_replaced_connections_are_freed_once_nobody_would_notice(transport, folder):
    with Daemon(*CPU, listen=listen(transport, folder)) as daemon:
        before = descriptors(daemon)
        for times in (1, 2):
            with strand(daemon, 3):
                eventually(lambda n=times: daemon.log().count("dead connections; 0 others") == n)
                eventually(lambda: descriptors(daemon) <= before)
        assert daemon.devctl("ping").returncode == 0


def test_many_replaced_connections_are_freed_and_a_session_goes_on():
    with Daemon(*CPU) as daemon, wire.Client(daemon.endpoint) as client:
        assert client.hello().run(wire.create(1, wire.F32, 1))[0] == wire.OK
        before = descriptors(daemon)
        strand(daemon, 60).close()
        eventually(lambda: descriptors(daemon) <= before)
        assert "dead connections" in daemon.log()
        eventually(lambda: (client.send(wire.PING), client.socket.poll(200))[1])
        assert client.read(1, 4) == bytes(4)


def test_keys_are_still_wanted_after_replaced_connections_are_freed(folder):
    key, places = Key(folder, "alice"), listen("tcp", folder) + listen("ipc", folder)
    with KeyedDaemon(folder, f"{key.public} alice", listen=places) as daemon:
        tcp, daemon.endpoint = daemon.endpoints
        strand(daemon, 3).close()
        eventually(lambda: "dead connections" in daemon.log())
        assert daemon.devctl("ping").returncode == 0
        daemon.endpoint = tcp
        assert daemon.devctl_as(key, "ping").returncode == 0
        assert "wants a key" in daemon.devctl("ping").stderr
