"""attention and cache_write. Each side has the layout that it is usually given: PyTorch's is dense
and head by head, and devd's decoding goes through a table of pages."""

import itertools
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention

import devclient

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
PAGE = 64


def same_heads(ours, theirs):
    tolerance = 1e-4 if theirs.dtype == torch.float32 else 2e-2
    ours = torch.from_dlpack(ours).transpose(1, 2)
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def draw(dtype, batch, tokens, heads, size):
    return torch.randn(batch, heads, tokens, size).to(DTYPES[dtype])


def upload(dev, x):
    return dev.tensor(x.transpose(1, 2).contiguous())


def prompt(dev, dtype, batch, queries, keys, heads, groups, size, hiding="causal"):
    q = draw(dtype, batch, queries, heads, size)
    k, v = (draw(dtype, batch, keys, groups, size) for _ in "kv")
    masks = {
        "padding": lambda: torch.arange(keys) < torch.randint(keys // 2, keys, (batch, 1, 1, 1)),
        "bias": lambda: torch.randn(1, heads, queries, keys).to(q.dtype),
    }
    mask = masks[hiding]() if hiding in masks else None
    options = {"causal": hiding == "causal", "mask": None if mask is None else dev.tensor(mask)}
    square = hiding == "causal" and queries == keys
    if hiding == "causal" and not square:  # is_causal would align them to the first key
        mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    if mask is not None and mask.dtype == torch.bool:  # which PyTorch would convert in each call
        mask = torch.where(mask, 0, -torch.inf).to(q.dtype)
    ours = partial(devclient.attention, *(upload(dev, x) for x in (q, k, v)), **options)
    theirs = partial(scaled_dot_product_attention, q, k, v, mask, is_causal=square, enable_gqa=True)
    return ours, theirs, same_heads


def token(dev, dtype, batch, keys, heads, groups, size, layers=1):
    """The layers take turns, so that many come from memory. PyTorch is given a group's heads as the
    queries of one head, which it runs several times as fast as enable_gqa."""
    q = draw(dtype, batch, 1, heads, size)
    caches = [[draw(dtype, batch, keys, groups, size) for _ in "kv"] for _ in range(layers)]
    paged = [[upload(dev, x).reshape(-1, PAGE, groups, size) for x in pair] for pair in caches]
    pages = dev.tensor(torch.arange(batch * keys // PAGE, dtype=torch.int32).reshape(batch, -1))
    our_q, their_q = upload(dev, q), q.reshape(batch, groups, -1, size)
    our_turns, their_turns = itertools.cycle(paged), itertools.cycle(caches)
    return (
        lambda: devclient.attention(our_q, *next(our_turns), pages=pages, causal=True),
        lambda: scaled_dot_product_attention(their_q, *next(their_turns)),
        lambda ours, theirs: same_heads(ours, theirs.reshape(q.shape)),
    )


def write(dev, dtype, tokens, groups, size):
    k, v = (torch.randn(tokens, groups, size).to(DTYPES[dtype]) for _ in "kv")
    k_cache, v_cache = (torch.zeros(4096, groups, size, dtype=k.dtype) for _ in "kv")
    slots = torch.arange(100, 100 + tokens)
    caches = [dev.tensor(x).reshape(-1, PAGE, groups, size) for x in (k_cache, v_cache)]
    operands = [*map(dev.tensor, (k, v, slots)), *caches]
    out = devclient.cache_write(*operands)

    def same_caches(_, theirs):
        for our_cache, their_cache in zip(caches, theirs, strict=True):
            assert torch.equal(torch.from_dlpack(our_cache).flatten(0, 1), their_cache)

    return (
        lambda: devclient.cache_write(*operands, out=out),
        lambda: (k_cache.index_copy_(0, slots, k), v_cache.index_copy_(0, slots, v)),
        same_caches,
    )


SHAPES = {
    "attention {} prompt of 16, 9/3 × 64": (prompt, 1, 16, 16, 9, 3, 64),
    "attention {} prompt of 512, 9/3 × 64": (prompt, 1, 512, 512, 9, 3, 64),
    "attention {} prompt of 1024, 32/8 × 128": (prompt, 1, 1024, 1024, 32, 8, 128),
    "attention {} prompt of 512, 8/8 × 80": (prompt, 1, 512, 512, 8, 8, 80),
    "attention {} 512 after 4096, 9/3 × 64": (prompt, 1, 512, 4096, 9, 3, 64),
    "attention {} BERT 8 × 128, padded": (prompt, 8, 128, 128, 12, 12, 64, "padding"),
    "attention {} ViT 4 × 197": (prompt, 4, 197, 197, 12, 12, 64, None),
    "attention {} ViT 4 × 197, biased": (prompt, 4, 197, 197, 12, 12, 64, "bias"),
    "attention {} token at 128, 9/3 × 64": (token, 1, 128, 9, 3, 64),
    "attention {} token at 4096, 9/3 × 64, 30 layers": (token, 1, 4096, 9, 3, 64, 30),
    "attention {} token at 4096, 32/8 × 128, 4 layers": (token, 1, 4096, 32, 8, 128, 4),
    "attention {} 16 tokens at 1024, 12/12 × 64": (token, 16, 1024, 12, 12, 64),
    "attention {} 16 tokens at 512, 32/8 × 128": (token, 16, 512, 32, 8, 128),
    "cache_write {} 1 × 3 × 64": (write, 1, 3, 64),
    "cache_write {} 2048 × 8 × 128": (write, 2048, 8, 128),
}

CASES = {
    name.format(dtype): lambda dev, make=make, dtype=dtype, shape=shape: make(dev, dtype, *shape)
    for name, (make, *shape) in SHAPES.items()
    for dtype in DTYPES
}
