"""Every op against NumPy; graphs, timers and reads that do not block."""

import inspect
import math
import pickle
import select

import numpy as np
import pytest
from harness import PATIENCE, devctl, json_lines

import devclient

generator = np.random.default_rng(0)


def random(*shape):
    return generator.standard_normal(shape, np.float32)


def assert_close(tensor, expected, tolerance=1e-5):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=tolerance, atol=tolerance)


def test_upload_multiply_and_read_is_one_trip(either):
    a, b = generator.random((5, 7)), generator.random((7, 3))
    before = either.stats().round_trips
    c = (either.tensor(a) @ either.tensor(b)).numpy()
    assert either.stats().round_trips == before + 1
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


@pytest.mark.parametrize("left", [(7,), (5, 7), (2, 5, 7)])
@pytest.mark.parametrize("right", [(7,), (7, 3), (2, 7, 3)])
def test_at_follows_numpy(dev, left, right):
    a, b = random(*left), random(*right)
    assert_close(dev.tensor(a) @ dev.tensor(b), a @ b)


def test_matmul_options(dev):
    a, w, bias = random(64, 5), random(3, 64), random(3)
    da, dw = dev.tensor(a), dev.tensor(w)
    assert_close(da.T @ dw.T, a.T @ w.T)
    assert_close(devclient.matmul(dw, da, bias=dev.tensor(a[0])), w @ a + a[0])
    small = dw.astype("mxfp4")
    product = devclient.matmul(dev.tensor(a.T), small, transpose_b=True, bias=dev.tensor(bias))
    assert_close(product, a.T @ small.numpy().T + bias)
    assert devclient.matmul(dw.astype("f16"), da.astype("f16"), dtype="f32").dtype == "f32"
    whole = dev.tensor([[100, -100]], "int8")
    assert (whole @ whole.T).numpy().tolist() == [[20000]]


def test_t_never_means_something_else_than_numpys(dev):
    a = random(2, 5, 7)
    batch = dev.tensor(a)
    assert_close(batch @ batch.mT, a @ a.swapaxes(1, 2))
    assert_close(batch.T, a.T)


def test_a_dtype_that_contradicts_out_is_refused(dev):
    x, out = dev.zeros((2, 2)), dev.zeros((2, 2), "f16")
    devclient.cast(x, np.float16, out=out)
    with pytest.raises(devclient.InvalidError, match="dtype is bf16, but out is f16"):
        devclient.cast(x, "bf16", out=out)
    with pytest.raises(devclient.InvalidError, match="dtype is mxfp4, but out is mxfp8"):
        devclient.quantize(x, "mxfp4", out=dev.zeros((2, 2), "mxfp8"))


@pytest.mark.parametrize("on_device", [False, True])
def test_grouped_matmul(dev, on_device):
    a, b, bias = random(6, 4), random(3, 5, 4), random(3, 5)
    counts = dev.tensor([2, 0, 3]) if on_device else [2, 0, 3]
    out = devclient.grouped_matmul(
        dev.tensor(a), dev.tensor(b), counts, bias=dev.tensor(bias), transpose_b=True
    )
    assert_close(out, np.vstack([a[:2] @ b[0].T + bias[0], a[2:5] @ b[2].T + bias[2], np.zeros(5)]))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(dev, name):
    x, f = random(3, 8), ACTIVATIONS[name]
    tensor = dev.tensor(x)
    assert_close(devclient.activate(tensor, name), f(x))
    assert_close(devclient.activate(tensor, name, gate="split"), f(x[:, :4]) * x[:, 4:])
    assert_close(devclient.activate(tensor, name, gate="interleaved"), f(x[:, ::2]) * x[:, 1::2])


def test_clamped_swiglu(dev):
    x = random(3, 8)
    g, v = np.minimum(x[:, :4], 0.5), np.clip(x[:, 4:], -0.5, 0.5)
    out = devclient.activate(dev.tensor(x), "swiglu_clamped", gate="split", alpha=2, limit=0.5)
    assert_close(out, g / (1 + np.exp(-2 * g)) * (v + 1))


def test_rows_copy_fill_and_cast(dev):
    x, weights, picks = random(4, 3), random(2, 2), np.array([[3, 0], [1, 1]])
    tensor = dev.tensor(x)
    assert_close(devclient.gather_rows(tensor, dev.tensor([2, 2, 0])), x[[2, 2, 0]])
    summed = devclient.sum_rows(tensor, dev.tensor(picks), dev.tensor(weights))
    assert_close(summed, (x[picks] * weights[..., None]).sum(1))
    kept = devclient.copy(tensor)
    assert_close(devclient.fill(tensor, 1.5), np.full((4, 3), 1.5))
    assert_close(devclient.cast(kept, np.float16), x.astype(np.float16), 0)


def test_quantize_options(dev):
    x = dev.tensor([[7.0], [1.0]])
    assert devclient.dequantize(devclient.quantize(x, "mxfp4")).numpy()[0] == 6
    assert devclient.quantize(x, "mxfp4", scale_rounding="ceil").numpy()[0] == 8
    assert len(set(devclient.quantize(x, "qint8", per_tensor=True).scales.numpy())) == 1
    assert len(set(devclient.quantize(x, "qint8").scales.numpy())) == 2


