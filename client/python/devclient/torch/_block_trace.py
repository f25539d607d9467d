"""Finds out whether a module's `forward` is an MLP, by running it on a symbol.

Names prove nothing, so this reads the code. It accepts only a straight line that uses nothing but
torch and the module's own attributes, and each of whose steps a device can do.
"""

from __future__ import annotations

import dis
import functools
import inspect
import types
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from .._ops import Activation
from ._layers import Linear, is_from_transformers, layer_of

_FUNCTIONS: dict[object, Activation] = {
    torch.relu: "relu",
    functional.relu: "relu",
    functional.silu: "silu",
    functional.gelu: "gelu",
}
_TRANSFORMERS_CLASSES: dict[str, Activation] = {
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "PytorchGELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "FastGELUActivation": "gelu_tanh",
}
_GELUS: dict[str, Activation] = {"none": "gelu", "tanh": "gelu_tanh"}


class _NotAnMlp(Exception):
    pass


@dataclass(frozen=True)
class Step:
    """From x to layers[0](x), or f of that, or f(layers[0](x)) · layers[1](x).

    With `halves`, the gates and the values are the two halves of layers[0](x).
    """

    layers: tuple[Linear, ...]
    function: Activation | None = None
    halves: bool = False


@dataclass
class Mlp:
    """The steps, and what must stay true of the module for them to be its `forward`."""

    steps: list[Step] = field(default_factory=list)
    called: list[nn.Module] = field(default_factory=list)
    dropouts: list[nn.Dropout] = field(default_factory=list)
    attributes: list[tuple[object, str, object]] = field(default_factory=list)  # of None: its own


class _Symbol:
    """A tensor that the code has computed. `made` lists them all, so that none goes unexplained."""

    def __init__(self, made: list[_Symbol], op: str, detail: Any, *inputs: _Symbol) -> None:
        self._made, self._op, self._detail, self._inputs = made, op, detail, inputs
        made.append(self)

    def __mul__(self, other: _Symbol) -> _Symbol:
        if not isinstance(other, _Symbol):
            raise _NotAnMlp
        return _Symbol(self._made, "multiply", None, self, other)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[_Symbol, ...]:
        if (chunks, dim) != (2, -1):
            raise _NotAnMlp
        return tuple(_Symbol(self._made, "half", i, self) for i in range(2))

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> _Symbol:
        (x,), options = args, kwargs or {}
        if func is functional.dropout and not (options["training"] and options["p"]):
            return x  # type: ignore[no-any-return]
        function = _FUNCTIONS[func]
        if func is functional.gelu:
            function = _GELUS[options.get("approximate", "none")]
        return _Symbol(x._made, "activate", function, x)


def _call(mlp: Mlp, child: nn.Module, x: _Symbol) -> _Symbol:
    if type(child).__call__ is not nn.Module.__call__:
        raise _NotAnMlp
    mlp.called.append(child)
    layer = layer_of(child)
    if isinstance(layer, Linear):
        return _Symbol(x._made, "linear", layer, x)
    kind = type(child)
    if "forward" in vars(child):
        raise _NotAnMlp
    mlp.attributes += (child, "__class__", kind), (kind, "forward", kind.forward)
    if type(child) is nn.Dropout:
        mlp.dropouts.append(child)
    if kind in (nn.Dropout, nn.Identity):
        return x
    if type(child) is nn.GELU:
        mlp.attributes.append((child, "approximate", child.approximate))
        function = _GELUS[child.approximate]
    elif kind in (nn.ReLU, nn.SiLU):
        function = "relu" if kind is nn.ReLU else "silu"
    elif is_from_transformers(kind, kind.__name__):
        function = _TRANSFORMERS_CLASSES[kind.__name__]
        if "act" in vars(child):
            mlp.attributes.append((child, "act", child.act))
    else:
        raise _NotAnMlp
    return _Symbol(x._made, "activate", function, x)


class _StandIn:
    """The `self` that the code sees."""

    def __init__(self, module: nn.Module, mlp: Mlp) -> None:
        self.subject = module, mlp

    def __getattribute__(self, name: str) -> Any:
        module, mlp = object.__getattribute__(self, "subject")
        value = False if name == "training" else getattr(module, name)
        if isinstance(value, nn.Module) and module._modules.get(name) is value:
            return functools.partial(_call, mlp, value)
        if not isinstance(value, bool | int | float | str) and value not in _FUNCTIONS:
            raise _NotAnMlp
        mlp.attributes.append((None, name, value))
        return value


def _is_plain(function: Any) -> bool:
    """Whether its result can depend only on its arguments, and it can affect nothing else."""
    if not isinstance(function, types.FunctionType) or function.__closure__:
        return False
    if function.__code__.co_argcount != 2 or inspect.isgeneratorfunction(function):
        return False
    harmless = {"nn", "functional", "relu", "silu", "gelu", "dropout"}
    of_torch = False
    for step in dis.get_instructions(function):
        if "JUMP" in step.opname or step.opname.startswith(
            ("FOR_", "IMPORT_", "SETUP_", "PUSH_EXC")
        ):
            return False
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR", "MAKE_FUNCTION", "BEFORE_WITH"):
            return False
        if step.opname == "LOAD_GLOBAL":
            value = function.__globals__.get(step.argval)
            of_torch = any(value is known for known in (torch, nn, functional, *_FUNCTIONS))
            if not of_torch:
                return False
        elif step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            of_torch = False
        elif of_torch and step.argval not in harmless:
            return False
    return True


def _take(symbol: _Symbol, op: str, used: set[_Symbol]) -> tuple[Any, _Symbol]:
    if symbol._op != op:
        raise _NotAnMlp
    used.add(symbol)
    return symbol._detail, symbol._inputs[0]


def _last_step(y: _Symbol, used: set[_Symbol]) -> tuple[Step, _Symbol]:
    """The step that gave `y`, and its input."""
    if y._op != "multiply":
        function, y = _take(y, "activate", used) if y._op == "activate" else (None, y)
        layer, x = _take(y, "linear", used)
        return Step((layer,), function), x
    used.add(y)
    gate, value = sorted(y._inputs, key=lambda symbol: symbol._op != "activate")
    function, gate = _take(gate, "activate", used)
    if gate._op == "half":
        (first, both), (second, same) = _take(gate, "half", used), _take(value, "half", used)
        layer, x = _take(both, "linear", used)
        if (first, second) != (0, 1) or both is not same or layer.product.widths[1] % 2:
            raise _NotAnMlp
        return Step((layer,), function, halves=True), x
    (gates, x), (values, same) = _take(gate, "linear", used), _take(value, "linear", used)
    if x is not same or gate is value or gates.product.widths != values.product.widths:
        raise _NotAnMlp
    return Step((gates, values), function), x


def trace(module: nn.Module) -> Mlp | None:
    mlp = Mlp()
    made: list[_Symbol] = []
    x = y = _Symbol(made, "input", None)
    forward = type(module).forward
    try:
        if forward is nn.Sequential.forward:
            for child in module:  # type: ignore[attr-defined]
                y = _call(mlp, child, y)
        elif _is_plain(forward):
            y = forward(_StandIn(module, mlp), x)
        used = {x}
        while y is not x:
            step, y = _last_step(y, used)
            mlp.steps.insert(0, step)
    except Exception:  # whatever it was, the code did something that a symbol cannot
        return None
    else:
        return mlp if len(used) == len(made) and len(mlp.steps) > 1 else None
    finally:
        made.clear()  # the cycle through it would keep the layers, and their device memory
