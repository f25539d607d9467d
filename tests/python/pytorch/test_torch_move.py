"""model.to(dev), and a moved model's life as an nn.Module."""

import copy
import functools
import gc
import io
import signal
import weakref

import pytest
import torch
from harness import eventually
from torch import nn
from torch_helpers import assert_close, randomized, remote_names

import devclient
import devclient.torch

X = torch.randn(3, 32, generator=torch.Generator().manual_seed(0))
IDS = torch.tensor([1, 2, 3])


def network(seed=0):
    inner = nn.Sequential(nn.Linear(64, 32, bias=False), nn.Tanh())
    layers = nn.Linear(32, 64), nn.LayerNorm(64), inner, nn.Linear(32, 8)
    return randomized(nn.Sequential(*layers), seed)


def tied(seed=0):
    model = nn.Sequential(
        nn.Embedding(8, 32), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 32), nn.Linear(32, 8)
    )
    model[3].weight, model[4].weight = model[1].weight, model[0].weight
    return randomized(model, seed)


def test_to_moves_in_place_and_frees_the_host(dev):
    model = network()
    expected, keys = model(X).detach(), list(dict(model.named_parameters()))
    storage = weakref.ref(model[0].weight.untyped_storage())
    assert model.to(dev) is model
    assert storage() is None
    assert remote_names(model) == ["0", "1", "2.0", "3"] and type(model[0]) is nn.Linear
    assert list(dict(model.named_parameters())) == keys
    assert (model[0].weight.shape, model[0].weight.dtype) == ((64, 32), torch.float32)
    assert_close(model(X), expected)


@pytest.mark.parametrize("shape", [(32,), (0, 32), (1, 1, 32), (2, 5, 32), (40, 32)])
def test_inputs_of_any_shape_and_layout(either, shape):
    model = network()
    x = torch.randn(*reversed(shape)).permute(*reversed(range(len(shape))))
    expected = model(x)
    with torch.inference_mode():
        assert_close(model.to(either)(x), expected)
        assert_close(model[0](input=x), network()[0](x))


@pytest.mark.filterwarnings("ignore:.*fetched for each use")
@pytest.mark.parametrize("x", [torch.ones(3, 31), torch.ones(3, 32, dtype=torch.float64)])
def test_a_wrong_input_gets_pytorchs_error(dev, x):
    with pytest.raises(RuntimeError) as expected:
        network()(x)
    with pytest.raises(RuntimeError) as caught:
        network().to(dev)(x)
    assert str(caught.value) == str(expected.value)


def test_nested_moves_keep_their_own_types(dev, daemon):
    model = network()
    devclient.torch.to(model[2], dev, weight_dtype="mxfp4")
    assert remote_names(model) == ["2.0"]
    expected = model(X)
    assert_close(model.to(device=dev)(X), expected)
    assert "mxfp4" in repr(model[2][0].weight) and "f32" in repr(model[0].weight)
    with devclient.connect(daemon.endpoint, "cpu:1") as other:
        model.to(other)
        dev.close()
        assert_close(model(X), expected)
        model[0].cpu()
        assert remote_names(model) == ["1", "2.0", "3"]
        assert_close(model(X), expected)


@pytest.mark.parametrize("weight_dtype", ["mxfp4", "mxfp8", "qint8"])
def test_quantised_weights_are_what_state_dict_gives(dev, weight_dtype):
    model, twin = devclient.torch.to(network(), dev, weight_dtype=weight_dtype), network()
    assert not torch.equal(model.state_dict()["0.weight"], twin[0].weight)
    twin.load_state_dict(model.state_dict())
    assert_close(model(X), twin(X))
    model.load_state_dict(network(1).state_dict())
    assert_close(model(X), devclient.torch.to(network(1), dev, weight_dtype=weight_dtype)(X))


