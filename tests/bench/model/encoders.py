"""MiniLM, ViT and Whisper-tiny in f32, moved to a devd over TCP, against local PyTorch.

The sides take turns at the same batches, and the rates are in items a second. Every round brings
shapes that neither side has seen, and their tracing is part of the time.
"""

import functools
import sys
import time
from operator import itemgetter

import numpy as np
import rows
from sides import load, process, tcp_daemon

MINILM = "sentence-transformers/all-MiniLM-L6-v2", "AutoModel"
VIT = "google/vit-base-patch16-224", "AutoModelForImageClassification"
WHISPER = "openai/whisper-tiny", "AutoModelForSpeechSeq2Seq"
SETTLE_SECONDS = 0.25  # OpenMP's threads spin for up to 0.2 s after their last job


# Each work makes a batch's inputs, and gives the call that is timed.


def embed(model, torch, size, length):
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (size, 1))
    mask[0] = True
    ids = torch.randint(1000, 30000, (size, length)) * mask
    return lambda: model(input_ids=ids, attention_mask=mask.long()).last_hidden_state[:, 0]


def classify(model, torch, size, _):
    pixels = torch.randn(size, 3, 224, 224)
    return lambda: model(pixel_values=pixels).logits


def score(model, torch, size, length):
    features, ids = torch.randn(size, 80, 3000), torch.randint(50000, (size, length))
    return lambda: model(input_features=features, decoder_input_ids=ids).logits[:, -1]


def transcribe(model, torch, size, length):
    features = torch.randn(size, 80, 3000)
    lengths = {"min_new_tokens": length, "max_new_tokens": length}
    return lambda: model.generate(features, language="en", task="transcribe", **lengths)


def turn(source, endpoint, work, shapes):
    """The seconds that the batches took, and their results."""
    import torch

    model = load(*source, endpoint)
    torch.manual_seed(hash(tuple(shapes)))
    calls = [work(model, torch, *shape) for shape in shapes]
    time.sleep(SETTLE_SECONDS)
    with torch.inference_mode():
        start = time.perf_counter()
        results = [call() for call in calls]
        return time.perf_counter() - start, [each.numpy() for each in results]


def sentences(number, sizes):
    """Sixteen batches, of 8 to 128 tokens. The lengths of six rounds in a row all differ."""
    lengths = np.roll(np.random.default_rng(sizes).permutation(range(8, 129)), 16 * number)[:16]
    counts = np.random.default_rng([number, *sizes]).integers(*sizes, 16, endpoint=True)
    return list(zip(counts.tolist(), lengths.tolist(), strict=True))


def clips(number):
    """One item, and a batch of a size that is new for the first six rounds."""
    return [(1, 12 + 3 * number), ((3, 5, 2, 7, 4, 6)[number % 6], 29 - 2 * (number % 6))]


# The model, the work, and a round's batches as sizes and lengths.
WORK = {
    "MiniLM, batches of 1 to 32": (MINILM, embed, functools.partial(sentences, sizes=(1, 32))),
    "MiniLM, batches of 1 to 4": (MINILM, embed, functools.partial(sentences, sizes=(1, 4))),
    "ViT": (VIT, classify, clips),
    "Whisper-tiny, forward": (WHISPER, score, clips),
    "Whisper-tiny, generate()": (WHISPER, transcribe, clips),
}


def compare(sides, source, work, shapes_of, number):
    if number == 0:
        for call, endpoint in sides:
            call(turn, source, endpoint, work, [(1, 4)])
    shapes, order = shapes_of(number), -1 if number % 2 else 1
    turns = [call(turn, source, endpoint, work, shapes) for call, endpoint in sides[::order]]
    (own, actual), (peer, expected) = turns[::order]
    for a, b in zip(actual, expected, strict=True):
        allowed = 1e-3 * np.abs(b).max() if b.dtype.kind == "f" else 0
        if a.shape != b.shape or not np.abs(a - b).max() <= allowed:
            sys.exit(f"{source[0]} gives a wrong result in {work.__name__}, for one of {shapes}")
    items = sum(map(itemgetter(0), shapes))
    return rows.Ratio(items / own, items / peer, 1.0)


def main():
    options = rows.parser(__doc__).parse_args()
    with tcp_daemon() as daemon, process() as remote, process(with_devd=False) as local:
        sides = [(remote, daemon.endpoint), (local, None)]
        for name, work in WORK.items():
            row = {"items a second": functools.partial(compare, sides, *work)}
            rows.measure(name, row, range(options.rounds), options)


if __name__ == "__main__":
    main()
