"""devctl bench model. tests/python/pytorch/test_torch_decoder.py compares it with transformers."""

import json
import struct

import pytest
from ascend_node import AscendNode
from checkpoint_files import tensor, write
from faults import faulty_daemon
from harness import Daemon, json_lines

LLAMA = {
    "model_type": "llama",
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "torch_dtype": "bfloat16",
}
MIXTURE = LLAMA | {
    "model_type": "qwen3_moe",
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "mlp_only_layers": [0],
}
SHORT = ("--prompt", 20, "--tokens", 3)
OPS = {
    "gather_rows",
    "rms_norm",
    "matmul",
    "rope",
    "cache_write",
    "attention",
    "activate",
    "sample",
}
MIXTURE_OPS = OPS | {"route", "grouped_matmul", "sum_rows"}


@pytest.fixture
def bench(daemon, tmp_path):
    def run(config, *words, on=daemon, tensors=None):
        path = tmp_path / "config.json"
        path.write_text(config if isinstance(config, str) else json.dumps(config))
        if tensors:
            write(tmp_path / "model.safetensors", tensors)
        env = {"DEVD_TRACE": str(tmp_path / "trace")} if tensors else {}
        return on.devctl("bench", "model", tmp_path if tensors else path, *words, env=env)

    return run


def sent_anything(folder):
    """In the latest run on a checkpoint."""
    return "dev_tensor_write" in (folder / "trace").read_text()


