"""Daemons for the Python package's tests."""

import contextlib
import tempfile

from harness import Daemon


@contextlib.contextmanager
def running(*args):
    """A daemon with two CPU devices, on TCP and then on ipc."""
    with tempfile.TemporaryDirectory(prefix="devd-") as folder:
        listen = ("tcp://127.0.0.1:0", f"ipc://{folder}/socket")
        devices = ("--device", "cpu:0", "--device", "cpu:1", "--threads", "1")
        with Daemon(*devices, "--state-dir", f"{folder}/state", *args, listen=listen) as daemon:
            yield daemon
