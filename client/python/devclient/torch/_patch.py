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
from ._generate.edits import note as note_edit
from ._home import stays
from ._trace.forward import is_wrapped, kept_outermost, outlive, without_wrapper
from ._trace.lazy import Lazy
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
from ._weights.weight import FLOAT_TYPES, Weight

_SESSIONS = (Session, list, tuple)

_torch_to = nn.Module.to
_torch_cpu = nn.Module.cpu
_torch_apply: Any = nn.Module._apply
_torch_getstate: Any = nn.Module.__getstate__
_torch_compile: Any = torch.compile
_torch_parse_to: Any = torch._C._nn._parse_to
_torch_can_take_data = torch.ops.aten._has_compatible_shallow_copy_type.default
_aten: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def _target(args: Any, kwargs: Any) -> Any:
    return args[0] if args else kwargs.get("device", kwargs.get("tensor"))


@functools.wraps(_torch_parse_to)
def _parse_to(*args: Any, **kwargs: Any) -> Any:
    """Sessions parse as no device. Wrappers of to(), such as accelerate's, call this too."""
    if isinstance(_target(args, kwargs), _SESSIONS):
        args, kwargs = ((None, *args[1:]), kwargs) if args else (args, kwargs | {"device": None})
    return _torch_parse_to(*args, **kwargs)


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
    target = _target(args, kwargs)
    to_sessions = isinstance(target, _SESSIONS)
    if not (to_sessions or has_moved(self)):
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
    if not all(result.is_cpu and result.dtype in FLOAT_TYPES for result in results.values()):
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


def _finalize(self: nn.Module, outlive: Any = outlive, base: Any = nn.Module) -> None:
    """The defaults are for the interpreter's exit, when globals are gone."""
    outlive(self)
    if inherited := getattr(super(base, self), "__del__", None):
        inherited()


def _keeping_the_wrapper(edit: Any) -> Any:
    """Libraries replace a module's `forward` to hook it, and put the old one back to unhook it."""

    @functools.wraps(edit)
    def method(self: nn.Module, name: str, *value: Any) -> None:
        if name == "forward" and is_wrapped(self):
            with kept_outermost(self):
                edit(self, name, *value)
        else:
            edit(self, name, *value)
        note_edit()

    return method


@functools.wraps(_torch_compile)
def _compile(model: Any = None, **options: Any) -> Any:
    """A moved module's calls are one graph already, and Dynamo sees nothing of them."""
    owner = getattr(model, "__self__", model)
    if isinstance(owner, nn.Module) and has_moved(owner):
        if owner is not model and is_wrapped(owner):
            return model
        options["fullgraph"] = False
    return _torch_compile(model, **options)


def _can_take_data(target: torch.Tensor, source: torch.Tensor) -> Any:
    """PyTorch asks this for `target.data = source`, and then takes the source's memory."""
    if isinstance(source, Placeholder) and not isinstance(target, Placeholder):
        raise from_status(
            "unsupported",
            f"{source.weight.name} is on a device, and has no memory that another tensor could "
            "take as its .data: assign its cpu(), which is a copy",
        )
    if type(source) is Lazy and type(target) is not Lazy:
        source.pin()
    return _torch_can_take_data.decompose(target, source)


def install() -> None:
    edits = map(_keeping_the_wrapper, (nn.Module.__setattr__, nn.Module.__delattr__))
    methods: list[Any] = [_to, _cpu, _apply, _getstate, *edits]
    for method in methods:
        setattr(nn.Module, method.__name__, method)
    nn.Module.__del__ = _finalize  # type: ignore[attr-defined]
    torch.compile, torch._C._nn._parse_to = _compile, _parse_to
    # That key is the first for a tensor subclass with __torch_dispatch__. Plain tensors lack it.
    _aten.impl(_torch_can_take_data, _can_take_data, "PythonTLSSnapshot")
