"""Finding a module's entry for each of a model's tensors, and everything that does not fit."""

from __future__ import annotations

import copy
import functools
import re
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import nn

from ..._arrays import FLOATS, QUANTIZED, host_dtype
from ..._module import Module
from .._weights.left import listed, saved_tensors
from .._weights.placeholder import Placeholder
from .._weights.places import Place as Site
from .._weights.places import Use
from .._weights.watch import is_plain
from .._weights.weight import DEVICE_TYPES, download
from .keys import Keys

_MOST_NAMED = 8  # of each kind of problem


class Place(NamedTuple):
    """Where a model has a parameter or a buffer."""

    key: str
    owner: nn.Module
    name: str
    tensor: torch.Tensor
    moves: bool = False

    @property
    def tie(self) -> int:
        """The same for places that share one tensor."""
        tensor = self.tensor
        if isinstance(tensor, Placeholder) and tensor.weight.origins and not tensor._is_alias():
            return id(tensor.weight.origin)
        return id(tensor)

    def put(self, tensor: Any) -> None:
        is_buffer = self.name in self.owner._buffers
        (self.owner._buffers if is_buffer else self.owner._parameters)[self.name] = tensor


def fetch(module: Module, name: str, dtype: torch.dtype) -> torch.Tensor:
    entry = module.entries[name]
    if entry.dtype in (*FLOATS, *QUANTIZED):
        values = download(module[name], dtype if dtype in DEVICE_TYPES else torch.float32)
    else:
        array = module[name].numpy().view(host_dtype(entry.dtype)).reshape(entry.shape)
        values = torch.from_numpy(array)
    return values.to(dtype)


def _beside(name: str, leaf: str) -> str:
    """The name of another tensor of the same layer."""
    return name[: name.rfind(".") + 1] + leaf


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


def _compute(model: nn.Module, place: Place) -> torch.Tensor | None:
    """What no checkpoint has, such as rotary frequencies, if transformers can make it.

    That is tried on a copy of its owner, over two backgrounds, to see that all of it was written,
    and not at random.
    """
    initialize: Any = getattr(model, "_init_weights", None)
    if initialize is None:
        return None
    results = []
    for background in (0, 1):
        twin = _on_meta(place.owner)
        start = torch.full_like(getattr(twin, place.name), background, device="cpu")
        place._replace(owner=twin).put(start)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(background)
            initialize(twin)
        results.append(getattr(twin, place.name))
    return results[0] if not results[0].is_meta and results[0].equal(results[1]) else None


