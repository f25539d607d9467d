"""The types with float scales, and the search: the reference and each kernel set against NumPy."""

import hashlib

import ml_dtypes
import ml_scaled
import numpy as np
import pytest
from kernel_sets import assert_same, results
from ml_formats import BLOCK, FLOATS, MX_ELEMENTS, mx_bytes, mx_encode, round_once
from ml_scaled import TYPES, in_groups

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NaN and Inf are the point

SEARCH = 2
WRITABLE = [kind for kind in TYPES if not kind.ordered and kind.element != "hif8"]
ROW_TYPES = [kind for kind in WRITABLE if not kind.group]


def weights(rows, columns):
    """Bell-shaped with long tails. No release of NumPy changes them."""
    noise = hashlib.shake_128(b"weights").digest(rows * columns * 8)
    parts = np.frombuffer(noise, "<i2").reshape(rows, columns, 4).astype(np.int64)
    return (parts[..., :3].sum(-1) * np.where(parts[..., 3] > 32000, 5, 1) / 2**20).astype("f4")


def awkward(columns):
    """A row of each size that a scale treats differently, and rows that are special."""
    sizes = [-146, -135, -124, -101, -98, -30, -20, -13, -10, 0, 1, 17, 20, 30, 102, 105, 128]
    sized = np.ldexp(weights(len(sizes), columns), np.array(sizes)[:, None])
    special = weights(8, columns)
    special[0], special[1], special[2] = np.abs(special[0]), -np.abs(special[1]), 0.37
    special[3, :64], special[4] = 0, -0.0
    special[5, 3], special[6, -1], special[7, 40] = np.nan, -np.inf, 1000
    return np.vstack([sized, special])


