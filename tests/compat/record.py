"""Records the baselines of the project's version from the build that $DEVD_BUILD names."""

import importlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "e2e"))


def record(folder, scratch):
    from baselines import VERSION
    from harness import devctl

    if devctl("--version").stdout.split() != ["devctl", VERSION]:
        sys.exit(f"the build is not of version {VERSION}: run ./run test plain")
    for name in [name for name in os.environ if name.startswith("DEVD_")]:
        del os.environ[name]
    os.environ["XDG_STATE_HOME"] = str(scratch / "state")
    draft = scratch / "draft"
    draft.mkdir()
    for path in sorted(HERE.glob("test_*.py")):
        if write := getattr(importlib.import_module(path.stem), "record", None):
            write(draft)
    shutil.copytree(draft, folder)


def main():
    from baselines import VERSION

    folder = HERE / "releases" / VERSION
    if folder.exists():
        sys.exit(f"{folder} exists, and is never rewritten: raise the version in CMakeLists.txt")
    with tempfile.TemporaryDirectory(prefix="devd-") as scratch:
        record(folder, Path(scratch))
    print(f"recorded {folder}")


if __name__ == "__main__":
    main()
