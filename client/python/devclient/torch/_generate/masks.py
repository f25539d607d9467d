"""While a step is traced, transformers' masks are told by the functions that define them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from transformers import masking_utils


def _is_same(a: Any, b: Any) -> bool:
    """Functions are the same if their code is, and what they have captured."""
    if type(a) is not type(b):
        return False
    if type(a) is FunctionType:
        cells = [tuple(cell.cell_contents for cell in f.__closure__ or ()) for f in (a, b)]
        return a.__code__ is b.__code__ and _is_same(*cells)
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_is_same, a, b))
    return type(a) is int and a == b


def _window(function: Any, size: int | None) -> int | None:
    if function is masking_utils.causal_mask_function:
        return 0
    if size and _is_same(function, masking_utils.sliding_window_causal_mask_function(size)):
        return size
    return None


@contextlib.contextmanager
def causal_masks_by(make: Callable[[int | None, torch.dtype], torch.Tensor]) -> Iterator[None]:
    """`make` is given the window, or None for another kind of mask, and the type.

    One thread may be within it at a time. The others see no change.
    """
    thread = threading.get_ident()

    def replacing(original: Any) -> Any:
        def mask(*args: Any, **options: Any) -> Any:
            if threading.get_ident() != thread:
                return original(*args, **options)
            if options["mask_function"] is masking_utils.bidirectional_mask_function:
                if options["attention_mask"] is not None:  # to leave it out, it would read it
                    options["allow_is_bidirectional_skip"] = False
                return original(*args, **options)
            window = _window(options["mask_function"], options.get("local_size"))
            return make(window, options["dtype"])

        return mask

    registry = masking_utils.AttentionMaskInterface._global_mapping
    originals = {name: registry[name] for name in ("sdpa", "eager")}
    try:
        registry.update({name: replacing(original) for name, original in originals.items()})
        yield
    finally:
        registry.update(originals)
