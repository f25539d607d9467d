"""A dispatch mode that puts ATen ops on a tape, and runs the tape when a value is needed."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..._session import Session
from .._graph.dtypes import DEVICE_TYPES
from .._lower.rules import aten
from .._weights.placeholder import Placeholder, weight_of
from .._weights.watch import is_plain
from . import gradient, host, pending
from .lazy import Lazy, Spec, Storage, has_become_plain, is_remote
from .settle import settle
from .signature import How, Signature, is_ordinary, map_tensors, signature_of
from .support import refusal
from .tape import Compiled, Operand, Tape
from .uploads import Uploads

_C: Any = torch._C

# They bring values to the host, and compute next to nothing.
_READS = frozenset((aten._local_scalar_dense, aten.equal, aten.copy_, aten.is_pinned, aten.set_))
_EMBEDDING = aten.embedding.default
_DETACHING = frozenset((aten.detach.default, aten.detach_.default))


class NotRecordable(Exception):  # noqa: N818  It is no error: the step runs in another way.
    """The Python of a step that was to be recorded needs a value from the device."""


class Trace(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Ops are recorded within open(). With `recording`, none may run before compile()."""

    supports_higher_order_operators = True

    def __init__(self, session: Session, recording: bool = False) -> None:
        self.session = session
        self.host_ops: dict[str, str] = {}  # each with its reason
        self.sources: dict[int, torch.Tensor] = {}  # the inputs and weights that want a gradient
        self.assigned: dict[int, tuple[Placeholder, torch.Tensor]] = {}  # weights, with new .data
        self._tensors: list[weakref.ref[Lazy]] = []
        self._outside: tuple[Trace | None, bool, int, Any] | None = None  # what close() restores
        self._start_tape(NotRecordable if recording else None)

    def _start_tape(self, refusal: type[Exception] | None = None) -> None:
        self._tape = Tape(self.session, refusal)
        self._uploads = Uploads(self._tape)

    def open(self) -> contextlib.closing[Trace]:
        """Below autograd, composite ops such as `linear` arrive whole, and nothing is saved."""
        guard, depth = _C._AutoDispatchBelowADInplaceOrView(), _C._len_torch_dispatch_stack()
        self._outside = pending.current.trace, torch.is_autocast_cache_enabled(), depth, guard
        pending.current.trace = self
        torch.set_autocast_cache_enabled(False)
        guard.__enter__()
        _C._push_on_torch_dispatch_stack(self)
        return contextlib.closing(self)

    def close(self) -> None:
        """Ctrl-C may cut it or open() short. Calling it again then leaves the thread as it was."""
        if self._outside is not None:
            pending.current.trace, caches, depth, guard = self._outside
            while _C._len_torch_dispatch_stack() > depth:
                _C._pop_torch_dispatch_stack(None)
            guard.__exit__(None, None, None)
            torch.set_autocast_cache_enabled(caches)
            self._outside = None

    def _active(self) -> _Pushed:
        return _Pushed(self)

    # ---- Running ----

    def external(self, key: Hashable, shape: Sequence[int], dtype: torch.dtype) -> Lazy:
        """An input that a run of the program is given for `key`. The key is not an integer."""
        spec = Spec.of(torch.empty(tuple(shape), dtype=dtype, device="meta"))
        return self._result(self._tape.external(key, DEVICE_TYPES[dtype], shape), spec, False)

    def compile(self, outputs: Sequence[torch.Tensor]) -> Compiled:
        """The program that gives those tensors, each dense and in any shape of as many elements."""
        if self.assigned:
            raise NotRecordable
        with self._active():
            dense = [aten.clone(each, memory_format=torch.contiguous_format) for each in outputs]
        with _C._DisableTorchDispatch():
            return self._tape.compile([self._operand(each)[0] for each in dense])

    def flush(self) -> None:
        """Queues the ops that any living tensor needs. Their results stay on the device."""
        settle([self._tape])

    def abandon(self) -> None:
        """Ends a recording. What the model has kept of it may now be computed."""
        self.close()
        self._tape.refusal = None

    def living(self) -> list[Lazy]:
        """Its tensors that something still holds."""
        tensors = [tensor for each in self._tensors if type(tensor := each()) is Lazy]
        for tensor in tensors:
            tensor._fix_weakref()  # type: ignore[attr-defined]  # if only C++ held it
        return tensors

    # ---- Recording ----

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            call, tensors = signature_of(op, args, kwargs)
            if torch.is_grad_enabled() and self._tracks(op, tensors):
                return self._run_tracked(call, args, kwargs, tensors)
            return self._run(call, args, kwargs, tensors, False)
        except AttributeError as error:
            if not has_become_plain(error):
                raise
        return self.__torch_dispatch__(op, types, args, kwargs)

    def _run_tracked(self, call: Signature, args: Any, kwargs: Any, tensors: Any) -> Any:
        """An op that PyTorch would differentiate. It can, if nothing on a device leads to it."""
        op = call.op
        writes = hasattr(op, "_schema") and op._schema.is_mutable
        target = kwargs.get("out", args[0] if args else None) if writes else None
        if type(target) is not Lazy and all(map(_can_learn, tensors)):
            return gradient.recorded(host.run, op, args, kwargs, lambda plain, _: plain)
        if type(target) is Lazy and not target.tracked:
            for tensor in (target, *self.living()):
                tensor.tracked |= tensor.memory is target.memory
        result = self._run(call, args, kwargs, tensors, True)
        if is_plain(target) and call.how is not How.VIEW:
            gradient.recorded(gradient.overwritten, target, self.sources.values())
        return result

    def _run(self, call: Signature, args: Any, kwargs: Any, tensors: Any, tracked: bool) -> Any:
        op, how, reason = call.op, call.how, call.reason
        if how is How.VIEW:
            return self._view(call, args, kwargs, tracked)
        if (call.is_small or how is How.IN_PLACE) and not any(map(is_remote, tensors)):
            return self._on_host(op, args, kwargs, tracked)
        if how is How.RULE:
            if self._tape.is_spent:
                self._start_tape()
            operands = tuple([self._operand(each) for each in tensors])
            if not (self._tape.limited and (reason := self._refusal(call))):
                return self._record(call, args, operands, tracked)
        elif how is How.IN_PLACE:
            return self._in_place(call, args, kwargs, tracked)
        elif how is How.DECOMPOSED and call.decomposition:
            result = self._decomposed(call, args, kwargs, tensors)
            if result is not NotImplemented:
                return result
        result = self._on_host(op, args, kwargs, tracked)
        packet = getattr(op, "overloadpacket", op)
        if packet not in _READS and (tensors or call.results):
            self.host_ops.setdefault(str(packet), reason)
        return result

    def _decomposed(self, call: Signature, args: Any, kwargs: Any, tensors: Any) -> Any:
        """One that the meta device cannot follow may read memory, such as packed lengths."""
        if not call.results:
            args, kwargs = map_tensors(_plain_if_integers, args, kwargs)
        try:
            with self._active(), _C._RestorePythonTLSSnapshot():  # for autocast
                result = call.decomposition(*args, **kwargs)
                if call.is_composite or result is NotImplemented:
                    return result
                return _as_promised(call, result, tensors)
        except RuntimeError:
            if call.results:
                raise
            return NotImplemented  # the host's kernel has the last word

    def _refusal(self, call: Signature) -> str:
        return next(filter(None, (refusal(each, call) for each in self._tape.limited)), "")

    def _record(self, call: Signature, args: Any, operands: Any, tracked: bool) -> Any:
        if call.op is _EMBEDDING:
            _check_ids(*args[:2])
        first = self._tape.call(call, operands)
        if not call.container:
            return self._result(first, call.results[0], tracked)
        results = enumerate(call.results, first)
        return call.container([self._result(*each, tracked) for each in results])

    def _tracks(self, op: Any, tensors: list[Any]) -> bool:
        tracked = False
        for tensor in tensors:
            if type(tensor) is Lazy:
                tracked |= tensor.tracked or tensor.requires_grad
            elif tensor.requires_grad:
                tracked, self.sources[id(tensor)] = True, tensor
        return tracked and op not in _DETACHING

    def _lazy(self, memory: Storage, spec: Spec, tracked: bool) -> Lazy:
        tensor = Lazy.over(memory, spec, tracked)
        self._tensors.append(weakref.ref(tensor))
        return tensor

    def _hold(self, memory: Storage, value: int) -> None:
        memory.value, memory.tape, memory.resident, memory.host = value, self._tape, None, None
        self._tape.pending.append(weakref.ref(memory))

    def _result(self, value: int, spec: Spec, tracked: bool) -> Lazy:
        memory = Storage(self.session, spec.size)
        self._hold(memory, value)
        return self._lazy(memory, spec, tracked)

    def _operand(self, tensor: Any) -> Operand:
        if type(tensor) is Lazy:
            memory, spec = tensor.memory, tensor.spec
            if memory.tape is self._tape:
                return memory.value, spec[1:]
            if memory.tape is not None:  # of another thread, or of a call that failed
                settle([memory.tape])
            if (resident := memory.resident) is not None:
                return self._tape.resident(resident), spec[1:]
            tensor, identity = tensor.on_host(), (id(memory), spec)
        elif weight := weight_of(tensor):
            whole = not isinstance(tensor, Placeholder)
            spec = Spec.of(torch.empty(tensor.shape, device="meta") if whole else tensor)
            return self._tape.weight(weight), spec[1:]
        else:
            identity = id(tensor)  # type: ignore[assignment]
        if not tensor.numel():
            return self._tape.empty(tensor.dtype), (tuple(tensor.shape), tensor.stride(), 0)
        return self._uploads.operand(tensor, identity)

    def _view(self, call: Signature, args: Any, kwargs: Any, tracked: bool) -> Any:
        base, op = args[0], call.op
        if type(base) is not Lazy:
            if isinstance(base, Placeholder) and call.is_identity and not op._schema.is_mutable:
                return base
            if not tracked or isinstance(base, Placeholder) or op._schema.is_mutable:
                others, kwargs = map_tensors(_like, args[1:], kwargs)  # as for expand_as()
                return op(base, *others, **kwargs)
            base = self._adopt(aten.alias(base), tracked, exposed=True)
        if op._schema.is_mutable:  # such as unsqueeze_()
            base.change_layout(call.results[0])
            base.tracked = tracked
            return base
        if call.is_identity:
            return args[0]
        if not call.container:
            return self._lazy(base.memory, call.results[0], tracked)
        return call.container([self._lazy(base.memory, spec, tracked) for spec in call.results])

    def _in_place(self, call: Signature, args: Any, kwargs: Any, tracked: bool) -> Any:
        target = args[0]
        copies = call.op is aten.copy_.default
        with self._active():
            new = args[1] if copies else call.functional(*args, **kwargs)
        if not copies and (
            new.shape != target.shape or not torch.can_cast(new.dtype, target.dtype)
        ):
            return self._on_host(call.op, args, kwargs, tracked)  # which raises PyTorch's error
        if type(target) is not Lazy or target.memory.exposed:
            return self._on_host(aten.copy_.default, (target, new), {}, tracked)
        with self._active():
            new = aten._to_copy(new, dtype=target.dtype)
        memory, spec = target.memory, target.spec
        if spec.size:
            if self._tape.is_spent:
                self._start_tape()
            if memory.host is None:
                base = self._operand(target)[0]
            else:
                whole = memory.host.as_strided((memory.size,), (1,), 0)
                base = self._uploads.operand(whole, id(memory))[0]
            self._hold(memory, self._tape.write((base, spec[1:]), self._operand(new)))
        return target

    def _adopt(self, plain: torch.Tensor, tracked: bool, exposed: bool) -> torch.Tensor:
        """A result of the host's, as a tensor that a write in place can take to the device."""
        if not (self is pending.current.trace and is_ordinary(plain) and plain.numel()):
            return plain
        return self._lazy(Storage.of(plain, self.session, exposed), Spec.of(plain), tracked)

    def _on_host(self, op: Any, args: Any, kwargs: Any, tracked: bool) -> Any:
        return host.run(op, args, kwargs, lambda plain, alias: self._adopt(plain, tracked, alias))


