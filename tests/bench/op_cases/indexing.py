"""Reductions, gather and scatter, and the uses of a strided copy."""

from functools import partial

import torch

import devclient

TYPES = {"bf16": torch.bfloat16, "f32": torch.float32, "int64": torch.int64, "bool": torch.bool}
REDUCTIONS = {
    "sum": partial(torch.sum, keepdim=True),
    "mean": partial(torch.mean, keepdim=True),
    "max": partial(torch.amax, keepdim=True),
    "argmax": partial(torch.argmax, keepdim=True),
    "cumsum": torch.cumsum,
}


def random(dtype, *shape):
    if TYPES[dtype].is_floating_point:
        return torch.randn(shape).to(TYPES[dtype])
    return torch.randint(2 if dtype == "bool" else 1000, shape).to(TYPES[dtype])


def outputs(dev, like):
    return dev.tensor(like), like.clone()


def close_in_scale(ours, theirs):
    """Sums differ by roundings in proportion to the largest."""
    rounding = {torch.bfloat16: 2e-2, torch.float32: 1e-4}.get(theirs.dtype, 0)
    allowance = rounding * theirs.double().abs().max().item()
    torch.testing.assert_close(torch.from_dlpack(ours), theirs, rtol=0, atol=allowance)


def reduce(function, dtype, shape, dimension, dev):
    x = random(dtype, *shape)
    peer = REDUCTIONS[function]
    if (function, dtype) == ("max", "bool"):
        peer = partial(torch.any, keepdim=True)
    ours, (out, theirs) = dev.tensor(x), outputs(dev, peer(x, dimension))
    return (
        lambda: devclient.reduce(ours, function, dimension, out=out),
        lambda: peer(x, dimension, out=theirs),
        close_in_scale,
    )


def gather(dtype, shape, count, dev):
    x, indices = random(dtype, *shape), torch.randint(shape[1], (shape[0], count))
    ours, picks = dev.tensor(x), dev.tensor(indices)
    out, theirs = outputs(dev, torch.gather(x, 1, indices))
    return (
        lambda: devclient.gather(ours, picks, 1, out=out),
        lambda: torch.gather(x, 1, indices, out=theirs),
    )


def index_select(dtype, shape, dimension, count, dev):
    x, indices = random(dtype, *shape), torch.randint(shape[dimension], (count,))
    ours, picks = dev.tensor(x), dev.tensor(indices.view((1, -1) if dimension else (-1, 1)))
    out, theirs = outputs(dev, torch.index_select(x, dimension, indices))
    return (
        lambda: devclient.gather(ours, picks, dimension, out=out),
        lambda: torch.index_select(x, dimension, indices, out=theirs),
    )


def look_up(dtype, count, dev):
    """PyTorch's table has a row's codes as uint8, then its scale and its offset."""
    table = dev.tensor(random("bf16", 49152, 576)).astype("qint8")
    codes, scales = torch.from_dlpack(table.elements), torch.from_dlpack(table.scales).view(-1, 1)
    affine = torch.cat([scales, -128 * scales], 1).view(torch.uint8)
    packed = torch.cat([codes.view(torch.uint8) ^ 128, affine], 1)
    indices, offsets = torch.randint(49152, (count,)), torch.arange(count)
    picks, peer = dev.tensor(indices), torch.ops.quantized.embedding_bag_byte_rowwise_offsets
    return (
        lambda: devclient.gather_rows(table, picks, dtype),
        lambda: peer(packed, indices, offsets).to(TYPES[dtype]),
    )


def scatter(dtype, shape, count, accumulate, dev):
    indices = torch.rand(shape).argsort(1)[:, :count].contiguous()
    values, (out, theirs) = random(dtype, *indices.shape), outputs(dev, random(dtype, *shape))
    places, ours = dev.tensor(indices), dev.tensor(values)
    peer = theirs.scatter_add_ if accumulate else theirs.scatter_
    return (
        lambda: devclient.scatter(out, places, ours, 1, accumulate=accumulate, out=out),
        lambda: peer(1, indices, values),
    )


def index_rows(dtype, shape, count, accumulate, dev):
    indices = torch.randperm(shape[0])[:count]
    values, (out, theirs) = random(dtype, count, shape[1]), outputs(dev, random(dtype, *shape))
    places, ours = dev.tensor(indices[:, None]), dev.tensor(values)
    peer = theirs.index_add_ if accumulate else theirs.index_copy_
    return (
        lambda: devclient.scatter(out, places, ours, 0, accumulate=accumulate, out=out),
        lambda: peer(0, indices, values),
    )


def bincount(count, bins, dev):
    indices = torch.randint(bins, (count,))
    zeros, places, one = dev.zeros(bins, "int64"), dev.tensor(indices), dev.tensor(1, "int64")
    return (
        lambda: devclient.scatter(zeros, places, one, 0, accumulate=True),
        lambda: torch.bincount(indices, minlength=bins),
    )


def copy_view(dtype, shape, view, dev):
    x = random(dtype, *shape)
    seen = view(x)
    ours = dev.tensor(x).as_strided(seen.shape, seen.stride())
    out, theirs = outputs(dev, seen.contiguous())
    return lambda: devclient.copy(ours, out=out), lambda: theirs.copy_(seen)


def permute(dtype, shape, order, dev):
    return copy_view(dtype, shape, lambda x: x.permute(order), dev)


