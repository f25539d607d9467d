"""The releases' folders themselves, and the comparison of outlines."""

import sys

import pytest
from baselines import HERE, RELEASES, VERSION
from harness import run
from outline import breaks, outline


def test_this_version_is_recorded_and_stays_as_it_is():
    assert VERSION in [release.name for release in RELEASES], "see docs/compatibility.md"
    result = run(sys.executable, HERE / "record.py")
    assert result.returncode == 1 and "is never rewritten" in result.stderr


OLD = {"count": 1, "rate": 0.5, "state": "ready", "shape": [2, 3], "rows": [{"on": True}]}
PROMISED = outline(OLD, exact={"state", "shape"})


def test_an_outline_allows_other_values_and_additions():
    rows = [{"other": 1}, {"on": False, "more": 1}]
    assert breaks(PROMISED, OLD | {"count": 7, "rate": 2, "rows": rows, "more": 1}) == []


@pytest.mark.parametrize(
    "change",
    [
        {"count": 1.5},
        {"count": True},
        {"rate": None},
        {"state": "up"},
        {"shape": [3, 2]},
        {"rows": []},
        {"rows": [{"off": True}]},
        {"rows": {"on": True}},
    ],
    ids=str,
)
def test_an_outline_refuses_a_change(change):
    assert len(breaks(PROMISED, OLD | change)) == 1
