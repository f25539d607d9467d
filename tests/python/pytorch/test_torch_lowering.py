"""What PyTorch's samples, which check_opinfo.py runs, leave out."""

import math

import pytest
import torch
from torch.nn import functional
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
def test_a_write_in_place_keeps_the_shape_and_kind_of_its_tensor(dev):
    with pytest.raises(RuntimeError, match="can't be cast"):
        traced(dev, lambda x: x.addcmul_(x.float(), x.float()), torch.arange(4))
    with pytest.raises(RuntimeError, match="shape"):
        traced(dev, lambda x: x.clamp_(x[None] - 1, x + 1), random(4))
