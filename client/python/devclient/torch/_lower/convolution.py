"""Convolutions, as products of weights with unfolded windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._graph.graph import Graph
from .._graph.view import View
from .layout import pad
from .matmul import product
from .rules import Result, aten, require, rule


def each(values: Sequence[int], rank: int) -> list[int]:
    """One number may stand for all the dimensions."""
    return list(values) * (rank // len(values))


def windows(
    x: View,
    kernel: Sequence[int],
    counts: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> View:
    """x[..., *lengths] as [..., *kernel, *counts]."""
    rank = len(kernel)
    steps = [
        step * factor
        for factors in (dilation, stride)
        for step, factor in zip(x.strides[-rank:], each(factors, rank), strict=True)
    ]
    return x.strided((*x.shape[:-rank], *kernel, *counts), (*x.strides[:-rank], *steps))


@rule(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
def convolve(
    g: Graph,
    out: Result,
    x: View,
    weight: View,
    bias: View | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> View:
    require(x.ndim == weight.ndim and x.size, "it has no batch")
    channels, _, *kernel = weight.shape
    rank, batch, counts = len(kernel), x.shape[0], out.shape[2:]
    x = pad(g, x, [(n, n) for n in each(padding, rank)])
    unfolded = windows(x, kernel, counts, stride, dilation)
    unfolded = unfolded.permute([*range(1, rank + 2), 0, *range(rank + 2, 2 * rank + 2)])
    rows = g.reshape(unfolded, (groups, -1, batch * math.prod(counts))).transpose()
    filters = g.reshape(weight, (groups, channels // groups, -1)).transpose()
    result = product(g, rows, filters, bias and g.reshape(bias, (groups, -1)))
    return g.reshape(result.transpose(), (channels, batch, *counts)).transpose(0, 1)


@rule(aten.convolution)
def convolution(
    g: Graph,
    out: Result,
    x: View,
    weight: View,
    bias: View | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _: Sequence[int],
    groups: int,
) -> View:
    require(not transposed, "it is transposed")
    return convolve(g, out, x, weight, bias, stride, padding, dilation, groups)
