"""`devctl test`: the suite itself, choosing cases, the reports, and stopping and going on."""

import csv
import html.parser
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
import xml.etree.ElementTree as ElementTree

import pytest
from faults import device, faulty_daemon, faulty_env
from harness import DEVCTL, PATIENCE, devctl, eventually, json_lines, run
from wire import Client

FILLS = "fill.bf16.*"
A, B = "cast.f32-bf16.1x1", "matmul.int8-int8-int32.nt.1x1x1"


def listed(*args, **options):
    result = devctl("test", "--list", *args, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def summary(folder):
    with open(folder / "summary_test_result.csv", newline="", encoding="utf-8") as file:
        return {row["case"]: row for row in csv.DictReader(file, strict=True)}


def result_of(folder, case):
    return json.loads((folder / f"result_{case}.json").read_text())


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("result_*.json")}


def test_the_cpu_passes_every_case(daemon, tmp_path):
    result = daemon.devctl("test", "--jobs", 2, "--json", "--out", tmp_path, timeout=5 * PATIENCE)
    *cases, totals = json_lines(result)
    assert [case["case"] for case in cases] == listed() == list(summary(tmp_path))
    assert totals["cases"] == totals["outcomes"]["passed"] == len(stamps(tmp_path)) == len(cases)
    assert all(0 <= case["worst_error"] <= 1 and case["runs"] == 1 for case in cases)
    assert totals["unreached_kernels"] == []
    listed_kernels = json_lines(daemon.devctl("-d", "cpu:0", "kernels", "--json"))
    forced = result_of(tmp_path, "matmul.f32-f32-f32.nt.every_kernel")["kernel"]
    assert forced.split(",") == [row["name"] for row in listed_kernels if row["state"] == "on"]
    assert device(daemon, "cpu:0")["restarts"] == 0
    eventually(lambda: device(daemon, "cpu:0")["memory_used"] == 0)


def test_names_are_unique_safe_and_cover_every_op_and_pair_of_types():
    names = listed()
    assert len(set(names)) == len(names) > 1000
    assert all(re.fullmatch(r"[a-z0-9_.-]{1,180}", name) for name in names)
    cases = json_lines(devctl("test", "--list", "--json"))
    types = {}
    for case in cases:
        types.setdefault(case["op"], set()).add(case["type"])
    counts = {op: len(found) for op, found in types.items()}
    assert counts["matmul"] == counts["grouped_matmul"] == 51
    ops = json_lines(devctl("--local", "ops", "--json"))
    assert len(ops) >= 10
    for op in ops:
        found = [name.split(".") for name in names if name.startswith(f"{op['name']}.")]
        dense = {types for types in op["runs"] if "strided" not in types}
        assert op["supported"] and op["lacks"] == []
        assert {parts[1] for parts in found} >= dense != set(), op["name"]
        assert any(parts[-1] == "strided" for parts in found) == (len(dense) < len(op["runs"]))


def test_a_kernel_that_no_case_reached_is_named(tmp_path):
    """Every case is taken as done, on no kernel; then one that forces each kernel runs."""
    with faulty_daemon() as daemon:
        assert daemon.devctl("test", A, "--out", tmp_path).returncode == 0
        done = json.dumps(result_of(tmp_path, A) | {"kernel": ""})
        for name in listed():
            (tmp_path / f"result_{name}.json").write_text(done)
        kernels = json_lines(daemon.devctl("kernels", "-d", "faulty:0", "--json"))
        names = [row["name"] for row in kernels if row["state"] == "on"]
        resume = "test", "--out", tmp_path, "--resume"
        assert json_lines(daemon.devctl(*resume, "--json"))[-1]["unreached_kernels"] == names != []
        assert f"No case reached the kernel {names[0]}\n" in daemon.devctl(*resume).stdout
        (tmp_path / "result_matmul.f32-f32-f32.nt.every_kernel.json").unlink()
        assert json_lines(daemon.devctl(*resume, "--json"))[-1]["unreached_kernels"] == []


def test_the_seed_decides_the_data(daemon):
    def worst(seed):
        case = "matmul.f32-f32-f32.nt.33x67x131"
        found = json_lines(daemon.devctl("test", case, "--seed", seed, "--json"))[0]
        assert found["seed"] == seed and found["kernel"]
        return found["worst_error"], found["worst_at"]

    assert worst(1) == worst(1) != worst(2)
    assert "seed 7" in daemon.devctl("test", A, "--seed", 7).stdout


# ---- Choosing cases ----


def test_filters_and_names_add_up():
    assert listed("--filter", f"{B},CAST.f32-bf16.1x?", "error.f32.overlap") == [
        A,
        B,
        "error.f32.overlap",
    ]


