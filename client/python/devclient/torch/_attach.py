"""Giving a model the weights of a published module."""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from .._arrays import FLOATS, QUANTIZED, host_dtype
from .._errors import from_status
from .._module import Module
from .._session import Session
from ._layers import Experts, Slot
from ._move import Model, Site, install, require_float, sites_of, used_on_host
from ._weight import DEVICE_TYPES, Weight, download

_MOST_NAMED = 8


class _Matcher:
    """Finds each of a model's tensors in a module, and collects what does not fit."""

    def __init__(self, model: nn.Module, module: Module, prefix: str) -> None:
        self.module = module
        self.problems: list[str] = []
        self._prefix = prefix
        # Hugging Face saves some models with their base model's name before each key, some without.
        self._base = getattr(model, "base_model_prefix", "") + "."
        self.keys: dict[int, list[str]] = defaultdict(list)  # a checkpoint has one of a tie's
        for key, tensor in (
            *model.named_parameters(remove_duplicate=False),
            *model.named_buffers(remove_duplicate=False),
        ):
            self.keys[id(tensor)].append(key)

    def find(self, tensor: torch.Tensor) -> str | None:
        for key in self.keys[id(tensor)]:
            for name in (key, key.removeprefix(self._base), self._base + key):
                if self._prefix + name in self.module:
                    return self._prefix + name
        return None

    def match(self, tensor: torch.Tensor, transposed: bool = False) -> str | None:
        name, key = self.find(tensor), self.keys[id(tensor)][0]
        if name is None:
            self.problems.append(f"it lacks {self._prefix}{key}")
            return None
        entry = self.module.entries[name]
        shape = tuple(tensor.shape)
        if entry.shape != ((*shape[:-2], shape[-1], shape[-2]) if transposed else shape):
            self.problems.append(f"its {name} is {list(entry.shape)}, not {list(shape)}")
        elif tensor.dtype in DEVICE_TYPES and entry.dtype not in (*FLOATS, *QUANTIZED):
            self.problems.append(f"its {name} is {entry.dtype}, not a float or quantised type")
        else:
            return name
        return None


def _is_released_form(site: Site, matcher: _Matcher) -> bool:
    """gpt-oss is released with quantised experts as [E, N, K], where the model has [E, K, N]."""
    if site.kind is not Experts:
        return False
    votes = set()
    for _, slot, parameter in site.slots():
        name = matcher.find(parameter)
        if name and slot.matrix and matcher.module.entries[name].dtype in QUANTIZED:
            square = parameter.shape[-1] == parameter.shape[-2]
            votes.add(None if square else matcher.module.entries[name].shape != parameter.shape)
    if votes == {None}:
        matcher.problems.append(f"the shapes of {site.path} do not show which way round it is")
    return True in votes


def _weight(
    module: Module, name: str, slot: Slot, parameter: nn.Parameter, transposed: bool
) -> Weight:
    """What no matmul can use as it is gets a converted copy on the device."""
    tensor = module[name]
    usable = tensor.dtype in QUANTIZED and slot.matrix and slot.k_last != transposed
    if not usable and tensor.dtype != DEVICE_TYPES[parameter.dtype]:
        tensor = tensor.astype(DEVICE_TYPES[parameter.dtype])
    return Weight(name, parameter, parameter.dtype, tensor, transposed, module, writable=False)


def _fetch(module: Module, name: str, like: torch.Tensor) -> torch.Tensor:
    entry = module.entries[name]
    if entry.dtype in (*FLOATS, *QUANTIZED):
        dtype = like.dtype if like.dtype in DEVICE_TYPES else torch.float32
        values = download(module[name], dtype)
    else:
        array = module[name].numpy().view(host_dtype(entry.dtype)).reshape(entry.shape)
        values = torch.from_numpy(array)
    values = values.to(like.dtype)
    return nn.Parameter(values, like.requires_grad) if isinstance(like, nn.Parameter) else values


def _recompute(model: nn.Module, owner: nn.Module, name: str) -> torch.Tensor | None:
    """A buffer that no checkpoint has, such as rotary frequencies, if transformers can make it.

    That is tried on a copy of its owner, over two backgrounds, to see that all of it was written.
    """
    initialize: Any = getattr(model, "_init_weights", None)
    if initialize is None or not all(parameter.is_meta for parameter in owner.parameters()):
        return None
    results = []
    for background in (0, 1):
        twin = copy.copy(owner)
        twin._buffers = {
            key: None if buffer is None else torch.full_like(buffer, background, device="cpu")
            for key, buffer in owner._buffers.items()
        }
        with torch.no_grad():
            initialize(twin)
        results.append(twin.get_buffer(name))
    return results[0] if results[0].equal(results[1]) else None


def _fill_in(model: nn.Module, needed: set[int], matcher: _Matcher) -> dict[int, torch.Tensor]:
    """Values for the `needed` tensors that are on the meta device, by id."""
    values: dict[int, torch.Tensor] = {}
    for owner in model.modules():
        for name, tensor in (*owner._parameters.items(), *owner._buffers.items()):
            if (
                tensor is None
                or not tensor.is_meta
                or id(tensor) not in needed
                or id(tensor) in values
            ):
                continue
            if name in owner._non_persistent_buffers_set:
                if (computed := _recompute(model, owner, name)) is not None:
                    values[id(tensor)] = computed
                else:
                    key = matcher.keys[id(tensor)][0]
                    matcher.problems.append(f"no checkpoint has the buffer {key}: give it values")
            elif (entry := matcher.match(tensor)) and not matcher.problems:
                values[id(tensor)] = _fetch(matcher.module, entry, tensor)
    return values


def attach(model: Model, session: Session, name: str, *, prefix: str = "") -> Model:
    """Runs the model's linear layers on a published module's weights, and returns the model.

    The module's names are the keys of the model's state dict, each after `prefix`. Whatever else of
    the model is on the meta device, such as embeddings and norms, is fetched from the module. If
    anything is missing or does not fit, the model is as it was.
    """
    module = session.attach(name)
    matcher = _Matcher(model, module, prefix)
    sites = sites_of(model)
    weights: dict[str, Weight] = {}
    made: dict[tuple[int, bool], Weight] = {}
    for site in sites:
        released = _is_released_form(site, matcher)
        for key, slot, parameter in site.slots():
            require_float(key, parameter.dtype)
            transposed, identity = released and slot.matrix, (id(parameter), slot.k_last)
            if identity not in made and (entry := matcher.match(parameter, transposed)):
                made[identity] = _weight(module, entry, slot, parameter, transposed)
            if identity in made:
                weights[key] = made[identity]
    on_host = {id(tensor): tensor for tensor in used_on_host(model, sites)}
    with torch.inference_mode(False):
        values = _fill_in(model, set(on_host), matcher)
    if problems := list(dict.fromkeys(matcher.problems)):
        if len(problems) > _MOST_NAMED:
            problems[_MOST_NAMED:] = [f"and {len(problems) - _MOST_NAMED} more"]
        raise from_status(
            "state mismatch",
            f'the module "{name}" does not fit the model: {"; ".join(problems)}',
        )
    session.wait()  # for the converted copies, which the device may have had no room for

    kept: dict[Weight, Any] = {}
    for (parameter_id, _), weight in made.items():
        if parameter_id in on_host:
            kept[weight] = values.get(parameter_id, on_host[parameter_id])
            weight.follow(kept[weight])
    for owner in model.modules():
        tables: tuple[dict[str, Any], ...] = (owner._parameters, owner._buffers)
        for table in tables:
            table.update({key: values[id(t)] for key, t in table.items() if id(t) in values})
    install(model, sites, weights, kept)
    return model
