"""Ops that have no rule, but a definition in terms of ops that do."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from .rules import aten, find, meta, named

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# Those of PyTorch's decompositions that end in ops with rules, and are as exact as its kernels.
_BORROWED = named("""
    celu elu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid_forward mish
    _prelu_kernel softplus softshrink threshold _safe_softmax
    addcdiv addcmul deg2rad rad2deg frac heaviside isneginf isposinf lerp logaddexp logit
    nan_to_num xlogy
    aminmax count_nonzero logsumexp nansum trace addr linalg_cross vdot _euclidean_dist
    _weight_norm_interface bucketize isin
    binary_cross_entropy binary_cross_entropy_with_logits huber_loss mse_loss smooth_l1_loss
    nll_loss_forward nll_loss2d_forward
    eye block_diag diagonal_copy diag_embed rot90 take select_scatter slice_scatter
    channel_shuffle pixel_shuffle pixel_unshuffle im2col col2im
    reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    affine_grid_generator grid_sampler_2d
""")
# The CPU interpolates bytes in fixed point, so these are borrowed only for floats.
_INTERPOLATING = named("linear1d bilinear2d trilinear3d bicubic2d", "upsample_{}")


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x."""
    rounded = (1 + x) - 1
    log = (1 + x).log()
    return x.where(rounded == 0, log.where(rounded == x, log * (x / rounded)))


def _log2(x: Tensor) -> Tensor:
    """It is exact for powers of two, since programs take its floor."""
    log = x.log() / math.log(2)
    whole = log.round()
    return whole.where(2**whole == x, log)


def _cosh(x: Tensor) -> Tensor:
    root = (x.abs() / 2).exp()  # exp(x) overflows before the result does
    return root / 2 * root + 0.5 / root / root


_FORMULAS: dict[Any, Callable[[Tensor], Tensor]] = {
    aten.log1p: _log1p,
    aten.log2: _log2,
    aten.log10: lambda x: x.log() / math.log(10),
    aten.exp2: lambda x: 2**x,
    aten.expm1: lambda x: (x / 2).tanh() * (x.exp() + 1),
    aten.tan: lambda x: x.sin() / x.cos(),
    aten.cosh: _cosh,
    aten.sinh: lambda x: x.tanh() * _cosh(x),
}


def _in_f32(formula: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: formula(x.float()).to(torch.result_type(x, 1.0))


DEFINITIONS = {op: _in_f32(formula) for op, formula in _FORMULAS.items()}
DECOMPOSED = frozenset((*_BORROWED, *_INTERPOLATING, *DEFINITIONS))

# Composite ops that read a tensor's memory themselves, so that only the host can run them.
_READING = frozenset(
    (
        aten.tensor_split.tensor_indices_or_sections,
        aten._pad_packed_sequence.default,
        aten.ctc_loss.Tensor,
        *(packet.data for packet in named("lstm gru rnn_relu rnn_tanh")),
    )
)


def is_composite(op: Any) -> bool:
    """Whether PyTorch itself runs it as other ops."""
    if op in _READING:
        return False
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), _COMPOSITE)


def decomposition(op: Any) -> Callable[..., Any] | None:
    if is_composite(op):
        # op.decompose() would prefer the stand-ins that PyTorch has for its compiler.
        return functools.partial(op._op_dk, _COMPOSITE)
    if op.namespace == "prims":  # which some of PyTorch's decompositions call
        return getattr(op, "impl_aten", None)
    theirs = torch._decomp.decomposition_table.get(op)
    if theirs and op.overloadpacket in _INTERPOLATING:
        return lambda x, *rest: theirs(x, *rest) if x.is_floating_point() else NotImplemented
    return theirs if op.overloadpacket in _BORROWED else find(DEFINITIONS, op)


def _contiguous_results(op: Any, *args: Any) -> Any:
    return tree_map_only(Tensor, Tensor.contiguous, op(*args))


# Their meta kernels follow the strides of their inputs, where the CPU's do not.
for _packet in named("""
    upsample_nearest1d _upsample_nearest_exact1d nll_loss2d_forward one_hot log_sigmoid_forward
"""):
    meta(_packet.default)(functools.partial(_contiguous_results, _packet.default))
