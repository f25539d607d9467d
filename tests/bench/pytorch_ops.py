"""Each op through Python and TCP, against PyTorch's own on the same threads.

A side makes the same call many times, and devd's then waits for the last. The sides take turns, and
a ratio is the median over the pairs. It exits 1 on a wrong result; a missed target is only marked.

Each file of op_cases/ has CASES, a dict from a row's name to a function of a session. That returns
devd's call and PyTorch's, and may add a check of their results in the place of assert_close().
"""

import argparse
import runpy
import statistics
import sys
import time
from pathlib import Path

import torch
from harness import Daemon

import devclient

TARGET = 1.0
TURN_SECONDS = 0.03
SETTLE_SECONDS = 0.02  # for the other side's threads to stop spinning


def seconds_a_call(call, count, wait):
    time.sleep(SETTLE_SECONDS)
    call()  # which wakes this side's threads
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def assert_close(ours, theirs):
    tolerance = 2e-2 if theirs.dtype in (torch.bfloat16, torch.float16) else 1e-4
    torch.testing.assert_close(torch.from_dlpack(ours), theirs, rtol=tolerance, atol=tolerance)


def measure(dev, turns, ours, theirs, check=assert_close):
    """Each side's microseconds, and the ratio of their speeds."""
    check(ours(), theirs())
    sides = (ours, dev.wait), (theirs, lambda: None)
    counts = [max(1, int(TURN_SECONDS / seconds_a_call(call, 4, wait))) for call, wait in sides]
    pairs = [
        [seconds_a_call(call, n, wait) for (call, wait), n in zip(sides, counts, strict=True)]
        for _ in range(turns)
    ]
    times = [statistics.median(side) * 1e6 for side in zip(*pairs, strict=True)]
    return *times, statistics.median(peer / own for own, peer in pairs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("filter", nargs="?", default="", help="run the rows whose names have this")
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    cases, wrong = {}, 0
    for path in sorted((Path(__file__).parent / "op_cases").glob("*.py")):
        cases |= runpy.run_path(str(path))["CASES"]
    with Daemon("--device", "cpu:0") as daemon, devclient.connect(daemon.endpoint) as dev:
        torch.set_num_threads(dev.device.threads)
        print(f"PyTorch {torch.__version__}, {dev.device.threads} threads, {dev.device.arch}\n")
        print(f"{'op':56}{'devd, µs':>12}{'PyTorch':>12}{'ratio':>8}")
        for name, make in cases.items():
            if options.filter not in name:
                continue
            torch.manual_seed(0)
            try:
                with torch.inference_mode():
                    own, peer, ratio = measure(dev, options.turns, *make(dev))
            except AssertionError as error:
                wrong += 1
                print(f"{name:56}WRONG: {error}", flush=True)
                continue
            mark = "  missed" * (ratio < TARGET)
            print(f"{name:56}{own:12.2f}{peer:12.2f}{ratio:8.2f}{mark}", flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
