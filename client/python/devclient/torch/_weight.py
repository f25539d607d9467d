"""A parameter's values on a device."""

from __future__ import annotations

import weakref
from typing import Any, TypeGuard

import torch
from torch import nn
from torch.utils._python_dispatch import _disable_current_modes

from .. import _native
from .._arrays import QUANTIZED, HostData
from .._module import Module
from .._tensor import Tensor

DEVICE_TYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
_SAMPLES = 64


class Watched(nn.Parameter):
    """A parameter on the host of which a device has a copy.

    PyTorch does not count writes through .data, such as `embedding.weight.data[token] = row`, in a
    parameter's version. Here it does.
    """

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        torch.Tensor.data.__set__(self, values)  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = super().__deepcopy__(memo)  # type: ignore[no-untyped-call]
        twin.__class__ = nn.Parameter
        return twin


_PLAIN = frozenset((torch.Tensor, nn.Parameter, Watched))


def is_plain(x: Any) -> TypeGuard[torch.Tensor]:
    """Whether it is a tensor whose values are in its memory."""
    return type(x) in _PLAIN and x.layout is torch.strided


def host_data(values: torch.Tensor) -> HostData:
    """Without a copy if it is contiguous, and without ml_dtypes."""
    flat = values.detach().contiguous().view(-1)
    raw = flat.as_strided(flat.shape, (1,)).view(torch.uint8)
    return HostData(DEVICE_TYPES[values.dtype], tuple(values.shape), raw.numpy())


def download(tensor: Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The values of a float or quantised tensor, as one of DEVICE_TYPES."""
    if tensor.dtype != DEVICE_TYPES[dtype]:
        tensor.session._require_running("converting a weight")
        tensor = tensor.astype(DEVICE_TYPES[dtype])
    with _disable_current_modes():  # a tracer would record the empty(), and not the read
        values = torch.empty(tensor.shape, dtype=dtype, device="cpu")
    _native.tensor_read(tensor._handle, 0, values.data_ptr(), values.nbytes)
    return values


def stored_form(values: torch.Tensor, transposed: bool, flat: bool) -> HostData:
    return host_data(values.flatten() if flat else values.mT if transposed else values)


def _stamp(parameter: torch.Tensor) -> tuple[Any, ...]:
    """Changes when the values do. A sample sees most writes that bypass the version."""
    flat = parameter.detach()[... if parameter.is_contiguous() else 0].reshape(-1)
    sample = flat[:: len(flat) // _SAMPLES | 1].clone(memory_format=torch.contiguous_format)
    version = None if parameter.is_inference() else parameter._version
    return version, parameter.data_ptr(), host_data(sample).array.tobytes()


class Weight:
    """One parameter. `tensor` has its values, with the last two dimensions swapped if `transposed`.

    Something else may still hold the parameter that it came from, as an embedding does with the
    weight of a tied output layer. While that `origin` lives, each of the two follows the other.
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
        self.last_listed: weakref.ref[torch.Tensor] | None = None  # in a state_dict()
        self._module = module
        self._writable = writable
        self._origin: weakref.ref[nn.Parameter] | None = None
        self._stamp: tuple[Any, ...] = ()

    @property
    def origin(self) -> nn.Parameter | None:
        return self._origin() if self._origin else None

    def follow(self, origin: nn.Parameter) -> None:
        """`origin` has the values that the device has."""
        self._origin = weakref.ref(origin)
        self._stamp = _stamp(origin)

    def _fits(self, origin: torch.Tensor) -> bool:
        return origin.shape == self.shape and origin.dtype == self.dtype and origin.is_cpu

    def refresh(self) -> bool:
        """Takes any new values of the origin. False if that has become another kind of tensor."""
        origin = self._origin() if self._origin else None
        if origin is None:
            self._origin = None
            return True
        if not self._fits(origin):
            return False
        if _stamp(origin) != self._stamp:
            self._upload(origin)
            self.follow(origin)
        return True

    def load(self) -> torch.Tensor:
        """The values on the host, contiguous."""
        origin = self.origin
        if origin is not None and self._fits(origin):
            return origin.detach().contiguous()
        values = download(self.tensor, self.dtype)
        return values.mT.contiguous() if self.transposed else values

    def store(self, values: torch.Tensor) -> None:
        self._upload(values)
        origin = self.origin
        if origin is not None and self._fits(origin):
            with torch.no_grad():
                origin.copy_(values)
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
                self._module = self.session.load(state, quantize=self.quantized)
                self.tensor = self._module[self.name].reshape(self.tensor.shape)
                self._writable = True
        finally:  # an interrupted load may yet finish
            Weight.changes += 1

    def on_host(self) -> nn.Parameter:
        """The origin, which is made afresh if it has gone."""
        origin = self.origin
        if origin is None:
            with torch.inference_mode(False):
                origin = nn.Parameter(self.load(), self.requires_grad)
            self.follow(origin)
        return origin
