"""When a model's Python runs for each token, it sees PyTorch's values, and programs are reused."""

from unittest import mock

import pytest
import torch
from generate_helpers import WINDOW, assert_same_logits, pair, prompt
from torch import nn
from transformers import DynamicCache

from devclient.torch._trace import tape


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "lengths", "options"),
    [
        ("llama", [3], {}),
        ("llama", [7, 2], {"num_beams": 2}),
        ("gpt2", [7, 2], {}),
        ("gemma3_text", [3], {}),
    ],
)
def test_tokens_share_a_program(dev, monkeypatch, family, lengths, options):
    monkeypatch.setattr(tape, "_programs", {})
    local, moved = pair(dev, family)
    for model in (local, moved):
        model.get_input_embeddings().register_forward_hook(lambda _, args, out: -out)
    with mock.patch.object(tape, "schedule", side_effect=tape.schedule) as schedule:
        assert_same_logits(local, moved, prompt(*lengths), tokens=12, **options)
    sizes = [len(call.args[1]) for call in schedule.call_args_list]
    assert sum(outputs > 4 for outputs in sizes) <= 3  # those with logits and the whole cache


@pytest.mark.parametrize(
    ("family", "lengths"), [("llama", [61]), ("llama", [61, 9]), ("gemma3_text", [WINDOW - 3, 4])]
)
def test_a_hook_sees_the_mask_and_the_cache_across_a_page_and_a_window(dev, family, lengths):
    def watch(model):
        seen = []

        def hook(_, args, kwargs, out):
            layer = kwargs["cache"].layers[0]
            seen.append((kwargs["attention_mask"], layer.keys + 0, layer.values + 0, out[0]))

        model.model.layers[0].self_attn.register_forward_hook(hook, with_kwargs=True)
        return model.generate(**prompt(*lengths), max_new_tokens=6), seen

    expected, actual = map(watch, pair(dev, family))
    assert_close(actual, expected)


def test_a_patched_attention_sees_no_padding(dev, monkeypatch):
    lengths, attend = [], nn.functional.scaled_dot_product_attention

    def watched(query, key, *args, **kwargs):
        lengths.append(key.shape[2])
        return attend(query, key, *args, **kwargs)

    monkeypatch.setattr(nn.functional, "scaled_dot_product_attention", watched)
    pair(dev, "llama")[1].generate(**prompt(3), max_new_tokens=3)
    assert lengths == [3, 3, 4, 4, 5, 5]


@torch.no_grad()
def test_a_loop_of_ones_own_that_keeps_and_crops_the_cache(dev):
    def loop(model):
        cache, ids = DynamicCache(), prompt(9)["input_ids"]
        results = [model(each, cache=cache).logits for each in ids.split([5, 1, 1, 1, 1], 1)]
        kept = cache.layers[0].values
        cache.layers[1].values[:, :, -1] = torch.nan
        cache.crop(-2)
        results += [model(each, cache=cache).logits for each in ids.split([1, 1, 7], 1)]
        return results, kept + 0

    expected, actual = map(loop, pair(dev, "llama"))
    assert_close(actual, expected)
