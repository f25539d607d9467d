"""The `devctl module` commands. test_checkpoints.py has what they read and write."""

import contextlib
import os
import pty
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from checkpoint_files import read, tensor, write
from harness import DEVCTL, PATIENCE, Daemon, devctl, json_lines


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with Daemon("--device", "cpu:0", "--device", "cpu:1", "--state-dir", state) as started:
        yield started


@pytest.fixture
def module(daemon):
    """Runs a command for its JSON. Whatever a test has published is dropped after it."""

    def run(*words):
        return json_lines(daemon.devctl("module", "--json", *words))

    yield run
    for each in run("list"):
        run("drop", "-d", each["device"], "--", each["name"])


@pytest.fixture
def path(tmp_path):
    tensors = {"fc.weight": tensor("F32", 64, 32), "fc.bias": tensor("BF16", 64)}
    return write(tmp_path / "model.safetensors", tensors, {"head": "fc.weight", "by": "me"})


def places(module):
    return sorted((each["name"], each["device"], each["durability"]) for each in module("list"))


def test_a_load_sends_only_what_is_new(daemon, module, path):
    [first] = module("load", "m", path)
    wanted = {"endpoint": daemon.endpoint, "name": "m", "tensors": 3, "bytes": 8320}
    assert first.items() >= (wanted | {"bytes_sent": 8320}).items()
    assert module("load", "m", path)[0].items() >= (wanted | {"bytes_sent": 0}).items()
    tensors, metadata = read(path)
    write(path, tensors | {"fc.bias": tensor("BF16", 64)}, metadata)
    assert module("load", "m", path)[0]["bytes_sent"] == 128


def test_tensors_of_new_sizes_are_stored_and_kept_under_their_hashes(tmp_path):
    """The client hashes none of the large ones at first."""
    tensors = {f"w{i}": tensor("U8", (1 << 20) + i % 2) for i in range(5)} | {"b": tensor("U8", 9)}
    path, saved = write(tmp_path / "m", tensors), tmp_path / "saved"
    args = "--device", "cpu:0", "--state-dir", tmp_path / "state"
    with Daemon(*args) as daemon:
        [first] = json_lines(daemon.devctl("module", "load", "m", path, "--keep", "--json"))
        assert first["bytes_sent"] == first["bytes"]
        assert (
            json_lines(daemon.devctl("module", "load", "n", path, "--json"))[0]["bytes_sent"] == 0
        )
    with Daemon(*args) as daemon:
        json_lines(daemon.devctl("module", "save", "m", saved, "--json"))
        assert read(saved)[0] == tensors
        said = daemon.devctl("module", "load", "m", path).stdout
        assert "sent 0 B" in said and "outlive" not in said


def test_quantising_spares_biases_and_scales_of_rank_2(module, tmp_path):
    spared = ["experts.down_proj_bias", "attn.bias", "fp8.weight_scale_inv", "gptq.scales", "bias"]
    converted = ["q_proj.weight", "upscale"]
    tensors = {name: tensor("BF16", 4, 32) for name in spared + converted}
    tensors["experts.down_proj_blocks"] = tensor("U8", 4, 32, 2, 16)
    tensors["experts.down_proj_scales"] = tensor("U8", 4, 32, 2)
    module("load", "m", write(tmp_path / "m", tensors), "--quantize", "mxfp8")
    found = {each["name"]: each["dtype"] for each in module("show", "m")[0]["entries"]}
    wanted = dict.fromkeys(spared, "bf16") | dict.fromkeys(converted, "mxfp8")
    assert found == wanted | {"experts.down_proj": "mxfp4"}


def test_a_load_says_what_it_quantised(daemon, module, tmp_path):
    shapes = {"embed_tokens": (8, 64), "layers.0.mlp.gate": (4, 64)}
    shapes |= {f"layers.{i}.{name}_proj": (8, 64) for i in (0, 11) for name in "qv"}
    tensors = {f"{name}.weight": tensor("BF16", *shape) for name, shape in shapes.items()}
    path = write(tmp_path / "m", tensors | {"norm.weight": tensor("BF16", 64)})
    words = "load", "m", path, "--quantize", "qint4", "--override", "*.11.v_*=int8"
    keys = "pattern", "tensors", "source_dtype", "dtype", "scale_rounding", "bytes"
    assert sorted(tuple(map(row.get, keys)) for row in module(*words)[0]["conversions"]) == [
        ("embed_tokens.weight", 1, "bf16", "qint8", "search", 544),
        ("layers.*.mlp.gate.weight", 1, "bf16", "bf16", "", 512),
        ("layers.*.q_proj.weight", 2, "bf16", "qint4", "search", 608),
        ("layers.*.v_proj.weight", 1, "bf16", "qint4", "search", 304),
        ("layers.*.v_proj.weight", 1, "bf16", "qint8", "search", 544),
    ]
    said = daemon.devctl("module", *words).stdout
    assert re.search(r"^layers\.\*\.q_proj\.weight +2 +bf16 +qint4 +search +608 B$", said, re.M), (
        said
    )
    [only] = module("load", "m", path, "--quantize", "qint4", "--include", "embed*")[0][
        "conversions"
    ]
    assert only["dtype"] == "qint8"
    refused = daemon.devctl("module", "load", "m", path, "--override", "v_proj=keep")
    assert refused.returncode == 1 and '"v_proj" matches no float matrix' in refused.stderr


