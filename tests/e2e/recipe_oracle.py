"""Makes and judges cases in the recipes' file formats, sharing no code with devctl."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy import ndarray as Array

BF16, F32, I8, I32 = map(np.dtype, (ml_dtypes.bfloat16, np.float32, np.int8, np.int32))
FP4, FP8 = np.dtype(ml_dtypes.float4_e2m1fn), np.dtype(ml_dtypes.float8_e4m3fn)
HIF8 = np.dtype(np.uint8)  # the codes, since ml_dtypes lacks the type
BLOCK = 32  # elements along K that share a scale
TILE_ROWS = 16  # rows in an NZ tile
GROUP_FILE = "input_groupList.bin"


@dataclass(frozen=True)
class Recipe:
    a: np.dtype
    b: np.dtype
    out: np.dtype = BF16
    nz_width: int = 0  # elements in a row of an NZ tile of B; 0 when B is always ND
    grouped: bool = False
    expected: str = "cpu_output.bin"
    result: str = "npu_out.bin"


RECIPES = {
    "matmul_a16w16": Recipe(BF16, BF16),
    "matmul_a32w32": Recipe(F32, F32, F32),
    "quant_matmul_int8": Recipe(I8, I8, I32),
    "quant_matmul_mxfp4": Recipe(FP4, FP4, nz_width=64),
    "quant_matmul_mxfp8": Recipe(FP8, FP8, nz_width=32),
    "weight_quant_matmul_mxfp8fp4": Recipe(FP8, FP4, nz_width=32),
    "quant_grouped_matmul_mxfp4": Recipe(FP4, FP4, nz_width=64, grouped=True),
    "quant_grouped_matmul_mxfp8": Recipe(FP8, FP8, nz_width=32, grouped=True),
    "weight_quant_grouped_matmul_mxfp8fp4": Recipe(
        FP8, FP4, nz_width=32, grouped=True, expected="output_cpu.bin", result="output_npu.bin"
    ),
    "quant_matmul_hifp8": Recipe(HIF8, HIF8),
    "quant_grouped_matmul_hif8": Recipe(HIF8, HIF8, grouped=True),
}


def hif8_values() -> Array:
    """By code. After the sign, a prefix gives the widths of the exponent and of the mantissa."""
    values = np.zeros(128)
    values[1:8] = 2.0 ** np.arange(-22, -15)
    values[8:16] = 1 + np.arange(8) / 8
    for prefix, exponent_bits, mantissa_bits in (
        (0x10, 0, 3),
        (0x20, 1, 3),
        (0x40, 2, 2),
        (0x60, 3, 1),
    ):
        for negative, e, m in np.ndindex(2, 2**exponent_bits, 2**mantissa_bits):
            code = prefix | (negative << exponent_bits | e) << mantissa_bits | m
            exponent = (2**exponent_bits + e) * (-1) ** negative
            values[code] = 2.0**exponent * (1 + m / 2**mantissa_bits)
    values[0x6F] = np.inf
    return np.concatenate([values, [np.nan], -values[1:]])


HIF8_VALUES = hif8_values()


def decode(elements: Array) -> Array:
    return HIF8_VALUES[elements] if elements.dtype == HIF8 else elements.astype(np.float64)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def read(path: Path, dtype: np.dtype | type, count: int) -> Array:
    size, wanted = path.stat().st_size, count * np.dtype(dtype).itemsize
    assert size == wanted, f"{path} has {size} bytes, not {wanted}"
    return np.fromfile(path, dtype)


@dataclass(frozen=True)
class Operand:
    """A stack of matrices, indexed [matrix][x][k] in memory whatever the layout of its files.

    `write` reshapes and `load` computes offsets, so that each is a check on the other.
    """

    letter: str
    dtype: np.dtype
    shape: tuple[int, int, int]
    k_first: bool
    slots: Array  # for each k, which of the scales of its x applies
    pairs: int  # pairs of scales stored for each x
    nz_width: int = 0
    scale_nz: bool = False

    def files(self, folder: Path) -> tuple[Path, Path]:
        stem = {"a": "x1", "b": "x2"}[self.letter] if self.dtype == HIF8 else f"input_{self.letter}"
        return folder / f"{stem}.bin", folder / f"input_scale{self.letter.upper()}.bin"

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return signed elements and scale exponents (all 0 for a type without scales)."""
        count, xs, _ = self.shape
        per_block = (count, xs, 2 * self.pairs)
        # Every fifth x is nearly empty, which keeps some allowances tight however long K is.
        share = np.where(np.arange(xs) % 5 == 4, min(0.5, 1 / self.pairs), 0.9)
        live = rng.random(per_block) < share[:, None]
        live[..., self.slots.max()] = True
        size = rng.integers(-8, 9, (count, xs, 1)) + rng.integers(-2, 3, per_block)
        values, exponents = rng.standard_normal(self.shape), np.zeros(per_block, int)
        if self.dtype == I8:
            values = rng.integers(-128, 128, self.shape)
        elif self.dtype == HIF8:
            values = rng.choice(np.flatnonzero(np.isfinite(HIF8_VALUES)), self.shape)
        elif self.dtype in (FP4, FP8):
            # The scale undoes the lift, so subnormal and saturated elements count equally.
            lift = rng.integers(*((0, 3) if self.dtype == FP4 else (-7, 9)), per_block)
            top = float(ml_dtypes.finfo(self.dtype).max)
            values = np.clip(np.ldexp(values, lift[..., self.slots]), -top, top)
            exponents = np.where(live, size - lift, -127)
        else:
            values = np.ldexp(values, size[..., self.slots])
        return np.where(live[..., self.slots], values, 0).astype(self.dtype), exponents

    def write(self, folder: Path, elements: Array, exponents: Array) -> None:
        data_file, scale_file = self.files(folder)
        data = elements.view(f"u{self.dtype.itemsize}")
        if self.k_first:
            data = data.swapaxes(1, 2)
        if self.nz_width:
            data = tiles(data, self.nz_width).transpose(0, 3, 1, 2, 4)
        data = data.ravel()
        (data[0::2] | data[1::2] << 4 if self.dtype == FP4 else data).tofile(data_file)
        if self.dtype in (FP4, FP8):
            scales = (exponents + 127).astype(np.uint8)
            if self.scale_nz:
                scales = tiles(scales, 2).swapaxes(2, 3)
            elif self.k_first:
                scales = scales.reshape(*self.shape[:2], self.pairs, 2).swapaxes(1, 2)
            scales.tofile(scale_file)

    def load(self, folder: Path) -> Array:
        """Decode the files to float64, scales applied."""
        data_file, scale_file = self.files(folder)
        count, xs, ks = self.shape
        x, k = np.arange(xs)[:, None], np.arange(ks)[None, :]
        row, col, rows, cols = (k, x, ks, xs) if self.k_first else (x, k, xs, ks)
        at = row * cols + col
        if width := self.nz_width:
            rows, cols = ceil_div(rows, TILE_ROWS) * TILE_ROWS, ceil_div(cols, width) * width
            at = (col // width * rows + row) * width + col % width
        if self.dtype == FP4:
            packed = read(data_file, np.uint8, count * rows * cols // 2).reshape(count, -1)
            elements = (packed[:, at // 2] >> (at % 2 * 4).astype(np.uint8) & 15).view(FP4)
        else:
            elements = read(data_file, self.dtype, count * rows * cols).reshape(count, -1)[:, at]
        values = decode(elements)
        if self.dtype not in (FP4, FP8):
            return values
        pair = self.slots[k] // 2
        at = pair * xs + x if self.k_first else x * self.pairs + pair
        if self.scale_nz:
            xs = ceil_div(xs, TILE_ROWS) * TILE_ROWS
            at = (x // TILE_ROWS * self.pairs + pair) * TILE_ROWS + x % TILE_ROWS
        scales = read(scale_file, ml_dtypes.float8_e8m0fnu, count * xs * self.pairs * 2)
        return values * scales.astype(np.float64).reshape(count, -1)[:, at * 2 + self.slots[k] % 2]


def tiles(stack: Array, width: int) -> Array:
    """Pad [matrix][row][col] with zeros and split it as [matrix][row tile][16][col tile][width]."""
    count, rows, cols = stack.shape
    padded = np.pad(stack, ((0, 0), (0, -rows % TILE_ROWS), (0, -cols % width)))
    return padded.reshape(count, ceil_div(rows, TILE_ROWS), TILE_ROWS, ceil_div(cols, width), width)


class Case:
    """A recipe with its shape and layout options."""

    def __init__(self, name, m, k, n, trans_a=0, trans_b=1, groups=(), nz=False, scale_nz=False):
        self.name, _, self.scaling = re.fullmatch("(.*?)(_split_m)?(_t[tc])?", name).groups()
        self.recipe = recipe = RECIPES[self.name]
        self.arguments = [name, *([len(groups)] if groups else []), m, k, n]
        self.arguments += [trans_a, trans_b] if (trans_a, trans_b) != (0, 1) else []
        self.arguments += ["--nz"] * nz + ["--scale-nz"] * scale_nz
        nz = nz or recipe.a != recipe.b
        self.split_k = recipe.grouped and trans_a
        self.groups = list(groups) or [m]
        ends = np.cumsum(self.groups).tolist()
        self.spans = [slice(end - size, end) for size, end in zip(self.groups, ends, strict=True)]

        slots, pairs, count = np.arange(k) // BLOCK, ceil_div(k, 2 * BLOCK), len(self.groups)
        self.out_shape = (count if self.split_k else 1, m, n)
        if self.split_k:  # blocks restart in each group, and all groups share one B
            slots, pairs, count = np.zeros(k, int), k // (2 * BLOCK) + count, 1
            for g, (span, size) in enumerate(zip(self.spans, self.groups, strict=True)):
                slots[span] = 2 * (span.start // (2 * BLOCK) + g) + np.arange(size) // BLOCK
        self.a = Operand("a", recipe.a, (1, m, k), trans_a, slots, pairs)
        self.b = Operand(
            "b",
            recipe.b,
            (count, n, k),
            not trans_b,
            slots,
            pairs,
            recipe.nz_width if nz else 0,
            scale_nz,
        )

    def __str__(self) -> str:
        return "_".join(str(word).lstrip("-") for word in self.arguments)

    def products(self, a: Array, b: Array) -> Iterator[tuple[int, slice, Array, Array]]:
        """Yield (g, rows, left, right) such that output[g, rows] = left @ right."""
        for g, span in enumerate(self.spans):
            if self.split_k:
                yield g, slice(0, None), a[0, :, span], b[0, :, span].T
            else:
                yield 0, span, a[0, span], b[g].T


def write_factors(case: Case, folder: Path, rng: np.random.Generator) -> None:
    """Those of a HiFloat8 recipe."""
    count, n, _ = case.b.shape
    if case.scaling == "_tt":
        rng.uniform(-3, 3, count).astype(F32).tofile(folder / "pertoken_scale.bin")
        rng.uniform(-3, 3, count).astype(F32).tofile(folder / "scale.bin")
    elif case.scaling == "_tc":
        bits = rng.uniform(-3, 3, count * n).astype(F32).view(np.uint32)
        packed = bits.astype(np.uint64) >> 13 << 13 | 1 << 46
        (packed if case.recipe.grouped else bits).tofile(folder / "scale.bin")


def load_factors(case: Case, folder: Path) -> Array:
    """What each sum is multiplied by, as [matrix][n or 1][1]."""
    count, n, _ = case.b.shape
    if case.scaling == "_tt":
        both = [read(folder / name, F32, count) for name in ("pertoken_scale.bin", "scale.bin")]
        bits = (both[0] * both[1]).view(np.uint32)
    elif case.scaling and case.recipe.grouped:
        bits, flags = read(folder / "scale.bin", np.uint32, 2 * count * n).reshape(-1, 2).T
        assert (flags == 1 << 14).all() and not (bits % 2**13).any()
    elif case.scaling:
        bits = read(folder / "scale.bin", np.uint32, n)
    else:
        return np.ones((count, 1, 1))
    return (bits >> 13 << 13).view(F32).reshape(count, -1, 1)


def ulp(values: Array, dtype: np.dtype) -> Array:
    """The spacing of dtype at each value."""
    if dtype == I32:
        return np.ones_like(values)
    info = ml_dtypes.finfo(dtype)
    exponent = np.frexp(np.maximum(np.abs(values), float(info.smallest_normal)))[1]
    return np.ldexp(1.0, exponent - 1 - info.nmant)


def rounded(values: Array, dtype: np.dtype) -> Array:
    """Round to nearest even in one step; a plain cast to bf16 may round twice."""
    step = ulp(values, dtype)
    return (np.rint(values / step) * step).astype(dtype)


def allowance(left: Array, right: Array, exact: Array, dtype: np.dtype) -> Array:
    """How far a correct result can lie from the exact product.

    Adding zero is exact, so in any order of summation each of an element's n non-zero products
    meets at most n roundings (one multiplication, n - 1 additions), each of relative error below
    u. The sum is then within ((1 + u)^n - 1) * sum|a*b| of exact (Higham, Accuracy and Stability
    of Numerical Algorithms, section 3.1). u = 2^-23, not 2^-24, admits matrix units that truncate,
    and 2^-126 a step admits flushing subnormals. Storing the sum adds half an ulp of the output.
    """
    if dtype == I32:
        return ulp(exact, dtype) / 2
    terms = (left != 0).astype(np.float64) @ (right != 0).astype(np.float64)
    mass = np.abs(left) @ np.abs(right)
    assert np.all(mass < 2.0**127), "the inputs hold NaN or Inf, or could overflow fp32"
    drift = np.expm1(terms * np.log1p(2.0**-23)) * mass + 2 * terms * 2.0**-126
    return drift + ulp(np.abs(exact) + drift, dtype) / 2


def make(case: Case, folder: Path, seed: int = 0) -> None:
    """Writes signed inputs and the expected file."""
    inputs, outputs = folder / "input", folder / "output"
    inputs.mkdir(parents=True, exist_ok=True)
    outputs.mkdir(exist_ok=True)
    (outputs / case.recipe.result).unlink(missing_ok=True)  # a stale result must not pass
    rng, values = np.random.default_rng(seed), []
    for operand in (case.a, case.b):
        elements, exponents = operand.draw(rng)
        operand.write(inputs, elements, exponents)
        values.append(np.ldexp(decode(elements), exponents[..., operand.slots]))
    if case.recipe.grouped:
        np.array(case.groups, np.int64).tofile(inputs / GROUP_FILE)
    write_factors(case, inputs, rng)
    values[1] *= load_factors(case, inputs)
    exact = np.zeros(case.out_shape)
    for g, rows, left, right in case.products(*values):
        exact[g, rows] = left @ right
    rounded(exact, case.recipe.out).tofile(outputs / case.recipe.expected)


def read_output(case: Case, path: Path) -> Array:
    return read(path, case.recipe.out, int(np.prod(case.out_shape))).reshape(case.out_shape)


def check(case: Case, folder: Path, name: str | None = None) -> None:
    """Judges the result, or the file `name` beside it, against the input files."""
    inputs, dtype = folder / "input", case.recipe.out
    if case.recipe.grouped:
        assert read(inputs / GROUP_FILE, np.int64, len(case.groups)).tolist() == case.groups
    result = read_output(case, folder / "output" / (name or case.recipe.result))
    a, b = case.a.load(inputs), case.b.load(inputs) * load_factors(case, inputs)
    for g, rows, left, right in case.products(a, b):
        got, exact = result[g, rows].astype(np.float64), left @ right
        wrong = np.argwhere(~(np.abs(got - exact) <= allowance(left, right, exact, dtype)))
        assert not wrong.size, f"matrix {g}, rows {rows}: {len(wrong)} wrong, first {wrong[0]}"
    if not case.split_k:
        assert not result[0, sum(case.groups) :].astype(np.float64).any(), "rows after the groups"
