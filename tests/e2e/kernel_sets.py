"""Runs an op on the reference and on each CPU kernel set."""

import functools
import subprocess

import numpy as np
from harness import BUILD, PATIENCE, run

NATIVE, EMULATED = BUILD / "tests" / "apply_op", BUILD / "tests" / "apply_op_emulated"


@functools.cache
def kernel_sets():
    """The program for each set that has elementwise kernels: emulated only if this CPU lacks it."""
    found = {
        name: program for program in (EMULATED, NATIVE) for name in run(program).stdout.split()
    }
    assert "portable" in found
    return {"reference": NATIVE} | {
        name: found[name] for name in ("portable", "avx2", "avx512") if name in found
    }


def results(op, source, target, shape, data, params=(), out_columns=None):
    """Yields each set's name and its output's bytes."""
    for name, program in kernel_sets().items():
        words = [program, name, op, source, target, *shape, out_columns or shape[1], *params]
        done = subprocess.run(map(str, words), input=data, capture_output=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr.decode()
        yield name, done.stdout


def assert_same(found, expected, who):
    """Bit for bit, but any NaN matches any NaN."""
    expected = expected.ravel()
    found, bits = np.frombuffer(found, expected.dtype), f"u{expected.itemsize}"
    wrong = (found.view(bits) != expected.view(bits)) & ~(np.isnan(found) & np.isnan(expected))
    at = wrong.argmax()
    assert not wrong.any(), (
        f"{who}: {wrong.sum()} differ; [{at}] is {found[at]}, not {expected[at]}"
    )
