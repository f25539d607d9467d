"""A TCP proxy on loopback that damages a few bytes on their way from the daemon to the client."""

import select
import socket
import threading

# Far enough into a connection to be inside the first large download, whatever comes before it.
DAMAGED = range(30000, 30004)


class CorruptingProxy:
    def __init__(self, endpoint, damaged=DAMAGED):
        self.damaged, self.from_clients = damaged, bytearray()
        host, port = endpoint.removeprefix("tcp://").split(":")
        self.upstream = (host, int(port))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            try:
                client, _ = self.listener.accept()
            except OSError:
                return
            threading.Thread(target=self.relay, args=(client,), daemon=True).start()

    def relay(self, client):
        with client, socket.create_connection(self.upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            passed = 0
            while True:
                source = select.select([client, server], [], [])[0][0]
                try:
                    data = bytearray(source.recv(1 << 16))
                    if not data:
                        return
                    if source is server:
                        for at in self.damaged:
                            if 0 <= at - passed < len(data):
                                data[at - passed] ^= 0x40
                        passed += len(data)
                    else:
                        self.from_clients += data
                    (client if source is server else server).sendall(data)
                except ConnectionError:
                    return

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
