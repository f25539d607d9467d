"""transformers' usual logits processors, and the draw after them, as ops on the device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.generation import logits_process as stock

from ... import _ops
from ..._arrays import Array
from ..._tensor import Tensor

_NEVER = 2**62


class Ban(NamedTuple):
    """Tokens that may not follow a text of some lengths."""

    tokens: tuple[int, ...]
    lengths: range


def _ban(tokens: torch.Tensor, start: int = 0, stop: int = _NEVER) -> Ban:
    return Ban(tuple(tokens.flatten().tolist()), range(start, stop))


_BANS: dict[type, Callable[[Any], Ban]] = {
    stock.MinLengthLogitsProcessor: lambda p: _ban(p.eos_token_id, stop=p.min_length),
    stock.MinNewTokensLengthLogitsProcessor: lambda p: _ban(
        p.eos_token_id, stop=p.prompt_length_to_skip + p.min_new_tokens
    ),
    stock.SuppressTokensLogitsProcessor: lambda p: _ban(p.suppress_tokens),
    stock.SuppressTokensAtBeginLogitsProcessor: lambda p: _ban(
        p.begin_suppress_tokens, p.begin_index, p.begin_index + 1
    ),
}
# The parameter of `sample` for each, in the order that it applies them.
_PARAMETERS: dict[type, str] = {
    stock.RepetitionPenaltyLogitsProcessor: "penalty",
    stock.TemperatureLogitsWarper: "temperature",
    stock.TopKLogitsWarper: "top_k",
    stock.TopPLogitsWarper: "top_p",
}


def runs_on_device(processors: Sequence[Any]) -> bool:
    """Whether they are all known, with their usual options, and in an order that is equivalent."""
    kinds = [type(p) for p in processors]
    others = [kind for kind in kinds if kind not in _BANS]
    cuts = [p for p in processors if type(p) in (stock.TopKLogitsWarper, stock.TopPLogitsWarper)]
    return (
        others == [kind for kind in _PARAMETERS if kind in others]
        and cuts == list(processors[len(kinds) - len(cuts) :])
        and all(
            (p.filter_value, p.min_tokens_to_keep) == (-np.inf, 1) and getattr(p, "top_p", 1)
            for p in cuts
        )
    )


class Sampler:
    """A draw's seed follows from its sequence and its place, so that one may be made again.

    An answer takes one number from PyTorch's generator, however far it has run ahead.
    """

    def __init__(self, processors: Sequence[Any], random: bool) -> None:
        self._bans = [_BANS[type(p)](p) for p in processors if type(p) in _BANS]
        named = {_PARAMETERS[type(p)]: p for p in processors if type(p) in _PARAMETERS}
        self._parameters = {name: getattr(p, name) for name, p in named.items()}
        self._parameters["temperature"] = self._parameters.get("temperature", 1.0) * random
        self._unseen = getattr(named.get("penalty"), "prompt_ignore_length", None)
        self._seed = int(torch.randint(2**62, (), device="cpu")) if random else None
        self._bias: Tensor | None = None
        self._steady = range(0)  # the lengths for which that is right

    def begin(self, logits: Tensor, text: Array, padding: Array | None) -> None:
        """The next draws continue `text`, from logits [batch, vocabulary] like these.

        Where `padding` is not negative, it is a sequence's every token.
        """
        session, (batch, vocabulary) = logits.session, logits.shape
        self._length = text.shape[1]
        self._seeds = None if self._seed is None else session.zeros(batch, "int64")
        self._seen = self._padding = None
        if padding is not None:
            self._padding = session.tensor(padding >= 0), session.tensor(padding, "int32")
        if self._bias is not None and self._bias.session is not session:
            self._steady = range(0)
        if "penalty" in self._parameters:
            first = np.asarray(0 if self._unseen is None else self._unseen).reshape(-1, 1)
            counted = (np.arange(self._length) >= first) & (text >= 0) & (text < vocabulary)
            seen = np.zeros((batch, vocabulary), bool)
            seen[counted.nonzero()[0], text[counted]] = True
            self._seen, self._true = session.tensor(seen), session.tensor(True)

    def draw(self, logits: Tensor, tokens: Tensor) -> None:
        """Queues a draw into `tokens`. It may overwrite the logits."""
        if self._length not in self._steady:
            self._choose_bias(logits)
        if self._bias is not None:
            _ops.binary(logits, self._bias, "add", out=logits)
        if self._seeds is not None:
            self._seeds.write(np.arange(len(tokens)) + (self._seed + self._length * len(tokens)))
        _ops.sample(logits, out=tokens, seeds=self._seeds, seen=self._seen, **self._parameters)
        if self._padding is not None:
            _ops.select(*self._padding, tokens, out=tokens)
        if self._seen is not None:
            _ops.scatter(self._seen, tokens.reshape(-1, 1), self._true, -1, out=self._seen)
        self._length += 1

    def _choose_bias(self, logits: Tensor) -> None:
        edges = [n for _, lengths in self._bans for n in (lengths.start, lengths.stop)]
        self._steady = range(self._length, min([n for n in edges if n > self._length] + [_NEVER]))
        banned = [n for tokens, lengths in self._bans if self._length in lengths for n in tokens]
        bias = np.zeros(logits.shape[1], np.float32)
        bias[[n for n in banned if 0 <= n < len(bias)]] = -np.inf
        self._bias = logits.session.tensor(bias) if banned else None
