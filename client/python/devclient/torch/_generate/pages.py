"""The keys and values of a batch of sequences, in pages on the devices."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ... import _native, _ops
from ..._arrays import Array
from ..._session import Session
from ..._tensor import Tensor
from .._graph.program import strided_view

PAGE = 64  # tokens
KINDS = ("keys", "values")


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Part(NamedTuple):
    """Names a layer's keys or its values."""

    layer: int
    kind: str  # one of KINDS


class Form(NamedTuple):
    """Where a part is, and what one token of it is like."""

    session: Session
    dtype: str
    heads: int
    size: int


class Pages:
    """Each part has a store [pages, heads, PAGE, size], and all of them share one page table.

    Page 0 belongs to no sequence. Padding is written there, and the table's unused entries are 0.
    """

    def __init__(self, forms: Mapping[Part, Form], lengths: Array) -> None:
        self.forms = forms
        self._lengths = lengths
        self.steps = 0  # each has added a token to every sequence
        self.table = np.zeros((len(lengths), 0), np.int32)
        self.stores: dict[Part, Tensor] = {}
        self.count = 0
        self._by_token: dict[Part, Tensor] = {}

    @property
    def lengths(self) -> Array:
        return self._lengths + self.steps

    def extend(self, counts: Array) -> None:
        self._lengths = self._lengths + counts

    def free(self) -> None:
        self.stores.clear()
        self._by_token.clear()

    @property
    def nbytes(self) -> int:
        forms = self.forms.values()
        token = sum(_native.layout_bytes(form.dtype, (form.heads, form.size)) for form in forms)
        return self.count * PAGE * token

    def reserve(self, tokens: Array, width: int) -> None:
        """Makes room for that many more tokens in each sequence, in a table of that width.

        This replaces the stores. Whatever still holds the old ones keeps their memory in use.
        """
        self.table = np.pad(self.table, ((0, 0), (0, width - self.table.shape[1])))
        wanted = (np.arange(width) * PAGE < (self.lengths + tokens)[:, None]) & (self.table == 0)
        used = np.union1d(self.table, [0])
        self.count = max(self.count, len(used) + int(wanted.sum()))
        self.table[wanted] = np.setdiff1d(np.arange(self.count), used)[: wanted.sum()]
        for part, (session, dtype, heads, size) in self.forms.items():
            old = self.stores.get(part)
            if old is None or len(old) < self.count:
                self.stores[part] = session._create(dtype, (self.count, heads, PAGE, size))
                self._by_token[part] = _swapped(self.stores[part])
                if old is not None:
                    _ops.copy(old, out=self.stores[part][: len(old)])

    def slots(self, sequences: Array, places: Array) -> Array:
        """Where those tokens of those sequences are, as cache_write counts."""
        slots: Array = self.table[sequences, places // PAGE] * PAGE + places % PAGE
        return slots

    def by_token(self, part: Part) -> Tensor:
        """The store as [pages, PAGE, heads, size], which is how the ops take it."""
        return self._by_token[part]

    def by_row(self, part: Part) -> Tensor:
        return self.stores[part].reshape(-1, self.forms[part].size)

    def reorder(self, sources: Array) -> None:
        """Each sequence becomes its source, which is as long. They share their full pages."""
        everyone, last = np.arange(len(sources)), self.lengths // PAGE
        full = np.arange(self.table.shape[1]) < last[:, None]
        self.table = np.where(full, self.table[sources], self.table)
        moved = everyone[(sources != everyone) & (self.lengths % PAGE > 0)]
        if not len(moved):
            return
        origins, targets = (self.table[rows, last[rows]] for rows in (sources[moved], moved))
        for session, parts in self._by_session():
            read, written = session.tensor(origins), session.tensor(targets[:, None])
            for part in parts:
                store = self.stores[part].reshape(self.count, -1)
                _ops.scatter(store, written, _ops.gather_rows(store, read), 0, out=store)

    # ---- To and from PyTorch's [batch, heads, tokens, size] ----

    def _slots_of(self, real: Array) -> Array:
        """For columns that end where the sequences do, and hold a token where `real` is true."""
        following = np.cumsum(real[:, ::-1], axis=1)[:, ::-1]
        places = np.where(real, self.lengths[:, None] - following, 0)
        return np.where(real, self.slots(np.arange(len(real))[:, None], places), 0)

    def store(self, tensors: Mapping[Part, Tensor], real: Array) -> None:
        """Each has the last columns of the mask `real`, which `lengths` counts already."""

        @functools.cache
        def slots(session: Session, columns: int) -> Tensor:
            return session.tensor(self._slots_of(real[:, -columns:]))

        for layer in {part.layer for part in tensors}:
            parts = [Part(layer, kind) for kind in KINDS]
            keys, values = (tensors[part].permute(0, 2, 1, 3) for part in parts)
            for each in zip(keys, values, slots(keys.session, keys.shape[1]), strict=True):
                _ops.cache_write(*each, *map(self.by_token, parts))

    def load(self, columns: Mapping[Part, int], real: Array) -> dict[Part, Tensor]:
        """That many of the mask's last columns, of each part. Padding gets finite values."""

        @functools.cache
        def rows(session: Session, heads: int, count: int) -> Tensor:
            page, place = np.divmod(self._slots_of(real[:, real.shape[1] - count :])[:, None], PAGE)
            return session.tensor(((page * heads + np.c_[:heads]) * PAGE + place).ravel())

        tensors = {}
        for part, count in columns.items():
            session, _, heads, size = self.forms[part]
            gathered = _ops.gather_rows(self.by_row(part), rows(session, heads, count))
            tensors[part] = gathered.reshape(len(real), heads, count, size)
        return tensors

    def _by_session(self) -> Iterator[tuple[Session, list[Part]]]:
        for session in dict.fromkeys(form.session for form in self.forms.values()):
            yield session, [part for part, form in self.forms.items() if form.session is session]


def _swapped(dense: Tensor) -> Tensor:
    first, heads, tokens, size = dense.shape
    strides = (math.prod(dense.shape[1:]), size, tokens * size, 1)
    return strided_view(dense, (first, tokens, heads, size), strides, 0)
