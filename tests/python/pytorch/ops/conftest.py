"""Each op against PyTorch's own: first its reference, and then its CPU kernel."""

import pytest
from harness import BUILD, DEVD, Daemon

import devclient

PROGRAMS = {"reference": BUILD / "tests" / "devd_reference", "kernels": DEVD}


@pytest.fixture(scope="session", params=PROGRAMS)
def op_daemon(request):
    with Daemon("--device", "cpu:0", "--threads", "2", program=PROGRAMS[request.param]) as daemon:
        yield daemon


@pytest.fixture
def dev(op_daemon):
    with devclient.connect(op_daemon.endpoint) as session:
        yield session
