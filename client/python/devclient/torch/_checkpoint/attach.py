"""Giving a model the values of a published module, or of any other source."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import nn

from ..._arrays import FLOATS, QUANTIZED, host_dtype
from ..._errors import from_status, printable
from ..._session import Session
from .._weights.activations import Chooser
from .._weights.forms import Quantizing
from .._weights.left import warn_of_what_stays
from .._weights.move import Model, install, sessions_in
from .._weights.neighbours import join_neighbours
from .._weights.placeholder import Placeholder
from .._weights.places import Tie
from .._weights.watch import is_held_elsewhere, set_data
from .._weights.weight import FLOAT_TYPES, Weight, download
from .assemble import assemble
from .computed import put, tensor_at
from .match import Match
from .need import Need
from .recipe import Recipe
from .source import Published, Source


@contextlib.contextmanager
def _matched(model: nn.Module, source: Source, prefix: str) -> Iterator[Match]:
    """Layers get the biases that a quantiser gave them, and lose them again if the `with` fails."""
    match = Match(model, source, prefix)
    grown = match.lacking_biases()
    try:
        for layer in grown:
            bias = torch.empty(layer.weight.shape[0], dtype=layer.weight.dtype, device="meta")
            layer.bias = nn.Parameter(bias, layer.weight.requires_grad)
        yield Match(model, source, prefix) if grown else match
    except BaseException:
        for layer in grown:
            layer.bias = None
        raise


def _weights(
    model: nn.Module,
    match: Match,
    source: Source,
    quantizing: Quantizing,
    choosers: Mapping[Session, Chooser],
) -> dict[Tie, Weight]:
    forms = quantizing.forms(list(match.moving))
    needs = [Need(tie, recipe, forms[tie]) for tie, recipe in match.moving.items()]
    weights: dict[Tie, Weight] = {}
    for module, share in source.modules(model, needs):
        weights |= {need.tie: need.weight(module, choosers[module.session]) for need in share}
        module.session.wait()  # for the copies, which the device may have had no room for
    types = {weight.quantized for weight in weights.values() if weight.quantized}
    for chooser in choosers.values():
        chooser.check(types)
    return {tie: weights[tie] for tie in match.moving}


def _fetch(source: Source, recipe: Recipe, dtype: torch.dtype) -> torch.Tensor:
    module, entry = source.module_with(recipe.names), recipe.entry
    if entry and entry.dtype not in (*FLOATS, *QUANTIZED):
        array = module[entry.name].numpy().view(host_dtype(entry.dtype)).reshape(entry.shape)
        return torch.from_numpy(array).to(dtype)
    tensor, transposed = assemble(recipe, module, "f32")
    values = download(tensor, dtype if dtype in FLOAT_TYPES else torch.float32).to(dtype)
    return values.mT.contiguous() if transposed else values


def _fill_in(values: Sequence[tuple[Tie, torch.Tensor]]) -> None:
    """What has values on the host stays the same object, for its other holders."""
    reused: set[int] = set()
    for tie, new in values:
        old = tensor_at(tie.places[0])
        if not (old.is_meta or isinstance(old, Placeholder) or id(old) in reused):
            set_data(old, new)
            reused.add(id(old))
            continue
        new = nn.Parameter(new, old.requires_grad) if isinstance(old, nn.Parameter) else new
        for place in tie.places:
            put(place, new)


def _origins(weights: Mapping[Tie, Weight]) -> dict[Weight, list[nn.Parameter]]:
    """The parameters on the host that the weights replace, each once, and in a list of its own."""
    found: dict[int, tuple[Weight, list[nn.Parameter]]] = {}
    for tie, weight in weights.items():
        old = tie.parameter
        if isinstance(old, Placeholder):
            old = None if old._is_alias() or old.weight.lent else old.weight.origin
        if old is not None and old.is_cpu:
            found.setdefault(id(old), (weight, [old]))
    return dict(found.values())


def _forget_broken_ties(model: nn.Module) -> None:
    """transformers lists a model's ties, and saves one name of each."""
    ties: dict[str, str] = getattr(model, "all_tied_weights_keys", {})
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for target, source in list(ties.items()):
        if parameters.get(target) is not parameters.get(source):
            del ties[target]


def take_values(
    model: nn.Module,
    source: Source,
    choosers: Mapping[Session, Chooser],
    quantizing: Quantizing,
    *,
    prefix: str = "",
    strict: bool = True,
) -> None:
    """Unless `strict`, entries that are left over give a warning, to the caller's caller."""
    with torch.inference_mode(False):
        with _matched(model, source, prefix) as match:
            grave, slight = match.problems()
            message = f"{source.title} does not fit the model: {'; '.join(grave + slight)}"
            if grave or (slight and strict):
                raise from_status("state mismatch", message)
            if slight:
                warnings.warn(printable(message), stacklevel=3)
            warn_of_what_stays(model, stacklevel=3)
            on_host = [
                (tie, _fetch(source, recipe, tensor_at(tie.places[0]).dtype))
                for tie, recipe in match.staying.items()
            ]
            weights = _weights(model, match, source, quantizing, choosers)
            by_key = {place.key: weights[tie] for tie in weights for place in tie.places}
            if not source.is_shared:
                join_neighbours(model, by_key)

        _fill_in(on_host + [(Tie([place]), values) for place, values in match.computed])
        origins = _origins(weights)
        install(model, by_key)
        _forget_broken_ties(model)
        for weight, holder in origins.items():
            if is_held_elsewhere(holder):
                set_data(holder[0], weight.load())
                weight.follow(holder[0])


def attach(
    model: Model,
    session: Session | Sequence[Session],
    name: str,
    *,
    prefix: str = "",
    activation_dtype: str | None = None,
) -> Model:
    """Runs the model on a published module's memory, and returns the model.

    The module's names are those of the model's checkpoint or state dict, each after `prefix`. With
    a list of sessions, each weight comes from the first whose module has it. If anything is
    missing, is left over or does not fit, the model is as it was.

    A layer's input is rounded to `activation_dtype`, as by to(), or else as its checkpoint says.
    """
    sessions = sessions_in(session)
    choosers = {each: Chooser(each, activation_dtype) for each in sessions}
    source = Published([each.attach(name) for each in sessions], name)
    take_values(model, source, choosers, Quantizing(), prefix=prefix)
    return model
