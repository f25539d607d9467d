"""Who gets in: keys, the clients file, and what each user may see and do."""

import contextlib
import os
import socket
import stat
import struct
import threading

import pytest
import wire
import zmq
from harness import DEVD, PATIENCE, Daemon, devctl, eventually, json_lines, run
from keys import Key, KeyedDaemon

DENIED, NOT_FOUND = 18, 19
CPU = ("--device", "cpu:0", "--threads", 1)


@pytest.fixture
def alice(tmp_path):
    return Key(tmp_path, "alice")


@pytest.fixture
def bob(tmp_path):
    return Key(tmp_path, "bob")


def failure(result, status=1):
    assert result.returncode == status, result.stderr
    return result.stderr


def test_keygen_keeps_the_secret_private_and_overwrites_nothing(tmp_path):
    made = devctl("keygen", cwd=tmp_path, umask=0)
    secret, public = tmp_path / "devd.key", tmp_path / "devd.key.pub"
    assert [stat.S_IMODE(each.stat().st_mode) for each in (secret, public)] == [0o600, 0o644]
    before = secret.read_text()
    assert public.read_text().strip() in made.stdout and before.split()[-1] not in made.stdout
    assert "never overwritten" in failure(devctl("keygen", secret))
    assert secret.read_text() == before
    secret.unlink()
    assert "devd.key.pub exists" in failure(devctl("keygen", secret)) and not secret.exists()


def test_a_public_keys_file_is_enough_for_a_secured_benchmark(tmp_path, alice):
    node = Key(tmp_path, "node")
    with Daemon(*CPU, "--key", node.path, "--clients", alice.pub) as daemon:
        shape = ("--m", 8, "--n", 8, "--k", 8, "--iters", 1)
        keys = {"DEVD_KEY": str(alice.path), "DEVD_SERVER_KEY": node.public}
        assert json_lines(daemon.devctl("bench", "matmul", *shape, "--json", env=keys))[0][
            "verified"
        ]


def test_each_way_of_being_kept_out_has_its_own_message(tmp_path, alice, bob, daemon):
    with KeyedDaemon(tmp_path, f"{alice.public} alice") as keyed, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        keys = ("--key", alice.path, "--server-key", keyed.key.pub)
        cases = {
            "nothing is listening": (
                f"127.0.0.1:{unused.getsockname()[1]}",
                *keys,
                "--timeout",
                0.2,
            ),
            "your key is not listed": (keyed.endpoint, "--key", bob.path, *keys[2:]),
            "the server's key differs": (keyed.endpoint, *keys[:3], bob.pub),
            "wants a key": (keyed.endpoint,),
            "has no keys": (daemon.endpoint, *keys),
        }
        for cause, args in cases.items():
            for said in (
                failure(devctl("-e", *args, "ping")),
                devctl("-e", *args, "doctor", "--json").stdout,
            ):
                assert [each for each in cases if each in said] == [cause], said
        admitted = keyed.devctl_as(alice, "doctor", "-d", "cpu")
        assert admitted.returncode == 0 and "as alice" in admitted.stdout
        assert f"is not in {keyed.clients}: {bob.public}" in keyed.log()


def test_a_daemon_that_resets_handshakes_is_not_said_to_have_another_key(alice, bob):
    def shed_connections(listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
                    peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    peer.sendall(b"\xff\0\0\0\0\0\0\0\1\x7f\3\1CURVE".ljust(64, b"\0"))
                    peer.recv(64 + 202, socket.MSG_WAITALL)  # a greeting and CURVE's HELLO

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=shed_connections, args=(listener,), daemon=True).start()
        at = f"127.0.0.1:{listener.getsockname()[1]}"
        said = failure(devctl("-e", at, "--key", alice.path, "--server-key", bob.pub, "ping"))
        listener.shutdown(socket.SHUT_RDWR)
    assert "probably has too many connections" in said and "key differs" not in said


