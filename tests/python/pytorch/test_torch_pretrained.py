"""from_pretrained() and attach() make of a checkpoint what transformers does, on devices."""

import json
import shutil

import pytest
import schemes
import torch
import transformers
from harness import Daemon
from quantized_models import QuantizedModel, RoundedInputs
from safetensors.torch import load_file, save_file
from torch_helpers import TOKENS, assert_close, logits, publish, randomized, tiny
from transformers import conversion_mapping
from transformers import core_model_loading as ops

import devclient
from devclient.torch import attach, from_pretrained, session_of, to
from devclient.torch._checkpoint.folder import Folder
from devclient.torch._checkpoint.sharing import Sharing
from devclient.torch._weights.move import weights_of

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SPEECH = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8}
SPEECH |= {"decoder_ffn_dim": 8, "vocab_size": 64, "pad_token_id": 0, "max_source_positions": 8}
DECODERS = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "qwen3": {},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {},
    "gpt_neox": {},
    "qwen3_moe": {},
    "mixtral": {},
    "deepseek_v3": {},
    "gpt_oss": {},
}
OTHERS = {
    "bert": ("AutoModelForMaskedLM", {"vocab_size": 64, "intermediate_size": 32}),
    "t5": ("AutoModelForSeq2SeqLM", {"vocab_size": 64, "d_ff": 32, "d_kv": 16}),
    "vit": ("AutoModelForImageClassification", {"intermediate_size": 32, "image_size": 32}),
    "whisper": ("AutoModelForSpeechSeq2Seq", SPEECH),
}
KEPT = {"*.up_proj.*": "keep"}
GREEDY = {"max_new_tokens": 4, "do_sample": False}


def saved(folder, family, **options):
    """Saves a tiny model as it would be released, and gives what transformers loads."""
    if family in DECODERS:
        model = tiny(family, **DECODERS[family])
    else:
        auto, sizes = OTHERS[family]
        config = transformers.AutoConfig.for_model(family, **SMALL | sizes)
        model = randomized(getattr(transformers, auto).from_config(config))
    model.save_pretrained(folder)
    return type(model).from_pretrained(folder, **options)


def edit(folder, change):
    file = folder / "model.safetensors"
    tensors = {key: value.clone() for key, value in load_file(file).items()}
    save_file(change(tensors), file, {"format": "pt"})


def attached(folder, dev, name):
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_config(config)
    return attach(model, dev, name).eval()


def assert_same(model, twin):
    """In values, types and ties, with the buffers that no state dict has."""
    assert list(dict(model.named_parameters())) == list(dict(twin.named_parameters()))
    ours, theirs = (each.state_dict() | dict(each.named_buffers()) for each in (model, twin))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def device_bytes(model):
    return sum(weight.tensor.nbytes for weight in weights_of(model))


def types(model):
    return {weight.name: (weight.tensor.dtype, weight.transposed) for weight in weights_of(model)}


@pytest.fixture
def grown(dev, memory_used):
    """The bytes that the device has come to hold since the last call."""
    marks = []

    def measure():
        dev.wait()
        marks.append(memory_used())
        return marks[-1] - marks[-2] if len(marks) > 1 else None

    return measure


@pytest.mark.parametrize("family", [*DECODERS, *OTHERS])
def test_the_model_that_transformers_loads(dev, tmp_path, family):
    twin = saved(tmp_path, family, dtype=torch.float16)
    model = from_pretrained(tmp_path, dev, dtype="float16")
    fetched = dev.stats().bytes_read
    assert type(model) is type(twin) and not model.training
    assert len(list(weights_of(model))) == len(list(twin.parameters()))
    buffers = dict(twin.named_buffers()).keys() & twin.state_dict().keys()
    assert fetched < sum(twin.get_buffer(key).nbytes for key in buffers) + 8
    assert_same(model, twin)


