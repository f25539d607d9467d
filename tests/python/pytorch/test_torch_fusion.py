"""Which ops a model comes to, and that what only looks like a pattern keeps PyTorch's answer."""

import functools
import gc
import math
import random
import re

import pytest
import spellings as spelled
import torch
import transformers
from test_torch_models import DECODERS, OTHERS
from torch import nn
from torch.nn import functional
from torch_helpers import TOKENS, assert_close, logits, randomized, tiny

import devclient
import devclient.torch
from devclient.torch._graph.graph import Graph
from devclient.torch._graph.program import Program
from devclient.torch._trace import tape

pytestmark = pytest.mark.filterwarnings("error:these ops run on the host")


@pytest.fixture
def programs(monkeypatch):
    """Each that has been run or recorded."""
    seen = []

    def watched(method):
        return lambda program, *args: seen.append(program) or method(program, *args)

    for name in ("run", "record"):
        monkeypatch.setattr(Program, name, watched(getattr(Program, name)))
    with torch.no_grad():
        yield seen


def ops_of(program):
    return " ".join(step.name for step in program.steps)


def shape_of(program, operand):
    slot, layout = operand
    return layout[0] if layout else program.slots[slot].shape


# ---- Models ----

ATTENTION = "matmul rope attention matmul"
NORMED_ATTENTION = "matmul rms_norm rms_norm rope rope attention matmul"
MLP = "matmul activate matmul"
MIXTURE = "matmul route gather_rows grouped_matmul activate grouped_matmul sum_rows"
ENCODER = f"matmul attention matmul layer_norm {MLP} layer_norm"
LAST_LAYERS = {
    "llama": f"rms_norm {ATTENTION} rms_norm {MLP} rms_norm matmul",
    "qwen2": f"rms_norm {ATTENTION} rms_norm {MLP} rms_norm matmul",
    "qwen3": f"rms_norm {NORMED_ATTENTION} rms_norm {MLP} rms_norm matmul",
    "gemma3_text": f"{NORMED_ATTENTION} rms_norm rms_norm {MLP} rms_norm rms_norm matmul",
    "gpt2": f"layer_norm {ENCODER} matmul",
    "qwen3_moe": f"rms_norm {NORMED_ATTENTION} rms_norm {MIXTURE} rms_norm matmul",
    "mixtral": f"rms_norm {ATTENTION} rms_norm {MIXTURE} rms_norm matmul",
    "deepseek_v3": f"attention matmul rms_norm {MIXTURE} {MLP} binary rms_norm matmul",
    "gpt_oss": f"rms_norm {ATTENTION} rms_norm {MIXTURE} rms_norm matmul",
    "bert": f"layer_norm {ENCODER} matmul unary",
    "vit": f"layer_norm {ENCODER} matmul",
    "t5": f"attention matmul rms_norm {MLP} rms_norm binary matmul",
    "whisper": f"attention matmul layer_norm {MLP} layer_norm matmul",
}


@pytest.mark.parametrize(("attention", "dtype"), [(None, torch.bfloat16), ("eager", torch.float32)])
@pytest.mark.parametrize("family", LAST_LAYERS)
def test_the_ops_of_a_layer(dev, programs, family, attention, dtype):
    if family in DECODERS:
        model, inputs = tiny(family, attn_implementation=attention), {"input_ids": TOKENS}
    else:
        auto, sizes, inputs = OTHERS[family]
        config = transformers.AutoConfig.for_model(family, attn_implementation=attention, **sizes)
        model = randomized(auto.from_config(config))
    model.config.use_cache = False
    inputs = {name: x.to(dtype) if x.is_floating_point() else x for name, x in inputs.items()}
    devclient.torch.to(model.to(dtype), dev)(**inputs)
    ending = ops_of(programs[-1]).split()[-len(LAST_LAYERS[family].split()) :]
    assert " ".join(ending) == LAST_LAYERS[family]