def test_other_arguments_are_pytorchs(dev):
    assert network().to(torch.float64)[0].weight.dtype == torch.float64
    assert network().to("meta")[0].weight.is_meta
    model = network().to(dev)
    for wrong, error in [("nowhere", RuntimeError), (torch.int8, TypeError), (object(), TypeError)]:
        with pytest.raises(error):
            model.to(wrong)
    with pytest.raises((RuntimeError, AssertionError, ImportError)):
        model.to("cuda:99")
    assert len(remote_names(model.float().to(torch.float32).requires_grad_(False))) == 4
    assert not model.to("cpu")[0].weight.requires_grad


class Encoder(nn.Sequential):
    """It treats its device as sentence-transformers' models do."""

    @property
    def device(self):
        return next(self.parameters()).device

    def to(self, *args, **kwargs):
        return super().to(*args, **kwargs)

    def encode(self, device=None):
        return self.to(device or self.device)

    def predict(self, device=None):
        return self.to(device or str(self.device))

    def forward(self, x):
        return self[0].to(x.device)(x)


STAYING = {
    "its device": lambda model: model.encode(),
    "its device as text": lambda model: model.predict(),
    "with a type": lambda model: model.to(device=model.device, dtype=torch.float16),
    "a type": lambda model: model.to(torch.float16),
    "its weight": lambda model: model.to(model[0][0].weight.T),
    "an input's device, in a call": lambda model: model(X),
}
LEAVING = {
    "text": lambda model: model.to("cpu"),
    "computed text": lambda model: model.to("CPU".lower()),
    "text that is handed on": lambda model: model.predict("cpu"),
    "device": lambda model: model.encode(torch.device("cpu")),
    "tensor": lambda model: model.to(X),
    "cpu()": lambda model: model.cpu(),
}


@pytest.mark.parametrize("way", STAYING | LEAVING)
def test_only_an_explicit_cpu_undoes_a_move(dev, way):
    model = Encoder(network()).to(dev)
    assert model.device == torch.device("cpu")
    (STAYING | LEAVING)[way](model)
    assert len(remote_names(model)) == (4 if way in STAYING else 0)
    assert model[0][0].weight.dtype == (torch.float16 if "type" in way else torch.float32)


def test_parameters_of_any_shape_move(dev):
    shapes = [(), (0,), (0, 4), (1, 1, 5), (2, 3, 2, 2, 2)]
    model = randomized(nn.ParameterList(torch.empty(shape) for shape in shapes))
    expected = copy.deepcopy(model).state_dict()
    devclient.torch.to(model, dev, weight_dtype="qint4")
    assert devclient.torch.report(model).host_bytes == 0
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_a_weight_takes_data_of_another_shape_or_type(dev):
    model, rows = tied().to(dev), torch.cat([X] * 4)
    before, twin = model[0].weight.data, tied()
    for each in model, twin:
        each[4].bias = None
        each[0].weight.data = rows.clone()
    assert_close(model(IDS + 8), twin(IDS + 8))
    assert_close(before.cpu(), tied()[0].weight.data)
    model[1].bias.data = X[0].half()
    assert model[1].bias.dtype == model.state_dict()["1.bias"].dtype == torch.float16
    with pytest.raises(devclient.UnsupportedError, match=r"cannot become torch\.float64"):
        model[1].bias.data = X[0].double()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_new_float_type_stays_on_the_device(dev, dtype):
    expected = tied().to(dtype)
    for model in tied().to(dev).to(dtype), tied().to(dev, dtype), tied().to(dtype).to(dev):
        assert remote_names(model) == ["0", "1", "3", "4"] and model[4].weight is model[0].weight
        torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
        torch.testing.assert_close(model(IDS), expected(IDS), rtol=0.05, atol=0.05)
    assert not remote_names(model.double()) and model(IDS).dtype == torch.float64


def test_autocast(dev):
    model = network().to(dev)
    with torch.autocast("cpu"):
        torch.testing.assert_close(model(X), network()(X), rtol=0.05, atol=0.05)


