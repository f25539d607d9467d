"""Each op through Python and TCP, against PyTorch's own on the same threads.

A side makes the same call many times, and devd's then waits for the last. The sides take turns, and
a ratio is the median over the pairs. It exits 1 on a wrong result; a missed target is only marked.

Each file of op_cases/ has CASES, a dict from a row's name to a function of a session. That returns
devd's call and PyTorch's, and may add a check of their results in the place of assert_close().
It may also have a TARGET, and SWEEPS: functions that draw such a dict from a random.Random. A
sweep prints the rows that miss the target, and then its worst ratio.
"""

import argparse
import random
import runpy
import statistics
import sys
import time
from pathlib import Path

import torch
from harness import Daemon

import devclient

TARGET = 1.0
SWEEP_TURNS = 3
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


def run_row(dev, name, make, turns, target, only_missed=False):
    """Prints it and returns its ratio, or None for a wrong result."""
    torch.manual_seed(0)
    try:
        with torch.inference_mode():
            own, peer, ratio = measure(dev, turns, *make(dev))
    except AssertionError as error:
        print(f"{name:56}WRONG: {error}", flush=True)
        return None
    if ratio < target or not only_missed:
        mark = "  missed" * (ratio < target)
        print(f"{name:56}{own:12.2f}{peer:12.2f}{ratio:8.2f}{mark}", flush=True)
    return ratio


def run_sweep(dev, title, cases, target):
    """Returns the ratios."""
    ratios = {
        name: run_row(dev, f"{title}, {name}", make, SWEEP_TURNS, target, only_missed=True)
        for name, make in cases.items()
    }
    if None not in ratios.values():
        worst, median = min(ratios, key=ratios.get), statistics.median(ratios.values())
        print(f"{title}: the worst of {len(ratios)} is {ratios[worst]:.2f}, for {worst}; ", end="")
        print(f"the median is {median:.2f}", flush=True)
    return ratios.values()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("filter", nargs="?", default="", help="run the rows whose names have this")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--seed", type=int, default=0, help="of the sweeps")
    options = parser.parse_args()
    paths, ratios = sorted((Path(__file__).parent / "op_cases").glob("*.py")), []
    with Daemon("--device", "cpu:0") as daemon, devclient.connect(daemon.endpoint) as dev:
        torch.set_num_threads(dev.device.threads)
        print(f"PyTorch {torch.__version__}, {dev.device.threads} threads, {dev.device.arch}\n")
        print(f"{'op':56}{'devd, µs':>12}{'PyTorch':>12}{'ratio':>8}")
        for file in map(runpy.run_path, map(str, paths)):
            target = file.get("TARGET", TARGET)
            for name, make in file["CASES"].items():
                if options.filter in name:
                    ratios.append(run_row(dev, name, make, options.turns, target))
            for name, draw in file.get("SWEEPS", {}).items():
                if options.filter in name:
                    ratios += run_sweep(dev, name, draw(random.Random(options.seed)), target)
    return 1 if None in ratios else 0


if __name__ == "__main__":
    sys.exit(main())
