"""What a moved module keeps, assigns and learns in its calls."""

import copy
import weakref

import pytest
import torch
from custom_module import X, agree, pair
from torch import nn
from torch.nn.utils import rnn
from torch_helpers import assert_close, randomized

import devclient.torch

pytestmark = pytest.mark.filterwarnings("ignore:these ops run on the host")


class Marked(torch.Tensor):
    pass


def assigns_data(m, h):
    m.total.data = h[1]
    h.mul_(2)
    m.total.add_(1)
    return h


def takes_data(m, h):
    other = h * 2
    h.data = other[1:]
    other.data = m.total
    other += 1
    return h, other


def resizes_a_weight(m, h):
    m.second.bias.data = h.mean(1)
    return h.T + m.second.bias


def sets(m, h):
    other = (h * 2).set_(h[1])
    m.total.set_(h[2])
    h.mul_(3)
    return other


def packs(m, h):
    lengths = (h[0, :2] > 99) + torch.tensor([1, 2])
    packed = rnn.pack_padded_sequence(h.view(2, 2, 6), lengths, enforce_sorted=False)
    return rnn.pad_packed_sequence(packed)


@torch.autocast("cpu", dtype=torch.bfloat16)
def caches_a_cast(m, h):
    return m.second(h * 0)


@pytest.mark.parametrize(
    "code",
    [
        assigns_data,
        takes_data,
        resizes_a_weight,
        sets,
        packs,
        lambda m, h: torch.tensor([h[0, 0], h.argmax(), m.second.bias[1]]),
        lambda m, h: h.apply_(abs).map_(h * 2, max),
        lambda m, h: h.as_subclass(Marked).neg_().as_subclass(torch.Tensor) + h,
        lambda m, h: [copy.copy(h), h.mul_(2)],
    ],
)
def test_what_reaches_memory_without_an_op(dev, code):
    local, moved = pair(dev, code)
    local.total, moved.total = torch.ones(6), torch.ones(6)
    agree(local, moved)
    agree(local, moved, -X)
    assert_close([moved.total, moved.state_dict()], [local.total, local.state_dict()])


def test_a_result_that_autocast_keeps(dev):
    models = pair(dev, caches_a_cast)
    with torch.autocast("cpu", enabled=False):
        agree(*models)
        agree(*models)


def test_a_new_default_type(dev):
    models = pair(dev, lambda m, h: (torch.ones(9), (h > 0).long() / 3))
    agree(*models)
    torch.set_default_dtype(torch.float64)
    try:
        assert agree(*models)[1].dtype is torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.filterwarnings("ignore:some of the model's parameters stay")
def test_parameters_that_a_call_makes(dev):
    def code(m, h):
        m.made = nn.Parameter(h.mean(0))
        return m.lazy(h + m.made)

    found = []
    for model in pair(dev, code):
        model.lazy = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
        torch.manual_seed(0)
        with torch.no_grad():
            found.append([model(X), model(-X), model.state_dict()])
        assert type(model.made) is nn.Parameter and model.made.requires_grad
    assert_close(*found)


def test_a_parameter_keeps_its_attributes(dev):
    layer = nn.Linear(6, 6)
    layer.weight.decays = False
    assert layer.to(dev).half().weight.decays is False
    layer.weight.rate = 2
    assert vars(layer.cpu().weight) == {"decays": False, "rate": 2}


def test_a_forward_that_is_held_keeps_its_module(dev):
    local, moved = pair(dev, lambda m, h: m.second(h))
    forward, module = moved.forward, weakref.ref(moved)
    del moved
    agree(local, forward)
    del forward
    assert module() is None


def test_a_result_that_holds_itself(dev):
    def code(m, h):
        result = [h]
        result.append(result)
        return result

    pytest.importorskip("transformers.cache_utils")
    local, moved = pair(dev, code)
    assert_close(moved(X)[0], local(X)[0])


@pytest.mark.filterwarnings("ignore:.*is fetched for each use")
def test_vmap(dev):
    agree(*map(torch.vmap, pair(dev, lambda m, h: m.second(h) * h.sum())))


# ---- Gradients ----


def test_what_follows_the_frozen_layers_can_learn(dev):
    found = []
    for model in pair(dev, lambda m, h: (m.second(h) * m.gain).relu_()):
        model.requires_grad_(False)
        model.gain, probe, losses = nn.Parameter(torch.ones(6)), randomized(nn.Linear(6, 1)), []
        model.first.register_forward_hook(lambda *a, p=probe, to=losses: to.append(p(a[2]).sum()))
        (model(X).sum() + losses[0]).backward()
        found.append([model.gain.grad, probe.weight.grad])
    assert_close(*found)


def test_an_optimiser_from_after_the_move_trains_the_model_at_home(dev):
    local, moved = pair(dev, lambda m, h: m.second(h))
    for model in local, moved:
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        model(X)
        model.cpu()(X).sum().backward()
        optimiser.step()
    agree(local, moved)


def test_a_hook_may_wait_for_a_gradient(dev):
    def code(m, h):
        h.retain_grad()
        h.register_hook(torch.neg)
        return h

    local, moved = pair(dev, code)
    assert_close(moved(X), local(X))
    pytest.raises(devclient.torch.GradientError, moved(X).sum().backward)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


@pytest.mark.parametrize(
    "code",
    [
        lambda m, h: m.given.add_(h),
        lambda m, h: (m.given[1:].copy_(h[1:]), m.given)[1],
        lambda m, h: (out := torch.zeros(2, 6), out[1].copy_(h[0]))[0],
        lambda m, h: m.second(Double.apply(m.given)),
    ],
)
def test_no_gradient_is_silently_lost(dev, code):
    moved, leaf = pair(dev, code)[1].requires_grad_(False), torch.ones(6, requires_grad=True)
    moved.given = X * leaf
    with pytest.raises(devclient.torch.GradientError):
        (moved(X * leaf).sum() + leaf.sum()).backward()