@pytest.mark.parametrize("rows", [1, 20])
def test_autocast_computes_in_its_own_type(dev, rows):
    class Projections(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k = nn.Linear(32, 32), nn.Linear(32, 32)

        def forward(self, x):
            return self.q(x) + self.k(x)

    def mlp():
        return nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32))

    # The first overflows in the layer's type alone. In the second, bf16 rounds the weights to 1.
    cases = [
        (torch.float16, 1.0, torch.full((rows, 32), 4096.0)),
        (torch.float32, 1 + 2**-9, torch.tensor([1.0, -1.0]).repeat(rows, 16)),
    ]
    for build in lambda: nn.Linear(32, 32), mlp, Projections:
        for dtype, weight, x in cases:
            model = build().to(dtype).requires_grad_(False)
            for parameter in model.parameters():
                parameter.fill_(parameter.dim() - 1)
                parameter[..., ::2] *= weight
            with torch.autocast("cpu", torch.bfloat16):
                expected = model(x)
                torch.testing.assert_close(model.to(dev)(x), expected, rtol=0, atol=0)
            assert model(x.to(dtype)).dtype == dtype


LAZY = {
    "negated": lambda x: torch._neg_view(-x),
    "imaginary part": lambda x: torch.complex(x, x).conj().imag,
    "zero tensor": lambda x: torch._efficientzerotensor(x.shape),
}


@pytest.mark.parametrize("lazy", LAZY.values(), ids=LAZY)
@pytest.mark.filterwarnings("ignore:these ops run on the host")
def test_lazy_flags_count(dev, lazy):
    for x in X, X[:1, :1]:  # the imaginary part of one element is contiguous
        values = lazy(x).clone()
        assert torch.equal(torch.from_dlpack(dev.tensor(lazy(x))), values)
        assert dev.load({"x": lazy(x)}).state_dict()["x"].tolist() == values.tolist()
        layer = nn.Linear(*x.T.shape).requires_grad_(False)
        bias, weight = layer.bias.clone(), layer.weight.clone()
        assert_close(layer.to(dev)(lazy(x)), values @ weight.T + bias)
        layer.load_state_dict({"weight": lazy(x)}, strict=False)
        assert_close(layer(x), x @ values.T + bias)
        layer.weight.data = lazy(2 * x)
        assert_close(layer(x), x @ (2 * values).T + bias)
        layer.cpu().weight = nn.Parameter(lazy(x), False)
        assert_close(layer.to(dev)(x), x @ values.T + bias)


def test_a_conjugate_is_stored_as_its_values(dev):
    values = torch.complex(X, X).conj()
    assert dev.load({"z": values}).state_dict()["z"].tolist() == values.resolve_conj().tolist()


def test_a_tensor_with_no_memory_is_refused(dev):
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(3)
    with pytest.raises(devclient.InvalidError, match="FakeTensor"):
        dev.tensor(fake)


def test_a_layer_that_was_wrapped_after_the_move_comes_home(dev):
    model = network().to(dev)
    for layer in model[0], model[2][0], model[3]:
        layer.forward = functools.partial(layer.forward)
    model.to("cpu")
    dev.close()
    assert_close(model(X), network()(X))


def test_state_dict_and_coming_home(dev):
    model, expected = network().to(dev), network().state_dict()
    state = model.state_dict()
    assert list(state) == list(expected) and {type(v) for v in state.values()} == {torch.Tensor}
    torch.testing.assert_close(state, expected, rtol=0, atol=0)
    model.to("cpu")
    dev.close()
    assert all(vars(m).keys() == vars(t).keys() for m, t in zip(model, network(), strict=True))
    assert {type(parameter) for parameter in model.parameters()} == {nn.Parameter}
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)
    model(X).sum().backward()
    assert model[0].weight.grad.any()


def test_load_state_dict(dev):
    model = network().to(dev)
    model(X)
    model.load_state_dict(network(1).state_dict())
    assert len(remote_names(model)) == 4
    assert_close(model(X), network(1)(X))
    model.load_state_dict(network(2).state_dict(), assign=True)
    assert_close(model(X), network(2)(X))


