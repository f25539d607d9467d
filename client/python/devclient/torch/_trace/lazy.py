"""Tensors whose values are yet to be computed, or are on a device."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn

from ..._arrays import Shape
from ..._session import Session
from ..._tensor import Tensor
from .._weights.placeholder import Placeholder
from .._weights.watch import is_plain
from . import pending
from .settle import fetch

if TYPE_CHECKING:
    from .tape import Tape

_C: Any = torch._C
_data: Any = torch.Tensor.data
_STATE = ("spec", "memory", "tracked")
_CPU = torch.device("cpu")


class Spec(NamedTuple):
    """All that PyTorch knows of a tensor, but its values."""

    dtype: torch.dtype
    shape: Shape
    strides: Shape
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> Spec:
        return Spec(tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """How many elements its storage needs."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + last + 1 if self.size else 0

    @property
    def may_overlap(self) -> bool:
        """Whether some stride does not step over all that the smaller ones reach."""
        reach = 0
        for stride, length in sorted(zip(self.strides, self.shape, strict=True)):
            if length > 1 and stride <= reach:
                return bool(self.size)
            reach += (length - 1) * stride
        return False


class Storage:
    """The memory that a tensor shares with its views. Its values are in one of three places."""

    __slots__ = ("__weakref__", "exposed", "host", "resident", "session", "size", "tape", "value")

    def __init__(self, session: Session, size: int) -> None:
        self.session, self.size = session, size
        self.tape: Tape | None = None  # pending, as `value` on that tape
        self.value = 0
        self.resident: Tensor | None = None  # on a device, where they never change
        self.host: torch.Tensor | None = None  # on the host, in any tensor with that storage
        self.exposed = False  # something else has the host's memory, so it must stay there

    @staticmethod
    def of(plain: torch.Tensor, session: Session, exposed: bool) -> Storage:
        memory = Storage(session, plain.untyped_storage().nbytes() // plain.itemsize)
        memory.host, memory.exposed = plain, exposed
        return memory


def _by_memory(name: str, expose: bool = False) -> Callable[..., Any]:
    """A method that reaches a tensor's memory without an op. It is given plain views."""

    def method(self: Lazy, *args: Any, **kwargs: Any) -> Any:
        plain = self.on_host(expose)
        others = [each.on_host() if type(each) is Lazy else each for each in args]
        with _C._DisableTorchDispatch():
            result = getattr(plain, name)(*others, **kwargs)
        return self if result is plain else result

    return method


class Lazy(torch.Tensor):
    """It has the shape, strides and type that the op would have given on the CPU."""

    spec: Spec
    memory: Storage
    tracked: bool  # PyTorch would have given it a gradient

    __torch_function__ = _C._disabled_torch_function_impl

    @staticmethod
    def over(memory: Storage, spec: Spec, tracked: bool) -> Lazy:
        dtype, shape, strides, offset = spec
        self: Lazy = _make(Lazy, shape, strides, offset, None, dtype, torch.strided, _CPU)
        _C._set_throw_on_mutable_data_ptr(self)  # else C code would use a null pointer
        self.spec, self.memory, self.tracked = spec, memory, tracked
        return self

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For an op outside any call of a model, as on a cache."""
        from .trace import run_alone  # it makes these tensors

        return run_alone(func, args, kwargs or {})

    def on_host(self, expose: bool = False) -> torch.Tensor:
        """A plain view of its memory, which is fetched if need be."""
        memory, spec = self.memory, self.spec
        if memory.host is None:
            fetch([memory])
        assert memory.host is not None
        memory.exposed |= expose
        with _C._DisableTorchDispatch(), _C._AutoDispatchBelowADInplaceOrView():
            return memory.host.as_strided(*spec[1:])

    def change_layout(self, spec: Spec) -> None:
        """In place. Its memory grows if it must, as for resize_()."""
        memory = self.memory
        with _C._DisableTorchDispatch():
            if spec.end > memory.size:
                memory.host, memory.size = self.on_host().as_strided((0,), (1,), 0), spec.end
                memory.host.resize_(spec.end)
            with _C._PreserveDispatchKeyGuard():
                _C._set_meta_in_tls_dispatch_include(True)  # the wrapper has no memory
                torch.ops.aten.resize_(self, (spec.end,))
                torch.ops.aten.as_strided_(self, *spec[1:])
        self.spec = spec

    def become(self, plain: torch.Tensor) -> None:
        """In place, so that whoever holds it holds an ordinary tensor.

        C++ code that holds it, such as autocast's cache, is left with `plain`, which turns lazy.
        """
        state = vars(self)
        kind = nn.Parameter if state.get("_is_param") else torch.Tensor
        vars(plain).update(state)
        plain.__class__ = Lazy
        _C._swap_tensor_impl(self, plain)
        self.__class__ = kind  # type: ignore[assignment]
        for name in (*_STATE, "_is_param"):
            state.pop(name, None)

    def pin(self) -> None:
        """Gives the tensor itself its memory, on the host, for C++ code that will take it."""
        _data.__set__(self, self.on_host(expose=True))

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if type(values) is Lazy:
            memory = values.memory
        else:
            with _C._DisableTorchDispatch():
                values = values.cpu().detach()
            memory = Storage.of(values, self.memory.session, exposed=True)
        spec = Spec.of(values)
        _data.__set__(self, Lazy.over(memory, spec, False))
        self.memory, self.spec = memory, spec

    def register_hook(self, hook: Any) -> Any:
        """It is never called, as backward() raises."""
        if self.tracked:
            self.requires_grad_()
        return super().register_hook(hook)  # type: ignore[no-untyped-call]

    def retain_grad(self) -> None:
        if self.tracked:
            self.requires_grad_()
        super().retain_grad()

    item = _by_memory("item")
    tolist = _by_memory("tolist")
    __bool__ = _by_memory("__bool__")
    __int__ = _by_memory("__int__")
    __index__ = _by_memory("__index__")
    __float__ = _by_memory("__float__")
    __complex__ = _by_memory("__complex__")
    __repr__ = _by_memory("__repr__")  # type: ignore[assignment]
    apply_ = _by_memory("apply_")
    map_ = _by_memory("map_")
    map2_ = _by_memory("map2_")
    numpy = _by_memory("numpy", expose=True)
    data_ptr = _by_memory("data_ptr", expose=True)
    untyped_storage = _by_memory("untyped_storage", expose=True)
    as_subclass = _by_memory("as_subclass", expose=True)
    __dlpack__ = _by_memory("__dlpack__", expose=True)

    def __format__(self, format_spec: str) -> str:
        return format(self.item() if not self.spec.shape else repr(self), format_spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.on_host(expose=True).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self.memory.resident is None or pending.current.trace is not None:
            return self.clone()
        memory = memo.setdefault(id(self.memory), copy.copy(self.memory))
        return Lazy.over(memory, self.spec, self.tracked)


_make: Any = torch.Tensor._make_wrapper_subclass


def has_become_plain(error: AttributeError) -> bool:
    """Whether an op met a tensor of another thread's call, such as a table, as that call ended."""
    return is_plain(error.obj) and error.name in (*_STATE, "on_host")


def is_remote(tensor: Any) -> bool:
    return tensor.memory.host is None if type(tensor) is Lazy else isinstance(tensor, Placeholder)
