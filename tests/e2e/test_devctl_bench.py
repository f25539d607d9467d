"""devctl bench: what it runs, reports and refuses. No test here depends on a speed."""

import contextlib
import json
import os
import pty
import re
import signal
import struct
import subprocess

import pytest
from faults import faulty_daemon, faulty_env
from harness import DEVCTL, PATIENCE, Daemon, devctl, eventually, json_lines
from proxies import CorruptingProxy

FLOATS = ["f32", "f16", "bf16"]
MX = ["mxfp8", "mxfp8_e5m2", "mxfp4"]
PAIRS = (
    [(a, b) for a in FLOATS for b in [a, "int8", *MX]]
    + [(a, b) for a in MX[:2] for b in MX]
    + [("mxfp4", "mxfp4"), ("int8", "int8")]
    + [("bf16", "qint4"), ("f16", "qint4_g128_zp_f16_ordered"), ("f32", "fp8_g128")]
    + [("qint8_g32", "qint4"), ("qint8_g32", "int8"), ("qint8_row_zp", "qint8"), ("int8", "mxfp4")]
    + [("fp8_g128", "fp8_g128"), ("hif8", "hif8")]
)


def shape(m, n, k):
    return ["--m", m, "--n", n, "--k", k]


def bench(daemon, *args):
    (result,) = json_lines(daemon.devctl("bench", *args, "--json"))
    assert result["verified"] is True
    assert (result["endpoint"], result["device"]) == (daemon.endpoint, "cpu:0")
    return result


def matmul(daemon, *args):
    return bench(daemon, "matmul", "--iters", 3, *args)


@pytest.mark.parametrize(("a", "b"), PAIRS)
@pytest.mark.parametrize("groups", [0, 5])
def test_matmul_in_every_type(daemon, a, b, groups):
    options = ["--dtype", a] + ["--weight-dtype", b] * (a != b) + ["--groups", 5] * (groups > 0)
    result = matmul(daemon, *shape(37, 29, 75), *options)
    wanted = {"m": 37, "n": 29, "k": 75, "dtype": a, "weight_dtype": b, "iters": 3}
    assert wanted.items() <= result.items() and result["groups"] == groups
    assert result["out_dtype"] == (a if a in FLOATS else "int32" if a == b == "int8" else "bf16")
    assert result["kernel"] and result["device_us"] > 0
    assert result["gflops"] == pytest.approx(2 * 37 * 29 * 75 / result["wall_us"] / 1e3, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--trans-a 1 --trans-b 0", {"trans_a": True, "trans_b": False}),
        ("--batch 3 --bias --trans-a 1", {"batch": 3, "bias": True}),
        ("--groups 300 --bias --trans-b 0", {"groups": 300}),
        ("--dtype F16 --out-dtype f32 --seed 7", {"dtype": "f16", "out_dtype": "f32", "seed": 7}),
        ("--dtype int8 --bias --trans-a 1 --trans-b 0", {"out_dtype": "int32"}),
        ("--dtype int8 --out-dtype bf16 --bias", {"dtype": "int8", "out_dtype": "bf16"}),
        ("--iters 1000", {"iters": 1000}),
    ],
)
def test_matmul_options(daemon, options, wanted):
    result = matmul(daemon, *shape(19, 23, 41), *options.split())
    assert wanted.items() <= result.items()
    flops = 2 * 19 * 23 * 41 * result["batch"]
    assert result["gflops"] == pytest.approx(flops / result["wall_us"] / 1e3, rel=1e-5)


@pytest.mark.parametrize("sizes", [(0, 5, 7), (5, 0, 7), (5, 7, 0), (0, 0, 0)])
@pytest.mark.parametrize("options", ["", "--dtype mxfp4 --groups 3 --bias"])
def test_matmul_of_nothing(daemon, sizes, options):
    assert matmul(daemon, *shape(*sizes), *options.split())["gflops"] == 0


def test_decode_shapes_take_turns_among_the_copies_that_fit():
    with Daemon("--device", "cpu:0", "--session-memory", "9M") as small:
        decode = matmul(small, *shape(1, 1024, 1024))
        assert decode["copies"] == 4
        assert decode["weight_gb_s"] == pytest.approx(2**21 / decode["wall_us"] / 1e3, rel=1e-5)
        tall = matmul(small, *shape(17, 1024, 1024))
        assert tall["copies"] == 1 and "weight_gb_s" not in tall
        one_expert = matmul(small, *shape(1, 1024, 512), "--groups", 4)
        assert one_expert["weight_gb_s"] * one_expert["wall_us"] == pytest.approx(2**20 / 1e3)


