"""The exchanges that the next release records. Results are exact on any CPU, but where `rough`."""

import hashlib
import struct

import msgpack
from replay import LAST, text

F32, F16, BF16, INT8, UINT8, INT32, INT64, QINT8, MXFP8, MXFP8_E5M2, MXFP4 = range(1, 12)
A, B = [1, -2, 3, 4, 0, -6], [2, 1, 0, -1, 3, 5]


def numbers(code, *values):
    return struct.pack(f"<{len(values)}{code}", *values)


def message(kind, body=None, client="a", **more):
    return {"client": client, "kind": kind, **({} if body is None else {"body": body}), **more}


def batch(*commands, bulk=b"", client="a", **more):
    whole = [each + [0, 0, []][len(each) :] for each in commands] + [[9, 0, [], [LAST, 1]]]
    return {"client": client, "commands": whole, **({"bulk": text(bulk)} if bulk else {}), **more}


def create(handle, dtype, *shape):
    return [1, handle, [], [dtype, len(shape), *shape]]


def write(handle, size, offset=0):
    return [7, handle, [], [offset, size]]


def read(id, handle, size, offset=0):
    return [8, 0, [handle], [id, offset, size]]


def requests():
    yield message(2)
    yield message(3)
    yield message(4, {"wait_ms": 60000})
    yield message(5, {"first": 0})
    yield message(5, {"device": "cpu:0"})
    yield message(5, {"device": "cpu:7"})
    yield message(1, {"protocol": 30000, "oldest": 30000})
    yield message(1, {"protocol": 1, "device": "cpu:7"})
    yield message(1, {"protocol": 1, "oldest": 1, "device": "cpu:0", "program": "replay[1]"})
    yield message(1, {"protocol": 1, "device": "cpu:1"}, client="b")


def tensors():
    """Leaves A in tensor 1 and B in tensor 2, as f32 [2, 3]."""
    yield batch(
        *(create(1, F32, 2, 3), create(2, F32, 2, 3), read(1, 1, 24), read(2, 1, 0)),
        *(write(1, 24), write(2, 8), write(2, 16, offset=8), read(3, 2, 12, offset=4)),
        bulk=numbers("f", *A, *B),
    )
    yield batch(
        *([3, 3, [1], [1, 1]], read(1, 3, 12), [2, 3]),
        *([4, 3, [1], [8, 1, 1, 1, 1, 1, 1, 3, 2]], create(4, F32, 1, 1, 1, 1, 1, 1, 3, 2)),
        *([16, 4, [3]], read(2, 4, 24), [2, 3], [2, 4]),
    )


def op(command, dtype, shape, size):
    """Runs it into a new tensor, and reads that."""
    return create(9, dtype, *shape), [command[0], 9, *command[1:]], read(1, 9, size), [2, 9]


def ops():
    yield batch(*op([17, [], [2.5]], BF16, [2], 4))
    yield batch(*op([17, [], [-3]], INT8, [2], 2))
    yield batch(*op([18, [1]], F16, [2, 3], 12))
    yield batch(*op([19, [1, 2], [1, 0]], F32, [3, 3], 36))
    yield batch(
        *(create(3, F32, 2), write(3, 8), *op([19, [1, 2, 3], [0, 1]], F32, [2, 2], 16)),
        bulk=numbers("f", 10, 20),
    )
    yield batch(
        *([4, 4, [2], [3, 2, 1, 3]], create(5, INT64, 2), write(5, 16), [4, 6, [3], [2, 2, 1]]),
        *op([20, [1, 4, 6, 5], [0, 1]], F32, [2, 1], 8),
        bulk=numbers("q", 1, 1),
    )
    yield batch(
        *(create(7, INT32, 2), write(7, 8), *op([24, [1, 7]], F32, [2, 3], 24)),
        bulk=numbers("i", 1, 0),
    )
    yield batch(
        *([4, 10, [7], [2, 1, 2]], [4, 11, [3], [2, 1, 2]]),
        *op([25, [1, 10, 11]], F32, [1, 3], 12),
    )
    yield batch([4, 12, [1], [2, 1, 6]])
    for function, gate in (0, 0), (1, 0), (2, 0), (3, 1), (3, 2):
        columns = 3 if gate else 6
        yield batch(*op([23, [12], [function, gate]], F32, [1, columns], 4 * columns), rough=True)
    for alpha_and_limit in [], [1.5, 2.5]:
        yield batch(*op([23, [12], [4, 2, *alpha_and_limit]], F32, [1, 3], 12), rough=True)


def quantising():
    yield batch(
        create(20, F32, 2, 3), write(20, 24), bulk=numbers("f", 127, -3, 0.75, 31.75, 8, -20.25)
    )
    for dtype, parameters, elements, scales in (
        (QINT8, [0, 0], 6, 8),
        (QINT8, [0, 1], 6, 8),
        (MXFP8, [0], 6, 2),
        (MXFP8, [1], 6, 2),
        (MXFP8_E5M2, [0], 6, 2),
        (MXFP4, [0], 4, 2),
    ):
        yield batch(
            *(
                create(21, dtype, 2, 3),
                [21, 21, [20], parameters],
                *op([22, [21]], F32, [2, 3], 24),
            ),
            *([5, 22, [21]], [6, 23, [21]], read(2, 22, elements), read(3, 23, scales)),
            *(read(4, 21, elements + scales), [2, 21], [2, 22], [2, 23]),
        )


