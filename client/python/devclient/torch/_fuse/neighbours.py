"""One op in the place of several whose operands lie side by side."""

from __future__ import annotations

from .._graph.graph import Graph
from .._graph.rewrite import Readers, replace, rewrite
from .._graph.view import Op, View
from .match import adjoined


def _run(
    first: Op, others: list[Op | None], dims: dict[str, int]
) -> tuple[list[Op], dict[str, View]]:
    """It and the like ops whose operands of those roles come before and after its own, in order,
    and those operands joined along those dimensions."""

    def rest(op: Op) -> object:
        inputs = {role: role in dims or view for role, view in op.inputs.items()}
        return op.name, op.params, inputs, op.outputs["out"].dtype

    def join(before: dict[str, View], after: dict[str, View]) -> dict[str, View] | None:
        both = {r: adjoined(before[r], after[r], dim) for r, dim in dims.items() if r in before}
        return {r: view for r, view in both.items() if view} if all(both.values()) else None

    run, whole = [first], first.inputs
    alike = [
        op for op in others if op and op is not first and op.outputs and rest(op) == rest(first)
    ]
    for op in alike * len(alike):  # they may come in any order
        if found := join(whole, op.inputs):
            run, whole = [*run, op], found
        elif found := join(op.inputs, whole):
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
