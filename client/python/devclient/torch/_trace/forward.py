"""The `forward` of a moved module, which runs the module's own under a trace."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

from torch import nn
from torch._compile import _disable_dynamo

from .. import _generate
from . import pending
from .call import call


class Forward:
    """It refers to its module weakly, so that dropping a model frees the device at once."""

    def __init__(self, module: nn.Module) -> None:
        self._module: Callable[[], nn.Module | None] = weakref.ref(module)
        self.own = vars(module).get("forward")  # what the instance had in place of its class's
        self.host_ops: dict[str, str] = {}

    @property
    def __self__(self) -> nn.Module:
        module = self._module()
        if module is None:
            raise ReferenceError("the module of this `forward` no longer exists")
        return module

    @property
    def __wrapped__(self) -> Any:
        """This gives inspect.signature() the module's own arguments."""
        module = self.__self__
        return self.own or MethodType(type(module).forward, module)

    def __getattr__(self, name: str) -> Any:
        """For libraries that wrap or inspect it as the method that it stands for."""
        if name not in ("__func__", "__code__", "__globals__", "__name__", "__qualname__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        """For whoever has kept it: a copy is the plain `forward` of the module's copy."""
        return _plain, (self.__self__, self.own)

    @_disable_dynamo  # so torch.compile takes only the code around the call
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if pending.current.trace is not None:
            return self.__wrapped__(*args, **kwargs)
        return call(self.__self__, self.__wrapped__, args, kwargs, self.host_ops)


def _plain(module: nn.Module, own: Any) -> Any:
    return own or MethodType(type(module).forward, module)


def outlive(module: nn.Module) -> None:
    """For a module that is being freed. It lives on if its `forward` is held, as with a method."""
    if "forward" in module.__dict__ and is_wrapped(module):
        forward = vars(module)["forward"]
        unwrap(module)
        forward._module = lambda: module


def is_wrapped(module: nn.Module) -> bool:
    return isinstance(vars(module).get("forward"), Forward)


def wrap(module: nn.Module) -> None:
    if not is_wrapped(module) and hasattr(type(module), "forward"):  # a scripted one has none
        vars(module)["forward"] = Forward(module)
        _generate.install()


@contextlib.contextmanager
def kept_outermost(module: nn.Module) -> Iterator[None]:
    """For a change to a wrapped module's `forward`. Whoever kept the old one can still call it."""
    known = host_ops(module)
    yield
    wrap(module)
    vars(module)["forward"].host_ops = known


def without_wrapper(state: dict[str, Any]) -> None:
    """Takes the wrapper out of a module's attributes."""
    forward = state.get("forward")
    if isinstance(forward, Forward):
        del state["forward"]
        if forward.own is not None:
            state["forward"] = forward.own


def unwrap(module: nn.Module) -> None:
    without_wrapper(vars(module))


def host_ops(module: nn.Module) -> dict[str, str]:
    """The ops that calls of this module have run on the host, each with the reason."""
    forward = vars(module).get("forward")
    return forward.host_ops if isinstance(forward, Forward) else {}
