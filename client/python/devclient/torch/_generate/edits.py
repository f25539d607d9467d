"""Counts the changes to modules' attributes, which spares a guard a walk for each token."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from torch import nn

_METHODS = ("__setattr__", "__delattr__", "add_module", "register_parameter", "register_buffer")

_lock = threading.Lock()
_users: set[object] = set()
_edits = [0]


def _counting(method: Any) -> Any:
    @functools.wraps(method)
    def edit(*args: Any, **kwargs: Any) -> None:
        method(*args, **kwargs)
        _edits[0] += 1

    return edit


_plain = {name: vars(nn.Module)[name] for name in _METHODS}
_counted = {name: _counting(method) for name, method in _plain.items()}


def count() -> int:
    return _edits[0]


def _replace(old: dict[str, Any], new: dict[str, Any]) -> None:
    """Anyone else's patch is left as it is."""
    for name in _METHODS:
        if vars(nn.Module)[name] is old[name]:
            setattr(nn.Module, name, new[name])


@contextlib.contextmanager
def counted() -> Iterator[None]:
    """Only for as long as it is needed, since torch.compile knows these methods by identity."""
    user = object()
    try:
        with _lock:
            _users.add(user)
            _replace(_plain, _counted)
        yield
    finally:
        with _lock:
            _users.discard(user)
            if not _users:
                _replace(_counted, _plain)
