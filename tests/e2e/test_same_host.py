"""Sessions that map their channel, as the library does it and by hand."""

import contextlib
import fcntl
import mmap
import os
import random
import signal
import socket
import struct
import tempfile
import threading
from pathlib import Path

import pytest
import wire
from harness import DEVCTL, PATIENCE, Daemon, eventually, json_lines, run

LAYOUT, CONTROL, RING = 1, 64 << 10, 2 << 20


@pytest.fixture
def folder():
    """Short enough for a socket, which pytest's own may not be."""
    with tempfile.TemporaryDirectory(prefix="devd-") as name:
        yield Path(name)


def serve(path, *args):
    return Daemon("--device", "cpu:0", *args, listen=[f"ipc://{path}"])


@pytest.fixture
def daemon(folder):
    with serve(folder / "s", "--lease", "600") as started:
        yield started


def knock(daemon):
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    control.settimeout(PATIENCE)
    control.connect(daemon.endpoint.removeprefix("ipc://") + ".shm")
    return control


def is_refused(daemon, claim):
    with knock(daemon) as control:
        control.send(claim)
        return socket.recv_fds(control, 64, 2)[:2] == (b"", [])


class Mapped(contextlib.ExitStack):
    """A session that holds its channel, and a tensor of 1 MiB."""

    def __init__(self, daemon):
        super().__init__()
        self.client = wire.Client(daemon.endpoint).hello()
        self.callback(self.client.socket.close)
        self.control = self.enter_context(knock(daemon))
        self.control.send(bytes([LAYOUT]) + self.client.token[:8])
        proof, (self.memory_fd, bell), *_ = socket.recv_fds(self.control, 64, 2)
        assert proof == self.client.token[8:]
        self.callback(os.close, self.memory_fd)
        self.bell = self.enter_context(socket.socket(fileno=bell))
        self.memory = self.enter_context(mmap.mmap(self.memory_fd, 0))
        self.written = 0
        self.put(wire.pack(wire.create(1, wire.UINT8, 1 << 20)))
        eventually(lambda: used(daemon) == 1 << 20)

    def put(self, body, bulk=b""):
        head = struct.pack("=Q", len(body) << 32 | len(bulk)) + body
        record = head + bytes(-len(head) % 64) + bulk + bytes(-len(bulk) % 64)
        self.memory[CONTROL + self.written : CONTROL + self.written + len(record)] = record
        self.written += len(record)
        self.memory[512:520] = self.memory[:8] = struct.pack("=Q", self.written)
        self.bell.send(b"\0")

    def reason(self):
        packet = self.control.recv(2000)
        return packet[0], packet[1:].decode()


def used(daemon):
    return daemon.info()["devices"][0]["memory_used"]


def sessions(daemon):
    with wire.Client(daemon.endpoint) as client:
        return client.request(wire.SESSIONS, {})[1]["sessions"]


def copies(endpoint, *before, **options):
    """Copies a tensor there and back, and says which path that took."""
    with tempfile.NamedTemporaryFile() as trace:
        command = [*before, DEVCTL, "-e", endpoint, "--json", "bench", "copy", "--size", "3M"]
        env = {"DEVD_TRACE": trace.name, **options.pop("env", {})}
        assert json_lines(run(*command, env=env, **options))[0]["verified"]
        return "shared memory" if b"shared memory" in trace.read() else "ZeroMQ"


def test_info_says_which_path_is_in_use(daemon):
    off = {"DEVD_NO_SHARED_MEMORY": "1"}
    assert daemon.info()["shared_memory"] and "shared memory" in daemon.devctl("info").stdout
    assert not json_lines(daemon.devctl("info", "--json", env=off))[0]["shared_memory"]
    assert copies(daemon.endpoint, env=off) == "ZeroMQ"


def test_a_container_needs_only_the_sockets_folder(daemon, folder, tmp_path):
    apart = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--net", "--ipc"]
    if run(*apart, "mount", "--bind", folder, tmp_path).returncode != 0:
        pytest.skip("this host gives no namespaces")
    script = 'mount --bind "$0" /mnt && mount -t tmpfs none "$0" && exec "$@"'
    assert copies("ipc:///mnt/s", *apart, "sh", "-c", script, folder) == "shared memory"


def test_without_the_second_socket_a_client_falls_back_quietly(daemon, folder):
    (folder / "s.shm").unlink()
    assert copies(daemon.endpoint) == "ZeroMQ" and not daemon.info()["shared_memory"]


