"""A node whose CANN is the stand-in of tests/standins/acl, and a session in NumPy's terms."""

import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import wire
from fake_node import FakeNode
from harness import BUILD, DEVD

SOCS = {"950": "Ascend950PR_9599", "910B": "Ascend910B4"}
INSTALLS = BUILD / "tests" / "cann"
F32, F16, BF16, INT8, UINT8, INT32, INT64, QINT8, MXFP8, MXFP8_E5M2, MXFP4 = range(1, 12)
COPY, FILL, CAST, MATMUL, GROUPED_MATMUL, QUANTIZE, DEQUANTIZE, ACTIVATE, GATHER_ROWS = range(
    16, 25
)
VIEW_SHAPE, VIEW_SCALES = 4, 6
PLAIN = {
    F32: np.float32,
    F16: np.float16,
    BF16: ml_dtypes.bfloat16,
    INT8: np.int8,
    INT32: np.int32,
    INT64: np.int64,
}
BULK = 256 << 10


class AscendNode(FakeNode):
    """As a context manager it checks that the stand-in saw no misuse and no leak."""

    def __init__(self, root, soc="950", install="split", **settings):
        super().__init__(root, DEVD)
        self.plug("davinci0", "davinci_manager", "devmm_svm", "hisi_hdc")
        self.soc = soc
        self.report, self.trace, self.fault = root / "report", root / "trace", root / "fault"
        settings.update(soc=SOCS[soc], report=self.report, trace=self.trace, inject=self.fault)
        self.env |= {f"ACL_STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
        self.env["ASCEND_HOME_PATH"] = str(INSTALLS / install)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert not self.report.exists() or not self.report.read_text(), self.report.read_text()

    def daemon(self, *args):
        return super().daemon("--device", "ascend", *args)

    def calls(self):
        """The operators launched and the allocations made since the last time of asking."""
        lines = self.trace.read_text().splitlines() if self.trace.exists() else []
        self.trace.write_text("")
        return lines

    def inject(self, fault):
        staged = Path(f"{self.fault}.new")
        staged.write_text(fault)
        staged.rename(self.fault)


class Session(wire.Client):
    def __init__(self, daemon):
        super().__init__(daemon.endpoint)
        self.hello()
        self.handles = itertools.count(1)

    def must(self, *commands, bulk=b""):
        status, text = self.run(*commands, bulk=bulk)
        assert status == wire.OK, text

    def new(self, dtype, *shape):
        handle = next(self.handles)
        self.must(wire.create(handle, dtype, *shape))
        return handle

    def write(self, handle, data):
        for at in range(0, len(data), BULK):
            piece = data[at : at + BULK]
            self.must([wire.WRITE, handle, [], [at, len(piece)]], bulk=piece)
        return handle

    def put(self, dtype, values):
        values = np.asarray(values).astype(PLAIN[dtype])
        return self.write(self.new(dtype, *values.shape), values.tobytes())

    def view(self, kind, base, *params):
        handle = next(self.handles)
        self.must([kind, handle, [base], list(params)])
        return handle

    def free(self, *handles):
        self.must(*([wire.FREE, handle, [], []] for handle in handles))

    def op(self, code, out, inputs, *params):
        """Runs an op that must succeed, and returns its kernel's name."""
        commands = [code, out, list(inputs), list(params)], [wire.CLOCK, 0, [], [3]]
        self.batch(wire.pack(*commands, [wire.WAIT, 0, [], [1]]))
        replies = []
        while len(replies) < 2:
            replies += self.replies()[0]
        (_, _, _, kernel), (_, status, _, text) = replies
        assert status == wire.OK, text
        return kernel

    def bytes_of(self, handle, size):
        self.batch(wire.pack([wire.READ, 0, [handle], [2, 0, size]]))
        data = b""
        while len(data) < size:
            replies, bulk = self.replies()
            assert all(reply[1] == wire.OK for reply in replies), replies
            data += bulk
            self.send(wire.ACK)
        return data

    def get(self, handle, dtype, *shape):
        data = self.bytes_of(handle, int(np.prod(shape)) * np.dtype(PLAIN[dtype]).itemsize)
        return np.frombuffer(data, PLAIN[dtype]).reshape(shape)
