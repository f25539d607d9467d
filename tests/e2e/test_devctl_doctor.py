"""devctl doctor, on nodes made of folders."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import wire
from fake_node import HCCL, INVENTED, NEEDS_HCCL, RUNTIME, FakeNode
from harness import DEVCTL, DEVD, PATIENCE, devctl, eventually


@pytest.fixture
def node(tmp_path):
    return FakeNode(tmp_path)


def entries(result, status):
    """The objects of --json, by check and subject."""
    assert result.returncode == status, result.stdout + result.stderr
    found = [json.loads(line) for line in result.stdout.splitlines()]
    assert all(entry["endpoint"] for entry in found)
    assert any(entry["outcome"] == "failed" for entry in found) == bool(status)
    return {(entry["check"], entry["subject"]): entry for entry in found}


def outcomes(result, status):
    return {subject: entry["outcome"] for (_, subject), entry in entries(result, status).items()}


DAEMON_IS_WELL = {"reachable": "ok", "version": "ok", "admitted": "ok", "round trip": "ok"}


def test_a_healthy_node_passes_and_keeps_no_session(node):
    with node.fit("acme", 2).daemon() as daemon:
        found = outcomes(daemon.devctl("doctor", "--json"), 0)
        eventually(lambda: daemon.info()["sessions"] == 0)
    assert found == {**DAEMON_IS_WELL, "acme": "ok", "zeta": "note", "acme:0": "ok", "acme:1": "ok"}


def test_eight_cards_fit_a_screen(node):
    result = node.fit("acme", 8).doctor()
    lines = result.stdout.splitlines()
    assert result.returncode == 0 and len(lines) <= 24 and lines[-1] == "All is well."
    assert result.stdout.count("a matmul is right") == 8


def test_a_wrong_result_fails_that_device_alone(node):
    node.fit("acme", 1).fit("zeta", 1).env["ACME_WRONG"] = "1"
    found = entries(node.doctor("--json"), 1)
    assert "element [71, 135]" in found["device", "acme:0"]["detail"]
    assert not found["device", "acme:0"]["verified"] and found["device", "zeta:0"]["verified"]


def test_the_last_fault_is_shown(node):
    with node.daemon() as daemon:
        os.kill(daemon.info()["devices"][0]["worker_pid"], signal.SIGKILL)
        eventually(lambda: daemon.log().count("is ready") == 2)
        result = daemon.devctl("doctor")
    assert result.returncode == 0 and "last fault: its worker was killed" in result.stdout


def test_a_hung_device_fails_and_the_next_is_still_checked(node):
    with node.fit("acme", 2).daemon() as daemon:
        worker = daemon.info()["devices"][0]["worker_pid"]
        os.kill(worker, signal.SIGSTOP)
        found = entries(daemon.devctl("doctor", "--json", "--timeout", 3), 1)
        os.kill(worker, signal.SIGCONT)
    assert "busy or hung" in found["device", "acme:0"]["remedy"]
    assert found["device", "acme:1"]["verified"]


def test_accelerators_that_the_daemon_leaves_idle_get_a_warning(node):
    with node.fit("acme", 1).daemon("--device", "cpu:0") as daemon:
        acme = entries(daemon.devctl("doctor", "--json"), 0)["backend", "acme"]
    assert acme["outcome"] == "warning" and "does not serve" in acme["detail"]


def test_local_explains_a_node_where_devd_refuses_to_start(node):
    node.fit("acme", 1).install("libacme.so", NEEDS_HCCL)
    result = node.doctor()
    assert (result.returncode, result.stderr) == (1, "devctl: 1 check failed\n")
    assert "libhccl.so: cannot open shared object file" in result.stdout
    assert "what to do: install the package that has libhccl.so" in result.stdout
    assert "only if given --device cpu:0" in result.stdout


def test_a_broken_toolkit_without_its_card_is_shown_and_fails_only_if_asked_for(node):
    node.install("libacme.so", NEEDS_HCCL)
    acme = entries(node.doctor("--json"), 0)["backend", "acme"]
    assert (acme["state"], acme["outcome"]) == ("no_card", "warning")
    assert "needs libhccl.so" in acme["detail"]
    assert outcomes(node.doctor("--json", "-d", "acme:0"), 1) == {
        **DAEMON_IS_WELL,
        "acme": "failed",
    }


def test_a_library_that_crashes_without_its_card_is_a_warning(node):
    path = node.install("libacme.so")
    node.env["STAND_IN_FAULT"] = "crash"
    acme = entries(node.doctor("--json"), 0)["backend", "acme"]
    assert acme["outcome"] == "warning" and acme["libraries"][-1]["path"] == str(path)


def test_a_device_narrows_the_checks(node):
    node.fit("acme", 2).plug("zeta")
    assert outcomes(node.doctor("--json", "-d", "cpu"), 0) == {**DAEMON_IS_WELL, "cpu:0": "ok"}
    with node.daemon() as daemon:
        one = outcomes(daemon.devctl("doctor", "--json", "-d", "acme:1"), 0)
        none = daemon.devctl("doctor", "-d", "acme:2")
    assert one == {**DAEMON_IS_WELL, "acme": "ok", "acme:1": "ok"}
    assert none.returncode == 1 and 'serves no device "acme:2"' in none.stdout


def test_an_optional_library_that_does_not_load_is_a_warning(node):
    node.fit("acme", 1).install("libblas_of_its_own.so", NEEDS_HCCL)
    result = node.doctor()
    assert result.returncode == 0 and "libblas_of_its_own.so is there, but needs" in result.stdout
    assert result.stdout.endswith("No check failed; 1 warning.\n")


def test_verbose_lists_every_path(node):
    node.lib.mkdir(parents=True)
    assert "libacme.so" not in node.doctor().stdout
    listed = node.doctor("-v").stdout
    assert f"tried: {node.lib}/libacme.so: cannot open shared object file" in listed
    assert "tried: libacme.so: cannot" in listed and f"missing: {node.dev}/acmectl" in listed


def test_paths_stay_text(node):
    node.env["STAND_IN_HOME"] = os.fsdecode(b'/no"%s\x1b[2J\n\xff\xe4\xb8\xad')
    paths = entries(node.doctor("--json"), 0)["backend", "acme"]["libraries"]
    assert paths[0]["path"] == '/no"%s?[2J??\u4e2d/lib'


def test_a_hang_is_named_within_the_timeout(node):
    node.fit("acme", 1).close_gate()
    with node.daemon("--device", "cpu:0") as daemon, wire.Client(daemon.endpoint) as earlier:
        earlier.send(wire.DIAGNOSE)
        node.await_loaders(1)
        found = entries(daemon.devctl("doctor", "--json", "--timeout", 4), 1)
    assert f"while loading {node.lib}/libacme.so" in found["backend", "acme"]["detail"]
    assert found["device", "cpu:0"]["verified"]


def test_device_files_that_the_user_may_not_open():
    # Root may open anything, so it becomes nobody, with copies of the programs that nobody can run.
    nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        root = Path(name)
        root.chmod(0o755)
        node = FakeNode(root, shutil.copy(INVENTED, root)).fit("acme", 8)
        node.env["ACME_DEVICES"] = "0"
        for file in node.dev.glob("acme*"):
            file.chmod(0o060 if nobody else 0o400)
            if nobody:
                os.chown(file, 0, 4242)
        command = [shutil.copy(DEVCTL, root), "--local", "doctor"]
        result = subprocess.run(
            command, env=node.env, capture_output=True, text=True, timeout=PATIENCE, **nobody
        )
    assert result.returncode == 1 and f"may not open {node.dev}/acme0 (mode" in result.stdout
    assert ("usermod -aG 4242 " if nobody else "let that user read and write") in result.stdout
    assert result.stdout.count("denied:") == 3 and "6 more" in result.stdout


def test_advice_when_nothing_listens():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        endpoint = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        [entry] = entries(devctl("doctor", "--json", "-e", endpoint), 1).values()
        inherited = devctl("doctor", env={"DEVD_ENDPOINT": endpoint})
    assert entry["endpoint"] == endpoint and "--local doctor" in entry["remedy"]
    assert f"{endpoint} (from DEVD_ENDPOINT)" in inherited.stdout


def test_advice_when_something_else_listens():
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = devctl("doctor", "-e", f"127.0.0.1:{other.getsockname()[1]}", "--timeout", 1)
    assert result.returncode == 1 and "what to do: check the port" in result.stdout


def test_a_bad_endpoint_is_bad_usage():
    result = devctl("doctor", "-e", "tcp://127.0.0.1:99999")
    assert (result.returncode, result.stdout) == (2, "")


REAL_KINDS = {
    "hip": ("DEVD_HIP_LIBRARY", "kfd", "hipInit"),
    "ascend": ("DEVD_ASCEND_LIBRARY", "davinci0", "aclInit"),
    "cuda": ("DEVD_CUDA_LIBRARY", "nvidia0", "cuInit"),
}


@pytest.mark.parametrize("kind", REAL_KINDS)
@pytest.mark.parametrize("fault", ["dependency", "symbol", "crash"])
def test_the_real_back_ends_explain_a_broken_runtime(tmp_path, kind, fault):
    variable, card, symbol = REAL_KINDS[kind]
    node = FakeNode(tmp_path, DEVD).plug(card)
    path = node.install("runtime.so", NEEDS_HCCL if fault == "dependency" else RUNTIME)
    node.install("libnnopbase.so", HCCL)
    node.env |= {variable: str(path), "STAND_IN_FAULT": fault}
    cause = {"dependency": "needs libhccl.so", "symbol": symbol, "crash": f"while loading {path}"}
    backend = entries(node.doctor("--json", "-d", kind), 1)["backend", kind]
    assert backend["state"] == "broken" and cause[fault] in backend["detail"] and backend["remedy"]
    assert cause[fault] in node.refusal("--device", kind)


def test_a_device_file_that_is_made_on_demand_is_never_missed(tmp_path):
    node = FakeNode(tmp_path, DEVD).plug("nvidia0", "nvidiactl")
    node.env["DEVD_CUDA_LIBRARY"] = str(node.install("runtime.so"))

    def files():
        backend = entries(node.doctor("--json", "-d", "cuda"), 1)["backend", "cuda"]
        return {Path(file["path"]).name: file["state"] for file in backend["device_files"]}

    assert files() == {"nvidia0": "ok", "nvidiactl": "ok"}
    node.plug("nvidia-uvm")
    assert files()["nvidia-uvm"] == "ok"


@pytest.mark.parametrize(
    ("kind", "variable", "library"),
    [
        ("hip", "DTK_ROOT", "lib/libgalaxyhip.so.5"),
        ("ascend", "ASCEND_HOME_PATH", "lib64/libacl_rt.so"),
    ],
)
def test_the_real_toolkits_are_found_by_their_variables_and_may_hang(
    tmp_path, kind, variable, library
):
    node = FakeNode(tmp_path, DEVD).plug(REAL_KINDS[kind][1])
    path = tmp_path / library
    path.parent.mkdir()
    shutil.copy(RUNTIME, path)
    node.env[variable] = str(tmp_path)
    node.close_gate()
    with node.daemon("--device", "cpu:0") as daemon, wire.Client(daemon.endpoint) as client:
        client.send(wire.DIAGNOSE)
        node.await_loaders(1)
        backends = client.request(wire.DIAGNOSE, {"wait_ms": 1})[1]["backends"]
    [backend] = [each for each in backends if each["kind"] == kind]
    assert backend["state"] == "broken" and f"while loading {path}" in backend["cause"]
