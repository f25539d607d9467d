"""A quick pass over the rules, and what PyTorch's samples in check_opinfo.py leave out."""

import math

import pytest
import torch
from torch.nn import functional
from torch.nn.utils import rnn
from tracing import traced

import devclient
from devclient.torch._lower import convolution

torch.set_num_threads(1)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_same(dev, function, *args, **tolerances):
    result, lowered, host_ops = traced(dev, function, *args)
    assert lowered and not host_ops
    exact = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(result, function(*args), **exact | tolerances)


# Of x[2, 4, 5, 6], and of indices i[2, 4, 5, 6] that are below 4.
USES = {
    "elements": lambda x, i: (x.abs().rsqrt(), x**3, 2**x, x.add(i, alpha=2), x.fmax(x.log())),
    "integers": lambda x, i: ((i - 2) // 3, (i - 2) % 3, i << 3, ~i ^ 5, (i > 1) & (x < 0), i / 2),
    "activations": lambda x, i: (functional.gelu(x), functional.mish(x), functional.elu(x)),
    "sums": lambda x, i: (x.sum((0, 2)), x.mean(), i.cumsum(1), x.var(1), x.norm(dim=-1)),
    "extremes": lambda x, i: (*x.max(1), i.argmin(), *x.topk(2, 1), *i.sort(stable=True), i.all(2)),
    "histogram": lambda x, i: x.histc(7, -1, 1),
    "gathers": lambda x, i: (x.gather(1, i[:1]), x[:, i[0, 0], :, i[1, 1]], x[..., i[0, 0, 0]]),
    "scatters": lambda x, i: (x.scatter_add(2, i[:, :3], x), x.masked_scatter(i > 1, -x)),
    "layout": lambda x, i: (x.flip(1, 3), x.roll(2, -1), x.repeat(2, 1, 1, 3), x.tril(-1)),
    "pads": lambda x, i: (functional.pad(x, (2, -1, 0, 3)), functional.pad(x, (1,) * 4, "reflect")),
    "norms": lambda x, i: (
        x.log_softmax(1),
        functional.layer_norm(x, (5, 6), x[0, 0], x[0, 1]),
        functional.group_norm(x, 2, x[0, :, 0, 0], x[1, :, 0, 0]),
        functional.batch_norm(x, x[0, :, 0, 0], x[1, :, 0, 0].exp(), x[0, :, 1, 1], x[1, :, 1, 1]),
    ),
    "convolutions": lambda x, i: (
        functional.conv2d(x, x.view(4, 1, 10, 6)[..., :2, :3], dilation=2, groups=4),
        functional.conv_transpose2d(x, x.view(4, 2, 5, 6), None, 2, 1, 1, groups=2),
    ),
    "pools": lambda x, i: (
        functional.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        functional.adaptive_avg_pool2d(x, 3),
        functional.interpolate(x, (7, 9), mode="bilinear"),
    ),
    "dropout": lambda x, i: functional.dropout(x + 1, training=False, inplace=True),
    "loss": lambda x, i: functional.cross_entropy(x, i[:, 0], ignore_index=2),
}


@pytest.mark.parametrize("use", USES)
def test_ops_give_what_they_do_on_the_cpu(dev, use):
    x = random(2, 4, 5, 6)
    assert_same(dev, USES[use], x, (x * 100).long() % 4, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_scalar_is_rounded_where_pytorch_rounds_it(dev, dtype):
    def arithmetic(x, s=1.2345678):
        quotients = x / s, x // s, x.div(s, rounding_mode="trunc"), x % s
        return x + s, x - s, s - x, x * s, *quotients, x == s, x.clamp(max=s), x.where(x > 9, s)

    assert_same(
        dev, arithmetic, torch.cat([torch.arange(4000) / 37, torch.tensor([1.2345678])]).to(dtype)
    )


def test_a_scalar_that_an_integer_cannot_hold_wraps_or_is_refused(dev):
    x = torch.tensor([0, 44, 255], dtype=torch.uint8)
    assert_same(dev, lambda x: (x + 300, x * -1, x == 300, x.long() + 2**62 + 1), x)
    with pytest.raises(RuntimeError, match="overflow"):
        traced(dev, lambda x: x.masked_fill(x > 0, 300), x)


def test_dividing_integers_by_zero_is_an_error(dev):
    for divisor in (0, torch.tensor([1, 0])):
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            traced(dev, torch.floor_divide, torch.tensor([4, 5]), divisor)


@pytest.mark.parametrize("name", ["log1p", "expm1", "sinh", "cosh", "tan", "log2", "log10", "exp2"])
def test_a_formula_keeps_its_relative_error_from_the_least_numbers_to_the_greatest(dev, name):
    x = torch.cat([torch.logspace(-36, 38, 999), torch.tensor([0, 1, 88, 89, math.inf, math.nan])])
    x, function = torch.cat([x, -x]), getattr(torch, name)
    result, _, host_ops = traced(dev, function, x)
    expected = function(x.double()).float()
    torch.testing.assert_close(result, expected, rtol=1e-6, atol=1e-37, equal_nan=True)
    assert not host_ops


def test_the_logarithm_of_a_power_of_two_is_whole(dev):
    assert_same(dev, torch.log2, 2.0 ** torch.arange(-120, 120))


def _assign(x, rows, columns):
    x[rows, columns] = 7.0
    return x


def test_negative_subscripts_count_from_the_end(dev):
    x, rows, columns = random(3, 4), torch.tensor([-3, 2, -1]), torch.tensor([3, -4, -1])
    assert_same(dev, lambda x, i, j: (x[i], x[:, j], x[i, j]), x, rows, columns)
    assert_same(dev, lambda x, i, j: _assign(x + 0, i, j), x, rows, columns)


@pytest.mark.parametrize("bad", [4, -5])
@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[:, i],
        lambda x, i: x[i * 0 + 1, i],  # a place that is within the tensor, but in another row
        lambda x, i: _assign(x, i * 0 + 1, i),
        lambda x, i: x.index_select(1, i),
        lambda x, i: x.scatter(1, i[None], 1.0),
        lambda x, i: functional.one_hot(i, 4),
        lambda x, i: functional.cross_entropy(x[:2], i),
    ],
)
def test_an_index_out_of_range_is_an_error(dev, use, bad):
    with pytest.raises(devclient.InvalidError, match="index"):
        traced(dev, use, random(3, 4), torch.tensor([0, bad]))


