"""What users stored with each release opens whole, and a later format is refused and left alone."""

import json
import re
import shutil

import checkpoint_files
import pytest
import stored_files
from baselines import each_release, read_rows
from harness import DEVD, LOGIN, Daemon, devctl, eventually, json_lines, run
from outline import breaks
from test_module_protocol import ATTACH, stack
from wire import OK, Client

pytestmark = each_release


def record(folder):
    stored_files.make(folder / "stored")


@pytest.fixture
def stored(release, folder, monkeypatch):
    """A copy, which is the current directory."""
    copy = shutil.copytree(release / "stored", folder / "stored")
    for key in copy.glob("*.key"):
        key.chmod(0o600)
    monkeypatch.chdir(copy)
    monkeypatch.delenv("DEVD_CPU_ISA", raising=False)
    return copy


def start(state):
    return Daemon("--device", "cpu:0", "--threads", 1, env={"DEVD_STATE_DIR": str(state)})


def ask(node, *words):
    return json_lines(node.devctl(*words, "--json"))


def restored(node):
    eventually(lambda: all(m["state"] != "restoring" for m in ask(node, "module", "list")))
    return ask(node, "module", "list")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_whole(node, row, stored):
    """The device's copy has every entry, and saves as the same bytes."""
    name = row["shown"]["name"]
    [shown] = ask(node, "module", "show", name)
    assert breaks(row["shown"], shown) == []
    ask(node, "module", "save", name, "today.safetensors")
    tensors, metadata = checkpoint_files.read(stored / "today.safetensors")
    old_tensors, old_metadata = checkpoint_files.read(stored / row["saved"])
    assert tensors == old_tensors and metadata.items() >= old_metadata.items()


def test_kept_modules_come_back_whole_and_again_after_that(stored):
    rows = read_rows(stored / "modules.jsonl")
    for _ in "as released", "as today's daemon left it":
        with start(stored / "state") as node:
            assert len(restored(node)) == len(rows)
            for row in rows:
                assert_whole(node, row, stored)


def test_kept_modules_attach_and_stack(stored):
    with start(stored / "state") as node:
        for row in read_rows(stored / "modules.jsonl"):
            name, count = row["shown"]["name"], row["shown"]["tensors"]
            with Client(node.endpoint).hello() as client:
                assert client.ask([ATTACH, 1, [], [9], name.encode()])[0] == OK
                assert client.run(*(stack(1 + entry, entry) for entry in range(count)))[0] == OK
            assert_whole(node, row, stored)


def test_saved_checkpoints_load_whole(stored):
    with start(stored / "new") as node:
        for row in read_rows(stored / "modules.jsonl"):
            ask(node, "module", "load", row["shown"]["name"], row["saved"], "--keep")
            assert_whole(node, row | {"shown": row["shown"] | {"owner": LOGIN}}, stored)


def test_the_daemons_user_can_replace_and_drop_what_was_kept(stored):
    first, second, third, *_ = read_rows(stored / "modules.jsonl")
    name = first["shown"]["name"]
    with start(stored / "state") as node:
        ask(node, "module", "load", name, second["saved"], "--keep")
        ask(node, "module", "drop", third["shown"]["name"])
    with start(stored / "state") as node:
        assert third["shown"]["name"] not in [each["name"] for each in restored(node)]
        assert_whole(node, second | {"shown": second["shown"] | {"name": name}}, stored)


def place_tuning(node, stored, text):
    table = stored_files.tuning_table(stored / "state", node.info()["devices"][0])
    table.parent.mkdir()
    table.write_text(text)
    return table


def test_the_tuning_table_still_chooses(stored):
    [lines] = read_rows(stored / "command_lines.json")
    with start(stored / "state") as node:
        if ask(node, *lines["tuned"].split())[0]["kernel"].endswith("_portable"):
            pytest.skip("this CPU runs only the kernels that the table names")
        place_tuning(node, stored, (stored / "tuning.json").read_text())
        assert ask(node, *lines["tuned"].split())[0]["kernel"].endswith("_portable")


