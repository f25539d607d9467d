"""sample against its definition in docs/sampling.md, and against transformers' logits processors;
route against transformers' routers; and top_k against PyTorch's stable sort."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from transformers.models.deepseek_v2.modeling_deepseek_v2 import DeepseekV2TopkRouter
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3TopkRouter
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssTopKRouter
from transformers.models.mixtral.modeling_mixtral import MixtralTopKRouter
from transformers.models.qwen3_moe.modeling_qwen3_moe import (
    Qwen3MoeSparseMoeBlock,
    Qwen3MoeTopKRouter,
)

import devclient

INF, NAN = math.inf, math.nan
FLOATS = [torch.float32, torch.bfloat16, torch.float16]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def read(*tensors):
    return [torch.from_dlpack(each) for each in tensors]


# ---- sample ----


def sample(dev, logits, seeds=None, seen=None, **options):
    """By default row i has seed i."""
    logits = torch.as_tensor(logits)
    seeds = dev.tensor(torch.arange(len(logits)) if seeds is None else seeds)
    seen = None if seen is None else dev.tensor(seen)
    return read(devclient.sample(dev.tensor(logits), seeds=seeds, seen=seen, **options))[0]


def defined_weights(x, temperature):
    rate = np.float32(65536 * math.log2(math.e) / max(float(np.float32(temperature)), 2**-60))
    with np.errstate(all="ignore"):
        steps = np.where(x == x.max(), 0, np.minimum((x.max() - x) * rate, 41 * 65536))
    n, f = np.divmod(steps.astype(np.int64), 65536)
    g = 45419 - (f * (62770 - (f * (55849 - (f * 57544 >> 19)) >> 18)) >> 18)
    return (2**31 - (f * g >> 1)) << 9 >> n


def defined_token(x, seed, seen, temperature, top_k=0, top_p=1, penalty=1):
    penalty = np.float32(penalty)
    x = np.where(seen & (abs(x) >= 2**-100), x * np.where(x < 0, penalty, 1 / penalty), x)
    order = np.argsort(-x, kind="stable")
    weights = defined_weights(x, temperature)
    if 0 < top_k < len(x):
        weights[x < x[order[top_k - 1]]] = 0
    if top_p < 1:
        nucleus = max(int(weights.sum()) * int(float(np.float32(top_p)) * 2**64) >> 64, 1)
        weights[order[weights[order].cumsum() - weights[order] >= nucleus]] = 0
    z = (seed + 1) * 0x9E3779B97F4A7C15 % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    drawn = (z ^ z >> 31) * int(weights.sum()) >> 64
    return int(np.searchsorted(weights.cumsum(), drawn, side="right"))


SETTINGS = [
    {"temperature": 1},
    {"temperature": 0.7, "top_k": 12},
    {"temperature": 1.5, "top_p": 0.8},
    {"temperature": 2, "top_k": 30, "top_p": 0.9, "penalty": 1.4},
    {"temperature": 3, "top_k": 10**9, "penalty": 0.7},
]


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@pytest.mark.parametrize(
    "dtype, shape",
    [(torch.float32, (2, 250_000)), (torch.bfloat16, (20, 5001)), (torch.float16, (100, 37))],
)
def test_tokens_are_those_of_the_definition(dev, dtype, shape, options):
    logits, seen = (3 * torch.randn(shape)).to(dtype), torch.rand(shape) < 0.3
    seeds = torch.randint(-(2**63), 2**63 - 1, shape[:1])
    rows = zip(logits.float().numpy(), seeds.tolist(), seen.numpy(), strict=True)
    expected = [defined_token(*row, **options) for row in rows]
    assert sample(dev, logits, seeds, seen, **options).tolist() == expected


def test_the_defined_weights_keep_a_long_tail():
    x = np.linspace(0, -30, 250_000, dtype=np.float32)
    exact = 2**40 * np.exp(x.astype(np.float64))
    assert (abs(defined_weights(x, 1) - exact) <= 2**-14 * exact + 1).all()


def processed(logits, seen, temperature, top_k=0, top_p=1, penalty=1):
    """A row's probabilities, by the processors that generate() would use, in its order."""
    steps = [
        transformers.RepetitionPenaltyLogitsProcessor(float(penalty)),
        transformers.TemperatureLogitsWarper(float(temperature)),
        transformers.TopKLogitsWarper(top_k or len(logits)),
        transformers.TopPLogitsWarper(top_p),
    ]
    scores = transformers.LogitsProcessorList(steps)(seen.nonzero().T, logits[None])
    return scores[0].double().softmax(-1)


