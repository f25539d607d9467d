"""Quantising while loading, on the stand-ins for accelerators. It must give what the CPU gives."""

import numpy as np
import pytest
from ascend_node import SOCS, AscendNode
from checkpoint_files import read, write
from gpu_node import FEW, GpuNode
from harness import eventually, json_lines


def floats(*shape):
    values = np.random.default_rng(shape).normal(size=shape).astype(np.float16)
    return {"dtype": "F16", "shape": list(shape), "data": values.tobytes()}


TENSORS = {"w": floats(24, 128), "ragged": floats(5, 70), "e": floats(2, 3, 64), "b": floats(24)}


def assert_as_on_the_cpu(daemon, device, folder, *types):
    source, saved = write(folder / "source", TENSORS), folder / "saved"
    for dtype in types:
        results = []
        for each in device, "cpu:0":
            json_lines(
                daemon.devctl(
                    "module", "load", each, source, "--quantize", dtype, "-d", each, "--json"
                )
            )
            json_lines(daemon.devctl("module", "save", each, saved, "--json"))
            results.append(read(saved))
        assert results[0] == results[1] and "w_scales" in results[0][0], dtype


def test_a_gpu(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx936", off="*128*, *64*, stream*, activate, cast, sum_rows")
    with node.daemon("--device", "cpu:0") as daemon:
        assert_as_on_the_cpu(daemon, "hip:0", tmp_path, "mxfp4", "mxfp8", "int8")


@pytest.mark.parametrize("soc", SOCS)
def test_an_ascend(tmp_path, soc):
    with AscendNode(tmp_path, soc) as node, node.daemon("--device", "cpu:0") as daemon:
        assert_as_on_the_cpu(daemon, "ascend:0", tmp_path, "mxfp4", "mxfp8", "int8")


def test_a_conversion_that_fails_ends_the_load_and_spares_the_old_module(tmp_path):
    source = write(tmp_path / "source", TENSORS)
    only = write(tmp_path / "only", {"w": TENSORS["w"]})
    with GpuNode(tmp_path, "dtk", "gfx936", off=FEW).daemon() as daemon:
        [old] = json_lines(daemon.devctl("module", "load", "m", source, "--json"))
        for path in source, only:
            result = daemon.devctl("module", "load", "m", path, "--quantize", "mxfp4")
            assert result.returncode == 1 and '"w": quantize' in result.stderr
        eventually(lambda: daemon.info()["devices"][0]["memory_used"] == old["bytes"])
