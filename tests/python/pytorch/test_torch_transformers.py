"""Hugging Face's models, moved and attached."""

import re

import pytest
import torch
from safetensors.torch import save_file
from torch_helpers import (
    MIXTURES,
    TOKENS,
    assert_close,
    logits,
    publish,
    remote_names,
    tiny,
)

import devclient
import devclient.torch

MODELS = {"gpt2": {}, "llama": {"tie_word_embeddings": True}, "gpt_oss": {}}


def build(family):
    return tiny(family, **MODELS[family])


def on_meta(family):
    with torch.device("meta"):
        return build(family)


@pytest.mark.parametrize("family", MODELS)
def test_quantised_models_compute_with_their_state_dict(dev, family):
    model = devclient.torch.to(build(family), dev, weight_dtype="mxfp4")
    twin = build(family)
    twin.load_state_dict(model.state_dict())
    with torch.no_grad():
        hidden = model.base_model(TOKENS).last_hidden_state
        assert_close(hidden, twin.base_model(TOKENS).last_hidden_state)
        assert not torch.allclose(hidden, build(family).base_model(TOKENS)[0], atol=0.01)
    assert_close(logits(model.cpu()), logits(twin))


def test_experts_match_transformers(dev):
    def experts():
        return build("gpt_oss").model.layers[0].mlp.experts

    x, shares = torch.randn(5, 64), torch.rand(5, 2)
    chosen = torch.tensor([[3, 0], [0, 3], [3, 1], [0, 1], [3, 3]])
    remote = experts().to(dev)
    assert_close(remote(x, chosen, shares), experts()(x, chosen, shares))
    with pytest.raises(devclient.torch.GradientError):
        remote(x, chosen, shares).sum().backward()


@pytest.mark.filterwarnings("error:.*stays? on the host")
@pytest.mark.parametrize("family", MIXTURES)
def test_stacked_experts_move(dev, family):
    model, twin = tiny(family).to(dev), tiny(family)
    assert "model.layers.1.mlp.experts" in remote_names(model)
    assert_close(logits(model), logits(twin))
    model = devclient.torch.to(model, dev, weight_dtype="mxfp8")
    twin.load_state_dict(model.state_dict())
    assert_close(logits(model), logits(twin))


def test_experts_take_a_new_activation(dev):
    model, twin = tiny("mixtral").to(dev), tiny("mixtral")
    for each in model, twin:
        each.model.layers[0].mlp.experts.act_fn = torch.nn.Tanh()
    assert_close(logits(model), logits(twin))


def test_save_pretrained(dev, tmp_path):
    model = build("gpt2").to(dev)
    model.save_pretrained(tmp_path)
    assert_close(logits(type(model).from_pretrained(tmp_path)), logits(build("gpt2")))


@pytest.mark.parametrize("quantize", [None, "mxfp8"])
@pytest.mark.parametrize("family", MODELS)
def test_attaching_a_model_from_the_meta_device(daemon, dev, tmp_path, family, quantize):
    twin = build(family)
    # GPT-2's own checkpoints lack the base model's prefix.
    (twin.base_model if family == "gpt2" else twin).save_pretrained(tmp_path)
    publish(daemon, family, tmp_path, *(["--quantize", quantize] if quantize else []))
    for name, parameter in twin.named_parameters():
        if quantize and parameter.dim() > 1 and not re.search("bias$|wpe|router", name):
            dtype = "qint8" if re.search("embed|wte|lm_head", name) else quantize
            rounded = devclient.quantize(dev.tensor(parameter.data), dtype, scale_rounding="search")
            parameter.data = torch.from_dlpack(rounded)
    before = dev.stats()

    model = devclient.torch.attach(on_meta(family), dev, family)
    assert dev.stats().bytes_read == before.bytes_read
    assert dev.stats().bytes_written == before.bytes_written
    assert_close(logits(model), logits(twin))
    assert (model.lm_head.weight is model.get_input_embeddings().weight) == (family != "gpt_oss")


def test_attaching_experts_as_gpt_oss_is_released(daemon, dev, tmp_path):
    def mlp():
        return tiny("gpt_oss", intermediate_size=64).model.layers[0].mlp

    twin = mlp()
    state = twin.state_dict()
    for name in ("experts.gate_up_proj", "experts.down_proj"):
        weight = state.pop(name)
        packed = dev.tensor(weight.mT, "mxfp4")
        weight.copy_(torch.from_dlpack(packed).mT)
        state[f"{name}_scales"] = torch.from_dlpack(packed.scales)
        state[f"{name}_blocks"] = torch.from_dlpack(packed.elements).unflatten(-1, (-1, 16))
    save_file({f"mlp.{key}": value for key, value in state.items()}, tmp_path / "model.safetensors")
    publish(daemon, "released", tmp_path)
    model = devclient.torch.attach(mlp().to("meta"), dev, "released", prefix="mlp.")
    x = torch.randn(1, 5, 64)
    assert "mxfp4" in repr(model.experts.down_proj)
    assert_close(model(x)[0], twin(x)[0])
