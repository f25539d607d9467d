"""What a worker does when a user's limits change, and when a client is cut off."""

import pytest
import wire
from harness import Daemon, eventually
from keys import Client, Key, KeyedDaemon

KEEP_KERNEL, DENIED = 12, 18


def make_tensor(client):
    return client.run(wire.create(9, wire.UINT8, 1000), [wire.FREE, 9])


def make_graph(client):
    verdict = client.ask_worker([wire.GRAPH_BEGIN, 0], [wire.GRAPH_END, 9, [], [1]])
    client.run([wire.GRAPH_FREE, 9])
    return verdict[:2]


class KeyedClient(Client):
    ask_worker = wire.Client.ask


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    alice = Key(folder, "alice")
    with (
        KeyedDaemon(folder, f"{alice.public} alice") as daemon,
        KeyedClient(daemon.endpoint, None, alice, daemon.key) as client,
    ):
        assert client.hello().run(wire.create(1, wire.UINT8, 1000))[0] == wire.OK
        assert client.ask_worker([wire.GRAPH_BEGIN, 0], [wire.GRAPH_END, 1, [], [1]])[0] == wire.OK
        yield client, lambda words: daemon.reload(f"{alice.public} alice {words}")


@pytest.mark.parametrize(
    ("limit", "make"),
    [
        ("session-memory=500", make_tensor),
        ("user-memory=500", make_tensor),
        ("session-handles=1", make_tensor),
        ("user-handles=1", make_tensor),
        ("user-host-memory=500", make_tensor),
        ("user-host-memory=500", make_graph),
        ("session-graphs=1", make_graph),
        ("user-graphs=1", make_graph),
    ],
)
def test_a_live_session_meets_a_new_limit_and_loses_nothing(node, limit, make):
    client, reload = node
    reload(limit)
    eventually(lambda: make(client)[0] == wire.LIMIT)
    assert f"--{limit.replace('=', ' is ')}" in make(client)[1]
    assert client.run([wire.GRAPH_RUN, 1])[0] == wire.OK and client.read(1, 4) == bytes(4)
    reload("")
    eventually(lambda: make(client)[0] == wire.OK)


def test_a_live_session_gains_and_loses_the_admins_role(node):
    client, reload = node
    for role in ("admin", "user"):
        reload(role)
        wanted = role == "user"
        eventually(
            lambda w=wanted: (client.ask_worker([KEEP_KERNEL, 0, [], [1]])[0] == DENIED) == w
        )


def test_a_cut_off_clients_work_waits_until_it_resumes():
    square = [wire.create(handle, wire.F32, 256, 256) for handle in (1, 2)]
    product = [wire.MATMUL, 2, [1, 1]]
    record = [[wire.GRAPH_BEGIN, 0], *[product] * 4000, [wire.GRAPH_END, 1, [], [1]]]
    with (
        Daemon("--device", "cpu:0", "--threads", 1, "--lease", 600) as daemon,
        wire.Client(daemon.endpoint) as live,
    ):
        flooder = wire.Client(daemon.endpoint).hello()
        routing_id = flooder.socket.routing_id
        assert flooder.ask(*square, *record)[0] == wire.OK
        flooder.batch(wire.pack(*[[wire.GRAPH_RUN, 1]] * 4000))

        def session():
            return live.request(wire.SESSIONS, {})[1]["sessions"][0]

        eventually(lambda: session()["ops"] > 0)
        flooder.socket.close()
        eventually(lambda: session()["state"] == "disconnected")
        assert live.hello().run(*square, product)[0] == wire.OK  # behind those in flight
        ops = session()["ops"]
        assert live.run(*[product] * 20)[0] == wire.OK and session()["ops"] == ops

        with Client(daemon.endpoint, routing_id) as resumed:
            resumed.token, resumed.received = flooder.token, flooder.received
            resumed.send(wire.RESUME)
            eventually(lambda: session()["ops"] > ops)
            resumed.send(wire.BYE)
            resumed.request(wire.PING)
