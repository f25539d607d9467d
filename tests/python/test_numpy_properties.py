"""Random expressions on tensors, against the same on NumPy's arrays."""

import functools
import operator

import ml_dtypes
import numpy as np
import pytest

import devclient

TYPES = (np.bool_, np.int8, np.uint8, np.int32, np.int64, np.float16, np.float32)
NEAREST = {"float64": np.float32, "int16": np.int32, "uint64": np.int64}
REFUSALS = (TypeError, ValueError, IndexError, OverflowError)
NUMBERS = (True, 0, 1, 2, 3, -2, 7, 64, 200, 2**40, 0.5, -2.5, 3.0, np.inf, np.nan)
IN_PLACE = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
IN_PLACE += ("and", "or", "xor", "lshift", "rshift")
BINARY = [
    *(getattr(operator, f"__{name}__") for name in (*IN_PLACE, "eq", "ne", "lt", "le", "gt", "ge")),
    *(np.minimum, np.maximum, np.logical_and, np.logical_or, np.logical_xor),
    lambda a, b: divmod(a, b)[1],
]
UNARY = [
    *(operator.neg, operator.pos, operator.invert, abs, np.sign, np.square, np.fabs),
    *(np.floor, np.ceil, np.trunc, np.rint, np.sqrt, np.exp, np.log, np.sin, np.cos, np.tanh),
    *(np.isnan, np.isinf, np.isfinite, np.logical_not),
    lambda x: np.clip(x, 1, 4),
]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Draw:
    def __init__(self, dev):
        self.dev, self.rng = dev, np.random.default_rng(0)

    def one_of(self, choices):
        return choices[self.rng.integers(len(choices))]

    def shape(self, least_rank=0):
        rank = self.rng.integers(least_rank, 5)
        return tuple(int(self.one_of((0, *[1, 2, 3, 4] * 6))) for _ in range(rank))

    def array(self, shape, dtype=None, special=True):
        dtype = dtype or self.one_of(TYPES)
        values = np.array(self.rng.integers(-4, 9, shape))
        if np.dtype(dtype).kind == "f":
            odd = self.rng.random(shape) < 0.1 * special
            values = np.where(odd, self.rng.choice([np.nan, np.inf], shape), values / 2)
        return values.astype(dtype)

    def pair(self, shape, **options):
        """An array and a tensor with the same values and strides, which are seldom dense."""
        order, step = self.rng.permutation(len(shape)), self.one_of((1, 1, 2))
        base = self.array([shape[i] * step for i in order], **options)
        key = (*[slice(None, None, step)] * len(shape), ...)
        return [each[key].transpose(np.argsort(order)) for each in (base, self.dev.tensor(base))]

    def operand(self, shape):
        """Something that broadcasts to the shape: for NumPy, and for devd."""
        shape = [self.one_of((n, n, 1)) for n in shape[self.rng.integers(len(shape) + 1) :]]
        kind = self.rng.integers(4)
        if kind == 0:
            return self.pair(shape)
        if kind == 1:
            return [self.array(shape, self.one_of((*TYPES, np.float64)))] * 2
        return [self.array((), self.one_of(TYPES))[()] if kind == 2 else self.one_of(NUMBERS)] * 2

    def key(self, shape):
        parts, axis, picked = [], 0, self.one_of(((2,), (3,), (2, 1), (0,), ()))
        while axis < len(shape) and self.rng.random() < 0.9:
            n, kind, width = shape[axis], self.rng.integers(8), 1
            if kind < 2:
                part = slice(*self.rng.integers(-n - 1, n + 2, 2), self.one_of((1, 2)))
            elif kind == 2 and n:
                part = int(self.rng.integers(-n, n))
            elif kind < 5 and n:
                part = self.rng.integers(-n, n, self.one_of((picked, picked, picked[-1:])))
            elif kind == 5:
                width = min(self.one_of((1, 2)), len(shape) - axis)
                part = self.rng.random(shape[axis : axis + width]) < 0.6
            elif kind == 6 and not any(each is ... for each in parts):
                part, width = ..., len(shape) - axis - 1
                parts.append(part)
                part, width = slice(1, None), width + 1
            else:
                part, width = (None, 0) if len(parts) < 2 else (slice(None), 1)
            parts.append(part)
            axis += width
        forms = (self.dev.tensor, np.asarray, lambda part: part.tolist() if part.size else part)
        ours = [self.one_of(forms)(p) if isinstance(p, np.ndarray) else p for p in parts]
        return tuple(parts), tuple(ours)


@pytest.fixture
def draw(dev):
    return Draw(dev)


