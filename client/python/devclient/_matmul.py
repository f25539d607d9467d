"""`@` on tensors, as NumPy's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from numpy.typing import DTypeLike

from . import _ops
from ._arrays import FLOATS, QUANTIZED, Array, ArrayLike
from ._errors import InvalidError
from ._operands import is_tensor, operand

if TYPE_CHECKING:
    from ._tensor import Tensor


class Transposed(ArrayLike):
    """T and mT of a quantised tensor, which has no strides. Of the ops only `@` takes it."""

    __slots__ = ("_base",)

    def __init__(self, base: Tensor) -> None:
        self._base = base

    def __matmul__(self, other: object) -> Tensor:
        return multiply(self, other)

    def __imatmul__(self, other: object) -> NoReturn:
        self._refuse("@=")

    def __bool__(self) -> bool:
        return bool(self._base)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self._base.__array__(dtype, copy).swapaxes(-1, -2)


def _promoted(a: Any, b: Any) -> tuple[Tensor, Tensor]:
    """Uploads a factor from the host. A float times another plain type is computed in f32."""
    session = (a if is_tensor(a) else b).session
    a, b = (each if is_tensor(each) else session.tensor(each) for each in (a, b))
    dtypes = {a.dtype, b.dtype}
    is_mixed = len(dtypes) == 2 and dtypes & {*FLOATS} and not dtypes & QUANTIZED.keys()
    if is_mixed and b.dtype != "int8":  # the op takes those as they are
        return operand(a, "f32", session), operand(b, "f32", session)
    return a, b


def multiply(left: Any, right: Any) -> Tensor:
    """A vector is a row on the left and a column on the right."""
    if type(left) is type(right) is not Transposed and len(left.shape) > 1 < len(right.shape):
        try:
            return _ops.matmul(left, right)
        except InvalidError:
            pass  # Its types or strides may be mended below. Any other refusal comes again.
    a, transpose_a = (left._base, True) if isinstance(left, Transposed) else (left, False)
    b, transpose_b = (right._base, True) if isinstance(right, Transposed) else (right, False)
    a, b = _promoted(a, b)
    row, column = a.ndim == 1, b.ndim == 1
    out = _ops.matmul(
        a._dense().reshape(1, *a.shape) if row else _matrices(a),
        b._dense().reshape(1, *b.shape) if column else _matrices(b),
        transpose_a=transpose_a,
        transpose_b=transpose_b or column,
    )
    *batch, m, n = out.shape
    return out.reshape(batch + [m] * (not row) + [n] * (not column)) if row or column else out


def _matrices(factor: Tensor) -> Tensor:
    """The op takes a stride of 1 in one of the last two dimensions."""
    return factor._dense() if factor._strided and 1 not in factor.strides[-2:] else factor
