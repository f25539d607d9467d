"""Everything that a model's Python could read, so that a traced step is never stale."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import operator
import sys
import weakref
from collections.abc import Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedConfig, cache_utils, masking_utils, modeling_rope_utils
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .._trace.forward import Forward
from .._weights.placeholder import weight_of
from .._weights.watch import is_plain, stamp
from .._weights.weight import Weight
from . import edits

# The code of these depends only on the model and on its arguments, and has no other effect.
_LIBRARIES = {"torch", "transformers", "peft", "accelerate", "compressed_tensors", "devclient"}
_THEIR_IMPORTS = {"huggingface_hub", "safetensors", "typing_extensions", "packaging", "kernels"}
_THEIR_IMPORTS |= sys.stdlib_module_names - {"unittest"}

_ATOMS = {type(None), bool, int, float, str, bytes, torch.dtype, torch.device}
_SEQUENCES = (list, tuple, set, frozenset)
_UNREAD = {  # by a forward pass
    *(vars(nn.Module()).keys() - {"training", "_parameters", "_buffers", "_modules"}),
    "__init__",
    "generate",
    "generation_config",
    "prepare_inputs_for_generation",
    "_prepare_encoder_decoder_kwargs_for_generation",
    "_output_capturing_hooks_installed",
}
_MOST_READ_BYTES = 1 << 14  # of a tensor, if its storage can show whether it has been written
_EVERY_MODULE = nn.modules.module

# What each of the libraries' namespaces last held, the code in that, and any obstacle.
_namespaces: dict[int, tuple[list[Any], list[Any], str | None]] = {}
_UNSEEN: tuple[list[Any], list[Any], None] = ([], [], None)


def _package(code: Any) -> str:
    """A function's is that of its globals, which functools.wraps() does not copy."""
    if type(code) is FunctionType:
        return str(code.__globals__.get("__name__")).partition(".")[0]
    return (getattr(code, "__module__", None) or "builtins").partition(".")[0]  # as for str.__new__


def _values(tensor: torch.Tensor) -> object:
    """Equal to an earlier result only if the values are."""
    if not is_plain(tensor) or not tensor.is_cpu:
        return tensor.is_inference() or tensor._version
    if tensor.nbytes > _MOST_READ_BYTES and isinstance(stamped := stamp(tensor), tuple):
        return stamped
    copy = tensor.detach().clone(memory_format=torch.contiguous_format).view(-1)
    return hashlib.sha256(copy.view(torch.uint8).numpy()).digest()


def _glance_at(tensor: torch.Tensor) -> object:
    """A write through `.data`, or in inference mode, shows in no version."""
    if is_plain(tensor) and tensor.is_cpu and tensor.nbytes <= _MOST_READ_BYTES:
        dense = tensor.contiguous()
        return ctypes.string_at(dense.data_ptr(), dense.nbytes)
    return tensor.is_inference() or tensor._version


def _identity(x: Any) -> object:
    """An address alone may pass to another object, once this one is freed."""
    try:
        return id(x), weakref.ref(x)
    except TypeError:
        return id(x), x


