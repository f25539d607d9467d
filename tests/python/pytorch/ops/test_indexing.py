"""Reductions, gather, scatter and strided copies, against PyTorch's."""

import itertools
import math
import re

import numpy as np
import pytest
import torch
from torch.nn import functional

import devclient

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
TYPES = [*FLOATS, *INTEGERS, torch.bool]
PICKS = {"max": torch.amax, "min": torch.amin, "argmax": torch.argmax, "argmin": torch.argmin}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random(dtype, *shape):
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(-(2**63), 2**63 - 1, shape).to(dtype)


def same(ours, theirs):
    torch.testing.assert_close(torch.from_dlpack(ours), theirs, rtol=0, atol=0, equal_nan=True)


def views(dev, x):
    """A tensor [A, B, C] on both sides: dense, permuted, with gaps, and broadcast."""
    whole = dev.tensor(x)
    for seen in x, x.permute(2, 0, 1), x[:, 1::2, ::3], x[:1].expand(18, -1, -1):
        yield whole.as_strided(seen.shape, seen.stride(), seen.storage_offset()), seen


def refused(message, op, *arguments, **options):
    with pytest.raises(devclient.InvalidError, match=re.escape(message)):
        op(*arguments, **options).numpy()


# ---- reduce


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_extremes(dev, dtype):
    for (ours, theirs), along in itertools.product(views(dev, random(dtype, 3, 70, 37)), range(3)):
        for name, peer in PICKS.items():
            seen = theirs.int() if dtype == torch.bool and "arg" in name else theirs
            same(devclient.reduce(ours, name, along), peer(seen, along, keepdim=True))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("along", [0, 1])
def test_nan_wins_and_the_first_wins_a_tie(dev, dtype, along):
    special = [math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0]
    x = torch.tensor(list(itertools.product(special, repeat=3)), dtype=dtype).repeat(1, 7)
    x = x if along else x.T.contiguous()
    for name, peer in PICKS.items():
        same(devclient.reduce(dev.tensor(x), name, along), peer(x, along, keepdim=True))


