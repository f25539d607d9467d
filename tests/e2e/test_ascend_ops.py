"""The Ascend back end's results, on the stand-in for ACL as each SoC."""

import numpy as np
import pytest
import recipe_oracle as oracle
import wire
from ascend_node import (
    BF16,
    BULK,
    COPY,
    DEQUANTIZE,
    F16,
    F32,
    FILL,
    GATHER_ROWS,
    GROUPED_MATMUL,
    INT8,
    INT32,
    INT64,
    MATMUL,
    MXFP4,
    MXFP8,
    MXFP8_E5M2,
    PLAIN,
    QINT8,
    QUANTIZE,
    SOCS,
    VIEW_SCALES,
    VIEW_SHAPE,
    AscendNode,
    Session,
)
from harness import eventually, json_lines
from ml_formats import mx_bytes, mx_decode, mx_encode, round_once
from test_devctl_recipe import CASES

MX_NAMES = {MXFP4: "mxfp4", MXFP8: "mxfp8", MXFP8_E5M2: "mxfp8_e5m2"}


@pytest.fixture(scope="module", params=SOCS)
def node(request, tmp_path_factory):
    with AscendNode(tmp_path_factory.mktemp("node"), request.param) as started:
        yield started


@pytest.fixture(scope="module")
def daemon(node):
    with node.daemon() as started:
        yield started
        assert "warning" not in started.log()  # no route gave way to another


@pytest.fixture
def session(daemon):
    with Session(daemon) as opened:
        yield opened


