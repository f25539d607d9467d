"""sample, route and top_k. PyTorch's side draws from only the tokens that top-k leaves."""

from functools import partial

import torch

import devclient

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "int64": torch.int64}


def same(ours, theirs):
    assert torch.equal(torch.from_dlpack(ours), theirs)


def greedy(dev, dtype, shape):
    logits = torch.randn(shape).to(DTYPES[dtype])
    x, their_out = dev.tensor(logits), logits.argmax(-1)
    out = devclient.sample(x)
    return (
        lambda: devclient.sample(x, out=out),
        lambda: torch.argmax(logits, -1, out=their_out),
        same,
    )


def drawn(dev, dtype, shape, spread, top_k=0, top_p=0):
    """`spread` is the logits' deviation: at 1 top-p keeps most tokens, and at 5 a few dozen."""
    logits = (spread * torch.randn(shape)).to(DTYPES[dtype])
    x, seeds = dev.tensor(logits), dev.tensor(torch.arange(shape[0]))

    def candidates():
        scores, tokens = logits, None
        if top_k or top_p:
            scores, tokens = logits.topk(top_k) if top_k else logits.sort(descending=True)
        chances = (scores.float() / 0.8).softmax(-1)
        if top_p:
            chances.masked_fill_(chances.cumsum(-1) - chances >= top_p, 0)
        return chances, tokens

    def theirs():
        chances, tokens = candidates()
        sums = chances.cumsum(-1)  # several times quicker than multinomial()
        places = torch.searchsorted(sums, torch.rand(shape[0], 1) * sums[:, -1:])
        return places if tokens is None else tokens.gather(-1, places)

    def is_kept(ours, _):
        chances, tokens = candidates()
        ranked = logits if tokens is None else logits.gather(-1, tokens)
        least = ranked.masked_fill(chances == 0, torch.inf).amin(-1, keepdim=True)
        assert (logits.gather(-1, torch.from_dlpack(ours)[:, None]) >= least).all()

    options = {"temperature": 0.8, "top_k": top_k, "top_p": top_p, "seeds": seeds}
    return lambda: devclient.sample(x, **options), theirs, is_kept


def route(dev, dtype, shape, k, groups=0):
    """Qwen3-MoE's router, or with groups DeepSeek-V3's."""
    logits, bias = torch.randn(shape).to(DTYPES[dtype]), torch.randn(shape[1]) / 10
    x, options = dev.tensor(logits), {"dtype": "f32", "normalize": True}
    if groups:
        options |= {"scoring": "sigmoid", "bias": dev.tensor(bias)}
        options |= {"groups": groups, "groups_kept": groups // 2, "group_top": 2}

    def choose():
        if not groups:
            best, experts = logits.topk(k)
            return best.softmax(-1, dtype=torch.float32), experts
        scores = logits.float().sigmoid()
        biased = (scores + bias).view(shape[0], groups, -1)
        dropped = biased.topk(2)[0].sum(-1).topk(groups // 2, largest=False, sorted=False)[1]
        biased.scatter_(1, dropped[..., None].expand(-1, -1, biased.shape[2]), -torch.inf)
        experts = biased.view(shape).topk(k)[1]
        weights = scores.gather(1, experts)
        return weights / weights.sum(-1, keepdim=True), experts

    def theirs():
        weights, experts = choose()
        order = experts.view(-1).argsort(stable=True)
        places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
        return weights, experts, experts.view(-1).bincount(minlength=shape[1]), order // k, places

    def same_weights(ours, theirs):
        torch.testing.assert_close(torch.from_dlpack(ours[0]), theirs[0])

    return lambda: devclient.route(x, k, **options), theirs, same_weights


def top_k(dev, dtype, shape, k, bound=None):
    """Integers are below `bound`."""
    values = torch.randint(bound, shape) if bound else torch.randn(shape).to(DTYPES[dtype])
    x, their_out = dev.tensor(values), tuple(values.topk(k))
    out, indices = devclient.top_k(x, k)
    theirs = partial(torch.topk, values, k, out=their_out)
    if k == shape[-1]:
        theirs = partial(torch.sort, values, stable=True, descending=True, out=their_out)
    return (
        lambda: devclient.top_k(x, k, out=out, indices=indices),
        theirs,
        lambda ours, theirs: same(ours[0], theirs[0]),
    )


def case(name, make, dtype, shape, **options):
    words = "".join(f", {key} {value}" for key, value in options.items())
    return f"{name} {dtype}{list(shape)}{words}", partial(make, dtype=dtype, shape=shape, **options)


CASES = dict(
    [
        case("sample greedy", greedy, "f32", (1, 49152)),
        case("sample greedy", greedy, "bf16", (32, 151936)),
        case("sample", drawn, "f32", (1, 49152), spread=3),
        case("sample", drawn, "f32", (1, 151936), spread=3, top_k=50),
        case("sample", drawn, "f32", (1, 151936), spread=1, top_p=0.9),
        case("sample", drawn, "f32", (1, 151936), spread=5, top_p=0.9),
        case("sample", drawn, "bf16", (32, 32000), spread=3, top_k=20, top_p=0.95),
        case("route", route, "f32", (1, 128), k=8),
        case("route", route, "bf16", (4096, 8), k=2),
        case("route", route, "bf16", (2048, 128), k=8),
        case("route", route, "f32", (2048, 256), k=8, groups=8),
        case("top_k", top_k, "f32", (1, 128), k=8),
        case("top_k", top_k, "bf16", (2048, 128), k=8),
        case("top_k", top_k, "f32", (1, 151936), k=50),
        case("top_k", top_k, "f32", (64, 8192), k=2048),
        case("top_k", top_k, "f32", (1, 151936), k=151936),
        case("top_k", top_k, "int64", (4096,), k=4096, bound=128),
        case("top_k", top_k, "int64", (1 << 18,), k=1 << 18, bound=1 << 62),
    ]
)
