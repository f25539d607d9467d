"""An op that is only described reaches devctl and Python: those of tests/ops/more_ops.c do."""

import shutil
import sys

import pytest
from harness import BUILD, ROOT, Daemon, json_lines, run

PROGRAM = """
import inspect, sys
import numpy as np
import devclient

assert str(inspect.signature(devclient.store)) == (
    "(rows, indices, cache, dtype=None, *, out=None, fail=0)"
)
with devclient.connect(sys.argv[1]) as dev:
    cache, squares = dev.zeros((3, 2)), dev.zeros((3, 1))
    stored = devclient.store(dev.tensor(np.float32([[1, 2]])), [2], cache=cache)
    sums, made = devclient.moments(cache, after=stored)
    assert (sums.numpy().tolist(), made.numpy().tolist()) == ([[0], [0], [3]], [[0], [0], [5]])
    assert devclient.moments(cache, squares=squares)[1] is squares and squares.numpy()[2] == 5
    assert dev.supports("moments", cache)
with devclient.connect(sys.argv[2]) as dev:
    assert not dev.supports("moments", dev.zeros((3, 2)))
"""


@pytest.fixture(scope="module")
def node():
    with Daemon("--device", "cpu:0", program=BUILD / "tests" / "devd_more_ops") as started:
        yield started


def devctl(daemon, *args):
    return json_lines(
        run(BUILD / "tests" / "devctl_more_ops", "-e", daemon.endpoint, "--json", *args)
    )


@pytest.mark.parametrize("op", ["store", "moments"])
def test_devctl_lists_tests_and_times_it(node, daemon, op):
    for each, supported in (node, True), (daemon, False):
        (row,) = (row for row in devctl(each, "ops") if row["name"] == op)
        assert (row["supported"], bool(row["lacks"])) == (supported, not supported)
    *cases, totals = devctl(node, "test", f"{op}.*")
    assert totals["outcomes"]["passed"] == len(cases) > 10
    assert devctl(node, "bench", "op", op, "--m", 5, "--n", 7, "--iters", 3)[0]["verified"]


def test_python_calls_it(node, daemon, tmp_path):
    extension = BUILD / "tests" / "ops" / "_native.abi3.so"
    if not extension.exists() or "libasan" in run("ldd", extension).stdout:
        pytest.skip("it needs an extension that a plain Python can load")
    shutil.copytree(ROOT / "client" / "python" / "devclient", tmp_path / "devclient")
    shutil.copy(extension, tmp_path / "devclient")
    command = sys.executable, "-c", PROGRAM, node.endpoint, daemon.endpoint
    result = run(*command, env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 0, result.stderr
