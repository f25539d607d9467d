"""What of a model is where, and why."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn

from .._errors import printable
from .._session import Session
from ._trace.forward import host_ops
from ._weights.left import listed
from ._weights.memory import size_text
from ._weights.placeholder import Placeholder
from ._weights.placement import layers_of
from ._weights.places import places_of, why_it_stays
from ._weights.weight import FLOAT_TYPES, Weight

_NAMES_SHOWN = 3


@dataclass(frozen=True)
class Report:
    """Print it. `host_ops` names the ops that the model's calls so far have run on the host."""

    device_bytes: int
    host_bytes: int
    host_ops: list[str]
    _lines: list[str] = field(compare=False)

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines))


def _rows(groups: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """Each group has a title, and the bytes of its tensors by key. The largest comes first."""
    for title, sizes in sorted(groups.items(), key=lambda group: -sum(group[1].values())):
        yield f"  {size_text(sum(sizes.values())):>10}  {title}: {listed([*sizes], _NAMES_SHOWN)}"


def _total(groups: Mapping[str, Mapping[str, int]]) -> int:
    return sum(sum(sizes.values()) for sizes in groups.values())


def _type_of(weight: Weight) -> str:
    rounding = f" with {weight.activations.dtype} inputs" if weight.activations else ""
    return weight.tensor.dtype + rounding


def _on_devices(keys: Mapping[Weight, str]) -> dict[Session, dict[str, dict[str, int]]]:
    found: dict[Session, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
    for weight, key in keys.items():
        found[weight.session][_type_of(weight)][key] = weight.tensor.nbytes
    return found


def _runs(model: nn.Module, keys: Mapping[Weight, str]) -> dict[Session, list[list[str]]]:
    """The paths of each device's layers, in runs of consecutive ones. A tie counts once."""
    paths = {module: path or "the model" for path, module in model.named_modules()}
    runs: dict[Session, list[list[str]]] = defaultdict(list)
    unseen, last = set(keys), None
    for layer in layers_of(model):
        for parameter in (p for module in layer for p in module._parameters.values()):
            if isinstance(parameter, Placeholder) and parameter.weight in unseen:
                unseen.remove(parameter.weight)
                session = parameter.weight.session
                if session is not last:
                    runs[session].append([])
                runs[session][-1].append(paths[layer[0]])
                last = session
    return runs


def _run_text(paths: Sequence[str]) -> str:
    return paths[0] if paths[0] == paths[-1] else f"{paths[0]} to {paths[-1]}"


def _on_host(model: nn.Module, keys: Mapping[Weight, str]) -> dict[str, dict[str, int]]:
    tensors: dict[int, tuple[str, str, torch.Tensor]] = {}  # a reason, a key and the tensor
    for key, module, name in places_of(model):
        parameter = module._parameters[name]
        if parameter is not None and not isinstance(parameter, Placeholder):
            why = why_it_stays(module, parameter) or (
                "not moved, or replaced since the move"
                if parameter.dtype in FLOAT_TYPES
                else f"of type {parameter.dtype}"
            )
            tensors.setdefault(id(parameter), (why, key, parameter))
    for key, buffer in model.named_buffers():
        tensors.setdefault(id(buffer), ("buffers, sent when they are used", key, buffer))
    for weight, key in keys.items():
        if (origin := weight.origin) is not None:
            why = "copies that a state dict, an optimiser or the like holds"
            tensors.setdefault(id(origin), (why, key, origin))
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for why, key, tensor in tensors.values():
        empty = nn.parameter.is_lazy(tensor) or tensor.is_meta
        found[why][key] = 0 if empty else tensor.numel() * tensor.element_size()
    return found


def report(model: nn.Module) -> Report:
    """What of the model is on each device and on the host."""
    keys: dict[Weight, str] = {}
    for key, parameter in model.named_parameters():
        if isinstance(parameter, Placeholder):
            keys.setdefault(parameter.weight, key)
    for weight in keys:
        if not weight.session.closed:
            weight.refresh()  # which frees a copy that nothing holds any more
    devices, runs, host = _on_devices(keys), _runs(model, keys), _on_host(model, keys)
    ops = {op: why for module in model.modules() for op, why in host_ops(module).items()}

    lines = []
    for session, groups in devices.items():
        where = f"{session.device.name} at {session.endpoint}{', closed' * session.closed}"
        layers = listed([_run_text(run) for run in runs[session]], _NAMES_SHOWN)
        lines += [f"{where}: {size_text(_total(groups))}, {layers}", *_rows(groups)]
    lines += [f"host: {size_text(_total(host))}", *_rows(host)]
    lines.append(f"ops that have run on the host:{' none' * (not ops)}")
    lines += [f"  {op}: {why}" for op, why in sorted(ops.items())]
    return Report(sum(map(_total, devices.values())), _total(host), sorted(ops), lines)
