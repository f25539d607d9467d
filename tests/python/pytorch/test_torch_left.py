"""What moves and what stays on the host, and what to(dev) and report() say about it."""

import functools
import types
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch_helpers import assert_close, randomized, remote_names, tiny

import devclient.torch
from devclient.torch import report

X = torch.randn(1, 3, 32, generator=torch.Generator().manual_seed(0))


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Mixture(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.stack = nn.Parameter(torch.ones(4, 32, 32, dtype=dtype), False)

    def forward(self, x):
        return x @ self.stack.float().mean(0)


def replaced():
    layer = nn.Linear(32, 32)
    layer.forward = functools.partial(layer.forward)
    return layer


def around(layer):
    return randomized(nn.Sequential(nn.Linear(32, 32), layer, nn.LayerNorm(32)))


MOVING = {
    "subclass": lambda: Doubled(32, 32),
    "parametrised": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(32, 32)),
    "pruned": lambda: prune.l1_unstructured(nn.Linear(32, 32), "weight", 0.5),
    "replaced": replaced,
    "attention": lambda: nn.TransformerEncoderLayer(32, 4, 64),
    "mixture": Mixture,
}
STAYING = {
    "1.stack: of type torch.int8": lambda: Mixture(torch.int8),
    "1.weight: kept by TorchScript": lambda: torch.jit.script(nn.Linear(32, 32)),
}


@pytest.mark.filterwarnings("error:.*stay on the host")
@pytest.mark.filterwarnings("ignore:these ops run on the host")
@pytest.mark.parametrize("kind", MOVING)
def test_any_kind_of_layer_moves(dev, kind):
    model = around(MOVING[kind]())
    size = sum(parameter.nbytes for parameter in model.parameters())
    with torch.no_grad():
        expected = model(X)
        assert_close(model.to(dev)(X), expected)
    assert report(model).device_bytes == size


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("reason", STAYING)
def test_what_stays_is_named_with_its_reason(dev, reason):
    model = around(STAYING[reason]())
    with torch.no_grad():
        expected = model(X)
        with pytest.warns(UserWarning, match=reason) as said:
            model.to(dev)
        assert_close(model(X), expected)
    assert [warning.filename for warning in said] == [__file__]
    assert remote_names(model) == ["0", "2"]
    key, why = reason.split(": ")
    assert f"{why}: {key}" in str(report(model))
    assert_close(model.cpu()(X), expected)


def test_a_stray_float64_parameter_stays_unless_it_is_converted(dev):
    model = around(Mixture(torch.float64))
    assert "of type torch.float64: 1.stack" in str(report(model.to(dev)))
    assert report(model.to(dev, torch.float32)).host_bytes == 0


def test_the_first_names_are_given(dev):
    model = nn.Sequential(*(nn.LazyLinear(4, bias=False) for _ in range(5)))
    with pytest.warns(UserWarning, match=r"0.weight, 1.weight, 2.weight and 2 more: lazy") as said:
        devclient.torch.to(model, dev)
    assert said[0].filename == __file__ and report(model).host_bytes == 0


def test_a_warning_that_is_an_error_leaves_the_model_as_it_was(dev):
    model = around(Mixture(torch.int8))
    with warnings.catch_warnings(), pytest.raises(UserWarning):
        warnings.simplefilter("error")
        model.to(dev)
    assert not remote_names(model)


def offloaded(model):
    """As accelerate leaves a model between calls."""
    for layer in model:
        state = layer.state_dict()
        layer._hf_hook = types.SimpleNamespace(
            offload=True, place_submodules=False, weights_map=state
        )
        layer.to("meta")
    return model


def test_offloaded_weights_move(dev):
    model = offloaded(around(nn.Linear(32, 32)))
    with pytest.raises(devclient.NotFoundError):
        devclient.torch.to(model, dev, overrides={"nothing": "keep"})
    assert all(layer.weight.is_meta and layer._hf_hook.offload for layer in model)
    assert_close(model.to(dev)(X), around(nn.Linear(32, 32))(X))
    assert not any(layer._hf_hook.offload or layer._hf_hook.weights_map for layer in model)


def test_the_report_counts_each_byte_once(dev):
    model = tiny("llama", tie_word_embeddings=True)
    size = sum(parameter.nbytes for parameter in model.parameters())
    buffers = sum(buffer.nbytes for buffer in model.buffers())
    assert (report(model).device_bytes, report(model).host_bytes) == (0, size + buffers)
    assert (report(model.to(dev)).device_bytes, report(model).host_bytes) == (size, buffers)

    state = model.state_dict()
    assert report(model).host_bytes == size + buffers and "a state dict" in str(report(model))
    del state
    assert report(model).host_bytes == buffers

    text = str(report(devclient.torch.to(model, dev, weight_dtype="qint4")))
    assert f"cpu:0 at {dev.endpoint}" in text and "qint8: model.embed_tokens.weight\n" in text
    assert report(model).device_bytes < size / 4


def test_the_report_names_the_ops_on_the_host(dev):
    class Spectrum(nn.Linear):
        def forward(self, x):
            return torch.linalg.svdvals(super().forward(x))

    model = nn.Sequential(Spectrum(32, 32)).to(dev)
    assert report(model).host_ops == []
    with torch.no_grad(), pytest.warns(UserWarning, match="svd"):
        model[0](X)
    (name,) = report(model).host_ops
    assert "svd" in name and f"  {name}: " in str(report(model))
