"""A copy between devices that loses one of its ends midway."""

import contextlib
import os
import signal

import pytest
from harness import Daemon, eventually
from wire import BYE, FILL, HELLO, OK, UINT8, Client, create

EXPORT, IMPORT, IMPORT_MORE = 56, 58, 60
CANCELLED = 20
SIZE = 80 << 20  # more than one part of an import, and than a channel holds beyond that


@contextlib.contextmanager
def session_with_tensor(daemon, device, value):
    with Client(daemon.endpoint) as client:
        client.token = client.request(HELLO, {"protocol": 1, "device": device})[0][1]
        assert client.run(create(1, UINT8, SIZE), [FILL, 1, [], [value]]) == (OK, "")
        yield client


def devices(daemon):
    return daemon.info()["devices"]


def descriptors(daemon):
    pids = [daemon.process.pid, *(device["worker_pid"] for device in devices(daemon))]
    return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)


@pytest.mark.parametrize("lost", ["session", "worker"])
@pytest.mark.parametrize("end", [0, 1], ids=["exporter", "importer"])
def test_the_other_end_goes_on_and_nothing_is_left(end, lost):
    with Daemon("--device", "cpu:0", "--device", "cpu:1", "--threads", 1) as daemon:
        before = descriptors(daemon)
        with (
            session_with_tensor(daemon, "cpu:0", 7) as source,
            session_with_tensor(daemon, "cpu:1", 1) as target,
        ):
            ticket = source.ask([EXPORT, 0, [1], [3]])[2]
            assert target.ask([IMPORT, 1, [], [3], ticket])[0] == OK
            if lost == "worker":
                os.kill(devices(daemon)[end]["worker_pid"], signal.SIGKILL)
            else:
                (source, target)[end].send(BYE)
            eventually(lambda: devices(daemon)[end]["memory_used"] == 0)
            if end == 0:
                assert target.ask([IMPORT_MORE, 0, [], [4]])[0] == CANCELLED
                assert target.read(1, 1)[0] == CANCELLED
            else:
                assert source.read(1, 1) == b"\7"
        eventually(
            lambda: all((d["state"], d["memory_used"]) == ("ready", 0) for d in devices(daemon))
        )
        eventually(lambda: descriptors(daemon) <= before)
