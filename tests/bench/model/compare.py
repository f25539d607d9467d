"""devctl bench model against llama.cpp with every layer on its RPC server, both over TCP.

It runs under `delayed`, in a private network. All the sides of a model take turns.
"""

import functools
import json
from operator import methodcaller

import peers
import rows
from harness import BUILD
from peers import FAR_END, LONG, LOOPBACK, PROMPT, SHORT, TOKENS, output_of
from rows import Ratio


class Round:
    """One turn of each side that is asked for. The rates are in tokens a second."""

    def __init__(self, model, threads):
        self.model, self.threads = peers.FOLDER / model, threads
        self.devd = functools.cache(functools.partial(peers.devctl, model))
        self.llama = functools.cache(functools.partial(peers.llama, model, threads))
        self.memory_bound = functools.cache(self._memory_bound)

    def rate(self, dtype="bf16", prompt=SHORT, host=LOOPBACK):
        return self.devd(dtype, prompt, host)["decode_tokens_s"]

    def prompt_rate(self):
        return self.devd("bf16", PROMPT, LOOPBACK)["prefill_tokens_s"]

    def rounded(self, dtype, peer_dtype, prompt, host, target):
        """With 8-bit activations: the rate of a prompt, or if it is 0 of generating."""
        result = self.devd(dtype, prompt or SHORT, LOOPBACK, rounded=True)
        own = result["prefill_tokens_s" if prompt else "decode_tokens_s"]
        return Ratio(own, self.llama(peer_dtype, 0 if prompt else SHORT, prompt, host), target)

    def llama_16(self, *side):
        return max(self.llama("f16", *side), self.llama("bf16", *side))

    def _memory_bound(self, prompt):
        """The rate at which a token's weights and cache could only be read."""
        config = json.loads((self.model / "config.json").read_text())
        head = config["hidden_size"] // config["num_attention_heads"]
        keys = config["num_hidden_layers"] * config["num_key_value_heads"] * (prompt + TOKENS / 2)
        cache_bytes = keys * head * 2 * 2  # keys and values, in bf16
        token_bytes = self.devd("bf16", prompt, LOOPBACK)["token_bytes"] + cache_bytes
        return output_of(BUILD / "tests" / "read_bandwidth", self.threads) / token_bytes

    def generating(self, prompt):
        """The target is 1.3, or 80% of the read bandwidth where that is less."""
        own, bound, peer = (
            self.rate(prompt=prompt),
            self.memory_bound(prompt),
            self.llama_16(prompt),
        )
        return Ratio(own, peer, min(1.3, 0.8 * bound / peer))


def rounded_rows(dtype, peer_dtype, generating_target, prompt_target):
    made = {}
    for work, prompt, target in (
        ("", 0, generating_target),
        (", a prompt of 512", PROMPT, prompt_target),
    ):
        for where, host, least in ("", LOOPBACK, target), (" in process", None, 0):
            side = {"prompt": prompt, "host": host, "target": least}
            made[f"int8 x {dtype}{work}, against {peer_dtype.upper()}{where}"] = methodcaller(
                "rounded", dtype, peer_dtype, **side
            )
    return made


# A round measures a side when a row first needs it, so the closest comparisons come first.
ROWS = {
    "bf16 over 1 ms, against loopback": lambda r: Ratio(r.rate(host=FAR_END), r.rate(), 0.95),
    "bf16, against the read bandwidth": lambda r: Ratio(r.rate(), r.memory_bound(SHORT)),
    "bf16": lambda r: r.generating(SHORT),
    "bf16 over 1 ms": lambda r: Ratio(r.rate(host=FAR_END), r.llama_16(SHORT, 0, FAR_END)),
    "qint8, against Q8_0": lambda r: Ratio(r.rate("qint8"), r.llama("q8_0", SHORT), 1.4),
    "bf16, a prompt of 512": lambda r: Ratio(r.prompt_rate(), r.llama_16(0, PROMPT), 1.35),
    "bf16 after 4,096, against the read bandwidth": lambda r: Ratio(
        r.rate(prompt=LONG), r.memory_bound(LONG)
    ),
    "bf16 after 4,096": lambda r: r.generating(LONG),
    **rounded_rows("qint4", "q4_0", 2.0, 2.0),
    **rounded_rows("qint8", "q8_0", 1.5, 1.7),
}


def main():
    options = rows.parser(__doc__).parse_args()
    with peers.servers() as threads:
        for model in peers.MODELS:
            rounds = (Round(model, threads) for _ in range(options.rounds))
            rows.measure(model, ROWS, rounds, options)


if __name__ == "__main__":
    main()
