"""Only the rows that are read are computed, as when a prompt needs the logits of its last token."""

from __future__ import annotations

import heapq
import math
from typing import Any

from .._graph.graph import Graph
from .._graph.rewrite import Readers, rewrite
from .._graph.view import POINTWISE, Op, View
from .match import has_rows


def _row_operands(op: Op) -> list[str] | None:
    """If each row of its result comes from that row of some operands, their roles."""
    out = op.outputs["out"]
    if op.name in POINTWISE or (op.name == "cat" and op.params["dim"] == out.ndim - 1):
        return list(op.inputs)
    if op.name in ("rms_norm", "layer_norm", "softmax", "activate", "quantize"):
        return ["in"]
    return ["a"] if op.name == "matmul" and out.ndim == 2 else None


def _has_all_rows(view: View) -> bool:
    return view.is_whole and view.shape[-1:] == view.buffer.shape[-1:]


def _reads_by_row(op: Op, made: View) -> bool:
    roles = _row_operands(op) or ()
    reads = [(role, view) for role, view in op.inputs.items() if view.buffer is made.buffer]
    return all(role in roles and _has_all_rows(view) for role, view in reads)


def _region(g: Graph, last: Op, readers: Readers) -> list[Op]:
    """That op, and the ops whose rows lead to its rows and to nothing else, in order.

    It stops at ops that have been added since `readers` was made.
    """
    region: dict[Op | None, None] = {}
    waiting = [-last.number]
    while waiting:
        op = g.ops[-heapq.heappop(waiting)]
        out, roles = op.outputs["out"], _row_operands(op)
        if op in region or roles is None or not out.shape:
            continue
        # Quantised rows have no strides to pick them by, so they are always made again.
        reading = () if op is last or op.name == "quantize" else readers.get(out.buffer, [None])
        if all(each and each in region and _reads_by_row(each, out) for each in reading):
            region[op] = None
            for role in roles:
                heapq.heappush(waiting, -op.inputs[role].op.number)
    return [op for op in reversed(region) if op]


@rewrite("matmul")
def needed_rows(g: Graph, matmul: Op, readers: Readers) -> bool:
    """It is the first rewrite, since it takes each op to follow those that it reads."""
    reader, role = matmul, "a"
    while (x := reader.inputs[role]).is_whole and x.op.name in ("quantize", "copy"):
        reader, role = x.op, "in"
    if x.size >= x.buffer.size or not has_rows(x) or readers.get(x.buffer) != [reader]:
        return False
    if x.op.static or not (region := _region(g, x.op, readers)):
        return False
    width, count = x.shape[-1], math.prod(x.shape[:-1])
    fewer: dict[Op, View] = {}

    def picked(view: View) -> View:
        if view.op in fewer and _has_all_rows(view):
            return fewer[view.op]
        length = view.shape[-1]
        strides = (*[stride // width * length for stride in x.strides[:-1]], int(length > 1))
        layout = (*x.shape[:-1], length), strides, x.offset // width * length
        return g.reshape(view.part(layout) or g.dense(view).strided(*layout), (count, length))

    for op in region:
        out = op.outputs["out"]
        inputs = {role: picked(op.inputs[role]) for role in _row_operands(op) or ()}
        along: dict[str, Any] = {"dim": 1} if op.name == "cat" else {}
        fewer[op] = g.like(out, inputs, shape=(count, out.shape[-1]), **along)
    reader.inputs[role] = g.reshape(fewer[x.op], x.shape)
    return True
