"""How far each weight type moves real models' logits from local PyTorch's, with f32 activations.

It exits 1 if f32's logits or greedy tokens are wrong.
"""

import sys

import numpy as np
from sides import load, process, tcp_daemon

MODELS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROMPT = "The history of the printing press begins in"
PASSAGE = (
    "A river carries stones from the mountains to the sea. On the way they knock against each "
    "other and lose their corners, so the pebbles on a beach are round, and the sand is finer the "
    "farther it has come. Geologists use this to tell how far a layer of rock has travelled."
)


def answers(name, endpoint=None, weight_dtype=None):
    """The passage's logits, and the prompt's greedy tokens."""
    import torch
    import transformers

    model = load(name, "AutoModelForCausalLM", endpoint, weight_dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        logits = model(**tokenizer(PASSAGE, return_tensors="pt")).logits[0].double().numpy()
    prompt = tokenizer(PROMPT, return_tensors="pt")
    tokens = model.generate(**prompt, min_new_tokens=32, max_new_tokens=32, do_sample=False)
    return logits, tokens.tolist()


def log_softmax(values):
    values = values - values.max(-1, keepdims=True)
    return values - np.log(np.exp(values).sum(-1, keepdims=True))


def accuracy(name, side, endpoint):
    """Prints the model's table. Returns whether f32's answers are right."""
    (expected, tokens), right = side(answers, name), True
    print(f"\n{name}")
    print(f"{'weights':14}{'largest error':>14}{'RMS error':>11}{'KL':>10}{'same top token':>16}")
    for weight_dtype in (None, "qint8", "mxfp8", "qint4", "mxfp4"):
        (actual, own_tokens), remark = side(answers, name, endpoint, weight_dtype), ""
        error, p, q = np.abs(actual - expected), log_softmax(expected), log_softmax(actual)
        if weight_dtype is None:
            right = own_tokens == tokens and error.max() < 1e-4 * np.abs(expected).max()
            remark = "  the same 32 greedy tokens" if right else "  WRONG"
        print(
            f"{weight_dtype or 'f32':14}{error.max():14.2g}{np.sqrt((error**2).mean()):11.2g}"
            f"{(np.exp(p) * (p - q)).sum(-1).mean():10.2g}"
            f"{(actual.argmax(-1) == expected.argmax(-1)).mean():16.0%}{remark}"
        )
    return right


def main():
    with tcp_daemon() as daemon, process() as side:
        right = [accuracy(name, side, daemon.endpoint) for name in MODELS]
    sys.exit(not all(right))


if __name__ == "__main__":
    main()
