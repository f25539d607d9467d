"""Moving a model's layers to a device and back.

Each move first does all that can fail, and only then changes the model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import torch
from torch import nn

from ... import _arrays
from ..._arrays import HostData
from ..._errors import InvalidError, from_status
from ..._session import Session
from .._block import fuse_block
from .._import_torch import share_cores_with
from .._layers import Layer, Slot, kind_of, layer_of
from .._siblings import join_siblings
from .activations import Activations, Chooser
from .left import warn_of_what_stays
from .placeholder import Placeholder, on_host, parameter_for
from .watch import copy_out_of_files, is_held_elsewhere
from .weight import DEVICE_TYPES, Weight, is_plain, stored_form

Model = TypeVar("Model", bound=nn.Module)


class Request(NamedTuple):
    """How to quantise layers. The default leaves them floats."""

    weight_dtype: str | None = None
    activation_dtype: str | None = None
    overrides: tuple[tuple[str, str], ...] = ()


# From a weight's quantised type, or None.
ActivationsOf: TypeAlias = Callable[[str | None], Activations | None]


class Site(NamedTuple):
    """A module that can move."""

    path: str
    module: nn.Module
    kind: type[Layer]

    def slots(self) -> Iterator[tuple[str, Slot, nn.Parameter]]:
        """Each parameter, after its key in the model's state dict."""
        for slot in self.kind.slots:
            parameter = self.module._parameters[slot.name]
            if parameter is not None:
                yield f"{self.path}.{slot.name}" if self.path else slot.name, slot, parameter


def sites_of(model: nn.Module) -> list[Site]:
    found = ((path, module, kind_of(module)) for path, module in model.named_modules())
    return [Site(path, module, kind) for path, module, kind in found if kind]


def layers_of(model: nn.Module) -> list[Layer]:
    return [layer for layer in map(layer_of, model.modules()) if layer]


def session_of(module: nn.Module) -> Session | None:
    """Where this layer is, or None if it is on the host."""
    layer = layer_of(module)
    return layer.session if layer else None


def _used_on_host(model: nn.Module, sites: list[Site]) -> list[torch.Tensor]:
    """The model's tensors, but for the places of those that are about to move."""
    moving = {(id(site.module), slot.name) for site in sites for _, slot, _ in site.slots()}
    tensors = [
        tensor.weight.origin if isinstance(tensor, Placeholder) else tensor
        for module in model.modules()
        for name, tensor in (*module._parameters.items(), *module._buffers.items())
        if (id(module), name) not in moving
        or (isinstance(tensor, Placeholder) and tensor._is_alias())
    ]
    return [tensor for tensor in tensors if tensor is not None]


def install(
    model: nn.Module,
    sites: list[Site],
    weights: dict[str, Weight],
    kept: dict[Weight, nn.Parameter],
) -> None:
    """`weights` is by key. A weight's parameter stays on the host if it is in `kept`."""
    parameters = dict(kept)
    for site in sites:
        if old := layer_of(site.module):
            old.dissolve()
        own = {slot.name: weights[key] for key, slot, _ in site.slots()}
        for name, weight in own.items():
            if weight not in parameters:
                parameters[weight] = parameter_for(weight)
            site.module._parameters[name] = parameters[weight]
        site.kind(site.module, own)
    for module in model.modules():
        join_siblings(module)
        fuse_block(module)
    for session in {weight.session for weight in weights.values()}:
        share_cores_with(session)


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """Its first and last address, or its identity if it has no memory."""
    if not is_plain(tensor) or tensor.is_nested or not tensor.numel() or not tensor.data_ptr():
        return id(tensor), id(tensor)
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + last * tensor.element_size()


def _overlapping(tensors: list[torch.Tensor]) -> set[int]:
    """The ids of those that share memory with another of the list."""
    found: set[int] = set()
    end, furthest = -1, 0
    for (first, last), identity in sorted((_span(tensor), id(tensor)) for tensor in tensors):
        if first <= end:
            found |= {identity, furthest}
        if last > end:
            end, furthest = last, identity
    return found


class _Entry(NamedTuple):
    parameter: nn.Parameter
    transposed: bool
    data: HostData


def _entry(
    key: str, slot: Slot, parameter: nn.Parameter, quantized: bool, dtype: torch.dtype
) -> _Entry:
    if dtype not in DEVICE_TYPES:
        raise from_status(
            "wrong type", f"{key} is {dtype}: a device takes float32, float16 or bfloat16"
        )
    if not parameter.is_cpu:
        advice = "devclient.torch.attach() needs none" if parameter.is_meta else 'move it to "cpu"'
        raise from_status(
            "invalid argument",
            f"{key} is on {parameter.device}, and has no values on the host: {advice}",
        )
    # A module quantises a matrix along its last dimension.
    transposed = quantized and slot.matrix and not slot.k_last
    data = stored_form(parameter.detach().to(dtype), transposed, flat=not slot.matrix)
    return _Entry(parameter, transposed, data)


