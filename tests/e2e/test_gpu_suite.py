"""The unmodified devd passes the conformance suite on the stand-in GPUs."""

import pytest
from gpu_node import GpuNode, kernels
from harness import json_lines

# What depends on the architecture or on the vendor. The first node runs every case.
MATRIX_CORES = "*matmul.bf16-*,*matmul.f16-f16-*,*matmul.mxfp8-mxfp4-*,*matmul.int8-int8-*"
VENDOR_CALLS = (
    "transfer.*,memory.*,queue.*,graph.*,module.*,error.*,matmul.f32-f32-*,matmul.bf16-bf16-*"
)


@pytest.mark.parametrize(
    ("toolkit", "arch", "cases", "fast_path"),
    [
        ("rocm5", "gfx906", "*", "fma_128x128"),
        ("rocm5", "gfx942", MATRIX_CORES, "mfma_bf16_128x128"),
        ("dtk", "gfx936", MATRIX_CORES, "mmac_bf16_128x128"),
        ("rocm7", "gfx1100", VENDOR_CALLS, "rocblas_bf16"),
        ("cuda", "sm_80", VENDOR_CALLS, "cublas_bf16"),
    ],
    ids=["plain", "mfma", "hygon", "rocblas", "cuda"],
)
def test_the_suite_passes_with_nothing_unsupported(tmp_path, toolkit, arch, cases, fast_path):
    with GpuNode(tmp_path, toolkit, arch, off="").daemon() as daemon:
        listed = kernels(daemon)
        assert listed[fast_path]["state"] == "on"
        assert {row["why_off"] for row in listed.values()} <= {"", "the library is not installed"}
        names = daemon.devctl("test", "--list", "--filter", cases).stdout.split()
        rows = json_lines(daemon.devctl("test", "--filter", cases, "--json", timeout=900))
        assert {row["case"] for row in rows if row.get("outcome") == "passed"} == set(names)
        assert len(names) > 100 and daemon.info()["devices"][0]["restarts"] == 0
