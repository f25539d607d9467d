"""The daemon where its libraries and Kubernetes behave in ways that are easy to overlook."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import pytest
import yaml
from harness import DEVD, PATIENCE, ROOT, Daemon, eventually, run
from test_monitoring import METRICS, address_of, get

MOST_CONNECTIONS, MOST_OF_A_HOST = 24, 8  # of the metrics port
NO_ALGORITHMS = """openssl_conf = init
[init]
alg_section = algorithms
[algorithms]
default_properties = provider=absent
"""
NO_RANDOM_KEYS = """openssl_conf = init
[init]
random = random
[random]
random = absent
"""


def watched_sockets(pid):
    """The inodes of all that the process's epoll descriptors watch."""
    inodes = set()
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            words = path.read_text().split()
            inodes |= {int(word[4:], 16) for word in words if word.startswith("ino:") and word[4:]}
    return inodes


def listener_inode(port):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    [inode] = [row[9] for row in rows if row[1] == f"0100007F:{port:04X}" and row[3] == "0A"]
    return int(inode)


def open_sockets(pid):
    names = []
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(path))
    return sum(name.startswith("socket:") for name in names)


def process_state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def test_the_metrics_port_listens_again_as_soon_as_it_has_room():
    with Daemon("--device", "cpu:0", *METRICS) as daemon, contextlib.ExitStack() as held:
        pid, (host, port) = daemon.process.pid, address_of(daemon).split(":")
        listener, idle = listener_inode(int(port)), open_sockets(pid)
        for i in range(MOST_CONNECTIONS):
            source = (f"127.0.0.{2 + i // MOST_OF_A_HOST}", 0)
            last = held.enter_context(socket.create_connection((host, port), PATIENCE, source))
        eventually(lambda: open_sockets(pid) == idle + MOST_CONNECTIONS)
        last.sendall(b"G")  # for one more run, which finds the port full
        eventually(lambda: listener not in watched_sockets(pid))

        # All close within one run. The daemon then sleeps, and must be watching the listener.
        daemon.process.send_signal(signal.SIGSTOP)
        eventually(lambda: process_state(pid) == "T")
        held.close()
        daemon.process.send_signal(signal.SIGCONT)
        eventually(lambda: open_sockets(pid) == idle and process_state(pid) == "S")
        assert listener in watched_sockets(pid)
        assert get(address_of(daemon), "/healthz")[0] == 200


@pytest.fixture
def openssl_conf(tmp_path):
    if "libcrypto.so.3" not in run("readelf", "--dynamic", DEVD).stdout:
        pytest.skip("only a shared OpenSSL 3 takes its algorithms from the configuration")
    return tmp_path / "openssl.cnf"


@pytest.mark.parametrize("check_only", [[], ["--check-config"]])
@pytest.mark.parametrize(
    ("text", "lack"),
    [(NO_ALGORITHMS, "compute SHA-256"), (NO_RANDOM_KEYS, "make a random key")],
    ids=["no algorithms", "no random keys"],
)
def test_an_openssl_that_lacks_an_algorithm_fails_the_start(openssl_conf, text, lack, check_only):
    openssl_conf.write_text(text)
    options = ("--listen", "127.0.0.1:0", "--state-dir", openssl_conf.parent / "state")
    result = run(DEVD, *options, *check_only, env={"OPENSSL_CONF": str(openssl_conf)})
    assert (result.returncode, result.stdout) == (1, "")
    assert f"OpenSSL cannot {lack} (error:" in result.stderr and str(openssl_conf) in result.stderr


def test_a_new_worker_is_never_ready_without_its_algorithms(openssl_conf):
    openssl_conf.write_text("")
    with Daemon("--device", "cpu:0", env={"OPENSSL_CONF": str(openssl_conf)}) as daemon:
        openssl_conf.write_text(NO_ALGORITHMS)
        os.kill(daemon.info()["devices"][0]["worker_pid"], signal.SIGKILL)
        eventually(lambda: "OpenSSL cannot compute SHA-256" in daemon.log())
        assert daemon.info()["devices"][0]["state"] != "ready"


@pytest.mark.parametrize("vendor", ["hygon", "ascend"])
def test_a_pod_keeps_its_modules_and_has_no_limit_that_kills_every_worker(vendor):
    text = (ROOT / "deploy" / "kubernetes" / f"{vendor}.yaml").read_text()
    pod = yaml.safe_load(text)["spec"]["template"]["spec"]
    [devd], [init] = pod["containers"], pod["initContainers"]
    [state] = [mount for mount in devd["volumeMounts"] if mount["mountPath"] == "/var/lib/devd"]
    [volume] = [volume for volume in pod["volumes"] if volume["name"] == state["name"]]
    assert "hostPath" in volume and state in init["volumeMounts"]
    assert f"--owner={pod['securityContext']['runAsUser']}" in init["command"]
    assert "memory" in devd["resources"]["requests"].keys() - devd["resources"]["limits"].keys()
