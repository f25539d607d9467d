"""The conformance cases that depend on the architecture or on the vendor, on stand-in GPUs."""

import pytest
from conformance import SANITIZED, run_suite, unsupported
from gpu_node import GpuNode, kernels

MATRIX_CORES = "*matmul.bf16-*,*matmul.f16-f16-*,*matmul.mxfp8-mxfp4-*,*matmul.int8-int8-*"
VENDOR_CALLS = (
    "transfer.*,memory.*,queue.*,graph.*,module.*,error.*,matmul.f32-f32-*,matmul.bf16-bf16-*,"
    "matmul.f16-f16-*"
)


@pytest.mark.parametrize(
    ("toolkit", "arch", "cases", "family"),
    [
        ("rocm5", "gfx942", MATRIX_CORES, "mfma"),
        ("dtk", "gfx936", MATRIX_CORES, "mmac"),
        ("rocm7", "gfx1100", VENDOR_CALLS, "rocblas"),
        ("cuda", "sm_80", VENDOR_CALLS, "cublas"),
    ],
    ids=["mfma", "hygon", "rocblas", "cuda"],
)
def test_the_cases_pass_and_reach_each_kernel_of_the_family(tmp_path, toolkit, arch, cases, family):
    with GpuNode(tmp_path, toolkit, arch, off="").daemon() as daemon:
        listed = kernels(daemon)
        assert {row["why_off"] for row in listed.values()} <= {"", "the library is not installed"}
        rows = run_suite(daemon, tmp_path, cases)
    assert not unsupported(rows)
    reached = {name.strip() for row in rows for name in (row["kernel"] or "").split(",")}
    wanted = {name for name in listed if name.startswith(family)}
    assert len(wanted) >= 3 and (SANITIZED or wanted <= reached), wanted - reached
