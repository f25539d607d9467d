"""devd as an operator meets it: listening, stopping, and bad usage."""

import os
import re
import signal
import socket
from pathlib import Path

import pytest
from harness import BUILD, DEVD, Daemon, run

CPU = ("--device", "cpu:0")


def multiplies(endpoint):
    result = run(BUILD / "examples" / "example_matmul", env={"DEVD_ENDPOINT": endpoint})
    return (result.returncode, result.stdout) == (0, "58 64\n139 154\n")


def refusal(*args, status=1, env=None):
    result = run(DEVD, *args, env=env)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_it_serves_each_endpoint_and_stops_cleanly(folder, how):
    listen = [f"ipc://{folder}/a b.sock", "localhost:0", f"ipc://@{folder.name}"]
    with Daemon(*CPU, listen=listen) as daemon:
        assert daemon.endpoints[0] == listen[0] and daemon.endpoints[2] == listen[2]
        assert re.fullmatch(r"tcp://127\.0\.0\.1:[1-9]\d*", daemon.endpoints[1])
        assert all(multiplies(endpoint) for endpoint in daemon.endpoints)
        worker = daemon.info()["devices"][0]["worker_pid"]
        assert worker != daemon.process.pid
        assert daemon.stop(how) == 0
    assert not Path(f"/proc/{worker}").exists() and not list(folder.iterdir())


def test_it_serves_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6 loopback")
    with Daemon(*CPU, listen=["[::1]:0"]) as daemon:
        assert daemon.endpoint.startswith("tcp://[::1]:") and multiplies(daemon.endpoint)


def test_each_device_has_a_worker_of_its_own():
    with Daemon(
        "--device", "cpu:1", "--device", "cpu", "--device=cpu:1", "--threads", "3"
    ) as daemon:
        devices = daemon.info()["devices"]
        assert [(one["name"], one["threads"]) for one in devices] == [("cpu:1", 3), ("cpu:0", 3)]
        assert devices[0]["worker_pid"] != devices[1]["worker_pid"]


def test_an_address_in_use_is_left_to_its_owner(folder):
    with Daemon(*CPU, listen=["127.0.0.1:0", f"ipc://{folder}/sock"]) as daemon:
        for endpoint in daemon.endpoints:
            message = refusal(*CPU, "--listen", f"ipc://{folder}/other", "--listen", endpoint)
            assert f"cannot listen on {endpoint}: the address is already in use" in message
            assert multiplies(endpoint) and not (folder / "other").exists()


def test_only_a_stale_socket_is_replaced(folder):
    (folder / "notes").write_text("precious")
    assert "not a socket" in refusal(*CPU, "--listen", f"ipc://{folder}/notes")
    assert (folder / "notes").read_text() == "precious"
    assert "its folder does not exist" in refusal(*CPU, "--listen", f"ipc://{folder}/absent/sock")

    with Daemon(*CPU, listen=[f"ipc://{folder}/sock"]) as killed:
        killed.stop(signal.SIGKILL)
    assert (folder / "sock").is_socket()
    with Daemon(*CPU, listen=killed.endpoints) as daemon:
        assert multiplies(daemon.endpoint)


@pytest.mark.parametrize("endpoint", ["tcp://*:0", "0.0.0.0:0", "[::]:0"])
def test_beyond_loopback_needs_insecure(endpoint):
    assert "add --insecure" in refusal(*CPU, "--listen", endpoint)


def test_insecure_listens_beyond_loopback():
    """In a network namespace of its own, where nobody can reach it."""
    if run("unshare", "--net", "true").returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    with Daemon("--net", DEVD, *CPU, "--insecure", listen=["*:0"], program="unshare") as daemon:
        assert daemon.endpoint.startswith("tcp://0.0.0.0:")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--frobnicate"], "--frobnicate is not an option"),
        (["--insec"], "--insec is not an option; did you mean --insecure?"),
        (["--insecure=no"], "the option takes none"),
        (["--threads"], "--threads needs a value"),
        (["--threads", "0"], "from 1 to 1024"),
        (["--session-memory", "lots"], "such as 4096, 256M or 2GiB"),
        (["--device", "tpu:0"], '"tpu" is no kind of device'),
        (["--device", "cpu:x"], 'a device\'s number is "x"'),
        (["--listen", "udp://x\n"], '"udp://x?" is no endpoint'),
        (["cpu"], 'not "cpu"'),
    ],
)
def test_bad_usage_exits_2(args, message):
    assert message in refusal(*args, status=2)


def test_a_device_that_cannot_start_is_the_reason_for_exit_1():
    message = refusal(*CPU, "--listen", "127.0.0.1:0", env={"DEVD_CPU_ISA": "mmx"})
    assert "cannot start cpu:0" in message and "portable" in message


def test_the_thread_count_follows_the_affinity():
    one_cpu = str(min(os.sched_getaffinity(0)))
    with Daemon("--cpu-list", one_cpu, DEVD, *CPU, program="taskset") as daemon:
        assert daemon.info()["devices"][0]["threads"] == 1
