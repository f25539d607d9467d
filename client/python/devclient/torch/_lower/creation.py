"""Tensors that are made from numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.view import View
from .promotion import Operand, held
from .rules import Result, aten, named, require, rule, rules

_ZEROS = "zeros zeros_like new_zeros empty empty_like new_empty empty_strided new_empty_strided"


def full(g: Graph, value: Operand, dtype: str, shape: Sequence[int]) -> View:
    return held(g, value, dtype).expand(tuple(shape))


def count(g: Graph, length: int, start: int = 0, step: int = 1) -> View:
    return g.op("arange", "int64", (length,), {}, start=start, step=step)


@rules(dict.fromkeys(named(_ZEROS), 0) | dict.fromkeys(named("ones ones_like new_ones"), 1))
def constant(value: int, g: Graph, out: Result, *_: Any, **__: Any) -> View:
    return full(g, value, *out)


@rule(aten.full, aten.full_like, aten.new_full, aten.fill)
def filled(g: Graph, out: Result, *args: Any, **_: Any) -> View:
    return full(g, args[-1], *out)


@rule(aten.zero)
def zero(g: Graph, out: Result, x: View) -> View:
    return full(g, 0, *out)


@rule(aten.arange)
def arange(g: Graph, out: Result, *limits: float, **_: Any) -> View:
    start, step = limits[0] if limits[1:] else 0, limits[2] if limits[2:] else 1
    require(out.dtype != "bool", "it counts in bools")
    require(all(abs(each) <= 2**53 for each in limits), "its limits are too large")
    require(out.dtype in FLOATS or not any(n % 1 for n in limits), "its limits are not whole")
    return g.op("arange", *out, {}, start=start, step=step)


@rule(aten.linspace.default)
def linspace(g: Graph, out: Result, start: float, end: float, length: int, **_: Any) -> View:
    """Each half counts from its own end, so that both ends are exact."""
    require(out.dtype == "f32", f"it counts in {out.dtype}")
    first, last = held(g, start, "f32"), held(g, end, "f32")
    if length == 1:
        return first.expand(out.shape)
    step, half = held(g, (end - start) / (length - 1), "f32"), length // 2
    halves = (first, count(g, half)), (last, count(g, length - half, half + 1 - length))
    return g.cat(
        [g.binary("add", g.binary("mul", g.cast(i, "f32"), step), x) for x, i in halves], 0
    )
