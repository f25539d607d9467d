"""devctl top and devctl end."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import termios

import pytest
from harness import DEVCTL, PATIENCE, Daemon, json_lines
from wire import F32, FILL, OK, SESSION_LOST, Client, create

QUICKLY = ("top", "--interval", 0.01)


@pytest.fixture
def node():
    with Daemon("--device", "cpu:0", "--device", "cpu:1", "--threads", 1) as daemon:
        yield daemon


def test_an_admin_learns_whom_to_stop_and_stops_them(node):
    with Client(node.endpoint).hello() as idle, Client(node.endpoint).hello() as busy:
        assert idle.run(create(1, F32, 1 << 23))[0] == busy.run(create(1, F32, 1 << 22))[0] == OK
        command = [
            DEVCTL,
            "-e",
            node.endpoint,
            "top",
            "--json",
            "--count",
            "1000",
            "--interval",
            ".2",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
            os.set_blocking(top.stdout.fileno(), False)
            lines = iter(
                lambda: busy.run(*[[FILL, 1, [], [1.0]]] * 8) and top.stdout.readline(), None
            )
            frames = (json.loads(line) for line in lines if line)
            frame = next(each for each in frames if each["sessions"][0]["busy_percent"])
            top.kill()
        first, second = frame["sessions"]
        assert (first["memory_used"], first["device"]) == (4 << 22, "cpu:0") and first["ops_s"] > 0
        assert (second["memory_used"], second["ops_s"]) == (4 << 23, 0)
        assert [device["busy_percent"] > 0 for device in frame["devices"]] == [True, False]

        assert node.devctl("end", first["id"]).returncode == 0
        assert busy.error()[0] == SESSION_LOST and idle.run()[0] == OK
        again = node.devctl("end", first["id"])
        assert again.returncode == 1 and str(first["id"]) in again.stderr


def test_a_pipe_gets_plain_views(node):
    result = node.devctl(*QUICKLY)
    assert result.stdout.count("cpu:1") == 1 and "no sessions" in result.stdout
    assert "\033" not in result.stdout
    frames = json_lines(node.devctl(*QUICKLY, "--count", 3, "-d", "cpu:1", "--json"))
    assert [[device["name"] for device in frame["devices"]] for frame in frames] == [["cpu:1"]] * 3
    assert 'has no device "hip"' in node.devctl(*QUICKLY, "-d", "hip").stderr


@pytest.mark.parametrize("how", ["q", signal.SIGINT, "daemon"])
def test_the_terminal_is_left_as_it_was(node, how):
    master, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    command = [str(word) for word in (DEVCTL, "-e", node.endpoint, "--timeout", 3, *QUICKLY)]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, env=environment) as top:
        shown = b""
        while b"busy %" not in shown:
            shown += os.read(master, 65536)
        assert termios.tcgetattr(terminal) != before
        os.close(terminal)
        if how == "q":
            os.write(master, b"q")
        elif how == "daemon":
            node.stop()
        else:
            top.send_signal(how)
        with contextlib.suppress(OSError):
            while True:
                shown += os.read(master, 65536)
        assert top.wait(PATIENCE) == {"q": 0, "daemon": 1}.get(how, -signal.SIGINT)
    assert shown.endswith(b"\033[?1049l") and termios.tcgetattr(master) == before
    os.close(master)
