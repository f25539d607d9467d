"""Layers as models spell them out. Each keyword makes another spelling, or a near miss."""

import math

import torch
from torch.nn import functional


def rms_norm(x, w, *, dim=-1, eps=1e-6, power=2, reduce=torch.mean, of=None, offset=0):
    squares = (x if of is None else of(x)).float().pow(power)
    normed = x.float() * torch.rsqrt(reduce(squares, dim, keepdim=True) + eps)
    return (w + offset if offset else w) * normed.to(x.dtype)


def layer_norm(x, w, *, mean_dim=-1):
    centred = x - x.mean(mean_dim, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-3) * w


def rotate_half(x):
    a, b = x.chunk(2, -1)
    return torch.cat((-b, a), -1)


def rotate_pairs(x):
    return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)


def rope(x, angles, *, rotate=rotate_half, repeat=lambda a: torch.cat((a, a), -1)):
    """x is [B, H, T, D], and the angles are [T, D / 2]."""
    angles = repeat(angles)
    return x * angles.cos() + rotate(x) * angles.sin()


def rope_by_halves(x, angles, *, split=lambda x: x.chunk(2, -1), join=torch.cat, sign=1):
    (a, b), cos, sin = split(x), angles.cos(), angles.sin()
    second = b * cos + a * sin if sign > 0 else b * cos - a * sin
    return join((a * cos - b * sin, second), -1)


def partial_rope(x, angles, *, rest=slice(4, None)):
    return torch.cat((rope(x[..., :4], angles[:, :2]), x[..., rest]), -1)


def repeat_kv(x, tiled=False):
    batch, heads, keys, size = x.shape
    copies = (
        x[:, None].expand(-1, 2, -1, -1, -1) if tiled else x[:, :, None].expand(-1, -1, 2, -1, -1)
    )
    return copies.reshape(batch, 2 * heads, keys, size)


def attention(q, k, v, *, scores=lambda s: s * 0.3, weigh=lambda s: s.softmax(-1), tiled=False):
    return weigh(scores(q @ repeat_kv(k, tiled).mT)) @ repeat_kv(v, tiled)


def with_sinks(scores, sinks, kept=slice(None, -1)):
    both = torch.cat((scores, sinks.expand(*scores.shape[:-1], 1)), -1)
    return (both - both.max(-1, keepdim=True).values).softmax(-1)[..., kept]


def gelu_tanh(x, *, half=0.5, cubic=0.044715, one=1.0, power=3.0):
    return half * x * (one + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x.pow(power))))


def clamped_swiglu(x, *, top=0.7, bottom=-0.7, gate_top=0.7, one=1):
    gate, up = x[..., ::2].clamp(max=gate_top), x[..., 1::2].clamp(bottom, top)
    return (up + one) * (gate * torch.sigmoid(gate * 1.3))


def top_softmax(logits, *, dim=-1, largest=True, norm_dim=-1, eps=0):
    weights, chosen = logits.softmax(dim).topk(2, largest=largest)
    total = weights.sum(norm_dim, keepdim=True)
    return weights / (total + eps if eps else total), chosen


def softmax_of_top(logits, *, dim=-1):
    best, chosen = logits.topk(2)
    return best.softmax(dim), chosen


def in_groups(logits, bias, *, left_out=-math.inf, biased_weights=False, best=True, top=2, count=2):
    scores = logits.sigmoid()
    biased = scores + bias
    groups = biased.view(len(logits), count, -1).topk(top)[0].sum(-1)
    kept = torch.zeros_like(groups).scatter_(1, groups.topk(1, largest=best)[1], 1)
    kept = kept.unsqueeze(-1).expand(-1, -1, len(bias) // count).reshape(len(logits), -1)
    chosen = biased.masked_fill(~kept.bool(), left_out).topk(2)[1]
    weights = (biased if biased_weights else scores).gather(1, chosen)
    return weights / (weights.sum(-1, keepdim=True) + 1e-20) * 2.5, chosen


def experts(x, w, bias, weights, chosen, *, divisor=2, inverse=True, top_bin=None):
    ids, order = chosen.flatten().sort(stable=True)
    counts = torch.histc(ids.float(), len(w), 0, top_bin or len(w) - 1)
    ends = counts.cumsum(0, dtype=torch.int32)
    rows = functional.grouped_mm(x[order // divisor], w, offs=ends) + bias[ids]
    places = torch.empty_like(order)
    places[order] = torch.arange(len(order))
    rows = rows[places if inverse else order].view(*weights.shape, -1)
    return (rows * weights.unsqueeze(-1)).sum(1)


def experts_weighed_first(x, w, bias, weights, chosen, *, absent=None, weights_sorted=True):
    """Experts from `absent` on are on another host, and give zeros."""
    absent = absent or len(w)
    ids, order = chosen.flatten().sort(stable=True)
    ends = torch.histc(ids.float(), len(w), 0, len(w) - 1).cumsum(0, dtype=torch.int32)
    rows = functional.grouped_mm(x[order // 2], w, offs=ends) + bias[ids.clamp(max=absent - 1)]
    places = torch.empty_like(order)
    places[order] = torch.arange(len(order))
    factors = weights.flatten()[order if weights_sorted else places]
    rows = rows.masked_fill((ids >= absent)[:, None], 0) * factors[:, None]
    return rows[places].view(*weights.shape, -1).sum(1)
