"""Picking, placing and joining."""

from __future__ import annotations

from typing import Any

from .._graph.graph import Graph
from .._graph.view import View
from .rules import Result, aten, rule
from .weights import quantized


@rule(aten.embedding.default)
def embedding(g: Graph, out: Result, table: View, indices: View, *_: Any) -> View:
    inputs = {"in": quantized(g, table) or table, "indices": g.reshape(indices, (-1,))}
    rows = g.op("gather_rows", out.dtype, (indices.size, table.shape[1]), inputs)
    return g.reshape(rows, out.shape)


@rule(aten.cat.default)
def cat(g: Graph, out: Result, parts: list[View], dim: int = 0) -> View:
    return g.cat([g.cast(part, out.dtype) for part in parts if part.size], dim)
