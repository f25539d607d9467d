"""Laying the weights of neighbouring linear layers end to end.

Where such layers read one input, as an attention's projections do, one matmul then serves them all.
That saves a CPU some microseconds each time, which is a tenth of a small model's step.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from torch import nn

from ... import _ops
from ..._errors import ResourceError
from .._trace.support import runs_every_op
from .places import places_of
from .weight import Weight

_MOST_BYTES = 32 << 20  # beyond which the saving is lost in the time that they take


def _kind(weight: Weight | None) -> object:
    """Those of one kind can be rows of one tensor. None if it cannot."""
    if weight is None or weight.transposed or weight.tensor.dtype.endswith("_ordered"):
        return None
    return weight.session, weight.tensor.dtype, weight.tensor.shape[1:]


def _runs(model: nn.Module, weights: Mapping[str, Weight]) -> Iterator[list[Weight]]:
    """Of the weights of a module's linear layers, and of their biases."""
    found = {(module, name): weights.get(key) for key, module, name in places_of(model)}
    for parent in model.modules():
        if isinstance(parent, nn.Sequential):  # each of its layers reads the one before
            continue
        layers = [child for child in parent.children() if isinstance(child, nn.Linear)]
        for kind, alike in itertools.groupby(layers, lambda x: _kind(found.get((x, "weight")))):
            run = list(alike) if kind else []
            for name in ("weight", "bias"):
                yield list(dict.fromkeys(w for layer in run if (w := found.get((layer, name)))))


def _join(run: list[Weight]) -> None:
    session, first = run[0].session, run[0].tensor
    starts = [0, *itertools.accumulate(len(weight.tensor) for weight in run)]
    whole = session.zeros((starts[-1], *first.shape[1:]), first.dtype)
    parts = [whole[start:end] for start, end in itertools.pairwise(starts)]
    for weight, part in zip(run, parts, strict=True):
        _ops.copy(weight.tensor, out=part)
    session.wait()
    for weight, part, start in zip(run, parts, starts, strict=False):
        weight.tensor, weight.joined = part, (whole, start)


def join_neighbours(model: nn.Module, weights: Mapping[str, Weight]) -> None:
    """For weights that nothing else holds. They stay apart if the device lacks the room."""
    for run in _runs(model, weights):
        if len(run) < 2 or not runs_every_op(run[0].session):
            continue
        sizes = [weight.tensor.nbytes for weight in run]
        if all(sizes) and sum(sizes) <= _MOST_BYTES and len(set(map(_kind, run))) == 1:
            with contextlib.suppress(ResourceError):
                _join(run)
