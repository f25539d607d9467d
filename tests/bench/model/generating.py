"""generate() on SmolLM2 over TCP, against devctl bench model and llama.cpp's RPC server.

It runs under `delayed`, in a private network. Every time is that of a whole call, on a prompt of
new random tokens. Generating is what an answer takes beyond the call that gives its first token.
"""

import functools
import statistics
import sys
import time
from operator import methodcaller
from typing import NamedTuple

import devclient.torch  # before anything else that imports torch

# isort: split
import peers
import rows
import torch
import transformers
from peers import FAR_END, LONG, LOOPBACK, PORT, PROMPT, SHORT, TOKENS
from rows import Limited, Ratio
from sides import process

SECOND_PORT = PORT + 1
SEQUENCES, BATCH_PROMPT, BATCH_TOKENS = 16, 32, 64
FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}

# Each weight type, with "int8 x" where the activations are rounded, and llama.cpp's types for it.
TYPES = {
    "f32": (),
    "f16": ("f16",),
    "bf16": ("f16", "bf16"),
    "qint8": ("q8_0",),
    "int8 x qint8": ("q8_0",),
    "mxfp8": ("q8_0",),
    "qint4": ("q4_0",),
    "int8 x qint4": ("q4_0",),
    "mxfp4": ("q4_0",),
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    trips: int


class Moved:
    def __init__(self, name, kind, endpoints):
        self.sessions = [devclient.connect(each) for each in endpoints]
        dtype, rounded = parse(kind)
        if dtype in FLOATS:
            folder = peers.FOLDER / name
            self.model = transformers.AutoModelForCausalLM.from_pretrained(
                folder, dtype=FLOATS[dtype]
            )
            devclient.torch.to(self.model, self.sessions)
        else:
            types = {"weight_dtype": dtype, "activation_dtype": "int8" if rounded else None}
            self.model = devclient.torch.from_pretrained(
                peers.FOLDER / name, self.sessions, **types
            )

    def answer(self, ids, tokens):
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        mask = torch.ones_like(ids)
        return self.model.generate(ids, attention_mask=mask, do_sample=False, **lengths)

    def _clocks(self):
        trips = sum(each.stats().round_trips for each in self.sessions)
        return time.perf_counter(), time.process_time(), trips

    def cost(self, prompt, tokens, batch=1):
        ids = torch.randint(100, 40000, (batch, prompt))
        before = self._clocks()
        shape = self.answer(ids, tokens).shape
        after = self._clocks()
        if shape != (batch, prompt + tokens):
            sys.exit(f"{tokens} tokens after {list(ids.shape)} give {list(shape)}")
        return Cost(*(b - a for a, b in zip(before, after, strict=True)))


def parse(kind):
    return kind.removeprefix("int8 x "), kind.startswith("int8 x ")


moved = functools.cache(Moved)


def warm_up(model, prompt, batch=1):
    """Just before each turn, as devctl and llama.cpp do. The first call has a row of its own."""
    model.cost(prompt, 4, batch)


def first_call(name):
    return Moved(name, "bf16", [f"{LOOPBACK}:{PORT}"]).cost(SHORT, 32).seconds


class Round:
    """One turn of each side that is asked for. The rates are in tokens a second."""

    def __init__(self, name, threads, number):
        self.name, self.number = name, number
        self.devctl = functools.cache(functools.partial(peers.devctl, name))
        self.llama = functools.cache(functools.partial(peers.llama, name, threads))
        self.llama_batched = functools.cache(functools.partial(peers.llama_batched, name))
        self.phases, self.extra_ms = functools.cache(self._phases), functools.cache(self._extra_ms)
        self.split_trips = functools.cache(self._split_trips)

    def model(self, kind, host=LOOPBACK, ports=(PORT,)):
        return moved(self.name, kind, tuple(f"{host}:{port}" for port in ports))

    def _phases(self, kind, prompt, tokens=TOKENS, batch=1):
        """The cost of the prompt, and that of each later step."""
        model = self.model(kind)
        warm_up(model, prompt, batch)
        first, whole = model.cost(prompt, 1, batch), model.cost(prompt, 1 + tokens, batch)
        return first, Cost(*((b - a) / tokens for a, b in zip(first, whole, strict=True)))

    def rate(self, kind, of_prompt):
        first, step = self.phases(kind, PROMPT)
        return PROMPT / first.seconds if of_prompt else 1 / step.seconds

    def against_devctl(self, kind, of_prompt):
        own, (dtype, rounded) = self.rate(kind, of_prompt), parse(kind)
        result = self.devctl(dtype, PROMPT, LOOPBACK, rounded)
        return Ratio(own, result["prefill_tokens_s" if of_prompt else "decode_tokens_s"], 0.9)

    def against_llama(self, kind, of_prompt):
        work = (0, PROMPT) if of_prompt else (PROMPT,)
        own = self.rate(kind, of_prompt)
        return Ratio(own, max(self.llama(dtype, *work) for dtype in TYPES[kind]), 1.0)

    def over_the_link(self, kind):
        """Whole answers, so that the trips at their start count too."""
        models = [self.model(kind, host) for host in (FAR_END, LOOPBACK)]
        for model in models:
            warm_up(model, SHORT)
        return Ratio(*(TOKENS / model.cost(SHORT, TOKENS).seconds for model in models), 0.95)

    def batched(self, kind):
        _, step = self.phases(kind, BATCH_PROMPT, BATCH_TOKENS, SEQUENCES)
        peer = self.llama_batched("q8_0", SEQUENCES, BATCH_PROMPT, BATCH_TOKENS)
        return Ratio(SEQUENCES / step.seconds, peer, 1.5)

    def _split_trips(self):
        """Those of each further token, and those of an answer whatever its length."""
        model, ids = self.model("f32", ports=(PORT, SECOND_PORT)), torch.arange(500, 508)[None]
        if not torch.equal(model.answer(ids, 32), self.model("f32").answer(ids, 32)):
            sys.exit("the model gives other tokens when it is split")
        short, long = (model.cost(SHORT, tokens).trips for tokens in (TOKENS // 2, TOKENS))
        return Limited((long - short) / (TOKENS // 2), 2), Limited(2 * short - long)

    def split(self, which):
        return self.split_trips()[which]

    def host_time(self, prompt):
        return Limited(1e3 * self.phases("bf16", prompt)[1].cpu_seconds, 1)

    def first(self):
        with process() as new:
            return Limited(new(first_call, self.name), 10)

    def _extra_ms(self):
        """For lengths from 9 to over 600, on a model that has had only one short prompt."""
        model = Moved(self.name, "bf16", [f"{LOOPBACK}:{PORT}"])
        model.cost(SHORT, 4)
        lengths = [length + self.number for length in (9, 21, 37, 70, 101, 150, 270, 601)]
        return [1e3 * (model.cost(n, 4).seconds - model.cost(n, 4).seconds) for n in lengths]

    def new_length(self, summary):
        return Limited(summary(self.extra_ms()), 50)


def all_rows():
    """A round measures a side when a row first needs it, so the closest comparisons come first."""
    for kind, peer_types in TYPES.items():
        for peer in ("devctl", "llama") if peer_types else ("devctl",):
            for work, of_prompt in ("generating", False), (f"a prompt of {PROMPT}", True):
                yield f"{kind}, {work}, against {peer}", f"against_{peer}", kind, of_prompt
    for kind in "bf16", "int8 x qint4":
        yield f"{kind} over 1 ms, against loopback", "over_the_link", kind
    for kind in "qint8", "int8 x qint8":
        yield f"{kind}, {SEQUENCES} sequences, against llama's Q8_0", "batched", kind
    yield "split over two daemons: round trips a token", "split", 0
    yield "split over two daemons: further round trips an answer", "split", 1
    for prompt in SHORT, PROMPT, LONG:
        yield f"the host's CPU after {prompt:,} tokens: ms a token", "host_time", prompt
    yield "the first generate(): seconds", "first"
    yield "a new length: extra ms, the median", "new_length", statistics.median
    yield "a new length: extra ms, the most", "new_length", max


def main():
    options = rows.parser(__doc__).parse_args()
    table = {name: methodcaller(*call) for name, *call in all_rows()}
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with peers.servers() as threads, peers.daemon(SECOND_PORT):
        for name in peers.MODELS:
            rounds = (Round(name, threads, number) for number in range(options.rounds))
            rows.measure(name, table, rounds, options)
            moved.cache_clear()


if __name__ == "__main__":
    main()
