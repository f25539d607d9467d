"""One round trip: an input goes to the device, some ops run, and their outputs come back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch.autograd import forward_ad

from .. import _native
from .._arrays import resolved
from .._errors import UnsupportedError
from .._session import Session
from .._tensor import Tensor
from ._weights.watch import is_plain
from ._weights.weight import DEVICE_TYPES, Weight

# Decoding repeats a few small shapes, which are worth a graph and buffers of their own.
_MOST_PLANNED_ROWS = 16
_MOST_PLANS = 4

_is_tracing = torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active
_is_autocasting = torch.is_autocast_enabled


class GradientError(UnsupportedError, RuntimeError):
    """A gradient was asked for through a layer that is on a device."""

    status = "unsupported"


def _refuse() -> NoReturn:
    raise GradientError(
        "a layer on a devd device is for inference, and has no gradient: "
        'move it back with .to("cpu") to train through it'
    )


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        _refuse()

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        _refuse()


def prepare(x: object, width: int, dtype: torch.dtype) -> torch.Tensor | None:
    """`x` as the device needs it; or None, and PyTorch's own code must take it or refuse it."""
    if not is_plain(x) or not x.is_cpu or x.is_nested or _is_tracing() or _dispatch_modes():
        return None
    if _is_transformed():
        _refuse()
    if _is_autocasting("cpu") and x.dtype in DEVICE_TYPES:
        x = x.to(torch.get_autocast_dtype("cpu"))
    elif x.dtype is not dtype:
        return None
    shape = x.shape
    return resolved(x).contiguous() if shape and shape[-1] == width > 0 else None


def finish(result: torch.Tensor, x: torch.Tensor, others: Sequence[torch.Tensor]) -> torch.Tensor:
    """Makes `result` behave as if PyTorch had computed it from the rest, short of a gradient."""
    if torch.is_grad_enabled() or forward_ad._current_level >= 0:
        result = _NoGradient.apply(result, x, *others)  # type: ignore[no-untyped-call]
    return result


class _Plan(NamedTuple):
    graph: _native.Handle
    x: _native.Handle
    x_bytes: int
    out: _native.Handle
    out_bytes: int


class Trip:
    """`queue(x, *outs)` queues the ops from x [rows, width] to [rows, n] for each of `widths`."""

    def __init__(
        self,
        session: Session,
        dtype: torch.dtype,
        width: int,
        widths: Sequence[int],
        queue: Callable[..., object],
    ) -> None:
        self._session = session
        self._dtype = dtype
        self._width = width
        self._widths = list(widths)
        self._total = sum(widths)
        self._queue = queue
        self._plans: dict[int, _Plan] = {}
        self._changes = Weight.changes

    def _buffers(self, rows: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The outputs are parts of one tensor, so that one read brings them all."""
        self._session._require_running("calling a layer")
        x = self._session.zeros((rows, self._width), DEVICE_TYPES[dtype])
        whole = self._session.zeros(rows * self._total, DEVICE_TYPES[dtype])
        outs, first = [], 0
        for width in self._widths:
            outs.append(whole[first : first + rows * width].reshape(rows, width))
            first += rows * width
        return x, whole, outs

    def _plan(self, rows: int) -> _Plan:
        x, whole, outs = self._buffers(rows, self._dtype)
        with self._session.record() as graph:
            self._queue(x, *outs)
        plan = _Plan(graph._handle, x._handle, x.nbytes, whole._handle, whole.nbytes)
        self._plans = dict([*self._plans.items(), (rows, plan)][-_MOST_PLANS:])
        return plan

    def _run_once(self, rows: int, x: torch.Tensor, out: torch.Tensor) -> None:
        source, whole, outs = self._buffers(rows, x.dtype)
        source._handle.tensor_write(x.data_ptr(), x.nbytes)
        self._queue(source, *outs)
        whole._handle.tensor_read(out.data_ptr(), out.nbytes)

    def run(self, x: torch.Tensor) -> torch.Tensor:
        """Takes what prepare() gave. The result has one output after another."""
        *leading, _ = x.shape
        out = x.new_empty((*leading, self._total))
        rows = math.prod(leading)
        # Autocast converts the weights, and a graph would keep those copies.
        if rows > _MOST_PLANNED_ROWS or (rows and x.dtype is not self._dtype):
            self._run_once(rows, x, out)
        elif rows:
            if self._changes != Weight.changes:
                self._plans, self._changes = {}, Weight.changes
            graph, source, x_bytes, whole, out_bytes = self._plans.get(rows) or self._plan(rows)
            if self._session._recorder:
                self._session._require_running("calling a layer")
            try:
                graph.exchange(source, x.data_ptr(), x_bytes, whole, out.data_ptr(), out_bytes)
            except BaseException:
                self._plans = {}  # a buffer stays marked after a failed or a cancelled op
                raise
        return out

    def run_apart(self, x: torch.Tensor) -> Sequence[torch.Tensor]:
        out = self.run(x)
        rows = x.numel() // self._width
        if rows == 1:
            return out.split_with_sizes(self._widths, -1)
        parts = out.view(-1).split_with_sizes([rows * width for width in self._widths])
        return [part.view(*x.shape[:-1], n) for part, n in zip(parts, self._widths, strict=True)]
