"""Each release's command lines keep their exit statuses, and their JSON its keys and types."""

import contextlib
import json
import shlex
import tempfile
from pathlib import Path

import checkpoint_files
import replay
import wire
from baselines import each_release, read_rows, write_rows
from harness import DEVD, Daemon, devctl, run
from help_text import commands
from outline import breaks, outline

SMALL = "--m 2 --n 64 --iters 1"

# What the next release records, in this order. devctl gets --json too.
SCRIPT = f"""
devctl info
devctl -d all info
devctl ping --count 1
devctl top --count 1 --interval 0.01
devctl doctor
devctl keygen new.key
devctl keygen new.key
devctl kernels
devctl kernels -d cpu:0
devctl kernels add weights.safetensors
devctl module load model weights.safetensors --quantize int8 --keep
devctl module list
devctl module show model
devctl module save model saved.safetensors
devctl module move model cpu:1
devctl module drop model
devctl module drop model
devctl bench matmul {SMALL} --k 32 --save run.json
devctl bench matmul {SMALL} --k 32 -d all
devctl bench matmul {SMALL} --k 32 --local -d cpu:0
devctl bench quantize {SMALL}
devctl bench dequantize {SMALL}
devctl bench activate {SMALL}
devctl bench gather {SMALL}
devctl bench sum {SMALL}
devctl bench copy --size 4K --iters 1
devctl bench latency
devctl bench layer --hidden 64 --experts 4 --top 2 --iters 1
devctl tune 2x64x32 --iters 1
devctl tune 2x64x32 --forget
devctl test --force --filter fill.f32.37x131
devctl test --list --filter fill.f32.37x131
devctl recipe
devctl recipe matmul_a32w32 2 4 3 --generate
devctl recipe matmul_a32w32 2 4 3
devctl end $SESSION
devctl end $SESSION
devctl -e $ENDPOINT -e ipc://absent ping --count 1
devctl -d cpu:7 bench copy
devctl info --no-such-flag
devctl no-such-command
devd --check-config
devd --config absent.ini --check-config
devd --no-such-flag
"""

# Only these keys' values are the same on every run and node.
EXACT = {"status", "verified", "durability", "dtype", "weight_dtype", "out_dtype", "shape", "case"}
EXACT |= {"op", "in", "out", "block", "recipe", "check"}


@contextlib.contextmanager
def runner(folder):
    """Gives a function that runs a line, beside a daemon that has one session."""
    weights = {"weight": checkpoint_files.tensor("BF16", 2, 32) | {"data": bytes(128)}}
    checkpoint_files.write(folder / "weights.safetensors", weights, {"note": "kept"})
    with replay.node(folder) as daemon, wire.Client(daemon.endpoint).hello() as client:
        [session] = client.request(replay.SESSIONS)[1]["sessions"]
        values = {"$ENDPOINT": daemon.endpoint, "$SESSION": session["id"]}

        def run_line(line):
            program, *words = (values.get(word, word) for word in shlex.split(line))
            options = {"cwd": folder, "env": {"DEVD_ENDPOINT": daemon.endpoint}}
            if program == "devd":
                return {"exit": run(DEVD, *words, **options).returncode}
            result = devctl(*words, "--json", **options)
            printed = [json.loads(each) for each in result.stdout.splitlines()]
            for each in printed:
                each.pop("note", None)  # text for people, which comes and goes
            return {"exit": result.returncode, "printed": printed}

        yield run_line


def log_lines():
    with Daemon("--device", "cpu:0", "--log-format", "json", "--log-level", "debug") as daemon:
        with wire.Client(daemon.endpoint).hello():
            pass
        assert daemon.stop() == 0
        return [json.loads(line) for line in daemon.log().splitlines() if line.startswith("{")]


def record(folder):
    with tempfile.TemporaryDirectory() as scratch, runner(Path(scratch)) as run_line:
        lines = SCRIPT.strip().splitlines()
        rows = [{"run": line, "gives": outline(run_line(line), EXACT | {"exit"})} for line in lines]
    for command in commands():
        assert any(line.startswith(f"devctl {command}") for line in lines), (
            f"SCRIPT has to run {command}"
        )
    write_rows(folder / "commands.jsonl", rows)
    write_rows(folder / "log.jsonl", outline(log_lines()))


@each_release
def test_each_command_line_gives_what_it_gave(release, folder):
    with runner(folder) as run_line:
        found = [
            f"{row['run']}: {fault}"
            for row in read_rows(release / "commands.jsonl")
            for fault in breaks(row["gives"], run_line(row["run"]))
        ]
    assert found == []


@each_release
def test_the_log_keeps_its_keys(release):
    assert breaks(read_rows(release / "log.jsonl"), log_lines()) == []
