"""A parameter's values on a device."""

from __future__ import annotations

import copy
import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import nn

from ..._arrays import FLOATS, QUANTIZED, HostData, resolved
from ..._tensor import Tensor
from .._graph.dtypes import TORCH_TYPES
from .._trace import pending
from .activations import Activations
from .watch import has_aliases, is_held_elsewhere, same_bits, stamp

FLOAT_TYPES = {TORCH_TYPES[name]: name for name in FLOATS}
_MOST_CACHED_BYTES = 1 << 16
_followers: weakref.WeakValueDictionary[int, Weight] = weakref.WeakValueDictionary()  # by origin


_P = ParamSpec("_P")
_R = TypeVar("_R")


def untraced(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Its ops run on the host at once, whatever dispatch mode is open."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        modes: list[Any] = []
        try:
            while torch._C._len_torch_dispatch_stack():
                modes.append(torch._C._pop_torch_dispatch_stack(None))
            return function(*args, **kwargs)
        finally:
            while modes:
                torch._C._push_on_torch_dispatch_stack(modes.pop())

    return call


def raw_bytes(values: torch.Tensor) -> torch.Tensor:
    """Its elements in order, as uint8."""
    return values.contiguous().as_strided((values.numel(),), (1,)).view(torch.uint8)


def host_data(values: torch.Tensor) -> HostData:
    """Without a copy if it is contiguous, and without ml_dtypes."""
    raw = raw_bytes(resolved(values).detach())
    return HostData(FLOAT_TYPES[values.dtype], tuple(values.shape), raw.numpy())


@untraced
def download(tensor: Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The values of a float or quantised tensor, as one of FLOAT_TYPES."""
    if tensor.dtype != FLOAT_TYPES[dtype]:
        tensor.session._require_running("converting a weight")
        tensor = tensor.astype(FLOAT_TYPES[dtype])
    values = torch.empty(tensor.shape, dtype=dtype, device="cpu")
    tensor._handle.tensor_read(values.data_ptr(), values.nbytes)
    return values


def stored_form(values: torch.Tensor, transposed: bool) -> HostData:
    return host_data(values.mT if transposed else values)


def exact_type(quantized: str) -> str:
    """The type to ask a load for, to get that one again. Only checkpoints have an order."""
    return quantized.removesuffix("_ordered")


def follower_of(tensor: torch.Tensor) -> Weight | None:
    weight = _followers.get(id(tensor))
    return weight if weight is not None and weight.origin is tensor else None


class Weight:
    """One parameter. `tensor` has its values, with the last two dimensions swapped if `transposed`.

    Something else may hold a parameter on the host with the same values: a layer that has not
    moved, an optimiser or a state dict. While it does, that `origin` and the device follow each
    other. Its methods hide their own ops from any dispatch mode.
    """

    changes = 0  # counts the writes to all weights, so that what was derived from one can tell
    ever_made = False

    def __init__(
        self,
        name: str,
        like: torch.Tensor,
        dtype: torch.dtype,
        tensor: Tensor,
        transposed: bool,
    ) -> None:
        Weight.ever_made = True
        self.name = name
        self.shape = like.shape
        self.requires_grad = like.requires_grad
        self.dtype = dtype
        self.tensor = tensor
        self.joined: tuple[Tensor, int] | None = None  # what `tensor` is rows of, and the first
        self.transposed = transposed
        self.session = tensor.session
        self.quantized = tensor.dtype if tensor.dtype in QUANTIZED else None
        self.activations: Activations | None = None  # what the layer's input is rounded to
        self.aliases: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.origins: list[nn.Parameter] = []  # one at most
        self.keys = 1  # how many the model has it under
        self.lent = False  # the origin exists only for the sake of a state dict
        self._stamp: object = None  # of the origin, when the device last had its values
        self._sent: torch.Tensor | None = None  # those values, while no stamp holds
        self._cached: torch.Tensor | None = None
        self._lock = threading.RLock()

    @property
    def place(self) -> tuple[Tensor, int]:
        """The tensor that a program is given for it, and its first row in that."""
        return self.joined or (self.tensor, 0)

    @property
    def origin(self) -> nn.Parameter | None:
        return next(iter(self.origins), None)

    @untraced
    def follow(self, origin: nn.Parameter, lent: bool = False) -> None:
        """`origin` has the values that the device has."""
        self.origins, self.lent, self._stamp, self._sent = [origin], lent, stamp(origin), None
        _followers[id(origin)] = self

    def _fits(self, origin: torch.Tensor) -> bool:
        return origin.shape == self.shape and origin.dtype == self.dtype and origin.is_cpu

    def refresh(self) -> bool:
        """Takes any new values of the origin. False if that has become another kind of tensor."""
        origins = self.origins
        return self._refresh(origins) if origins else True

    @untraced
    def _refresh(self, origins: list[nn.Parameter]) -> bool:
        if not self._fits(origins[0]):
            return False
        abandoned = not is_held_elsewhere(origins) and not has_aliases(origins[0])
        if abandoned and self.keys > 1 and not self.lent:  # NumPy's memory may have other holders
            abandoned = stamp(origins[0]) == stamp(origins[0])
        if stamp(origins[0]) == self._stamp:
            self._sent = None
        else:
            self._compare(origins[0])
        if abandoned:
            self.origins, self._sent = [], None
        return True

    def _compare(self, origin: torch.Tensor) -> None:
        with self._lock:
            current = stamp(origin)
            sent = self._download() if self._sent is None else self._sent
            if not same_bits(origin, sent):
                sent = origin.detach().clone()
                self._upload(sent)
            self._stamp, self._sent = current, sent

    def _download(self) -> torch.Tensor:
        values = download(self.tensor, self.dtype)
        return values.mT.contiguous() if self.transposed else values

    @untraced
    def load(self) -> torch.Tensor:
        """A contiguous copy of the values, on the host."""
        origin = self.origin
        if origin is not None and self._fits(origin):
            return origin.detach().clone(memory_format=torch.contiguous_format)
        return self._download()

    def load_cached(self) -> torch.Tensor:
        """As load(), for reading only. A small weight is fetched once."""
        self.refresh()
        if self.shape.numel() * self.dtype.itemsize > _MOST_CACHED_BYTES:
            return self.load()
        with self._lock, torch.inference_mode(False):
            if self._cached is None:
                self._cached = self.load()
            return self._cached

    @untraced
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

    @untraced
    def replace(self, values: torch.Tensor) -> None:
        """As `parameter.data = values`: it takes their memory, and its aliases keep the old."""
        self.refresh()
        former = copy.copy(self)
        self._upload(values)
        self.shape, self.dtype = values.shape, values.dtype
        self.aliases = weakref.WeakValueDictionary()
        for alias in list(former.aliases.values()):
            alias.weight = former
        origin = self.origin
        if origin is None or self.lent:
            origin = nn.Parameter(values, self.requires_grad)
        else:
            former.origins = [nn.Parameter(origin.detach(), self.requires_grad)]
            origin.data = values
        self.follow(origin)

    def _upload(self, values: torch.Tensor) -> None:
        """The values get new memory, since the old may be a published module's, or be in use."""
        pending.flush()
        state = {self.name: stored_form(values, self.transposed)}
        types = {"*": exact_type(self.quantized)} if self.quantized else None
        self.tensor = self.session.load(state, overrides=types)[self.name]
        self.joined, self.quantized = None, self.quantized and self.tensor.dtype
        self._stamp = self._sent = self._cached = None
        Weight.changes += 1

    @untraced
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
