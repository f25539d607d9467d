"""Ops on each element."""

from __future__ import annotations

import math
from typing import Any

import torch

from ..._arrays import FLOATS, INTEGERS
from .._graph.dtypes import TORCH_TYPES
from .._graph.graph import Graph, Unsupported
from .._graph.view import View
from .promotion import Operand, binary, compare, convert, held, operand
from .rules import Result, aten, named, require, rule, rules


@rule(aten._to_copy, aten.to, aten.type_as, aten.clone, aten.contiguous)
def copy(g: Graph, out: Result, x: View, *_: Any, **__: Any) -> View:
    return convert(g, x, out.dtype)


# ---- Of one tensor ----


@rules(named("reciprocal sqrt rsqrt exp log sin cos tanh sigmoid erf"))
def real_function(function: str, g: Graph, out: Result, x: View) -> View:
    return g.unary(function, operand(g, x, out.dtype), out.dtype)


@rules(named("floor ceil trunc") | {aten.round.default: "round"})
def rounding(function: str, g: Graph, out: Result, x: View) -> View:
    require(x.dtype != "bool", "it is given bools")
    return g.unary(function, x) if x.dtype in FLOATS else x


@rules(named("neg abs") | {aten.bitwise_not: "not"})
def unary(function: str, g: Graph, out: Result, x: View) -> View:
    require(x.dtype not in (FLOATS if function == "not" else ["bool"]), f"it is given {x.dtype}")
    return g.unary(function, x)


@rule(aten.sign, aten.sgn)
def sign(g: Graph, out: Result, x: View) -> View:
    return x if x.dtype == "bool" else g.unary("sign", x)


@rule(aten.logical_not)
def logical_not(g: Graph, out: Result, x: View) -> View:
    return g.unary("not", g.cast(x, "bool"))


@rule(aten.isnan)
def isnan(g: Graph, out: Result, x: View) -> View:
    return compare(g, "ne", x, x)


@rules({aten.isinf: "eq", aten.isfinite: "lt"})
def against_infinity(function: str, g: Graph, out: Result, x: View) -> View:
    return compare(g, function, g.unary("abs", operand(g, x, "f32")), math.inf)


@rules(named("relu silu gelu"))
def activate(function: str, g: Graph, out: Result, x: View, *, approximate: str = "none") -> View:
    if function == "relu" and x.dtype not in (*FLOATS, "bool"):
        return binary(g, "max", x, 0, x.dtype)
    require(x.dtype in FLOATS and approximate in ("none", "tanh"), "of its arguments")
    function += "_tanh" * (approximate == "tanh")
    x = g.source(x)
    rows = x.permute(x.order) if x.ndim else x.unsqueeze(0)
    result = g.op("activate", x.dtype, rows.shape, {"in": rows}, function=function)
    return result.unpermute(x.order) if x.ndim else result.select(0)


# ---- Of two ----


def _factor_type(b: Operand, dtype: str) -> str:
    """Only a product or a quotient takes a scalar without rounding it to 16 bits."""
    return "f32" if dtype in FLOATS and (not isinstance(b, View) or b.size == 1) else dtype


@rules(named("add sub"))
def add(function: str, g: Graph, out: Result, a: Operand, b: Operand, alpha: float = 1) -> View:
    types = [x.dtype if isinstance(x, View) else type(x).__name__ for x in (a, b)]
    require(function == "add" or "bool" not in types, "it subtracts bools")
    first, second = operand(g, a, out.dtype), operand(g, b, out.dtype)
    if alpha != 1:
        wide = "f32" if out.dtype in FLOATS else out.dtype
        second = g.binary("mul", second, held(g, alpha, out.dtype), wide)
    return g.binary(function, first, second, out.dtype)


@rule(aten.rsub)
def rsub(g: Graph, out: Result, a: View, b: Operand, alpha: float = 1) -> View:
    return add("sub", g, out, b, a, alpha)


@rule(aten.mul)
def mul(g: Graph, out: Result, a: Operand, b: Operand) -> View:
    factor = operand(g, b, _factor_type(b, out.dtype))
    return g.binary("mul", operand(g, a, out.dtype), factor, out.dtype)


def _check_divisor(g: Graph, b: Operand, dtype: str) -> None:
    """A division of integers by zero is an error, where the device would give 0."""
    require(dtype != "bool", "it divides bools")
    require(dtype in FLOATS or convert(g, b, dtype).constant, "its integer divisor may be zero")


