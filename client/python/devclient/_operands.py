"""Numbers, arrays and tensors as the operands and the outputs of Tensor's NumPy-like calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from . import _arrays, _ops
from ._arrays import QUANTIZED, Shape
from ._errors import InvalidError, from_status

if TYPE_CHECKING:
    from ._session import Session
    from ._tensor import Tensor

_NEAREST = {
    "float64": "f32",
    "int16": "int32",
    "uint16": "int32",
    "uint32": "int64",
    "uint64": "int64",
}


def is_tensor(value: object) -> TypeGuard[Tensor]:
    return hasattr(value, "_strided")


def nearest_dtype(dtype: DTypeLike) -> str:
    """devd's name for the type, or for the one that stands in where devd lacks it."""
    if not isinstance(dtype, str) or dtype in _NEAREST:
        dtype = _NEAREST.get(np.dtype(dtype).name, dtype)
    return _arrays.tensor_dtype(dtype)


def numpy_dtype(name: str) -> np.dtype[Any]:
    """A type that NumPy promotes as it would that one, since it may know no bf16."""
    return _arrays.host_dtype("f32" if name in QUANTIZED else "f16" if name == "bf16" else name)


def plain(tensor: Tensor) -> Tensor:
    """Its values, which for a quantised tensor are f32."""
    return tensor.astype("f32") if tensor.dtype in QUANTIZED else tensor


def operand(value: object, dtype: str, session: Session) -> Tensor:
    """`value` as a tensor of `dtype`, cast as by NumPy. A graph keeps what is uploaded for it."""
    if is_tensor(value):
        tensor = plain(value)
    elif dtype in _arrays.INTEGERS or dtype in ("bool", "f16"):
        host = _arrays.host_dtype(dtype)
        if isinstance(value, int) and dtype in _arrays.INTEGERS:
            limits = np.iinfo(host)
            if not limits.min <= value <= limits.max:
                raise OverflowError(f"{dtype} cannot hold {value}")
        tensor = session.tensor(np.asarray(value, host))
    else:
        tensor = session.tensor(float(value) if isinstance(value, int) else value, "f32")
    return tensor if tensor.dtype == dtype else tensor.astype(dtype)


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise from_status("wrong shape", str(error)) from None


def assign(target: Tensor, value: object) -> None:
    """target[...] = value, which is cast and broadcast, and may share the target's memory."""
    source = operand(value, target.dtype, target.session)
    while source.ndim > target.ndim and len(source) == 1:
        source = source[0]
    broadcast = source.shape != target.shape
    try:
        _ops.copy(source, out=target, broadcast=broadcast)
    except InvalidError:  # Only the library knows what overlaps. Any other refusal comes again.
        _ops.copy(_ops.copy(source), out=target, broadcast=broadcast)


def deliver(result: Tensor, out: object) -> Tensor:
    """The result, in `out` if there is one, under NumPy's rule of casts within a kind."""
    if out is None:
        return result
    if not is_tensor(out):
        raise TypeError(
            f"the result is on the device, so it cannot go in place into {type(out).__name__}: "
            "numpy() fetches a tensor's values"
        )
    if not np.can_cast(numpy_dtype(result.dtype), numpy_dtype(out.dtype), "same_kind"):
        raise TypeError(f"the result is {result.dtype}, which cannot go in place into {out.dtype}")
    if broadcast_shape((result.shape, out.shape)) != out.shape:
        raise from_status(
            "wrong shape", f"the result is {list(result.shape)}, and its place {list(out.shape)}"
        )
    assign(out, result)
    return out
