"""Strided views on each accelerator's stand-in: what is taken, and what is refused by name."""

import numpy as np
import pytest
import wire
from ascend_node import COPY, F32, FILL, MATMUL, AscendNode, Session
from gpu_node import GpuNode

VIEW_STRIDED = 14


@pytest.fixture(scope="module", params=["hip", "cuda", "ascend"])
def daemon(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("node")
    if request.param == "ascend":
        with AscendNode(root) as node, node.daemon() as started:
            yield started
    else:
        toolkit = {"hip": ("rocm7", "gfx906"), "cuda": ("cuda", "sm_80")}[request.param]
        with GpuNode(root, *toolkit).daemon() as started:
            yield started


@pytest.fixture
def session(daemon):
    with Session(daemon) as opened:
        yield opened


def view_like(session, handle, whole, part):
    """The view of `handle` that the array `part` is of the array `whole`."""
    view, offset = next(session.handles), part.ctypes.data - whole.ctypes.data
    strides = (np.array(part.strides, "<i8") // part.itemsize).tobytes()
    session.must([VIEW_STRIDED, view, [handle], [offset, F32, part.ndim, *part.shape], strides])
    return view


CUBE = (2, 3, 2, 2, 3, 4)
VIEWS = {  # of the source, and of the destination
    "transposed": (lambda x: x.reshape(16, 18).T, lambda y: y.reshape(18, 16)),
    "columns": (lambda x: x.reshape(16, 18)[:, 3:8], lambda y: y.reshape(16, 18)[:, 1:11:2]),
    "broadcast": (lambda x: np.broadcast_to(x[5:14], (7, 9)), lambda y: y.reshape(16, 18)[:7, :9]),
    "six dimensions": (lambda x: x.reshape(CUBE).T, lambda y: y.reshape(CUBE[::-1])),
}


@pytest.mark.parametrize("name", VIEWS)
def test_copy_and_fill_take_any_strides(session, name):
    x, y = np.arange(288, dtype=np.float32), np.full(288, -1, np.float32)
    source, destination = VIEWS[name][0](x), VIEWS[name][1](y)
    whole = session.put(F32, y)
    out = view_like(session, whole, y, destination)
    session.op(COPY, out, [view_like(session, session.put(F32, x), x, source)], 0)
    destination[...] = source
    assert (session.get(whole, F32, 288) == y).all()
    session.op(FILL, out, [], 2.5)
    destination[...] = 2.5
    assert (session.get(whole, F32, 288) == y).all()


@pytest.mark.parametrize("k", [5, 4, 8])
def test_matmul_takes_transposed_views_and_gaps_between_rows(session, k):
    x, y = np.full((6, 8), np.nan, np.float32), np.full((6, 8), -1, np.float32)
    x[:, :k] = np.arange(6 * k).reshape(6, k)
    source, whole = session.put(F32, x), session.put(F32, y)
    inputs = [view_like(session, source, x, part) for part in (x[:, :k], x[:, :k].T)]
    session.op(MATMUL, view_like(session, whole, y, y[:, 1:7]), [*inputs, 0], 0, 0)
    y[:, 1:7] = x[:, :k] @ x[:, :k].T
    assert (session.get(whole, F32, 6, 8) == y).all()


def test_matmul_names_the_operand_whose_batch_has_a_stride_of_its_own(session):
    x = np.zeros((3, 2, 8), np.float32)
    source = session.put(F32, x)
    a, heads = (
        view_like(session, source, x, part) for part in (x[:2, :, :4], x.swapaxes(0, 1)[..., :4])
    )
    status, text = session.run([MATMUL, session.new(F32, 2, 2, 3), [a, heads, 0], [0, 1]])
    assert status == wire.UNSUPPORTED and "b is f32[2, 3, 4] with strides [8, 16, 1]" in text
