"""Rounding a layer's input to 8 bits on the device, before its matmul."""

from __future__ import annotations

from dataclasses import dataclass

from .. import _ops
from .._errors import InvalidError, from_status
from .._module import Module
from .._session import Session
from .._tensor import Tensor

_INT8 = ("qint8_g32", "qint8")  # the more exact first


@dataclass(frozen=True, eq=False)
class Activations:
    """The type to round to. Without a `scale`, each input gets its own."""

    dtype: str
    scale: Tensor | None = None
    zero_point: Tensor | None = None

    def round(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return _ops.quantize(x, self.dtype)
        return _ops.quantize(x, self.dtype, scale=self.scale, zero_point=self.zero_point)


class Chooser:
    """Chooses the activations of each weight, and asks the device once about each pair of types."""

    def __init__(self, session: Session, activation_dtype: str | None) -> None:
        if activation_dtype not in (None, "int8", "qint8"):
            raise from_status(
                "wrong type",
                f'activation_dtype is {activation_dtype!r}: give "int8", or dtype= for floats',
            )
        self._session = session
        self._asked = [Activations(dtype) for dtype in _INT8 if activation_dtype]
        self._answers: dict[tuple[str, str], bool] = {}

    def _multiplies(self, activations: str, weights: str) -> bool:
        if (activations, weights) not in self._answers:
            a, b = (self._session.zeros((32, 128), dtype) for dtype in (activations, weights))
            try:
                runs = self._session.supports("matmul", a, b, transpose_b=True)
            except InvalidError:  # no device has that pair
                runs = False
            self._answers[activations, weights] = runs
        return self._answers[activations, weights]

    def as_asked(self, weights: str | None) -> Activations | None:
        """For weights of that quantised type. Floats keep float activations."""
        if not (weights and self._asked):
            return None
        for activations in self._asked:
            if self._multiplies(activations.dtype, weights):
                return activations
        raise from_status(
            "unsupported",
            f"{self._session.device.name} cannot multiply int8 activations by {weights} weights: "
            "leave activation_dtype out, or choose integer weights such as qint8",
        )

    def as_stored(self, module: Module, name: str) -> Activations | None:
        """What the checkpoint says, if the device can do it. Floats are then more exact."""
        entry = module.entries[name]
        if not (entry.activation_dtype and self._multiplies(entry.activation_dtype, entry.dtype)):
            return None
        parts = [name.removesuffix("weight") + part for part in ("input_scale", "input_zero_point")]
        return Activations(entry.activation_dtype, *(module[p] for p in parts if p in module))
