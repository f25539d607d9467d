"""An MLP as one trip."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from torch import nn
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

from .. import _ops
from .._tensor import Tensor
from ._block_trace import Mlp, Step, trace
from ._layers import Forward, Layer, has_own_forward, layer_of
from ._trip import Trip, finish, prepare


def _out_width(step: Step) -> int:
    return step.layers[0].product.widths[1] // (2 if step.halves else 1)


def _side_by_side(step: Step, x: Tensor) -> Tensor:
    """Rows of gates and then values, from two matrices that may be far apart in a shared module."""
    rows, width = len(x), _out_width(step)
    both = x.session.zeros((2 * rows, width), x.dtype)
    step.layers[0].product.queue(x, both[:rows])
    step.layers[1].product.queue(x, both[rows:])
    if rows > 1:
        alternate = np.arange(2 * rows, dtype=np.int32).reshape(2, rows).T.ravel()
        both = _ops.gather_rows(both, x.session.tensor(alternate))
    return both.reshape(rows, 2 * width)


def _queue(steps: list[Step], x: Tensor, out: Tensor) -> None:
    for step in steps:
        target = out if step is steps[-1] else None
        if step.function is None:
            x = step.layers[0].product.queue(x, target)
        elif len(step.layers) == 2:
            x = _ops.activate(_side_by_side(step, x), step.function, gate="split", out=target)
        else:
            x = step.layers[0].product.queue(x)
            x = _ops.activate(x, step.function, gate="split" if step.halves else None, out=target)


class Block(Forward):
    """Whenever the module is not as it was traced, its own code runs, a trip for each layer."""

    def __init__(self, module: nn.Module, mlp: Mlp) -> None:
        super().__init__(module)
        self._mlp = mlp
        self._layers = [layer for step in mlp.steps for layer in step.layers]
        self._parameters = [parameter for layer in self._layers for parameter in layer.parameters]
        self._children = list(module._modules.items())
        self._forwards = [(vars(child), layer_of(child)) for child in mlp.called]
        self._hooks: list[Any] = [_global_forward_hooks, _global_forward_pre_hooks]
        for child in mlp.called:
            self._hooks += child._forward_hooks, child._forward_pre_hooks
        first = self._layers[0]
        self._input = first.width, first.dtype
        self._trip = Trip(
            first.session,
            first.dtype,
            first.width,
            [_out_width(mlp.steps[-1])],
            functools.partial(_queue, mlp.steps),
        )
        for layer in self._layers:
            layer.fusions.add(self)
        module.forward = self

    def _is_as_traced(self) -> bool:
        module = self.module()
        if module is None or type(module).forward is not self._code:
            return False
        if any(self._hooks) or list(module._modules.items()) != self._children:
            return False
        for attributes, forward in self._forwards:
            if attributes.get("forward") is not forward:
                return False
        for owner, name, value in self._mlp.attributes:
            if getattr(module if owner is None else owner, name, None) is not value:
                return False
        for dropout in self._mlp.dropouts:
            if dropout.training and dropout.p:
                return False
        return all(map(Layer.is_intact, self._layers))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        x = prepare(args[0], *self._input) if len(args) == 1 and not kwargs else None
        if x is None or not self._is_as_traced():
            return self.on_host(*args, **kwargs)
        return finish(self._trip.run(x), x, self._parameters)


def fuse_block(module: nn.Module) -> None:
    layers = sum(layer_of(child) is not None for child in module.children())
    if layers < 2 or has_own_forward(module):
        return
    mlp = trace(module)
    if mlp is None:
        return
    places = {(layer.session, layer.dtype) for step in mlp.steps for layer in step.layers}
    chained = all(
        _out_width(before) == after.layers[0].width
        for before, after in zip(mlp.steps, mlp.steps[1:], strict=False)
    )
    if len(places) == 1 and chained:
        Block(module, mlp)