def test_a_step_has_the_ops_of_the_c_decoder(dev, programs):
    model = devclient.torch.to(tiny("llama"), dev, weight_dtype="qint4", activation_dtype="int8")
    model.generate(TOKENS, max_new_tokens=2, do_sample=False)
    layer = (
        "rms_norm quantize matmul rope cache_write attention quantize matmul "
        "rms_norm quantize matmul activate quantize matmul "
    )
    assert ops_of(programs[-1]).endswith(2 * layer + "rms_norm quantize matmul")


@pytest.mark.parametrize("kept", [1, 2])
def test_the_last_layer_ends_with_only_the_rows_that_are_kept(dev, programs, kept):
    model = tiny("llama")
    expected = logits(model)[:, -kept:]
    assert_close(devclient.torch.to(model, dev)(TOKENS, logits_to_keep=kept).logits, expected)
    products = [step for step in programs[-1].steps if step.name == "matmul"]
    rows = [shape_of(programs[-1], step.operands[0])[0] for step in products]
    assert rows == 5 * [TOKENS.numel()] + 4 * [len(TOKENS) * kept]


def test_only_the_hidden_state_crosses_between_devices(daemon, dev, programs):
    model = tiny("llama")
    expected = logits(model)
    with devclient.connect(daemon.endpoints[1], "cpu:1") as other:
        assert_close(logits(devclient.torch.to(model, [dev, other])), expected)
    assert [len(stage.arrivals) for stage in programs[-1].stages] == [0, 1]


@pytest.mark.parametrize("weight_dtype", [None, "qint8"])
def test_a_neighbour_that_gets_new_values_is_multiplied_apart(dev, programs, weight_dtype):
    model, changed = tiny("qwen2"), tiny("qwen2")
    devclient.torch.to(model, dev, weight_dtype=weight_dtype).generate(TOKENS, max_new_tokens=2)
    for each in (model, changed):
        each.model.layers[0].self_attn.k_proj.weight.copy_(torch.eye(32, 64) * 4)
    devclient.torch.to(changed, dev, weight_dtype=weight_dtype)
    assert_close(logits(model), logits(changed))
    apart, joined = (ops_of(each).count("matmul") for each in programs[-2:])
    assert apart == joined + 2
    assert torch.equal(*(each.generate(TOKENS, max_new_tokens=4) for each in (model, changed)))


# ---- Patterns, and near misses ----


class Function(nn.Module):
    """Of its own parameters, by their names. Lengths are equal, so a wrong axis still fits."""

    SHAPES = {
        **dict.fromkeys(("x", "y", "m", "n"), (8, 8)),
        **dict.fromkeys(("w", "b"), (8,)),
        **dict.fromkeys(("k", "v"), (2, 2, 8, 8)),
        "q": (2, 4, 8, 8),
        "angles": (8, 4),
        "sinks": (4, 1, 1),
        "stack": (8, 8, 8),
    }

    def __init__(self, function, seed=0):
        super().__init__()
        self.function, generator = function, torch.Generator().manual_seed(seed)
        for name, shape in self.SHAPES.items():
            self.register_parameter(name, nn.Parameter(torch.randn(shape, generator=generator)))

    def forward(self):
        return self.function(self)


def norm(**changes):
    return lambda p: spelled.rms_norm(p.x, p.w, **changes)


def rope(spelling=spelled.rope, **changes):
    return lambda p: spelling(p.q, p.angles, **changes)


def attention(scores=lambda p, s: s * 0.3, weigh=lambda p, s: s.softmax(-1), **changes):
    return lambda p: spelled.attention(
        p.q, p.k, p.v, scores=lambda s: scores(p, s), weigh=lambda s: weigh(p, s), **changes
    )


def mixture(router=lambda p: spelled.top_softmax(p.y), **changes):
    return lambda p: spelled.experts(p.x, p.stack, p.m, *router(p), **changes)


def weighed_first(**changes):
    return lambda p: spelled.experts_weighed_first(
        p.x, p.stack, p.m, *spelled.top_softmax(p.y), **changes
    )


def grouped(**changes):
    return mixture(lambda p: spelled.in_groups(p.y, p.b.abs(), **changes))


def also(intermediate, rest):
    """Returns both."""
    return lambda p: (value := intermediate(p), rest(p, value))


