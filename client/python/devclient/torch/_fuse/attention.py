"""Attention that is spelled out, and the ways in which heads are made to share keys."""

from __future__ import annotations

from .._graph.graph import Graph, pattern
from .._graph.view import View

_MOST_PACKED = 128  # heads that share a key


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
