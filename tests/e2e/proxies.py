"""TCP proxies on loopback that mistreat what passes between a client and the daemon."""

import contextlib
import itertools
import random
import select
import socket
import threading


class Proxy:
    """Passes everything on, unless a subclass's `meddle` says otherwise."""

    def __init__(self, endpoint):
        host, port = endpoint.removeprefix("tcp://").split(":")
        self.upstream = (host, int(port))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        self.cuts = 0
        threading.Thread(target=self.accept, daemon=True).start()

    def meddle(self, number):
        """For each connection, from 0: a function of (data, from_daemon), which may change the
        bytearray in place, and returns true to cut the connection after what is left of it."""
        return lambda data, from_daemon: False

    def accept(self):
        with contextlib.suppress(OSError):
            for number in itertools.count():
                args = (self.listener.accept()[0], self.meddle(number))
                threading.Thread(target=self.carry, args=args, daemon=True).start()

    def carry(self, client, meddle):
        with contextlib.suppress(OSError), client, socket.create_connection(self.upstream) as far:
            for end in (client, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, far], [], [])[0][0]
                if not (data := bytearray(source.recv(1 << 16))):
                    return
                cut = meddle(data, source is far)
                self.cuts += bool(cut)
                (client if source is far else far).sendall(data)
                if cut:
                    return

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class CuttingProxy(Proxy):
    """Ends each connection after a random number of bytes, and loses those in between."""

    def __init__(self, endpoint, least, most):
        self.range, self.rng = (least, most), random.Random(7)
        super().__init__(endpoint)

    def meddle(self, _):
        budget = self.rng.randint(*self.range)

        def spend(data, _):
            nonlocal budget
            del data[budget:]
            budget -= len(data)
            return budget == 0

        return spend


class CorruptingProxy(Proxy):
    """Damages a few bytes from the daemon: by default far enough into a connection to be inside
    the first large download, whatever comes before it."""

    def __init__(self, endpoint, damaged=range(30000, 30004)):
        self.damaged, self.from_clients = damaged, bytearray()
        super().__init__(endpoint)

    def meddle(self, _):
        passed = 0

        def damage(data, from_daemon):
            nonlocal passed
            if not from_daemon:
                self.from_clients += data
                return
            for at in self.damaged:
                if 0 <= at - passed < len(data):
                    data[at - passed] ^= 0x40
            passed += len(data)

        return damage
