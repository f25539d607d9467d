"""How a tensor's values are made of a checkpoint's entries: by views of them, and by joins."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from torch.utils._python_dispatch import TorchDispatchMode

from ..._arrays import Shape
from ..._info import EntryInfo

aten = torch.ops.aten


class Join(NamedTuple):
    """A concatenation. With one part, it is a dense copy."""

    parts: tuple[Recipe, ...]
    dimension: int
    shape: Shape


class Rows(NamedTuple):
    """A recipe that keeps rows whole, as it must to keep a quantised entry's scales."""

    numbers: NDArray[np.int64]  # among the rows of all its entries, one after another
    transposed: bool  # they make the recipe's transpose


class Recipe(NamedTuple):
    """A strided view of an entry or of a join."""

    base: EntryInfo | Join
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def of(base: EntryInfo | Join) -> Recipe:
        shape = base.shape
        return Recipe(base, shape, tuple(math.prod(shape[i + 1 :]) for i in range(len(shape))))

    @property
    def is_whole(self) -> bool:
        return self[1:] == Recipe.of(self.base)[1:]

    @property
    def entry(self) -> EntryInfo | None:
        """The entry that has these very values, if there is one."""
        return self.base if isinstance(self.base, EntryInfo) and self.is_whole else None

    @property
    def entries(self) -> list[EntryInfo]:
        """All that it reads, once each, in the order that its rows come if they stay in order."""
        if isinstance(self.base, EntryInfo):
            return [self.base]
        lists = [part.entries for part in self.base.parts]
        interleaved = self.base.dimension > 0 and len(set(map(len, lists))) == 1
        groups = zip(*lists, strict=True) if interleaved else lists
        return list({entry.name: entry for group in groups for entry in group}.values())

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.entries]

    @property
    def mT(self) -> Recipe:
        shape, strides = ((*n[:-2], n[-1], n[-2]) for n in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def rows(self) -> Rows | None:
        entries = self.entries
        if len(self.shape) < 2 or not all(entry.shape and entry.bytes for entry in entries):
            return None
        starts = np.cumsum([0, *(math.prod(entry.shape[:-1]) for entry in entries)])
        first = dict(zip((entry.name for entry in entries), starts.tolist(), strict=False))
        for transposed, recipe in enumerate((self, self.mT)):
            if (numbers := recipe._numbers(first)) is not None:
                return Rows(numbers, bool(transposed))
        return None

    def _numbers(self, first: Mapping[str, int]) -> NDArray[np.int64] | None:
        """`first` has the number of each entry's first row."""
        base, width = self.base, self.shape[-1]
        steps = [step * (n > 1) for n, step in zip(self.shape, self.strides, strict=True)]
        if not width or width != base.shape[-1] or steps.pop() > 1:
            return None
        if any(n % width for n in (*steps, self.offset)):
            return None
        if isinstance(base, EntryInfo):
            numbers = first[base.name] + np.arange(math.prod(base.shape[:-1]), dtype=np.int64)
        else:
            parts = [found for part in base.parts if (found := part._numbers(first)) is not None]
            if len(parts) < len(base.parts) or base.dimension == len(base.shape) - 1:
                return None
            numbers = np.concatenate(parts, base.dimension).ravel()
        strides = [step // width * numbers.itemsize for step in steps]
        return as_strided(numbers[self.offset // width :], self.shape[:-1], strides)


class Recorder(TorchDispatchMode):
    """Follows code that rearranges entries, by running it on meta tensors."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._bases: dict[torch.UntypedStorage, EntryInfo | Join] = {}

    def tensor(self, base: EntryInfo | Join) -> torch.Tensor:
        """Call it outside the `with`."""
        tensor = torch.empty(base.shape, dtype=torch.float32, device="meta")
        self._bases[tensor.untyped_storage()] = base
        return tensor

    def _view(self, tensor: torch.Tensor) -> Recipe:
        base = self._bases[tensor.untyped_storage()]
        return Recipe(base, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    def recipe(self, tensor: torch.Tensor) -> Recipe:
        """Without the copies that only made it dense."""
        recipe = self._view(tensor)
        while isinstance(recipe.base, Join) and len(recipe.base.parts) == 1 and recipe.is_whole:
            recipe = recipe.base.parts[0]
        return recipe

    def _joined(self, parts: list[torch.Tensor], dimension: int, out: torch.Tensor) -> torch.Tensor:
        views = tuple(map(self._view, parts))
        return self.tensor(Join(views, dimension % max(out.dim(), 1), tuple(out.shape)))

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        op: Any = func
        out = func(*args, **kwargs or {})
        if op.is_view or op is aten._unsafe_view.default:
            return out
        if op in (aten.clone.default, aten._to_copy.default):
            return self._joined([args[0]], 0, out)
        if op not in (aten.cat.default, aten.stack.default):
            raise NotImplementedError(f"it takes {op}, which does more than rearrange them")
        parts, dimension = args[0], args[1] if len(args) > 1 else 0
        if op is aten.stack.default:
            parts = [part.unsqueeze(dimension) for part in parts]
        return self._joined(parts, dimension, out)
