"""The ops that a trace has recorded. Tapes that are equal share a program."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import torch

from ..._errors import from_status
from ..._session import Session
from ..._tensor import Tensor
from .._graph.dtypes import DEVICE_TYPES
from .._graph.graph import Graph
from .._graph.program import Program
from .._graph.schedule import schedule
from .._graph.strides import Layout
from .._graph.view import View
from .._lower import weights
from .._lower.creation import count
from .._weights.weight import Weight
from .signature import Signature, empty
from .support import runs_every_op

if TYPE_CHECKING:
    from .lazy import Storage
    from .uploads import Upload

_MOST_PROGRAMS = 256
_MOST_STEPS = 50_000  # in all the programs that are kept
# The latest used is last. An OrderedDict would hash each tape again to list its values.
_programs: dict[Hashable, tuple[Program, int]] = {}
_lock = threading.Lock()

Operand: TypeAlias = tuple[int, Layout]  # a value, and a layout in a dense copy of it


class Compiled(NamedTuple):
    """A program, with what its inputs stand for."""

    program: Program
    sessions: list[Session]
    inputs: dict[Hashable, Callable[[Session], Tensor]]

    def bind(self, key: Hashable, session: Session) -> Tensor:
        if key not in self.inputs:
            raise from_status(
                "invalid argument",
                "this tensor has no values: it was kept from a step that generate() only recorded",
            )
        return self.inputs[key](session)


class Tape:
    """Each entry is a function that adds values to a graph, and then its arguments.

    Entries are only added, and what they read never changes. So any thread may run it at any time.
    """

    def __init__(self, session: Session, refusal: type[Exception] | None = None) -> None:
        self.refusal = refusal  # what run() raises
        self.is_spent = False  # it has run, so further ops belong on another
        self.entries: list[tuple[Any, ...]] = []
        self.sessions: list[Session] = []
        self.limited: list[Session] = []  # those that may lack an op
        self.pending: list[weakref.ref[Storage]] = []
        self._uploads: list[Upload] = []
        self.inputs: dict[Hashable, Callable[[Session], Tensor]] = {}
        self._count = 0
        self._keys: dict[int, int] = {}  # of the tensors in `inputs`
        self._known: dict[object, int] = {}  # the values of weights and resident tensors
        self._device(session)

    def _append(self, *entry: Any, values: int = 1) -> int:
        self.entries.append(entry)
        self._count += values
        return self._count - values

    def _device(self, session: Session) -> int:
        if session not in self.sessions:
            self.sessions.append(session)
            self.limited += [] if runs_every_op(session) else [session]
        return self.sessions.index(session)

    def _key(self, tensor: Tensor) -> int:
        if id(tensor) not in self._keys:
            key = self._keys[id(tensor)] = len(self.inputs)
            self.inputs[key] = lambda _: tensor
        return self._keys[id(tensor)]

    def external(self, key: Hashable, dtype: str, shape: Sequence[int]) -> int:
        """An input that each device asks `inputs` for."""
        return self._append(_input, key, dtype, tuple(shape), None)

    def upload(self, dtype: str, shape: Sequence[int], send: Upload) -> int:
        self._uploads.append(send)
        self.inputs[len(self.inputs)] = send
        return self.external(len(self.inputs) - 1, dtype, shape)

    def resident(self, tensor: Tensor) -> int:
        if id(tensor) not in self._known:
            device = self._device(tensor.session)
            value = self._append(_input, self._key(tensor), tensor.dtype, tensor.shape, device)
            self._known[id(tensor)] = value
        return self._known[id(tensor)]

    def weight(self, weight: Weight) -> int:
        version = weight, id(weight.place[0])
        if version not in self._known:
            (tensor, first), rounding = weight.place, None
            if activations := weight.activations:
                given = {"scale": activations.scale, "zero_point": activations.zero_point}
                operands = [
                    (role, self._key(each), each.dtype, each.shape)
                    for role, each in given.items()
                    if each is not None
                ]
                rounding = weights.Rounding(activations.dtype, tuple(operands))
            self._known[version] = self._append(
                _weight,
                self._key(tensor),
                self._device(weight.session),
                (tensor.dtype, tensor.shape),
                weight.joined and (first, len(weight.tensor)),
                DEVICE_TYPES[weight.dtype],
                weight.transposed,
                rounding,
            )
        return self._known[version]

    def count(self, length: int) -> int:
        return self._append(_count, length)

    def empty(self, dtype: torch.dtype) -> int:
        return self._append(_empty, DEVICE_TYPES[dtype])

    def call(self, signature: Signature, operands: tuple[Operand, ...]) -> int:
        """Returns the first of its results, which the others follow."""
        return self._append(_call, signature, operands, values=len(signature.results))

    def write(self, target: Operand, source: Operand) -> int:
        """The target's whole value, with that part of it replaced."""
        return self._append(_write, target, source)

    def run(self) -> dict[Storage, Tensor]:
        """Queues the ops that living tensors need, and gives what their storages are to hold."""
        if self.refusal:
            raise self.refusal
        alive = [each() for each in self.pending]
        values = {memory: memory.value for memory in alive if memory and memory.tape is self}
        if not values:
            return {}
        compiled = self.compile([*values.values()])
        results = compiled.program.run(compiled.sessions, compiled.bind)
        return dict(zip(values, results, strict=True))

    def forget_uploads(self) -> None:
        """For a run that failed, as they may have too."""
        for upload in self._uploads:
            upload.sent.clear()

    def compile(self, outputs: Sequence[int]) -> Compiled:
        entries, fuse = tuple(self.entries), not self.limited
        key = (entries, tuple(outputs), fuse)
        with _lock:
            found = _programs.pop(key, None)
            if found:
                _programs[key] = found
        if not found:
            with Graph(fuse) as g:
                values: list[View] = []
                for add, *arguments in entries:
                    values += add(g, values, *arguments)
                program = schedule(g, [values[each] for each in outputs])
            found = program, len(entries) + len(program.steps)
            with _lock:
                _programs[key] = found
                kept = sum(size for _, size in _programs.values())
                while len(_programs) > (1 if kept > _MOST_STEPS else _MOST_PROGRAMS):
                    kept -= _programs.pop(next(iter(_programs)))[1]
        return Compiled(found[0], self.sessions, self.inputs)


