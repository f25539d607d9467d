"""Changes to a finished graph, which need to know what else reads a value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from .graph import Graph
from .view import Buffer, Op, View

# For each buffer, the op of each operand that it is, in order. Last, None if it is an output.
Readers: TypeAlias = dict[Buffer, list["Op | None"]]
Rewrite: TypeAlias = Callable[[Graph, Op, Readers], bool]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)
_rewrites: list[tuple[tuple[str, ...], Rewrite]] = []


def rewrite(*kinds: str) -> Callable[[_Rewrite], _Rewrite]:
    """Registers a function that is given each needed op of those kinds, before the next one is.

    It may add ops, change an op's inputs, and let an op take() a buffer, so long as each buffer
    that is read keeps its values. It returns whether it did.
    """

    def register(function: _Rewrite) -> _Rewrite:
        _rewrites.append((kinds, function))
        return function

    return register


def replace(graph: Graph, old: View, new: View, readers: Readers) -> None:
    """`old` is an op's output. What reads it reads `new` instead, or if it must, a copy of that."""
    copy = graph.op("copy", old.dtype, old.shape, {"in": new}, replaces=old.op.number)
    copy.op.take("out", old)
    for op in filter(None, readers[old.buffer]):
        for role, view in op.inputs.items():
            if view.buffer is old.buffer:
                op.inputs[role] = graph.source(view)


def _needed(graph: Graph, outputs: Sequence[View]) -> tuple[list[Op], Readers]:
    """In the order that they were added, but for those that an earlier one has come to read."""
    waiting = {view.op for view in outputs}
    unread = list(waiting)
    while unread:
        for view in unread.pop().inputs.values():
            if (source := view.buffer.op) not in waiting:
                waiting.add(source)
                unread.append(source)

    ordered: list[Op] = []
    readers: Readers = defaultdict(list)
    stack = [op for op in reversed(graph.ops) if op in waiting]
    while stack:
        op = stack.pop()
        if op not in waiting:
            continue
        views = op.inputs.values()
        for view in views:
            if view.buffer.op in waiting:
                stack += op, view.buffer.op
                assert len(stack) <= 2 * len(graph.ops), "a rewrite has made a cycle"
                break
        else:
            waiting.remove(op)
            ordered.append(op)
            for view in views:
                readers[view.buffer].append(op)
    for view in outputs:
        readers[view.buffer].append(None)
    return ordered, readers


def finish(graph: Graph, outputs: Sequence[View]) -> tuple[list[Op], Readers]:
    """The ops that the outputs need, in an order that they can run in."""
    ops, readers = _needed(graph, outputs)
    for kinds, function in _rewrites if graph.fuse else ():
        graph.known.clear()  # or an op that it adds might turn out to be one that it then changes
        if any([function(graph, op, readers) for op in ops if op.kind in kinds]):
            ops, readers = _needed(graph, outputs)
    return ops, readers
