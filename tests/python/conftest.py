import contextlib
import os
import signal
from pathlib import Path

import pytest
from daemons import running
from harness import eventually

import devclient


@pytest.fixture(scope="session")
def daemon():
    with running() as started:
        yield started


@pytest.fixture(scope="session")
def small_daemon():
    with running("--session-memory", "4M") as started:
        yield started


@pytest.fixture
def dev(daemon):
    with devclient.connect(daemon.endpoints[1]) as session:
        yield session


@pytest.fixture(params=["tcp", "ipc"])
def either(daemon, request):
    """A session on each transport."""
    with devclient.connect(daemon.endpoints[request.param == "ipc"]) as session:
        yield session


@pytest.fixture
def node(daemon):
    with devclient.Node(daemon.endpoint) as opened:
        yield opened


@pytest.fixture
def memory_used(node):
    return lambda: node.info().devices[0].memory_used


@pytest.fixture
def stalled():
    """Within `with stalled(session)` the worker is stopped, so that every wait lasts."""

    @contextlib.contextmanager
    def stall(session):
        os.kill(session.device.worker_pid, signal.SIGSTOP)
        try:
            tasks = f"/proc/{session.device.worker_pid}/task"
            eventually(lambda: all(_is_stopped(task) for task in Path(tasks).iterdir()))
            yield
        finally:
            os.kill(session.device.worker_pid, signal.SIGCONT)

    return stall


def _is_stopped(task):
    return (task / "stat").read_text().rpartition(") ")[2][0] == "T"
