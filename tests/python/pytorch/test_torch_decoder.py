"""The C decoder, through devctl bench model: in f32 its greedy tokens are those of generate()."""

import json

import pytest
import torch
import transformers
from harness import BUILD, json_lines, run
from safetensors.torch import load_file, save_file

SIZES = {
    "vocab_size": 97,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    "bos_token_id": None,
    "eos_token_id": None,
}
MIXTURE = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
WINDOW = {"use_sliding_window": True, "sliding_window": 9}
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 256}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 8.0}

MODELS = {
    "llama": ("llama", {"rms_norm_eps": 0.1, "num_key_value_heads": 4}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 14}),
    "tied": ("llama", {"tie_word_embeddings": True, "num_hidden_layers": 1}),
    "linear": ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
    "llama3": ("llama", {"rope_parameters": LLAMA3 | {"rope_theta": 500.0}}),
    "yarn": ("qwen2", {"rope_parameters": YARN | {"rope_theta": 500.0}}),
    "yarn's options": (
        "qwen2",
        {
            "rope_parameters": YARN
            | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False}
            | {"mscale": 2.0, "mscale_all_dim": 0.5}
        },
    ),
    "qwen2": ("qwen2", WINDOW | {"max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 16, "attention_bias": True}),
    "layer_types": (
        "qwen3",
        WINDOW | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    ),
    "qwen3_moe": ("qwen3_moe", MIXTURE | {"norm_topk_prob": True, "mlp_only_layers": [1]}),
    "sparse_step": ("qwen3_moe", MIXTURE | WINDOW | {"decoder_sparse_step": 2}),
}


def build(name):
    """Its weights are large and none is trivial, so that every option moves the tokens."""
    family, options = MODELS[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | json.loads(json.dumps(options)))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for key, weight in model.named_parameters():
            weight.normal_(1 if "norm" in key else 0, 0.25)
    return model


def prompts(*lengths):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(97, (length,), generator=generator).tolist() for length in lengths]


def greedy(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    options |= {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    answer = model.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return answer[0, len(prompt) :].tolist()


def assert_same_tokens(daemon, folder, model, batch, tokens=12):
    words = [word for ids in batch for word in ("--prompt-ids", ",".join(map(str, ids)))]
    words += ["--tokens", tokens, "--weight-dtype", "f32", "--json"]
    (result,) = json_lines(daemon.devctl("bench", "model", folder, *words))
    assert result["generated_ids"] == [greedy(model, ids, tokens + 1) for ids in batch]
    assert result["verified"]
    return result


@pytest.mark.parametrize("name", MODELS)
def test_each_family_and_option(daemon, tmp_path, name):
    """The answer crosses into the third page, and so into another graph."""
    model = build(name)
    model.save_pretrained(tmp_path)
    assert_same_tokens(daemon, tmp_path, model, prompts(122))


@pytest.mark.parametrize("lengths", [(1,), (513,), (1, 1, 1), (500, 1, 60, 530), (511, 2)], ids=str)
def test_chunked_prompts_and_batches(daemon, tmp_path, lengths):
    model = build("qwen3_moe")
    model.save_pretrained(tmp_path)
    assert_same_tokens(daemon, tmp_path, model, prompts(*lengths), tokens=6)


@pytest.mark.parametrize("stacked", [False, True])
def test_shards_of_bf16_with_either_form_of_experts(daemon, tmp_path, stacked):
    model = build("qwen3_moe").bfloat16()
    model.save_pretrained(tmp_path, max_shard_size="10KB", save_original_format=not stacked)
    names = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"]
    assert ("model.layers.0.mlp.experts.gate_up_proj" in names) == stacked
    model = type(model).from_pretrained(tmp_path, dtype=torch.float32)
    assert_same_tokens(daemon, tmp_path, model, prompts(20), tokens=40)


@pytest.mark.parametrize("name", ["llama3", "yarn", "qwen3_moe"])
def test_the_old_spellings(daemon, tmp_path, name):
    model = build(name)
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"], rope["type"] = rope.pop("rope_theta"), rope.pop("rope_type")
    config["rope_scaling"] = None if rope["type"] == "default" else rope
    config["torch_dtype"] = config.pop("dtype")
    config["num_experts"] = config.pop("num_local_experts", config.get("num_experts"))
    config.pop("layer_types", None)
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_tokens(daemon, tmp_path, model, prompts(122))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_stored_head_is_tied_only_if_it_is_the_same(daemon, tmp_path, sign):
    model = build("tied")
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["lm_head.weight"] = sign * tensors["model.embed_tokens.weight"]
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    model = type(model).from_pretrained(tmp_path)
    result = assert_same_tokens(daemon, tmp_path, model, prompts(9))
    assert result["weight_bytes"] == 4 * model.num_parameters()


def test_the_example_with_a_penalty_and_an_end(daemon, tmp_path):
    model, (prompt,) = build("llama"), prompts(30)
    model.save_pretrained(tmp_path)

    def example(*words):
        program = BUILD / "examples" / "example_generate"
        result = run(program, *words, tmp_path, *prompt, env={"DEVD_ENDPOINT": daemon.endpoint})
        assert result.returncode == 0, result.stderr
        return [int(line) for line in result.stdout.split()]

    plain, penalised = greedy(model, prompt, 32), greedy(model, prompt, 32, repetition_penalty=1.5)
    assert example("-r", 1.5) == penalised != plain
    assert example("-e", plain[5]) == plain[: plain.index(plain[5]) + 1]
    assert example("-t", 2, "-k", 1) == example("-t", 2, "-p", 0.001) == plain
    assert example("-t", 2, "-s", 1) == example("-t", 2, "-s", 1) != example("-t", 2, "-s", 2)