@pytest.mark.parametrize("shape", [(300_000, 1), (9000, 20)])
def test_the_first_wins_a_tie_among_threads(dev, shape):
    x = torch.zeros(shape)
    x[len(x) // 3 :: 1000] = 1
    same(devclient.reduce(dev.tensor(x), "argmax", 0), x.argmax(0, keepdim=True))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_sums(dev, dtype):
    for (ours, theirs), along in itertools.product(views(dev, random(dtype, 3, 70, 37)), range(3)):
        exact = theirs.double() if dtype in FLOATS else theirs
        wanted = {"sum": exact.sum(along, keepdim=True), "cumsum": exact.cumsum(along)}
        if dtype in FLOATS:
            wanted["mean"] = exact.mean(along, keepdim=True)
        for name, result in wanted.items():
            found = devclient.reduce(ours, name, along)
            if dtype in FLOATS:
                rounding = torch.finfo(dtype).eps
                torch.testing.assert_close(
                    torch.from_dlpack(found), result.to(dtype), rtol=rounding, atol=1e-5
                )
            else:
                same(found, result)
                same(devclient.reduce(ours, name, along, "int32"), result.int())


@pytest.mark.parametrize("shape", [(1 << 20, 1), (1 << 16, 16)])
def test_long_sums_keep_their_precision(dev, shape):
    """One fp32 accumulator would be off by 6e-4 of the shorter sum, and 1e-2 of the longer."""
    x = torch.full(shape, 0.1)
    wanted = x.double().cumsum(0).float()
    for name, result in ("sum", wanted[-1:]), ("cumsum", wanted):
        found = torch.from_dlpack(devclient.reduce(dev.tensor(x), name, 0))
        torch.testing.assert_close(found, result, rtol=2e-6, atol=0)


def test_a_sum_of_bf16_into_f32_is_not_rounded_to_bf16(dev):
    x = torch.ones(257, dtype=torch.bfloat16)
    same(devclient.reduce(dev.tensor(x), "sum", 0, "f32"), torch.tensor([257.0]))


def test_any_byte_but_zero_is_true(dev):
    marks = dev.tensor(torch.tensor([0, 1, 128, 7] * 9, dtype=torch.uint8))
    handle = marks._handle.tensor_view_strided("bool", (36,), (1,), 0)
    bools = devclient.Tensor(dev, handle, "bool", (36,))
    same(devclient.reduce(bools, "sum", 0), torch.tensor([27]))
    same(devclient.reduce(bools, "argmax", 0), torch.tensor([1]))


def test_empty_dimensions(dev):
    x, ours = torch.zeros(3, 0), dev.zeros((3, 0))
    same(devclient.reduce(ours, "sum", 1), x.sum(1, keepdim=True))
    same(devclient.reduce(ours, "mean", 1), x.mean(1, keepdim=True))
    same(devclient.reduce(ours, "cumsum", 1), x.cumsum(1))
    for name, peer in PICKS.items():
        same(devclient.reduce(ours, name, 0), peer(x, 0, keepdim=True))
        refused(f"dimension 1 is empty and so has no {name}", devclient.reduce, ours, name, -1)


def test_bad_reductions(dev):
    x, integers = dev.zeros((2, 3)), dev.zeros(3, "int32")
    refused("in is f32[2, 3], which has no dimension -3", devclient.reduce, x, "sum", -3)
    refused("a mean is of floats: cast it first", devclient.reduce, integers, "mean", 0)
    refused("out is bf16[1, 3], but must be f32", devclient.reduce, x, "max", 0, "bf16")
    refused("but must be int32 or int64", devclient.reduce, integers, "sum", 0, "f32")
    endless = x.as_strided([2**31 + 1], [0])
    refused("positions need an int64 out", devclient.reduce, endless, "argmax", 0, "int32")


# ---- gather


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_gather_and_index_select(dev, dtype):
    for (ours, theirs), along in itertools.product(views(dev, random(dtype, 3, 20, 11)), range(3)):
        shape = [7 if i == along else n for i, n in enumerate(theirs.shape)]
        each = torch.randint(theirs.shape[along], shape)
        same(devclient.gather(ours, dev.tensor(each), along), theirs.gather(along, each))
        picks = torch.randint(theirs.shape[along], (5,), dtype=torch.int32)
        spread = dev.tensor(picks.view([-1 if i == along else 1 for i in range(3)]))
        same(devclient.gather(ours, spread, along - 3), theirs.index_select(along, picks))


def test_take_along_dim_broadcasts_both(dev):
    x, indices = torch.randn(1, 6, 4), torch.randint(6, (5, 9, 1))
    same(devclient.gather(dev.tensor(x), indices, 1), x.take_along_dim(indices, 1))


@pytest.mark.parametrize("table_type", ["qint8", "mxfp8", "mxfp8_e5m2", "mxfp4"])
@pytest.mark.parametrize("columns", [0, 67, 1100])
def test_lookup_in_a_quantised_table(dev, table_type, columns):
    table = dev.tensor(torch.randn(9, columns)).astype(table_type)
    tokens = torch.tensor([8, 0, 3, 3])
    for dtype in "f32", "f16", "bf16":
        decoded = torch.from_dlpack(table.astype(dtype))
        same(devclient.gather_rows(table, tokens, dtype), decoded[tokens])
    assert devclient.gather_rows(table, tokens).dtype == table_type


@np.errstate(all="ignore")
def test_a_lookup_rounds_once(dev):
    """NumPy rounds a double to f16 directly, where PyTorch goes by way of f32."""
    edges = torch.tensor([0.0, -0.0, -1.0, math.inf, math.nan, 3e38, -3e38, 1e-44])
    scales, codes = torch.cat([edges, torch.randn(1000)]).numpy(), np.arange(-128, 128)
    table = dev.zeros((len(scales), len(codes)), "qint8")
    table.scales.write(scales.reshape(table.scales.shape))
    table.elements.write(np.tile(codes, (len(scales), 1)))
    exact = scales[:, None].astype(np.float64) * codes
    wanted = exact.astype(np.float16)
    assert (wanted != exact.astype(np.float32).astype(np.float16))[len(edges) :].any()
    found = devclient.gather_rows(table, range(len(scales)), "f16")
    same(found, torch.from_numpy(wanted))
    assert np.array_equal(np.signbit(found.numpy()[exact == 0]), np.signbit(wanted[exact == 0]))


def test_bad_gathers(dev):
    x = dev.zeros((2, 3))
    refused("index 1 is 3, but must be at least 0 and below 3", devclient.gather, x, [[0, 3]], 1)
    refused("index 0 is -1, but", devclient.gather, x, [[-1]], 0)
    refused("at least 0 and below 0", devclient.gather, dev.zeros((2, 0)), [[0]], 1)
    refused("indices is int64[1], but must have rank 2", devclient.gather, x, [0], 1)
    refused("dimension 1 of indices must be that of in, or 1", devclient.gather, x, [[0, 0]], 0)
    refused("out is bf16[1, 3], but must be f32", devclient.gather_rows, x, [0], "bf16")


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_a_bad_index_is_found_among_many(dev, dtype):
    limits = torch.iinfo(dtype)
    for bad, at in itertools.product([-1, 5, limits.min, limits.max], [0, 65535, 69999]):
        indices = torch.full((70000,), 4, dtype=dtype)
        indices[at] = bad
        refused(f"index {at} is {bad},", devclient.gather, dev.zeros(5), dev.tensor(indices), 0)


# ---- scatter


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("accumulate", [False, True])
def test_scatter(dev, dtype, accumulate):
    """Indices repeat. The floats are whole numbers, so their sums are exact in any order."""

    def draw(*shape):
        return (4 * random(dtype, *shape)).round() if dtype in FLOATS else random(dtype, *shape)

    for (ours, theirs), along in itertools.product(views(dev, draw(3, 20, 11)), range(3)):
        shape = [7 if i == along else n for i, n in enumerate(theirs.shape)]
        each, values = torch.randint(theirs.shape[along], shape), draw(*shape)
        peer = torch.scatter_add if accumulate else torch.scatter
        found = devclient.scatter(ours, each, dev.tensor(values), along, accumulate=accumulate)
        same(found, peer(theirs.contiguous(), along, each, values))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_index_add_and_index_copy(dev, dtype):
    x, values = random(dtype, 9, 1100), random(dtype, 5, 1100)
    for rows, peer in ([7, 2, 7, 0, 7], torch.index_add), ([7, 2, 8, 0, 1], torch.index_copy):
        indices, adds = torch.tensor(rows), peer is torch.index_add
        found = devclient.scatter(
            dev.tensor(x), indices[:, None], dev.tensor(values), 0, accumulate=adds
        )
        wanted = peer(x.double(), 0, indices, values.double()).to(dtype)
        rounding = torch.finfo(dtype).eps * adds
        torch.testing.assert_close(torch.from_dlpack(found), wanted, rtol=rounding, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(3, 1), (3, 5), (5_000_000, 1), (9000, 70), (5, 1100)])
