"""The file that $DEVD_TRACE names."""

import json
import re
import resource
from collections import Counter
from itertools import pairwise

import pytest
from harness import BUILD, run

EXAMPLE = BUILD / "examples" / "example_matmul"


def spans(events, category, name=None):
    return [e for e in events if e.get("cat") == category and name in (None, e["name"])]


@pytest.fixture(scope="module", params=[{}, {"DEVD_TEST_SHARED_MEMORY": "1"}], ids=["tcp", "ipc"])
def traced(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "old.json"
    path.write_text("an earlier trace, which was longer\n" * 200000)
    result = run(BUILD / "tests" / "test_api_trace", env={"DEVD_TRACE": str(path), **request.param})
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(path.read_text()), result.stdout


def test_every_thread_and_child_has_its_calls_once(traced):
    events, _ = traced
    matmuls = Counter((e["pid"], e["tid"]) for e in spans(events, "call", "dev_matmul"))
    assert list(matmuls.values()) == [5] * 5
    assert len({pid for pid, _ in matmuls}) == 3
    assert len([e for e in events if e["name"] == "process_name"]) == 3
    read = spans(events, "call", "dev_tensor_read")[0]["args"]
    assert (read["bytes_read"], read["round_trips"]) == (4, 1)
    assert [e["args"]["status"] for e in spans(events, "call")].count("bad handle") == 1


def test_an_op_lies_on_the_device_between_its_call_and_its_result(traced):
    events, _ = traced
    first = spans(events, "call")[0]["pid"]
    child = [e for e in events if e["pid"] == first]
    calls, reads = spans(child, "call", "dev_matmul"), spans(child, "call", "dev_tensor_read")
    for call, op, read in zip(calls, spans(child, "device", "matmul"), reads, strict=True):
        assert call["ts"] < op["ts"] < op["ts"] + op["dur"] < read["ts"] + read["dur"]
        assert op["args"]["kernel"]
    assert [e["ph"] for e in spans(child, "read")] == ["b", "e"] * 5
    assert sum(e["args"]["bulk_bytes"] for e in spans(child, "message")) == 2 * 5 * 4


def test_device_spans_add_up_to_what_a_timer_says(traced):
    events, output = traced
    fills = spans(events, "device", "fill") + spans(events, "device", "ops")
    timed = float(re.search(r"the fills took (\S+) us", output)[1])
    assert len(spans(events, "call", "dev_fill")) == 10000
    assert sum(e["dur"] for e in fills) == pytest.approx(timed, abs=0.01)
    fills.sort(key=lambda e: e["ts"])
    assert all(a["ts"] + a["dur"] < b["ts"] + 0.01 for a, b in pairwise(fills))


def test_names_stay_text(daemon, tmp_path):
    program, path = tmp_path / 'a "b" \\ é', tmp_path / "trace.json"
    program.symlink_to(EXAMPLE)
    assert run(program, env={"DEVD_ENDPOINT": daemon.endpoint, "DEVD_TRACE": str(path)}).stdout
    names = [e["args"].get("name") for e in json.loads(path.read_text()) if e["ph"] == "M"]
    assert program.name in names and "session 1: cpu:0" in names


def test_a_file_that_cannot_grow_stays_whole(daemon, tmp_path):
    path = tmp_path / "trace.json"
    result = run(
        EXAMPLE,
        env={"DEVD_ENDPOINT": daemon.endpoint, "DEVD_TRACE": str(path)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert result.returncode == 0
    assert [e["name"] for e in spans(json.loads(path.read_text()), "call")] == ["dev_session_open"]


@pytest.mark.parametrize(
    ("path", "cause"), [("absent/trace.json", "No such file"), ("/dev/null", "not a regular file")]
)
def test_a_file_that_cannot_be_written_is_an_error(daemon, tmp_path, path, cause):
    result = run(EXAMPLE, env={"DEVD_ENDPOINT": daemon.endpoint, "DEVD_TRACE": path}, cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr and "DEVD_TRACE" in result.stderr
