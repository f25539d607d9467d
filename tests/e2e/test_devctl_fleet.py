"""devctl on several nodes and devices. No test here depends on a speed."""

import json
import socket

import pytest
from faults import faulty_daemon
from harness import Daemon, devctl, json_lines

MATMUL = ("bench", "matmul", "--m", 96, "--n", 96, "--k", 96, "--iters", 3)


@pytest.fixture(scope="module")
def nodes():
    """One with two devices, and one with a single slow one."""
    two = ("--device", "cpu:0", "--device", "cpu:1", "--threads", 1)
    with Daemon(*two) as first, Daemon(*two[2:], env={"DEVD_CPU_ISA": "portable"}) as second:
        yield first.endpoint, second.endpoint


@pytest.fixture
def dead():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{holder.getsockname()[1]}"


def each(*endpoints):
    return [word for endpoint in endpoints for word in ("-e", endpoint)]


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_info_has_an_object_for_each_node_and_a_row_for_each_device(nodes):
    found = json_lines(devctl(*each(*nodes), "info", "--json"))
    assert [(node["endpoint"], len(node["devices"])) for node in found] == [
        (nodes[0], 2),
        (nodes[1], 1),
    ]
    heading, *rows = devctl(*each(*nodes), "info", "-d", "all").stdout.splitlines()
    assert heading.split()[:3] == ["node", "device", "state"]
    assert [row.split()[:3] for row in rows] == [
        [nodes[0], "cpu:0", "ready"],
        [nodes[0], "cpu:1", "ready"],
        [nodes[1], "cpu:1", "ready"],
    ]


def test_a_benchmark_runs_on_every_device_and_ranks_them(nodes):
    found = json_lines(devctl(*each(*nodes), "-d", "all", *MATMUL, "--json"))
    assert [(row["endpoint"], row["device"]) for row in found] == [
        (nodes[0], "cpu:0"),
        (nodes[0], "cpu:1"),
        (nodes[1], "cpu:1"),
    ]
    best = max(row["gflops"] for row in found)
    for row in found:
        share = row["gflops"] / best
        assert row["verified"] and row["percent_of_best"] == pytest.approx(100 * share, abs=0.51)
        assert row["slow"] == (share < 0.8) == ("SLOW" in row.get("note", ""))


def test_without_all_each_node_gives_one_device(nodes):
    found = json_lines(devctl(*each(*nodes), *MATMUL, "--json", "--parallel", 2))
    assert [row["device"] for row in found] == ["cpu:0", "cpu:1"]


def test_all_the_devices_of_a_private_daemon():
    result = devctl("--local", "-d", "all", *MATMUL)
    assert result.returncode == 0 and result.stdout.splitlines()[1].split()[:2] == ["cpu:0", "96"]


@pytest.mark.parametrize("command", [("info",), ("ping",), MATMUL])
def test_a_dead_node_is_a_failed_row_after_the_others(nodes, dead, command):
    result = devctl(*each(dead, *nodes), *command, "--json")
    *sound, failed = objects(result)
    assert result.returncode == 1 and "1 of 3 failed" in result.stderr
    assert [row["endpoint"] for row in sound] == list(nodes)
    assert (failed["endpoint"], failed["status"]) == (dead, "unreachable")
    last = devctl(*each(dead, *nodes), *command).stdout.splitlines()[-1]
    assert last.startswith(dead) and "FAILED: nothing is listening" in last


@pytest.mark.parametrize(("fault", "cause"), [("wrong", "wrong result"), ("segv", "device lost")])
def test_a_bad_device_fails_alone(fault, cause):
    with faulty_daemon(f"{fault}=matmul *") as daemon:
        result = daemon.devctl("-d", "all", *MATMUL, "--json")
    *sound, failed = objects(result)
    assert result.returncode == 1 and failed["device"] == "faulty:0" and cause in failed["error"]
    assert [row["device"] for row in sound if row["verified"]] == ["cpu:0"]


@pytest.mark.parametrize(
    "form",
    [
        "{0}\n{1}\n",
        "\ufeff# rack 3\r\n\r\n  {0}\t# the good one\r\n{1}",
        "{0}\r{1}\r",
        "\u00a0{0} # pasted\n{1}\u00a0",
        "{0} " + "#" * 40 + "\n\ufeff{1}\n",
    ],
)
def test_a_hosts_file_as_people_save_it(nodes, tmp_path, form):
    hosts = tmp_path / "hosts"
    hosts.write_bytes(form.format(nodes[0].removeprefix("tcp://"), nodes[1]).encode())
    found = json_lines(devctl("--hosts", hosts, "ping", "--json"))
    assert [row["endpoint"] for row in found] == list(nodes)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# none\n", "lists no node"),
        (b"node1\nhttp://node2\n", "hosts:2: "),
        (b"node1\n\ntcp://node1:7717\n", "hosts:3: tcp://node1:7717 is listed twice"),
        (b"node1 absent.pub\n", "neither a key of 40 characters nor a file"),
        (b"node1 hosts node2\n", '"node2" is one word too many'),
        ("node1\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_hosts_file_is_refused_before_any_node_is_asked(tmp_path, content, cause):
    (tmp_path / "hosts").write_bytes(content)
    result = devctl("--hosts", tmp_path / "hosts", "info")
    assert result.returncode == 2 and cause in result.stderr and not result.stdout


def test_each_node_of_a_hosts_file_has_its_own_key(tmp_path):
    for name in ("me", "a", "b"):
        assert devctl("keygen", tmp_path / name).returncode == 0
    clients = ("--device", "cpu:0", "--clients", tmp_path / "me.pub", "--key")
    with Daemon(*clients, tmp_path / "a") as a, Daemon(*clients, tmp_path / "b") as b:
        hosts = tmp_path / "hosts"
        hosts.write_text(f"{a.endpoint} a.pub\n{b.endpoint} {(tmp_path / 'b.pub').read_text()}")
        assert (
            len(json_lines(devctl("--hosts", hosts, "--key", tmp_path / "me", *MATMUL, "--json")))
            == 2
        )


@pytest.mark.parametrize(
    ("words", "cause"),
    [(("doctor",), "works on one node"), (("bench", "matmul", "--m", 1), "give all of --m")],
)
def test_a_mistake_in_the_command_is_bad_usage_once(nodes, words, cause):
    result = devctl(*each(*nodes), *words)
    assert result.returncode == 2 and result.stderr.count(cause) == 1 and not result.stdout


def test_an_empty_table_is_said_in_words(nodes):
    assert devctl(*each(*nodes), "module", "list").stdout == "there is nothing to list\n"
    assert devctl(*each(*nodes), "module", "list", "--json").stdout == ""
