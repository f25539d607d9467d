"""Rotary embedding, however it is spelled: (a, b) → (a·cos - b·sin, b·cos + a·sin)."""

from __future__ import annotations

from collections.abc import Iterator

from ..._arrays import FLOATS
from .._graph.graph import Graph, pattern
from .._graph.view import View
from .match import either_way, halves, has_rows, joined, operand, same, unwidened


def _origin(g: Graph, x: View) -> View:
    x = g.source(x)
    return x if (narrow := unwidened(x)) is x else g.source(narrow)


def _factors(g: Graph, x: View) -> list[tuple[View, View]]:
    """In both orders."""
    found = [_origin(g, each) for each in g.source(x).operands("mul") or ()]
    return [(found[0], found[1]), (found[1], found[0])] if found else []


def _differences(g: Graph, x: View) -> Iterator[tuple[View, View, View, View]]:
    """Each way of reading x as a·c - b·s."""
    if terms := x.operands("sub"):
        for a, c in _factors(g, terms[0]):
            yield from ((a, c, b, s) for b, s in _factors(g, terms[1]))
    for first, second in either_way(x, "add"):
        for negated, s in _factors(g, second):
            if b := operand(negated, "neg"):
                yield from ((a, c, _origin(g, b), s) for a, c in _factors(g, first))


def _has_term(g: Graph, product: View, x: View, table: View) -> bool:
    return any(a == x and same(g, b, table) for a, b in _factors(g, product))


def _rope(g: Graph, x: View, cos: View, sin: View, pairing: str) -> View:
    """Its heads are the innermost dimension along which the tables repeat, if there is one."""
    *leading, last = range(x.ndim)
    shared = [d for d in leading if x.strides[d] and not (cos.strides[d] or sin.strides[d])]
    heads = min(shared, key=x.strides.__getitem__, default=last + 1)
    order = [*(d for d in x.order if d not in (heads, last)), *([heads] if shared else []), last]
    x, cos, sin = (each.permute(order) for each in (x, cos, sin))
    shape = x.shape
    if shared:
        cos, sin = cos.select(-2), sin.select(-2)
    else:
        x = x.unsqueeze(-2)
    if x.ndim < 3:
        x, cos, sin = (each.unsqueeze(0) for each in (x, cos, sin))
    out = g.op("rope", x.dtype, x.shape, {"in": x, "cos": cos, "sin": sin}, pairing=pairing)
    return g.reshape(out, shape).unpermute(order)


def _rotation(g: Graph, first: View, second: View, interleaved: bool) -> View | None:
    """Rows whose halves are those two, if they are pairs that have been turned."""
    for a, cos, b, sin in _differences(g, first):
        if not (
            cos.dtype == sin.dtype in FLOATS
            and a.dtype in FLOATS
            and first.dtype in (a.dtype, "f32")
        ):
            continue
        terms = either_way(second, "add")
        if not any(_has_term(g, p, b, cos) and _has_term(g, q, a, sin) for p, q in terms):
            continue
        for paired in (interleaved, not interleaved):
            if x := joined(a, b, paired):
                out = _rope(
                    g, g.cast(x, first.dtype), cos, sin, "interleaved" if paired else "halves"
                )
                if paired == interleaved:
                    return out
                pairs = g.reshape(out, (*x.shape[:-1], *((-1, 2) if paired else (2, -1))))
                return g.reshape(pairs.transpose(), x.shape)
    return None


@pattern("add", after=["mul"])
def with_rotated_copy(g: Graph, out: View) -> View | None:
    """x · cos + rotate_half(x) · sin, where the tables have each column twice."""
    products = [each.op for each in out.op.inputs.values()]
    if any(each.kind != "mul" for each in products) or not out.shape or out.shape[-1] % 2:
        return None
    if not any(unwidened(x).op.name == "cat" for each in products for x in each.inputs.values()):
        return None
    return _rotation(g, *halves(out), False) or _rotation(g, *halves(out, True), True)


@pattern("cat", after=["add"])
def by_halves(g: Graph, out: View) -> View | None:
    """The turned halves, side by side, or else stacked in pairs."""
    parts = list(out.op.inputs.values())
    if len(parts) != 2 or out.op.params["dim"] != out.ndim - 1 or parts[0].shape != parts[1].shape:
        return None
    if parts[0].op.kind not in ("sub", "add") or parts[1].op.kind != "add":
        return None
    if out.shape[-1] > 2 or out.ndim == 1:
        return _rotation(g, parts[0], parts[1], False)
    turned = _rotation(g, parts[0].select(-1), parts[1].select(-1), True)
    return turned and g.reshape(turned, out.shape)


@pattern("cast", after=["rope"])
def in_f32(g: Graph, out: View) -> View | None:
    """The op computes in f32 without casts there and back."""
    turned = out.op.inputs["in"]
    if turned.op.name != "rope" or (x := unwidened(turned.op.inputs["in"])).dtype != out.dtype:
        return None
    return g.like(turned, {"in": x}, out.dtype).part(turned.layout)


@pattern("cat", after=["rope"])
def partial(g: Graph, out: View) -> View | None:
    """The start of each head, turned, and then the rest of it."""
    turned, *others = out.op.inputs.values()
    if turned.op.name != "rope" or len(others) != 1 or out.op.params["dim"] != out.ndim - 1:
        return None
    start, size = turned.op.inputs["in"], turned.shape[-1]
    x = start.part(turned.layout)
    if not (
        x and has_rows(turned) and x.strides[-1] == 1 and turned.permute(turned.order).is_whole
    ):
        return None
    if x.slice(-1, size, out.shape[-1] - size) != others[0]:
        return None
    whole = start.slice(-1, 0, out.shape[-1])
    result = g.like(turned, {"in": whole}, shape=whole.shape)
    strides = [stride // size * out.shape[-1] for stride in turned.strides[:-1]]
    return result.part((out.shape, (*strides, 1), turned.offset // size * out.shape[-1]))