def test_a_socket_that_is_not_the_daemons_gets_no_data(daemon, folder):
    (folder / "s.shm").unlink()
    memory = os.memfd_create("other", os.MFD_ALLOW_SEALING)
    os.ftruncate(memory, CONTROL + 2 * RING)
    fcntl.fcntl(memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | 1)

    def grant_everything(listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as control:
                    control.recv(64)
                    socket.send_fds(control, [bytes(8)], [memory, control.fileno()])

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(folder / "s.shm"))
        listener.listen()
        threading.Thread(target=grant_everything, args=(listener,), daemon=True).start()
        assert copies(daemon.endpoint) == "ZeroMQ"
        listener.shutdown(socket.SHUT_RDWR)
    assert os.fstat(memory).st_blocks == 0
    os.close(memory)
    eventually(lambda: daemon.info()["sessions"] == 0)


def test_the_second_socket_follows_the_first(folder):
    with serve(folder / "s") as killed:
        killed.stop(signal.SIGKILL)
    with serve(folder / "s") as daemon:
        first, second = (folder / "s").stat(), (folder / "s.shm").stat()
        assert (first.st_mode, first.st_gid) == (second.st_mode, second.st_gid)
        assert daemon.info()["shared_memory"]
    assert not list(folder.iterdir())

    (folder / "s.shm").write_text("somebody's")
    with serve(folder / "s") as daemon:
        assert not daemon.info()["shared_memory"] and "no shared memory" in daemon.log()
    assert (folder / "s.shm").read_text() == "somebody's"


def test_a_claim_needs_the_token_of_an_unused_session(daemon):
    with contextlib.ExitStack() as stack:
        for _ in range(20):  # which say nothing, and hold nobody up for long
            stack.enter_context(knock(daemon))
        client = stack.enter_context(wire.Client(daemon.endpoint)).hello()
        half = client.token[:8]
        assert is_refused(daemon, bytes([LAYOUT]) + half[:7] + bytes([half[7] ^ 1]))
        assert is_refused(daemon, bytes([LAYOUT + 1]) + half)
        assert is_refused(daemon, bytes([LAYOUT]) + b"\xff" * 8)
        assert is_refused(daemon, bytes([LAYOUT]))
        assert client.run() == (wire.OK, "")
        assert is_refused(daemon, bytes([LAYOUT]) + half)
    with Mapped(daemon) as session:
        assert is_refused(daemon, bytes([LAYOUT]) + session.client.token[:8])
        session.client.batch(b"")
        assert session.client.error()[0] == wire.PROTOCOL


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_a_claim_needs_the_user_who_said_hello():
    with serve(f"@devd-test-{os.getpid()}") as daemon, wire.Client(daemon.endpoint) as client:
        claim = bytes([LAYOUT]) + client.hello().token[:8]
        for uid, granted in (65534, False), (0, True):
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
                os.seteuid(uid)
                try:
                    control.connect(f"\0devd-test-{os.getpid()}.shm")
                finally:
                    os.seteuid(0)
                control.send(claim)
                assert bool(control.recv(64)) == granted


def test_an_admin_lists_it_ends_it_and_it_learns_why(daemon):
    with Mapped(daemon) as session, wire.Client(daemon.endpoint) as admin:
        [listed] = sessions(daemon)
        assert (listed["state"], listed["memory_used"]) == ("shared memory", 1 << 20)
        assert admin.request(wire.END_SESSION, {"id": listed["id"]})[0][0] == wire.ANSWER
        status, message = session.reason()
        assert status == wire.SESSION_LOST and listed["user"] in message
        eventually(lambda: used(daemon) == 0)
        with pytest.raises(BrokenPipeError):
            session.put(b"")


def test_a_client_that_scribbles_harms_only_itself(daemon):
    rng = random.Random(5)
    with wire.Client(daemon.endpoint).hello() as other:
        for size in 8, CONTROL, CONTROL + 2 * RING:
            with Mapped(daemon) as session:
                with pytest.raises(PermissionError):
                    os.ftruncate(session.memory_fd, 0)
                session.memory[:size] = rng.randbytes(size)
                session.bell.send(b"\0")
                eventually(lambda: used(daemon) == 0)
                if size == 8:
                    assert "dropped it" in session.reason()[1]
            assert other.run() == (wire.OK, "")
    assert daemon.info()["devices"][0]["restarts"] == 0


def test_a_client_that_dies_in_mid_write_is_freed_long_before_its_lease(daemon):
    with Mapped(daemon) as session:
        session.memory[512:520] = struct.pack("=Q", session.written + 4096)
        session.memory[CONTROL + session.written] = 0xFF
        session.control.close()  # while the bell stays open, as another process might keep it
        eventually(lambda: (used(daemon), daemon.info()["sessions"]) == (0, 0))


def test_an_idle_clients_ring_gives_its_pages_back(daemon):
    with Mapped(daemon) as session:
        size = 256 << 10
        session.put(wire.pack([wire.WRITE, 1, [], [0, size]]), bytes(size))
        eventually(lambda: os.fstat(session.memory_fd).st_blocks * 512 < size)


def test_the_conformance_suite_passes_over_shared_memory(daemon):
    result = daemon.devctl("test", "--filter", "*copy*")
    assert result.returncode == 0, result.stdout
