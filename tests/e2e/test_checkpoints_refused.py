"""Each bad checkpoint is refused by its real cause, before any daemon is asked."""

import io
import os
import pickle
import struct
import zipfile

import pytest
import safetensors
from checkpoint_files import INDEX, encode, framed, tensor, write, write_index, write_shards
from harness import devctl

GOOD = encode({"a": tensor("F32", 2, 3), "b": tensor("U8", 100)})
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
ENTRY = b'{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'


@pytest.fixture
def refusal(tmp_path):
    def load(path, *options):
        nobody = f"ipc://{tmp_path}/none"
        result = devctl("-e", nobody, "module", "load", "m", path, *options)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert result.stderr.count("\n") == 1
        return result.stderr

    return load


def ranges(size, **offsets):
    header = {
        name: {"dtype": "U8", "shape": [end - begin], "data_offsets": [begin, end]}
        for name, (begin, end) in offsets.items()
    }
    return framed(header, bytes(size))


def one(**changes):
    return framed({"a": {"dtype": "U8", "shape": [4], "data_offsets": [0, 4], **changes}}, bytes(4))


def zipped():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("archive/data.pkl", pickle.dumps({}))
    return archive.getvalue()


INVALID = [
    (b"", "is empty"),
    (GOOD[:5], "is truncated: it has 5 bytes"),
    (GOOD[:8], "is truncated: it has 8 bytes"),
    (GOOD[:40], "is truncated: it has 40 bytes, and its header ends"),
    (GOOD[:-1], f"is truncated: it has {len(GOOD) - 1} bytes"),
    (framed(b"{}".ljust(0x280))[:100], "is truncated"),  # it starts as a pickle does
    (GOOD + b"\n", "1 bytes after its last tensor"),
    (ranges(8, a=(0, 6), b=(4, 8)), 'overlap: "b" starts at offset 4, and "a" ends at 6'),
    (ranges(8, a=(0, 8), b=(0, 8)), "overlap"),
    (ranges(8, a=(0, 8), b=(4, 4)), "overlap"),
    (ranges(8, a=(0, 2), b=(4, 8)), "gap from offset 2 to 4"),
    (ranges(8, a=(0, 4), b=(4, 800)), "out of range"),
    (ranges(8, a=(0, 8), b=(2**63 - 2, 2**63 - 1)), '"b" is out of range'),
    (one(data_offsets=[4, 0]), "offsets are 4 to 0, but uint8[4] takes 4"),
    (one(dtype="F32"), "offsets are 0 to 4, but f32[4] takes 16"),
    (one(data_offsets=[-4, 0]), "not two whole numbers"),
    (one(data_offsets=[0, 2**70]), "too big integer"),
    (one(shape=[4.0]), "not a list of whole numbers"),
    (one(shape=[2**40, 2**40]), "overflows"),
    (one(dtype="F4", shape=[7]), "7 elements of 4 bits"),
    (one(dtype="Q4_K"), '"Q4_K" is not a dtype'),
    (framed({"a": 3}), 'tensor "a"'),
    (framed({"__metadata__": {"epoch": 3}}), '"epoch" is not a string'),
    (framed(b"{}\0\0"), "at byte 10"),
    (framed(b'{"a":' + ENTRY + b",}"), "where a name should be"),
    (framed(b'{"a":' + ENTRY), "its JSON ends"),
    (framed(b'{"\xff":' + ENTRY + b"}"), "0xff"),
    (framed(b'{"a":' + b"[" * 100_000), "nested too deeply"),
    (framed(b'{"__metadata__":' + b'{"a":' * 100_000), "nested too deeply"),
    (struct.pack("<Q", 2**63) + b"{}", f"claims a header of {2**63} bytes"),
    (LFS, "Git LFS pointer"),
    (LFS.replace(b"\n", b"\r\n"), "git lfs pull"),
    (b"\n<!DOCTYPE html><title>404</title>", "HTML"),
    (b"Entry not found", "error message"),
    (zipped(), "zip archive"),
    *[(pickle.dumps({"w": [1.0] * 99}, protocol), "pickle") for protocol in (2, 3, 4, 5)],
    (b"GGUF" + struct.pack("<IQQ", 3, ord("{"), 0), "GGUF"),
    (b"just some notes\n", "not a safetensors file"),
]

# The reference reader takes these.
UNWISE = [
    (framed(b'{"a":' + ENTRY + b',"\\u0061":' + ENTRY + b"}"), '"a": it is listed twice'),
    (framed(b'{"a\\u0000b":' + ENTRY + b"}"), "holds a NUL"),
    (one(shape=[1] * 64 + [4]), "rank is 65, and the limit is 64"),
    (one(more=[0] * 200_000), "longer than the limit of 256"),
    (encode({"n" * 1025: tensor("U8")}), "has 1025 bytes"),
    (encode({"w_elements": tensor("U8", 3)}, {"devd.quantized.w": "mxfp8 3"}), '"w" is "mxfp8 3"'),
]


@pytest.mark.parametrize(
    ("content", "cause"), INVALID + UNWISE, ids=[cause for _, cause in INVALID + UNWISE]
)
def test_a_bad_file(refusal, tmp_path, content, cause):
    path = tmp_path / "weights"
    path.write_bytes(content)
    message = refusal(path)
    assert str(path) in message and cause in message.replace(str(path), "")


def test_the_reference_reader_agrees():
    for content, _ in INVALID:
        with pytest.raises(safetensors.SafetensorError):
            safetensors.deserialize(content)
    for content, _ in UNWISE:
        safetensors.deserialize(content)


