"""Tensors to and from NumPy and DLPack, and their views."""

import pickle
import sys

import ml_dtypes
import numpy as np
import pytest
from harness import run

import devclient

GRID = np.arange(24).reshape(2, 3, 4)
TYPES = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "int8": np.int8,
    "uint8": np.uint8,
    "int32": np.int32,
    "int64": np.int64,
}


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_whatever_is_not_in_all_is_private():
    names = {name for name in vars(devclient) if not name.startswith("_")}
    assert names - {"run", "torch"} == set(devclient.__all__)
    assert b"devclient._" not in pickle.dumps(devclient.InvalidError("cause"))


@pytest.mark.parametrize("name", TYPES)
def test_each_type_comes_back(dev, name):
    array = GRID.astype(TYPES[name])
    tensor = dev.tensor(array)
    assert (tensor.dtype, tensor.shape, tensor.nbytes) == (name, array.shape, array.nbytes)
    assert_same(tensor.numpy(), array)
    assert_same(dev.tensor(GRID, name).numpy(), array)
    assert_same(dev.zeros(3, TYPES[name]).numpy(), np.zeros(3, TYPES[name]))


def test_bools(dev):
    mask = GRID % 3 == 0
    tensor = dev.tensor(mask)
    assert (tensor.dtype, tensor.nbytes) == ("bool", mask.size)
    assert_same(np.from_dlpack(tensor), mask)
    assert_same(dev.tensor(tensor.mT).numpy(), mask.swapaxes(-1, -2))  # by DLPack
    assert_same(dev.tensor([0, 1], bool).numpy(), np.array([False, True]))
    assert_same(dev.tensor(GRID).astype(bool).numpy(), GRID != 0)
    assert_same(tensor[..., ::2].astype("f16").numpy(), mask[..., ::2].astype(np.float16))
    assert_same(devclient.gather_rows(tensor[0], [2, 0]).numpy(), mask[0, [2, 0]])
    devclient.fill(tensor[:, 1], True)
    mask[:, 1] = True
    assert_same(tensor.numpy(), mask)
    with pytest.raises(devclient.InvalidError, match="bool cannot hold 2"):
        devclient.fill(tensor, 2)


@pytest.mark.parametrize(
    "array",
    [
        GRID.T,
        GRID[:, ::-1, ::2],
        np.asfortranarray(GRID),
        np.broadcast_to(np.float32(7), (3, 5)),
        GRID.astype(">f4"),
        GRID.astype(">i8").T,
        np.frombuffer(bytes(range(17)), np.int32, offset=1),
        np.array(2.5, np.float32),
        np.float16(3),
        np.empty((0, 4), np.float32),
        np.empty((3, 0), np.int8),
    ],
)
def test_any_layout_comes_back(dev, array):
    assert_same(dev.tensor(array).numpy(), np.asarray(array, array.dtype.newbyteorder("=")))


def test_megabytes_come_back(either):
    array = np.random.default_rng(0).integers(0, 256, 9_000_001, np.uint8)
    assert_same(either.tensor(array).numpy(), array)


def test_float64_and_lists(dev):
    assert_same(dev.tensor(np.array([0.1])).numpy(), np.array([0.1], np.float32))
    assert_same(dev.tensor([[1, 2]]).numpy(), np.array([[1, 2]]))
    assert_same(dev.tensor([np.inf, 1e-300]).numpy(), np.array([np.inf, 0], np.float32))
    with pytest.raises(devclient.InvalidError, match="too large for f32"):
        dev.tensor([1e300])


@pytest.mark.parametrize(
    ("data", "dtype", "message"),
    [
        (np.ones(2, np.int16), None, "int16: give a dtype"),
        ([2], "bool", "exactly"),
        (["text"], None, "no device holds"),
        ([300], "int8", "exactly"),
        ([0.5], "int32", "exactly"),
        (np.ones(2, np.complex64), "f32", "complex"),
        ([1.0], "f33", "the types are"),
        (np.ones((1,) * 9), None, "the limit is 8"),
    ],
)
def test_data_that_does_not_fit_is_refused(dev, data, dtype, message):
    with pytest.raises(devclient.InvalidError, match=message):
        dev.tensor(data, dtype)


@pytest.mark.parametrize(
    ("name", "fp8"), [("mxfp8", ml_dtypes.float8_e4m3fn), ("mxfp8_e5m2", ml_dtypes.float8_e5m2)]
)
def test_fp8_arrays_are_exact(dev, name, fp8):
    array = np.linspace(-400, 400, 2 * 40).reshape(2, 40).astype(fp8)
    tensor = dev.tensor(array)
    assert tensor.dtype == name
    assert_same(tensor.numpy(), array.astype(np.float32))
    assert_same(tensor.quantized().elements, array)


@pytest.mark.parametrize("name", ["qint8", "mxfp8", "mxfp8_e5m2", "mxfp4"])
def test_quantised_tensors_keep_their_bytes(dev, name):
    values = np.random.default_rng(0).standard_normal((3, 45), np.float32)
    tensor = dev.tensor(values, name)
    host = tensor.quantized()
    assert np.abs(tensor.numpy() - values).max() < 1
    assert host.elements.tobytes() == tensor.elements.numpy().tobytes()
    assert host.scales.tobytes() == tensor.scales.numpy().tobytes()
    assert host.scales.shape == tensor.scales.shape
    again = devclient.Quantized.from_parts(name, host.shape, host.elements, host.scales)
    assert_same(dev.tensor(again).numpy(), tensor.numpy())
    with pytest.raises(devclient.InvalidError, match="bytes"):
        devclient.Quantized(name, (4, 45), host.data)


