"""The client side loads no vendor code, and shows the linker nothing but its own names."""

import re

import pytest
from harness import BUILD, DEVCTL, ROOT, run

LIBRARY = BUILD / "lib" / "libdevclient.so"
VENDOR = re.compile(r"lib\w*(hip|hsa|roc|hccl|acl_rt|ascend|opapi|nnop|cuda|cublas|nvidia)", re.I)


def symbols(*args):
    result = run("nm", "--portability", *args)
    assert result.returncode == 0, result.stderr
    lines = [line.split() for line in result.stdout.splitlines()]
    return {words[0].split("@")[0] for words in lines if len(words) > 1}


@pytest.mark.parametrize("binary", [LIBRARY, DEVCTL])
def test_it_links_no_vendor_library_and_cannot_open_one(binary):
    needed = run("ldd", binary).stdout
    assert "libzmq" in needed and not VENDOR.search(needed)
    imported = symbols("--dynamic", "--undefined-only", binary)
    assert "zmq_connect" in imported and not imported & {"dlopen", "dlmopen"}


def test_a_whole_benchmark_loads_no_vendor_library(daemon):
    shape = ("--m", 8, "--n", 8, "--k", 8, "--iters", 1)
    result = daemon.devctl("bench", "matmul", *shape, env={"LD_DEBUG": "files"})
    loaded = re.findall(r"file=(\S+)", result.stderr)
    assert result.returncode == 0 and any("libzmq" in name for name in loaded)
    assert not [name for name in loaded if VENDOR.search(name)]
    assert VENDOR.search("libamdhip64.so.6") and VENDOR.search("libhccl.so")


def test_the_library_exports_exactly_its_header():
    header = "".join(path.read_text() for path in (ROOT / "client" / "include").iterdir())
    declared = set(re.findall(r"^DEV_API [^(;]*?(\w+)\(", header, re.M))
    assert "dev_matmul" in declared
    assert symbols("--dynamic", "--defined-only", LIBRARY) == declared
    archive = symbols("--extern-only", "--defined-only", LIBRARY.with_suffix(".a"))
    assert archive >= declared
    assert [name for name in archive if not name.startswith(("dev_", "__odr_asan.dev_"))] == []


def test_the_library_never_prints_exits_or_takes_a_signal():
    forbidden = {"abort", "exit", "_exit", "__assert_fail", "signal", "sigaction"}
    forbidden |= {"stdout", "stderr", "printf", "puts", "perror"}
    assert not symbols("--dynamic", "--undefined-only", LIBRARY) & forbidden


def test_the_library_starts_a_thread_only_to_look_up_a_name():
    imports = run("nm", "--undefined-only", "--print-file-name", LIBRARY.with_suffix(".a")).stdout
    assert re.findall(r":([^:]+): +U pthread_create$", imports, re.M) == ["lookup.c.o"]


@pytest.mark.parametrize("compiler", [("cc", "-xc", "-std=c99"), ("c++", "-xc++", "-std=c++11")])
def test_the_header_stands_alone(compiler):
    header = ROOT / "client" / "include" / "devclient.h"
    result = run(*compiler, "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", header)
    assert result.returncode == 0, result.stderr
