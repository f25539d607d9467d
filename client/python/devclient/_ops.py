"""A function for each op, made from the library's description of it. docs/ops.md has the rules."""

from __future__ import annotations

import keyword
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._arrays import tensor_dtype
from ._errors import from_status

if TYPE_CHECKING:
    from ._tensor import Tensor

    def __getattr__(name: str) -> Op: ...


Op: TypeAlias = Callable[..., "Tensor | Any"]  # or a tuple of them, for several outputs
Activation: TypeAlias = str

# dev_role_t and dev_param_kind_t
_ROLES = ("read", "written", "updated", "indices", "counts")
_KINDS = ("an integer", "a real number", "a flag", "a choice")


def _out_type(dtype: DTypeLike, out: Tensor | None) -> str:
    name = tensor_dtype(dtype)
    if out is not None and name != out.dtype:
        raise from_status("wrong type", f"dtype is {name}, but out is {out.dtype}: give only one")
    return name


def _on_device(values: object, beside: Tensor, dtype: str) -> object:
    """Counts and indices may come from the host."""
    if values is None or hasattr(values, "_handle") or not hasattr(beside, "_handle"):
        return values
    array = np.asarray(values)
    if array.dtype == bool:
        raise from_status("wrong type", "indices and counts are integers, not a mask")
    return beside.session.tensor(array, dtype)


def _identifier(name: str) -> str:
    return "x" if name == "in" else name + "_" * keyword.iskeyword(name)


def _define(description: _native.OpDescription, call: Callable[..., object]) -> Op:
    """Compiles the function, as dataclasses does, so that Python itself binds its arguments."""
    address, name, summary, operands, params = description
    placed, named, values, notes = [], [], [], []
    inputs = [_identifier(each[0]) for each in operands if _ROLES[each[1]] != "written"]
    for operand, number, optional, _, dtypes in operands:
        word, role = _identifier(operand), _ROLES[number]
        if optional or (role == "written" and inputs):
            named.append(f"{word}=None")
        else:
            placed.append(word)
        bounded = role in _ROLES[3:]
        values.append(f"_on_device({word}, {inputs[0]}, {dtypes[-1]!r})" if bounded else word)
        notes.append(f"{word}: {'optional, ' * optional}{role}; {', '.join(dtypes)}")
    for param, kind, usual, choices in params:
        word = _identifier(param)
        default = choices[0] if choices else False if _KINDS[kind] == "a flag" else 0
        if param in ("function", "k", "dimension") or not inputs:
            placed.append(word)
        else:
            named.append(f"{word}={None if default == 'none' else default!r}")
        values.append(word)
        meaning = ", ".join(choices) or _KINDS[kind]
        notes.append(f"{word}: {meaning}" + f"; 0 stands for {usual:g}" * bool(usual))
    dtype = "dtype if dtype is None else _out_type(dtype, out)" if inputs else "None"
    signature = ", ".join(placed + ["dtype=None"] * bool(inputs) + ["*"] * bool(named) + named)
    scope: dict[str, Any] = {"_call": call, "_on_device": _on_device, "_out_type": _out_type}
    source = f"def {name}({signature}): return _call({address}, {dtype}, {', '.join(values)})"
    exec(compile(source, f"<devclient.{name}>", "exec"), scope)
    function: Op = scope[name]
    function.__doc__ = "\n".join([f"Queues {summary}.", "", *notes])
    return function


_DESCRIPTIONS = {description[1]: description for description in _native.op_list()}
_FUNCTIONS = {name: _define(each, _native.op_run) for name, each in _DESCRIPTIONS.items()}
globals().update(_FUNCTIONS)


def ops() -> dict[str, Op]:
    """Every op's function, by its name. Each is also an attribute of the package."""
    return dict(_FUNCTIONS)


def require(op: Op | str, *args: object, **kwargs: object) -> None:
    """Raises as the op would with those arguments, without running it."""
    name = op if isinstance(op, str) else op.__name__
    if name not in _DESCRIPTIONS:
        raise from_status("not found", f"{name!r} is no op; there are {', '.join(_DESCRIPTIONS)}")
    _define(_DESCRIPTIONS[name], _native.op_require)(*args, **kwargs)
