"""Matrix products."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.strides import broadcast_shapes
from .._graph.view import View
from .rules import Result, aten, meta, require, rule
from .weights import quantized, rounded_for

# By name: PyTorch 2.5 lacks the first, and transformers defines the second when it is imported.
_GROUPED = ("aten._grouped_mm", "transformers.grouped_mm_fallback")


def product(
    g: Graph,
    a: View,
    b: View,
    bias: View | None = None,
    counts: View | None = None,
    dtype: str | None = None,
) -> View:
    """a[M, K] × b[K, N], or a batch of those. With `counts`, b[G, K, N] is for groups of rows."""
    require(a.dtype in FLOATS and a.dtype == b.dtype, "its matrices are not floats of one type")
    dtype, shape = dtype or a.dtype, (*a.shape[:-1], b.shape[-1])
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


def _broadcast_product(
    g: Graph, a: View, b: View, bias: View | None = None, dtype: str | None = None
) -> View:
    """The elements of torch.matmul's result, in some shape."""
    a, b = a.unsqueeze(0) if a.ndim == 1 else a, b.unsqueeze(1) if b.ndim == 1 else b
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = a.expand((*batch, *a.shape[-2:]))
    if b.ndim > 2 and (any(b.strides[:-2]) or not b.op.static):  # else one matrix serves them all
        b = b.expand((*batch, *b.shape[-2:]))
        return product(g, a, b, bias, dtype=dtype)
    rows = g.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
    return product(g, rows, b.strided(b.shape[-2:], b.strides[-2:]), bias, dtype=dtype)


@rule(aten.matmul.default, aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default)
def matmul(g: Graph, out: Result, a: View, b: View) -> View:
    return g.reshape(_broadcast_product(g, a, b), out.shape)


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def add_product(
    g: Graph, out: Result, addend: View, a: View, b: View, *, beta: Any = 1, alpha: Any = 1
) -> View:
    """A `beta` of 0 leaves the addend unread, with any NaN in it."""
    require(addend.dtype == a.dtype, "its tensors are not of one type")
    if alpha == beta == 1 and b.ndim > 1 and addend.shape == b.shape[-1:]:
        return g.reshape(_broadcast_product(g, a, b, addend), out.shape)

    def scaled(x: View, factor: Any) -> View:
        return x if factor == 1 else g.binary("mul", x, g.constant(factor, "f32"), "f32")

    result = scaled(g.reshape(_broadcast_product(g, a, b, dtype="f32"), out.shape), alpha)
    if beta == 0:
        return g.cast(result, out.dtype)
    return g.binary("add", result, scaled(addend, beta), out.dtype)


@meta(aten.linear.default)
def _linear_result(x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    """PyTorch's own takes half a millisecond, for each layer of each new shape."""
    if weight.shape[1:] == x.shape[-1:] != () and (bias is None or bias.shape == weight.shape[:1]):
        return x.new_empty((*x.shape[:-1], len(weight)))
    return torch.nn.functional.linear(x, weight, bias)


@rule(aten.linear.default)
def linear(g: Graph, out: Result, x: View, weight: View, bias: View | None = None) -> View:
    require(weight.ndim == 2, "its weight is no matrix")
    if bias:
        return add_product(g, out, bias, x, weight.transpose())
    return matmul(g, out, x, weight.transpose())


@meta(*_GROUPED)
def _grouped_result(
    a: torch.Tensor, b: torch.Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> torch.Tensor:
    """PyTorch's own is for GPUs, and refuses f32. Only groups of rows are lowered."""
    (rows, depth), (groups, b_depth, columns) = a.shape, b.shape
    if (depth, offs.shape, offs.dtype, bias) != (b_depth, (groups,), torch.int32, None):
        raise ValueError
    if out_dtype not in (None, a.dtype):
        raise ValueError
    return torch.empty(rows, columns, dtype=a.dtype, device="meta")


@rule(*_GROUPED)
def grouped(g: Graph, out: Result, a: View, b: View, offs: View, *_: Any, **__: Any) -> View:
    """`offs` has the end of each group."""
    starts = g.cat([g.constant(0, "int32").expand((1,)), offs.slice(0, 0, offs.size - 1)], 0)
    return product(g, a, b, counts=g.binary("sub", offs, starts))
