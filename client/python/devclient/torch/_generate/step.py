"""A model's traced steps. They are kept while its guard holds, and keep nothing on a device."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import nn

from ..._arrays import Shape
from ..._session import Session
from ..._tensor import Tensor
from .._graph.program import Bind
from .._trace.lazy import Lazy
from .._trace.trace import NotRecordable
from .._trace.uploads import Upload
from .._weights.weight import Weight
from .attention import Rows, Store
from .call import Signature
from .guard import Guard
from .pages import Form, Part, pages_for
from .tracing import Traced, trace_step

CHUNKS = (16, 32, 64, 128, 256, 512)  # the rows of a prompt that go at once
_MOST_KEPT = 48  # steps of one model
_ANOTHER_WIDTH = 37

_lock = threading.RLock()  # for tracing, and for looking at a model that may be being traced
_kept: weakref.WeakKeyDictionary[nn.Module, tuple[object, OrderedDict[Hashable, Step | str]]]
_kept = weakref.WeakKeyDictionary()


def guard_of(model: nn.Module) -> Guard:
    with _lock:
        return Guard(model)


def _tensors_of(weights: list[Weight]) -> list[Tensor | None]:
    tensors: list[Tensor | None] = []
    for weight in weights:
        rounding = weight.activations
        tensors += [weight.place[0], *((rounding.scale, rounding.zero_point) if rounding else ())]
    return tensors


class Step:
    """A program, which names weights and devices by their places in a guard's list of weights."""

    def __init__(self, traced: Traced, weights: list[Weight]) -> None:
        compiled, self.has_logits, self.windows, self.returns = traced
        self.program = compiled.program
        sessions = [weight.session for weight in weights]
        self.devices = [sessions.index(session) for session in compiled.sessions]
        places = {id(tensor): place for place, tensor in enumerate(_tensors_of(weights))}
        slots = self.program.slots
        self.inputs = {slot.value: slot for slot in slots if slot.source == "input"}
        self.constants: dict[Hashable, int | torch.Tensor] = {}
        for key, slot in self.inputs.items():
            if isinstance(key, int):
                source = compiled.inputs[key]
                self.constants[key] = (
                    source.values
                    if isinstance(source, Upload)
                    else places[id(source(compiled.sessions[slot.device]))]
                )
        # Whether it can read its own draws, with both ends of the model on one device.
        ends = [slot for slot in slots if slot.value == "ids"] + [slots[self.program.outputs[-1]]]
        self.loops = len({slot.device for slot in ends}) == 1
        # It counts all sequences as equally long.
        self.reads_past = "past" in self.inputs
        # It is right for only one width of the page table.
        self.is_wide = any(key == "ends" or isinstance(key, Rows) for key in self.inputs)

    def is_like(self, other: Step) -> bool:
        """Whether they differ only in the shapes of inputs that they pass on whole."""

        def outline(step: Step) -> object:
            slots = [s._replace(shape=()) if s.value == "pages" else s for s in step.program.slots]
            values = [x if isinstance(x, int) else x.tolist() for x in step.constants.values()]
            return step.program.stages, slots, values

        return outline(self) == outline(other)


@contextlib.contextmanager
def _leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """A step that sets an attribute cannot be replayed, and a tensor that it set has no values."""
    states = [state for each in model.modules() for state in (vars(each), each._buffers)]
    copies = [state.copy() for state in states]
    changed = False
    try:
        yield
    finally:
        for state, copy in zip(states, copies, strict=True):
            for name in [name for name, x in state.items() if copy.get(name) is not x]:
                changed = True
                if type(state[name]) is Lazy and name in copy:
                    state[name] = copy[name]
                elif type(state[name]) is Lazy:
                    del state[name]
    if changed:
        raise NotRecordable("it changes the model")


class Steps:
    """Those of a model as it is now, for one form of call. Any may raise NotRecordable."""

    def __init__(self, model: nn.Module, guard: Guard, signature: Signature, batch: int) -> None:
        if guard.obstacle:
            raise NotRecordable(guard.obstacle)
        self._model, self._guard, self._weights = model, guard, guard.weights
        self._signature, self._batch = signature, batch
        self._uploads: dict[tuple[Step, Hashable], Upload] = {}
        with _lock:
            if model not in _kept or _kept[model][0] != guard.marks:
                _kept[model] = guard.marks, OrderedDict()
            self._kept = _kept[model][1]
        self.first = self._get((batch, 1), 1)
        # Whether any rows may be one sequence's, so that a prompt can go in chunks.
        self.packs = not (self.first.is_wide or self.first.reads_past or signature.context)

    def token(self, width: int) -> Step:
        return self._get((self._batch, 1), width) if self.first.is_wide else self.first

    def chunks(self) -> dict[int, Step]:
        """All are traced at once, so that no later prompt waits for one."""
        return {rows: self._get((1, rows), pages_for(rows) + 1) for rows in CHUNKS}

    @property
    def forms(self) -> dict[Part, Form]:
        sessions = self.sessions(self.first)
        return {
            key.part: Form(sessions[slot.device], slot.dtype, *slot.shape[2:])
            for key, slot in self.first.inputs.items()
            if isinstance(key, Store)
        }

    def sessions(self, step: Step) -> list[Session]:
        return [self._weights[place].session for place in step.devices]

    def binding(self, step: Step, others: Callable[[Any, Session], Tensor]) -> Bind:
        tensors: list[Any] = _tensors_of(self._weights)

        def bind(key: Hashable, session: Session) -> Tensor:
            constant = step.constants.get(key)
            if constant is None:
                return others(key, session)
            if isinstance(constant, int):
                return tensors[constant]  # type: ignore[no-any-return]
            if (step, key) not in self._uploads:
                self._uploads[step, key] = Upload(constant)
            return self._uploads[step, key](session)

        return bind

    def _get(self, shape: Shape, width: int) -> Step:
        key = (self._signature, shape, width)
        with _lock:
            if key not in self._kept:
                step, guard = self._try(shape, width), self._guard
                if isinstance(step, Step) and not (
                    guard.holds() or guard.is_like(Guard(self._model))
                ):
                    raise NotRecordable("another thread changed the model as it was traced")
                self._kept[key] = step
                if len(self._kept) > _MOST_KEPT:
                    self._kept.popitem(last=False)
            self._kept.move_to_end(key)
            found = self._kept[key]
        if isinstance(found, str):
            raise NotRecordable(found)
        return found

    def _try(self, shape: Shape, width: int) -> Step | str:
        try:
            step = self._trace(shape, width)
            if shape[1] > 1:
                is_sound = not (step.is_wide or step.reads_past)
            elif not step.has_logits:
                return "it gives no logits for a token"
            elif step.is_wide:  # the model vouches that it takes the keys' number for no length
                is_sound = getattr(self._model, "_can_compile_fullgraph", False)
            else:
                is_sound = step.is_like(self._trace(shape, _ANOTHER_WIDTH))
        except Exception as error:  # of any class: the model's own call has the last word
            return str(error) or "it needs a value on the host in mid-step"
        return step if is_sound else "its ops depend on the length of the text"

    def _trace(self, shape: Shape, width: int) -> Step:
        model, weights = self._model, self._weights
        with _leaving_no_trace(model):
            traced = trace_step(model, weights[0].session, self._signature, shape, width)
        return Step(traced, weights)
