"""The tensor formats in NumPy, with ml_dtypes doing every element's conversion."""

import ml_dtypes
import numpy as np

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
MX_ELEMENTS = {
    "mxfp4": ml_dtypes.float4_e2m1fn,
    "mxfp8": ml_dtypes.float8_e4m3fn,
    "mxfp8_e5m2": ml_dtypes.float8_e5m2,
}
BLOCK = 32


def round_once(values, dtype):
    """float64 to a float type. A plain cast to bf16 goes through f32, and so rounds twice."""
    info = ml_dtypes.finfo(dtype)
    exponent = np.frexp(np.maximum(np.abs(values), float(info.smallest_normal)))[1]
    step = np.ldexp(1.0, exponent - 1 - info.nmant)
    return (np.rint(values / step) * step).astype(dtype)


def for_each_element(per_block, columns):
    return np.repeat(per_block, BLOCK, axis=-1)[..., :columns]


def mx_encode(values, name, ceil=False, raised=False):
    """Returns the codes, one a byte, and the scales: doubled for the blocks that are `raised`."""
    element = MX_ELEMENTS[name]
    largest, columns = float(ml_dtypes.finfo(element).max), values.shape[-1]
    values = values.astype(np.float64)
    amax = np.maximum.reduceat(np.abs(values), np.arange(0, columns, BLOCK), axis=-1)
    exponent = np.frexp(amax)[1] - np.frexp(largest)[1]
    if ceil:
        exponent += amax > np.ldexp(largest, exponent)
    exponent = np.where(amax == 0, -127, np.clip(exponent, -127, 127)) + raised
    finite = np.isfinite(amax)
    scaled = np.clip(np.ldexp(values, -for_each_element(exponent, columns)), -largest, largest)
    scaled = np.where(for_each_element(finite, columns), scaled, 0).astype(np.float32)
    codes = scaled.astype(element).view(np.uint8)
    return codes, np.where(finite, exponent + 127, 255).astype(np.uint8)


def mx_decode(codes, scales, name):
    factors = scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    elements = codes.view(MX_ELEMENTS[name]).astype(np.float64)
    return elements * for_each_element(factors, codes.shape[-1])


def mx_bytes(codes, scales, name):
    """The tensor as devd stores it."""
    if name == "mxfp4":
        codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
        codes = codes[..., 0::2] | codes[..., 1::2] << 4
    return codes.tobytes() + scales.tobytes()