class _Pushed:
    """A mode's own `with` also keeps flags that all threads share."""

    def __init__(self, mode: Trace) -> None:
        self._mode = mode

    def __enter__(self) -> None:
        _C._push_on_torch_dispatch_stack(self._mode)

    def __exit__(self, *_: object) -> None:
        _C._pop_torch_dispatch_stack(None)


def _can_learn(tensor: torch.Tensor) -> bool:
    """Whether an op on it, on the host, loses no gradient and fetches no weight."""
    if type(tensor) is Lazy:
        return not (tensor.tracked or tensor.requires_grad)
    return weight_of(tensor) is None


def _plain_if_integers(tensor: Any) -> Any:
    if type(tensor) is Lazy and tensor.dtype is torch.int64 and not is_remote(tensor):
        return tensor.on_host(expose=True)
    return tensor


def _as_promised(call: Signature, found: Any, given: list[Any]) -> Any:
    """A decomposition may give other strides than the op's own kernel, or a view of an input."""
    inputs = [each.memory for each in given if type(each) is Lazy]

    def conform(x: Any, spec: Spec) -> Any:
        if type(x) is Lazy and x.spec == spec and x.memory not in inputs:
            return x
        return torch.empty_strided(spec.shape, spec.strides, dtype=spec.dtype).copy_(x)

    if call.container:
        return call.container(map(conform, found, call.results))
    return conform(found, call.results[0])


