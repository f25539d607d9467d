"""A quantised checkpoint that is wrong, of a scheme that devd lacks, or to be quantised again is
refused before a byte is sent."""

import json

import ml_dtypes
import numpy as np
import pytest
from checkpoint_files import tensor, write
from harness import json_lines
from quantized_layers import (
    Layer,
    awq,
    compressed,
    fp8,
    fp8_blocks,
    gptq,
    modelslim,
    mxfp4,
    packed,
    w8a8,
)

FLOATS = {"model.embed_tokens.weight": tensor("BF16", 8, 64)}
PROJECTION = {"model.layers.0.self_attn.q_proj.weight": tensor("BF16", 64, 64)}


@pytest.fixture
def refusal(daemon):
    """Gives the message, and checks that nothing reached the device."""

    def written():
        return json_lines(daemon.devctl("top", "--json", "--interval", 0.001))[0]["devices"][0]

    def run(path, *options):
        before = written()["bytes_written"]
        result = daemon.devctl("module", "load", "m", path, *options)
        assert result.returncode == 1, result.stderr
        assert written()["bytes_written"] == before
        return result.stderr

    return run


def cut(layer, word, index):
    return layer.but(**{word: layer.tensors[word][index]})


def with_group(layer, word, group):
    g_idx = layer.tensors[word].copy()
    g_idx[5] = group
    return layer.but(**{word: g_idx})


def weights_said(layer, **changes):
    [group] = layer.config["config_groups"].values()
    return layer.said(config_groups={"g": group | {"weights": group["weights"] | changes}})


def bare(layer):
    return Layer(layer.tensors, layer.values)


FIRST, ALL = slice(1), slice(None)
SLIM = modelslim("W8A8")

