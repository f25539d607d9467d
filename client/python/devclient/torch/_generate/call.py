"""What a decoding loop passes to a model's forward, if a traced step could stand for that."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.utils.generic import ModelOutput

from ..._arrays import Array
from .pages import KINDS, Part

_WANT_MORE = ("output_attentions", "output_hidden_states", "output_router_logits")


class Signature(NamedTuple):
    """What the trace of a step depends on, beside the model and the number of rows."""

    prefix: str  # of the decoder's arguments
    cache_name: str
    has_positions: bool
    settings: tuple[tuple[str, Any], ...]
    context: tuple[tuple[Hashable, torch.Size, torch.dtype], ...]


class Call(NamedTuple):
    signature: Signature
    ids: Array  # [batch, new tokens]
    positions: Array  # likewise
    mask: Array | None  # [batch, all tokens]
    cache: Any  # a DynamicCache, or an EncoderDecoderCache of two
    context: Mapping[Hashable, torch.Tensor]  # the encoder's part, which no step changes

    @property
    def own_cache(self) -> Any:
        return getattr(self.cache, "self_attention_cache", self.cache)


def parse(arguments: Mapping[str, Any], has_encoder: bool) -> Call | None:
    given = {name: value for name, value in arguments.items() if value is not None}
    prefix = "decoder_" * has_encoder
    cache_name = "cache" if "cache" in given else "past_key_values"
    cache: Any = given.pop(cache_name, None)
    ids, positions, mask = (
        given.pop(prefix + name, None) for name in ("input_ids", "position_ids", "attention_mask")
    )
    if not all(_is_table(x) for x in (ids, positions, mask) if x is not None) or ids is None:
        return None
    if type(cache) is not (EncoderDecoderCache if has_encoder else DynamicCache):
        return None
    context = _take_context(given, cache) if has_encoder else {}
    if (
        context is None
        or not ids.numel()
        or ids.is_floating_point()
        or (positions is not None and positions.shape not in (ids.shape, (1, ids.shape[1])))
        or not all(type(value) in (bool, int, float, str) for value in given.values())
        or not given.get("use_cache")
        or any(given.get(name) for name in _WANT_MORE)
    ):
        return None
    forms = tuple((key, tensor.shape, tensor.dtype) for key, tensor in context.items())
    return Call(
        Signature(prefix, cache_name, positions is not None, tuple(given.items()), forms),
        ids.numpy(),
        np.broadcast_to(0 if positions is None else positions.numpy(), ids.shape),
        None if mask is None else mask.bool().numpy(),
        cache,
        context,
    )


def _is_table(x: Any) -> bool:
    return type(x) is torch.Tensor and x.ndim == 2 and x.is_cpu


def _take_context(given: dict[str, Any], cache: Any) -> dict[Hashable, torch.Tensor] | None:
    """None until a first call has filled the cache of the cross-attention."""
    encoded = given.pop("encoder_outputs", None)
    layers = cache.cross_attention_cache.layers
    if not (isinstance(encoded, ModelOutput) and layers and all(cache.is_updated.values())):
        return None
    context: dict[Hashable, torch.Tensor] = {"encoder_outputs": encoded[0]}
    if "attention_mask" in given:
        context["attention_mask"] = given.pop("attention_mask")
    for number, layer in enumerate(layers):
        context |= {Part(number, kind): getattr(layer, kind) for kind in KINDS}
    return context if all(isinstance(x, torch.Tensor) for x in context.values()) else None