def twice(angles):
    return angles.repeat_interleave(2, -1)


def pairs(x):
    return x[..., ::2], x[..., 1::2]


def packed(p, mask):
    heads = p.q[:, :, 0].reshape(2, 2, 2, 8)
    return functional.scaled_dot_product_attention(heads, p.k, p.v, mask)


def varying(x):
    """The same values, which the graph does not take for a weight's."""
    return x + ZEROS


def ending_in_a_scalar(p):
    row = torch.zeros_like(p.w)
    row[:7], row[7] = p.w[1:], p.b[0]
    return row


ZEROS = torch.zeros(8)
HIDDEN = torch.ones(8, 8, dtype=torch.bool).triu(1)
EXPERTS = "route gather_rows grouped_matmul sum_rows"

# Each ends with those ops, but for copies into the layout that PyTorch's result has.
MATCHES = {
    "rms": (norm(), "rms_norm"),
    "rms, offset": (norm(offset=1), "rms_norm"),
    "rms, infinite offset": (norm(offset=math.inf), "rms_norm"),
    "rms, bias": (lambda p: spelled.rms_norm(p.x, p.w) + p.b, "rms_norm"),
    "rms, twice weighted": (lambda p: spelled.rms_norm(p.x, p.w) * p.b, "rms_norm binary"),
    "rms, by a column": (lambda p: spelled.rms_norm(p.x, p.w[:, None]), "rms_norm binary"),
    "rms, weight after bias": (lambda p: (spelled.rms_norm(p.x, 1) + p.b) * p.w, "rms_norm binary"),
    "rms, sum kept": (also(lambda p: p.x + p.y, lambda p, s: spelled.rms_norm(s, p.w)), "rms_norm"),
    "rms, sum as weight": (lambda p: spelled.rms_norm(s := p.x + p.y, s[0]), "binary rms_norm"),
    "rms, part of a sum": (lambda p: spelled.rms_norm((p.x + p.y)[1:], p.w), "binary rms_norm"),
    "layer norm": (lambda p: spelled.layer_norm(p.x, p.w), "layer_norm"),
    "layer norm, other mean": (lambda p: spelled.layer_norm(p.x, p.w, mean_dim=0), "rms_norm"),
    "rope": (rope(), "rope"),
    "rope, pairs": (rope(rotate=spelled.rotate_pairs, repeat=twice), "rope"),
    "rope, halves": (rope(spelled.rope_by_halves), "rope"),
    "rope, pairs to halves": (rope(spelled.rope_by_halves, split=pairs), "rope"),
    "rope, stacked": (rope(spelled.rope_by_halves, split=pairs, join=torch.stack), "rope"),
    "rope, halves to pairs": (rope(spelled.rope_by_halves, join=torch.stack), "rope"),
    "rope, wider tables": (lambda p: spelled.rope(p.q.bfloat16(), p.angles), "rope"),
    "rope, partial": (rope(spelled.partial_rope), "rope"),
    "rope, other rest": (rope(spelled.partial_rope, rest=slice(2, 6)), "rope"),
    "attention": (attention(), "attention"),
    "attention, masks": (attention(lambda p, s: p.m + s / 3 + p.w), "binary attention"),
    "attention, hidden": (attention(lambda p, s: s.masked_fill(HIDDEN, -math.inf)), "attention"),
    "attention, both": (attention(lambda p, s: (s + p.m).where(~HIDDEN, -math.inf)), "attention"),
    "attention, cap": (attention(lambda p, s: (s * 0.3 / 2).tanh() * 2 + p.m), "attention"),
    "attention, sinks": (attention(weigh=lambda p, s: spelled.with_sinks(s, p.sinks)), "attention"),
    "attention, tiled": (attention(tiled=True), "copy copy attention"),
    "attention, packed": (lambda p: packed(p, p.m[:2, None, None]), "attention"),
    "attention, packed masks": (lambda p: packed(p, p.m[:4].view(2, 2, 8)), "attention"),
    "gelu": (lambda p: p.x * 0.5 * (1 + torch.erf(p.x / math.sqrt(2))), "activate"),
    "gelu, tanh": (lambda p: spelled.gelu_tanh(p.x), "activate"),
    "silu": (lambda p: p.x * p.x.sigmoid(), "activate"),
    "gate": (lambda p: functional.silu(p.x @ p.m) * (p.x @ p.n), "matmul matmul activate"),
    "gate, chunks": (lambda p: p.x[:, :4].relu() * p.x[:, 4:], "activate"),
    "gate, second": (lambda p: p.x[:, 4:].relu() * p.x[:, :4], "activate binary"),
    "gate, broadcast": (lambda p: (p.x @ p.m).relu() * (p.w @ p.n), "binary"),
    "gate, kept": (also(lambda p: p.x @ p.m, lambda p, g: g.relu() * (p.x @ p.n)), "activate"),
    "gate, clamped": (lambda p: spelled.clamped_swiglu(p.x), "activate"),
    "experts": (mixture(), EXPERTS),
    "experts, weighed first": (weighed_first(), EXPERTS),
    "experts, top first": (mixture(lambda p: spelled.softmax_of_top(p.y)), EXPERTS),
    "experts, groups": (grouped(), EXPERTS),
    "experts, one group": (grouped(count=1), EXPERTS),
    "experts, groups of three": (grouped(top=3), EXPERTS),
    "experts, kept": (
        also(lambda p: spelled.top_softmax(p.y), lambda p, r: mixture(lambda _: r)(p)),
        f"{EXPERTS} cast",
    ),
    "bias": (lambda p: p.x @ p.m + p.b, "matmul"),
    "bias, of rows": (lambda p: p.x @ p.m + p.b[:, None], "matmul binary"),
    "bias, transposed": (lambda p: (p.x @ p.m).T + p.b, "matmul binary"),
    "bias, kept": (also(lambda p: p.x @ p.m, lambda p, y: y + p.b), "matmul binary"),
    "part of a cat": (lambda p: torch.cat((p.x.exp(), p.y), 1)[:, 9:12] * 1 + p.w[:3], "binary"),
    "across a cat": (lambda p: torch.cat((p.x, p.y), 1)[:, 7:10].exp(), "copy copy unary"),
    "rounded": (lambda p: p.x.exp().bfloat16().float(), "unary cast cast"),
    "some rows": (lambda p: ((varying(p.x) @ p.m).relu() + p.w)[1::3] @ p.n, "matmul"),
    "some rows, mixed": (lambda p: ((y := varying(p.x) @ p.m) + y.T)[1::3] @ p.n, "matmul"),
    "some rows, twice": (
        lambda p: (
            (
                (varying(p.q).transpose(1, 2).contiguous() + p.k[0, 0, :4]).view(64, 8)[3:50:3]
                @ p.m
            ).sin()[1::2]
            @ p.n
        ),
        "matmul unary matmul",
    ),
    "some rows, of a copy": (
        lambda p: varying(p.q).transpose(0, 1).reshape(p.q.shape)[..., 2:4, :] @ p.n,
        "matmul",
    ),
    "some rows, of a long chain": (
        lambda p: functools.reduce(lambda x, _: x.sin(), range(1100), varying(p.x))[-1:] @ p.m,
        "unary matmul",
    ),
    "a row and a scalar": (ending_in_a_scalar, "copy"),
}

