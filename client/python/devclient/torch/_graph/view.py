"""The values of a graph: dense buffers, each written by one op, and strided views of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from ..._arrays import Shape

# Each element of their result depends on that element of their inputs, which all have its shape.
POINTWISE = frozenset(("copy", "cast", "unary", "binary", "select"))


def dense_strides(shape: Sequence[int]) -> Shape:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(0 if length == 1 else step)
        step *= length
    return tuple(reversed(strides))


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

    def take(self, role: str, view: View) -> None:
        """Becomes what writes another op's buffer, all of which the view is."""
        view.op.outputs = {r: each for r, each in view.op.outputs.items() if r != view.buffer.role}
        self.outputs = self.outputs | {role: view}
        view.buffer.number, view.buffer.role = self.number, role

    def __repr__(self) -> str:
        operands = [f"{name}={view!r}" for name, view in {**self.inputs, **self.params}.items()]
        return f"%{self.number} = {self.name}({', '.join(operands)})"


class Buffer:
    """An op's output. It refers to the op by its place in `ops`, so that there is no cycle."""

    __slots__ = ("dtype", "number", "ops", "role", "shape", "size")

    def __init__(self, ops: list[Op], number: int, role: str, dtype: str, shape: Shape) -> None:
        self.ops, self.number, self.role = ops, number, role
        self.dtype, self.shape, self.size = dtype, shape, math.prod(shape)


Layout: TypeAlias = tuple[Shape, Shape, int]  # a view's shape, strides and offset


class View(NamedTuple):
    """Strides and the offset count elements. A dimension of length 1 has a stride of 0, so that
    views of the same elements in the same shape are equal."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int

    def __repr__(self) -> str:
        where = "" if self.is_whole else f" by {list(self.strides)} from {self.offset}"
        return f"%{self.buffer.number}:{self.dtype}{list(self.shape)}{where}"

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def op(self) -> Op:
        return self.buffer.ops[self.buffer.number]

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
        return self.strides == dense_strides(self.shape) or not self.size

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in order, in any shape."""
        return self.size == self.buffer.size and self.is_dense

    @property
    def order(self) -> list[int]:
        """Its dimensions from the outermost in memory. Those with no stride keep their places."""
        strides = self.strides
        moving = iter(sorted((d for d, s in enumerate(strides) if s), key=lambda d: -strides[d]))
        return [next(moving) if stride else d for d, stride in enumerate(strides)]

    # ---- Other views of the same buffer. Dimensions may be negative. ----

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
        """The offset is from this view's start."""
        if 1 in shape:
            strides = [0 if n == 1 else s for n, s in zip(shape, strides, strict=True)]
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + offset)

    def permute(self, order: Sequence[int]) -> View:
        buffer, shape, strides, offset = self
        return View(
            buffer, tuple([shape[d] for d in order]), tuple([strides[d] for d in order]), offset
        )

    def unpermute(self, order: Sequence[int]) -> View:
        return self.permute(sorted(range(len(order)), key=order.__getitem__))

    def transpose(self, first: int = -2, second: int = -1) -> View:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.permute(order)

    def slice(self, dim: int, start: int, length: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[dim], strides[dim] = length, strides[dim] * step
        return self.strided(shape, strides, start * self.strides[dim])

    def unsqueeze(self, dim: int) -> View:
        buffer, shape, strides, offset = self
        at = dim % (len(shape) + 1)
        return View(
            buffer, (*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:]), offset
        )

    def select(self, dim: int, index: int = 0) -> View:
        """Without that dimension."""
        part = self.slice(dim, index, 1)
        return part.permute([d for d in range(self.ndim) if d != dim % self.ndim])

    def expand(self, shape: Sequence[int]) -> View:
        """Broadcast to a shape that it is known to fit."""
        if shape == self.shape:
            return self
        strides = (0,) * (len(shape) - self.ndim) + self.strides
        return View(self.buffer, tuple(shape), strides, self.offset)

    def unexpand(self) -> View:
        """With a length of 1 wherever it repeats."""
        lengths = [n if s else min(n, 1) for n, s in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=tuple(lengths))

    def view(self, shape: Sequence[int]) -> View | None:
        """The same elements in another shape, if strides can do that."""
        return self if shape == self.shape else self.part((tuple(shape), dense_strides(shape), 0))

    def part(self, layout: Layout) -> View | None:
        """What that layout would pick from a dense copy of this view, if strides can do that."""
        shape, strides, offset = layout
        runs: list[list[int]] = []  # of dimensions that merge, innermost first: length and stride
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= length
            elif length != 1:
                runs.append([length, stride])
        if 0 in shape or not runs:
            return View(self.buffer, shape, (0,) * len(shape), self.offset)
        # Write the offset and each stride with a digit for each run. No sum of them may carry.
        rests, first, steps = list(strides), self.offset, [0] * len(shape)
        for length, stride in runs:
            offset, last = divmod(offset, length)
            first += last * stride
            for d, rest in enumerate(rests):
                if rest:
                    rests[d], digit = divmod(rest, length)
                    steps[d] += digit * stride
                    last += digit * (shape[d] - 1)
            if last >= length:
                return None
        return View(self.buffer, shape, tuple(steps), first)

    # ---- For patterns ----

    def operands(self, kind: str) -> list[View] | None:
        """If a pointwise op of that kind made it, the inputs that made each of its elements."""
        op = self.op
        if op.kind != kind or op.name not in POINTWISE:
            return None
        found = []
        for each in op.inputs.values():
            part = each if self == op.outputs["out"] else each.part(self.layout)
            if part is None:
                return None
            found.append(part)
        return found

    @property
    def constant(self) -> Any:
        """The number that all its elements are, or None."""
        op = self.op
        return op.params["value"] if op.name in ("constant", "fill") else None
