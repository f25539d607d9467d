"""Pooling, a dimension at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.view import View
from .convolution import per_dimension
from .creation import full
from .layout import pad
from .reductions import reduce
from .rules import Result, aten, require, rules


def _slide(
    g: Graph, function: str, x: View, dim: int, count: int, kernel: int, stride: int, dilation: int
) -> View:
    """Reduces `count` windows of a dimension, which is negative."""
    starts = x.slice(dim, 0, count, stride)
    windows = starts.strided((kernel, *starts.shape), (x.strides[dim] * dilation, *starts.strides))
    return reduce(g, function, windows, 0, x.dtype if function == "max" else "f32").select(0)


def _pool(
    g: Graph, function: str, x: View, shape: Sequence[int], axes: Sequence[Sequence[int]]
) -> View:
    """Each axis is a kernel, a stride, a padding and a dilation."""
    require(x.dtype in FLOATS, f"it is given {x.dtype}")
    margins = [
        (padding, (count - 1) * stride + (kernel - 1) * dilation + 1 - length - padding)
        for (kernel, stride, padding, dilation), count, length in zip(
            axes, shape[-len(axes) :], x.shape[-len(axes) :], strict=True
        )
    ]
    x = pad(g, x, margins, -math.inf if function == "max" else 0)
    for dim, (kernel, stride, _, dilation) in enumerate(axes, -len(axes)):
        x = _slide(g, function, x, dim, shape[dim], kernel, stride, dilation)
    return x


def _axes(rank: int, *settings: Sequence[int]) -> list[tuple[int, ...]]:
    return list(zip(*(per_dimension(each, rank) for each in settings), strict=True))


@rules({aten.max_pool1d: 1, aten.max_pool2d: 2, aten.max_pool3d: 3})
def max_pool(
    rank: int,
    g: Graph,
    out: Result,
    x: View,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> View:
    return _pool(g, "max", x, out.shape, _axes(rank, kernel, stride or kernel, padding, dilation))


@rules({aten.avg_pool2d: 2, aten.avg_pool3d: 3})
def average_pool(
    rank: int,
    g: Graph,
    out: Result,
    x: View,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> View:
    axes = _axes(rank, kernel, stride or kernel, padding, (1,))
    sums = _pool(g, "sum", x, out.shape, axes)
    if divisor:
        return g.binary("div", sums, g.constant(divisor, "f32"), out.dtype)
    lengths = list(x.shape[-rank:])
    if count_padding:
        lengths = [n + 2 * axis[2] for n, axis in zip(lengths, axes, strict=True)]
        axes = _axes(rank, kernel, stride or kernel, (0,), (1,))
    counts = _pool(g, "sum", full(g, 1, "f32", lengths), out.shape, axes)
    return g.binary("div", sums, counts, out.dtype)


@rules({aten.adaptive_avg_pool2d: 2, aten.adaptive_avg_pool3d: 3})
def adaptive_pool(rank: int, g: Graph, out: Result, x: View, _: Sequence[int]) -> View:
    require(x.dtype in FLOATS and x.size, "of its input")
    for dim in range(-rank, 0):
        length, count = x.shape[dim], out.shape[dim]
        if length % count:
            starts = [i * length // count for i in range(count)]
            ends = [-(-(i + 1) * length // count) for i in range(count)]
            parts = [x.slice(dim, a, b - a) for a, b in zip(starts, ends, strict=True)]
            x = g.cat([reduce(g, "mean", part, dim, "f32") for part in parts], dim)
        elif count == 1:
            x = reduce(g, "mean", x, dim, "f32")
        else:
            x = _slide(g, "mean", x, dim, count, length // count, length // count, 1)
    return g.cast(x, out.dtype)
