"""Teaches nn.Module about sessions. A model with nothing on a device sees no difference."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._errors import from_status
from .._session import Session
from ._home import stays
from ._trace.forward import without_wrapper
from ._weights.forms import Quantizing
from ._weights.move import (
    bring_home,
    convert,
    has_moved,
    move_model,
    session_of,
    sessions_in,
    weights_of,
)
from ._weights.placeholder import Placeholder, fetch_state
from ._weights.weight import DEVICE_TYPES, Weight

_torch_to = nn.Module.to
_torch_cpu = nn.Module.cpu
_torch_apply: Any = nn.Module._apply
_torch_getstate: Any = nn.Module.__getstate__
_parse_to: Any = torch._C._nn._parse_to
_torch_can_take_data = torch.ops.aten._has_compatible_shallow_copy_type.default
_aten: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def _try(*args: Any, **kwargs: Any) -> None:
    """Raises what PyTorch's to() would, before anything has changed."""
    trial = nn.Module()
    trial.register_buffer("nothing", torch.empty(0, device="cpu"))
    _torch_to(trial, *args, **kwargs)


def _in_format(tensor: torch.Tensor, memory_format: torch.memory_format) -> torch.Tensor:
    if isinstance(tensor, Placeholder) or tensor.dim() not in (4, 5):
        return tensor
    return tensor.to(memory_format=memory_format)


@functools.wraps(_torch_to)
def _to(self: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    target = args[0] if args else kwargs.get("device", kwargs.get("tensor"))
    to_sessions = isinstance(target, Session | list | tuple)
    if to_sessions:
        args, kwargs = (("cpu", *args[1:]), kwargs) if args else (args, kwargs | {"device": "cpu"})
    elif not has_moved(self):
        return _torch_to(self, *args, **kwargs)
    _try(*args, **kwargs)
    device, dtype, _, memory_format = _parse_to(*args, **kwargs)
    if to_sessions:
        move_model(self, sessions_in(target), Quantizing(), None, dtype)
    elif device is not None and not (device.type == "cpu" and stays(self, target)):
        bring_home(self)
        return _torch_to(self, *args, **kwargs)
    elif dtype is not None:
        _torch_to(self, dtype)
    if memory_format is not None:  # a device has its own layouts
        self._apply(lambda t: _in_format(t, memory_format))  # type: ignore[no-untyped-call]
    return self


@functools.wraps(_torch_cpu)
def _cpu(self: nn.Module) -> nn.Module:
    if has_moved(self):
        bring_home(self)
    return _torch_cpu(self)


def _convert(model: nn.Module, fn: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Weights stay on their device through a change to a type that it has, and else come home."""
    dtypes = {weight.dtype for weight in weights_of(model)}
    results = {dtype: fn(torch.empty(0, dtype=dtype, device="cpu")) for dtype in dtypes}
    if not all(result.is_cpu and result.dtype in DEVICE_TYPES for result in results.values()):
        bring_home(model)
    elif changes := {old: new.dtype for old, new in results.items() if new.dtype != old}:
        convert(model, changes)


@functools.wraps(_torch_apply)
def _apply(self: nn.Module, fn: Any, recurse: bool = True) -> Any:
    if Weight.ever_made and (recurse or session_of(self)):
        _convert(self, fn)
    return _torch_apply(self, fn, recurse)


@functools.wraps(_torch_getstate)
def _getstate(self: nn.Module) -> Any:
    """A copy is on the host, and a pickle loads where this package is not installed."""
    state = _torch_getstate(self)
    without_wrapper(state)
    hooks = state.get("_state_dict_hooks", {})
    if fetch_state in hooks.values():
        state["_state_dict_hooks"] = OrderedDict(
            r for r in hooks.items() if r[1] is not fetch_state
        )
    return state


def _can_take_data(target: torch.Tensor, source: torch.Tensor) -> Any:
    """PyTorch asks this for `target.data = source`, and then takes the source's memory."""
    if isinstance(source, Placeholder) and not isinstance(target, Placeholder):
        raise from_status(
            "unsupported",
            f"{source.weight.name} is on a device, and has no memory that another tensor could "
            "take as its .data: assign its cpu(), which is a copy",
        )
    return _torch_can_take_data.decompose(target, source)


def install() -> None:
    for method in (_to, _cpu, _apply, _getstate):
        setattr(nn.Module, method.__name__, method)
    # That key is the first for a tensor subclass with __torch_dispatch__. Plain tensors lack it.
    _aten.impl(_torch_can_take_data, _can_take_data, "PythonTLSSnapshot")
