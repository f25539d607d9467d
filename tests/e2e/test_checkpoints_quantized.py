"""--quantize refuses a checkpoint that is already quantised, and names its scheme."""

import json

import pytest
from checkpoint_files import tensor, write
from harness import json_lines

FLOATS = {"model.embed_tokens.weight": tensor("BF16", 8, 64)}


@pytest.fixture
def refusal(daemon):
    """Also checks that nothing reached the device, and that it loads without the option."""

    def written():
        return json_lines(daemon.devctl("top", "--json", "--interval", 0.001))[0]["devices"][0]

    def run(path, *options):
        before = written()["bytes_written"]
        result = daemon.devctl("module", "load", "m", path, "--quantize", "mxfp4", *options)
        assert result.returncode == 1 and "already quantised" in result.stderr, result.stderr
        assert written()["bytes_written"] == before
        assert daemon.devctl("module", "load", "m", path).returncode == 0
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("scheme", "layer"),
    [
        ("AWQ", {"qweight": "I32", "qzeros": "I32", "scales": "F16"}),
        ("with GPTQ", {"qweight": "I32", "qzeros": "I32", "scales": "F16", "g_idx": "I32"}),
        ("compressed-tensors", {"weight_packed": "I32", "weight_scale": "BF16"}),
        ("compressed-tensors", {"weight": "I8", "weight_scale": "BF16"}),
        ("FP8 block scales", {"weight": "F8_E4M3", "weight_scale_inv": "F32"}),
        ("FP8", {"weight": "F8_E4M3"}),
        ("FP8", {"gate_up_proj": "F8_E4M3", "gate_up_proj_scale": "F32"}),
        ("Quark", {"weight": "U8", "weight_scale": "U8"}),
        ("bitsandbytes", {"weight": "U8", "weight.absmax": "F32"}),
        ("bitsandbytes", {"weight": "I8", "SCB": "F32"}),
        ("ModelSlim", {"weight": "I8", "deq_scale": "I64", "input_offset": "F16"}),
        ("ModelSlim", {"weight": "I8", "weight_scale": "F16", "weight_offset": "F16"}),
        ("EXL2", {"q_weight": "I32", "q_scale": "I32"}),
        ("torchao", {"_weight_qdata": "I8", "_weight_scale": "BF16"}),
        *(
            ("an unnamed scheme", {"weight": "I8", scale: "F16", "zeros": "F16"})
            for scale in ("scale", "scales", "weight_scaler")
        ),
        ("NVFP4", {"weight": "U8", "weight_scale": "F8_E4M3", "weight_scale_2": "F32"}),
    ],
    ids=str,
)
def test_the_tensors_show_it(refusal, tmp_path, scheme, layer):
    tensors = {f"fc.{name}": tensor(dtype, 8, 8) for name, dtype in layer.items()}
    message = refusal(write(tmp_path / "m", FLOATS | tensors))
    assert scheme in message and '"fc.' in message


@pytest.mark.parametrize(
    ("scheme", "file", "content"),
    [
        ("AWQ", "config.json", {"quantization_config": {"quant_method": "awq"}}),
        (
            "Quark",
            "config.json",
            {"text_config": {"quantization_config": {"quant_method": "quark"}}},
        ),
        ("higgs", "config.json", {"quantization_config": {"quant_method": "higgs"}}),
        ("bitsandbytes", "config.json", {"quantization_config": {"load_in_8bit": True}}),
        ("sparseml", "config.json", {"compression_config": {"quant_method": "sparseml"}}),
        ("GPTQ", "quantize_config.json", {"bits": 4}),
        ("ModelSlim", "quant_model_description_w8a8.json", {"model_quant_type": "W8A8"}),
    ],
)
def test_a_file_of_the_folder_says_so(refusal, tmp_path, scheme, file, content):
    write(tmp_path / "model.safetensors", FLOATS)
    (tmp_path / file).write_text(json.dumps(content))
    message = refusal(tmp_path, "--include", "*")
    assert f"with {scheme}, as " in message and file[:15] in message


def types(daemon, path, quantize):
    json_lines(daemon.devctl("module", "load", "m", path, "--quantize", quantize, "--json"))
    [shown] = json_lines(daemon.devctl("module", "show", "m", "--json"))
    return [entry["dtype"] for entry in shown["entries"]]


@pytest.mark.parametrize("settings", [{"quant_method": "mxfp4"}, None, {}], ids=str)
def test_gpt_oss_keeps_its_experts_and_the_rest_converts(daemon, tmp_path, settings):
    experts = {"up_blocks": tensor("U8", 2, 4, 2, 16), "up_scales": tensor("U8", 2, 4, 2)}
    write(tmp_path / "model.safetensors", FLOATS | experts | {"ids.weight": tensor("I8", 2, 2)})
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": settings}))
    assert types(daemon, tmp_path, "mxfp8") == ["mxfp8", "mxfp4", "int8"]


def test_a_file_that_devd_quantised_loads_only_as_that_type(daemon, refusal, tmp_path):
    assert types(daemon, write(tmp_path / "m", FLOATS), "int8") == ["qint8"]
    json_lines(daemon.devctl("module", "save", "m", tmp_path / "saved", "--json"))
    assert types(daemon, tmp_path / "saved", "int8") == ["qint8"]
    assert "to qint8, and has no float matrix to convert to mxfp4" in refusal(tmp_path / "saved")
