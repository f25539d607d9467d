"""The cache and the causal mask as ops of a trace, and the attention that needs neither copied.

As they stand, the ops give a model what a static cache would. Where their results go straight into
an attention, that reads the pages instead, and the copies and the mask are never computed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .._graph.graph import Graph, pattern
from .._graph.view import View
from .._lower.rules import Result, meta, require, rule
from .pages import PAGE, Part

_library: Any = torch.library.Library("devclient", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("cached(Tensor k, Tensor v, int layer, int width) -> (Tensor, Tensor, Tensor)")
_library.define("causal_mask(Tensor ends, int width, int window, ScalarType dtype) -> Tensor")

# Adds keys and values to a layer. Gives all that `width` pages hold, and cache_write's output.
cached = torch.ops.devclient.cached.default
# [batch, 1, tokens, keys], to add, where each token sees `ends` keys. A window of 0 is none.
causal_mask = torch.ops.devclient.causal_mask.default


class Store(NamedTuple):
    """The key of an input that is Pages.by_token()."""

    part: Part
    by: str = "token"


class Rows(NamedTuple):
    """Likewise for Pages.by_row()."""

    part: Part
    by: str = "row"


@meta(cached)
def _cached_meta(k: torch.Tensor, v: torch.Tensor, layer: int, width: int) -> Any:
    whole = [x.new_empty(*x.shape[:2], width * PAGE, x.shape[3]) for x in (k, v)]
    return *whole, k.new_empty((), dtype=torch.int32)


@meta(causal_mask)
def _mask_meta(ends: torch.Tensor, width: int, window: int, dtype: torch.dtype) -> torch.Tensor:
    return ends.new_empty(len(ends), 1, ends.shape[1], width * PAGE, dtype=dtype)


def _store(g: Graph, part: Part, like: View) -> View:
    return g.input(Store(part), like.dtype, (1, PAGE, like.shape[1], like.shape[3]))


def _packed(g: Graph, x: View) -> View:
    return g.reshape(x, (-1, *x.shape[2:]))


def _arange(g: Graph, length: int, step: int = 1) -> View:
    return g.op("arange", "int32", (length,), {}, start=0, step=step)


@rule(cached)
def _cached(g: Graph, out: tuple[Result, ...], k: View, v: View, layer: int, width: int) -> Any:
    batch, heads, tokens, _ = k.shape
    require((k.dtype, k.shape[:3]) == (v.dtype, v.shape[:3]), "the keys and values differ")
    parts = {Part(layer, "keys"): k, Part(layer, "values"): v}
    stores = [_store(g, part, new) for part, new in parts.items()]
    operands = {"k": _packed(g, k.transpose(1, 2)), "v": _packed(g, v.transpose(1, 2))}
    operands["slots"] = g.input("slots", "int32", (batch * tokens,))
    operands |= {"k_cache": stores[0], "v_cache": stores[1]}
    written = g.op("cache_write", "int32", (), operands)

    pages = g.input("pages", "int32", (batch, width)).unsqueeze(1).unsqueeze(3)
    within = _arange(g, heads * PAGE).strided((heads, 1, PAGE), (PAGE, 0, 1))
    places = g.binary("add", g.binary("mul", pages, g.constant(heads * PAGE, "int32")), within)
    copies = []
    for (part, new), store, whole in zip(parts.items(), stores, out, strict=False):
        table = g.input(Rows(part), new.dtype, (1, new.shape[3]))
        table.op.device = written.op.device
        operands = {"in": table, "indices": g.reshape(places, [-1])}
        shape = (places.size, new.shape[3])
        copy = g.op("gather_rows", new.dtype, shape, operands, paged=(store, written, whole.shape))
        copies.append(g.reshape(copy, whole.shape))
    return *copies, written


@rule(causal_mask)
def _causal_mask(g: Graph, out: Result, ends: View, width: int, window: int, dtype: Any) -> View:
    behind = g.binary("sub", ends.unsqueeze(2), _arange(g, width * PAGE))  # 1 for the query's own
    seen = g.binary("gt", behind, g.constant(0, "int32"), "bool")
    if window:
        seen = g.binary("and", seen, g.binary("le", behind, g.constant(window, "int32"), "bool"))
    a, b = (g.constant(x, out.dtype).expand(seen.shape) for x in (0, torch.finfo(dtype).min))
    mask = g.op("select", out.dtype, seen.shape, {"condition": seen, "a": a, "b": b}, window=window)
    return g.reshape(mask, out.shape)


def _paged(copy: View) -> tuple[View, View] | None:
    """If it is all of a part, as attention takes keys: its store, and the write before."""
    if "paged" not in copy.op.params:
        return None
    store, written, shape = copy.op.params["paged"]
    whole = copy.op.outputs["out"].view(shape)
    return (store, written) if whole and copy == whole.transpose(1, 2) else None


@pattern("attention")
def _over_pages(g: Graph, out: View) -> View | None:
    inputs, params = out.op.inputs, out.op.params
    k, v, mask = _paged(inputs["k"]), _paged(inputs["v"]), inputs.get("mask")
    if not (k and v and mask) or k[1] != v[1] or mask.op.name != "select" or params.get("causal"):
        return None
    (batch, tokens, _, _), keys = inputs["q"].shape, inputs["k"].shape[1]
    whole = mask.op.outputs["out"].unsqueeze(1)
    if "window" not in mask.op.params or whole.shape != (batch, 1, tokens, keys):
        return None
    if mask != whole.expand(mask.shape):
        return None
    operands = {
        "q": _packed(g, inputs["q"]),
        "k": k[0],
        "v": v[0],
        "written": k[1],
        "sinks": inputs.get("sinks"),
        "counts": g.input("counts", "int32", (batch,)),
        "lengths": g.input("lengths", "int32", (batch,)),
        "pages": g.input("pages", "int32", (batch, keys // PAGE)),
    }
    params = params | {"causal": True, "window": mask.op.params["window"]}
    packed = g.op("attention", out.dtype, (batch * tokens, *out.shape[2:]), operands, **params)
    return g.reshape(packed, out.shape)
