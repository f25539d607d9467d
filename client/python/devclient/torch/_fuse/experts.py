"""A mixture of experts: rows that are sorted by expert, multiplied in groups, and summed again."""

from __future__ import annotations

from ..._arrays import FLOATS
from .._graph.graph import Graph, pattern
from .._graph.rewrite import Readers, replace, rewrite
from .._graph.view import Op, View
from .match import either_way, operand, unwidened
from .routing import chosen_by, routing

_MOST_EXPERTS = 2048  # up to which a histogram's arithmetic in f32 gives each integer its own bin
_MOST_ROWS = 2**24  # which f32 counts exactly


@pattern("sub", after=["cat"])
def steps_of_a_running_sum(g: Graph, out: View) -> View | None:
    ends, starts = out.op.inputs.values()
    if out.dtype != "int32" or out.ndim != 1 or starts.op.name != "cat" or not starts.is_whole:
        return None
    first, *rest = starts.op.inputs.values()
    if (first.shape, first.constant) != ((1,), 0) or rest != [ends.slice(0, 0, ends.size - 1)]:
        return None
    sums = operand(ends, "cast") or ends
    if sums.op.kind != "cumsum" or sums != sums.op.outputs["out"]:
        return None
    terms = sums.op.inputs["in"]
    return g.cast(terms, "int32") if sums.dtype in ("int32", "int64") else None


def _choice_sorted_by(sort: Op) -> Op | None:
    """The top_k whose indices the op sorts, all in one row."""
    if sort.name != "top_k" or not sort.params["smallest"]:
        return None
    experts = sort.inputs["in"]
    return chosen_by(experts, "indices") if experts.shape == (sort.params["k"],) else None


@pattern("ge", "min", after=["top_k"])
def beyond_the_last_expert(g: Graph, out: View) -> View | None:
    """A check for experts that are on another host, which finds none in a whole model's choice."""
    experts, limit = out.op.inputs.values()
    top = experts.buffer.role == "out" and _choice_sorted_by(experts.op)
    if not top or limit.constant is None:
        return None
    last = top.inputs["in"].shape[-1] - 1
    if out.op.kind == "min":
        return experts if limit.constant >= last else None
    return g.constant(False, "bool").expand(out.shape) if limit.constant > last else None


def _sort_counted_by(counts: View) -> Op | None:
    """The sort of a choice of experts, if these are how often each was chosen."""
    while counts.dtype in ("int32", "int64") and (before := operand(counts, "cast")):
        counts = before
    if "histogram" not in counts.op.params or counts.layout != (counts.shape, (1,), 0):
        return None
    values, *bins = counts.op.params["histogram"]
    experts = operand(values, "cast")
    top = experts and _choice_sorted_by(experts.op)
    if not (experts and top and experts == experts.op.outputs["out"]):
        return None
    total = top.inputs["in"].shape[-1]
    is_exact = values.dtype == "f32" and total <= _MOST_EXPERTS and experts.size <= _MOST_ROWS
    return experts.op if is_exact and [counts.size, *bins] == [total, total, 0, total - 1] else None


@pattern("add", after=["grouped_matmul"])
def bias_of_each_group(g: Graph, out: View) -> View | None:
    for product, rows in either_way(out, "add"):
        op = product.op
        if op.name != "grouped_matmul" or "bias" in op.inputs or rows.op.name != "gather_rows":
            continue
        bias, sort = rows.op.inputs["in"], _sort_counted_by(op.inputs["counts"])
        if not (sort and rows.op.inputs["indices"] == sort.outputs["out"]):
            continue
        if (product, rows) != (op.outputs["out"], rows.op.outputs["out"]):
            continue
        if bias.shape[0] == op.inputs["counts"].size and bias.dtype == out.dtype == product.dtype:
            return g.like(product, {"bias": bias})
    return None


