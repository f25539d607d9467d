"""Lends the contents of one of transformers' caches to pages, for the length of an answer."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from ..._arrays import Array
from ..._session import Session
from ..._tensor import Tensor
from .._graph.dtypes import TORCH_TYPES
from .._trace.lazy import Lazy, Spec, Storage
from .._trace.uploads import Upload
from .._weights.weight import untraced
from .pages import KINDS, Form, Pages, Part

empty_layer: Callable[[], Any] = DynamicLayer


def is_plain(cache: DynamicCache) -> bool:
    kinds = (DynamicLayer, DynamicSlidingWindowLayer)
    is_patched = any("update" in vars(each) for each in (cache, *cache.layers))
    return not (cache.offloading or is_patched) and all(type(x) in kinds for x in cache.layers)


def window_of(layer: Any) -> int:
    return int(layer.sliding_window) if layer.is_sliding else 0


def _kept(layer: Any, columns: int) -> int:
    """A sliding layer keeps what the next token will see, unless it may have to be cropped."""
    window = 0 if getattr(layer, "record_past", False) else window_of(layer)
    return min(columns, window - 1) if window > 1 else columns


def on_device(tensor: torch.Tensor, session: Session) -> Tensor:
    """Dense. What a call has left on that device does not pass through the host."""
    if type(tensor) is Lazy:
        resident, (_, shape, strides, offset) = tensor.memory.resident, tensor.spec
        if resident is not None and resident.session is session:
            return resident.as_strided(shape, strides, offset)._dense()
        tensor = tensor.on_host()
    return untraced(Upload)(tensor)(session)


def as_torch(tensor: Tensor) -> Lazy:
    """It stays on the device until its values are read, and must never change."""
    spec = Spec.of(torch.empty(tensor.shape, dtype=TORCH_TYPES[tensor.dtype], device="meta"))
    memory = Storage(tensor.session, spec.size)
    memory.resident = tensor
    return Lazy.over(memory, spec, False)


def fits(cache: DynamicCache, forms: Mapping[Part, Form], batch: int, windows: set[int]) -> bool:
    """Whether it is empty, or else has what the model would have put there."""
    if not is_plain(cache) or not set(map(window_of, cache.layers)) <= windows | {0}:
        return False
    if not cache.get_seq_length():
        return True
    for (number, kind), form in forms.items():
        tensor = getattr(cache.layers[number], kind) if number < len(cache.layers) else None
        if tensor is None or cache.get_seq_length(number) != cache.get_seq_length():
            return False
        found = (tensor.dtype, *tensor.shape[:2], *tensor.shape[3:])
        if found != (TORCH_TYPES[form.dtype], batch, form.heads, form.size):
            return False
    return True


class _Lent(DynamicLayer):  # type: ignore[no-untyped-call]
    """Stands for a layer. It serves a decoding loop, and leaves all else to the layer itself."""

    _loan: Loan
    _number: int

    def __init__(self, loan: Loan, number: int) -> None:
        vars(self).update(_loan=loan, _number=number)

    def __getattribute__(self, name: str) -> Any:
        if name in ("_loan", "_number", "__class__", "__dict__"):
            return super().__getattribute__(name)
        layer = self._loan.layers[self._number]
        if self._loan.is_over or isinstance(getattr(type(layer), name, None), bool):
            return getattr(layer, name)
        if name in ("get_seq_length", "reorder_cache"):
            return super().__getattribute__(name)
        return getattr(self._loan.recall(self._number), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._loan.recall(self._number), name, value)

    def get_seq_length(self) -> int:
        return self._loan.columns

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        if self._number == 0:  # one page table serves every layer
            self._loan.reorder(beam_idx.numpy())


class Loan:
    """The cache counts `columns`, with the padding, whereas the pages hold only real tokens."""

    def __init__(
        self, cache: DynamicCache, mask: Array, pages: Pages, reorder: Callable[[Array], None]
    ) -> None:
        """Any columns after the mask's will be real."""
        self.is_over, self._thread = False, threading.get_ident()
        self._cache, self._mask, self._pages, self.reorder = cache, mask, pages, reorder
        self._before = cache.layers
        self._columns = past = cache.get_seq_length()
        missing = max(part.layer for part in pages.forms) + 1 - len(self._before)
        self.layers: list[Any] = [*self._before, *(empty_layer() for _ in range(missing))]
        if past:
            tensors = {
                part: on_device(getattr(self.layers[part.layer], part.kind), form.session)
                for part, form in pages.forms.items()
            }
            pages.store(tensors, self.real())
        self._cache.layers = [_Lent(self, number) for number in range(len(self.layers))]

    @property
    def columns(self) -> int:
        return int(self._columns + self._pages.steps)

    def extend(self, columns: int) -> None:
        self._columns += columns

    def real(self, more: int = 0) -> Array:
        real = np.ones((len(self._mask), self.columns + more), bool)
        real[:, : self._mask.shape[1]] = self._mask[:, : real.shape[1]]
        return real

    def filled(self, numbers: Sequence[int]) -> list[Any]:
        """Copies of those layers, with what they would hold by now."""
        layers = {number: copy.copy(self.layers[number]) for number in numbers}
        parts = [Part(number, kind) for number in numbers for kind in KINDS]
        kept = {p: _kept(layers[p.layer], self.columns) for p in parts if p in self._pages.forms}
        for (number, kind), tensor in self._pages.load(kept, self.real()).items():
            layer, values = layers[number], as_torch(tensor)
            setattr(layer, kind, values)
            layer.dtype, layer.device, layer.is_initialized = values.dtype, values.device, True
            if layer.is_sliding:
                layer.cumulative_length = self.columns
        return list(layers.values())

    def recall(self, number: int) -> Any:
        """That layer, for a callback to read or change. Another thread gets a copy."""
        if not self.is_over and threading.get_ident() != self._thread:
            return self.filled([number])[0]
        self.repay()
        return self.layers[number]

    def repay(self) -> None:
        if self.is_over:
            return
        filled = self.filled(range(len(self.layers)))
        for layer, new in zip(self.layers, filled, strict=True):
            vars(layer).update(vars(new))
        self._before[:] = self.layers
        self.cancel()

    def cancel(self) -> None:
        """The cache is as it was."""
        if not self.is_over:
            self._cache.layers, self.is_over = self._before, True
