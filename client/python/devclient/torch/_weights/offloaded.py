"""Taking over the tensors that accelerate or compressed-tensors has offloaded.

Both fetch a module's tensors for each call. Once those are on a device, there is nothing to fetch.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn


def _set(undo: contextlib.ExitStack, items: dict[str, Any], name: str, value: object) -> None:
    undo.callback(items.__setitem__, name, items[name])
    items[name] = value


def _hooks(model: nn.Module) -> Iterator[tuple[nn.Module, Any]]:
    for module in model.modules():
        outer = vars(module).get("_hf_hook")
        for hook in getattr(outer, "hooks", [outer]):
            if hasattr(hook, "weights_map"):
                yield module, hook


def _on_meta(module: nn.Module, recurse: bool) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each tensor's key, and the dict and the name that it is under."""
    for path, owner in module.named_modules() if recurse else [("", module)]:
        for tensors in owner._parameters, owner._buffers:
            for name, tensor in tensors.items():
                if tensor is not None and tensor.is_meta:
                    yield f"{path}.{name}" if path else name, tensors, name


def _take_from_hooks(model: nn.Module, undo: contextlib.ExitStack) -> None:
    """accelerate's have the values of tensors on the meta device."""
    loaded: dict[object, torch.Tensor] = {}  # a tie is one tensor, or has the same memory
    for module, hook in _hooks(model):
        if hasattr(hook, "tied_params_map"):  # a cache, which would keep them on the host
            _set(undo, vars(hook), "tied_params_map", None)
        if not hook.offload:
            continue
        for key, tensors, name in _on_meta(module, hook.place_submodules):
            old = tensors[name]
            if id(old) not in loaded:
                values = hook.weights_map[key].detach().to("cpu", old.dtype)
                if isinstance(old, nn.Parameter):
                    values = nn.Parameter(values, old.requires_grad)
                memory = values.data_ptr(), values.dtype, values.shape, values.stride()
                loaded[id(old)] = loaded.setdefault(memory, values)
            _set(undo, tensors, name, loaded[id(old)])
        _set(undo, vars(hook), "offload", False)
        _set(undo, vars(hook), "weights_map", None)


def _take_from_caches(model: nn.Module, undo: contextlib.ExitStack) -> None:
    """compressed-tensors' stand in for a module's dicts of tensors."""
    for module in model.modules():
        for name in "_parameters", "_buffers":
            if hasattr(cache := getattr(module, name), "onload_device"):
                _set(undo, vars(module), name, dict(cache))


def _decompress(model: nn.Module) -> None:
    """compressed-tensors would do it in the first call, and so put the weights on the host."""
    for module in list(model.modules()):
        if handle := vars(module).get("ct_decompress_hook"):
            module._forward_pre_hooks[handle.id](module, ())


@contextlib.contextmanager
def taking_offloaded(model: nn.Module) -> Iterator[None]:
    """The model gets ordinary tensors for them, and keeps those unless the `with` fails."""
    _decompress(model)
    with contextlib.ExitStack() as undo:
        _take_from_hooks(model, undo)
        _take_from_caches(model, undo)
        yield
        undo.pop_all()
