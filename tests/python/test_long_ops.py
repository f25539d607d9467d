"""Beside an op that would take many minutes. No test measures time: the op just never ends."""

import json

import numpy as np
import pytest
from faults import device
from harness import Daemon, eventually

import devclient


def product(dev, a, b):
    """Memory that is never written takes none of the host's."""
    a, b = dev.zeros(a, "mxfp4"), dev.zeros(b, "mxfp4")
    return devclient.matmul(a, b, transpose_b=True, dtype="bf16")


def one_sum(dev):
    """Each task adds 2**24 rows."""
    terms = 2**24
    indices, weights = dev.zeros((1, terms), "int32"), dev.zeros((1, terms))
    return devclient.sum_rows(dev.zeros((1, 2**18)), indices, weights)


ENDLESS = {
    "matmul": lambda dev: product(dev, (16384, 65536), (16384, 65536)),
    "one deep tile": lambda dev: product(dev, (512, 2**22), (256, 2**22)),
    "sum_rows": one_sum,
}


@pytest.fixture(scope="module")
def node():
    with Daemon("--device", "cpu:0", "--threads", 2, "--op-timeout", 1) as daemon:
        yield daemon


def works(dev):
    x = dev.tensor(np.eye(4, dtype=np.float32) * 3)
    return ((x @ x).numpy() == np.eye(4) * 9).all()


def busy_ns(node):
    """Of all the open sessions, as `top` shows it."""
    frame = json.loads(node.devctl("top", "--json", "--interval", 0.01, "--count", 1).stdout)
    return sum(session["device_ns"] for session in frame["sessions"])


def start(node, dev, op):
    before = busy_ns(node)
    result = op(dev)
    dev.flush()
    eventually(lambda: busy_ns(node) > before + 20_000_000)
    return result


@pytest.mark.parametrize("op", ENDLESS.values(), ids=ENDLESS)
def test_others_go_on_and_a_cancel_stops_it(node, op):
    with devclient.connect(node.endpoint) as heavy, devclient.connect(node.endpoint) as light:
        result = start(node, heavy, op)
        assert works(light)
        heavy.cancel()
        with pytest.raises(devclient.CancelledError):
            result[:1].numpy()
        assert works(heavy)


def test_it_outlasts_the_op_timeout_and_ends_with_its_session(node):
    with devclient.connect(node.endpoint) as bystander:
        with devclient.connect(node.endpoint) as heavy:
            before = busy_ns(node)
            start(node, heavy, ENDLESS["matmul"])
            eventually(lambda: busy_ns(node) > before + 1_600_000_000)
        eventually(lambda: device(node, "cpu:0")["memory_used"] == 0)
        assert works(bystander)


def test_results_keep_their_bits_whoever_else_runs(node):
    random = np.random.default_rng(1)
    with devclient.connect(node.endpoint) as dev, devclient.connect(node.endpoint) as rival:
        a = dev.tensor(random.standard_normal((1400, 1400), np.float32))

        def chain():
            square = a @ a
            return (square[:8] @ a).numpy().tobytes() + square.numpy().tobytes()

        alone = chain()
        start(node, rival, ENDLESS["matmul"])
        assert chain() == alone


def test_a_copy_into_rows_that_are_far_apart(node):
    values = np.arange(80, dtype=np.float32).reshape(40, 2)
    with devclient.connect(node.endpoint) as dev:
        columns = dev.zeros((40, 2**20))[:, :2]
        devclient.copy(dev.tensor(values), out=columns)
        assert (columns.numpy() == values).all()
