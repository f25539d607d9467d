"""The reference and each kernel set agree with ml_dtypes, bit for bit."""

import math

import ml_dtypes
import numpy as np
import pytest
from kernel_sets import assert_same, results
from ml_formats import BLOCK, FLOATS, MX_ELEMENTS, mx_bytes, mx_decode, mx_encode, round_once

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NaN and Inf are the point

BF16 = ml_dtypes.bfloat16
EVERY_16_BITS = np.arange(65536, dtype=np.uint16)


def f32_around(values):
    """Each value in f32, between its two neighbours."""
    bits = values.astype(np.float32).view(np.uint32)
    return np.stack([bits - 1, bits, bits + 1], axis=-1).ravel().view(np.float32)


def every_value(name):
    """All of a 16-bit type. Of f32, all of bf16, which has every tie of the MX types, and more."""
    return (
        f32_around(EVERY_16_BITS.view(BF16)) if name == "f32" else EVERY_16_BITS.view(FLOATS[name])
    )


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("source", FLOATS)
def test_cast(source, target):
    values = every_value(source)
    if source == "f32":
        bf16_ties = (EVERY_16_BITS.astype(np.uint32) << 16 | 0x8000).view(np.float32)
        f16 = np.append(EVERY_16_BITS[:0x7C00].view(np.float16).astype(np.float32), 65536)
        f16_ties = (f16[1:] + f16[:-1]) / 2
        values = np.concatenate([values, *map(f32_around, (bf16_ties, f16_ties, -f16_ties))])
    expected = values.astype(np.float32).astype(FLOATS[target])
    for who, found in results("cast", source, target, (1, values.size), values.tobytes()):
        assert_same(found, expected, who)


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("name", MX_ELEMENTS)
def test_every_code_decodes_under_every_scale(name, target):
    columns = 257  # the odd one starts a block, and half fills a byte of fp4
    codes = np.tile(np.arange(columns) % (16 if name == "mxfp4" else 256), (256, 1)).astype(
        np.uint8
    )
    scales = (np.arange(256)[:, None] + 37 * np.arange(9)).astype(np.uint8)
    expected = round_once(mx_decode(codes, scales, name), FLOATS[target])
    data = mx_bytes(codes, scales, name)
    for who, found in results("dequantize", name, target, codes.shape, data):
        assert_same(found, expected, who)


def check_quantize(values, source, name, ceil):
    expected = np.frombuffer(mx_bytes(*mx_encode(values, name, ceil), name), np.uint8)
    for who, found in results(
        "quantize", source, name, values.shape, values.tobytes(), [int(ceil)]
    ):
        assert_same(found, expected, who)


@pytest.mark.parametrize("ceil", [False, True], ids=["floor", "ceil"])
@pytest.mark.parametrize("name", MX_ELEMENTS)
@pytest.mark.parametrize("source", ["bf16", "f16"])
def test_every_value_sets_the_scale_of_its_block(source, name, ceil):
    values = every_value(source)
    blocks = np.zeros((values.size, BLOCK), values.dtype)
    blocks[np.arange(values.size), np.arange(values.size) % 31] = values
    blocks[:, 31] = values.astype(np.float32) * -0.3
    check_quantize(blocks, source, name, ceil)


@pytest.mark.parametrize("ceil", [False, True], ids=["floor", "ceil"])
@pytest.mark.parametrize("name", MX_ELEMENTS)
@pytest.mark.parametrize("source", FLOATS)
def test_every_value_encodes_in_every_binade(source, name, ceil):
    """A leader in each block pushes its 31 neighbours down through the element type, to zero."""
    values = every_value(source)
    runs = np.resize(values, (math.ceil(values.size / 31), 31))
    info = ml_dtypes.finfo(MX_ELEMENTS[name])
    binades = round(math.log2(float(info.max) / float(info.smallest_subnormal))) + 3
    top = np.abs(runs.astype(np.float64)).max(axis=1, keepdims=True)
    largest = float(ml_dtypes.finfo(values.dtype).max)
    leaders = [np.minimum(top * 2.0**down, largest).astype(values.dtype) for down in range(binades)]
    if source == "f32":  # which has three times the values
        leaders = leaders[:1] + leaders[-6:]
    blocks = np.concatenate([np.hstack([leader, runs]) for leader in leaders])
    check_quantize(blocks, source, name, ceil)


@pytest.mark.parametrize("columns", [1, 33, 255, 1313])
@pytest.mark.parametrize("name", MX_ELEMENTS)
def test_short_last_blocks_use_only_their_own_elements(name, columns):
    rng = np.random.default_rng(columns)
    values = rng.standard_normal((6, columns)) * 1000.0 ** np.arange(6)[:, None]
    check_quantize(values.astype(BF16), "bf16", name, False)