def test_load_state_dict_has_pytorchs_errors(dev):
    state = network().state_dict() | {"0.weight": torch.ones(2), "0.extra": X, "3.bias": "text"}
    del state["2.0.weight"]
    with pytest.raises(RuntimeError) as expected:
        network().load_state_dict(state)
    with pytest.raises(RuntimeError) as caught:
        network().to(dev).load_state_dict(state)
    assert str(caught.value) == str(expected.value)
    assert network().to(dev).load_state_dict({"x": X}, False) == network().load_state_dict(
        {"x": X}, False
    )


def test_ties_hold(dev):
    def is_tied(model):
        return model[4].weight is model[0].weight and model[3].weight is model[1].weight

    model = tied().to(dev)
    assert is_tied(model)
    state = model.state_dict()
    assert state["1.weight"].data_ptr() == state["3.weight"].data_ptr()
    model.load_state_dict(tied(1).state_dict())
    assert_close(model(IDS), tied(1)(IDS))
    twin = tied(1)
    for each in model, twin:
        each[0].weight.data.neg_()
    assert_close(model(IDS), twin(IDS))
    assert is_tied(model.to("cpu"))


def test_a_memory_format_goes_with_a_session(dev):
    model = nn.Sequential(nn.Conv2d(3, 4, 2), nn.Linear(4, 4))
    model.register_buffer("table", torch.ones(2, 3, 2, 2))
    model.to(dev, memory_format=torch.channels_last)
    assert model.table.is_contiguous(memory_format=torch.channels_last)
    assert remote_names(model) == ["0", "1"] and model[0].weight.shape == (4, 3, 2, 2)
    with pytest.raises(TypeError, match="floating point or complex"):
        network().to(dev, torch.int8)


def test_a_tie_holds_across_the_edge_of_a_move(dev):
    model = tied()
    model[4].to(dev)
    model[1].to(dev)
    model.to(dev)
    model.load_state_dict(
        {key: v for key, v in tied(1).state_dict().items() if key not in ("4.weight", "3.weight")},
        False,
    )
    assert_close(model(IDS), tied(1)(IDS))
    model.cpu()
    assert model[4].weight is model[0].weight and model[3].weight is model[1].weight


def test_a_new_type_spares_what_a_quantised_weight_is_tied_to(dev):
    model = tied()
    devclient.torch.to(model[4], dev, weight_dtype="qint4")
    assert torch.equal(model.half()[0].weight, tied().half()[0].weight)
    assert remote_names(model) == ["4"] and model[4].weight.weight.quantized == "qint4"


@pytest.mark.filterwarnings("ignore:.*fetched for each use")
@pytest.mark.parametrize("kind", ["weight_norm", "orthogonal"])
@pytest.mark.filterwarnings("ignore:these ops run on the host")
def test_parametrising_a_moved_layer(dev, kind):
    layer, twin = (randomized(nn.Linear(32, 32)) for _ in range(2))
    for each in layer.to(dev), twin:
        getattr(nn.utils.parametrizations, kind)(each)
    with torch.no_grad():
        assert_close(layer(X), twin(X))
        assert_close(layer.to(dev).half().state_dict(), twin.half().state_dict())


def test_a_failed_move_changes_nothing(small_daemon, dev):
    def check(model, error, message, session, **options):
        before, names = list(model.parameters()), remote_names(model)
        with pytest.raises(error, match=message):
            devclient.torch.to(model, session, **options)
        assert all(a is b for a, b in zip(model.parameters(), before, strict=True))
        assert remote_names(model) == names and before[0].dtype == torch.float32

    model = nn.Sequential(network(), nn.Linear(8, 1 << 19))
    with devclient.connect(small_daemon.endpoint) as small:
        check(model, devclient.ResourceError, "MiB", small, dtype=torch.float16)
        check(model.to(dev), devclient.ResourceError, "MiB", small)
    check(model, devclient.DisconnectedError, "closed", small)
    check(model, devclient.InvalidError, "one of qint8", dev, weight_dtype="fp4")
    assert_close(model[0](X), network()(X))
    check(network().append(nn.Linear(8, 8).double()), ValueError, "4.weight is torch.float64", dev)
    check(network().to("meta"), ValueError, "attach", dev)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_a_gradient_is_an_error(dev):
    model = network().to(dev)
    with pytest.raises(devclient.torch.GradientError, match="for inference"):
        model(X).sum().backward()
    model.requires_grad_(False)
    assert not model(X).requires_grad
    x = X.clone().requires_grad_()
    with pytest.raises(devclient.torch.GradientError):
        torch.autograd.grad((model(x).sum() + x.sum()), x)
    with pytest.raises(devclient.torch.GradientError):
        torch.func.grad(lambda x: model(x).sum())(X)
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), torch.no_grad(), pytest.raises(devclient.torch.GradientError):
        model(forward_ad.make_dual(X, X))


