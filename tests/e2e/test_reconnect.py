"""The numbered streams, through a proxy that keeps cutting the connection."""

import contextlib
import random
import select
import socket
import threading
import time

from harness import BUILD, Daemon, devctl, json_lines, run


class CuttingProxy:
    """Ends each connection after a random number of bytes, and loses those in between."""

    def __init__(self, endpoint, least, most):
        host, port = endpoint.removeprefix("tcp://").split(":")
        self.target, self.budget = (host, int(port)), (least, most)
        self.server = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"127.0.0.1:{self.server.getsockname()[1]}"
        self.cuts, self.rng = 0, random.Random(7)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, budget = self.server.accept()[0], self.rng.randint(*self.budget)
                threading.Thread(target=self.carry, args=(near, budget), daemon=True).start()

    def carry(self, near, budget):
        with contextlib.suppress(OSError), near, socket.create_connection(self.target) as far:
            while budget > 0:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(min(budget, 1 << 16))):
                    return
                (far if source is near else near).sendall(data)
                budget -= len(data)
            self.cuts += 1

    def close(self):
        self.server.shutdown(socket.SHUT_RDWR)
        self.server.close()


class StumblingProxy(CuttingProxy):
    """Hangs up on the client's knock and on its first handshake, then answers slowly."""

    def carry(self, near, _):
        self.cuts += 1
        with contextlib.suppress(OSError), near, socket.create_connection(self.target) as far:
            while self.cuts > 2:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if b"lease_ms" in data:
                    time.sleep(0.3)
                (far if source is near else near).sendall(data)


def test_a_hello_that_is_sent_twice_gives_the_session_that_lives():
    with Daemon("--device", "cpu:0") as daemon:
        proxy = StumblingProxy(daemon.endpoint, 0, 0)
        result = run(BUILD / "examples" / "example_matmul", env={"DEVD_ENDPOINT": proxy.endpoint})
        proxy.close()
        assert (result.returncode, result.stderr) == (0, "")
        assert proxy.cuts in (3, 4)  # the library may also knock to learn why the handshake failed


def test_transfers_survive_cuts_with_nothing_repeated_or_skipped():
    with Daemon("--device", "cpu:0", "--lease", "60") as daemon:
        proxy = CuttingProxy(daemon.endpoint, 1 << 20, 24 << 20)
        result = devctl("-e", proxy.endpoint, "--json", "bench", "copy", "--size", "24M")
        proxy.close()
        assert [line["verified"] for line in json_lines(result)] == [True]
        assert proxy.cuts >= 2
