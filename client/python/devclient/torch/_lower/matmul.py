"""Matrix products."""

from __future__ import annotations

import math

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.view import View, dense_strides
from .rules import Result, aten, require, rule
from .weights import quantized, rounded_for


def product(
    g: Graph, a: View, b: View, bias: View | None = None, counts: View | None = None
) -> View:
    """a[M, K] × b[K, N], or a batch of those. With `counts`, b[G, K, N] is for groups of rows."""
    require(a.dtype in FLOATS and a.dtype == b.dtype, "its matrices are not floats of one type")
    dtype, shape = a.dtype, (*a.shape[:-1], b.shape[-1])
    transposed = True
    if stored := quantized(g, b.transpose()):
        a, b = rounded_for(g, stored, a), stored
    elif (b := g.source(b)).strides[-1] == 1:
        transposed = False
    else:
        b = b.transpose()
    name = "grouped_matmul" if counts else "matmul"
    inputs = {"a": a, "b": b, "bias": bias, "counts": counts}
    return g.op(name, dtype, shape, inputs, transpose_b=transposed)


@rule(aten.linear.default)
def linear(g: Graph, out: Result, x: View, weight: View, bias: View | None = None) -> View:
    require(weight.ndim == 2, "its weight is no matrix")
    require(not bias or (bias.shape, bias.dtype) == (out.shape[-1:], x.dtype), "of its bias")
    rows = g.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    return product(g, rows, weight.transpose(), bias).strided(out.shape, dense_strides(out.shape))


@rule(aten.mm.default, aten.bmm.default)
def mm(g: Graph, out: Result, a: View, b: View) -> View:
    return product(g, a, b)