def assert_agree(use, *pairs):
    """`use` raises for both sides of the pairs, or gives the same values in the same type."""
    theirs, ours = zip(*pairs, strict=True)
    case = f"{use} of {theirs!r}"
    try:
        expected = np.asarray(use(*theirs))
    except REFUSALS:
        with pytest.raises(REFUSALS):
            use(*ours).numpy()
            pytest.fail(case)
        return
    expected = expected.astype(NEAREST.get(expected.dtype.name, expected.dtype))
    actual = use(*ours).numpy()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case
    if expected.dtype.kind == "f":
        error = 8 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=error, atol=error, err_msg=case)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=case)


def is_beyond_devd(use, a, b):
    """An integer power that NumPy refuses or wraps in int16."""
    dtypes = {np.asarray(each).dtype.name for each in (a, b)}
    if use in (operator.pow, operator.ipow, operator.lshift) and dtypes == {"int8", "uint8"}:
        return True
    if use in (operator.pow, operator.ipow) and np.any(np.less(b, 0)):
        return not any(name.startswith("float") for name in dtypes)
    return False


def test_binary_operators_and_ufuncs(draw):
    for _ in range(2500):
        use, shape = draw.one_of(BINARY), draw.shape()
        pairs = [draw.pair(shape), draw.operand(shape)][:: draw.one_of((1, -1))]
        if not is_beyond_devd(use, pairs[0][0], pairs[1][0]):
            assert_agree(use, *pairs)


def test_operators_in_place(draw):
    for _ in range(800):
        use, shape = getattr(operator, "i" + draw.one_of(IN_PLACE)), draw.shape()
        target, other = draw.pair(shape), draw.operand(shape)
        if not is_beyond_devd(use, target[0], other[0]):
            assert_agree(lambda a, b, use=use: (use(a, b), a)[1], target, other)


@pytest.mark.parametrize("dtype", TYPES)
def test_unary_operators_and_ufuncs(draw, dtype):
    for use in UNARY:
        assert_agree(use, draw.pair((3, 7), dtype=dtype))


def test_reductions(draw):
    names = ("sum", "prod", "mean", "var", "std", "max", "min", "any", "all")
    names += ("argmax", "argmin", "cumsum")  # which take one axis
    for _ in range(1000):
        name, shape = draw.one_of(names), draw.shape(1)
        axes = [
            int(each) - draw.one_of((0, len(shape))) for each in draw.rng.permutation(len(shape))
        ]
        several = () if name in names[-3:] else (tuple(axes[: draw.rng.integers(4)]),)
        options = {"axis": draw.one_of((None, axes[0], len(shape), *several * 2))}
        if name != "cumsum":
            options["keepdims"] = draw.one_of((False, True))
        method = operator.methodcaller(name, **options)
        function = functools.partial(getattr(np, name), **options)
        dtype = draw.one_of(TYPES[:5] + TYPES[6:] if name in ("prod", "cumsum") else TYPES)
        assert_agree(draw.one_of((method, function)), draw.pair(shape, dtype=dtype))


def test_a_reduction_in_another_type(draw):
    for dtype in np.int8, np.int32, np.float32, float:
        for name in "sum", "prod", "cumsum":
            use = operator.methodcaller(name, 0, dtype)
            assert_agree(use, draw.pair((5, 2), dtype=np.float32, special=False))


def test_indexing(draw):
    for _ in range(800):
        shape = draw.shape(1)
        assert_agree(operator.getitem, draw.pair(shape), draw.key(shape))


def test_assignment(draw):
    def assigned(x, key, value):
        x[key] = value
        return x

    for _ in range(800):
        shape = draw.shape(1)
        target, key = draw.pair(shape), draw.key(shape)
        try:
            picked = target[0][key[0]].shape
        except IndexError:
            continue
        lengths = [draw.one_of((n, n, 1)) for n in picked[draw.rng.integers(len(picked) + 1) :]]
        values = draw.pair(lengths, dtype=draw.one_of((target[0].dtype, np.int32)))
        assert_agree(assigned, target, key, draw.one_of((values, [values[0]] * 2, [2.5] * 2)))


