"""t[key] and t[key] = value, as in NumPy: slices are views, and arrays gather or scatter."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _ops
from ._arrays import INTEGERS, QUANTIZED, Shape
from ._errors import from_status
from ._operands import assign, broadcast_shape, is_tensor, operand, plain
from ._views import outline, reshaped_view

if TYPE_CHECKING:
    from ._tensor import Tensor


def _is_array(part: object) -> bool:
    return isinstance(part, np.ndarray) or is_tensor(part)


def _is_mask(part: Any) -> bool:
    return _is_array(part) and part.dtype == "bool"


def _part(given: Any) -> Any:
    """None, `...`, a slice, an int, or an array or a tensor of integers or of bools."""
    if given is None or given is ... or type(given) in (int, slice):
        return given
    part: Any
    if is_tensor(given):
        part, is_index = given, given.dtype in INTEGERS
    else:
        part = np.asarray(given)
        if not part.size and not isinstance(given, np.ndarray):
            part = part.astype(np.int64)
        is_index = part.dtype.kind in "iu"
    if not (is_index or (_is_mask(part) and part.ndim)):
        raise IndexError(
            f"an index is an integer, a slice, or an array of integers or bools, not {given!r}"
        )
    return part if _is_array(given) or part.ndim else operator.index(given)


def _parts(key: object) -> list[Any]:
    return [_part(each) for each in (key if isinstance(key, tuple) else (key,))]


def _view(tensor: Tensor, parts: list[Any]) -> Tensor:
    if len(parts) == 1 and tensor.shape and not tensor._strided:
        if isinstance(parts[0], int):
            first = range(len(tensor))[parts[0]]
            return _view(tensor, [slice(first, first + 1)]).reshape(tensor.shape[1:])
        if isinstance(parts[0], slice) and (rows := range(len(tensor))[parts[0]]).step == 1:
            handle = tensor._handle.tensor_view_rows(rows.start, len(rows))
            return tensor._view(handle, (len(rows), *tensor.shape[1:]))
    if tensor.dtype in QUANTIZED:
        raise from_status(
            "invalid argument",
            f"a view of {tensor.dtype} is an entry or a run of the first dimension: "
            "use gather_rows(), or slice its `elements` and `scales`",
        )
    if any(isinstance(p, slice) and (p.step or 1) < 0 for p in parts):
        raise from_status(
            "invalid argument",
            "a view cannot go backward: an index such as np.arange(n)[::-1] gives a copy that does",
        )
    whole = outline(tensor.shape, tensor.strides)
    part = whole[tuple(parts) if ... in parts else (*parts, ...)]
    first = part.ctypes.data - whole.ctypes.data if part.size else 0
    return tensor.as_strided(part.shape, part.strides, first)


def _positions(index: Any, length: int, beside: Tensor) -> Tensor:
    """An index as int64 from 0. One that is already on the device is checked there."""
    if is_tensor(index):
        wide = operand(index, "int64", beside.session)
        return _ops.select(wide < 0, wide + length, wide)
    array = np.asarray(index)
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not -length <= extreme < length:
            raise IndexError(f"index {extreme} is out of range for a dimension of {length}")
    return beside.session.tensor(array.astype(np.int64) % max(length, 1))


def _picks(part: Any, lengths: Shape, beside: Tensor) -> list[Tensor]:
    """The positions in each of the dimensions that an integer, an array or a mask indexes."""
    indices = [part]
    if _is_mask(part):
        if part.shape != lengths:
            raise IndexError(f"the mask is {list(part.shape)}, but it indexes {list(lengths)}")
        if is_tensor(part):
            beside.session._require_running("counting what a mask picks")
        indices = list(np.nonzero(np.asarray(part)))
    return [_positions(*each, beside) for each in zip(indices, lengths, strict=True)]


class _Selection(NamedTuple):
    """What a key with arrays picks: from a view [*indexed, *rest], a result [*picked, *rest]."""

    view: Tensor
    rows_shape: Shape  # of the view with the indexed dimensions as one
    indices: Tensor  # of those rows, [prod(picked), 1, ...]
    picked: Shape
    place: int  # how many of the rest come before the picked dimensions in NumPy's result

    @property
    def order(self) -> list[int]:
        """The dimensions of [*picked, *rest] in NumPy's order."""
        count = len(self.picked)
        rest = range(count, count + len(self.rows_shape) - 1)
        return [*rest[: self.place], *range(count), *rest[self.place :]]


