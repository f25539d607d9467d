"""Teaches nn.Module about sessions. A model with no layer on a device sees no difference."""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from .._errors import from_status
from .._session import Session
from ._layers import Forward, Layer, layer_of
from ._weights.activations import Activations
from ._weights.move import (
    Request,
    Site,
    bring_home,
    has_moved,
    layers_of,
    move,
    move_model,
    sites_of,
)
from ._weights.placeholder import Placeholder, fetch_state
from ._weights.weight import DEVICE_TYPES, exactly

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


@functools.wraps(_torch_to)
def _to(self: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    target = args[0] if args else kwargs.get("device")
    if isinstance(target, Session):
        args, kwargs = (("cpu", *args[1:]), kwargs) if args else (args, kwargs | {"device": "cpu"})
        _try(*args, **kwargs)
        _, dtype, _, memory_format = _parse_to(*args, **kwargs)
        move_model(self, target, Request(), dtype)
        return _torch_to(self, memory_format=memory_format) if memory_format else self  # type: ignore[call-overload]
    if Layer.ever_made and has_moved(self) and _parse_to(*args, **kwargs)[0] is not None:
        _try(*args, **kwargs)
        bring_home(self)
    return _torch_to(self, *args, **kwargs)


@functools.wraps(_torch_cpu)
def _cpu(self: nn.Module) -> nn.Module:
    bring_home(self)
    return _torch_cpu(self)


class _Setting(NamedTuple):
    """What layers keep through a change of their float type, and that type."""

    session: Session
    quantized: str | None
    activations: Activations | None
    dtype: torch.dtype

    def move(self, model: nn.Module, sites: list[Site]) -> None:
        request = Request(overrides=tuple(exactly(self.quantized).items()))
        move(model, sites, self.session, request, lambda _: self.activations, self.dtype)


def _convert(model: nn.Module, fn: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Layers stay on their device through a change to a type that it has, and else come home."""
    dtypes = {layer.dtype for layer in layers_of(model)}
    results = {dtype: fn(torch.empty(0, dtype=dtype, device="cpu")) for dtype in dtypes}
    if not all(result.is_cpu and result.dtype in DEVICE_TYPES for result in results.values()):
        bring_home(model)
    if all(result.dtype == dtype for dtype, result in results.items()):
        return
    groups: dict[_Setting, list[Site]] = defaultdict(list)
    for site in sites_of(model):
        layer = layer_of(site.module)
        if layer and results[layer.dtype].dtype != layer.dtype:
            dtype = results[layer.dtype].dtype
            groups[_Setting(layer.session, layer.quantized, layer.activations, dtype)].append(site)
    for setting, sites in groups.items():
        setting.move(model, sites)


@functools.wraps(_torch_apply)
def _apply(self: nn.Module, fn: Any, recurse: bool = True) -> Any:
    if Layer.ever_made and (recurse or layer_of(self)):
        _convert(self, fn)
    return _torch_apply(self, fn, recurse)


@functools.wraps(_torch_getstate)
def _getstate(self: nn.Module) -> Any:
    """A copy is on the host, and a pickle loads where this package is not installed."""
    state = _torch_getstate(self)
    if isinstance(state.get("forward"), Forward):
        del state["forward"]
        hooks = state["_state_dict_hooks"].items()
        state["_state_dict_hooks"] = OrderedDict(row for row in hooks if row[1] is not fetch_state)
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
