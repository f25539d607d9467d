"""Random layers as each maker of quantised checkpoints stores them, with their values."""

import json
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from checkpoint_files import write

BF16, E4M3, E8M0 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
STORED = {
    **{"float32": "F32", "float16": "F16", "bfloat16": "BF16", "uint8": "U8", "int8": "I8"},
    **{"int32": "I32", "int64": "I64", "float8_e4m3fn": "F8_E4M3", "float8_e8m0fnu": "F8_E8M0"},
    **{"float8_e5m2": "F8_E5M2", "int16": "I16"},
}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass
class Layer:
    tensors: dict  # by what follows the layer's name
    values: np.ndarray
    config: dict = field(default_factory=dict)
    file: str = "config.json"

    def but(self, **changes):
        """None takes a tensor away."""
        tensors = {k: v for k, v in (self.tensors | changes).items() if v is not None}
        return Layer(tensors, self.values, self.config, self.file)

    def said(self, **changes):
        return Layer(self.tensors, self.values, self.config | changes, self.file)

    def stored(self, name="fc"):
        return as_stored({f"{name}.{word}": array for word, array in self.tensors.items()})

    def describe(self, folder):
        config = self.config
        if self.file == "config.json":
            config = {"quantization_config": config}
        folder.mkdir(exist_ok=True)
        if self.config:
            (folder / self.file).write_text(json.dumps(config, indent=2))

    def write(self, folder, metadata=None, **others):
        self.describe(folder)
        write(folder / "model.safetensors", self.stored() | others, metadata)
        return folder


def as_stored(arrays):
    """In the form of checkpoint_files."""
    return {
        name: {"dtype": STORED[each.dtype.name], "shape": list(each.shape), "data": each.tobytes()}
        for name, each in arrays.items()
    }


def words(fields, bits, axis=-1, order=None):
    """Packs unsigned fields into int32, the first in the lowest bits."""
    count = 32 // bits
    fields = np.moveaxis(fields, axis, -1).astype(np.uint32)
    fields = np.pad(fields, [(0, 0)] * (fields.ndim - 1) + [(0, -fields.shape[-1] % count)])
    fields = fields.reshape(*fields.shape[:-1], -1, count)[..., order or slice(None)]
    packed = np.bitwise_or.reduce(fields << np.arange(0, 32, bits, np.uint32), -1)
    return np.moveaxis(packed.view(np.int32), -1, axis)


def _scales(random, shape, dtype):
    return np.asarray(random.uniform(0.002, 0.03, shape)).astype(dtype)


