"""--metrics and the log, as an operator's tools read them."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import pytest
from faults import faulty_env
from harness import BUILD, DEVD, LOGIN, PATIENCE, ROOT, Daemon, devctl, eventually, run
from wire import F32, FILL, OK, WRITE, Client, create

METRICS = ("--metrics", "127.0.0.1:0")
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="no Prometheus")


def address_of(daemon):
    return re.search(r"metrics are at http://([\d.:]+)/metrics", daemon.log())[1]


def get(address, path, method="GET"):
    request = urllib.request.Request(f"http://{address}{path}", method=method)
    try:
        with HTTP.open(request, timeout=PATIENCE) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def samples(daemon):
    lines = get(address_of(daemon), "/metrics")[1].splitlines()
    return {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if line[0] != "#"}


@pytest.fixture
def node():
    with Daemon("--device", "cpu:0", "--device", "cpu:1", "--threads", 1, *METRICS) as daemon:
        yield daemon


def test_the_figures_follow_the_work_and_outlive_a_worker(node):
    with Client(node.endpoint).hello() as client:
        work = create(1, F32, 1000), *[[FILL, 1, [], [1.0]]] * 3, [WRITE, 1, [], [0, 8]]
        assert client.run(*work, bulk=bytes(8))[0] == OK and len(client.read(1, 20)) == 20
        totals = {
            'devd_device_ops_total{device="cpu:0"}': 3,
            'devd_device_ops_total{device="cpu:1"}': 0,
            'devd_device_written_bytes_total{device="cpu:0"}': 8,
            'devd_device_read_bytes_total{device="cpu:0"}': 20,
        }
        gauges = {
            "devd_sessions": 1,
            'devd_device_memory_used_bytes{device="cpu:0"}': 4000,
            f'devd_user_memory_used_bytes{{user="{LOGIN}"}}': 4000,
        }
        found = samples(node)
        assert (totals | gauges).items() <= found.items()
        assert 0 < found['devd_device_busy_seconds_total{device="cpu:0"}'] < PATIENCE

    os.kill(node.info()["devices"][0]["worker_pid"], signal.SIGKILL)
    eventually(lambda: samples(node)['devd_device_restarts_total{device="cpu:0"}'] == 1)
    assert totals.items() <= samples(node).items()


def test_the_routes(node):
    address = address_of(node)
    assert get(address, "/healthz") == get(address, "/readyz") == (200, "ok\n")
    assert get(address, "/metrics", "HEAD") == (200, "")
    assert get(address, "/metrics", "POST")[0] == 405
    assert get(address, "/<b>")[0] == 404 and "<b>" not in get(address, "/<b>")[1]


def test_a_daemon_with_no_usable_device_is_healthy_and_not_ready(tmp_path):
    (off := tmp_path / "off").touch()
    faulty = {"program": BUILD / "tests" / "devd_faulty", "env": faulty_env("segv=start", off=off)}
    with Daemon("--device", "faulty:0", *METRICS, **faulty) as daemon:
        address = address_of(daemon)
        off.unlink()
        os.kill(daemon.info()["devices"][0]["worker_pid"], signal.SIGKILL)
        eventually(lambda: get(address, "/readyz") == (503, "every device is restarting\n"))
        assert get(address, "/healthz")[0] == 200
        assert samples(daemon)['devd_device_up{device="faulty:0"}'] == 0
        off.touch()
        eventually(lambda: get(address, "/readyz")[0] == 200)


def test_silent_and_senseless_connections_hold_nothing_up(node):
    host, port = address_of(node).split(":")
    with contextlib.ExitStack() as held:
        for junk in [b"", b"GET /", b"\0\xff" * 999, b"GET / HTTP/1.1\r\nA: " + b"a" * 50000] * 8:
            with contextlib.suppress(ConnectionError):
                held.enter_context(socket.create_connection((host, int(port)))).sendall(junk)
        assert node.devctl("ping").returncode == 0

    def answers():
        with contextlib.suppress(OSError):
            return get(address_of(node), "/healthz")[0] == 200

    eventually(answers)


def test_an_address_in_use_is_refused(node):
    result = run(
        DEVD, "--listen", "127.0.0.1:0", "--device", "cpu:0", "--metrics", address_of(node)
    )
    assert result.returncode == 1 and "cannot serve --metrics" in result.stderr


def test_the_manual_and_the_alerts_name_the_metrics_that_there_are(node):
    with Client(node.endpoint).hello():
        names = {name.partition("{")[0] for name in samples(node)}
    assert set(re.findall(r"\bdevd_\w+", (ROOT / "docs" / "monitoring.md").read_text())) == names
    for path in (ROOT / "deploy").glob("prometheus/*"):
        assert set(re.findall(r"\bdevd_\w+", path.read_text())) <= names


@needs_prometheus
def test_promtool_accepts_them_and_prometheus_scrapes_them(node, tmp_path):
    target = {"job_name": "devd", "static_configs": [{"targets": [address_of(node)]}]}
    settings = {"global": {"scrape_interval": "1s"}, "scrape_configs": [target]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def scraped():
        with contextlib.suppress(OSError, ValueError):
            answer = json.loads(get(address, "/api/v1/query?query=devd_user_memory_used_bytes")[1])
            return [(row["metric"]["user"], row["value"][1]) for row in answer["data"]["result"]]

    with Client(node.endpoint).hello() as client:
        assert client.run(create(1, F32, 25))[0] == OK
        checked = run("promtool", "check", "metrics", input=get(address_of(node), "/metrics")[1])
        assert checked.returncode == 0, checked.stderr
        with subprocess.Popen(
            [*command, f"--web.listen-address={address}"], cwd=tmp_path
        ) as server:
            try:
                assert eventually(scraped) == [(LOGIN, "100")]
            finally:
                server.kill()


def test_a_refused_key_is_counted_and_the_log_is_json(tmp_path):
    for name in ("node", "listed", "stranger"):
        assert devctl("keygen", tmp_path / name).returncode == 0
    keys = ("--key", tmp_path / "node", "--clients", tmp_path / "listed.pub")
    with Daemon("--device", "cpu:0", "--log-format", "json", *keys, *METRICS) as daemon:
        stranger = ("--key", tmp_path / "stranger", "--server-key", tmp_path / "node.pub")
        for _ in range(14):
            assert daemon.devctl(*stranger, "ping").returncode == 1
        assert samples(daemon)['devd_refused_total{reason="key"}'] >= 14
        lines = [json.loads(line) for line in daemon.log().splitlines()]
    assert all({"time", "level", "message", "pid"} <= line.keys() for line in lines)
    assert sum("peer" in line for line in lines) == 10
    assert sum("left out of the log" in line["message"] for line in lines) == 1


@pytest.mark.parametrize(("level", "wanted"), [("debug", {"debug", "info"}), ("warning", set())])
def test_the_level_chooses_the_lines(tmp_path, level, wanted):
    with Daemon("--device", "cpu:0", "--state-dir", tmp_path, "--log-level", level) as daemon:
        with Client(daemon.endpoint).hello() as client:
            assert client.run()[0] == OK
        assert {line.split()[1].rstrip(":") for line in daemon.log().splitlines()} == wanted


def test_the_debug_log_has_each_sessions_start_and_end_under_its_id():
    with Daemon("--device", "cpu:0", "--log-level", "debug", "--log-format", "json") as daemon:
        with Client(daemon.endpoint).hello() as client:
            assert client.run()[0] == OK
        lines = [json.loads(line) for line in daemon.log().splitlines()]
    own = [(line["message"].split()[0], line["session"]) for line in lines if "session" in line]
    assert own == [("opened", 1), ("closed", 1)]
