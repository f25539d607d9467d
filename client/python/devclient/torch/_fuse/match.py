"""Reading a graph backwards. Each answer is in the shape of the view that was asked about."""

from __future__ import annotations

import math

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.view import View

F32_RANGE = 1e-37, 1e38  # well within it, for a parameter that must be positive


def is_positive(value: float | None) -> bool:
    return value is not None and F32_RANGE[0] < value < F32_RANGE[1]


def operand(x: View, kind: str) -> View | None:
    """The input of a pointwise op that has one."""
    found = x.operands(kind)
    return found[0] if found else None


def either_way(x: View, kind: str) -> list[tuple[View, View]]:
    """The operands of an op that commutes, in both orders."""
    found = x.operands(kind)
    return [(found[0], found[1]), (found[1], found[0])] if found else []


def with_constant(x: View, kind: str) -> tuple[View, float] | None:
    """x as kind(y, constant), in floats."""
    if x.op.kind == kind and x.dtype in FLOATS:
        for y, other in either_way(x, kind)[: 1 if kind == "div" else 2]:
            if other.constant is not None:
                return y, other.constant
    return None


def scaled(x: View) -> tuple[View, float]:
    """x as y · factor, after any number of products and quotients with constants."""
    factor = 1.0
    while True:
        if found := with_constant(x, "mul"):
            factor *= found[1]
        elif (found := with_constant(x, "div")) and found[1]:
            factor /= found[1]
        else:
            return x, factor
        x = found[0]


def unwidened(x: View) -> View:
    """From before a cast between floats that changed no value."""
    before = operand(x, "cast") if x.dtype == "f32" else None
    return before if before and before.dtype in FLOATS else x


def unrounded(x: View) -> View:
    """From before any casts between floats. For values within a pattern, and not its inputs."""
    while x.dtype in FLOATS and (before := operand(x, "cast")) and before.dtype in FLOATS:
        x = before
    return x


def has_rows(x: View) -> bool:
    """Whether each of its rows is a whole row of its buffer."""
    length = x.shape[-1] if x.shape else 0
    if length < 2 or x.buffer.shape[-1:] != (length,) or x.strides[-1] != 1:
        return False
    return math.gcd(x.offset, *x.strides[:-1]) % length == 0


def row_input(x: View, name: str, role: str = "in") -> View | None:
    """If an op that works along rows made x, the rows that it made them from."""
    return x.op.inputs[role].part(x.layout) if x.op.name == name and has_rows(x) else None


def reduced_rows(x: View, function: str) -> View | None:
    """If x has one value for each row, and that is a reduction's, the rows that were reduced."""
    op = x.op
    if op.name != "reduce" or op.kind != function or not x.shape or x.strides[-1]:
        return None
    rows = op.inputs["in"]
    if op.params["dimension"] % rows.ndim != rows.ndim - 1 or rows.shape[-1] < 2:
        return None
    length = rows.shape[-1]
    strides = (*[stride * length for stride in x.strides[:-1]], 1)
    return rows.part(((*x.shape[:-1], length), strides, x.offset * length))


def vector(x: View) -> View | None:
    """Its row, if it has no other."""
    if not x.shape or any(x.strides[:-1]) or not x.strides[-1]:
        return None
    return x.strided(x.shape[-1:], x.strides[-1:])


def same(g: Graph, a: View, b: View, depth: int = 8) -> bool:
    """Whether the graph shows that they have equal values."""
    if (a, b) not in g.alike:  # each layer asks about the same tables
        g.alike[a, b] = _same(g, g.source(a), g.source(b), depth)
    return g.alike[a, b]


def _same(g: Graph, a: View, b: View, depth: int) -> bool:
    if a == b or (a.buffer is b.buffer and a.shape == b.shape and a.constant is not None):
        return True
    if a.buffer is not b.buffer or not depth:
        return False
    first, second = a.operands(a.op.kind), b.operands(a.op.kind)
    if not (first and second):
        return False
    return all(same(g, *pair, depth - 1) for pair in zip(first, second, strict=True))


def halves(x: View, interleaved: bool = False) -> tuple[View, View]:
    """Of each row."""
    half = x.shape[-1] // 2
    if interleaved:
        return x.slice(-1, 0, half, 2), x.slice(-1, 1, half, 2)
    return x.slice(-1, 0, half), x.slice(-1, half, half)


def joined(first: View, second: View, interleaved: bool = False) -> View | None:
    """The view that these are the halves() of."""
    if first.buffer is not second.buffer or not first.shape:
        return None
    whole = first.strided((*first.shape[:-1], 2 * first.shape[-1]), (*first.strides[:-1], 1))
    return whole if halves(whole, interleaved) == (first, second) else None


def adjoined(first: View, second: View, dim: int) -> View | None:
    """The view that has one and then the other along that dimension."""
    if first.buffer is not second.buffer or first.ndim != second.ndim or not first.size:
        return None
    shape, strides, length = list(first.shape), list(first.strides), first.shape[dim]
    shape[dim] += second.shape[dim]
    strides[dim] = (second.offset - first.offset) // length
    whole = first.strided(shape, strides)
    parts = whole.slice(dim, 0, length), whole.slice(dim, length, second.shape[dim])
    return whole if strides[dim] > 0 and parts == (first, second) else None