def test_what_is_not_a_file(refusal, tmp_path):
    assert "does not exist" in refusal(tmp_path / "typo")
    assert "holds no checkpoint" in refusal(tmp_path)
    os.mkfifo(tmp_path / "fifo")
    assert "is a pipe" in refusal(tmp_path / "fifo")
    (tmp_path / "model.safetensors").symlink_to("../../blobs/5af5")
    assert "is a link to ../../blobs/5af5, which does not exist" in refusal(tmp_path)


def test_a_folder_without_one_checkpoint(refusal, tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(zipped())
    assert "pytorch_model.bin is a zip archive" in refusal(tmp_path)
    for name in "vae", "unet":
        write(tmp_path / f"{name}.safetensors", {})
    assert "2 checkpoints (unet.safetensors, vae.safetensors)" in refusal(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert "give the model's folder" in refusal(tmp_path / "config.json")


@pytest.fixture
def shards(tmp_path):
    write_shards(tmp_path, [{"a": tensor("U8", 4)}, {"b": tensor("U8", 4), "c": tensor("U8")}])
    return sorted(tmp_path.glob("*.safetensors"))


def test_an_unfinished_download(refusal, tmp_path, shards):
    shards[1].write_bytes(LFS)
    assert f"{shards[1]} is a Git LFS pointer" in refusal(tmp_path)
    shards[1].unlink()
    message = refusal(tmp_path)
    assert "a shard is missing" in message and str(shards[1]) in message
    (tmp_path / INDEX).write_text((tmp_path / INDEX).read_text()[:-20])
    assert f"{INDEX} is damaged: its JSON ends" in refusal(tmp_path)
    (tmp_path / INDEX).unlink()
    assert "but no index" in refusal(tmp_path)


def test_an_index_that_disagrees(refusal, tmp_path, shards):
    first, second = (shard.name for shard in shards)
    good = {"a": first, "b": second, "c": second}
    for weight_map, cause in [
        (good | {"c": first}, f'puts "c" in {first}, which lacks it'),
        (good | {"d": first}, f'puts "d" in {first}, which lacks it'),
        (good | {"c": 2}, '"c" has no shard'),
        ({}, '"weight_map" is empty'),
    ]:
        assert cause in refusal(write_index(tmp_path, weight_map))


def test_a_tensor_that_is_gone_and_still_wanted(refusal, tmp_path):
    embedding, head = "model.embed_tokens.weight", "lm_head.weight"
    write(tmp_path / "a", {embedding: tensor("F32", 8, 2)}, {"alias": "x"})
    (tmp_path / "config.json").write_text('{"tie_word_embeddings": true}')
    for gone, patterns, name in [
        ({"x": "a", "y": "a"}, ["--exclude", "[xa]*"], "y"),
        ({"x": "a"}, ["--exclude", "x"], "alias"),
        ({"up_blocks": "lost", "up_scales": "lost"}, ["--include", "*[pt]"], "up"),
        ({head: "lost"}, [], head),
    ]:
        write_index(tmp_path, {embedding: "a"} | gone)
        assert f'exclude "{name}"' in refusal(tmp_path, *patterns)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"", "ends in line 1"),
        (b'{"a": NaN,\n"b": [1, 2', "ends in line 2"),
        (b'{"a": "\\', "in line 1"),
        (b'{"a": "\\ud8', "in line 1"),
        (b'{"a": Infinity,\n\n"b": 1,}', "not valid in line 3"),
        (b'{"a": 1} // note', "not valid"),
        (b'{"a": 1}\0', "not valid"),
        (b'{"a": "\xff"}', "not valid"),
        ('{"a": 1}'.encode("utf-16"), "not valid"),
        *((b'{"a": %s}' % v, "not valid") for v in b"nan -NaN 1NaN 01e999 1e999e True".split()),
        (b"[]", "not an object"),
        (b'{"a":' + b"[" * 3000, "not valid"),
        (b'{"a":[' + b"[]," * 1_500_000, "more JSON values than the limit"),
    ],
    ids=lambda value: str(value[:20]),
)
def test_a_config_that_cannot_be_parsed(refusal, tmp_path, text, cause):
    path = write(tmp_path / "model.safetensors", {"a": tensor("U8")})
    (tmp_path / "config.json").write_bytes(text)
    for given in tmp_path, path:
        message = refusal(given)
        assert f"{tmp_path}/config.json is damaged" in message and cause in message


def test_a_config_that_cannot_be_read(refusal, tmp_path, shards):
    (tmp_path / "config.json").symlink_to("../blobs/gone")
    assert "config.json is a link to ../blobs/gone" in refusal(tmp_path)
    (tmp_path / "config.json").unlink()
    (tmp_path / "config.json").write_text('{"tie_word_embeddings": "false"}')
    assert "config.json has a string for tie_word_embeddings" in refusal(tmp_path)
    (tmp_path / "config.json").unlink()
    (tmp_path / "config.json").mkdir()
    assert "config.json is a folder" in refusal(tmp_path / INDEX)


def test_a_shard_outside_the_folder(refusal, tmp_path):
    outside = write(tmp_path / "outside.safetensors", {"a": tensor("U8")})
    (tmp_path / "model" / "sub").mkdir(parents=True)
    for name, cause in [
        (str(outside), "is an absolute path"),
        (f"../{outside.name}", 'contains ".."'),
        (f"sub/../../{outside.name}", 'contains ".."'),
    ]:
        assert cause in refusal(write_index(tmp_path / "model", {"a": name}))


def test_patterns_that_pick_nothing(refusal, tmp_path):
    path = write(tmp_path / "m", {"mlp.up": tensor("U8")})
    message = refusal(path, "--include", "*.up", "--include", "mlp")
    assert 'include pattern "mlp" matches none' in message and 'such as "mlp.up"' in message
    assert 'exclude pattern "*.bias"' in refusal(path, "--exclude", "*.bias")
    assert "leave none" in refusal(path, "--exclude", "*")
