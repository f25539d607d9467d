"""unary, binary, select, arange and cast against PyTorch's own."""

import math
from functools import partial

import numpy as np
import pytest
import torch

import devclient

INF, NAN = math.inf, math.nan
FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
INTEGERS = {"int8": torch.int8, "uint8": torch.uint8, "int32": torch.int32, "int64": torch.int64}
DTYPES = FLOATS | INTEGERS | {"bool": torch.bool}

SIGNED = ["neg", "abs", "sign"]
ROUNDINGS = ["floor", "ceil", "round", "trunc"]
SMOOTH = ["reciprocal", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "erf"]
ARITHMETIC = ["add", "sub", "mul", "div", "floor_div", "remainder", "pow", "min", "max"]
BITWISE = ["and", "or", "xor"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
TORCH_NAMES = {"floor_div": "floor_divide", "min": "minimum", "max": "maximum"}
TORCH_NAMES |= {name: f"bitwise_{name}" for name in [*BITWISE, "not"]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def theirs(function):
    return getattr(torch, TORCH_NAMES.get(function, function))


def values(dtype):
    """The edges of a type, and a few ordinary values."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        edges = torch.tensor([0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 4, 20, 100, INF, NAN])
        return torch.cat([edges, -edges, 3 * torch.randn(38)]).to(dtype)
    least, most = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    edges = torch.tensor([least, least + 1, most - 1, most, *range(-7, 8), 63, 64])
    return torch.cat([edges.to(dtype), torch.randint(least, most, (20,), dtype=dtype)])


def assert_same(ours, expected, steps=0, zero_signs=True):
    """Within that many of f32's steps and one rounding, with the same NaNs and signs of zero."""
    found = torch.from_dlpack(ours)
    rtol = steps and max(steps * 2**-23, torch.finfo(found.dtype).eps)
    atol = steps and torch.finfo(found.dtype).tiny
    torch.testing.assert_close(found, expected, rtol=rtol, atol=atol, equal_nan=True)
    if zero_signs:
        assert torch.equal(found[expected == 0].signbit(), expected[expected == 0].signbit())


def binary(dev, a, b, function, **options):
    return devclient.binary(dev.tensor(a), dev.tensor(b), function, **options)


# ---- unary ----


@pytest.mark.parametrize("dtype", FLOATS.values())
@pytest.mark.parametrize("function", SIGNED + ROUNDINGS + SMOOTH)
def test_unary_of_floats(dev, function, dtype):
    x = values(dtype)
    expected = theirs(function)(x.double()).to(dtype)
    assert_same(devclient.unary(dev.tensor(x), function), expected, 4 * (function in SMOOTH))


@pytest.mark.parametrize("dtype", INTEGERS.values())
@pytest.mark.parametrize("function", [*SIGNED, "not"])
def test_unary_of_integers(dev, function, dtype):
    x = values(dtype)
    assert_same(devclient.unary(dev.tensor(x), function), theirs(function)(x))


@pytest.mark.parametrize("scale", [1e3, 1e6, 2e8, 1e30])
@pytest.mark.parametrize("function", ["sin", "cos"])
def test_large_angles(dev, function, scale):
    x = scale * torch.rand(5000)
    assert_same(devclient.unary(dev.tensor(x), function), theirs(function)(x.double()).float(), 4)


# ---- binary ----


@pytest.mark.parametrize("dtype", FLOATS.values())
@pytest.mark.parametrize("function", ARITHMETIC + COMPARISONS)
def test_binary_of_floats(dev, function, dtype):
    a, b = values(dtype)[:, None], values(dtype)
    expected = theirs(function)(a.float(), b.float())
    if function == "remainder":  # PyTorch's vectors and scalars give zeros different signs
        expected = torch.where(expected == 0, torch.zeros(()).copysign(a.float()), expected)
    expected = expected if function in COMPARISONS else expected.to(dtype)
    ours = binary(dev, a, b, function)
    assert_same(ours, expected, 2 * (function == "pow"), function not in ("min", "max"))


@pytest.mark.parametrize("function", ["floor_div", "remainder"])
def test_floor_division_of_ordinary_floats(dev, function):
    a, b = 1000 * torch.randn(3000), torch.randn(3000) + torch.tensor([4, -4]).repeat(1500)
    a[:2], b[:2] = torch.tensor([1.0, 6.0]), torch.tensor([0.1, -2.0])
    assert_same(binary(dev, a, b, function), theirs(function)(a, b), zero_signs=False)


@np.errstate(all="ignore")
def test_a_remainder_is_exact_whatever_the_quotient(dev):
    a, b = torch.randint(-(2**31), 2**31, (2, 20000), dtype=torch.int32).view(torch.float32)
    a[0], b[0] = torch.finfo(torch.float32).max, 3 * 2.0**-149
    expected = torch.from_numpy(np.remainder(a.numpy(), b.numpy()))  # PyTorch's quotient overflows
    assert_same(binary(dev, a, b, "remainder"), expected, zero_signs=False)


@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5, 1e-46, NAN])
def test_a_scalar_exponent_gives_what_a_tensor_does(dev, exponent):
    x, scalar = values(torch.float32), torch.tensor(exponent, dtype=torch.float32)
    assert_same(binary(dev, x, scalar, "pow"), x.pow(torch.full_like(x, exponent)), 3)


