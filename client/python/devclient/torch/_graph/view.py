"""The values of a graph: dense buffers, each written by one op, and strided views of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._arrays import Shape
from .strides import Layout, composed, dense_strides, memory_order, normal_strides, permuted, sliced

# Each element of their result depends on that element of their inputs, which all have its shape.
POINTWISE = frozenset(("copy", "cast", "unary", "binary", "select"))

_new = tuple.__new__  # in half the time of a NamedTuple's constructor


class Op:
    """One of devd's ops, with operands and parameters by their names in docs/operands.md.

    The scheduler turns `input`, `constant`, `cat` and `write` into tensors and copies.
    """

    __slots__ = ("device", "inputs", "kind", "name", "number", "outputs", "params", "static")

    def __init__(self, name: str, inputs: dict[str, View], params: dict[str, Any], number: int):
        self.name = name
        self.kind: str = params.get("function", name)  # such as "mul", or "matmul"
        self.inputs = inputs
        self.params = params
        self.outputs: dict[str, View] = {}
        self.number = number  # its place in the graph
        self.device: int | None = None  # None: on each device that needs it
        self.static = False  # it depends only on weights and constants

    def new_output(self, role: str, dtype: str, shape: Shape) -> View:
        buffer = Buffer(self, role, dtype, shape)
        view = self.outputs[role] = _new(View, (buffer, shape, dense_strides(shape), 0))
        return view

    def take(self, role: str, view: View) -> None:
        """Becomes what writes another op's buffer, all of which the view is."""
        view.op.outputs = {r: each for r, each in view.op.outputs.items() if r != view.buffer.role}
        self.outputs = self.outputs | {role: view}
        view.buffer.op, view.buffer.role = self, role

    def __repr__(self) -> str:
        operands = [f"{name}={view!r}" for name, view in {**self.inputs, **self.params}.items()]
        return f"%{self.number} = {self.name}({', '.join(operands)})"


class Buffer:
    """An op's output."""

    __slots__ = ("dtype", "op", "role", "shape", "size")

    def __init__(self, op: Op, role: str, dtype: str, shape: Shape) -> None:
        self.op, self.role = op, role
        self.dtype, self.shape, self.size = dtype, shape, math.prod(shape)


class View(NamedTuple):
    """A layout in a buffer. Views of the same elements in the same shape are equal."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int

    def __repr__(self) -> str:
        where = "" if self.is_whole else f" by {list(self.strides)} from {self.offset}"
        return f"%{self.op.number}:{self.dtype}{list(self.shape)}{where}"

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def op(self) -> Op:
        return self.buffer.op

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> Layout:
        return self.shape, self.strides, self.offset

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape) or 0 in self.shape

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order, in any shape."""
        return math.prod(self.shape) == self.buffer.size and self.is_dense

    @property
    def order(self) -> Shape:
        return memory_order(self.strides)

    # ---- Other views of the same buffer. Dimensions may be negative. ----

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
        """The offset is from this view's start."""
        shape = tuple(shape)
        strides = normal_strides(shape, tuple(strides))
        return _new(View, (self.buffer, shape, strides, self.offset + offset))

    def permute(self, order: Sequence[int]) -> View:
        buffer, shape, strides, offset = self
        shape, strides = permuted(shape, strides, tuple(order))
        return _new(View, (buffer, shape, strides, offset))

    def unpermute(self, order: Sequence[int]) -> View:
        return self.permute(sorted(range(len(order)), key=order.__getitem__))

    def transpose(self, first: int = -2, second: int = -1) -> View:
        order = list(range(len(self.shape)))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def slice(self, dim: int, start: int, length: int, step: int = 1) -> View:
        buffer, shape, strides, offset = self
        offset += start * strides[dim]
        shape, strides = sliced(shape, strides, dim, length, step)
        return _new(View, (buffer, shape, strides, offset))

    def unsqueeze(self, dim: int) -> View:
        buffer, shape, strides, offset = self
        at = dim % (len(shape) + 1)
        return View(
            buffer, (*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:]), offset
        )

    def select(self, dim: int, index: int = 0) -> View:
        """Without that dimension."""
        buffer, shape, strides, offset = self
        at = dim % len(shape)
        offset += index * strides[at]
        return View(buffer, shape[:at] + shape[at + 1 :], strides[:at] + strides[at + 1 :], offset)

    def expand(self, shape: Sequence[int]) -> View:
        """Broadcast to a shape that it is known to fit."""
        if shape == self.shape:
            return self
        strides = (0,) * (len(shape) - len(self.shape)) + self.strides
        return _new(View, (self.buffer, tuple(shape), strides, self.offset))

    def unexpand(self) -> View:
        """With a length of 1 wherever it repeats."""
        lengths = [n if s else min(n, 1) for n, s in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=tuple(lengths))

    def view(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, if strides can do that."""
        shape = tuple(shape)
        return self if shape == self.shape else self.part((shape, dense_strides(shape), 0))

    def part(self, layout: Layout) -> View | None:
        """What that layout would pick from a dense copy of this view, if strides can do that."""
        buffer, shape, strides, offset = self
        found = composed(shape, strides, layout)
        return _new(View, (buffer, layout[0], found[0], offset + found[1])) if found else None

    # ---- For patterns ----

    def operands(self, kind: str) -> list[View] | None:
        """If a pointwise op of that kind made it, the inputs that made each of its elements."""
        op = self.buffer.op
        if op.kind != kind or op.name not in POINTWISE:
            return None
        if self == op.outputs["out"]:
            return [*op.inputs.values()]
        found, layout = [], self.layout
        for each in op.inputs.values():
            part = each.part(layout)
            if part is None:
                return None
            found.append(part)
        return found

    @property
    def constant(self) -> Any:
        """The number that all its elements are, or None."""
        op = self.buffer.op
        return op.params["value"] if op.name in ("constant", "fill") else None
