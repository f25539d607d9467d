"""Softmax and norms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.view import View
from .promotion import operand
from .reductions import ranked
from .rules import Result, aten, named, require, rule, rules

_LEAST_EPS = 2.0**-126  # devd takes 0 for its default


@rules(named("softmax _softmax log_softmax _log_softmax"))
def softmax(name: str, g: Graph, out: Result, x: View, dim: int, *_: Any) -> View:
    require(out.dtype in FLOATS, "it is not given floats")
    x, dim = ranked(operand(g, x, out.dtype), dim)
    rows = x.transpose(dim, -1)
    result = g.op("softmax", out.dtype, rows.shape, {"in": rows}, log="log" in name)
    return g.reshape(result.transpose(dim, -1), out.shape)


def _normalize(
    g: Graph, name: str, x: View, rank: int, weight: View | None, bias: View | None, eps: float
) -> View:
    """Over the last `rank` dimensions."""
    require(all(each.dtype in FLOATS for each in (x, weight, bias) if each), "of its types")
    require(_LEAST_EPS <= eps < 2.0**127, f"its eps is {eps}")
    length = math.prod(x.shape[-rank:])
    rows = g.reshape(x, (*x.shape[:-rank], length))
    given = {"weight": weight, "bias": bias}
    inputs = {role: g.reshape(each, (length,)) for role, each in given.items() if each}
    return g.reshape(g.op(name, x.dtype, rows.shape, {"in": rows} | inputs, eps=eps), x.shape)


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
    return _normalize(g, "layer_norm", x, len(shape), weight, bias, eps)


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
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return _normalize(g, "rms_norm", x, len(shape), weight, None, eps)
