"""A client that is given several endpoints, or a name with several addresses."""

import socket
import sys

import pytest
from etc import with_files
from harness import DEVCTL, Daemon, devctl, json_lines, run
from keys import Key, KeyedDaemon

CPU = ("--device", "cpu:0", "--threads", 1)


def reached(endpoints, *args, launcher=()):
    """As the library takes them, from its variable."""
    command = (*launcher, DEVCTL, "ping", "--count", 1, "--json", *args)
    return json_lines(run(*command, env={"DEVD_ENDPOINT": endpoints}))[0]["endpoint"]


@pytest.fixture
def closed():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"tcp://127.0.0.1:{listener.getsockname()[1]}"


def test_clients_spread_over_the_healthy(daemon, closed):
    with Daemon(*CPU) as other:
        endpoints = f"{closed}, {daemon.endpoint},{other.endpoint}"
        assert {reached(endpoints) for _ in range(30)} == {daemon.endpoint, other.endpoint}


def test_a_silent_endpoint_does_not_take_the_whole_deadline(daemon, silent):
    assert reached(",".join([silent] * 5 + [daemon.endpoint])) == daemon.endpoint


def test_the_error_gives_each_ones_cause(closed, silent):
    said = devctl("ping", "--timeout", 1, env={"DEVD_ENDPOINT": f"{closed},{silent}"}).stderr
    assert "none of 2 addresses" in said
    assert f"nothing is listening at {closed}" in said and f"something listens at {silent}" in said


def test_each_endpoint_can_have_a_key_of_its_own(tmp_path, closed):
    alice = Key(tmp_path, "alice")
    with KeyedDaemon(tmp_path, alice.public) as keyed:
        keys = ("--key", alice.path, f"--server-key={alice.public},{keyed.key.pub}")
        assert reached(f"{closed},{keyed.endpoint}", *keys) == keyed.endpoint
        both = {
            "DEVD_ENDPOINT": f"{closed},{keyed.endpoint}",
            "DEVD_SERVER_KEY": keys[2].partition("=")[2],
        }
        assert keyed.devctl("ping", *keys[:2], env=both).returncode == 0
        assert devctl("doctor", "-d", "cpu", *keys[:2], env=both).returncode == 0
        assert "2 server keys for 1 endpoints" in keyed.devctl("ping", *keys).stderr


def test_a_path_may_hold_a_comma(folder, closed):
    with Daemon(*CPU, listen=[f"ipc://{folder}/a,b"]) as daemon:
        assert reached(f"{daemon.endpoint},{closed}") == reached(daemon.endpoint) == daemon.endpoint


def test_a_name_with_several_addresses_leads_to_the_one_that_answers(tmp_path):
    hosts = "".join(f"127.0.0.{last} nodes\n" for last in range(2, 14))
    launcher = with_files(tmp_path, hosts=hosts, host_conf="multi on\n")
    with Daemon(*CPU, listen=["127.0.0.13:0"]) as daemon:
        port = daemon.endpoint.rpartition(":")[2]
        assert reached(f"nodes:{port}", launcher=launcher) == daemon.endpoint


def test_localhost_needs_no_hosts_file(tmp_path):
    launcher = with_files(tmp_path, hosts="", nsswitch_conf="hosts: files\n")
    with Daemon(*CPU) as daemon:
        port = daemon.endpoint.rpartition(":")[2]
        assert reached(f"localhost:{port}", launcher=launcher).endswith(f":{port}")


def test_a_name_server_that_never_answers_does_not_outlast_the_deadline(tmp_path):
    resolver = "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n"
    launcher = with_files(tmp_path, "--net", resolv_conf=resolver, nsswitch_conf="hosts: dns\n")
    deaf_server = (
        "import fcntl, socket, struct, subprocess, sys\n"
        "server = socket.socket(type=socket.SOCK_DGRAM)\n"
        "fcntl.ioctl(server, 0x8914, struct.pack('16sH22x', b'lo', 1))  # brings loopback up\n"
        "server.bind(('127.0.0.1', 53))\n"
        "subprocess.run(sys.argv[1:])"
    )
    ping = (DEVCTL, "ping", "-e", "node7.test", "--timeout", 0.3)
    said = run(*launcher, sys.executable, "-c", deaf_server, *ping).stderr
    assert "cannot reach tcp://node7.test:7717: the look-up of its name timed out" in said
