"""What devd does when a device's worker fails."""

import os
import signal
import struct
import time
from contextlib import nullcontext

import pytest
import wire
from faults import device, faulty_daemon
from harness import eventually, is_running

DEVICE_LOST = 14
DOOMED = "fill f32:13"


def session(daemon, name):
    client = wire.Client(daemon.endpoint)
    envelope, _ = client.request(wire.HELLO, {"protocol": 1, "device": name})
    assert envelope[0] == wire.ANSWER
    client.token = envelope[1]
    return client


def fill(count):
    return wire.create(count, wire.F32, count), [wire.FILL, count, [], [2.0]]


def works(client):
    status, _ = client.run(*fill(3))
    return status == wire.OK and client.read(3, 12) == struct.pack("<3f", 2, 2, 2)


def ready_again(daemon, restarts):
    def state():
        found = device(daemon)
        return found["state"] == "ready" and found["restarts"] >= restarts and found

    return eventually(state)


@pytest.mark.parametrize(
    "fault, reason",
    [
        ("segv", "killed by signal 11 (Segmentation fault) during fill"),
        ("fatal", "an uncorrectable ECC error"),
        ("hang", "passed devd's --op-timeout of 2 s during fill"),
        ("block", "passed devd's --op-timeout of 2 s during fill"),
    ],
)
def test_a_failed_worker_is_replaced_and_only_its_sessions_notice(fault, reason):
    with faulty_daemon(f"{fault}={DOOMED}", args=("--op-timeout", 2)) as daemon:
        before, neighbour_before = device(daemon), device(daemon, "cpu:0")
        assert (before["state"], before["restarts"], before["last_fault"]) == ("ready", 0, "")
        with (
            session(daemon, "faulty:0") as waiting,
            session(daemon, "faulty:0") as idle,
            session(daemon, "cpu:0") as neighbour,
        ):
            assert works(idle) and works(neighbour)
            waiting.batch(wire.pack(*fill(13), [wire.WAIT, 0, [], [1]]))
            for client in (waiting, idle):
                status, message = client.error()
                assert status == DEVICE_LOST and "faulty:0" in message and reason in message
            after = ready_again(daemon, 1)
            assert neighbour.read(3, 12) == struct.pack("<3f", 2, 2, 2)

        assert after["restarts"] == 1 and reason in after["last_fault"]
        assert after["memory_used"] == 0 and not is_running(before["worker_pid"])
        assert reason in daemon.devctl("info").stdout and reason in daemon.log()
        assert device(daemon, "cpu:0")["worker_pid"] == neighbour_before["worker_pid"]
        with session(daemon, "faulty:0") as fresh:
            assert works(fresh)


def test_the_library_passes_the_reason_on():
    with faulty_daemon("fatal=matmul *") as daemon:
        result = daemon.devctl("bench", "matmul", "--m", 8, "--n", 8, "--k", 8)
    assert result.returncode == 1
    assert "device lost: faulty:0: an uncorrectable ECC error" in result.stderr


def test_an_idle_session_does_not_meet_the_op_time_limit():
    with faulty_daemon(args=("--op-timeout", 2)) as daemon, session(daemon, "faulty:0") as client:
        assert works(client)
        time.sleep(2.5)
        assert client.read(3, 4) == struct.pack("<f", 2) and device(daemon)["restarts"] == 0


@pytest.mark.parametrize("waiter", ["command", "new session"])
def test_a_worker_that_freezes_between_ops_is_replaced_once_work_waits(waiter):
    with faulty_daemon(args=("--op-timeout", 1)) as daemon, session(daemon, "faulty:0") as client:
        assert works(client)
        worker = device(daemon)["worker_pid"]
        time.sleep(0.1)  # so that it is asleep, and no longer spins
        os.kill(worker, signal.SIGSTOP)
        with session(daemon, "faulty:0") if waiter == "new session" else nullcontext(client) as own:
            own.batch(wire.pack(*fill(3)))
            status, message = own.error()
        assert status == DEVICE_LOST and "--op-timeout of 1 s" in message
        assert ready_again(daemon, 1) and not is_running(worker)


@pytest.mark.parametrize("fault, reason", [("segv", "during its start"), ("fatal", "off the bus")])
def test_a_worker_that_keeps_dying_at_its_start_is_tried_ever_more_slowly(tmp_path, fault, reason):
    off = tmp_path / "off"
    off.touch()
    with faulty_daemon(f"{fault}=start", off=off) as daemon:
        off.unlink()
        start = time.monotonic()
        os.kill(device(daemon)["worker_pid"], signal.SIGKILL)
        eventually(lambda: device(daemon)["restarts"] >= 6)
        # A slow host only adds to this: the waits are 0, 50, 100, 200, 400 and 800 ms.
        assert time.monotonic() - start >= 1.5
        found = device(daemon)
        assert found["state"] == "restarting" and reason in found["last_fault"]

        refused = daemon.devctl("bench", "latency")
        assert refused.returncode == 1 and "restarting" in refused.stderr
        assert reason in refused.stderr
        with session(daemon, "cpu:0") as neighbour:
            assert works(neighbour)

        off.touch()
        ready_again(daemon, 6)
        with session(daemon, "faulty:0") as fresh:
            assert works(fresh)


def test_no_worker_outlives_a_killed_front_even_if_it_is_stuck(tmp_path):
    stuck = tmp_path / "stuck"
    with faulty_daemon(f"once-block={DOOMED}", off=stuck) as daemon:
        workers = [each["worker_pid"] for each in daemon.info()["devices"]]
        client = session(daemon, "faulty:0")
        client.batch(wire.pack(*fill(13)))
        eventually(stuck.exists)
        assert len(workers) == 2 and all(map(is_running, workers))
        assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL
        client.socket.close()
        eventually(lambda: not any(map(is_running, workers)))