def constant(value, *shape):
    made = tensor("F32", *shape)
    return made | {"data": struct.pack("<f", value) * (len(made["data"]) // 4)}


def llama_tensors():
    shapes = {
        "input_layernorm": [32],
        "post_attention_layernorm": [32],
        **{f"self_attn.{name}_proj": [32 if name in "qo" else 16, 32] for name in "qkvo"},
        **{"mlp.gate_proj": [48, 32], "mlp.up_proj": [48, 32], "mlp.down_proj": [32, 48]},
    }
    shapes = {f"model.layers.{i}.{name}": shape for name, shape in shapes.items() for i in (0, 1)}
    shapes |= {"model.embed_tokens": [50, 32], "lm_head": [50, 32], "model.norm": [32]}
    return {f"{name}.weight": constant(0.01, *shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("words", "activations", "weights"),
    [
        ((), "bf16", "bf16"),
        (("--weight-dtype", "f16"), "f16", "f16"),
        (("--activation-dtype", "f32"), "f32", "f32"),
        (("--weight-dtype", "int8"), "bf16", "qint8"),
        (("--weight-dtype", "qint8", "--activation-dtype", "f16"), "f16", "qint8"),
        (("--weight-dtype", "mxfp8"), "bf16", "mxfp8"),
        (("--weight-dtype", "mxfp4", "--activation-dtype", "f32"), "f32", "mxfp4"),
        (("--weight-dtype", "qint4"), "bf16", "qint4"),
        (("--weight-dtype", "qint4_g128_f16"), "bf16", "qint4_g128_f16"),
        (("--weight-dtype", "qint4", "--activation-dtype", "int8"), "qint8_g32", "qint4"),
        (("--weight-dtype", "int8", "--activation-dtype", "qint8"), "qint8", "qint8"),
        (("--weight-dtype", "mxfp4", "--activation-dtype", "int8"), "qint8_g32", "mxfp4"),
        (("--weight-dtype", "fp8_g128", "--activation-dtype", "fp8_g128"), "fp8_g128", "fp8_g128"),
    ],
)
def test_each_type_has_every_op_timed_and_checked(bench, words, activations, weights):
    (result,) = json_lines(bench(MIXTURE, *SHORT, *words, "--batch", 2, "--json"))
    assert (result["activation_dtype"], result["weight_dtype"]) == (activations, weights)
    assert result["verified"] and [len(ids) for ids in result["generated_ids"]] == [4, 4]
    rounds = result["dtype"] != activations
    assert {row["op"] for row in result["ops"]} == MIXTURE_OPS | ({"quantize"} if rounds else set())
    assert all(row["judged"] >= 2 and row["decode_us"] > 0 for row in result["ops"])
    calls = {row["op"]: (row["prefill_calls"], row["decode_calls"]) for row in result["ops"]}
    assert (calls["attention"], calls["matmul"]) == ((2, 2), (8, 8))
    if rounds:  # four times a layer, and for the output layer if it has such elements
        assert calls["quantize"][1] == 8 + activations.startswith("qint8")
    assert result["prefill_tokens_s"] == pytest.approx(40e6 / result["prefill_us"])
    assert result["decode_tokens_s"] == pytest.approx(2e6 / result["decode_us"])


def test_weights_are_held_as_a_load_would(bench):
    config = MIXTURE | {"mlp_only_layers": [], "num_hidden_layers": 1, "moe_intermediate_size": 32}
    (result,) = json_lines(bench(config, *SHORT, "--weight-dtype", "qint4", "--json"))
    projections, tables, floats = 32 * 3 + 6 * 3 * 32, 2 * 50, 6 * 32 + 3 * 32 + 2 * 8
    assert result["weight_bytes"] == projections * (16 + 4) + tables * (32 + 4) + floats * 2


def test_a_quantised_config_alone_needs_a_type(bench):
    config = LLAMA | {"quantization_config": {"quant_method": "gptq"}}
    assert "quantization_config is not applied" in bench(config, *SHORT).stderr
    assert bench(config, *SHORT, "--weight-dtype", "qint4").returncode == 0


def test_the_seed_decides_the_answer(bench):
    runs = [json_lines(bench(LLAMA, *SHORT, "--seed", seed, "--json")) for seed in (1, 1, 2)]
    first, same, other = (result["generated_ids"] for (result,) in runs)
    assert first == same != other


def test_the_defaults_fit_a_short_model(bench):
    (result,) = json_lines(bench(LLAMA | {"max_position_embeddings": 64}, "--json"))
    assert (result["prompt"], result["tokens"]) == (32, 32)


@pytest.mark.parametrize(
    ("scaling", "positions"),
    [
        ({"type": "linear", "factor": 4}, 256),
        ({"type": "yarn", "factor": 4, "original_max_position_embeddings": 32}, 128),
        ({"type": "yarn", "factor": 2, "original_max_position_embeddings": 16}, 64),
        ({"type": "llama3", "factor": 4, "low_freq_factor": 1, "high_freq_factor": 4}, 64),
    ],
)
def test_rotary_scaling_adds_positions(bench, scaling, positions):
    config = LLAMA | {"max_position_embeddings": 64, "rope_scaling": scaling}
    assert bench(config, "--prompt", positions - 1, "--tokens", 1).returncode == 0
    assert f"the model has {positions}:" in bench(config, "--prompt", positions).stderr


def test_a_config_from_a_pipe_or_with_a_byte_order_mark(daemon):
    text = "\ufeff" + json.dumps(LLAMA)
    assert daemon.devctl("bench", "model", "/dev/stdin", *SHORT, input=text).returncode == 0


def test_a_model_in_the_hugging_face_cache(daemon, tmp_path):
    for name in ("blobs", "refs", "snapshots/0a", "snapshots/1b"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "refs/main").write_text("1b")
    (tmp_path / "blobs/c").write_text(json.dumps(LLAMA))
    write(tmp_path / "blobs/w", llama_tensors())
    (tmp_path / "snapshots/1b/config.json").symlink_to("../../blobs/c")
    (tmp_path / "snapshots/1b/model.safetensors").symlink_to("../../blobs/w")
    for folder in (tmp_path, tmp_path / "snapshots/1b"):
        (result,) = json_lines(daemon.devctl("bench", "model", folder, *SHORT, "--json"))
        assert result["weight_dtype"] == "f32"


def test_a_long_answer_takes_two_round_trips_and_little_memory(bench):
    config = LLAMA | {"hidden_size": 128, "vocab_size": 49152, "tie_word_embeddings": True}
    config |= {"num_hidden_layers": 4, "intermediate_size": 256, "num_key_value_heads": 1}
    with Daemon("--device", "cpu:0") as fresh:
        words = ("--prompt", 1024, "--tokens", 100, "--weight-dtype", "f32", "--json")
        (result,) = json_lines(bench(config, *words, on=fresh))
    assert result["round_trips"] == 2
    layer = 128 * (192 + 128 + 3 * 256 + 2)
    assert result["weight_bytes"] == result["token_bytes"] == 4 * (49153 * 128 + 4 * layer)
    assert result["cache_bytes"] == 4 * 2 * 4 * 32 * 64 * 19
    held, step = result["weight_bytes"] + result["cache_bytes"], 4 * 512 * (3 * 128 + 3 * 256)
    assert held < result["memory_bytes"] < 1.1 * (held + step)


def test_a_token_reads_only_its_experts(bench):
    (result,) = json_lines(bench(MIXTURE, *SHORT, "--json"))
    assert result["weight_bytes"] - result["token_bytes"] == 2 * (50 * 32 + 4 * 3 * 16 * 32)


def test_the_tokens_of_a_random_mixture_stay_unlike(bench):
    """Tokens that are alike would all go to the same few experts."""
    config = MIXTURE | {"hidden_size": 256, "num_hidden_layers": 6, "vocab_size": 1000}
    (result,) = json_lines(bench(config, "--prompt", 32, "--tokens", 30, "--json"))
    assert len(set(result["generated_ids"][0])) > 15


def test_records_and_fleets(bench, daemon, tmp_path):
    saved, page = tmp_path / "run.json", tmp_path / "run.html"
    table = bench(LLAMA, *SHORT, "--save", saved, "--html", page).stdout
    assert "llama 2x32, 36.6 KiB, bf16 x bf16, 1x(20+3)" in table and "\nattention " in table
    assert "generated tokens a second" in page.read_text()
    (result,) = json_lines(bench(LLAMA, *SHORT, "--compare", saved, "--threshold", 99, "--json"))
    assert result["speedup"]
    with Daemon("--device", "cpu:0") as second:
        results = json_lines(bench(LLAMA, *SHORT, "-e", second.endpoint, "--json"))
    endpoints = {row["endpoint"] for row in results if row.get("verified")}
    assert endpoints == {daemon.endpoint, second.endpoint}


# ---- Devices that are wrong, or lack something ----


@pytest.mark.parametrize(
    "rule",
    [
        *(f"idle={op} *" for op in sorted(MIXTURE_OPS - {"route"})),
        "wrong=route *",
        "idle=activate bf16:32x96 *",  # only in the prompt
        "idle=activate bf16:1x96 *",  # only in generation
        "wrong=matmul * f32:1x50",  # one logit
    ],
)
def test_a_lying_device_is_caught(bench, rule):
    with faulty_daemon(rule) as faulty:
        result = bench(MIXTURE, *SHORT, on=faulty)
    assert result.returncode == 1 and "WRONG" in result.stdout, result.stderr
    assert f": {rule.partition('=')[2].split()[0]} into " in result.stderr


@pytest.mark.parametrize("op", ["quantize", "matmul", "grouped_matmul"])
def test_a_lying_device_is_caught_with_rounded_activations(bench, op):
    words = ("--weight-dtype", "qint4", "--activation-dtype", "int8")
    with faulty_daemon(
        f"idle={op} * qint8_g32:*" if op == "quantize" else f"idle={op} *"
    ) as faulty:
        result = bench(MIXTURE, *SHORT, *words, on=faulty)
    assert result.returncode == 1 and f": {op} into " in result.stderr


@pytest.mark.parametrize(
    ("rule", "tokens", "phase"),
    [
        ("once-idle=attention * int32:1x2 *", 30, "generation"),  # a page past the warm-up's
        ("once-idle@2=cache_write bf16:48x*", 30, "the prompt"),  # which the warm-up wrote too
        ("once-idle@2=matmul * f32:1x50", 1, "the prompt"),
        ("once-idle@3=matmul * f32:1x50", 1, "generation"),
    ],
)
def test_a_fault_in_the_timed_run_alone_is_caught(bench, tmp_path, rule, tokens, phase):
    with faulty_daemon(rule, off=tmp_path / "off") as faulty:
        result = bench(LLAMA, "--prompt", 36, "--tokens", tokens, on=faulty)
    assert result.returncode == 1 and "WRONG" in result.stdout
    assert f"{phase}: the timed graph's logits or tokens are not those of its ops" in result.stderr


def test_a_pair_that_is_not_defined_gets_no_weights(bench, tmp_path):
    words = ("--weight-dtype", "fp8", "--activation-dtype", "int8")
    result = bench(LLAMA, *SHORT, *words, tensors=llama_tensors())
    assert result.returncode and "qint8_g32 × fp8 is not defined" in result.stderr
    assert not sent_anything(tmp_path)


def test_a_device_that_lacks_an_op_gets_no_weights(bench, tmp_path, tmp_path_factory):
    with AscendNode(tmp_path_factory.mktemp("node")) as node, node.daemon() as ascend:
        result = bench(LLAMA, *SHORT, on=ascend, tensors=llama_tensors())
    assert result.returncode == 1 and "rms_norm: this device lacks that op" in result.stderr
    assert not sent_anything(tmp_path)


# ---- Bad input ----


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gemma"}, 'model_type is "gemma", but must be llama, qwen2'),
        ({"architectures": ["LlamaForTokenClassification"]}, "must be LlamaForCausalLM"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, 'rope_type is "dynamic"'),
        ({"rope_scaling": {"type": "linear"}}, "factor is missing"),
        ({"rope_scaling": "yarn"}, 'rope_scaling is "yarn"'),
        ({"rope_parameters": {"full_attention": {}}}, "one object for all the layers"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_theta": 1}, "rope_theta is 1"),
        ({"rms_norm_eps": -1}, "rms_norm_eps is -1"),
        ({"torch_dtype": "int8"}, 'torch_dtype is "int8"'),
        ({"tie_word_embeddings": "yes"}, "must be true or false"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "32"}, 'hidden_size is "32"'),
        ({"hidden_size": 32.5}, "hidden_size is 32.5"),
        ({"hidden_size": 30}, "a divisor of hidden_size"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_key_value_heads": 3}, "a divisor of num_attention_heads"),
        ({"head_dim": 7}, "head_dim is 7, but must be even"),
        ({"num_hidden_layers": 10**12}, "from 1 to 1024"),
        ({"layer_types": ["full_attention"]}, "an entry for each layer"),
        ({"layer_types": ["full_attention", "linear_attention"]}, '"linear_attention"'),
        (MIXTURE | {"num_experts_per_tok": 7}, "num_experts_per_tok is 7"),
        (MIXTURE | {"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
        (MIXTURE | {"mlp_only_layers": [-1]}, "mlp_only_layers is [-1]"),
        ({"vocab_size": 2**24, "hidden_size": 2**18, "head_dim": 8}, "the model does not fit"),
        (
            MIXTURE
            | {"num_hidden_layers": 1024, "num_experts": 4096, "head_dim": 8}
            | {"hidden_size": 2**18, "moe_intermediate_size": 2**18},
            "the model does not fit",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_config_is_refused_by_name(bench, change, message):
    result = bench(LLAMA | change, *SHORT)
    assert result.returncode == 1 and message in result.stderr


@pytest.mark.parametrize("text", ["", "[]", '{"model_type": "llama",'])
def test_a_file_that_is_no_config(bench, text):
    result = bench(text)
    assert result.returncode == 1 and "as a config.json: line 1" in result.stderr


def test_a_path_without_weights(bench, daemon, tmp_path):
    assert "cannot open" in daemon.devctl("bench", "model", tmp_path).stderr
    assert bench(LLAMA, *SHORT).returncode == 0
    assert "name the config.json itself" in daemon.devctl("bench", "model", tmp_path).stderr


UP = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({f"{UP}.weight": None}, f"lacks {UP}.weight"),
        ({"lm_head.weight": None}, "lacks lm_head.weight"),
        ({f"{UP}.weight": constant(0, 32, 48)}, "is [32, 48], but its config calls for [48, 32]"),
        ({f"{UP}.weight": tensor("I8", 48, 32)}, f"{UP}.weight is int8"),
        ({f"{UP}.bias": constant(0, 48)}, f"has {UP}.bias, for which its config has no place"),
    ],
    ids=["missing", "no head", "misshapen", "quantised", "left over"],
)
def test_a_bad_checkpoint_is_refused_before_anything_is_sent(bench, tmp_path, change, message):
    tensors = {name: each for name, each in (llama_tensors() | change).items() if each}
    result = bench(LLAMA, *SHORT, tensors=tensors)
    assert result.returncode == 1 and message in result.stderr
    assert not sent_anything(tmp_path)


def test_the_tensors_give_the_type_and_nan_is_an_error(bench, tmp_path):
    (result,) = json_lines(bench(LLAMA, *SHORT, "--json", tensors=llama_tensors()))
    assert result["weight_dtype"] == "f32" and sent_anything(tmp_path)
    spoiled = llama_tensors() | {f"{UP}.weight": constant(float("nan"), 48, 32)}
    result = bench(LLAMA, *SHORT, tensors=spoiled)
    assert result.returncode == 1 and "its logits are NaN" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--prompt", 2040, "--tokens", 9), "need 2040 + 9 positions, but the model has 2048"),
        (("--activation-dtype", "int8"), "rounded only for quantised weights"),
        (("--activation-dtype", "f32", "--weight-dtype", "f16"), "f16 weights need activations"),
        (("--prompt-ids", "1,50"), "from 0 to 49"),
        (("--prompt-ids", "1,"), "an id of --prompt-ids"),
        (("--prompt-ids", "1", "--prompt", 1), "not both"),
        (("--prompt-ids", "1", "--prompt-ids", "2", "--batch", 1), "there are 2 prompts"),
        (("another",), "takes one PATH"),
    ],
)
def test_bad_usage(bench, words, message):
    result = bench(LLAMA, *words)
    assert result.returncode == 2 and message in result.stderr