# Each with what its message must say.
WRONG = {
    "no scales": (awq().but(scales=None), '"fc.scales" is missing', "[2, 24]"),
    "no qzeros": (gptq(sym=True).but(qzeros=None), '"fc.qzeros" is missing', "[2, 3]"),
    "no qzeros or config": (bare(awq()).but(qzeros=None), '"fc.qzeros" is missing'),
    "no g_idx": (gptq(ordered=True).but(g_idx=None), '"fc.g_idx" is missing', "[256]"),
    "no block scales": (fp8_blocks().but(weight_scale_inv=None), "fc.weight_scale_inv", "[2, 3]"),
    "no row scales": (w8a8().but(weight_scale=None), '"fc.weight_scale" is missing', "[20, 1]"),
    "no e8m0": (mxfp4(quark=True).but(weight_scale=None), '"fc.weight_scale" is missing'),
    "no zero points": (packed(sym=False).but(weight_zero_point=None), "fc.weight_zero_point"),
    "no input scale": (w8a8(static=True).but(input_scale=None), '"fc.input_scale" is missing'),
    "no input offset": (SLIM.but(input_offset=None), '"fc.input_offset" is missing'),
    "no deq_scale": (SLIM.but(deq_scale=None), '"fc.deq_scale" is missing', "[20]"),
    "no quant_bias": (bare(SLIM).but(quant_bias=None), '"fc.quant_bias" is missing'),
    "no qweight": (awq().but(qweight=None), '"fc.qweight" is missing', "fc.qzeros"),
    "float qweight": (awq().but(qweight=np.ones((256, 3), "f4")), "fc.qweight", "f32", "int32"),
    "few offsets": (
        cut(SLIM, "weight_offset", slice(19)),
        "fc.weight_offset",
        "[19, 1]",
        "[20, 1]",
    ),
    "few bare blocks": (cut(bare(fp8_blocks()), "weight_scale_inv", FIRST), "[1, 3]", "[2, 3]"),
    "few scales": (cut(awq(), "scales", FIRST), "fc.scales", "[1, 24]", "[2, 24]"),
    "narrow scales": (cut(gptq(), "scales", (ALL, slice(8))), "fc.scales", "[2, 8]", "[2, 24]"),
    "few zeros": (cut(gptq(), "qzeros", FIRST), "fc.qzeros", "[1, 3]", "[2, 3]"),
    "narrow zeros": (cut(gptq(), "qzeros", (ALL, FIRST)), "fc.qzeros", "[2, 1]", "[2, 3]"),
    "few blocks": (cut(fp8_blocks(), "weight_scale_inv", FIRST), "[1, 3]", "[2, 3]"),
    "few e8m0": (cut(bare(mxfp4()), "weight_scale", (ALL, FIRST)), "[20, 1]", "[20, 3]"),
    "few deq_scale": (cut(SLIM, "deq_scale", slice(19)), "fc.deq_scale", "[19]", "[20]"),
    "few g_idx": (cut(gptq(), "g_idx", slice(255)), "fc.g_idx", "[255]", "[256]"),
    "integer scales": (awq().but(scales=np.ones((2, 24), "i4")), "fc.scales", "int32", "F16"),
    "two input scales": (SLIM.but(input_scale=np.ones(2, "f4")), "fc.input_scale", "[2]", "[1]"),
    "zero input scale": (SLIM.but(input_scale=np.zeros(1, "f4")), "fc.input_scale", "is 0"),
    "weight_shape": (packed().but(weight_shape=np.array([21, 256])), "[21, 256]", "[20, 32]"),
    "group of 96": (awq().said(group_size=96), "size 96", "256 columns", "fc.qweight"),
    "three groups": (bare(awq()).but(scales=np.ones((3, 24), "f2")), "[3, 24]", "256 columns"),
    "g_idx high": (with_group(gptq(), "g_idx", 2), "fc.g_idx", "group 2,", "0 to 1"),
    "g_idx low": (with_group(packed(ordered=True), "weight_g_idx", -1), "group -1", "2 groups"),
    "g_idx uneven": (with_group(gptq(), "g_idx", 1), "fc.g_idx", "127 columns", "is 128"),
    "other group": (gptq().said(group_size=64), "fc.scales", "groups of 64", "groups of 128"),
    "other bits": (gptq().said(bits=8), "fc.qweight", "has 4 bits", "says 8 bits"),
    "other awq bits": (awq().said(bits=8), "fc.qweight", "has 4 bits", "says 8 bits"),
    "other packed bits": (weights_said(packed(), num_bits=8), "has 4 bits", "says 8 bits"),
    "other int8 bits": (weights_said(w8a8(), num_bits=4), "has 8 bits", "says 4 bits"),
    "other type": (weights_said(w8a8(), type="float"), "has integers", "says floats"),
    "other strategy": (weights_said(w8a8(), strategy="tensor"), "the tensor", "each row"),
    "other block": (fp8_blocks().said(weight_block_size=[64, 64]), "64x64", "128x128"),
    "other maker": (awq().said(quant_method="gptq"), "packing of AWQ", "says GPTQ"),
    "another maker": (w8a8().said(quant_method="awq", format=None), "fc.weight", "says AWQ"),
    "not symmetric": (gptq(sym=True, v2=True).said(checkpoint_format="gptq"), "of 9", "are 8"),
    "not in order": (gptq(ordered=True).said(desc_act=False), "fc.g_idx", "desc_act"),
    "not dynamic": (w8a8().but(input_scale=np.ones(1, "f4")), "fc.input_scale", "dynamic"),
    "ignored": (w8a8().said(ignore=["re:.*c$"]), "fc.weight", "ignore"),
    "not converted": (awq().said(modules_to_not_convert=["fc"]), "fc.qweight", "ignore"),
    "ignored layer": (fp8_blocks().said(ignored_layers=["fc"]), "fc.weight", "ignore"),
    "floats beside scales": (w8a8().but(weight=np.ones((20, 96), "f2")), "f16[20, 96]", "floats"),
    "modelslim floats": (SLIM.but(weight=np.ones((20, 96), "f2")), "has floats", "says W8A8"),
    "all floats": (Layer({"weight": np.ones((2, 8), "f2")}, None, awq().config), "AWQ", "f16"),
    "bits as text": (awq().said(bits="4"), 'has "4" for bits'),
    "both forms": (awq().but(weight=np.ones((24, 256), "f2")), '"fc.weight"', "fc.qweight"),
}

