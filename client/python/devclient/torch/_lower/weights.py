"""A weight in a graph. Any op can read its float values, and some can use what is stored."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._arrays import QUANTIZED, Shape
from .._graph.graph import Graph
from .._graph.view import View


class Rounding(NamedTuple):
    """Of the activations that a quantised weight multiplies."""

    dtype: str
    operands: tuple[tuple[str, int, str, Shape], ...]  # of `quantize`: role, key, type and shape


def weight(
    g: Graph,
    key: int,
    device: int,
    stored: tuple[str, Shape],
    rows: tuple[int, int] | None,
    dtype: str,
    transposed: bool,
    rounding: Rounding | None,
) -> View:
    """It is all of what is stored, or `rows` gives its first row in that, and how many it has."""
    values = g.input(key, *stored, device, static=True, rounding=rounding)
    values = values.slice(0, *rows) if rows else values
    if values.dtype in QUANTIZED:
        values = g.op("dequantize", dtype, values.shape, {"in": values})
    values = g.cast(values, dtype)
    return values.transpose() if transposed else values


def quantized(g: Graph, values: View) -> View | None:
    """The stored rows that these are the values of, in any float type."""
    values = g.source(values)
    if (before := values.operands("cast")) is not None:  # by autocast
        values = before[0]
    if values.op.name != "dequantize" or not values.is_dense:
        return None
    stored = values.op.inputs["in"]
    entry = math.prod(stored.shape[1:])
    if values.shape[-1:] != stored.shape[-1:] or values.offset % entry or values.size % entry:
        return None
    if stored.dtype.endswith("_ordered") and values.shape[-2:] != stored.shape[-2:]:
        return None
    return values._replace(buffer=stored.buffer, offset=stored.offset + values.offset)


def rounded_for(g: Graph, stored: View, x: View) -> View:
    """`x`, in the type that the quantised weight is to multiply."""
    rounding = stored.op.params["rounding"]
    if rounding is None:
        return x
    scales = {
        role: g.input(key, dtype, shape, stored.op.device, static=True)
        for role, key, dtype, shape in rounding.operands
    }
    return g.op("quantize", rounding.dtype, x.shape, {"in": x} | scales)