MISSES = {
    "rms_norm": [
        norm(dim=0),
        norm(eps=0),
        norm(power=4),
        norm(reduce=torch.sum),
        norm(of=torch.t),
        norm(of=lambda x: x[:, :4]),
        norm(of=lambda x: x[:1]),
        norm(reduce=lambda x, dim, keepdim: x.mean(dim)),
    ],
    "rope": [
        rope(repeat=lambda a: torch.cat((a, a + 1), -1)),
        rope(repeat=lambda a: torch.cat((a, a.flip(-1)), -1)),
        rope(repeat=twice),
        rope(rotate=spelled.rotate_pairs),
        rope(rotate=lambda x: torch.cat((x[..., 4:], -x[..., :4]), -1)),
        rope(rotate=lambda x: torch.cat((-x[..., :4], x[..., 4:]), -1)),
        rope(rotate=lambda x: spelled.rotate_half(x.mT)),
        rope(spelled.rope_by_halves, sign=-1),
        rope(spelled.rope_by_halves, split=lambda x: (x[..., :4], x[..., 3:7])),
        lambda p: p.q * p.m + spelled.rotate_half(p.q) * p.n,
    ],
    "attention": [
        attention(weigh=lambda p, s: s.softmax(-2)),
        attention(weigh=lambda p, s: s.softmax(-1).mT),
        attention(weigh=lambda p, s: s.log_softmax(-1)),
        attention(weigh=lambda p, s: s.softmax(-1) * p.w),
        attention(lambda p, s: (s + p.m) * 0.3),
        attention(lambda p, s: s * p.m),
        attention(lambda p, s: s * -0.3),
        attention(lambda p, s: s.mT),
        attention(lambda p, s: s.masked_fill(HIDDEN, -1.0)),
        attention(lambda p, s: (s + p.m).tanh() * 2),
        attention(lambda p, s: (s / 1e7).tanh() * 1e7),
        attention(weigh=lambda p, s: spelled.with_sinks(s, p.sinks, slice(1, None))),
        attention(weigh=lambda p, s: spelled.with_sinks(s, p.w[:, None])),
    ],
    "activate": [
        *(
            lambda p, change=change: spelled.gelu_tanh(p.x, **change)
            for change in ({"half": 0.6}, {"cubic": 0.0447}, {"one": 2.0}, {"power": 2.0})
        ),
        *(
            lambda p, change=change: spelled.clamped_swiglu(p.x, **change)
            for change in ({"top": 0.9}, {"bottom": -0.2}, {"gate_top": 0.2}, {"one": 2})
        ),
        lambda p: p.x * (1.702 * p.x).sigmoid(),
        lambda p: p.x * p.x.T.sigmoid(),
    ],
    "route": [
        mixture(lambda p: spelled.top_softmax(p.y, dim=0)),
        mixture(lambda p: spelled.top_softmax(p.y, largest=False)),
        mixture(lambda p: spelled.top_softmax(p.y, norm_dim=0)),
        mixture(lambda p: spelled.top_softmax(p.y, eps=0.1)),
        mixture(lambda p: spelled.softmax_of_top(p.y, dim=0)),
        mixture(lambda p: (spelled.top_softmax(p.n)[0], spelled.top_softmax(p.y)[1])),
        mixture(inverse=False),
        grouped(left_out=0.0),
        grouped(biased_weights=True),
        grouped(best=False),
    ],
}


