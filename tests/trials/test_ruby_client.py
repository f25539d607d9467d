"""A client in Ruby, which follows docs/protocol.md and shares no code with the library."""

import re
import shutil
from pathlib import Path

import pytest
from harness import Daemon, run
from keys import Key, KeyedDaemon

RUBY = Path(__file__).parent / "ruby"


@pytest.fixture(scope="module", autouse=True)
def _ruby():
    if not shutil.which("ruby") or run("ruby", "-rffi-rzmq", "-rmsgpack", "-e0").returncode:
        pytest.skip("it needs ruby, ruby-ffi-rzmq and ruby-msgpack")


def trial(daemon, *args, **env):
    return run("ruby", RUBY / "trial.rb", *args, env={"DEVD_ENDPOINT": daemon.endpoint, **env})


def assert_all_passed(result):
    count = (RUBY / "trial.rb").read_text().count("def test_")
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(f"^{count} runs, .* 0 skips$", result.stdout, re.MULTILINE), result.stdout


def test_in_plain_text(folder):
    with Daemon("--device", "cpu:0", "--threads", 1, "--state-dir", folder) as daemon:
        assert_all_passed(trial(daemon))


def test_with_keys(folder):
    listed, unlisted = Key(folder, "listed"), Key(folder, "unlisted")
    with KeyedDaemon(folder, listed.public, args=("--state-dir", folder / "state")) as daemon:
        assert_all_passed(trial(daemon, DEVD_KEY=listed.path, DEVD_SERVER_KEY=daemon.key.pub))

        refused = trial(
            daemon, "--name=/requests/", DEVD_KEY=unlisted.path, DEVD_SERVER_KEY=daemon.key.pub
        )
        assert refused.returncode == 1 and "handshake failed with status 400" in refused.stdout
