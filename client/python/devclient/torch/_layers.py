"""The layers that can move. Each becomes its module's `forward`, and the module keeps its class."""

from __future__ import annotations

import weakref
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import torch
from torch import nn

from .. import _ops
from .._arrays import Array
from .._errors import from_status
from .._tensor import Tensor
from ._trip import Trip, finish, prepare
from ._weights.placeholder import Placeholder, fetch_state
from ._weights.weight import Weight, host_data

if TYPE_CHECKING:
    from ._siblings import Siblings


def is_from_transformers(thing: Any, name: str) -> bool:
    """Whether a class or function has that name there, which is found out without importing it."""
    module = getattr(thing, "__module__", None) or ""
    return getattr(thing, "__qualname__", "") == name and module.startswith("transformers.")


def has_own_forward(module: nn.Module) -> bool:
    """Somebody else has replaced it."""
    forward = module.forward
    return not isinstance(forward, Forward) and forward != MethodType(type(module).forward, module)


class Forward:
    """It refers to its module weakly, so that dropping a model frees the device at once."""

    def __init__(self, module: nn.Module) -> None:
        self.module = weakref.ref(module)
        self._code = type(module).forward  # that it stands in for

    def on_host(self, *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        if module is None:
            raise ReferenceError("the module of this `forward` no longer exists")
        return type(module).forward(module, *args, **kwargs)

    def __reduce__(self) -> Any:
        """For whoever has kept it: a copy is the `forward` of the module's copy."""
        return getattr, (self.module(), "forward")

    def dissolve(self) -> None:
        module = self.module()
        if module is not None and vars(module).get("forward") is self:
            del module.forward


class Fusion(Protocol):
    def dissolve(self) -> None: ...


class Slot(NamedTuple):
    """A parameter of a kind of layer."""

    name: str
    matrix: bool = False  # else a bias
    k_last: bool = False  # a matrix is [N, K], which is the layout that can be quantised


class Product(NamedTuple):
    """A matrix and its bias."""

    weight: Weight
    bias: Weight | None
    k_last: bool

    @property
    def widths(self) -> tuple[int, int]:
        """Of the input, and of the output."""
        rows, columns = self.weight.shape[-2:]
        return (columns, rows) if self.k_last else (rows, columns)

    def _operands(self, x: Tensor) -> dict[str, Any]:
        """Floats are in the type of `x`, which under autocast is not their own."""

        def cast(weight: Weight) -> Tensor:
            fits = weight.quantized or weight.tensor.dtype == x.dtype
            return weight.tensor if fits else weight.tensor.astype(x.dtype)

        rounding = self.weight.activations
        return {
            "a": rounding.round(x) if rounding else x,
            "dtype": x.dtype if rounding else None,
            "b": cast(self.weight),
            "bias": cast(self.bias) if self.bias else None,
            "transpose_b": self.k_last != self.weight.transposed,
        }

    def queue(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        return _ops.matmul(out=out, **self._operands(x))

    def queue_grouped(self, x: Tensor, counts: Array) -> Tensor:
        return _ops.grouped_matmul(counts=counts, **self._operands(x))


class Layer(Forward):
    slots: ClassVar[tuple[Slot, ...]]
    ever_made = False

    def __init__(self, module: nn.Module, weights: dict[str, Weight]) -> None:
        """The module's parameters are already what they will be: placeholders, or origins."""
        super().__init__(module)
        Layer.ever_made = True
        first = weights[self.slots[0].name]
        self.session, self.dtype, self.quantized = first.session, first.dtype, first.quantized
        self.activations, self.request = first.activations, first.request
        self.fusions: weakref.WeakSet[Fusion] = weakref.WeakSet()
        self._current = module._parameters
        self._expected = [
            (slot.name, self._current.get(slot.name), weights.get(slot.name)) for slot in self.slots
        ]
        self.parameters = [parameter for _, parameter, _ in self._expected if parameter is not None]
        if fetch_state not in module._state_dict_hooks.values():
            module._register_state_dict_hook(fetch_state)  # type: ignore[no-untyped-call]
        module.forward = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def is_intact(self) -> bool:
        """False once the module has been given other code, or parameters on the host."""
        if getattr(type(self.module()), "forward", self._code) is not self._code:
            return False
        for name, parameter, weight in self._expected:
            if self._current.get(name) is not parameter:
                return False
            # torch.utils.swap_tensors() turns a placeholder into another tensor, in place.
            stands_for = getattr(parameter, "weight", None)
            if weight and stands_for is not weight and parameter is not weight.origin:
                return False
            if weight and weight.origins and not weight.refresh():
                return False
        return True

    def dissolve(self) -> None:
        for fusion in list(self.fusions):
            fusion.dissolve()
        super().dissolve()
        hooks = getattr(self.module(), "_state_dict_hooks", {})
        for key in [key for key, hook in hooks.items() if hook is fetch_state]:
            del hooks[key]


class Linear(Layer):
    slots = (Slot("weight", matrix=True, k_last=True), Slot("bias"))

    def __init__(self, module: nn.Module, weights: dict[str, Weight]) -> None:
        super().__init__(module, weights)
        self.product = Product(weights["weight"], weights.get("bias"), self.slots[0].k_last)
        self.width, out_width = self.product.widths
        self.trip = Trip(self.session, self.dtype, self.width, [out_width], self.product.queue)
        self.siblings: Siblings | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = args[0] if len(args) == 1 and not kwargs else self._by_keyword(args, kwargs)
        x = prepare(given, self.width, self.dtype)
        if x is None or not self.is_intact():
            return self.on_host(*args, **kwargs)
        result = self.siblings.run(self.trip, x) if self.siblings else self.trip.run(x)
        return finish(result, x, self.parameters)

    def _by_keyword(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        keyword = "input" if self.product.k_last else "x"
        return kwargs.get(keyword) if len(kwargs) == 1 and not args else None


class Conv1D(Linear):
    """GPT-2's linear layer."""

    slots = (Slot("weight", matrix=True), Slot("bias"))


class Experts(Layer):
    """A mixture's gated MLPs. The router stays on the host, and all the experts go as one trip."""

    def __init__(self, module: nn.Module, weights: dict[str, Weight]) -> None:
        super().__init__(module, weights)
        self._up, self._down = (
            Product(weights[slot.name], weights.get(f"{slot.name}_bias"), slot.k_last)
            for slot in self.slots
            if slot.matrix
        )

    def _activate(self, module: Any, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def _run(self, hidden_states: Any, router_indices: Any, routing_weights: Any) -> Any:
        x = prepare(hidden_states, self._up.widths[0], self.dtype)
        module = self.module()
        if (
            x is None
            or module is None
            or not isinstance(routing_weights, torch.Tensor)
            or x.dim() != 2
            or routing_weights.shape != router_indices.shape
            or routing_weights.shape[:-1] != x.shape[:1]
            or not self.is_intact()
        ):
            return self.on_host(hidden_states, router_indices, routing_weights)
        out = torch.empty_like(x)
        if out.numel():
            result = self._queue(module, x, router_indices.long(), routing_weights.float())
            result._handle.tensor_read(out.data_ptr(), out.nbytes)
        return finish(out, x, (routing_weights, *self.parameters)).to(hidden_states.dtype)

    def _queue(
        self, module: Any, x: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor
    ) -> Tensor:
        self.session._require_running("calling a layer")
        experts = self._up.weight.shape[0]
        # One past the last expert means none. Its rows follow the last group, and so become zeros.
        if chosen.min() < 0 or chosen.max() > experts:
            raise from_status(
                "out of range", f"the router chose an expert outside 0 to {experts - 1}"
            )
        order = chosen.flatten().argsort(stable=True)
        counts = chosen.flatten().bincount(minlength=experts)[:experts].numpy()
        tokens = (order // chosen.shape[1]).numpy()
        places = order.argsort().view(chosen.shape).numpy()

        upload = self.session.tensor
        rows = _ops.gather_rows(upload(host_data(x)), upload(tokens))
        rows = self._activate(module, self._up.queue_grouped(rows, counts))
        rows = self._down.queue_grouped(rows, counts)
        return _ops.sum_rows(rows, upload(places), upload(host_data(shares)))


class GptOssExperts(Experts):
    slots = (
        Slot("gate_up_proj", matrix=True),
        Slot("gate_up_proj_bias"),
        Slot("down_proj", matrix=True),
        Slot("down_proj_bias"),
    )

    def __call__(
        self, hidden_states: Any, router_indices: Any = None, routing_weights: Any = None
    ) -> Any:
        return self._run(hidden_states, router_indices, routing_weights)

    def _activate(self, module: Any, rows: Tensor) -> Tensor:
        return _ops.activate(
            rows, "swiglu_clamped", gate="interleaved", alpha=module.alpha, limit=module.limit
        )


class MixtralExperts(Experts):
    """Mixtral's, and those of the models that transformers derives from it."""

    slots = (
        Slot("gate_up_proj", matrix=True, k_last=True),
        Slot("down_proj", matrix=True, k_last=True),
    )
    classes = ("MixtralExperts", "Qwen2MoeExperts", "Qwen3MoeExperts", "DeepseekV3Experts")

    @staticmethod
    def has_plain_silu(module: Any) -> bool:
        function = getattr(module, "act_fn", None)
        return (
            isinstance(function, nn.Module)
            and (
                type(function) is nn.SiLU or is_from_transformers(type(function), "SiLUActivation")
            )
            and not (function._forward_hooks or function._forward_pre_hooks)
            and not has_own_forward(function)
        )

    def is_intact(self) -> bool:
        return self.has_plain_silu(self.module()) and super().is_intact()

    def __call__(self, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
        return self._run(hidden_states, top_k_index, top_k_weights)

    def _activate(self, module: Any, rows: Tensor) -> Tensor:
        return _ops.activate(rows, "silu", gate="split")


def layer_of(module: nn.Module) -> Layer | None:
    forward = vars(module).get("forward")
    return forward if isinstance(forward, Layer) else None


def kind_of_class(module: nn.Module) -> type[Layer] | None:
    """The layer that computes what the module's class does."""
    forward = getattr(type(module), "forward", None)  # a scripted module's class has none
    if forward is nn.Linear.forward:
        return Linear
    # Falcon's adds a bias in another type under autocast.
    if is_from_transformers(forward, "FalconLinear.forward") and module.bias is None:
        return Linear
    if is_from_transformers(forward, "Conv1D.forward"):
        return Conv1D
    if is_from_transformers(type(module), "GptOssExperts"):
        return GptOssExperts
    if any(is_from_transformers(type(module), name) for name in MixtralExperts.classes):
        return MixtralExperts if MixtralExperts.has_plain_silu(module) else None
    return None


def kind_of(module: nn.Module) -> type[Layer] | None:
    """None unless the module surely computes what that layer does, from plain parameters."""
    kind = kind_of_class(module)
    # nn.MultiheadAttention reads the weight of this subclass, and never calls it.
    if kind is None or isinstance(module, nn.modules.linear.NonDynamicallyQuantizableLinear):
        return None
    for slot in kind.slots:
        parameter = module._parameters.get(slot.name, ...)
        if type(parameter) not in (nn.Parameter, Placeholder) and (
            slot.matrix or parameter is not None
        ):
            return None
    return None if has_own_forward(module) else kind
