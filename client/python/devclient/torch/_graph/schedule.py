"""From a graph to a program: which ops are needed, in which memory, and on which device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..._arrays import Shape
from .graph import Graph
from .operands import DEFINITIONS
from .program import Operand, Program, Slot, Stage, Step
from .rewrite import Readers, finish
from .view import Buffer, Op, View

_LEAVES = ("input", "constant")


def _pieces(op: Op, out: View) -> list[tuple[View, View]]:
    """A `cat` or a `write` as copies into `out`, in order: where each goes, and its values."""
    if op.name == "write":
        where = out.strided(*op.params["where"])
        return [(out, op.inputs["base"]), (where, op.inputs["values"])]
    pieces, start, dim = [], 0, op.params["dim"]
    for part in op.inputs.values():
        pieces.append((out.slice(dim, start, part.shape[dim]), part))
        start += part.shape[dim]
    return pieces


def _homes(ops: list[Op], readers: Readers) -> dict[Buffer, View]:
    """The buffers that can be written straight into the `cat` or `write` that alone reads them."""
    homes: dict[Buffer, View] = {}
    for op in reversed(ops):
        if op.name not in ("cat", "write"):
            continue
        out = op.outputs["out"]
        pieces = _pieces(op, homes.get(out.buffer, out))
        for target, part in pieces[:1] if op.name == "write" else pieces:
            maker, order = part.op, part.order
            if len(readers[part.buffer]) > 1 or maker.name in _LEAVES or maker.device != op.device:
                continue
            written = maker.outputs[part.buffer.role].shape
            home = part.permute(order).is_whole and target.permute(order).view(written)
            if home and _can_write(maker, part.buffer.role, home):
                homes[part.buffer] = home
    return homes


def _can_write(op: Op, role: str, view: View) -> bool:
    if op.name in DEFINITIONS:
        return DEFINITIONS[op.name].takes(role, view)
    return op.name == "cat" or view.is_dense


class _Lister:
    """Lists each stage's calls of devd's ops, on views that the ops take."""

    def __init__(self, graph: Graph, outputs: Sequence[View]) -> None:
        self._graph = graph
        ops, readers = finish(graph, outputs)
        self._homes = _homes(ops, readers) if graph.fuse else {}
        self._made: set[tuple[Buffer, int]] = set()
        self._copies: dict[tuple[View, int], View] = {}
        self.stages: list[_Listed] = []

        # What has no device of its own, such as a mask, is computed by each that needs it.
        wanted: dict[Op, set[int]] = defaultdict(set)
        for view in outputs:
            wanted[view.op].add(0)
        for op in reversed(ops):
            for view in op.inputs.values():
                if view.buffer.op.device is None:
                    wanted[view.op] |= _devices(op, wanted)
        waiting: dict[int, list[Op]] = defaultdict(list)
        for op in ops:
            if op.name in _LEAVES:
                continue
            for device in _devices(op, wanted):
                waiting[device].append(op)
            if op.device is not None:
                self._list(waiting.pop(op.device), op.device)
        for device, rest in waiting.items():
            self._list(rest, device)

    def _list(self, ops: list[Op], device: int) -> None:
        for op in ops:
            crossing = {
                view.buffer: source
                for view in op.inputs.values()
                if (source := view.buffer.op.device) not in (None, device)
                and (view.buffer, device) not in self._made
            }
            if not self.stages or self.stages[-1].device != device:
                self.stages.append(_Listed(device))
            for buffer, source in crossing.items():
                self._made.add((buffer, device))
                self.stages[-1].arrivals.append((buffer, source or 0))
            self._call(op, self.stages[-1])

    def _call(self, op: Op, stage: _Listed) -> None:
        outputs = {role: self._homes.get(view.buffer, view) for role, view in op.outputs.items()}
        if not any([view.buffer.size for view in op.outputs.values()]):
            return
        if op.name in DEFINITIONS:
            definition = DEFINITIONS[op.name]
            inputs = {
                role: view if definition.takes(role, view) else self._dense(view, stage)
                for role, view in op.inputs.items()
            }
            stage.calls.append((op.name, outputs | inputs, op.params))
            return
        for target, part in _pieces(op, outputs["out"]):
            if part.size and part.buffer not in self._homes:
                stage.calls.append(("copy", {"out": target, "in": part}, {}))

    def _dense(self, view: View, stage: _Listed) -> View:
        if (view, stage.device) not in self._copies:
            op = Op("copy", {"in": view}, {}, len(self._graph.ops))
            self._graph.ops.append(op)
            copy = op.new_output("out", view.dtype, view.shape)
            stage.calls.append(("copy", {"out": copy, "in": view}, {}))
            self._copies[view, stage.device] = copy
        return self._copies[view, stage.device]


def _devices(op: Op, wanted: dict[Op, set[int]]) -> set[int]:
    return wanted[op] if op.device is None else {op.device}


class _Listed:
    def __init__(self, device: int) -> None:
        self.device = device
        self.arrivals: list[tuple[Buffer, int]] = []  # each with the device that it is on
        self.calls: list[tuple[str, dict[str, View], dict[str, object]]] = []


class _Allocator:
    """Gives each buffer a slot, which a later buffer of its layout takes once it is dead."""

    def __init__(self, last_uses: dict[tuple[Buffer, int], int]) -> None:
        self.slots: list[Slot] = []
        self._dying: dict[int, list[tuple[Buffer, int]]] = defaultdict(list)
        for place, time in last_uses.items():
            self._dying[time].append(place)
        self._numbers: dict[tuple[Buffer, int], int] = {}
        self._free: dict[tuple[int, str, Shape], list[int]] = defaultdict(list)
        self._releases: dict[int, list[int]] = {}  # the list that each slot is freed by

    def slot(self, buffer: Buffer, device: int) -> int:
        if (buffer, device) not in self._numbers:
            op = buffer.op
            source = op.name if op.name in _LEAVES and op.device in (None, device) else None
            free = self._free[device, buffer.dtype, buffer.shape]
            if free and not source:
                number = free.pop()
                self._releases.pop(number).remove(number)
            else:
                number = len(self.slots)
                value = source and op.params["key" if source == "input" else "value"]
                self.slots.append(Slot(device, buffer.dtype, buffer.shape, source, value))
            self._numbers[buffer, device] = number
        return self._numbers[buffer, device]

    def operand(self, view: View, device: int) -> Operand:
        as_it_is = view.shape == view.buffer.shape and view.is_dense
        return self.slot(view.buffer, device), None if as_it_is else view.layout

    def release(self, time: int) -> list[int]:
        """The slots that are needed no more. A slot leaves the list if it is taken again."""
        released: list[int] = []
        for buffer, device in self._dying.pop(time, ()):
            number = self._numbers[buffer, device]
            released.append(number)
            if not self.slots[number].source:
                self._free[device, buffer.dtype, buffer.shape].append(number)
                self._releases[number] = released
        return released


def schedule(graph: Graph, outputs: Sequence[View]) -> Program:
    """Each output becomes a dense tensor of its own, with its elements in order."""
    outputs = [
        view
        if view.is_whole and view.op.name not in _LEAVES
        else graph.op("copy", view.dtype, view.shape, {"in": view})
        for view in outputs
    ]
    listed = _Lister(graph, outputs).stages

    last_uses: dict[tuple[Buffer, int], int] = {}
    time = 0
    for stage in listed:
        for buffer, source in stage.arrivals:
            last_uses[buffer, source] = time
        for _, views, _ in stage.calls:
            for view in views.values():
                last_uses[view.buffer, stage.device] = time
            time += 1
    results = [(view.buffer, view.op.device or 0) for view in outputs]
    last_uses.update(dict.fromkeys(results, time))

    allocator, stages, time = _Allocator(last_uses), [], 0
    for stage in listed:
        device, steps = stage.device, []
        arrivals = [
            (allocator.slot(buffer, source), allocator.slot(buffer, device))
            for buffer, source in stage.arrivals
        ]
        for name, views, params in stage.calls:
            address, roles, defaults, _ = DEFINITIONS[name]
            operands = [allocator.operand(views[r], device) if r in views else None for r in roles]
            values = [params.get(param, default) for param, default in defaults.items()]
            steps.append(Step(name, address, operands, values, allocator.release(time)))
            time += 1
        stages.append(Stage(device, arrivals, steps))
    return Program(stages, allocator.slots, [allocator.slot(*result) for result in results])
