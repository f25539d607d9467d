"""How an op runs, and what it gives. That is worked out once for each form of its arguments."""

from __future__ import annotations

import enum
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import _fuse, _lower  # noqa: F401  They fill the tables.
from .._graph.dtypes import DEVICE_TYPES
from .._graph.graph import MOST_DIMENSIONS, Graph, Unsupported
from .._graph.strides import memory_order
from .._graph.view import View
from .._lower import rules
from .._lower.decompositions import decomposition, is_composite
from .._lower.rules import Result, aten
from .._weights.placeholder import Placeholder
from .._weights.watch import is_plain
from .lazy import Lazy, Spec

_MOST_SIGNATURES = 4096
_MOST_SMALL = 4096  # elements
_VALUES = frozenset(
    (type(None), bool, str, complex, torch.dtype, torch.device, torch.layout, torch.memory_format)
)
_META = torch.device("meta")
_default_dtype = torch.get_default_dtype
_signatures: dict[Any, Signature] = {}


class How(enum.Enum):
    VIEW = enum.auto()  # of its first tensor, or that very tensor
    RULE = enum.auto()
    DECOMPOSED = enum.auto()
    IN_PLACE = enum.auto()  # on its first tensor, as `functional` would compute it
    HOST = enum.auto()


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    return [_mapped(function, each) for each in value] if isinstance(value, list | tuple) else value


