"""A recorded step is never stale, and an answer that fails leaves the model usable."""

import copy
import gc
import os
import signal
from unittest import mock

import numpy as np
import pytest
import torch
from daemons import running
from generate_helpers import Streamer, assert_same_answers, pair, prompt, python_calls
from torch import nn
from transformers import DynamicCache
from transformers.models.llama import modeling_llama

import devclient
from devclient.torch._generate import decoder, step

ONE = prompt(1, 1)  # no chunk of a prompt is traced for it
_update = DynamicCache.update


@pytest.fixture(autouse=True)
def one_size_of_chunk(monkeypatch):
    monkeypatch.setattr(step, "CHUNKS", step.CHUNKS[:1])
    monkeypatch.setattr(decoder, "CHUNKS", step.CHUNKS)


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


def _mlp(model):
    return model.model.layers[0].mlp


CHANGES = {
    "attribute": lambda model: setattr(model.model.layers[0].self_attn, "scaling", -3.0),
    "config": lambda model: setattr(model.config, "num_hidden_layers", 1),
    "layer": lambda model: setattr(_mlp(model), "act_fn", nn.Tanh()),
    "added layer": lambda model: _mlp(model).add_module("act_fn", nn.Tanh()),
    "own layer": lambda model: setattr(_mlp(model), "act_fn", Doubled()),
    "own forward": lambda model: setattr(_mlp(model), "forward", torch.neg),
    "weight": lambda model: _mlp(model).up_proj.weight.data.neg_(),
    "buffer": lambda model: model.model.rotary_emb.inv_freq.add_(2),
    "buffer's data": lambda model: model.model.rotary_emb.inv_freq.data.add_(2),
    "hook": lambda model: _mlp(model).register_forward_hook(lambda _, args, out: -out),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_mid_answer_takes_effect_at_the_next_token(dev, change):
    def answer(model):
        streamer = Streamer(3, lambda: CHANGES[change](model))
        return model.generate(**ONE, max_new_tokens=8, streamer=streamer).tolist()

    local, moved = pair(dev, "llama")
    before = assert_same_answers(local, moved, ONE, tokens=8).tolist()
    assert answer(moved) == answer(local) != before
    assert_same_answers(local, moved, ONE, tokens=3)


@pytest.mark.parametrize(
    ("owner", "name", "code"),
    [
        (modeling_llama, "rotate_half", torch.square),
        (modeling_llama.LlamaMLP, "forward", lambda self, x: x),
        (nn.functional, "silu", lambda x, inplace=False: -x),
        (DynamicCache, "update", lambda self, k, v, n, **_: _update(self, k, -v, n)),
    ],
    ids=["function", "method", "functional", "cache"],
)
def test_patched_code(dev, monkeypatch, owner, name, code):
    local, moved = pair(dev, "llama")
    before = assert_same_answers(local, moved, ONE)
    monkeypatch.setattr(owner, name, code)
    assert not torch.equal(assert_same_answers(local, moved, ONE), before)


def test_hooks_run_for_every_token_until_they_are_removed(dev):
    local, moved = pair(dev, "llama")
    moved.generate(**ONE, max_new_tokens=2)
    moved(**ONE, output_hidden_states=True)  # transformers leaves hooks of its own
    shapes = []
    with _mlp(moved).register_forward_pre_hook(lambda _, args: shapes.append(args[0].shape[1])):
        assert_same_answers(local, moved, prompt(4), tokens=3)
    assert shapes == [4, 1, 1]
    with python_calls(moved) as calls:
        assert_same_answers(local, moved, ONE)
    assert not calls


def test_a_hook_that_comes_as_a_step_is_traced_is_not_kept_in_it(dev):
    def trace(*args):  # as another thread might
        hooks[:] = hooks or [CHANGES["hook"](moved)]
        return original(*args)

    (local, moved), hooks, original = pair(dev, "llama"), [], step.trace_step
    with mock.patch.object(step, "trace_step", trace):
        moved.generate(**ONE, max_new_tokens=2)
    hooks[0].remove()
    assert_same_answers(local, moved, ONE)


def test_a_guard_takes_numpy_values_and_not_their_addresses():
    module = nn.Identity()
    module.scale = np.ones(2)
    before = step.guard_of(module)
    assert before.is_like(step.guard_of(module))
    module.scale[1] = 2
    assert not before.is_like(step.guard_of(module))


@pytest.mark.parametrize("options", [{}, {"no_repeat_ngram_size": 9}], ids=["ahead", "in turn"])
def test_a_criterion_reads_and_changes_the_cache_and_the_text(dev, options):
    def answer(model):
        cache, seen = DynamicCache(), []

        def criterion(ids, _):
            seen.append(cache.get_seq_length())
            if len(seen) == 2:
                seen.append(copy.deepcopy(cache).layers[0].keys + 0)
            elif len(seen) == 5:
                cache.layers[1].values.mul_(-3)
            elif len(seen) == 8:
                cache.layers[0].keys = -cache.layers[0].keys
            elif len(seen) == 11:
                ids[:, -1] = 5
            return torch.tensor([False, False])

        more = {"cache": cache, "stopping_criteria": [criterion], "max_new_tokens": 14}
        return model.generate(**ONE, **more, **options), seen, cache.layers[1].values + 0

    expected, actual = map(answer, pair(dev, "llama"))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_a_write_to_a_large_tensor_on_the_host(dev):
    local, moved = pair(dev, "llama")
    for model in (local, moved):
        torch.manual_seed(0)
        model.lm_head = nn.Linear(64, 96)
    before = assert_same_answers(local, moved, ONE)
    for model in (local, moved):
        model.lm_head.weight.data.neg_()
    assert not torch.equal(assert_same_answers(local, moved, ONE), before)


def test_memory_follows_the_text_and_is_given_back(dev, memory_used):
    def used():
        dev.wait()
        return memory_used()

    empty = used()
    moved = pair(dev, "llama")[1]
    weights, during = used(), []
    stop = [lambda ids, _: torch.tensor([ids.shape[1] > 5])]
    streamer = Streamer(2, lambda: during.append(used()))
    gc.disable()
    try:
        moved.generate(**prompt(3), max_new_tokens=10**6, streamer=streamer, stopping_criteria=stop)
        assert weights < during[0] < weights + (1 << 20)
        assert used() == weights
        moved.to("cpu")
        assert used() == empty
    finally:
        gc.enable()


def test_an_interrupt_leaves_the_model_and_the_cache_usable(dev):
    def interrupt():
        raise KeyboardInterrupt

    local, moved = pair(dev, "llama")
    cache = DynamicCache()
    inputs = {"input_ids": moved.generate(**prompt(4), cache=cache, max_new_tokens=3)}
    with pytest.raises(KeyboardInterrupt):
        moved.generate(**inputs, cache=cache, max_new_tokens=50, streamer=Streamer(2, interrupt))
    dev.wait()
    expected = local.generate(**inputs, max_new_tokens=5)
    assert torch.equal(moved.generate(**inputs, cache=cache, max_new_tokens=5), expected)


@pytest.mark.parametrize("ids", [[5, 96, 7], [5, 7, -1], [2**32 + 5]])
def test_a_token_out_of_range(dev, ids):
    local, moved = pair(dev, "llama")
    with pytest.raises(
        IndexError, match=f"{max(ids, key=lambda i: i % 2**40)} is not from 0 to 95"
    ):
        moved.generate(torch.tensor([ids]), max_new_tokens=3)
    dev.wait()
    assert_same_answers(local, moved, prompt(3))


def test_a_text_past_the_positions(dev):
    local, moved = pair(dev, "gpt2", n_positions=16)
    for length in (14, 20):
        with pytest.raises(devclient.InvalidError, match="longer than the model's 16 positions"):
            moved.generate(**prompt(length), max_new_tokens=9)
        dev.wait()
    stop = [lambda ids, _: torch.tensor([ids.shape[1] == 17])]
    assert_same_answers(local, moved, prompt(12), tokens=50, stopping_criteria=stop)
    dev.wait()


def test_a_cache_that_does_not_fit(small_daemon):
    with devclient.connect(small_daemon.endpoint) as dev:
        local, moved = pair(dev, "llama")
        with pytest.raises(devclient.ResourceError, match=r"cache .* needs 9\.8 MiB"):
            moved.generate(**prompt(20_000), max_new_tokens=3)
        dev.wait()
        assert_same_answers(local, moved, prompt(3))


def test_logits_that_are_nan(dev):
    moved = pair(dev, "llama")[1]
    moved.model.norm.weight.data.fill_(torch.nan)
    with pytest.raises(devclient.InvalidError, match="logits are NaN"):
        moved.generate(**ONE, max_new_tokens=9)
    dev.wait()


def test_a_device_lost_in_mid_answer():
    with running() as daemon, devclient.connect(daemon.endpoint) as dev:
        moved = pair(dev, "llama")[1]
        streamer = Streamer(2, lambda: os.kill(dev.device.worker_pid, signal.SIGKILL))
        with pytest.raises(devclient.DisconnectedError, match="worker|lost"):
            moved.generate(**ONE, max_new_tokens=500, streamer=streamer)