@pytest.mark.parametrize("family", ["gpt2", "gpt_oss", "qwen3_moe"])
def test_quantising_gives_what_a_move_does(dev, tmp_path, family):
    options = {"weight_dtype": "qint4", "overrides": {"*.1.*_proj*": "qint8", "*.0.*up*": "keep"}}
    if family == "gpt2":
        del options["overrides"]["*.0.*up*"]
    twin = to(saved(tmp_path, family), dev, **options)
    for name in None, *[f"quantised {family}"] * 2:  # alone, publishing, and attaching
        model = from_pretrained(tmp_path, dev, name=name, **options)
        assert types(model) == types(twin)
        assert_same(model, twin)


@pytest.mark.parametrize("scheme", schemes.CONFIGS, ids=lambda scheme: scheme.__name__)
@pytest.mark.parametrize("mixture", [False, True])
def test_every_quantised_scheme(daemon, dev, tmp_path, scheme, mixture):
    checkpoint = QuantizedModel(tmp_path, scheme, mixture)
    folder, twin = checkpoint.folder, checkpoint.model
    publish(daemon, "scheme", folder)
    for model in from_pretrained(folder, dev), attached(folder, dev, "scheme"):
        state = model.state_dict()
        added = [state.pop(key) for key in state.keys() - twin.state_dict().keys()]
        torch.testing.assert_close(state, twin.state_dict(), rtol=1e-6, atol=0)
        assert not any(bias.any() for bias in added)
        # In layer 1, GPTQ gives an expert's gate and up different orders.
        floats = [
            w.name
            for w in weights_of(model)
            if w.name.endswith(("_proj", "_proj.weight")) and not w.quantized
        ]
        assert floats == ["model.layers.1.mlp.experts.gate_up_proj"] * (
            mixture and scheme is schemes.gptq
        )
    if not mixture:
        with RoundedInputs(checkpoint.layers):
            expected = logits(twin)
        assert (logits(model) - expected).abs().median() < 1e-3


def test_a_quantised_checkpoint_is_not_quantised_again(dev, tmp_path):
    folder = QuantizedModel(tmp_path, schemes.awq, False).folder
    with pytest.raises(devclient.InvalidError, match="already quantised, by AWQ"):
        from_pretrained(folder, dev, "qint8")
    assert not hasattr(from_pretrained(folder, dev).config, "quantization_config")


def test_a_bias_that_a_quantiser_gave_an_expert_is_not_dropped(dev, tmp_path):
    change = {"model.layers.0.mlp.experts.1.up_proj.quant_bias": torch.ones(128, dtype=torch.int32)}
    folder = QuantizedModel(tmp_path, schemes.modelslim, True).folder
    edit(folder, lambda tensors: tensors | change)
    with pytest.raises(devclient.InvalidError, match=r"quantiser added \S*experts.1.up_proj.bias,"):
        from_pretrained(folder, dev)


def test_gpt_oss_as_it_is_released(dev, tmp_path):
    twin = tiny("gpt_oss", intermediate_size=64)
    twin.config.quantization_config = {"quant_method": "mxfp4"}
    state = twin.state_dict()
    for name in [name for name in state if name.endswith("_proj")]:
        weight = state.pop(name)
        packed = dev.tensor(weight.mT, "mxfp4")
        weight.copy_(torch.from_dlpack(packed).mT)
        state[f"{name}_scales"] = torch.from_dlpack(packed.scales)
        state[f"{name}_blocks"] = torch.from_dlpack(packed.elements).unflatten(-1, (-1, 16))
    save_file(state, tmp_path / "model.safetensors")
    twin.config.save_pretrained(tmp_path)
    auto = transformers.AutoModelForCausalLM
    for name in None, "released":
        model = from_pretrained(tmp_path, dev, model_class=auto, name=name)
        assert types(model)["model.layers.0.mlp.experts.down_proj"] == ("mxfp4", True)
        assert_close(logits(model), logits(twin))
    others = types(from_pretrained(tmp_path, dev, "qint8", model_class=auto)).values()
    assert {dtype for dtype, _ in others} == {"f32", "qint8", "mxfp4"}


