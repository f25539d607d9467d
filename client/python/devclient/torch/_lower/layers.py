"""Softmax and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from ..._arrays import FLOATS
from .._graph.graph import Graph, Unsupported
from .._graph.view import View
from .promotion import binary, operand
from .reductions import ranked
from .rules import Result, aten, meta, named, require, rule, rules

_LEAST_EPS = 2.0**-126  # devd takes 0 for its default


@rules(named("softmax _softmax log_softmax _log_softmax"))
def softmax(name: str, g: Graph, out: Result, x: View, dim: int, *_: Any) -> View:
    require(out.dtype in FLOATS, "it is not given floats")
    x, dim = ranked(operand(g, x, out.dtype), dim)
    rows = x.transpose(dim, -1)
    result = g.op("softmax", out.dtype, rows.shape, {"in": rows}, log="log" in name)
    return g.reshape(result.transpose(dim, -1), out.shape)


def _normalize(
    g: Graph, name: str, dtype: str, x: View, length: int, eps: float, **affine: View | None
) -> View:
    """Each run of `length` elements."""
    _check_types(x, *affine.values())
    require(_LEAST_EPS <= eps < 2.0**127, f"its eps is {eps}")
    rows = x if x.shape[-1] == length else g.reshape(x, (-1, length))
    inputs = {role: g.reshape(each, (length,)) for role, each in affine.items() if each}
    return g.reshape(g.op(name, dtype, rows.shape, {"in": rows} | inputs, eps=eps), x.shape)


def _check_types(x: View, *parameters: View | None) -> None:
    types = {each.dtype for each in parameters if each}
    require(x.dtype in FLOATS and (types <= {x.dtype} or types == {"f32"}), "of its types")


@meta(aten.layer_norm)
def _layer_norm_result(x: torch.Tensor, shape: Sequence[int], *args: Any) -> Any:
    """PyTorch's own takes most of a millisecond, at each new shape."""
    affine = [each.shape for each in args if isinstance(each, torch.Tensor)]
    if shape and all(each == tuple(shape) for each in (x.shape[-len(shape) :], *affine)):
        return x.new_empty(x.shape)
    return aten.layer_norm(x, shape, *args)


@rule(aten.layer_norm)
def layer_norm(
    g: Graph,
    out: Result,
    x: View,
    shape: Sequence[int],
    weight: View | None = None,
    bias: View | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> View:
    return _normalize(g, "layer_norm", x.dtype, x, math.prod(shape), eps, weight=weight, bias=bias)


@rule(aten.rms_norm)
def rms_norm(
    g: Graph,
    out: Result,
    x: View,
    shape: Sequence[int],
    weight: View | None = None,
    eps: float | None = None,
) -> View:
    require(out.dtype == x.dtype, "of its types")
    require(eps is not None or x.dtype == "f32", "its default eps depends on PyTorch's version")
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _normalize(g, "rms_norm", x.dtype, x, math.prod(shape), eps, weight=weight)


# ---- Over channels, which are dimension 1 ----


def _affine(g: Graph, dtype: str, x: View, scale: View | None, shift: View | None) -> View:
    for function, each in (("mul", scale), ("add", shift)):
        if each:
            require(each.shape == x.shape[1:2], "its parameters do not fit its channels")
            last = function == "add" or not shift
            channels = g.reshape(each, (each.size, *[1] * (x.ndim - 2)))
            x = g.binary(function, x, channels, dtype if last else "f32")
    return g.cast(x, dtype)


@rule(aten.group_norm)
def group_norm(
    g: Graph,
    out: Result,
    x: View,
    groups: int,
    weight: View | None = None,
    bias: View | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> View:
    _check_types(x, weight, bias)
    normed = _normalize(g, "layer_norm", "f32", x, math.prod(x.shape[1:]) // groups, eps)
    return _affine(g, out.dtype, normed, weight, bias)


@meta(aten.batch_norm)
def _batch_norm_result(x: torch.Tensor, *args: Any) -> Any:
    return aten.batch_norm(x, *args).contiguous(memory_format=suggest_memory_format(x))


@rules({aten.batch_norm: False, aten.instance_norm: True})
def batch_norm(
    per_instance: bool,
    g: Graph,
    out: Result,
    x: View,
    weight: View | None,
    bias: View | None,
    mean: View | None,
    variance: View | None,
    measures: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> View:
    if per_instance and measures and not (mean or variance):
        return group_norm(g, out, x, x.shape[1], weight, bias, eps)
    if measures or not mean or not variance:
        raise Unsupported("it takes the statistics of its batch")
    _check_types(x, weight, bias, mean, variance)
    require(
        all(each.shape == x.shape[1:2] for each in (weight, bias, mean, variance) if each),
        "of its shapes",
    )
    scale = g.unary("rsqrt", binary(g, "add", variance, eps, "f32"))
    scale = g.binary("mul", scale, weight) if weight else scale
    shift = binary(g, "sub", bias or 0, g.binary("mul", scale, mean), "f32")
    return _affine(g, out.dtype, x, scale, shift)
