"""--local: the private daemon starts, and nothing of it outlives devctl."""

import os
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import DEVCTL, DEVD, PATIENCE, devctl, eventually, json_lines, run

ENDLESS = ["bench", "matmul", "--m", "64", "--n", "64", "--k", "64", "--iters", "1000000000"]


@pytest.fixture
def scratch(monkeypatch):
    """A $TMPDIR short enough for a socket, which also marks the processes of this test."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.delenv("DEVD_PROGRAM", raising=False)
        yield Path(folder)


def leftovers(scratch):
    """The files in it, and the processes that were started with it."""
    found = list(scratch.iterdir())
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={scratch}".encode() in (process / "environ").read_bytes().split(b"\0"):
                found.append(process)
        except OSError:
            continue
    return found


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def test_it_runs_quietly_and_leaves_nothing(scratch):
    result = devctl("--local", "info", "--json", "-d", "cpu:1")
    (info,) = json_lines(result)
    assert info["endpoint"].startswith(f"ipc://{scratch}/")
    assert [device["name"] for device in info["devices"]] == ["cpu:1"]
    assert result.stderr == ""
    assert leftovers(scratch) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_nothing(scratch, tmp_path, how):
    slow_to_stop = script(tmp_path / "devd", f'"{DEVD}" "$@" && sleep 0.3')
    command = [DEVCTL, "--local", "-d", "cpu:0", *ENDLESS]
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        env={**os.environ, "DEVD_PROGRAM": slow_to_stop},
        start_new_session=True,
        preexec_fn=lambda: how == signal.SIGKILL or signal.signal(how, signal.SIG_DFL),
    ) as client:
        try:
            socket = eventually(lambda: next(scratch.glob("*/devd"), None))
            assert stat.S_IMODE(socket.parent.stat().st_mode) == 0o700
            ask = ["-e", f"ipc://{socket}", "info", "--json"]
            eventually(lambda: json_lines(devctl(*ask))[0]["sessions"] == 1)
            assert len(leftovers(scratch)) >= 5  # the folder, devctl, the script, devd, a worker
        finally:
            os.killpg(client.pid, how)  # to the whole group, as a terminal does
        assert client.wait(PATIENCE) == -how
    if how == signal.SIGKILL:
        eventually(lambda: not leftovers(scratch))
    assert leftovers(scratch) == []


def test_a_reader_that_left_leaves_nothing(scratch):
    reader, writer = os.pipe()
    os.close(reader)
    command = [DEVCTL, "--local", "-d", "cpu:0", "info", "--json"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=PATIENCE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, b"")
    assert leftovers(scratch) == []


@pytest.mark.parametrize("length", [40, 72, 73, 100, 200])
def test_any_tmpdir_will_do(scratch, length):
    folder = scratch / "é d".ljust(length - len(str(scratch)) - 2, "x")
    folder.mkdir()
    (ping,) = json_lines(devctl("--local", "-d", "cpu:0", "ping", "--json", env={"TMPDIR": folder}))
    assert not Path(ping["endpoint"].removeprefix("ipc://")).parent.exists()
    assert list(folder.iterdir()) == []


def test_a_failed_start_shows_the_log(scratch):
    result = devctl("--local", "-d", "abacus:0", "info")
    assert (result.returncode, result.stdout) == (1, "")
    assert "abacus" in result.stderr and "did not start: it exited with status" in result.stderr
    assert "devd --help" not in result.stderr
    assert "devd --help" in run(DEVD, "--device", "abacus:0").stderr
    assert leftovers(scratch) == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (None, "cannot run"),
        ("echo 'no luck' >&2; kill -KILL $$", "no luck\n"),
        ("echo banner; exec sleep 1000", "did not start within 1 s"),
    ],
)
def test_a_broken_daemon(scratch, tmp_path, body, message):
    program = script(tmp_path / "devd", body) if body else str(tmp_path / "absent")
    result = devctl("--local", "ping", "--timeout", 1, env={"DEVD_PROGRAM": program})
    assert result.returncode == 1
    assert message in result.stderr and program in result.stderr
    assert leftovers(scratch) == []


def test_a_daemon_that_ends_badly_fails_the_command(scratch, tmp_path):
    program = script(tmp_path / "devd", f'echo banner; "{DEVD}" "$@"; echo leak >&2; exit 3')
    result = devctl("--local", "-d", "cpu:0", "ping", env={"DEVD_PROGRAM": program})
    assert result.returncode == 1 and "answers in" in result.stdout
    assert "leak\n" in result.stderr and "exited with status 3" in result.stderr


def test_the_daemon_beside_devctl_comes_before_the_one_on_path(scratch, tmp_path):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    for folder in (home, elsewhere):
        folder.mkdir()
        script(folder / "devd", f"echo 'from {folder.name}' >&2")
    command = [shutil.copy(DEVCTL, home), "--local", "ping"]
    assert "from home" in run(*command, env={"PATH": str(elsewhere)}).stderr
    (home / "devd").unlink()
    assert "from elsewhere" in run(*command, env={"PATH": str(elsewhere)}).stderr
