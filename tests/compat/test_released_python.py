"""The Python package keeps each release's documented names, and takes every call that they took."""

import json
import re
import sys

import pytest
from baselines import each_release
from conformance import SANITIZED
from harness import BUILD, ROOT, run
from python_api import public, takes_every_call

PACKAGE = ROOT / "client" / "python" / "devclient"


def ops():
    """These are made when the package is imported, so they are not in its source."""
    script = (
        "import devclient, inspect\n"
        "for name, op in devclient.ops().items(): print(name, str(inspect.signature(op))[1:-1])"
    )
    result = run(sys.executable, "-c", script, env={"PYTHONPATH": str(BUILD / "python")})
    assert result.returncode == 0, result.stderr
    return dict(f"devclient.{line}".split(" ", 1) for line in result.stdout.splitlines())


def names():
    modules = {f"devclient.{path.stem}": None for path in PACKAGE.glob("[!_]*.py")}
    return (
        ops()
        | modules
        | public(PACKAGE, "devclient")
        | public(PACKAGE / "torch", "devclient.torch")
    )


def is_documented(name, manual):
    """Operators and base classes are shown by example, and not by name."""
    last = name.split(".")[-1]
    return last.startswith(("__", "is a ")) or re.search(rf"\b{last}\b", manual)


def record(folder):
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    documented = {name: each for name, each in names().items() if is_documented(name, manual)}
    (folder / "python.json").write_text(json.dumps(documented, indent=0, sort_keys=True) + "\n")


@each_release
@pytest.mark.skipif(SANITIZED, reason="it needs an extension that a plain Python can load")
def test_the_names_and_their_parameters_are_kept(release):
    released, today = json.loads((release / "python.json").read_text()), names()
    assert released.keys() - today.keys() == set()
    assert [
        f"{name}({old}) is now ({today[name]})"
        for name, old in released.items()
        if not takes_every_call(old, today[name])
    ] == []


@pytest.mark.parametrize(
    ("new", "kept"),
    [
        ("a, b=1, more=0, *, c=2, most=0", True),
        ("a=0, b=1, c=2", True),
        ("a, more=0, b=1, *, c=2", False),
        ("x, b=1, *, c=2", False),
        ("a, /, b=1, *, c=2", False),
        ("a, *, b=1, c=2", False),
        ("a, b, *, c=2", False),
        ("a, b=1, *, c=3", False),
        ("a, b=1", False),
        ("a, b=1, *, c=2, more", False),
        (None, False),
    ],
)
def test_the_comparison_tells_growth_from_a_break(new, kept):
    assert takes_every_call("a, b=1, *, c=2", new) == kept