def _row_numbers(picks: list[Tensor], lengths: list[int]) -> Any:
    if len(picks) == 1:
        return picks[0]
    rows: Any = 0
    for pick, length in zip(picks, lengths, strict=True):
        # The gather fails for a position outside its dimension, which could pass for another row.
        checked = _ops.gather(pick.session.arange(length), pick.ravel(), 0)
        rows = rows * length + checked.reshape(pick.shape)
    return rows


def _select(tensor: Tensor, parts: list[Any]) -> _Selection:
    widths = [p.ndim if _is_mask(p) else int(p is not ...) for p in parts]
    spare = tensor.ndim - sum(w for w, p in zip(widths, parts, strict=True) if p is not None)
    slices: list[Any] = []
    indexed: dict[int, range] = {}  # by the place in the key: its dimensions of the view
    at = 0
    for place, (part, width) in enumerate(zip(parts, widths, strict=True)):
        if isinstance(part, int) or _is_array(part):
            indexed[place] = range(at, at + width)
        slices += [slice(None)] * width if place in indexed else [part]
        at += spare if part is ... else width
    view = _view(tensor, slices)
    picks = [
        pick
        for place, span in indexed.items()
        for pick in _picks(parts[place], view.shape[span.start : span.stop], view)
    ]
    front = [axis for span in indexed.values() for axis in span]
    view = view.permute(*front, *(axis for axis in range(view.ndim) if axis not in front))
    lengths, rest = list(view.shape[: len(front)]), view.shape[len(front) :]
    picked = broadcast_shape([pick.shape for pick in picks])
    indices = _row_numbers(picks, lengths).ravel().reshape(math.prod(picked), *[1] * len(rest))
    are_adjacent = max(indexed) - min(indexed) < len(indexed)
    return _Selection(view, (math.prod(lengths), *rest), indices, picked, front[0] * are_adjacent)


def getitem(self: Tensor, key: Any) -> Tensor:
    """A view by integers, slices that go forward, None and `...`. With arrays or masks, a copy."""
    parts = _parts(key)
    if not any(map(_is_array, parts)):
        return _view(self, parts)
    chosen = _select(plain(self), parts)
    rows = _ops.gather(chosen.view.reshape(chosen.rows_shape), chosen.indices, 0)
    return rows.reshape(*chosen.picked, *rows.shape[1:]).permute(chosen.order)


def setitem(self: Tensor, key: Any, value: object) -> None:
    parts = _parts(key)
    if not any(map(_is_array, parts)):
        return assign(_view(self, parts), value)
    values, mask = operand(value, self.dtype, self.session), parts[0]
    is_fill = len(parts) == 1 and _is_mask(mask) and not values.shape
    if is_fill and mask.shape == self.shape[: mask.ndim]:  # which needs no count, and so no wait
        where = operand(mask, "bool", self.session)[(..., *[None] * (self.ndim - mask.ndim))]
        return assign(self, _ops.select(where, values, self))
    chosen = _select(self, parts)
    rest = chosen.rows_shape[1:]
    staged = self.session.zeros((*chosen.picked, *rest), self.dtype)
    assign(staged.permute(chosen.order), values)
    in_place = reshaped_view(chosen.view, chosen.rows_shape)
    rows = chosen.view.reshape(chosen.rows_shape) if in_place is None else in_place
    _ops.scatter(rows, chosen.indices, staged.reshape(len(chosen.indices), *rest), 0, out=rows)
    if in_place is None:
        assign(chosen.view, rows.reshape(chosen.view.shape))
