"""What other libraries do to a moved model. check_libraries.py has the real ones."""

import functools

import pytest
import torch
from torch import nn
from torch_helpers import TOKENS, assert_close, counting, randomized, tiny

import devclient.torch

pytestmark = pytest.mark.filterwarnings("error:.*(Dynamo|compile)")


def refuse(graph, inputs):
    raise AssertionError(f"the back end was given {graph.code}")


def whole(model, **options):
    return torch.compile(model, **options)


def its_forward(model, **options):
    model.forward = torch.compile(model.forward, **options)
    return model


def in_place(model, **options):
    model.compile(**options)
    return model


def by_layer(model, **options):
    for layer in model.model.layers:
        layer.compile(**options)
    return model


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


@pytest.mark.parametrize("way", [whole, its_forward, in_place, by_layer])
@pytest.mark.parametrize("order", ["before the move", "after it"])
def test_batches_grow_and_each_is_one_trip(dev, way, order):
    local, model = (tiny("llama", num_hidden_layers=1) for _ in range(2))
    if order == "before the move":
        compiled = way(model, backend=refuse).to(dev)
    else:
        compiled = way(model.to(dev), backend=refuse, fullgraph=True)
    for rows in 2, 17:
        tokens = TOKENS.repeat(9, 1)[:rows, :3]
        result, trips = counting(dev, compiled, tokens)
        assert_close(result.logits, local(tokens).logits.detach())
        assert trips == 1
    answers = [each.generate(TOKENS, max_new_tokens=3) for each in (compiled, local)]
    assert torch.equal(*answers)


def test_the_code_around_a_moved_model_is_compiled(dev):
    model, graphs = randomized(nn.Sequential(nn.Linear(8, 8), nn.ReLU())), []

    def around(x):
        return model(x.sin()).cos()

    inputs = [torch.linspace(0, 1, 8 * rows).view(rows, 8) for rows in (2, 17, 33)]
    with torch.no_grad():
        expected = [around(x) for x in inputs]
        devclient.torch.to(model, dev)
        compiled = torch.compile(around, backend=lambda graph, _: graphs.append(graph) or graph)
        assert_close([compiled(x) for x in inputs], expected)
    calls = {node.target for each in graphs for node in each.graph.nodes if "call" in node.op}
    assert calls == {"sin", "cos"}


def test_a_model_that_ran_compiled_moves_and_comes_back(dev):
    model, x = randomized(nn.Sequential(nn.Linear(8, 8), nn.ReLU())), torch.ones(3, 8)
    compiled = torch.compile(model, backend="eager")
    with torch.no_grad():
        expected = compiled(x)
    for place, trips in (dev, 1), ("cpu", 0):
        model.to(place)
        actual = counting(dev, compiled, x)
        assert_close(actual, (expected, trips))


def test_a_model_on_the_host_compiles_whole():
    class Remembering(nn.Linear):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last.to(torch._C._nn._parse_to(torch.half)[1])

    model = Remembering(4, 4)
    result = torch.compile(model, backend="eager", fullgraph=True)(torch.ones(4))
    assert torch.equal(result, model.last.half())


def test_a_forward_is_replaced_and_put_back(dev):
    model, x = randomized(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))), torch.ones(8)
    plain, expected = model.forward, model(x).detach()
    moved = model.to(dev).forward
    function = moved.__func__

    def doubled(self, x):
        return function(self, x) + moved(x)

    for change, factor in (
        (functools.partial(setattr, model, "forward", doubled.__get__(model)), 2),
        (functools.partial(setattr, model, "forward", plain), 1),
        (functools.partial(setattr, model, "forward", moved), 1),
        (functools.partial(delattr, model, "forward"), 1),
    ):
        change()
        assert_close(counting(dev, model, x), (expected * factor, 1))
    assert "forward" not in vars(model.cpu())


def test_a_wrapper_of_to_may_parse_a_session(dev):
    assert torch._C._nn._parse_to(dev, torch.half)[:2] == (None, torch.half)


def test_a_mask_from_the_host_takes_the_shape_of_a_result(dev):
    class Pooling(nn.Linear):
        def forward(self, x, mask):
            y = super().forward(x)
            return (y * mask.unsqueeze(-1).expand_as(y)).sum(0)

    model, inputs = Pooling(4, 4), (torch.ones(3, 4), torch.tensor([1, 1, 0]))
    expected = model(*inputs).detach()
    assert_close(counting(dev, model.to(dev), *inputs), (expected, 1))


def test_a_pipeline_leaves_the_model_on_the_device(dev):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(96)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    models = tiny("llama"), tiny("llama").to(dev)
    pipes = [transformers.pipeline("text-generation", each, tokenizer=tokenizer) for each in models]
    expected, actual = (pipe("w3 w14", max_new_tokens=4, do_sample=False) for pipe in pipes)
    assert actual == expected and devclient.torch.session_of(pipes[1].model.lm_head) is dev
