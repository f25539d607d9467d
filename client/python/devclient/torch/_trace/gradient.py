"""A result that PyTorch would differentiate raises when it is asked to."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NoReturn

import torch

from ..._errors import UnsupportedError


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


def derived(result: torch.Tensor, sources: Iterable[torch.Tensor]) -> torch.Tensor:
    """`result` itself, as if PyTorch had computed it from the sources."""
    return _NoGradient.apply([result], *sources)  # type: ignore[no-untyped-call, no-any-return]
