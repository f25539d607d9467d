"""What goes as one trip, and that no other use of the same layers gets a wrong result."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch_helpers import assert_close, counting, randomized

X = torch.randn(20, 16, generator=torch.Generator().manual_seed(0))
SEEN = []


def build(forward):
    """Its layers have the usual names, whatever `forward` does with them."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name in ("gate_proj", "up_proj", "down_proj", "q_proj", "k_proj", "v_proj"):
        setattr(model, name, nn.Linear(16, 16))
    model.both, model.act, model.drop = nn.Linear(16, 32), nn.SiLU(), nn.Dropout(0.5)
    model.function, model.rate = F.relu, 0.5
    return randomized(model)


def gated(self, x):
    return self.drop(self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x)))


def swapped(self, x):
    return self.down_proj(self.gate_proj(x) * F.gelu(self.up_proj(x), approximate="tanh"))


def plain(self, x):
    hidden = F.dropout(self.function(self.up_proj(x)), self.rate, self.training)
    return self.down_proj(hidden)


def halves(self, x):
    gate, value = self.both(x).chunk(2, dim=-1)
    return self.down_proj(value * self.act(gate))


def attention(self, x):
    return self.k_proj(x) - self.q_proj(x).relu_() * self.v_proj(x)


@pytest.mark.parametrize("rows", [1, 3, 20])
@pytest.mark.parametrize("forward", [gated, swapped, plain, halves, attention])
def test_one_trip(dev, forward, rows):
    result, trips = counting(dev, build(forward).to(dev), X[:rows])
    assert_close(result, build(forward)(X[:rows]))
    assert trips == 1


def test_a_sequential_is_one_trip_until_it_grows(dev):
    model = nn.Sequential(nn.Linear(16, 8), nn.GELU(), nn.Linear(8, 8), nn.Linear(8, 4), nn.ReLU())
    expected = randomized(model)(X)
    result, trips = counting(dev, model.to(dev), X)
    assert_close(result, expected)
    assert trips == 1
    assert_close(model.append(nn.Tanh())(X), expected.tanh())


def residual(self, x):
    return x + self.down_proj(self.act(self.gate_proj(x)) * self.up_proj(x))


def other_halves(self, x):
    value, gate = self.both(x).chunk(2, dim=-1)
    return self.down_proj(value * self.act(gate))


def in_place(self, x):
    value = self.up_proj(x)
    F.relu(value, inplace=True)
    return self.down_proj(self.act(self.gate_proj(x)) * value)


def two_activations(self, x):
    return self.down_proj(self.act(self.gate_proj(x)) * self.act(self.up_proj(x)))


def branching(self, x):
    hidden = self.up_proj(x)
    return self.down_proj(F.relu(hidden) if SEEN else self.act(hidden))


def recording(self, x):
    hidden = self.up_proj(x)
    SEEN.append(hidden)
    return self.down_proj(self.act(hidden))


def remembering(self, x):
    self.hidden = self.up_proj(x)
    return self.down_proj(self.act(self.hidden))


def crossed(self, x):
    return self.q_proj(x) * self.k_proj(-x) + self.v_proj(-x)


def overwritten(self, x):
    x = x.clone()
    q = self.q_proj(x)
    x.numpy()[0, 0] += 1
    return q * self.k_proj(x)


def reweighted(self, x):
    q = self.q_proj(x)
    self.k_proj.bias.neg_()
    return q * self.k_proj(x)


def twice(self, x):
    return self.q_proj(x) + self.k_proj(x).zero_() + self.k_proj(x)


@pytest.mark.parametrize(
    "forward",
    [
        residual,
        other_halves,
        in_place,
        two_activations,
        branching,
        recording,
        remembering,
        crossed,
        overwritten,
        reweighted,
        twice,
    ],
)
def test_other_uses_are_right(dev, forward):
    SEEN.clear()
    model, twin = build(forward).to(dev), build(forward)
    assert not SEEN and not hasattr(model, "hidden")
    SEEN.append(None)
    with torch.inference_mode():
        for rows in (1, 3, 3, 20):
            assert_close(model(X[:rows]), twin(X[:rows]))
    assert len(SEEN) == (9 if forward is recording else 1)
    assert hasattr(model, "hidden") == hasattr(twin, "hidden")


def test_a_wrong_guess_is_given_up(dev):
    model = build(crossed).to(dev)
    for _ in range(3):
        model(X)
    before = dev.stats()
    model(X)
    after = dev.stats()
    assert after.round_trips - before.round_trips == 2
    assert after.bytes_read - before.bytes_read == 3 * X.nbytes


class Negated(nn.Linear):
    def forward(self, x):
        return -super().forward(x)


def test_a_child_with_its_own_call_is_called(dev):
    class Doubled(nn.Linear):
        def __call__(self, x):
            return 2 * super().__call__(x)

    model = nn.Sequential(Doubled(16, 16), nn.ReLU(), nn.Linear(16, 16))
    expected = model(X)
    assert_close(model.to(dev)(X), expected)


def test_threads_do_not_spoil_each_others_guesses(dev):
    model = build(attention).to(dev)
    with ThreadPoolExecutor(1) as other:
        hook = model.k_proj.register_forward_hook(
            lambda *_: other.submit(model.v_proj, X[:1]).result() is None or None
        )
        for _ in range(3):
            model(X)
    hook.remove()
    assert counting(dev, lambda: model(torch.randn(16)))[1] == 1


@pytest.mark.filterwarnings("ignore:.*fetched for each use")
def test_a_tracer_gets_the_real_ops(dev):
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch.no_grad():
        traced = make_fx(build(gated).to(dev))(X[:2])
        assert_close(traced(X[2:4]), build(gated)(X[2:4]))


CHANGES = {
    "hook": lambda model: model.up_proj.register_forward_hook(lambda _, x, y: -y),
    "pre-hook": lambda model: model.down_proj.register_forward_pre_hook(lambda _, x: (-x[0],)),
    "activation": lambda model: setattr(model, "act", nn.Tanh()),
    "function": lambda model: setattr(model, "function", F.silu),
    "forward": lambda model: setattr(model.act, "forward", torch.sin),
    "bias": lambda model: setattr(model.up_proj, "bias", None),
    "values": lambda model: randomized(model, 1),
    "training": lambda model: model.train(),
    "class": lambda model: setattr(model, "__class__", type(build(residual))),
    "code": lambda model: setattr(type(model), "forward", residual),
    "child's class": lambda model: setattr(model.up_proj, "__class__", Negated),
    "activation's class": lambda model: setattr(model.act, "__class__", nn.Tanh),
    "home": lambda model: model.up_proj.cpu(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("forward", [gated, plain])
@pytest.mark.filterwarnings("ignore:.*fetched for each use")
def test_a_change_after_the_move_is_seen(dev, forward, change):
    results = []
    for model in build(forward).to(dev), build(forward):
        model(X[:2])
        CHANGES[change](model)
        torch.manual_seed(0)
        results.append(model(X[:2]))
    assert_close(*results)


@pytest.mark.parametrize("forward", [gated, attention])
def test_threads_share_a_model(dev, forward):
    model, twin = build(forward).to(dev), build(forward)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(model), X.repeat(10, 1)))
    assert_close(torch.stack(results), twin(X.repeat(10, 1)))
