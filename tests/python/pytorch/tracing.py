"""Runs a PyTorch function under a trace, with its tensors already on the device."""

from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from devclient.torch._graph.dtypes import DEVICE_TYPES
from devclient.torch._trace.lazy import Lazy, Spec, Storage
from devclient.torch._trace.signature import How, signature_of
from devclient.torch._trace.trace import Trace
from devclient.torch._trace.uploads import Upload


class Traced(NamedTuple):
    result: Any
    lowered: set  # the ops that went to the device, by a rule or in parts
    host_ops: dict


class _Watched(Trace):
    def __init__(self, session):
        super().__init__(session)
        self.lowered = set()

    def _record(self, call, *args):
        self.lowered.add(call.op)
        return super()._record(call, *args)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if signature_of(op, args, kwargs or {})[0].how is How.DECOMPOSED and not self.host_ops:
            self.lowered.add(op)
        return result


def _whole(tensor):
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def copied(values):
    """With the same strides and offsets, in memory of their own."""
    return tree_map_only(
        torch.Tensor,
        lambda x: _whole(x).clone().as_strided(*Spec.of(x)[1:]) if _is_dense(x) else x,
        values,
    )


def _is_dense(tensor):
    return tensor.layout is torch.strided and tensor.is_cpu


def _resident(dev, tensor):
    if not _is_dense(tensor) or tensor.dtype not in DEVICE_TYPES or not tensor.numel():
        return copied(tensor)
    memory = Storage(dev, len(_whole(tensor)))
    memory.resident = Upload(_whole(tensor))(dev)
    return Lazy.over(memory, Spec.of(tensor), False)


def traced(dev, function, *args, **kwargs):
    args, kwargs = tree_map_only(torch.Tensor, lambda x: _resident(dev, x), (args, kwargs))
    trace = _Watched(dev)
    with torch.no_grad(), trace.open():
        result = function(*args, **kwargs)
    return Traced(tree_map_only(Lazy, Lazy.on_host, result), trace.lowered, trace.host_ops)