class Guard:
    """The state of a model. Two with equal `marks` compute the same, and those hold no weight.

    `obstacle` says why the model's Python must run for every token, if it must.
    """

    def __init__(self, model: nn.Module) -> None:
        self.marks: list[object] = [_modes()]
        self._changes = Weight.changes
        self.obstacle: str | None = None
        self.weights: list[Weight] = []  # in an order that equal marks imply
        self._seen: dict[int, int] = {}
        self._configs: list[dict[str, Any]] = []
        self._tensors: list[torch.Tensor] = []  # on the host, and not part of any weight
        self._followed: list[Weight] = []
        if _EVERY_MODULE._global_forward_hooks or _EVERY_MODULE._global_forward_pre_hooks:
            self.obstacle = "there are global hooks"
        if torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack():
            self.obstacle = "a mode of PyTorch's watches the ops"
        self._visit(model, cache_utils.DynamicCache, cache_utils.DynamicSlidingWindowLayer)
        for module in (nn.functional, masking_utils, modeling_rope_utils):
            self._namespace(vars(module))
        if not self.weights:
            self.obstacle = "it has no weights on a device"
        self._glance = self._look()

    def holds(self) -> bool:
        """A check that is cheap enough for each token. It may say no when nothing has changed."""
        return self._look() == self._glance

    def is_like(self, other: Guard) -> bool:
        """Whether a recording is as good for one as for the other."""
        mine, theirs = ((each.marks, each.obstacle, each._changes) for each in (self, other))
        return mine == theirs

    def _look(self) -> object:
        for weight in self._followed:
            weight.refresh()
        return (
            (edits.count(), RemovableHandle.next_id, Weight.changes),
            list(map(dict.copy, self._configs)),
            list(map(_glance_at, self._tensors)),
        )

    def _visit(self, *values: Any) -> None:
        marks = self.marks
        for x in values:
            kind = type(x)
            if kind in _ATOMS:
                marks.append(x)
            elif isinstance(x, dict):
                marks.append(len(x))  # flat, so as to give the cycle collector nothing to do
                if x:
                    marks += x
                    self._visit(*x.values())
            elif kind is Forward and x.own is None:
                marks.append(None)
            elif kind is Forward:
                self._visit(x.own)
            elif id(x) in self._seen:
                marks.append(self._seen[id(x)])
            elif isinstance(x, _SEQUENCES):
                marks.append(len(x))
                self._visit(*x)
            else:
                self._seen[id(x)] = len(marks)
                self._object(x)

    def _tensor(self, tensor: torch.Tensor) -> None:
        weight = weight_of(tensor)
        if weight is None:
            self._tensors.append(tensor)
            self.marks.append((id(tensor), tensor.dtype, tensor.shape, _values(tensor)))
        else:
            (stored, first), rounding = weight.place, weight.activations
            how = rounding and (rounding.dtype, rounding.scale is None, rounding.zero_point is None)
            self.marks += weakref.ref(weight), stored.dtype, stored.shape, first, how
            self.weights.append(weight)
            if weight.origins:
                self._followed.append(weight)

    def _object(self, x: Any) -> None:
        if isinstance(x, nn.Module):
            self._module(x)
        elif isinstance(x, torch.Tensor):
            self._tensor(x)
        elif isinstance(x, np.ndarray | np.generic):
            self.marks.append((x.dtype, x.shape, hashlib.sha256(x.tobytes()).digest()))
        elif type(x) is MethodType:
            self._visit(x.__func__, x.__self__)
        elif type(x) is functools.partial:
            self._visit(x.func, x.args, x.keywords)
        elif isinstance(x, PreTrainedConfig):
            self._configs.append(vars(x))
            registries = (ALL_ATTENTION_FUNCTIONS, masking_utils.ALL_MASK_ATTENTION_FUNCTIONS)
            self._visit(type(x), vars(x), *(r.get(x._attn_implementation) for r in registries))
        elif isinstance(x, type):
            self._class(x)
        elif callable(x):
            self.marks.append(_identity(x))
            self.obstacle = _stranger([x], _LIBRARIES) or self.obstacle
            if self.obstacle is None and type(x) is FunctionType:
                self._namespace(x.__globals__)
        elif _package(type(x)) in _LIBRARIES - {"transformers"} and hasattr(x, "__dict__"):
            self._visit(type(x), vars(x))  # such as accelerate's hooks, and PEFT's settings
        else:
            self.marks.append(_identity(x))

    def _module(self, module: nn.Module) -> None:
        state = vars(module)
        names = _read_names(tuple(state))
        self.marks.append(names)
        self._visit(type(module), *map(state.get, names))
        for hooks in state["_forward_hooks"], state["_forward_pre_hooks"]:
            if hooks and not all(map(_only_captures, hooks.values())):
                self.obstacle = f"a {type(module).__name__} has a hook"

    def _class(self, cls: type) -> None:
        """A user's class may add methods, since the libraries call only those that they know."""
        self.marks.append(cls)
        known = [base for base in cls.__mro__ if _package(base) in _LIBRARIES]
        for base in cls.__mro__:
            if base in known:
                self._namespace(vars(base), base)
                self._namespace(vars(sys.modules.get(base.__module__, nn)))
            elif _package(base) not in _THEIR_IMPORTS:
                names = [name for name in vars(base) if name not in _UNREAD]
                names = [n for n in names if n == "__getattribute__" or _is_used(n, known)]
                self.marks.append(code := _code_in({name: vars(base)[name] for name in names}))
                self.obstacle = _stranger(code, _LIBRARIES | _THEIR_IMPORTS) or self.obstacle

    def _namespace(self, names: Mapping[str, Any], owner: object = None) -> None:
        """A class's or a Python module's code and constants, which a user may have patched."""
        if (identity := id(names if owner is None else owner)) + 1 in self._seen:
            return
        self._seen[identity + 1] = 0  # no object has an odd address
        values, (before, code, stranger) = [*names.values()], _namespaces.get(identity, _UNSEEN)
        if len(values) != len(before) or not all(map(operator.is_, values, before)):
            code = _code_in(names)
            stranger = _stranger(code, _LIBRARIES | _THEIR_IMPORTS)
            _namespaces[identity] = values, code, stranger
        self.marks.append(code)
        self.obstacle = stranger or self.obstacle


@functools.lru_cache(256)
def _read_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name not in _UNREAD)


def _code_in(names: Mapping[str, Any]) -> list[Any]:
    values = [value for name, value in names.items() if name not in _UNREAD]
    values = [x.fget if type(x) is property else getattr(x, "__func__", x) for x in values]
    return [x for x in values if callable(x) or type(x) in _ATOMS or type(x) is ModuleType]


def _stranger(code: list[Any], packages: set[str]) -> str | None:
    """An obstacle, if any of those functions is from elsewhere."""
    for each in code:
        if callable(each) and not isinstance(each, type):
            named = each if hasattr(each, "__name__") else type(each)
            if _package(named) not in packages:
                return f"{named.__name__} is not a library's own code"
    return None


def _is_used(name: str, classes: list[type]) -> bool:
    return any(name in vars(cls) for cls in classes)


def _only_captures(hook: Any) -> bool:
    """transformers leaves these behind. They act only when hidden states or the like are wanted."""
    return getattr(hook, "__module__", None) == "transformers.utils.output_capturing"


def _modes() -> object:
    autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    return autocast, torch.get_default_dtype()
