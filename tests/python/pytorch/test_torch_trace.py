"""A moved module's Python means what it does in PyTorch, whatever it does with its tensors."""

import copy
import gc
import pickle
import random
import threading
import warnings

import pytest
import torch
from custom_module import Custom, X, agree, pair
from gpu_node import GpuNode
from torch import nn
from torch_helpers import TOKENS, assert_close, counting, logits, randomized, tiny

import devclient.torch

pytestmark = pytest.mark.filterwarnings("error:these ops run on the host")


# ---- Never stale ----


def scaled(self, h):
    return self.second(h * self.scale)


CHANGES = {
    "an attribute": lambda m: setattr(m, "scale", -3.0),
    "the sign of a zero": lambda m: setattr(m, "code", lambda s, h: 1 / (h.abs() * -0.0)),
    "a layer": lambda m: setattr(m, "second", randomized(nn.Linear(6, 2), seed=1)),
    "a weight": lambda m: m.first.weight.data.mul_(2),
    "a state dict": lambda m: m.load_state_dict(randomized(Custom(scaled), seed=2).state_dict()),
    "a bias": lambda m: setattr(m.second, "bias", None),
    "a hook": lambda m: m.first.register_forward_hook(lambda _, args, out: out + args[0]),
    "a hook before": lambda m: m.second.register_forward_pre_hook(lambda _, args: -args[0]),
    "a forward": lambda m: setattr(m.first, "forward", torch.tanh),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_takes_effect(dev, change):
    models = pair(dev, scaled)
    before = agree(*models)
    for model in models:
        CHANGES[change](model)
    after = agree(*models)
    assert after.shape != before.shape or not after.allclose(before)


def test_a_branch_on_a_value_is_taken_each_time(dev):
    models = pair(dev, lambda m, h: m.second(h) if h.sum() > 0 else h[: int(h.argmax()) % 4 + 1])
    shapes = {agree(*models, X * scale).shape for scale in (-9, 9, -9, 9)}
    assert len(shapes) == 2


def test_a_tensor_of_the_hosts_counts_as_it_was_when_it_was_read(dev):
    def code(m, h):
        table = torch.from_numpy(X.numpy().copy())
        h = h + table
        table.numpy()[0] = 7
        return h * table

    agree(*pair(dev, code))


def test_a_weight_that_changes_within_a_call(dev):
    def code(m, h):
        h = m.second(h)
        m.second.weight.mul_(-2)
        return m.second(h)

    models = pair(dev, code)
    assert not agree(*models).allclose(agree(*models))


def test_a_large_parameter_on_the_host_is_sent_again_only_if_it_changes(dev):
    local, moved = pair(dev, lambda m, h: m.wide(h).sum(-1))
    local.wide, moved.wide = (randomized(nn.Linear(6, 4096)) for _ in range(2))
    sent = []
    for step in range(3):
        if step == 2:
            for model in local, moved:
                model.wide.weight.data[5, 5] = 9
        before = dev.stats().bytes_written
        agree(local, moved)
        sent.append(dev.stats().bytes_written - before > moved.wide.weight.nbytes)
    assert sent == [True, False, True]


# ---- What leaves a call ----


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_hooks_run_on_every_call_and_keep_plain_tensors(dev, mode):
    local, moved = pair(dev, scaled)
    kept = []
    moved.first.register_forward_hook(lambda _, args, out: kept.append(out.detach()))
    for scale in (1, 2, 3):
        with mode():
            before = dev.stats().round_trips
            out = moved(X * scale)
        assert dev.stats().round_trips - before == 1
        assert (type(out), type(kept[-1]), vars(out)) == (torch.Tensor, torch.Tensor, {})
        assert out.requires_grad == (mode is torch.enable_grad)
        assert out.is_inference() == (mode is torch.inference_mode)
    dev.close()
    assert_close(
        [each.numpy() for each in kept], [local.first(X * s).detach().numpy() for s in (1, 2, 3)]
    )


def test_a_hook_that_raises_keeps_what_it_took(dev):
    local, moved = pair(dev, scaled)
    kept = []

    def stop(module, args, out):
        kept.append(out.detach())
        raise StopIteration

    moved.first.register_forward_hook(stop)
    with pytest.raises(StopIteration):
        moved(X)
    assert_close(kept[0], local.first(X).detach())


READS = [
    lambda h: h.tolist(),
    lambda h: h.numpy().tolist(),
    lambda h: torch.from_dlpack(h).tolist(),
    lambda h: f"{h[0, 0]:.2f} {h[:1, :2].round()}",
    lambda h: pickle.loads(pickle.dumps(h[1])).tolist(),
    lambda h: copy.deepcopy(h).tolist(),
    lambda h: [float(h[1, 1]), bool(h.gt(0).any()), torch.equal(h, h)],
]


@pytest.mark.parametrize("read", READS)
def test_reading_values_within_a_call(dev, read):
    local, moved = pair(dev, lambda m, h: read((h * 8).round()))
    with torch.no_grad():
        assert moved(X) == local(X)


def test_results_share_memory_as_in_pytorch(dev):
    def code(m, h):
        array = h.numpy()
        h[0] = m.second(h)[1]
        array[1] = array[0] * 2
        return h, h.T[1:], h.clone()

    whole, part, other = agree(*pair(dev, code))
    whole.zero_()
    assert not part.any() and other.all()


def test_a_cache_stays_on_the_device_and_can_be_used(dev):
    local, moved = tiny("llama"), tiny("llama").to(dev)
    found = []
    for model in local, moved:
        before = dev.stats().bytes_read
        with torch.no_grad():
            first = model(TOKENS[:, :6], use_cache=True)
            assert dev.stats().bytes_read - before <= first.logits.nbytes
            cache = next(each for each in first.values() if hasattr(each, "layers"))
            cache.crop(-1)
            cache.reorder_cache(torch.tensor([1, 0]))
            kept = copy.deepcopy(cache)
            rest = model(TOKENS.flip(0)[:, 5:], past_key_values=cache).logits
            again = model.cpu()(TOKENS.flip(0)[:, 5:], past_key_values=kept).logits
        found.append([rest, again, cache.layers[0].keys.numpy()])
        assert type(again) is torch.Tensor
    assert_close(*found)


# ---- Views, and writes through them ----


def _some_view(choose, x):
    dim = choose.randrange(x.ndim) if x.ndim else None
    if dim is None or not x.numel():
        return x[None]
    n = x.shape[dim]
    return choose.choice(
        [
            lambda: x.transpose(dim, -1),
            lambda: x.narrow(dim, n // 3, n - n // 3),
            lambda: x.select(dim, choose.randrange(n)),
            lambda: x[..., :: choose.randint(1, 3)],
            lambda: x.reshape(-1),
            lambda: x.unflatten(dim, (2, n // 2)) if n % 2 == 0 else x.unsqueeze(dim),
            lambda: x.chunk(2, dim)[-1],
            lambda: x.contiguous(),
        ]
    )()


def _some_step(choose, x, y):
    return choose.choice(
        [
            lambda: _some_view(choose, x),
            lambda: _some_view(choose, x),
            lambda: x * 0.5,
            lambda: x.clone(),
            lambda: x.mul_(-1),
            lambda: x.copy_(y.float().sum().tanh() * 3 + x.cumsum(-1)),
            lambda: x.fill_(2),
            lambda: x.unsqueeze_(0),
            lambda: torch.stack([x + 1, x, x * 2], -1),
            lambda: (x.tolist(), x)[1],
        ]
    )()


def test_random_views_and_writes(dev):
    def code(m, h):
        choose = random.Random(m.scale)
        pool = [h, m.second(h).T, torch.zeros(3, 4, 2), torch.arange(12).view(2, 6)]
        for _ in range(30):
            x, y = choose.choices(pool, k=2)
            pool.append(_some_step(choose, x if x.ndim < 6 else x.flatten(), y))
        return choose.sample(pool, 8)

    local, moved = pair(dev, code)
    for seed in range(40):
        local.scale = moved.scale = seed
        agree(local, moved)


def test_a_write_to_an_input_or_a_buffer_reaches_it(dev):
    def code(m, h):
        m.total += h.sum(0)
        m.last[1:] = h[0, 1:]
        return torch.add(h, m.total, out=torch.empty(0))

    models = pair(dev, code)
    for model in models:
        model.total, model.last = torch.zeros(6), torch.zeros(6)
    with pytest.warns(UserWarning, match="aten.add"):
        agree(*models)
    agree(*models)
    assert_close([models[1].total, models[1].last], [models[0].total, models[0].last])


# ---- The host ----


def test_an_op_that_the_device_lacks_runs_on_the_host_with_one_warning(dev):
    models = pair(dev, lambda m, h: m.second(torch.fft.fft(h).real + torch.lgamma(h.abs())))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for rows in (4, 4, 3):
            agree(*models, X[:rows])
    (warning,) = said
    assert "aten.lgamma, as devd has no such op" in str(warning.message)
    assert warning.filename == agree.__code__.co_filename
    assert "aten.lgamma" in devclient.torch.report(models[1]).host_ops


def test_random_numbers_are_pytorchs(dev):
    local, moved = pair(dev, lambda m, h: nn.functional.dropout(h) + torch.randn_like(h))
    with pytest.warns(UserWarning, match="on the host"):
        results = [(torch.manual_seed(1), model(X).detach())[1] for model in (local, moved)]
    assert_close(*results)


@pytest.mark.filterwarnings("ignore:.*fetched for each use", "ignore:`torch.jit.trace")
def test_another_tracer_gets_the_real_ops(dev):
    local, moved = pair(dev, scaled)
    assert_close(torch.jit.trace(moved, X)(-X), local(-X))


def test_a_token_id_out_of_range(dev):
    model = tiny("llama").to(dev)
    with pytest.raises(IndexError, match="the id 96 is not from 0 to 95"):
        model(torch.tensor([[1, 96]]))
    assert_close(logits(model), logits(tiny("llama")))


def test_an_index_that_the_device_refuses_leaves_the_model_usable(dev):
    local, moved = pair(dev, lambda m, h: h.gather(1, h.argmax(1, True) + int(m.scale)))
    moved.scale = 6
    with pytest.raises(devclient.InvalidError, match="index"):
        moved(X)
    local.scale = moved.scale = 0
    agree(local, moved)


def test_a_device_with_few_ops_runs_those(tmp_path):
    with (
        GpuNode(tmp_path, "rocm7", "gfx906").daemon() as daemon,
        devclient.connect(daemon.endpoint) as dev,
    ):
        model = tiny("llama", num_hidden_layers=1).to(dev)
        with pytest.warns(UserWarning, match="on the host"):
            assert_close(logits(model), logits(tiny("llama", num_hidden_layers=1)))
        report = devclient.torch.report(model)
        assert "hip:0 has no binary" in str(report)
        assert not {"aten.linear", "aten.mm", "aten.embedding"} & set(report.host_ops)


def test_a_later_device_with_few_ops_is_asked_too(dev, tmp_path):
    with (
        GpuNode(tmp_path, "rocm7", "gfx906").daemon() as daemon,
        devclient.connect(daemon.endpoint) as few,
    ):
        local, moved = pair(dev, lambda m, h: m.second(h).cumsum(-1))
        moved.second.to(few)
        with pytest.warns(UserWarning, match="on the host"):
            agree(local, moved)


# ---- Threads and memory ----


def test_threads_share_a_model(dev):
    local, moved = pair(dev, scaled)
    found = {}

    def work(rows):
        with torch.no_grad():
            found[rows] = [moved(X[:rows] * i) for i in range(30)]

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (1, 2, 3, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with torch.no_grad():
        assert_close(found, {n: [local(X[:n] * i) for i in range(30)] for n in (1, 2, 3, 4)})


def test_a_call_leaves_nothing_on_the_device(dev, memory_used):
    model = tiny("llama").to(dev)
    gc.collect()
    gc.disable()
    try:
        dev.wait()
        before = memory_used()
        for length in range(1, 10):
            assert counting(dev, model, TOKENS[:, :length])[1] == 1
        dev.wait()
        assert memory_used() == before
    finally:
        gc.enable()