def assert_fits(counts, expected):
    """Pearson's test, which fails one fair sample in ten thousand."""
    statistic = ((counts - expected) ** 2 / expected).sum() / 2
    assert torch.special.gammaincc(torch.tensor((len(counts) - 1) / 2), statistic) > 1e-4


@pytest.mark.parametrize("options", SETTINGS, ids=str)
def test_draws_follow_transformers(dev, options):
    draws, logits, seen = 20_000, torch.randn(48), torch.rand(48) < 0.3
    chances = processed(logits, seen, **options)
    tokens = sample(dev, logits.repeat(draws, 1), seen=seen.repeat(draws, 1), **options)
    counts = tokens.bincount(minlength=48)
    assert torch.equal(counts > 0, chances > 0)
    assert_fits(counts[chances > 0], draws * chances[chances > 0])


def test_consecutive_seeds_are_independent(dev):
    tokens = sample(dev, torch.zeros(40_000, 8), temperature=1)
    assert_fits((8 * tokens[::2] + tokens[1::2]).bincount(minlength=64), 20_000 / 64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("penalty", [1, 2])
def test_greedy_is_the_first_of_the_largest(dev, dtype, penalty):
    logits, seen = torch.randn(9, 5003).round().to(dtype), torch.rand(9, 5003) < 0.9
    logits[:4] -= 10
    expected = [
        processed(x.float(), s, 1, penalty=penalty).argmax()
        for x, s in zip(logits, seen, strict=True)
    ]
    assert sample(dev, logits, seen=seen, penalty=penalty).tolist() == expected


@pytest.mark.parametrize(
    "row, options, kept",
    [
        ([1, INF, 3e38, INF], {"temperature": 1, "top_p": 0.9}, {1, 3}),
        ([1, INF, 3e38, INF], {}, {1}),
        ([-0.0, 0.0, -1], {}, {0}),
        ([1, NAN, INF], {}, {-1}),
        ([1, -NAN, 2], {"temperature": 1, "top_k": 1}, {-1}),
        ([-INF, -INF], {}, {-1}),
        ([-INF, -INF], {"temperature": 1}, {-1}),
        ([-INF, -3e38, -INF], {"temperature": 1e6, "top_k": 2}, {1}),
        ([2, 1.9999999, 2], {"temperature": 1e-40}, {0, 2}),
        ([1, 2, 1, 0, 1], {"temperature": 1, "top_k": 2}, {0, 1, 2, 4}),
        ([1, 1, 1, 1], {"temperature": 1, "top_p": 0.5}, {0, 1}),
        ([1, 2, 2], {"temperature": 1, "top_p": 1e-30}, {1}),
    ],
)
def test_edges_of_sample(dev, row, options, kept):
    assert (
        set(sample(dev, torch.tensor([row] * 200, dtype=torch.float32), **options).tolist()) == kept
    )


def test_sample_takes_a_view_of_the_last_positions(dev):
    logits = torch.randn(3, 5, 70)
    assert (
        devclient.sample(dev.tensor(logits)[:, -1]).numpy().tolist()
        == logits[:, -1].argmax(-1).tolist()
    )


def test_no_token_is_no_index(dev):
    token = devclient.sample(dev.tensor(torch.full((1, 4), NAN)))
    with pytest.raises(devclient.Error, match="-1"):
        devclient.gather_rows(dev.tensor(torch.ones(4, 2)), token).numpy()


# ---- route ----

V2 = {"topk_method": "group_limited_greedy", "n_group": 8, "topk_group": 3}
V3 = {"n_group": 8, "topk_group": 4, "norm_topk_prob": True, "routed_scaling_factor": 2.5}
ROUTERS = {
    "mixtral": (MixtralTopKRouter, 8, 2, {}, {"normalize": True}),
    "qwen3": (Qwen3MoeTopKRouter, 128, 8, {"norm_topk_prob": True}, {"normalize": True}),
    "qwen3_unnormalized": (Qwen3MoeTopKRouter, 60, 4, {"norm_topk_prob": False}, {}),
    "gpt_oss": (GptOssTopKRouter, 32, 4, {}, {"normalize": True}),
    "deepseek_v2": (
        DeepseekV2TopkRouter,
        160,
        6,
        V2 | {"routed_scaling_factor": 16},
        {"groups": 8, "groups_kept": 3, "scale": 16},
    ),
    "deepseek_v3": (
        DeepseekV3TopkRouter,
        256,
        8,
        V3,
        {"scoring": "sigmoid", "normalize": True, "scale": 2.5}
        | {"groups": 8, "groups_kept": 4, "group_top": 2},
    ),
}


def randomized(module):
    for tensor in module.state_dict().values():
        tensor.normal_(std=0.2)
    return module


@pytest.mark.parametrize("name", ROUTERS)
def test_route_matches_transformers(dev, name):
    kind, count, k, settings, options = ROUTERS[name]
    sizes = {"num_experts": count, "num_local_experts": count, "num_experts_per_tok": k}
    router = randomized(kind(SimpleNamespace(hidden_size=32, **sizes, **settings)))
    logits, their_weights, their_experts = router(torch.randn(150, 32))
    bias = dev.tensor(router.e_score_correction_bias) if name == "deepseek_v3" else None
    weights, experts, counts, rows, places = read(
        *devclient.route(dev.tensor(logits), k, bias=bias, **options)
    )

    def by_expert(chosen, values):
        return torch.full_like(logits, -1).scatter(1, chosen.long(), values)

    torch.testing.assert_close(by_expert(experts, weights), by_expert(their_experts, their_weights))
    order = experts.flatten().argsort(stable=True)
    assert counts.tolist() == experts.flatten().bincount(minlength=count).tolist()
    assert rows.tolist() == (order // k).tolist()
    assert places.flatten().tolist() == order.argsort().tolist()


def test_an_expert_layer_matches_transformers(dev):
    config = transformers.Qwen3MoeConfig(
        hidden_size=48,
        moe_intermediate_size=24,
        num_experts=16,
        num_experts_per_tok=3,
        norm_topk_prob=True,
    )
    config._experts_implementation = "eager"
    layer, hidden = randomized(Qwen3MoeSparseMoeBlock(config)), torch.randn(21, 48)
    x, gate, up, down = (
        dev.tensor(each.detach())
        for each in (hidden, layer.gate.weight, layer.experts.gate_up_proj, layer.experts.down_proj)
    )
    weights, _, counts, rows, places = devclient.route(x @ gate.T, 3, normalize=True)
    y = devclient.grouped_matmul(devclient.gather_rows(x, rows), up, counts, transpose_b=True)
    y = devclient.activate(y, "silu", gate="split")
    y = devclient.sum_rows(
        devclient.grouped_matmul(y, down, counts, transpose_b=True), places, weights
    )
    torch.testing.assert_close(read(y)[0], layer(hidden[None])[0])


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("groups", [{}, {"groups": 4, "groups_kept": 2, "group_top": 2}], ids=str)
def test_a_nan_spoils_only_its_tokens_weights(dev, scoring, groups):
    logits = torch.randn(3, 16)
    logits[0], logits[1, 5] = NAN, NAN
    weights, experts, counts, _, places = read(
        *devclient.route(dev.tensor(logits), 4, scoring=scoring, **groups)
    )
    assert weights[:2].isnan().all() and weights[2].isfinite().all()
    assert all(len(set(row) & set(range(16))) == 4 for row in experts.tolist())
    assert counts.sum() == 12 and sorted(places.flatten().tolist()) == list(range(12))


# ---- top_k ----


def values_of(dtype, shape):
    if dtype.is_floating_point:
        specials = torch.tensor([NAN, -NAN, INF, -INF, 0.0, -0.0])[torch.randint(6, shape)]
        return torch.where(torch.rand(shape) < 0.002, specials, torch.randn(shape)).to(dtype)
    limits = torch.iinfo(dtype)
    values = torch.randint(limits.min, limits.max, shape, dtype=dtype)
    values[0] %= 100
    values[1, ::2] = values[1, ::2] % 50 + (limits.max - 49)
    values[1, 1] = limits.min
    return values


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.uint8, torch.int32, torch.int64])
@pytest.mark.parametrize("smallest", [False, True])
def test_top_k_is_the_start_of_a_stable_sort(dev, dtype, smallest):
    for length, k in (7, 0), (7, 7), (128, 8), (3000, 1), (3000, 1400), (20_000, 50), (4096, 4096):
        values = values_of(dtype, (3, length + 5))
        expected = values[:, :length].sort(stable=True, descending=not smallest)
        view = dev.tensor(values)[:, :length]
        for ours, theirs in zip(devclient.top_k(view, k, smallest=smallest), expected, strict=True):
            torch.testing.assert_close(read(ours)[0], theirs[:, :k], rtol=0, atol=0, equal_nan=True)