def test_a_key_in_the_wrong_place_is_named_and_no_secret_is_repeated(tmp_path, alice, bob):
    loose = Key(tmp_path, "loose")
    loose.path.chmod(0o644)
    check = (DEVD, "--check-config")
    (tmp_path / "pasted.ini").write_text(f"key = {'0123456789' * 4}\nclients = {bob.pub}")
    for result, cause in [
        (devctl("ping", "--key", alice.pub, "--server-key", bob.pub), "holds a public key"),
        (devctl("ping", "--key", bob.path, "--server-key", alice.path), "holds a secret key"),
        (devctl("ping", f"--key={alice.secret}", "--server-key", bob.pub), "never the key itself"),
        (devctl("ping", "--key", loose.path, "--server-key", bob.pub), "chmod 600"),
        (devctl("ping", "--key", alice.path), "--server-key"),
        (devctl("ping", "--server-key", bob.pub), "no key of its own"),
        (run(*check, "--key", bob.path, "--clients", alice.path), "alice.key:2: this is a secret"),
        (run(*check, "--config", alice.path), 'alice.key:2: "secret-key" is not a setting'),
        (run(*check, "--config", tmp_path / "pasted.ini"), "never the key itself"),
        (devctl("ping", "--hosts", alice.path), "alice.key:2: this is a secret"),
        (devctl("ping", "--key", bob.path, "--server-key", "a" * 36 + ".pub"), "No such file"),
        (run(*check, "--key", alice.path), "--key needs --clients"),
        (run(*check, "--clients", alice.pub), "give --key"),
    ]:
        assert result.returncode != 0 and cause in result.stderr
        assert alice.secret[:8] not in result.stderr and alice.secret[-8:] not in result.stderr
    warned = run(*check, "--key", loose.path, "--clients", bob.pub, "--listen", "*")
    assert warned.returncode == 0 and "chmod 600" in warned.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{key}x bob", "has 41"),
        ("{key} admin", "must be the user's name"),
        ("{key} ../bob", "must be the user's name"),
        ("{key} bob boss", '"boss" is neither a role'),
        ("{key} bob user-memory=lots", "such as 4096"),
        ("{key} bob lease=1", '"lease" is no limit; they are session-memory,'),
        ("{key} alice user", "line 2 gives alice another role"),
        ("{first} carol", "line 2 lists the same key"),
    ],
)
def test_a_bad_line_of_the_clients_file_is_named(tmp_path, alice, bob, line, cause):
    clients = tmp_path / "clients"
    bad = line.format(key=bob.public, first=alice.public)
    clients.write_bytes(f"\ufeff# team\r\n{alice.public}\talice admin # boss\r\n\r\n{bad}".encode())
    said = failure(run(DEVD, "--check-config", "--key", bob.path, "--clients", clients))
    assert f"{clients}:4: " in said and cause in said


def test_two_keys_that_start_alike_do_not_become_one_user(tmp_path, alice):
    (tmp_path / "clients").write_text(f"{'0' * 40}\n{'0' * 39}1\n")
    check = run(DEVD, "--check-config", "--key", alice.path, "--clients", tmp_path / "clients")
    assert "clients:2: the key on line 1 starts alike" in failure(check)


def test_sighup_renews_limits_ends_removed_keys_and_survives_a_broken_file(tmp_path, alice, bob):
    with (
        KeyedDaemon(
            tmp_path, f"{alice.public} alice", args=("--session-memory", "1M", "--lease", PATIENCE)
        ) as daemon,
        daemon.client(alice) as hers,
    ):
        big = 2 << 20
        assert hers.hello().run(wire.create(1, wire.UINT8, big))[0] == wire.LIMIT
        daemon.reload(f"{alice.public} alice session-memory=none", f"{bob.public} bob")
        eventually(lambda: hers.run(wire.create(2, wire.UINT8, big), [wire.FREE, 2])[0] == 0)
        with daemon.client(bob) as his:
            his.hello()
            daemon.reload("nonsense")
            assert "clients:1: " in daemon.log() and his.run()[0] == wire.OK
            daemon.reload(f"{alice.public} alice")
            status, message = his.error()
            assert status == wire.SESSION_LOST and "your key is not listed" in message
            assert his.ask(wire.HELLO, {"protocol": 1})["status"] == DENIED
        assert hers.run()[0] == wire.OK and hers.ask(wire.INFO)["sessions"] == 1
        assert daemon.key.secret not in daemon.log()


