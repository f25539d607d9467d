"""Lets calls that run the model's Python for one token each share a program.

A DynamicCache's tensors grow by a token, which would make each call's shapes new. Here they are
views of longer ones, whose length changes in steps. The views have PyTorch's values and shapes, and
only the attention reads the rest, under a mask.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_utils import AttentionInterface

from .._trace import pending
from .._trace.lazy import Lazy, Spec, Storage, is_remote
from .pages import PAGE

_C: Any = torch._C
_views: weakref.WeakKeyDictionary[Storage, Spec] = weakref.WeakKeyDictionary()  # then come zeros


def _room_for(tokens: int) -> int:
    """At most a page or a quarter more."""
    step = max(PAGE, 1 << tokens.bit_length() >> 3)
    return -(-tokens // step) * step


def _whole(view: Any) -> torch.Tensor | None:
    if type(view) is not Lazy or _views.get(view.memory) != view.spec:
        return None
    batch, heads, tokens, size = view.shape
    return view.as_strided((batch, heads, _room_for(tokens), size), view.stride())


def _appended(old: torch.Tensor, new: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
    tokens = old.shape[2]
    whole, room = _whole(old), _room_for(tokens + 1)
    if whole is None or whole.shape[2] < room:
        with _disable_current_modes():  # a program of its own
            whole = functional.pad(old, (0, 0, 0, room - tokens)).contiguous()
    view: Any = whole.index_copy(2, place, new)[:, :, : tokens + 1]
    if type(view) is Lazy:
        _views[view.memory] = view.spec
    return view  # type: ignore[no-any-return]


def _is_next(new: Any, old: Any) -> bool:
    """Whether it is one more token for a tensor that is on a device."""
    return (
        type(old) is Lazy
        and is_remote(old)
        and old.ndim == 4
        and (new.dtype, new.shape) == (old.dtype, (*old.shape[:2], 1, old.shape[3]))
    )


def _updating(kind: Any, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def update(layer: Any, key_states: Any, value_states: Any, *args: Any, **kwargs: Any) -> Any:
        is_stock = type(layer) is kind  # a subclass may keep more
        if not (
            is_stock
            and _is_next(key_states, layer.keys)
            and _is_next(value_states, layer.values)
            and pending.current.trace is not None
            and not (layer.is_sliding and layer.cumulative_length + 1 >= layer.sliding_window)
        ):
            return original(layer, key_states, value_states, *args, **kwargs)
        place = _place(layer.keys.shape[2])
        layer.keys = _appended(layer.keys, key_states, place)
        layer.values = _appended(layer.values, value_states, place)
        if layer.is_sliding:
            layer.cumulative_length += 1
        return layer.keys, layer.values

    return update


# Every layer gets the same tensors from these, so that a call sends each once.


@functools.lru_cache(16)
def _place(tokens: int) -> torch.Tensor:
    with _C._DisableTorchDispatch():
        return torch.tensor([tokens], device="cpu")


@functools.lru_cache(16)
def _first(tokens: int) -> torch.Tensor:
    with _C._DisableTorchDispatch():
        return (torch.arange(_room_for(tokens), device="cpu") < tokens).view(1, 1, 1, -1)


def _widened(mask: Any, tokens: int) -> torch.Tensor | None:
    if mask is None:
        return _first(tokens)
    if is_remote(mask) or mask.shape[-1] != tokens or mask.requires_grad:
        return None
    mask = mask.on_host() if type(mask) is Lazy else mask
    hidden = -torch.inf if mask.is_floating_point() else 0
    with _C._DisableTorchDispatch():
        return functional.pad(mask, (0, _room_for(tokens) - tokens), value=hidden)


def _attend(
    original: Callable[..., Any],
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    keys, values = _whole(key), _whole(value)
    if (
        keys is not None
        and values is not None
        and query.shape[2] == 1
        and kwargs.get("position_bias") is None
        and not _is_watched()
        and (mask := _widened(attention_mask, key.shape[2])) is not None
    ):
        key, value, attention_mask = keys, values, mask
    return original(module, query, key, value, attention_mask, *args, **kwargs)


def _is_watched() -> bool:
    """Whether a user's code would see what the attention is given."""
    is_patched = functional.scaled_dot_product_attention is not _C._nn.scaled_dot_product_attention
    return is_patched or bool(_C._len_torch_function_stack())


def _is_stock(function: Any) -> bool:
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("transformers.")


def install() -> None:
    for kind in (DynamicLayer, DynamicSlidingWindowLayer):
        if _is_stock(kind.update):
            kind.update = _updating(kind, kind.update)  # type: ignore[method-assign]
    original: Any = AttentionInterface._global_mapping["sdpa"]
    if _is_stock(original):  # a guard sees it through a partial
        AttentionInterface.register("sdpa", functools.partial(_attend, original))
