"""Exports and imports by hand, which can stop where the library would not."""

import os
import signal

import checkpoint_files as files
import pytest
from gpu_node import GpuNode
from harness import Daemon, eventually, json_lines
from wire import FILL, HANDLE, HELLO, INVALID, OK, SHAPE, UINT8, WAIT, Client, create

EXPORT, IMPORT, IMPORT_MODULE, IMPORT_MORE, WITHDRAW = 56, 58, 59, 60, 61
NOT_FOUND, CANCELLED = 19, 20
LONG = 80 << 20  # more than a part and the channel hold together


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with Daemon(
        "--device", "cpu:0", "--device", "cpu:1", "--threads", 1, "--state-dir", state
    ) as d:
        yield d


def session(endpoint, device, size, value):
    """One whose tensor 1 has that many bytes of that value."""
    client = Client(endpoint)
    envelope, _ = client.request(HELLO, {"protocol": 1, "device": device})
    client.token = envelope[1]
    assert client.run(create(1, UINT8, size), [FILL, 1, [], [value]]) == (OK, "")
    return client


def export(client):
    status, text, ticket = client.ask([EXPORT, 0, [1], [1]])
    assert (status, len(ticket)) == (OK, 16), text
    return ticket


def claim(client, ticket, code=IMPORT):
    return client.ask([code, 1, [], [1], ticket])[0]


def test_a_ticket_serves_once_and_cannot_be_guessed(node):
    with session(node.endpoint, "cpu:0", 4, 7) as a, session(node.endpoint, "cpu:1", 4, 1) as b:
        replaced, ticket = export(a), export(a)
        for wrong in (replaced, bytes(16), ticket[:-1] + bytes([ticket[-1] ^ 1])):
            assert claim(b, wrong) in (NOT_FOUND, CANCELLED)
        assert claim(b, ticket[:8]) == INVALID
        assert b.ask([IMPORT_MORE, 0, [], [1]])[0] == HANDLE
        assert b.read(1, 4) == bytes([1] * 4)
        assert claim(b, ticket) == OK and b.read(1, 4) == bytes([7] * 4)
        assert claim(b, ticket) == NOT_FOUND


def test_a_ticket_must_fit_its_target(node):
    with session(node.endpoint, "cpu:0", 5, 7) as a, session(node.endpoint, "cpu:1", 4, 1) as b:
        assert claim(b, export(a)) == SHAPE
        assert claim(b, export(a), IMPORT_MODULE) == INVALID
        assert b.read(1, 4) == bytes([1] * 4)


def test_a_ticket_is_no_use_to_another_user(folder):
    listen = ("tcp://127.0.0.1:0", f"ipc://{folder}/socket")
    with Daemon("--device", "cpu:0", "--insecure", listen=listen) as daemon:
        remote, local = daemon.endpoints
        with (
            session(local, "", 4, 7) as owner,
            session(remote, "", 4, 1) as stranger,
            session(local, "", 4, 1) as friend,
        ):
            ticket = export(owner)
            assert claim(stranger, ticket) == NOT_FOUND
            assert claim(friend, ticket) == OK


@pytest.mark.parametrize("ending", ["withdrawn", "killed", "abandoned"])
def test_half_a_copy_is_never_read_and_holds_nobody_up(node, ending):
    with (
        session(node.endpoint, "cpu:0", LONG, 7) as a,
        session(node.endpoint, "cpu:1", LONG, 1) as b,
    ):
        assert claim(b, export(a)) == OK
        for device in ("cpu:0", "cpu:1"):
            with session(node.endpoint, device, 4, 3) as bystander:
                assert bystander.read(1, 4) == bytes([3] * 4)
        assert a.ask([WAIT, 0, [], [1]])[0] == OK
        if ending == "killed":
            os.kill(node.info()["devices"][0]["worker_pid"], signal.SIGKILL)
        else:
            (a if ending == "withdrawn" else b).run([WITHDRAW, 0, [], []])
        assert b.ask([IMPORT_MORE, 0, [], [1]])[0] == (
            HANDLE if ending == "abandoned" else CANCELLED
        )
        status, message = b.read(1, 4)
        assert status == CANCELLED and "did not finish" in message
    eventually(
        lambda: all(d["state"] == "ready" and not d["memory_used"] for d in node.info()["devices"])
    )


def test_a_kept_module_moves_to_a_gpu_and_back(tmp_path):
    tensors = {"w": files.tensor("BF16", 700, 512), "b": files.tensor("F64", 3)}
    path, copy = files.write(tmp_path / "m.safetensors", tensors), tmp_path / "copy.safetensors"
    with GpuNode(tmp_path, "rocm7", "gfx90a").daemon("--device", "cpu:0") as daemon:
        json_lines(daemon.devctl("module", "load", "m", path, "--keep", "-d", "cpu:0", "--json"))
        for device in ("hip:0", "cpu:0"):
            json_lines(daemon.devctl("module", "move", "m", device, "--json"))
            [listed] = json_lines(daemon.devctl("module", "list", "--json"))
            assert (listed["device"], listed["durability"]) == (device, "kept")
        json_lines(daemon.devctl("module", "save", "m", copy, "--json"))
    assert files.read(copy)[0] == tensors
