import pytest
from harness import Daemon


@pytest.fixture(scope="module")
def daemon():
    """One CPU daemon for all the tests of a file."""
    with Daemon("--device", "cpu:0") as started:
        yield started


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """Keeps the user's tuning and kernel bundles out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("DEVD_STATE_DIR", raising=False)
        patch.delenv("DEVD_KERNEL_DIR", raising=False)
        yield
