"""Moving a model's parameters to devices and back.

Each move first does all that can fail, and only then changes the model.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from ..._errors import from_status
from ..._module import pattern_for
from ..._session import Session
from .._import_torch import share_cores_with
from .._trace import pending
from .._trace.forward import is_wrapped, unwrap, wrap
from .._trace.uploads import forget_kept
from .activations import Activations, Chooser
from .forms import Form, Quantizing
from .left import warn_of_what_stays
from .memory import trim_heap
from .neighbours import join_neighbours
from .offloaded import taking_offloaded
from .placeholder import Placeholder, become, copy_attributes, fetch_state, on_host, parameter_for
from .placement import place
from .places import Tie, places_of, ties_of
from .watch import copy_out_of_files, has_aliases, is_held_elsewhere, overlapping
from .weight import FLOAT_TYPES, Weight, exact_type, stored_form

Model = TypeVar("Model", bound=nn.Module)


class Target(NamedTuple):
    """Where a parameter is, and as what."""

    session: Session
    form: Form
    activations: Activations | None


def target_of(tie: Tie) -> Target | None:
    """None unless all its places have the one weight."""
    parameter = tie.parameter
    if not isinstance(parameter, Placeholder) or parameter._is_alias():
        return None
    if any(place.parameter is not parameter for place in tie.places):
        return None
    weight = parameter.weight
    form = Form(weight.dtype, weight.quantized, weight.transposed)
    return Target(weight.session, form, weight.activations)


def weights_of(model: nn.Module) -> Iterator[Weight]:
    return (p.weight for p in model.parameters() if isinstance(p, Placeholder))


def session_of(module: nn.Module) -> Session | None:
    """Where the module's own parameters are. None if they are on the host, or it has none."""
    own: Iterable[object] = module._parameters.values()
    return next((p.weight.session for p in own if isinstance(p, Placeholder)), None)


def has_moved(model: nn.Module) -> bool:
    return Weight.ever_made and (any(map(is_wrapped, model.modules())) or any(weights_of(model)))


def install(model: nn.Module, weights: Mapping[str, Weight]) -> None:
    """Puts a placeholder under each key. Keys of one weight are tied. It cannot fail."""
    parameters = {}
    for weight, keys in Counter(weights.values()).items():
        parameters[weight], weight.keys = parameter_for(weight), keys
    for key, module, name in list(places_of(model)):
        if key in weights:
            copy_attributes(module._parameters[name], parameters[weights[key]])  # type: ignore[arg-type]
            module._parameters[name] = parameters[weights[key]]
    for module in model.modules():
        if session_of(module) and fetch_state not in module._state_dict_hooks.values():
            module._register_state_dict_hook(fetch_state)  # type: ignore[no-untyped-call]
        wrap(module)
    for session in {weight.session for weight in parameters}:
        share_cores_with(session)


def _require_values(tie: Tie) -> None:
    if not tie.parameter.is_cpu:
        advice = "from_pretrained() and attach() of devclient.torch need none"
        raise from_status(
            "invalid argument",
            f"{tie.key} is on {tie.parameter.device}, and has no values on the host: "
            + (advice if tie.parameter.is_meta else 'move it to "cpu"'),
        )


def _send(session: Session, targets: Mapping[Tie, Target]) -> dict[Tie, Weight]:
    """As one module. Each weight has the host's parameter for an origin that it does not follow."""
    origins = {tie: on_host(tie.parameter) for tie in targets}
    state, types = {}, {}
    for tie, (_, form, _) in targets.items():
        state[tie.key] = stored_form(origins[tie].detach().to(form.dtype), form.transposed)
        if form.quantized:
            types[pattern_for(tie.key)] = exact_type(form.quantized)
    module = session.load(state, overrides=types)
    weights = {}
    for tie, (_, form, activations) in targets.items():
        weight = Weight(tie.key, origins[tie], form.dtype, module[tie.key], form.transposed)
        weight.activations, weight.origins = activations, [origins[tie]]
        weights[tie] = weight
    return weights


def _tied_on_host(model: nn.Module, weights: Mapping[Tie, Weight]) -> set[Weight]:
    """Those that share memory with another tensor of the model, and the ties that have any view."""
    moving = {id(place.parameter) for tie in weights for place in tie.places}
    tensors = [
        tensor.weight.origin if isinstance(tensor, Placeholder) else tensor
        for tensor in (*model.parameters(), *model.buffers())
        if id(tensor) not in moving or (isinstance(tensor, Placeholder) and tensor._is_alias())
    ]
    tensors += [weight.origin for weight in weights.values()]
    shared = overlapping([tensor for tensor in tensors if tensor is not None])
    return {
        weight
        for tie, weight in weights.items()
        if id(weight.origin) in shared or (len(tie.places) > 1 and has_aliases(weight.origin))
    }


def _convert_origin(weight: Weight) -> None:
    if (origin := weight.origin) is not None and origin.dtype != weight.dtype:
        origin.data = origin.data.to(weight.dtype)