def test_added_values_are_rounded_once(dev, dtype, shape):
    """Rounding each sum would stop a count at 256 in bf16, and at 2,048 in f16."""
    x, values = torch.ones(shape, dtype=dtype), torch.ones(9000, shape[1], dtype=dtype)
    indices = torch.tensor([[0], [shape[0] // 2], [shape[0] - 1]]).repeat(3000, 1)
    ours = dev.tensor(x)
    devclient.scatter(ours, indices, dev.tensor(values), 0, accumulate=True, out=ours)
    same(ours, x.float().scatter_add(0, indices.expand_as(values), values.float()).to(dtype))


def test_index_put_by_a_flat_index(dev):
    x, rows, columns, values = torch.randn(4, 5), *torch.randint(4, (2, 30)), torch.randn(30)
    flat = dev.tensor(x).reshape(-1)
    found = devclient.scatter(flat, rows * 5 + columns, dev.tensor(values), 0, accumulate=True)
    wanted = x.index_put((rows, columns), values, accumulate=True)
    torch.testing.assert_close(torch.from_dlpack(found.reshape(4, 5)), wanted)


def test_bincount_and_histc(dev):
    experts = torch.randint(8, (1000,))
    one = dev.tensor(1, "int64")
    counts = devclient.scatter(dev.zeros(9, "int64"), experts, one, 0, accumulate=True)
    same(counts, experts.bincount(minlength=9))
    same(counts, experts.float().histc(9, 0, 8).long())


def test_in_place_in_a_view(dev):
    cache, keys, places = torch.randn(2, 3, 10, 4), torch.randn(3, 2, 4), torch.tensor([9, 4])
    ours = dev.tensor(cache)
    view = ours[1].permute(1, 0, 2)
    devclient.scatter(view, places.view(2, 1, 1), dev.tensor(keys).permute(1, 0, 2), 0, out=view)
    cache[1].index_copy_(1, places, keys)
    same(ours, cache)


def test_bad_scatters(dev):
    x, one = dev.zeros((2, 3)), dev.tensor(1.0)
    refused(
        "index 1 is 2, but must be at least 0 and below 2", devclient.scatter, x, [[0], [2]], one, 0
    )
    refused("is f32[2], but must broadcast to f32[1, 3]", devclient.scatter, x, [[0]], x[:, 0], 0)
    refused("they must have one type", devclient.scatter, x, [[0]], dev.tensor(1, "int32"), 0)
    refused(
        "dimension 0 of indices must be that of in", devclient.scatter, x[:1], [[0], [0]], one, 1
    )
    refused("no place for an index to name", devclient.scatter, dev.zeros(0), [0], one, 0)
    refused("shares memory with values", devclient.scatter, x, [[0]], x[1:], 0, out=x)


# ---- copy


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32], ids=str)
def test_permute(dev, dtype):
    x = random(dtype, 2, 37, 3, 41)
    ours = dev.tensor(x)
    for order in itertools.permutations(range(4)):
        same(devclient.copy(ours.permute(*order)), x.permute(order))
    refused("must name dimensions of [2, 37, 3, 41], each once", ours.permute, 0, 1, 3, -1)


def test_concatenate(dev):
    widths = [1, 3, 5, 9, 17, 33]  # a run of each length that is copied in its own way
    parts = [random(torch.bfloat16, 4, 5, width) for width in widths]
    out = dev.zeros((4, 5, sum(widths)), "bf16")
    for part, end in zip(parts, itertools.accumulate(widths), strict=True):
        devclient.copy(dev.tensor(part), out=out[..., end - part.shape[-1] : end])
    same(out, torch.cat(parts, -1))


def test_pad(dev):
    x, out = torch.randn(2, 5, 6), dev.zeros((2, 8, 7))
    devclient.fill(out, -1)
    devclient.copy(dev.tensor(x), out=out[:, 1:6, :6])
    same(out, functional.pad(x, (0, 1, 1, 2), value=-1))


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (8, 8)])
def test_unfold(dev, side, stride):
    x = torch.randn(2, 9, 16, 24)
    n, c, h, w = x.stride()
    rows, columns = ((length - side) // stride + 1 for length in x.shape[2:])
    patches = dev.tensor(x).as_strided(
        (2, rows, columns, 9, side, side), (n, stride * h, stride * w, c, h, w)
    )
    wanted = functional.unfold(x, side, stride=stride).mT
    same(devclient.copy(patches).reshape(wanted.shape), wanted)
