"""devd declares the vendors' calls itself. These compile that against their real headers."""

import os
import shutil
from pathlib import Path

import pytest
from harness import ROOT, run

FETCHED = ROOT / "build" / "cuda-headers"  # by need_cuda_headers of cmake/packages.sh


def toolkit_of(compiler):
    found = shutil.which(compiler)
    return found and Path(found).resolve().parents[1]


VENDORS = {  # a header, where it may be, and what to do without it
    "cuda": (
        "cublas_v2.h",
        [FETCHED, os.environ.get("CUDA_HOME"), toolkit_of("nvcc"), "/usr/local/cuda", "/usr"],
        "install the CUDA toolkit, or call need_cuda_headers of cmake/packages.sh",
    ),
    "hip": (
        "hip/hip_runtime_api.h",
        [os.environ.get("ROCM_PATH"), "/opt/dtk", "/opt/rocm", "/usr"],
        "install ROCm, DTK or libamdhip64-dev",
    ),
}


def compile_check(vendor, *first):
    header, roots, remedy = VENDORS[vendor]
    folders = (Path(root) / "include" for root in roots if root)
    found = next((folder for folder in folders if (folder / header).exists()), None)
    if not found:
        pytest.skip(f"there is no {header}: {remedy}")
    return run(
        *(
            os.environ.get("CC", "cc"),
            "-xc",
            "-std=gnu11",
            "-fsyntax-only",
            "-D__HIP_PLATFORM_AMD__",
        ),
        *(*first, "-I", ROOT, "-I", found),
        ROOT / "tests" / "gpu" / "headers" / f"check_{vendor}.h",
    )


@pytest.mark.parametrize("vendor", VENDORS)
def test_the_declarations_are_the_vendors(vendor):
    result = compile_check(vendor)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_wrong_declaration_is_noticed(tmp_path, vendor):
    symbols = Path("server", "backends", vendor, "symbols.h")
    (tmp_path / symbols).parent.mkdir(parents=True)
    (tmp_path / symbols).write_text((ROOT / symbols).read_text().replace("size_t *", "int *"))
    result = compile_check(vendor, "-I", tmp_path)
    assert result.returncode != 0 and "MemGetInfo" in result.stderr