@pytest.mark.parametrize(
    "content",
    [
        f"{A}\n{B}".encode(),
        f"\ufeff{A}\r\n\r\n{B} \r\n".encode(),
        f"{A}\r{B}\r".encode(),
        f"# r\xe9sultat\n  {B}\t# slow\n{A.upper()}\u00a0\n{B}\n".encode(),
    ],
)
def test_a_names_file_as_people_save_it(tmp_path, content):
    (tmp_path / "names").write_bytes(content)
    assert listed("--cases", tmp_path / "names") == [A, B]


def test_names_from_standard_input():
    assert listed("--cases", "-", input=f"{B}\n") == [B]


@pytest.mark.parametrize(
    "content, message",
    [
        (f"{A}\r\n\r\n{B[:-1]}2\r\n".encode(), f'names:3: no case matches "{B[:-1]}2"; did you'),
        (b"# nothing\n", "names no case"),
        (b"PK\x03\x04\x14\x00\x06\x00", "not valid UTF-8"),
        (f"{A}\r\n".encode("utf-16"), "line 1 is not valid UTF-8 text: if the file is in UTF-16"),
        (f"{A}\n".encode("utf-16-be"), "save it as UTF-8"),
        (f"{A}\n# r\xe9sultat\n".encode("cp1252"), "line 2 is not valid UTF-8"),
        (f"case,outcome\n{A},failed\n".encode(), 'names:1: "case,outcome" is not one name'),
        (b"x" * 100_000, "no case matches"),
        (b"\n" * (5 << 20), "larger than the limit of 4 MiB"),
    ],
    ids=["typo", "empty", "workbook", "utf-16", "utf-16-be", "cp1252", "table", "long", "huge"],
)
def test_a_bad_names_file(tmp_path, content, message):
    (tmp_path / "names").write_bytes(content)
    result = devctl("test", "--list", "--cases", tmp_path / "names")
    assert result.returncode == 2 and message in result.stderr and not result.stdout


@pytest.mark.parametrize(
    "line, message",
    [
        ("--filter matmul", 'did you mean "matmul*"'),
        ("--filter ,", "names no case"),
        ("--cases /nonexistent", "No such file"),
        ("--resume", "needs --out"),
        ("--rerun-failed --out /nonexistent", "holds no results"),
        ("--jobs 0", "--jobs"),
    ],
)
def test_bad_usage_exits_2(daemon, line, message):
    result = daemon.devctl("test", *line.split())
    assert result.returncode == 2 and message in result.stderr


def test_a_device_in_use_needs_force(daemon, tmp_path):
    assert daemon.devctl("test", A, "--out", tmp_path).returncode == 0
    with Client(daemon.endpoint) as other:
        other.hello()
        refused = daemon.devctl("test", B, "--out", tmp_path)
        assert refused.returncode == 1
        assert "in use by 1 other session," in refused.stderr and "--force" in refused.stderr
        assert list(summary(tmp_path)) == [A]
        assert daemon.devctl("test", B, "--out", tmp_path, "--force").returncode == 0
    assert list(summary(tmp_path)) == [B] and list(stamps(tmp_path)) == [f"result_{B}.json"]


# ---- Reports ----