@pytest.mark.parametrize("quantize", [[], ["--quantize", "qint4"]])
@pytest.mark.parametrize("family", ["mixtral", "deepseek_v3"])
def test_sessions_share_the_experts_that_devctl_published(
    daemon, dev, grown, tmp_path, family, quantize
):
    twin = saved(tmp_path, family)
    publish(daemon, "experts", tmp_path, *quantize)
    dev.attach("experts").save(tmp_path / "before")
    grown()
    with devclient.connect(daemon.endpoint) as other:
        first, second = attached(tmp_path, dev, "experts"), attached(tmp_path, other, "experts")
        assert grown() <= 0  # it saves the padding before each entry's scales
        if quantize:
            twin = to(twin, dev, weight_dtype="qint4").cpu()
        assert_same(first, twin)
        assert_close(logits(second), logits(twin))
    dev.attach("experts").save(tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_a_name_publishes_once(daemon, dev, grown, monkeypatch, node, tmp_path):
    twin = saved(tmp_path, "qwen3_moe")
    with devclient.connect(daemon.endpoint) as first:
        for keep in False, True:
            from_pretrained(tmp_path, first, "qint8", name="once", keep=keep)
    assert [each.durability for each in node.modules() if each.name == "once"] == ["kept"]
    monkeypatch.delattr(Folder, "weights")
    grown()
    model = from_pretrained(tmp_path, dev, "qint8", name="once")
    assert grown() <= 0 and dev.stats().bytes_written == 0
    assert_same(model, to(twin, dev, weight_dtype="qint8"))


def test_a_name_is_never_taken_for_other_weights(daemon, dev, tmp_path):
    folder, copy = tmp_path / "folder", tmp_path / "copy"
    twin = to(saved(folder, "llama"), dev, weight_dtype="qint4")
    from_pretrained(folder, dev, "qint4", name="taken")
    shutil.copytree(folder, copy)
    assert_same(from_pretrained(copy, dev, "qint4", name="taken"), twin)
    for asked in {}, {"weight_dtype": "qint8"}, {"weight_dtype": "qint4", "overrides": KEPT}:
        with pytest.raises(devclient.InvalidError, match="with weight_dtype='qint4', not"):
            from_pretrained(folder, dev, name="taken", **asked)

    def train(tensors):
        tensors["model.layers.1.mlp.up_proj.weight"][-1, -1] += 1
        return tensors

    edit(folder, train)
    with devclient.connect(daemon.endpoint, "cpu:1") as other:
        for devices in dev, [other, dev]:
            with pytest.raises(devclient.InvalidError, match="cpu:0 holds other weights"):
                from_pretrained(folder, devices, "qint4", name="taken")
    publish(daemon, "taken", copy)
    with pytest.raises(devclient.InvalidError, match=r"use attach\(\)"):
        from_pretrained(folder, dev, name="taken")


def test_processes_that_race_for_a_name_end_with_one_copy(
    daemon, dev, grown, monkeypatch, tmp_path
):
    twin, load, models = saved(tmp_path, "mixtral"), Sharing._load, []

    def overtaken(*arguments):
        monkeypatch.undo()
        models.append(from_pretrained(tmp_path, other, name="raced"))
        return load(*arguments)

    grown()
    monkeypatch.setattr(Sharing, "_load", overtaken)
    with devclient.connect(daemon.endpoint) as other:
        models.append(from_pretrained(tmp_path, dev, name="raced"))
        assert grown() <= device_bytes(models[0])
        for model in models:
            assert_same(model, twin)


def test_the_device_keeps_nothing_that_was_converted(dev, grown, tmp_path):
    saved(tmp_path, "qwen3_moe")
    grown()
    model = from_pretrained(tmp_path, dev, dtype=torch.bfloat16)
    assert grown() <= device_bytes(model) == 2 * model.num_parameters()


@pytest.mark.parametrize("name", [None, "split"])
def test_each_device_gets_its_own_entries(daemon, dev, tmp_path, name):
    twin = saved(tmp_path, "mixtral")
    with devclient.connect(daemon.endpoint, "cpu:1") as other:
        models = [from_pretrained(tmp_path, [dev, other], name=name)]
        if name:
            models.append(attached(tmp_path, [dev, other], name))
            with (
                devclient.connect(dev.endpoint) as same,
                pytest.raises(ValueError, match="one session for each"),
            ):
                from_pretrained(tmp_path, [dev, same], name="twice")
            assert sum(each.attach(name).nbytes for each in (dev, other)) == device_bytes(models[0])
            assert_same(from_pretrained(tmp_path, other, name=name), twin)  # it had only a share
        for model in models:
            assert [session_of(layer.mlp.experts) for layer in model.model.layers] == [dev, other]
            assert_close(logits(model), logits(twin))


def test_a_model_that_does_not_fit_says_by_how_much(small_daemon, tmp_path):
    tiny("llama", vocab_size=12288).save_pretrained(tmp_path)
    with devclient.connect(small_daemon.endpoint) as dev:
        with pytest.raises(devclient.ResourceError, match=r"is 2.\d MiB too large.*weight_dtype"):
            from_pretrained(tmp_path, dev)
        assert dev.stats().bytes_written == 0
        assert device_bytes(from_pretrained(tmp_path, dev, "qint8")) < 2 << 20


def test_options(dev, tmp_path):
    twin = tiny("llama").bfloat16()
    twin.generation_config.update(max_new_tokens=3, eos_token_id=[7, 8])
    twin.save_pretrained(tmp_path / "part")
    model = from_pretrained(tmp_path, dev, subfolder="part", attn_implementation="eager")
    assert (model.dtype, model.config._attn_implementation) == (torch.bfloat16, "eager")
    assert (model.generation_config.max_new_tokens, model.generation_config.eos_token_id) == (
        3,
        [7, 8],
    )

    folder = tmp_path / "part"
    assert from_pretrained(folder, dev, eos_token_id=5).generation_config.eos_token_id == 5
    (folder / "generation_config.json").unlink()
    settings = json.loads((folder / "config.json").read_text()) | {"num_beams": 2, "dtype": None}
    (folder / "config.json").write_text(json.dumps(settings))
    model = from_pretrained(folder, dev)
    assert (model.dtype, model.generation_config.num_beams) == (torch.bfloat16, 2)
    auto = transformers.AutoModel
    assert_same(from_pretrained(folder, dev, model_class=auto), auto.from_pretrained(folder))
    with pytest.warns(UserWarning, match=r"no place for its model.layers.1\."):
        assert len(from_pretrained(folder, dev, num_hidden_layers=1).model.layers) == 1
    with pytest.raises(devclient.InvalidError, match=r"lacks model.layers.2\."):
        from_pretrained(folder, dev, num_hidden_layers=3)
    with pytest.raises(devclient.InvalidError, match="dtype is float64"):
        from_pretrained(folder, dev, dtype="float64")
    with pytest.raises(devclient.NotFoundError, match=r"names Unknown.*model_class"):
        from_pretrained(folder, dev, architectures=["Unknown"])
    with pytest.raises(devclient.NotFoundError, match=r"no architectures.*model_class"):
        from_pretrained(folder, dev, architectures=None)


def test_the_files_that_transformers_would_take(dev, tmp_path):
    folder = tmp_path / "snapshots" / "c0ffee"
    saved(folder, "llama")
    shutil.copy(folder / "model.safetensors", folder / "old.safetensors")
    edit(folder, lambda tensors: {key: value + 1 for key, value in tensors.items()})
    settings = json.loads((folder / "config.json").read_text())
    settings["transformers_weights"] = "old.safetensors"
    (folder / "config.json").write_text(json.dumps(settings))
    (tmp_path / "refs").mkdir()
    (tmp_path / "refs" / "main").write_text("c0ffee")
    twin = transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert_same(from_pretrained(tmp_path, dev), twin)

    with pytest.raises(devclient.InvalidError, match="is not in its folder"):
        from_pretrained(folder, dev, transformers_weights="../c0ffee/old.safetensors")
    with pytest.raises(devclient.InvalidError, match="is a file"):
        from_pretrained(folder / "old.safetensors", dev)
    with pytest.raises(devclient.NotFoundError, match="no folder"):
        from_pretrained(folder / "absent", dev)
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(devclient.InvalidError, match="PEFT adapter"):
        from_pretrained(folder, dev)


def test_a_missing_expert_is_named(dev, tmp_path):
    saved(tmp_path, "qwen3_moe")
    edit(tmp_path, lambda all: {k: v for k, v in all.items() if "1.mlp.experts.2.up" not in k})
    with pytest.raises(
        devclient.InvalidError, match=r"cannot be converted to \S*1.mlp.experts.gate_up"
    ):
        from_pretrained(tmp_path, dev)


class Doubling(ops.ConversionOps):
    def convert(self, input_dict, target_patterns, **_):
        return {target_patterns[0]: 2 * next(iter(input_dict.values()))[0]}


def converting(monkeypatch, *rules):
    """transformers' mapping for Llama is then those rules."""
    conversion_mapping.get_checkpoint_conversion_mapping("llama")
    rules = [ops.WeightConverter(*rule) for rule in rules]
    monkeypatch.setitem(conversion_mapping._checkpoint_conversion_mapping_cache, "llama", rules)


@pytest.mark.parametrize("weight_dtype", [None, "qint4"])
def test_every_kind_of_conversion(dev, monkeypatch, tmp_path, weight_dtype):
    qkv = [f"{each}_proj.weight" for each in "qkv"]
    converting(
        monkeypatch,
        ("qkv.weight", qkv, [ops.Split(0)]),
        ("both.weight", ["gate_proj.weight", "up_proj.weight"], [ops.Interleave(0), ops.Chunk(0)]),
        ("flipped.weight", "down_proj.weight", [ops.Transpose()]),
        (["left.weight", "right.weight"], "o_proj.weight", [ops.Concatenate(1)]),
        (["top.weight", "bottom.weight"], "lm_head.weight", [ops.Concatenate(0)]),
        ("paired.weight", "input_layernorm.weight", [ops.PermuteForRope()]),
    )
    tiny("llama").save_pretrained(tmp_path)

    def uneven(tensors):
        head = torch.cat([tensors["top.weight"], tensors["bottom.weight"]])
        assert any("flipped" in key for key in tensors)
        return tensors | {"top.weight": head[:9].clone(), "bottom.weight": head[9:].clone()}

    edit(tmp_path, uneven)
    twin = to(
        transformers.LlamaForCausalLM.from_pretrained(tmp_path), dev, weight_dtype=weight_dtype
    )
    for name in None, f"converted {weight_dtype}":
        model = from_pretrained(tmp_path, dev, weight_dtype, name=name)
        assert_same(model, twin)
        assert_close(logits(model), logits(twin))


def test_a_conversion_that_computes_is_refused(dev, monkeypatch, tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    converting(monkeypatch, ("lm_head.weight", "lm_head.weight", [Doubling()]))
    with pytest.raises(
        devclient.InvalidError, match=r"lm_head.weight cannot be converted.*aten.mul"
    ):
        from_pretrained(tmp_path, dev)


def test_a_model_carries_on_after_a_restart(tmp_path):
    twin = saved(tmp_path, "qwen3_moe")
    expected = twin.generate(TOKENS, **GREEDY)
    options = ("--device", "cpu:0", "--threads", "1", "--state-dir", tmp_path / "state")
    with Daemon(*options) as daemon:
        lost = devclient.connect(daemon.endpoint)
        model = from_pretrained(tmp_path, lost, name="kept", keep=True)
        assert_close(logits(model), logits(twin))
        assert torch.equal(model.generate(TOKENS, **GREEDY), expected)
    with Daemon(*options, listen=daemon.endpoints) as daemon, lost:
        with pytest.raises(devclient.Error):
            logits(model)
        with devclient.connect(daemon.endpoint) as dev:
            attach(model, dev, "kept")
            assert_close(logits(model), logits(twin))
            assert torch.equal(model.generate(TOKENS, **GREEDY), expected)
