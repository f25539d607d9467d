"""Checkpoints go to a device and come back, and the safetensors package judges what is saved."""

import json
import resource
import struct

import ml_dtypes
import numpy as np
import pytest
from checkpoint_files import BITS, INDEX, framed, read, tensor, write, write_index, write_shards
from harness import json_lines
from safetensors.numpy import load_file, save_file

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
WORDS = "embeddings.word_embeddings.weight"


@pytest.fixture
def load(daemon):
    """Gives the module's entries by name."""

    def run(path, *options, **how):
        json_lines(daemon.devctl("module", "load", "m", path, "--json", *options, **how))
        [shown] = json_lines(daemon.devctl("module", "show", "m", "--json"))
        return {entry.pop("name"): entry for entry in shown["entries"]}

    return run


@pytest.fixture
def save(daemon, tmp_path):
    def run(name="saved"):
        json_lines(daemon.devctl("module", "save", "m", tmp_path / name, "--json"))
        return tmp_path / name

    return run


def ties(entries):
    return {name: entry["tied_to"] for name, entry in entries.items() if entry["tied_to"]}


def test_a_file_of_the_reference_writer_comes_back_byte_for_byte(load, save, tmp_path):
    random = np.random.default_rng(0)
    arrays = {t: random.normal(size=(3, 5)).astype(t) for t in ("f2", "f4", "f8", "i1", "i8", "?")}
    arrays["large"] = random.normal(size=(1200, 1000)).astype("f4")
    save_file(arrays, tmp_path / "m", {"format": "np"})
    load(tmp_path / "m")
    assert save().read_bytes() == (tmp_path / "m").read_bytes()


def test_every_dtype_shape_and_name_comes_back(load, save, tmp_path):
    tensors = {"odd": tensor("U8", 3)}  # so that the rest are not aligned
    for dtype, bits in BITS.items():
        tensors |= {dtype: tensor(dtype, 3, 4), f"{dtype}.empty": tensor(dtype, 2, 0)}
        tensors[f"{dtype}.deep"] = tensor(dtype, *[1] * 8, 2, 2)
        if bits >= 8:
            tensors[f"{dtype}.scalar"] = tensor(dtype)
    for name in "层.权重", "😀", 'a"b\\c', "line\nbreak\x1b[2J", "../x", "pt", " ", "n" * 1024:
        tensors[name] = tensor("F16", 1)
    metadata = {"format": "pt", "": "", "é\n": '"😀"' * 30_000}
    entries = load(write(tmp_path / "m", tensors, metadata))
    assert {name: entry["shape"] for name, entry in entries.items()} == {
        name: each["shape"] for name, each in tensors.items()
    }
    assert [entries[name]["dtype"] for name in ("I8", "F64", "F4")] == ["int8", "f64", "f4"]

    saved = save()
    assert read(saved) == (tensors, metadata)
    content = saved.read_bytes()
    [length] = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + length])
    for name, each in tensors.items():
        assert (8 + length + header[name]["data_offsets"][0]) % max(
            BITS[each["dtype"]] // 8, 1
        ) == 0


def test_a_header_as_other_writers_make_it(load, save, tmp_path):
    header = b"""\r\n { "b" : {"data_offsets": [1, 2], "shape": [], "dtype": "U8", "x": [{}]},
        "__metadata__": {"k": "v"}, "a": {"dtype": "I8", "shape": [1], "data_offsets": [0, 1]}}\n"""
    (tmp_path / "m").write_bytes(framed(header.ljust(0x280), b"12"))  # it starts as a pickle does
    load(tmp_path / "m")
    assert read(save()) == read(tmp_path / "m")
    assert load(write(tmp_path / "m", {})) == {}
    assert read(save()) == ({}, None)