def run(dev, function, seed=0):
    """What the device gives, once it has been compared with PyTorch."""
    model = Function(function, seed)
    expected = model()
    actual = devclient.torch.to(model, dev)()
    assert_close(actual, expected)
    return actual


@pytest.mark.parametrize("name", MATCHES)
def test_a_pattern(dev, programs, name):
    function, ending = MATCHES[name]
    run(dev, function)
    assert re.search(f"{ending}( copy)*$", ops_of(programs[-1]))


@pytest.mark.parametrize(
    ("op", "number"), [(op, i) for op, misses in MISSES.items() for i in range(len(misses))]
)
def test_a_near_miss(dev, programs, op, number):
    run(dev, MISSES[op][number])
    assert op not in ops_of(programs[-1]).split()


@pytest.mark.parametrize("name", ["some rows", "some rows, of a long chain"])
def test_rows_that_are_not_read_are_not_computed(dev, programs, name):
    run(dev, MATCHES[name][0])
    assert all(shape_of(programs[-1], step.operands[0])[0] < 8 for step in programs[-1].steps)


@pytest.mark.parametrize("changes", [{"divisor": 3}, {"top_bin": 15}])
def test_experts_that_get_other_rows_than_the_route_has(dev, programs, changes):
    run(dev, mixture(**changes))
    assert "top_k" in ops_of(programs[-1])


@pytest.mark.parametrize("changes", [{"absent": 2}, {"absent": 7}, {"weights_sorted": False}])
def test_experts_that_are_absent_or_otherwise_weighed(dev, programs, changes):
    run(dev, weighed_first(**changes))
    assert ops_of(programs[-1]) != EXPERTS


