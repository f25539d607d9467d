"""Traces one step of a model. Each row is a sequence's next token, and an entry of the batch.

So only attention can join the rows, and once that is paged, any of them may be one sequence's.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from ..._session import Session
from .._trace.tape import Compiled
from .._trace.trace import NotRecordable, Trace
from . import attention
from .caches import is_plain, window_of
from .call import Signature
from .masks import causal_masks_by
from .pages import PAGE, Part

_ODD_MASK = "odd mask"


class Context(NamedTuple):
    """The key of an input that is an entry of Call.context."""

    name: Hashable
    by: str = "context"


class Traced(NamedTuple):
    compiled: Compiled  # it gives the output of each layer's cache_write, and then any logits
    windows: set[int]  # of its masks
    returns: type  # what the model's results are


class _Layer(DynamicLayer):  # type: ignore[misc]
    """As in a static cache, its length is a tensor, and it gives more keys than it has."""

    def __init__(self, tracer: _Tracer, number: int, like: DynamicLayer) -> None:
        super().__init__()
        self._tracer, self._number = tracer, number
        self.is_sliding, self.is_initialized = like.is_sliding, True

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        tracer = self._tracer
        if self._number in tracer.written or len(keys) != tracer.rows:
            raise NotRecordable("it does not cache one key for each token and layer")
        *whole, written = attention.cached(keys, values, self._number, tracer.width)
        tracer.written[self._number] = written
        return tuple(whole)

    def get_seq_length(self) -> torch.Tensor:
        return self._tracer.trace.external("past", (), torch.int32).long()

    def get_mask_sizes(self, _: object) -> tuple[int, int]:
        return self._tracer.width * PAGE, 0


class _Tracer:
    def __init__(self, session: Session, rows: int, width: int) -> None:
        self.trace, self.rows, self.width = Trace(session, recording=True), rows, width
        self.written: dict[int, torch.Tensor] = {}
        self.windows: set[int] = set()

    def column(self, name: str) -> torch.Tensor:
        return self.trace.external(name, (self.rows,), torch.int32).long()[:, None]

    def mask(self, window: int | None, dtype: torch.dtype) -> Any:
        if window is None:  # a model may make masks that none of its layers uses
            return self.trace.external(_ODD_MASK, (self.rows, 1, 1, self.width * PAGE), dtype)
        self.windows.add(window)
        ends = self.trace.external("ends", (self.rows,), torch.int32)
        return attention.causal_mask(ends, self.width, window, dtype)

    def arguments(self, model: nn.Module, signature: Signature, cache: Any) -> dict[str, Any]:
        prefix, given = signature.prefix, dict(signature.settings)
        given[prefix + "input_ids"] = self.column("ids")
        if signature.has_positions:
            given[prefix + "position_ids"] = self.column("positions")
        if prefix + "attention_mask" in inspect.signature(model.forward).parameters:
            real = torch.arange(self.width * PAGE) < self.column("ends")
            given[prefix + "attention_mask"] = real.long()
        context = {n: self.trace.external(Context(n), *form) for n, *form in signature.context}
        if context:
            given["encoder_outputs"] = BaseModelOutput(context.pop("encoder_outputs"))
            given["attention_mask"] = context.pop("attention_mask", None)
            cache = EncoderDecoderCache(cache, _cross_cache(context))
        return given | {signature.cache_name: cache}


def _cross_cache(parts: dict[Hashable, Any]) -> DynamicCache:
    cache = DynamicCache()
    for number in range(len(parts) // 2):
        layer = DynamicLayer()
        layer.keys, layer.values = parts[Part(number, "keys")], parts[Part(number, "values")]
        layer.is_initialized = True
        cache.layers.append(layer)
    return cache


def trace_step(
    model: nn.Module, session: Session, signature: Signature, rows: int, width: int, logits: bool
) -> Traced:
    """For a page table of that width. Raises NotRecordable, or whatever the model does."""
    cache = DynamicCache(config=model.config.get_text_config(decoder=True))
    if not is_plain(cache):
        raise NotRecordable("it caches more than keys and values")
    tracer, kept = _Tracer(session, rows, width), {window_of(layer) for layer in cache.layers}
    cache.layers = [_Layer(tracer, *each) for each in enumerate(cache.layers)]
    try:
        with torch.no_grad(), causal_masks_by(tracer.mask), tracer.trace.open():
            result = model.forward(**tracer.arguments(model, signature, cache))
        if not (tracer.windows and tracer.written) or not kept <= tracer.windows | {0}:
            raise NotRecordable("its masks do not say which of the cached keys it sees")
        if tracer.trace.host_ops:
            raise NotRecordable(f"it runs {', '.join(tracer.trace.host_ops)} on the host")
        extra = {name for name in result if not name.startswith("encoder_")}
        if extra != {"logits", signature.cache_name} or result.logits.shape[:-1] != (rows, 1):
            raise NotRecordable("it returns more than a token's logits")
        outputs = [*tracer.written.values(), *[result.logits] * logits]
        compiled = tracer.trace.compile(outputs)
        if any(slot.value == _ODD_MASK for slot in compiled.program.slots):
            raise NotRecordable("its mask is neither causal nor a sliding window")
        return Traced(compiled, tracer.windows, type(result))
    finally:
        tracer.trace.abandon()
