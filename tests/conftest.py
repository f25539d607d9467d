import signal
import socket
import tempfile
from pathlib import Path

import pytest
from harness import Daemon


def pytest_configure():
    """nohup and `&` start the tests with signals ignored, which every child would inherit."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # unlike SIG_IGN, a handler ends at exec


@pytest.fixture(scope="module")
def daemon():
    """One CPU daemon for all the tests of a file."""
    with Daemon("--device", "cpu:0") as started:
        yield started


@pytest.fixture
def folder():
    """pytest's own folders can be too long for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="devd-", dir="/tmp") as name:
        yield Path(name)


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """Keeps the user's tuning and kernel bundles out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        for name in (
            "DEVD_STATE_DIR",
            "DEVD_KERNEL_DIR",
            "DEVD_KEY",
            "DEVD_SERVER_KEY",
            "DEVD_NO_SHARED_MEMORY",
            "NOTIFY_SOCKET",
        ):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_default_daemon():
    """A client that names no endpoint finds a closed port, never a daemon of the user's."""
    with socket.socket() as unused, pytest.MonkeyPatch.context() as patch:
        unused.bind(("127.0.0.1", 0))
        patch.setenv("DEVD_ENDPOINT", f"tcp://127.0.0.1:{unused.getsockname()[1]}")
        yield
