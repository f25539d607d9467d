"""The releases' folders. Each test file here has a record(folder), which writes its part of one."""

import json
import re
from pathlib import Path

import pytest
from harness import BUILD, ROOT

HERE = Path(__file__).resolve().parent
VERSION = re.search(r"project\(devd VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
RELEASES = sorted(path for path in (HERE / "releases").iterdir() if path.is_dir())
HEADER = ROOT / "client" / "include" / "devclient.h"
LIBRARY = BUILD / "lib" / "libdevclient.so"

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_rows(path, rows):
    lines = (json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows)
    path.write_text("".join(lines), encoding="utf-8")
