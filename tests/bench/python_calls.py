"""What the Python binding adds to a queued call.

Each figure is the whole call, libdevclient's share included, so it is an upper bound. The calls are
timed in bursts that fit in one batch, and the device's work happens between the bursts.
"""

import statistics
import tempfile
import time

import numpy as np
from harness import Daemon

import devclient

LIMIT_US, BURST, BURSTS = 5, 100, 200


def microseconds(dev, call):
    bursts = []
    for _ in range(BURSTS):
        start = time.perf_counter()
        for _ in range(BURST):
            call()
        bursts.append(time.perf_counter() - start)
        dev.wait()
    return statistics.median(bursts) / BURST * 1e6


def main():
    with (
        tempfile.TemporaryDirectory() as state,
        Daemon("--device", "cpu:0", "--state-dir", state) as daemon,
        devclient.connect(daemon.endpoint) as dev,
    ):
        array = np.eye(16, dtype=np.float32)
        a, out = dev.tensor(array), dev.zeros((16, 16))
        with dev.record() as graph:
            devclient.matmul(a, a, out=out)
        calls = {
            "matmul(a, b, out=c)": lambda: devclient.matmul(a, a, out=out),
            "a @ b: a create, a matmul and a free": lambda: a @ a,
            "a @ b.T: a view too": lambda: a @ a.T,
            "graph.run()": graph.run,
            "tensor.write(array)": lambda: a.write(array),
        }
        print(f"\n{'a queued call from Python':40}{'µs':>6}  limit")
        for name, call in calls.items():
            cost = microseconds(dev, call)
            print(f"{name:40}{cost:6.2f}  {LIMIT_US:5}{'  MISSED' * (cost >= LIMIT_US)}")
        assert (out.numpy() == array).all()


if __name__ == "__main__":
    main()
