"""The table of rules. An op with none is decomposed by PyTorch, or else runs on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch

from ..._arrays import Shape
from .._graph.graph import Unsupported

aten: Any = torch.ops.aten
_Function = TypeVar("_Function", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}
METAS: dict[Any, Callable[..., Any]] = {}


class Result(NamedTuple):
    """What PyTorch says that an op gives."""

    dtype: str
    shape: Shape


def _register(table: dict[Any, Any], ops: tuple[Any, ...]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(ops, function))
        return function

    return register


def rule(*ops: Any) -> Callable[[_Function], _Function]:
    """Registers `function(graph, out, *args, **kwargs)` for overloads, or for whole packets.

    It is given the op's arguments with a View for each tensor, once PyTorch has checked them, and
    as `out` a Result, or a tuple of them. It returns a View for each, with that type and shape and
    any strides, or raises Unsupported, which may depend on anything but strides.

    Views, forms that work in place, and results with no elements need no rule.
    """
    return _register(RULES, ops)


def rules(table: Mapping[Any, Any]) -> Callable[[_Function], _Function]:
    """Registers one function for several ops. Its first argument is the op's entry in the table."""

    def register(function: _Function) -> _Function:
        RULES.update({op: functools.partial(function, entry) for op, entry in table.items()})
        return function

    return register


def named(names: str, form: str = "{}") -> dict[Any, str]:
    """A table of names, each for the op that is called so in that form."""
    return {getattr(aten, form.format(name)): name for name in names.split()}


def meta(*ops: Any) -> Callable[[_Function], _Function]:
    """Registers a stand-in for an op's meta kernel, where that does not do as the CPU's does."""
    return _register(METAS, ops)


def find(table: dict[Any, Callable[..., Any]], op: Any) -> Callable[..., Any] | None:
    return table.get(op) or table.get(op.overloadpacket) or table.get(str(op.overloadpacket))


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)