ONLINE = {"config_groups": {"v": {"type": "hadamard", "apply": [{"location": "input"}]}}}
LACKING = {
    "2-bit GPTQ": gptq((32, 256), bits=2),
    "3-bit GPTQ": bare(gptq((32, 256))).but(
        qweight=np.ones((24, 32), "i4"), qzeros=np.ones((2, 3), "i4")
    ),
    "2-bit compressed-tensors": packed(bits=2),
    "1x16": gptq(group=16),
    "marlin": gptq().said(checkpoint_format="marlin"),
    "gemv": awq().said(version="gemv"),
    "GEMV": bare(awq()).but(qweight=np.ones((24, 32), "i4"), scales=np.ones((24, 8), "f2")),
    "e5m2": bare(fp8((), "tensor")).but(weight=np.ones((20, 96), ml_dtypes.float8_e5m2)),
    "NVFP4": Layer({}, None, compressed("nvfp4-pack-quantized", {})),
    "sparse-24-bitmask": w8a8().said(sparsity_config={"format": "sparse-24-bitmask"}),
    "hadamard": packed().said(transform_config=ONLINE),
    "fp6_e2m3": mxfp4(quark=True).said(global_quant_config={"weight": {"dtype": "fp6_e2m3"}}),
    "W4A8_DYNAMIC": modelslim("W4A8_DYNAMIC"),
    "QuaRot": SLIM.but(heads_rotation=np.eye(2, dtype="f4")),
    "zero point of 0.5": modelslim("W8A16").but(weight_offset=np.full((20, 1), 0.5, "f4")),
    "higgs": Layer({}, None, {"quant_method": "higgs"}),
    "bitsandbytes": Layer({}, None, {"load_in_8bit": True}),
    "ModelOpt NVFP4": Layer(
        {}, None, {"quantization": {"quant_algo": "NVFP4"}}, "hf_quant_config.json"
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_bad_input_is_named_with_both_values(refusal, tmp_path, case):
    layer, *words = WRONG[case]
    message = refusal(layer.write(tmp_path, **FLOATS))
    assert all(word in message for word in words), message


def test_scales_that_fit_no_grid_are_given_none(refusal, tmp_path):
    layer = awq()
    message = refusal(layer.but(scales=layer.tensors["scales"][[0, 1, 0, 1], :8]).write(tmp_path))
    assert "[4, 8] should have the shape [2, 24]" in message and "its own" not in message


@pytest.mark.parametrize("scheme", LACKING)
def test_a_scheme_that_devd_lacks_is_named(refusal, tmp_path, scheme):
    message = refusal(LACKING[scheme].write(tmp_path, **FLOATS)).replace(str(tmp_path), "")
    assert scheme in message and "devd lacks" in message, message


@pytest.mark.parametrize(
    ("scheme", "layer"),
    [
        ("bitsandbytes", {"weight": "U8", "weight.absmax": "F32"}),
        ("bitsandbytes", {"weight": "I8", "SCB": "F32"}),
        ("EXL2", {"q_weight": "I32", "q_scale": "I32"}),
        ("torchao", {"_weight_qdata": "I8", "_weight_scale": "BF16"}),
        ("NVFP4", {"weight": "U8", "weight_scale": "F8_E4M3", "weight_scale_2": "F32"}),
        ("NVFP4", {"weight_packed": "U8", "weight_scale": "F8_E4M3", "weight_global_scale": "F32"}),
        ("MLX", {"weight": "U32", "scales": "F16", "biases": "F16"}),
        ("HQQ", {"W_q": "U8", "scale": "F16"}),
        ("AQLM", {"codes": "I16", "codebooks": "F16"}),
        ("Marlin", {"B": "I32", "s": "F16"}),
        ("fnuz", {"weight": "F8_E4M3FNUZ", "weight_scale": "F32"}),
    ],
    ids=str,
)
def test_its_tensors_alone_name_it(daemon, refusal, tmp_path, scheme, layer):
    tensors = {f"fc.{name}": tensor(dtype, 8, 8) for name, dtype in layer.items()}
    path = write(tmp_path / "m", FLOATS | tensors)
    message = refusal(path).replace(str(tmp_path), "")
    assert scheme in message and '"fc.' in message and "devd lacks" in message
    assert daemon.devctl("module", "load", "m", path, "--exclude", "fc.*").returncode == 0


# ---- Quantising again ----


@pytest.mark.parametrize(
    ("scheme", "tensors"),
    [
        ("AWQ", awq().stored()),
        ("GPTQ", gptq().stored()),
        ("FP8", {"fc.weight": tensor("F8_E4M3", 8, 8)}),
        ("an unnamed scheme", {"fc.weight": tensor("I8", 8, 8), "fc.scale": tensor("F16", 8)}),
    ],
)
def test_the_tensors_show_that_it_is_quantised(daemon, refusal, tmp_path, scheme, tensors):
    path = write(tmp_path / "m", FLOATS | tensors)
    message = refusal(path, "--quantize", "mxfp4")
    assert f"already quantised, with {scheme}" in message and '"fc.weight"' in message
    assert daemon.devctl("module", "load", "m", path).returncode == 0


@pytest.mark.parametrize(
    ("scheme", "file", "content"),
    [
        ("AWQ", "config.json", {"quantization_config": {"quant_method": "awq"}}),
        (
            "Quark",
            "config.json",
            {"text_config": {"quantization_config": {"quant_method": "quark"}}},
        ),
        ("compressed-tensors", "config.json", {"compression_config": {"quant_method": "sparseml"}}),
        ("GPTQ", "quantize_config.json", {"bits": 4}),
        ("ModelSlim", "quant_model_description_w8a8.json", {"model_quant_type": "W8A8"}),
    ],
)
def test_a_file_of_the_folder_says_so(daemon, refusal, tmp_path, scheme, file, content):
    write(tmp_path / "model.safetensors", FLOATS)
    (tmp_path / file).write_text(json.dumps(content))
    message = refusal(tmp_path, "--quantize", "mxfp4", "--include", "*")
    assert f"with {scheme}, as " in message and file in message
    assert daemon.devctl("module", "load", "m", tmp_path).returncode == 0


def types(daemon, path, quantize):
    json_lines(daemon.devctl("module", "load", "m", path, "--quantize", quantize, "--json"))
    [shown] = json_lines(daemon.devctl("module", "show", "m", "--json"))
    return [entry["dtype"] for entry in shown["entries"]]


@pytest.mark.parametrize("settings", [{"quant_method": "mxfp4"}, None, {}], ids=str)
def test_gpt_oss_keeps_its_experts_and_the_rest_converts(daemon, tmp_path, settings):
    experts = {"up_blocks": tensor("U8", 2, 4, 2, 16), "up_scales": tensor("U8", 2, 4, 2)}
    write(tmp_path / "model.safetensors", PROJECTION | experts | {"ids.weight": tensor("I8", 2, 2)})
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    assert types(daemon, tmp_path, "mxfp8") == ["mxfp8", "mxfp4", "int8"]


def test_a_file_that_devd_quantised_loads_only_as_that_type(daemon, refusal, tmp_path):
    assert types(daemon, write(tmp_path / "m", PROJECTION), "int8") == ["qint8"]
    json_lines(daemon.devctl("module", "save", "m", tmp_path / "saved", "--json"))
    assert types(daemon, tmp_path / "saved", "int8") == ["qint8"]
    message = refusal(tmp_path / "saved", "--quantize", "mxfp4")
    assert "to qint8, and has no float matrix to convert to mxfp4" in message
