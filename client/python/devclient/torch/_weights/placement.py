"""Sharing a model's layers out among devices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from torch import nn

from ..._errors import Error, from_status
from ..._session import Session
from .memory import available, free_memory, is_available, size_text
from .placeholder import Placeholder
from .places import Tie

_LISTS = (nn.ModuleList, nn.Sequential)


def layers_of(module: nn.Module) -> Iterator[list[nn.Module]]:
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
            yield from layers_of(child)


def _ties_by_layer(model: nn.Module, ties: Sequence[Tie]) -> list[list[Tie]]:
    """A tie belongs to the first layer that has it."""
    numbers: dict[nn.Module, int] = {}
    for number, modules in enumerate(layers_of(model)):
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
    """How much larger the last room would have to be."""
    packed = zip(sizes, _pack(sizes, rooms), strict=True)
    return sum(size for size, at in packed if at == len(rooms) - 1) - rooms[-1]


def _split(sizes: Sequence[int], rooms: Sequence[int]) -> list[int]:
    """Of the splits that fit, the one whose fullest room is least full."""
    low, high = 0.0, 1.0
    for _ in range(48):
        share = (low + high) / 2
        fits = _excess(sizes, [room * share for room in rooms]) <= 0
        low, high = (low, share) if fits else (share, high)
    return _pack(sizes, [room * high for room in rooms])


def _held(sizes: Mapping[Tie, int], sessions: Sequence[Session]) -> list[int]:
    """What each session already has, in the form that is wanted."""
    held: Counter[Session] = Counter()
    for tie, size in sizes.items():
        if isinstance(tie.parameter, Placeholder) and tie.parameter.weight.tensor.nbytes == size:
            held[tie.parameter.weight.session] += size
    return [held[session] for session in sessions]


def _rooms(needs: Sequence[int], sessions: Sequence[Session], held: Sequence[int]) -> list[int]:
    """What the model can have of each device. Limits are looked for once a share is refused."""
    total = sum(needs)
    free = free_memory(sessions) if len(sessions) > 1 else [total]
    rooms = [a + b for a, b in zip(free, held, strict=True)]
    if _excess(needs, rooms) > 0:
        return rooms

    shares: Counter[int] = Counter()
    for need, at in zip(needs, _split(needs, rooms), strict=True):
        shares[at] += need
    if all(is_available(sessions[at], share - held[at]) for at, share in shares.items()):
        return rooms
    for at, session in enumerate(sessions):
        granted = held[at] + available(session, min(rooms[at], total) - held[at])
        if granted < total:
            rooms[at] = granted
    return rooms


def _too_large(needs: Sequence[int], rooms: Sequence[int], sessions: Sequence[Session]) -> Error:
    free = ", ".join(
        f"{size_text(room)} on {session.device.name} at {session.endpoint}"
        for session, room in zip(sessions, rooms, strict=True)
    )
    return from_status(
        "out of memory",
        f"the model is {size_text(_excess(needs, rooms))} too large: its weights take "
        f"{size_text(sum(needs))}{', in whole layers' * (len(sessions) > 1)}, and free memory and "
        f'the limits of devd leave room for {free}. Give a smaller weight_dtype, such as "qint8" '
        'or "qint4", or a list of more devices',
    )


def place(
    model: nn.Module, sizes: Mapping[Tie, int], sessions: Sequence[Session]
) -> dict[Tie, Session]:
    """Gives each device consecutive layers, in proportion to its free memory.

    `sizes` has the bytes that each parameter will take. The model may be on the meta device.
    """
    layers = _ties_by_layer(model, list(sizes))
    needs = [sum(sizes[tie] for tie in layer) for layer in layers]
    rooms = _rooms(needs, sessions, _held(sizes, sessions))
    if _excess(needs, rooms) > 0:
        raise _too_large(needs, rooms, sessions)
    pairs = zip(layers, _split(needs, rooms), strict=True)
    return {tie: sessions[at] for layer, at in pairs for tie in layer}
