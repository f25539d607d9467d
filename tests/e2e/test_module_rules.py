"""The rule by which each entry's scales are chosen: in the records, and in the store."""

import msgpack
import numpy as np
import pytest
from harness import Daemon, json_lines
from test_module_protocol import ATTACH, COMMIT, MXFP4, PUBLISH, TENSOR, ask, begin, offer, send
from wire import F16, OK, READ, WRITE, Client, create, pack

FLOOR, CEIL, SEARCH = range(3)
QUANTIZE, MOVE_NAME, MISMATCH = 21, 50, 23
SHAPE, ELEMENT_BYTES, SCALE_BYTES = [64, 64], 64 * 32, 64 * 2
VALUES = np.random.default_rng(0).normal(size=SHAPE).astype(np.float16).tobytes()
DEVICES = "--device", "cpu:0", "--device", "cpu:1", "--threads", 1


def load(client, rule):
    """With no rule, it is as release 0.1.0 loads."""
    begin(
        client, [1, "w", 0, MXFP4, SHAPE, F16, *([] if rule is None else [b"", None, None, rule])]
    )
    if offer(client, VALUES) == (OK, b"\1"):
        send(client, 0, VALUES)
    assert ask(client, COMMIT) == (OK, b"")


def read(client, handle):
    parts = []
    for offset, size in (0, ELEMENT_BYTES), (ELEMENT_BYTES, SCALE_BYTES):
        client.batch(pack([READ, 0, [handle], [2, offset, size]]))
        [reply], bulk = client.replies()
        assert reply[1] == OK and len(bulk) == size
        parts.append(bulk)
    return parts


def weight(client):
    assert client.run([TENSOR, 5, [1], [0]]) == (OK, "")
    return read(client, 5)


def quantized(client, rule):
    commands = create(2, F16, *SHAPE), create(3, MXFP4, *SHAPE), [WRITE, 2, [], [0, len(VALUES)]]
    assert client.run(*commands, [QUANTIZE, 3, [2], [rule]], bulk=VALUES) == (OK, "")
    return read(client, 3)


@pytest.mark.parametrize("rule", [None, CEIL, SEARCH])
def test_a_kept_module_comes_back_by_its_rule(tmp_path, rule):
    with Daemon(*DEVICES, "--state-dir", tmp_path) as daemon, Client(daemon.endpoint).hello() as c:
        load(c, rule)
        expected = quantized(c, rule or FLOOR)
        assert weight(c) == expected
        assert c.ask([PUBLISH, 1, [], [9, 1], b"m"])[0] == OK
    with Daemon(*DEVICES, "--state-dir", tmp_path) as daemon, Client(daemon.endpoint).hello() as c:
        status, document = ask(c, ATTACH, data=b"m")
        assert status == OK and weight(c) == expected

    # Release 0.1.0 skips fields that it does not know, and refuses kinds. Its client must be able
    # to attach the module, and its daemon must not restore it by another rule.
    record = msgpack.unpackb(document)
    assert record[0] == 1 and record[9:] == ([rule] if rule else [])
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store/packs/*"))
    assert pack(5 if rule else 1, *record[1:6]) in stored


def test_modules_that_differ_in_their_rule_are_not_the_same(tmp_path):
    with Daemon(*DEVICES, "--state-dir", tmp_path) as daemon:
        with Client(daemon.endpoint).hello() as client:
            load(client, SEARCH)
            assert ask(client, PUBLISH, data=b"m")[0] == OK
        json_lines(daemon.devctl("module", "move", "m", "cpu:1", "--json"))
        for rule, status in (FLOOR, MISMATCH), (SEARCH, OK):
            with Client(daemon.endpoint).hello() as client:
                load(client, rule)
                assert ask(client, MOVE_NAME, data=b"cpu:1 m")[0] == status
