"""Sums, extremes and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.view import View
from .creation import full
from .promotion import binary, convert, operand
from .rules import Result, aten, named, require, rule, rules

Dims: TypeAlias = int | Sequence[int] | None  # none stand for all


def ranked(x: View, dim: int) -> tuple[View, int]:
    """PyTorch lets a scalar have a dimension 0."""
    rank = max(x.ndim, 1)
    require(-rank <= dim < rank, "its dimension is out of range")
    return x if x.ndim else x.unsqueeze(0), dim % rank


def _dimensions(x: View, dims: Dims) -> list[int]:
    given = [dims] if isinstance(dims, int) else dims or range(max(x.ndim, 1))
    return sorted(ranked(x, dim)[1] for dim in given)


def reduce(g: Graph, function: str, x: View, dims: Dims, dtype: str) -> View:
    """It keeps the dimensions."""
    chosen = _dimensions(x, dims)
    kept = tuple(1 if d in chosen else n for d, n in enumerate(x.shape))
    dim = chosen[0]
    if len(chosen) > 1 or not x.ndim:
        others = [d for d in range(dim, x.ndim) if d not in chosen]
        x = ranked(x, 0)[0].permute([*range(dim), *chosen, *others])
        end = dim + len(chosen)
        x = g.reshape(x, (*x.shape[:dim], math.prod(x.shape[dim:end]), *x.shape[end:]))
    require(x.shape[dim] or function in ("sum", "mean"), "its dimension is empty")
    shape = (*x.shape[:dim], 1, *x.shape[dim + 1 :])
    result = g.op("reduce", dtype, shape, {"in": x}, function=function, dimension=dim)
    return g.reshape(result, kept)


def _accumulator(dtype: str) -> str:
    return dtype if dtype in (*FLOATS, "int32") else "int64"


def _terms(g: Graph, x: View, dtype: str) -> View:
    return x if dtype == "int64" and x.dtype not in FLOATS else operand(g, x, dtype)


@rules(named("sum mean"))
def total(
    function: str, g: Graph, out: Result, x: View, dims: Dims = None, *_: Any, **__: Any
) -> View:
    result = reduce(g, function, _terms(g, x, out.dtype), dims, _accumulator(out.dtype))
    return g.reshape(g.cast(result, out.dtype), out.shape)


@rule(aten.cumsum)
def cumsum(g: Graph, out: Result, x: View, dim: int, **_: Any) -> View:
    x, dim = ranked(_terms(g, x, out.dtype), dim)
    dtype = _accumulator(out.dtype)
    result = g.op("reduce", dtype, x.shape, {"in": x}, function="cumsum", dimension=dim)
    return g.reshape(g.cast(result, out.dtype), out.shape)


@rules(
    named("max min", "a{}")
    | named("argmax argmin")
    | {aten.max.default: "max", aten.min.default: "min"}
)
def extreme(function: str, g: Graph, out: Result, x: View, dims: Dims = None, *_: Any) -> View:
    return g.reshape(reduce(g, function, x, dims, out.dtype), out.shape)


@rules({aten.max.dim: "max", aten.min.dim: "min"})
def extreme_and_place(
    function: str, g: Graph, out: Sequence[Result], x: View, dim: int, *_: Any
) -> list[View]:
    return [extreme(function, g, out[0], x, dim), extreme(f"arg{function}", g, out[1], x, dim)]


@rules({aten.any: "max", aten.all: "min"})
def truth(function: str, g: Graph, out: Result, x: View, dims: Dims = None, *_: Any) -> View:
    if not x.size:
        return full(g, function == "min", *out)
    x = g.cast(x, "bool")
    result = x if dims == [] else reduce(g, function, x, dims, "bool")
    return g.reshape(g.cast(result, out.dtype), out.shape)


def _moments(g: Graph, x: View, dims: Dims, correction: float | None) -> tuple[View, View]:
    """The variance and the mean, in f32."""
    require(x.dtype in FLOATS and x.size, "of its input")
    mean = reduce(g, "mean", x, dims, "f32")
    deviations = g.binary("sub", x, mean, "f32")
    squares = reduce(g, "sum", g.binary("mul", deviations, deviations), dims, "f32")
    freedom = x.size // mean.size - (1 if correction is None else correction)
    return binary(g, "div", squares, max(freedom, 0), "f32"), mean


@rules({aten.var_mean.correction: False, aten.std_mean.correction: True})
def spread_and_mean(
    root: bool,
    g: Graph,
    out: Sequence[Result],
    x: View,
    dims: Dims = None,
    *,
    correction: float | None = None,
    **_: Any,
) -> list[View]:
    variance, mean = _moments(g, x, dims, correction)
    found = g.unary("sqrt", variance) if root else variance, mean
    return [g.reshape(g.cast(each, x.dtype), out[0].shape) for each in found]


@rules({aten.var.correction: False, aten.std.correction: True})
def spread(root: bool, g: Graph, out: Result, *args: Any, **kwargs: Any) -> View:
    return spread_and_mean(root, g, [out], *args, **kwargs)[0]


@rule(aten.linalg_vector_norm)
def norm(
    g: Graph, out: Result, x: View, order: float = 2, dims: Dims = None, *_: Any, **__: Any
) -> View:
    if order == 2:
        result = g.unary("sqrt", reduce(g, "sum", g.binary("mul", x, x, "f32"), dims, "f32"))
    elif order == 0:
        result = reduce(g, "sum", g.cast(x, "bool"), dims, "int64")
    elif math.isinf(order):
        result = reduce(g, "max" if order > 0 else "min", g.unary("abs", x), dims, x.dtype)
    else:
        powers = binary(g, "pow", g.unary("abs", x), order, "f32")
        result = binary(g, "pow", reduce(g, "sum", powers, dims, "f32"), 1 / order, "f32")
    return g.reshape(g.cast(result, out.dtype), out.shape)


# ---- Sorting ----


@rule(aten.topk)
def topk(
    g: Graph, out: Sequence[Result], x: View, k: int, dim: int = -1, largest: bool = True, *_: Any
) -> list[View]:
    x, dim = ranked(g.cast(x, "uint8") if x.dtype == "bool" else x, dim)
    rows = x.transpose(dim, -1)
    shape = (*rows.shape[:-1], k)
    outputs = {"out": (x.dtype, shape), "indices": ("int64", shape)}
    found = g.add("top_k", outputs, {"in": rows}, k=k, smallest=not largest).values()
    return [
        g.reshape(g.cast(view.transpose(dim, -1), dtype), shape)
        for view, (dtype, shape) in zip(found, out, strict=True)
    ]


@rule(aten.sort)
def sort(
    g: Graph, out: Sequence[Result], x: View, dim: int = -1, descending: bool = False, **_: Any
) -> list[View]:
    return topk(g, out, x, x.shape[dim] if x.ndim else 1, dim, descending)


@rule(aten.histc)
def histc(g: Graph, out: Result, x: View, bins: int = 100, low: float = 0, high: float = 0) -> View:
    require(x.dtype == "f32", f"it is given {x.dtype}")
    require(-math.inf < low < high < math.inf, "its range depends on the values")
    x = g.reshape(x, (x.size,))
    scaled = binary(g, "mul", binary(g, "sub", x, low, "f32") if low else x, bins, "f32")
    places = convert(g, binary(g, "div", scaled, high - low, "f32"), "int64")
    inside = g.binary(
        "eq", x, binary(g, "min", binary(g, "max", x, low, "f32"), high, "f32"), "bool"
    )
    places = g.select(
        inside, binary(g, "min", places, bins - 1, "int64"), convert(g, bins, "int64")
    )
    inputs = {
        "in": full(g, 0, "f32", (bins + 1,)),
        "indices": places,
        "values": convert(g, 1, "f32"),
    }
    params = {"dimension": 0, "accumulate": True, "histogram": (x, bins, low, high)}  # for patterns
    return g.op("scatter", "f32", (bins + 1,), inputs, **params).slice(0, 0, bins)
