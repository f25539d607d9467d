"""The types with float scales in NumPy, and the search for scales, as docs/formats.md has them."""

import itertools
from typing import NamedTuple

import ml_dtypes
import numpy as np
from ml_formats import FLOATS

F32, E4M3 = np.float32, ml_dtypes.float8_e4m3fn


class Type(NamedTuple):
    element: str
    group: int = 0
    scale: str = "f32"
    zero_points: bool = False
    ordered: bool = False

    def __str__(self):
        if self.element == "hif8":
            return "hif8"
        names_scale = self.group and self.element != "fp8" and self.scale != "bf16"
        parts = [self.element, f"g{self.group}" if self.group else "row"]
        parts += ["zp"] * self.zero_points + [self.scale] * bool(names_scale)
        return "_".join(parts + ["ordered"] * self.ordered)

    def levels(self, given=False):
        """The least and the most that quantising writes, and the zero point if none is stored."""
        least = -128 if self.zero_points or given else -127
        found = {"qint4": (0, 15, 8), "qint8": (least, 127, 0)}.get(self.element, (-448, 448, 0))
        return tuple(map(F32, found))


INTEGERS, SIZES, EITHER = ("qint4", "qint8"), (32, 64, 128), (False, True)
TYPES = [
    *itertools.starmap(Type, itertools.product(INTEGERS, SIZES, FLOATS, EITHER, EITHER)),
    *(Type(element, zero_points=each) for element in INTEGERS for each in EITHER),
    *(Type("fp8", size) for size in (0, *SIZES)),
    Type("hif8"),
]


def hif8_value(code):
    sign, bits = (-1.0 if code & 0x80 else 1.0), f"{code & 0x7F:07b}"
    special = {0x00: 0.0, 0x80: np.nan, 0x6F: np.inf, 0xEF: -np.inf}
    if code in special:
        return special[code]
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits[4:], 2) - 23)
    if bits.startswith("0001"):
        return sign * (1 + int(bits[4:], 2) / 8)
    prefix, width = next(
        each for each in (("001", 0), ("01", 1), ("10", 2), ("11", 3)) if bits.startswith(each[0])
    )
    negative, *rest = bits[len(prefix) :]
    exponent = 2**width + int("0" + "".join(rest[:width]), 2)
    mantissa = 1 + int("".join(rest[width:]), 2) / 2 ** len(rest[width:])
    return sign * mantissa * 2.0 ** (-exponent if negative == "1" else exponent)


def element_values(kind, codes):
    if kind.element == "hif8":
        return np.array([hif8_value(code) for code in range(256)])[codes]
    dtype = {"qint4": np.uint8, "qint8": np.int8, "fp8": E4M3}[kind.element]
    return codes.view(dtype).astype(np.float64)


def to_bytes(kind, codes, scales, zero_points):
    """A matrix but for its places, from one code a byte. Scales are [rows, groups]."""
    if kind.element == "qint4":
        codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)])
        codes = codes[:, 0::2] | codes[:, 1::2] << 4
    scales = np.ascontiguousarray(scales.astype(FLOATS[kind.scale]))
    parts = [scales.view(np.uint8)]
    if kind.zero_points:
        padding = [(0, 0), (0, -scales.shape[1] % scales.itemsize)]
        parts.append(np.pad(zero_points.astype(np.int16).astype(np.uint8), padding))
    return codes.tobytes() + np.hstack(parts).tobytes()


def in_groups(values, size):
    """As f32 [rows, groups, size], with zeros to fill the last."""
    size = size or values.shape[1]
    padded = np.pad(values.astype(F32), [(0, 0), (0, -values.shape[1] % size)])
    return padded.reshape(len(values), -1, size)


def stored(kind, steps):
    if not kind.group:
        return steps
    least, most = (2.0**-24, 65504) if kind.scale == "f16" else (2.0**-126, np.inf)
    steps = np.clip(steps, F32(least), F32(most))
    nearest = steps.astype(FLOATS[kind.scale])
    bits = nearest.view(f"u{nearest.itemsize}")
    return (bits + (nearest.astype(F32) < steps)).view(nearest.dtype).astype(F32)


