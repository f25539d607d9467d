"""A parameter's values on a device."""

from __future__ import annotations

import weakref
from typing import Any, TypeGuard

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from ..._arrays import QUANTIZED, HostData, resolved
from ..._module import Module
from ..._tensor import Tensor
from .activations import Activations
from .watch import has_aliases, is_held_elsewhere, same_bits, stamp

DEVICE_TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
_PLAIN = frozenset((torch.Tensor, nn.Parameter))


def is_plain(x: Any) -> TypeGuard[torch.Tensor]:
    """Whether it is a tensor whose values are in its memory."""
    return type(x) in _PLAIN and x.layout is torch.strided


def host_data(values: torch.Tensor) -> HostData:
    """Without a copy if it is contiguous, and without ml_dtypes."""
    flat = resolved(values).detach().contiguous().view(-1)
    raw = flat.as_strided(flat.shape, (1,)).view(torch.uint8)
    return HostData(DEVICE_TYPES[values.dtype], tuple(values.shape), raw.numpy())


def download(tensor: Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The values of a float or quantised tensor, as one of DEVICE_TYPES."""
    if tensor.dtype != DEVICE_TYPES[dtype]:
        tensor.session._require_running("converting a weight")
        tensor = tensor.astype(DEVICE_TYPES[dtype])
    with _disable_current_modes():  # a tracer would record the empty(), and not the read
        values = torch.empty(tensor.shape, dtype=dtype, device="cpu")
    tensor._handle.tensor_read(values.data_ptr(), values.nbytes)
    return values


def stored_form(values: torch.Tensor, transposed: bool, flat: bool) -> HostData:
    return host_data(values.flatten() if flat else values.mT if transposed else values)


def exactly(quantized: str | None) -> dict[str, str]:
    """A load's overrides that give every matrix that type again. Only checkpoints have an order."""
    return {"*": quantized.removesuffix("_ordered")} if quantized else {}


class Weight:
    """One parameter. `tensor` has its values, with the last two dimensions swapped if `transposed`.

    Something else may hold a parameter on the host with the same values: a tied embedding, an
    optimiser or a state dict. While it does, that `origin` and the device follow each other.
    """

    changes = 0  # counts the writes to all weights, so that what was derived from one can tell

    def __init__(
        self,
        name: str,
        like: torch.Tensor,
        dtype: torch.dtype,
        tensor: Tensor,
        transposed: bool,
        module: Module,
        writable: bool,
    ) -> None:
        self.name = name
        self.shape = like.shape
        self.requires_grad = like.requires_grad
        self.dtype = dtype
        self.tensor = tensor
        self.transposed = transposed
        self.session = tensor.session
        self.quantized = tensor.dtype if tensor.dtype in QUANTIZED else None
        self.activations: Activations | None = None  # what the layer's input is rounded to
        self.request: object = None  # what to() was asked for, when it sent this
        self.aliases: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.origins: list[nn.Parameter] = []  # one at most
        self.lent = False  # the origin exists only for the sake of a state dict
        self._module = module
        self._writable = writable
        self._stamp: object = None  # of the origin, when the device last had its values
        self._sent: torch.Tensor | None = None  # those values, while no stamp holds

    @property
    def origin(self) -> nn.Parameter | None:
        return next(iter(self.origins), None)

    def follow(self, origin: nn.Parameter, lent: bool = False) -> None:
        """`origin` has the values that the device has."""
        self.origins, self.lent, self._stamp, self._sent = [origin], lent, stamp(origin), None

    def _fits(self, origin: torch.Tensor) -> bool:
        return origin.shape == self.shape and origin.dtype == self.dtype and origin.is_cpu

    def refresh(self) -> bool:
        """Takes any new values of the origin. False if that has become another kind of tensor."""
        origins = self.origins
        if not origins:
            return True
        if not self._fits(origins[0]):
            return False
        abandoned = not is_held_elsewhere(origins) and not has_aliases(origins[0])
        if stamp(origins[0]) == self._stamp:
            self._sent = None
        else:
            self._compare(origins[0])
        if abandoned:
            self.origins, self._sent = [], None
        return True

    def _compare(self, origin: torch.Tensor) -> None:
        with self.session._connection:
            current = stamp(origin)
            sent = self._download() if self._sent is None else self._sent
            if not same_bits(origin, sent):
                sent = origin.detach().clone()
                self._upload(sent)
            self._stamp, self._sent = current, sent

    def _download(self) -> torch.Tensor:
        values = download(self.tensor, self.dtype)
        return values.mT.contiguous() if self.transposed else values

    def load(self) -> torch.Tensor:
        """A contiguous copy of the values, on the host."""
        origin = self.origin
        if origin is not None and self._fits(origin):
            return origin.detach().clone(memory_format=torch.contiguous_format)
        return self._download()

    def store(self, values: torch.Tensor) -> None:
        self._upload(values)
        origin = self.origin
        if origin is None or not self._fits(origin):
            return
        if not self.lent:
            with torch.inference_mode(origin.is_inference()):
                origin.detach().copy_(values)
            self.follow(origin)
        elif not same_bits(origin, values):  # a state dict that is loaded back stays the model's
            self.origins = []

    def replace(self, values: torch.Tensor) -> None:
        """As `parameter.data = values`: it takes their memory, and its aliases keep the old."""
        if aliases := list(self.aliases.values()):
            former = Former(self)
            for alias in aliases:
                alias.weight = former
            self.aliases = weakref.WeakValueDictionary()
        self._upload(values)
        origin = self.origin
        if origin is None or self.lent:
            origin = nn.Parameter(values, self.requires_grad)
        else:
            origin.data = values
        self.follow(origin)

    def _upload(self, values: torch.Tensor) -> None:
        """A published module is everybody's, so a weight of one becomes a private copy."""
        flat = self.quantized is None and not self.transposed
        if self._writable:
            flat = len(self._module.entries[self.name].shape) == 1
        state = {self.name: stored_form(values, self.transposed, flat)}
        try:
            if self._writable:
                self._module.load_state_dict(state, strict=False)
            else:
                self._module = self.session.load(state, overrides=exactly(self.quantized))
                self.tensor = self._module[self.name].reshape(self.tensor.shape)
                self.quantized = self.quantized and self.tensor.dtype
                self._writable = True
        finally:  # an interrupted load may yet finish
            Weight.changes += 1
            self._stamp = self._sent = None

    def on_host(self, lent: bool = False) -> nn.Parameter:
        """The origin, which is made if there is none.

        One that is only `lent` passes its changes on, but keeps its values when the weight changes.
        """
        if lent or self.lent:
            self.refresh()
        origin = self.origin
        if origin is None or (self.lent and not lent):
            with torch.inference_mode(False):
                origin = nn.Parameter(self.load(), self.requires_grad)
            self.follow(origin, lent)
        return origin


class Former(Weight):
    """What a weight's aliases refer to once it has been replaced. It is on the host alone."""

    def __init__(self, weight: Weight) -> None:
        values = weight.on_host().detach()
        vars(self).update(vars(weight))
        self.origins = [nn.Parameter(values, self.requires_grad)]

    def _upload(self, values: torch.Tensor) -> None:
        pass
