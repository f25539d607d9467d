"""Telling the user which layers stay on the host, and why."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import nn
from torch.nn.utils import parametrize

from ..._errors import printable
from .._layers import has_own_forward, kind_of, kind_of_class
from .placeholder import Placeholder

# Ordinary models have small matrices outside their layers: routers, positions, patch projections.
_LEAST_SHARE = 0.1


def listed(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def saved_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Its own parameters and persistent buffers."""
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None and name not in module._non_persistent_buffers_set:
            yield name, tensor


def _why_not(module: nn.Module) -> str | None:
    """For a module that does not move. None unless it is a linear layer, which should have."""
    if isinstance(module, nn.MultiheadAttention):
        return "nn.MultiheadAttention uses its weights without calling a layer"
    if not (isinstance(module, nn.Linear) or kind_of_class(module)):
        return None
    if parametrize.is_parametrized(module):
        return "the weight is parametrised (see torch.nn.utils.parametrize.remove_parametrizations)"
    if hasattr(module, "_hf_hook"):
        return "accelerate has hooked the layer (load the model without a device_map)"
    if has_own_forward(module):
        return "the layer's forward has been replaced"
    if not kind_of_class(module):
        return f"{type(module).__name__} is a subclass of nn.Linear with its own forward"
    return "the weight or bias is not a plain nn.Parameter: it is lazy, pruned or of a subclass"


def _matrix_bytes(module: nn.Module, seen: set[int], recurse: bool) -> int:
    size = 0
    for owner in module.modules() if recurse else [module]:
        for _, tensor in saved_tensors(owner):
            if id(tensor) not in seen and not nn.parameter.is_lazy(tensor) and tensor.dim() > 1:
                size += tensor.numel() * tensor.element_size()
            seen.add(id(tensor))
    return size


def warn_of_what_stays(model: nn.Module, stacklevel: int) -> None:
    """Embeddings and vectors, such as those of norms, stay by design and are not counted."""
    paths: dict[str, list[str]] = defaultdict(list)  # by reason
    sizes: dict[str, int] = defaultdict(int)
    linear: set[str] = set()  # the reasons that are given whatever the size
    seen: set[int] = set()
    explained: set[nn.Module] = set()
    moving = []
    for path, module in model.named_modules():
        if kind_of(module) or any(isinstance(p, Placeholder) for p in module._parameters.values()):
            moving.append(_matrix_bytes(module, seen, recurse=False))
        elif module not in explained and not isinstance(module, nn.Embedding | nn.EmbeddingBag):
            if why := _why_not(module):
                linear.add(why)
                explained.update(module.modules())
            size = _matrix_bytes(module, seen, recurse=bool(why))
            if why or size:
                why = why or f"a device cannot run {type(module).__name__}"
                paths[why].append(path or "the model itself")
                sizes[why] += size
    total = sum(moving) + sum(sizes.values())
    if sum(sizes[why] for why in paths.keys() - linear) < _LEAST_SHARE * total:
        paths = {why: names for why, names in paths.items() if why in linear}
    if paths:
        share = sum(sizes[why] for why in paths) / max(total, 1)
        lines = [f"{share:.0%} of the model's matrices, embeddings apart, stay on the host:"]
        lines += [f"  {listed(names, 3)}: {why}" for why, names in paths.items()]
        warnings.warn("\n".join(map(printable, lines)), stacklevel=stacklevel + 1)
    elif not moving:
        message = f"{type(model).__name__} has no linear layer, so all of it stays on the host"
        warnings.warn(message, stacklevel=stacklevel + 1)