# ---- Bad input ----


@pytest.mark.parametrize(
    "op, shape, options, message",
    [
        ("top_k", (2, 8), {"k": 9}, "k is 9, but must be from 0 to 8, the number of elements"),
        ("top_k", (2, 8), {"k": -1}, "k is -1"),
        ("top_k", (), {"k": 1}, "needs a last dimension"),
        ("route", (2, 8), {"k": 0}, "k is 0, but must be from 1 to 8, the number of experts"),
        ("route", (8,), {"k": 1}, "must have rank 2"),
        ("route", (2, 8), {"k": 1, "groups": 3}, "8 experts do not divide into 3 groups"),
        ("route", (2, 8), {"k": 1, "groups": 4}, "groups_kept is 0, but must be from 1 to 4"),
        ("route", (2, 8), {"k": 1, "groups_kept": 2}, "need groups"),
        (
            "route",
            (2, 8),
            {"k": 3, "groups": 4, "groups_kept": 1},
            "2, the number of experts in the",
        ),
        ("route", (2, 8), {"k": 1, "groups": 4, "groups_kept": 1, "group_top": 3}, "top is 3"),
        ("route", (2, 8), {"k": 1, "bias": torch.ones(7)}, r"bias is f32\[7\], but must be f32\[8"),
        ("sample", (2, 0), {}, "needs a last dimension of 1 to 8388608"),
        ("sample", (2, 8), {"temperature": 1}, "needs seeds"),
        ("sample", (2, 8), {"seeds": torch.arange(3)}, r"seeds is int64\[3\], but must be"),
        ("sample", (2, 8), {"temperature": NAN}, "temperature is nan"),
        ("sample", (2, 8), {"top_k": -1}, "top_k is -1"),
        ("sample", (2, 8), {"top_p": 1.5}, "top_p is 1.5, but must be from 0 to 1"),
        ("sample", (2, 8), {"penalty": 1.2}, "a penalty needs seen"),
        ("sample", (2, 8), {"seen": torch.ones(8) > 0}, r"but must be bool\[2, 8\]"),
    ],
)
def test_bad_input_is_explained(dev, op, shape, options, message):
    given = {key: dev.tensor(x) if torch.is_tensor(x) else x for key, x in options.items()}
    with pytest.raises(devclient.Error, match=message):
        devclient.ops()[op](dev.tensor(torch.zeros(shape)), **given)
