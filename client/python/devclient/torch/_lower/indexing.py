"""Picking and placing by indices. The device refuses one that is out of range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._graph.graph import Graph
from .._graph.strides import dense_strides
from .._graph.view import View
from .creation import count, full
from .promotion import Operand, binary, compare, convert, held
from .reductions import cumsum, ranked
from .rules import Result, aten, require, rule, rules
from .weights import quantized


def _check(indices: View, length: int) -> None:
    require(indices.dtype in ("int32", "int64"), f"its indices are {indices.dtype}")
    require(length or not indices.size, "it indexes an empty dimension")


def _along(g: Graph, indices: View, dim: int, rank: int) -> View:
    return g.reshape(indices, [indices.size if d == dim else 1 for d in range(rank)])


def _resized(x: View, dim: int, length: int) -> tuple[int, ...]:
    return (*x.shape[:dim], length, *x.shape[dim + 1 :])


def take(g: Graph, x: View, dim: int, indices: View) -> View:
    """The entries of a dimension that the indices name, in their order."""
    _check(indices, x.shape[dim])
    shape = _resized(x, dim, indices.size)
    if dim or x.ndim < 2 or not g.source(x).is_dense:
        inputs = {"in": x, "indices": _along(g, indices, dim, x.ndim)}
        return g.op("gather", x.dtype, shape, inputs, dimension=dim)
    table = g.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    inputs = {"in": quantized(g, table) or table, "indices": _along(g, indices, 0, 1)}
    return g.reshape(g.op("gather_rows", x.dtype, (indices.size, table.shape[1]), inputs), shape)


def put(g: Graph, x: View, dim: int, indices: View, values: View, accumulate: bool) -> View:
    _check(indices, x.shape[dim])
    require(values.dtype == x.dtype, "its values are of another type")
    if not indices.size:
        return x
    inputs = {"in": x, "indices": indices, "values": values}
    return g.op("scatter", x.dtype, x.shape, inputs, dimension=dim, accumulate=accumulate)


# ---- Along one dimension ----


@rule(aten.embedding)
def embedding(g: Graph, out: Result, table: View, indices: View, *_: Any) -> View:
    return g.reshape(take(g, table, 0, indices), out.shape)


@rule(aten.index_select)
def index_select(g: Graph, out: Result, x: View, dim: int, indices: View) -> View:
    return g.reshape(take(g, *ranked(x, dim), indices), out.shape)


def _corner(x: View, shape: Sequence[int]) -> View:
    return x.strided(shape, x.strides)


def _compact(g: Graph, indices: View, dim: int) -> View:
    """Indices must be dense, but are broadcast in the other dimensions."""
    short = g.source(indices).unexpand()
    return short.expand(_resized(short, dim, indices.shape[dim]))


@rule(aten.gather)
def gather(g: Graph, out: Result, x: View, dim: int, indices: View, **_: Any) -> View:
    (x, dim), (indices, _dim) = ranked(x, dim), ranked(indices, dim)
    _check(indices, x.shape[dim])
    part = _corner(x, _resized(indices, dim, x.shape[dim]))
    inputs = {"in": part, "indices": _compact(g, indices, dim)}
    return g.reshape(g.op("gather", x.dtype, indices.shape, inputs, dimension=dim), out.shape)


@rules({aten.scatter.src: False, aten.scatter.value: False, aten.scatter_add: True})
def scatter(
    accumulate: bool, g: Graph, out: Result, x: View, dim: int, indices: View, values: Operand
) -> View:
    if not indices.size:
        return x
    (x, dim), (indices, _) = ranked(x, dim), ranked(indices, dim)
    if isinstance(values, View):
        values = _corner(ranked(values, dim)[0], indices.shape)
    else:
        values = held(g, values, x.dtype)
    part = _corner(x, _resized(indices, dim, x.shape[dim]))
    result = put(g, part, dim, _compact(g, indices, dim), values, accumulate)
    if part.shape != x.shape:
        result = g.write(x, x.strided(part.shape, dense_strides(x.shape), -x.offset).layout, result)
    return g.reshape(result, out.shape)


@rules({aten.index_copy: False, aten.index_add: True})
def index_place(
    accumulate: bool,
    g: Graph,
    out: Result,
    x: View,
    dim: int,
    indices: View,
    values: View,
    *,
    alpha: float = 1,
) -> View:
    (x, dim), (values, _) = ranked(x, dim), ranked(values, dim)
    require(values.shape == _resized(x, dim, indices.size), "its values do not fit")
    if alpha != 1:
        values = binary(g, "mul", values, alpha, values.dtype)
    result = put(g, x, dim, _along(g, indices, dim, x.ndim), values, accumulate)
    return g.reshape(result, out.shape)


@rule(aten.index_fill)
def index_fill(g: Graph, out: Result, x: View, dim: int, indices: View, value: Operand) -> View:
    x, dim = ranked(x, dim)
    places = _along(g, _from_start(g, indices, x.shape[dim]), dim, x.ndim)
    return g.reshape(put(g, x, dim, places, held(g, value, x.dtype), False), out.shape)


@rule(aten.one_hot)
def one_hot(g: Graph, out: Result, indices: View, classes: int) -> View:
    zeros, one = full(g, 0, *out), convert(g, 1, out.dtype)
    return put(g, zeros, indices.ndim, indices.unsqueeze(-1), one, False)


@rule(aten.masked_scatter)
def masked_scatter(g: Graph, out: Result, x: View, mask: View, values: View) -> View:
    """Entry 0 of the table is for the places before the first that the mask picks."""
    require((mask.dtype, values.dtype) == ("bool", x.dtype), "of its types")
    flat = g.reshape(mask.expand(out.shape), (-1,))
    places = cumsum(g, Result("int64", flat.shape), flat, 0)
    table = g.cat([full(g, 0, x.dtype, (1,)), g.reshape(values, (values.size,))], 0)
    return g.select(mask, g.reshape(take(g, table, 0, places), out.shape), x)


# ---- With subscripts, which may be negative ----


def _is_natural(x: View) -> bool:
    """Whether the op that made these integers shows that none is negative."""
    op = x.op
    if op.name == "arange":
        return x.dtype == "int64" and min(op.params["start"], op.params["step"]) >= 0
    if op.kind in ("copy", "gather", "gather_rows"):
        return _is_natural(op.inputs["in"])
    if op.kind in ("floor_div", "remainder"):
        return all(map(_is_natural, op.inputs.values()))
    if op.name == "scatter" and not op.params["accumulate"]:
        return _is_natural(op.inputs["in"]) and _is_natural(op.inputs["values"])
    if op.name == "top_k" and x.buffer.role == "out":
        return _is_natural(op.inputs["in"])
    if x.constant is not None:
        return bool(x.constant >= 0)
    return op.kind in ("argmax", "argmin") or x.buffer.role == "indices"


def _from_start(g: Graph, indices: View, length: int) -> View:
    _check(indices, length)
    if _is_natural(indices):
        return indices
    wrapped = binary(g, "add", indices, length, indices.dtype)
    return g.select(compare(g, "lt", indices, 0), wrapped, indices)


def _offsets(g: Graph, indices: View, length: int, stride: int) -> View:
    """They are looked up, since a sum of products would hide an index that is out of range."""
    table = count(g, length, 0, stride)
    return g.reshape(take(g, table, 0, _from_start(g, indices, length)), indices.shape)


class _Subscripted(NamedTuple):
    order: list[int]  # of the tensor's dimensions, with the indexed ones together
    merged: View  # the tensor in that order, with those as one dimension
    dim: int
    places: View  # in that dimension


def _subscript(g: Graph, x: View, subscripts: Sequence[View | None]) -> _Subscripted:
    given = {d: each for d, each in enumerate(subscripts) if each}
    dims = list(given)
    dim = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    others = [d for d in range(x.ndim) if d not in given]
    order = [*others[:dim], *dims, *others[dim:]]
    lengths = [x.shape[d] for d in dims]
    if len(dims) == 1:
        places = _from_start(g, given[dim], lengths[0])
    else:
        places, *terms = [
            _offsets(g, given[d], lengths[i], math.prod(lengths[i + 1 :]))
            for i, d in enumerate(dims)
        ]
        for term in terms:
            places = g.binary("add", places, term)
    shape = [x.shape[d] for d in others]
    shape.insert(dim, math.prod(lengths))
    return _Subscripted(order, g.reshape(x.permute(order), shape), dim, places)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(g: Graph, out: Result, x: View, subscripts: Sequence[View | None]) -> View:
    _, merged, dim, places = _subscript(g, x, subscripts)
    return g.reshape(take(g, merged, dim, places), out.shape)


@rule(aten.index_put, aten._unsafe_index_put)
def index_put(
    g: Graph,
    out: Result,
    x: View,
    subscripts: Sequence[View | None],
    values: View,
    accumulate: bool = False,
) -> View:
    require(values.dtype == x.dtype, "its values are of another type")
    given = [(d, each) for d, each in enumerate(subscripts) if each]
    if len(given) == 1 and given[0][1].dtype == "bool":
        return _put_where(g, x, *given[0], values, accumulate)
    order, merged, dim, places = _subscript(g, x, subscripts)
    values = _fitted(values, (*merged.shape[:dim], *places.shape, *merged.shape[dim + 1 :]))
    values = g.reshape(values, _resized(merged, dim, places.size))
    result = put(g, merged, dim, _along(g, places, dim, merged.ndim), values, accumulate)
    return g.reshape(result, x.permute(order).shape).unpermute(order)


def _fitted(values: View, shape: tuple[int, ...]) -> View:
    fits = all(n in (1, m) for n, m in zip(values.shape[::-1], shape[::-1], strict=False))
    require(fits and values.ndim <= len(shape), "the shape of its values may not fit")
    return values.expand(shape)


def _put_where(g: Graph, x: View, dim: int, mask: View, values: View, accumulate: bool) -> View:
    """Each place that the mask picks gets the same values."""
    require(mask.shape == x.shape[dim : dim + mask.ndim], "its mask does not fit")
    rest = x.shape[dim + mask.ndim :]
    values = _fitted(values, (1, *rest)).select(0)
    mask = g.reshape(mask, mask.shape + (1,) * len(rest))
    return g.select(mask, g.binary("add", x, values) if accumulate else values, x)
