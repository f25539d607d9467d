import pytest
from harness import Daemon


@pytest.fixture(scope="module")
def daemon():
    """One CPU daemon for all the tests of a file."""
    with Daemon("--device", "cpu:0") as started:
        yield started