def test_a_power_that_f32_holds_is_exact(dev):
    a, b = torch.arange(-10.0, 11)[:, None], torch.arange(8.0)
    assert_same(binary(dev, a, b, "pow"), a.double().pow(b).float())
    assert binary(dev, 2.0**64, -2.0, "pow").numpy() == 2.0**-128


@pytest.mark.parametrize("dtype", INTEGERS.values())
@pytest.mark.parametrize("function", ARITHMETIC + BITWISE + COMPARISONS)
def test_binary_of_integers(dev, function, dtype):
    a, b = values(dtype)[:, None], values(dtype)
    if function in ("div", "floor_div", "remainder"):
        b = b[(b != 0) & (b.long() != -1)]  # PyTorch raises, or traps
    peer = partial(torch.div, rounding_mode="trunc") if function == "div" else theirs(function)
    assert_same(binary(dev, a, b, function), peer(a, b))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integer_division_never_traps(dev, dtype):
    least = torch.iinfo(dtype).min
    a, b = torch.tensor([[least, 5, least, -5, 0], [-1, -1, 0, 0, 0]], dtype=dtype)
    assert binary(dev, a, b, "div").numpy().tolist() == [least, -5, 0, 0, 0]
    assert binary(dev, a, b, "floor_div").numpy().tolist() == [least, -5, 0, 0, 0]
    assert binary(dev, a, b, "remainder").numpy().tolist() == [0] * 5


@pytest.mark.parametrize("function", ["add", "mul", "min", "max", *BITWISE, *COMPARISONS])
def test_any_byte_but_0_is_true(dev, function):
    a, b = (torch.tensor([0, 1, 2, 128, 255], dtype=torch.uint8).view(s) for s in [(5, 1), (5,)])
    ours = binary(dev, a.view(torch.bool), b.view(torch.bool), function)
    assert torch.equal(torch.from_dlpack(ours).view(torch.uint8), theirs(function)(a > 0, b > 0))


def test_mixed_floats_have_the_type_that_pytorch_gives(dev):
    tensors = [torch.randn(shape).to(dtype) for shape in [(), (9,)] for dtype in FLOATS.values()]
    for a in tensors:
        for b in tensors:
            expected = (a.float() * b.float()).to(torch.result_type(a, b))
            assert_same(binary(dev, a, b, "mul"), expected)
            assert_same(binary(dev, a, b, "mul", dtype="f32"), a.float() * b.float())


def test_mixed_floats_compare_exactly(dev):
    a, b = torch.tensor([0.1, 0.5]).bfloat16(), torch.tensor([0.1, 0.5])
    assert binary(dev, a, b, "eq").numpy().tolist() == [False, True]


@pytest.mark.parametrize(
    "shapes", [[(3, 1, 5), (4, 1)], [(), (2, 3)], [(), ()], [(2, 0, 1), (1, 7)], [(1,), (1, 1)]]
)
def test_broadcasting(dev, shapes):
    a, b = map(torch.randn, shapes)
    assert_same(binary(dev, a, b, "sub"), a - b)


def test_views_in_place(dev):
    a, b = torch.randn(70, 100), torch.randn(45, 70)
    whole = dev.tensor(a)
    view = whole[:, 10::2]
    devclient.binary(view, dev.tensor(b).T, "add", out=view)
    a[:, 10::2] += b.T
    assert_same(whole, a)


@pytest.mark.parametrize("dtype", FLOATS.values())
@pytest.mark.parametrize("function", ARITHMETIC)
def test_out_may_be_b_or_both(dev, function, dtype):
    a, b = torch.randn(2, 3, 1100).to(dtype)
    for part in slice(None), slice(1, None, 2):
        x, y = dev.tensor(a)[:, part], dev.tensor(b)[:, part]
        for left in x, y:
            expected = torch.from_dlpack(devclient.binary(left, y, function))
            assert_same(devclient.binary(left, y, function, out=y), expected)


