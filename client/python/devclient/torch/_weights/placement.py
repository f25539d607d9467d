"""Sharing a model's layers out among devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from torch import nn

from ..._errors import from_status
from ..._session import Session
from .placeholder import Placeholder
from .places import Tie

_LISTS = (nn.ModuleList, nn.Sequential)


def size_text(nbytes: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if nbytes < 1024:
            return f"{nbytes:.0f} {unit}" if unit == "bytes" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.1f} TiB"


def _layers(module: nn.Module) -> Iterator[list[nn.Module]]:
    """The pieces that are never cut, in order, each as its modules.

    A model may be cut on the way down to a list of like modules, and between those.
    """
    yield [module]
    children = list(module.children())
    kinds = Counter(map(type, children))
    for child in children:
        inside = list(child.modules())
        repeats = isinstance(module, _LISTS) and kinds[type(child)] > 1
        if repeats or not any(isinstance(each, _LISTS) for each in inside):
            yield inside
        else:
            yield from _layers(child)


def _ties_by_layer(model: nn.Module, ties: Sequence[Tie]) -> list[list[Tie]]:
    """A tie belongs to the first layer that has it."""
    numbers: dict[nn.Module, int] = {}
    for number, modules in enumerate(_layers(model)):
        for module in modules:
            numbers.setdefault(module, number)
    layers: dict[int, list[Tie]] = {}
    for tie in ties:
        layers.setdefault(min(numbers[place.module] for place in tie.places), []).append(tie)
    return [layers[number] for number in sorted(layers)]


def _pack(sizes: Sequence[int], rooms: Sequence[float]) -> list[int]:
    """Fills each room in turn, and gives the room of each size. The last takes all that is left."""
    found, at, used = [], 0, 0
    for size in sizes:
        while at + 1 < len(rooms) and used + size > rooms[at]:
            at, used = at + 1, 0
        found.append(at)
        used += size
    return found


def _excess(sizes: Sequence[int], rooms: Sequence[float]) -> float:
    last = [
        size for size, at in zip(sizes, _pack(sizes, rooms), strict=True) if at == len(rooms) - 1
    ]
    return sum(last) - rooms[-1]


def _split(sizes: Sequence[int], rooms: Sequence[int]) -> list[int]:
    """Of the splits that fit, the one whose fullest room is least full."""
    low, high = 0.0, 1.0
    for _ in range(48):
        share = (low + high) / 2
        fits = _excess(sizes, [room * share for room in rooms]) <= 0
        low, high = (low, share) if fits else (share, high)
    return _pack(sizes, [room * high for room in rooms])


def free_memory(session: Session) -> int:
    session.wait()  # for what it has freed
    with session.node() as node:
        devices = node.info().devices
    device = next(each for each in devices if each.name == session.device.name)
    return max(device.memory_total - device.memory_used, 0)


def _rooms(sessions: Sequence[Session], ties: Sequence[Tie]) -> list[int]:
    """Sessions of one device share its memory. What the model already has there counts as free."""
    sharing = Counter((session.endpoint, session.device.name) for session in sessions)
    held: Counter[Session] = Counter()
    for tie in ties:
        if isinstance(tie.parameter, Placeholder):
            held[tie.parameter.weight.session] += tie.parameter.weight.tensor.nbytes
    return [
        free_memory(session) // sharing[session.endpoint, session.device.name] + held[session]
        for session in sessions
    ]


def place(
    model: nn.Module, sizes: Mapping[Tie, int], sessions: Sequence[Session]
) -> dict[Tie, Session]:
    """Gives each device consecutive layers, in proportion to its free memory.

    `sizes` has the bytes that each parameter will take. The model may be on the meta device.
    """
    layers = _ties_by_layer(model, list(sizes))
    needs = [sum(sizes[tie] for tie in layer) for layer in layers]
    rooms = _rooms(sessions, list(sizes))
    if (excess := _excess(needs, rooms)) > 0:
        free = ", ".join(
            f"{size_text(room)} on {session.device.name} at {session.endpoint}"
            for session, room in zip(sessions, rooms, strict=True)
        )
        raise from_status(
            "out of memory",
            f"the model is {size_text(excess)} too large: its weights take {size_text(sum(needs))}"
            f"{', in whole layers' * (len(sessions) > 1)}, and there is room for {free}. Give a "
            'smaller weight_dtype, such as "qint8" or "qint4", or a list of more devices',
        )
    return {
        tie: sessions[at]
        for layer, at in zip(layers, _split(needs, rooms), strict=True)
        for tie in layer
    }
