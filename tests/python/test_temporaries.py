"""A graph's temporaries share memory, and nothing else does."""

import numpy as np
import pytest

import devclient

COLUMNS = 1 << 16  # a row of f32 has 256 KiB


@pytest.fixture
def small(small_daemon):
    with devclient.connect(small_daemon.endpoints[1]) as session:
        yield session


def used(daemon):
    return sum(device["memory_used"] for device in daemon.info()["devices"])


def swap(x, order):
    return devclient.gather_rows(x, order)


def rows(dev, count=2):
    values = np.arange(count * COLUMNS, dtype=np.float32).reshape(count, COLUMNS)
    return values, dev.tensor(values), dev.tensor(np.array([1, 0], np.int32))


def test_a_chain_needs_the_memory_of_a_few_even_while_it_is_recorded(small):
    values, x, order = rows(small)
    with small.record(x) as graph:
        y = x
        for _ in range(1001):
            y = swap(y, order)
    graph.run()
    assert (y.numpy() == values[::-1]).all()
    graph.run(small.tensor(values + 1))
    assert (y.numpy() == values[::-1] + 1).all()
    assert not small.zeros((2, COLUMNS)).numpy().any()


def test_temporaries_that_grow_and_change_type_share_too(small):
    x = small.tensor(np.full((1, 4096), 6, np.float32))
    with small.record() as graph:
        y = x
        for count in range(1, 41):
            y = swap(y, small.zeros((count,), "int32"))
            y = devclient.dequantize(devclient.quantize(y, "mxfp4"), "f32")
    graph.run()
    assert y.shape == (40, 4096) and (y.numpy() == 6).all()


@pytest.mark.parametrize("seed", range(3))
def test_handles_may_be_freed_in_any_order_after_the_end(daemon, dev, seed):
    values, x, order = rows(dev)
    dev.wait()
    before = used(daemon)
    chain = [x]
    with dev.record() as graph:
        for _ in range(61):
            chain.append(swap(chain[-1], order))
    graph.run()
    for index in np.random.default_rng(seed).permutation(range(1, 61)):
        chain[index].free()
    graph.run()
    assert (chain[-1].numpy() == values[::-1]).all()
    assert used(daemon) - before <= 4 * values.nbytes


def test_what_a_run_does_not_write_first_keeps_its_bytes(dev):
    """Each of these has no handle, and could hold the temporaries that come before and after."""
    values, x, order = rows(dev)
    state, half, constant = dev.tensor(values), dev.tensor(values), dev.tensor(values)
    with dev.record() as graph:
        first = swap(swap(x, order), order)
        carried = swap(state, order)
        devclient.copy(carried, out=state)
        devclient.copy(x[1:], out=half[:1])
        partly = swap(half, order)
        fixed = swap(constant, order)
        del state, half, constant
        for _ in range(3):
            last = swap(swap(swap(dev.zeros(x.shape), order), order), order)
    for run in range(3):
        graph.run()
        assert (first.numpy() == values).all() and not last.numpy().any()
        assert (carried.numpy() == (values if run % 2 else values[::-1])).all()
        assert (partly.numpy() == values[1]).all() and (fixed.numpy() == values[::-1]).all()


def test_a_view_or_another_graph_keeps_a_tensor_its_own(dev):
    values, x, order = rows(dev)
    with dev.record() as writer:
        viewed, passed = swap(x, order), swap(x, order)
        view = viewed[:1]
        del viewed
        swap(swap(swap(dev.zeros(x.shape), order), order), order)
    with dev.record() as reader:
        result = swap(passed, order)
    del passed
    writer.run()
    reader.run()
    assert (view.numpy() == values[1]).all() and (result.numpy() == values).all()


def test_a_mark_stays_with_the_temporary_that_has_it(dev):
    values, x, order = rows(dev)
    picks = dev.tensor(np.array([0, 2], np.int32))
    with dev.record() as graph:
        before = swap(swap(x, order), order)
        bad = swap(swap(x, picks), order)
        after = swap(swap(x, order), order)
    for _ in range(2):
        graph.run()
        with pytest.raises(devclient.Error, match="op 3, gather_rows"):
            bad.numpy()
        assert (before.numpy() == values).all() and (after.numpy() == values).all()