def errors():
    yield batch(*op([16, [1]], F32, [5], 20))
    yield batch(*op([18, [1]], QINT8, [2, 3], 6))
    yield batch(read(1, 1, 4, offset=24), read(2, 777, 4))
    yield batch(create(9, F32, 5), [16, 9, [1]], [9, 0, [], [1]], [9, 0, [], [2]], [2, 9])
    yield batch(*op([30000, [1]], F32, [2, 3], 24))
    yield batch(create(9, UINT8, 1 << 47), read(1, 9, 1), [2, 9])


def kernels():
    matmul = op([19, [1, 2], [0, 1]], F32, [2, 2], 16)
    yield batch([11, 0, [], [2, 1]], *matmul, [12, 0, [], [3]], [11, 0, [], [4, 0]])
    yield batch([10, 0, [], [1]], timed=True)
    yield batch([13, 0, [1], [1]])


def graphs():
    yield batch(
        *(create(30, F32, 2, 2), [32], [19, 30, [1, 2], [0, 1]]),
        *([33, 1, [], [1], text(numbers("I", 1))], read(2, 30, 16), [34, 1], read(3, 30, 16)),
        *([34, 1, [], [], text(numbers("I", 2))], read(4, 30, 16), [35, 1]),
        *([32], [17, 30, [], [1]], [36], read(5, 30, 16)),
    )


def modules():
    weights, flags = numbers("f", *A), b"\1\0\1"
    plain = [1, "weight", 0, F32, [2, 3], F32]
    records = (
        plain,
        [1, "small", 0, MXFP8, [2, 3], F32],
        [1, "flags", 0, UINT8, [3], UINT8, b"", "bool", [3]],
        [2, "head", 0, 0],
        [3, "note", "in two"],
        [4, " parts"],
    )
    manifest = text(b"".join(map(msgpack.packb, records)))
    hashes = [hashlib.sha256(each).digest() for each in (weights, numbers("f", *B), flags, b"")]
    begin = [40, 1], [41, 1, [], [], manifest]
    offer, commit = [42, 1, [], [2], text(b"".join(hashes))], [44, 1, [], [3]]
    yield batch(*begin, [49, 1, [], [1], text(numbers("Q", 24, 3))], offer)
    yield batch(
        *([43, 1, [], [0, 0, 8]], [43, 1, [], [0, 8, 16]], [43, 1, [], [1, 0, 24]]),
        *([43, 1, [], [2, 0, 3]], commit, [46, 40, [1], [1]], read(4, 40, 8)),
        *([47, 1, [], [5, 1], "model"], [45, 1]),
        bulk=weights + numbers("f", *B) + flags,
    )
    yield batch([48, 2, [], [1], "model"], [46, 41, [2], [3]], read(2, 41, 24))
    yield message(30, {})
    yield batch([50, 2, [], [1, 1], "cpu:1 model"])
    yield batch([48, 3, [], [1], "absent"], [17, 41, [], [1]], [9, 0, [], [2]])
    yield batch(*begin, offer, commit, [46, 42, [1], [0]], read(4, 42, 24))
    yield batch(
        *([40, 3, [1]], [41, 3, [], [], text(msgpack.packb(plain))]),
        *([42, 3, [], [1], text(bytes(32))], [43, 3, [], [0, 0, 24]], [44, 3, [], [2]]),
        read(3, 42, 24),
        bulk=numbers("f", *reversed(A)),
    )
    yield message(31, {"name": "model", "device": "cpu:0"})
    yield message(31, {"name": "model"})


def peer_copies():
    take = [58, 1, [], [1], "$ticket"]
    yield batch([56, 0, [1], [1]])
    yield batch(create(1, F32, 2, 3), take, read(2, 1, 24), client="b")
    yield batch([57, 0, [1], [1]])
    yield batch([59, 1, [], [1], "$ticket"], [46, 2, [1], [2]], read(2, 2, 3), client="b")
    yield batch([56, 0, [1], [1]], [61])
    yield batch(take, client="b")
    rows = (64 << 20) // 4096 + 1  # just more than one import moves
    yield batch(create(50, UINT8, rows, 4096), write(50, 1, rows * 4096 - 1), bulk=b"\7")
    yield batch([56, 0, [50], [1]])
    yield batch(create(3, UINT8, rows, 4096), [58, 3, [], [1], "$ticket"], client="b")
    yield batch([60, 0, [], [1]], read(2, 3, 2, rows * 4096 - 2), client="b")


def endings():
    yield message(11)
    yield message(12)
    yield message(40, sequence=1)
    yield batch(read(1, 1, 24))
    yield message(20, {"after": 0})
    yield message(21, {"id": "$session"})
    yield message(21, {"id": "$session"})
    yield batch(client="b")
    yield message(13)
    yield batch()


def steps():
    for part in requests, tensors, ops, quantising, errors, kernels, graphs, modules, peer_copies:
        yield from part()
    yield from endings()
