"""A dispatch mode that puts ATen ops on a tape, and runs the tape when a value is needed."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..._session import Session
from ..._tensor import Tensor
from .._graph.dtypes import DEVICE_TYPES
from .._lower.rules import aten
from .._weights.placeholder import Placeholder, weight_of
from . import pending
from .lazy import Lazy, Spec, Storage, fetch
from .signature import How, Signature, map_tensors, signature_of
from .support import refusal
from .tape import Compiled, Operand, Tape
from .uploads import Uploads

_C: Any = torch._C

# They bring values to the host, and compute next to nothing.
_READS = frozenset((aten._local_scalar_dense.default, aten.equal.default, aten.copy_.default))
_DETACHING = frozenset((aten.detach.default, aten.detach_.default))


class NotRecordable(Exception):  # noqa: N818  It is no error: the step runs in another way.
    """The Python of a step that was to be recorded needs a value from the device."""


class Trace(TorchDispatchMode):
    """Ops are recorded within open(). With `recording`, none may run before compile()."""

    def __init__(self, session: Session, recording: bool = False) -> None:
        self.session, self._recording = session, recording
        self.host_ops: dict[str, str] = {}  # each with its reason
        self.sources: dict[int, torch.Tensor] = {}  # the inputs and weights that want a gradient
        self.externals: dict[Hashable, Callable[[Session], Tensor]] = {}
        self._tensors: list[weakref.ref[Lazy]] = []
        self._start_tape()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else PyTorch imports its compiler, and wraps each op's dispatch

    def _start_tape(self) -> None:
        self._tape = Tape(self.session)
        self._uploads = Uploads(self._tape)
        self._pending: list[weakref.ref[Storage]] = []

    @contextlib.contextmanager
    def open(self) -> Iterator[Trace]:
        """Below autograd, composite ops such as `linear` arrive whole, and nothing is saved."""
        outer, caches = pending.current.trace, torch.is_autocast_cache_enabled()
        try:
            pending.current.trace = self
            torch.set_autocast_cache_enabled(False)
            with _C._AutoDispatchBelowADInplaceOrView(), self._active():
                yield self
        finally:
            torch.set_autocast_cache_enabled(caches)
            pending.current.trace = outer

    def _active(self) -> _Pushed:
        return _Pushed(self)

    # ---- Running ----

    def external(self, key: Hashable, shape: Sequence[int], dtype: torch.dtype) -> Lazy:
        """An input that `externals[key]` gives for each device. The key is not an integer."""
        spec = Spec.of(torch.empty(tuple(shape), dtype=dtype, device="meta"))
        return self._result(self._tape.external(key, DEVICE_TYPES[dtype], shape), spec, False)

    def compile(self, outputs: Sequence[torch.Tensor]) -> Compiled:
        """The program that gives those tensors, each dense and in any shape of as many elements."""
        with self._active():
            dense = [aten.clone(each, memory_format=torch.contiguous_format) for each in outputs]
        with _C._DisableTorchDispatch():
            return self._compile([self._operand(each)[0] for each in dense])

    def _compile(self, values: Sequence[int]) -> Compiled:
        compiled = self._tape.compile(values)
        return compiled._replace(inputs=compiled.inputs | self.externals)

    def flush(self) -> None:
        """Queues the ops that any living tensor needs. Their results stay on the device."""
        if self._recording:
            raise NotRecordable
        alive = (each() for each in self._pending)
        storages = list(dict.fromkeys(each for each in alive if each and each.trace is self))
        try:
            if storages:
                with _C._DisableTorchDispatch():
                    results = self._compile([memory.value for memory in storages]).run()
                for memory, tensor in zip(storages, results, strict=True):
                    memory.resident = tensor
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Forgets the ops that have not been queued. Their results are lost."""
        for each in self._pending:
            if (memory := each()) and memory.trace is self:
                memory.trace = None
        self._start_tape()

    def living(self) -> list[Lazy]:
        """Its tensors that something still holds."""
        return [tensor for each in self._tensors if type(tensor := each()) is Lazy]

    # ---- Recording ----

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        call, tensors = signature_of(op, args, kwargs)
        how = call.how
        tracked = torch.is_grad_enabled() and self._tracks(op, tensors)
        if how is How.VIEW:
            return self._view(call, args, kwargs, tracked)
        if call.is_small and not any(map(_is_remote, tensors)):
            return self._on_host(call, args, kwargs, tensors, tracked, None)
        if how is How.RULE and not (why := refusal(self.session, call)):
            _check_indices(op, args)
            first = self._tape.call(call, tuple([self._operand(each) for each in tensors]))
            if not call.container:
                return self._result(first, call.results[0], tracked)
            results = enumerate(call.results, first)
            return call.container([self._result(*each, tracked) for each in results])
        if how is How.IN_PLACE and type(args[0]) is Lazy and not args[0].memory.exposed:
            with self._active():
                new = args[1] if op is aten.copy_.default else call.functional(*args, **kwargs)
            return self._write(args[0], new, tracked)
        if how is How.DECOMPOSED and call.decomposition:
            with self._active(), torch.overrides.enable_reentrant_dispatch():  # for autocast
                result = call.decomposition(*args, **kwargs)
            if result is not NotImplemented:
                return result
        reason = why if how is How.RULE else call.reason
        if how is How.IN_PLACE:
            reason = (
                "it writes to a tensor of the host's" if any(map(_is_remote, tensors)) else None
            )
        return self._on_host(call, args, kwargs, tensors, tracked, reason)

    def _tracks(self, op: Any, tensors: list[Any]) -> bool:
        tracked = False
        for tensor in tensors:
            if type(tensor) is Lazy:
                tracked |= tensor.tracked
            elif tensor.requires_grad:
                tracked, self.sources[id(tensor)] = True, tensor
        return tracked and op not in _DETACHING

    def _lazy(self, memory: Storage, spec: Spec, tracked: bool) -> Lazy:
        tensor = Lazy.over(memory, spec, tracked)
        self._tensors.append(weakref.ref(tensor))
        return tensor

    def _hold(self, memory: Storage, value: int) -> None:
        memory.trace, memory.value, memory.resident, memory.host = self, value, None, None
        self._pending.append(weakref.ref(memory))

    def _result(self, value: int, spec: Spec, tracked: bool) -> Lazy:
        memory = Storage(self.session, spec.size)
        self._hold(memory, value)
        return self._lazy(memory, spec, tracked)

    def _operand(self, tensor: Any) -> Operand:
        if type(tensor) is Lazy:
            memory, spec = tensor.memory, tensor.spec
            if memory.trace is self:
                return memory.value, spec[1:]
            if memory.trace is not None:  # another thread's
                memory.trace.flush()
            if memory.resident is not None:
                return self._tape.resident(memory.resident), spec[1:]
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
                return op(*args, **kwargs)
            base = self._adopt(aten.alias(base), tracked, exposed=True)
        if op._schema.is_mutable:  # such as unsqueeze_()
            return self._change_layout(base, call.results[0], tracked)
        if call.is_identity:
            return args[0]
        if not call.container:
            return self._lazy(base.memory, call.results[0], tracked)
        return call.container([self._lazy(base.memory, spec, tracked) for spec in call.results])

    def _change_layout(self, tensor: Lazy, spec: Spec, tracked: bool) -> Lazy:
        if spec.end > tensor.memory.size:
            memory, plain = tensor.memory, tensor.on_host()
            memory.host, memory.size = plain.resize_(spec.end), spec.end
        with _C._DisableTorchDispatch():
            aten.as_strided_(tensor, *spec[1:])
        tensor.spec, tensor.tracked = spec, tracked
        return tensor

    def _write(self, target: Lazy, source: torch.Tensor, tracked: bool) -> Lazy:
        memory, spec = target.memory, target.spec
        if spec.size:
            if memory.host is not None:
                whole = memory.host.as_strided((memory.size,), (1,), 0)
                base = self._uploads.operand(whole, id(memory))[0]
            else:
                base = self._operand(target)[0]
            self._hold(memory, self._tape.write((base, spec[1:]), self._operand(source)))
        target.tracked |= tracked
        return target

    # ---- On the host ----

    def _adopt(self, plain: Any, tracked: bool, exposed: bool) -> Any:
        """So that a later write of the device's values can take it there."""
        if type(plain) is not torch.Tensor or plain.dtype not in DEVICE_TYPES and not tracked:
            return plain
        if plain.layout is not torch.strided or not plain.is_cpu or plain.is_nested:
            return plain
        if plain.is_neg() or plain.is_conj() or not plain.numel():
            return plain
        memory = Storage(self.session, plain.untyped_storage().nbytes() // plain.itemsize)
        memory.host, memory.exposed = plain, exposed
        return self._lazy(memory, Spec.of(plain), tracked)

    def _on_host(
        self,
        call: Signature,
        args: Any,
        kwargs: Any,
        tensors: list[Any],
        tracked: bool,
        reason: str | None,
    ) -> Any:
        """It is reported if there is a `reason`."""
        op, schema = call.op, call.op._schema
        remote = [each.memory for each in tensors if type(each) is Lazy and _is_remote(each)]
        if remote:
            fetch(remote)
        plain: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

        def on_host(tensor: Any) -> Any:
            if type(tensor) is Lazy:
                view = tensor.on_host()
                plain[id(view)] = view, tensor
                return view
            if isinstance(tensor, Placeholder) and not schema.is_mutable:
                return tensor._part_of(tensor.weight.load_cached())
            return tensor

        host_args, host_kwargs = map_tensors(on_host, args, kwargs)
        result = op(*host_args, **host_kwargs)
        if reason and op not in _READS and (tensors or call.results):
            self.host_ops.setdefault(str(op.overloadpacket), reason)

        def returned(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return (list if isinstance(value, list) else tuple)(map(returned, value))
            if not isinstance(value, torch.Tensor) or any(value is each for each in tensors):
                return value
            if id(value) in plain:
                lazy: Any = plain[id(value)][1]
                lazy.tracked |= tracked
                if Spec.of(value) != lazy.spec:  # an `out` that the op has resized
                    lazy.memory.size = max(lazy.memory.size, Spec.of(value).end)
                    self._change_layout(lazy, Spec.of(value), tracked)
                return lazy
            aliased = [lazy for view, lazy in plain.values() if _C._is_alias_of(value, view)]
            for lazy in aliased:
                lazy.memory.exposed = True
            exposed = any(each.alias_info for each in schema.returns)
            return self._adopt(value, tracked, exposed or bool(aliased))

        return returned(result)


class _Pushed:
    """A mode's own `with` also keeps flags that all threads share."""

    def __init__(self, mode: Trace) -> None:
        self._mode = mode

    def __enter__(self) -> None:
        _C._push_on_torch_dispatch_stack(self._mode)

    def __exit__(self, *_: object) -> None:
        _C._pop_torch_dispatch_stack(None)


def _is_remote(tensor: Any) -> bool:
    return tensor.memory.host is None if type(tensor) is Lazy else isinstance(tensor, Placeholder)


def _check_indices(op: Any, args: Any) -> None:
    """The device would find a bad token id too, but could not say that it is one."""
    if op is aten.embedding.default and not _is_remote(args[1]) and args[1].numel():
        ids = args[1].on_host() if type(args[1]) is Lazy else args[1]
        rows = args[0].shape[0]
        for extreme in map(int, ids.aminmax()):
            if not 0 <= extreme < rows:
                raise IndexError(
                    f"index out of range: the id {extreme} is not from 0 to {rows - 1}, "
                    "which are the rows of the embedding"
                )


def run_alone(op: Any, args: Any, kwargs: Any) -> Any:
    """One op on tensors that a call has left on the device. Its results stay there too."""
    lazies: list[Lazy] = []
    map_tensors(lambda each: type(each) is Lazy and lazies.append(each), args, kwargs)
    trace = Trace(lazies[0].memory.session)
    result = trace.__torch_dispatch__(op, (), args, kwargs)
    trace.flush()
    return result
