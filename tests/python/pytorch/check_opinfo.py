"""PyTorch's own samples of each operator, on the device and on the CPU: `./run check opinfo`.

OPINFO_SAMPLES=N takes at most N samples of each operator and type.
"""

import collections
import functools
import os
import random
import warnings
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import set_rng_seed
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map_only
from tracing import copied, traced

from devclient.torch._graph.dtypes import DEVICE_TYPES
from devclient.torch._lower.decompositions import DECOMPOSED
from devclient.torch._lower.rules import RULES, aten

MOST_SAMPLES = int(os.environ.get("OPINFO_SAMPLES", 0))
OPERATORS = {info.full_name: info for info in op_db}
torch.set_num_threads(1)


def _exceptions():
    """The ways in which each operator may differ."""
    listed = collections.defaultdict(set)
    for line in Path(__file__).with_name("opinfo_exceptions.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            kind, *names = line.split()
            for name in names:
                listed[name].add(kind)
    return listed


EXCEPTIONS = _exceptions()
reached, checked, tally = set(), set(), collections.Counter()


def _is_close(actual, expected, precise, is_pointwise):
    """Floats that are not close to the CPU's must be about as near as those to the truth.

    That is judged for each element of a pointwise op, and else beside the largest.
    """
    if not expected.is_floating_point() or expected.dtype not in DEVICE_TYPES:
        return torch.allclose(actual, expected, equal_nan=True)
    limits = torch.finfo(expected.dtype)
    unit = 2 * max(limits.eps, 2**-20)
    actual, expected = actual.double(), expected.double()
    close = torch.isclose(actual, expected, rtol=unit, atol=limits.tiny, equal_nan=True)
    if close.all():
        return True
    truth = precise()
    slack = (2 * (expected - truth).abs() + unit * truth.abs()).nan_to_num(0, 0, 0)
    slack = slack + 2**-22 if is_pointwise else slack.max().clamp(min=unit)
    return bool((close | ((actual - truth).abs() <= slack)).all())


def _strides(tensor):
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for length, stride in pairs if length > 1 and tensor.numel()]


def _differences(actual, expected, precise, is_pointwise):
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    for i, (mine, theirs) in enumerate(zip(actual, expected, strict=True)):
        if not isinstance(theirs, torch.Tensor):
            mine, theirs = (torch.tensor(x) if isinstance(x, float) else x for x in (mine, theirs))
        if not isinstance(theirs, torch.Tensor):
            if mine != theirs:
                yield "values", f"{mine} for {theirs}"
        elif (mine.dtype, mine.shape) != (theirs.dtype, theirs.shape):
            yield "shape", f"{mine.dtype}{[*mine.shape]} for {theirs.dtype}{[*theirs.shape]}"
        elif theirs.layout is torch.strided:
            if not _is_close(mine, theirs, functools.partial(precise, i), is_pointwise):
                at = ~torch.isclose(mine, theirs, rtol=0, atol=0, equal_nan=True)
                worst = (mine[at].cdouble() / theirs[at] - 1).abs().argsort(descending=True)[:4]
                yield "values", f"{mine[at][worst].tolist()} for {theirs[at][worst].tolist()}"
            if _strides(mine) != _strides(theirs):
                yield "strides", f"{mine.stride()} for {theirs.stride()}"


def _compare(dev, function, args, kwargs, is_pointwise):
    """Yields the kind of each difference, and a description."""

    def run(*args, **kwargs):
        torch.manual_seed(0)
        return function(*args, **kwargs), args[0]

    def precise(i):
        wide = tree_map_only(
            torch.Tensor,
            lambda x: x.double() if x.is_floating_point() else x,
            copied((args, kwargs)),
        )
        try:
            return torch.as_tensor(tree_leaves(run(*wide[0], **wide[1]))[i]).double()
        except RuntimeError:
            return tree_leaves(expected)[i].double()

    try:
        expected = run(*copied(args), **copied(kwargs))
    except Exception as error:
        expected = error
    try:
        actual = traced(dev, run, *args, **kwargs)
    except Exception as error:
        tally["refused by both"] += 1
        is_ours = isinstance(error, AssertionError) and type(error) is not type(expected)
        if is_ours or not isinstance(expected, Exception):
            yield "raises", repr(error)
        return
    on_device = bool(actual.lowered - {aten._to_copy.default}) and not actual.host_ops
    tally["on the device" if on_device else "on the host" if actual.host_ops else "views"] += 1
    if isinstance(expected, Exception):
        yield "accepts", repr(expected)
    else:
        reached.update(actual.lowered)
        yield from _differences(actual.result, expected, precise, is_pointwise)


def _turned(x):
    """With its dimensions in the opposite order in memory."""
    order = [*reversed(range(x.ndim))]
    return x.permute(order).contiguous().permute(order)


