"""A model on several devices, and one that does not fit."""

import itertools

import pytest
import torch
from torch import nn
from torch_helpers import TOKENS, assert_close, logits, remote_names, tiny

import devclient
from devclient.torch import report, session_of, to
from devclient.torch._weights import memory, placement

MIB = 1 << 20


@pytest.fixture
def second(daemon):
    """The other device of the daemon that `dev` is on."""
    with devclient.connect(daemon.endpoints[1], "cpu:1") as session:
        yield session


@pytest.fixture
def small(small_daemon):
    """Three sessions of another daemon, which may have 4 MiB each."""
    sessions = [devclient.connect(small_daemon.endpoint) for _ in range(3)]
    yield sessions
    for session in sessions:
        session.close()


def stack(count):
    """Of layers of 1 MiB, each in two parts."""
    layers = [
        nn.Sequential(*(nn.Linear(*shape, bias=False) for shape in ((64, 2048), (2048, 64))))
        for _ in range(count)
    ]
    return nn.Sequential(*layers)


def runs(layers):
    """The session and the length of each run of layers. A layer that is cut fails."""
    found = []
    for layer in layers:
        (session,) = {session_of(module) for module in layer.modules()} - {None}
        found.append(session)
    return [(session, len(list(run))) for session, run in itertools.groupby(found)]


@pytest.mark.parametrize(
    ("free", "counts"), [((100, 100), (6, 6)), ((300, 100), (9, 3)), ((2.5, 10), (2, 10))]
)
def test_layers_go_in_proportion_to_free_memory(dev, second, monkeypatch, free, counts):
    monkeypatch.setattr(placement, "free_memory", lambda _: [int(n * MIB) for n in free])
    assert runs(to(stack(12), [dev, second])) == list(zip((dev, second), counts, strict=True))


def test_free_memory_is_asked_for_afresh_and_shared(dev, second):
    (before,) = memory.free_memory([dev])
    taken = second.zeros(64 * MIB, "uint8")
    second.wait()
    (after,) = memory.free_memory([dev])
    assert before - after == pytest.approx(taken.nbytes, abs=8 * MIB)
    assert memory.free_memory([dev, second]) == pytest.approx([after / 2] * 2, abs=8 * MIB)


def test_a_sessions_limit_counts(small):
    _taken = small[0].zeros(5 * MIB // 2, "uint8")
    assert runs(to(stack(7), small)) == list(zip(small, (1, 3, 3), strict=True))
    small[0].wait()  # the allocations that were only tried have left no error


def test_a_model_that_does_not_fit_sends_nothing(small):
    model = stack(10)
    for devices, excess in (small[0], r"6\.0"), (small[:2], r"[23]\.0"):
        message = rf"model is {excess} MiB too large.*take 10\.0 MiB.*weight_dtype.*more devices"
        with pytest.raises(devclient.ResourceError, match=message):
            to(model, devices)
    assert not remote_names(model) and not any(each.stats().bytes_written for each in small)
    assert runs(to(model, small[0], weight_dtype="qint8")) == [(small[0], 10)]


def test_a_move_that_fails_on_the_second_device_changes_nothing(dev, second, monkeypatch):
    def lost(*_, **__):
        raise devclient.DisconnectedError("lost")

    model = stack(4)
    before = list(model.parameters())
    monkeypatch.setattr(second, "load", lost)
    with pytest.raises(devclient.DisconnectedError):
        to(model, [dev, second], dtype=torch.float16)
    assert dev.stats().bytes_written
    assert all(a is b for a, b in zip(model.parameters(), before, strict=True))
    assert before[0].dtype == torch.float32 and "forward" not in vars(model)


def test_a_split_sends_only_what_changes_place(dev, second):
    model = stack(4).to(dev)
    written = dev.stats().bytes_written
    assert runs(model.to([dev, second])) == [(dev, 2), (second, 2)]
    assert dev.stats().bytes_written == written
    written = second.stats().bytes_written
    assert runs(to(model, (dev, second)).half()) == [(dev, 2), (second, 2)]
    assert second.stats().bytes_written <= written + MIB
    assert runs(model.to(second)) == [(second, 4)]


def test_layers_are_found_inside_wrappers(dev, second):
    model = to(nn.Sequential(nn.ModuleDict({"body": stack(4)}), nn.Tanh()), [dev, second])
    assert runs(model[0].body) == [(dev, 2), (second, 2)]
    assert "2.0 MiB, 0.body.2 to 0.body.3" in str(report(model))


@pytest.mark.parametrize("devices", [[], ["cpu:0"], "node7"])
def test_devices_are_sessions(devices):
    with pytest.raises(TypeError, match="a session from connect"):
        to(nn.Linear(2, 2), devices)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("nodes", [1, 2])
def test_only_the_hidden_state_crosses(dev, second, small, nodes, tied):
    other = second if nodes == 1 else small[0]
    model = tiny("llama", num_hidden_layers=4, tie_word_embeddings=tied)
    expected = logits(model)
    to(model, [dev, other])
    assert runs(model.model.layers) == [(dev, 2), (other, 2)]
    assert session_of(model.lm_head) is (dev if tied else other)

    assert_close(logits(model), expected)
    before = [session.stats() for session in (dev, other)]
    logits(model)
    after = [session.stats() for session in (dev, other)]

    def spent(what):
        return sum(getattr(b, what) - getattr(a, what) for a, b in zip(before, after, strict=True))

    crossings, hidden = 1 + tied, TOKENS.numel() * model.config.hidden_size * 4
    assert spent("bytes_read") == expected.nbytes + (nodes - 1) * crossings * hidden
    assert spent("round_trips") <= 1 + crossings * (1 if nodes == 2 else 3)


def test_generating_on_two_nodes(dev, small):
    model = tiny("gpt2")
    options = {"max_new_tokens": 5, "attention_mask": torch.ones_like(TOKENS)}
    expected = model.generate(TOKENS, **options)
    assert torch.equal(to(model, [dev, small[0]]).generate(TOKENS, **options), expected)