def test_views_share_memory_and_outlive_their_base(dev):
    base = dev.tensor(GRID)
    view = base[-1][1:].reshape(-1, 2)
    base[1].write(-GRID[1])
    base.free()
    assert_same(view.numpy(), -GRID[1, 1:].reshape(-1, 2))
    assert [row.shape for row in view] == [(2,)] * 4
    assert view[3:1].shape == (0, 2)
    with pytest.raises(devclient.InvalidError, match="backward"):
        view[::-1]
    with pytest.raises(devclient.InvalidError, match="first dimension"):
        dev.zeros((2, 32), "mxfp4")[:, 0]
    with pytest.raises(devclient.InvalidError):
        view.reshape(3, -1)


def test_write_and_out(dev):
    tensor, out = dev.zeros((2, 3, 4), "int64"), np.empty_like(GRID)
    tensor.write(GRID + 1, borrow=True)
    dev.wait()
    assert tensor.numpy(out) is out
    assert_same(out, GRID + 1)
    with pytest.raises(devclient.InvalidError, match=r"\[4, 3, 2\]"):
        tensor.write(GRID.T)
    with pytest.raises(devclient.InvalidError, match="C-contiguous"):
        tensor.numpy(np.asfortranarray(out))


def test_dlpack_both_ways(dev):
    class Foreign:
        def __init__(self, source):
            self.__dlpack__ = source.__dlpack__
            self.__dlpack_device__ = source.__dlpack_device__

    tensor = dev.tensor(Foreign(GRID.T))
    assert_same(np.from_dlpack(tensor), GRID.T)
    assert_same(np.asarray(tensor), GRID.T)
    halves = GRID.astype(ml_dtypes.bfloat16)
    assert_same(dev.tensor(Foreign(dev.tensor(halves))).numpy(), halves)
    with pytest.raises(BufferError, match="always a copy"):
        tensor.__dlpack__(copy=False)


def test_a_tensor_stays_in_its_session(dev):
    tensor = dev.tensor(GRID)
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(tensor)
    with pytest.raises(TypeError, match=r"not 'cpu'.* use numpy\(\)"):
        tensor.to("cpu")
    with devclient.connect(dev.endpoint, "cpu:1") as other:
        with pytest.raises(devclient.InvalidError):
            devclient.copy(tensor, out=other.zeros(GRID.shape, "int64"))
        assert_same(tensor.to(other).numpy(), GRID)


def test_numpy_is_the_only_dependency(daemon):
    script = """if True:
        import sys
        sys.modules["ml_dtypes"] = None
        import devclient
        assert not {"torch", "zmq", "msgpack", "typing_extensions"} & set(sys.modules)
        half = devclient.connect(sys.argv[1]).tensor([1.5], "bf16")
        print(half.astype("f32").numpy())
        half.numpy()
    """
    result = run(sys.executable, "-c", script, daemon.endpoint)
    assert result.stdout == "[1.5]\n"
    assert "UnsupportedError" in result.stderr and "pip install ml_dtypes" in result.stderr


@pytest.mark.parametrize(
    "key",
    [np.s_[:, 1], np.s_[..., ::2], np.s_[1, 1:, 2], np.s_[::2], np.s_[None, :, -1], np.s_[1, 2, 3]]
    + [np.s_[:, 2:1], np.s_[5:, 1:], np.s_[...]],
    ids=str,
)
def test_a_slice_of_any_dimension_is_a_view(dev, key):
    array = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
    base = dev.tensor(array)
    for view, expected in (base[key], array[key]), (base.mT[key], array.swapaxes(1, 2)[key]):
        np.testing.assert_array_equal(view.numpy(), expected, strict=True)
        if min(expected.shape, default=0) > 1:
            assert view.strides == tuple(stride // 4 for stride in expected.strides)
        np.testing.assert_array_equal(view.astype("f16").numpy(), expected)
    base[key].write(-array[key])
    array[key] *= -1
    np.testing.assert_array_equal(base.numpy(), array)


def test_permute_and_as_strided_take_what_numpy_gives(dev):
    assert_same(dev.tensor(GRID).permute((2, 0, -2)).numpy(), GRID.transpose(2, 0, 1))
    assert dev.arange(200).as_strided(2, 3, np.uint8(100)).numpy().tolist() == [100, 103]
    for strides, offset in ((1, 1), 0), (1, -1):
        with pytest.raises(devclient.InvalidError, match="a stride for each dimension"):
            dev.zeros(4).as_strided(2, strides, offset)


def test_a_range_of_numpy_scalars_does_not_wrap(dev):
    assert dev.arange(np.int8(-100), np.int8(100), 50.0).numpy().tolist() == [-100, -50, 0, 50]


@pytest.mark.parametrize("bounds", [(2**70,), (1e300,), (10**400,), (0, 1, 1e-320)])
def test_too_long_a_range_is_refused(dev, bounds):
    with pytest.raises(devclient.InvalidError, match=r"more than 2\^48 elements|finite"):
        dev.arange(*bounds)