def _integers(shape, bits, group, symmetric, ordered, dtype):
    """Unsigned elements, zero points, scales, each column's group, and the values."""
    random = np.random.default_rng([*shape, bits])
    columns = shape[-1]
    group = columns if group == -1 else group
    grid = (*shape[:-1], columns // group)
    elements = random.integers(0, 2**bits, shape, np.uint8)
    zeros = np.full(grid, 2**bits // 2) if symmetric else random.integers(0, 2**bits, grid)
    scales = _scales(random, grid, dtype)
    g_idx = np.tile(np.arange(columns, dtype=np.int32) // group, (*shape[:-2], 1))
    g_idx = random.permuted(g_idx, axis=-1) if ordered else g_idx

    def spread(each):
        return np.take_along_axis(each.astype("f4"), g_idx[..., None, :], -1)

    return elements, zeros, scales, g_idx, (elements - spread(zeros)) * spread(scales)


def awq(shape=(24, 256), group=128, dtype="f2"):
    elements, zeros, scales, _, values = _integers(shape, 4, group, False, False, dtype)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    tensors = {
        "qweight": words(elements.mT, 4, order=order),
        "qzeros": words(zeros.mT, 4, order=order),
        "scales": scales.mT,
    }
    config = {"bits": 4, "group_size": group, "zero_point": True, "version": "gemm"}
    return Layer(tensors, values, {"quant_method": "awq", **config})


def gptq(shape=(24, 256), bits=4, group=128, sym=False, ordered=False, v2=False, dtype="f2"):
    elements, zeros, scales, g_idx, values = _integers(shape, bits, group, sym, ordered, dtype)
    tensors = {
        "qweight": words(elements.mT, bits, axis=-2),
        "qzeros": words((zeros.mT - (not v2)) % 2**bits, bits),
        "scales": scales.mT,
        "g_idx": g_idx,
    }
    config = {"bits": bits, "group_size": group, "sym": sym, "desc_act": ordered}
    config["checkpoint_format"] = "gptq_v2" if v2 else "gptq"
    return Layer(tensors, values, {"quant_method": "gptq", **config})


def compressed(form, weights, activations=None):
    group = {"targets": ["Linear"], "weights": weights, "input_activations": activations}
    return {
        "quant_method": "compressed-tensors",
        "format": form,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
    }


def packed(shape=(20, 256), bits=4, group=128, sym=True, ordered=False, dtype=BF16):
    elements, zeros, scales, g_idx, values = _integers(shape, bits, group, sym, ordered, dtype)
    tensors = {
        "weight_packed": words(elements, bits),
        "weight_scale": scales,
        "weight_shape": np.array(shape),
        "weight_zero_point": None if sym else words(zeros, bits, axis=-2),
        "weight_g_idx": g_idx if ordered else None,
    }
    weights = {"num_bits": bits, "type": "int", "symmetric": sym}
    weights |= {"strategy": "channel"} if group == -1 else {"group_size": group}
    weights["actorder"] = "group" if ordered else None
    return Layer({}, values, compressed("pack-quantized", weights)).but(**tensors)


def w8a8(shape=(20, 96), static=False, zero_point=None):
    elements, _, scales, _, values = _integers(shape, 8, -1, True, False, BF16)
    eight = {"num_bits": 8, "type": "int", "symmetric": True}
    activations = {"dynamic": not static, "symmetric": zero_point is None}
    activations["strategy"] = "tensor" if static else "token"
    config = compressed("int-quantized", eight | {"strategy": "channel"}, eight | activations)
    return Layer({}, values, config).but(
        weight=(elements ^ 128).view("i1"),
        weight_scale=scales,
        input_scale=np.array([0.03125], BF16) if static else None,
        input_zero_point=None if zero_point is None else np.array([zero_point], "i1"),
    )


def _fp8(shape, grid, block, dtype):
    random = np.random.default_rng(shape)
    elements, scales = random.normal(0, 60, shape).astype(E4M3), _scales(random, grid, dtype)
    spread = scales.astype("f4")
    if block:
        spread = spread.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]
    else:
        spread = spread.reshape(spread.shape + (1,) * (len(shape) - spread.ndim))
    return elements, scales, elements.astype("f4") * spread


def fp8_blocks(shape=(200, 300), dtype="f4"):
    grid = (*shape[:-2], -(-shape[-2] // 128), -(-shape[-1] // 128))
    elements, scales, values = _fp8(shape, grid, (128, 128), dtype)
    config = {"activation_scheme": "dynamic", "fmt": "e4m3", "weight_block_size": [128, 128]}
    tensors = {"weight": elements, "weight_scale_inv": scales}
    return Layer(tensors, values, {"quant_method": "fp8", **config})


def fp8(grid, strategy, shape=(20, 96), block=None, static=False, dtype=BF16):
    elements, scales, values = _fp8(shape, grid, block, dtype)
    eight = {"num_bits": 8, "type": "float"}
    config = compressed(
        "float-quantized",
        eight | {"strategy": strategy, "block_structure": block},
        eight | {"strategy": "tensor" if static else "token", "dynamic": not static},
    )
    input_scale = np.array(0.0123, "f4") if static else None
    return Layer({}, values, config).but(
        weight=elements, weight_scale=scales, input_scale=input_scale
    )


def mxfp4(shape=(20, 96), quark=False):
    random = np.random.default_rng(shape)
    codes = random.integers(0, 16, shape, np.uint8)
    scales = random.integers(120, 130, (*shape[:-1], shape[-1] // 32), np.uint8)
    values = E2M1[codes] * np.repeat(2.0 ** (scales - 127.0), 32, -1)
    elements = codes[..., ::2] | codes[..., 1::2] << 4
    tensors = {"weight" if quark else "weight_packed": elements, "weight_scale": scales}
    if not quark:
        weights = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}
        return Layer(tensors, values, compressed("mxfp4-pack-quantized", weights))
    spec = {"dtype": "fp4", "qscheme": "per_group", "group_size": 32, "scale_format": "e8m0"}
    both = {"weight": spec, "input_tensors": spec | {"is_dynamic": True}}
    return Layer(tensors, values, {"quant_method": "quark", "global_quant_config": both})


def modelslim(kind, shape=(20, 96), group=-1, sym=True, wide=False):
    """A static one's values are exact only beside its weight_scale."""
    elements, zeros, scales, _, values = _integers(shape, 8, group, sym, False, "f4")
    weight = (elements ^ 128).view("i1")
    tensors = {"weight": weight, "weight_scale": scales, "weight_offset": np.float32(zeros - 128)}
    if kind == "W8A8":
        scale, offset = np.float32([0.0371]), np.float32([-11])
        bias = np.random.default_rng(1).normal(size=shape[0]).astype("f4")
        product = scale * scales[:, 0]
        tensors |= {
            "input_scale": scale,
            "input_offset": offset,
            "deq_scale": product.view("i4").astype("i8") if wide else product,
            "quant_bias": np.round(bias / product - weight.sum(1) * offset).astype("i4"),
            "bias": bias,
        }
    types = {f"fc.{word}": "FLOAT" if word == "bias" else kind for word in tensors}
    config = {"model_quant_type": kind, **types}
    return Layer(tensors, values, config, "quant_model_description.json")
