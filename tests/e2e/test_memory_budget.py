"""A daemon's CPU devices share the host's memory. No tensor is touched, so none takes any."""

import os
import signal

import pytest
from harness import Daemon, eventually
from wire import FREE, HELLO, NO_MEMORY, OK, UINT8, Client, create


def session_on(daemon, device):
    client = Client(daemon.endpoint)
    envelope, _ = client.request(HELLO, {"protocol": 1, "device": device})
    client.token = envelope[1]
    return client


def memory(daemon):
    return [(each["memory_used"], each["memory_total"]) for each in daemon.info()["devices"]]


def test_two_devices_share_one_budget_and_a_dead_worker_returns_its_part():
    with (
        Daemon("--device", "cpu:0", "--device", "cpu:1", "--threads", 1) as daemon,
        session_on(daemon, "cpu:0") as first,
        session_on(daemon, "cpu:1") as second,
    ):
        total = memory(daemon)[0][1]
        most = total // 4 * 3
        status, message = first.run(create(1, UINT8, most), create(2, UINT8, total - most))
        if "kernel refuses" in message:
            pytest.skip("this host does not overcommit memory")
        assert status == OK and memory(daemon) == [(total, total), (0, 0)]
        assert first.run([FREE, 2])[0] == OK

        status, message = second.run(create(1, UINT8, total - most + 1))
        assert status == NO_MEMORY and "other CPU devices hold" in message
        assert second.run(create(2, UINT8, total - most))[0] == OK
        assert memory(daemon) == [(most, most), (total - most, total - most)]

        os.kill(daemon.info()["devices"][0]["worker_pid"], signal.SIGKILL)
        eventually(lambda: memory(daemon) == [(0, most), (total - most, total)])
        assert second.run(create(3, UINT8, most))[0] == OK
