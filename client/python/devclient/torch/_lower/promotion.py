"""PyTorch's rules for mixing types, and for Python's numbers among tensors."""

from __future__ import annotations

import math
from typing import TypeAlias

import torch

from ..._arrays import FLOATS
from .._graph.dtypes import DEVICE_TYPES, TORCH_TYPES
from .._graph.graph import Graph
from .._graph.view import View
from .rules import require

Operand: TypeAlias = View | float


def common_type(a: View, b: Operand) -> str:
    def like(x: Operand) -> torch.Tensor | float:
        if not isinstance(x, View):
            return x
        return torch.empty((0,) if x.ndim else (), dtype=TORCH_TYPES[x.dtype], device="meta")

    if isinstance(b, View) and a.dtype == b.dtype:
        return a.dtype
    dtype = torch.result_type(like(a), like(b))
    require(dtype in DEVICE_TYPES, f"no device computes in {dtype}")
    return DEVICE_TYPES[dtype]


def _converted(value: float, dtype: str) -> float:
    """Floats are rounded, and integers wrap."""
    require(not isinstance(value, complex), "it is given a complex number")
    if dtype == "bool":
        return bool(value)
    if dtype == "f32":
        return float(value)
    if dtype in FLOATS:
        return float(torch.tensor(float(value), dtype=TORCH_TYPES[dtype], device="cpu"))
    require(math.isfinite(value), f"{dtype} cannot hold {value}")
    limits = torch.iinfo(TORCH_TYPES[dtype])
    return (int(value) - limits.min) % (1 << limits.bits) + limits.min


def convert(g: Graph, x: Operand, dtype: str) -> View:
    if not isinstance(x, View):
        return g.constant(_converted(x, dtype), dtype)
    if x.dtype in FLOATS and dtype in ("int8", "uint8"):
        x = g.cast(x, "int32")  # so that it wraps
    return g.cast(x, dtype)


def held(g: Graph, x: Operand, dtype: str) -> View:
    """For an argument that PyTorch refuses if it overflows. The host then raises the error."""
    if isinstance(x, int | float) and dtype != "bool":
        is_float = dtype in FLOATS
        limits = (torch.finfo if is_float else torch.iinfo)(TORCH_TYPES[dtype])
        fits = limits.min <= x <= limits.max or (is_float and not math.isfinite(x))
        require(fits, f"{dtype} cannot hold {x}")
    return convert(g, x, dtype)


def operand(g: Graph, x: Operand, dtype: str) -> View:
    """The values of convert(), but as any float that holds them, which arithmetic takes."""
    if dtype not in FLOATS:
        return convert(g, x, dtype)
    if not isinstance(x, View):
        return g.constant(_converted(x, dtype), "f32")
    return x if x.dtype in FLOATS and dtype == "f32" else g.cast(x, dtype)


def binary(g: Graph, function: str, a: Operand, b: Operand, dtype: str) -> View:
    return g.binary(function, operand(g, a, dtype), operand(g, b, dtype), dtype)


def compare(g: Graph, function: str, a: View, b: Operand) -> View:
    dtype = common_type(a, b)
    return g.binary(function, operand(g, a, dtype), operand(g, b, dtype), "bool")
