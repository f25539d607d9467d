"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..._arrays import FLOATS
from .._graph.graph import Graph
from .._graph.strides import broadcast_shapes
from .._graph.view import View
from .rules import Result, aten, meta, require, rule

_MOST_HEAD_SIZE = 4096

_COMPOSITE = aten.scaled_dot_product_attention.default
_FLASH = aten._scaled_dot_product_flash_attention_for_cpu.default


def attend(
    g: Graph,
    q: View,
    k: View,
    v: View,
    mask: View | None,
    scale: float,
    sinks: View | None = None,
    causal: bool = False,
    soft_cap: float = 0.0,
) -> View:
    """In PyTorch's order, [..., heads, tokens, size], with one batch shape. The op's own is
    [batch, tokens, heads, size]. The mask broadcasts to the scores."""
    require(max(q.shape[-1], v.shape[-1]) <= _MOST_HEAD_SIZE, "its heads are too large")
    shape = (*q.shape[:-1], v.shape[-1])
    if scale <= 0:  # to the op, 0 stands for the usual scale
        q, scale = g.binary("mul", q, g.constant(-1 if scale else 0, "f32")), -scale or 1.0

    def batched(x: View) -> View:
        return g.reshape(x, (math.prod(x.shape[:-3]), *(1, *x.shape)[-3:]))

    if mask:
        mask = batched(mask.expand((*q.shape[:-1], k.shape[-2])))
    q, k, v = (batched(each).transpose(1, 2) for each in (q, k, v))
    inputs = {"q": q, "k": k, "v": v, "mask": mask, "sinks": sinks}
    params = {"scale": scale, "causal": causal, "soft_cap": soft_cap}
    heads = g.op("attention", q.dtype, (*q.shape[:-1], v.shape[-1]), inputs, **params)
    return g.reshape(heads.transpose(1, 2), shape)


def _causal_mask(g: Graph, queries: int, keys: int, mask: View | None) -> View:
    query, key = (g.op("arange", "int32", (n,), {}, start=0, step=1) for n in (queries, keys))
    seen = g.binary("ge", query.unsqueeze(1), key, "bool")
    if mask is None:
        return seen
    return g.select(seen, mask, g.constant(mask.dtype != "bool" and -math.inf, mask.dtype))


@meta(_COMPOSITE)
def _result(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The CPU's flash kernel lays its result out as `q` is, where the meta device's is dense."""
    mask = attn_mask
    is_flash = (
        q.ndim == k.ndim == 4
        and k.shape == v.shape
        and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
        and min(q.numel(), k.numel()) > 0
        and (q.shape[1] % k.shape[1] == 0 if enable_gqa else q.shape[1] == k.shape[1])
        and all(each.stride(3) == 1 and each.dtype == q.dtype for each in (q, k, v))
        and not dropout_p
    )
    if is_flash and mask is not None:
        lengths = zip(reversed(mask.shape), reversed((*q.shape[:3], k.shape[2])), strict=False)
        is_flash = mask.ndim in (2, 4) and all(n in (1, whole) for n, whole in lengths)
        is_flash &= mask.dtype in (torch.bool, torch.float32, q.dtype)
    if is_flash:
        return torch.empty_like(q)
    return _COMPOSITE(q, k, v, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)


@rule(_COMPOSITE)
def scaled_dot_product_attention(
    g: Graph,
    out: Result,
    q: View,
    k: View,
    v: View,
    attn_mask: View | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> View:
    require(not dropout_p, "it has dropout")
    require(abs(scale or 0) < 2.0**127, f"its scale is {scale}")
    require(q.dtype in FLOATS and k.size and q.size, "its heads are empty, or not floats")
    (queries, size), keys, mask = q.shape[-2:], k.shape[-2], attn_mask
    batch = shared = out.shape[:-2]
    if batch:
        heads = broadcast_shapes((1, *k.shape)[-3:-2], (1, *v.shape)[-3:-2])
        require(not enable_gqa or k.shape[-3] == v.shape[-3], "k and v differ in their heads")
        shared = (*batch[:-1], *heads)
    if is_causal and keys > queries:  # PyTorch's queries are the first tokens, and devd's the last
        mask = mask and mask.expand((*batch, queries, keys)).slice(-1, 0, queries)
        k, v = k.slice(-2, 0, queries), v.slice(-2, 0, queries)
    elif is_causal and keys < queries:
        mask, is_causal = _causal_mask(g, queries, keys, mask), False
    q = q.expand((*batch, queries, size))
    k, v = (each.expand((*shared, *each.shape[-2:])) for each in (k, v))
    return attend(g, q, k, v, mask, size**-0.5 if scale is None else scale, causal=is_causal)


@rule(_FLASH)
def flash_attention(
    g: Graph,
    out: tuple[Result, Result],
    q: View,
    k: View,
    v: View,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: View | None = None,
    scale: float | None = None,
) -> tuple[View, View]:
    """The second result is the logarithm of each softmax's sum, which is seldom read or run."""
    heads = scaled_dot_product_attention(
        g, out[0], q, k, v, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True
    )
    (batch, groups, keys, size), shape = k.shape, (*q.shape[:3], k.shape[2])
    inputs = {"a": g.reshape(q, (batch, groups, -1, size)), "b": k}
    scores = g.op("matmul", "f32", (*inputs["a"].shape[:3], keys), inputs, transpose_b=True)
    factor = g.constant(size**-0.5 if scale is None else scale, "f32")
    scores = g.binary("mul", g.reshape(scores, shape), factor)
    if attn_mask:
        scores = g.binary("add", scores, attn_mask)
    if is_causal:
        scores = _causal_mask(g, shape[2], keys, scores)

    def reduced(function: str, x: View) -> View:
        return g.op("reduce", "f32", (*shape[:3], 1), {"in": x}, function=function, dimension=3)

    highest, zero = reduced("max", scores), g.constant(0, "f32")
    total = reduced("sum", g.unary("exp", g.binary("sub", scores, highest)))
    hidden = g.binary("eq", highest, g.constant(-math.inf, "f32"), "bool")
    logarithm = g.select(hidden, zero, g.binary("add", g.unary("log", total), highest))
    return heads, logarithm.select(3)