def test_a_mask_is_assigned_to_on_the_device(dev):
    def assign(x, row):
        x = x + 0
        x[x < 0] = 2.0
        x[x[:, 0] > 1] = row
        return x

    assert_same(dev, assign, random(6, 4), random(4))


def test_an_eps_of_zero_is_not_the_devices_default(dev):
    x = random(2, 8) * 1e-4
    result, _, host_ops = traced(dev, functional.layer_norm, x, (8,), eps=0)
    assert torch.equal(result, functional.layer_norm(x, (8,), eps=0)) and host_ops


@pytest.mark.parametrize("most", [3000, 200])
def test_a_large_convolution_is_unfolded_in_parts(dev, monkeypatch, most):
    def convolve(x, weight, bias):
        return functional.conv2d(x, weight, bias, stride=(2, 1), padding=1, groups=2)

    monkeypatch.setattr(convolution, "_MOST_UNFOLDED", most)
    x = random(3 + most // 1000, 4, 9, 8)  # a new shape, for which no program is kept
    assert_same(dev, convolve, x, random(6, 2, 3, 3), random(6), atol=1e-5)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_an_odd_write_in_place_does_as_in_pytorch(dev):
    with pytest.raises(RuntimeError, match="can't be cast"):
        traced(dev, lambda x: x.addcmul_(x.float(), x.float()), torch.arange(4))
    with pytest.raises(RuntimeError, match="shape"):
        traced(dev, lambda x: x.clamp_(x[None] - 1, x + 1), random(4))
    overlapping = torch.arange(5.0).as_strided((3, 3), (1, 1))
    assert torch.equal(traced(dev, torch.abs_, overlapping).result, overlapping)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_ops_that_read_the_memory_of_their_tensors_still_run(dev, kind):
    def run(x, lengths):
        packed = rnn.pack_padded_sequence(x * 2, lengths + 1)
        return rnn.pad_packed_sequence(layer(packed)[0]), layer(x)[0], x.tensor_split(lengths)

    torch.manual_seed(0)
    layer, args = kind(4, 3), (random(5, 2, 4), torch.tensor([4, 2]))
    torch.testing.assert_close(traced(dev, run, *args).result, run(*args))
