"""The norms, softmax and rope, against torch.nn.functional and transformers' own code."""

import math

import pytest
import torch
from torch.nn import functional
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.gpt_neox import modeling_gpt_neox as gpt_neox
from transformers.models.gptj import modeling_gptj as gptj
from transformers.models.llama import modeling_llama as llama

import devclient

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
NORMS = ["rms_norm", "layer_norm"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_rounded(ours, exact, noise=4e-6):
    """It is `exact` rounded once to its type, but for the noise of fp32."""
    found = torch.from_dlpack(ours)
    rtol = torch.finfo(found.dtype).eps / 2 + noise
    torch.testing.assert_close(
        found.double(), exact.double(), rtol=rtol, atol=noise, equal_nan=True
    )


def exact_norm(name, x, weight=None, bias=None, eps=1e-5):
    y = getattr(functional, name)(x.double(), x.shape[-1:], eps=eps)
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


@pytest.mark.parametrize("shape", [(1,), (3, 7), (2, 40, 576), (2, 10001)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NORMS)
def test_norm(dev, name, dtype, shape):
    x, (weight, bias) = torch.randn(shape, dtype=dtype), torch.randn(2, shape[-1], dtype=dtype)
    norm = getattr(devclient, name)
    assert_rounded(norm(dev.tensor(x)), exact_norm(name, x))
    ours = norm(dev.tensor(x), "f32", weight=dev.tensor(weight), bias=dev.tensor(bias), eps=0.5)
    assert_rounded(ours, exact_norm(name, x, weight, bias, eps=0.5))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NORMS)
def test_norm_adds_a_residual_in_place(dev, name, dtype):
    (x, residual), weight = torch.randn(2, 70, 577, dtype=dtype), torch.randn(577)
    exact, norm = exact_norm(name, x + residual, weight), getattr(devclient, name)
    out, total = dev.tensor(x), dev.tensor(residual)
    made = norm(out, weight=dev.tensor(weight), residual=total)
    norm(out, weight=dev.tensor(weight), residual=total, sum=total, out=out)
    for normed, summed in made, (out, total):
        assert_rounded(normed, exact)
        assert torch.equal(torch.from_dlpack(summed), x + residual)


def test_gemma_norm(dev):
    x, module = torch.randn(5, 256, dtype=torch.bfloat16), GemmaRMSNorm(256, eps=1e-6)
    weight = module.requires_grad_(False).bfloat16().weight.normal_(std=0.1).data
    ours = devclient.rms_norm(dev.tensor(x), weight=dev.tensor(weight), eps=1e-6, weight_offset=1)
    assert_rounded(ours, module(x.float()))


@pytest.mark.parametrize("tokens", [1, 90])
def test_norm_of_each_head_of_a_merged_projection(dev, tokens):
    qkv, weight = torch.randn(tokens, 8, 128).bfloat16(), torch.randn(128).bfloat16()
    merged = dev.tensor(qkv)
    devclient.rms_norm(merged[:, 4:6], weight=dev.tensor(weight), out=merged[:, 4:6])
    exact = qkv.double()
    exact[:, 4:6] = exact_norm("rms_norm", qkv[:, 4:6], weight)
    assert_rounded(merged, exact)


@pytest.mark.parametrize("mean", [1e3, 1e6, 1e7])
def test_layer_norm_with_a_large_mean(dev, mean):
    x = torch.randn(4, 5000) + mean
    x[0] = mean + 0.37
    assert_rounded(devclient.layer_norm(dev.tensor(x)), exact_norm("layer_norm", x))


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("name", NORMS)
def test_norm_whose_squares_overflow(dev, name, dtype):
    x = (torch.rand(4, 5000) * torch.tensor([[1e19], [1], [1e30], [3e38]])).to(dtype)
    assert_rounded(getattr(devclient, name)(dev.tensor(x)), exact_norm(name, x))


@pytest.mark.parametrize("name", NORMS)
def test_norm_of_non_finite_rows(dev, name):
    x = torch.randn(3, 40)
    x[0, 5], x[2, 39] = math.inf, math.nan
    assert_rounded(getattr(devclient, name)(dev.tensor(x)), exact_norm(name, x))


@pytest.mark.parametrize("shape", [(1,), (50, 2), (2, 20, 1000), (250_000,)])
@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax(dev, dtype, shape):
    x = 4 * torch.randn(shape, dtype=dtype)
    shares = torch.from_dlpack(devclient.softmax(dev.tensor(x), "f32"))
    torch.testing.assert_close(shares.double(), x.double().softmax(-1), rtol=1e-5, atol=0)
    logs = dev.tensor(x)
    assert_rounded(devclient.softmax(logs, log=True, out=logs), x.double().log_softmax(-1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_softmax_of_masked_rows(dev, dtype):
    x = torch.randn(5, 45, dtype=dtype)
    x[0], x[1, 1:], x[2, ::2], x[3, 44], x[4, 0] = *[-math.inf] * 3, math.inf, math.nan
    shares = devclient.softmax(dev.tensor(x))
    assert_rounded(shares, x.double().softmax(-1))
    assert torch.equal(torch.from_dlpack(shares) == 0, x.softmax(-1) == 0)
    assert_rounded(devclient.softmax(dev.tensor(x), log=True), x.double().log_softmax(-1))


def tables(positions, pairs):
    angles = torch.arange(positions)[:, None] * 10000 ** -(torch.arange(pairs) / pairs)
    return angles.cos(), angles.sin()


def by_halves(model, x, cos, sin):
    """transformers repeats its tables for the second half, and has the heads before the tokens."""
    q, cos, sin = x.double().transpose(1, 2), cos.repeat(1, 1, 2), sin.repeat(1, 1, 2)
    return model.apply_rotary_pos_emb(q, q, cos, sin)[0].transpose(1, 2)


def by_neighbours(x, cos, sin):
    turned, rest = x.double().tensor_split([2 * cos.shape[-1]], -1)
    return torch.cat([gptj.apply_rotary_pos_emb(turned, sin, cos), rest], -1)


ROPES = {
    "llama": (128, 64, "halves", lambda *args: by_halves(llama, *args)),
    "gpt_neox": (96, 12, "halves", lambda *args: by_halves(gpt_neox, *args)),
    "gptj": (256, 32, "interleaved", by_neighbours),
}


@pytest.mark.parametrize("given", [(2, 9), (1, 9), (9,), (2, 1)])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("model", ROPES)
def test_rope(dev, model, dtype, given):
    size, pairs, pairing, theirs = ROPES[model]
    x, positions = torch.randn(2, 9, 3, size, dtype=dtype), torch.randint(50, given)
    cos, sin = (table.to(dtype) for table in tables(50, pairs))
    exact = theirs(x, cos[positions.expand(2, 9)], sin[positions.expand(2, 9)])
    looked_up = map(dev.tensor, (x, cos, sin))
    assert_rounded(devclient.rope(*looked_up, positions=positions, pairing=pairing), exact)
    broadcast = map(dev.tensor, (x, cos[positions], sin[positions]))
    assert_rounded(devclient.rope(*broadcast, pairing=pairing), exact)


@pytest.mark.parametrize("tokens", [1, 100])
def test_rope_of_q_and_k_in_a_merged_projection(dev, tokens):
    qkv, (cos, sin) = torch.randn(1, tokens, 15, 64).bfloat16(), tables(128, 32)
    merged, positions = dev.tensor(qkv), torch.arange(7, 7 + tokens)
    qk = merged[:, :, :12]
    devclient.rope(qk, dev.tensor(cos), dev.tensor(sin), positions=positions, out=qk)
    exact = qkv.double()
    exact[:, :, :12] = by_halves(llama, qkv[:, :, :12], cos[positions], sin[positions])
    assert_rounded(merged, exact)


@pytest.mark.parametrize(("position", "remedy"), [(16, "give longer tables"), (-1, "from 0")])
def test_rope_refuses_a_position_outside_its_tables(dev, position, remedy):
    x, cos, sin = map(dev.tensor, (torch.ones(2, 1, 8), *tables(16, 4)))
    message = f"position 1 is {position}, but cos and sin have 16 rows: .*{remedy}"
    with pytest.raises(devclient.Error, match=message):
        devclient.rope(x, cos, sin, positions=[15, position]).numpy()


BAD_CALLS = [
    ("rms_norm", {"x": ()}, r"in is f32\[\], which has no dimension -1"),
    ("rms_norm", {"x": (2, 8), "weight": (4,)}, r"weight is f32\[4\], but must be f32\[8\]"),
    ("layer_norm", {"x": (2, 8), "bias": (1, 8)}, r"bias is f32\[1, 8\], but must be f32\[8\]"),
    ("rms_norm", {"x": (2, 8), "residual": (8,)}, r"residual is f32\[8\], but must be f32\[2, 8\]"),
    ("rms_norm", {"x": (2, 8), "sum": (2, 8)}, "there is no residual"),
    ("rms_norm", {"x": (2, 8), "weight_offset": 1}, "weight_offset is 1, but there is no weight"),
    ("layer_norm", {"x": (2, 8), "eps": -1}, "eps is -1, but must be from"),
    ("layer_norm", {"x": (2, 8), "eps": math.nan}, "eps is nan, but must be from"),
    ("softmax", {"x": (2, 8), "out": (8, 2)}, r"out is f32\[8, 2\], but must be f32\[2, 8\]"),
    ("rope", {"x": (2, 8), "cos": (2, 4), "sin": (2, 4)}, "must be .* tokens, heads, size"),
    ("rope", {"x": (2, 1, 8), "cos": (2, 8), "sin": (2, 8)}, "turns 16 .* a head has 8"),
    ("rope", {"x": (2, 1, 8), "cos": (2, 4), "sin": (2, 2)}, r"sin is .* must be f32\[2, 4\]"),
    ("rope", {"x": (2, 1, 8), "cos": (3, 4), "sin": (3, 4)}, r"must broadcast to f32\[2, 4\]"),
    ("rope", {"x": (2, 1, 8), "cos": (4,), "sin": (4,), "positions": [0]}, "must have rank 2"),
    (
        "rope",
        {"x": (2, 1, 8), "cos": (9, 4), "sin": (9, 4), "positions": [0, 1, 2]},
        r"positions is int\d+\[3\], but must broadcast to int\d+\[2\]",
    ),
]


@pytest.mark.parametrize(("name", "given", "message"), BAD_CALLS)
def test_bad_calls(dev, name, given, message):
    """A tuple stands for a tensor of that shape."""
    arguments = {
        key: dev.tensor(torch.ones(value)) if isinstance(value, tuple) else value
        for key, value in given.items()
    }
    with pytest.raises(devclient.Error, match=message):
        getattr(devclient, name)(**arguments)


def test_relu_keeps_a_nan_whose_payload_bf16_drops(dev):
    x = torch.tensor([0x7F800001, 0x7FFFFFFF, -1], dtype=torch.int32).view(torch.float32)
    assert torch.from_dlpack(devclient.activate(dev.tensor(x), "relu", "bf16")).isnan().all()