def test_sweeps_go_as_far_as_memory_allows():
    with Daemon("--device", "cpu:0", "--session-memory", "3M") as small:
        result = small.devctl("bench", "matmul", "--iters", 2)
        assert (result.returncode, result.stderr) == (0, "")
        headings, *rows = result.stdout.splitlines()[2:]
        assert rows[0].split()[:3] == ["128"] * 3 and rows[-1].split()[:3] == ["1", "1024", "1024"]
        assert {row.index(" ok ") + 1 for row in rows} == {headings.index("check")}
        copies = json_lines(small.devctl("bench", "copy", "--iters", 2, "--json"))
        assert [copy["size"] for copy in copies] == [2**12, 2**16, 2**20]
        refused = small.devctl("bench", "matmul", *shape(2048, 2048, 2048))
        assert (refused.returncode, refused.stdout) == (1, "")


@pytest.mark.parametrize(
    "line",
    ["matmul --m 4000000 --n 4000000 --k 4000000", "copy --size 100T", "gather --m 2000000000"],
)
def test_what_cannot_fit_is_refused(daemon, line):
    result = daemon.devctl("bench", *line.split(), "--json")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(r"needs [\d.]+ TiB .* on cpu:0, which has .* free", result.stderr)


@pytest.mark.parametrize(
    ("line", "source", "result"),
    [
        ("quantize", "bf16[9, 70]", "mxfp4[9, 70]"),
        ("quantize --dtype f32 --to mxfp8 --rounding ceil", "f32[9, 70]", "mxfp8[9, 70]"),
        ("quantize --to int8 --per-tensor", "bf16[9, 70]", "qint8[9, 70]"),
        ("quantize --to QINT4_G64 --rounding search", "bf16[9, 70]", "qint4_g64[9, 70]"),
        ("dequantize --from qint8", "qint8[9, 70]", "bf16[9, 70]"),
        ("dequantize --from mxfp8_e5m2 --dtype f16", "mxfp8_e5m2[9, 70]", "f16[9, 70]"),
        ("activate --function gelu", "bf16[9, 70]", "bf16[9, 70]"),
        ("activate --function swiglu_clamped", "bf16[9, 140]", "bf16[9, 70]"),
        ("gather", "bf16[9, 70]", "bf16[9, 70]"),
        ("sum --terms 3", "bf16[27, 70]", "bf16[9, 70]"),
    ],
)
def test_the_other_ops(daemon, line, source, result):
    measured = bench(daemon, *line.split(), "--m", 9, "--n", 70, "--iters", 2)
    assert (measured["in"], measured["out"]) == (source, result)
    assert measured["read_gb_s"] > 0


@pytest.mark.parametrize("options", ["", "--strided --batch 2 --dtype f16"])
def test_any_op(daemon, options):
    for op in json_lines(daemon.devctl("ops", "--json")):
        measured = bench(
            daemon, "op", op["name"], *shape(9, 70, 33), "--iters", 2, *options.split()
        )
        assert measured["op"] == op["name"] and measured["gb_s"] > 0


@pytest.mark.parametrize(
    ("line", "source", "result"),
    [
        ("cast --set in=f32 --set OUT=f16", "f32[9, 70]", "f16[9, 70]"),
        ("activate --set function=swiglu_clamped --set alpha=1.5", "bf16[9, 140]", "bf16[9, 70]"),
        ("matmul --set a=mxfp4 --set bias=f32", "mxfp4[9, 33]", "bf16[9, 70]"),
        ("matmul --set a=qint8_g64 --set b=qint8_g32", "qint8_g64[9, 33]", "bf16[9, 70]"),
        ("copy --set in=fp8_g32", "fp8_g32[9, 70]", "fp8_g32[9, 70]"),
        ("gather_rows --set in=qint4_g32_ordered", "qint4_g32_ordered[33, 70]", "bf16[9, 70]"),
        ("copy --set broadcast=1", "bf16[9, 70]", "bf16[9, 70]"),
        ("fill --set out=int8 --set value=-5", "-", "int8[9, 70]"),
    ],
)
def test_an_ops_types_and_parameters(daemon, line, source, result):
    measured = bench(daemon, "op", *line.split(), *shape(9, 70, 33), "--iters", 2)
    assert (measured["in"], measured["out"]) == (source, result)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "takes one NAME: copy, fill"),
        ("matmal", '"matmal" is no op'),
        ("cast --set in", "NAME is out or in"),
        ("quantize --set in=int8", "must be f32, f16 or bf16"),
        ("matmul --set a=f16 --set b=f32", "f16 × f32 is not defined"),
        ("activate --set gate=both", "must be none, split or interleaved"),
        ("activate --set alpha=1,5", "must be a number"),
        ("activate --set alpha=2", "only to the clamped SwiGLU"),
    ],
)
def test_an_op_that_makes_no_sense_is_bad_usage(line, message):
    result = devctl("--local", "bench", "op", *line.split())
    assert result.returncode == 2 and message in result.stderr