def _view(g: Graph, values: list[View], operand: Operand) -> View:
    value, (shape, strides, offset) = values[operand[0]], operand[1]
    if 0 in shape:
        return empty(g, value.dtype, shape)
    view = value.strided(shape, strides, offset)
    if value.is_dense:
        return view
    layout = shape, view.strides, offset  # of a weight that is stored transposed
    return value.part(layout) or g.dense(value).strided(*layout)


def _input(g: Graph, _: list[View], *arguments: Any) -> list[View]:
    return [g.input(*arguments)]


def _weight(g: Graph, _: list[View], *arguments: Any) -> list[View]:
    return [weights.weight(g, *arguments)]


def _count(g: Graph, _: list[View], length: int) -> list[View]:
    return [count(g, length)]


def _empty(g: Graph, _: list[View], dtype: str) -> list[View]:
    return [empty(g, dtype, (0,))]


def _call(g: Graph, values: list[View], call: Signature, operands: list[Operand]) -> list[View]:
    return call.lower(g, [_view(g, values, operand) for operand in operands])


def _write(g: Graph, values: list[View], target: Operand, source: Operand) -> list[View]:
    base, where = values[target[0]], _view(g, values, target)
    new = _view(g, values, source)
    while new.ndim > where.ndim:  # copy_() takes further dimensions of length 1
        new = new.select(0)
    if where.size == base.size and where.permute(where.order).is_dense:
        return [g.dense(new.expand(where.shape).permute(where.order))]
    return [g.write(base, (where.shape, where.strides, target[1][2]), new)]
