"""devctl bench model against llama.cpp with every layer on its RPC server, both over TCP.

It runs under `delayed`, in a private network. All the sides of a model take turns, and a ratio is
the median over the rounds. It exits 1 on a wrong result; a missed target is only marked.
"""

import argparse
import contextlib
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from operator import methodcaller
from pathlib import Path

from harness import BUILD, DEVCTL, Daemon, eventually, run

MODELS = ("SmolLM2-135M", "SmolLM2-360M")
LOOPBACK, NEAR_END, FAR_END = "127.0.0.1", "192.0.2.1", "192.0.2.2"  # the last two as in delay.h
PORT, PEER_PORT = 7717, 50052
TOKENS, SHORT, PROMPT, LONG = 128, 8, 512, 4096


class WrongResultError(Exception):
    pass


def output_of(*command):
    result = run(*command, timeout=1800)
    if result.returncode:
        raise WrongResultError(f"{command[0]} failed: {result.stderr}")
    return json.loads(result.stdout)


class Round:
    """One turn of each side that is asked for. The rates are in tokens a second."""

    def __init__(self, folder, model, threads):
        self.folder, self.model, self.threads = folder, folder / model, threads
        self.devd, self.llama = functools.cache(self._devd), functools.cache(self._llama)
        self.memory_bound = functools.cache(self._memory_bound)

    def _devd(self, dtype, prompt, host, rounded=False):
        result = output_of(
            *(DEVCTL, "-e", f"{host}:{PORT}", "bench", "model", self.model, "--json"),
            *("--weight-dtype", dtype, "--prompt", prompt, "--tokens", TOKENS),
            *("--activation-dtype", "int8") * rounded,
        )
        if not result["verified"]:
            raise WrongResultError(result)
        return result

    def _llama(self, dtype, depth, prompt=0, host=LOOPBACK):
        """The better of its two kinds of attention. With no host, it runs in process."""
        remote = ("--rpc", f"{host}:{PEER_PORT}", "-ngl", 99, "-t", 1)
        results = output_of(
            *(self.folder / "bin" / "llama-bench", "-m", f"{self.model}.{dtype}.gguf"),
            *(remote if host else ("-t", self.threads)),
            *("-r", 1, "-fa", "on,off", "-o", "json"),
            *("-d", depth, "-p", prompt, "-n", 0 if prompt else TOKENS),
        )
        return max(result["avg_ts"] for result in results)

    def rate(self, dtype="bf16", prompt=SHORT, host=LOOPBACK):
        return self.devd(dtype, prompt, host)["decode_tokens_s"]

    def prompt_rate(self):
        return self.devd("bf16", PROMPT, LOOPBACK)["prefill_tokens_s"]

    def rounded(self, dtype, peer_dtype, prompt, host, target):
        """With 8-bit activations: the rate of a prompt, or if it is 0 of generating."""
        result = self.devd(dtype, prompt or SHORT, LOOPBACK, rounded=True)
        own = result["prefill_tokens_s" if prompt else "decode_tokens_s"]
        return own, self.llama(peer_dtype, 0 if prompt else SHORT, prompt, host), target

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
        return own, peer, min(1.3, 0.8 * bound / peer)


def rounded_rows(dtype, peer_dtype, generating_target, prompt_target):
    rows = {}
    for work, prompt, target in (
        ("", 0, generating_target),
        (", a prompt of 512", PROMPT, prompt_target),
    ):
        for where, host, least in ("", LOOPBACK, target), (" in process", None, 0):
            side = {"prompt": prompt, "host": host, "target": least}
            rows[f"int8 x {dtype}{work}, against {peer_dtype.upper()}{where}"] = methodcaller(
                "rounded", dtype, peer_dtype, **side
            )
    return rows


# devd's rate in a round, its peer's, and the least ratio or 0. A round measures a side when a row
# first needs it, so the closest comparisons come first.
ROWS = {
    "bf16 over 1 ms, against loopback": lambda r: (r.rate(host=FAR_END), r.rate(), 0.95),
    "bf16, against the read bandwidth": lambda r: (r.rate(), r.memory_bound(SHORT), 0),
    "bf16": lambda r: r.generating(SHORT),
    "bf16 over 1 ms": lambda r: (r.rate(host=FAR_END), r.llama_16(SHORT, 0, FAR_END), 0),
    "qint8, against Q8_0": lambda r: (r.rate("qint8"), r.llama("q8_0", SHORT), 1.4),
    "bf16, a prompt of 512": lambda r: (r.prompt_rate(), r.llama_16(0, PROMPT), 1.35),
    "bf16 after 4,096, against the read bandwidth": lambda r: (
        r.rate(prompt=LONG),
        r.memory_bound(LONG),
        0,
    ),
    "bf16 after 4,096": lambda r: r.generating(LONG),
    **rounded_rows("qint4", "q4_0", 2.0, 2.0),
    **rounded_rows("qint8", "q8_0", 1.5, 1.7),
}


@contextlib.contextmanager
def peer_server(folder, threads):
    command = [folder / "bin" / "ggml-rpc-server", "-t", threads, "-H", "0.0.0.0", "-p", PEER_PORT]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([str(word) for word in command], **quiet) as server:
        try:
            eventually(lambda: f":{PEER_PORT:04X} " in Path("/proc/net/tcp").read_text())
            yield
        finally:
            server.terminate()


def report(name, turns):
    own, peer, target = (statistics.median(column) for column in zip(*turns, strict=True))
    ratios = sorted(own / peer for own, peer, _ in turns)
    ratio = statistics.median(ratios)
    goal = f"  >= {target:.2f}{'  MISSED' * (ratio < target)}" if target else ""
    spread = f"{ratios[0]:.2f}-{ratios[-1]:.2f}"
    print(f"{name:56}{own:9.1f}{peer:9.1f}{ratio:7.2f}{spread:>11}{goal}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where run.sh has put llama.cpp and the models")
    parser.add_argument("filter", nargs="?", default="", help="run the rows whose names have this")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    listen = [f"tcp://{host}:{PORT}" for host in (LOOPBACK, NEAR_END)]
    with (
        tempfile.TemporaryDirectory() as state,
        Daemon("--device", "cpu:0", "--insecure", "--state-dir", state, listen=listen) as daemon,
    ):
        device = json.loads(daemon.devctl("info", "--json").stdout)["devices"][0]
        print(f"{device['description']}, {device['threads']} threads, {device['arch']}")
        with peer_server(options.folder, device["threads"]):
            for model in MODELS:
                rows = [name for name in ROWS if options.filter in f"{model} {name}"]
                if not rows:
                    continue
                rounds = [
                    Round(options.folder, model, device["threads"]) for _ in range(options.rounds)
                ]
                results = [[ROWS[name](each) for name in rows] for each in rounds]
                print(f"\n{model:56}{'tokens/s':>9}{'peer':>9}{'ratio':>7}{'range':>11}")
                for name, *turns in zip(rows, *results, strict=True):
                    report(name, turns)


if __name__ == "__main__":
    try:
        main()
    except WrongResultError as error:
        sys.exit(str(error))
