"""Which layers are quantised, and rounding their inputs."""

import copy
import json

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch_helpers import assert_close, counting, logits, randomized, remote_names, tiny

import devclient
from devclient.torch import attach, to


def weights(model):
    return {key: parameter.weight for key, parameter in model.named_parameters()}


def types(model):
    return {
        key: weight.quantized for key, weight in weights(model).items() if len(weight.shape) > 1
    }


def rounded(dev, x, dtype="qint8_g32"):
    return torch.from_dlpack(dev.tensor(x, dtype)).to(x.dtype)


def inputs(rows):
    return torch.randn(rows, 96, generator=torch.Generator().manual_seed(rows))


def test_the_head_gets_8_bits_and_a_router_stays(dev):
    model = to(tiny("qwen2_moe"), dev, weight_dtype="qint4", overrides={"*.1.*.v_proj.*": "int8"})
    others = {name: dtype for name, dtype in types(model).items() if dtype != "qint4"}
    assert others == {
        "model.embed_tokens.weight": "qint8",
        "model.layers.1.self_attn.v_proj.weight": "qint8",
        "lm_head.weight": "qint8",
    } | {
        f"model.layers.{layer}.mlp.{router}.weight": None
        for layer in range(2)
        for router in ("gate", "shared_expert_gate")
    }
    before = types(model)
    assert types(model.bfloat16()) == before


def test_a_layers_class_counts_for_more_than_its_name(dev):
    model = nn.ModuleDict(
        {
            "words": nn.Embedding(64, 64),
            "positions": nn.Embedding(64, 64),
            "filter": nn.Conv1d(64, 64, 64),
            "tables": nn.ParameterList([torch.ones(64, 64), torch.ones(64, 64)]),
            "fc[0]": nn.Linear(64, 64),
            "head": nn.ModuleDict({name: nn.Linear(64, 64) for name in ("base_layer", "lora_A")}),
            "tied": nn.Linear(64, 64),
            "attention": nn.MultiheadAttention(64, 2),
        }
    )
    model.tied.weight = model.words.weight
    assert types(to(model, dev, weight_dtype="qint4", overrides={"tables.1": "mxfp8"})) == {
        "words.weight": "qint8",
        "positions.weight": None,
        "filter.weight": None,
        "tables.0": None,
        "tables.1": "mxfp8",
        "fc[0].weight": "qint4",
        "head.base_layer.weight": "qint8",
        "head.lora_A.weight": None,
        "attention.in_proj_weight": "qint4",
        "attention.out_proj.weight": "qint4",
    }
    assert types(to(model, dev, overrides={"tied.*": "mxfp4"}))["words.weight"] == "mxfp4"
    with pytest.raises(devclient.NotFoundError, match=r'"\*\.bias" matches no float matrix'):
        to(model, dev, overrides={"*.bias": "qint8"})


class Experts(nn.Module):
    def __init__(self, k_first):
        super().__init__()
        up, down = torch.empty(2, 64, 192), torch.empty(2, 96, 64)
        self.up, self.down = (nn.Parameter(w if k_first else w.mT) for w in (up, down))


@pytest.mark.parametrize(
    ("build", "key", "k"),
    [
        (lambda: tiny("gpt2"), "transformer.h.0.mlp.c_fc.weight", -2),
        (lambda: tiny("gpt_oss"), "model.layers.0.mlp.experts.down_proj", -2),
        (lambda: tiny("mixtral"), "model.layers.0.mlp.experts.down_proj", -1),
        (lambda: randomized(Experts(k_first=True)), "down", -2),
        (lambda: randomized(Experts(k_first=False)), "down", -1),
    ],
)
def test_weights_are_quantised_along_k(dev, build, key, k):
    values = build().state_dict()[key].transpose(k, -1).contiguous()
    expected = torch.from_dlpack(dev.load({"w": values}, overrides={"w": "qint4"})["w"])
    found = to(build(), dev, weight_dtype="qint4").state_dict()[key]
    assert torch.equal(found.transpose(k, -1), expected)


def test_asking_again_sends_nothing(dev):
    options = {"weight_dtype": "qint4", "activation_dtype": "int8"}
    model = to(tiny("llama"), dev, **options)
    written = dev.stats().bytes_written
    to(model, dev, **options).to(dev)
    assert dev.stats().bytes_written == written


@pytest.mark.parametrize("weight_dtype", ["qint4", "int8", "mxfp4"])
@pytest.mark.parametrize("rows", [1, 40])
def test_inputs_are_rounded_only_when_asked(dev, weight_dtype, rows):
    x = inputs(rows)
    layer = to(randomized(nn.Linear(96, 8)), dev, weight_dtype=weight_dtype)
    with torch.no_grad():
        assert_close(layer(x), copy.deepcopy(layer)(x))
        to(layer, dev, weight_dtype=weight_dtype, activation_dtype="int8")
        twin = copy.deepcopy(layer)
        assert_close(layer(x), twin(rounded(dev, x)))
        assert not torch.allclose(layer(x), twin(x), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("weights", "activations"),
    [("qint4", "qint8"), ("int8", "qint8_g128"), ("fp8_g128", "fp8_row"), ("mxfp4", "mxfp4")],
)
def test_a_type_of_activations_means_what_it_does_to_devctl(dev, weights, activations):
    x, layer = inputs(3), randomized(nn.Linear(96, 8))
    to(layer, dev, weight_dtype=weights, activation_dtype=activations)
    with torch.no_grad():
        assert_close(layer(x), copy.deepcopy(layer)(rounded(dev, x, activations)))


