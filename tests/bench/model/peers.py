"""devctl bench model, and llama.cpp on its RPC server, in the private network of `delayed`."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BUILD, DEVCTL, Daemon, eventually, run

FOLDER = BUILD / "llama.cpp"  # where run.sh puts it and the models
MODELS = ("SmolLM2-135M", "SmolLM2-360M")
LOOPBACK, NEAR_END, FAR_END = "127.0.0.1", "192.0.2.1", "192.0.2.2"  # the last two as in delay.h
PORT, PEER_PORT = 7717, 50052
TOKENS, SHORT, PROMPT, LONG = 128, 8, 512, 4096


def output_of(*command):
    for _ in range(5):  # llama-batched-bench may exit before its log's thread has printed
        result = run(*command, timeout=1800)
        if result.returncode:
            sys.exit(f"{command[0]} failed: {result.stderr}")
        if result.stdout.strip():
            break
    return json.loads(result.stdout)


@contextlib.contextmanager
def daemon(port):
    listen = [f"tcp://{host}:{port}" for host in (LOOPBACK, NEAR_END)]
    with (
        tempfile.TemporaryDirectory() as state,
        Daemon("--device", "cpu:0", "--insecure", "--state-dir", state, listen=listen) as started,
    ):
        yield started


@contextlib.contextmanager
def servers():
    """Starts devd and the RPC server. Gives the number of threads, which is the same for both."""
    with daemon(PORT) as started:
        device = started.info()["devices"][0]
        threads = device["threads"]
        print(f"{device['description']}, {threads} threads, {device['arch']}")
        command = [FOLDER / "bin/ggml-rpc-server", "-t", threads, "-H", "0.0.0.0", "-p", PEER_PORT]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([str(word) for word in command], **quiet) as server:
            try:
                eventually(lambda: f":{PEER_PORT:04X} " in Path("/proc/net/tcp").read_text())
                yield threads
            finally:
                server.terminate()


def devctl(model, dtype, prompt, host=LOOPBACK, rounded=False):
    """`rounded` is with 8-bit activations."""
    result = output_of(
        *(DEVCTL, "-e", f"{host}:{PORT}", "bench", "model", FOLDER / model, "--json"),
        *("--weight-dtype", dtype, "--prompt", prompt, "--tokens", TOKENS),
        *("--activation-dtype", "int8") * rounded,
    )
    if not result["verified"]:
        sys.exit(f"a wrong result: {result}")
    return result


def _llama_command(program, model, dtype, host, threads):
    where = ("--rpc", f"{host}:{PEER_PORT}", "-ngl", 99, "-t", 1) if host else ("-t", threads)
    return FOLDER / "bin" / program, "-m", FOLDER / f"{model}.{dtype}.gguf", *where


def llama(model, threads, dtype, depth, prompt=0, host=LOOPBACK):
    """Tokens a second of the prompt, or if it is 0 of generating. With no host, it is in process.

    Like llama_batched(), it gives the better of llama.cpp's two kinds of attention.
    """
    results = output_of(
        *_llama_command("llama-bench", model, dtype, host, threads),
        *("-r", 1, "-fa", "on,off", "-o", "json"),
        *("-d", depth, "-p", prompt, "-n", 0 if prompt else TOKENS),
    )
    return max(result["avg_ts"] for result in results)


def llama_batched(model, dtype, sequences, prompt, tokens):
    """Tokens a second of generating, in all the sequences together."""
    command = (
        *_llama_command("llama-batched-bench", model, dtype, LOOPBACK, None),
        *("-c", sequences * 256, "-npp", prompt, "-ntg", tokens, "-npl", sequences),
        *("--output-format", "jsonl"),
    )
    return max(output_of(*command, "-fa", flash)["speed_tg"] for flash in ("on", "off"))
