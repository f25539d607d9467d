"""Runs `devctl test` on a stand-in: all of it, or under the sanitizers a sample."""

import json
import re

from harness import BUILD

SANITIZED = bool(re.search(r"^DEVD_SANITIZE:\w+=.", (BUILD / "CMakeCache.txt").read_text(), re.M))
SAMPLE_STEP = 7

# The cases that no accelerator runs: whole ops, casts beyond dense floats and decoding lookups.
CPU_ONLY = re.compile(
    r"(unary|binary|select|arange|reduce|gather|scatter|rms_norm|layer_norm|softmax|rope"
    r"|attention|cache_write|top_k|route|sample)\."
    r"|cast\..*(int\d+[-.]|bool|strided)"
    r"|gather_rows\.(qint8|mx\w+)-(?!.*[.x]0(x|$))"  # an empty output runs no kernel
)

# The types that only the CPU has, and the scales that not every accelerator can give.
CPU_TYPES = re.compile(r"\b(qint4|qint8_(g|row)|fp8|hif8)|qint8(-| × )mxfp4")
CPU_SCALES = re.compile(r"quantize\..*\.(search|\w+_scale)\.")


def run_suite(daemon, folder, cases=None):
    """Gives the cases' rows. Without `cases` or sanitizers, every kernel must be reached."""
    chosen = ["--filter", cases] if cases else []
    names = daemon.devctl("test", "--list", *chosen).stdout.split()
    assert len(names) > 100
    if SANITIZED:
        names = names[::SAMPLE_STEP]
        (folder / "cases").write_text("\n".join(names))
        chosen = ["--cases", folder / "cases"]
    result = daemon.devctl("test", *chosen, "--json", "--jobs", 2, timeout=1200)
    *rows, totals = map(json.loads, result.stdout.splitlines())
    bad = [row for row in rows if row["outcome"] not in ("passed", "unsupported")]
    assert not bad and result.returncode == 0, (bad, result.stderr)
    assert {row["case"] for row in rows} == set(names)
    assert chosen or not totals["unreached_kernels"], totals
    assert daemon.info()["devices"][0]["restarts"] == 0
    return rows


def unsupported(rows):
    """Checks that an accelerator refuses the CPU's own cases, and gives any others that it does."""
    refused = {row["case"]: row["message"] for row in rows if row["outcome"] == "unsupported"}
    for case in (row["case"] for row in rows):
        if CPU_TYPES.search(case) and case in refused:
            assert CPU_TYPES.search(refused.pop(case))
        elif CPU_SCALES.match(case) and case in refused:
            assert "scale" in refused.pop(case)
        elif CPU_ONLY.match(case):
            assert case.split(".")[0] in refused.pop(case)
    return refused
