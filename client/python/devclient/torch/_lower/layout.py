"""Ops that move elements to places that do not depend on values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._graph.graph import Graph
from .._graph.strides import dense_strides
from .._graph.view import View
from .creation import count, full
from .indexing import take
from .promotion import compare, convert
from .rules import Result, aten, rule, rules


@rule(aten.reshape, aten.reshape_as, aten.flatten)
def reshape(g: Graph, out: Result, x: View, *_: Any) -> View:
    return g.reshape(x, out.shape)


@rule(aten.cat, aten.concat, aten.concatenate)
def cat(g: Graph, out: Result, parts: Sequence[View], dim: int = 0) -> View:
    return g.cat([g.cast(part, out.dtype) for part in parts if part.size], dim)


@rule(aten.stack)
def stack(g: Graph, out: Result, parts: Sequence[View], dim: int = 0) -> View:
    return cat(g, out, [part.unsqueeze(dim) for part in parts], dim)


@rule(aten.repeat)
def repeat(g: Graph, out: Result, x: View, times: Sequence[int]) -> View:
    x = x.expand((1,) * (len(times) - x.ndim) + x.shape)
    shape, strides = [], []
    for copies, length, stride in zip(times, x.shape, x.strides, strict=True):
        for n, s in ((copies, 0), (length, stride)):
            if n != 1:
                shape.append(n)
                strides.append(s)
    return g.reshape(x.strided(shape, strides), out.shape)


@rule(aten.flip)
def flip(g: Graph, out: Result, x: View, dims: Sequence[int]) -> View:
    for dim in dims if x.ndim else ():
        x = take(g, x, dim % x.ndim, count(g, x.shape[dim], x.shape[dim] - 1, -1))
    return x


@rule(aten.roll)
def roll(g: Graph, out: Result, x: View, shifts: Sequence[int], dims: Sequence[int] = ()) -> View:
    x = x if dims else g.reshape(x, (x.size,))
    for shift, dim in zip(shifts, dims or (0,), strict=True):
        length = x.shape[dim]
        if tail := shift % length:
            x = g.cat([x.slice(dim, length - tail, tail), x.slice(dim, 0, length - tail)], dim)
    return g.reshape(x, out.shape)


def pad(g: Graph, x: View, margins: Sequence[tuple[int, int]], value: float = 0) -> View:
    """Before and after each of the last dimensions. A negative margin cuts."""
    shape, starts = list(x.shape), [0] * x.ndim
    for dim, (before, after) in enumerate(margins, x.ndim - len(margins)):
        shape[dim] += before + after
        starts[dim] = max(before, 0)
        x = x.slice(dim, -min(before, 0), max(x.shape[dim] + min(before, 0) + min(after, 0), 0))
    if x.shape == tuple(shape):
        return x
    base = full(g, value, x.dtype, shape)
    if not x.size:
        return base
    inner = base.strided(shape, dense_strides(tuple(shape)))
    for dim, start in enumerate(starts):
        inner = inner.slice(dim, start, x.shape[dim])
    return g.write(base, inner.layout, x)


@rule(aten.constant_pad_nd)
def constant_pad(g: Graph, out: Result, x: View, margins: Sequence[int], value: float = 0) -> View:
    return pad(g, x, list(zip(margins[-2::-2], margins[::-2], strict=True)), value)


@rules({aten.tril: "le", aten.triu: "ge"})
def triangle(function: str, g: Graph, out: Result, x: View, diagonal: int = 0) -> View:
    rows, columns = x.shape[-2:]
    limits = count(g, rows, max(-rows, min(diagonal, columns))).unsqueeze(1)
    return g.select(compare(g, function, count(g, columns), limits), x, convert(g, 0, x.dtype))