def test_a_removed_keys_connection_is_closed_and_no_other(tmp_path, alice, bob):
    with (
        KeyedDaemon(tmp_path, alice.public, bob.public, args=("--lease", 0.1)) as daemon,
        daemon.client(alice) as hers,
        daemon.client(bob) as his,
        hers.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as her_events,
        his.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as his_events,
    ):
        assert hers.ask(wire.PING) is None and his.ask(wire.PING) is None
        daemon.reload(alice.public)
        his_ended = his_events.poll(PATIENCE * 1000)
        hers_ended = hers.ask(wire.PING) or her_events.poll(0)
        hers.socket.disable_monitor(), his.socket.disable_monitor()
        assert his_ended and not hers_ended


def test_a_user_keeps_to_a_limit_of_connections_and_an_admin_can_always_look(tmp_path, alice, bob):
    lines = f"{alice.public} alice admin", f"{bob.public} bob user-connections=1"
    with KeyedDaemon(tmp_path, *lines, args=("--max-connections", 2)) as daemon:
        with daemon.client(bob, b"b" * 16) as his, daemon.client(alice) as hers:
            his.hello()
            said = failure(daemon.devctl_as(bob, "ping"))
            assert "bob has 1 connections, and the limit is 1 (--user-connections)" in said
            assert hers.hello().run()[0] == wire.OK
            with daemon.client(alice) as looker:
                assert len(looker.ask(wire.SESSIONS)["sessions"]) == 2
                assert "--max-connections" in looker.ask(wire.HELLO, {"protocol": 1})["message"]
        eventually(lambda: daemon.devctl_as(bob, "ping").returncode == 0)


def test_users_see_and_end_their_own_sessions_and_admins_all(tmp_path, alice, bob):
    lines = f"{alice.public} alice admin", f"{bob.public} bob user-sessions=1"
    with (
        KeyedDaemon(tmp_path, *lines) as daemon,
        daemon.client(alice) as hers,
        daemon.client(bob) as his,
        daemon.client(bob) as his_other,
    ):
        hers.hello()
        his.hello().hello()  # which replaces the first, and so fits the limit
        refusal = his_other.ask(wire.HELLO, {"protocol": 1})
        assert refusal["status"] == wire.LIMIT
        assert "bob has 1 sessions, and the limit is 1" in refusal["message"]
        assert [his.ask(wire.INFO)[key] for key in ("user", "admin")] == ["bob", 0]
        ids = {each["user"]: each["id"] for each in hers.ask(wire.SESSIONS)["sessions"]}
        assert [each["id"] for each in his.ask(wire.SESSIONS)["sessions"]] == [ids["bob"]]
        assert his.ask(wire.END_SESSION, {"id": ids["alice"]})["status"] == DENIED
        assert hers.ask(wire.END_SESSION, {"id": ids["bob"]}) is None
        assert his.error() == (wire.SESSION_LOST, "session lost: alice ended it")
        assert hers.ask(wire.END_SESSION, {"id": ids["bob"]})["status"] == NOT_FOUND
        assert his_other.hello().run()[0] == wire.OK


def test_a_token_and_a_routing_id_are_no_use_to_another_user(tmp_path, alice, bob):
    routing_id = b"t" + os.urandom(16)
    with KeyedDaemon(tmp_path, f"{alice.public} alice", f"{bob.public} bob") as daemon:
        with daemon.client(alice, routing_id) as hers:
            assert hers.hello().run(wire.create(1, wire.F32, 1), [wire.FILL, 1, [], [7.0]])[0] == 0
        with daemon.client(bob, routing_id) as his:
            his.token, his.sent, his.received = hers.token, hers.sent, hers.received
            his.batch(wire.pack([wire.READ, 0, [1], [2, 0, 4]]))
            assert his.error()[0] == wire.SESSION_LOST
            his.send(wire.BYE)
            assert his.ask(wire.HELLO, {"protocol": 1})["status"] == DENIED
        with daemon.client(alice, routing_id) as again:
            again.token, again.sent, again.received = hers.token, hers.sent, hers.received
            assert again.read(1, 4) == struct.pack("<f", 7)
        with daemon.client(alice, b"guessable") as careless:
            assert "16 or more" in careless.ask(wire.HELLO, {"protocol": 1})["message"]
