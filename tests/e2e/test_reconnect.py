"""The numbered streams, through a proxy that keeps cutting the connection."""

import time

from harness import BUILD, Daemon, devctl, json_lines, run
from proxies import CuttingProxy, Proxy


class StumblingProxy(Proxy):
    """Hangs up on the client's first handshake, then answers slowly."""

    def meddle(self, _):
        def stumble(data, from_daemon):
            if not from_daemon and self.cuts == 0:
                data.clear()
                return True
            if b"lease_ms" in data:
                time.sleep(0.3)

        return stumble


def test_a_hello_that_is_sent_twice_gives_the_session_that_lives():
    with Daemon("--device", "cpu:0") as daemon, StumblingProxy(daemon.endpoint) as proxy:
        result = run(BUILD / "examples" / "example_matmul", env={"DEVD_ENDPOINT": proxy.endpoint})
        assert (result.returncode, result.stderr, proxy.cuts) == (0, "", 1)


def test_transfers_survive_cuts_with_nothing_repeated_or_skipped():
    with (
        Daemon("--device", "cpu:0", "--lease", "60") as daemon,
        CuttingProxy(daemon.endpoint, 1 << 20, 24 << 20) as proxy,
    ):
        result = devctl("-e", proxy.endpoint, "--json", "bench", "copy", "--size", "24M")
        assert [line["verified"] for line in json_lines(result)] == [True]
        assert proxy.cuts >= 2
