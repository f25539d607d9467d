"""Key pairs, and a daemon that admits only those listed."""

import os
import signal

import wire
import zmq
from harness import PATIENCE, Daemon, devctl, eventually, json_lines


class Key:
    def __init__(self, folder, name):
        self.path, self.pub = folder / f"{name}.key", folder / f"{name}.key.pub"
        self.public = json_lines(devctl("keygen", self.path, "--json"))[0]["public_key"]
        self.secret = self.path.read_text().split()[-1]


class KeyedDaemon(Daemon):
    """`lines` are those of its clients file."""

    def __init__(self, folder, *lines, args=(), node=None, **options):
        self.key, self.clients = node or Key(folder, "node"), folder / "clients"
        self.clients.write_text("\n".join(lines))
        keys = ("--key", self.key.path, "--clients", self.clients)
        super().__init__("--device", "cpu:0", "--threads", 1, *keys, *args, **options)

    def devctl_as(self, key, *args):
        return self.devctl("--key", key.path, "--server-key", self.key.pub, *args)

    def client(self, key, routing_id=None):
        return Client(self.endpoint, routing_id, key, self.key)

    def reload(self, *lines):
        def reloads():
            return self.log().count(" again, and it lists") + self.log().count("kept the clients")

        before = reloads()
        self.clients.write_text("\n".join(lines))
        self.process.send_signal(signal.SIGHUP)
        eventually(lambda: reloads() > before)


class Client(wire.Client):
    """With keys or with a chosen routing id. It leaves without a word."""

    def __init__(self, endpoint, routing_id=None, key=None, server=None):
        self.token, self.sent, self.received = b"", 0, 0
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.routing_id = routing_id or b"t" + os.urandom(16)
        self.socket.rcvtimeo, self.socket.linger = PATIENCE * 1000, 0
        if key:
            self.socket.curve_serverkey = server.public.encode()
            self.socket.curve_publickey = key.public.encode()
            self.socket.curve_secretkey = key.secret.encode()
        self.socket.connect(endpoint)

    def __exit__(self, *_):
        self.socket.close()

    def ask(self, kind, body=None):
        return self.request(kind, body)[1]
