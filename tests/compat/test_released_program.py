"""A program built with a release's header runs on today's library, with a daemon of any age."""

import functools
import re
import shutil
import socket
import tempfile
import threading
from pathlib import Path

import other_daemons
import pytest
import replay
from baselines import HEADER, HERE, LIBRARY, each_release
from checkpoint_files import tensor, write
from consumer import must
from harness import BUILD, Daemon, devctl, json_lines, run


def compile_program(release, out):
    """Its include path has only the release's header."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    compiler, sanitizers = (
        re.search(rf"^{name}:\w+=(.*)", cache, re.M)[1]
        for name in ("CMAKE_C_COMPILER", "DEVD_SANITIZE")
    )
    options = ["-std=c11", f"-I{release}", *[f"-fsanitize={sanitizers}"] * bool(sanitizers)]
    linking = (LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}")
    must(compiler, *options, release / "program.c", *linking, "-o", out)
    return out


def output(program, endpoint, folder):
    return must(program, cwd=folder, env={"DEVD_ENDPOINT": endpoint})


def record(folder):
    source = Path(shutil.copy(HERE / "program.c", folder)).read_text()
    functions = re.findall(r"^DEV_API [^(]*?(\w+)\(", HEADER.read_text(), re.M)
    missing = [name for name in functions if f"{name}(" not in source]
    assert functions and not missing, f"program.c has to call each of {missing}"
    with tempfile.TemporaryDirectory() as scratch, replay.node(Path(scratch)) as daemon:
        program = compile_program(folder, Path(scratch) / "program")
        (folder / "program.out").write_text(output(program, daemon.endpoint, scratch))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return functools.cache(
        lambda release: compile_program(release, tmp_path_factory.mktemp("built") / "program")
    )


@pytest.fixture
def node(folder):
    devices = ("--device", "cpu:0", "--device", "cpu:1", "--threads", 1)
    listen = ("tcp://127.0.0.1:0", f"ipc://{folder}/devd")
    with Daemon(*devices, "--state-dir", folder, listen=listen) as daemon:
        yield daemon


@pytest.fixture
def check(release, built, folder):
    def runs_at(endpoint):
        assert output(built(release), endpoint, folder) == (release / "program.out").read_text()

    return runs_at


@each_release
def test_it_still_compiles(release):
    options = ("-std=c11", "-Wall", "-Werror", "-Wno-deprecated-declarations", "-fsyntax-only")
    assert run("cc", *options, f"-I{HEADER.parent}", release / "program.c").stderr == ""


@each_release
@pytest.mark.parametrize("path", [0, 1], ids=["tcp", "shared memory"])
def test_it_runs(node, check, path):
    check(node.endpoints[path])


@each_release
def test_it_runs_on_a_daemon_of_its_release(release, node, check):
    with other_daemons.Released(node.endpoint, release) as older:
        check(older.endpoint)
    assert older.refused == []


@each_release
def test_a_load_quantises_by_a_rule_that_a_daemon_of_the_release_has(release, node, folder):
    path = write(folder / "m", {"fc.weight": tensor("F16", 4, 32)})
    with other_daemons.Released(node.endpoint, release) as older:
        words = "module", "load", "m", path, "--quantize", "mxfp8", "--json"
        [loaded] = json_lines(devctl("-e", older.endpoint, *words))
    assert older.refused == [] and loaded["conversions"][0]["scale_rounding"] == "floor"


@each_release
def test_it_runs_on_a_later_daemon_with_another_layout_of_shared_memory(node, check, folder):
    claims = []

    def refuse(door):
        while claim := (caller := door.accept()[0]).recv(64):
            claims.append(claim)
            caller.close()
        caller.close()

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
        door.bind(f"{folder}/later.shm")
        door.listen()
        thread = threading.Thread(target=refuse, args=(door,))
        thread.start()
        try:
            with other_daemons.Later(node.endpoint, f"ipc://{folder}/later") as later:
                check(later.endpoint)
        finally:
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as last:
                last.connect(f"{folder}/later.shm")
            thread.join()
    assert sum(any(claim[1:]) for claim in claims) == 2, "each session tries once"
