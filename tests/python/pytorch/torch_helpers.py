"""Tiny models, and what the tests say about them."""

import torch

import devclient.torch

torch.set_num_threads(1)

TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9, 2, 6, 5], [2, 7, 1, 8, 2, 8, 1, 8, 2]])
LAYERS = 2
MIXTURES = {
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {
        "num_experts": 4,
        "moe_intermediate_size": 32,
        "shared_expert_intermediate_size": 32,
    },
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 32},
    "deepseek_v3": {
        "n_routed_experts": 4,
        "moe_intermediate_size": 32,
        "first_k_dense_replace": 1,
        "n_group": 2,
        "topk_group": 1,
        "num_key_value_heads": 4,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 16,
        "qk_nope_head_dim": 16,
        "v_head_dim": 16,
    },
}


def tiny(family, **changes):
    import transformers

    sizes = {
        "vocab_size": 96,
        "hidden_size": 64,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": 0,
    }
    if family != "gpt2":
        sizes |= {"intermediate_size": 96, "num_key_value_heads": 2, "head_dim": 16}
    if family == "gpt_oss":
        sizes |= {"num_local_experts": 4, "num_experts_per_tok": 2, "swiglu_limit": 1.0}
    if family in MIXTURES:
        sizes |= {"num_experts_per_tok": 2} | MIXTURES[family]
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    return randomized(transformers.AutoModelForCausalLM.from_config(config))


def randomized(model, seed=0):
    """With no zeros or ones, which would hide a lost bias or norm."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        if not parameter.is_meta:
            parameter.data.copy_(torch.randn(parameter.shape, generator=generator) / 4)
    return model.eval()


def counting(dev, function, *args, **kwargs):
    """The function's result, and the round trips that it takes once it has made its graphs."""
    with torch.no_grad():
        function(*args, **kwargs)
        before = dev.stats().round_trips
        return function(*args, **kwargs), dev.stats().round_trips - before


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(tokens).logits


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def publish(daemon, name, path, *options):
    result = daemon.devctl("module", "load", name, path, *options)
    assert result.returncode == 0, result.stderr


def remote_names(model):
    return [name for name, module in model.named_modules() if devclient.torch.session_of(module)]
