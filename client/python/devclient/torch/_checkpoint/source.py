"""Where a model's entries come from: published modules, or a checkpoint's files."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from torch import nn

from ..._arrays import QUANTIZED
from ..._errors import from_status
from ..._info import EntryInfo
from ..._module import Module, State
from ..._session import Session
from .._weights.activations import INPUT_SCALES
from .._weights.placement import place
from .assemble import byte_view
from .folder import Folder
from .need import Need

_PIECE_BYTES = 4 << 20
_BATCH_BYTES = 64 << 20  # of entries that the device holds only until they are converted


class Source(Protocol):
    title: str
    is_shared: bool  # with other sessions, so that to copy an entry would not free it

    @property
    def entries(self) -> dict[str, EntryInfo]: ...

    def pieces(self, name: str) -> Iterator[bytes]:
        """An entry's bytes, a few at a time."""

    def module_with(self, names: Sequence[str]) -> Module:
        """For entries that go to the host."""

    def modules(self, model: nn.Module, needs: list[Need]) -> Iterator[tuple[Module, list[Need]]]:
        """Each need once, with a module that has its entries until the next is asked for."""


class Published:
    """The modules of one name. An entry comes from the first device that has it."""

    is_shared = True

    def __init__(self, modules: Sequence[Module], name: str) -> None:
        self.title = f'the module "{name}"'
        self._modules = modules
        self.entries: dict[str, EntryInfo] = {}
        for module in self._modules:
            self.entries |= {n: e for n, e in module.entries.items() if n not in self.entries}

    def pieces(self, name: str) -> Iterator[bytes]:
        tensor = self.module_with([name])[name]
        for part in (tensor.elements, tensor.scales) if tensor.dtype in QUANTIZED else (tensor,):
            for at in range(0, part.nbytes, _PIECE_BYTES):
                yield byte_view(part)[at : at + _PIECE_BYTES].numpy().tobytes()

    def module_with(self, names: Sequence[str]) -> Module:
        for module in self._modules:
            if all(module.entries.get(name) == self.entries[name] for name in names):
                return module
        raise from_status(
            "state mismatch", f"no device has both {names[0]} of {self.title} and all that it joins"
        )

    def modules(self, model: nn.Module, needs: list[Need]) -> Iterator[tuple[Module, list[Need]]]:
        shares: dict[Module, list[Need]] = defaultdict(list)
        for need in needs:
            shares[self.module_with(need.names)].append(need)
        yield from shares.items()


class Files:
    """A checkpoint, which goes to the devices a piece at a time, for these sessions alone."""

    is_shared = False

    def __init__(self, sessions: Sequence[Session], folder: Folder, file: str | None) -> None:
        self.title, self._sessions, self._folder, self._file = folder.title, sessions, folder, file

    @functools.cached_property
    def _state(self) -> State:
        return State(self._folder.weights(self._file))

    @functools.cached_property
    def entries(self) -> dict[str, EntryInfo]:
        return self._state.entries()

    def pieces(self, name: str) -> Iterator[bytes]:
        size = self.entries[name].bytes
        for at in range(0, size, _PIECE_BYTES):
            yield self._state.read(name, at, min(size - at, _PIECE_BYTES))

    def module_with(self, names: Sequence[str]) -> Module:
        return self._state.load(self._sessions[0], names)

    def _names(self, needs: Iterable[Need]) -> list[str]:
        """With the scales of their layers' inputs."""
        names = [name for need in needs for name in need.names]
        stems = [name.removesuffix("weight") for name in names if self.entries[name].scheme]
        scales = [stem + part for stem in stems for part in INPUT_SCALES]
        return [name for name in dict.fromkeys(names + scales) if name in self.entries]

    def _shares(self, model: nn.Module, needs: list[Need]) -> dict[Session, list[Need]]:
        homes = place(model, {need.tie: need.nbytes for need in needs}, self._sessions)
        return {each: [n for n in needs if homes[n.tie] is each] for each in self._sessions}

    def modules(self, model: nn.Module, needs: list[Need]) -> Iterator[tuple[Module, list[Need]]]:
        """A tensor keeps its own entry alive, and the rest go with their module."""
        for session, share in self._shares(model, needs).items():
            for batch in _batches(share):
                rules = [f"*={batch[0].on_load}"] if batch[0].on_load else []
                with self._state.load(session, self._names(batch), overrides=rules) as module:
                    yield module, batch


def _batches(needs: list[Need]) -> list[list[Need]]:
    """Each has one type for its load, and all the needs that read the same entries.

    Those that take room for a while come first, when the device has most.
    """
    alike: dict[tuple[str | None, tuple[str, ...]], list[Need]] = defaultdict(list)
    for need in sorted(needs, key=lambda need: (not need.scratch_bytes, need.on_load or "")):
        alike[need.on_load, tuple(need.names)].append(need)
    batches: list[list[Need]] = []
    latest, used = None, 0
    for group in alike.values():
        size = group[0].scratch_bytes
        kind = group[0].on_load, size > 0
        if kind != latest or used + size > _BATCH_BYTES:
            batches.append([])
            latest, used = kind, 0
        batches[-1] += group
        used += size
    return batches
