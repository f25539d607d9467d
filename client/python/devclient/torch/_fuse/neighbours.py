"""One op in the place of several whose operands lie side by side."""

from __future__ import annotations

from typing import TypeAlias

from ..._arrays import QUANTIZED
from .._graph.graph import Graph
from .._graph.rewrite import Readers, replace, rewrite
from .._graph.view import Op, View
from .match import adjoined

Operands: TypeAlias = dict[str, View]


def _is_alike(op: Op, other: Op, dims: dict[str, int]) -> bool:
    """But for the operands of those roles."""
    if op.name != other.name or not other.outputs or op.inputs.keys() != other.inputs.keys():
        return False
    if op.params != other.params or op.outputs["out"].dtype != other.outputs["out"].dtype:
        return False
    return all(role in dims or view == other.inputs[role] for role, view in op.inputs.items())


def _joined(before: Operands, after: Operands, dims: dict[str, int]) -> Operands | None:
    both = {}
    for role in before.keys() & dims:
        view = adjoined(before[role], after[role], dims[role])
        if view is None or (view.dtype in QUANTIZED and not view.is_dense):  # it has no strides
            return None
        both[role] = view
    return both


def _run(first: Op, others: list[Op | None], dims: dict[str, int]) -> tuple[list[Op], Operands]:
    """It and the like ops whose operands of those roles come before and after its own, in order,
    and those operands joined along those dimensions."""
    role = next(iter(dims))
    alike = [op for op in others if op and op is not first and _is_alike(first, op, dims)]
    alike.sort(key=lambda op: abs(op.inputs[role].offset - first.inputs[role].offset))
    run, whole = [first], first.inputs
    for op in alike:
        if found := _joined(whole, op.inputs, dims):
            run, whole = [*run, op], found
        elif found := _joined(op.inputs, whole, dims):
            run, whole = [op, *run], found
    return run, whole


def _merge(
    g: Graph, first: Op, shared: str, dims: dict[str, int], dim: int, readers: Readers
) -> bool:
    """The results lie side by side along `dim`."""
    if not first.outputs:  # it has been merged
        return False
    run, inputs = _run(first, readers[first.inputs[shared].buffer], dims)
    if len(run) == 1:
        return False
    results = [op.outputs["out"] for op in run]
    shape = list(results[0].shape)
    shape[dim] = sum(each.shape[dim] for each in results)
    whole, start = g.like(results[0], inputs, shape=shape), 0
    for each in results:
        replace(g, each, whole.slice(dim, start, each.shape[dim]), readers)
        start += each.shape[dim]
    return True


@rewrite("matmul")
def one_product(g: Graph, op: Op, readers: Readers) -> bool:
    b = op.inputs["b"]
    if b.size == b.buffer.size or b.ndim != 2 or not (b.is_dense and op.params["transpose_b"]):
        return False
    return _merge(g, op, "a", {"b": 0, "bias": 0}, -1, readers)


@rewrite("rope")
def one_rope(g: Graph, op: Op, readers: Readers) -> bool:
    return _merge(g, op, "in", {"in": -2}, -2, readers)


@rewrite("cat")
def already_joined(g: Graph, cat: Op, readers: Readers) -> bool:
    first, *others = cat.inputs.values()
    whole: View | None = first
    for part in others:
        whole = whole and adjoined(whole, part, cat.params["dim"])
    if whole:
        replace(g, cat.outputs["out"], whole, readers)
    return bool(whole)
