"""Ops on each element."""

from __future__ import annotations

from typing import Any

from .._graph.graph import Graph
from .._graph.view import View
from .rules import Result, aten, require, rule


@rule(aten._to_copy.default, aten.clone.default)
def convert(g: Graph, out: Result, x: View, **_: Any) -> View:
    return g.cast(x, out.dtype)


def _operand(g: Graph, x: Any, dtype: str) -> View:
    return g.cast(x, dtype) if isinstance(x, View) else g.constant(x, dtype)


@rule(aten.add.Tensor)
def add(g: Graph, out: Result, a: View, b: Any, *, alpha: Any = 1) -> View:
    require(alpha == 1, "it has an alpha")
    return g.binary("add", _operand(g, a, out.dtype), _operand(g, b, out.dtype))


@rule(aten.mul.Tensor)
def mul(g: Graph, out: Result, a: View, b: Any) -> View:
    return g.binary("mul", _operand(g, a, out.dtype), _operand(g, b, out.dtype))
