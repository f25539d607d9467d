"""What quantising costs SmolLM2-135M: its KL divergence from f32, beside that of llama.cpp's Q4_0.

The CPU device quantises and dequantises the weights and the activations. PyTorch runs the model in
f32 on those values, so each row shows its formats alone. A missed target is only marked.
"""

import argparse
import math
import sys
import tempfile
from pydoc_data.topics import topics
from typing import NamedTuple

import gguf
import torch
import transformers
from harness import Daemon

import devclient

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = 512  # tokens that are read together
TOPICS = ("objects", "execmodel", "import", "types", "calls", "try", "comparisons", "function")


class Row(NamedTuple):
    weights: str  # of the projections
    activations: str | None = None  # at the input of each projection, and of the output layer
    target: float | None = None  # the most KL, as a multiple of Q4_0's
    table: str = "qint8"  # the embeddings, which are also the output layer
    rule: str = "search"

    def __str__(self):
        rule = "" if self.rule == "search" else f" by {self.rule}"
        activations = f" × {self.activations}" if self.activations else ""
        return f"{self.weights}{rule}{activations}, table {self.table}"


PEER = Row("Q4_0", table="Q8_0")
ROWS = (
    Row("qint4", target=1),
    Row("mxfp4", target=2),
    Row("mxfp8", target=0.1),
    Row("qint8", "qint8_g32", target=0.04),
    Row("qint4", "qint8_g32"),
    Row("qint4_g64_zp"),
    Row("qint4_g128_zp"),
    Row("qint4_g128_zp", "qint8"),
    Row("qint8", "qint8"),
    Row("qint8"),
    Row("fp8"),
    Row("fp8_g128", "fp8_g128"),
    Row("qint8", "qint8_g128"),
    Row("qint4", "qint8"),
    Row("qint4", rule="floor"),
    Row("mxfp4", rule="floor"),
    Row("mxfp8", rule="floor"),
    Row("Q8_0", table="Q8_0"),
)


def prose(tokenizer, count):
    """Windows of the paragraphs in Python's language reference, which every Python has."""
    paragraphs = (each for topic in TOPICS for each in topics[topic].split("\n\n"))
    text = "\n\n".join(
        " ".join(each.split()) for each in paragraphs if each[:1].isalpha() and each.endswith(".")
    )
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    if len(tokens) < count * WINDOW:
        sys.exit(f"the text has only {len(tokens) // WINDOW} windows")
    return tokens[: count * WINDOW].reshape(count, 1, WINDOW)


def rounded(device, values, dtype, rule="floor"):
    """The values that come back from that type, and the bytes that it takes."""
    if dtype in gguf.GGMLQuantizationType.__members__:
        kind = gguf.GGMLQuantizationType[dtype]
        stored = gguf.quantize(values.numpy(), kind)
        return torch.from_numpy(gguf.dequantize(stored, kind)), stored.nbytes
    stored = devclient.quantize(device.tensor(values.numpy()), scale_rounding=rule, dtype=dtype)
    return torch.from_numpy(stored.numpy()), stored.nbytes


class Model:
    def __init__(self, name, device, windows):
        self.device, self.activations = device, None
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        self.windows = prose(transformers.AutoTokenizer.from_pretrained(name), windows)
        layers = [each for each in self.model.modules() if isinstance(each, torch.nn.Linear)]
        self.originals = {layer: layer.weight.clone() for layer in layers}
        for layer in layers:
            layer.register_forward_pre_hook(self.round_input)
        self.exact = list(self.log_probabilities())

    def round_input(self, _, inputs):
        return rounded(self.device, inputs[0], self.activations)[0] if self.activations else None

    def log_probabilities(self):
        for window in self.windows:
            yield self.model(window, use_cache=False).logits[0].log_softmax(-1)

    def quantize(self, row):
        """Returns the bits that a weight of the projections takes."""
        self.activations, bits, count = row.activations, 0, 0
        for layer, original in self.originals.items():
            is_table = layer is self.model.lm_head
            dtype, rule = (row.table, "search") if is_table else (row.weights, row.rule)
            values, size = rounded(self.device, original, dtype, rule)
            layer.weight.copy_(values)
            if not is_table:
                bits, count = bits + 8 * size, count + original.numel()
        return bits / count

    def judge(self, found):
        """The mean KL from f32 in nats, and the perplexity."""
        divergence = surprise = 0
        for window, exact, logs in zip(self.windows, self.exact, found, strict=True):
            divergence += (exact.exp() * (exact - logs)).sum(-1).mean().item()
            surprise += torch.nn.functional.nll_loss(logs[:-1], window[0, 1:]).item()
        return divergence / len(self.windows), math.exp(surprise / len(self.windows))


def report(model, rows):
    print(f"{model.windows.numel()} tokens")
    print(f"{'weights × activations':<48}{'bits':>6}{'KL':>9}{'× Q4_0':>8}{'perplexity':>12}")
    print(f"{'f32':<48}{32:6.2f}{model.judge(model.exact)[1]:29.2f}")
    peer = None
    for row in (PEER, *rows):
        bits = model.quantize(row)
        divergence, perplexity = model.judge(model.log_probabilities())
        peer = peer or divergence
        line = f"{row!s:<48}{bits:6.2f}{divergence:9.4f}{divergence / peer:8.3f}{perplexity:12.2f}"
        if row.target:
            line += f"  target {row.target}{'' if divergence <= row.target * peer else ': MISSED'}"
        print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="parts of the rows' names, or 'targets'")
    parser.add_argument("--model", default=MODEL, help="a name or a folder")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    options = parser.parse_args()
    rows = [
        row
        for row in ROWS
        if any(part in str(row) for part in options.rows or [""])
        or (row.target and "targets" in options.rows)
    ]
    sys.stdout.reconfigure(line_buffering=True)
    transformers.logging.disable_progress_bar()
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(
            "--device", "cpu:0", "--state-dir", folder, listen=(f"ipc://{folder}/socket",)
        ) as daemon,
        devclient.connect(daemon.endpoint) as device,
        torch.inference_mode(),
    ):
        report(Model(options.model, device, options.windows), rows)


if __name__ == "__main__":
    main()
