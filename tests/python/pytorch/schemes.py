"""Quantises a layer as each maker would.

A scheme takes a Layer, whose weight it replaces by the values that it stores, and returns the
layer's tensors by their suffixes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

GROUP = 32
FP8 = torch.float8_e4m3fn
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass
class Layer:
    name: str
    weight: Tensor
    bias: Tensor | None
    round_input: Callable[[Tensor], Tensor] | None = None


def groups(values, size):
    return values.unflatten(-1, (-1, size or values.shape[-1]))


def symmetric(values, top, size=None, scale_dtype=torch.float32):
    """The values in units of their groups' scales, and those."""
    scales = (groups(values, size).abs().amax(-1, keepdim=True) / top).to(scale_dtype).float()
    return groups(values, size) / scales, scales


def as_int8(values):
    units, scales = symmetric(values, 127)
    return (units.round() * scales).flatten(-2)


def as_qint8_g32(values):
    """Its scales are rounded up to bf16."""
    _, exact = symmetric(values, 127, 32)
    scales = (exact.view(torch.int32) + 0xFFFF & ~0xFFFF).view(torch.float32)
    return ((groups(values, 32) / scales).round() * scales).flatten(-2)


def as_fp8(values, size):
    units, scales = symmetric(values, 448, size)
    return (units.to(FP8).float() * scales).flatten(-2)


def pack(nibbles, order=range(8)):
    """Eight to an int32, along the last dimension."""
    words = sum(groups(nibbles.long(), 8)[..., at] << 4 * i for i, at in enumerate(order))
    return words.to(torch.int32).contiguous()


def asymmetric_int4(layer, order):
    """Groups are of the columns in that order. Gives codes [N, K], zeros and scales [N, groups]."""
    values = groups(layer.weight[:, order], GROUP)
    low = values.amin(-1, keepdim=True)
    scales = ((values.amax(-1, keepdim=True) - low) / 15).half().float()
    zeros = (-low / scales).round().clamp(1, 15)
    codes = (values / scales + zeros).round().clamp(0, 15)
    back = order.argsort()
    layer.weight = ((codes - zeros) * scales).flatten(-2)[:, back]
    return codes.flatten(-2)[:, back], zeros[..., 0], scales[..., 0].half()


def awq(layer):
    codes, zeros, scales = asymmetric_int4(layer, torch.arange(layer.weight.shape[1]))
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    return {"qweight": pack(codes.T, order), "qzeros": pack(zeros.T, order), "scales": scales.T}


def gptq(layer):
    """q and k share an order, as do gate and up in layer 0. Expert 0's is the natural one."""
    columns = layer.weight.shape[1]
    shared = any(part in layer.name for part in ("q_proj", "k_proj", "layers.0.mlp"))
    seed = sum((layer.name.rpartition(".")[0] if shared else layer.name).encode())
    order = torch.randperm(columns, generator=torch.Generator().manual_seed(seed))
    order = torch.arange(columns) if "experts.0." in layer.name else order
    codes, zeros, scales = asymmetric_int4(layer, order)
    g_idx = (order.argsort() // GROUP).int()
    return {
        "qweight": pack(codes).T,
        "qzeros": pack(zeros.T - 1),
        "scales": scales.T,
        "g_idx": g_idx,
    }


def w4a16(layer):
    units, scales = symmetric(layer.weight, 7, GROUP, torch.bfloat16)
    layer.weight = (units.round() * scales).flatten(-2)
    return {
        "weight_packed": pack(units.round().flatten(-2) + 8),
        "weight_scale": scales[..., 0].bfloat16(),
        "weight_shape": torch.tensor(layer.weight.shape),
    }


def w8a8(layer):
    units, scales = symmetric(layer.weight, 127)
    codes, scales = units[:, 0].round(), scales[:, 0]
    layer.weight, layer.round_input = codes * scales, as_int8
    return {"weight": codes.to(torch.int8), "weight_scale": scales}


def fp8_blocks(layer):
    rows, columns = layer.weight.shape
    scales = torch.rand(-(-rows // 128), columns // 128) / 100 + 0.004
    each = scales.repeat_interleave(128, 0)[:rows].repeat_interleave(128, 1)
    codes = (layer.weight / each).to(FP8)
    layer.weight, layer.round_input = codes.float() * each, lambda x: as_fp8(x, 128)
    return {"weight": codes, "weight_scale_inv": scales}


def static_scale(layer, top):
    """Differs among a layer's projections, and clips enough that it must be the one applied."""
    return torch.tensor([(1 + sum(layer.name.rpartition(".")[2].encode()) % 5 / 4) / top])


def fp8_static(layer):
    scale, input_scale = layer.weight.abs().max() / 448, static_scale(layer, 448)
    codes = (layer.weight / scale).to(FP8)
    layer.weight = codes.float() * scale
    layer.round_input = lambda x: (x / input_scale).clamp(-448, 448).to(FP8).float() * input_scale
    return {"weight": codes, "weight_scale": scale, "input_scale": input_scale[0]}


def mxfp4(layer):
    values = groups(layer.weight, GROUP)
    exponents = values.abs().amax(-1, keepdim=True).log2().floor() - 2
    codes = ((values / 2**exponents)[..., None] - FP4_VALUES).abs().argmin(-1)
    layer.weight = (FP4_VALUES[codes] * 2**exponents).flatten(-2)
    packed = pack(codes.flatten(-2)).view(torch.uint8)
    return {"weight_packed": packed, "weight_scale": (exponents[..., 0] + 127).to(torch.uint8)}


def modelslim(layer):
    """y = (round(x / input_scale + input_offset) @ weight.T + quant_bias) * deq_scale"""
    tensors = w8a8(layer)
    scale, offset = static_scale(layer, 127).bfloat16(), torch.tensor([-20]).bfloat16()
    deq_scale = tensors["weight_scale"][:, 0] * scale.float()
    bias = torch.zeros_like(deq_scale) if layer.bias is None else (layer.bias / deq_scale).round()
    if layer.bias is not None:
        layer.bias = bias * deq_scale
    layer.round_input = lambda x: (((x / scale).round() + offset).clamp(-128, 127) - offset) * scale
    return {
        "weight": tensors["weight"],
        "input_scale": scale,
        "input_offset": offset,
        "deq_scale": deq_scale,
        "quant_bias": (bias - offset.float() * tensors["weight"].sum(1)).int(),
    }


def compressed_tensors(form, weights, activations=None):
    weights = {"type": "int", "symmetric": True, "dynamic": False} | weights
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", "re:.*mlp.gate$"],
        "quantization_status": "compressed",
    }


GROUPED = {"num_bits": 4, "strategy": "group", "group_size": GROUP}
BY_TOKEN = {"num_bits": 8, "type": "int", "strategy": "token", "symmetric": True, "dynamic": True}

# Each one's quantization_config. ModelSlim has a file of its own instead.
CONFIGS = {
    awq: {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True},
    gptq: {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "desc_act": True, "sym": False},
    w4a16: compressed_tensors("pack-quantized", GROUPED),
    w8a8: compressed_tensors("int-quantized", {"num_bits": 8, "strategy": "channel"}, BY_TOKEN),
    mxfp4: compressed_tensors("mxfp4-pack-quantized", GROUPED | {"type": "float"}),
    fp8_blocks: {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    },
    fp8_static: {"quant_method": "fp8", "activation_scheme": "static"},
    modelslim: None,
}
