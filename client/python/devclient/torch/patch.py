"""Teaches nn.Module about sessions. A model with no layer on a device sees no difference."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..session import Session
from .layers import Layer, layer_of
from .move import Site, bring_home, layers_of, move, sites_of, to
from .weight import DEVICE_TYPES

_torch_to = nn.Module.to
_torch_cpu = nn.Module.cpu
_torch_apply: Any = nn.Module._apply
_parse_to: Any = torch._C._nn._parse_to


@functools.wraps(_torch_to)
def _to(self: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    target = args[0] if args else kwargs.get("device")
    if isinstance(target, Session):
        args, kwargs = (("cpu", *args[1:]), kwargs) if args else (args, kwargs | {"device": "cpu"})
        return to(self, target, dtype=_parse_to(*args, **kwargs)[1])
    if Layer.ever_made and layers_of(self) and _parse_to(*args, **kwargs)[0] is not None:
        trial = nn.Module()  # so that a move that PyTorch refuses changes nothing
        trial.register_buffer("nothing", torch.empty(0, device="cpu"))
        _torch_to(trial, *args, **kwargs)
        bring_home(self)
    return _torch_to(self, *args, **kwargs)


@functools.wraps(_torch_cpu)
def _cpu(self: nn.Module) -> nn.Module:
    bring_home(self)
    return _torch_cpu(self)


def _convert(model: nn.Module, fn: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Layers stay on their device through a change to a type that it has, and else come home."""
    dtypes = {layer.dtype for layer in layers_of(model)}
    results = {dtype: fn(torch.empty(0, dtype=dtype, device="cpu")) for dtype in dtypes}
    if not all(result.is_cpu and result.dtype in DEVICE_TYPES for result in results.values()):
        bring_home(model)
    if all(result.dtype == dtype for dtype, result in results.items()):
        return
    groups: dict[tuple[Session, str | None, torch.dtype], list[Site]] = defaultdict(list)
    for site in sites_of(model):
        layer = layer_of(site.module)
        if layer and results[layer.dtype].dtype != layer.dtype:
            groups[layer.session, layer.quantized, results[layer.dtype].dtype].append(site)
    for place, sites in groups.items():
        move(model, sites, *place)


@functools.wraps(_torch_apply)
def _apply(self: nn.Module, fn: Any, recurse: bool = True) -> Any:
    if Layer.ever_made and (recurse or layer_of(self)):
        _convert(self, fn)
    return _torch_apply(self, fn, recurse)


def install() -> None:
    for name, method in (("to", _to), ("cpu", _cpu), ("_apply", _apply)):
        setattr(nn.Module, name, method)
