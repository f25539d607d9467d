"""Checkpoints that other tools quantised load exactly, and are saved as they came."""

import json

import numpy as np
import pytest
from checkpoint_files import read, tensor, write, write_index, write_shards
from harness import Daemon, json_lines
from quantized_layers import (
    BF16,
    E4M3,
    E8M0,
    Layer,
    as_stored,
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

import devclient

CT = "compressed-tensors"


def with_negative_zeros():
    layer = modelslim("W8A16")
    return layer.but(weight_offset=-layer.tensors["weight_offset"])


def static_fp8_of_transformers():
    layer = fp8((), "tensor", static=True)
    tensors = dict(
        zip(("weight", "weight_scale_inv", "activation_scale"), layer.tensors.values(), strict=True)
    )
    config = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": None}
    return Layer(tensors, layer.values, config)


def mxfp8():
    layer = fp8((20, 3), "group", block=(1, 32), dtype=E8M0)
    layer = layer.but(weight_scale=layer.tensors["weight_scale"].view("u1"))
    return layer.said(format="mxfp8-quantized", config_groups=None)


# Each with the scheme, the type, and the activations' type.
LAYERS = {
    "awq": (awq, "AWQ", "qint4_g128_zp_f16", ""),
    "awq in tiles": (lambda: awq((264, 416), 32, BF16), "AWQ", "qint4", ""),
    "awq in bands": (lambda: awq((16400, 32), 32), "AWQ", "qint4_g32_zp_f16", ""),
    "awq by rows": (lambda: awq((8, 200), -1), "AWQ", "qint4_row_zp", ""),
    "awq by short rows": (lambda: awq((8, 64), -1), "AWQ", "qint4_g64_zp_f16", ""),
    "awq stack": (lambda: awq((3, 16, 128), 64), "AWQ", "qint4_g64_zp_f16", ""),
    "gptq": (gptq, "GPTQ", "qint4_g128_zp_f16", ""),
    "gptq sym": (lambda: gptq(sym=True), "GPTQ", "qint4_g128_f16", ""),
    "gptq v2 sym": (lambda: gptq(sym=True, v2=True), "GPTQ", "qint4_g128_f16", ""),
    "gptq v2": (lambda: gptq(v2=True), "GPTQ", "qint4_g128_zp_f16", ""),
    "gptq by rows": (lambda: gptq(group=-1, sym=True), "GPTQ", "qint4_row", ""),
    "gptq 1024": (lambda: gptq((8, 2048), group=1024), "GPTQ", "qint4_g128_zp_f16", ""),
    "gptq no g_idx": (lambda: gptq().but(g_idx=None), "GPTQ", "qint4_g128_zp_f16", ""),
    "gptq 8": (lambda: gptq((20, 256), 8, sym=True), "GPTQ", "qint8_g128_f16", ""),
    "gptq ordered": (
        lambda: gptq((16400, 64), group=32, ordered=True),
        *("GPTQ", "qint4_g32_zp_f16_ordered", ""),
    ),
    "gptq 8 ordered stack": (
        lambda: gptq((2, 36, 192), 8, 64, ordered=True),
        *("GPTQ", "qint8_g64_zp_f16_ordered", ""),
    ),
    "w4a16": (packed, CT, "qint4_g128", ""),
    "w4a16 zeros": (lambda: packed((1030, 64), group=32, sym=False), CT, "qint4", ""),
    "w4a16 ordered": (lambda: packed(ordered=True), CT, "qint4_g128_ordered", ""),
    "w4a16 ragged": (lambda: packed((5, 203), group=-1), CT, "qint4_row", ""),
    "w8a16": (lambda: packed((1100, 258), 8, -1), CT, "qint8", ""),
    "w8a16 zeros stack": (
        lambda: packed((2, 9, 256), 8, sym=False, dtype="f4"),
        *(CT, "qint8_g128_zp_f32", ""),
    ),
    "w8a8": (w8a8, CT, "qint8", "qint8"),
    "w8a8 static": (lambda: w8a8(static=True), CT, "qint8", "qint8"),
    "w8a8 zero point": (lambda: w8a8(static=True, zero_point=-7), CT, "qint8", "qint8_row_zp"),
    "fp8 tensor": (lambda: fp8((1,), "tensor", (1030, 64), static=True), CT, "fp8", "fp8"),
    "fp8 scalar": (lambda: fp8((), "tensor", dtype="f2"), CT, "fp8", "fp8"),
    "fp8 zeros": (
        lambda: fp8((), "tensor", static=True).but(
            weight_zero_point=np.zeros(1, E4M3), input_zero_point=np.zeros(1, E4M3)
        ),
        *(CT, "fp8", "fp8"),
    ),
    "fp8 channel": (lambda: fp8((20, 1), "channel"), CT, "fp8", "fp8"),
    "fp8 block": (lambda: fp8((2, 2), "block", (130, 256), [128, 128]), CT, "fp8_g128", "fp8"),
    "fp8 each expert": (lambda: fp8((3,), "tensor", (3, 8, 64)), CT, "fp8", "fp8"),
    "fp8 all experts": (lambda: fp8((1,), "tensor", (3, 8, 64)), CT, "fp8", "fp8"),
    "deepseek": (lambda: fp8_blocks((1100, 300)), "FP8", "fp8_g128", "fp8_g128"),
    "qwen": (lambda: fp8_blocks((2, 130, 256), BF16), "FP8", "fp8_g128", "fp8_g128"),
    "ministral": (static_fp8_of_transformers, "FP8", "fp8", "fp8"),
    "fp8 e8m0": (lambda: fp8_blocks((64, 256), E8M0), "FP8", "fp8_g128", "fp8_g128"),
    "mxfp8": (mxfp8, CT, "mxfp8", ""),
    "mxfp4": (mxfp4, CT, "mxfp4", ""),
    "quark": (lambda: mxfp4((2, 20, 96), quark=True), "Quark", "mxfp4", "mxfp4"),
    "modelslim": (lambda: modelslim("W8A8", (24, 512)), "ModelSlim", "qint8", "qint8_row_zp"),
    "modelslim unused offsets": (
        lambda: modelslim("W8A8", (24, 512)).but(weight_offset=np.ones((24, 1), "f4")),
        *("ModelSlim", "qint8", "qint8_row_zp"),
    ),
    "modelslim dynamic": (lambda: modelslim("W8A8_DYNAMIC"), "ModelSlim", "qint8", "qint8"),
    "modelslim w8a16": (
        lambda: modelslim("W8A16", (20, 256), 64, sym=False),
        *("ModelSlim", "qint8_g64_zp_f32", ""),
    ),
    "modelslim -0": (with_negative_zeros, "ModelSlim", "qint8", ""),
}


def described(module, name="fc.weight"):
    entry = module.entries[name]
    return entry.scheme, entry.dtype, entry.activation_dtype or ""


def saved(module, folder):
    path = folder / "alone" / "saved.safetensors"
    path.parent.mkdir(exist_ok=True)
    module.save(path)
    return path


def has_values(module, layer, name="fc.weight"):
    return np.array_equal(module[name].numpy(), layer.values)


@pytest.mark.parametrize("case", LAYERS)
def test_it_loads_exactly_and_is_saved_as_it_came(dev, tmp_path, case):
    make, *description = LAYERS[case]
    layer = make()
    module = dev.load(layer.write(tmp_path))
    assert list(described(module)) == description and has_values(module, layer)
    assert module.nbytes <= 1.1 * sum(each.nbytes for each in layer.tensors.values())

    path = saved(module, tmp_path)
    assert read(path)[0] == layer.stored()
    again = dev.load(path)
    assert again.entries == module.entries and has_values(again, layer)


@pytest.mark.parametrize("case", [case for case in LAYERS if case != "gptq v2"])
def test_the_tensors_are_enough(dev, tmp_path, case):
    """All but asymmetric GPTQ v2, which looks just like v1."""
    layer = LAYERS[case][0]()
    assert has_values(dev.load(write(tmp_path / "m", layer.stored())), layer)


@pytest.mark.parametrize(
    ("layer", "file", "config"),
    [
        (gptq(v2=True), "quantize_config.json", {"bits": 4.0, "format": "gptq_v2"}),
        (gptq(), "quantize_config.json", {"bits": 8, "dynamic": {"+:.*fc": {"bits": 4}}}),
        (awq(), "quant_config.json", {"w_bit": 4, "q_group_size": 128, "version": "GEMM"}),
        (awq(), "config.json", {"bits": 4, "group_size": 128}),
        (awq(), "config.json", {"quant_method": "AWQ", "bits": None, "zero_point": 1}),
        (modelslim("W8A16"), "config.json", {"model_quant_type": "W8A16", "fc.weight": "W8A16"}),
        (modelslim("W8A8"), "config.json", {"dev_type": "npu", "w_bit": 8, "group_size": 0}),
        (modelslim("W8A8"), "config.json", {"quant_method": "msmodelslim"}),
        (awq(), "config.json", {"quant_method": "awq", "modules_to_not_convert": ["f", "fc.gate"]}),
    ],
)
def test_configs_as_people_have_them(dev, tmp_path, layer, file, config):
    layer = Layer(layer.tensors, layer.values, config, file)
    assert has_values(dev.load(layer.write(tmp_path)), layer)


def test_gptq_format_may_be_only_in_its_own_file(dev, tmp_path):
    layer = gptq(v2=True)
    del layer.config["checkpoint_format"]
    (layer.write(tmp_path) / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    assert has_values(dev.load(tmp_path), layer)


def test_another_program_may_have_a_file_of_that_name(dev, tmp_path):
    layer = Layer({"weight": np.ones((2, 8), "f4")}, 1, {"levels": 7}, "quant_config.json")
    assert list(dev.load(layer.write(tmp_path))) == ["fc.weight"]


def test_integers_of_a_float_model_are_no_scheme(dev, tmp_path):
    tensors = {name: tensor("F32", 4) for name in ("vq.codebooks", "lora_s", "ids.weight_offset")}
    tensors |= {name: tensor("I32", 4, 4) for name in ("vq.codes", "lora_B")}
    tensors["ids.weight"] = tensor("I64", 4, 4)
    assert set(dev.load(write(tmp_path / "m", tensors))) == set(tensors)


def test_modelslim_shards_may_have_the_usual_index(dev, tmp_path):
    layer, shard = modelslim("W8A8"), "quant_model_weights-00001-of-00002.safetensors"
    write(tmp_path / shard, layer.stored())
    write_index(tmp_path, dict.fromkeys(layer.stored(), shard))
    assert has_values(dev.load(tmp_path), layer)


def test_each_layer_gets_its_config_group(dev, tmp_path):
    layers = {"l.0.q_proj": w8a8(), "l.1.q_proj": w8a8(), "l.1.up": w8a8(), "l.2.up": packed()}
    [rounded] = w8a8().config["config_groups"].values()
    [narrow] = packed().config["config_groups"].values()
    config = compressed("mixed-precision", None)
    config["config_groups"] = {
        "by class": narrow,
        "by another": rounded | {"targets": ["Linear"], "input_activations": None},
        "by pattern": rounded | {"targets": [r"re:l\.\d+\.(?:q|k)_proj$", "re:up"]},
        "by name": rounded | {"targets": ["l.1.q_proj"], "input_activations": None},
    }
    (tmp_path / "config.json").write_text(
        json.dumps({"text_config": {"quantization_config": config}})
    )
    tensors = {k: v for name, layer in layers.items() for k, v in layer.stored(name).items()}
    module = dev.load(write(tmp_path / "model.safetensors", tensors))
    assert all(has_values(module, layer, f"{name}.weight") for name, layer in layers.items())
    assert [described(module, f"{name}.weight")[2] for name in layers] == ["qint8", "", "", ""]


def test_experts_that_are_one_parameter(dev, tmp_path):
    layer = fp8_blocks((2, 130, 256))
    arrays = dict(zip(("e.up", "e.up_scale_inv"), layer.tensors.values(), strict=True))
    module = dev.load(write(tmp_path / "m", as_stored(arrays)))
    assert list(module) == ["e.up"] and has_values(module, layer, "e.up")
    assert read(saved(module, tmp_path))[0] == as_stored(arrays)


def static_product(dev, module, x):
    names = {"scale": "fc.input_scale", "zero_point": "fc.input_zero_point"}
    given = {key: module[name] for key, name in names.items() if name in module}
    assert all((each.dtype, each.shape) == ("f32", (1,)) for each in given.values())
    rounded = devclient.quantize(dev.tensor(x), described(module)[2], **given)
    product = devclient.matmul(rounded, module["fc.weight"], transpose_b=True).numpy()
    return product + (module["fc.bias"].numpy() if "fc.bias" in module else 0)


@pytest.mark.parametrize("wide", [False, True], ids=["f32", "int64"])
@pytest.mark.parametrize("more", [{}, {"weight_scale": None, "weight_offset": None, "bias": None}])
def test_modelslim_gives_what_its_kernels_give(dev, tmp_path, wide, more):
    layer = modelslim("W8A8", (2800, 96), wide=wide).but(**more)
    layer = layer.but(input_offset=layer.tensors["input_offset"].astype("f2"))
    (tmp_path / "quant_model_description_w8a8.json").write_text(json.dumps(layer.config))
    write(tmp_path / "quant_model_weight_w8a8.safetensors", layer.stored())
    write_index(tmp_path, {"fc.weight": "of-the-float-model.safetensors"})
    module, t = dev.load(tmp_path), layer.tensors

    x = np.random.default_rng(0).normal(0, 2, (5, 96)).astype("f4")
    rounded = np.clip(np.round(x / t["input_scale"]) + t["input_offset"], -128, 127).astype("i8")
    deq_scale = t["deq_scale"].astype("i4").view("f4") if wide else t["deq_scale"]
    wanted = (rounded @ t["weight"].T + t["quant_bias"]) * deq_scale
    np.testing.assert_allclose(static_product(dev, module, x), wanted, rtol=1e-5, atol=1e-5)
    assert read(saved(module, tmp_path))[0] == layer.stored()


def test_compressed_tensors_static_activations_have_the_same_form(dev, tmp_path):
    layer = w8a8(static=True, zero_point=-7)
    x = np.random.default_rng(0).normal(0, 2, (5, 96)).astype("f4")
    wanted = (np.clip(np.round(x * 32) - 7, -128, 127) + 7) / 32 @ layer.values.T
    found = static_product(dev, dev.load(layer.write(tmp_path)), x)
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


def test_parts_lie_in_any_shards_and_patterns_match_entries(dev, tmp_path):
    layer = gptq(ordered=True)
    layer.describe(tmp_path)
    tensors = layer.stored("a") | layer.stored("b") | layer.stored("c")
    write_shards(tmp_path, [{name: each} for name, each in tensors.items()])
    assert list(dev.load(tmp_path)) == ["a.weight", "b.weight", "c.weight"]
    for gone in (1, 7):  # a's elements, and b's scales
        (tmp_path / f"model-{gone:05}-of-00012.safetensors").unlink()
    with pytest.raises(devclient.Error, match=r'shard is missing.*exclude "b\.weight"'):
        dev.load(tmp_path, exclude="a.*")
    module = dev.load(tmp_path, exclude=["a.*", "b.weight"])
    assert list(module) == ["c.weight"] and has_values(module, layer, "c.weight")
    assert read(saved(module, tmp_path))[0] == layer.stored("c")


@pytest.mark.parametrize("layer", [awq(), packed(), w8a8()], ids=["awq", "packed", "w8a8"])
def test_ties(dev, tmp_path, layer):
    ties = {f"twin.{word}": f"fc.{word}" for word in layer.tensors}
    module = dev.load(layer.write(tmp_path, ties))
    for each in module, dev.load(saved(module, tmp_path)):
        assert each.entries["twin.weight"].tied_to == "fc.weight" and len(each) == 2
        assert described(each, "twin.weight") == described(module)
    alone = dev.load(tmp_path, include="twin.*")
    assert has_values(dev.load(saved(alone, tmp_path)), layer, "twin.weight")


def test_layers_that_share_only_some_tensors_are_not_tied(dev, tmp_path):
    layer = w8a8()
    doubled = as_stored({"twin.weight_scale": layer.tensors["weight_scale"] * BF16(2)})
    module = dev.load(layer.write(tmp_path, {"twin.weight": "fc.weight"}, **doubled))
    assert np.array_equal(module["twin.weight"].numpy(), 2 * layer.values)


def test_the_output_layer_is_tied_to_quantised_embeddings(dev, tmp_path):
    layer = packed()
    config = {"tie_word_embeddings": True, "quantization_config": layer.config}
    (tmp_path / "config.json").write_text(json.dumps(config))
    module = dev.load(write(tmp_path / "m", layer.stored("model.embed_tokens")))
    assert has_values(module, layer, "lm_head.weight")


def test_another_session_sees_the_scheme_and_saves_what_came(daemon, dev, tmp_path):
    layer, norm = w8a8(static=True, zero_point=3), tensor("F16", 4)
    dev.load(layer.write(tmp_path, {"format": "pt"}, norm=norm)).publish("scheme")
    [shown] = json_lines(daemon.devctl("module", "show", "scheme", "--json"))
    assert (shown["scheme"], shown["metadata"]) == (CT, {"format": "pt"})
    assert {(each["scheme"], each["activation_dtype"]) for each in shown["entries"]} == {
        (CT, "qint8_row_zp"),
        ("", ""),
    }
    assert f"quantised with {CT}" in daemon.devctl("module", "show", "scheme").stdout
    json_lines(daemon.devctl("module", "save", "scheme", tmp_path / "saved", "--json"))
    json_lines(daemon.devctl("module", "drop", "scheme", "--json"))
    assert read(tmp_path / "saved")[0] == layer.stored() | {"norm": norm}


def test_a_kept_module_comes_back_with_its_scheme(tmp_path):
    layer, node = gptq(ordered=True), ("--device", "cpu:0", "--state-dir", tmp_path / "state")
    with Daemon(*node) as first:
        json_lines(first.devctl("module", "load", "m", layer.write(tmp_path), "--keep", "--json"))
    with Daemon(*node) as second, devclient.connect(second.endpoint) as dev:
        module = dev.attach("m")
        assert described(module)[0] == "GPTQ" and has_values(module, layer)
        assert read(saved(module, tmp_path))[0] == layer.stored()


def contents(module):
    return {
        name: getattr(value, "data", value).tobytes() for name, value in module.state_dict().items()
    }


@pytest.mark.parametrize(
    ("layer", "name", "from_end"),
    [
        (w8a8(), "fc.weight", 4),
        (fp8((1,), "tensor", (1025, 32), dtype="f4"), "fc.weight", 4),
        (fp8_blocks(), "fc.weight", 4),
        (gptq(ordered=True), "fc.weight", 4),
        (w8a8(static=True), "fc.input_scale", 4),
        (modelslim("W8A8"), "fc.bias", 4),
        (modelslim("W8A8"), "fc.deq_scale", 2),
    ],
)
def test_new_values_that_the_scheme_cannot_hold_are_saved_too(dev, tmp_path, layer, name, from_end):
    module = dev.load(layer.write(tmp_path))
    value = module.state_dict()[name]
    (value if isinstance(value, np.ndarray) else value.data).view("u1")[-from_end] ^= 1
    module.load_state_dict({name: value}, strict=False)
    path = saved(module, tmp_path)
    assert "fc.weight_elements" in read(path)[0]
    assert contents(dev.load(path)) == contents(module)


def test_a_weight_without_its_deq_scale_keeps_its_scales(dev, tmp_path):
    layer = modelslim("W8A8")
    module = dev.load(layer.write(tmp_path), include="*.weight")
    assert has_values(dev.load(saved(module, tmp_path)), layer)


@pytest.mark.parametrize("case", {each[2]: case for case, each in LAYERS.items()}.values())
def test_each_type_saves_as_its_own(dev, tmp_path, case):
    layer = LAYERS[case][0]()
    weight = dev.load(layer.write(tmp_path)).state_dict()["fc.weight"]
    again = dev.load(saved(dev.load({"fc.weight": weight}), tmp_path))
    assert described(again) == ("", weight.dtype, "") and has_values(again, layer)
