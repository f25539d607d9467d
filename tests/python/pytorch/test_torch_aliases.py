"""However a weight is changed, the model computes what it would have on the host."""

import contextlib
import copy
import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch_helpers import assert_close, counting, randomized

import devclient.torch
from devclient.torch._weights import weight as _weight

IDS = torch.tensor([1, 2, 3])
X = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
ONE = (1234, 5)  # one element, in a row that no token looks up


def tied():
    model = nn.Sequential(nn.Embedding(2048, 32), nn.Linear(32, 2048))
    model[1].weight = model[0].weight
    return randomized(model).requires_grad_(False)


def assert_as_on_the_host(dev, script):
    """script(move) yields results, each of which differs from the one before."""
    found, expected = list(script(lambda model: model.to(dev))), list(script(lambda model: model))
    assert_close(found, expected)
    assert not any(map(torch.allclose, expected, expected[1:]))


ALIASES = {
    "itself": lambda p: p,
    "data": lambda p: p.data,
    "detach": lambda p: p.detach(),
    "view": lambda p: p.T.T,
    "parameter": lambda p: nn.Parameter(p, False),
    "numpy": lambda p: p.numpy(),
    "dlpack": torch.from_dlpack,
    "storage": lambda p: torch.empty(0).set_(p.untyped_storage(), 0, p.shape),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("made", ["before", "after", "each time"])
@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
@pytest.mark.parametrize("whole", [True, False], ids=["model", "head"])
def test_one_element_of_a_tied_weight(dev, whole, alias, made, mode):
    if whole and made != "before" and alias is ALIASES["storage"]:
        pytest.skip("a weight that is only on a device has no storage")

    def script(move):
        model = tied()
        held = alias(model[0].weight) if made == "before" else None
        move(model if whole else model[1])
        yield model(IDS)
        if made == "after":
            held = alias(model[0].weight)
        for value in 3, 4, 5:
            model(IDS)
            (alias(model[0].weight) if held is None else held)[ONE] = value
            if value == 5:
                held = None
            yield model(IDS)

    with mode():
        assert_as_on_the_host(dev, script)


def step(optimiser):
    for group in optimiser.param_groups:
        for parameter in group["params"]:
            parameter.grad = torch.zeros(parameter.shape)
            parameter.grad.view(-1)[-7] = -1
    optimiser.step()


@pytest.mark.parametrize("option", ["foreach", "fused"])
@pytest.mark.parametrize("made", ["before", "after"])
def test_an_optimiser(dev, made, option):
    def script(move):
        model = tied()
        if made == "after":
            move(model)
        optimiser = torch.optim.SGD(model.parameters(), lr=1, **{option: True})
        yield move(model)(IDS)
        step(optimiser)
        yield model(IDS)
        step(optimiser)
        del optimiser
        gc.collect(1)
        yield model(IDS)

    assert_as_on_the_host(dev, script)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_loading_and_assigning_a_tied_weight(dev, mode):
    def script(move):
        model = move(tied())
        yield model(IDS)
        values = model[0].weight.cpu().clone()
        for key in "0.weight", "1.weight":
            values[ONE] += 1
            model.load_state_dict({key: values}, strict=False)
            yield model(IDS)
        array = values.numpy() * 2
        model[0].weight.data = torch.from_numpy(array)
        yield model(IDS)
        array[ONE] = 9
        yield model(IDS)
        model[0].weight.data = values.clone()
        yield model(IDS)
        model[0].weight.data = model[0].weight.data.view(32, -1).T
        yield model(IDS)

    with mode():
        assert_as_on_the_host(dev, script)


def test_threads_all_see_a_change(dev):
    def script(move):
        model = move(tied())
        with ThreadPoolExecutor(4) as pool:
            for value in range(5):
                model[0].weight.data[ONE] = value
                yield torch.stack(list(pool.map(model, [IDS] * 8)))

    assert_as_on_the_host(dev, script)


def test_ties_through_memory(dev):
    def script(move):
        model, array = tied(), np.ones((2050, 32), np.float32)
        model[0].weight = nn.Parameter(torch.from_numpy(array), False)
        model[1].weight = nn.Parameter(model[0].weight.data[2:], False)
        yield move(model)(IDS)
        model[0].weight[ONE] = 3
        yield model(IDS)
        array[ONE] = 4
        yield model(IDS)

    assert_as_on_the_host(dev, script)


def test_layers_that_move_apart_stay_tied(dev):
    def script(move):
        first, second = randomized(nn.Linear(32, 32)), randomized(nn.Linear(32, 32))
        second.weight = held = first.weight
        yield move(first)(X) + move(second)(X)
        held.data[3, 4] = 5
        yield first(X) + second(X)
        del held
        first.weight.data[4, 5] = 6
        yield first(X) + second(X)

    assert_as_on_the_host(dev, script)


def test_fused_layers_see_a_parameter_that_was_held_and_dropped(dev):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k = nn.Linear(32, 32), nn.Linear(32, 32)
            self.mlp = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32))

        def forward(self, x):
            return self.mlp(self.q(x) + self.k(x))

    def script(move):
        model = randomized(Model())
        held = list(model.parameters())
        yield move(model)(X)
        while held:
            held.pop().data.numpy().flat[1] = 9
            yield model(X)

    assert_as_on_the_host(dev, script)


