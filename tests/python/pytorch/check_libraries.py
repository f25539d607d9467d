"""Other libraries on a moved model, against the same on the host: `tests/python/run libraries`.

It downloads small models, and is too slow for CI.
"""

import copy

import numpy as np
import pytest
import torch
import transformers
from torch_helpers import TOKENS, assert_close, counting, logits, randomized, tiny

import devclient.torch

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = ["A fine day.", "The river carries stones from the mountains down to the grey sea."]

pytestmark = pytest.mark.filterwarnings("error:these ops run on the host(?!.*float8)")
reads_weights = pytest.mark.filterwarnings("ignore:.*is fetched")  # as merging does


def assert_on_the_device(model):
    report = devclient.torch.report(model)
    assert report.device_bytes > 20 * report.host_bytes and not report.host_ops


def assert_same(dev, model, local, trips=1):
    """In a call, and in an answer."""
    assert_close(counting(dev, logits, model), (logits(local), trips))
    answers = [each.generate(input_ids=TOKENS, max_new_tokens=12) for each in (model, local)]
    assert torch.equal(*answers)


# ---- transformers ----


def speech():
    seconds = np.arange(32000) / 16000
    return (np.sin(1400 * seconds) * np.sin(9 * seconds)).astype(np.float32)


@pytest.mark.parametrize(
    ("task", "name", "inputs", "options"),
    [
        ("text-generation", SMOLLM2, TEXTS, {"max_new_tokens": 12, "do_sample": False}),
        ("feature-extraction", MINILM, TEXTS, {"return_tensors": True}),
        ("text-classification", SENTIMENT, TEXTS, {"batch_size": 2}),
        ("automatic-speech-recognition", "openai/whisper-tiny", [speech()], {"max_new_tokens": 8}),
    ],
    ids=["generation", "features", "classification", "speech"],
)
def test_a_pipeline(dev, task, name, inputs, options):
    local = transformers.pipeline(task, name, dtype=torch.float32)
    expected = local(inputs, **options)
    parts = {"tokenizer": name, "feature_extractor": local.feature_extractor}
    moved = transformers.pipeline(task, model=local.model.to(dev), **parts)
    actual = moved(inputs, **options)
    assert_on_the_device(moved.model)
    if task == "feature-extraction":
        assert_close(actual, expected)
    else:
        assert actual == [pytest.approx(each) if "score" in each else each for each in expected]


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_compiling_for_a_static_cache(dev, mode):
    local, model = tiny("llama"), tiny("llama").to(dev)
    model.forward = torch.compile(model.forward, mode=mode, fullgraph=True)
    model.generation_config.cache_implementation = "static"
    assert_same(dev, model, local)
    assert_same(dev, torch.compile(model, mode=mode), local)


# ---- sentence-transformers ----


