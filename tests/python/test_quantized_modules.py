"""Loads that quantise: their choices, and that a module keeps its bytes wherever it goes."""

import numpy as np
import pytest
from harness import Daemon
from quantized_values import ORDERED, random_quantized

import devclient


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def types(module):
    return {name: entry.dtype for name, entry in module.entries.items()}


def contents(module):
    return {
        name: (module.entries[name].dtype, bytes(value.data))
        for name, value in module.state_dict().items()
    }


def rounded(dev, values, dtype, rule):
    return bytes(
        devclient.quantize(dev.tensor(values), dtype, scale_rounding=rule).quantized().data
    )


def test_a_tie_is_treated_as_the_most_careful_of_its_names(dev):
    table, other = floats(8, 64), floats(9, 64)
    state = {"out.weight": table, "wte.weight": table, "a.weight": other, "wpe.weight": other}
    assert list(types(dev.load(state, quantize="qint4")).values()) == ["qint8"] * 2 + ["f32"] * 2
    module = dev.load(state, quantize="qint4", overrides={"wte*": "keep", "a.*": "fp8"})
    assert list(types(module).values()) == ["f32"] * 2 + ["fp8"] * 2


def test_one_spelling_works_everywhere(dev):
    state = {"fc.weight": floats(8, 64)}
    for spelled, name in {"int8": "qint8", "qint8": "qint8", "qint4_g32_zp": "qint4"}.items():
        assert types(dev.load(state, quantize=spelled)) == {"fc.weight": name}
        assert types(dev.load(state, overrides={"*": spelled})) == {"fc.weight": name}


def test_a_bad_request_sends_nothing(dev):
    state = {"fc.weight": floats(8, 64), "fc.bias": floats(8)}
    with pytest.raises(devclient.NotFoundError, match=r'"\*.bias" matches no float matrix'):
        dev.load(state, overrides={"*.bias": "qint8"})
    with pytest.raises(devclient.InvalidError, match="'bf16': give one of qint8"):
        dev.load(state, quantize="bf16")
    assert dev.stats().bytes_written == 0


@pytest.mark.parametrize("dtype", ["qint4", "mxfp4", "mxfp8"])
def test_scales_are_searched_for_new_values_too(dev, dtype):
    first, second = floats(16, 256), floats(17, 256)[:16]
    module = dev.load({"w": first}, quantize=dtype)
    assert contents(module)["w"][1] == rounded(dev, first, dtype, "search")
    module.load_state_dict({"w": module["w"].quantized()})
    module.load_state_dict({"w": second})
    assert contents(module)["w"][1] == rounded(dev, second, dtype, "search")
    assert contents(module)["w"][1] != rounded(dev, second, dtype, "floor")


def test_a_module_has_the_same_bytes_after_a_move_a_restart_and_a_save(tmp_path, dev):
    state = {dtype: random_quantized(dtype, (2, 5, 200)) for dtype in (*ORDERED, "qint4_g64_f32")}
    state |= {"up.weight": floats(16, 200), "down.weight": floats(9, 64), "wte": floats(8, 64)}
    args = "--device", "cpu:0", "--device", "cpu:1", "--threads", 1, "--state-dir", tmp_path / "s"
    with (
        Daemon(*args) as daemon,
        devclient.connect(daemon.endpoint, "cpu:0") as first,
        devclient.connect(daemon.endpoint, "cpu:1") as second,
    ):
        module = first.load(state, quantize="qint4", overrides={"down.*": "mxfp4"})
        expected = contents(module)
        assert all(expected[dtype] == (dtype, bytes(state[dtype].data)) for dtype in ORDERED)
        module.publish("m", keep=True)
        module.to(second).move_name("m", "cpu:0")
        assert contents(module) == expected
    with Daemon(*args) as daemon, devclient.connect(daemon.endpoint, "cpu:1") as second:
        module = second.attach("m")
        assert contents(module) == expected
        assert contents(dev.load(module.state_dict())) == expected
        module.save(tmp_path / "m.safetensors")
    assert contents(dev.load(tmp_path / "m.safetensors")) == expected