@pytest.mark.parametrize("build", [tied, lambda: randomized(nn.Linear(32, 8))])
def test_swapping_data_out_and_back(dev, build):
    def script(move):
        model = move(build())
        x = IDS if build is tied else X
        kept = [parameter.data for parameter in model.parameters()]
        others = [torch.ones(parameter.shape) for parameter in model.parameters()]
        for values in others, kept:
            for parameter, value in zip(model.parameters(), values, strict=True):
                parameter.data = value
            yield model(x)
            for value in kept + others:
                value[0] += 1
            yield model(x)
        for parameter in model.parameters():
            parameter.data *= 2
        yield model(x)

    assert_as_on_the_host(dev, script)


class Rounding(nn.Linear):
    """As compressed-tensors quantises a weight for the length of a call."""

    restores = True

    def forward(self, x):
        original = self.weight.data
        self.weight.data = original.abs() * 2
        result = super().forward(x)
        if self.restores:
            self.weight.data = original
        return result


def test_data_that_is_assigned_in_a_call(dev):
    def script(move):
        layer = move(randomized(Rounding(32, 8)))
        yield layer(X)
        yield layer.weight.cpu()[:3, :8].clone()
        layer.restores = False
        yield layer(X)
        yield layer(X)
        yield layer.weight.cpu()[:3, :8]

    with torch.no_grad():
        assert_as_on_the_host(dev, script)
    assert counting(dev, Rounding(32, 8).to(dev), X)[1] == 1


def test_aliases_of_a_weight_that_is_on_the_device(dev):
    def script(move):
        first, second = (move(randomized(nn.Linear(32, 32), seed)) for seed in range(2))
        first.weight.data, second.weight.data = second.weight.data, first.weight.data
        yield first(X) - second(X)
        torch.from_dlpack(first.weight.data)[1, 2] = 3
        yield first(X) - second(X)
        second.weight = nn.Parameter(first.weight.data.T)
        yield first(X) - move(second)(X)
        first.weight.data[2, 3] = 4
        yield first(X) - second(X)

    assert_as_on_the_host(dev, script)
    with pytest.raises(devclient.UnsupportedError, match="a view of weight"):
        nn.Linear(2, 2).to(dev).weight.detach().data = torch.ones(2, 2)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_write_to_a_state_dict_reaches_the_model(dev, mode):
    def script(move):
        layer = move(randomized(nn.Linear(32, 8)))
        yield layer(X)
        layer.state_dict()["weight"][1, 2] += 1
        yield layer(X)
        state = layer.state_dict()
        layer(X)
        copy.deepcopy(layer)
        state["bias"].numpy()[1] = 5
        yield layer(X)
        state["weight"].neg_()
        yield layer.cpu()(X)

    with mode():
        assert_as_on_the_host(dev, script)