def test_list_and_show_for_people(daemon, module, path):
    assert "no modules are published" in daemon.devctl("module", "list").stdout
    loaded = daemon.devctl("module", "load", "m", path, "--keep")
    assert loaded.stdout.startswith("loaded m on cpu:0: 3 tensors, 8.1") and loaded.stderr == ""
    listed = daemon.devctl("module", "list").stdout
    assert re.search(r"^m +cpu:0 +3 +8\.1\d* KiB +\S+ +ready +kept", listed, re.M), listed
    shown = daemon.devctl("module", "show", "m").stdout
    assert "metadata by: me" in shown
    assert re.search(r"^head +f32 +\[64, 32\] +8\S* KiB +fc.weight$", shown, re.M), shown


def test_a_move_takes_the_name_the_bytes_and_keep(daemon, module, path, tmp_path):
    module("load", "m", path, "--keep")
    assert module("move", "m", "cpu:1")[0]["device"] == "cpu:1"
    assert "already on cpu:1" in daemon.devctl("module", "move", "m", "cpu:1").stdout
    assert daemon.devctl("module", "move", "m", "hip:0").returncode == 1
    assert places(module) == [("m", "cpu:1", "kept")]
    module("save", "m", tmp_path / "saved")
    assert read(tmp_path / "saved") == read(path)
    module("load", "m", path)
    assert places(module) == [("m", "cpu:1", "kept")]


def test_a_move_replaces_another_module_only_if_asked(daemon, module, path, tmp_path):
    other = write(tmp_path / "other", {"w": tensor("F32", 4)})
    module("load", "m", other, "-dcpu:1", "--keep")
    module("load", "m", path, "-dcpu:0")
    for source in [], ["-dcpu:0"]:
        refused = daemon.devctl("module", "move", "m", "cpu:1", *source)
        assert refused.returncode == 1 and "give --replace" in refused.stderr
    assert places(module) == [("m", "cpu:0", "stored"), ("m", "cpu:1", "kept")]
    module("save", "m", tmp_path / "saved", "-dcpu:1")
    assert read(tmp_path / "saved")[0] == read(other)[0]
    module("move", "m", "cpu:1", "--replace")
    assert places(module) == [("m", "cpu:1", "kept")]
    module("save", "m", tmp_path / "saved")
    assert read(tmp_path / "saved") == read(path)


@pytest.mark.parametrize("source", [[], ["-dcpu:0"]], ids=str)
def test_an_interrupted_move_finishes_with_no_room_for_another_copy(path, tmp_path, source):
    devices = "--device", "cpu:0", "--device", "cpu:1"
    with Daemon(*devices, "--state-dir", tmp_path / "state", "--user-memory", "10K") as daemon:

        def module(*words):
            return json_lines(daemon.devctl("module", "--json", *words))

        module("load", "m", path, "-dcpu:0", "--keep")
        module("load", "m", path, "-dcpu:1")
        for _ in range(2):
            module("move", "m", "cpu:1", *source)
            assert places(module) == [("m", "cpu:1", "kept")]


def test_a_name_on_two_devices_needs_one_to_be_picked(daemon, module, path):
    for device in "cpu:0", "cpu:1":
        module("load", "m", path, "-d", device)
    for command, *rest in ["show"], ["drop"], ["save", path], ["load", path]:
        result = daemon.devctl("module", command, "m", *rest)
        assert result.returncode == 2 and "give -d cpu:0 or cpu:1" in result.stderr
    assert [each["device"] for each in module("list", "-d", "cpu:1")] == ["cpu:1"]
    module("drop", "m", "-d", "cpu:0")
    assert places(module) == [("m", "cpu:1", "stored")]
    assert "not on cpu:0: give -d cpu:1" in daemon.devctl("module", "show", "m", "-dcpu:0").stderr


def test_every_device_of_several_nodes_despite_a_dead_one(daemon, module, path, tmp_path):
    with Daemon("--device", "cpu:0", "--state-dir", tmp_path / "state") as other:
        nodes = "-e", daemon.endpoint, "-e", other.endpoint, "-d", "all"
        dead = f"ipc://{tmp_path}/dead"
        result = devctl(*nodes, "-e", dead, "module", "load", "m", path)
        assert result.returncode == 1 and dead in result.stdout + result.stderr
        listed = json_lines(devctl(*nodes, "module", "list", "--json"))
        assert sorted((each["endpoint"], each["device"]) for each in listed) == sorted(
            [(daemon.endpoint, "cpu:0"), (daemon.endpoint, "cpu:1"), (other.endpoint, "cpu:0")]
        )
        assert len(json_lines(devctl(*nodes, "module", "drop", "m", "--json"))) == 3
    assert places(module) == []


