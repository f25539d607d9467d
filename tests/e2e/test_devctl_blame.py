"""`devctl test` on a device that goes wrong: it must name the guilty cases, and no others."""

import json
import os
import signal
import subprocess
import tempfile

import pytest
from faults import device, faulty_daemon, faulty_env
from harness import DEVCTL, PATIENCE, devctl, eventually

CASES = "matmul.f32-f32-f32.nt.*,cast.f32-bf16.*"
GUILTY, OP = "matmul.f32-f32-f32.nt.17x31x64", "matmul f32:17x64 *"
NEXT = "matmul.f32-f32-f32.nt.7x263x33"
LIMIT = 3  # seconds, for cases that take milliseconds


def verdicts(result):
    """The cases that did not pass, after checking that all the others did."""
    *cases, totals = (json.loads(line) for line in result.stdout.splitlines())
    others = {case["case"]: case for case in cases if case["outcome"] != "passed"}
    assert totals["outcomes"]["passed"] == len(cases) - len(others), result.stderr
    return others


def outcomes(result):
    return {name: case["outcome"] for name, case in verdicts(result).items()}


@pytest.mark.parametrize("jobs", [1, 6])
@pytest.mark.parametrize(
    "fault, outcome, message",
    [
        ("segv", "crashed", "signal 11"),
        ("fatal", "crashed", "an uncorrectable ECC error"),
        ("wrong", "failed", "element [16, 30] is"),
        ("sticky", "crashed", "an earlier kernel left a sticky error"),
        ("unsupported", "unsupported", 'no "tile"'),
    ],
)
def test_the_guilty_case_alone_is_named(fault, outcome, message, jobs):
    with faulty_daemon(f"{fault}={OP}") as daemon:
        result = daemon.devctl("test", CASES, "--jobs", jobs, "--json")
        assert device(daemon, "cpu:0")["restarts"] == 0
    assert outcomes(result) == {GUILTY: outcome}
    assert message in verdicts(result)[GUILTY]["message"]
    assert result.returncode == (outcome != "unsupported")


@pytest.mark.parametrize("jobs", [1, 6])
def test_a_case_that_leaves_a_trap_is_named(jobs):
    def sprung():
        """Side by side, every victim may chance to overtake the trap."""
        with faulty_daemon(f"trap={OP}") as daemon:
            result = daemon.devctl("test", CASES, "--jobs", jobs, "--json")
            return device(daemon)["restarts"] and result

    result = eventually(sprung)
    assert outcomes(result) == {GUILTY: "crashed"} and result.returncode == 1
    assert "left the device broken for matmul." in verdicts(result)[GUILTY]["message"]


def test_a_trap_is_tried_again_with_its_victim(tmp_path):
    off, out = tmp_path / "off", ("--out", tmp_path / "out", "--json")
    with faulty_daemon(f"trap={OP}", off=off) as daemon:
        found = verdicts(daemon.devctl("test", GUILTY, NEXT, *out))[GUILTY]
        assert found["victim"] == NEXT
        for again in (
            found["reproduce"].split()[1:],
            ["-e", daemon.endpoint, "test", "--rerun-failed"],
        ):
            assert outcomes(devctl(*again, *out)) == {GUILTY: "crashed"}
        off.touch()
        assert outcomes(daemon.devctl("test", "--rerun-failed", *out)) == {}


def test_several_faults_in_one_run():
    rules = f"segv={OP}", "wrong=matmul f32:16x96 *", "sticky=matmul f32:7x33 *"
    with faulty_daemon(*rules) as daemon:
        result = daemon.devctl("test", CASES, "--jobs", 6, "--json")
    assert outcomes(result) == {
        GUILTY: "crashed",
        "matmul.f32-f32-f32.nt.16x33x96": "failed",
        NEXT: "crashed",
    }


def test_a_hang_is_waited_out_until_devd_replaces_the_worker():
    def some_were_stuck_behind_it():
        with faulty_daemon(f"hang={OP}", args=("--op-timeout", LIMIT + 1)) as daemon:
            result = daemon.devctl("test", CASES, "--jobs", 3, "--case-timeout", LIMIT, "--json")
        assert outcomes(result) == {GUILTY: "timed out"} and result.returncode == 1
        return f"run again alone, after a fault of {GUILTY}" in result.stdout

    eventually(some_were_stuck_behind_it)


