"""Who gets in without a key: the kernel says which Unix user a client is."""

import contextlib
import os
import resource
import shutil
import signal
import socket
from pathlib import Path

import msgpack
import pytest
import wire
from etc import with_files
from harness import DEVCTL, DEVD, LOGIN, PATIENCE, ROOT, Daemon, devctl, eventually, run
from keys import Client, Key, KeyedDaemon

CPU = ("--device", "cpu:0", "--threads", 1)
DENIED = 18
NOBODY, CAROL = 65534, 54321
PASSWD = f"root:x:0:0::/:/bin/sh\nnobody:x:{NOBODY}:9::/:/bin/sh\ncarol:x:{CAROL}:77::/:/bin/sh\n"
OPEN_TO_ALL = {"loopback": "127.0.0.1:0", "abstract": f"ipc://@devd-test-{os.getpid()}"}

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


class Peer(contextlib.closing):
    """A connection made as `uid`, which claims to be root's. It speaks ZMTP by hand, since libzmq
    would not send a User-Id of the caller's."""

    def __init__(self, endpoint, uid=None, interface=None):
        scheme, name = endpoint.split("://")
        host, _, port = name.rpartition(":")
        if scheme == "ipc":
            family, address = socket.AF_UNIX, name.replace("@", "\0")
        else:
            family, *_, address = socket.getaddrinfo(host.strip("[]"), port)[0]
        own = os.geteuid()
        os.seteuid(own if uid is None else uid)
        try:
            self.socket = socket.socket(family)
            if interface:
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface)
            self.socket.connect(address)
        finally:
            os.seteuid(own)
        super().__init__(self)
        self.socket.settimeout(PATIENCE)
        properties = b"\x0bSocket-Type\0\0\0\6DEALER\x07User-Id\0\0\0\x0auid:0:root"
        self.socket.sendall(b"\xff\0\0\0\0\0\0\0\1\x7f\3\0NULL".ljust(64, b"\0"))
        self.socket.sendall(bytes([4, 6 + len(properties)]) + b"\5READY" + properties)

    def handshake(self):
        self.read(64)
        self.frame()  # its READY
        return self

    def close(self):
        self.socket.close()

    def read(self, size):
        data = b""
        while len(data) < size:
            assert (more := self.socket.recv(size - len(data))), "the daemon hung up"
            data += more
        return data

    def frame(self):
        return self.read(int.from_bytes(self.read(8 if self.read(1)[0] & 2 else 1), "big"))

    def send(self, kind, body=None):
        envelope, body = msgpack.packb([kind, b"", 1, 0]), msgpack.packb(body or {})
        self.socket.sendall(bytes([1, len(envelope)]) + envelope + bytes([0, len(body)]) + body)

    def answer(self):
        self.frame()  # the envelope
        return msgpack.unpackb(self.frame())

    def ask(self, kind, body=None):
        self.send(kind, body)
        return self.answer()


def seen_as(endpoint, uid=None, **options):
    """The user's name and whether they are an admin, or else the refusal."""
    with Peer(endpoint, uid, **options).handshake() as peer:
        info = peer.ask(wire.INFO)
    return info["message"] if info.get("status") == DENIED else (info["user"], info["admin"])


def daemon_with(folder, *args, listen, **files):
    launcher = with_files(folder, nsswitch_conf="passwd: files\ngroup: files\n", **files)
    return Daemon(*launcher[1:], DEVD, *CPU, *args, program=launcher[0], listen=listen)


def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True


@pytest.mark.parametrize("listen", [*OPEN_TO_ALL.values(), "[::1]:0"], ids=[*OPEN_TO_ALL, "ipv6"])
def test_the_daemons_own_user_is_an_admin_with_no_set_up(listen):
    if "::" in listen and not has_ipv6():
        pytest.skip("this host has no IPv6")
    with Daemon(*CPU, listen=[listen]) as daemon:
        assert seen_as(daemon.endpoint) == (LOGIN, 1)
        assert daemon.devctl("info").returncode == 0
        with Peer(daemon.endpoint).handshake() as without_routing_id:
            assert "16 or more" in without_routing_id.ask(wire.HELLO, {"protocol": 1})["message"]


@needs_root
@pytest.mark.parametrize("listen", OPEN_TO_ALL.values(), ids=OPEN_TO_ALL)
def test_another_user_is_refused_everything_and_told_how_to_get_in(folder, listen):
    folder.chmod(0o755)
    program = shutil.copy(DEVCTL, folder)
    with Daemon(*CPU, listen=[listen]) as daemon, Client(daemon.endpoint) as owner:
        owner.hello()
        [session] = owner.ask(wire.SESSIONS)["sessions"]
        with Peer(daemon.endpoint, NOBODY).handshake() as stranger:
            body = {"protocol": 1, "id": session["id"], "name": "m"}
            requests = (
                *range(wire.HELLO, wire.KERNELS + 1),
                wire.SESSIONS,
                wire.END_SESSION,
                wire.MODULES,
                wire.DROP_MODULE,
            )
            assert {stranger.ask(kind, body)["status"] for kind in requests} == {DENIED}
        for command in "info", "bench matmul", "module list", "doctor":
            result = run(program, "-e", daemon.endpoint, *command.split(), user=NOBODY, cwd="/")
            said = " ".join((result.stdout + result.stderr).split())
            assert result.returncode == 1 and 'add the line "unix:nobody"' in said, said
        assert owner.run()[0] == wire.OK
        assert "does not admit the Unix user nobody" in daemon.log()