def unfold(dtype, shape, side, stride, dev):
    """The patches of images [N, C, H, W], as rows."""

    def patches(x):
        return x.unfold(2, side, stride).unfold(3, side, stride).permute(0, 2, 3, 1, 4, 5)

    return copy_view(dtype, shape, patches, dev)


def concatenate(dtype, shape, dev):
    parts = [random(dtype, *shape) for _ in range(2)]
    first, second = map(dev.tensor, parts)
    out, theirs = outputs(dev, torch.cat(parts, -1).zero_())
    left, right = out[..., : shape[-1]], out[..., shape[-1] :]

    def ours():
        devclient.copy(first, out=left)
        devclient.copy(second, out=right)
        return out

    return ours, lambda: torch.cat(parts, -1, out=theirs)


def pad(dtype, shape, dev):
    """PyTorch's pad() has no `out`, and takes these two steps."""
    x = random(dtype, *shape)
    inner, (out, theirs) = dev.tensor(x), outputs(dev, torch.nn.functional.pad(x, (1, 1, 1, 1)) + 1)
    our_middle, their_middle = out[..., 1:-1, 1:-1], theirs[..., 1:-1, 1:-1]

    def ours():
        devclient.fill(out, 0)
        devclient.copy(inner, out=our_middle)
        return out

    def peer():
        theirs.zero_()
        their_middle.copy_(x)
        return theirs

    return ours, peer


CASES = {}


def add(name, make, *arguments):
    CASES[name] = partial(make, *arguments)


for f, t, s, d in [
    ("sum", "f32", [1, 576], 1),
    ("sum", "f32", [512, 4096], 1),
    ("sum", "bf16", [512, 4096], 1),
    ("sum", "f32", [512, 4096], 0),
    ("sum", "bf16", [512, 8, 2048], 1),
    ("sum", "f32", [1 << 23], 0),
    ("sum", "f32", [65536, 8], 1),
    ("sum", "bool", [512, 4096], 1),
    ("mean", "f32", [16384, 128], 1),
    ("max", "f32", [1, 576], 1),
    ("max", "f32", [512, 4096], 1),
    ("max", "bf16", [512, 4096], 0),
    ("max", "f32", [65536, 8], 1),
    ("max", "bool", [512, 4096], 1),
    ("argmax", "bf16", [1, 151936], 1),
    ("argmax", "f32", [16384, 64], 1),
    ("argmax", "f32", [512, 4096], 0),
    ("cumsum", "int64", [1, 128], 1),
    ("cumsum", "int64", [512, 2048], 1),
    ("cumsum", "f32", [16, 49152], 1),
    ("cumsum", "f32", [1 << 22], 0),
    ("cumsum", "bf16", [512, 4096], 0),
]:
    add(f"reduce {f} {t}{s} along {d}", reduce, f, t, s, d)
for t, s, n in ("f32", [1, 128], 8), ("f32", [512, 4096], 2048), ("bf16", [16384, 128], 8):
    add(f"gather {n} of {t}{s}", gather, t, s, n)
    add(f"scatter {n} into {t}{s}", scatter, t, s, n, False)
    add(f"scatter, adding {n} into {t}{s}", scatter, t, s, n, True)
add("scatter 1 into bool[4, 49152]", scatter, "bool", [4, 49152], 1, False)
for t, s, d, n in (
    ("bf16", [4096, 2048], 0, 1024),
    ("f32", [65536, 4], 0, 65536),
    ("f32", [512, 4096], 1, 1024),
):
    add(f"gather, index_select {n} of {t}{s} along {d}", index_select, t, s, d, n)
for t in "bf16", "f32":
    add(f"scatter, index_copy 512 rows of {t}[2048, 2048]", index_rows, t, [2048, 2048], 512, False)
    add(f"scatter, index_add 512 rows of {t}[2048, 2048]", index_rows, t, [2048, 2048], 512, True)
for n in 64, 1 << 20:
    add(f"scatter, bincount of {n}", bincount, n, 128)
for t, n in ("bf16", 1), ("bf16", 512), ("f32", 512):
    add(f"gather_rows {n} of qint8[49152, 576] into {t}", look_up, t, n)
for t, s, o in [
    ("bf16", [1, 4, 9, 64], (0, 2, 1, 3)),
    ("bf16", [1, 512, 32, 128], (0, 2, 1, 3)),
    ("f32", [8, 64, 56, 56], (0, 2, 3, 1)),
    ("f32", [8, 224, 224, 3], (0, 3, 1, 2)),
    ("f32", [8, 3, 224, 224], (0, 2, 3, 1)),
]:
    add(f"copy, permute {t}{s} to {o}", permute, t, s, o)
for t, s in ("bf16", [1, 9, 32]), ("bf16", [512, 32, 64]), ("f32", [512, 2048]):
    add(f"copy, concatenate two {t}{s}", concatenate, t, s)
for t, s in ("f32", [1, 8, 8]), ("f32", [8, 64, 56, 56]):
    add(f"copy, pad {t}{s}", pad, t, s)
for t, s, k, n in ("bf16", [8, 3, 224, 224], 16, 16), ("f32", [1, 64, 56, 56], 3, 1):
    add(f"copy, unfold {t}{s} by {k}, stride {n}", unfold, t, s, k, n)
