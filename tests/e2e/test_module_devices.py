"""Quantising while loading, on the stand-ins for accelerators. It must give what the CPU gives."""

import numpy as np
import pytest
from ascend_node import SOCS, AscendNode
from checkpoint_files import read, write
from gpu_node import FEW, GpuNode
from harness import eventually, json_lines
from test_module_protocol import ATTACH, ask, stack
from wire import OK, Client


def floats(*shape):
    values = np.random.default_rng(shape).normal(size=shape).astype(np.float16)
    return {"dtype": "F16", "shape": list(shape), "data": values.tobytes()}


TENSORS = {"w": floats(24, 128), "ragged": floats(5, 70), "e": floats(2, 3, 64), "b": floats(24)}


def module(daemon, *words):
    return json_lines(daemon.devctl("module", *words, "--json"))[0]


def saved(daemon, name, folder):
    module(daemon, "save", name, folder / "saved")
    return read(folder / "saved")


def assert_as_on_the_cpu(daemon, device, folder, *types):
    source = write(folder / "source", TENSORS)
    for dtype in types:
        results = []
        for each in device, "cpu:0":
            module(daemon, "load", each, source, "--quantize", dtype, "-d", each)
            results.append(saved(daemon, each, folder))
        assert results[0] == results[1] and "w_scales" in results[0][0], dtype


def assert_stacks(daemon, folder):
    """The entries then lie at odd addresses."""
    ragged = TENSORS["ragged"]
    source = write(folder / "source", {"a": ragged, "b": ragged | {"data": floats(350)["data"]}})
    for options in [], ["--quantize", "mxfp4"], ["--quantize", "int8"]:
        module(daemon, "load", "stacked", source, *options)
        before = saved(daemon, "stacked", folder)
        with Client(daemon.endpoint).hello() as client:
            assert ask(client, ATTACH, 1, b"stacked")[0] == client.run(stack(2, 1, 0))[0] == OK
        assert saved(daemon, "stacked", folder) == before


def test_a_gpu(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx936", off="*128*, *64*, stream*, activate, cast, sum_rows")
    with node.daemon("--device", "cpu:0") as daemon:
        assert_as_on_the_cpu(daemon, "hip:0", tmp_path, "mxfp4", "mxfp8", "int8")
        assert daemon.info()["devices"][0]["name"] == "hip:0"  # where a session goes by default
        assert_stacks(daemon, tmp_path)


def test_stacks_on_an_ascend(tmp_path):
    with AscendNode(tmp_path) as node, node.daemon() as daemon:
        assert_stacks(daemon, tmp_path)


@pytest.mark.parametrize("soc", SOCS)
def test_an_ascend(tmp_path, soc):
    """It has no search, so a load takes the next best rule, by which the CPU then restores it."""
    source, results = write(tmp_path / "source", TENSORS), {}
    with AscendNode(tmp_path, soc) as node:
        with node.daemon("--device", "cpu:0", "--state-dir", tmp_path / "state") as daemon:
            for dtype, rule in {"mxfp4": "floor", "mxfp8": "ceil", "int8": "floor"}.items():
                words = "load", dtype, source, "--quantize", dtype, "--keep", "-d", "ascend:0"
                conversions = module(daemon, *words)["conversions"]
                assert [row["scale_rounding"] for row in conversions] == [rule] * 3
                results[dtype] = saved(daemon, dtype, tmp_path)
                module(daemon, "move", dtype, "cpu:0")
        with node.daemon("--device", "cpu:0", "--state-dir", tmp_path / "state") as daemon:
            assert {dtype: saved(daemon, dtype, tmp_path) for dtype in results} == results


def test_a_device_without_a_modules_rule_restores_the_same_bytes(tmp_path):
    """The rows of "w" are more than the host converts at a time."""
    source = write(tmp_path / "source", TENSORS | {"w": floats(300, 131), "wte": floats(4, 64)})
    load = "load", "m", source, "--quantize", "mxfp4", "--keep", "-d"
    with AscendNode(tmp_path, "910B") as node:
        with node.daemon("--device", "cpu:0", "--state-dir", tmp_path / "state") as daemon:
            module(daemon, *load, "cpu:0")
            searched = saved(daemon, "m", tmp_path)
            module(daemon, "move", "m", "ascend:0")
        with node.daemon("--device", "cpu:0", "--state-dir", tmp_path / "state") as daemon:
            assert saved(daemon, "m", tmp_path) == searched
            module(daemon, *load, "ascend:0")
            assert saved(daemon, "m", tmp_path) != searched
            refused = daemon.devctl("module", *load[:4], "qint4", "-d", "ascend:0")
            assert refused.returncode == 1 and "lacks that type" in refused.stderr


def test_a_conversion_that_fails_ends_the_load_and_spares_the_old_module(tmp_path):
    source = write(tmp_path / "source", TENSORS)
    only = write(tmp_path / "only", {"w": TENSORS["w"]})
    with GpuNode(tmp_path, "dtk", "gfx936", off=FEW).daemon() as daemon:
        [old] = json_lines(daemon.devctl("module", "load", "m", source, "--json"))
        for path in source, only:
            result = daemon.devctl("module", "load", "m", path, "--quantize", "mxfp4")
            assert result.returncode == 1 and '"w": quantize' in result.stderr
        eventually(lambda: daemon.info()["devices"][0]["memory_used"] == old["bytes"])
