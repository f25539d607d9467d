"""How devd finds accelerators, chooses among them, and explains its node when asked."""

import os
import signal
import subprocess

import msgpack
import pytest
import wire
from fake_node import HCCL, NEEDS_HCCL, RUNTIME, FakeNode
from harness import PATIENCE, eventually, is_running


@pytest.fixture
def node(tmp_path):
    return FakeNode(tmp_path)


def served(node, *args):
    with node.daemon(*args) as daemon:
        return [device["name"] for device in daemon.info()["devices"]], daemon.log()


def diagnose(client, **body):
    envelope, answer = client.request(wire.DIAGNOSE, body or None)
    assert envelope[0] == wire.ANSWER, answer
    return {backend["kind"]: backend for backend in answer["backends"]}


# ---- The choice of devices ----


def test_a_node_with_no_card_serves_the_cpu_and_says_why(node):
    names, log = served(node)
    assert names == ["cpu:0"]
    assert "acme: no card" in log and "zeta: no card" in log and "no accelerator was found" in log


def test_every_accelerator_is_served_by_default(node):
    assert served(node.fit("acme", 2).fit("zeta", 1))[0] == ["acme:0", "acme:1", "zeta:0"]


def test_a_kind_alone_is_all_of_it_and_other_kinds_are_not_loaded(node):
    node.fit("acme", 3).fit("zeta", 1)
    names, log = served(node, "--device", "acme:1", "--device", "cpu", "--device", "acme")
    assert names == ["acme:1", "cpu:0", "acme:0", "acme:2"]
    assert len(node.loaders()) == 1 and log.count("acme: found 3 devices") == 1


def test_asking_for_the_cpu_loads_nothing(node):
    assert served(node.fit("acme", 1), "--device", "cpu:0")[0] == ["cpu:0"]
    assert node.loaders() == []


def test_a_device_past_the_last_is_refused(node):
    assert "the last of its kind is acme:1" in node.fit("acme", 2).refusal("--device", "acme:2")


def test_too_many_devices_are_refused(node):
    assert "at most 32 devices: choose among them" in node.fit("acme", 33).refusal()


def test_an_absent_kind_is_refused_with_the_places_tried(node):
    log = node.refusal("--device", "acme")
    assert f"cannot find the runtime (libacme.so) in {node.lib}, the loader's path: install" in log


def test_a_long_list_of_places_ends_on_a_whole_one(node):
    node.env["STAND_IN_HOME"] = ":".join(f"/no/toolkit/{n}" for n in range(99))
    assert "/lib and more: install" in node.refusal("--device", "acme")


def test_a_card_that_cannot_be_used_is_never_replaced_by_the_cpu(node):
    log = node.plug("acme0").refusal()
    assert "cannot find the runtime" in log and "--device cpu:0" in log


def test_one_broken_kind_does_not_stop_another(node):
    node.fit("acme", 1).fit("zeta", 1).install("libacme.so", NEEDS_HCCL)
    names, log = served(node)
    assert names == ["zeta:0"] and "warning: acme:" in log and "needs libhccl.so" in log


def test_a_toolkit_that_crashes_on_a_node_without_its_card_stops_nothing(node):
    node.install("libacme.so")
    node.env["STAND_IN_FAULT"] = "crash"
    names, log = served(node)
    assert names == ["cpu:0"] and "killed by signal 11" in log


# ---- The loader ----


def test_a_missing_dependency_is_told_from_a_missing_library(node):
    path = node.fit("acme", 1).install("libacme.so", NEEDS_HCCL)
    assert f"{path} is there, but needs libhccl.so, which was not found: install" in node.refusal()
    node.install("libhccl.so", HCCL)
    assert f"add {node.lib} to devd's LD_LIBRARY_PATH" in node.refusal()
    node.env["LD_LIBRARY_PATH"] = str(node.lib)
    assert served(node)[0] == ["acme:0"]


def test_a_missing_symbol_is_named_unless_it_is_optional(node):
    path = node.fit("acme", 1).install("libacme.so", HCCL)
    assert f"{path} lacks standInDeviceCount: install" in node.refusal()


def for_another_processor(path):
    image = bytearray(RUNTIME.read_bytes())
    image[18:20] = (21).to_bytes(2, "little")  # e_machine: PowerPC
    path.write_bytes(image)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.touch(), "file too short"),
        (lambda path: path.write_text("INPUT(libacme.so.1)\n" * 9), "invalid ELF header"),
        (lambda path: path.symlink_to("nowhere"), "it is a link to a file that does not exist"),
        (for_another_processor, "it is for another kind of processor"),
    ],
)
def test_a_damaged_library_is_not_taken_for_absent(node, make, cause):
    node.lib.mkdir(parents=True)
    make(node.lib / "libacme.so")
    assert f"libacme.so is there, but does not load: {cause}" in node.refusal("--device", "acme")


