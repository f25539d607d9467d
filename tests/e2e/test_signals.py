"""Stopping in good order, and what a service manager is told."""

import os
import signal
import socket
import struct

import pytest
import wire
from faults import faulty_daemon
from harness import PATIENCE, Daemon, eventually
from keys import Client


def start_hanging(daemon, client):
    client.hello().batch(wire.pack(wire.create(1, wire.F32, 13), [wire.FILL, 1, [], [2.0]]))
    eventually(lambda: daemon.info()["devices"][0]["memory_used"])


def ask_to_stop(daemon):
    daemon.process.terminate()
    eventually(lambda: "another signal stops at once" in daemon.log())


def test_work_that_was_running_gives_its_result():
    size = 1024
    with (
        Daemon("--device", "cpu:0", "--threads", 1, "--drain", PATIENCE) as daemon,
        Client(daemon.endpoint) as client,
    ):
        worker = daemon.info()["devices"][0]["worker_pid"]
        tensors = [wire.create(handle, wire.F32, size, size) for handle in (1, 2)]
        assert client.hello().run(*tensors, [wire.FILL, 1, [], [1.0]])[0] == wire.OK
        matmuls = [[wire.MATMUL, 2, [1, 1], []]] * 8
        client.batch(wire.pack(wire.create(3, wire.F32, 1 << 20), *matmuls))
        eventually(lambda: client.ask(wire.INFO)["devices"][0]["memory_used"] >= 12 << 20)
        os.kill(worker, signal.SIGSTOP)  # so that the work outlasts the signal on any machine
        ask_to_stop(daemon)
        with Client(daemon.endpoint) as late:
            assert "told to stop" in late.ask(wire.HELLO, {"protocol": 1})["message"]
        client.batch(wire.pack([wire.READ, 0, [2], [2, 0, 4]]))
        os.kill(worker, signal.SIGCONT)
        assert client.replies()[1] == struct.pack("<f", size)
        assert client.error() == (wire.SESSION_LOST, "session lost: the daemon was told to stop")
        assert daemon.process.wait(PATIENCE) == 0 and "--drain is up" not in daemon.log()


@pytest.mark.parametrize("ended_by", ["time", "signal"])
def test_work_that_never_ends_does_not_hold_the_daemon(ended_by):
    args = ("--drain", 0.2 if ended_by == "time" else 10 * PATIENCE)
    with faulty_daemon("hang=fill f32:13", args=args) as daemon, Client(daemon.endpoint) as client:
        start_hanging(daemon, client)
        ask_to_stop(daemon)
        if ended_by == "signal":
            assert client.ask(wire.INFO)["stopping"]
            daemon.process.send_signal(signal.SIGINT)
        assert client.error()[0] == wire.SESSION_LOST and daemon.process.wait(PATIENCE) == 0
        assert ("--drain is up" in daemon.log()) == (ended_by == "time")


@pytest.mark.parametrize("abstract", [False, True])
def test_the_service_manager_is_told_each_state(folder, abstract):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * abstract + f"{folder}/notify")
        manager.settimeout(PATIENCE)
        env = {"NOTIFY_SOCKET": "@" * abstract + f"{folder}/notify"}
        with Daemon("--device", "cpu:0", env=env) as daemon:
            assert manager.recv(99) == b"READY=1"
            daemon.process.send_signal(signal.SIGHUP)
            assert manager.recv(99).startswith(b"RELOADING=1\nMONOTONIC_USEC=")
            assert manager.recv(99) == b"READY=1"
        assert manager.recv(99) == b"STOPPING=1"
