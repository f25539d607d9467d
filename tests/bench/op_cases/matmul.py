"""Matmul away from a model's shapes: each kind that is easy to neglect, and a sweep of any shape.

Both sides are given `out`. PyTorch multiplies f32 with MKL, and the 16-bit types with oneDNN.
"""

from functools import partial

import torch

import devclient

TARGET = 0.95
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
SWEPT_CASES = 40
SWEPT_PRODUCTS = (2e6, 1e9)  # with fewer, a row would time only the call
MOST_ELEMENTS = 8e6  # of an operand


def factor(dtype, batch, rows, columns, transposed, k, dev):
    """devd's and PyTorch's, of a size that makes the result's elements about 1."""
    shape = (columns, rows) if transposed else (rows, columns)
    stored = (torch.randn(*[batch] * (batch > 1), *shape) * k**-0.25).to(dtype)
    ours = dev.tensor(stored)
    return (ours.mT, stored.mT) if transposed else (ours, stored)


def matmul(dtype, batch, m, n, k, transpose_a, transpose_b, dev):
    our_a, a = factor(dtype, batch, m, k, transpose_a, k, dev)
    our_b, b = factor(dtype, batch, k, n, transpose_b, k, dev)
    out = torch.zeros(*a.shape[:-1], n, dtype=dtype)
    ours = partial(devclient.matmul, our_a, our_b, out=dev.tensor(out))
    return ours, partial(torch.bmm if batch > 1 else torch.mm, a, b, out=out)


def case(dtype, batch, m, n, k, transpose_a=False, transpose_b=False):
    name = f"{dtype} {f'{batch} of ' * (batch > 1)}{m}×{n}×{k}"
    name += " aᵀ" * transpose_a + " bᵀ" * transpose_b
    return name, partial(matmul, DTYPES[dtype], batch, m, n, k, transpose_a, transpose_b)


def sweep(random):
    cases = {}
    while len(cases) < SWEPT_CASES:
        m, n, k, batch = (int(2 ** random.uniform(0, bits)) for bits in (12, 12, 17, 9))
        batch = random.choice([1, 1, batch])
        small = batch * max(m * n, m * k, n * k) <= MOST_ELEMENTS
        if small and SWEPT_PRODUCTS[0] <= batch * m * n * k <= SWEPT_PRODUCTS[1]:
            dtype = random.choice(["f32", *DTYPES])
            name, make = case(dtype, batch, m, n, k, random.random() < 0.25, random.random() < 0.5)
            cases[name] = make
    return cases


KINDS = {
    "short K": [(1, 3000, 3000, 16), (1, 1000, 1000, 4)],
    "long K": [(1, 8, 8, 200_000), (1, 64, 64, 65536)],
    "few columns": [(1, 4096, 1, 4096), (1, 1500, 4, 2500)],
    "small": [(72, 1, 1024, 64), (512, 16, 16, 16), (1, 100, 100, 100)],
}
CASES = {
    f"matmul, {kind}, {name}": make
    for kind, shapes in KINDS.items()
    for shape in shapes
    for name, make in (case("f32", *shape), case("f32", *shape, transpose_b=True))
}
SWEEPS = {"matmul sweep": sweep}
