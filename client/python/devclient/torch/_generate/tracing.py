"""Traces one step of a model: a token of each sequence, or a chunk of a prompt.

Only attention joins the tokens. So once that is paged, a chunk's may be those of any sequences.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer
from transformers.modeling_outputs import BaseModelOutput

from ..._arrays import Shape
from ..._session import Session
from .._trace.tape import Compiled
from .._trace.trace import NotRecordable, Trace
from . import attention
from .caches import empty_layer, is_plain, window_of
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
    has_logits: bool  # of each entry's last token
    windows: set[int]  # of its masks
    returns: type  # what the model's results are


class _Layer(DynamicLayer):  # type: ignore[no-untyped-call]
    """As in a static cache, its length is a tensor, and it gives more keys than it has."""

    def __init__(self, tracer: _Tracer, number: int, like: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tracer, self._number = tracer, number
        self.is_sliding, self.is_initialized = like.is_sliding, True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        tracer = self._tracer
        if self._number in tracer.written or (len(key_states), key_states.shape[2]) != tracer.shape:
            raise NotRecordable("it does not cache one key for each token and layer")
        *whole, written = attention.cached(key_states, value_states, self._number, tracer.width)
        tracer.written[self._number] = written
        return tuple(whole)

    def get_seq_length(self) -> Any:
        return self._tracer.trace.external("past", (), torch.int32).long()

    def get_mask_sizes(self, _: object) -> tuple[int, int]:
        return self._tracer.width * PAGE, 0


class _Tracer:
    def __init__(self, session: Session, shape: Shape, width: int) -> None:
        self.trace, self.shape, self.width = Trace(session, recording=True), shape, width
        self.written: dict[int, torch.Tensor] = {}
        self.windows: set[int] = set()

    def table(self, name: str) -> torch.Tensor:
        """Of a number for each token."""
        return self.trace.external(name, (math.prod(self.shape),), torch.int32).view(self.shape)

    def mask(self, window: int | None, dtype: torch.dtype) -> Any:
        if window is None:  # a model may make masks that none of its layers uses
            return self.trace.external(_ODD_MASK, (*self.shape, self.width * PAGE), dtype)[:, None]
        self.windows.add(window)
        return attention.causal_mask(self.table("ends"), self.width, window, dtype)

    def arguments(self, model: Any, signature: Signature, cache: Any) -> dict[str, Any]:
        prefix, given = signature.prefix, dict(signature.settings)
        given[prefix + "input_ids"] = self.table("ids").long()
        if signature.has_positions:
            given[prefix + "position_ids"] = self.table("positions").long()
        if prefix + "attention_mask" in inspect.signature(model.forward).parameters:
            real = torch.arange(self.width * PAGE) < self.table("ends")[:, -1:]
            given[prefix + "attention_mask"] = real.long()
        context = {
            name: self.trace.external(Context(name), shape, dtype)
            for name, shape, dtype in signature.context
        }
        if context:
            given["encoder_outputs"] = BaseModelOutput(context.pop("encoder_outputs"))
            given["attention_mask"] = context.pop("attention_mask", None)
            cache = EncoderDecoderCache(cache, _cross_cache(context))
        return given | {signature.cache_name: cache}


def _cross_cache(parts: dict[Hashable, Any]) -> DynamicCache:
    cache = DynamicCache()
    for number in range(len(parts) // 2):
        layer = empty_layer()
        layer.keys, layer.values = parts[Part(number, "keys")], parts[Part(number, "values")]
        layer.is_initialized = True
        cache.layers.append(layer)
    return cache


def trace_step(
    model: Any, session: Session, signature: Signature, shape: Shape, width: int
) -> Traced:
    """For ids of that shape, and a page table of that width.

    Raises NotRecordable, or whatever the model does.
    """
    cache = DynamicCache(config=model.config.get_text_config(decoder=True))
    if not is_plain(cache):
        raise NotRecordable("it caches more than keys and values")
    tracer, kept = _Tracer(session, shape, width), {window_of(layer) for layer in cache.layers}
    cache.layers = [_Layer(tracer, *each) for each in enumerate(cache.layers)]
    try:
        with torch.no_grad(), causal_masks_by(tracer.mask), tracer.trace.open():
            result = model.forward(**tracer.arguments(model, signature, cache))
        if not (tracer.windows and tracer.written) or not kept <= tracer.windows | {0}:
            raise NotRecordable("its masks do not say which of the cached keys it sees")
        if tracer.trace.host_ops:
            raise NotRecordable(f"it runs {', '.join(tracer.trace.host_ops)} on the host")
        extra = {name for name in result if not name.startswith("encoder_")}
        if extra != {"logits", signature.cache_name} or result.logits.ndim != 3:
            raise NotRecordable("it returns more than logits")
        has_logits = result.logits.shape[:2] == (shape[0], 1)  # a whole chunk's cost too much
        outputs = [*tracer.written.values(), *[result.logits] * has_logits]
        compiled = tracer.trace.compile(outputs)
        if any(slot.value == _ODD_MASK for slot in compiled.program.slots):
            raise NotRecordable("its mask is neither causal nor a sliding window")
        return Traced(compiled, has_logits, tracer.windows, type(result))
    finally:
        tracer.trace.abandon()
