"""The unmodified devd passes the whole conformance suite on a stand-in GPU."""

from conformance import run_suite, unsupported
from gpu_node import GpuNode


def test_the_suite_passes_on_every_kernel(tmp_path):
    with GpuNode(tmp_path, "rocm5", "gfx906", off="").daemon() as daemon:
        assert not unsupported(run_suite(daemon, tmp_path))