@rule(aten.div, aten.true_divide)
def div(g: Graph, out: Result, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> View:
    _check_divisor(g, b, out.dtype)
    wide = _factor_type(b, out.dtype)
    operands = operand(g, a, out.dtype), operand(g, b, wide)
    if rounding_mode == "trunc" and wide in FLOATS:
        return g.unary("trunc", g.binary("div", *operands, wide), out.dtype)
    return g.binary("floor_div" if rounding_mode == "floor" else "div", *operands, out.dtype)


@rule(aten.floor_divide)
def floor_divide(g: Graph, out: Result, a: Operand, b: Operand) -> View:
    return div(g, out, a, b, rounding_mode="floor")


@rule(aten.remainder)
def remainder(g: Graph, out: Result, a: Operand, b: Operand) -> View:
    _check_divisor(g, b, out.dtype)
    return binary(g, "remainder", a, b, out.dtype)


_ROOTS = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}


@rule(aten.pow)
def power(g: Graph, out: Result, x: Operand, exponent: Operand) -> View:
    dtype = out.dtype
    require(dtype != "bool", "it is given bools")
    if isinstance(exponent, int | float):
        require(dtype in FLOATS or exponent >= 0, "it takes a negative power of integers")
        held(g, exponent, dtype)
        if exponent in (2, 3):
            square = binary(g, "mul", x, x, dtype)
            return square if exponent == 2 else binary(g, "mul", square, x, dtype)
        if exponent in _ROOTS:
            return g.unary(_ROOTS[exponent], operand(g, x, dtype), dtype)
    return binary(g, "pow", x, exponent, dtype)


@rule(aten.square)
def square(g: Graph, out: Result, x: View) -> View:
    return power(g, out, x, 2)


@rules({aten.fmax: "max", aten.fmin: "min"})
def extreme_number(function: str, g: Graph, out: Result, a: View, b: View) -> View:
    """It is NaN only where both are."""
    a, b = convert(g, a, out.dtype), convert(g, b, out.dtype)
    either = g.select(isnan(g, out, b), a, g.binary(function, a, b))
    return g.select(isnan(g, out, a), b, either)


@rules({aten.maximum: "max", aten.minimum: "min"})
def extreme(function: str, g: Graph, out: Result, a: View, b: View) -> View:
    return binary(g, function, a, b, out.dtype)


@rules(named("eq ne lt le gt ge"))
def comparison(function: str, g: Graph, out: Result, a: View, b: Operand) -> View:
    return compare(g, function, a, b)


@rules(named("and or xor", "bitwise_{}") | named("and or xor", "__{}__"))
def bitwise(function: str, g: Graph, out: Result, a: Operand, b: Operand) -> View:
    require(out.dtype not in FLOATS, "it is given floats")
    return binary(g, function, a, b, out.dtype)


@rules(
    dict.fromkeys((aten.bitwise_left_shift, aten.__lshift__), "mul")
    | dict.fromkeys((aten.bitwise_right_shift, aten.__rshift__), "floor_div")
)
def shift(function: str, g: Graph, out: Result, a: Operand, bits: Operand) -> View:
    require(out.dtype in INTEGERS, f"it is given {out.dtype}")
    most = torch.iinfo(TORCH_TYPES[out.dtype]).max.bit_length()
    if not isinstance(bits, int) or not 0 <= bits < most:
        raise Unsupported("it may shift every bit out")
    return binary(g, function, a, 1 << bits, out.dtype)


@rules(named("and or xor", "logical_{}"))
def logical(function: str, g: Graph, out: Result, a: View, b: View) -> View:
    return binary(g, function, a, b, "bool")


# ---- Of three ----


@rule(aten.clamp, aten.clamp_min)
def clamp(
    g: Graph, out: Result, x: View, low: Operand | None = None, high: Operand | None = None
) -> View:
    require(out.dtype != "bool", "it is given bools")
    for function, limit in (("max", low), ("min", high)):
        if limit is not None:
            held(g, limit, out.dtype)
            x = binary(g, function, x, limit, out.dtype)
    return x


@rule(aten.clamp_max)
def clamp_max(g: Graph, out: Result, x: View, high: Operand) -> View:
    return clamp(g, out, x, None, high)


@rule(aten.where.self, aten.where.ScalarSelf, aten.where.ScalarOther, aten.where.Scalar)
def where(g: Graph, out: Result, condition: View, a: Operand, b: Operand) -> View:
    require(condition.dtype == "bool", "its condition is not bool")
    return g.select(condition, held(g, a, out.dtype), held(g, b, out.dtype))


@rule(aten.masked_fill)
def masked_fill(g: Graph, out: Result, x: View, mask: View, value: Operand) -> View:
    return where(g, out, mask, value, x)
