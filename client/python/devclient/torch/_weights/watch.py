"""Proving that a tensor on the host has not been written to, without reading it.

A version counter cannot: it misses writes through `.data`, through NumPy and in inference mode. But
every write needs a writable pointer, and taking one ends the copy-on-write state of a storage. So
the values are unchanged for as long as that state lasts, if nobody had a pointer when it began.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import weakref
from typing import Any, TypeGuard

import torch

_C: Any = torch._C
_INTEGERS = {2: torch.int16, 4: torch.int32}
_tokens: weakref.WeakKeyDictionary[torch.UntypedStorage, object] = weakref.WeakKeyDictionary()
_lock = threading.Lock()
_PLAIN = frozenset((torch.Tensor, torch.nn.Parameter))


def is_plain(x: Any) -> TypeGuard[torch.Tensor]:
    """Whether it is a tensor whose values are in its memory."""
    return type(x) in _PLAIN and x.layout is torch.strided


def _references_from_cpp() -> int:
    """What holders in C++, such as views, add to a tensor's count in Python: 0 or 1, by version."""
    with torch.inference_mode(False):
        tensor = torch.empty(1, device="cpu")
        before, _view = sys.getrefcount(tensor), tensor[:]
        return sys.getrefcount(tensor) - before


_FROM_CPP = _references_from_cpp()


def is_held_elsewhere(holder: list[Any]) -> bool:
    """Whether Python code can reach the list's one tensor other than through the list."""
    from_cpp = _FROM_CPP if holder[0]._use_count() > 1 else 0
    return sys.getrefcount(holder[0]) - from_cpp > 2  # the list, and the argument


def _use_count(storage: torch.UntypedStorage) -> int:
    if hasattr(_C, "_storage_Use_Count"):
        return int(_C._storage_Use_Count(storage._cdata))
    # PyTorch 2.5 has that only with CUDA. Its c10::intrusive_ptr_target is a vtable and the count.
    return ctypes.c_uint32.from_address(storage._cdata + ctypes.sizeof(ctypes.c_void_p)).value


def has_aliases(tensor: Any) -> bool:
    """Whether a view, a NumPy array or a DLPack consumer shares its memory."""
    storage = tensor.untyped_storage()
    if _use_count(storage) > 2:  # the tensor, and `storage`
        return True
    # All autograd graphs hold a leaf through one node. With this one alive, that node exists.
    with torch.inference_mode(False), torch.enable_grad():
        graph = tensor[None][:0].clone()
    return bool(tensor._use_count() > 1 + graph.requires_grad)


def stamp(tensor: torch.Tensor) -> object:
    """Equal to an earlier stamp only if the values are. It is unique if writes cannot be seen."""
    storage = tensor.untyped_storage()
    with _lock:
        if storage not in _tokens or not _C._is_cow_tensor(tensor):
            _tokens.pop(storage, None)
            if has_aliases(tensor):
                return object()
            try:  # the clone is dropped at once, so a write will copy nothing
                torch._lazy_clone(tensor.detach())
            except RuntimeError:  # the memory is NumPy's, a file's or shared with other processes
                return object()
            _tokens[storage] = object()
        return _tokens[storage], tensor.storage_offset(), tensor.stride(), tensor.is_neg()


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    """For floats of one shape and type. It takes no writable pointer, so it changes no stamp."""
    bits = _INTEGERS[a.element_size()]
    return torch.equal(a.detach().resolve_neg().view(bits), b.view(bits))


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """Its first and last address, or its identity if it has no memory."""
    if not is_plain(tensor) or tensor.is_nested or not tensor.numel() or not tensor.data_ptr():
        return id(tensor), id(tensor)
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + last * tensor.element_size()


def overlapping(tensors: list[torch.Tensor]) -> set[int]:
    """The ids of those that share memory with another of the list."""
    found: set[int] = set()
    end, furthest = -1, 0
    for (first, last), identity in sorted((_span(tensor), id(tensor)) for tensor in tensors):
        if first <= end:
            found |= {identity, furthest}
        if last > end:
            end, furthest = last, identity
    return found


def set_data(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """As `tensor.data = values`, but it keeps its device, and an inference tensor stays one."""
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = values.to(tensor.device, copy=tensor.is_inference() != values.is_inference())


def copy_out_of_files(tensors: list[torch.nn.Parameter]) -> None:
    """Checkpoints are loaded as private mappings of their files, where writes cannot be seen."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.split() for line in maps]
    files = [
        range(*(int(end, 16) for end in row[0].split(b"-")))
        for row in rows
        if row[1].endswith(b"p") and row[4] != b"0"
    ]
    for tensor in tensors:
        address = tensor.data_ptr()
        if any(address in file for file in files) and not has_aliases(tensor):
            set_data(tensor, tensor.detach().clone())
