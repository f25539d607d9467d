"""Starts the real programs for the end-to-end tests. $DEVD_BUILD names the build folder."""

import json
import os
import pwd
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("DEVD_BUILD", ROOT / "build")).resolve()
DEVD, DEVCTL = BUILD / "bin" / "devd", BUILD / "bin" / "devctl"
LOGIN = pwd.getpwuid(os.geteuid()).pw_name
PATIENCE = 120  # seconds: long enough that only a hang reaches it


def run(*command, env=None, **options):
    """Runs a program to its end, with `env` added to the environment."""
    return subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=options.pop("timeout", PATIENCE),
        env={**os.environ, **(env or {})},
        **options,
    )


def devctl(*args, **options):
    return run(DEVCTL, *args, **options)


def json_lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def eventually(condition):
    """Waits until condition() is true, and returns its value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_running(pid):
    """A process that has ended, but that nobody has waited for, is not."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Daemon:
    """A devd process. As a context manager it also checks that the daemon stops cleanly."""

    def __init__(self, *args, listen=("tcp://127.0.0.1:0",), program=DEVD, env=None):
        self.log_file = tempfile.NamedTemporaryFile(prefix="devd-log-")  # noqa: SIM115
        command = [program, *args] + [word for at in listen for word in ("--listen", at)]
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            stderr=self.log_file,
            text=True,
            env={**os.environ, **(env or {})},
        )
        lines = [self.process.stdout.readline() for _ in listen]
        assert all(line.startswith("listening on ") for line in lines), self.log()
        self.endpoints = [line.removeprefix("listening on ").rstrip("\n") for line in lines]
        self.endpoint = self.endpoints[0]

    def log(self):
        return Path(self.log_file.name).read_text(errors="replace")

    def devctl(self, *args, **options):
        return devctl("-e", self.endpoint, *args, **options)

    def info(self):
        return json_lines(self.devctl("info", "--json"))[0]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.communicate(timeout=PATIENCE)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        status = self.stop() if self.process.returncode is None else 0
        log = self.log()
        self.log_file.close()
        if failure:
            print(log)
        else:
            assert status == 0 and "Sanitizer" not in log and "runtime error" not in log, log
