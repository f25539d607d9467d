"""Building a graph. Equal ops are made once, and patterns replace an op as it is added."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from ..._arrays import Shape
from .view import Buffer, Layout, Op, View, dense_strides

MOST_DIMENSIONS = 8  # DEV_MAX_RANK

Outputs: TypeAlias = Mapping[str, tuple[str, Sequence[int]]]  # a type and a shape for each
Pattern: TypeAlias = Callable[["Graph", View], "View | None"]
_Pattern = TypeVar("_Pattern", bound=Pattern)
_patterns: dict[str, list[Pattern]] = defaultdict(list)


class Unsupported(Exception):  # noqa: N818  It is no error: the op runs in another way.
    """The device cannot do an op with these arguments. The message says why, for report()."""


def pattern(*kinds: str) -> Callable[[_Pattern], _Pattern]:
    """Registers a function that is given the `out` of each new op of those kinds.

    It returns a view with the same type, shape and values, or None. What that leaves unused is
    never run, so a pattern need not know who else reads what it has matched.
    """

    def register(function: _Pattern) -> _Pattern:
        for kind in kinds:
            _patterns[kind].append(function)
        return function

    return register


class Graph:
    def __init__(self, fuse: bool = True) -> None:
        """Without `fuse` it has just the ops that it is given, on the very views."""
        self.ops: list[Op] = []
        self.fuse = fuse
        self.known: dict[Hashable, Mapping[str, View]] = {}  # the outputs of each op so far

    def __str__(self) -> str:
        return "\n".join(map(repr, self.ops))

    def __enter__(self) -> Graph:
        return self

    def __exit__(self, *_: object) -> None:
        self.ops.clear()  # its buffers refer to the list, which would wait for the cycle collector

    def source(self, view: View) -> View:
        """The same values, from before any copies that strides can replace."""
        while self.fuse and (op := view.op).name in ("copy", "cat"):
            earlier = op.inputs["in"].part(view.layout) if op.name == "copy" else _in_part(view)
            if earlier is None:
                break
            view = earlier
        return view

    def add(
        self, name: str, outputs: Outputs, inputs: Mapping[str, View | None], /, **params: Any
    ) -> Mapping[str, View]:
        """Adds an op, and returns its outputs. Inputs may have any strides."""
        operands = {role: self.source(view) for role, view in inputs.items() if view is not None}
        types = [(role, dtype, tuple(shape)) for role, (dtype, shape) in outputs.items()]
        key = (name, *types, *operands.items(), repr(params))  # 0.0 and -0.0 are equal
        if key in self.known:
            return self.known[key]
        op = Op(name, operands, params, len(self.ops))
        for role, dtype, shape in types:
            if len(shape) > MOST_DIMENSIONS:
                raise Unsupported(f"it needs more than {MOST_DIMENSIONS} dimensions")
            buffer = Buffer(self.ops, op.number, role, dtype, shape)
            op.outputs[role] = View(buffer, shape, dense_strides(shape), 0)
        self.ops.append(op)
        _place(op)
        results = self.known[key] = op.outputs
        if self.fuse and op.kind in _patterns and results["out"].size:
            better = self._replacement(results["out"])
            results = self.known[key] = results | {"out": better} if better else results
        return results

    def _replacement(self, out: View) -> View | None:
        for match in _patterns[out.op.kind]:
            try:
                if better := match(self, out):
                    return better
            except Unsupported:  # the fused op has limits that its parts do not
                continue
        return None

    def op(
        self,
        name: str,
        dtype: str,
        shape: Sequence[int],
        inputs: Mapping[str, View | None],
        /,
        **params: Any,
    ) -> View:
        """Adds an op whose only output is `out`."""
        return self.add(name, {"out": (dtype, shape)}, inputs, **params)["out"]

    def like(
        self,
        out: View,
        inputs: Mapping[str, View | None],
        dtype: str | None = None,
        shape: Sequence[int] | None = None,
        **params: Any,
    ) -> View:
        """Adds the op that made `out` again, but for what is given."""
        op = out.op
        inputs, shape = {**op.inputs, **inputs}, shape or op.outputs["out"].shape
        return self.op(op.name, dtype or out.dtype, shape, inputs, **op.params | params)

    # ---- Where values come from ----

    def input(
        self,
        key: Hashable,
        dtype: str,
        shape: Sequence[int],
        device: int | None = None,
        static: bool = False,
        **notes: Any,
    ) -> View:
        """A tensor that a run is given for `key`: on that device, or else on any that asks.

        An op that takes all of it in this shape gets the tensor as it is, whatever its own layout.
        """
        view = self.op("input", dtype, shape, {}, key=key, **notes)
        view.op.device, view.op.static = device, static
        return view

    def constant(self, value: float, dtype: str) -> View:
        """A scalar. `dtype` holds the value, but for a float's rounding."""
        return self.op("constant", dtype, (), {}, value=value)

    # ---- Elements ----

    def pointwise(
        self, name: str, dtype: str, inputs: Mapping[str, View], /, **params: Any
    ) -> View:
        """Broadcasts the inputs. The result lies in memory as one of them does: if possible one
        with dense rows, which most other ops need."""
        views = list(inputs.values())
        shape = broadcast_shapes(*[view.shape for view in views])
        views = [self.source(view).expand(shape) for view in views]
        order = max(views, key=lambda x: (x.strides[-1:] == (1,), -x.strides.count(0))).order
        if order == sorted(order):
            return self.op(name, dtype, shape, dict(zip(inputs, views, strict=True)), **params)
        turned = {role: view.permute(order) for role, view in zip(inputs, views, strict=True)}
        return self.op(name, dtype, [shape[d] for d in order], turned, **params).unpermute(order)

    def cast(self, x: View, dtype: str) -> View:
        return x if x.dtype == dtype else self.pointwise("cast", dtype, {"in": x})

    def unary(self, function: str, x: View, dtype: str | None = None) -> View:
        return self.pointwise("unary", dtype or x.dtype, {"in": x}, function=function)

    def binary(self, function: str, a: View, b: View, dtype: str | None = None) -> View:
        """Floats may differ in type. The result has that of `a`, unless it is given."""
        return self.pointwise("binary", dtype or a.dtype, {"a": a, "b": b}, function=function)

    def select(self, condition: View, a: View, b: View) -> View:
        return self.pointwise("select", a.dtype, {"condition": condition, "a": a, "b": b})

    # ---- Layouts ----

    def dense(self, x: View) -> View:
        return x if x.is_dense else self.op("copy", x.dtype, x.shape, {"in": x})

    def reshape(self, x: View, shape: Sequence[int]) -> View:
        """One length may be -1."""
        if -1 in shape:
            known = -math.prod(shape)
            shape = [x.size // known if n == -1 else n for n in shape]
        return x.view(tuple(shape)) or self.dense(x).strided(shape, dense_strides(shape))

    def cat(self, parts: Sequence[View], dim: int) -> View:
        """An op whose whole result is one of the parts writes it in place, if it can."""
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[dim] = sum(part.shape[dim] for part in parts)
        inputs = {str(i): part for i, part in enumerate(parts)}
        return self.op("cat", parts[0].dtype, shape, inputs, dim=dim % len(shape))

    def write(self, base: View, where: Layout, values: View) -> View:
        """A dense copy of `base`, with `values` in the part of it that the layout picks."""
        inputs = {"base": base, "values": values.expand(where[0])}
        return self.op("write", base.dtype, base.shape, inputs, where=where)


def broadcast_shapes(first: Shape, *others: Shape) -> Shape:
    """Of shapes that are known to agree."""
    for other in others:
        if other != first and other:
            more = len(other) - len(first)
            pairs = zip((1,) * more + first, (1,) * -more + other, strict=True)
            first = tuple([b if a == 1 else a for a, b in pairs])
    return first


def _in_part(view: View) -> View | None:
    """A view of a `cat`, as one of the part that it lies in."""
    if not 0 < view.size < view.buffer.size and view.is_dense:
        return None
    whole, dim = view.op.outputs["out"], view.op.params["dim"]
    along = View(view.buffer, whole.shape, tuple([int(d == dim) for d in range(whole.ndim)]), 0)
    places = along.part(view.layout)  # as though each element lay at its index along `dim`
    if places is None:
        return None
    reach = sum([(n - 1) * s for n, s in zip(places.shape, places.strides, strict=True)])
    start = 0
    for part in view.op.inputs.values():
        if start <= places.offset < start + part.shape[dim] - reach:
            return part.slice(dim, -start, whole.shape[dim]).part(view.layout)
        start += part.shape[dim]
    return None


def _place(op: Op) -> None:
    """An op runs where its weights are, or else where its latest input was made."""
    sources = [view.op for view in op.inputs.values()]
    op.static = op.name == "constant" or (bool(sources) and all(each.static for each in sources))
    placed = [
        (each.static, each.number, each.device) for each in sources if each.device is not None
    ]
    op.device = max(placed)[2] if placed else None
