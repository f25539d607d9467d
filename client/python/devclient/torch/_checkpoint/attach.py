"""Giving a model the weights of a published module."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..._arrays import QUANTIZED
from ..._errors import from_status
from ..._module import Module
from ..._session import Session
from .._weights.activations import Chooser
from .._weights.left import warn_of_what_stays
from .._weights.move import Model, install
from .._weights.placeholder import Placeholder
from .._weights.places import Place as Site
from .._weights.places import Use, ties_of
from .._weights.watch import set_data
from .._weights.weight import DEVICE_TYPES, Weight
from .match import Match, fetch


def _sites(model: nn.Module) -> list[Site]:
    return [place for tie in ties_of(model) for place in tie.places]


def _weight(
    module: Module, name: str, use: Use | None, like: torch.Tensor, transposed: bool
) -> Weight:
    """What no matmul can use as it is gets a converted copy on the device."""
    tensor = module[name]
    usable = tensor.dtype in QUANTIZED and use and (use is Use.K_FIRST) == transposed
    if not usable and tensor.dtype != DEVICE_TYPES[like.dtype]:
        tensor = tensor.astype(DEVICE_TYPES[like.dtype])
    return Weight(name, like, like.dtype, tensor, transposed)


def _weights(
    match: Match, sites: list[Site], module: Module, chooser: Chooser
) -> dict[str, Weight]:
    """By key. The places of a tie share a weight if they share an entry."""
    weights: dict[str, Weight] = {}
    made: dict[tuple[int, str], Weight] = {}
    for site in sites:
        place, entry = match.entries[site.key]
        identity = place.tie, entry
        if identity not in made:
            weight = _weight(module, entry, site.use, site.parameter, entry in match.transposed)
            if weight.quantized:
                asked = chooser.as_asked(weight.quantized)
                weight.activations = asked or chooser.as_stored(module, entry)
            made[identity] = weight
        weights[site.key] = made[identity]
    chooser.check({weight.quantized for weight in made.values() if weight.quantized})
    return weights


def _like(old: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return nn.Parameter(values, old.requires_grad) if isinstance(old, nn.Parameter) else values


def _fill_in(match: Match, module: Module) -> dict[tuple[int, str], Any]:
    """Gives values to all that stays on the host, and returns those tensors by tie and entry."""
    staying = [(place, entry) for place, entry in match.entries.values() if not place.moves]
    olds = {(place.tie, entry): place.tensor for place, entry in staying}
    fetched = {key: fetch(module, key[1], old.dtype) for key, old in olds.items()}

    # Nothing can fail from here on. What has values stays the same object, for its other holders.
    tensors: dict[tuple[int, str], Any] = {}
    reused: set[int] = set()
    for (tie, entry), old in olds.items():
        if old.is_meta or isinstance(old, Placeholder) or tie in reused:
            tensors[tie, entry] = _like(old, fetched[tie, entry])
        else:
            set_data(old, fetched[tie, entry])
            tensors[tie, entry] = old
            reused.add(tie)
    for place, entry in staying:
        place.put(tensors[place.tie, entry])
    for place, values in match.computed:
        place.put(_like(place.tensor, values))
    return tensors


def _forget_broken_ties(model: nn.Module) -> None:
    """transformers lists a model's ties, and saves one name of each."""
    ties: dict[str, str] = getattr(model, "all_tied_weights_keys", {})
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for target, source in list(ties.items()):
        if parameters.get(target) is not parameters.get(source):
            del ties[target]


@contextlib.contextmanager
def _matched(model: nn.Module, sites: list[Site], module: Module, prefix: str) -> Iterator[Match]:
    """Layers get the biases that a quantiser gave them, and lose them again if the `with` fails."""
    with torch.inference_mode(False):
        match = Match(model, sites, module, prefix)
    grown: list[Any] = [site.module for site in sites if match.lacks_bias(site)]
    try:
        with torch.inference_mode(False):
            for layer in grown:
                bias = torch.empty(layer.weight.shape[0], dtype=layer.weight.dtype, device="meta")
                layer.bias = nn.Parameter(bias, layer.weight.requires_grad)
            match = Match(model, _sites(model), module, prefix) if grown else match
        yield match
    except BaseException:
        for layer in grown:
            layer.bias = None
        raise


def attach(
    model: Model,
    session: Session,
    name: str,
    *,
    prefix: str = "",
    activation_dtype: str | None = None,
) -> Model:
    """Runs the model's linear layers on a published module's weights, and returns the model.

    The module's names are the keys of the model's state dict, each after `prefix`. The model's
    other parameters and persistent buffers, such as embeddings and norms, are fetched from it. If
    anything is missing, is left over or does not fit, the model is as it was.

    A layer's input is rounded to `activation_dtype`, as by to(), or else as its checkpoint says.
    """
    chooser = Chooser(session, activation_dtype)
    module = session.attach(name)
    sites = _sites(model)
    with _matched(model, sites, module, prefix) as match:
        if problems := match.problems():
            raise from_status(
                "state mismatch",
                f'the module "{name}" does not fit the model: {"; ".join(problems)}',
            )
        warn_of_what_stays(model, stacklevel=2)

        weights = _weights(match, _sites(model), module, chooser)
        session.wait()  # for the converted copies, which the device may have had no room for
        with torch.inference_mode(False):
            _fill_in(match, module)
    install(model, weights)
    _forget_broken_ties(model)
    return model
