"""Each release's commands, flags, choices, environment variables and metrics are still there."""

import re
import tempfile
import urllib.request

import wire
from baselines import each_release
from consumer import must
from harness import BUILD, DEVCTL, DEVD, ROOT, Daemon, eventually
from help_text import commands, flags

ROUTES = ("/healthz", "/readyz", "/metrics")


def command_lines():
    """A setting of devd's is its flag without the dashes."""
    yield from flags("devd", must(DEVD, "--help"))
    yield from flags("devd-build-kernels", must(BUILD / "bin" / "devd-build-kernels", "--help"))
    yield from flags("devctl", must(DEVCTL, "--help"))
    for command in commands():
        yield f"devctl {command}"
        own = must(DEVCTL, *command.split(), "--help").split("Options of every command")[0]
        yield from flags(f"devctl {command}", own)


def variables():
    """Those that the programs read, and that the manual tells of."""
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for folder in "client", "proto", "server":
        for source in (ROOT / folder).rglob("*.[ch]"):
            names = re.findall(r'"(DEVD_\w+)"', source.read_text())
            yield from (f"${name}" for name in names if name in manual)


def metrics():
    with tempfile.TemporaryDirectory() as state:
        options = ("--device", "cpu:0", "--state-dir", state, "--metrics", "127.0.0.1:0")
        with Daemon(*options) as daemon, wire.Client(daemon.endpoint).hello():
            address = eventually(lambda: re.search(r"http://127.0.0.1:\d+", daemon.log()))[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            *_, page = (direct.open(address + route).read().decode() for route in ROUTES)
    yield from (f"metric {each}" for each in re.findall(r"^# TYPE (.*)", page, re.M))
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", page, re.M):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            yield f"metric {name} {label}" + f"={value}" * (label == "reason")


def names():
    default = re.search(r"tcp://127\.0\.0\.1:\d+", must(DEVD, "--help"))[0]
    return {*command_lines(), *variables(), *metrics(), f"default endpoint {default}"}


def record(folder):
    (folder / "names.txt").write_text("".join(f"{name}\n" for name in sorted(names())))


@each_release
def test_no_name_is_gone(release):
    assert set((release / "names.txt").read_text().splitlines()) - names() == set()
