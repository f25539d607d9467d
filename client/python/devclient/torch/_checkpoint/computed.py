"""Making what no checkpoint has, such as rotary frequencies, as transformers does after a load."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import nn

from .._weights.places import Place


def tensor_at(place: Place) -> Any:
    """A parameter or a buffer."""
    return _table_of(place)[place.name]


def put(place: Place, tensor: torch.Tensor) -> None:
    _table_of(place)[place.name] = tensor


def _table_of(place: Place) -> dict[str, Any]:
    module = place.module
    return module._buffers if place.name in module._buffers else module._parameters


def _on_meta(module: nn.Module) -> nn.Module:
    """A copy with no values."""

    def empty(table: dict[str, Any]) -> dict[str, Any]:
        return {
            name: None if old is None else torch.empty(old.shape, dtype=old.dtype, device="meta")
            for name, old in table.items()
        }

    twin = copy.copy(module)
    twin._parameters, twin._buffers = empty(module._parameters), empty(module._buffers)
    twin._modules = {
        name: None if child is None else _on_meta(child) for name, child in module._modules.items()
    }
    return twin


def _initializer(model: nn.Module, key: str) -> Any:
    """That of the innermost model, since one may be made of others."""
    path = key.split(".")[:-1]
    outward = (model.get_submodule(".".join(path[:depth])) for depth in range(len(path), -1, -1))
    return next(
        (each._init_weights for each in outward if hasattr(each, "initialize_weights")), None
    )


def compute(model: nn.Module, place: Place) -> torch.Tensor | None:
    """None unless transformers can make it.

    That is tried on a copy of its module, over two backgrounds, to see that all of it was written,
    and not at random.
    """
    initialize = _initializer(model, place.key)
    if initialize is None:
        return None
    results = []
    for background in (0, 1):
        twin = place._replace(module=_on_meta(place.module))
        put(twin, torch.full_like(tensor_at(twin), background, device="cpu"))
        with torch.no_grad(), torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(background)
            initialize(twin.module)
        results.append(tensor_at(twin))
    return results[0] if not results[0].is_meta and results[0].equal(results[1]) else None