@pattern("sum")
def weighted_rows(g: Graph, out: View) -> View | None:
    """The sum over j of rows[t, j] · weights[t, j], for rows that have been gathered."""
    terms = unwidened(out.op.inputs["in"])
    if terms.ndim != 3 or out.op.params["dimension"] != 1 or out.dtype not in FLOATS:
        return None
    for rows, weights in either_way(terms, "mul"):
        if rows.op.name != "gather_rows" or not rows.is_whole or weights.strides[2]:
            continue
        table, indices = rows.op.inputs["in"], rows.op.inputs["indices"]
        if table.dtype in FLOATS and weights.dtype in FLOATS and table.shape[1] == terms.shape[2]:
            indices, shape = g.reshape(indices, terms.shape[:2]), terms.shape[::2]
            inputs = {"in": table, "indices": indices, "weights": weights.select(2)}
            return g.reshape(g.op("sum_rows", out.dtype, shape, inputs), out.shape)
    return None


def _sort_undone_by(places: View) -> Op | None:
    """The sort whose order these are the inverse of."""
    scatter = places.op
    if scatter.name != "scatter" or scatter.params["accumulate"] or not places.is_whole:
        return None
    order, numbers = scatter.inputs["indices"], scatter.inputs["values"]
    if order.buffer.role != "indices" or numbers.op.name != "arange":
        return None
    flat = ((places.size,), (1,), 0)
    is_inverse = order.layout == numbers.layout == numbers.op.outputs["out"].layout == flat
    counts_up = (numbers.op.params["start"], numbers.op.params["step"]) == (0, 1)
    return order.op if is_inverse and counts_up and order.is_whole else None


@pattern("gather_rows", after=["mul"])
def weighed_while_sorted(g: Graph, out: View) -> View | None:
    """(rows · weights[order])[places] is rows[places] · weights."""
    weighed, places = out.op.inputs["in"], out.op.inputs["indices"]
    sort = _sort_undone_by(places)
    if not sort or weighed.shape != out.shape:
        return None
    for rows, factors in either_way(weighed, "mul"):
        op = factors.op
        if op.name != "gather" or op.inputs["indices"] != sort.outputs["indices"]:
            continue
        weights, column = op.inputs["in"], op.outputs["out"].unsqueeze(1)
        if weights.shape == places.shape and factors == column.expand(out.shape):
            unsorted = g.op("gather_rows", rows.dtype, out.shape, {"in": rows, "indices": places})
            return g.binary("mul", unsorted, weights.unsqueeze(1), out.dtype)
    return None


@rewrite("sum_rows")
def routed(g: Graph, total: Op, readers: Readers) -> bool:
    """`route` chooses, weighs, sorts and counts. Whatever else reads the choice gets that one."""
    sort = _sort_undone_by(total.inputs["indices"])
    top = sort and _choice_sorted_by(sort)
    weights = total.inputs["weights"]
    found = top and weights.shape == top.outputs["out"].shape and routing(top, weights)
    if not (sort and top and found):
        return False
    shape, (_, experts) = weights.shape, found.logits.shape
    outputs = {"out": ("f32", shape), "experts": ("int32", shape), "places": ("int32", shape)}
    outputs |= {"counts": ("int32", (experts,)), "rows": ("int32", (weights.size,))}
    route = g.add("route", outputs, {"logits": found.logits, "bias": found.bias}, **found.params)

    total.inputs |= {"indices": route["places"], "weights": route["out"]}
    for op in g.ops[sort.number : total.number]:
        if op.name == "grouped_matmul" and _sort_counted_by(op.inputs["counts"]) is sort:
            op.inputs["counts"] = route["counts"]
        quotient = op.name == "gather_rows" and op.inputs["indices"].operands("floor_div")
        if quotient and (quotient[0], quotient[1].constant) == (sort.outputs["indices"], shape[1]):
            op.inputs["indices"] = route["rows"]
    replace(g, top.outputs["indices"], g.cast(route["experts"], "int64"), readers)
    return True