def _check_ids(table: torch.Tensor, ids: torch.Tensor) -> None:
    """The device would find a bad token id too, but could not say that it is one."""
    if ids.numel() and not is_remote(ids):
        for extreme in map(int, (ids.on_host() if type(ids) is Lazy else ids).aminmax()):
            if not 0 <= extreme < len(table):
                raise IndexError(
                    f"index out of range: the id {extreme} is not from 0 to {len(table) - 1}, "
                    "which are the rows of the embedding"
                )


def _like(tensor: Any) -> Any:
    """For an op that reads only the shape and the type of a lazy tensor."""
    if type(tensor) is not Lazy:
        return tensor
    return torch.empty((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)


def run_alone(op: Any, args: Any, kwargs: Any) -> Any:
    """One op on tensors that a call has left on the device, such as a cache's.

    Its results stay there too, unless it is also given floats of the host's.
    """
    tensors: list[Any] = []
    map_tensors(tensors.append, args, kwargs)
    if not all(is_remote(each) or not each.is_floating_point() for each in tensors):
        return host.run(op, args, kwargs, lambda plain, _: plain)
    trace = Trace(next(each.memory.session for each in tensors if type(each) is Lazy))
    result = trace.__torch_dispatch__(op, (), args, kwargs)
    trace.flush()
    return result