def _send(
    model: nn.Module,
    sites: list[Site],
    session: Session,
    request: Request,
    activations_of: ActivationsOf,
    dtype: torch.dtype | None,
) -> list[Weight]:
    quantizes = bool(request.weight_dtype or request.overrides)
    entries: dict[str, _Entry] = {}
    names: dict[str, str] = {}  # each key's entry
    seen: dict[tuple[int, bool], str] = {}
    for site in sites:
        for key, slot, given in site.slots():
            parameter = on_host(given)
            names[key] = seen.setdefault((id(parameter), slot.k_last), key)
            if names[key] == key:
                entries[key] = _entry(key, slot, parameter, quantizes, dtype or parameter.dtype)
    module = session.load(
        {key: entry.data for key, entry in entries.items()},
        quantize=request.weight_dtype,
        overrides=dict(request.overrides),
    )
    weights = {}
    for key, (parameter, transposed, _) in entries.items():
        tensor = module[key] if transposed else module[key].reshape(parameter.shape)
        weights[key] = Weight(
            key, parameter, dtype or parameter.dtype, tensor, transposed, module, True
        )
        weights[key].activations = activations_of(weights[key].quantized)
        weights[key].request = request

    tied = _overlapping(_used_on_host(model, sites) + [p for p, _, _ in entries.values()])
    kept = {weights[key]: p for key, (p, _, _) in entries.items() if id(p) in tied}
    for key, (parameter, _, _) in entries.items():
        if parameter.dtype != weights[key].dtype:
            parameter.data = parameter.data.to(dtype)
        weights[key].origins = [parameter]
    install(model, sites, {key: weights[name] for key, name in names.items()}, kept)
    return list(weights.values())


def move(
    model: nn.Module,
    sites: list[Site],
    session: Session,
    request: Request,
    activations_of: ActivationsOf,
    dtype: torch.dtype | None,
) -> None:
    """A parameter that somebody still holds afterwards is followed, and the others are freed."""
    weights = _send(model, sites, session, request, activations_of, dtype)
    for weight in weights:
        if not is_held_elsewhere(weight.origins):
            weight.origins = []
    copy_out_of_files([origin for weight in weights for origin in weight.origins])
    for weight in weights:
        if weight.origins:
            weight.follow(weight.origins[0])


def has_moved(model: nn.Module) -> bool:
    """A layer that has been wrapped since the move is known only by its placeholders."""
    return bool(layers_of(model)) or any(isinstance(p, Placeholder) for p in model.parameters())


def bring_home(model: nn.Module) -> None:
    arrived = [
        (module, name, on_host(parameter))  # type: ignore[arg-type]
        for module in model.modules()
        for name, parameter in module._parameters.items()
        if isinstance(parameter, Placeholder)
    ]
    for layer in layers_of(model):
        layer.dissolve()
    for module, name, parameter in arrived:
        module._parameters[name] = parameter


def to(
    model: Model,
    session: Session,
    *,
    weight_dtype: str | None = None,
    activation_dtype: str | None = None,
    overrides: Mapping[str, str] | None = None,
    dtype: torch.dtype | None = None,
) -> Model:
    """Moves the model's linear layers to the session's device as one module, and returns the model.

    The device quantises their weights as Session.load() does, given `weight_dtype`, such as
    "qint4", and `overrides`. It rounds those layers' inputs to `activation_dtype`, such as "int8".
    `dtype` converts the whole model, as in nn.Module.to(). A warning names the layers that cannot
    move. If the move fails, the model is as it was.
    """
    if not isinstance(model, nn.Module) or not isinstance(session, Session):
        raise TypeError("devclient.torch.to() takes an nn.Module, and a session from connect()")
    if weight_dtype is not None:
        try:
            weight_dtype = _arrays.quantized_dtype(weight_dtype, "weight_dtype")
        except InvalidError as error:
            raise from_status("wrong type", f"{error}. For a float type, give dtype=") from None
    request = Request(weight_dtype, activation_dtype, tuple(_arrays.overrides(overrides).items()))
    move_model(model, session, request, dtype)
    return model


def _as_it_is(layer: Layer) -> Request | None:
    """The plain request that a layer already meets, however it came to the device."""
    return None if layer.activations else Request(layer.quantized)


def move_model(
    model: nn.Module, session: Session, request: Request, dtype: torch.dtype | None
) -> None:
    """For to() and nn.Module.to(), to whose caller the warning goes."""
    chooser = Chooser(session, request.activation_dtype)
    overridden = {dtype for _, dtype in request.overrides} - {"keep"}
    chooser.check([request.weight_dtype] if request.weight_dtype else overridden)
    warn_of_what_stays(model, stacklevel=3)

    def is_there(layer: Layer | None) -> bool:
        return (
            layer is not None
            and layer.session is session
            and request in (Request(), layer.request, _as_it_is(layer))
            and layer.is_intact()
        )

    sites = [site for site in sites_of(model) if not is_there(layer_of(site.module))]
    if sites:
        move(model, sites, session, request, chooser.as_asked, dtype)
    if dtype is not None:
        nn.Module.to(model, dtype)
