"""How memory grows over 1,000 calls of a moved model, with no shape twice.

The client's bounded caches fill in about the first 200, so the target is for those after the 250th.
"""

import functools
import itertools
import math
import random
import resource
from pathlib import Path

import numpy as np
import rows
from encoders import MINILM, embed
from sides import load, process, tcp_daemon

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "AutoModelForCausalLM"
SETTLED, CALLS = 250, 1000
PARTS = {f"calls 2 to {SETTLED}": math.inf, "the later calls": 16}  # the most growth, in MiB
PLACES = ("the device", "the client's process", "the device's worker")


def answer(model, torch, size, length, tokens):
    ids = torch.randint(100, 40000, (size, length))
    return lambda: model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens)


# The model, its weight type, the work, and the range of each of its sizes.
WORK = {
    "MiniLM": (MINILM, None, embed, (range(1, 11), range(2, 102))),
    "SmolLM2's generate()": (SMOLLM2, "qint4", answer, (range(1, 6), range(1, 41), range(1, 6))),
}


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()


def growth(endpoint, source, weight_dtype, work, ranges):
    """In MiB, by part and by place. The largest shape is first, so that no peak is growth."""
    import torch

    import devclient

    model, node = load(*source, endpoint, weight_dtype), devclient.Node(endpoint)
    *others, largest = itertools.product(*ranges)
    shapes = [largest, *random.Random(0).sample(others, CALLS - 1)]
    used = []
    for part in shapes[:1], shapes[1:SETTLED], shapes[SETTLED:]:
        with torch.inference_mode():
            for shape in part:
                work(model, torch, *shape)()
        device = node.info().devices[0]
        used.append((device.memory_used, *map(resident_bytes, ("self", device.worker_pid))))
    return (np.diff(used, axis=0) / 2**20).tolist()


def main():
    options = rows.parser(__doc__).parse_args()
    table = {
        f"MiB more in {place}, {part}": lambda run, i=i, j=j, most=most: rows.Limited(
            run()[i][j], most
        )
        for i, (part, most) in enumerate(PARTS.items())
        for j, place in enumerate(PLACES)
    }
    for name, work in WORK.items():
        with tcp_daemon() as daemon, process() as side:
            run = functools.cache(functools.partial(side, growth, daemon.endpoint, *work))
            rows.measure(f"memory, {name}", table, [run], options)  # one round: nothing is timed


if __name__ == "__main__":
    main()