def test_a_head_on_the_host_can_learn(dev):
    body, head = network().to(dev).requires_grad_(False), nn.Linear(8, 1)
    head(body(X)).sum().backward()
    assert head.weight.grad.any()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_weights_used_outside_their_layer(dev, mode):
    model, twin = network().to(dev), network()
    with mode():
        for layer in model[0], twin[0]:
            layer.weight.data.mul_(2)
            layer.weight.T[3:5].zero_()
            layer.weight.chunk(2)[1].add_(layer.bias[:32])
            layer.bias.data = torch.ones(64)
            nn.init.constant_(layer.weight[0], 3)
        assert_close(model(X), twin(X))
        with pytest.warns(UserWarning, match="0.weight is on a device"):
            assert_close(X @ model[0].weight.T, X @ twin[0].weight.T)
        assert model[0].bias.tolist() == [1] * 64
        for layer in model[0], twin[0]:
            layer.bias.data.numpy()[0] = 2
        assert_close(model(X), twin(X))
    for each in model, twin:
        each[3].weight = nn.Parameter(torch.ones(8, 32))
    assert_close(model(X), twin(X))


def test_copies_are_on_the_host(dev):
    model, file = tied().to(dev).requires_grad_(False), io.BytesIO()
    torch.save(model, file)
    assert b"devclient" not in file.getvalue()
    file.seek(0)
    for twin in copy.deepcopy(model), torch.load(file, weights_only=False):
        assert not remote_names(twin) and twin[3].weight is twin[1].weight
        assert not any(parameter.requires_grad for parameter in twin.parameters())
        assert_close(twin(IDS), tied()(IDS))
        assert len(remote_names(twin.to(dev))) == 4


@pytest.mark.parametrize("leave", ["drop", "cpu"])
def test_the_device_is_freed_without_the_cycle_collector(dev, memory_used, leave):
    network().to(dev)(X)  # what PyTorch imports in a process's first call keeps that call's frames
    model = nn.Sequential(nn.Linear(32, 1 << 16), nn.ReLU(), nn.Linear(1 << 16, 32)).to(dev)
    model(X)
    eventually(lambda: memory_used() > 16 << 20)
    gc.disable()
    try:
        model = None if leave == "drop" else model.cpu()
        eventually(lambda: memory_used() < 8 << 20)
    finally:
        gc.enable()


def test_a_layer_that_comes_home_frees_its_own_memory(dev, memory_used):
    model = nn.Sequential(nn.Linear(32, 1 << 17), nn.Linear(8, 8)).to(dev)
    eventually(lambda: memory_used() > 16 << 20)
    model[0].cpu()
    eventually(lambda: memory_used() < 8 << 20)
    assert remote_names(model) == ["1"]


def test_a_layer_works_after_ctrl_c_and_a_cancel(dev, stalled):
    model = network()[0].to(dev)
    expected = model(X)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with stalled(dev):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            model(-X)
        signal.signal(signal.SIGALRM, earlier)
        dev.set_timeout(0.01)
        pytest.raises(devclient.TimedOutError, dev.cancel)
    dev.set_timeout(None)
    assert_close(model(X), expected)


def test_dlpack_with_torch(dev):
    for dtype in torch.float32, torch.bfloat16, torch.bool:
        values = X.relu().to(dtype).T
        assert torch.equal(torch.from_dlpack(dev.tensor(values)), values)
