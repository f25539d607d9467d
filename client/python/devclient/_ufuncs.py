"""NumPy's ufuncs on tensors, and so Python's operators, as calls of the unary and binary ops."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _matmul, _ops
from ._arrays import FLOATS, INTEGERS
from ._errors import InvalidError, from_status
from ._operands import deliver, is_tensor, nearest_dtype, numpy_dtype, operand

if TYPE_CHECKING:
    from ._tensor import Tensor

_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor", "logical_not": "not"}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "round"}

# The ufuncs that are one function of one op.
_FUNCTIONS = {
    **_COMPARISONS,
    **_LOGICAL,
    **_ROUNDINGS,
    **{name: name for name in ("reciprocal", "sqrt", "exp", "log", "sin", "cos", "tanh")},
    "negative": "neg",
    "absolute": "abs",
    "fabs": "abs",
    "invert": "not",
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "floor_divide": "floor_div",
    "remainder": "remainder",
    "power": "pow",
    "minimum": "min",
    "maximum": "max",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
}


def _sign(x: Tensor) -> Tensor:
    """The op's sign of NaN is 0."""
    return _ops.select(x != x, x, _ops.unary(x, "sign"))


def _right_shift(x: Tensor, count: Tensor) -> Any:
    """Divides twice, since the type cannot hold 2 to the power of its whole width."""
    width = operand(np.iinfo(x.dtype).bits, x.dtype, x.session)
    count = _ops.select(count < 0, width, _ops.binary(count, width, "min"))
    half = count // 2
    return x // 2**half // 2 ** (count - half)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": _ops.copy,
    "square": lambda x: x * x,
    "sign": _sign,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "left_shift": lambda x, count: x * 2**count,
    "right_shift": _right_shift,
    "divmod": lambda a, b: (a // b, a % b),
}


def _is_number(value: object) -> bool:
    """Python's own numbers take the other operand's type, if it is of their kind."""
    return type(value) in (int, float)


def _loop_dtype(ufunc: np.ufunc, inputs: list[Any]) -> str:
    """The type that NumPy computes it in, as nearly as devd has it."""
    if ufunc.__name__ in _LOGICAL:
        return "bool"
    names = [each.dtype for each in inputs if is_tensor(each)]
    names += [nearest_dtype(each.dtype) for each in inputs if isinstance(each, np.ndarray)]
    dtypes = [numpy_dtype(name) for name in names]
    for number in filter(_is_number, inputs):  # NumPy 1 would go by its value
        fits = dtypes and dtypes[0].kind in ("iuf" if isinstance(number, int) else "f")
        dtypes.append(dtypes[0] if fits else np.dtype(type(number)))
    loop = nearest_dtype(ufunc.resolve_dtypes((*dtypes, *[None] * ufunc.nout))[0])
    if loop == "f16" and "bf16" in names:
        return "f32" if "f16" in names else "bf16"
    return loop


def _compare_integers(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """Compares a tensor of integers with a number that its type cannot hold, exactly.

    Returns None for other operands. NumPy would go by f64, where f32 has too few digits.
    """
    tensor, number = (a, b) if is_tensor(a) else (b, a)
    if tensor.dtype not in INTEGERS or is_tensor(number) or np.ndim(number):
        return None
    number, limits = np.asarray(number).item(), np.iinfo(tensor.dtype)

    def answer(value: int) -> bool:
        pair = (value, number) if tensor is a else (number, value)
        return bool(ufunc(*pair, dtype=object))

    if limits.min <= number <= limits.max:
        whole = math.floor(number)
        if whole == number:
            bound = operand(whole, tensor.dtype, tensor.session)
            pair = (tensor, bound) if tensor is a else (bound, tensor)
            return _ops.binary(*pair, _COMPARISONS[ufunc.__name__])
        if answer(whole) != answer(whole + 1):
            return tensor <= whole if answer(whole) else tensor > whole
    return _ops.fill(tensor.session.zeros(tensor.shape, "bool"), answer(limits.min))


def _apply(ufunc: np.ufunc, inputs: list[Any], out: Any, beside: Tensor) -> Any:
    name = ufunc.__name__
    compares = name in _COMPARISONS
    if compares and any(map(is_tensor, inputs)):
        exact = _compare_integers(ufunc, *inputs)
        if exact is not None:
            return deliver(exact, out)
    dtype = _loop_dtype(ufunc, inputs)
    if name == "power" and dtype in INTEGERS and not is_tensor(inputs[1]) and np.any(inputs[1] < 0):
        raise from_status("invalid argument", "an integer has no negative power: use astype()")
    operands = [operand(each, dtype, beside.session) for each in inputs]
    if name in _COMPOSED:
        return deliver(_COMPOSED[name](*operands), out)
    if (name in _ROUNDINGS and dtype not in FLOATS) or (name, dtype) == ("absolute", "bool"):
        return deliver(_ops.copy(*operands), out)
    op = partial(_ops.unary if ufunc.nin == 1 else _ops.binary, *operands, _FUNCTIONS[name])
    if is_tensor(out) and out.dtype == ("bool" if compares else dtype):
        with contextlib.suppress(InvalidError):  # it overlaps an input, or takes a broadcast
            return op(out=out)
    return deliver(op(), out)


def array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Nothing is fetched behind the caller's back: what the device cannot do is a TypeError."""
    name, (out, *more_outs) = ufunc.__name__, options.pop("out", (None,))
    if method != "__call__" or not (name in _FUNCTIONS or name in _COMPOSED or name == "matmul"):
        self._refuse(f"np.{name}" + f".{method}" * (method != "__call__"))
    if options or more_outs:
        self._refuse(f"np.{name} with {', '.join(options) or 'out'}")
    given = [each if is_tensor(each) or _is_number(each) else np.asarray(each) for each in inputs]
    for each in given:
        if isinstance(each, np.ndarray) and each.dtype.kind in "OSUMm":
            return NotImplemented
    if name == "matmul":
        return deliver(_matmul.multiply(*given), out)
    return _apply(ufunc, given, out, self)


def clip(self: Tensor, min: Any = None, max: Any = None, out: Tensor | None = None) -> Tensor:
    result: Any = self.copy() if min is None else np.maximum(self, min)
    return deliver(result if max is None else np.minimum(result, max), out)
