"""The numbered streams, through a proxy that keeps cutting the connection."""

import contextlib
import random
import select
import socket
import threading

from harness import Daemon, devctl, json_lines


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


def test_transfers_survive_cuts_with_nothing_repeated_or_skipped():
    with Daemon("--device", "cpu:0", "--lease", "60") as daemon:
        proxy = CuttingProxy(daemon.endpoint, 1 << 20, 24 << 20)
        result = devctl("-e", proxy.endpoint, "--json", "bench", "copy", "--size", "24M")
        proxy.close()
        assert [line["verified"] for line in json_lines(result)] == [True]
        assert proxy.cuts >= 2
