"""The C decoder on real checkpoints, which are downloaded. It is too slow for CI."""

from pathlib import Path

import pytest
import torch
import transformers
from test_torch_decoder import assert_same_tokens


@pytest.mark.parametrize("size", ["135M", "360M"])
def test_the_real_smollm2(daemon, size):
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    folder = Path(transformers.utils.cached_file(name, "config.json")).parent
    chats = [
        tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=True
        )["input_ids"]
        for text in ("Why is the sky blue?", "Write a C function that reverses a linked list.")
    ]
    assert_same_tokens(daemon, folder, model, chats, tokens=100)
