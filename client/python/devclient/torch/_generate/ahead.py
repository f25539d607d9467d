"""Greedy decoding and sampling, with several steps in flight."""

from __future__ import annotations

import math
import time
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from transformers import GenerationMixin
from transformers.generation import stopping_criteria as stock

from ..._arrays import Array
from ..._errors import from_status
from ..._session import Session
from ..._tensor import Read
from .._trace.trace import NotRecordable
from .answer import Answer
from .caches import on_device
from .sampler import Sampler

_LEAST_AHEAD, _MOST_AHEAD = 3, 64  # steps in flight. Those after the last token are wasted
_delays: weakref.WeakKeyDictionary[Session, float] = weakref.WeakKeyDictionary()


def _measure_delay(session: Session) -> None:
    """Of a round trip, in seconds. Other threads' work adds to it, which only costs some steps."""
    if session not in _delays:
        probe = session.zeros(1)
        probe.numpy()  # it waits for what is queued
        start = time.perf_counter()
        probe.numpy()
        _delays[session] = time.perf_counter() - start


class Text:
    """The tokens so far, and which sequences have ended."""

    def __init__(self, prompt: torch.Tensor, criteria: Any, pad: Any, streamer: Any) -> None:
        self.length, self.is_done = prompt.shape[1], False
        self._ids = prompt.numpy().astype(np.int64)
        self._latest: list[list[int]] = []  # the columns that have yet to join those
        self._criteria, self._streamer = criteria, streamer
        self._ended = np.zeros(len(prompt), bool)
        self._pad: Any = pad if any(hasattr(each, "eos_token_id") for each in criteria) else None
        self.padding: Array | None = None  # for each sequence that has ended, and else -1
        # The criteria are not asked when it is plain that they would say no.
        self._ends: set[int] = set()
        self._unasked_below = math.inf
        for each in criteria:
            if type(each) is stock.EosTokenCriteria:
                self._ends.update(each.eos_token_id.flatten().tolist())
            elif type(each) is stock.MaxLengthCriteria:
                limits = (each.max_length, each.max_position_embeddings or math.inf)
                self._unasked_below = min(self._unasked_below, *limits)
            else:
                self._unasked_below = 0

    @property
    def ids(self) -> Array:
        if self._latest:
            self._ids = np.concatenate([self._ids, np.transpose(self._latest)], axis=1)
            self._latest.clear()
        return self._ids

    def tensor(self) -> torch.Tensor:
        return torch.from_numpy(self.ids.copy())

    def append(self, drawn: Array, padding_matters: bool) -> bool:
        """Returns whether the text is as it was drawn. Padding or a criterion may change it."""
        tokens = taken = drawn.tolist()
        if min(tokens) < 0:
            raise from_status(
                "out of range",
                f"sequence {tokens.index(-1)} has no token after its first {self.length}: its "
                "logits are NaN or all -inf, so check the weights, or try a wider float type",
            )
        if self.padding is not None:
            taken = np.where(self._ended, self.padding, drawn).tolist()
        self._latest.append(taken)
        self.length += 1
        as_drawn = taken == tokens or not padding_matters
        if self.length >= self._unasked_below or not self._ends.isdisjoint(taken):
            given = self.tensor()
            self._ended |= self._criteria(given, None).numpy().astype(bool)
            if not np.array_equal(given.numpy(), self._ids):
                self._ids, as_drawn = given.numpy(), False
            self.is_done = bool(self._ended.all())
            if self._pad is not None and self._ended.any():
                self.padding = np.where(self._ended, self._pad.numpy(), -1)
        if self._streamer is not None:
            self._streamer.put(torch.from_numpy(np.array(taken)))
        return bool(as_drawn)


def _draw(answer: Answer, logits: torch.Tensor, sampler: Sampler, text: Text, most: int) -> None:
    """Adds the token that the logits give, and up to `most` in all, while the steps stay right."""
    decoder = answer.decoder
    if decoder is None:
        scores = on_device(logits[:, -1], answer.guard.weights[-1].session)
    else:
        scores = decoder.logits
    tokens = None if decoder is None else decoder.tokens()
    if tokens is None:
        tokens, most = scores.session.zeros(len(scores), "int32"), 1
    sampler.begin(scores, text.ids, text.padding)
    sampler.draw(scores, tokens)
    flights: deque[Read] = deque([tokens.start_read()])
    taken, depth, start, delay = 0, _LEAST_AHEAD, 0.0, _delays.get(scores.session, 0)
    while flights:
        while decoder and len(flights) < min(2 if decoder.waits else depth, most - taken):
            try:
                decoder.step(None)
            except NotRecordable:  # for a longer text
                most = 0
                break
            sampler.draw(decoder.logits, tokens)
            flights.append(tokens.start_read())
        drawn = flights.popleft().result()
        if decoder:  # a callback's view of the cache ends at this token, and so may the run
            decoder.pages.steps -= len(flights)
        # The cache of a sequence that has ended gets the padding, if anyone is to see it.
        as_drawn = text.append(drawn, padding_matters=answer.keeps_cache)
        if not (decoder and as_drawn) or text.is_done or not answer.is_current():
            break
        decoder.pages.steps += len(flights)
        taken += 1
        if taken == 1:
            start = time.perf_counter()
        else:
            covering = 2 * delay * (taken - 1) / (time.perf_counter() - start)
            depth = min(_LEAST_AHEAD + int(covering), _MOST_AHEAD)


def _is_stock(model: Any, *names: str) -> bool:
    return all(
        getattr(getattr(model, name), "__func__", None) is getattr(GenerationMixin, name)
        for name in names
    )


def run_ahead(answer: Answer, text: Text, sampler: Sampler, config: Any, arguments: Any) -> Any:
    """As transformers' loop, but each call of the model may be followed by a run of steps.

    Returns the model's arguments as they are at the end.
    """
    model, answer.reads_logits = answer.model, False
    foreseeable = _is_stock(
        model, "prepare_inputs_for_generation", "_update_model_kwargs_for_generation"
    )
    _measure_delay(answer.guard.weights[0].session)
    first, longest = not config.is_assistant, text.length + answer.most
    outputs = model._prefill(text.tensor(), config, arguments, is_first_iteration=first)
    while True:
        before, most = text.length, longest - text.length if foreseeable else 1
        if answer.decoder and (left := answer.positions - int(answer.decoder.positions.max())) >= 0:
            # A step past the last position may fail, so it is not taken until it is needed.
            most = min(most, left + 1)
        _draw(answer, outputs.logits, sampler, text, most)
        arguments = model._update_model_kwargs_for_generation(
            outputs,
            arguments,
            is_encoder_decoder=model.config.is_encoder_decoder,
            **({"num_new_tokens": text.length - before} if foreseeable else {}),
        )
        if text.is_done:
            return arguments
        inputs = model.prepare_inputs_for_generation(
            text.tensor(), next_sequence_length=1, **arguments
        )
        outputs = model(**inputs, return_dict=True)