class Match:
    """It changes nothing. Unless there are problems(), each place has an entry or is computed."""

    def __init__(self, model: nn.Module, sites: list[Site], module: Module, prefix: str) -> None:
        self.entries: dict[str, tuple[Place, str]] = {}  # by key
        self.computed: list[tuple[Place, torch.Tensor]] = []
        self.transposed: set[str] = set()  # entries
        self._model, self._module, self._prefix = model, module, prefix
        self._misfits: list[str] = []
        self._lacking: list[str] = []

        moving = {(site.module, site.name) for site in sites}
        ties: dict[int, list[Place]] = defaultdict(list)
        unsaved: list[Place] = []
        for path, owner in model.named_modules(remove_duplicate=False):
            start = f"{path}." if path else ""
            for name, tensor in saved_tensors(owner):
                place = Place(start + name, owner, name, tensor, (owner, name) in moving)
                ties[place.tie].append(place)
            for name, buffer in owner._buffers.items():
                if name in owner._non_persistent_buffers_set and buffer is not None:
                    unsaved.append(Place(start + name, owner, name, buffer))

        names = [name.removeprefix(prefix) for name in module if name.startswith(prefix)]
        self._keys = Keys(model, {place.key for tie in ties.values() for place in tie}, names)
        stacks = [s for s in sites if s.use is Use.K_FIRST and s.parameter.dim() == 3]
        for owner in {site.module for site in stacks}:
            self._find_layout([site for site in stacks if site.module is owner])
        for tie in ties.values():
            self._match(tie)
        for place in unsaved:
            if place.tensor.is_meta and not self._try_computing(place):
                self._misfits.append(f"no checkpoint has the buffer {place.key}: give it values")

    def _original(self, name: str) -> str:
        return self._module.entries[self._prefix + name].tied_to or self._prefix + name

    def _entry_of(self, key: str) -> str | None:
        name = self._keys.names.get(key)
        return None if name is None else self._original(name)

    def _find_layout(self, sites: list[Site]) -> None:
        """gpt-oss is released with quantised experts as [E, N, K]. The model has [E, K, N]."""
        names, votes = [], set()
        for site in sites:
            parameter = site.parameter
            if name := self._entry_of(site.key):
                names.append(name)
                entry = self._module.entries[name]
                if entry.dtype in QUANTIZED:
                    square = parameter.shape[-1] == parameter.shape[-2]
                    votes.add(None if square else entry.shape != parameter.shape)
        if votes == {None}:
            self._misfits.append(f"the shapes of {site.path} do not show which way round it is")
        if True in votes:
            self.transposed.update(names)

    def _misfit(self, place: Place, name: str) -> str | None:
        entry, tensor = self._module.entries[name], place.tensor
        if not (is_plain(tensor) or isinstance(tensor, Placeholder)):
            return f"the model's {place.key} is a {type(tensor).__name__}, not a plain tensor"
        shape = tuple(tensor.shape)
        if entry.shape != ((*shape[:-2], *shape[:-3:-1]) if name in self.transposed else shape):
            return f"its {name} is {list(entry.shape)}, not {list(shape)}"
        is_float = entry.dtype in (*FLOATS, *QUANTIZED)
        if place.moves:
            if tensor.dtype not in DEVICE_TYPES:
                return f"the model's {place.key} is {tensor.dtype}, which no device takes"
            fits = is_float
        else:
            fits = tensor.is_floating_point() == (is_float or entry.dtype == "f64")
        return None if fits else f"its {name} is {entry.dtype}, and the model's {tensor.dtype}"

    def _try_computing(self, place: Place) -> bool:
        values = _compute(self._model, place)
        if values is not None:
            self.computed.append((place, values))
        return values is not None

    def _match(self, tie: list[Place]) -> None:
        """As in from_pretrained(), places that the checkpoint gives different values are untied."""
        found = {place.key: name for place in tie if (name := self._entry_of(place.key))}
        if not found:
            for place in tie:
                optional = not place.moves and self._keys.may_be_missing(place.key)
                if not (optional and self._try_computing(place)):
                    self._lacking.append(self._prefix + tie[0].key)
            return
        first = next(iter(found.values()))
        misfits = [self._misfit(place, found.get(place.key, first)) for place in tie]
        if any(misfits):
            self._misfits += filter(None, misfits)
            return

        values = functools.cache(lambda name: fetch(self._module, name, tie[0].tensor.dtype))
        for key, name in found.items():
            found[key] = next(
                other
                for other in found.values()
                if other == name or values(other).equal(values(name))
            )
        sources = getattr(self._model, "all_tied_weights_keys", {})
        chosen: dict[tuple[nn.Module, str], str] = {}  # a submodule may be at several paths
        for place in sorted(tie, key=lambda place: place.key not in found):
            name = found.get(place.key) or found.get(sources.get(place.key, ""), first)
            earlier = chosen.setdefault((place.owner, place.name), name)
            if earlier != name and place.key in found:
                self._misfits.append(f"its {earlier} and {name} differ, and are one in the model")
            self.entries[place.key] = place, earlier

    def lacks_bias(self, site: Site) -> bool:
        """Whether a checkpoint's quantiser gave a bias to a layer that had none."""
        if not isinstance(site.module, nn.Linear) or site.module.bias is not None:
            return False
        name = self._entry_of(site.key)
        return bool(name and self._has_scheme(name) and _beside(name, "bias") in self._module)

    def _has_scheme(self, name: str) -> bool:
        return name in self._module and bool(self._module.entries[name].scheme)

    def _is_of_a_quantizer(self, name: str) -> bool:
        """The scales of a layer's input or cache, and what is there only to be saved again."""
        if name.rpartition(".")[2] in ("weight", "bias"):
            return False
        return any(self._has_scheme(_beside(name, leaf)) for leaf in ("weight", "k_proj.weight"))

    def problems(self) -> list[str]:
        # A further name for values that are used loses nothing, unless it is of a further layer.
        used = {self._original(name) for name in self._keys.names.values()}
        unused = [
            self._prefix + name
            for name in self._keys.unused
            if (self._original(name) not in used or re.search(r"(^|\.)\d+\.", name))
            and not self._is_of_a_quantizer(self._prefix + name)
        ]
        converted = [self._prefix + name for name in self._keys.converted]
        kinds = {
            "{}": self._misfits,
            "it lacks {}": self._lacking,
            "the model has no place for its {}": unused,
            "transformers would convert its {}: use from_pretrained() and to()": converted,
        }
        return [
            text.format(listed(list(dict.fromkeys(names)), _MOST_NAMED))
            for text, names in kinds.items()
            if names
        ]
