"""The norms, softmax, rope and the gated SiLU.

Both sides are given `out` where PyTorch takes one, and otherwise both make a new result.
"""

from functools import partial

import torch
from torch.nn import functional

import devclient

DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}


def rms_norm(dtype, shape, dev):
    x, weight = torch.randn(shape, dtype=dtype), torch.randn(shape[-1], dtype=dtype)
    ours = partial(devclient.rms_norm, dev.tensor(x), weight=dev.tensor(weight))
    return ours, lambda: functional.rms_norm(x, shape[-1:], weight, 1e-5)


def rms_norm_with_residual(dtype, shape, dev):
    (x, residual), weight = torch.randn(2, *shape, dtype=dtype), torch.randn(shape[-1], dtype=dtype)
    ours = partial(
        devclient.rms_norm, dev.tensor(x), weight=dev.tensor(weight), residual=dev.tensor(residual)
    )
    return lambda: ours()[0], lambda: functional.rms_norm(x + residual, shape[-1:], weight, 1e-5)


def layer_norm(dtype, shape, dev):
    x, (weight, bias) = torch.randn(shape, dtype=dtype), torch.randn(2, shape[-1], dtype=dtype)
    ours = partial(
        devclient.layer_norm, dev.tensor(x), weight=dev.tensor(weight), bias=dev.tensor(bias)
    )
    return ours, lambda: functional.layer_norm(x, shape[-1:], weight, bias)


def softmax(dtype, shape, dev, log=False):
    x, out = torch.randn(2, *shape, dtype=dtype)
    ours = partial(devclient.softmax, dev.tensor(x), log=log, out=dev.tensor(out))
    return ours, partial(torch.log_softmax if log else torch.softmax, x, -1, out=out)


def softmax_log(dtype, shape, dev):
    return softmax(dtype, shape, dev, log=True)


def rope_inputs(dtype, shape):
    angles = torch.randn(shape[0], shape[-1] // 2)
    return torch.rand(shape, dtype=dtype), angles.cos().to(dtype), angles.sin().to(dtype)


def rope_halves(dtype, shape, dev):
    """PyTorch's tables are made ahead, with the sign that spares it a negation."""
    x, cos, sin = rope_inputs(dtype, shape)
    same, crossed = torch.cat([cos, cos], -1)[:, None], torch.cat([-sin, sin], -1)[:, None]
    out = torch.empty_like(x)
    ours = partial(devclient.rope, *map(dev.tensor, (x, cos, sin)), out=dev.tensor(x))
    return ours, lambda: torch.mul(x, same, out=out).addcmul_(x.roll(shape[-1] // 2, -1), crossed)


def rope_interleaved(dtype, shape, dev):
    """For PyTorch, a product of complex numbers, of which it has none in bf16."""
    x, cos, sin = rope_inputs(dtype, shape)
    turns, product = torch.complex(cos.float(), sin.float())[:, None], torch.empty(shape)
    out = product.to(dtype)

    def theirs():
        torch.mul(x.float().view(torch.complex64), turns, out=product.view(torch.complex64))
        return out.copy_(product)  # which does nothing for f32

    inputs = map(dev.tensor, (x, cos, sin))
    return partial(devclient.rope, *inputs, pairing="interleaved", out=dev.tensor(x)), theirs


def activate_gated_silu(dtype, shape, dev):
    x = torch.randn(shape, dtype=dtype)
    gates, values = x.chunk(2, -1)
    out = torch.empty(values.shape, dtype=dtype)
    ours = partial(devclient.activate, dev.tensor(x), "silu", gate="split", out=dev.tensor(out))
    return ours, lambda: torch._C._nn.silu(gates, out=out).mul_(values)


SHAPES = {
    rms_norm: [(1, 576), (512, 576), (512, 16, 128)],
    rms_norm_with_residual: [(1, 576), (512, 4096)],
    layer_norm: [(1, 768), (512, 768), (2048, 4096)],
    softmax: [(1, 64), (16384, 2), (4096, 64), (12, 512, 512), (1, 250_000)],
    softmax_log: [(1, 49152), (64, 49152)],
    rope_halves: [(1, 12, 64), (512, 40, 128)],
    rope_interleaved: [(1, 12, 64), (512, 40, 128)],
    activate_gated_silu: [(1, 3072), (512, 3072)],
}
CASES = {
    f"{make.__name__}, {name} {list(shape)}": partial(make, dtype, shape)
    for make, shapes in SHAPES.items()
    for shape in shapes
    for name, dtype in DTYPES.items()
}
