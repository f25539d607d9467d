"""Whole models of transformers' families, with no op on the host."""

import copy

import pytest
import torch
import transformers
from torch_helpers import TOKENS, assert_close, randomized, tiny

import devclient.torch

pytestmark = pytest.mark.filterwarnings("error:these ops run on the host")

DECODERS = {
    "llama": {},
    "qwen2": {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1},
    "qwen3": {},
    "gemma3_text": {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {},
    "qwen3_moe": {},
    "mixtral": {},
    "deepseek_v3": {},
    "gpt_oss": {"sliding_window": 4},
}
PADDING = (torch.arange(TOKENS.shape[1]) < torch.tensor([[9], [6]])).long()
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def _normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


OTHERS = {
    "bert": (
        transformers.AutoModel,
        SIZES | {"vocab_size": 96, "intermediate_size": 48},
        {"input_ids": TOKENS, "attention_mask": PADDING},
    ),
    "t5": (
        transformers.AutoModelForSeq2SeqLM,
        {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4},
        {"input_ids": TOKENS, "attention_mask": PADDING, "decoder_input_ids": TOKENS[:, :5]},
    ),
    "vit": (
        transformers.AutoModelForImageClassification,
        SIZES | {"intermediate_size": 48, "image_size": 24, "patch_size": 8},
        {"pixel_values": _normal(2, 3, 24, 24)},
    ),
    "whisper": (
        transformers.AutoModelForSpeechSeq2Seq,
        {"vocab_size": 96, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 10}
        | {f"{side}coder_layers": 2 for side in ("en", "de")}
        | {f"{side}coder_attention_heads": 4 for side in ("en", "de")}
        | {f"{side}coder_ffn_dim": 48 for side in ("en", "de")}
        | dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
        | {"decoder_start_token_id": 1},
        {"input_features": _normal(2, 8, 20), "decoder_input_ids": TOKENS[:, :5]},
    ),
}


def check(dev, local, *calls):
    moved = copy.deepcopy(local).to(dev)
    for inputs in calls:
        with torch.no_grad():
            before = dev.stats().round_trips
            found = moved(**inputs)
            assert dev.stats().round_trips - before == 1
            expected = local(**inputs)
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            if isinstance(value, torch.Tensor | tuple):
                assert_close(found[name], value)
    assert not devclient.torch.report(moved).host_ops


@pytest.mark.parametrize("family", DECODERS)
def test_a_decoder_is_one_trip(dev, family):
    check(
        dev,
        tiny(family, **DECODERS[family]),
        *({"input_ids": TOKENS[:, :length]} for length in (1, 4, 5)),  # about the window
        {"input_ids": TOKENS, "attention_mask": PADDING, "labels": TOKENS},
        {"input_ids": TOKENS.repeat(1, 8), "use_cache": False, "output_hidden_states": True},
    )


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", OTHERS)
def test_other_models_are_one_trip(dev, family, attention):
    auto, sizes, inputs = OTHERS[family]
    config = transformers.AutoConfig.for_model(family, **sizes)
    local = randomized(auto.from_config(config, attn_implementation=attention))
    first = {name: value[:1] for name, value in inputs.items()}
    check(dev, local, inputs, first | {"output_attentions": attention == "eager"})


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "dynamic", "factor": 2.0},
        {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [3.0] * 8}
        | {"original_max_position_embeddings": 5, "factor": 2.0},
    ],
)
def test_rotary_tables_that_depend_on_the_length(dev, scaling):
    local = tiny("llama", max_position_embeddings=5, rope_parameters=scaling | {"rope_theta": 1e2})
    moved = copy.deepcopy(local).to(dev)
    with torch.no_grad():
        for length in (5, 6, 9, 4, 6):
            assert_close(moved(TOKENS[:, :length]).logits, local(TOKENS[:, :length]).logits)
