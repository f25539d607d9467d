"""Building a graph. Equal ops are made once, and patterns replace an op as it is added."""

from __future__ import annotations

import gc
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from ..._arrays import Shape
from .strides import Layout, broadcast_shapes, dense_strides, extent, memoized, memory_order
from .view import Op, View

MOST_DIMENSIONS = 8  # DEV_MAX_RANK
_COPIES = frozenset(("copy", "cat"))

Outputs: TypeAlias = Mapping[str, tuple[str, Sequence[int]]]  # a type and a shape for each
Pattern: TypeAlias = Callable[["Graph", View], "View | None"]
_Pattern = TypeVar("_Pattern", bound=Pattern)
_patterns: dict[str, list[tuple[frozenset[str], Pattern]]] = defaultdict(list)


class Unsupported(Exception):  # noqa: N818  It is no error: the op runs in another way.
    """The device cannot do an op with these arguments. The message says why, for report()."""


def pattern(*kinds: str, after: Sequence[str] = ()) -> Callable[[_Pattern], _Pattern]:
    """Registers a function that is given the `out` of each new op of those kinds: with `after`,
    only if an op of one of those made an input.

    It returns a view with the same type, shape and values, or None. What that leaves unused is
    never run, so a pattern need not know who else reads what it has matched.
    """

    def register(function: _Pattern) -> _Pattern:
        for kind in kinds:
            _patterns[kind].append((frozenset(after), function))
        return function

    return register


class Graph:
    def __init__(self, fuse: bool = True) -> None:
        """Without `fuse` it has just the ops that it is given, on the very views."""
        self.ops: list[Op] = []
        self.fuse = fuse
        self.known: dict[Hashable, Mapping[str, View]] = {}  # the outputs of each op so far
        self.alike: dict[tuple[View, View], bool] = {}  # whether they are known to be equal

    def __str__(self) -> str:
        return "\n".join(map(repr, self.ops))

    def __enter__(self) -> Graph:
        """Pauses the cycle collector. It would take the graph's many objects for old ones, and so
        search all of the process at every few graphs, for longer than they take to make."""
        self._was_collecting = gc.isenabled()
        if self._was_collecting:  # or else another thread's graph may be about to resume it
            gc.disable()
        return self

    def __exit__(self, *_: object) -> None:
        for op in self.ops:  # each is in a cycle with its outputs
            op.inputs.clear()
            op.outputs.clear()
        self.ops, self.known, self.alike = [], {}, {}
        if self._was_collecting:
            gc.enable()

    def source(self, view: View) -> View:
        """The same values, from before any copies that strides can replace."""
        while (op := view.buffer.op).name in _COPIES and self.fuse:
            earlier = op.inputs["in"].part(view.layout) if op.name == "copy" else _in_part(view)
            if earlier is None:
                break
            view = earlier
        return view

    def add(
        self, name: str, outputs: Outputs, inputs: Mapping[str, View | None], /, **params: Any
    ) -> Mapping[str, View]:
        """Adds an op, and returns its outputs. Inputs may have any strides."""
        types = [(role, dtype, tuple(shape)) for role, (dtype, shape) in outputs.items()]
        return self._add(name, types, inputs, params)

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
        return self._add(name, [("out", dtype, tuple(shape))], inputs, params)["out"]

    def _add(
        self,
        name: str,
        outputs: list[tuple[str, str, Shape]],
        inputs: Mapping[str, View | None],
        params: dict[str, Any],
    ) -> Mapping[str, View]:
        operands = {role: self.source(view) for role, view in inputs.items() if view}
        key = (name, *outputs, *operands.items(), repr(params))  # 0.0 and -0.0 are equal
        if known := self.known.get(key):
            return known
        op = Op(name, operands, params, len(self.ops))
        for role, dtype, shape in outputs:
            if len(shape) > MOST_DIMENSIONS:
                raise Unsupported(f"it needs more than {MOST_DIMENSIONS} dimensions")
            op.new_output(role, dtype, shape)
        self.ops.append(op)
        _place(op)
        results = self.known[key] = op.outputs
        if self.fuse and op.kind in _patterns and (better := self._replacement(op)):
            results = self.known[key] = results | {"out": better}
        return results

    def _replacement(self, op: Op) -> View | None:
        out, sources = op.outputs["out"], [view.buffer.op.kind for view in op.inputs.values()]
        for after, match in _patterns[op.kind] if out.buffer.size else ():
            if after and after.isdisjoint(sources):
                continue
            try:
                if better := match(self, out):
                    return better
            except Unsupported:  # the fused op has limits that its parts do not
                continue
        return None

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
        shape = broadcast_shapes(*[view.shape for view in inputs.values()])
        views = {role: self.source(view).expand(shape) for role, view in inputs.items()}
        order = _best_order(*[view.strides for view in views.values()])
        if order is None:
            return self._add(name, [("out", dtype, shape)], views, params)["out"]
        turned = {role: view.permute(order) for role, view in views.items()}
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
        return x.view(shape) or self.dense(x).strided(shape, dense_strides(tuple(shape)))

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


@memoized
def _best_order(*strides: Shape) -> Shape | None:
    """None if it is the order that the dimensions have."""
    order = memory_order(max(strides, key=lambda each: (each[-1:] == (1,), -each.count(0))))
    return None if list(order) == sorted(order) else order


def _in_part(view: View) -> View | None:
    """A view of a `cat`, as one of the part that it lies in."""
    cat, layout = view.buffer.op, view.layout
    shape, dim = cat.outputs["out"].shape, cat.params["dim"]
    if 0 in view.shape or not (reach := extent(shape, dim, layout)):
        return None
    start = 0
    for part in cat.inputs.values():
        if start <= reach[0] and reach[1] < start + part.shape[dim]:
            return part.slice(dim, -start, shape[dim]).part(layout)
        start += part.shape[dim]
    return None


def _place(op: Op) -> None:
    """An op runs where its weights are, or else where its latest input was made."""
    static, latest = bool(op.inputs) or op.name == "constant", (False, -1)
    for view in op.inputs.values():
        source = view.buffer.op
        static = static and source.static
        if source.device is not None and (rank := (source.static, source.number)) > latest:
            op.device, latest = source.device, rank
    op.static = static
