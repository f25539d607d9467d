"""scikit-build-core, then auditwheel, so that every wheel has its native libraries inside."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build as _build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """The wheel gets the widest manylinux tag that it earns, or $AUDITWHEEL_PLAT."""
    chosen = os.environ.keys() & {"CC", "CMAKE_ARGS", "CMAKE_TOOLCHAIN_FILE"}
    if not chosen and not any(map(shutil.which, ("cc", "gcc", "clang"))):
        sys.exit("No C compiler: apt install gcc libc6-dev, or dnf install gcc glibc-devel")
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, _build.build_wheel(folder, config_settings, metadata_directory))
        repaired = Path(folder, "repaired")
        subprocess.run(
            [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", repaired, plain],
            check=True,
        )
        (wheel,) = repaired.iterdir()
        os.makedirs(wheel_directory, exist_ok=True)
        shutil.copy(wheel, wheel_directory)
        return wheel.name