def small_integers(seed, *shape):
    """Exact in every type, as are short sums of their products."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float64)


def stored(dtype, values):
    return mx_bytes(*mx_encode(values, MX_NAMES[dtype]), MX_NAMES[dtype])


def put(session, dtype, values):
    if dtype not in MX_NAMES:
        return session.put(dtype, values)
    return session.write(session.new(dtype, *values.shape), stored(dtype, values))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_recipes(daemon, tmp_path, case):
    oracle.make(case, tmp_path)
    ran = daemon.devctl("recipe", *case.arguments, "--dir", tmp_path, "--json")
    if case.scaling:
        assert ran.returncode == 1 and "this device lacks hif8 × hif8" in ran.stderr
        return
    (result,) = json_lines(ran)
    oracle.check(case, tmp_path)
    assert result["verified"] is True


QUANT, WEIGHT, GROUPED = "QuantMatmulV5", "WeightQuantBatchMatmulV2", "GroupedMatmulV5"
E4M3, TO_BF16 = ", MXFP4 widened to e4m3", ", widened to bf16"
ROUTES = [  # a, b, out, K, groups; the kernel on a 950, and on a 910B if that differs
    (F32, F32, F32, 40, 0, "Matmul", None),
    (INT8, INT8, INT32, 40, 0, QUANT, None),
    (INT8, INT8, INT32, 70001, 0, QUANT, None),
    (MXFP4, MXFP4, BF16, 70, 0, QUANT, "Matmul" + TO_BF16),
    (MXFP4, MXFP4, F32, 71, 0, QUANT + E4M3, "Matmul" + TO_BF16),
    (MXFP4, MXFP4, F32, 2, 0, QUANT + E4M3, "Matmul" + TO_BF16),
    (MXFP8, MXFP4, BF16, 72, 0, QUANT, "Matmul" + TO_BF16),
    (MXFP8, MXFP4, F32, 72, 0, QUANT + E4M3, "Matmul" + TO_BF16),
    (MXFP8_E5M2, MXFP4, BF16, 72, 0, QUANT + E4M3, "Matmul" + TO_BF16),
    (BF16, MXFP4, BF16, 70, 0, WEIGHT, "Matmul" + TO_BF16),
    (BF16, MXFP4, BF16, 32, 0, "Matmul" + TO_BF16, None),
    (F16, MXFP4, F16, 70, 0, "Matmul, widened to f32", None),
    (F16, INT8, F16, 70, 0, WEIGHT, None),
    (F16, INT8, F32, 70, 0, "Matmul, widened to f16", None),
    (BF16, INT8, BF16, 65536, 0, "Matmul" + TO_BF16, None),
    (BF16, BF16, BF16, 70, 3, GROUPED, None),
    (BF16, BF16, F32, 70, 3, "Matmul", None),
    (BF16, BF16, BF16, 8, 1025, "Matmul", None),
    (INT8, INT8, INT32, 70, 3, GROUPED, None),
    (INT8, INT8, INT32, 70001, 2, QUANT, None),
    (MXFP4, MXFP4, BF16, 70, 3, GROUPED, GROUPED + TO_BF16),
    (MXFP8, MXFP4, BF16, 70, 3, GROUPED + E4M3, GROUPED + TO_BF16),
    (BF16, MXFP4, BF16, 70, 3, WEIGHT, GROUPED + TO_BF16),
    (MXFP4, MXFP4, BF16, 0, 3, "Add, no terms", None),
]


@pytest.mark.parametrize("route", ROUTES, ids=str)
def test_each_route_on_views_that_are_not_aligned(node, session, route):
    a_type, b_type, out_type, k, groups, on_950, on_910b = route
    m, n, entries = 5, 3, max(groups, 1)
    a, b = small_integers(1, m + 1, k), small_integers(2, entries + 1, n, k)
    a_view, b_view = (
        session.view(wire.VIEW_ROWS, put(session, t, x) if k else session.new(t, *x.shape), 1, rows)
        for t, x, rows in [(a_type, a, m), (b_type, b, entries)]
    )
    whole = session.put(out_type, np.full((m + 2, n), 7))
    out = session.view(wire.VIEW_ROWS, whole, 1, m)
    wanted = np.full((m + 2, n), 7.0)
    if groups:
        counts = session.put(INT32, [1] + [0] * (groups - 2) + [3])
        kernel = session.op(GROUPED_MATMUL, out, [a_view, b_view, 0, counts], 0, 1)
        wanted[1:-1] = np.vstack([a[1:2] @ b[1].T, a[2:5] @ b[-1].T, np.zeros(n)])
    else:
        out = session.view(VIEW_SHAPE, out, 3, 1, m, n)
        kernel = session.op(MATMUL, out, [a_view, b_view, 0], 0, 1)
        wanted[1:-1] = a[1:] @ b[1].T
    assert kernel == "aclnn" + (node.soc == "910B" and on_910b or on_950)
    assert (session.get(whole, out_type, m + 2, n) == wanted.astype(PLAIN[out_type])).all()


def one_term(session, dtype, rows, k, code, power):
    """Each row starts with that code under the scale 2^power, and goes on with zeros."""
    codes, scales = np.zeros((rows, k), np.uint8), np.zeros((rows, k // 32), np.uint8)
    codes[:, 0], scales[:, 0] = code, 127 + power
    return session.write(session.new(dtype, rows, k), mx_bytes(codes, scales, MX_NAMES[dtype]))


@pytest.mark.parametrize(
    ("b_type", "code", "power", "a_value", "product", "kernel"),
    [
        (MXFP8, 0x01, -127, 2.0**120, 2.0**-16, "aclnnMatmul, widened to f32"),
        (MXFP8, 0x38, -127, 2.0**120, 2.0**-7, "aclnnMatmul" + TO_BF16),
    ],
    ids=["too small for bf16", "a subnormal that bf16 holds"],
)
def test_a_weight_beyond_bf16_gives_its_product(
    session, b_type, code, power, a_value, product, kernel
):
    a, out = session.put(BF16, np.full((3, 64), a_value)), session.new(BF16, 3, 5)
    b = one_term(session, b_type, 5, 64, code, power)
    for _ in range(2):  # what is kept of a weight does not get round the check
        assert session.op(MATMUL, out, [a, b, 0], 0, 1) == kernel
        assert (session.get(out, BF16, 3, 5) == product).all()


def test_mx_activations_beyond_f32_are_multiplied_only_as_they_are_stored(node, session):
    a, b = one_term(session, MXFP4, 3, 64, 0x07, 127), one_term(session, MXFP4, 5, 64, 0x02, -90)
    out = session.new(F32, 3, 5)
    status, _ = session.run([MATMUL, out, [a, b, 0], [0, 1]])
    assert status == {"950": wire.OK, "910B": wire.UNSUPPORTED}[node.soc]
    assert status != wire.OK or (session.get(out, F32, 3, 5) == 6 * 2.0**37).all()


def test_a_weight_beyond_f32_is_refused_and_never_multiplied_on_the_host(session):
    a, b = session.new(BF16, 3, 64), one_term(session, MXFP4, 5, 64, 0x07, 127)
    refusal = r"row 0 of mxfp4\[5, 64\] .* 2\^127 that f32 cannot hold: move a power of two"
    with pytest.raises(AssertionError, match=refusal):
        session.op(MATMUL, session.new(BF16, 3, 5), [a, b, 0], 0, 1)


def test_int8_rows_too_long_for_the_operator_are_transposed(session):
    a, b = small_integers(1, 3, 2), small_integers(2, 3, 65537)
    out = session.new(INT32, 2, 65537)
    session.op(MATMUL, out, [session.put(INT8, a), session.put(INT8, b), 0], 1, 0)
    assert (session.get(out, INT32, 2, 65537) == a.T @ b).all()


class Layer:
    """bf16 activations by an MXFP8 weight, which every SoC widens."""

    def __init__(self, node, session, seed, n=8, k=96):
        self.node, self.session = node, session
        self.a, self.b = small_integers(0, 2, k), small_integers(seed, n, k)
        self.inputs = [session.put(BF16, self.a), put(session, MXFP8, self.b), 0]
        self.weight, self.out = self.inputs[1], session.new(F32, 2, n)

    def converts(self):
        """Runs it, checks the result, and says whether the weight was converted."""
        self.node.calls()
        self.session.op(MATMUL, self.out, self.inputs, 0, 1)
        assert (self.session.get(self.out, F32, 2, len(self.b)) == self.a @ self.b.T).all()
        return "aclnnIndexSelect" in self.node.calls()


def test_a_weight_is_converted_once_until_its_bytes_change(node, session):
    layer, neighbour = Layer(node, session, 1), Layer(node, session, 2)
    assert [layer.converts(), neighbour.converts(), layer.converts()] == [True, True, False]

    layer.b = small_integers(3, 8, 96)
    session.write(layer.weight, stored(MXFP8, layer.b))
    assert [layer.converts(), layer.converts()] == [True, False]

    last_row = session.view(wire.VIEW_ROWS, layer.weight, 7, 1)
    session.op(COPY, last_row, [put(session, MXFP8, np.ones((1, 96)))])
    layer.b[7] = 1
    assert [layer.converts(), layer.converts()] == [True, False]

    session.op(FILL, session.view(VIEW_SCALES, last_row), [], 121.0)  # from 2^-8 to 2^-6
    layer.b[7] = 4
    assert [layer.converts(), layer.converts(), neighbour.converts()] == [True, False, False]


def test_a_new_weight_at_a_freed_address_is_not_the_old_one(node, session):
    layer = Layer(node, session, 1)
    layer.converts()
    session.free(layer.weight)
    layer.inputs[1], layer.b = session.new(MXFP8, 8, 96), np.zeros((8, 96))
    assert layer.converts()


def test_converted_weights_make_way_for_tensors(tmp_path):
    with AscendNode(tmp_path, "910B", memory_mib=160) as node, node.daemon() as daemon:
        total = daemon.info()["devices"][0]["memory_total"]
        with Session(daemon) as session:
            layer = Layer(node, session, 1)
            assert [layer.converts(), layer.converts()] == [True, False]
            session.free(session.new(INT8, total - (34 << 20)))  # all but the slab of the layer
            assert [layer.converts(), layer.converts()] == [True, False]


def test_the_least_recently_used_conversion_goes_when_half_the_device_is_full(tmp_path):
    node = AscendNode(tmp_path, "910B", memory_mib=200)
    with node, node.daemon() as daemon, Session(daemon) as session:
        a, out = session.put(F32, np.ones((1, 4096))), session.new(F32, 1, 2048)
        weights = [session.new(INT8, 2048, 4096) for _ in range(3)]  # 32 MiB each as f32

        def converts(weight):
            node.calls()
            session.op(MATMUL, out, [a, weights[weight], 0], 0, 1)
            return "aclnnCast" in node.calls()

        assert [converts(i) for i in (0, 1, 0, 2, 0, 1)] == [True, True, False, True, False, True]


def test_a_large_tensor_is_converted_in_chunks(session):
    values = small_integers(1, 2100, 2001)
    tensor, out = session.put(BF16, values), session.new(MXFP4, *values.shape)
    session.op(QUANTIZE, out, [tensor], 0, 0)
    wanted = stored(MXFP4, values)
    assert session.bytes_of(out, len(wanted)) == wanted
    session.op(DEQUANTIZE, back := session.new(BF16, *values.shape), [out])
    assert (session.get(back, BF16, *values.shape) == values).all()


def test_indices_that_a_queued_op_writes_are_checked_as_it_leaves_them(session):
    rows = small_integers(1, 4, 8)
    source, out = session.put(F32, rows), session.new(F32, 2, 8)
    indices = session.put(INT64, [0, 0])
    gather = [GATHER_ROWS, out, [source, indices], []]
    status, text = session.run([FILL, indices, [], [4.0]], gather)
    assert status == wire.RANGE and "index 0 is 4, but must be at least 0 and below 4" in text
    session.must([FILL, indices, [], [3.0]], gather, [FILL, indices, [], [-1.0]])
    assert (session.get(out, F32, 2, 8) == rows[[3, 3]]).all()


@pytest.mark.parametrize("dtype", MX_NAMES, ids=MX_NAMES.values())
@pytest.mark.parametrize("source", [F16, BF16], ids=["f16", "bf16"])
@np.errstate(all="ignore")
def test_every_16_bit_value_quantises_and_comes_back_as_in_ml_dtypes(node, session, source, dtype):
    bits = np.arange(1 << 16, dtype=np.uint16)
    values = np.concatenate([bits, bits.reshape(128, 512).T.ravel()]).view(PLAIN[source])
    values, name = values.reshape(-1, 64), MX_NAMES[dtype]
    tensor, out = session.put(source, values), session.new(dtype, *values.shape)
    for ceil in (1, 0):
        kernel = session.op(QUANTIZE, out, [tensor], ceil, 0)
        assert (kernel == "aclnnDynamicMxQuant") == ((node.soc, source, ceil) == ("950", F16, 0))
        codes, scales = mx_encode(values, name, ceil)
        wanted = mx_bytes(codes, scales, name)
        assert session.bytes_of(out, len(wanted)) == wanted
    assert (session.op(DEQUANTIZE, tensor, [out]) == "aclnnAntiMxQuant") == (node.soc == "950")
    back = round_once(mx_decode(codes, scales, name), PLAIN[source]).astype(np.float32)
    np.testing.assert_array_equal(session.get(tensor, source, *back.shape).astype(np.float32), back)


@pytest.mark.parametrize("dtype", [F16, BF16], ids=["f16", "bf16"])
def test_qint8_rounds_once_where_f32_would_land_on_a_tie(session, dtype):
    codes = np.arange(-128, 128, dtype=np.int8)
    tie = 1 + (2.0**-11 if dtype == F16 else 2.0**-8)
    scales = (tie / np.arange(1, 128)).astype(np.float32)
    exact = scales.astype(np.float64)[:, None] * codes
    wanted = round_once(exact, PLAIN[dtype])
    assert (exact.astype(np.float32).astype(PLAIN[dtype]) != wanted).any()
    data = np.tile(codes, len(scales)).tobytes() + scales.tobytes()
    out = session.new(dtype, *exact.shape)
    session.op(DEQUANTIZE, out, [session.write(session.new(QINT8, *exact.shape), data)])
    assert (session.get(out, dtype, *exact.shape) == wanted).all()


def test_the_memory_of_an_abandoned_read_is_reused_only_after_its_copies(tmp_path):
    """The stand-in reports a write that races with a chunk that was fetched ahead."""
    size = 64 << 20
    with AscendNode(tmp_path) as node, node.daemon() as daemon:
        with Session(daemon) as reader:
            reader.batch(wire.pack([wire.READ, 0, [reader.new(INT8, size)], [2, 0, size]]))
            reader.replies()
        eventually(lambda: daemon.info()["devices"][0]["memory_used"] == 0)
        with Session(daemon) as session:
            assert session.bytes_of(session.new(INT8, size), 64) == bytes(64)


def test_bools_move_as_bytes_and_only_dense_floats_are_cast(daemon):
    moves = "copy.bool.*,fill.bool.*,gather_rows.bool.*"
    result = daemon.devctl("test", "--force", "--json", f"{moves},cast.*.limits,cast.*.strided")
    cases = [line for line in json_lines(result) if "case" in line]
    for case in cases:
        op, types, *_, form = case["case"].split(".")
        runs = op != "cast" or (form != "strided" and "int" not in types and "bool" not in types)
        assert case["outcome"] == ("passed" if runs else "unsupported"), case
    assert {"copy", "fill", "gather_rows", "cast"} == {case["case"].split(".")[0] for case in cases}


def test_a_lookup_that_dequantises_is_refused(session):
    table, indices = session.new(MXFP4, 4, 64), session.put(INT64, [0, 3])
    status, text = session.run([GATHER_ROWS, session.new(BF16, 2, 64), [table, indices], []])
    assert status == wire.UNSUPPORTED and "runs this gather_rows into bf16[2, 64]" in text


def test_copies_off_the_alignment_keep_their_order(session):
    columns = BULK + 7
    values = small_integers(1, 3, columns).astype(np.int8)
    whole = session.put(INT8, np.full((4, columns), 9))
    rows = session.write(session.view(wire.VIEW_ROWS, whole, 1, 3), values.tobytes())
    assert (session.get(rows, INT8, 3, columns) == values).all()
    assert (session.get(whole, INT8, 4, columns) == np.vstack([[9] * columns, values])).all()