def check_quantize(name, values, expected, params=()):
    for who, found in results("quantize", "f32", name, values.shape, values.tobytes(), params):
        assert_same(found, np.frombuffer(expected, np.uint8), who)


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_every_code_decodes_and_rounds_once(kind):
    rng, rows, columns = np.random.default_rng(0), 40, 291
    groups = -(-columns // (kind.group or columns))
    every = 16 if kind.element == "qint4" else 256
    codes = (np.arange(rows * columns).reshape(rows, columns) % every).astype(np.uint8)
    scales = np.ldexp(rng.uniform(-2, 2, (rows, groups)), rng.integers(-30, 12, (rows, groups)))
    scales[:6] = np.array([0, np.nan, np.inf, 3e38, 1e-40, 7e-43])[:, None]
    scales = scales.astype(FLOATS[kind.scale])
    zero_points = rng.integers(0, every, (rows, groups)).astype(np.uint8)
    data = ml_scaled.to_bytes(kind, codes, scales, zero_points)

    group_of = np.arange(columns) // (kind.group or columns)
    zeros = ml_scaled.element_values(kind, zero_points)[:, group_of]
    values = ml_scaled.element_values(kind, codes) - (
        zeros if kind.zero_points else kind.levels()[2]
    )
    values *= scales.astype(np.float64)[:, group_of]
    if kind.ordered:
        places = rng.permutation(columns).astype("<u4")
        data, values = data + places.tobytes(), values[:, places]
    for target in FLOATS if kind.group in (0, 32) else ["bf16"]:
        for who, found in results("dequantize", kind, target, codes.shape, data):
            assert_same(found, round_once(values, FLOATS[target]), who)


def test_the_landmarks_of_hif8():
    codes = {0x01: 2.0**-22, 0x08: 1, 0x10: 2, 0x18: 0.5, 0x6E: 32768, 0x7E: 2.0**-15, 0x8F: -1.875}
    data = bytes(codes.keys()) + np.float32(1).tobytes()
    for who, found in results("dequantize", "hif8", "f32", (1, len(codes)), data):
        assert_same(found, np.float32(list(codes.values())), who)


@pytest.mark.parametrize("rule", ["plain", "searched"])
@pytest.mark.parametrize("kind", WRITABLE, ids=str)
def test_quantising_follows_the_manual(kind, rule):
    values = awkward(1091)
    chosen = getattr(ml_scaled, rule)(kind, in_groups(values, kind.group))
    expected = ml_scaled.quantized(kind, values, *chosen)
    check_quantize(kind, values, expected, [SEARCH if rule == "searched" else 0])


@pytest.mark.parametrize("columns", [64, 67])
@pytest.mark.parametrize("kind", ROW_TYPES, ids=str)
def test_one_scale_for_the_tensor(kind, columns):
    values = weights(5, columns)
    chosen = ml_scaled.plain(kind, values.reshape(1, 1, -1))
    expected = ml_scaled.quantized(kind, values, *(np.repeat(each, 5, 0) for each in chosen))
    check_quantize(kind, values, expected, [0, 1])


@pytest.mark.parametrize("kind", ROW_TYPES, ids=str)
def test_a_given_scale_and_zero_point(kind):
    """The values are ties, and run past both ends. A row that is not finite stays so."""
    values = np.tile(np.arange(-1000, 1001, dtype="f4") * 0.375, (2, 1))
    values[1, 7] = np.inf
    scales, zero_points = np.float32([0.75, np.nan]), np.full(2, kind.levels()[2])
    if kind.zero_points:
        zero_points[:] = 5, 0
    expected = ml_scaled.quantized(
        kind, values, scales.reshape(2, 1, 1), zero_points.reshape(2, 1, 1), given=True
    )
    check_quantize(kind, values, expected, [0, 0, 0.75, *[5] * kind.zero_points])


@pytest.mark.parametrize("name", MX_ELEMENTS)
def test_an_mx_block_takes_the_better_of_two_scales(name):
    values, element = awkward(1091), MX_ELEMENTS[name]
    blocks, (_, floors) = in_groups(values, BLOCK), mx_encode(values, name)
    scales = np.ldexp(np.float32(1), floors[..., None].astype(int) - 127)
    nearest, bits = ml_scaled.nearest_float(element), ml_dtypes.finfo(element).bits
    plain, doubled = (ml_scaled.search_errors(blocks, scales * by, nearest, bits) for by in (1, 2))
    raised = (ml_scaled.is_searched(blocks, 100) & (doubled + BLOCK < plain))[..., 0]
    assert raised.any() and not raised.all()
    check_quantize(name, values, mx_bytes(*mx_encode(values, name, raised=raised), name), [SEARCH])


def by_one_set(op, source, target, shape, data, params=()):
    return next(results(op, source, target, shape, data, params))[1]


@pytest.mark.parametrize(
    ("name", "group", "most"),
    [
        ("qint4", 32, 0.95),
        ("qint4_g128", 128, 0.9),
        ("qint4_row_zp", 256, 0.95),
        ("qint8", 256, 0.98),
        ("qint8_g32", 32, 0.9),
        ("fp8", 256, 0.9),
        ("mxfp4", 32, 0.98),
        ("mxfp8", 32, 0.9),
        ("mxfp8_e5m2", 32, 0.98),
    ],
)
def test_the_search_gains_and_no_group_loses(name, group, most):
    values, errors = weights(64, 256), []
    for rule in (0, SEARCH):
        data = by_one_set("quantize", "f32", name, values.shape, values.tobytes(), [rule])
        back = np.frombuffer(by_one_set("dequantize", name, "f32", values.shape, data), "f4")
        errors.append(np.square(back - values.ravel(), dtype="f8").reshape(-1, group).sum(1))
    assert (errors[1] <= errors[0]).all()
    assert errors[1].sum() < most * errors[0].sum()


# Kept modules are quantised again when they are restored, so none of these may ever change.
DIGESTS = {
    "qint4": "3b1057e337842ab90c567bcec55cd5f6",
    "qint8": "becc4958e32c201127f49fa348508724",
    "fp8": "88ee3502a50579f7b15342156955e91e",
    "mx": "e6e333feb344cc69184aecaa91a1592f",
}


@pytest.mark.parametrize("family", DIGESTS)
def test_the_bytes_of_every_rule_are_fixed(family):
    values, digests = np.vstack([awkward(291), weights(40, 291)]), {}
    names = [str(kind) for kind in WRITABLE if kind.element == family] or MX_ELEMENTS
    for name in names:
        for rule in (0, 1, SEARCH) if family == "mx" else (0, SEARCH):
            data = values.tobytes()
            for who, found in results("quantize", "f32", name, values.shape, data, [rule]):
                digests.setdefault(who, hashlib.sha256()).update(found)
    for who, digest in digests.items():
        assert digest.hexdigest()[:32] == DIGESTS[family], who