@pytest.mark.parametrize(
    ("kind", "name", "method", "inputs"),
    [
        ("SentenceTransformer", MINILM, "encode", TEXTS * 20),
        ("CrossEncoder", "cross-encoder/ms-marco-MiniLM-L6-v2", "predict", [TEXTS, TEXTS[::-1]]),
    ],
    ids=["encode", "predict"],
)
def test_sentence_transformers(dev, kind, name, method, inputs):
    import sentence_transformers

    model = getattr(sentence_transformers, kind)(name)
    expected = getattr(model, method)(inputs)
    actual, trips = counting(dev, getattr(model.to(dev), method), inputs)
    assert_close(actual, expected)
    assert trips == -(-len(inputs) // 32)
    assert_on_the_device(model)
    assert devclient.torch.report(model.to("cpu")).device_bytes == 0


# ---- PEFT ----


def adapted(model, kind="lora", name="default"):
    """With an adapter that changes the answer, and is the same whatever the model's place."""
    import peft

    layers = ["c_attn"] if model.config.model_type == "gpt2" else ["q_proj", "v_proj", "down_proj"]
    lora = {"r": 4, "target_modules": layers, "fan_in_fan_out": layers == ["c_attn"]}
    task = {"task_type": "CAUSAL_LM"}
    config = {
        "lora": lambda: peft.LoraConfig(**lora, **task),
        "dora": lambda: peft.LoraConfig(**lora, **task, use_dora=True),
        "embedding": lambda: peft.LoraConfig(**task, target_modules=["embed_tokens", "lm_head"]),
        "saved": lambda: peft.LoraConfig(**lora, **task, modules_to_save=["lm_head"]),
        "ia3": lambda: peft.IA3Config(**task),
        "prefix": lambda: peft.PrefixTuningConfig(**task, num_virtual_tokens=3),
        "prompt": lambda: peft.PromptTuningConfig(**task, num_virtual_tokens=3),
    }[kind]()
    before = {id(each) for each in model.parameters()}
    if isinstance(model, peft.PeftModel):
        model.add_adapter(name, config)
    else:
        model = peft.get_peft_model(model, config)
    new = torch.nn.ParameterList(each for each in model.parameters() if id(each) not in before)
    randomized(new, seed=len(name))
    return model.eval()


@pytest.mark.parametrize("order", ["before the move", "after it"])
@pytest.mark.parametrize("kind", ["lora", "dora", "embedding", "saved", "ia3", "prefix", "prompt"])
@reads_weights
def test_an_adapter(dev, kind, order):
    local, model = adapted(tiny("llama"), kind), tiny("llama")
    model = adapted(model.to(dev), kind) if order == "after it" else adapted(model, kind).to(dev)
    embeds_on_its_own = (kind, order) == ("prompt", "after it")  # outside any call that has moved
    assert_same(dev, model, local, trips=1 + embeds_on_its_own)


@pytest.mark.parametrize("order", ["before the move", "after it"])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
@reads_weights
def test_adapters_are_switched_disabled_and_merged(dev, family, order):
    local, model = adapted(tiny(family)), tiny(family)
    model = adapted(model.to(dev)) if order == "after it" else adapted(model).to(dev)
    seen = [logits(local)]
    assert_same(dev, model, local)
    for change in (
        lambda each: adapted(each, name="other").set_adapter("other"),
        lambda each: each.base_model.disable_adapter_layers(),
        lambda each: each.base_model.enable_adapter_layers(),
        lambda each: each.set_adapter("default"),
    ):
        change(model), change(local)
        assert_same(dev, model, local)
        seen.append(logits(local))
    assert len({float(each.sum()) for each in seen}) == 3
    with model.disable_adapter():
        assert_close(logits(model), logits(tiny(family)))
    for step in model.merge_adapter, model.unmerge_adapter:
        step()
        assert_same(dev, model, local)
    merged = model.merge_and_unload()
    assert_same(dev, merged, local)
    assert_on_the_device(merged)


@pytest.mark.parametrize("by", ["peft", "transformers"])
def test_a_saved_adapter_loads_on_quantised_weights(dev, tmp_path, by):
    import peft

    adapted(tiny("llama")).save_pretrained(tmp_path)
    model = devclient.torch.to(tiny("llama"), dev, weight_dtype="qint8")
    local = peft.PeftModel.from_pretrained(copy.deepcopy(model), tmp_path)
    if by == "peft":
        model = peft.PeftModel.from_pretrained(model, tmp_path)
    else:
        model.load_adapter(tmp_path)
    assert_same(dev, model, local)


def test_an_answer_with_an_adapter_replays_its_steps(dev):
    model = adapted(tiny("llama").to(dev))
    for _ in range(2):
        before = dev.stats().commands
        model.generate(input_ids=TOKENS, max_new_tokens=40)
    assert dev.stats().commands - before < 40 * 20  # a step that is traced takes over a hundred


def test_an_adapter_on_a_moved_model_cannot_be_trained(dev):
    model = adapted(tiny("llama").to(dev))
    with pytest.raises(devclient.torch.GradientError):
        model(TOKENS, labels=TOKENS).loss.backward()


# ---- accelerate ----


def dispatched(model):
    import accelerate

    return accelerate.dispatch_model(model, {"": "cpu"}, main_device="cpu", force_hooks=True)


def hooked(model):
    from accelerate import hooks

    for module in model.modules():
        hooks.add_hook_to_module(module, hooks.AlignDevicesHook("cpu", io_same_device=True))
    return model


@pytest.mark.parametrize("order", ["before the move", "after it"])
@pytest.mark.parametrize("wrap", [dispatched, hooked])
def test_layers_with_accelerates_hooks(dev, wrap, order):
    from accelerate import hooks

    local, model = tiny("llama"), tiny("llama")
    model = wrap(model.to(dev)) if order == "after it" else wrap(model).to(dev)
    assert_same(dev, model, local)
    assert_on_the_device(model)
    hooks.remove_hook_from_submodules(model)
    assert_same(dev, model, local)
    assert_close(logits(model.cpu()), logits(local))


@pytest.mark.parametrize("where", ["cpu", "disk"])
def test_a_model_that_accelerate_has_offloaded(dev, tmp_path, where):
    import accelerate

    local = tiny("llama")
    if where == "cpu":
        model = accelerate.cpu_offload(tiny("llama"), "cpu")
    else:
        local.save_pretrained(tmp_path)
        places = {"model": "disk", "lm_head": "cpu"}
        model = type(local).from_pretrained(tmp_path, device_map=places, offload_folder=tmp_path)
    assert_same(dev, devclient.torch.to(model, dev), local)
    assert_on_the_device(model)


# ---- compressed-tensors ----


@pytest.mark.parametrize("state", ["wrapped", "saved"])
@pytest.mark.parametrize("scheme", ["W4A16", "W8A8", "FP8_DYNAMIC"])
@pytest.mark.filterwarnings("ignore:some of the model")
def test_layers_that_compressed_tensors_has_wrapped(dev, tmp_path, scheme, state):
    from compressed_tensors import ModelCompressor, quantization

    def build():
        model = tiny("llama", hidden_size=128, intermediate_size=128, head_dim=32)
        config = quantization.QuantizationConfig(
            config_groups={scheme: ["Linear"]}, ignore=["lm_head"]
        )
        quantization.apply_quantization_config(model, config)
        for name, parameter in model.named_parameters():
            if name.endswith(("_scale", "_zero_point")):
                step = 1 / (8 if scheme == "W4A16" else 128)
                parameter.data.fill_(step * name.endswith("_scale"))
        if state == "wrapped":
            return model
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        model.save_pretrained(tmp_path)
        compressor.update_config(tmp_path)
        return type(model).from_pretrained(tmp_path)

    local, model = build(), build().to(dev)
    actual, trips = counting(dev, logits, model)
    # An activation that is rounded may fall on the other side of a tie.
    assert (actual - logits(local)).abs().max() < (1e-4 if scheme == "W4A16" else 0.05)
    assert trips == 1 or scheme == "FP8_DYNAMIC"
    report = devclient.torch.report(model)
    assert report.device_bytes > 20 * report.host_bytes
    assert model.generate(TOKENS, max_new_tokens=3).shape == (2, 12)
