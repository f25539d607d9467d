"""Every quantised type: its parts on the host and on the device, and its ops."""

import numpy as np
import pytest
from quantized_values import ORDERED, random_quantized, values_of

import devclient
from devclient._arrays import QUANTIZED

MADE_BY_QUANTIZE = [name for name in QUANTIZED if name != "hif8" and "ordered" not in name]
FLOATS = np.random.default_rng(0).standard_normal((2, 3, 200), np.float32)


def assert_close(actual, expected, tolerance):
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def test_the_parts_give_the_values_and_make_the_tensor_again(dev):
    for dtype in MADE_BY_QUANTIZE:
        tensor = dev.tensor(FLOATS, dtype)
        host = tensor.quantized()
        assert_close(tensor.numpy(), FLOATS, 0.15)
        np.testing.assert_allclose(tensor.numpy(), values_of(host), rtol=1e-6, err_msg=dtype)
        assert tensor.elements.numpy().tobytes() == host.elements.tobytes(), dtype
        if host.zero_points is None:
            assert tensor.scales.shape == host.scales.shape
            assert tensor.scales.numpy().tobytes() == host.scales.tobytes(), dtype
        parts = host.elements, host.scales, host.zero_points
        again = devclient.Quantized.from_parts(dtype, host.shape, *parts)
        np.testing.assert_array_equal(again.data, host.data, dtype)


@pytest.mark.parametrize("shape", [(5, 200), (2, 5, 200)])
@pytest.mark.parametrize("dtype", ORDERED)
def test_an_ordered_tensor_from_its_parts(dev, dtype, shape):
    host = random_quantized(dtype, shape)
    tensor = dev.tensor(host)
    np.testing.assert_allclose(tensor.numpy(), values_of(host), rtol=1e-6)
    x = FLOATS if len(shape) == 3 else FLOATS[0]
    assert_close((dev.tensor(x) @ tensor.mT).numpy(), x @ values_of(host).swapaxes(-1, -2), 1e-5)


def test_hif8_is_read(dev):
    elements, scales = np.array([[0x00, 0x08, 0x88]], np.uint8), np.array([3], np.float32)
    host = devclient.Quantized.from_parts("hif8", (1, 3), elements, scales)
    assert dev.tensor(host).numpy().tolist() == [[0, 3, -3]]


@pytest.mark.parametrize("shape", [(0, 40), (3, 0), (7,)])
def test_the_parts_of_odd_shapes(dev, shape):
    for dtype in "qint4", "qint8_row_zp", "fp8_g128", "mxfp4":
        host = dev.zeros(shape, dtype).quantized()
        parts = host.elements, host.scales, host.zero_points
        assert devclient.Quantized.from_parts(dtype, shape, *parts).data.size == host.data.size


def test_a_part_that_is_missing_or_too_many_is_named():
    host = random_quantized("qint4", (2, 64))
    with pytest.raises(devclient.InvalidError, match="4 bytes of zero_points, not 0"):
        devclient.Quantized.from_parts("qint4", (2, 64), host.elements, host.scales)
    with pytest.raises(devclient.InvalidError, match="0 bytes of zero_points, not 4"):
        parts = host.elements, host.scales, host.zero_points
        devclient.Quantized.from_parts("qint4_g32", (2, 64), *parts)


def test_a_type_that_is_spelled_out_gets_its_short_name(dev):
    for spelled, name in {"qint4_g32_zp": "qint4", "qint8_row": "qint8", "fp8_row": "fp8"}.items():
        assert dev.tensor(FLOATS, spelled).dtype == name
    with pytest.raises(devclient.InvalidError, match=r"'qint4_g48'.*qint8, qint4"):
        dev.zeros((2, 48), "qint4_g48")


def test_a_static_scale_and_zero_point(dev):
    scale, zero = dev.tensor([0.5]), dev.tensor([-3.0])
    x = dev.tensor([[0, 1.2, -100, 100]])
    host = devclient.quantize(x, "qint8_row_zp", scale=scale, zero_point=zero).quantized()
    assert host.elements.tolist() == [[-3, -1, -128, 127]]
    assert (host.scales.tolist(), host.zero_points.tolist()) == ([0.5], [-3])


@pytest.mark.parametrize(
    ("activations", "weights"),
    [("f32", "qint4"), ("qint8_g32", "qint4_g128"), ("qint8", "mxfp4"), ("fp8_g128", "fp8")],
)
def test_matmul(dev, activations, weights):
    a, b = dev.tensor(FLOATS[0], activations), dev.tensor(FLOATS[1], weights)
    assert_close((a @ b.T).numpy(), a.numpy() @ b.numpy().T, 1e-5)


def test_scales_of_another_float_type_are_not_misread():
    codes, scales = np.zeros((1, 16), np.uint8), np.ones((1, 1), np.float16)
    assert devclient.Quantized.from_parts("qint4_g32_f16", (1, 32), codes, scales).scales == 1
    with pytest.raises(devclient.InvalidError, match="qint4_g32 has scales of bf16, not f16"):
        devclient.Quantized.from_parts("qint4_g32", (1, 32), codes, scales)


def test_an_override_takes_the_types_that_quantize_does(dev):
    state = {"w": FLOATS[0]}
    assert dev.load(state, overrides={"w": np.int8})["w"].dtype == "qint8"
    with pytest.raises(TypeError, match="overrides maps patterns to types"):
        dev.load(state, overrides=["w=qint8"])
