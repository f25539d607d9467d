"""Modules between two users: who pays for one, who may change it, and what its hashes give away."""

import os

import pytest
from checkpoint_files import read, tensor, write
from harness import eventually, json_lines
from keys import Key, KeyedDaemon
from test_module_protocol import (
    ATTACH,
    DENIED,
    DESCRIBE,
    FREE,
    PUBLISH,
    TENSOR,
    ask,
    begin,
    entry,
    load,
    offer,
    stack,
    survey,
    weight,
)
from wire import LIMIT, OK, UINT8, create, pack

KIB = 1024


class Node(KeyedDaemon):
    def __init__(self, folder):
        self.keys = {name: Key(folder, name) for name in ("alice", "bob", "root")}
        limits = "user user-memory=100KiB user-host-memory=1MiB"
        rights = {"alice": limits, "bob": limits, "root": "admin"}
        lines = [f"{key.public} {name} {rights[name]}" for name, key in self.keys.items()]
        args = "--device", "cpu:1", "--state-dir", folder / "state"
        super().__init__(folder, *lines, args=args)

    def session(self, user):
        return self.client(self.keys[user]).hello()

    def module(self, user, *words):
        return self.devctl_as(self.keys[user], "module", "--json", *words)

    def memory_used(self):
        info = json_lines(self.devctl_as(self.keys["root"], "info", "--json"))[0]
        return info["devices"][0]["memory_used"]


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path) as started:
        yield started


def has_room(client, size):
    return client.run(create(9, UINT8, size), [2, 9])[0] == OK


def test_one_copy_is_charged_to_its_owner_until_its_last_user_lets_go(node):
    blob = os.urandom(60 * KIB)
    with node.session("alice") as alice, node.session("bob") as bob:
        load(alice, blob)
        assert ask(alice, PUBLISH, 1, b"m") == (OK, b"")
        assert alice.run([FREE, 1])[0] == OK
        assert ask(bob, ATTACH, 1, b"m")[0] == OK
        assert has_room(bob, 100 * KIB) and node.memory_used() == len(blob)
        assert has_room(alice, 40 * KIB) and not has_room(alice, 41 * KIB)
        assert ask(bob, PUBLISH, 1, b"mine")[0] == DENIED
        assert load(bob, bytes(len(blob)), target=2, base=1)[0] == DENIED

        assert json_lines(node.module("alice", "drop", "m"))[0]["users"] == ["bob"]
        assert weight(bob, len(blob)) == blob and not has_room(alice, 41 * KIB)
        assert bob.run([FREE, 1])[0] == OK
        eventually(lambda: has_room(alice, 100 * KIB))


def test_a_stack_never_costs_the_owner_more(node):
    blob = os.urandom(60 * KIB)
    with node.session("alice") as alice, node.session("bob") as bob:
        load(alice, blob)
        assert ask(alice, PUBLISH, 1, b"m")[0] == ask(bob, ATTACH, 1, b"m")[0] == OK
        assert bob.run(stack(2, 0, 0))[0] == LIMIT and node.memory_used() == len(blob)
        assert bob.run([TENSOR, 3, [1], [0]], stack(4, 0))[0] == OK
        assert bob.read(3, len(blob)) == bob.read(4, len(blob)) == weight(alice, len(blob)) == blob
        assert has_room(alice, 40 * KIB) and not has_room(bob, 41 * KIB)
        assert bob.run([2, 3])[0] == OK
        assert has_room(bob, 100 * KIB) and node.memory_used() == len(blob)


def test_the_store_tells_nothing_of_anothers_weights(node):
    blob = os.urandom(70 * KIB)
    with node.session("alice") as alice, node.session("bob") as bob:
        load(alice, blob, target=2)
        for client, has_it in (alice, True), (bob, False):
            begin(client, entry("w", 8))
            assert survey(client, len(blob)) == (OK, bytes([has_it]))
        begin(bob, entry("w", len(blob)))
        assert offer(bob, blob) == (OK, b"\1")


def describe_metadata(client, kib, target=1):
    begin(client, entry("w"), [3, "key", ""], target=target)
    for _ in range(kib // 8):
        client.batch(pack([DESCRIBE, target, [], [], pack([4, "x" * 8 * KIB])]))


def test_metadata_counts_as_its_users_host_memory(node):
    with node.session("alice") as alice, node.session("bob") as bob:
        describe_metadata(alice, 1104)
        status, message = offer(alice, b"")
        assert status == LIMIT and "--user-host-memory is 1" in message
        for client in alice, bob:
            describe_metadata(client, 904)
            assert offer(client, b"")[0] == OK


def test_devctl_refuses_anothers_name_on_any_device_before_it_sends(node, tmp_path):
    first = write(tmp_path / "first", {"w": tensor("F32", 8, 32)})
    second = write(tmp_path / "second", {"w": tensor("F32", 8, 32)})
    json_lines(node.module("alice", "load", "m", first))
    for words in ["load", "m", second], ["load", "m", second, "-dcpu:1"], ["move", "m", "cpu:1"]:
        result = node.module("bob", *words)
        assert result.returncode == 1 and "belongs to alice, and you are bob" in result.stderr
    result = node.module("bob", "drop", "m")
    assert result.returncode == 1 and "alice" in result.stderr
    assert json_lines(node.module("bob", "load", "own", second))[0]["bytes_sent"] == 1024
    json_lines(node.module("bob", "save", "m", tmp_path / "saved"))
    assert read(tmp_path / "saved")[0] == read(first)[0]

    for words in ["load", "m", second, "--keep"], ["move", "m", "cpu:1"]:
        [found] = json_lines(node.module("root", *words))
        assert (found["owner"], found["durability"]) == ("alice", "kept")
