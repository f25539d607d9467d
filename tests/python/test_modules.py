"""Modules: loading, reading back, changing, saving, publishing and moving."""

import ml_dtypes
import numpy as np
import pytest
from harness import eventually
from safetensors.numpy import load_file, save_file

import devclient


@pytest.fixture
def state():
    weight = np.random.default_rng(0).standard_normal((4, 64), np.float32)
    return {
        "fc.weight": weight,
        "fc.bias": np.arange(4, dtype=np.float16),
        "head.weight": weight,
        "steps": np.array(7),
        "mask": np.eye(2, dtype=bool),
        "wide": np.array([0.1]),
    }


def assert_same(actual, expected):
    assert set(actual) == set(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


def test_a_state_comes_back_bit_for_bit(dev, state):
    state |= {
        "turned": state["fc.weight"].T,
        "half": np.ones(3, ml_dtypes.bfloat16),
        "tiny": np.ones(3, ml_dtypes.float8_e4m3fn),
        "nothing": np.empty((0, 2), np.int8),
    }
    module = dev.load(state, metadata={"format": "pt"})
    back = module.state_dict()
    assert_same(back, state)
    assert list(module) == list(state) and module.metadata == {"format": "pt"}
    assert back["head.weight"] is back["fc.weight"]
    assert module.entries["head.weight"].tied_to == "fc.weight"
    with pytest.raises(LookupError, match="absent"):
        module["absent"]
    with pytest.raises(devclient.Error, match="read"):
        devclient.fill(module["fc.bias"], 0)
        dev.wait()


def test_a_bool_entry_is_opaque(dev, state, tmp_path):
    mask = state["mask"]
    loaded = dev.load({"host": mask, "device": dev.tensor(mask)})
    loaded.save(tmp_path / "masks.safetensors")
    for module in loaded, dev.load(tmp_path / "masks.safetensors"):
        assert_same(module.state_dict(), {"host": mask, "device": mask})
        for name, entry in module.entries.items():
            assert (entry.dtype, entry.shape) == ("bool", (2, 2))
            assert (module[name].dtype, module[name].shape) == ("uint8", (4,))


def test_quantising_on_the_way(dev, state):
    state["twin.weight"] = state.pop("head.weight")
    module = dev.load(state, quantize="mxfp4")
    floats = dev.tensor(state["fc.weight"])
    expected = devclient.quantize(floats, "mxfp4", scale_rounding="search").numpy()
    again = dev.load(module.state_dict())
    assert (again["fc.weight"].dtype, again["fc.bias"].dtype) == ("mxfp4", "f16")
    np.testing.assert_array_equal(again["twin.weight"].numpy(), expected)


def test_load_state_dict_is_all_or_nothing(dev, state):
    module = dev.load(state)
    bias = module["fc.bias"]
    with pytest.raises(devclient.InvalidError, match="steps") as caught:
        module.load_state_dict({"fc.bias": -state["fc.bias"]})
    assert caught.value.status == "state mismatch"
    assert bias.numpy()[1] == 1
    module.load_state_dict({"fc.bias": -state["fc.bias"]}, strict=False)
    assert bias.numpy()[1] == -1


def test_checkpoints(dev, state, tmp_path):
    del state["head.weight"]
    save_file(state, tmp_path / "model.safetensors")
    reports = []
    module = dev.load(tmp_path, progress=reports.append)
    assert reports[-1].bytes_done == reports[-1].bytes == module.nbytes
    module.save(tmp_path / "back.safetensors")
    assert_same(load_file(tmp_path / "back.safetensors"), state)
    part = dev.load(tmp_path / "model.safetensors", include="fc.*", exclude=["*.bias"])
    assert list(part) == ["fc.weight"]
    with pytest.raises(devclient.NotFoundError, match="absent"):
        dev.load(tmp_path / "absent")


def test_an_exception_in_progress_frees_the_module(dev, memory_used):
    with pytest.raises(ZeroDivisionError):
        dev.load({"big": np.zeros(8 << 20, np.uint8)}, progress=lambda _: 1 / 0)
    dev.wait()
    eventually(lambda: memory_used() < 8 << 20)


def test_publish_attach_and_drop(daemon, dev, state):
    with devclient.connect(daemon.endpoints[1]) as publisher:
        publisher.load(state).publish("shared")
    module = dev.attach("shared")
    with devclient.Node(daemon.endpoints[1]) as node:
        (listed,) = [entry for entry in node.modules() if entry.name == "shared"]
        assert (listed.device, listed.tensors) == ("cpu:0", len(state))
        node.drop_module("shared")
    assert_same(module.state_dict(), state)
    with pytest.raises(devclient.NotFoundError, match="shared"):
        dev.attach("shared")


def test_moving_to_another_device(daemon, dev, state):
    module = dev.load(state)
    with pytest.raises(TypeError, match=r"not 'cpu'.* use state_dict\(\)"):
        module.to("cpu")
    with devclient.connect(daemon.endpoints[1], "cpu:1") as other:
        assert module.to(other) is module and module.session is other
        assert other.stats().bytes_written == 0
        dev.close()
        assert_same(module.state_dict(), state)


def test_a_kept_name_stays_kept_through_a_replacement_and_a_move(daemon, dev, node, state):
    def places():
        return [(each.device, each.durability) for each in node.modules() if each.name == "kept"]

    dev.load({"w": np.zeros(1)}).publish("kept", keep=True)
    dev.load(state).publish("kept")
    assert places() == [("cpu:0", "kept")]
    with devclient.connect(daemon.endpoint, "cpu:1") as other:
        other.load({"w": np.ones(1)}).publish("kept")
        with devclient.connect(daemon.endpoint) as source:
            copy = source.attach("kept").to(other)
        with pytest.raises(devclient.Error, match="different module"):
            copy.move_name("kept", "cpu:0")
        copy.move_name("kept", "cpu:0", replace=True)
        assert places() == [("cpu:1", "kept")]
        assert_same(other.attach("kept").state_dict(), state)
    node.drop_module("kept")