def test_more_shards_than_descriptors(load, save, tmp_path):
    shards = [{f"layers.{i}.weight": tensor("BF16", 4, 4)} for i in range(300)]
    index = write_shards(tmp_path, shards, alias="layers.7.weight")
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    entries = load(index, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert ties(entries) == {"alias": "layers.7.weight"}
    tensors = {name: each for shard in shards for name, each in shard.items()}
    assert read(save()) == (tensors, {"format": "pt", "alias": "layers.7.weight"})


def test_folders(load, tmp_path):
    cache = tmp_path / "models--org--name"
    for commit in "0a", "1b":
        write(cache / "blobs" / commit, {commit: tensor("F32", 2)})
        (cache / "snapshots" / commit).mkdir(parents=True)
        (cache / "snapshots" / commit / "model.safetensors").symlink_to(f"../../blobs/{commit}")
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text("1b")
    assert list(load(cache / "snapshots" / "0a")) == ["0a"]
    assert list(load(cache)) == ["1b"]

    write(tmp_path / "lora" / "adapter_model.safetensors", {"a": tensor("F32", 2)})
    (tmp_path / "lora" / "._adapter_model.safetensors").write_bytes(b"\0\5\x16\7")
    assert list(load(".", cwd=tmp_path / "lora")) == ["a"]


def test_ties_in_the_metadata_and_patterns(load, save, tmp_path):
    tensors = {"embed": tensor("F32", 4, 4), "mlp.w": tensor("F32", 2), "mlp.b": tensor("F32", 1)}
    metadata = {"head": "embed", "decoder": "embed", "note": "nothing"}
    path = write(tmp_path / "m", tensors, metadata)
    assert ties(load(path)) == {"head": "embed", "decoder": "embed"}
    assert read(save()) == (tensors, metadata)

    assert ties(load(path, "--exclude", "embed", "--exclude", "mlp.*")) == {"decoder": "head"}
    assert read(save()) == ({"head": tensors["embed"]}, {"decoder": "head", "note": "nothing"})

    entries = load(path, "--include", "mlp.*", "--include", "e*", "--exclude", "*.b")
    assert list(entries) == ["embed", "mlp.w"]
    assert read(save())[1] == {"note": "nothing"}


def write_config(folder, **settings):
    (folder / "config.json").write_text(json.dumps({"architectures": ["XForCausalLM"]} | settings))


@pytest.mark.parametrize(
    ("config", "tied"),
    [
        ({"tie_word_embeddings": True}, True),
        ({"tie_word_embeddings": True, "architectures": None}, True),
        ({"tie_word_embeddings": True, "architectures": ["HomeMade"]}, True),
        ({"tie_word_embeddings": True, "architectures": ["XModel"]}, False),
        ({"tie_word_embeddings": None}, False),
        ({"model_type": "gemma"}, True),
        (
            {"architectures": ["XChatModel"], "llm_config": {"architectures": ["XForCausalLM"]}},
            True,
        ),
        ({"model_type": "not_yet_invented"}, True),
        ({"model_type": "gemma", "tie_word_embeddings": False}, False),
        ({"model_type": "llama"}, False),
        ({"model_type": "gemma", "architectures": None}, False),
        ({"text_config": {"tie_word_embeddings": True}, "tie_word_embeddings": False}, True),
        ({"text_config": {"tie_word_embeddings": False}}, False),
        ({"text_config": {"model_type": "llama"}, "model_type": "llava"}, False),
        ({"tie_word_embeddings": True, "architectures": ["XForSequenceClassification"]}, False),
    ],
    ids=str,
)
def test_the_tie_that_a_config_implies(load, tmp_path, config, tied):
    path = write(tmp_path / "model.safetensors", {EMBEDDING: tensor("BF16", 8, 4)})
    write_config(tmp_path, **config)
    assert ties(load(tmp_path)) == ({HEAD: EMBEDDING} if tied else {})
    write(path, {EMBEDDING: tensor("BF16", 8, 4), HEAD: tensor("BF16", 8, 4)})
    assert ties(load(tmp_path)) == {}


@pytest.mark.parametrize(
    ("model_type", "names", "head"),
    [
        ("gpt2", "wte.weight wpe.weight", HEAD),
        ("t5", "shared.weight decoder.embed_tokens.weight", HEAD),
        ("gemma3", "language_model.model.embed_tokens.weight", "language_model.lm_head.weight"),
        ("whisper", "model.decoder.embed_tokens.weight", "proj_out.weight"),
        ("bert", "bert.words.weight cls.predictions.bias", "cls.predictions.decoder.weight"),
        ("bert-generation", f"bert.{WORDS} lm_head.bias", "lm_head.decoder.weight"),
        (
            "ibert",
            f"ibert.{WORDS} ibert.{WORDS}_integer lm_head.dense.weight",
            "lm_head.decoder.weight",
        ),
        ("encoder-decoder", f"decoder.transformer.wte.weight encoder.{WORDS}", f"decoder.{HEAD}"),
        (
            "encoder-decoder",
            f"decoder.bert.{WORDS} decoder.cls.predictions.bias encoder.{WORDS}",
            "decoder.cls.predictions.decoder.weight",
        ),
        (
            "encoder-decoder",
            f"decoder.roberta.{WORDS} decoder.lm_head.dense.weight encoder.{WORDS}",
            "decoder.lm_head.decoder.weight",
        ),
        ("new", "language.transformer.wte.weight", "language.lm_head.weight"),
        ("new", "body.tokens.weight body.0.mlp.weight", HEAD),
        ("new", "body.tokens.weight body.logits.weight", None),
        ("new", f"{EMBEDDING} output.weight", None),
        ("new", f"{EMBEDDING} lm_head.qweight", None),
    ],
)
def test_the_names_of_tied_heads(load, tmp_path, model_type, names, head):
    tensors = {n: tensor("BF16", 8) if "bias" in n else tensor("BF16", 8, 4) for n in names.split()}
    write(tmp_path / "model.safetensors", tensors)
    write_config(tmp_path, model_type=model_type, vocab_size=8)
    assert ties(load(tmp_path)) == ({head: names.split()[0]} if head else {})


def test_the_tie_reaches_a_single_file_and_a_saved_one(load, save, tmp_path):
    tensors = {EMBEDDING: tensor("BF16", 8, 4)}
    path = write(tmp_path / "model" / "weights", tensors)
    write_config(path.parent, tie_word_embeddings=True)
    assert ties(load(path)) == {HEAD: EMBEDDING}
    assert read(save()) == (tensors, {HEAD: EMBEDDING})
    assert ties(load(tmp_path / "saved")) == {HEAD: EMBEDDING}


def test_a_file_of_other_tensors_ignores_a_config_beside_it(load, tmp_path):
    (tmp_path / "config.json").write_text("// another program's")
    assert list(load(write(tmp_path / "weights", {"a": tensor("F32", 2)}))) == ["a"]


@pytest.mark.parametrize(
    "value",
    [
        "[NaN, Infinity,-Infinity]",
        f"[{10**30}, -{10**400}, 1e999, -1.5E+999, 1e-999]",
        json.dumps({"\0": "\0", "\ud800": "\udc00\ud800", "\\u0000": "\\", '"NaN': "😀\ud83d"}),
        '{"a": 1, "a": 2}',
        json.dumps(list(range(200_000))),
    ],
    ids=lambda value: value[:12],
)
def test_what_python_writes_is_ordinary(load, tmp_path, value):
    """The names of the tensor and the shard would be spoilt by a rewrite inside strings."""
    name, shard = 'NaN \\u0000 "-Infinity" 1e999 😀', "Infinity"
    write(tmp_path / shard, {EMBEDDING: tensor("BF16", 8, 4), name: tensor("F32", 1)})
    weights = json.dumps({EMBEDDING: shard, name: shard})[1:]
    index = f'{{"metadata": {{"x": {value}}}, "weight_map": {{"{EMBEDDING}": "old", {weights}}}'
    (tmp_path / INDEX).write_text(index)
    config = f'{{"tie_word_embeddings": false, "\\u0000": {value}, "tie_word_embeddings": true}}'
    (tmp_path / "config.json").write_text(config, encoding="utf-8-sig")
    entries = load(tmp_path)
    assert list(entries) == [EMBEDDING, name, HEAD] and ties(entries) == {HEAD: EMBEDDING}


@pytest.mark.parametrize("chosen", ["a", "b"])
def test_the_index_picks_among_copies_and_unlisted_tensors_load(load, save, tmp_path, chosen):
    shards = {s: {n: tensor("F32", 4) for n in (s, "w", "unlisted", f"only {s}")} for s in "ab"}
    for name, tensors in shards.items():
        write(tmp_path / name, tensors)
    for order in "ab", "ba":
        load(write_index(tmp_path, {name: name for name in order} | {"w": chosen}))
        assert read(save())[0] == shards["a"] | shards["b"] | {"w": shards[chosen]["w"]}


def test_what_the_patterns_leave_out_may_be_gone(load, tmp_path):
    write(tmp_path / "a", {"w": tensor("F32", 2)})
    gone = {"pruned": "a", "mtp.w": "lost", "mtp.up_blocks": "lost", "mtp.up_scales": "lost"}
    write_index(tmp_path, {"w": "a"} | gone)
    assert list(load(tmp_path, "--include", "w")) == ["w"]
    patterns = ["--exclude", "pruned", "--exclude", "mtp.w", "--exclude", "mtp.up"]
    assert list(load(tmp_path, *patterns)) == ["w"]


def test_an_index_may_list_tied_names(load, tmp_path):
    write(tmp_path / "a", {EMBEDDING: tensor("F32", 8, 2)}, {"alias": EMBEDDING})
    write_index(tmp_path, dict.fromkeys([EMBEDDING, HEAD, "alias"], "a"))
    write_config(tmp_path, tie_word_embeddings=True)
    assert ties(load(tmp_path)) == {HEAD: EMBEDDING, "alias": EMBEDDING}


def test_blocks_and_scales_are_one_entry_even_across_shards(load, save, tmp_path):
    first = {"up_proj_scales": tensor("U8", 2, 5, 3), "mlp1_weight.blocks": tensor("U8", 4, 2, 16)}
    second = {"up_proj_blocks": tensor("U8", 2, 5, 3, 16), "mlp1_weight.scales": tensor("U8", 4, 2)}
    others = {"x_blocks": tensor("U8", 4, 16), "x_scales": tensor("U8", 5)}
    entries = load(write_shards(tmp_path, [first, second, others]))
    assert {name: (entry["dtype"], entry["shape"]) for name, entry in entries.items()} == {
        "up_proj": ("mxfp4", [2, 5, 96]),
        "mlp1_weight": ("mxfp4", [4, 64]),
        "x_blocks": ("uint8", [4, 16]),
        "x_scales": ("uint8", [5]),
    }
    assert read(save()) == (first | second | others, {"format": "pt"})


def decode(parts, name, dtype, columns):
    """From the saved tensors, by docs/checkpoints.md alone."""
    scales = parts[f"{name}_scales"]
    elements = parts.get(f"{name}_blocks", parts.get(f"{name}_elements")).reshape(len(scales), -1)
    if dtype == "qint8":
        return elements * scales[:, None]
    if dtype == "mxfp4":
        elements = np.stack([elements & 15, elements >> 4], axis=-1).reshape(len(scales), -1)
    kind = {"mxfp4": "float4_e2m1fn", "mxfp8": "float8_e4m3fn", "mxfp8_e5m2": "float8_e5m2"}[dtype]
    values = elements.view(getattr(ml_dtypes, kind)).astype("f4")[:, :columns]
    return values * np.exp2(scales.astype("f4") - 127).repeat(32, axis=1)[:, :columns]


@pytest.mark.parametrize(
    ("option", "dtype"),
    [("mxfp4", "mxfp4"), ("mxfp8", "mxfp8"), ("mxfp8_e5m2", "mxfp8_e5m2"), ("int8", "qint8")],
)
def test_a_quantised_module_reloads_as_quantised(load, save, tmp_path, option, dtype):
    random = np.random.default_rng(1)
    exact = np.array([-6, -3, -1.5, 0, 0.5, 1, 2, 4], "f4")  # in each MX type
    arrays = {"even": random.choice(exact, (5, 64)), "ragged": random.choice(exact, (3, 45))}
    save_file(arrays | {"bias": exact}, tmp_path / "m", {"twin": "ragged"})
    entries = load(tmp_path / "m", "--quantize", option)
    types = {name: entry["dtype"] for name, entry in entries.items()}
    assert types == {"even": dtype, "ragged": dtype, "twin": dtype, "bias": "f32"}

    saved = save()
    for name, array in arrays.items():
        decoded = decode(load_file(saved), name, dtype, array.shape[1])
        np.testing.assert_allclose(decoded, array, atol=3.1 / 127 if dtype == "qint8" else 0)
    assert read(saved)[1]["devd.quantized.ragged"] == f"{dtype} 45"
    assert load(saved) == entries
    assert read(save("again")) == read(saved)