def test_attention_with_an_infinite_scale_is_left_to_the_host(dev, programs):
    model = Function(
        lambda p: functional.scaled_dot_product_attention(p.k, p.k, p.v, scale=math.inf)
    )
    expected = model()
    with pytest.warns(UserWarning, match="its scale is inf"):
        torch.testing.assert_close(devclient.torch.to(model, dev)(), expected, equal_nan=True)


def test_quantised_rows_with_a_gap_are_multiplied_apart(dev, programs):
    class Rows(nn.Linear):
        def forward(self, x):
            return x @ self.weight[:1].T, x @ self.weight[2:3].T, x @ self.weight.T

    model = devclient.torch.to(randomized(Rows(64, 32)), dev, weight_dtype="qint8")
    first, third, whole = model(torch.linspace(-1, 2, 128).view(2, 64))
    assert_close((first, third), (whole[:, :1], whole[:, 2:3]))


@pytest.mark.parametrize("collecting", [False, True])
def test_the_cycle_collector_is_left_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(KeyError), Graph():
            raise KeyError
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


# ---- Patterns among each other ----

STEPS = [
    lambda p, x, y: x + y,
    lambda p, x, y: x * y.tanh(),
    lambda p, x, y: x.mT,
    lambda p, x, y: x.transpose(0, 1).contiguous().view(x.shape),
    lambda p, x, y: x[:, :1].expand(x.shape),
    lambda p, x, y: x[..., -1:, :].expand(x.shape),
    lambda p, x, y: x * 1 + p.b,
    lambda p, x, y: x @ p.m / 3,
    lambda p, x, y: functional.linear(x, p.stack[1]) / 3 + p.b,
    lambda p, x, y: functional.linear(x, p.stack[2]) + p.w,
    lambda p, x, y: functional.silu(x @ p.stack[3].T) * (x @ p.stack[4].T).tanh(),
    lambda p, x, y: (x @ p.stack[5].T).relu() * (x @ p.stack[6].T) / 9,
    lambda p, x, y: (x[..., 2:4, :] @ p.n).repeat(1, 1, 4, 1) / 3,
    lambda p, x, y: torch.cat((x, y), -1)[..., 4:12],
    lambda p, x, y: torch.cat((x, y), 1)[:, 4:],
    lambda p, x, y: spelled.rms_norm(x, p.w, eps=0.1),
    lambda p, x, y: spelled.rms_norm(x + y, p.w, eps=0.1, offset=1),
    lambda p, x, y: functional.layer_norm(x + y, (8,), p.w, p.b, 0.1),
    lambda p, x, y: spelled.gelu_tanh(x),
    lambda p, x, y: spelled.rope(x, p.angles),
    lambda p, x, y: spelled.partial_rope(x, p.angles),
    lambda p, x, y: torch.cat([spelled.rope(h, p.angles) for h in x.split([1, 3], 1)], 1),
    lambda p, x, y: spelled.rope_by_halves(x, p.angles, split=pairs),
    lambda p, x, y: spelled.attention(x, y[:, :2], y[:, 2:]),
    lambda p, x, y: ((x * 0.2) @ y.mT + p.m).softmax(-1) @ x,
]


def compare_random_graph(dev, monkeypatch, seed):
    def function(p):
        choose, values = random.Random(seed), [varying(p.q) if seed % 2 else p.q]
        for step in choose.choices(STEPS, k=8):
            values.append(step(p, choose.choice(values[-2:]), choose.choice(values)))
        return values[-1], choose.choice(values) * 1

    fused = run(dev, function, seed)
    with monkeypatch.context() as patch:
        patch.setattr(tape, "runs_every_op", lambda _: False)
        assert_close(fused, run(dev, function, seed))


def test_random_graphs_give_the_same_fused_and_unfused(dev, programs, monkeypatch):
    for seed in range(30):
        compare_random_graph(dev, monkeypatch, seed)
    fused, unfused = (sum(len(each.steps) for each in programs[i::2]) for i in (0, 1))
    assert fused < 0.7 * unfused
