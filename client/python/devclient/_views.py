"""A tensor in other shapes and orders. A view shares its base's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.lib import stride_tricks

from . import _native
from ._arrays import QUANTIZED, Array, Shape
from ._errors import from_status
from ._matmul import Transposed

if TYPE_CHECKING:
    from ._tensor import Tensor


def as_shape(shape: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    if isinstance(shape, Iterable):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def axes_of(tensor: Tensor, axis: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    """Distinct dimensions of the tensor, counted from the front."""
    given = as_shape(axis)
    axes = tuple(each + tensor.ndim * (each < 0) for each in given)
    if len(set(axes) & set(range(tensor.ndim))) != len(axes):
        raise from_status(
            "invalid argument",
            f"{list(given)} must name dimensions of {list(tensor.shape)}, each once",
        )
    return axes


def outline(shape: Shape, strides: Shape) -> Array:
    """An array of bytes on which NumPy can work out a view. It must never be read."""
    return stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)


def as_strided(
    self: Tensor, shape: Iterable[int], strides: Iterable[int], offset: int = 0
) -> Tensor:
    """A view with any strides. They and the offset from this tensor's start are in elements."""
    lengths, steps, first = as_shape(shape), as_shape(strides), operator.index(offset)
    if len(lengths) != len(steps) or first < 0:
        raise from_status(
            "invalid argument",
            f"the shape is {list(lengths)}, the strides {list(steps)} and the offset {first}, "
            "but a view has a stride for each dimension, and an offset from 0",
        )
    first *= _native.layout_bytes(self.dtype, ())
    view = self._view(self._handle.tensor_view_strided(self.dtype, lengths, steps, first), lengths)
    view._strided = not outline(lengths, steps).flags.c_contiguous
    return view


def permute(self: Tensor, *dimensions: Any) -> Tensor:
    """A view whose dimensions are those of this tensor, in that order."""
    order = axes_of(self, dimensions[0] if len(dimensions) == 1 else dimensions)
    if len(order) != self.ndim:
        raise from_status(
            "invalid argument", f"{list(order)} must name each dimension of {list(self.shape)} once"
        )
    strides = self.strides
    return as_strided(self, [self.shape[i] for i in order], [strides[i] for i in order])


def transpose(self: Tensor, *axes: Any) -> Tensor | Transposed:
    """permute(), or with no axes a view with all the dimensions reversed."""
    if axes and axes[0] is not None:
        return permute(self, *axes)
    if len(self.shape) > 2:
        return permute(self, range(self.ndim)[::-1])
    return _swap_last_two(self, self.shape[::-1])


def matrix_transpose(self: Tensor) -> Tensor | Transposed:
    """A view with the last two dimensions swapped."""
    if self.ndim < 2:
        raise from_status(
            "wrong shape", f"mT takes two dimensions or more, and this is {list(self.shape)}"
        )
    return _swap_last_two(self, (*self.shape[:-2], self.shape[-1], self.shape[-2]))


def _swap_last_two(tensor: Tensor, shape: Shape) -> Tensor | Transposed:
    if tensor.dtype in QUANTIZED:
        return Transposed(tensor) if tensor.ndim > 1 else tensor[:]
    view = tensor._view(tensor._handle.tensor_transpose(), shape)
    view._strided = True
    return view


def swapaxes(self: Tensor, axis1: int, axis2: int) -> Tensor:
    order, (i,), (j,) = list(range(self.ndim)), axes_of(self, axis1), axes_of(self, axis2)
    order[i], order[j] = j, i
    return permute(self, order)


def squeeze(self: Tensor, axis: int | Iterable[int] | None = None) -> Tensor:
    ones = [i for i, length in enumerate(self.shape) if length == 1]
    axes = ones if axis is None else axes_of(self, axis)
    if not set(axes) <= set(ones):
        raise from_status("wrong shape", f"axis {axis} of {list(self.shape)} is not of length 1")
    return reshape(self, [length for i, length in enumerate(self.shape) if i not in axes])


def reshaped_view(tensor: Tensor, shape: Shape) -> Tensor | None:
    """None if no strides give that shape, which must have as many elements."""
    if not tensor._strided:
        return tensor._view(tensor._handle.tensor_view_shape(shape), shape)
    if tensor.size == 0 or tensor.size != math.prod(shape) or min(shape, default=1) < 1:
        return None
    # From the last dimension, each new one is cut from a run of evenly spaced elements.
    old = [each for each in zip(tensor.shape, tensor.strides, strict=True) if each[0] != 1]
    strides: list[int] = []
    run, step = 1, 1
    for length in reversed(shape):
        while run % length:
            outer, outer_step = old.pop()
            if run == 1:
                step = outer_step
            elif outer_step != run * step:
                return None
            run *= outer
        strides.append(step)
        run, step = run // length, step * length
    return as_strided(tensor, shape, strides[::-1])


def reshape(self: Tensor, *shape: Any, order: str = "C") -> Tensor:
    """Another shape, one of whose lengths may be -1. As in NumPy, it is a view if it can be."""
    if order != "C":
        self._refuse(f"the order {order!r}")
    lengths = as_shape(shape[0] if len(shape) == 1 else shape)
    if lengths.count(-1) == 1 and (known := -math.prod(lengths)) > 0:
        lengths = tuple(self.size // known if n == -1 else n for n in lengths)
    view = reshaped_view(self, lengths)
    return reshape(self.copy(), lengths) if view is None else view


def ravel(self: Tensor) -> Tensor:
    return reshape(self._dense(), self.size)


def flatten(self: Tensor) -> Tensor:
    return ravel(self.copy())
