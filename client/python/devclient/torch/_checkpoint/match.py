"""Finding a recipe for each of a model's tensors, and everything that does not fit."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from ..._arrays import FLOATS, QUANTIZED
from .._weights.left import listed, saved_tensors
from .._weights.placeholder import Placeholder
from .._weights.places import Place, Tie, Use, ties_of
from .._weights.watch import is_plain
from .._weights.weight import FLOAT_TYPES
from .computed import compute, tensor_at
from .keys import Keys
from .recipe import Recipe
from .source import Source

_MOST_NAMED = 8  # of each kind of problem


def _beside(name: str, leaf: str) -> str:
    """The name of another tensor of the same layer."""
    return name[: name.rfind(".") + 1] + leaf


def _title(recipe: Recipe) -> str:
    return listed(recipe.names, 1)


def _places(model: nn.Module) -> Iterator[tuple[Place, bool]]:
    """Of every parameter and buffer, and whether a state dict has it."""
    for path, module in model.named_modules(remove_duplicate=False):
        saved = dict(saved_tensors(module))
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None:
                yield Place(f"{path}.{name}" if path else name, module, name), name in saved


class Match:
    """It changes nothing. Unless there are problems(), each place has a recipe or is computed."""

    def __init__(self, model: nn.Module, source: Source, prefix: str) -> None:
        self.moving: dict[Tie, Recipe] = {}
        self.staying: dict[Tie, Recipe] = {}  # persistent buffers, and what no device takes
        self.computed: list[tuple[Place, torch.Tensor]] = []
        self._model, self._source, self._prefix = model, source, prefix
        self._lacking: list[str] = []

        movers = {place.key: tie for tie in ties_of(model) for place in tie.places}
        ties: dict[Tie | int, list[Place]] = defaultdict(list)
        unsaved: list[Place] = []
        for place, saved in _places(model):
            (ties[movers.get(place.key, id(tensor_at(place)))] if saved else unsaved).append(place)

        entries = {
            name.removeprefix(prefix): source.entries[entry.tied_to or name]
            for name, entry in source.entries.items()
            if name.startswith(prefix)
        }
        self._keys = Keys(model, {place.key for tie in ties.values() for place in tie}, entries)
        self._recipes, self._misfits = self._keys.recipes, self._keys.failures
        stacks: dict[nn.Module, list[Place]] = defaultdict(list)
        for place in (place for tie in dict.fromkeys(movers.values()) for place in tie.places):
            if place.parameter.dim() == 3 and place.use is Use.K_FIRST:
                stacks[place.module].append(place)
        for places in stacks.values():
            self._orient([place for place in places if place.key in self._recipes])
        for tie, places in ties.items():
            self._match(places, moves=isinstance(tie, Tie))
        for place in unsaved:
            if tensor_at(place).is_meta and not self._try_computing(place):
                self._misfits.append(f"no checkpoint has the buffer {place.key}: give it values")

    def _orient(self, places: list[Place]) -> None:
        """Experts that a model has as [E, K, N] are released as [E, N, K] if they are quantised."""
        votes = set()
        for place in places:
            entry, shape = self._recipes[place.key].entry, place.parameter.shape
            if entry and entry.dtype in QUANTIZED and len(entry.shape) == 3:
                votes.add(None if shape[-1] == shape[-2] else entry.shape != shape)
        if votes == {None}:
            self._misfits.append(f"the shapes of {places[0].key} do not show which way round it is")
        for place in places if True in votes else ():
            if len(self._recipes[place.key].shape) == 3:
                self._recipes[place.key] = self._recipes[place.key].mT

    def _misfit(self, place: Place, recipe: Recipe, moves: bool) -> str | None:
        tensor = tensor_at(place)
        if not (is_plain(tensor) or isinstance(tensor, Placeholder)):
            return f"the model's {place.key} is a {type(tensor).__name__}, not a plain tensor"
        if recipe.shape != tuple(tensor.shape):
            return f"its {_title(recipe)} is {list(recipe.shape)}, not {list(tensor.shape)}"
        if moves and tensor.dtype not in FLOAT_TYPES:
            return f"the model's {place.key} is {tensor.dtype}, which no device takes"
        for entry in recipe.entries:
            fits = entry.dtype in FLOATS or entry.dtype in QUANTIZED
            if recipe.entry and not moves:
                fits = tensor.is_floating_point() == (fits or entry.dtype == "f64")
            if not fits:
                return f"its {entry.name} is {entry.dtype}, and the model's {tensor.dtype}"
        return None

    def _try_computing(self, place: Place) -> bool:
        values = compute(self._model, place)
        if values is not None:
            self.computed.append((place, values))
        return values is not None

    def _are_equal(self, first: Recipe, second: Recipe) -> bool:
        a, b = first.entry, second.entry
        if first == second or not (a and b) or a.dtype != b.dtype:
            return first == second
        pairs = zip(self._source.pieces(a.name), self._source.pieces(b.name), strict=True)
        return all(one == other for one, other in pairs)

    def _match(self, tie: list[Place], moves: bool) -> None:
        """As in transformers, places that the checkpoint gives different values are untied."""
        found = {place.key: self._recipes[place.key] for place in tie if place.key in self._recipes}
        if not found:
            if not all(self._keys.may_be_missing(p.key) and self._try_computing(p) for p in tie):
                self._lacking.append(self._prefix + tie[0].key)
            return
        first = next(iter(found.values()))
        misfits = [self._misfit(place, found.get(place.key, first), moves) for place in tie]
        if any(misfits):
            self._misfits += filter(None, misfits)
            return

        for key, recipe in found.items():
            found[key] = next(other for other in found.values() if self._are_equal(other, recipe))
        sources = getattr(self._model, "all_tied_weights_keys", {})
        chosen: dict[tuple[nn.Module, str], Recipe] = {}  # a submodule may be at several paths
        for place in sorted(tie, key=lambda place: place.key not in found):
            recipe = found.get(place.key) or found.get(sources.get(place.key, ""), first)
            earlier = chosen.setdefault((place.module, place.name), recipe)
            if earlier != recipe and place.key in found:
                self._misfits.append(
                    f"its {_title(earlier)} and {_title(recipe)} differ, and are one in the model"
                )
        parts: dict[Recipe, Tie] = defaultdict(Tie)
        for place in tie:
            parts[chosen[place.module, place.name]].places.append(place)
        (self.moving if moves else self.staying).update({t: r for r, t in parts.items()})

    def _has_scheme(self, name: str) -> bool:
        return name in self._source.entries and bool(self._source.entries[name].scheme)

    def lacking_biases(self) -> list[Any]:
        """The layers that have none, and were given one by a checkpoint's quantiser."""
        layers = [
            place.module
            for tie, recipe in self.moving.items()
            if (entry := recipe.entry) and entry.scheme
            if _beside(entry.name, "bias") in self._source.entries
            for place in tie.places
        ]
        return [layer for layer in layers if isinstance(layer, nn.Linear) and layer.bias is None]

    def _is_of_a_quantizer(self, name: str) -> bool:
        """The scales of a layer's input or cache, and what is there only to be saved again."""
        if name.rpartition(".")[2] in ("weight", "bias"):
            return False
        return any(self._has_scheme(_beside(name, leaf)) for leaf in ("weight", "k_proj.weight"))

    def _is_added_bias(self, name: str) -> bool:
        return name.rpartition(".")[2] == "bias" and self._has_scheme(_beside(name, "weight"))

    def _is_zero(self, name: str) -> bool:
        return not any(np.frombuffer(piece, np.uint8).any() for piece in self._source.pieces(name))

    def _left_over(self) -> list[str]:
        # A further name for values that are used loses nothing, unless it is of a further layer.
        used = {name for recipe in self._recipes.values() for name in recipe.names}
        return [
            name
            for name in (self._prefix + name for name in self._keys.unused)
            if (self._source.entries[name].tied_to or name) not in used
            or re.search(r"(^|\.)\d+\.", name.removeprefix(self._prefix))
            if not self._is_of_a_quantizer(name)
        ]

    def problems(self) -> tuple[list[str], list[str]]:
        """Those that transformers would not pass over, and those that it would."""
        left = self._left_over()
        weights = {name for recipe in self.moving.values() for name in recipe.names}
        biases = {n for n in left if self._is_added_bias(n) and _beside(n, "weight") in weights}
        lost = [name for name in left if name in biases and not self._is_zero(name)]

        def told(text: str, names: list[str]) -> list[str]:
            return [text.format(listed(list(dict.fromkeys(names)), _MOST_NAMED))] if names else []

        return (
            told("{}", self._misfits)
            + told("it lacks {}", self._lacking)
            + told("its quantiser added {}, for which the model has no place", lost),
            told("the model has no place for its {}", [n for n in left if n not in biases]),
        )