def test_a_later_folder_serves_with_a_warning_about_the_earlier(node):
    spoiled = node.root / "old toolkit" / "lib"
    spoiled.mkdir(parents=True)
    (spoiled / "libacme.so").touch()
    node.fit("acme", 1).env["STAND_IN_HOME"] = f":{spoiled.parent}::{node.lib.parent}:"
    names, log = served(node)
    assert names == ["acme:0"] and f"warning: acme: {spoiled}/libacme.so is there, but" in log


def test_a_chosen_file_is_the_only_one_tried(node):
    node.fit("acme", 1).env["STAND_IN_LIBRARY"] = str(node.root / "typo.so")
    assert f'STAND_IN_LIBRARY is "{node.root}/typo.so", and there is no such' in node.refusal()


def test_a_runtime_with_no_device_gets_the_likeliest_reason(node):
    node.fit("acme", 0).plug("acme0")
    assert "counts 0 devices: check that the driver's version" in node.refusal()
    node.env["ACME_VISIBLE"] = "7"
    assert 'counts 0 devices; ACME_VISIBLE is "7": unset' in node.refusal()
    (node.dev / "acmectl").unlink()
    assert f"there is no {node.dev}/acmectl: load the card's kernel driver" in node.refusal()


# ---- Libraries that crash and hang ----


@pytest.mark.parametrize(
    ("fault", "ending"), [("crash", "was killed by signal 11"), ("exit", "exited with status 0")]
)
def test_a_library_that_ends_its_process_is_named(node, fault, ending):
    node.fit("acme", 1).env["STAND_IN_FAULT"] = fault
    log = node.refusal()
    assert f"the probe {ending}" in log and f"while loading {node.lib}/libacme.so" in log


def test_a_library_that_hangs_is_named_and_ended(node):
    node.fit("acme", 1).close_gate()
    log = node.refusal("--probe-timeout", 3)
    assert f"the probe hung for 3.0 s while loading {node.lib}/libacme.so" in log
    eventually(lambda: not is_running(*node.loaders()))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_probes_run_side_by_side_and_end_with_the_daemon(node, how):
    node.fit("acme", 1).fit("zeta", 1).close_gate()
    command = [node.program, "--listen", "127.0.0.1:0", "--probe-timeout", str(10 * PATIENCE)]
    with subprocess.Popen(command, env={**os.environ, **node.env}, stdout=subprocess.PIPE) as devd:
        try:
            probers = node.await_loaders(2)
        finally:
            devd.send_signal(how)
        assert devd.communicate(timeout=PATIENCE)[0] == b""
    assert devd.returncode == (0 if how == signal.SIGTERM else -how) and devd.pid not in probers
    eventually(lambda: not any(map(is_running, probers)))


# ---- DIAGNOSE ----


def test_askers_share_a_run_and_the_front_serves_meanwhile(node):
    node.fit("acme", 2).close_gate()
    with (
        node.daemon("--device", "cpu:0") as daemon,
        wire.Client(daemon.endpoint) as first,
        wire.Client(daemon.endpoint) as second,
    ):
        for client in (first, second):
            client.send(wire.DIAGNOSE, sequence=5)
            client.request(wire.PING)
        node.await_loaders(1)
        with wire.Client(daemon.endpoint) as hasty:
            assert hasty.hello().run(wire.create(1, wire.F32, 4)) == (wire.OK, "")
            assert "while loading" in diagnose(hasty, wait_ms=1)["acme"]["cause"]
        node.gate.touch()
        for client in (first, second):
            envelope, body, _ = client.receive(wire.ANSWER)
            acme = msgpack.unpackb(body)["backends"][0]
            assert (envelope[2], acme["state"], acme["device_count"]) == (5, "ready", 2)
        assert len(node.loaders()) == 1


def test_a_repair_shows_without_a_restart(node):
    node.plug("acme0")
    with node.daemon("--device", "cpu:0") as daemon, wire.Client(daemon.endpoint) as client:
        states = {kind: backend["state"] for kind, backend in diagnose(client).items()}
        assert states == {"acme": "broken", "zeta": "absent"}
        node.install("libacme.so")
        eventually(lambda: "counts 0 devices" in diagnose(client)["acme"]["cause"])


def test_a_diagnosis_too_long_for_a_message_keeps_what_matters(node):
    homes = [node.root / f"{n}{'x' * 180}" for n in range(120)]
    for home in homes:
        (home / "lib").mkdir(parents=True)
    node.fit("acme", 1).env["STAND_IN_HOME"] = ":".join(map(str, [*homes, node.lib.parent]))
    with node.daemon("--device", "cpu:0") as daemon, wire.Client(daemon.endpoint) as client:
        libraries = diagnose(client)["acme"]["libraries"]
    assert libraries == [{"path": f"{node.lib}/libacme.so", "state": "ok", "detail": ""}]


def test_a_malformed_request_is_refused(node):
    with node.daemon("--device", "cpu:0") as daemon, wire.Client(daemon.endpoint) as client:
        assert client.request(wire.DIAGNOSE, [1])[1]["status"] == wire.PROTOCOL
        assert "to 2^63 - 1" in client.request(wire.DIAGNOSE, {"wait_ms": 2**63})[1]["message"]
        assert diagnose(client, wait_ms=2**63 - 1)["acme"]["state"] == "absent"