def extremes(groups):
    above, below = (np.maximum(side.max(-1, keepdims=True), 0) for side in (groups, -groups))
    return np.abs(above), np.abs(below)


def plain(kind, groups):
    """The scales and the zero points, as [rows, groups, 1]."""
    (least, most, zero), (above, below) = kind.levels(), extremes(groups)
    if kind.zero_points:
        steps = above / (most - least) + below / (most - least)
    else:
        steps = np.maximum(above / (most - zero), below / (zero - least))
    scales = np.where(steps > 0, stored(kind, steps), F32(0))
    scales = np.where(np.isfinite(groups).all(-1, keepdims=True), scales, F32("nan"))
    if not kind.zero_points:
        return scales, np.full_like(scales, zero)
    return scales, np.where(scales > 0, np.clip(np.rint(least + below / scales), least, most), 0)


def candidate(kind, groups, number):
    (least, most, zero), (above, below) = kind.levels(), extremes(groups)
    first, unit = {"qint4": (53, 64) if kind.group else (16, 32), "qint8": (253, 256)}.get(
        kind.element, (16, 16)
    )
    factor = F32((first + number) / unit)
    if kind.zero_points:
        scales = stored(kind, (above + below) / (most - least) * factor)
        return scales, np.clip(np.rint((least + most + (below - above) / scales) / 2), least, most)
    scales = stored(kind, np.maximum(above, below) / (zero - least) * factor)
    flipped = (above > below) & (kind.element == "qint4")
    return np.where(flipped, -scales, scales), np.full_like(scales, zero)


def search_errors(groups, scales, nearest, bits):
    """Each group's error in the search's units. `nearest` rounds quotients to levels."""
    quotients, amax = groups * (1 / scales), np.abs(groups).max(-1, keepdims=True)
    errors = (quotients - nearest(quotients)) * (
        scales * (F32(4096 if bits == 4 else 32768) / amax)
    )
    return np.floor(np.minimum(errors * errors, 2**24)).sum(-1, np.float64, keepdims=True)


def nearest_float(dtype):
    most = F32(ml_dtypes.finfo(dtype).max)
    return lambda quotients: np.clip(quotients, -most, most).astype(dtype).astype(F32)


def is_searched(groups, reach):
    amax = np.abs(groups).max(-1, keepdims=True)
    return (amax >= 2.0**-reach) & (amax < 2.0**reach)


def searched(kind, groups):
    least, most, _ = kind.levels()

    def errors(scales, zero_points):
        def nearest(quotients):
            if kind.element == "fp8":
                return nearest_float(E4M3)(quotients)
            return np.clip(np.rint(quotients), least - zero_points, most - zero_points)

        return search_errors(groups, scales, nearest, 4 if kind.element == "qint4" else 8)

    choices = [plain(kind, groups), *(candidate(kind, groups, each) for each in range(1, 17))]
    totals = np.stack([errors(*choice) for choice in choices])
    totals[1:] += groups.shape[-1]
    best = np.where(is_searched(groups, 15 if kind.scale == "f16" else 100), totals.argmin(0), 0)
    return tuple(np.choose(best, part) for part in zip(*choices, strict=True))


def quantized(kind, values, scales, zero_points, given=False):
    """The bytes of a matrix under those scales and zero points."""
    groups, (least, most, _) = in_groups(values, kind.group), kind.levels(given)
    quotients = groups * (1 / scales) if kind.group else groups / scales
    quotients = np.where(np.abs(scales) > 0, quotients, F32(0))
    if kind.element == "fp8":
        codes = np.clip(quotients, least, most).astype(E4M3).view(np.uint8)
    else:
        codes = np.clip(np.rint(quotients + zero_points), least, most).astype(np.int16)
    codes = codes.astype(np.uint8).reshape(len(values), -1)[:, : values.shape[1]]
    return to_bytes(kind, codes, scales[..., 0], zero_points[..., 0])
