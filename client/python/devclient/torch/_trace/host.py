"""Running one op with PyTorch's own kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._weights.placeholder import Placeholder
from .lazy import Lazy, Spec
from .settle import fetch
from .signature import map_tensors

_C: Any = torch._C


def run(op: Any, args: Any, kwargs: Any, adopt: Callable[[torch.Tensor, bool], Any]) -> Any:
    """`adopt` is given each new tensor, and whether that shares an argument's memory."""
    given: list[Any] = []
    map_tensors(given.append, args, kwargs)
    fetch([each.memory for each in given if type(each) is Lazy])

    writes = hasattr(op, "_schema") and op._schema.is_mutable

    def plain(tensor: Any) -> Any:
        if type(tensor) is Lazy:
            return tensor.on_host()
        if isinstance(tensor, Placeholder) and not writes:
            return tensor._part_of(tensor.weight.load_cached())
        return tensor

    plains = list(map(plain, given))
    remaining = iter(plains)
    args, kwargs = map_tensors(lambda _: next(remaining), args, kwargs)

    def returned(value: torch.Tensor) -> Any:
        same, shares = None, False
        for before, used in zip(given, plains, strict=True):
            if value is used:
                same = before
            elif value.layout is used.layout is torch.strided and _C._is_alias_of(value, used):
                shares = True
                if type(before) is Lazy:
                    before.memory.exposed = True
        if same is None:
            return adopt(value, shares)
        if type(same) is Lazy:
            _follow(same, value)
        return same

    result = op(*args, **kwargs)
    (mapped,), _ = map_tensors(returned, [result], {})
    return tuple(mapped) if isinstance(result, tuple) else mapped


def _follow(lazy: Lazy, plain: torch.Tensor) -> None:
    """An op may resize its `out`, and set_() gives a tensor other memory."""
    if not _C._is_alias_of(plain, lazy.memory.host):
        lazy.data = plain
    elif Spec.of(plain) != lazy.spec:
        lazy.change_layout(Spec.of(plain))
