"""devctl kernels and devctl tune, on the CPU. test_gpu_kernels.py has the GPU's side."""

import json
import shutil

import pytest
import wire
from harness import DEVD, Daemon, devctl, json_lines, run

SHAPE = ("--m", 12, "--n", 48, "--k", 64)
KEY = "matmul bf16[M,K] bf16[N,K] bf16 batch=1 m=16 n=48 k=64"


@pytest.fixture(autouse=True)
def every_kernel_set(monkeypatch):
    """A forced set leaves nothing to tune."""
    monkeypatch.delenv("DEVD_CPU_ISA", raising=False)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "not yet" / "made"


@pytest.fixture
def node(state):
    with Daemon("--device", "cpu:0", "--device", "cpu:1", "--state-dir", state) as started:
        yield started


def tune(node, *args):
    return json_lines(node.devctl("tune", "--iters", 3, "--json", *args))


def kernel_of(node, *args):
    return json_lines(node.devctl("bench", "matmul", "--iters", 1, "--json", *args))[0]["kernel"]


def table(state):
    (path,) = (state / "tuning").glob("*.json")
    return path


def test_the_cpus_kernel_sets_are_listed(node):
    built = json_lines(node.devctl("kernels", "--json"))
    usable = json_lines(node.devctl("kernels", "-d", "cpu", "--json"))
    names = [kernel["name"] for kernel in usable]
    assert "portable" in names and node.info()["devices"][0]["arch"] in names
    assert {("cpu", name, name) for name in names} <= {
        (kernel["backend"], kernel["arch"], kernel["name"]) for kernel in built
    }
    assert usable[0]["state"] == "on" and {"matmul", "attention"} <= set(usable[0]["ops"])
    missing = node.devctl("kernels", "-d", "hip:3")
    assert missing.returncode == 1 and 'no device "hip:3"; it has cpu:0' in missing.stderr


def test_the_fastest_right_kernel_is_stored_and_forgotten(node, state):
    usable = [
        kernel["name"] for kernel in json_lines(node.devctl("kernels", "-d", "cpu", "--json"))
    ]
    assert tune(node, *SHAPE, "--dry-run")[0]["outcome"] == "fastest"
    assert not (state / "tuning").exists()

    rows = tune(node, *SHAPE)
    assert sorted(row["kernel"] for row in rows) == sorted(usable)
    assert rows[0]["device_us"] == min(row["device_us"] for row in rows) > 0
    assert [row["outcome"] for row in rows] == ["stored"] + [""] * (len(rows) - 1)
    stored = json.loads(table(state).read_text())
    assert stored == {"version": 1, "winners": {KEY: rows[0]["kernel"]}}

    tune(node, "-d", "cpu:1", "1x8x8", "2X8X8")  # another worker adds to the same file
    assert len(json.loads(table(state).read_text())["winners"]) == 3
    tune(node, "--forget", "1x8x8", "2x8x8")
    assert json.loads(table(state).read_text()) == stored


def test_a_stored_winner_overrides_the_devices_choice(node, state):
    usual = kernel_of(node, *SHAPE)
    if usual.endswith("portable"):
        pytest.skip("this CPU runs one kernel set")
    tune(node, *SHAPE)
    table(state).write_text(json.dumps({"version": 1, "winners": {KEY: "portable"}}))
    assert kernel_of(node, *SHAPE).endswith("portable")
    assert kernel_of(node, "-d", "cpu:1", "--m", 9, "--n", 48, "--k", 64).endswith("portable")
    assert not kernel_of(node, "--m", 17, "--n", 48, "--k", 64).endswith("portable")
    assert not kernel_of(node, *SHAPE, "--dtype", "f32").endswith("portable")
    shutil.copytree(state / "tuning", state.with_name("copy") / "tuning")
    with Daemon("--device", "cpu:0", env={"DEVD_STATE_DIR": str(state.with_name("copy"))}) as later:
        assert kernel_of(later, *SHAPE).endswith("portable")

    table(state).write_text(json.dumps({"version": 1, "winners": {KEY: "of another build"}}))
    assert kernel_of(node, *SHAPE) == usual


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 1, "winn', "line 1"),
        ('{"version": 2, "winners": {}}', "has version 2"),
        ('{"version": 1, "winners": []}', 'no object "winners"'),
    ],
)
def test_a_table_that_cannot_be_read_is_ignored_and_kept(node, state, text, cause):
    tune(node, *SHAPE)
    table(state).write_text(text)
    assert kernel_of(node, *SHAPE) and cause in node.log()
    refused = node.devctl("tune", "--iters", 1, *SHAPE)
    assert refused.returncode == 1 and cause in refused.stderr
    assert table(state).read_text() == text


def test_a_state_directory_that_cannot_be_written(node, state):
    state.mkdir(parents=True, exist_ok=True)
    (state / "tuning").write_text("a file")
    refused = node.devctl("tune", "--iters", 1, *SHAPE)
    assert refused.returncode == 1 and "Not a directory; see devd's --state-dir" in refused.stderr


def test_the_cpu_takes_no_bundle(node):
    refused = node.devctl("kernels", "add", __file__)
    assert refused.returncode == 1 and "cpu:0 takes no kernel bundles" in refused.stderr


@pytest.mark.parametrize(
    "args",
    [
        ("tune", "4x4"),
        ("tune", "4x4x4x4"),
        ("tune", "4x0x4"),
        ("tune", "4xx4"),
        ("tune", "--m", 0, "--n", 1, "--k", 1),
        ("tune", "--forget", "--dry-run"),
        ("kernels", "add"),
        ("kernels", "remove", "x"),
    ],
)
def test_bad_usage_is_found_before_connecting(args, tmp_path):
    assert devctl("-e", f"ipc://{tmp_path}/nobody", *args).returncode == 2


def test_commands_and_pages_out_of_range(node):
    use_kernel, keep_kernel, add_kernels, kernels = 11, 12, 13, 5
    with wire.Client(node.endpoint).hello() as client:
        for command, status, cause in [
            ([use_kernel, 0, [], [1, 99]], wire.RANGE, "no kernel 99"),
            ([use_kernel, 0, [], [1, -1]], wire.RANGE, "no kernel -1"),
            ([keep_kernel, 0, [], [1]], wire.INVALID, "has run no matmul"),
            ([add_kernels, 0, [7], [1]], wire.HANDLE, "no tensor 7"),
        ]:
            client.batch(wire.pack(command))
            [(_, found, _, text)], _ = client.replies()
            assert found == status and cause in text
        _, page = client.request(kernels, {"first": 2**62, "device": "cpu"})
        assert page["kernels"] == [] and page["count"] > 0


@pytest.mark.parametrize(
    ("option", "path", "cause"),
    [
        ("--state-dir", __file__, "Not a directory"),
        ("--state-dir", "", "No such file"),
        ("--kernel-dir", "/no/such/folder", "No such file"),
    ],
)
def test_devd_refuses_a_folder_that_is_none(option, path, cause):
    refused = run(DEVD, "--listen", "127.0.0.1:0", option, path)
    assert refused.returncode == 2 and option in refused.stderr and cause in refused.stderr
