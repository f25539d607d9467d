"""Attention that is spelled out, and the ways in which heads are made to share keys."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..._arrays import FLOATS
from .._graph.graph import Graph, pattern
from .._graph.view import View
from .._lower.attention import attend
from .match import (
    either_way,
    has_rows,
    is_positive,
    operand,
    row_input,
    scaled,
    unrounded,
    unwidened,
    vector,
)

_CAPS = 1e-6, 1e6  # the soft caps that the op takes
_MOST_MASKS = 3
_MOST_PACKED = 128  # heads that share a key


class _Scores(NamedTuple):
    q: View
    k: View
    scale: float
    soft_cap: float
    masks: tuple[View, ...] = ()  # floats to add, and bools that are true for what is seen
    hidden: tuple[View, ...] = ()  # bools that are true for what is not


def _factors(g: Graph, product: View) -> tuple[View, View] | None:
    """Of all of a matmul of floats: a[..., M, K] and b[..., K, N], with the view's batch."""
    op = product.op
    if op.name != "matmul" or "bias" in op.inputs or not product.is_whole:
        return None
    a, b = op.inputs["a"], op.inputs["b"]
    if not (a.dtype == b.dtype in FLOATS and a.ndim == b.ndim and a.size):
        return None
    b = b.transpose() if op.params["transpose_b"] else b
    if product.shape[-2:] != (a.shape[-2], b.shape[-1]):
        return None
    a, b = (g.reshape(each, (*product.shape[:-2], *each.shape[-2:])) for each in (a, b))
    return a, b


def _scores(g: Graph, x: View, masks: int = _MOST_MASKS) -> _Scores | None:
    """x as scaled products, perhaps capped, and then masked."""
    x = unrounded(x)
    for rest, mask in either_way(x, "add") if masks else ():
        if mask.dtype in FLOATS and (found := _scores(g, rest, masks - 1)):
            return found._replace(masks=(*found.masks, mask))
    if masks and (choice := x.operands("select")):
        condition, a, b = choice
        if b.constant == -math.inf and (found := _scores(g, a, masks - 1)):
            return found._replace(masks=(*found.masks, condition))
        if a.constant == -math.inf and (found := _scores(g, b, masks - 1)):
            return found._replace(hidden=(*found.hidden, condition))
    (x, scale), cap = scaled(x), 0.0
    if (argument := operand(x, "tanh")) and _CAPS[0] < scale < _CAPS[1]:
        (x, inner), cap = scaled(argument), scale
        scale *= inner
    factors = is_positive(scale) and _factors(g, unrounded(x))
    return _Scores(factors[0], factors[1].transpose(), scale, cap) if factors else None


def _one_mask(g: Graph, scores: _Scores, dtype: str) -> View | None:
    """It is computed at the size of its terms, so that layers share it."""
    hidden = [g.unary("not", each.unexpand()) for each in scores.hidden]
    masks = [*(each.unexpand() for each in scores.masks), *hidden]
    mask = None
    for each in sorted(masks, key=lambda each: each.dtype == "bool"):
        if mask is None:
            mask = each if each.dtype in ("bool", dtype) else g.cast(each, "f32")
        elif each.dtype != "bool":
            mask = g.binary("add", mask, each, "f32")
        else:
            mask = g.select(each, mask, g.constant(mask.dtype != "bool" and -math.inf, mask.dtype))
    return mask


@pattern("matmul", after=["softmax", "cast"])
def spelled_out(g: Graph, out: View) -> View | None:
    """softmax(scores) × v. A row that is all -Inf gives zeros, as in PyTorch's own attention."""
    weights = unrounded(out.op.inputs["a"])
    if weights.op.name != "softmax" or weights.op.params.get("log"):
        return None
    keys = weights.shape[-1]
    has_sinks = not has_rows(weights)  # one more score, which has no value
    whole = weights.strided((*weights.shape[:-1], keys + has_sinks), (*weights.strides[:-1], 1))
    rows = row_input(whole, "softmax") if keys == 1 or weights.strides[-1] == 1 else None
    scores = rows and _scores(g, g.source(rows.slice(-1, 0, keys)))
    factors = scores and _factors(g, out)
    if not (rows and scores and factors):
        return None
    q, k, v, sinks = scores.q, scores.k, factors[1], None
    q, k = (g.cast(each, "f32") if v.dtype == "f32" else unwidened(each) for each in (q, k))
    if not q.dtype == k.dtype == v.dtype:
        return None
    if has_sinks:
        column = g.source(rows.select(-1, keys))
        sinks = vector(column.transpose()) if column.ndim > 1 else None
        if not sinks or (sinks := unwidened(sinks)).dtype != q.dtype:
            return None
    mask = _one_mask(g, scores, q.dtype)
    return g.cast(
        attend(g, q, k, v, mask, scores.scale, sinks, soft_cap=scores.soft_cap), out.dtype
    )


@pattern("attention", after=["mul", "div"])
def scaled_queries(g: Graph, out: View) -> View | None:
    q, factor = scaled(out.op.inputs["q"])
    scale = factor * out.op.params["scale"]
    if factor == 1 or q.dtype != out.dtype or not is_positive(scale):
        return None
    return g.like(out, {"q": q}, scale=scale)


def _unrepeated(g: Graph, x: View, repeats: int) -> View | None:
    """One of each run of that many heads, if they are copies of each other."""
    (batch, keys, heads, size), (by_batch, by_key, by_head, by_element) = x.shape, x.strides
    if heads % repeats:
        return None
    shape = (batch, keys, heads // repeats, repeats, size)
    runs = g.source(x.strided(shape, (by_batch, by_key, by_head * repeats, by_head, by_element)))
    return None if runs.strides[3] else runs.select(3)


@pattern("attention")
def shared_heads(g: Graph, out: View) -> View | None:
    """The op shares keys and values among heads without the copies of `repeat_kv`."""
    op = out.op
    k, v = op.inputs["k"], op.inputs["v"]
    if "pages" in op.inputs:
        return None
    if not k.strides[2]:
        candidates = [k.shape[2]]
    elif k.op.name == "copy":
        copied = k.op.inputs["in"]
        candidates = [n for n, s in zip(copied.shape, copied.strides, strict=True) if not s]
    else:
        return None
    for n in candidates:
        if n > 1 and (keys := _unrepeated(g, k, n)) and (values := _unrepeated(g, v, n)):
            return g.like(out, {"k": keys, "v": values})
    return None


@pattern("attention")
def packed_heads(g: Graph, out: View) -> View | None:
    """The heads of one token that share a key, passed as though they were tokens."""
    op = out.op
    q, mask = op.inputs["q"], op.inputs.get("mask")
    if "counts" in op.inputs or "pages" in op.inputs:
        return None
    batch, tokens, groups, size = q.shape
    if not 1 < tokens <= _MOST_PACKED or op.params["causal"] or "sinks" in op.inputs:
        return None
    if op.inputs["k"].shape[2] != groups:
        return None
    heads = q.transpose(1, 2).view((batch, 1, groups * tokens, size))
    if not heads or (mask and any(mask.strides[1:3])):
        return None
    mask = mask and mask.unexpand().expand((batch, groups * tokens, 1, mask.shape[3]))
    result = g.like(out, {"q": heads, "mask": mask}, shape=(*heads.shape[:3], out.shape[3]))
    return g.reshape(result, (batch, groups, tokens, -1)).transpose(1, 2)