def test_an_unknown_name(daemon, module, path):
    module("load", "llama", path)
    for command, *rest in ["show"], ["drop"], ["save", path], ["move", "cpu:1"]:
        result = daemon.devctl("module", command, "lama", *rest)
        assert result.returncode == 1 and 'no module "lama"; did you mean' in result.stderr


def test_names_stay_text(daemon, module, tmp_path):
    path = write(tmp_path / "m", {"a\x1b[2J\nb%n": tensor("U8")}, {"k\x07": "\x1b]0;x"})
    for name in "../../模型 %s", "-x", '"' * 255:
        assert module("load", "--", name, path)[0]["name"] == name
        shown = daemon.devctl("module", "show", "--", name).stdout
        assert name in shown and "a?[2J?b%n" in shown and not re.search("[\x07\x1b]", shown)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["load", "m"], "takes NAME PATH"),
        (["load", "", "x"], "argument 1 is empty"),
        (["load", "a\nb", "x"], "control character"),
        (["load", "m", "x", "--quantize", "int4"], "mxfp4"),
        (["save", "m", "x", "--keep"], 'an option of "module load"'),
        (["list", "m"], "takes only options"),
    ],
)
def test_bad_usage(tmp_path, words, cause):
    result = devctl("-e", f"ipc://{tmp_path}/none", "module", *words)
    assert result.returncode == 2 and cause in result.stderr


def test_a_save_that_cannot_finish_leaves_the_folder_as_it_was(daemon, module, path, tmp_path):
    module("load", "m", path)
    path.write_bytes(b"former")
    limit = resource.RLIMIT_FSIZE, (4096, 4096)
    result = daemon.devctl(
        "module", "save", "m", path, preexec_fn=lambda: resource.setrlimit(*limit)
    )
    assert result.returncode == 1 and f"cannot write {path}: File too large" in result.stderr
    assert "folder does not exist" in daemon.devctl("module", "save", "m", tmp_path / "a/b").stderr
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"former"


def test_a_long_table_takes_no_more_memory_than_its_json(daemon, module, tmp_path):
    """Each is measured while it waits for its output to be read."""
    module("load", "m", write(tmp_path / "m", {f"w{i}": tensor("U8", 0) for i in range(20_000)}))
    asan = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"

    def peak_kib(*words):
        command = [DEVCTL, "-e", daemon.endpoint, "module", "show", "m", *words]
        env = os.environ | {"ASAN_OPTIONS": asan}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as process:
            process.stdout.read(4096)
            status = Path(f"/proc/{process.pid}/status").read_text()
            assert b"w19999" in process.stdout.read()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    assert peak_kib() < peak_kib("--json") + 8192


@contextlib.contextmanager
def on_a_terminal(daemon, *words):
    ours, theirs = pty.openpty()
    command = [DEVCTL, "-e", daemon.endpoint, "module", *words]
    with open(ours, "rb", buffering=0) as terminal:
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}
        )
        os.close(theirs)
        yield process, terminal


def read_to_the_end(terminal):
    text = b""
    with contextlib.suppress(OSError):
        while more := terminal.read(4096):
            text += more
    return text.decode()


def test_a_terminal_gets_a_bar(daemon, module, tmp_path):
    path = write(tmp_path / "m", {"w": tensor("U8", 9 << 20)})
    for command, verb in ("load", "loading"), ("save", "saving"):
        with on_a_terminal(daemon, command, "m", path) as (process, terminal):
            text = read_to_the_end(terminal)
            assert process.wait(PATIENCE) == 0
        assert re.search(verb + r" \[#{20}\] 100% of 9\S* MiB  \S+ \S*B/s  0:00 left", text), text
        assert text.endswith("\r\x1b[K")


@pytest.mark.parametrize("command", ["load", "save"])
def test_ctrl_c_leaves_the_old_or_the_new(daemon, module, path, tmp_path, command):
    large = write(tmp_path / "large", {f"w{i}": tensor("U8", 4 << 20) for i in range(6)})
    either = [read(path), read(large)]
    module("load", "m", path if command == "load" else large)
    with on_a_terminal(daemon, command, "m", large if command == "load" else path) as running:
        process, terminal = running
        terminal.read(1)  # the bar has appeared
        process.send_signal(signal.SIGINT)
        assert read_to_the_end(terminal).endswith("\x1b[K")
        assert process.wait(PATIENCE) in (0, -signal.SIGINT)
    if command == "load":
        module("save", "m", path)
    assert read(path) in either
    assert sorted(tmp_path.iterdir()) == [large, path]
