"""Telling the user which parameters stay on the host, and why."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import nn

from ..._errors import printable
from .places import places_of, why_it_stays


def listed(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def saved_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Its own parameters and persistent buffers."""
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None and name not in module._non_persistent_buffers_set:
            yield name, tensor


def warn_of_what_stays(model: nn.Module, stacklevel: int) -> None:
    """Vectors, such as a quantiser's shapes and counters, are too small to mention."""
    keys: dict[str, list[str]] = defaultdict(list)  # by reason
    for place in places_of(model):
        why = why_it_stays(place.module, place.parameter)
        if why and (nn.parameter.is_lazy(place.parameter) or place.parameter.dim() > 1):
            keys[why].append(place.key)
    if keys:
        lines = ["some of the model's parameters stay on the host:"]
        lines += [f"  {listed(names, 3)}: {why}" for why, names in keys.items()]
        warnings.warn("\n".join(map(printable, lines)), stacklevel=stacklevel + 1)
