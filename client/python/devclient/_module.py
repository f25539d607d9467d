"""Modules: named tensors on a device, which sessions can share."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from . import _arrays, _native
from ._arrays import QUANTIZED, Array, Quantized
from ._connection import Path
from ._errors import from_status
from ._info import EntryInfo, Progress
from ._tensor import Resource, Tensor, adopt, require_session

if TYPE_CHECKING:
    from ._session import Session

Source: TypeAlias = Mapping[str, object] | Path
OnProgress: TypeAlias = Callable[[Progress], object] | None
Patterns: TypeAlias = str | Iterable[str]


def _patterns(patterns: Patterns) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else tuple(patterns)


def pattern_for(name: str) -> str:
    """The shell pattern that matches that name alone."""
    return glob.escape(name).replace("\\", "\\\\")


class State:
    """A dev_state_t, and the arrays that it borrows."""

    def __init__(
        self,
        source: Source,
        include: Patterns | None = None,
        exclude: Patterns = (),
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self._borrowed: list[object] = []
        if not isinstance(source, Mapping):
            included = ("*",) if include is None else _patterns(include)
            self.native = _native.state_open(os.fsencode(source), included, _patterns(exclude))
        elif include is not None or exclude:
            raise from_status("invalid argument", "include and exclude are for checkpoints")
        else:
            self.native = _native.state_create()
            self._add(source)
        for key, value in (metadata or {}).items():
            self.set_metadata(key, value)

    def set_metadata(self, key: str, value: str) -> None:
        _native.state_set_metadata(self.native, key, value)

    def entries(self) -> dict[str, EntryInfo]:
        return {entry.name: entry for entry in _native.state_contents(self.native).entries}

    def read(self, name: str, offset: int, size: int) -> bytes:
        piece = np.empty(size, np.uint8)
        _native.state_read(self.native, name, offset, _arrays.address(piece), size)
        return piece.tobytes()

    def load(
        self,
        session: Session,
        names: Iterable[str],
        quantize: str | None = None,
        overrides: Iterable[str] = (),
    ) -> Module:
        """A module of those entries. Each override is "PATTERN=TYPE" or "PATTERN=keep"."""
        part = _native.state_select(self.native, tuple(names))
        return Module(
            session, session._connection.module_load(part, quantize, tuple(overrides), None)
        )

    def _add(self, source: Mapping[str, object]) -> None:
        """Entries that are one object, or the same memory in the same layout, are tied."""
        names: dict[object, str] = {}
        for name, value in source.items():
            if id(value) in names:
                _native.state_tie(self.native, name, names[id(value)])
                continue
            if isinstance(value, Tensor) and value.dtype in QUANTIZED:
                host = _arrays.host_data(value.quantized())
            else:
                host = _arrays.host_data(value)
            self._borrowed += value, host.array
            place = (_arrays.address(host.array), host.dtype, host.shape)
            if host.array.size and place in names:
                _native.state_tie(self.native, name, names[place])
            else:
                _native.state_add(self.native, name, host.dtype, host.shape, place[0])
            names[id(value)] = names.setdefault(place, name) if host.array.size else name


class Module(Resource):
    """Make one with Session.load() or Session.attach(). module[name] is a read-only tensor."""

    __slots__ = ("entries", "metadata", "nbytes")

    def __init__(self, session: Session, handle: _native.Handle) -> None:
        self.session = session
        self._handle = handle
        contents = handle.module_contents()
        self.entries = {entry.name: entry for entry in contents.entries}
        self.metadata = {row.key: row.value for row in contents.metadata}
        self.nbytes = contents.bytes

    def __repr__(self) -> str:
        return f"<devclient.Module of {len(self)} tensors on {self.session.device.name}>"

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __getitem__(self, name: str) -> Tensor:
        return adopt(self.session, self._handle.module_tensor(name))

    def stack(self, names: Iterable[str]) -> Tensor:
        """Those entries, of one type and shape, as a read-only tensor with a new first dimension.

        A published module moves the entries into the first stack that each is in, so all sessions
        share that. Any other stack is a copy.
        """
        return adopt(self.session, self._handle.module_stack(_patterns(names)))

    def _value(self, entry: EntryInfo) -> Array | Quantized:
        tensor = self[entry.name]
        if tensor.dtype in QUANTIZED:
            return tensor.quantized()
        return tensor._read_into(np.empty(entry.shape, _arrays.host_dtype(entry.dtype)))

    def state_dict(self) -> dict[str, Array | Quantized]:
        """Every entry on the host, bit for bit. Tied entries are one object."""
        own = {
            name: self._value(entry) for name, entry in self.entries.items() if not entry.tied_to
        }
        return {name: own[entry.tied_to or name] for name, entry in self.entries.items()}

    def load_state_dict(
        self, source: Source, strict: bool = True, *, progress: OnProgress = None
    ) -> None:
        """Gives a module that is not published new values, from a dict or a checkpoint.

        It takes all or none. Its tensors, and graphs that use them, then see those.
        """
        state = State(source)
        self._handle.module_load_state(state.native, strict, progress)

    def save(self, path: Path, *, progress: OnProgress = None) -> None:
        """Writes a safetensors file, a piece at a time."""
        self._handle.module_save(os.fsencode(path), progress)

    def publish(self, name: str, *, keep: bool = False) -> None:
        """Lets it outlive the session, for any user to attach; with `keep`, the daemon too.

        One that replaces a kept module is kept as well, or else the call fails and the old stays.
        """
        self._handle.module_publish(name, keep)

    def move_name(self, name: str, from_device: str, *, replace: bool = False) -> None:
        """Ends the move of a published module: this copy takes the name from `from_device`.

        It is as durable as it was there. A different module of that name on this device is an
        error, unless `replace` is set.
        """
        self._handle.module_move_name(name, from_device, replace)

    def to(self, session: Session) -> Module:
        """Moves it, in place, to another session of the same user and daemon."""
        require_session(session, "state_dict()")
        if session is not self.session:
            self._handle = self._handle.module_move(session._connection)
            self.session = session
        return self
