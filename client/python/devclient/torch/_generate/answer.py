"""Stands in for a model's forward during one answer, with a recorded step wherever one is right."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
from typing import Any

import numpy as np
from torch import nn
from transformers.cache_utils import DynamicLayer

from ..._errors import Error, InvalidError, ResourceError, from_status
from .._graph.dtypes import TORCH_TYPES
from .._trace.trace import NotRecordable
from .._weights.memory import size_text
from .._weights.weight import download
from . import caches
from .call import Call, parse
from .decoder import Decoder
from .guard import Guard
from .pages import Pages
from .step import CHUNKS, Steps, guard_of


def log_general(model: nn.Module, why: object) -> None:
    log = logging.getLogger("devclient.torch")
    log.info("generate() calls %s without a recorded step: %s", type(model).__name__, why)


class _SameForEachBeam(DynamicLayer):  # type: ignore[no-untyped-call]
    """A layer of the cross-attention's cache. The beams of one input have the same entries."""

    def __init__(self, layer: Any) -> None:
        vars(self).update(vars(layer))

    def reorder_cache(self, beam_idx: object) -> None:
        pass


class Answer:
    """`model` is the stand-in. While `decoder` is set, its pages have the cache's contents."""

    def __init__(self, model: Any, guard: Guard, most: int, keeps_cache: bool) -> None:
        """It has `most` tokens at most. With `keeps_cache`, someone will look at the cache."""
        self._model, self.guard, self.most, self.keeps_cache = model, guard, most, keeps_cache
        config = model.config.get_text_config(decoder=True)
        self._vocabulary = getattr(config, "vocab_size", 0)
        self.positions = getattr(config, "max_position_embeddings", None) or sys.maxsize
        self.reads_logits = True  # or else the caller takes them from the decoder
        self.decoder: Decoder | None = None
        self._call: Call | None = None  # the latest
        self._undo = contextlib.ExitStack()
        # Other threads may be using the model, so this is a second one with the same attributes.
        self.model: Any = object.__new__(type(model))
        forward = functools.update_wrapper(functools.partial(self._forward), model.forward, (), ())
        vars(self.model).update(vars(model), forward=forward, _compiled_call_impl=None)

    def __enter__(self) -> Answer:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, _: object) -> None:
        try:
            if isinstance(failure, Error):
                self._explain(failure)
            elif failure is None and self.keeps_cache:
                self._repay()
        finally:
            self._close()
            del self.model  # it refers to this

    def _forward(self, **arguments: Any) -> Any:
        call = parse(arguments, self._model.config.is_encoder_decoder)
        try:
            if call is None:
                raise NotRecordable("no step takes these arguments")
            if call.ids.min() < 0 or call.ids.max() >= self._vocabulary:
                raise NotRecordable("a token is not in the vocabulary")
            decoder = self._step(call) if self._continues(call) else self._start(call)
        except NotRecordable as why:
            log_general(self._model, why)
            self._repay()
            return self._model.forward(**arguments)
        scores = decoder.logits
        logits = download(scores, TORCH_TYPES[scores.dtype])[:, None] if self.reads_logits else None
        return self._returns(logits=logits, **{call.signature.cache_name: call.cache})

    def is_current(self) -> bool:
        """Whether the model is as it was when its steps were looked up, and the cache is lent."""
        if not self.guard.holds():
            before, self.guard = self.guard, guard_of(self._model)
            if not self.guard.is_like(before):
                self._call = None
        return self._call is not None and self.decoder is not None and not self._loan.is_over

    def _continues(self, call: Call) -> bool:
        last = self._call if self.is_current() else None
        return (
            last is not None
            and call.cache is last.cache
            and (call.signature, call.ids.shape) == (last.signature, (len(last.ids), 1))
            and (call.mask is None or np.array_equal(call.mask, self._loan.real(1)))
        )

    def _step(self, call: Call) -> Decoder:
        assert self.decoder is not None
        self.decoder.positions = call.positions[:, -1]
        self.decoder.step(call.ids[:, -1])
        return self.decoder

    def _start(self, call: Call) -> Decoder:
        """Takes the cache, and reads the call's tokens."""
        self._repay()
        batch, new = call.ids.shape
        steps = Steps(self._model, self.guard, call.signature, batch)
        past = call.own_cache.get_seq_length()
        real = np.ones((batch, past + new), bool) if call.mask is None else call.mask
        _require_suitable(steps, call, real, past)
        # A chunk gives the logits of its last row, so a batch's last tokens take a step.
        is_whole = new > 1 and steps.chunks()[CHUNKS[0]].has_logits and batch == 1
        chunked = new if is_whole and new % CHUNKS[0] != 1 else new - 1
        prompts = real[:, past : past + chunked]

        self._call, self._returns = call, steps.first.returns
        pages = Pages(steps.forms, real[:, :past].sum(1))
        self.decoder = decoder = Decoder(steps, pages, call.context, self.most)
        decoder.reserve(prompts.sum(1))
        self._borrow(call, caches.Loan(call.own_cache, real, pages, decoder.reorder))
        done = decoder.read_prompts(call.ids[:, :chunked], call.positions[:, :chunked], prompts)
        self._loan.extend(chunked)
        if chunked < new:
            self._step(call)
        else:
            decoder.positions = call.positions[:, -1] + 1
        if done is not None and chunked < new:  # or else the logits carry its errors
            done.result()
        return decoder

    def _borrow(self, call: Call, loan: caches.Loan) -> None:
        self._loan = loan
        self._undo.callback(loan.cancel)
        if call.context:
            cross = call.cache.cross_attention_cache
            self._undo.callback(setattr, cross, "layers", cross.layers)
            cross.layers = list(map(_SameForEachBeam, cross.layers))

    def _repay(self) -> None:
        if self.decoder is not None:
            self._loan.repay()
            self._close()

    def _close(self) -> None:
        self._undo.close()
        if self.decoder is not None:
            self.decoder.close()
        self.decoder = None
        vars(self).pop("_loan", None)

    def _explain(self, failure: Error) -> None:
        """Raises a better error, if there is one. The steps behind this one fail unheard."""
        if self.decoder is None or not isinstance(failure, InvalidError | ResourceError):
            return
        pages = self.decoder.pages
        for session in {form.session for form in pages.forms.values()}:
            for _ in range(2 * len(pages.forms)):
                with contextlib.suppress(Error):
                    session.wait()
                    break
        if isinstance(failure, ResourceError):
            cause = (
                f"the cache does not fit: it needs {size_text(pages.nbytes)}, so shorten the text "
                "or the batch, or move the model with a smaller weight_dtype or to more devices"
            )
        elif self.decoder.positions.max() > self.positions:
            cause = f"the text is longer than the model's {self.positions} positions"
        else:
            return
        raise from_status(failure.status, f"{cause} ({failure})") from None


def _require_suitable(steps: Steps, call: Call, real: Any, past: int) -> None:
    new, cache = call.ids.shape[1], call.own_cache
    if real.shape != (len(call.ids), past + new) or not real[:, -1].all():
        raise NotRecordable("the mask does not end with the last token")
    if new > 1 and not steps.packs:
        raise NotRecordable("its prompt cannot go in chunks")
    if steps.first.reads_past and not real.all():
        raise NotRecordable("it counts the padding among the positions")
    if any(steps.first.windows) and (real[:, :-1] > real[:, 1:]).any():
        raise NotRecordable("its sliding window has padding within it")
    if not caches.fits(cache, steps.forms, len(call.ids), steps.first.windows):
        raise NotRecordable("the cache is not the usual one for this model")
