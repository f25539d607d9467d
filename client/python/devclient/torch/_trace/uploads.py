"""Tensors of the host's that an op on the device reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from ..._session import Session
from ..._tensor import Tensor
from .._graph.dtypes import DEVICE_TYPES
from .._graph.strides import dense_strides
from .._weights.weight import raw_bytes
from .tape import Operand, Tape

_LEAST_KEPT_BYTES = 1 << 14

# The copies of parameters that have not moved, such as an adapter's, while they stay unchanged.
_kept: Any = WeakTensorKeyDictionary()


class Upload:
    """A tensor's values as they were when the op was called. Each device gets them once."""

    def __init__(self, values: torch.Tensor) -> None:
        self.values = values.clone(memory_format=torch.contiguous_format)
        self.sent: dict[Session, Tensor] = {}

    def holds(self, values: torch.Tensor) -> bool:
        mine = self.values
        if (values.shape, values.dtype) != (mine.shape, mine.dtype):
            return False
        return torch.equal(raw_bytes(values), raw_bytes(mine))

    def __call__(self, session: Session) -> Tensor:
        tensor = self.sent.get(session)
        if tensor is None:
            values = self.values
            tensor = session._create(DEVICE_TYPES[values.dtype], tuple(values.shape))
            tensor._handle.tensor_write(values.data_ptr(), values.nbytes)
            self.sent[session] = tensor
        return tensor


def forget_kept(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        _kept.pop(tensor, None)


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """With a length of 1 wherever it repeats, and as f32 if it is a scalar in double precision."""
    if tensor.dtype is torch.float64:
        return tensor.float()
    strides = tensor.stride()
    if 0 not in strides:
        return tensor
    lengths = [n if stride else 1 for n, stride in zip(tensor.shape, strides, strict=True)]
    return tensor.as_strided(lengths, strides)


def _counts_up(tensor: torch.Tensor) -> bool:
    """Whether it is an `arange`, which the host makes if it is short, and patterns look for."""
    if tensor.dtype is not torch.int64 or tensor.ndim != 1 or len(tensor) < 2:
        return False
    return torch.equal(tensor, torch.arange(len(tensor), device="cpu"))


class Uploads:
    """Those of one tape. A tensor that each layer reads, such as a mask, is sent once."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._made: dict[object, tuple[Upload, int]] = {}

    def operand(self, tensor: torch.Tensor, identity: object) -> Operand:
        """Tensors of one `identity` are likely to have the same values."""
        if _counts_up(tensor):
            return self._tape.count(len(tensor)), ((len(tensor),), (1,), 0)
        values = _compact(tensor)
        upload, value = self._made.get(identity, (None, None))
        keeps = isinstance(tensor, torch.nn.Parameter) and values.nbytes >= _LEAST_KEPT_BYTES
        if keeps and upload is None:
            upload = _kept.get(tensor)
        if upload is None or not upload.holds(values):
            upload, value = Upload(values), None
        shape = upload.values.shape
        if value is None:
            value = self._tape.upload(DEVICE_TYPES[values.dtype], shape, upload)
            self._made[identity] = upload, value
            if keeps:
                _kept[tensor] = upload
        return value, (tuple(tensor.shape), dense_strides(shape), 0)
