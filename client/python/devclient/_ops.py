"""The ops. Each queues and returns its result: `out` if that is given, else a new tensor.

devclient.h states the shapes and types that each takes, and the library checks them at the call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._arrays import FLOATS, Array, Shape, address, tensor_data, tensor_dtype
from ._errors import from_status

if TYPE_CHECKING:
    from ._tensor import Tensor

Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu", "swiglu_clamped"]
Gate: TypeAlias = Literal["split", "interleaved"] | None

# Each in the order of its enum in devclient.h.
_ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "swiglu_clamped")
_GATES = (None, "split", "interleaved")
_ROUNDINGS = ("floor", "ceil")


def _number(choices: tuple[str | None, ...], choice: str | None) -> int:
    if choice not in choices:
        raise from_status("invalid argument", f"{choice!r} is not one of {choices}")
    return choices.index(choice)


def _new(like: Tensor, shape: Shape, dtype: DTypeLike | None, default: str) -> Tensor:
    return like.session._create(default if dtype is None else tensor_dtype(dtype), shape)


def _require_type(out: Tensor, dtype: DTypeLike) -> None:
    if tensor_dtype(dtype) != out.dtype:
        raise from_status(
            "wrong type", f"dtype is {tensor_dtype(dtype)}, but out is {out.dtype}: give only one"
        )


def _product(
    a: Tensor, b: Tensor, dtype: DTypeLike | None, flip_a: bool, flip_b: bool, batched: bool
) -> Tensor:
    """A tensor for a × b. Where they do not fit, it is left to the library to say why."""
    shape: Shape = ()
    if len(a.shape) >= 2 and len(b.shape) >= 2:
        batch = (a.shape[:-2] or b.shape[:-2]) if batched else ()
        shape = (*batch, a.shape[-1 if flip_a else -2], b.shape[-2 if flip_b else -1])
    natural = a.dtype if a.dtype in FLOATS else "int32" if a.dtype == b.dtype == "int8" else "f32"
    return _new(a, shape, dtype, natural)


def copy(x: Tensor, *, out: Tensor | None = None) -> Tensor:
    if out is None:
        out = x.session._create(x.dtype, x.shape)
    _native.copy(x.session._connection, x._handle, out._handle)
    return out


def fill(out: Tensor, value: float) -> Tensor:
    _native.fill(out.session._connection, out._handle, value)
    return out


def cast(x: Tensor, dtype: DTypeLike | None = None, *, out: Tensor | None = None) -> Tensor:
    """From one float type to another, by default f32."""
    if out is None:
        out = _new(x, x.shape, dtype, "f32")
    elif dtype is not None:
        _require_type(out, dtype)
    _native.cast(x.session._connection, x._handle, out._handle)
    return out


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """a × b + bias. A new result has a's float type; else int32 for two int8s; else f32."""
    if out is None:
        out = _product(a, b, dtype, transpose_a, transpose_b, True)
    elif dtype is not None:
        _require_type(out, dtype)
    added = None if bias is None else bias._handle
    _native.matmul(
        a.session._connection, a._handle, b._handle, out._handle, added, transpose_a, transpose_b
    )
    return out


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    counts: Tensor | Sequence[int] | Array,
    *,
    bias: Tensor | None = None,
    transpose_b: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Multiplies the next counts[g] rows of `a` by b[g]. The counts may be on either side."""
    if out is None:
        out = _product(a, b, dtype, False, transpose_b, False)
    elif dtype is not None:
        _require_type(out, dtype)
    operands = (a.session._connection, a._handle, b._handle)
    options = (None if bias is None else bias._handle, transpose_b)
    if isinstance(counts, type(a)):
        _native.grouped_matmul(*operands, counts._handle, out._handle, *options)
    else:
        host = tensor_data(np.asarray(counts), "int64").array
        _native.grouped_matmul_host(*operands, out._handle, address(host), host.size, *options)
    return out


def quantize(
    x: Tensor,
    dtype: str | None = None,
    *,
    scale_rounding: Literal["floor", "ceil"] = "floor",
    per_tensor: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """From a float type to a quantised one, by default mxfp8."""
    rounding = _number(_ROUNDINGS, scale_rounding)
    if out is None:
        out = _new(x, x.shape, dtype, "mxfp8")
    elif dtype is not None:
        _require_type(out, dtype)
    _native.quantize(x.session._connection, x._handle, out._handle, rounding, per_tensor)
    return out


def dequantize(x: Tensor, dtype: DTypeLike | None = None, *, out: Tensor | None = None) -> Tensor:
    """From a quantised type to a float one, by default f32."""
    if out is None:
        out = _new(x, x.shape, dtype, "f32")
    elif dtype is not None:
        _require_type(out, dtype)
    _native.dequantize(x.session._connection, x._handle, out._handle)
    return out


def activate(
    x: Tensor,
    function: Activation,
    *,
    gate: Gate = None,
    alpha: float = 0,
    limit: float = 0,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """f(x); or with a gate f(g)·v, where a row of `x` has the gates g and the values v.

    `alpha` and `limit` are for swiglu_clamped, and 0 gives gpt-oss's.
    """
    choices = _number(_ACTIVATIONS, function), _number(_GATES, gate)
    if out is None:
        shape = (*x.shape[:-1], x.shape[-1] // 2) if gate and x.shape else x.shape
        out = _new(x, shape, dtype, x.dtype)
    elif dtype is not None:
        _require_type(out, dtype)
    _native.activate(x.session._connection, x._handle, out._handle, *choices, alpha, limit)
    return out


def gather_rows(x: Tensor, indices: Tensor, *, out: Tensor | None = None) -> Tensor:
    """out[i] = x[indices[i]]."""
    if out is None:
        out = x.session._create(x.dtype, indices.shape[:1] + x.shape[1:])
    _native.gather_rows(x.session._connection, x._handle, indices._handle, out._handle)
    return out


def sum_rows(
    x: Tensor,
    indices: Tensor,
    weights: Tensor,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """out[t] = the sum over j of weights[t, j] · x[indices[t, j]]."""
    if out is None:
        out = _new(x, indices.shape[:1] + x.shape[1:], dtype, x.dtype)
    elif dtype is not None:
        _require_type(out, dtype)
    _native.sum_rows(
        x.session._connection, x._handle, indices._handle, weights._handle, out._handle
    )
    return out