def map_tensors(function: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    """An op's arguments, with the function of each tensor, in order."""
    return _mapped(function, args), {name: _mapped(function, v) for name, v in kwargs.items()}


def _describe(values: Any, tensors: list[Any]) -> tuple[Any, ...]:
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind is Lazy:
            tensors.append(value)
            key.append(value.spec)
        elif kind is int:
            key.append(value)
        elif kind is list or kind is tuple:
            key.append(_describe(value, tensors))
        elif isinstance(value, torch.Tensor):
            tensors.append(value)
            key.append(Spec.of(value) if is_ordinary(value) else None)
        elif kind is float:  # -0.0 is not 0.0
            key.append(value.hex())
        else:  # nor is True 1. Anything else, such as a generator, keeps the op on the host
            key.append((kind, value) if kind in _VALUES else kind)
    return tuple(key)


def is_ordinary(tensor: torch.Tensor) -> bool:
    if not is_plain(tensor):
        return isinstance(tensor, Placeholder)
    odd = tensor.is_nested or tensor.is_neg() or tensor.is_conj() or tensor.is_quantized
    return tensor.is_cpu and not odd


def signature_of(op: Any, args: Any, kwargs: Any) -> tuple[Signature, list[Any]]:
    """With the op's tensors."""
    tensors: list[Any] = []
    given, named = _describe(args, tensors), _describe(kwargs.values(), tensors)
    key = (op, given, named, _default_dtype(), *kwargs)
    signature = _signatures.get(key)
    if signature is None:
        if len(_signatures) >= _MOST_SIGNATURES:
            _signatures.clear()
        signature = _signatures[key] = Signature(op, args, kwargs, tensors, key)
    return signature, tensors


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    spec = tensor.spec if type(tensor) is Lazy else Spec.of(tensor)
    return torch.empty(spec.end, dtype=spec.dtype, device=_META).as_strided(*spec[1:])


def operand_type(spec: Spec) -> str | None:
    """A scalar in double precision never makes a result double that the device could hold."""
    if spec.dtype is torch.float64 and not spec.shape:
        return "f32"
    return DEVICE_TYPES.get(spec.dtype)


class Signature:
    """Equal ones lower to the same ops."""

    def __init__(self, op: Any, args: Any, kwargs: Any, tensors: list[Any], key: Any) -> None:
        self.op, self._key, self._hash = op, key, hash(key)
        self.how, self.reason = How.HOST, "devd has no such op"
        self.results: list[Spec] = []
        self.container: Any = None  # the type that holds the results, unless there is just one
        self.is_identity = False
        self.is_small = False  # not worth a device, if its inputs are on the host
        self.functional: Any = None
        self.refusals: weakref.WeakKeyDictionary[Any, str | None] = weakref.WeakKeyDictionary()
        self.specs: list[Spec] = []
        if not isinstance(op, torch._ops.OpOverload):  # such as torch.cond
            self.reason = "it is given functions"
            return
        self.decomposition: Any = decomposition(op)
        self.is_composite = is_composite(op)
        if op.overloadpacket is aten.set_:
            self.reason = "it gives a tensor other memory"
        elif any(isinstance(each, type) for each in key[1] + key[2]):
            self.reason = "it is given an object of the host's"
        elif all(type(tensor) is Lazy or is_ordinary(tensor) for tensor in tensors):
            self.specs = [Spec.of(tensor) for tensor in tensors]
            self._args, self._kwargs = map_tensors(_on_meta, args, kwargs)
            self._choose()
        else:
            self.reason = "it is given a tensor that is not dense or not on the CPU"

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self._key == other._key

    def _choose(self) -> None:
        op = self.op
        self._rule = rules.find(rules.RULES, op)
        if not (self._rule or op.namespace in ("aten", "prims")) or not self._infer():
            # The host's kernel raises the right error for arguments that are wrong.
            if self.is_composite and not self._rule and not op._schema.is_mutable:
                self.how = How.DECOMPOSED
            return
        if self.how is How.VIEW:
            return
        most = max([_MOST_SMALL, *(spec.size for spec in self.specs)])
        self.is_small = all(
            spec.size <= (1 if spec.dtype.is_floating_point or spec.dtype.is_complex else most)
            for spec in self.results
        )
        odd = [spec for spec in self.specs if not operand_type(spec)]
        odd += [spec for spec in self.results if spec.dtype not in DEVICE_TYPES]
        if odd:
            self.reason = f"no device computes in {odd[0].dtype}"
        elif op._schema.is_mutable and self.specs[0].may_overlap:
            self.reason = "it writes a tensor that may overlap itself"
        elif op._schema.is_mutable:
            self.functional = _functional(op)
            otherwise = How.DECOMPOSED if self.is_composite else How.HOST  # such as dropout_()
            self.how = How.IN_PLACE if self.functional else otherwise
        elif self._rule and self._lowers():
            self.how = How.RULE
        elif self.decomposition:
            self.how = How.DECOMPOSED

    def _infer(self) -> bool:
        """Asks the meta device for the results. False if it cannot tell."""
        op, args, kwargs = self.op, self._args, self._kwargs
        devices = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.device)]
        if any(device.type != "cpu" for device in devices):
            self.reason = "its result is not on the CPU"
            return False
        args = [_META if isinstance(each, torch.device) else each for each in args]
        if any(each.name == "device" and each.kwarg_only for each in op._schema.arguments):
            kwargs = kwargs | {"device": _META}
        elif not self.specs:
            return False
        try:
            result = (rules.find(rules.METAS, op) or op)(*args, **kwargs)
        except Exception:  # of any class: the host's kernel has the last word
            self.reason = "PyTorch cannot tell the shape of its result without the values"
            return False
        results = list(result) if isinstance(result, list | tuple) else [result]
        if not all(isinstance(each, torch.Tensor) and each.is_meta for each in results):
            return False
        if any(
            each.layout is not torch.strided or each.is_neg() or each.is_conj() for each in results
        ):
            return False
        self.results = [Spec.of(each) for each in results]
        if isinstance(result, list | tuple):
            self.container = list if isinstance(result, list) else tuple
        first = args[0] if self.specs and isinstance(args[0], torch.Tensor) else None
        if first is not None and results and torch._C._is_alias_of(results[0], first):  # type: ignore[attr-defined]
            if results[0].dtype != first.dtype:
                self.reason = "it reads a tensor's bytes as another type"
                return False
            if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
                self.how, self.is_identity = How.VIEW, result is first
        return True

    def _lowers(self) -> bool:
        try:
            rules.require(
                all(len(spec.shape) <= MOST_DIMENSIONS for spec in self.specs + self.results),
                f"it has more than {MOST_DIMENSIONS} dimensions",
            )
            rules.require(all(spec.end == spec.size for spec in self.results), "of its strides")
            with Graph(fuse=False) as g:
                self.lower(g, self.stand_ins(g))
        except Unsupported as why:
            self.reason = str(why)
            return False
        return True

    def stand_ins(self, g: Graph) -> list[View]:
        """Inputs in the layouts of the op's tensors."""
        return [
            g.input(i, operand_type(spec) or "", (spec.end,)).strided(*spec[1:])
            for i, spec in enumerate(self.specs)
        ]

    def lower(self, g: Graph, operands: Sequence[View]) -> list[View]:
        """The storage of each result."""
        wanted = self._wanted
        if all([0 in each.shape for each in wanted]):
            return [empty(g, *each) for each in wanted]
        args, kwargs = self._arguments(operands)
        assert self._rule is not None
        if self.container:
            found = self._rule(g, tuple(wanted), *args, **kwargs)
        else:
            found = [self._rule(g, wanted[0], *args, **kwargs)]
        assert [(view.dtype, view.shape) for view in found] == wanted, (self.op, found, wanted)
        pairs = zip(found, self.results, strict=True)
        return [g.dense(view.permute(memory_order(spec.strides))) for view, spec in pairs]

    def _arguments(self, operands: Sequence[View]) -> tuple[Any, Any]:
        if self._tensors_lead:
            return (*operands, *self._args[len(operands) :]), self._kwargs
        views: Iterator[View] = iter(operands)
        return map_tensors(lambda _: next(views), self._args, self._kwargs)

    @functools.cached_property
    def _tensors_lead(self) -> bool:
        leading = self._args[: len(self.specs)]
        return sum(isinstance(each, torch.Tensor) for each in leading) == len(self.specs)

    @functools.cached_property
    def _wanted(self) -> list[Result]:
        return [Result(DEVICE_TYPES[spec.dtype], spec.shape) for spec in self.results]


def empty(g: Graph, dtype: str, shape: Sequence[int]) -> View:
    return g.op("fill", dtype, shape, {}, value=0)


def _functional(op: Any) -> Any:
    """The op that returns what this one writes into its first argument."""
    name, arguments = op.overloadpacket.__name__, op._schema.arguments
    written = [each for each in arguments if each.alias_info and each.alias_info.is_write]
    if torch.Tag.nondeterministic_seeded in op.tags or [each.name for each in written] != [
        arguments[0].name
    ]:
        return None
    plain = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    packet = getattr(aten, plain, None) if plain != name else None
    form = [(each.name, str(each.type)) for each in arguments[1:]]
    for overload in packet.overloads() if packet else ():
        schema = getattr(packet, overload)._schema
        same_first = schema.arguments and str(schema.arguments[0].type) == "Tensor"
        if same_first and [(each.name, str(each.type)) for each in schema.arguments[1:]] == form:
            return getattr(packet, overload)
    return None
