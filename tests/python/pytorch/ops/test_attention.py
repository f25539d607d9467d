"""attention against PyTorch's scaled_dot_product_attention and transformers' eager forms, and
cache_write against index_copy_."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.gemma2 import modeling_gemma2
from transformers.models.gpt_oss import modeling_gpt_oss

import devclient
from devclient._tensor import adopt

FLOATS = [torch.float32, torch.bfloat16, torch.float16]
TOLERANCES = {torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 2e-3}

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
# Of these, the first two take the kernel for decoding, and the last that for prompts.
each_kernel = pytest.mark.parametrize("queries", [1, 3, 70])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def draw(queries, keys, dtype=torch.float32, batch=2, heads=(6, 2), sizes=(32, 32)):
    """q, k and v, each [B, T, H, D]."""
    shapes = [(queries, heads[0], sizes[0]), (keys, heads[1], sizes[0]), (keys, heads[1], sizes[1])]
    return [torch.randn(batch, *shape).to(dtype) for shape in shapes]


def attend(dev, *tensors, **options):
    def up(x):
        return dev.tensor(x) if isinstance(x, torch.Tensor) else x

    out = devclient.attention(*map(up, tensors), **{name: up(x) for name, x in options.items()})
    return torch.from_dlpack(out)


def heads_first(*tensors):
    return [x.double().transpose(-2, -3) for x in tensors]


def sdpa(q, k, v, mask=None, **options):
    mask = mask if mask is None or mask.dtype == torch.bool else mask.double()
    out = scaled_dot_product_attention(*heads_first(q, k, v), mask, enable_gqa=True, **options)
    return out.transpose(-2, -3)


def band(queries, keys, window=0):
    seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    return seen.triu(keys - queries - window + 1) if window else seen


def assert_close(ours, theirs):
    tolerance = TOLERANCES[ours.dtype]
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=tolerance, atol=tolerance)


def swapped(tensor):
    """A view with dimensions 1 and 2 swapped."""
    shape, strides = ((x[0], x[2], x[1], x[3]) for x in (tensor.shape, tensor.strides))
    return adopt(
        tensor.session, tensor._handle.tensor_view_strided(tensor.dtype, shape, strides, 0)
    )


# ---- What it computes ----


@each_float
@each_kernel
@pytest.mark.parametrize(
    ("heads", "sizes"),
    [((9, 3), (64, 64)), ((2, 2), (192, 128)), ((5, 1), (37, 21)), ((4, 1), (80, 1))],
)
def test_cross_attention(dev, dtype, queries, heads, sizes):
    q, k, v = draw(queries, 141, dtype, heads=heads, sizes=sizes)
    assert_close(attend(dev, q, k, v), sdpa(q, k, v))


def test_latent_heads_whose_values_are_a_part_of_the_keys(dev):
    q, k, _ = draw(1, 400, torch.bfloat16, batch=1, heads=(32, 1), sizes=(576, 0))
    cache = dev.tensor(k)
    ours = attend(dev, q, cache, cache[..., :512], scale=0.07)
    assert_close(ours, sdpa(q, k, k[..., :512], scale=0.07))


@each_float
def test_a_causal_prompt(dev, dtype):
    q, k, v = draw(300, 300, dtype, batch=1)
    assert_close(attend(dev, q, k, v, causal=True), sdpa(q, k, v, is_causal=True))


@each_kernel
@pytest.mark.parametrize("window", [0, 1, 50, 450, 10**6])
def test_causal_queries_are_the_last_tokens(dev, queries, window):
    q, k, v = draw(queries, 600, batch=1)
    ours = attend(dev, q, k, v, causal=True, window=window)
    assert_close(ours, sdpa(q, k, v, band(queries, 600, window)))


@each_kernel
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", ["K", "TK", "T1", "B11K", "H1K", "B1TK", "BHTK"])
def test_masks_are_broadcast(dev, queries, dtype, shape):
    q, k, v = draw(queries, 150, torch.bfloat16)
    mask = torch.randn([{"B": 2, "H": 6, "T": queries, "K": 150, "1": 1}[x] for x in shape])
    mask = mask > -0.5 if dtype == torch.bool else mask.to(dtype)
    assert_close(attend(dev, q, k, v, mask=mask), sdpa(q, k, v, mask.expand(2, 6, queries, 150)))


@each_kernel
def test_a_transposed_mask_with_a_window(dev, queries):
    q, k, v = draw(queries, 200)
    bias = torch.randn(200, queries)
    ours = attend(dev, q, k, v, mask=dev.tensor(bias).T, causal=True, window=77)
    assert_close(ours, sdpa(q, k, v, bias.T.masked_fill(~band(queries, 200, 77), -math.inf)))


@each_float
@each_kernel
def test_masks_of_the_least_float_act_as_in_pytorch(dev, dtype, queries):
    """A row with nothing else is not hidden: it gives a mean of the values."""
    q, k, v = draw(queries, 450, dtype)
    mask = torch.zeros(2, 1, queries, 450, dtype=dtype)
    mask[0, ..., :260] = mask[1] = torch.finfo(dtype).min
    operands = (x.float().transpose(1, 2) for x in (q, k, v))
    theirs = scaled_dot_product_attention(*operands, mask.float(), enable_gqa=True)
    assert_close(attend(dev, q, k, v, mask=mask), theirs.transpose(1, 2))


@each_kernel
@pytest.mark.parametrize("keys", [90, 500])
def test_sinks_are_those_of_gpt_oss(dev, queries, keys):
    q, k, v = draw(queries, keys)
    layer = SimpleNamespace(num_key_value_groups=3, sinks=4 * torch.randn(6), training=False)
    mask = torch.where(band(queries, keys), 0, -math.inf)
    theirs, _ = modeling_gpt_oss.eager_attention_forward(layer, *heads_first(q, k, v), mask, 0.2)
    assert_close(attend(dev, q, k, v, sinks=layer.sinks, scale=0.2, causal=True), theirs)


@each_kernel
def test_the_soft_cap_is_that_of_gemma_2(dev, queries):
    q, k, v = draw(queries, 90)
    layer, bias = SimpleNamespace(num_key_value_groups=3, training=False), torch.randn(1, 1, 1, 90)
    theirs, _ = modeling_gemma2.eager_attention_forward(
        layer, *heads_first(q, k, v), bias, scaling=1.0, softcap=5.0
    )
    assert_close(attend(dev, q, k, v, mask=bias, scale=1, soft_cap=5), theirs)


@each_kernel
def test_pytorchs_layout_is_a_view(dev, queries):
    q, k, v = draw(queries, 90)
    views = [swapped(dev.tensor(x.transpose(1, 2).contiguous())) for x in (q, k, v)]
    out = dev.tensor(torch.zeros(2, 6, queries, 32))
    devclient.attention(*views, out=swapped(out))
    assert_close(torch.from_dlpack(out).transpose(1, 2), sdpa(q, k, v))


# ---- Batches and pages ----


@each_kernel
def test_padded_sequences(dev, queries):
    q, k, v = draw(queries, 200, batch=3)
    lengths = [200, 131, 2]
    for b, length in enumerate(lengths):
        k[b, length:] = v[b, length:] = math.nan
    ours = attend(dev, q, k, v, lengths=lengths, causal=True)
    for b, length in enumerate(lengths):
        assert_close(ours[b], sdpa(q[b], k[b, :length], v[b, :length], band(queries, length)))


@pytest.mark.parametrize("page", [1, 7, 64])
@pytest.mark.parametrize("window", [0, 40])
def test_a_prompt_and_single_tokens_over_shuffled_pages(dev, page, window):
    """Every unused slot holds NaN, and every unused entry of the table is -1."""
    counts, lengths = [1, 50, 0, 1, 3], [500, 130, 9, 1, 70]
    q, k, v = draw(sum(counts) + 2, 512, torch.bfloat16, batch=5)
    q, width = q[0], 512 // page
    pages = torch.randperm(5 * width, dtype=torch.int32).reshape(5, width)
    caches = [dev.tensor(torch.full((5 * width, 2, page, 32), math.nan).bfloat16()) for _ in "kv"]
    caches = [swapped(cache) for cache in caches]
    for b, length in enumerate(lengths):
        keys = torch.arange(max(length - counts[b] - window + 1, 0) if window else 0, length)
        slots = pages[b, keys // page] * page + keys % page
        written = devclient.cache_write(*map(dev.tensor, (k[b, keys], v[b, keys], slots)), *caches)
        pages[b, : keys[0] // page] = pages[b, keys[-1] // page + 1 :] = -1
    pages[counts.index(0)] = -1
    tables = {"counts": counts, "lengths": lengths, "pages": pages, "written": written}
    *ours, rest = attend(dev, q, *caches, **tables, causal=True, window=window).split([*counts, 2])
    assert not rest.any()
    for b, (part, length) in enumerate(zip(q[:-2].split(counts), lengths, strict=True)):
        mask = band(counts[b], length, window)
        assert_close(ours[b], sdpa(part, k[b, :length], v[b, :length], mask))


def test_a_packed_mask_has_a_row_for_each_token(dev):
    q, k, v = draw(31, 40)
    bias = torch.randn(6, 31, 40)
    ours = attend(dev, q[0], k, v, counts=[30, 1], mask=bias)
    assert_close(ours[:30], sdpa(q[0, :30], k[0], v[0], bias[:, :30]))
    assert_close(ours[30:], sdpa(q[0, 30:], k[1], v[1], bias[:, 30:]))


def test_a_sequence_has_the_same_bits_in_any_batch(dev):
    """These have more partial results than the kernel keeps at a time."""
    q, k, v = draw(5, 400, batch=20, heads=(64, 8), sizes=(4, 4))
    assert torch.equal(attend(dev, q, k, v)[-1:], attend(dev, q[-1:], k[-1:], v[-1:]))


# ---- What is hidden ----


@each_float
@each_kernel
@pytest.mark.parametrize("poison", [math.nan, math.inf])
@pytest.mark.parametrize("how", ["mask", "window"])
def test_a_key_changes_no_bit_of_the_rows_that_it_is_hidden_from(dev, dtype, queries, poison, how):
    q, k, v = draw(queries, 200, dtype)
    seen = torch.rand(queries, 200) > 0.3 if how == "mask" else band(queries, 200, 20)
    options = {"mask": seen} if how == "mask" else {"causal": True, "window": 20}
    clean = attend(dev, q, k, v, **options)
    keys = [int(seen[0].logical_not().nonzero()[-1]), int(seen[-1].logical_not().nonzero()[-1])]
    k[0, keys] = v[:, keys] = poison
    ours, sees = attend(dev, q, k, v, **options), seen[:, keys].any(-1)
    assert torch.equal(ours[:, ~sees], clean[:, ~sees])
    assert not ours[1, sees].isfinite().any()


@each_kernel
def test_a_row_that_sees_nothing_gives_zeros(dev, queries):
    q, k, v = draw(queries, 500)
    v[:] = math.nan
    assert not attend(dev, q, k, v, mask=torch.zeros(500, dtype=torch.bool)).any()
    assert not attend(dev, q, k, v, mask=torch.full([1], -math.inf), sinks=torch.ones(6)).any()
    assert not attend(dev, q, k, v, lengths=[0, 0]).any()
    assert not attend(dev, q, k[:, :0], v[:, :0]).any()


# ---- Bad input ----


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [8, 9]}, r"lengths\[1\] is 9, but must be from 0 to 8: .* 2 × 4 keys"),
        ({"lengths": [-1, 8]}, r"lengths\[0\] is -1"),
        ({"pages": [[0, 1], [2, 5]]}, r"pages\[1, 1\] is 5, but k has 5 pages"),
        ({"pages": [[-1, 1], [2, 3]]}, r"pages\[0, 0\] is -1"),
        (
            {"counts": [2, 2]},
            r"counts\[1\] is 2, but must be from 0 to the 1 that are left of the 3",
        ),
        ({"counts": [-1, 2]}, r"counts\[0\] is -1"),
        ({"q": zeros(3, 5, 8)}, "k has 2 heads, which does not divide the 5 of q"),
        ({"q": zeros(3, 4, 6)}, r"k is f32\[5, 4, 2, 8\], but must be f32\[5, 4, 2, 6\]"),
        ({"v": zeros(5, 3, 2, 8)}, r"v is f32\[5, 3, 2, 8\], but must be f32\[5, 4, 2, 8\]"),
        ({"v": zeros(5, 4, 2, 4097)}, "each may have at most 4096"),
        ({"v": zeros(5, 4, 2, 8, dtype=torch.float16)}, "they must have one type"),
        ({"counts": None}, r"must be \[B, T, H, D\], or with counts \[T, H, D\]"),
        ({"pages": None}, "without pages it must have a page for each of the 2 sequences"),
        ({"lengths": [8]}, r"lengths is int32\[1\], but must be int32\[2\]"),
        ({"sinks": zeros(2)}, r"sinks is f32\[2\], but must be f32\[4\]"),
        ({"mask": zeros(3, 7)}, r"mask is f32\[3, 7\], but must broadcast to f32\[4, 3, 8\]"),
        ({"window": 4}, "a window needs causal"),
        ({"window": -1, "causal": True}, "window is -1"),
        ({"soft_cap": -1}, "soft_cap is -1"),
        ({"scale": math.nan}, "scale is nan"),
    ],
)
def test_bad_input_is_named(dev, change, message):
    tensors = {"q": zeros(3, 4, 8), "k": zeros(5, 4, 2, 8), "v": zeros(5, 4, 2, 8)}
    good = tensors | {"counts": [2, 1], "lengths": [8, 5], "pages": [[0, 1], [2, 3]]}
    with pytest.raises(devclient.Error, match=message):
        attend(dev, **good | change)


@pytest.mark.parametrize(
    ("table", "value", "message"),
    [
        ("positions", 8, "rope: position 0 is 8, but cos and sin have 8 rows"),
        ("slots", 8, r"cache_write: slots\[0\] is 8, but the cache has 8 slots"),
        ("lengths", 5, r"attention: lengths\[0\] is 5, but must be from 0 to 4"),
        ("counts", 2, r"attention: counts\[0\] is 2"),
        ("pages", -(2**31), r"attention: pages\[0, 0\] is -2147483648"),
    ],
)
def test_a_bad_value_that_a_graph_computes_spoils_one_run(dev, table, value, message):
    good = {"positions": 0, "slots": 0, "lengths": 1, "counts": 1, "pages": 0}
    reals = {name: dev.tensor([x], "f32") for name, x in good.items()}
    x, angles = dev.tensor(torch.ones(1, 1, 8)), dev.tensor(zeros(8, 4))
    caches = [dev.tensor(zeros(2, 4, 1, 8)) for _ in "kv"]
    with dev.record() as graph:
        tables = {name: devclient.cast(real, "int32") for name, real in reals.items()}
        tables["pages"] = tables["pages"].reshape(1, 1)
        k = devclient.rope(x, angles, angles, positions=tables.pop("positions"))
        written = devclient.cache_write(k, x, tables.pop("slots"), *caches)
        out = devclient.attention(x, *caches, **tables, written=written)
    devclient.fill(reals[table], value)
    graph.run()
    with pytest.raises(devclient.Error, match=message):
        out.numpy()
    devclient.fill(reals[table], good[table])
    graph.run()
    assert (out.numpy() == 1).all()


# ---- cache_write ----


@each_float
def test_cache_write_is_index_copy(dev, dtype):
    fused, slots = torch.randn(500, 3, 96).to(dtype), torch.randperm(700)[:500]
    theirs = [torch.randn(100, 7, 3, size).to(dtype) for size in (64, 32)]
    ours, both = [dev.tensor(cache) for cache in theirs], dev.tensor(fused)
    assert devclient.cache_write(both[..., :64], both[..., 64:], slots, *ours).numpy() == 500
    for our_cache, cache, rows in zip(ours, theirs, fused.split([64, 32], -1), strict=True):
        cache.flatten(0, 1).index_copy_(0, slots, rows)
        assert torch.equal(torch.from_dlpack(our_cache), cache)


def test_tokens_that_share_a_slot_disturb_no_other(dev):
    k = dev.tensor(torch.arange(1.0, 5).reshape(4, 1, 1))
    caches = [dev.tensor(zeros(1, 4, 1, 1)) for _ in "kv"]
    devclient.cache_write(k, k, [3, 1, 3, 3], *caches)
    for cache in caches:
        assert cache.numpy().ravel().tolist() in ([0, 2, 0, last] for last in (1, 3, 4))


@pytest.mark.parametrize(
    ("slots", "message"),
    [
        ([7, 8], r"slots\[1\] is 8, but the cache has 8 slots, in 2 pages of 4: if it is full"),
        ([0, -1], r"slots\[1\] is -1, .* point padding at a spare slot"),
        ([0], r"k is f32\[2, 1, 8\], but must be f32\[1, 1, 8\]"),
    ],
)
def test_a_bad_write_writes_nothing(dev, slots, message):
    k, caches = dev.tensor(torch.ones(2, 1, 8)), [dev.tensor(zeros(2, 4, 1, 8)) for _ in "kv"]
    with pytest.raises(devclient.Error, match=message):
        devclient.cache_write(k, k, slots, *caches).numpy()
    assert not any(cache.numpy().any() for cache in caches)
