"""Ops that are ready to queue. A program holds nothing on a device, and no session."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from ... import _native
from ..._arrays import QUANTIZED, Shape, address
from ..._graph import Graph
from ..._session import Session
from ..._tensor import Tensor
from .dtypes import TORCH_TYPES
from .strides import Layout, filled_strides

_HEAD_START = 48  # steps that the device can begin while the rest are queued

Operand: TypeAlias = tuple[int, "Layout | None"]  # a slot, and a view of it
Bind: TypeAlias = Callable[[Any, Session], Tensor]  # gives an input by its key, on that device


class Slot(NamedTuple):
    """A tensor of a run."""

    device: int
    dtype: str
    shape: Shape
    source: str | None  # "input" or "constant", unless ops write it
    value: Any  # the input's key, or the constant


class Step(NamedTuple):
    name: str
    address: int
    operands: list[Operand | None]
    params: list[Any]
    releases: list[int]  # the slots that no later step uses


class Stage(NamedTuple):
    """Consecutive steps on one device, after copies of slots from other devices."""

    device: int
    arrivals: list[tuple[int, int]]
    steps: list[Step]


class Program(NamedTuple):
    """Its devices are places in the list of sessions that it is run on."""

    stages: list[Stage]
    slots: list[Slot]
    outputs: list[int]

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.steps]

    def run(self, sessions: Sequence[Session], bind: Bind) -> list[Tensor]:
        """Queues it, and returns its outputs. It waits only where values cross between devices."""
        tensors = _Tensors(self, sessions, bind)
        for stage in self.stages:
            sessions[stage.device]._require_running("calling a model")
            for source, target in stage.arrivals:
                transfer(tensors.whole(source), tensors.whole(target))
            tensors.queue(stage.steps[:_HEAD_START])
            if len(stage.steps) > _HEAD_START:
                sessions[stage.device].flush()
                tensors.queue(stage.steps[_HEAD_START:])
        return [tensors.whole(slot) for slot in self.outputs]

    def record(self, sessions: Sequence[Session], bind: Bind) -> Recording:
        """Makes a devd graph of each stage, at a round trip each."""
        tensors, stages = _Tensors(self, sessions, bind), []
        for stage in self.stages:
            arrivals = [(tensors.whole(a), tensors.whole(b)) for a, b in stage.arrivals]
            with sessions[stage.device].record() as graph:
                tensors.queue(stage.steps)
            stages.append((arrivals, graph))
        return Recording(stages, [tensors.whole(slot) for slot in self.outputs])


class Recording(NamedTuple):
    """Each run reads the inputs that it was recorded with, and overwrites `outputs`."""

    stages: list[tuple[list[tuple[Tensor, Tensor]], Graph]]
    outputs: list[Tensor]

    def run(self) -> None:
        for arrivals, graph in self.stages:
            for source, target in arrivals:
                transfer(source, target)
            graph.run()


def transfer(source: Tensor, target: Tensor) -> None:
    """Between dense tensors of one layout. Only between nodes do the bytes pass through here."""
    if source.session.endpoint == target.session.endpoint:
        source._handle.copy_between(target._handle)
    else:
        data = source._read_into(np.empty(source.nbytes, np.uint8))
        target._handle.tensor_write(address(data), data.nbytes)


class _Tensors:
    """The slots of one run, and their views. Each is made when it is first used."""

    def __init__(self, program: Program, sessions: Sequence[Session], bind: Bind) -> None:
        self._slots, self._sessions, self._bind = program.slots, sessions, bind
        self._made: dict[int, dict[Layout | None, Tensor]] = defaultdict(dict)

    def whole(self, number: int) -> Tensor:
        views = self._made[number]
        if None not in views:
            device, dtype, shape, source, value = self._slots[number]
            session = self._sessions[device]
            if source == "input":
                views[None] = self._bind(value, session)
            elif source == "constant":
                views[None] = _scalar(session, value, dtype)
            else:
                views[None] = session._create(dtype, shape)
        return views[None]

    def _operand(self, number: int, layout: Layout | None) -> Tensor:
        views = self._made[number]
        if layout not in views:
            whole = self.whole(number)
            if layout is not None:
                views[layout] = strided_view(whole, *layout)
        return views[layout]

    def queue(self, steps: list[Step]) -> None:
        for _, op, operands, params, releases in steps:
            _native.op_run(op, None, *[each and self._operand(*each) for each in operands], *params)
            for number in releases:
                del self._made[number]


def _scalar(session: Session, value: Any, dtype: str) -> Tensor:
    """It is written, where an op would be recorded and run again in each step of a graph."""
    with torch._C._DisableTorchDispatch():
        data = torch.tensor(value, dtype=TORCH_TYPES[dtype], device="cpu")
    tensor = session._create(dtype, ())
    tensor._handle.tensor_write(data.data_ptr(), data.nbytes)
    return tensor


def strided_view(whole: Tensor, shape: Shape, strides: Shape, offset: int) -> Tensor:
    """For an op's operand. It is quicker than as_strided(), and cannot be read or reshaped."""
    if whole.dtype in QUANTIZED:  # it has no strides, so this is a run of its first dimension
        entry = math.prod(whole.shape[1:])
        rows = whole[offset // entry : (offset + math.prod(shape)) // entry]
        return rows.reshape(shape)
    first = offset * _native.layout_bytes(whole.dtype, ())
    handle = whole._handle.tensor_view_strided(
        whole.dtype, shape, filled_strides(shape, strides), first
    )
    return Tensor(whole.session, handle, whole.dtype, shape)