def test_a_state_dict_keeps_its_values_when_the_model_changes(dev):
    layer = randomized(nn.Linear(32, 8)).to(dev)
    expected = layer(X)
    for between in lambda: None, layer.cpu:
        saved = layer.state_dict()
        between()
        layer.load_state_dict(randomized(nn.Linear(32, 8), 1).state_dict())
        layer.load_state_dict(saved)
        assert_close(layer(X), expected)


@pytest.mark.parametrize("holder", ["graph", "parameter", "state dict", "copy"])
def test_the_hosts_copy_goes_with_its_last_holder(dev, holder):
    layer = nn.Linear(32, 8)
    held = layer(X.clone().requires_grad_()) if holder == "graph" else None
    held = layer.weight if holder == "parameter" else held
    layer.to(dev)
    if holder == "copy":
        held = copy.deepcopy(layer)
    if holder == "state dict":
        held = layer.state_dict()["weight"]
    if holder in ("parameter", "state dict"):
        storage = weakref.ref(held.untyped_storage())
        del held
        layer(X)
        assert storage() is None
    assert layer.weight.weight.origin is None


@pytest.mark.parametrize("source", ["memory", "safetensors", "torch.load", "module"])
def test_an_unchanged_tied_weight_is_neither_read_nor_sent(dev, tmp_path, monkeypatch, source):
    model = tied().requires_grad_()
    if source == "safetensors":
        save_file({"w": model[0].weight}, tmp_path / "w")
        model[0].weight.data = load_file(tmp_path / "w")["w"]
    if source == "torch.load":
        torch.save(model, tmp_path / "w")
        model = torch.load(tmp_path / "w", weights_only=False)
    if source == "module":
        dev.load(model.state_dict(), quantize="mxfp4").publish("tied")
        devclient.torch.attach(model, dev, "tied")
    model.to(dev)

    @contextlib.contextmanager
    def without(owner, name):
        with monkeypatch.context() as patch:
            patch.delattr(owner, name)
            yield

    with without(_weight, "same_bits"):
        results = [model(IDS), model(IDS)]
        state = model.state_dict()
        assert_close(model(IDS), results[0])
    with without(_weight.Weight, "_upload"):
        torch.save(state, io.BytesIO())  # which might have written, for all that can be told
        del state
        model(IDS)
    with without(_weight, "same_bits"):
        assert_close(model(IDS), results[0])


def test_a_state_dict_that_is_loaded_back_stays_the_models(dev):
    def script(move):
        layer = move(randomized(nn.Linear(32, 8)))
        state = layer.state_dict()
        state["weight"] *= 2
        layer.load_state_dict(state)
        yield layer(X)
        state["weight"] *= 2
        yield layer(X)

    assert_as_on_the_host(dev, script)


def test_swapping_the_tensor_itself(dev):
    def script(move):
        layer = move(randomized(nn.Linear(32, 8, bias=False)))
        other = nn.Parameter(torch.ones(8, 32))
        yield layer(X)
        for _ in range(2):
            torch.utils.swap_tensors(layer.weight, other)
            yield layer(X)

    with torch.no_grad():
        assert_as_on_the_host(dev, script)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_what_needs_the_memory_of_a_moved_weight_is_refused(dev, mode):
    layer, host = nn.Linear(32, 8).to(dev), nn.Parameter(torch.ones(8, 32))
    with mode():
        with pytest.raises(devclient.UnsupportedError, match=r"assign its cpu\(\)"):
            host.data = layer.weight.data
        assert host.sum() == 8 * 32
        with pytest.raises(devclient.UnsupportedError, match="publish a module"):
            layer.share_memory()
        for use in torch.utils.dlpack.to_dlpack, lambda weight: weight.apply_(abs):
            with pytest.raises(RuntimeError, match="data pointer"):
                use(layer.weight.data)
