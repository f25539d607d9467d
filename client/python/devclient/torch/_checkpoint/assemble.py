"""Following a recipe on the device. What needs no new arrangement keeps the module's memory."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from ... import _ops
from ..._arrays import QUANTIZED, Shape
from ..._info import EntryInfo
from ..._module import Module
from ..._tensor import Tensor
from .recipe import Recipe

_PLACE_BYTES = 4


def _floats(recipe: Recipe, module: Module, dtype: str) -> Tensor:
    base = recipe.base
    if isinstance(base, EntryInfo):
        dense = module[base.name]
        dense = dense if dense.dtype == dtype else dense.astype(dtype)
    else:
        dense, at = module.session.zeros(base.shape, dtype), 0
        for part in base.parts:
            out = dense.as_strided(part.shape, dense.strides, at)
            _ops.copy(_floats(part, module, dtype), out=out)
            at += part.shape[base.dimension] * dense.strides[base.dimension]
    return dense.as_strided(recipe.shape, recipe.strides, recipe.offset)


def _table(module: Module, entries: list[EntryInfo]) -> Tensor:
    """All the rows of entries that have one type and one width."""
    first, names = entries[0], [entry.name for entry in entries]
    width = first.shape[-1]
    if len(entries) == 1:
        return module[first.name].reshape(-1, width)
    if all(entry.shape == first.shape for entry in entries):
        return module.stack(names).reshape(-1, width)
    starts = [0, *itertools.accumulate(math.prod(entry.shape[:-1]) for entry in entries)]
    table = module.session.zeros((starts[-1], width), first.dtype)
    for name, (start, end) in zip(names, itertools.pairwise(starts), strict=True):
        _ops.copy(module[name].reshape(-1, width), out=table[start:end])
    return table


def byte_view(dense: Tensor) -> Tensor:
    view = dense._handle.tensor_view_strided("uint8", (dense.nbytes,), (1,), 0)
    return Tensor(dense.session, view, "uint8", (dense.nbytes,))


def _ordered(module: Module, entries: list[EntryInfo], shape: Shape) -> Tensor | None:
    """Entries in turn, as GPTQ's. None unless those of each matrix order their columns alike."""
    height, width = shape[-2:]
    first = next(entry for entry in entries if QUANTIZED[entry.dtype].ordered)
    if any(entry.shape != first.shape for entry in entries) or len(first.shape) != 2:
        return None
    rows, size = first.shape[0], width * _PLACE_BYTES
    if height % rows:
        return None
    if height == rows and all(entry.dtype == first.dtype for entry in entries):
        return module.stack(entry.name for entry in entries).reshape(shape)

    tensors = [module[entry.name] for entry in entries]
    reads = [
        byte_view(t.scales)[-size:].start_read() if t.dtype == first.dtype else None
        for t in tensors
    ]
    natural = np.arange(width, dtype="<u4").view(np.uint8)
    places = np.stack([read.result() if read else natural for read in reads])
    places = places.reshape(-1, height // rows, size)
    if (places != places[:, :1]).any():
        return None

    out = module.session.zeros(shape, first.dtype)
    elements, scales = (
        out.elements.reshape(len(tensors), rows, -1),
        out.scales.reshape(len(places), -1),
    )
    each = (scales.shape[1] - size) // places.shape[1]
    for number, tensor in enumerate(tensors):
        matrix, part = divmod(number, places.shape[1])
        _ops.copy(tensor.elements, out=elements[number])
        _ops.copy(
            byte_view(tensor.scales)[:each], out=scales[matrix][part * each : (part + 1) * each]
        )
    scales[:, -size:].write(places[:, 0])
    return out


def _picked(module: Module, names: list[str], numbers: NDArray[np.int64]) -> Tensor | None:
    """Those rows of the entries, in the entries' own type. None if no one type can hold them."""
    entries = [module.entries[name] for name in names]
    shape, flat = (*numbers.shape, entries[0].shape[-1]), numbers.ravel()
    in_order = bool((np.diff(flat) == 1).all())
    kinds = [QUANTIZED.get(entry.dtype) for entry in entries]
    if any(kind and kind.ordered for kind in kinds):
        alike = len({kind and kind._replace(ordered=True) for kind in kinds}) == 1
        whole = in_order and flat.size == sum(math.prod(entry.shape[:-1]) for entry in entries)
        return _ordered(module, entries, shape) if alike and whole and len(shape) <= 3 else None
    if len({entry.dtype for entry in entries}) > 1:
        return None
    table = _table(module, entries)
    picked = table[flat[0] : flat[-1] + 1] if in_order else _ops.gather_rows(table, flat)
    return picked.reshape(shape)


def assemble(recipe: Recipe, module: Module, dtype: str) -> tuple[Tensor, bool]:
    """A dense tensor, and whether it is the recipe's transpose.

    It has the entries' type if their rows stay whole, and else the float type `dtype`.
    """
    if recipe.entry:
        return module[recipe.entry.name], False
    if len(recipe.shape) > 1 and (entry := recipe.mT.entry):
        return module[entry.name], True
    rows = recipe.rows()
    if rows and (picked := _picked(module, recipe.names, rows.numbers)) is not None:
        return picked, rows.transposed
    return _floats(recipe, module, dtype)._dense(), False
