"""Makes one of each thing that users keep, with the programs of the release being recorded."""

import json
import math
import re
import shutil
import struct
import tempfile
from pathlib import Path

import checkpoint_files
from baselines import write_rows
from consumer import must
from harness import DEVD, Daemon, devctl, json_lines
from help_text import flags

SHAPE = "--m 12 --n 48 --k 64 --iters 1"
BENCHMARKS = {
    "matmul": f"{SHAPE} --weight-dtype mxfp4 --groups 2 --bias",
    "quantize": "--m 2 --n 64 --iters 1",
    "copy": "--size 4K --iters 1",
    "layer": "--hidden 64 --experts 4 --top 2 --iters 1",
}
MODULES = {"plain": (), "模型/é": ("--include", "层.*")}
MODULES |= {each: ("--quantize", each) for each in ("mxfp4", "mxfp8", "mxfp8_e5m2", "int8")}

CONFIGURATION = """[devd]
# Every setting, in each of the spellings that the file allows.
listen = 127.0.0.1:0, ipc://devd.sock
device = cpu:0
device = cpu:1
threads = 1
state-dir = state
store-size = 64MiB
kernel_dir = "state/kernels"
key = node.key
clients = clients ; beside this file
insecure = no
Allow-Sent-Kernels = no
max-connections = 100
lease = 2.5
drain = 20
op-timeout = 600
probe-timeout = 60
metrics = 127.0.0.1:0
log-level = info
log-format = json
session-memory = 1GiB
session-handles = 4096
session-graphs = 64
user-memory = 2G
user-handles = none
user-graphs = 128
user-host-memory = 256M
user-sessions = 8
user-connections = 16
user-queued = 67108864
user-store = 32MiB
"""
NO_SETTINGS = {"config", "check-config", "help", "private", "version"}

CLIENTS = """# These keys are for this test alone.
{admin}   first  admin
{user}    second user   user-memory=8GiB user-sessions=4
unix:61234 second
"""


def tuning_table(state, device):
    """The table's name says which model of device it is for."""
    model = f"cpu-{device['arch']}-{device['description']}"
    return state / "tuning" / (re.sub(r"[^A-Za-z0-9-]", "_", model) + ".json")


def floats(*shape):
    values = [math.sin(at * at) * (1 + at % 5) for at in range(math.prod(shape))]
    return {"dtype": "F32", "shape": shape, "data": struct.pack(f"<{len(values)}f", *values)}


def source_checkpoint(path):
    tensors = {
        "embed.weight": floats(2, 32),
        "层.0.weight": floats(3, 33),
        "层.0.bias": floats(3),
        "scalar": floats(),
        "empty": floats(0, 4),
    }
    for dtype in "F16", "BF16", "I8", "U8", "I32", "I64", "F64", "BOOL", "F8_E4M3":
        tensors[dtype.lower()] = checkpoint_files.tensor(dtype, 3)
    metadata = {"head.weight": "embed.weight", "format": "pt", "说明": "naïve\nand long"}
    return checkpoint_files.write(path, tensors, metadata)


def contents(shown):
    """What `devctl module show` says that does not depend on the daemon's run."""
    keys = ("name", "device", "owner", "state", "durability", "tensors", "bytes", "metadata")
    return {key: shown[key] for key in (*keys, "entries")}


def make_modules(folder, node, scratch):
    source, rows = source_checkpoint(scratch / "source.safetensors"), []
    (folder / "saved").mkdir()
    for number, (name, options) in enumerate(MODULES.items()):
        saved = f"saved/{number}.safetensors"
        json_lines(node.devctl("module", "load", name, source, "--keep", "--json", *options))
        json_lines(node.devctl("module", "save", name, folder / saved, "--json"))
        [shown] = json_lines(node.devctl("module", "show", name, "--json"))
        rows.append({"saved": saved, "shown": contents(shown)})
    write_rows(folder / "modules.jsonl", rows)


def make_tuning(folder, node):
    """Its name and its winner become ones that hold on any CPU."""
    json_lines(node.devctl("tune", *SHAPE.split(), "--json"))
    table = tuning_table(folder / "state", node.info()["devices"][0])
    text = table.read_text()
    [winner] = json.loads(text)["winners"].values()
    shutil.rmtree(table.parent)
    (folder / "tuning.json").write_text(text.replace(f'"{winner}"', '"portable"'))
    return f"bench matmul {SHAPE}"


def make_results(folder, node):
    """Saved benchmark runs, and a result of `devctl test`, without the host's names."""
    lines = [f"bench {name} {more} --save runs/{name}.json" for name, more in BENCHMARKS.items()]
    lines.append("test --filter fill.f32.37x131 --out results")
    (folder / "runs").mkdir()
    for line in lines:
        json_lines(node.devctl(*line.split(), "--json", cwd=folder))
    for path in (folder / "results").iterdir():
        if path.suffix != ".json":
            path.unlink()
    [device] = node.info()["devices"]
    for path in (*folder.glob("runs/*"), *folder.glob("results/*")):
        text = path.read_text().replace(node.endpoint, "tcp://node7:7717")
        text = re.sub(r'("kernel": )"\w+"', r'\1"a kernel"', text)
        path.write_text(text.replace(device["description"], "a CPU"))
    return {f"runs/{name}.json": f"bench {name} {more}" for name, more in BENCHMARKS.items()}


def make_access(folder):
    keys = {
        name: json_lines(devctl("keygen", f"{name}.key", "--json", cwd=folder))[0]["public_key"]
        for name in ("node", "admin", "user")
    }
    (folder / "clients").write_text(CLIENTS.format(**keys))
    (folder / "hosts").write_text("# a rack\nENDPOINT   node.key.pub   # its one node\n")
    settings = {re.search(r"--([\w-]+)", each)[1] for each in flags("", must(DEVD, "--help"))}
    written = re.findall(r"^([\w-]+) =", CONFIGURATION.lower().replace("_", "-"), re.M)
    missing = settings - NO_SETTINGS - set(written)
    assert not missing, f"CONFIGURATION needs a line for each of {missing}"
    (folder / "devd.ini").write_text(CONFIGURATION)


def make(folder):
    folder.mkdir()
    options = ("--device", "cpu:0", "--threads", 1, "--state-dir", folder / "state")
    with tempfile.TemporaryDirectory() as scratch, Daemon(*options) as node:
        make_modules(folder, node, Path(scratch))
        lines = {"runs": make_results(folder, node), "tuned": make_tuning(folder, node)}
    (folder / "state" / "store" / "lock").write_text("process 1 on node7\n")
    write_rows(folder / "command_lines.json", [lines])
    make_access(folder)