def test_the_configuration_keys_clients_and_hosts_admit_the_same_users(stored):
    with Daemon("--config", stored / "devd.ini") as node:
        hosts = stored / "hosts"
        hosts.write_text(hosts.read_text().replace("ENDPOINT", node.endpoint))
        keys = {"DEVD_KEY": "admin.key", "DEVD_SERVER_KEY": "node.key.pub"}
        [top] = json_lines(node.devctl("top", "--interval", 0.01, "--json", env=keys))
        assert (top["user"], top["admin"], len(top["devices"])) == ("first", True, 2)
        [info] = json_lines(devctl("--hosts", hosts, "--key", "user.key", "info", "--json"))
        assert len(info["devices"]) == 2
        [top] = json_lines(
            node.devctl("--key", "user.key", "top", "--interval", 0.01, "--json", env=keys)
        )
        assert (top["user"], top["admin"]) == ("second", False)
    assert run(DEVD, "--config", "devd.ini", "--check-config").returncode == 0


def test_saved_runs_are_compared(stored):
    """Whether today is slower is not the question, so the exit status is not."""
    [lines] = read_rows(stored / "command_lines.json")
    with start(stored / "new") as node:
        for path, line in lines["runs"].items():
            saved = json.loads((stored / path).read_text())["results"]
            printed = node.devctl(*line.split(), "--compare", path, "--json").stdout.splitlines()
            for old, new in zip(saved, map(json.loads, printed), strict=True):
                assert new["baseline"] and old.items() >= new["baseline"].items()
                assert breaks({"speedup": "<number>", "regressed": "<bool>"}, new) == []


def test_a_test_run_is_resumed(stored):
    """A run belongs to one model of device, so the results are given this host's."""
    with start(stored / "new") as node:
        model, old = node.info()["devices"][0]["description"], []
        for path in (stored / "results").iterdir():
            path.write_text(path.read_text().replace("a CPU", model))
            old.append(json.loads(path.read_text()))
        *new, _ = ask(node, "test", *(each["case"] for each in old), "--out", "results", "--resume")
    assert {(each["case"], each["seconds"]) for each in new} == {
        (each["case"], each["seconds"]) for each in old
    }


def raised(path, pattern):
    """The file's bytes with the version that follows `pattern` made 999."""
    later, count = re.subn(rb"(" + pattern + rb")\d+", rb"\g<1>999", path.read_bytes(), count=1)
    assert count == 1
    path.write_bytes(later)
    return later


def test_a_later_state_directory_is_refused_and_left_alone(stored):
    state = stored / "state"
    raised(state / "store" / "version", b"devd store ")
    with start(stored / "new") as node:
        table = place_tuning(node, stored, raised(stored / "tuning.json", b'"version": ').decode())
    before = files(state)
    with start(state) as node:
        keep = node.devctl("module", "load", "new", "saved/0.safetensors", "--keep")
        tune = node.devctl("tune", "2x64x32", "--iters", 1)
        assert keep.returncode == 1 and "devd store 999" in keep.stderr
        assert tune.returncode == 1 and "version 999" in tune.stderr
    assert files(state).items() - before.items() <= {(table.with_suffix(".json.lock"), b"")}
    assert files(state).items() >= before.items()


def test_a_later_saved_run_or_quantised_type_is_refused_and_left_alone(stored):
    path = stored / "runs" / "copy.json"
    later = raised(path, b'"devctl_bench_format": ')
    tensors, metadata = checkpoint_files.read(stored / "saved" / "3.safetensors")
    metadata = {key: value.replace("mxfp8", "mxfp6") for key, value in metadata.items()}
    checkpoint_files.write(stored / "later.safetensors", tensors, metadata)
    with start(stored / "new") as node:
        bench = node.devctl("bench", "copy", "--compare", path, "--save", path)
        load = node.devctl("module", "load", "new", "later.safetensors")
    assert bench.returncode == 1 and "999" in bench.stderr and path.read_bytes() == later
    assert load.returncode == 1 and "mxfp6" in load.stderr