def move(model: nn.Module, targets: Mapping[Tie, Target]) -> None:
    """A parameter that somebody still holds afterwards is followed, and the others are freed."""
    pending.flush()
    by_session: dict[Session, dict[Tie, Target]] = defaultdict(dict)
    for tie, target in targets.items():
        _require_values(tie)
        by_session[target.session][tie] = target
    weights: dict[Tie, Weight] = {}
    for session, own in by_session.items():
        weights |= _send(session, own)
    by_key = {place.key: weights[tie] for tie in weights for place in tie.places}
    join_neighbours(model, by_key)

    tied = _tied_on_host(model, weights)
    install(model, by_key)
    for weight in weights.values():
        if weight not in tied and not is_held_elsewhere(weight.origins):
            weight.origins = []
        _convert_origin(weight)
    copy_out_of_files([origin for weight in weights.values() for origin in weight.origins])
    for weight in weights.values():
        if weight.origins:
            weight.follow(weight.origins[0])
    trim_heap()


def _moved_ties(model: nn.Module) -> list[Tie]:
    """One for each placeholder."""
    ties: dict[int, Tie] = {}
    for each in places_of(model):
        if isinstance(each.parameter, Placeholder):
            ties.setdefault(id(each.parameter), Tie()).places.append(each)
    return list(ties.values())


def convert(model: nn.Module, dtypes: Mapping[torch.dtype, torch.dtype]) -> None:
    """Gives the weights of some float types others, where they are."""
    targets = {}
    for tie in _moved_ties(model):
        if dtype := dtypes.get(tie.parameter.dtype):
            at = target_of(tie) or Target(tie.parameter.weight.session, Form(dtype), None)
            targets[tie] = at._replace(form=at.form._replace(dtype=dtype))
    move(model, targets)


def _is_all_of_it(tie: Tie) -> bool:
    """Whether no other module, and no parameter from before the move, stands for its weight."""
    weight = tie.parameter.weight
    weight.refresh()
    alone = weight.origin is None or weight.lent
    return alone and not tie.parameter._is_alias() and len(tie.places) >= weight.keys


def bring_home(model: nn.Module) -> None:
    pending.flush()
    arrived = [(tie, _is_all_of_it(tie), on_host(tie.parameter)) for tie in _moved_ties(model)]
    for tie, in_place, parameter in arrived:
        if in_place:
            become(tie.parameter, parameter)
        else:
            for _, module, name in tie.places:
                module._parameters[name] = parameter
    forget_kept(model.parameters())
    for module in model.modules():
        unwrap(module)
        hooks = module._state_dict_hooks
        for key in [key for key, hook in hooks.items() if hook is fetch_state]:
            del hooks[key]


def sessions_in(devices: Any) -> list[Session]:
    sessions = list(devices) if isinstance(devices, list | tuple) else [devices]
    if not sessions or not all(isinstance(each, Session) for each in sessions):
        raise TypeError("a model goes to a session from connect(), or to a list of them")
    return list(dict.fromkeys(sessions))


def to(
    model: Model,
    session: Session | Sequence[Session],
    *,
    weight_dtype: str | None = None,
    activation_dtype: str | None = None,
    overrides: Mapping[str, str] | None = None,
    dtype: torch.dtype | None = None,
) -> Model:
    """Moves the model to the session's device, and returns the model.

    With a list of sessions, each gets consecutive layers, in proportion to its free memory.

    The device quantises weights as Session.load() does, given `weight_dtype`, such as "qint4", and
    `overrides`. It rounds those layers' inputs to `activation_dtype`, such as "int8". `dtype`
    converts the whole model, as in nn.Module.to(). If the move fails, the model is as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError("devclient.torch.to() takes an nn.Module, and a session from connect()")
    quantizing = Quantizing(weight_dtype, overrides)
    move_model(model, sessions_in(session), quantizing, activation_dtype, dtype)
    return model


def _may_stay(tie: Tie) -> bool:
    """A stray float64 parameter does. A whole layer of them is refused."""
    return tie.parameter.dtype not in FLOAT_TYPES and not any(place.use for place in tie.places)


def _targets(
    model: nn.Module,
    choosers: Mapping[Session, Chooser],
    quantizing: Quantizing,
    dtype: torch.dtype | None,
) -> dict[Tie, Target]:
    """Of what has to be sent. With no type asked for, what is on these devices keeps its own."""
    forms = quantizing.forms([tie for tie in ties_of(model) if dtype or not _may_stay(tie)], dtype)
    present = {tie: target for tie in forms if (target := target_of(tie))}
    kept = {} if quantizing else {t: at for t, at in present.items() if at.session in choosers}
    forms |= {tie: at.form._replace(dtype=forms[tie].dtype) for tie, at in kept.items()}
    sizes = {tie: form.nbytes(tie.parameter.shape) for tie, form in forms.items()}
    targets = {}
    for tie, session in place(model, sizes, list(choosers)).items():
        activations = choosers[session].as_asked(forms[tie].quantized)
        if tie in kept and (own := kept[tie].activations):
            activations = own.on(session)
        targets[tie] = Target(session, forms[tie], activations)
    return {tie: target for tie, target in targets.items() if target != present.get(tie)}


def move_model(
    model: nn.Module,
    sessions: Sequence[Session],
    quantizing: Quantizing,
    activation_dtype: str | None,
    dtype: torch.dtype | None,
) -> None:
    """For to() and nn.Module.to(), to whose caller the warning goes."""
    choosers = {session: Chooser(session, activation_dtype) for session in sessions}
    for chooser in choosers.values():
        chooser.check(quantizing.types)
    with taking_offloaded(model):
        warn_of_what_stays(model, stacklevel=3)
        move(model, _targets(model, choosers, quantizing, dtype))
    if dtype is not None:
        nn.Module.to(model, dtype)
