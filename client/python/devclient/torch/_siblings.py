"""Projections that share an input, such as Q, K and V, in one trip.

Their parent's code is not touched. The first to be called computes them all, and each of the others
takes its result only if it is then given the very same values. So a wrong guess costs time alone,
and one that is wrong a few times in a row is given up.
"""

from __future__ import annotations

import threading
from collections import Counter
from typing import NamedTuple

import torch
from torch import nn

from .. import _native
from .._tensor import Tensor
from ._layers import Linear, Product, layer_of
from ._trip import Trip
from ._weights.weight import Weight

_USUAL_NAMES = (
    ("q_proj", "k_proj", "v_proj"),
    ("query", "key", "value"),
    ("q", "k", "v"),
    ("wq", "wk", "wv"),
    ("q_lin", "k_lin", "v_lin"),
    ("to_q", "to_k", "to_v"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
)
_MOST_MISSES = 2


class _Guess(NamedTuple):
    leader: Trip
    layout: tuple[torch.Size, torch.dtype]
    values: bytes  # of the input, which its owner may yet change
    changes: int
    results: dict[Trip, torch.Tensor]


class _PerThread(threading.local):
    guess: _Guess | None = None


class Siblings:
    """Each member is known by the trip that it would make alone."""

    def __init__(self, layers: list[Linear]) -> None:
        self._shape = layers[0].session, layers[0].dtype, layers[0].width
        self._products = {layer.trip: layer.product for layer in layers}
        self._thread = _PerThread()
        self._misses: Counter[tuple[Trip, Trip]] = Counter()
        self._parties: dict[Trip, tuple[list[Trip], Trip]] = {}
        for layer in layers:
            self._lead(layer.trip, list(self._products))
            layer.siblings = self
            layer.fusions.add(self)

    def dissolve(self) -> None:
        self._products, self._parties, self._thread = {}, {}, _PerThread()
        self._misses.clear()

    def _lead(self, leader: Trip, party: list[Trip]) -> None:
        if len(party) < 2:
            self._parties.pop(leader, None)
            return
        products: list[Product] = [self._products[member] for member in party]

        def queue(x: Tensor, *outs: Tensor) -> None:
            for product, out in zip(products, outs, strict=True):
                product.queue(x, out)

        widths = [product.widths[1] for product in products]
        self._parties[leader] = party, Trip(*self._shape, widths, queue)

    def _abandon(self, guess: _Guess) -> None:
        for member in guess.results:
            self._misses[guess.leader, member] += 1
        if entry := self._parties.get(guess.leader):
            party = [m for m in entry[0] if self._misses[guess.leader, m] < _MOST_MISSES]
            if party != entry[0]:
                self._lead(guess.leader, party)

    def run(self, member: Trip, x: torch.Tensor) -> torch.Tensor:
        guess = self._thread.guess
        if guess:
            if (
                member in guess.results
                and guess.changes == Weight.changes
                and guess.layout == (x.shape, x.dtype)
                and _native.memory_equals(x.data_ptr(), guess.values)
            ):
                result = guess.results.pop(member)
                if not guess.results:
                    self._thread.guess = None
                if self._misses:
                    self._misses.pop((guess.leader, member), None)
                return result
            self._thread.guess = None
            self._abandon(guess)
        entry = self._parties.get(member)
        if not entry:
            return member.run(x)
        party, trip = entry
        changes = Weight.changes
        results = dict(zip(party, trip.run_apart(x), strict=True))
        result = results.pop(member)
        values = _native.memory_copy(x.data_ptr(), x.nbytes)
        self._thread.guess = _Guess(member, (x.shape, x.dtype), values, changes, results)
        return result


def join_siblings(parent: nn.Module) -> None:
    children = dict(parent._modules.items())  # a scripted module's is no dict
    for names in _USUAL_NAMES:
        groups: dict[object, list[Linear]] = {}
        for child in dict.fromkeys(map(children.get, names)):
            layer = layer_of(child) if child is not None else None
            if isinstance(layer, Linear):
                groups.setdefault((layer.session, layer.dtype, layer.width), []).append(layer)
        for layers in groups.values():
            if len(layers) > 1:
                Siblings(layers)