WRONG, CRASHED, UNSUPPORTED = "fill.bf16.1x1", "fill.bf16.vector", "fill.bf16.37x131"
REASON = 'no "tile", <script>alert(1)</script> & '


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A run with each kind of outcome, through a socket whose path needs quoting."""
    out = tmp_path_factory.mktemp("mixed") / "new" / "out"
    rules = "wrong=fill bf16:1x1", "segv=fill bf16:4099", "unsupported=fill bf16:37x131"
    with (
        tempfile.TemporaryDirectory(prefix="devd-", dir="/tmp") as folder,
        faulty_daemon(*rules, listen=[f"ipc://{folder}/it's $a b"]) as daemon,
    ):
        yield out, daemon.devctl("test", FILLS, "--seed", 5, "--out", out)


def test_the_terminal_gets_the_faults_and_a_summary(mixed):
    _, result = mixed
    lines = result.stdout.splitlines()
    assert result.returncode == 1 and len(lines) == 5
    assert [line.split()[:2] for line in lines[1:3]] == [
        ["failed", f"{WRONG}:"],
        ["crashed", f"{CRASHED}:"],
    ]
    assert lines[3].startswith(f"{len(listed(FILLS)) - 3} passed, 1 unsupported, 1 failed, 1 crash")


def test_a_result_says_where_and_how_to_see_it_again(mixed):
    found = result_of(mixed[0], WRONG)
    assert found["outcome"] == "failed" and found["worst_at"] == "element [0, 0]"
    assert found["seconds"] > 0 and found["seed"] == 5
    again = run(
        "sh", "-c", found["reproduce"], env={"PATH": f"{DEVCTL.parent}:{os.environ['PATH']}"}
    )
    assert again.returncode == 1 and found["message"] in again.stdout
    assert shlex.split(found["reproduce"])[-3:] == ["--seed", "5", WRONG]


def test_the_csv_keeps_text_as_text(mixed):
    rows = summary(mixed[0])
    raw = (mixed[0] / "summary_test_result.csv").read_bytes()
    assert raw.count(b"\n") == raw.count(b"\r\n") == len(rows) + 1
    assert rows[UNSUPPORTED]["outcome"] == "unsupported" and REASON in rows[UNSUPPORTED]["message"]
    assert rows[WRONG]["kernel"] == "'=cmd|' /C calc'!A0" and b";=" not in raw
    assert not any(cell.startswith(tuple("=+-@")) for row in rows.values() for cell in row.values())
    assert list(rows) == listed(FILLS)


def test_the_junit_file(mixed):
    suite = ElementTree.parse(mixed[0] / "junit.xml").find("testsuite")
    cases = {case.get("name"): case for case in suite.iter("testcase")}
    assert int(suite.get("tests")) == len(cases) == len(listed(FILLS))
    assert [suite.get(key) for key in ("failures", "errors", "skipped")] == ["1", "1", "1"]
    tags = {name: case[0].tag for name, case in cases.items() if len(case)}
    assert tags == {WRONG: "failure", CRASHED: "error", UNSUPPORTED: "skipped"}
    assert REASON in cases[UNSUPPORTED][0].get("message")


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained(mixed):
    page = Page(mixed[0] / "report.html")
    anchors = {f"#{attrs['id']}" for _, attrs in page.tags if "id" in attrs}
    assert {attrs["href"] for _, attrs in page.tags if "href" in attrs} <= anchors
    assert not any(tag == "script" or "src" in attrs for tag, attrs in page.tags)
    total = len(listed(FILLS))
    for text in ("faulty:0 fails the suite", f"{total - 3}/{total}", REASON, *listed(FILLS)):
        assert text in page.text


def test_a_folder_that_cannot_be_written_stops_the_run_at_once(daemon, tmp_path):
    (tmp_path / "file").write_text("precious")
    result = daemon.devctl("test", "--out", tmp_path / "file")
    assert result.returncode == 1 and "Not a directory" in result.stderr
    assert "passed" not in result.stdout and (tmp_path / "file").read_text() == "precious"


# ---- Stopping and going on ----


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(tmp_path, how):
    names = listed(FILLS)
    done = names[: names.index("fill.bf16.1x1")]
    command = ["--local", "-d", "faulty:0", "test", FILLS, "--out", tmp_path]
    with subprocess.Popen(
        [DEVCTL, *command, "--seed", "9"],
        env=os.environ | faulty_env("hang=fill bf16:1x1"),
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        eventually(lambda: (tmp_path / f"result_{done[-1]}.json").exists())
        process.send_signal(how)
        output, _ = process.communicate(timeout=PATIENCE)  # so no case's process is left either
    assert process.returncode == -how
    if how == signal.SIGINT:
        assert f"{len(done)} passed, {len(names) - len(done)} not run" in output
        assert "--resume" in output and summary(tmp_path)[names[-1]]["outcome"] == "not run"

    cut_short = tmp_path / f"result_{done[0]}.json"
    cut_short.write_text(cut_short.read_text()[:40])
    assert listed(FILLS, "--out", tmp_path, "--resume") == [done[0], *names[len(done) :]]
    before = stamps(tmp_path)
    del before[cut_short.name]
    assert devctl(*command, "--resume", env=faulty_env()).returncode == 0
    assert stamps(tmp_path).items() >= before.items()
    assert {case: row["outcome"] for case, row in summary(tmp_path).items()} == dict.fromkeys(
        names, "passed"
    )
    assert result_of(tmp_path, names[-1])["seed"] == 9


def test_only_the_failures_run_again(tmp_path):
    out, off = tmp_path / "out", tmp_path / "off"
    with faulty_daemon("wrong=fill bf16:1x1", off=off) as daemon:
        assert daemon.devctl("test", FILLS, "--out", out).returncode == 1
        assert daemon.devctl("test", FILLS, "--out", out, "--resume").returncode == 1
        assert listed("--out", out, "--rerun-failed") == [WRONG]
        for other, message in (("--seed=1", "have the seed 0"), ("-dcpu:0", "from faulty:0")):
            refused = daemon.devctl("test", "--out", out, "--rerun-failed", other)
            assert refused.returncode == 2 and message in refused.stderr
        (out / f"result_{WRONG}.json").write_text('{"outcome": "fai')
        assert daemon.devctl("test", "--out", out, "--rerun-failed").returncode == 1
        before = stamps(out)
        off.touch()
        assert daemon.devctl("test", "--out", out, "--rerun-failed").returncode == 0
    assert dict(stamps(out).items() - before.items()).keys() == {f"result_{WRONG}.json"}
    assert [row["outcome"] for row in summary(out).values()] == ["passed"] * len(before)
