"""Rounding a layer's input to 8 bits on the device, before its matmul."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from ... import _arrays, _ops
from ..._errors import InvalidError, from_status
from ..._module import Module
from ..._session import Session
from ..._tensor import Tensor

INPUT_SCALES = ("input_scale", "input_zero_point")  # entries beside a weight


@dataclass(frozen=True, eq=False)
class Activations:
    """The type to round to. Without a `scale`, each input gets its own."""

    dtype: str
    scale: Tensor | None = None
    zero_point: Tensor | None = None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Activations)
            and self.dtype == other.dtype
            and self.scale is other.scale
        )

    def __hash__(self) -> int:
        return hash((self.dtype, id(self.scale)))

    def on(self, session: Session) -> Activations:
        """The same rounding, on that device."""
        if self.scale is None or self.scale.session is session:
            return self
        parts = (self.scale, self.zero_point)
        return Activations(self.dtype, *(session.tensor(p.numpy()) for p in parts if p is not None))

    def round(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return _ops.quantize(x, self.dtype)
        return _ops.quantize(x, self.dtype, scale=self.scale, zero_point=self.zero_point)


def _candidates(activation_dtype: str | None) -> tuple[str, ...]:
    """As dev_activation_dtype() has them, the more exact first."""
    if activation_dtype is None:
        return ()
    if activation_dtype == "int8":
        return "qint8_g32", "qint8"
    return (_arrays.quantized_dtype(activation_dtype, "activation_dtype"),)


class Chooser:
    """Chooses the activations of each weight, and asks the device once about each pair of types."""

    def __init__(self, session: Session, activation_dtype: str | None) -> None:
        self._session, self._name = session, activation_dtype
        self._asked = [Activations(dtype) for dtype in _candidates(activation_dtype)]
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

    def _first_for(self, weights: str) -> Activations | None:
        return next((each for each in self._asked if self._multiplies(each.dtype, weights)), None)

    def check(self, weights: Collection[str]) -> None:
        """Refuses activations that go with none of those quantised types."""
        if self._asked and not weights:
            raise from_status(
                "invalid argument", "activation_dtype is for quantised weights, such as qint8 ones"
            )
        if self._asked and not any(map(self._first_for, weights)):
            raise from_status(
                "unsupported",
                f"{self._session.device.name} cannot multiply {self._name} activations by "
                f"{' or '.join(sorted(weights))} weights: leave activation_dtype out, or choose "
                "a pair such as int8 and qint8",
            )

    def as_asked(self, weights: str | None) -> Activations | None:
        """Floats keep float activations. So does an output layer, which is qint8 beside any fp8."""
        if weights and weights != "qint8":
            self.check([weights])
        return self._first_for(weights) if weights else None

    def as_stored(self, module: Module, name: str) -> Activations | None:
        """What the checkpoint says, if the device can do it. Floats are then more exact."""
        entry = module.entries[name]
        if not (entry.activation_dtype and self._multiplies(entry.activation_dtype, entry.dtype)):
            return None
        parts = [name.removesuffix("weight") + part for part in INPUT_SCALES]
        return Activations(entry.activation_dtype, *(module[p] for p in parts if p in module))
