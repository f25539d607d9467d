"""Tensor's reductions, with NumPy's arguments and types, as calls of the reduce op."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

from numpy.typing import DTypeLike

from . import _ops
from ._arrays import FLOATS
from ._operands import deliver, nearest_dtype, operand, plain
from ._views import axes_of

if TYPE_CHECKING:
    from ._tensor import Tensor

Axes: TypeAlias = SupportsIndex | Iterable[SupportsIndex] | None
_Rows: TypeAlias = Callable[["Tensor"], "Tensor"]  # from [..., N] to [..., 1]


def _reduce(x: Tensor, rows: _Rows | str, axis: Axes, out: Tensor | None, keepdims: bool) -> Tensor:
    """Makes the axes one last dimension, so that the result is rounded once."""
    axes = range(x.ndim) if axis is None else sorted(axes_of(x, axis))
    others = [i for i in range(x.ndim) if i not in axes]
    shape = [x.shape[i] for i in others]
    merged = plain(x).permute(*others, *axes).reshape(*shape, math.prod(x.shape[i] for i in axes))
    result = _ops.reduce(merged, rows, -1) if isinstance(rows, str) else rows(merged)
    if keepdims:
        shape = [1 if i in axes else length for i, length in enumerate(x.shape)]
    return deliver(result.reshape(shape), out)


def _as(x: Tensor, dtype: DTypeLike | None, for_integers: str) -> Tensor:
    x = plain(x)
    usual = x.dtype if x.dtype in FLOATS else for_integers
    return operand(x, usual if dtype is None else nearest_dtype(dtype), x.session)


def _add(x: Tensor, function: str, dimension: int, dtype: DTypeLike | None) -> Tensor:
    """The op widens integers itself, so they are cast only if a type is asked for."""
    if dtype is None:
        return _ops.reduce(x, function, dimension)
    x = _as(x, dtype, "int64")
    return operand(_ops.reduce(x, function, dimension), x.dtype, x.session)


def sum(
    self: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    return _reduce(self, lambda rows: _add(rows, "sum", -1, dtype), axis, out, keepdims)


def cumsum(
    self: Tensor,
    axis: SupportsIndex | None = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    x = plain(self).ravel() if axis is None else plain(self)
    (dimension,) = axes_of(x, 0 if axis is None else axis)
    return deliver(_add(x, "cumsum", dimension, dtype), out)


def _multiply_halves(rows: Tensor) -> Tensor:
    """The reduce op has no product."""
    wide = rows.astype("f32" if rows.dtype in FLOATS else rows.dtype)
    length = rows.shape[-1]
    if not length:
        return _ops.fill(rows.session.zeros((*rows.shape[:-1], 1), rows.dtype), 1)
    while half := length // 2:
        front, back = wide[..., :half], wide[..., length - half : length]
        front *= back
        length -= half
    return wide[..., :1].astype(rows.dtype)


def prod(
    self: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    return _reduce(_as(self, dtype, "int64"), _multiply_halves, axis, out, keepdims)


def mean(
    self: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    keepdims: bool = False,
) -> Tensor:
    return _reduce(_as(self, dtype, "f32"), "mean", axis, out, keepdims)


def _spread(power: float) -> Callable[..., Tensor]:
    def method(
        self: Tensor,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: Tensor | None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        def of_rows(rows: Tensor) -> Tensor:
            wide = operand(rows, "f32", rows.session)
            errors = wide - wide.mean(-1, keepdims=True)
            errors *= errors
            variance = errors.sum(-1, keepdims=True) / builtins.max(rows.shape[-1] - ddof, 0)
            return operand(variance**power, rows.dtype, rows.session)

        return _reduce(_as(self, dtype, "f32"), of_rows, axis, out, keepdims)

    return method


def _selection(rows: _Rows | str) -> Callable[..., Tensor]:
    def method(
        self: Tensor, axis: Axes = None, out: Tensor | None = None, keepdims: bool = False
    ) -> Tensor:
        return _reduce(self, rows, axis, out, keepdims)

    return method


def _count(rows: Tensor) -> Any:
    return _ops.reduce(operand(rows, "bool", rows.session), "sum", -1)


var, std = _spread(1), _spread(0.5)
max, min, argmax, argmin = map(_selection, ("max", "min", "argmax", "argmin"))
any = _selection(lambda rows: _count(rows) > 0)
all = _selection(lambda rows: _count(rows) == rows.shape[-1])
