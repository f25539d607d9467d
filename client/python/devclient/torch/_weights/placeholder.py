"""What stands in a module for a parameter that has moved."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from ..._arrays import resolved
from ..._errors import from_status, printable
from .._trace import pending
from .weight import FLOAT_TYPES, Weight, follower_of, untraced

View = Callable[[torch.Tensor], torch.Tensor]
aten = torch.ops.aten
_data: Any = torch.Tensor.data
_OWN_ATTRIBUTES = ("weight", "_view", "_is_param")
HERE = torch.device("cpu")  # the device of every placeholder, which to() knows by its identity


class Placeholder(torch.Tensor):
    """It has the shape and type of a weight, or of a view of one, and no memory.

    It claims to be on the CPU, since that is where the layer's inputs belong. In a call of the
    model, the tracer takes the ops that read it. Any other op fetches the values, and one that
    writes sends them back. That is slow but right, and it is how load_state_dict() comes to work.
    """

    weight: Weight
    _view: View | None

    def __new__(
        cls, weight: Weight, like: torch.Tensor | None = None, view: View | None = None
    ) -> Placeholder:
        with torch.inference_mode(False):
            if like is None:
                like = untraced(torch.empty)(weight.shape, dtype=weight.dtype, device="meta")
            self: Placeholder = torch.Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                like.stride(),
                like.storage_offset(),
                dtype=like.dtype,
                device=HERE,
            )
        torch._C._set_throw_on_mutable_data_ptr(self)  # else C code would use a null pointer
        self.weight = weight
        self._view = view
        weight.aliases[id(self)] = self
        return self

    def __init__(self, *_: object) -> None:
        pass

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        name, kind = printable(self.weight.name), self.weight.tensor.dtype
        return f"<{name}: {kind} {list(self.shape)} on {self.weight.session!r}>"

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return HERE

    def _part_of(self, whole: torch.Tensor) -> torch.Tensor:
        return self._view(whole) if self._view else whole

    def _is_alias(self) -> bool:
        """Whether it is anything but the layer's own parameter."""
        return id(self) in self.weight.aliases

    @untraced
    def _shared(self, lent: bool = False) -> torch.Tensor:
        """The values in memory of the host's, where a write reaches the device."""
        return self._part_of(self.weight.on_host(lent).detach())

    @untraced
    def cpu(self, *_: Any, **__: Any) -> torch.Tensor:
        return self._part_of(self.weight.load())

    @untraced
    def numpy(self, *, force: bool = False) -> Any:
        return self._shared(lent=True).numpy()

    @untraced
    def tolist(self) -> Any:
        return self.cpu().tolist()

    def __float__(self) -> float:
        return float(self.cpu().item())  # torch.tensor() calls this with dispatch off

    def data_ptr(self) -> int:
        return 0  # as on the meta device

    def share_memory_(self) -> NoReturn:
        raise from_status(
            "unsupported",
            f"{self.weight.name} is on a device, in a session that other processes cannot use: "
            "publish a module, and attach to it in each",
        )

    def __dlpack__(self, **options: Any) -> Any:
        return resolved(self._shared()).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return torch.empty(0, device="cpu").__dlpack_device__()

    @untraced
    def _copy(self) -> torch.Tensor:
        if not isinstance(self, nn.Parameter):
            return self.cpu()
        if self.weight.origins and not self.weight.lent:  # a copy keeps any tie to it
            return on_host(self)
        with torch.inference_mode(False):
            return nn.Parameter(self.cpu(), self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._copy().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._copy(), memo)

    @property
    def data(self) -> torch.Tensor:
        assigned = _as_assigned(self)
        return untraced(self.detach)() if assigned is self else assigned.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if (trace := pending.current.trace) is not None and not self._is_alias():
            trace.assigned.pop(id(self), None)
            if not isinstance(values, Placeholder) and _kind(values) == _kind(self):
                trace.assigned[id(self)] = self, values
                return
        self._take(values)

    @untraced
    def _take(self, values: torch.Tensor) -> None:
        if isinstance(values, Placeholder) and (
            values.weight is self.weight and values._view is self._view
        ):
            return
        if self._is_alias():
            raise from_status(
                "unsupported",
                f"this is a view of {self.weight.name}, which is on a device: "
                "write to it with copy_(), or assign to the parameter's own .data",
            )
        if not values.is_cpu or values.dtype not in FLOAT_TYPES:
            raise from_status(
                "unsupported",
                f"{self.weight.name} is on a device, and cannot become {values.dtype} on "
                f'{values.device}: move the model to "cpu" first',
            )
        if isinstance(values, Placeholder):
            self.weight.replace(values._shared())
        else:
            plain = torch.empty(0, dtype=values.dtype, device="cpu")
            plain.data = resolved(values)  # which takes the memory of a lazy tensor too
            self.weight.replace(plain)
        if _kind(values) != _kind(self):
            with torch._C.DisableTorchFunctionSubclass():
                _data.__set__(self, Placeholder(self.weight))

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # That this exists keeps nn.TransformerEncoderLayer off a fused path that skips its layers.
        if (trace := pending.current.trace) is not None and trace.assigned:
            args, kwargs = tree_map_only(Placeholder, _as_assigned, (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        result = func.decompose(*args, **kwargs)  # inference mode leaves that to us
        if result is not NotImplemented:
            return result
        if func.is_view and isinstance(args[0], cls):
            return args[0]._derive(lambda base: func(base, *args[1:], **kwargs), func)
        if func is aten.set_.source_Tensor and isinstance(args[0], cls):
            args[0]._take(args[1])
            return args[0]
        if torch.Tag.inplace_view in func.tags:
            raise from_status("unsupported", f"{func} cannot reshape a weight that is on a device")
        return _compute(func, args, kwargs)

    @untraced
    def _derive(self, step: Callable[[torch.Tensor], Any], func: Any) -> Any:
        """Views stay placeholders, so that a write through one is not lost."""
        weight, before = self.weight, self._view
        if func in (aten.detach.default, aten.alias.default):
            return Placeholder(weight, self, before)

        def view(whole: torch.Tensor) -> Any:
            return step(before(whole) if before else whole)

        like = view(torch.empty(weight.shape, dtype=weight.dtype, device="meta"))
        if isinstance(like, torch.Tensor):
            return Placeholder(weight, like, view)
        return [
            Placeholder(weight, part, lambda whole, i=i: view(whole)[i])
            for i, part in enumerate(like)
        ]


def _kind(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device


def _as_assigned(placeholder: Placeholder) -> torch.Tensor:
    """Fake quantisation gives a weight other .data for the length of a layer's call.

    So within a trace such values only stand in for it. They are sent if they outlast the trace.
    """
    trace = pending.current.trace
    found = trace.assigned.get(id(placeholder)) if trace is not None else None
    return found[1] if found else placeholder


def _written(func: Any, args: Any, kwargs: Any) -> list[Placeholder]:
    found: list[Placeholder] = []
    for i, formal in enumerate(func._schema.arguments):
        if formal.alias_info and formal.alias_info.is_write:
            tree_map_only(
                Placeholder, found.append, args[i] if i < len(args) else kwargs.get(formal.name)
            )
    return found


@untraced
def _compute(func: Any, args: Any, kwargs: Any) -> Any:
    written = _written(func, args, kwargs)
    wholes: dict[Weight, torch.Tensor] = {}
    if func is aten.copy_.default and written and not written[0]._view:
        weight = written[0].weight
        if not (isinstance(args[1], Placeholder) and args[1].weight is weight):
            wholes[weight] = torch.empty(weight.shape, dtype=weight.dtype, device="cpu")

    def fetch(placeholder: Placeholder) -> torch.Tensor:
        weight = placeholder.weight
        if weight not in wholes:
            if not written:
                warnings.warn(
                    f"{printable(weight.name)} is on a device, "
                    "and is fetched for each use outside the model",
                    stacklevel=1,
                )
            wholes[weight] = weight.load()
        return placeholder._part_of(wholes[weight])

    host_args, host_kwargs = tree_map_only(Placeholder, fetch, (args, kwargs))
    result = func(*host_args, **host_kwargs)
    for weight in {placeholder.weight for placeholder in written}:
        weight.store(wholes[weight])
    return written[0] if written and isinstance(result, torch.Tensor) else result


def weight_of(tensor: torch.Tensor) -> Weight | None:
    """The weight of a placeholder, or the one that follows a parameter on the host; up to date."""
    if isinstance(tensor, Placeholder):
        tensor.weight.refresh()
        return tensor.weight
    weight = follower_of(tensor) if type(tensor) is nn.Parameter else None
    return weight if weight is not None and weight.refresh() else None


def on_host(parameter: nn.Parameter) -> nn.Parameter:
    if not isinstance(parameter, Placeholder):
        return parameter
    if parameter._is_alias():
        return nn.Parameter(parameter._shared(), parameter.requires_grad)
    origin = parameter.weight.on_host()
    origin.requires_grad = parameter.requires_grad
    copy_attributes(parameter, origin)
    return origin


def copy_attributes(source: torch.Tensor, target: torch.Tensor) -> None:
    """Those that a program has given a parameter."""
    vars(target).update({k: v for k, v in vars(source).items() if k not in _OWN_ATTRIBUTES})


def become(placeholder: Any, origin: Any) -> None:
    """It changes places with its origin, so that an optimiser that holds it holds that."""
    weight = placeholder.weight
    torch._C._swap_tensor_impl(placeholder, origin)
    placeholder.__class__, origin.__class__ = origin.__class__, placeholder.__class__
    placeholder.__dict__, origin.__dict__ = origin.__dict__, placeholder.__dict__
    weight.follow(placeholder)


def parameter_for(weight: Weight) -> nn.Parameter:
    with torch.inference_mode(False):
        parameter = nn.Parameter(Placeholder(weight), weight.requires_grad)
    weight.aliases.clear()
    return parameter


def fetch_state(module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    """A state_dict() hook, which puts values in the place of placeholders. Ties share theirs."""
    for name, parameter in module._parameters.items():
        entry = state.get(prefix + name)
        if entry is not parameter and isinstance(entry, Placeholder):
            state[prefix + name] = entry._shared(lent=True)
