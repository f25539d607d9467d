"""unary, binary, select, arange and cast, with `out=` on both sides."""

from functools import partial

import torch

import devclient

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "int32": torch.int32,
    "int64": torch.int64,
    "bool": torch.bool,
}
SMALL, LARGE = (1, 2048), (512, 2048)
TORCH_NAMES = {"not": "bitwise_not", "and": "bitwise_and", "max": "maximum"}
TORCH_NAMES |= {"floor_div": "floor_divide"}


def random(dtype, shape, positive=False):
    values = torch.randn(shape)
    values = values.abs() + 0.1 if positive else values
    if dtype == "bool":
        return values > 0
    return (values if "f" in dtype else 1000 * values).to(DTYPES[dtype])


def calls(ours, theirs):
    out, their_out = ours(), theirs()
    return lambda: ours(out=out), lambda: theirs(out=their_out)


def unary(dev, function, dtype, shape, scale=1):
    x = random(dtype, shape, function in ("log", "sqrt", "rsqrt"))
    x = x if scale == 1 else x * scale
    theirs = getattr(torch, TORCH_NAMES.get(function, function))
    return calls(partial(devclient.unary, dev.tensor(x), function), partial(theirs, x))


def binary(dev, function, dtype, shape, other=None, transposed=False):
    """`other` is the shape of b, or a number."""
    a = random(dtype, shape, function == "pow")
    if isinstance(other, float):
        b, our_b = other, dev.tensor(other, "f32")
    else:
        b = random(dtype, other or shape, function in ("floor_div", "remainder"))
        b, our_b = (b.mT, dev.tensor(b).mT) if transposed else (b, dev.tensor(b))
    theirs = getattr(torch, TORCH_NAMES.get(function, function))
    return calls(partial(devclient.binary, dev.tensor(a), our_b, function), partial(theirs, a, b))


def select(dev, dtype, shape, mask_shape=None, b_shape=None):
    given = [random("bool", mask_shape or shape), random(dtype, shape)]
    given.append(random(dtype, shape if b_shape is None else b_shape))
    return calls(partial(devclient.select, *map(dev.tensor, given)), partial(torch.where, *given))


def arange(dev, dtype, count):
    out, their_out = dev.zeros(count, dtype), torch.zeros(count, dtype=DTYPES[dtype])
    return lambda: devclient.arange(out, 0, 1), lambda: torch.arange(count, out=their_out)


def cast(dev, source, dtype, shape, transposed=False):
    x = random(source, shape)
    x, ours = (x.mT, dev.tensor(x).mT) if transposed else (x, dev.tensor(x))
    out, their_out = dev.zeros(x.shape, dtype), torch.zeros(x.shape, dtype=DTYPES[dtype])
    return lambda: devclient.cast(ours, out=out), lambda: their_out.copy_(x)


def case(make, *args, **options):
    words = [list(each) if isinstance(each, tuple) else each for each in args]
    words += [name if value is True else f"{name}={value}" for name, value in options.items()]
    name = " ".join(map(str, [make.__name__, *words]))
    CASES[name] = lambda dev: make(dev, *args, **options)


CASES = {}
for shape in SMALL, LARGE:
    for dtype in "bf16", "f32":
        for function in "neg", "rsqrt", "exp", "log", "sin", "tanh", "sigmoid", "erf":
            case(unary, function, dtype, shape)
        for function in "add", "div", "pow", "lt":
            case(binary, function, dtype, shape)
        case(select, dtype, shape)
    for function in "add", "lt":
        case(binary, function, "int64", shape)
    case(binary, "and", "bool", shape)
    for pair in ("bf16", "f32"), ("f32", "bf16"), ("f32", "f16"), ("int64", "f32"):
        case(cast, *pair, shape)
    for dtype in "int64", "f32":
        case(arange, dtype, shape[0] * shape[1])
for dtype in "bf16", "f32":
    case(unary, "floor", dtype, LARGE)
    for function in "max", "floor_div", "remainder":
        case(binary, function, dtype, LARGE)
    for other in 0.125, (2048,), (512, 1):
        case(binary, "mul", dtype, LARGE, other)
    case(binary, "pow", dtype, LARGE, 2.0)
    case(binary, "add", dtype, (64, 576))
    case(binary, "add", dtype, (8192, 2048))
    case(binary, "mul", dtype, (512, 32, 64), (512, 1, 64))
    case(binary, "mul", dtype, (100_000, 8), (100_000, 1))
    case(binary, "add", dtype, (1024, 1024), transposed=True)
    case(select, dtype, (8, 512, 512), (512, 512), ())
case(unary, "cos", "f32", (8192, 64), scale=1e6)
case(unary, "not", "bool", LARGE)
case(binary, "add", "f16", LARGE)
case(binary, "le", "int64", (1024, 1), (1024,))
for dtype in "int32", "int64":
    for function in "mul", "floor_div", "max":
        case(binary, function, dtype, LARGE)
for pair in ("f16", "f32"), ("bf16", "f16"), ("f32", "int64"), ("bool", "bf16"), ("int64", "int32"):
    case(cast, *pair, LARGE)
case(cast, "f32", "bf16", (1024, 1024), transposed=True)
