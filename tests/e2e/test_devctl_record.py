"""Saved runs, comparisons, the page, and company. A saved figure is edited, so no test is timed."""

import json
import re
import subprocess
from html.parser import HTMLParser

import pytest
from harness import DEVCTL, PATIENCE, Daemon, eventually, json_lines
from wire import F32, FILL, OK, Client, create

MATMUL = ("bench", "matmul", "--m", 8, "--n", 8, "--k", 8, "--iters", 3)
LAYER = ("bench", "layer", "--hidden", 64, "--iters", 2)


@pytest.fixture
def saved(daemon, tmp_path):
    path = tmp_path / "runs" / "before.json"
    (result,) = json_lines(daemon.devctl(*MATMUL, "--save", path, "--json"))
    assert json.loads(path.read_text())["results"] == [result]
    return path


def edit(path, change):
    run = json.loads(path.read_text())
    change(run)
    path.write_text(json.dumps(run))


def set_figure(path, **figures):
    edit(path, lambda run: run["results"][0].update(figures))


def test_a_faster_run_passes_and_a_slower_one_fails(daemon, saved):
    set_figure(saved, gflops=1e-9)
    (result,) = json_lines(daemon.devctl(*MATMUL, "--compare", saved, "--json"))
    assert result["baseline"] == {"gflops": 1e-9} and not result["regressed"]
    assert result["speedup"] == pytest.approx(result["gflops"] / 1e-9)

    set_figure(saved, gflops=1e9)
    before = saved.read_bytes()
    result = daemon.devctl(*MATMUL, "--compare", saved, "--save", saved, "--threshold", 50)
    assert result.returncode == 1 and re.search(r"-100.0% +REGRESSED", result.stdout)
    assert "1 of 1 results fell more than 50%" in result.stderr and saved.read_bytes() == before


def test_a_longer_time_is_the_regression(daemon, tmp_path):
    path = tmp_path / "latency.json"
    assert daemon.devctl("bench", "latency", "--save", path).returncode == 0
    set_figure(path, step_us=1e-6, queued_ops_s=1e-6, graph_ops_s=1e-6)
    result = daemon.devctl("bench", "latency", "--compare", path)
    assert result.returncode == 1 and "REGRESSED (a step, microseconds)" in result.stdout


def test_the_same_device_is_preferred_and_any_other_will_do(daemon, saved):
    def compared():
        result = daemon.devctl(*MATMUL, "--compare", saved, "--json")
        return json.loads(result.stdout)["baseline"]["gflops"]

    (own,) = json.loads(saved.read_text())["results"]
    elsewhere = own | {"endpoint": "tcp://node7:7717", "device": "hip:3", "gflops": 1.0}
    edit(saved, lambda run: run.update(results=[elsewhere, own | {"gflops": 2.0}]))
    assert compared() == 2.0
    edit(saved, lambda run: run.update(results=[elsewhere]))
    assert compared() == 1.0


def test_a_comparison_of_nothing_fails(daemon, saved):
    result = daemon.devctl(*MATMUL, "--dtype", "f16", "--compare", saved)
    assert result.returncode == 1 and "has none of these cases" in result.stderr


def test_a_saved_run_of_the_first_format_opens(daemon, tmp_path):
    result = {"case": "8x8x8 bf16 x bf16 -> bf16", "gflops": 1e-9}
    run = {"devctl_bench_format": 1, "command": "bench matmul", "results": [result]}
    path = tmp_path / "old.json"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(run, indent=1).replace("\n", "\r\n").encode())
    assert daemon.devctl(*MATMUL, "--compare", path).returncode == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "bad.json:1: not a run that --save wrote"),
        ("[]", "not a run that --save wrote"),
        ('{"devctl_bench_format": 2}', "has format 2"),
        ('{"devctl_bench_format": 1, "command": "bench copy", "results": []}', '"bench copy"'),
    ],
)
def test_a_bad_saved_run_is_refused_before_measuring(daemon, tmp_path, content, cause):
    (tmp_path / "bad.json").write_text(content)
    result = daemon.devctl(*MATMUL, "--compare", tmp_path / "bad.json")
    assert result.returncode == 1 and cause in result.stderr and not result.stdout


@pytest.mark.parametrize("option", ["--save", "--html"])
def test_a_file_that_cannot_be_written_is_refused_before_measuring(daemon, tmp_path, option):
    result = daemon.devctl(*MATMUL, option, tmp_path)
    assert result.returncode == 1 and "cannot write" in result.stderr and not result.stdout


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.bars, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        found = dict(attributes)
        assert "src" not in found and found.get("href", "#").startswith("#")
        if "bar" in found.get("class", "").split():
            self.bars.append(float(re.search(r"[\d.]+", found["style"])[0]))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_draws_to_scale(tmp_path):
    odd = f"ipc://{tmp_path}/<script>&"
    with Daemon("--device", "cpu:0", "--device", "cpu:1", listen=[odd]) as daemon:
        html = tmp_path / "report.html"
        found = json_lines(daemon.devctl(*LAYER, "-d", "all", "--html", html, "--json"))
    page = Page(html.read_text())
    best = max(row["steps_s"] for row in found)
    assert len(found) == 4 and odd in page.text and not page.tags & {"script", "link"}
    assert page.bars == pytest.approx([100 * row["steps_s"] / best for row in found], abs=0.06)


def test_a_result_says_when_the_device_was_shared():
    with Daemon("--device", "cpu:0", "--device", "cpu:1") as daemon:
        with Client(daemon.endpoint).hello():
            (beside,) = json_lines(daemon.devctl(*MATMUL, "--json", "-d", "cpu:1"))
            (shared,) = json_lines(daemon.devctl(*MATMUL, "--json"))
            assert "shared with 1 other session" in daemon.devctl(*MATMUL).stdout
        assert (beside["shared"], beside["others_device_us"]) == (False, 0)
        assert (shared["shared"], shared["other_sessions"]) == (True, 1)

        eventually(lambda: daemon.info()["sessions"] == 0)
        command = [str(word) for word in (DEVCTL, "-e", daemon.endpoint, *MATMUL[:-2], "--json")]
        with Client(daemon.endpoint).hello() as other:
            assert other.run(create(1, F32, 1 << 16))[0] == OK
            with subprocess.Popen(command, stdout=subprocess.PIPE) as bench:
                while bench.poll() is None:
                    assert other.run([FILL, 1, [], [1.0]])[0] == OK
                assert json.loads(bench.communicate(timeout=PATIENCE)[0])["others_device_us"] > 0
