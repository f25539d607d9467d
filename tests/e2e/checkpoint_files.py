"""Makes checkpoints byte by byte, and reads them with the safetensors package."""

import json
import math
import random
import struct

import safetensors

BITS = {
    name: bits
    for bits, names in {
        4: "F4",
        6: "F6_E2M3 F6_E3M2",
        8: "BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E8M0 F8_E4M3FNUZ F8_E5M2FNUZ",
        16: "I16 U16 F16 BF16",
        32: "I32 U32 F32",
        64: "I64 U64 F64 C64",
    }.items()
    for name in names.split()
}
INDEX = "model.safetensors.index.json"

_random = random.Random(0)


def tensor(dtype, *shape):
    """Random bytes, in the form that read() gives."""
    data = _random.randbytes(math.prod(shape) * BITS[dtype] // 8)
    return {"dtype": dtype, "shape": list(shape), "data": data}


def framed(header, data=b""):
    """`header` is bytes, or what JSON can hold. Nothing is padded."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def encode(tensors, metadata=None):
    header, end = {"__metadata__": metadata}, 0
    for name, each in tensors.items():
        begin, end = end, end + len(each["data"])
        header[name] = {
            "dtype": each["dtype"],
            "shape": each["shape"],
            "data_offsets": [begin, end],
        }
    return framed(header, b"".join(each["data"] for each in tensors.values()))


def write(path, tensors, metadata=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode(tensors, metadata))
    return path


def write_index(folder, weight_map, **metadata):
    index = {"metadata": {"total_size": 0, **metadata}, "weight_map": weight_map}
    (folder / INDEX).write_text(json.dumps(index, indent=2))
    return folder / INDEX


def write_shards(folder, shards, **metadata):
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write(folder / name, tensors, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, name)
    return write_index(folder, weight_map, **metadata)


def read(path):
    """The tensors and the metadata."""
    with safetensors.safe_open(path, "numpy") as opened:
        return dict(safetensors.deserialize(path.read_bytes())), opened.metadata()
