"""to(dev) says which layers stay on the host and why, and is silent about an ordinary model."""

import functools
import warnings

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import prune
from torch_helpers import assert_close, randomized, remote_names, tiny

import devclient.torch

X = torch.randn(1, 3, 32, generator=torch.Generator().manual_seed(0))


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = nn.Parameter(torch.ones(4, 32, 32))

    def forward(self, x):
        return x @ self.stack.mean(0)


def replaced(**attributes):
    layer = nn.Linear(32, 32)
    vars(layer).update(attributes, forward=functools.partial(layer.forward))
    return layer


LAYERS = {
    "1: Doubled is a subclass": lambda: Doubled(32, 32),
    "1: the weight is parametrised": lambda: nn.utils.parametrizations.weight_norm(
        nn.Linear(32, 32)
    ),
    "1: the weight or bias is not a plain": lambda: prune.identity(nn.Linear(32, 32), "weight"),
    "1: the layer's forward has been replaced": replaced,
    "1: accelerate has hooked": lambda: replaced(_hf_hook=object()),
    "1.self_attn: nn.MultiheadAttention": lambda: nn.TransformerEncoderLayer(32, 4, 64),
    "1: a device cannot run Mixture": Mixture,
    "1: a device cannot run RecursiveScriptModule": lambda: torch.jit.script(nn.Linear(32, 32)),
}


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@pytest.mark.parametrize("reason", LAYERS)
def test_what_stays_is_named_with_its_reason(dev, reason):
    model = randomized(nn.Sequential(nn.Linear(32, 32), LAYERS[reason](), nn.LayerNorm(32)))
    with torch.no_grad():
        expected = model(X)
        with pytest.warns(UserWarning, match=reason) as said:
            model.to(dev)
        assert_close(model(X), expected)
    assert [warning.filename for warning in said] == [__file__]
    assert len(str(said[0].message).splitlines()) == 2
    assert remote_names(model)[0] == "0" and "1" not in remote_names(model)


def test_the_share_and_the_first_names_are_given(dev):
    model = nn.Sequential(
        nn.Embedding(99, 32), *(Doubled(32, 32) for _ in range(6)), nn.Linear(32, 64)
    )
    with pytest.warns(UserWarning, match=r"^75% .*\n  1, 2, 3 and 3 more: Doubled") as said:
        devclient.torch.to(model, dev)
    assert said[0].filename == __file__
    with pytest.warns(UserWarning, match="LayerNorm has no linear layer"):
        nn.LayerNorm(4).to(dev)
    with pytest.warns(UserWarning, match="lazy"):
        nn.LazyLinear(4).to(dev)
    dev.load(model.state_dict()).publish("left")
    with pytest.warns(UserWarning, match="Doubled"):
        devclient.torch.attach(model, dev, "left")


def test_a_warning_that_is_an_error_leaves_the_model_as_it_was(dev):
    model = nn.Sequential(nn.Linear(32, 32), Doubled(32, 32))
    with warnings.catch_warnings(), pytest.raises(UserWarning):
        warnings.simplefilter("error")
        model.to(dev)
    assert not remote_names(model)


def test_experts_that_cannot_move_are_named(dev):
    with pytest.warns(UserWarning, match=r"layers\.0\.mlp\.experts.*cannot run MixtralExperts"):
        tiny("mixtral", hidden_act="gelu_10").to(dev)


@pytest.mark.filterwarnings("error:.*stays? on the host")
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_oss", "falcon", "bert", "t5", "vit"])
def test_an_ordinary_model_moves_in_silence(dev, family):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 99}
    sizes |= {"intermediate_size": 64, "d_ff": 64, "image_size": 8, "patch_size": 2}
    if family in ("llama", "gpt2", "gpt_oss"):
        model = tiny(family)
    else:
        model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(family, **sizes)
        )
    linear = {name for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    assert linear <= set(remote_names(model.to(dev).to(dev)))
