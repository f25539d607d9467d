"""A result that PyTorch would differentiate raises when it is asked to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import torch

from ..._errors import UnsupportedError

_C: Any = torch._C


class GradientError(UnsupportedError, RuntimeError):
    """A gradient was asked for through a layer that is on a device."""

    status = "unsupported"


def refuse() -> NoReturn:
    raise GradientError(
        "a layer on a devd device is for inference, and has no gradient: "
        'move it back with .to("cpu") to train through it'
    )


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: list[torch.Tensor], *sources: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return result.pop()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        refuse()


class _Overwritten(_NoGradient):
    @staticmethod
    def forward(ctx: Any, target: Any, *sources: torch.Tensor) -> Any:
        ctx.mark_dirty(target)
        return target


def can_have(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def recorded(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it with autograd back on, from the dispatch of an op."""
    with (
        _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.AutogradFunctionality, False),
        _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.ADInplaceOrView, False),
    ):
        return function(*args)


def origin(sources: Iterable[torch.Tensor]) -> torch.Tensor:
    """A tensor that depends on them all, and wants a gradient even if there are none."""
    anything = torch.empty(0, device="cpu", requires_grad=True)
    return derived(torch.empty(0, device="cpu"), [anything, *sources])


def overwritten(target: torch.Tensor, sources: Iterable[torch.Tensor]) -> None:
    """As if PyTorch had computed its values from the sources, in place."""
    if can_have(target):
        _Overwritten.apply(target, origin(sources))  # type: ignore[no-untyped-call]


def derived(result: torch.Tensor, sources: Iterable[torch.Tensor]) -> torch.Tensor:
    """`result` itself, as if PyTorch had computed it from the sources."""
    return _NoGradient.apply([result], *sources)  # type: ignore[no-untyped-call, no-any-return]