def test_a_reshape_is_a_view_when_numpys_is(draw):
    for _ in range(400):
        array, tensor = draw.pair(draw.shape(1), dtype=np.int32)
        factors = [f for n in array.shape for f in ((2, 2) if n == 4 else (n, 1))]
        factors = draw.one_of((factors, factors, draw.rng.permutation(factors)))
        cuts = np.sort(draw.rng.integers(len(factors), size=draw.rng.integers(4)))
        shape = [int(np.prod(each)) for each in np.split(factors, cuts)]
        assert_agree(np.reshape, (array, tensor), [shape] * 2)
        array.reshape(shape)[...] = tensor.reshape(shape)[...] = 100
        np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x.T,
        lambda x: np.transpose(x, (1, -1, 0)),
        lambda x: np.swapaxes(x, 0, -1),
        lambda x: np.moveaxis(x, 0, 2),
        lambda x: np.squeeze(x),
        lambda x: x.squeeze(0),
        lambda x: x.ravel(),
        lambda x: x.flatten(),
        lambda x: x.std(0, ddof=1),
        lambda x: x[:, 0, ::2] @ np.ones((2, 5)),
        lambda x: np.ones((5, 3), np.float16) @ x[:, 0],
        lambda x: x[:, 0].astype(np.float16) @ x[0, 0],
        lambda x: x[x[:, 0, 0].argmax()],
        lambda x: x[[0, 3]],
        lambda x: x[np.ones(2, bool)],
        lambda x: x[0.0],
        lambda x: x + "text",
        lambda x: x + np.ones(3),
    ],
)
def test_other_things_that_are_tried(draw, use):
    assert_agree(use, draw.pair((3, 1, 4), dtype=np.float32, special=False))


def test_operands_may_overlap_their_target(dev):
    array = np.arange(16, dtype=np.int32).reshape(4, 4)
    tensor = dev.tensor(array)
    for x in array, tensor:
        x += x.T
        x[1:] *= x[:-1]
        x[:, 1:] = x[:, :-1]
        x[[3, 0]] = x[:2]
        x[x > 100] -= 7
    assert tensor.tolist() == array.tolist()


def test_large_integers_are_exact(dev):
    tensor = dev.tensor([2**24, 2**24 + 1, 2**62 + 1])
    assert (tensor > 2.0**24 + 0.5).tolist() == [False, True, True]
    assert (tensor == 2.0**24).tolist() == [True, False, False]
    assert (tensor < 2**70).all() and (tensor - (2**62 + 1))[2] == 0
    assert (tensor >> 62).tolist() == [0, 0, 1] and (-tensor >> 63).tolist() == [-1] * 3


def test_an_index_on_the_device_is_checked_in_its_own_dimension(dev):
    tensor = dev.zeros((3, 4))
    for key in (0, dev.tensor([4])), (1, dev.tensor([-5])), (dev.tensor([2**62]), 0):
        with pytest.raises(devclient.InvalidError, match="must be at least 0"):
            tensor[key].numpy()


def test_bf16_and_quantised_tensors(dev):
    array = np.float32([[0.1, 2, -3, 4] * 8])
    half, host = dev.tensor(array, "bf16"), array.astype(ml_dtypes.bfloat16)
    others = (0.1, host, np.int8(2), np.float16(2), np.int32(2), dev.tensor(array, "mxfp8"))
    assert [(half * each).dtype for each in others] == ["bf16"] * 3 + ["f32"] * 3
    assert (half == 0.1).tolist()[0][:2] == [True, False] and half.max().item() == 4
    quantised = others[-1]
    assert float((quantised - quantised.numpy()).std()) == 0
    assert quantised[[0], 1].tolist() == [2] and quantised.min().item() == -3


def test_numbers(dev):
    tensor = dev.tensor([[2.5, 7]])
    assert (float(tensor.max()), int(tensor[0, 0]), tensor[:, 1:].item()) == (7.0, 2, 7.0)
    assert "ab"[tensor.argmax()] == "b" and f"{tensor.mean():.1f}" == "4.8"
    assert 7 in tensor and 3 not in tensor
    for use in float, operator.index, operator.methodcaller("item"), np.log2, np.add.reduce:
        with pytest.raises((TypeError, ValueError)):
            use(tensor)
    with pytest.raises(TypeError, match=r"numpy\(\)"):
        operator.iadd(np.ones(2), tensor[0])
    with pytest.raises(ValueError, match="negative power"):
        dev.arange(3) ** -1


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_it_all_goes_into_a_graph(dev, dtype):
    def steps(x):
        y = (x * 2 - np.int8([1, 2, 3]))[[1, 0]]
        y[y < 0] = 0.5
        y[:, 1] += 1
        y[[0], [2]] = 4
        return y.T.reshape(2, 3).sum(0) / 4

    parameter = dev.zeros((2, 3), dtype)
    with dev.record(parameter) as graph:
        out = steps(parameter)
        for needs_values in float, bool, lambda x: parameter[parameter > x]:
            with pytest.raises(devclient.InvalidError, match="outside the graph"):
                needs_values(out[0])
    for array in np.float32([[[0, 1, 2], [3, -4, 5]], [[6, 0, 0], [-1, 2, 2]]]):
        graph.run(dev.tensor(array, dtype))
        assert out.tolist() == steps(array).tolist()
