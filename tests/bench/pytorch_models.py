"""Real models through generate(), on a devd of its own, against local PyTorch.

Each side is a process, so that neither's threads or settings reach the other. They take turns, and
a ratio is the median over the pairs. It exits 1 on a wrong result; a missed target is only marked.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

from harness import Daemon

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPT = "The history of the printing press begins in"
PASSAGE = (
    "A river carries stones from the mountains to the sea. On the way they knock against each "
    "other and lose their corners, so the pebbles on a beach are round, and the sand is finer the "
    "farther it has come. Geologists use this to tell how far a layer of rock has travelled."
)
SETTLE_SECONDS = 0.25  # OpenMP's threads spin for up to 0.2 s after their last job

# name, type, weight type, transport, the least ratio to local PyTorch at that type
ROWS = (
    ("f32", "float32", None, "ipc", 0.9),
    ("f32", "float32", None, "tcp", None),
    ("bf16", "bfloat16", None, "ipc", 0.9),
    ("bf16", "bfloat16", None, "tcp", None),
    ("bf16 × MXFP4", "bfloat16", "mxfp4", "ipc", 1.3),
    ("bf16 × MXFP4", "bfloat16", "mxfp4", "tcp", None),
)

side = {}  # what one of the two processes has loaded


def load(name, dtype, endpoint=None, weight_dtype=None):
    if endpoint:
        import devclient.torch
    import transformers

    side.clear()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    side["tokenizer"] = transformers.AutoTokenizer.from_pretrained(name)
    side["model"] = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    if endpoint:
        side["dev"] = devclient.connect(endpoint)
        devclient.torch.to(side["model"], side["dev"], weight_dtype=weight_dtype)
    generate(2)


def generate(count):
    """The greedy tokens, the seconds that they took and the round trips."""
    prompt = side["tokenizer"](PROMPT, return_tensors="pt")
    trips = side["dev"].stats().round_trips if "dev" in side else 0
    start = time.perf_counter()
    tokens = side["model"].generate(
        **prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False
    )
    seconds = time.perf_counter() - start
    return tokens.tolist(), seconds, side["dev"].stats().round_trips - trips if trips else 0


def logits():
    import torch

    with torch.no_grad():
        return (
            side["model"](**side["tokenizer"](PASSAGE, return_tensors="pt"))
            .logits[0]
            .double()
            .numpy()
        )


def log_softmax(values):
    import numpy as np

    values = values - values.max(-1, keepdims=True)
    return values - np.log(np.exp(values).sum(-1, keepdims=True))


def accuracy(name, local, remote, endpoint):
    """Prints how far the logits move, with f32 activations. Returns whether f32's are right."""
    import numpy as np

    local(load, name, "float32")
    expected, tokens, right = local(logits), local(generate, 32)[0], True
    print(f"{'weights':14}{'largest error':>14}{'RMS error':>11}{'KL':>10}{'same top token':>16}")
    for weight_dtype in (None, "qint8", "mxfp8", "qint4", "mxfp4"):
        remote(load, name, "float32", endpoint, weight_dtype)
        actual, remark = remote(logits), ""
        error, p, q = np.abs(actual - expected), log_softmax(expected), log_softmax(actual)
        if weight_dtype is None:
            same = remote(generate, 32)[0] == tokens
            right = same and error.max() < 1e-4 * np.abs(expected).max()
            remark = "  the same 32 greedy tokens" if right else "  WRONG"
        print(
            f"{weight_dtype or 'f32':14}{error.max():14.2g}{np.sqrt((error**2).mean()):11.2g}"
            f"{(np.exp(p) * (p - q)).sum(-1).mean():10.2g}"
            f"{(actual.argmax(-1) == expected.argmax(-1)).mean():16.0%}{remark}"
        )
    return right


def speed(name, local, remote, endpoints, options):
    print(f"{'tokens a second':20}{'devd':>7}{'local':>7}{'ratio':>7}  target  trips a token")
    loaded = None
    for label, dtype, weight_dtype, transport, target in ROWS:
        row = f"{label}, {transport}"
        if options.rows not in row:
            continue
        if loaded != dtype:
            local(load, name, loaded := dtype)
        remote(load, name, dtype, endpoints[transport], weight_dtype)
        turns = {remote: [], local: []}
        for pair in range(options.pairs):
            for call in (remote, local) if pair % 2 else (local, remote):
                time.sleep(SETTLE_SECONDS)
                turns[call].append(call(generate, options.tokens))
        ours, theirs = ([options.tokens / turn[1] for turn in each] for each in turns.values())
        ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
        print(
            f"{row:20}{statistics.median(ours):7.1f}{statistics.median(theirs):7.1f}{ratio:7.2f}"
            f"{target or '':8}{turns[remote][-1][2] / options.tokens:15.0f}"
            f"{'  MISSED' if target and ratio < target else ''}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="", help="a part of the models' names")
    parser.add_argument("--rows", default="", help="a part of the rows' names, or 'accuracy'")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=32)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    spawn, right = multiprocessing.get_context("spawn"), True
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(
            "--device",
            "cpu:0",
            "--state-dir",
            folder,
            listen=(f"ipc://{folder}/socket", "tcp://127.0.0.1:0"),
        ) as daemon,
        ProcessPoolExecutor(1, spawn) as first,
        ProcessPoolExecutor(1, spawn) as second,
    ):
        endpoints = dict(zip(("ipc", "tcp"), daemon.endpoints, strict=True))
        local, remote = (
            lambda *call, pool=pool: pool.submit(*call).result() for pool in (first, second)
        )
        for name in (name for name in MODELS if options.model in name):
            print(f"\n{name}")
            if options.rows in "accuracy":
                right &= accuracy(name, local, remote, endpoints["ipc"])
            if options.rows != "accuracy":
                speed(name, local, remote, endpoints, options)
    sys.exit(not right)


if __name__ == "__main__":
    main()