def test_the_head_takes_floats_beside_fp8(dev):
    model = to(tiny("llama"), dev, weight_dtype="fp8", activation_dtype="fp8")
    unrounded = [key for key, w in weights(model).items() if w.quantized and not w.activations]
    assert unrounded == ["model.embed_tokens.weight", "lm_head.weight"]


def test_rounding_lasts_through_a_change_of_type_and_an_attach(dev):
    x, layer = inputs(3), randomized(nn.Linear(96, 8)).bfloat16()
    to(layer, dev, weight_dtype="qint8", activation_dtype="int8")
    with torch.no_grad():
        assert layer(x.bfloat16()).dtype == torch.bfloat16
        assert_close(layer.float()(x), copy.deepcopy(layer)(rounded(dev, x)))
        dev.load(layer.state_dict(), quantize="qint4").publish("rounding")
        attach(layer, dev, "rounding", activation_dtype="int8")
        assert_close(layer(x), copy.deepcopy(layer)(rounded(dev, x)))


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_oss", "qwen3_moe"])
def test_whole_models_with_8_bit_activations(dev, family):
    floats = to(tiny(family), dev, weight_dtype="qint4")
    model = to(tiny(family), dev, weight_dtype="qint4", activation_dtype="int8")
    (expected, trips), (actual, same_trips) = (counting(dev, logits, m) for m in (floats, model))
    assert 0 < (actual - expected).abs().median() < 0.03 * expected.abs().median()
    assert trips == same_trips


def test_activations_that_cannot_be_rounded_are_refused(dev):
    layer = nn.Linear(96, 8)
    with pytest.raises(devclient.UnsupportedError, match="int8 activations by mxfp8 weights"):
        to(layer, dev, weight_dtype="mxfp8", activation_dtype="int8")
    with pytest.raises(devclient.UnsupportedError, match="fp8 activations by qint8 weights"):
        to(layer, dev, weight_dtype="qint8", activation_dtype="fp8")
    with pytest.raises(devclient.InvalidError, match="is for quantised weights"):
        to(layer, dev, activation_dtype="int8")
    with pytest.raises(devclient.InvalidError, match="is for quantised weights"):
        to(layer, dev, overrides={"*": "keep"}, activation_dtype="int8")
    with pytest.raises(devclient.InvalidError, match="activation_dtype is 'bf16'"):
        to(layer, dev, weight_dtype="qint8", activation_dtype="bf16")
    assert not remote_names(layer) and dev.stats().bytes_written == 0
    dev.load(layer.state_dict()).publish("floats")
    with pytest.raises(devclient.InvalidError, match="is for quantised weights"):
        attach(layer, dev, "floats", activation_dtype="int8")
    assert not remote_names(layer)


ELEMENTS = (torch.arange(8 * 96).reshape(8, 96) * 37 % 255 - 127).to(torch.int8)
SCALES = torch.arange(1, 9)[:, None] / 256


def publish_checkpoint(dev, folder, file, description, **tensors):
    tensors |= {"weight": ELEMENTS, "weight_scale": SCALES}
    save_file({f"fc.{name}": each for name, each in tensors.items()}, folder / "model.safetensors")
    (folder / file).write_text(json.dumps(description))
    dev.load(folder).publish("quantised")


def publish_modelslim(dev, folder, bias):
    """Its inputs have a scale of 1/32, and a zero point of 90."""
    product = SCALES[:, 0] / 32
    tensors = {
        "weight_offset": torch.zeros(8, 1),
        "input_scale": torch.tensor([1 / 32]),
        "input_offset": torch.tensor([90.0]),
        "deq_scale": product,
        "quant_bias": (bias / product - ELEMENTS.sum(1) * 90).round().int(),
    }
    names = (f"fc.{name}" for name in (*tensors, "weight", "weight_scale"))
    description = dict.fromkeys(("model_quant_type", *names), "W8A8")
    publish_checkpoint(dev, folder, "quant_model_description.json", description, **tensors)


def without_bias(**others):
    return nn.ModuleDict({"fc": nn.Linear(96, 8, bias=False, device="meta"), **others})


def test_a_checkpoint_says_how_its_inputs_are_rounded(dev, tmp_path):
    eight = {"num_bits": 8, "type": "int", "symmetric": True}
    group = {
        "targets": ["Linear"],
        "weights": eight | {"strategy": "channel"},
        "input_activations": eight | {"strategy": "token", "dynamic": True},
    }
    config = {"quant_method": "compressed-tensors", "format": "int-quantized"}
    config["config_groups"] = {"group_0": group}
    publish_checkpoint(dev, tmp_path, "config.json", {"quantization_config": config})
    entry, x = dev.attach("quantised").entries["fc.weight"], inputs(3)
    assert (entry.scheme, entry.activation_dtype) == ("compressed-tensors", "qint8")
    layer = attach(without_bias(), dev, "quantised").fc
    assert_close(layer(x), rounded(dev, x, "qint8") @ (ELEMENTS * SCALES).T)
    layer = attach(without_bias(), dev, "quantised", activation_dtype="int8").fc
    assert_close(layer(x), rounded(dev, x) @ (ELEMENTS * SCALES).T)


def test_static_inputs_and_the_bias_that_a_quantiser_adds(dev, tmp_path):
    bias, x = torch.arange(8.0) / 4, inputs(3)
    publish_modelslim(dev, tmp_path, bias)
    layer = attach(without_bias(), dev, "quantised").fc
    clamped = (((x * 32).round() + 90).clamp(-128, 127) - 90) / 32
    torch.testing.assert_close(layer(x), clamped @ (ELEMENTS * SCALES).T + bias, rtol=0, atol=1e-3)

    model = without_bias(other=nn.Linear(2, 2))
    with pytest.raises(devclient.InvalidError, match="fit the model: it lacks other"):
        attach(model, dev, "quantised")
    assert model.fc.bias is None