def test_errors_carry_the_librarys_message(dev):
    a = dev.zeros((2, 3))
    with pytest.raises(ValueError, match=r"matmul: .*3") as caught:
        a @ a
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (type(copied), copied.status) == (devclient.InvalidError, "wrong shape")
    with pytest.raises(devclient.InvalidError, match="'swish' is not one of"):
        devclient.activate(a, "swish")
    with dev.zeros(2) as bias:
        pass
    with pytest.raises(devclient.InvalidError, match="freed"):
        devclient.matmul(a, a, transpose_b=True, bias=bias)


def test_an_error_on_the_device_follows_the_data(dev):
    good = dev.tensor(random(2, 2))
    bad = devclient.gather_rows(good, dev.tensor([9])) @ good
    with pytest.raises(devclient.InvalidError, match="9"):
        bad.numpy()
    assert good.numpy().shape == (2, 2)


def test_a_graph_replays(dev):
    x, w, other = random(2, 4), random(4, 4), random(2, 4)
    source, out = dev.tensor(x), dev.zeros((2, 4))
    with dev.record(source) as graph:
        devclient.activate(source @ dev.tensor(w), "relu", out=out)
    assert_close(out, np.zeros((2, 4)))
    graph.run()
    assert_close(out, np.maximum(x @ w, 0))
    graph.run(dev.tensor(other))
    assert_close(out, np.maximum(other @ w, 0))
    graph.free()
    with pytest.raises(devclient.InvalidError):
        graph.run()


def test_a_graph_follows_views_of_its_parameter(dev):
    x, other = random(4, 6), random(4, 6)
    source = dev.tensor(x)
    with dev.record(source) as graph:
        square, part = source.T @ source, source[:, 1:3].T @ source[:, 2:]
    graph.run(dev.tensor(other))
    assert_close(square, other.T @ other)
    assert_close(part, other[:, 1:3].T @ other[:, 2:])


def test_the_functions_come_from_the_descriptions(dev):
    listed = json_lines(devctl("--local", "ops", "--json"))
    assert list(devclient.ops()) == [op["name"] for op in listed]
    for op in listed:
        function = getattr(devclient, op["name"])
        assert op["summary"] in function.__doc__ and op["name"] in devclient.__all__
        assert pickle.loads(pickle.dumps(function)) is function
    assert str(inspect.signature(devclient.sum_rows)) == (
        "(x, indices, weights, dtype=None, *, out=None)"
    )
    x = random(3, 2)
    assert_close(devclient.gather_rows(indices=[2, 0], x=dev.tensor(x)), x[[2, 0]])
    with pytest.raises(TypeError, match="matmul: b must be a Tensor"):
        devclient.matmul(dev.tensor(x), x)
    with pytest.raises(devclient.InvalidError, match="not a mask"):
        devclient.gather_rows(dev.tensor(x), [True, False, True])
    with pytest.raises(devclient.InvalidError, match="function: None is not one of"):
        devclient.activate(dev.tensor(x), None)
    with pytest.raises(TypeError, match="needs a Tensor"):
        devclient.copy(None)


def test_asking_whether_the_device_runs_an_op(dev):
    trips = dev.stats().round_trips
    assert dev.ops == set(devclient.ops()) and dev.stats().round_trips == trips
    a = dev.zeros((2, 3))
    assert dev.supports(devclient.matmul, a, a.T) and dev.supports("activate", a, "gelu")
    with pytest.raises(devclient.InvalidError, match="K differs"):
        dev.supports("matmul", a, a)
    with pytest.raises(devclient.InvalidError, match="must be dense"):
        dev.supports("quantize", a.T)
    with pytest.raises(devclient.NotFoundError, match="there are copy"):
        dev.supports("nothing", a)


def test_a_failed_recording_is_dropped(dev):
    out = dev.zeros(1)
    with pytest.raises(devclient.InvalidError, match="outside the graph"), dev.record() as graph:
        devclient.fill(out, 1)
        dev.tensor([1.0], "bf16")
    with pytest.raises(devclient.InvalidError, match="not been finished"):
        graph.run()
    assert devclient.fill(out, 2).numpy() == 2


def test_recordings_do_not_nest(dev):
    out = dev.zeros(1)
    with dev.record() as graph:
        with pytest.raises(devclient.InvalidError, match="already"), dev.record():
            pass
        devclient.fill(out, 1)
    graph.run()
    assert out.numpy() == 1


def test_timers(dev):
    a = dev.tensor(random(32, 32))
    with dev.timer() as timer:
        a @ a
    for _ in range(300):
        with dev.timer() as idle:
            pass
    assert timer.device_us > 0 and timer.kernel
    assert (idle.device_us, idle.kernel) == (0, "")


def test_reads_in_flight(either, stalled):
    tensor = either.zeros(3)
    with stalled(either):
        reads = [devclient.fill(tensor, value).start_read() for value in range(3)]
        del reads[1]
        assert not reads[0].done()
    while not reads[1].done():
        assert select.select([either], [], [], PATIENCE)[0]
    assert [read.result().tolist() for read in reads * 2] == [[0] * 3, [2] * 3] * 2


def test_a_failed_read_keeps_its_error(dev):
    read = devclient.gather_rows(dev.zeros((1, 1)), dev.tensor([5])).start_read()
    for _ in range(2):
        with pytest.raises(devclient.InvalidError, match="5"):
            read.result()


def test_cancel_leaves_the_session_usable(dev):
    a = dev.zeros((512, 512))
    out = a @ a
    for _ in range(5000):
        devclient.matmul(a, a, out=out)
    dev.cancel()
    with pytest.raises(devclient.CancelledError):
        out.numpy()
    assert not (a @ a).numpy().any()