def test_a_hang_that_devd_ends_first_is_no_crash():
    with faulty_daemon(f"hang={OP}", args=("--op-timeout", 1)) as daemon:
        result = daemon.devctl("test", GUILTY, "--json")
    assert outcomes(result) == {GUILTY: "timed out"}


@pytest.mark.parametrize(
    "fault, limit, outcome", [("hang", LIMIT, "timed out"), ("mute", PATIENCE, "crashed")]
)
def test_a_private_daemon_is_restarted(fault, limit, outcome):
    line = "--local", "-d", "faulty:0", "test", GUILTY, NEXT, "--case-timeout", limit, "--json"
    result = devctl(*line, env=faulty_env(f"{fault}={OP}"))
    assert outcomes(result) == {GUILTY: outcome} and result.returncode == 1


@pytest.mark.parametrize(
    "fault, limits, outcome, message",
    [
        ("mute", (), "crashed", "devd keeps its worker"),
        ("hang", ("--case-timeout", LIMIT, "--recovery-timeout", 1), "timed out", "not recover"),
    ],
)
def test_a_device_that_stays_broken_ends_the_run(fault, limits, outcome, message):
    with faulty_daemon(f"{fault}={OP}") as daemon:
        result = daemon.devctl("test", GUILTY, NEXT, *limits, "--json")
    assert outcomes(result) == {GUILTY: outcome, NEXT: "not run"}
    assert result.returncode == 1 and message in result.stderr


def test_a_case_that_finds_the_daemon_gone_is_not_blamed():
    with (
        tempfile.TemporaryDirectory(prefix="devd-", dir="/tmp") as folder,
        faulty_daemon(listen=["tcp://127.0.0.1:0", f"ipc://{folder}/s"]) as daemon,
    ):
        # The run's first check of the device holds a session until the worker goes on.
        worker = device(daemon)["worker_pid"]
        os.kill(worker, signal.SIGSTOP)
        command = [DEVCTL, "-e", daemon.endpoints[1], "test", GUILTY]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline().startswith("Running 1 case")
            eventually(lambda: device(daemon)["sessions"])
            os.unlink(f"{folder}/s")
            os.kill(worker, signal.SIGCONT)
            assert "crashed" not in process.stdout.read()
    assert process.returncode == 1


@pytest.mark.parametrize("fault, outcome", [("wrong", "failed"), ("segv", "crashed")])
def test_a_fault_that_does_not_recur_still_fails(tmp_path, fault, outcome):
    with faulty_daemon(f"once-{fault}={OP}", off=tmp_path / "off") as daemon:
        result = daemon.devctl("test", CASES, "--json")
    assert outcomes(result) == {GUILTY: outcome}
    assert "intermittent" in verdicts(result)[GUILTY]["message"]


@pytest.mark.parametrize(
    "rule, case, message",
    [
        ("idle=matmul *", "matmul.f32-f32-f32.zeros", "is nan"),
        ("overrun=cast *", "cast.f32-f16.37x131", 'in or around "out"'),
        ("scribble=cast *", "cast.f32-f16.37x131", 'changed its input "in"'),
        ("lenient=gather_rows *", "gather_rows.bf16.int64_indices.huge", "must fail"),
        ("lenient=grouped*", "grouped_matmul.f32-f32-f32.negative", "must fail"),
        ("lenient=gather_rows *", "error.f32.follows_the_data", "must fail"),
        ("wrong=quantize *", "queue.mxfp4.layer", "element [63, 63]"),
        ("idle=copy bf16:1x64 *", "queue.bf16.long_chain", "a chain of copies"),
    ],
)
def test_what_a_case_notices(rule, case, message):
    result = devctl("--local", "-d", "faulty:0", "test", case, "--json", env=faulty_env(rule))
    assert outcomes(result) == {case: "failed"}
    assert message in verdicts(result)[case]["message"].replace("-nan", "nan")


def test_a_benchmark_exits_1_on_one_wrong_element():
    line = "--local -d faulty:0 bench matmul --m 600 --n 600 --k 600 --iters 1 --json"
    result = devctl(*line.split(), env=faulty_env("wrong=matmul *"))
    assert result.returncode == 1 and "element [599, 599]" in result.stderr
    assert json.loads(result.stdout)["verified"] is False
