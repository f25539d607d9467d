"""The C decoder on quantised checkpoints, against transformers on their dequantised weights."""

import pytest
import schemes
import torch
from harness import json_lines
from quantized_models import QuantizedModel, RoundedInputs

PROMPT = list(range(3, 23))


class Checkpoint(QuantizedModel):
    def run(self, daemon, *words):
        prompt = ("--prompt-ids", ",".join(map(str, PROMPT)), "--tokens", 15)
        return daemon.devctl("bench", "model", self.folder, *prompt, "--json", *words)

    def check(self, daemon, *words):
        """Each token is transformers' choice after those before it, or as good but for rounding.

        A last bit that differs can move an activation to the next code, which a float cannot.
        """
        (result,) = json_lines(self.run(daemon, *words))
        (tokens,) = result["generated_ids"]
        with torch.no_grad(), RoundedInputs(self.layers):
            logits = self.model(torch.tensor([PROMPT + tokens[:-1]])).logits[0, -len(tokens) :]
        regret = logits.amax(-1) - logits[range(len(tokens)), tokens]
        assert regret.max() <= (1e-3 if result["activation_dtype"] == "f32" else 0.3), regret
        assert result["verified"] and len(set(tokens)) > 4
        return result


def calls(result, op):
    return sum(row["decode_calls"] for row in result["ops"] if row["op"] == op)


# The types of a projection's factors, and the dense model's calls of matmul and of quantize.
EXPECTED = {
    schemes.awq: ("f32", "qint4_g32_zp_f16", 9, 0),
    schemes.gptq: ("f32", "qint4_g32_zp_f16_ordered", 12, 0),
    schemes.w4a16: ("f32", "qint4_g32", 9, 0),
    schemes.mxfp4: ("f32", "mxfp4", 9, 0),
    schemes.w8a8: ("qint8", "qint8", 9, 8),
    schemes.fp8_blocks: ("fp8_g128", "fp8_g128", 9, 8),
    schemes.fp8_static: ("fp8", "fp8", 15, 14),
    schemes.modelslim: ("qint8_row_zp", "qint8", 15, 14),
}


@pytest.mark.parametrize("mixture", [False, True], ids=["dense", "mixture"])
@pytest.mark.parametrize("scheme", EXPECTED, ids=lambda scheme: scheme.__name__)
def test_each_scheme_runs_as_it_is_stored(daemon, tmp_path, scheme, mixture):
    checkpoint = Checkpoint(tmp_path, scheme, mixture)
    result = checkpoint.check(daemon)
    assert (result["activation_dtype"], result["weight_dtype"]) == EXPECTED[scheme][:2]
    assert mixture or (calls(result, "matmul"), calls(result, "quantize")) == EXPECTED[scheme][2:]
    assert result["weight_bytes"] < 1.1 * checkpoint.bytes


def test_the_caller_decides_the_rounding(daemon, tmp_path):
    checkpoint = Checkpoint(tmp_path, schemes.modelslim, mixture=False)
    for layer in checkpoint.layers:
        layer.round_input = None
    assert calls(checkpoint.check(daemon, "--activation-dtype", "f32"), "quantize") == 0
    for layer in checkpoint.layers:
        layer.round_input = schemes.as_qint8_g32
    assert calls(checkpoint.check(daemon, "--activation-dtype", "int8"), "quantize") == 8
    assert "quantised already" in checkpoint.run(daemon, "--weight-dtype", "qint4").stderr


def test_parts_share_their_rounded_input(daemon, tmp_path):
    checkpoint = Checkpoint(tmp_path, schemes.gptq, mixture=False)
    for layer in checkpoint.layers:
        layer.round_input = schemes.as_qint8_g32
    result = checkpoint.check(daemon, "--activation-dtype", "int8")
    assert (calls(result, "matmul"), calls(result, "quantize")) == (12, 8)


def test_experts_whose_static_scales_differ_get_dynamic_ones(daemon, tmp_path):
    other = {"model.layers.0.mlp.experts.1.down_proj.input_scale": torch.tensor(1e-9)}
    checkpoint = Checkpoint(tmp_path, schemes.fp8_static, mixture=True, change=other)
    for layer in checkpoint.layers:
        if layer.name.startswith("model.layers.0.mlp") and layer.name.endswith("down_proj"):
            layer.round_input = lambda x: schemes.as_fp8(x, None)
    checkpoint.check(daemon)


def test_a_norm_gets_the_bias_that_quantising_gave_it(daemon, tmp_path):
    bias = torch.linspace(-1, 1, 128)
    added = {"model.layers.1.input_layernorm.bias": bias}
    checkpoint = Checkpoint(tmp_path, schemes.modelslim, mixture=False, change=added)
    checkpoint.model.model.layers[1].input_layernorm.register_forward_hook(
        lambda _module, _inputs, out: out + bias
    )
    checkpoint.check(daemon)


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("0.self_attn.k_scale", False),
        ("0.mlp.up_proj.div.mul_scale", True),
        ("2.mlp.up_proj.bias", True),
    ],
)
def test_a_left_over_tensor_is_refused_unless_it_is_for_the_cache(daemon, tmp_path, name, refused):
    added = {f"model.layers.{name}": torch.tensor(1.0)}
    result = Checkpoint(tmp_path, schemes.fp8_static, mixture=False, change=added).run(daemon)
    assert (result.returncode, f"{name}, for which" in result.stderr) == (refused, refused)


def test_a_scheme_that_devd_lacks_is_refused_by_name(daemon, tmp_path, monkeypatch):
    monkeypatch.setitem(schemes.CONFIGS, schemes.w8a8, {"quant_method": "eetq"})
    assert "eetq" in Checkpoint(tmp_path, schemes.w8a8, mixture=False).run(daemon).stderr


@pytest.mark.parametrize(("dtype", "stacked"), [("qint4", True), ("mxfp4", False)])
def test_floats_are_quantised_as_a_load_would(daemon, tmp_path, dtype, stacked):
    """A module that was loaded so, and saved, is a checkpoint that must give the same tokens."""
    checkpoint = Checkpoint(tmp_path, schemes.awq, mixture=True)
    saved, floats = tmp_path / "saved", tmp_path / "source"
    checkpoint.model.save_pretrained(floats, save_original_format=not stacked)
    saved.mkdir()
    (saved / "config.json").write_text((floats / "config.json").read_text())
    for words in (
        ("load", dtype, floats, "--quantize", dtype),
        ("save", dtype, saved / "model.safetensors"),
        ("drop", dtype),
    ):
        assert daemon.devctl("module", *words).returncode == 0
    results = []
    for checkpoint.folder, words in (saved, ()), (floats, ("--weight-dtype", dtype)):
        (result,) = json_lines(checkpoint.run(daemon, *words))
        results.append([result[key] for key in ("generated_ids", "weight_dtype")])
    assert results[0] == results[1]