def test_a_wrong_result_of_any_op_exits_1():
    line = "--local -d faulty:0 bench op cast --m 9 --iters 1"
    result = devctl(*line.split(), env=faulty_env("wrong=cast *"))
    assert result.returncode == 1 and "element [8, 4095]" in result.stderr


@pytest.mark.parametrize("line", ["gather --m 60", "sum --m 20 --terms 3"])
def test_each_row_that_the_rate_counts_is_read_once(daemon, line):
    with CorruptingProxy(daemon.endpoint, damaged=()) as proxy:
        json_lines(devctl("-e", proxy.endpoint, "bench", *line.split(), "--n", 1, "--json"))
    sent = proxy.from_clients[:4096]
    runs = [list(struct.unpack_from("<60q", sent, at)) for at in range(len(sent) - 8 * 60)]
    assert any(sorted(run) == list(range(60)) != run for run in runs)


@pytest.mark.parametrize("size", [0, 1, 4099, 2**28 + 13])
def test_copy(daemon, size):
    result = bench(daemon, "copy", "--size", size, "--iters", 1)
    assert result["size"] == size
    for way in ("upload", "download"):
        assert result[f"{way}_gb_s"] == pytest.approx(size / result[f"{way}_us"] / 1e3, rel=1e-5)


def test_latency(daemon):
    result = bench(daemon, "latency")
    assert 0 < result["ping_us"] <= result["ping_p99_us"]
    assert 0 < result["step_us"] <= result["step_p99_us"]
    assert result["queued_ops_s"] > 0


@pytest.mark.parametrize(
    "line",
    [
        "matmul --m 200 --n 200 --k 64",
        "matmul --m 600 --n 600 --k 600 --dtype int8",
        "matmul --m 200 --n 200 --k 600 --weight-dtype qint4_g128_zp_f16_ordered",
        "quantize --m 256 --n 1024",
        "copy --size 100K",
    ],
)
def test_a_wrong_result_exits_1(daemon, line):
    with CorruptingProxy(daemon.endpoint) as proxy:
        result = devctl("-e", proxy.endpoint, "bench", *line.split(), "--iters", 1, "--json")
    assert result.returncode == 1 and "wrong result" in result.stderr
    assert json.loads(result.stdout)["verified"] is False


def test_a_wrong_result_shows_however_long_the_sum():
    long_sum = [*shape(1, 1, 2**20), "--dtype", "f32", "--iters", 1, "--json"]
    with faulty_daemon("wrong=matmul *", args=("--session-memory", "9M")) as node:
        assert bench(node, "matmul", "-d", "cpu:0", *long_sum)["copies"] == 1
        result = node.devctl("bench", "matmul", "-d", "faulty:0", *long_sum)
    assert result.returncode == 1 and "wrong result" in result.stderr


def test_an_interrupted_sweep_prints_its_rows(tmp_path):
    stuck = tmp_path / "stuck"
    with subprocess.Popen(
        [DEVCTL, "--local", "-d", "faulty:0", "bench", "matmul", "--iters", "1"],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | faulty_env("once-hang=matmul * bf16:1x1024", off=stuck),
    ) as client:
        try:
            eventually(stuck.exists)
        finally:
            client.send_signal(signal.SIGINT)
        lines = client.communicate(timeout=PATIENCE)[0].splitlines()
    assert client.returncode == -signal.SIGINT
    assert lines[0].startswith("faulty:0") and lines[2].split()[:3] == ["M", "N", "K"]
    assert lines[3].split()[:3] == ["128"] * 3 and " ok " in lines[3]


def test_progress_shows_on_a_terminal_and_is_erased(daemon):
    screen, terminal = pty.openpty()
    command = [DEVCTL, "-e", daemon.endpoint, "bench", "matmul", *shape(8, 8, 8), "--iters", 1]
    with subprocess.Popen(
        [str(word) for word in command],
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm"},
    ) as client:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # a terminal's end of file
            while data := os.read(screen, 4096):
                shown += data
        assert client.wait(PATIENCE) == 0
    os.close(screen)
    assert b"8x8x8: warming up" in shown and shown.endswith(b"\r\x1b[K")