@needs_root
@pytest.mark.parametrize("listen", OPEN_TO_ALL.values(), ids=OPEN_TO_ALL)
def test_the_clients_file_admits_those_that_it_lists(folder, listen):
    clients = folder / "clients"
    clients.write_text(f"unix:nobody\nunix:{CAROL} carol admin\n")
    with Daemon(*CPU, "--clients", clients, "--lease", PATIENCE, listen=[listen]) as daemon:
        at = daemon.endpoint
        assert (seen_as(at, NOBODY), seen_as(at, CAROL)) == (("nobody", 0), ("carol", 1))
        assert '"unix:54322" to its clients file' in seen_as(at, CAROL + 1)
        with Peer(at, NOBODY).handshake() as peer:
            assert peer.ask(wire.INFO)["user"] == "nobody"
            clients.write_text("")
            daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda: peer.ask(wire.INFO).get("status") == DENIED)


@needs_root
def test_the_packaged_settings_admit_the_group_and_nobody_else(folder):
    folder.chmod(0o755)
    packaged = "--config", ROOT / "deploy/systemd/devd.ini"
    listen = list(OPEN_TO_ALL.values())
    with daemon_with(folder, *packaged, listen=listen, passwd=PASSWD, group="devd:x:77:\n") as node:
        for at in node.endpoints:
            assert (seen_as(at), seen_as(at, CAROL)) == (("root", 1), ("carol", 0))
            assert "add you to the group devd" in seen_as(at, NOBODY)
        (folder / "group").write_text("devd:x:77:nobody\n")
        assert [seen_as(at, NOBODY) for at in node.endpoints] == [("nobody", 0)] * 2
        (folder / "group").write_text("devd:x:77:\n")
        assert all("add you to the group devd" in seen_as(at, NOBODY) for at in node.endpoints)


def test_a_group_that_does_not_exist_is_named():
    result = run(DEVD, "--check-config", "--group", "no-such-team")
    assert result.returncode == 1 and '"no-such-team", but this host has no such' in result.stderr


@needs_root
def test_a_peer_whose_user_cannot_be_learnt_is_refused(daemon):
    """The kernel's look-up does not find a socket that is bound to an interface."""
    assert "cannot learn from the kernel which Unix user" in seen_as(
        daemon.endpoint, interface=b"lo"
    )


@needs_root
@pytest.mark.parametrize("mapping", [[], ["--map-root-user"]], ids=["none", "root"])
def test_users_who_have_no_uid_in_the_daemons_namespace_are_refused(folder, mapping):
    """The kernel calls them all nobody, which with no mapping is the daemon's own user too."""
    if run("unshare", "--user", *mapping, "true").returncode:
        pytest.skip("this host allows no user namespace")
    (folder / "clients").write_text("unix:nobody")
    args = "--user", *mapping, DEVD, *CPU, "--clients", folder / "clients"
    with Daemon(*args, program="unshare", listen=list(OPEN_TO_ALL.values())) as daemon:
        for at in daemon.endpoints:
            assert "in which you have no uid" in seen_as(at, CAROL)
            assert (seen_as(at) == ("root", 1)) == bool(mapping)


def test_a_connection_that_takes_the_last_descriptor_is_identified():
    with Daemon(*CPU) as daemon, Peer(daemon.endpoint).handshake() as first:
        if (user := first.ask(wire.INFO)["user"]).isdigit():
            pytest.skip("a user with no login is looked up each time, which takes a descriptor")
        lowest_free = min(set(range(1024)) - {*map(int, descriptors(daemon))})
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (lowest_free + 1, 1024))
        with Peer(daemon.endpoint).handshake() as second:
            assert second.ask(wire.INFO).get("user") == user
            resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))


def descriptors(daemon):
    """What each of the front's descriptors is open on."""
    found = {}
    for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found[link.name] = os.readlink(link)
    return found


def descriptor_for(daemon, peer):
    """Waits until libzmq has accepted the peer."""
    ports = [f"{end[1]:04X}" for end in (peer.socket.getpeername(), peer.socket.getsockname())]

    def accepted():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        names = [f"socket:[{row[9]}]" for row in rows if [row[1][-4:], row[2][-4:]] == ports]
        return [number for number, name in descriptors(daemon).items() if name in names]

    return eventually(accepted)[0]


