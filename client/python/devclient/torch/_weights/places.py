"""Finding a model's parameters, their ties, and how its layers use them."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn

from .placeholder import Placeholder
from .watch import is_plain


class Use(enum.Enum):
    """What reads a matrix. A product's weights are quantised along K, the summed dimension."""

    TABLE = enum.auto()  # rows are looked up
    K_LAST = enum.auto()  # [N, K], or [experts, N, K]
    K_FIRST = enum.auto()  # [K, N], or [experts, K, N]


def _use_of_stack(module: nn.Module) -> Use | None:
    """transformers says which way experts lie. Else a gated pair shows it: one has twice the N."""
    transposed = getattr(module, "is_transposed", None)
    if isinstance(transposed, bool):
        return Use.K_FIRST if transposed else Use.K_LAST
    shapes = {p.shape[1:] for p in module._parameters.values() if p is not None and p.dim() == 3}
    if any((columns, 2 * rows) in shapes for rows, columns in shapes):
        return Use.K_FIRST
    return Use.K_LAST if any((2 * columns, rows) in shapes for rows, columns in shapes) else None


class Place(NamedTuple):
    """Where a module keeps a parameter. It does not hold that, so that a move can free it."""

    key: str  # in the model's state dict
    module: nn.Module
    name: str

    @property
    def parameter(self) -> Any:
        return self.module._parameters[self.name]

    @property
    def use(self) -> Use | None:
        """None for what no matmul or lookup is known to read."""
        module, rank = self.module, self.parameter.dim()
        if rank == 3:
            return _use_of_stack(module)
        if rank != 2 or not self.name.endswith("weight"):
            return None
        if isinstance(module, nn.Embedding | nn.EmbeddingBag):
            return Use.TABLE
        if isinstance(module, nn.Linear | nn.MultiheadAttention):
            return Use.K_LAST
        return Use.K_FIRST if any(c.__name__ == "Conv1D" for c in type(module).__mro__) else None


@dataclass(eq=False)
class Tie:
    """All the places of one parameter. Most have one."""

    places: list[Place] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.places[0].key

    @property
    def parameter(self) -> Any:
        return self.places[0].parameter


def why_it_stays(module: nn.Module, parameter: torch.Tensor) -> str | None:
    """None for a parameter that can move."""
    if isinstance(parameter, Placeholder):
        return None
    if isinstance(module, torch.jit.ScriptModule):
        return "kept by TorchScript"
    if nn.parameter.is_lazy(parameter):
        return "lazy, with no shape before the first call"
    if not is_plain(parameter) or parameter.is_nested:
        return "sparse, nested or of a subclass"
    if not parameter.is_floating_point() or parameter.element_size() == 1:
        return f"of type {parameter.dtype}"
    return None


def places_of(model: nn.Module) -> Iterator[Place]:
    """Of every parameter, under each of its keys."""
    for path, module in model.named_modules(remove_duplicate=False):
        for name, parameter in module._parameters.items():
            if parameter is not None:
                yield Place(f"{path}.{name}" if path else name, module, name)


def _identity(parameter: torch.Tensor) -> int:
    """A placeholder is the parameter that it replaced, wherever that is still in use."""
    if not isinstance(parameter, Placeholder) or parameter._is_alias():
        return id(parameter)
    weight = parameter.weight
    return id(weight if weight.origin is None or weight.lent else weight.origin)


def ties_of(model: nn.Module) -> list[Tie]:
    """The parameters that can move, or have moved, in the model's order."""
    ties: dict[int, Tie] = {}
    for place in places_of(model):
        if not why_it_stays(place.module, place.parameter):
            ties.setdefault(_identity(place.parameter), Tie()).places.append(place)
    return list(ties.values())
