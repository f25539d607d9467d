"""devd's plain types, and PyTorch's."""

import torch

TORCH_TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "int32": torch.int32,
    "int64": torch.int64,
    "bool": torch.bool,
}
DEVICE_TYPES = {dtype: name for name, dtype in TORCH_TYPES.items()}