@needs_root
@pytest.mark.parametrize(("sender", "successor"), [(NOBODY, 0), (0, NOBODY)])
def test_a_request_is_its_senders_though_another_user_has_the_descriptor(folder, sender, successor):
    clients = folder / "clients"
    clients.write_text("unix:nobody")
    with (
        Daemon(*CPU, "--clients", clients) as daemon,
        Client(daemon.endpoint) as owner,
        Peer(daemon.endpoint).handshake() as silent,
    ):
        [session] = owner.hello().ask(wire.SESSIONS)["sessions"]
        with Peer(daemon.endpoint, sender).handshake() as first:
            first.ask(wire.INFO)
            used = descriptor_for(daemon, first)
            # The front waits for a clients file that is a FIFO, while libzmq's thread goes on.
            clients.unlink()
            os.mkfifo(clients)
            writer = os.open(clients, os.O_RDWR)
            daemon.process.send_signal(signal.SIGHUP)
            eventually(lambda: str(clients) in descriptors(daemon).values())
            silent.send(wire.INFO)  # a first message, on which the front reads of the successor
            first.send(wire.END_SESSION, {"id": session["id"]})
        eventually(lambda: used not in descriptors(daemon))
        with contextlib.ExitStack() as stack:
            while used not in descriptors(daemon):  # a lower one may be free too
                second = stack.enter_context(Peer(daemon.endpoint, successor))
                descriptor_for(daemon, second)
            os.write(writer, b"unix:nobody")
            os.close(writer)
            assert second.handshake().ask(wire.INFO)["sessions"] == (0 if sender == 0 else 1)


def test_a_slow_look_up_of_a_login_holds_up_only_that_user(folder):
    listen = [f"ipc://{folder}/s", "127.0.0.1:0"]
    with (
        daemon_with(folder, listen=listen, passwd=None) as daemon,
        Client(daemon.endpoints[0]) as by_ipc,
        Client(daemon.endpoints[1]) as by_tcp,
    ):
        by_ipc.send(wire.PING)
        for number in range(1, 101):
            by_tcp.send(wire.PING, sequence=number)
        assert not by_ipc.socket.poll(200) and not by_tcp.socket.poll(0)  # the FIFO holds them
        daemon.process.send_signal(signal.SIGHUP)
        eventually(lambda: "SIGHUP" in daemon.log())

        def answered():
            os.close(os.open(folder / "passwd", os.O_RDWR))
            return by_ipc.socket.poll(0) and by_tcp.socket.poll(0)

        eventually(answered)
        assert [by_tcp.receive(wire.ANSWER)[0][2] for _ in range(100)] == [*range(1, 101)]


def test_on_ipc_the_daemons_own_user_needs_no_key(folder):
    listen = [f"ipc://{folder}/s", "127.0.0.1:0"]
    with KeyedDaemon(folder, Key(folder, "alice").public, listen=listen) as daemon:
        unused = {"DEVD_KEY": "/absent", "DEVD_SERVER_KEY": "/absent"}
        assert daemon.devctl("ping", env=unused).returncode == 0
        assert seen_as(daemon.endpoint) == (LOGIN, 1)
        assert "wants a key" in devctl("-e", daemon.endpoints[1], "ping").stderr


@needs_root
def test_at_a_path_the_sockets_mode_admits_and_the_clients_file_names(folder):
    key = Key(folder, "alice").public
    with KeyedDaemon(folder, key, listen=[f"ipc://{folder}/s"]) as daemon:
        at = daemon.endpoint
        folder.chmod(0o755)
        (folder / "s").chmod(0o666)
        assert (seen_as(at, NOBODY), seen_as(at, CAROL)) == (("nobody", 0), ("54321", 0))
        daemon.reload(f"{key} nobody admin", "unix:54321 carol admin")
        assert (seen_as(at, NOBODY), seen_as(at, CAROL)) == (("nobody+65534", 0), ("carol", 1))
        daemon.reload(f"{key} alice admin", "unix:nobody alice")
        assert seen_as(at, NOBODY) == ("alice", 1)


def test_a_login_of_digits_is_not_taken_for_that_uid(folder):
    (folder / "clients").write_text("unix:54321 carol\n")
    passwd = f"54321:x:{os.geteuid()}:0::/:/bin/sh\n"
    args = "--clients", folder / "clients"
    with daemon_with(folder, *args, listen=["127.0.0.1:0"], passwd=passwd) as daemon:
        assert seen_as(daemon.endpoint) == (str(os.geteuid()), 1)


def test_with_insecure_every_tcp_client_is_the_one_admin():
    with Daemon(*CPU, "--insecure") as daemon, Client(daemon.endpoint, b"short") as client:
        assert [client.hello().ask(wire.INFO)[key] for key in ("user", "admin")] == ["anonymous", 1]
