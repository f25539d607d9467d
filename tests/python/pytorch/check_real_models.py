"""Real checkpoints, which are downloaded. They are too slow for CI."""

import re
from pathlib import Path

import pytest
import torch
import transformers
from test_torch_decoder import assert_same_tokens
from torch_helpers import TOKENS, publish

from devclient.torch import attach, from_pretrained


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


INPUTS = {
    "google-bert/bert-base-uncased": {"input_ids": TOKENS},
    "sentence-transformers/all-MiniLM-L6-v2": {"input_ids": TOKENS},
    "distilbert/distilgpt2": {"input_ids": TOKENS},
    "google-t5/t5-small": {"input_ids": TOKENS, "decoder_input_ids": TOKENS},
    "google/vit-base-patch16-224": {"pixel_values": torch.eye(224).expand(1, 3, -1, -1)},
    "openai/whisper-tiny": {
        "input_features": torch.eye(80, 3000)[None],
        "decoder_input_ids": TOKENS[:1],
    },
}


@pytest.mark.parametrize("name", INPUTS)
@torch.no_grad()
def test_stock_checkpoints_load_and_attach(daemon, dev, name):
    loaded = from_pretrained(name, dev)
    twin = type(loaded).from_pretrained(name)
    publish(daemon, "stock", Path(transformers.utils.cached_file(name, "config.json")).parent)
    with torch.device("meta"):
        empty = type(twin)(twin.config)
    for model in loaded, attach(empty, dev, "stock").eval():
        actual, expected = (each(**INPUTS[name])[0] for each in (model, twin))
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"dtype": "float32"}, {"weight_dtype": "qint4"}])
def test_the_host_never_holds_the_weights(dev, options):
    def mebibytes(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) >> 10

    name = "HuggingFaceTB/SmolLM2-360M-Instruct"
    from_pretrained(name, dev)  # for the download and the imports
    Path("/proc/self/clear_refs").write_text("5")
    before = mebibytes("VmRSS")
    from_pretrained(name, dev, **options)
    assert mebibytes("VmHWM") - before < 32