def _is_small_and_dense(sample):
    tensors = filter(torch.is_tensor, tree_leaves((sample.input, sample.args)))
    return all(x.numel() < 100_000 and x.layout is torch.strided for x in tensors)


def _samples(info, make, dtype):
    set_rng_seed(0)  # Python's and NumPy's too
    samples = [each for each in make(info, "cpu", dtype, False) if _is_small_and_dense(each)]
    count = min(len(samples), MOST_SAMPLES or len(samples))
    return random.Random(f"{info.full_name} {dtype}").sample(samples, count)


def _cases(info):
    """Each is a function and a sample. An operator that only the host runs gets a few."""
    before = tally.copy()
    for dtype in filter(info.supported_dtypes("cpu").__contains__, DEVICE_TYPES):
        for sample in _samples(info, info.sample_inputs_func, dtype):
            yield info.op, sample
            if "as_strided" not in info.name:
                yield info.op, sample.noncontiguous()
                yield info.op, sample.transform(lambda x: _turned(x) if torch.is_tensor(x) else x)
            if info.inplace_variant and not sample.broadcasts_input:
                yield info.inplace_variant, sample
            if (tally - before)["on the host"] > 40 and not (tally - before)["on the device"]:
                return
        runs = (tally - before)["on the device"] or not (tally - before)["on the host"]
        if runs and info.reference_inputs_func and not MOST_SAMPLES:  # NaN, extremes, mixed types
            for sample in _samples(info, info.reference_inputs_func, dtype):
                yield info.op, sample
    if info.error_inputs_func:
        for bad in info.error_inputs_func(info, "cpu"):
            yield info.op, bad.sample_input


def _summary(sample):
    given = sample.input, *sample.args, sample.kwargs
    return tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{[*x.shape]}", given)


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_does_as_on_the_cpu(dev, name):
    info, found = OPERATORS[name], {}
    is_pointwise = isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for function, sample in _cases(info):
            args = sample.input, *sample.args
            for kind, what in _compare(dev, function, args, sample.kwargs, is_pointwise):
                variant = getattr(function, "__name__", "")
                found.setdefault(kind, f"{what[:300]} from {variant} {_summary(sample)}")
    checked.add(name)
    unlisted = [f"{kind}: {what}" for kind, what in found.items() if kind not in EXCEPTIONS[name]]
    if unlisted:
        pytest.fail("\n".join(unlisted), pytrace=False)
    if not MOST_SAMPLES:
        assert EXCEPTIONS[name] == set(found), "an exception is stale"


# For the ops that OpInfo's samples never reach. Each takes floats x[2, 8, 8] and integers i[3].
MORE = {
    "shifts": lambda x, i: (
        i << 2,
        i >> 1,
        i ^ 3,
        i.bitwise_left_shift(3),
        i.bitwise_right_shift(2),
    ),
    "aliases": lambda x, i: (torch.concat([x, x]), torch.concatenate([x, x]), i.type_as(x)),
    "softmax": lambda x, i: (aten._softmax(x, 1, False), aten._log_softmax(x, 0, False)),
    "unsafe": lambda x, i: aten._unsafe_index_put(x, [None, i], x[:, :3]),
    "norms": lambda x, i: (functional.instance_norm(x), torch._weight_norm(x, x[:, :1, :1], 0)),
    "distances": lambda x, i: torch.cdist(x, x + 9, compute_mode="use_mm_for_euclid_dist"),
    "fold": lambda x, i: functional.fold(x, (3, 5), 2),
    "grid": lambda x, i: functional.affine_grid(x[:, :2, :3], (2, 1, 4, 5), align_corners=False),
    "flash": lambda x, i: aten._scaled_dot_product_flash_attention_for_cpu(*[x[None]] * 3)[0],
    "groups": lambda x, i: aten._grouped_mm(x[0], x, (i[1:] + 5).int()),
}


@pytest.mark.parametrize("name", MORE)
def test_another_op_does_as_on_the_cpu(dev, name):
    torch.manual_seed(0)
    args = torch.randn(2, 8, 8), torch.tensor([-3, 0, 3])
    assert not list(_compare(dev, MORE[name], args, {}, is_pointwise=False))
    assert not traced(dev, MORE[name], *args).host_ops


def test_each_exception_names_an_operator():
    assert set(EXCEPTIONS) <= set(OPERATORS)


def test_the_samples_reach_every_op_that_is_lowered():
    if MOST_SAMPLES or checked != set(OPERATORS):
        pytest.skip("not every sample has run")
    print(dict(tally))
    names = {str(each) for op in reached for each in (op, op.overloadpacket)}
    claimed = {str(op) for op in (*RULES, *DECOMPOSED)}
    assert {name for name in claimed - names if name.startswith("aten.")} == set()