# ---- select, arange and cast ----


def test_select_into_b_is_masked_fill(dev):
    x, mask = torch.randn(5, 70), torch.rand(70) < 0.5
    ours = dev.tensor(x)
    devclient.select(dev.tensor(mask), dev.tensor(-INF), ours, out=ours)
    assert_same(ours, x.masked_fill(mask, -INF))


@pytest.mark.parametrize("dtype", DTYPES.values())
def test_select(dev, dtype):
    a = values(dtype)
    condition, b = torch.rand(3, 5, len(a)) < 0.5, values(dtype)[[1, 0, 1, 0, 1], None]
    given = condition, a, b
    assert_same(devclient.select(*map(dev.tensor, given)), torch.where(*given))


@pytest.mark.parametrize(
    "bounds", [(5,), (0,), (2, 9), (9, -3, -2), (0.0, 1, 0.1), (1, 2.5), (2**60, 2**60 + 5)]
)
def test_arange(dev, bounds):
    expected = torch.arange(*bounds)
    assert_same(dev.arange(*bounds), expected, int(expected.is_floating_point()))


@pytest.mark.parametrize("dtype", FLOATS | INTEGERS)
def test_arange_fills_each_row_of_a_view(dev, dtype):
    out = dev.zeros((40, 3), dtype)
    devclient.arange(out.T, 5, 3)
    assert_same(out, torch.arange(5, 125, 3).to(DTYPES[dtype])[:, None].expand(40, 3))


@pytest.mark.parametrize("source", DTYPES)
def test_cast(dev, source):
    for name, dtype in DTYPES.items():
        x = values(DTYPES[source])
        if source in FLOATS and name in INTEGERS:  # outside the range, PyTorch's is undefined
            x = x[(x > (-1 if name == "uint8" else -128)) & (x < 128)]
        x = x.repeat(3, 1)
        assert_same(devclient.cast(dev.tensor(x).T, name), x.T.to(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_cast_to_an_integer_saturates(dev, dtype):
    least, most = torch.iinfo(DTYPES[dtype]).min, torch.iinfo(DTYPES[dtype]).max
    x = dev.tensor([NAN, INF, -INF, most + 1.0, least - 1.0, -0.9], "f32")
    assert devclient.cast(x, dtype).numpy().tolist() == [0, most, least, most, least, 0]


# ---- bad input ----


def test_bad_input_is_refused_with_its_cause(dev):
    x, whole, mask = (dev.zeros((2, 3), dtype) for dtype in ("f32", "int32", "bool"))
    tall, wide = dev.zeros((0, 2**30, 1)), dev.zeros((0, 1, 2**30))
    for call, message in [
        (lambda: devclient.unary(whole, "exp"), "must be f32, f16 or bf16 for exp: cast it"),
        (lambda: devclient.unary(x, "not"), "int64 or bool for not"),
        (lambda: devclient.unary(x, "tan"), "'tan' is not one of"),
        (
            lambda: devclient.unary(whole, "neg", "int64"),
            r"out is int64\[2, 3\], but must be int32",
        ),
        (lambda: devclient.binary(x, whole, "add"), "only floats may differ in type"),
        (lambda: devclient.binary(mask, mask, "sub"), "a is bool.* for sub"),
        (lambda: devclient.binary(x, x, "lt", "f32"), "must be bool"),
        (lambda: devclient.binary(x, x.T, "add"), r"b is f32\[3, 2\], and they do not broadcast"),
        (lambda: devclient.binary(tall, wide, "add"), r"at most 2\^48"),
        (lambda: devclient.binary(x, x[0], "add", out=x), "shares memory with b"),
        (lambda: devclient.binary(x, x, "add", out=dev.zeros((5, 2, 3))), r"must be f32\[2, 3\]"),
        (lambda: devclient.select(whole, x, x), "condition is int32.*must be bool"),
        (lambda: devclient.select(mask, x, whole), "must have one type"),
        (lambda: devclient.arange(whole, 0, 0.5), "step is 0.5, but for int32 must be a whole"),
        (lambda: devclient.arange(x, NAN, 1), "start is nan"),
        (lambda: devclient.arange(mask, 0, 1), "out is bool"),
        (lambda: dev.arange(0, 5, 0), "step"),
        (lambda: dev.arange(INF), "finite"),
        (lambda: dev.arange(200, dtype="int8"), "int8 cannot hold 199"),
        (lambda: dev.arange(2**60 + 1, 2**60 + 5), "f64 cannot hold"),
        (lambda: devclient.cast(x, "qint8"), "out is qint8"),
    ]:
        with pytest.raises(devclient.Error, match=message):
            call()
