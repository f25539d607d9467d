"""Pairs of equal models, of which one has moved, and what generate() does with them."""

import contextlib
import copy
import re
from unittest import mock

import torch
import transformers
from torch_helpers import randomized, tiny

from devclient.torch._trace.forward import Forward

VOCABULARY = 96
WINDOW = 20
_OPTIONS = {
    "qwen2": {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    "gemma3_text": {
        "sliding_window": WINDOW,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "gpt_oss": {"sliding_window": WINDOW},
}
_TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "decoder_start_token_id": 1}


def _t5():
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(**sizes, **_TOKENS, eos_token_id=None)
    return randomized(transformers.T5ForConditionalGeneration(config))


def _whisper():
    sizes = {"layers": 2, "attention_heads": 4, "ffn_dim": 96}
    config = transformers.WhisperConfig(
        **{f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in sizes.items()},
        **_TOKENS,
        d_model=64,
        num_mel_bins=8,
        max_source_positions=10,
        bos_token_id=1,
        eos_token_id=2,
        suppress_tokens=[2, 5],
        begin_suppress_tokens=[7],
    )
    return randomized(transformers.WhisperForConditionalGeneration(config))


def pair(dev, family, **changes):
    if family in ("t5", "whisper"):
        local = {"t5": _t5, "whisper": _whisper}[family]()
    else:
        local = tiny(family, **_OPTIONS.get(family, {}) | changes)
    for name, parameter in local.named_parameters():
        if re.search(r"(norm|ln_.)\.weight", name) and family not in ("t5", "gemma3_text"):
            parameter.data += 1  # or else attention is too even for a position to change a token
    return local, copy.deepcopy(local).to(dev)


def prompt(*lengths, seed=0):
    """A batch that is padded on the left."""
    generator = torch.Generator().manual_seed(seed)
    mask = torch.arange(max(lengths)) >= max(lengths) - torch.tensor(lengths)[:, None]
    ids = torch.randint(1, VOCABULARY, mask.shape, generator=generator)
    return {"input_ids": ids * mask, "attention_mask": mask.long()}


def assert_same_answers(local, moved, inputs, tokens=6, **options):
    expected = local.generate(**inputs, max_new_tokens=tokens, **options)
    assert moved.generate(**inputs, max_new_tokens=tokens, **options).tolist() == expected.tolist()
    return expected


def assert_same_logits(local, moved, inputs, tokens=3, **options):
    options |= {"max_new_tokens": tokens, "output_logits": True, "return_dict_in_generate": True}
    expected, actual = (model.generate(**inputs, **options).logits for model in (local, moved))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@contextlib.contextmanager
def python_calls(model):
    """Gives a list with an entry for each time that the model's own Python runs."""
    calls, original = [], Forward.__call__

    def call(self, *args, **kwargs):
        if self.__self__ is model:
            calls.append(kwargs)
        return original(self, *args, **kwargs)

    with mock.patch.object(Forward, "__call__", call):
        yield calls


class Streamer:
    """Calls `act` once it has that many tokens."""

    def __init__(self, after=None, act=None):
        self.puts, self.ends, self._after, self._act = [], 0, after, act

    def put(self, tokens):
        self.puts.append(tokens.tolist())
        if len(self.puts) - 1 == self._after:
            self._act()

    def end(self):
        self.ends += 1
