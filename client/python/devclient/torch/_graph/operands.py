"""What each of devd's ops takes, from the library's description of it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ... import _native
from ..._arrays import Shape
from .view import View

_DENSE, _ROWS, _MATRIX, _ANY = range(4)  # dev_strides_t


class Definition(NamedTuple):
    address: int
    strides: dict[str, int]  # of each operand, in the order of a call
    defaults: dict[str, Any]  # of each parameter, likewise
    is_batched: bool  # its matrices must be evenly spaced

    def takes(self, role: str, view: View) -> bool:
        """Whether the operand may have the view's strides."""
        allowed = self.strides[role]
        if allowed == _ANY or view.is_dense:
            return True
        if self.is_batched and view.ndim > 3 and not view.view(_one_batch(view.shape)):
            return False
        unit = [n == 1 or s == 1 for n, s in zip(view.shape[-2:], view.strides[-2:], strict=True)]
        return any(unit) if allowed == _MATRIX else allowed == _ROWS and unit[-1]


def _one_batch(shape: Shape) -> Shape:
    return math.prod(shape[:-2]), *shape[-2:]


DEFINITIONS = {
    name: Definition(
        address,
        {operand[0]: operand[3] for operand in operands},
        {param: choices[0] if choices else 0 for param, _, _, choices in params},
        name == "matmul",
    )
    for address, name, _, operands, params in _native.op_list()
}
