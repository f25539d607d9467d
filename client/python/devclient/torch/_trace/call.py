"""One call of a moved module: its Python runs under a trace, and its results come to the host."""

from __future__ import annotations

import contextlib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from ..._errors import Error
from ..._session import Session
from .._weights.placeholder import weight_of
from . import gradient
from .lazy import Lazy
from .settle import settle
from .trace import Trace

_C: Any = torch._C
_unpack_dual: Any = forward_ad.unpack_dual
_CACHE_DEPTH = 3  # an encoder-decoder's cache has two caches, which have layers


def _session_for(module: nn.Module) -> Session | None:
    """None if PyTorch must run the module's own ops. Its moved children still make their calls."""
    if _C._is_tracing() or _C._len_torch_dispatch_stack():  # another tracer wants to see the ops
        return None
    session, learning = None, torch.is_grad_enabled()
    for each in module.modules():
        for parameter in each._parameters.values():
            if parameter is None:
                continue
            if weight := weight_of(parameter):
                session = session or weight.session
                if not learning:
                    return session
            elif learning and parameter.requires_grad and not _has_moved_parameters(each):
                return None  # such as a new head, which can be trained on the host
    return session


def _has_moved_parameters(module: nn.Module) -> bool:
    return any(each is not None and weight_of(each) for each in module._parameters.values())


def _in_caches(reachable: Any) -> Iterator[Lazy]:
    """The tensors of any of transformers' caches among a call's arguments or results."""
    caches: Any = sys.modules.get("transformers.cache_utils")
    seen: dict[tuple[int, int], Any] = {}
    stack = [(reachable, 0)] if caches else []
    while stack:
        value, depth = stack.pop()
        if isinstance(value, torch.Tensor):
            if depth and type(value) is Lazy:
                yield value
        elif (id(value), depth) not in seen:
            seen[id(value), depth] = value
            if isinstance(value, list | tuple | Mapping):
                items = value.values() if isinstance(value, Mapping) else value
                stack += [(each, depth) for each in items]
            elif isinstance(value, caches.Cache) or (depth and hasattr(value, "__dict__")):
                stack += [(vars(value), depth + 1)] if depth < _CACHE_DEPTH else []


def _finish(trace: Trace, reachable: Any) -> None:
    staying = {id(tensor) for tensor in _in_caches(reachable)}
    living = trace.living()
    leaving = [tensor for tensor in living if id(tensor) not in staying]
    settle([tensor.memory.tape for tensor in living], [tensor.memory for tensor in leaving])
    origin = None
    for tensor in leaving:
        plain = tensor.on_host(expose=True)
        if tensor.requires_grad and tensor.is_leaf and not tensor.tracked:  # a new parameter
            with torch.inference_mode(plain.is_inference()):
                plain.requires_grad_()
        elif (tensor.tracked or tensor.requires_grad) and gradient.can_have(plain):
            origin = gradient.origin(trace.sources.values()) if origin is None else origin
            plain = gradient.derived(plain, [origin])
        tensor.become(plain)
    for parameter, values in trace.assigned.values():
        parameter.data = values


def _warn(new: dict[str, str], known: dict[str, str]) -> None:
    fresh = {name: reason for name, reason in new.items() if name not in known}
    known |= fresh
    if fresh:
        listed = "; ".join(f"{name}, as {reason}" for name, reason in fresh.items())
        frames = enumerate(traceback.walk_stack(sys._getframe()), 1)
        level = next((n for n, (frame, _) in frames if not _is_internal(frame)), 1)
        warnings.warn(
            f"these ops run on the host, at a round trip each: {listed}", stacklevel=level
        )


def _is_internal(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("devclient", "torch")


def _refuse_transforms(args: Any, kwargs: Any) -> None:
    transforms = _C._functorch.get_interpreter_stack() or ()
    if any(each.key() != _C._functorch.TransformType.Vmap for each in transforms):
        gradient.refuse()
    if forward_ad._current_level >= 0:
        for each in tree_leaves((args, kwargs)):
            if isinstance(each, torch.Tensor) and _unpack_dual(each).tangent is not None:
                gradient.refuse()


def call(
    module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any, host_ops: dict[str, str]
) -> Any:
    session = _session_for(module)
    if session is None:
        return forward(*args, **kwargs)
    _refuse_transforms(args, kwargs)
    if _C._are_functorch_transforms_active():  # vmap, whose tensors only PyTorch can unwrap
        return forward(*args, **kwargs)
    trace = Trace(session)
    try:
        try:
            with trace.open():
                result = forward(*args, **kwargs)
        finally:
            trace.close()
    except Exception as error:  # a hook may raise once it has what it wants
        if not isinstance(error, Error):
            with contextlib.suppress(Exception):
                _finish(trace, (args, kwargs))
        raise
    _finish(trace, (args, kwargs, result))
    _warn(trace.host_ops, host_ops)
    return result
