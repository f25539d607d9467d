"""Partitions and loss between two hosts. check_faults.py has the cases that take a minute."""

import re
import shlex
import signal
import time

import pytest
from harness import PATIENCE, ROOT, eventually, is_running, run
from network import PATH, Network

TASKS = ("ops", "graph", "reads", "cancel", "upload", "copy", "load", "move", "publish", "attach")
BIG = 12 << 20  # more than the window


@pytest.fixture
def network():
    with Network() as made:
        yield made


def test_every_kind_of_work_is_right_across_a_lossy_link(network):
    with network.daemon(), network.client() as client:
        network.lose("numgen random mod 100 < 2")
        for order in (*TASKS, "send 1000000"):
            assert client.do(order) == "ok", (order, client.message)
        assert network.packets_lost() > 0


@pytest.mark.parametrize("after", [0, BIG // 2], ids=["in_a_step", "in_mid_upload"])
def test_a_connection_that_dies_in_a_partition_resumes_with_nothing_lost(network, after):
    with network.daemon("--lease", PATIENCE), network.client() as client:
        assert client.do("ops") == "ok"
        before = network.connections("client")
        network.make_impatient("client")
        network.lose(f"quota over {after + 1} bytes")
        client.start(f"send {BIG}" if after else "ops")
        eventually(lambda: before - network.connections("client"))
        network.heal()
        assert client.finish() == "ok", client.message
        assert client.do("ops") == "ok", client.message
        assert network.device()["sessions"] == 2


def test_work_whose_acknowledgements_were_lost_does_not_run_twice(network):
    with network.daemon("--lease", PATIENCE), network.client() as client:
        before, ops = network.connections("client"), network.ops()
        network.make_impatient("client")
        network.lose("iifname node")
        client.start("ops")
        eventually(lambda: network.ops() > ops)
        eventually(lambda: before - network.connections("client"))
        network.heal()
        assert client.finish() == "ok", client.message


def test_a_host_that_vanishes_in_mid_download_is_freed_and_later_told(network):
    with network.daemon("--lease", 0.5), network.client() as client:
        network.lose(f"iifname node quota over {BIG // 2} bytes")
        client.start(f"send {BIG}")
        eventually(network.packets_lost)
        assert network.device()["memory_used"] >= BIG
        network.make_impatient("node")
        eventually(lambda: network.device()["memory_used"] == 0)
        network.heal()
        assert client.finish() in ("session lost", "unreachable"), client.message


def test_a_daemon_that_restarted_unseen_gives_session_lost(network):
    with network.daemon("--lease", PATIENCE) as first, network.client() as client:
        network.lose()
        first.stop(signal.SIGKILL)
        with network.daemon():
            network.heal()
            assert client.do("ops") == "session lost"
            assert "restarted" in client.message
            assert network.device()["sessions"] == 0


def test_no_call_waits_past_its_deadline(network):
    with network.daemon("--lease", PATIENCE), network.client() as client:
        network.lose()
        client.do("timeout 100")
        start = time.monotonic()
        for order in ("ops", "graph", "cancel", "copy", "load", f"send {BIG}", "ops"):
            assert client.do(order) == "timed out", (order, client.message)
        assert client.do("close") == "ok"
        assert client.do("open") == "unreachable"
        assert time.monotonic() - start < PATIENCE / 2  # the default timeout would not have passed


# They run the command on the node, in its own home. The first keeps the id of what it detaches.
SSH = """#!/bin/sh
if [ "$1" = -f ]; then
    {node} sh -c "exec $3" > {home}/log 2>&1 &
    echo $! > {home}/pid
    until grep -q '^listening' {home}/log; do kill -0 $! || exit; sleep 0.1; done
else
    shift && exec {node} sh -c "$*"
fi
"""
SCP = '#!/bin/sh\nexec cp "$1" "{home}/${{2#node7:}}"\n'


def test_the_documented_commands_lead_from_nothing_to_a_secured_benchmark(network, folder):
    page = (ROOT / "docs" / "security.md").read_text()
    commands = re.search(r"secured benchmark\n.*?```sh\n#.*?\n(.*?)```", page, re.DOTALL)[1]
    assert len(commands.splitlines()) <= 5
    home, own, tools = (folder / name for name in ("node", "client", "bin"))
    for each in (home, own, tools):
        each.mkdir()
    node = shlex.join(["env", f"--chdir={home}", "nsenter", "--net=/run/netns/node"])
    for name, script in (("ssh", SSH), ("scp", SCP)):
        (tools / name).write_text(script.format(node=node, home=home))
        (tools / name).chmod(0o755)
    shell = (*network.on("client", own), "env", f"PATH={tools}:{PATH}", "sh", "-ec")
    try:
        result = run(*shell, commands.rstrip() + " --m 64 --n 64 --k 64 --iters 1")
        assert result.returncode == 0 and " ok " in result.stdout, result.stderr
        assert "wants a key" in run(*shell, "devctl -e node7 ping").stderr
        assert {path.name for path in own.iterdir()} == {"my.key", "my.key.pub"}
    finally:
        if (home / "pid").exists():
            pid = (home / "pid").read_text().strip()
            run("kill", pid)
            eventually(lambda: not is_running(pid))
