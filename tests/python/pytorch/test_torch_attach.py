"""After attach() the model has the module's values, all of them; or it is as it was."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torch_helpers import TOKENS, assert_close, logits, publish, randomized, remote_names, tiny

import devclient
from devclient.torch import attach

SMALL = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def build(auto, family, device="cpu", seed=0, **options):
    sizes = {"d_ff": 32, "d_kv": 16} if family == "t5" else {"intermediate_size": 32}
    config = transformers.AutoConfig.for_model(family, **SMALL | sizes | options)
    with torch.device(device):
        return randomized(getattr(transformers, auto).from_config(config), seed)


def network(seed=0):
    layers = nn.Embedding(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.Linear(4, 8)
    model = nn.Sequential(*layers)
    model[3].weight = model[0].weight
    for buffer in model.buffers():
        buffer += seed + 1
    return randomized(model, seed)


def attached(model, dev, state, **options):
    dev.load(state).publish("attach")
    return attach(model, dev, "attach", **options)


def assert_same_state(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def assert_refused(model, dev, state, message, **options):
    tensors, names = model.state_dict(keep_vars=True), remote_names(model)
    values = {key: value.clone() for key, value in model.state_dict().items() if not value.is_meta}
    with pytest.raises(devclient.InvalidError, match=message):
        attached(model, dev, state, **options)
    assert all(tensors[key] is value for key, value in model.state_dict(keep_vars=True).items())
    assert all(torch.equal(model.state_dict()[key], value) for key, value in values.items())
    assert remote_names(model) == names


def test_a_bool_buffer_comes_from_the_module(dev):
    source, model = network(1), network()
    source.register_buffer("mask", torch.eye(3, dtype=torch.bool))
    model.register_buffer("mask", torch.zeros(3, 3, dtype=torch.bool))
    attached(model, dev, source.state_dict())
    assert_same_state(model, source)


def edit_checkpoint(folder, edit):
    file = folder / "model.safetensors"
    tensors = {key: value.clone() for key, value in load_file(file).items()}
    save_file(edit(tensors), file, {"format": "pt"})


@pytest.mark.parametrize("device", ["meta", "cpu"])
@pytest.mark.parametrize("differs", [True, False])
def test_a_checkpoints_own_output_layer(daemon, dev, tmp_path, device, differs):
    auto, inputs = "AutoModelForSeq2SeqLM", {"input_ids": TOKENS, "decoder_input_ids": TOKENS}
    build(auto, "t5").save_pretrained(tmp_path)
    edit_checkpoint(
        tmp_path, lambda all: all | {"lm_head.weight": all["shared.weight"].roll(differs + 0)}
    )
    twin = getattr(transformers, auto).from_pretrained(tmp_path)
    publish(daemon, "t5", tmp_path)
    model = attach(build(auto, "t5", device, seed=1), dev, "t5")
    assert_close(model(**inputs).logits, twin(**inputs).logits)
    assert (model.lm_head.weight is model.shared.weight) != differs
    assert model.decoder.embed_tokens.weight is model.shared.weight
    assert model.all_tied_weights_keys == twin.all_tied_weights_keys


@pytest.mark.parametrize("start", ["meta", "cpu", "moved", "attached", "inference"])
def test_every_tensor_takes_the_modules_value(dev, start):
    with (
        torch.inference_mode(start == "inference"),
        torch.device("meta" if start == "meta" else "cpu"),
    ):
        model = network(1)
    if start == "moved":
        model.to(dev)
    if start == "attached":
        attached(model, dev, network(2).state_dict())(TOKENS[0] % 8)
    embedding = model[0].weight
    attached(model, dev, network().state_dict())
    assert_same_state(model, network())
    with torch.no_grad():
        assert_close(model(TOKENS[0] % 8), network()(TOKENS[0] % 8))
    assert model[3].weight is model[0].weight
    if start in ("cpu", "inference"):  # its other holders see the new values
        assert torch.equal(embedding, network()[0].weight)


def test_one_message_lists_every_kind_of_offender(dev):
    state = network().state_dict()
    state |= {"2.weight": torch.ones(4, 3), "1.num_batches_tracked": torch.tensor(0.5)}
    state |= {"2.weight_scale": torch.ones(()), "4.weight": state["0.weight"]}
    del state["1.running_var"], state["3.bias"]
    message = (
        r"1.num_batches_tracked is f32.*2.weight is \[4, 3\], not \[4, 4\].*"
        r"lacks 1.running_var, 3.bias; .*no place for its 2.weight_scale, 4.weight$"
    )
    for model in network(1), network(1).to(dev), network(1).to("meta"):
        assert_refused(model, dev, state, message)
    with pytest.raises(devclient.NotFoundError):
        attach(model, dev, "absent")
    model.register_buffer("table", torch.empty(3, device="meta"), persistent=False)
    assert_refused(model, dev, network().state_dict(), "buffer table")
    assert_refused(network().double(), dev, network().state_dict(), "2.weight is torch.float64")


def test_one_layer_at_two_paths_cannot_take_two_values(dev):
    layer, state = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).state_dict()
    assert_refused(nn.Sequential(layer, layer), dev, state, "0.weight and 1.weight differ")


@pytest.mark.parametrize("saved", ["model", "body"])
@pytest.mark.parametrize("part", ["model", "body"])
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({}, r"no place for its \S*layers.2\..* and 1 more"),
        ({"layers.0.mlp.up_proj.weight_scale_inv": torch.ones(1, 1)}, "weight_scale_inv"),
        ({"layers.0.self_attn.q_norm.weight": torch.ones(16)}, "q_norm"),
        ({"layers.0.mlp.up_proj.bias": torch.ones(96)}, "up_proj.bias"),
        ({"project_in.weight": torch.ones(64, 64)}, "project_in"),
    ],
)
def test_entries_that_the_model_would_not_use(dev, saved, part, extra, message):
    body = tiny("llama", num_hidden_layers=2 if extra else 3).model.state_dict() | extra
    state = {("model." if saved == "model" else "") + key: value for key, value in body.items()}
    model = tiny("llama", tie_word_embeddings=True)
    assert_refused(model if part == "model" else model.model, dev, state, message)


def test_the_models_own_head_is_no_other_tasks(dev):
    state = tiny("llama").state_dict() | {"lm_head.weight_scale": torch.ones(96, 1)}
    assert_refused(tiny("llama"), dev, state, "lm_head.weight_scale")
    classifier = build("AutoModelForSequenceClassification", "bert")
    assert_refused(classifier, dev, build("AutoModel", "bert").state_dict(), "lacks classifier")


@pytest.mark.parametrize(
    ("family", "saved", "auto"),
    [
        ("bert", "AutoModelForPreTraining", "AutoModelForMaskedLM"),
        ("bert", "AutoModelForPreTraining", "AutoModel"),
        ("llama", "AutoModelForCausalLM", "AutoModel"),
        ("t5", "AutoModelForSeq2SeqLM", "AutoModelForTextEncoding"),
    ],
)
def test_another_tasks_head_is_left_out(dev, family, saved, auto):
    twin = build(saved, family, tie_word_embeddings=False)
    state = twin.state_dict() | ({"lm_head.weight": torch.ones(64, 32)} if family == "t5" else {})
    model = attached(build(auto, family, "meta"), dev, state)
    body = (lambda model: model.encoder) if family == "t5" else (lambda model: model.base_model)
    assert_close(body(model)(TOKENS)[0], body(twin)(TOKENS)[0])


def test_what_is_outside_the_prefix_or_is_computed_is_left_out(dev):
    twin = tiny("gpt2")
    state = twin.state_dict() | {"transformer.h.1.attn.bias": torch.ones(1, 1, 4, 4)}
    block = tiny("gpt2").transformer.h[0].to("meta")
    assert_same_state(attached(block, dev, state, prefix="transformer.h.1."), twin.transformer.h[1])
    state = tiny("llama").state_dict() | {"model.rotary_emb.original_inv_freq": torch.ones(8)}
    assert_close(logits(attached(tiny("llama"), dev, state)), logits(tiny("llama")))


def test_what_the_model_lets_a_checkpoint_omit_is_made_afresh(dev):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8}
    model, twin = (
        build("AutoModelForSeq2SeqLM", "bart", seed=n, decoder_ffn_dim=8, **sizes) for n in (1, 0)
    )
    model.final_logits_bias += 1
    assert_same_state(attached(model, dev, twin.model.state_dict()), twin)


@pytest.mark.parametrize(
    ("family", "auto", "names"),
    [
        ("bert", "AutoModelForMaskedLM", {"Norm.weight": "Norm.gamma", "Norm.bias": "Norm.beta"}),
        ("gpt_neox", "AutoModelForCausalLM", {"lm_head.": "embed_out."}),
    ],
)
def test_names_that_transformers_renames(dev, family, auto, names):
    state = build(auto, family).state_dict()
    for new, old in names.items():
        state = {key.replace(new, old): value for key, value in state.items()}
    model = attached(build(auto, family, "meta"), dev, state)
    assert_close(logits(model), logits(build(auto, family)))


def test_experts_that_are_already_stacked(dev):
    model = attached(randomized(tiny("mixtral"), 1), dev, tiny("mixtral").state_dict())
    assert_close(logits(model), logits(tiny("mixtral")))


def test_an_attached_model_changes_only_its_own_weights(dev):
    def mlp(seed):
        return randomized(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 2)), seed)

    first = attached(mlp(1), dev, mlp(0).bfloat16().state_dict())
    second, x = attach(mlp(1), dev, "attach"), torch.ones(8)
    first(x)
    first.load_state_dict(mlp(2).state_dict())
    assert_close(first(x), mlp(2)(x))
    assert_close(second(x), mlp(0).bfloat16().float()(x))


def test_a_bias_is_not_taken_for_an_old_mask(dev):
    state = nn.ModuleDict({"attn": nn.Linear(4, 4)}).state_dict()
    model = nn.ModuleDict({"attn": nn.Linear(4, 4, bias=False)})
    assert_refused(model, dev, state, "no place for its attn.bias")


def test_controls_in_names_are_escaped(dev):
    name, shown = "é\u202e\x9b\n", r"é\\u202e\\x9b\\n"
    model = nn.ModuleDict({name: nn.Linear(4, 4), name * 2: nn.MultiheadAttention(4, 1)})
    with pytest.raises(devclient.InvalidError, match=f"lacks {shown}.weight.*its {shown}$"):
        attached(model, dev, {name: torch.ones(1)})
    model.to(dev)
    with pytest.warns(UserWarning, match=f"{shown}.weight is on a device"):
        model[name].weight.sum()
    assert "\n" not in repr(model[name].weight)