@pytest.mark.parametrize(
    ("block", "ceil", "scale", "codes"),
    [
        ([7, -1], False, 127, [7, 10]),  # clips to 6
        ([7, -1], True, 128, [6, 9]),  # comes back as 8
        ([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], True, 127, [7, 0, 2, 2, 4, 4, 6, 6]),
        ([4, -0.0, -0.1], False, 127, [6, 8, 8]),
        ([0, -0.0], True, 0, [0, 8]),
        ([2.0**-127, 2.0**-133], False, 0, [2, 0]),
        ([1, math.nan], False, 255, [0, 0]),
        ([-1, -math.inf], True, 255, [0, 0]),
    ],
)
def test_the_documented_mxfp4_cases(block, ceil, scale, codes):
    values = np.tile(np.pad(block, (0, BLOCK - len(block))).astype(BF16), (8, 1))
    codes = np.tile(np.pad(codes, (0, BLOCK - len(codes))).astype(np.uint8), (8, 1))
    expected = mx_bytes(codes, np.full(8, scale, np.uint8), "mxfp4")
    for who, found in results(
        "quantize", "bf16", "mxfp4", (8, BLOCK), values.tobytes(), [int(ceil)]
    ):
        assert found == expected, who


def check_qint8(values, source, per_tensor):
    wide = values.astype(np.float32)
    amax = np.abs(wide).max(axis=None if per_tensor else 1, keepdims=True)
    scales = np.where(np.isfinite(amax), amax / np.float32(127), np.float32("nan"))
    scales = np.broadcast_to(scales, (len(values), 1))
    codes = np.where(scales > 0, np.clip(np.rint(wide / scales), -127, 127), 0).astype(np.int8)
    params = [0, int(per_tensor)]
    for who, found in results("quantize", source, "qint8", values.shape, values.tobytes(), params):
        assert_same(found[values.size :], scales, who)
        assert_same(found[: values.size], codes, who)


@pytest.mark.parametrize("source", FLOATS)
def test_qint8_rows_of_every_size(source):
    """The rows go from zeros, through scales that underflow, to Inf and NaN."""
    values = every_value(source)
    check_qint8(values.reshape(-1, 2), source, False)
    check_qint8(values.reshape(-1, 1024), source, False)


@pytest.mark.parametrize("per_tensor", [False, True])
def test_qint8_ties(per_tensor):
    row = f32_around(np.arange(-126.5, 127))
    values = np.stack([np.append(row, 127), np.append(row, 127) / 4, np.append(row * 0, 0)])
    check_qint8(values.astype(np.float32), "f32", per_tensor)


@pytest.mark.parametrize("target", FLOATS)
def test_every_int8_code_is_scaled_and_rounded_once(target):
    codes = np.arange(-128, 128).astype(np.int8)
    # A tie divided by a code makes a scale whose product, in f32, falls back on that tie.
    ties = np.array([1 + 2.0**-8, 1 + 3 * 2.0**-8, 1 + 2.0**-11, 1 + 3 * 2.0**-11])
    edges = [0, -1, 1e-45, 3e-41, 1e-7, 516, 3e38, math.inf, math.nan]
    scales = np.append(ties[:, None] / np.arange(1, 128), edges).astype(np.float32)
    expected = round_once(scales.astype(np.float64)[:, None] * codes, FLOATS[target])
    data = np.tile(codes, scales.size).tobytes() + scales.tobytes()
    for who, found in results("dequantize", "qint8", target, expected.shape, data):
        assert_same(found, expected, who)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = [  # in the order of dev_activation_t, each times the value of a gated pair
    lambda g, v: np.maximum(g, 0) * v,
    lambda g, v: g * (1 + np.vectorize(math.erf)(g / math.sqrt(2))) / 2 * v,
    lambda g, v: g * (1 + np.tanh(math.sqrt(2 / math.pi) * (g + 0.044715 * g**3))) / 2 * v,
    lambda g, v: g * sigmoid(g) * v,
    lambda g, v: np.minimum(g, 7) * sigmoid(1.702 * np.minimum(g, 7)) * (np.clip(v, -7, 7) + 1),
]


@pytest.mark.parametrize(
    ("function", "gate"), [(f, gate) for f in range(5) for gate in range(3) if (f, gate) != (4, 0)]
)
def test_activations_follow_their_textbook_forms(function, gate):
    values = (5 * np.random.default_rng(gate).standard_normal((5, 1400))).astype(np.float32)
    x = values.astype(np.float64)
    pair = [(x, 1), (x[:, :700], x[:, 700:]), (x[:, 0::2], x[:, 1::2])][gate]
    expected = ACTIVATIONS[function](*pair)
    data, params, columns = values.tobytes(), [function, gate], expected.shape[1]
    for who, found in results("activate", "f32", "f32", x.shape, data, params, columns):
        found = np.frombuffer(found, np.float32).reshape(expected.shape)
        np.testing.assert_allclose(found, expected, rtol=2e-6, atol=1e-7, err_msg=who)
