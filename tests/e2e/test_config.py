"""The configuration file, and --check-config."""

import json
import re

import pytest
import wire
from harness import DEVD, ROOT, Daemon, run
from keys import Key

COMMAND_LINE_ONLY = {"config", "check-config", "private", "version", "help"}


def check(tmp_path, text, *args):
    path = tmp_path / "devd.ini"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return run(DEVD, "--config", path, "--check-config", *args)


def test_a_file_from_windows_is_used_and_the_command_line_wins(tmp_path):
    state = "s" * 250
    lines = [
        "\ufeff; the node",
        "[devd]",
        "device = cpu:1, cpu:2",
        "  Threads=3   # of each",
        "\tlease: 7 ; seconds",
        f'state_dir = "{state}/a #b"',
        "listen = *:7717",
        "log-format = JSON",
    ]
    (tmp_path / "devd.ini").write_bytes("\r\n".join(lines).encode())
    (tmp_path / state).mkdir()
    with Daemon("--threads", 2, "--config", tmp_path / "devd.ini") as daemon:
        devices = daemon.info()["devices"]
        assert [(each["name"], each["threads"]) for each in devices] == [("cpu:1", 2), ("cpu:2", 2)]
        with wire.Client(daemon.endpoint) as client:
            assert client.hello().welcome["lease_ms"] == 7000
        assert [json.loads(line) for line in daemon.log().splitlines()]
    assert (tmp_path / state / "a #b").is_dir()


def test_every_flag_is_a_setting_and_is_documented(tmp_path):
    flags = dict(re.findall(r"^  --([a-z-]+) ?(\S*)", run(DEVD, "--help").stdout, re.MULTILINE))
    node = Key(tmp_path, "node")
    values = {"ENDPOINT": "*", "NAME": "cpu", "DIR": ".", "HOST:PORT": "[::1]:9", "": "no"}
    values |= {"N": 9, "SIZE": "1G", "SECONDS": 2}
    settings = {name: values.get(kind, kind.split("|")[0]) for name, kind in flags.items()}
    settings |= {"group": "root", "key": node.path.name, "clients": node.pub.name}
    text = "".join(f"{k} = {v}\n" for k, v in settings.items() if k not in COMMAND_LINE_ONLY)
    result = check(tmp_path, text)
    assert (result.returncode, result.stdout) == (0, "the configuration is valid\n"), result.stderr
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert len(flags) > 30 and not [
        name for name in flags if not re.search(f"`(--)?{name}\\b", page)
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n# note\nleese = 1\n", ':3: "leese" is not a setting'),
        ("threads = 1\r\rlease = soon", ':3: lease is "soon"'),
        ("lease = 1\nlease = 2\n", ":2: lease is already set on line 1"),
        ("insecure\nleese = 1\n", ":1: expected NAME = VALUE"),
        ("insecure = maybe\n", "must be yes or no"),
        ("[server]\nlease = 1\n", ":2: this is under [server]"),
        ("[devd\n", ":1: expected"),
        ("config = other\n", "belongs on the command line"),
        ("state-dir = ~/devd\n", "only a shell expands"),
        ("key =\n", "which is empty"),
        ("key = absent\nclients = absent\n", "absent: No such file"),
        ("listen = *\n", "beyond loopback"),
        pytest.param("#" + "x" * 9000 + "\nkey = " + "x" * 9000, ":2: key is longer", id="long"),
        pytest.param("#" * (5 << 20), "larger than the limit of 4 MiB", id="huge"),
        ("lease = 1".encode("utf-16"), "is in UTF-16 or another encoding, save it as UTF-8"),
        ("lease = 1".encode("utf-16-be"), "is in UTF-16"),
        (b"lease = 1\n\0threads = 0", "line 2 is not valid UTF-8 text"),
        ("state-dir = caf\xe9".encode("cp1252"), "line 1 is not valid UTF-8 text"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    result = check(tmp_path, text)
    assert (result.returncode, result.stdout) == (1, "") and message in result.stderr


def test_a_value_that_the_command_line_overrides_is_still_checked(tmp_path):
    assert ":1: threads" in check(tmp_path, "threads = 0", "--threads", 1).stderr
