"""Convolutions, as products of filters with unfolded windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._graph.graph import Graph
from .._graph.view import View
from .creation import count, full
from .indexing import put
from .layout import pad
from .matmul import product
from .rules import Result, aten, require, rule

_MOST_UNFOLDED = 1 << 22  # elements at a time, unless one row of the result needs more


def per_dimension(values: Sequence[int], rank: int) -> list[int]:
    """One number may stand for all the dimensions."""
    return list(values) * (rank // len(values))


class _Geometry(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    def windows(self, x: View, kernel: Sequence[int], counts: Sequence[int]) -> View:
        """x[..., *lengths] as [..., *kernel, *counts]."""
        rank = len(kernel)
        steps = [
            step * factor
            for factors in (self.dilation, self.stride)
            for step, factor in zip(x.strides[-rank:], factors, strict=True)
        ]
        return x.strided((*x.shape[:-rank], *kernel, *counts), (*x.strides[:-rank], *steps))


def _direct(g: Graph, x: View, weight: View, groups: int, at: _Geometry, out: Result) -> View:
    """Here x and the result are [channels, batch, *lengths]."""
    channels, _, *kernel = weight.shape
    rank = len(kernel)
    filters = g.reshape(weight, (groups, channels // groups, -1))
    windows = at.windows(pad(g, x, [(n, n) for n in at.padding]), kernel, out.shape[2:])
    windows = windows.permute([0, *range(2, rank + 2), 1, *range(rank + 2, 2 * rank + 2)])

    def convolved(part: View, dim: int) -> View:
        """It is cut along the batch, and then along the first of the lengths."""
        counts = part.shape[rank + 1 :]
        if part.size <= _MOST_UNFOLDED or dim == 2:
            columns = g.reshape(part, (groups, -1, math.prod(counts)))
            return g.reshape(product(g, filters, columns, dtype=out.dtype), (channels, *counts))
        step = max(_MOST_UNFOLDED * counts[dim] // part.size, 1)
        pieces = [
            part.slice(rank + 1 + dim, start, min(step, counts[dim] - start))
            for start in range(0, counts[dim], step)
        ]
        return g.cat([convolved(piece, dim + 1) for piece in pieces], dim + 1)

    return convolved(windows, 0)


def _transposed(g: Graph, x: View, weight: View, groups: int, at: _Geometry, out: Result) -> View:
    """Each input gives a window of products, and the windows are added where they overlap."""
    (channels, batch, *counts), kernel = x.shape, weight.shape[2:]
    filters = g.reshape(weight, (groups, channels // groups, -1)).transpose()
    columns = g.reshape(x, (groups, channels // groups, -1))
    terms = g.reshape(
        product(g, filters, columns, dtype="f32"), (out.shape[1], math.prod(kernel), batch, -1)
    )
    lengths = [n + 2 * margin for n, margin in zip(out.shape[2:], at.padding, strict=True)]
    shape = (out.shape[1], batch, *lengths)
    grid = g.reshape(count(g, math.prod(shape[1:])), shape[1:])
    places = g.reshape(at.windows(grid, kernel, counts), (batch, math.prod(kernel), -1))
    places = g.reshape(places.transpose(0, 1), (1, -1))
    zeros = full(g, 0, "f32", (shape[0], grid.size))
    sums = put(g, zeros, 1, places, g.reshape(terms, (shape[0], -1)), accumulate=True)
    return pad(g, g.reshape(sums, shape), [(-n, -n) for n in at.padding])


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
    rank, channels = x.ndim - 2, out.shape[1]
    at = _Geometry(*(per_dimension(each, rank) for each in (stride, padding, dilation)))
    require(x.size and weight.size, "it has no inputs")
    require(min(*at.stride, *at.dilation, groups) > 0 <= min(at.padding), "of its arguments")
    fits = x.shape[1] == (weight.shape[0] if transposed else weight.shape[1] * groups)
    require(fits and weight.shape[0] % groups == 0, "its channels do not fit")
    require(not bias or (bias.dtype, bias.shape) == (x.dtype, (channels,)), "of its bias")
    convolve, sums = _transposed if transposed else _direct, out._replace(dtype="f32")
    result = convolve(g, x.transpose(0, 1), weight, groups, at, sums).transpose(0, 1)
    if not bias:
        return g.cast(result, out.dtype)
    return g.binary("add", result, g.reshape(bias, (channels, *[1] * rank)), out.dtype)
