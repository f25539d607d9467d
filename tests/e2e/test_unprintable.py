"""Control characters in users' names reach no terminal or log, and other names stay readable."""

import json

import pytest
from checkpoint_files import tensor, write
from harness import Daemon, devctl, eventually, json_lines

BIDI = "a\u202eb\u2066c\u061cd\u200fe\u2028f"  # a module's name may have these
CONTROLS = BIDI + "\x9b2J\x85\x7f\x1b[0m"
READABLE = "模型-نموذج\u200cها-דגם-👩\u200d🔬"


def assert_clean(*texts):
    for text in texts:
        assert [c for c in CONTROLS if not c.isprintable() and c in text] == [], ascii(text)


def shown(result, status=0):
    assert result.returncode == status, result.stderr
    assert_clean(result.stdout, result.stderr)
    return result.stdout + result.stderr


@pytest.fixture
def path(tmp_path):
    tensors = {CONTROLS: tensor("F32", 2), READABLE: tensor("F32", 2)}
    return write(tmp_path / CONTROLS, tensors, {f"key {CONTROLS}": f"value {CONTROLS}"})


def test_text_hides_them_and_json_escapes_them(daemon, path):
    for name in BIDI, READABLE:
        shown(daemon.devctl("module", "load", name, path))
    assert READABLE in shown(daemon.devctl("module", "list"))
    assert READABLE in shown(daemon.devctl("module", "show", BIDI))
    for nodes in [], ["-d", "all"]:
        listed = shown(daemon.devctl("module", "list", "--json", *nodes))
        assert {json.loads(line)["name"] for line in listed.splitlines()} == {BIDI, READABLE}
        assert READABLE in listed

    module = json.loads(shown(daemon.devctl("module", "show", BIDI, "--json")))
    assert [entry["name"] for entry in module["entries"]] == [CONTROLS, READABLE]
    assert module["metadata"] == {f"key {CONTROLS}": f"value {CONTROLS}"}
    saved = json.loads(shown(daemon.devctl("module", "save", BIDI, path, "--json")))
    assert saved["file"] == str(path)


def test_errors(daemon, path):
    assert "has a control character" in shown(daemon.devctl("module", "load", CONTROLS, path), 2)
    assert "does not exist" in shown(daemon.devctl("module", "load", "m", f"{path}{READABLE}"), 1)
    assert "no module" in shown(daemon.devctl("module", "drop", f"no {BIDI}"), 1)
    shown(daemon.devctl("info", "-d", CONTROLS), 1)
    shown(devctl("-e", f"ipc://{BIDI}", "doctor"), 1)


def test_an_endpoint_in_views_reports_and_traces(folder):
    out = folder / "out"
    with Daemon("--device", "cpu:0", "--threads", 1, listen=[f"ipc://{folder}/{BIDI}"]) as node:
        shown(node.devctl("top"))
        shown(node.devctl("info"))
        shown(node.devctl("test", "fill.f32.*", "--out", out))
        bench = ["bench", "copy", "--size", 64, "--iters", 1, "--save", out / "run", "--html"]
        shown(node.devctl(*bench, out / "page", env={"DEVD_TRACE": str(out / "trace")}))
        assert json.loads((out / "run").read_text())["results"][0]["endpoint"] == node.endpoint
        assert_clean(node.log(), *(file.read_text() for file in out.iterdir()))


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_kept_module_keeps_its_name_and_the_log_hides_it(path, tmp_path, form):
    options = ["--device", "cpu:0", "--threads", 1, "--state-dir", tmp_path / "state"]
    options += ["--log-level", "debug", "--log-format", form]
    with Daemon(*options) as node:
        for name in BIDI, READABLE:
            shown(node.devctl("module", "load", name, path, "--keep"))
        assert "a???b" in node.log() and READABLE in node.log()
        assert_clean(node.log())
    with Daemon(*options) as node:

        def states():
            listed = json_lines(node.devctl("module", "list", "--json"))
            return {module["name"]: module["state"] for module in listed}

        eventually(lambda: states() == {BIDI: "ready", READABLE: "ready"})
        shown(node.devctl("module", "drop", BIDI))
        assert list(states()) == [READABLE]
        assert_clean(node.log())
