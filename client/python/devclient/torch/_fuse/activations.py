"""Activations that are spelled out, and gates."""

from __future__ import annotations

import math
from collections import defaultdict

from ..._arrays import FLOATS
from .._graph.graph import Graph, pattern
from .._graph.view import View
from .match import either_way, is_positive, joined, operand, scaled, with_constant

# A GELU is x · (1 + f(p(x))) / 2. For each f: its name, and p's coefficients by degree.
_GELUS = {
    "erf": ("gelu", {1: math.sqrt(0.5)}),
    "tanh": ("gelu_tanh", {1: math.sqrt(2 / math.pi), 3: 0.044715 * math.sqrt(2 / math.pi)}),
}
_F32_ROUNDING = 2**-23


def _activate(
    g: Graph, out: View, function: str, x: View, gate: str = "none", **params: float
) -> View:
    return g.op("activate", out.dtype, out.shape, {"in": x}, function=function, gate=gate, **params)


def _polynomial(y: View, x: View, depth: int = 6) -> dict[int, float] | None:
    """The coefficients, by degree, if y is one in x."""
    if y == x:
        return {1: 1.0}
    if y.constant is not None:
        return {0: y.constant}
    if not depth or y.dtype not in FLOATS:
        return None
    if (divided := with_constant(y, "div")) and divided[1]:
        terms = _polynomial(divided[0], x, depth - 1)
        return terms and {degree: value / divided[1] for degree, value in terms.items()}
    operands = y.operands("add") or y.operands("mul") or ()
    found = [terms for each in operands if (terms := _polynomial(each, x, depth - 1))]
    if len(found) != 2:
        return None
    result: dict[int, float] = defaultdict(float)
    if y.op.kind == "add":
        for degree, value in (*found[0].items(), *found[1].items()):
            result[degree] += value
    else:
        for degree, value in found[0].items():
            for other, factor in found[1].items():
                result[degree + other] += value * factor
    return result


@pattern("mul", after=["add", "mul", "div"])
def gelu(g: Graph, out: View) -> View | None:
    product, outer = scaled(out)
    for first, second in either_way(product, "mul"):
        (x, a), (step, b) = scaled(first), scaled(second)
        shifted = with_constant(step, "add")
        if not shifted or shifted[1] != 1 or outer * a * b != 0.5 or x.dtype not in FLOATS:
            continue
        curve = shifted[0]
        function, wanted = _GELUS.get(curve.op.kind, ("", {}))
        argument = operand(curve, curve.op.kind) if function else None
        found = (argument and _polynomial(argument, x)) or {}
        close = (math.isclose(found[d], wanted[d], rel_tol=_F32_ROUNDING) for d in wanted)
        if found and found.keys() == wanted.keys() and all(close):
            return _activate(g, out, function, x)
    return None


def _swish(y: View) -> tuple[View, float] | None:
    """y as x · σ(alpha · x)."""
    for x, sigmoid in either_way(y, "mul"):
        if x.dtype in FLOATS and (argument := operand(sigmoid, "sigmoid")):
            inner, alpha = (x, 1.0) if argument == x else scaled(argument)
            if inner == x:
                return x, alpha
    return None


@pattern("mul", after=["sigmoid"])
def silu(g: Graph, out: View) -> View | None:
    found = _swish(out)
    return _activate(g, out, "silu", found[0]) if found and found[1] == 1 else None


def _side_by_side(g: Graph, gates: View, values: View) -> tuple[View, str] | None:
    """Rows with both, and how they lie there, unless that would take copies."""
    if gates.dtype != values.dtype or not gates.shape:
        return None
    for gate in ("split", "interleaved"):
        if (both := joined(gates, values, gate == "interleaved")) and both.is_dense:
            return both, gate
    products = [each.op.name in ("matmul", "grouped_matmul") for each in (gates, values)]
    if all(products) and gates.is_whole and values.is_whole and gates.buffer is not values.buffer:
        return g.cat([gates, values], -1), "split"
    return None


@pattern("mul", after=["relu", "gelu", "gelu_tanh", "silu"])
def gated(g: Graph, out: View) -> View | None:
    for activated, values in either_way(out, "mul"):
        op = activated.op
        if op.name == "activate" and op.params.get("gate", "none") == "none":
            gates = op.inputs["in"].part(activated.layout)
            if found := gates and _side_by_side(g, gates, values):
                return _activate(g, out, op.kind, *found)
    return None


def _clamped(x: View) -> tuple[View, float] | None:
    """x as y, held within ±limit."""
    upper = with_constant(x, "min")
    lower = upper and with_constant(upper[0], "max")
    return (lower[0], upper[1]) if upper and lower and lower[1] == -upper[1] else None


@pattern("mul", after=["add"])
def clamped_swiglu(g: Graph, out: View) -> View | None:
    for shifted, swished in either_way(out, "mul"):
        plus_one = with_constant(shifted, "add")
        if not (plus_one and plus_one[1] == 1 and (clamped := _clamped(plus_one[0]))):
            continue
        values, limit = clamped
        swish = _swish(swished)
        capped = swish and with_constant(swish[0], "min")
        if not (swish and capped and capped[1] == limit):
            continue
        found = is_positive(limit) and is_positive(swish[1]) and _side_by_side(g, capped[0], values)
        if found:
            return _activate(g, out, "swiglu_clamped", *found, alpha=swish[1], limit=limit)
    return None
