"""Choosing the type that each parameter has on a device, from names, shapes and types alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from ... import _arrays, _native
from ..._errors import InvalidError, from_status
from .places import Tie, Use
from .weight import FLOAT_TYPES


class Form(NamedTuple):
    """How a device holds a parameter."""

    dtype: torch.dtype  # the model's
    quantized: str | None = None
    transposed: bool = False  # the last two dimensions are swapped, so that K is last

    def nbytes(self, shape: Sequence[int]) -> int:
        stored = (*shape[:-2], shape[-1], shape[-2]) if self.transposed else tuple(shape)
        return _native.layout_bytes(self.quantized or FLOAT_TYPES[self.dtype], stored)


def _loaded_as(key: str, tie: Tie, quantize: str | None, override: str | None = None) -> str | None:
    """The quantised type that a module's load would give it under that name."""
    dtype = _native.weight_dtype(key, "f32", tuple(tie.parameter.shape), quantize, override)
    return None if dtype == "f32" else dtype


class Quantizing:
    """What to() was asked for. By default, parameters stay floats."""

    def __init__(
        self, weight_dtype: str | None = None, overrides: Mapping[str, str] | None = None
    ) -> None:
        try:
            self.weight_dtype = weight_dtype and _arrays.quantized_dtype(
                weight_dtype, "weight_dtype"
            )
        except InvalidError as error:
            raise from_status("wrong type", f"{error}. For a float type, give dtype=") from None
        self.overrides = _arrays.overrides(overrides)

    def __bool__(self) -> bool:
        return bool(self.weight_dtype or self.overrides)

    @property
    def types(self) -> set[str]:
        """That projections may get."""
        return {self.weight_dtype} if self.weight_dtype else {*self.overrides.values()} - {"keep"}

    def _usual(self, tie: Tie, uses: set[Use]) -> str | None:
        """The most careful of its names decides, and a table has the name of an embedding too."""
        if not uses or (Use.K_FIRST in uses and len(uses) > 1):
            return None
        keys = [place.key.replace(".base_layer.", ".") for place in tie.places]  # within PEFT's
        keys += ["embedding"] * (Use.TABLE in uses)
        choices = {_loaded_as(key, tie, self.weight_dtype) for key in keys}
        if None in choices:
            return None
        return next(iter(choices - {self.weight_dtype}), self.weight_dtype)

    def _matching(self, tie: Tie) -> list[str]:
        return [
            pattern
            for pattern in self.overrides
            if any(_loaded_as(place.key, tie, None, f"{pattern}=qint8") for place in tie.places)
        ]

    def forms(self, ties: Sequence[Tie], dtype: torch.dtype | None = None) -> dict[Tie, Form]:
        """`dtype` is the float type of them all, if they are to be converted."""
        forms: dict[Tie, Form] = {}
        matched: set[str] = set()
        for tie in ties:
            floats = dtype or tie.parameter.dtype
            if floats not in FLOAT_TYPES:
                raise from_status(
                    "wrong type",
                    f"{tie.key} is {floats}: a device takes float32, float16 or bfloat16",
                )
            uses = {use for place in tie.places if self and (use := place.use)}
            if patterns := self._matching(tie):
                matched.update(patterns)
                chosen = self.overrides[patterns[0]]
                quantized = None if chosen == "keep" else chosen
            else:
                quantized = self._usual(tie, uses)
            forms[tie] = Form(floats, quantized, bool(quantized) and uses == {Use.K_FIRST})
        for pattern in self.overrides:
            if pattern not in matched:
                raise from_status(
                    "not found",
                    f'the override "{pattern}" matches no float matrix: a pattern is for whole '
                    'names, such as "*.down_proj.weight"',
                )
        return forms
