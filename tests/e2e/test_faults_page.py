"""docs/faults.md may only name tests that exist."""

import re

from harness import ROOT


def test_each_fault_names_tests_that_exist():
    known = set()
    for path in (ROOT / "tests").rglob("*.py"):
        known.update(re.findall(r"^def test_(\w+)\(", path.read_text(), re.MULTILINE))
    for path in (ROOT / "tests").rglob("test_*.c"):
        known.update(re.findall(r"_test\w*\(\s*(\w+)[,)]", path.read_text()))
    table = (ROOT / "docs" / "faults.md").read_text().split("\n## ")[0]
    rows = re.findall(r"^\| .* \| (.*) \|$", table, re.MULTILINE)[1:]
    assert len(rows) >= 20
    for row in rows:
        names = re.findall(r"`(\w+)`", row)
        assert names and set(names) <= known, set(names) - known
