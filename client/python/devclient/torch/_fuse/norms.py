"""RMS and layer norms. Each starts bare, and then takes in its weight, bias and residual."""

from __future__ import annotations

from ..._arrays import FLOATS
from .._graph.graph import Graph, pattern
from .._graph.rewrite import Readers, rewrite
from .._graph.view import Op, View
from .match import (
    either_way,
    has_rows,
    is_positive,
    operand,
    reduced_rows,
    unrounded,
    unwidened,
    vector,
    with_constant,
)

NORMS = ("rms_norm", "layer_norm")


def _normalized(g: Graph, out: View, x: View, root: View, function: str) -> View | None:
    """Where `root` is function(mean(x²) + eps)."""
    if not root.strides or root.strides[-1]:  # it has one value for each row
        return None
    shifted = operand(unrounded(root), function)
    found = shifted and with_constant(shifted, "add")
    squares = found and reduced_rows(found[0], "mean")
    factors = squares and squares.operands("mul")
    if not (found and factors and is_positive(found[1])):
        return None
    x = unwidened(x)
    if x.dtype not in FLOATS or any(unwidened(each) != x for each in factors):
        return None
    name = "rms_norm"
    if terms := x.operands("sub"):
        whole, rows = unwidened(terms[0]), reduced_rows(terms[1], "mean")
        if rows and unwidened(rows) == whole and whole.dtype in FLOATS:
            name, x = "layer_norm", whole
    return g.op(name, out.dtype, out.shape, {"in": x}, eps=found[1])


@pattern("mul", after=["rsqrt", "cast"])
def times_inverse_root(g: Graph, out: View) -> View | None:
    a, b = out.op.inputs.values()
    return _normalized(g, out, a, b, "rsqrt") or _normalized(g, out, b, a, "rsqrt")


@pattern("div", after=["sqrt", "cast"])
def over_root(g: Graph, out: View) -> View | None:
    x, root = out.op.inputs.values()
    return _normalized(g, out, x, root, "sqrt")


def _norm_and_vector(out: View, role: str) -> tuple[View, View] | None:
    """The operands, if they are all of a norm that lacks that role and a bias, and a row."""
    for x, other in either_way(out, out.op.kind):
        row = vector(other)
        if not (row and row.dtype in FLOATS and (x := unrounded(x)).op.name in NORMS):
            continue
        if x.is_whole and has_rows(x) and not x.op.inputs.keys() & {role, "bias"}:
            return x, row
    return None


@pattern("mul", after=[*NORMS, "cast"])
def with_weight(g: Graph, out: View) -> View | None:
    if not (found := _norm_and_vector(out, "weight")):
        return None
    (norm, weight), offset = found, 0.0
    if (shifted := with_constant(weight, "add")) and is_positive(abs(shifted[1])):
        weight, offset = shifted
    result = g.like(norm, {"weight": unwidened(weight)}, out.dtype, weight_offset=offset)
    return g.reshape(result, out.shape)


@pattern("add", after=[*NORMS, "cast"])
def with_bias(g: Graph, out: View) -> View | None:
    """One token's residual is a row too, but is better added by the next norm."""
    found = _norm_and_vector(out, "bias")
    if not (found and found[1].op.static):
        return None
    return g.reshape(g.like(found[0], {"bias": unwidened(found[1])}, out.dtype), out.shape)


@rewrite(*NORMS)
def with_residual(g: Graph, norm: Op, readers: Readers) -> bool:
    """Not from another device, which would have to send both terms."""
    total = norm.inputs["in"]
    add = total.op
    if add.kind != "add" or add.device != norm.device or readers[total.buffer][0] is not norm:
        return False
    terms = total.is_whole and readers[total.buffer].count(norm) == 1 and total.operands("add")
    if not terms or any(each.dtype != total.dtype or each.strides[-1] != 1 for each in terms):
        return False
    norm.inputs["residual"], norm.inputs["in"] = terms
    if len(readers[total.buffer]) > 1:
        norm.take("sum", total)
    return True
