"""Checkpoints go to a device and come back, and the safetensors package judges what is saved."""

import json
import resource
import struct

import ml_dtypes
import numpy as np
import pytest
from checkpoint_files import BITS, framed, read, tensor, write, write_shards
from harness import json_lines
from safetensors.numpy import load_file, save_file

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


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


@pytest.mark.parametrize(
    ("config", "tied"),
    [
        ({"tie_word_embeddings": True}, True),
        ({"tie_word_embeddings": True, "time_step_limit": [0, float("inf")]}, True),
        ({"model_type": "gemma"}, True),
        ({"model_type": "gemma", "tie_word_embeddings": False}, False),
        ({"model_type": "llama"}, False),
        ({"tie_word_embeddings": True, "architectures": ["XForSequenceClassification"]}, False),
    ],
)
def test_the_tie_that_a_config_implies(load, save, tmp_path, config, tied):
    path = write(tmp_path / "model.safetensors", {EMBEDDING: tensor("BF16", 8, 4)})
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["XForCausalLM"]} | config))
    assert ties(load(tmp_path)) == ({HEAD: EMBEDDING} if tied else {})
    assert read(save()) == read(path)
    write(path, {EMBEDDING: tensor("BF16", 8, 4), HEAD: tensor("BF16", 8, 4)})
    assert ties(load(tmp_path)) == {}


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
    save_file(arrays | {"bias": exact}, tmp_path / "m", {"head": "ragged"})
    entries = load(tmp_path / "m", "--quantize", option)
    types = {name: entry["dtype"] for name, entry in entries.items()}
    assert types == {"even": dtype, "ragged": dtype, "head": dtype, "bias": "f32"}

    saved = save()
    for name, array in arrays.items():
        decoded = decode(load_file(saved), name, dtype, array.shape[1])
        np.testing.assert_allclose(decoded, array, atol=3.1 / 127 if dtype == "qint8" else 0)
    assert read(saved)[1]["devd.quantized.ragged"] == f"{dtype} 45"
    assert load(saved) == entries
    assert read(save("again")) == read(saved)
