"""Quantised tensors made from their parts, and their values as docs/formats.md defines them."""

import numpy as np

import devclient
from devclient._arrays import QUANTIZED, host_dtype

ORDERED = "qint4_g128_zp_f16_ordered", "qint8_g32_ordered"
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def random_quantized(dtype, shape):
    """For an integer type with groups."""
    random, made_of = np.random.default_rng(shape), QUANTIZED[dtype]
    *rows, columns = shape
    groups = (*rows, made_of.groups(columns))
    order = np.broadcast_to(np.arange(columns, dtype=np.uint32), (*rows[:-1], columns))
    return devclient.Quantized.from_parts(
        dtype,
        shape,
        random.integers(256, size=(*rows, columns // made_of.per_byte), dtype=np.uint8),
        random.uniform(0.5, 2, groups).astype(host_dtype(made_of.scale)),
        random.integers(16, size=groups, dtype=np.uint8) if made_of.zero_points else None,
        random.permuted(order, axis=-1) if made_of.ordered else None,
    )


def values_of(host):
    *rows, columns = host.shape
    elements, zeros = host.elements, host.zero_points
    if QUANTIZED[host.dtype].per_byte == 2:
        elements = np.stack([elements & 15, elements >> 4], -1).reshape(*rows, -1)[..., :columns]
        if host.dtype == "mxfp4":
            elements = E2M1[elements]
        elif zeros is None:
            elements = elements - 8.0

    def by_column(part):
        group = QUANTIZED[host.dtype].group or columns
        return part.astype(np.float64).reshape(*rows, -1).repeat(group, -1)[..., :columns]

    values = elements.astype(np.float64) - (0 if zeros is None else by_column(zeros))
    values *= by_column(host.scales)
    if host.places is None:
        return values
    return np.take_along_axis(values, host.places[..., None, :].astype(np.intp), -1)
