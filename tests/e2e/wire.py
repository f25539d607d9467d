"""A client that speaks the protocol by hand, as docs/protocol.md describes it."""

import os
import struct

import msgpack
import zmq
from harness import PATIENCE

HELLO, PING, INFO, DIAGNOSE, KERNELS = range(1, 6)
ANSWER, ERROR, DATA, ACK, RESUME, BYE = range(8, 14)
SESSIONS, END_SESSION, MODULES, DROP_MODULE = 20, 21, 30, 31
CREATE, FREE, VIEW_ROWS, WRITE, READ, WAIT, CLOCK = 1, 2, 3, 7, 8, 9, 10
COPY, FILL, MATMUL = 16, 17, 19
GRAPH_BEGIN, GRAPH_END, GRAPH_RUN, GRAPH_FREE, GRAPH_DROP = range(32, 37)
F32, F16, UINT8, BOOL = 1, 2, 5, 12
OK, INVALID, SHAPE, TYPE, RANGE, HANDLE, NO_MEMORY, LIMIT, UNSUPPORTED = range(9)
PROTOCOL, VERSION, SESSION_LOST = 11, 12, 15


def create(handle, dtype, *shape):
    return [CREATE, handle, [], [dtype, len(shape), *shape]]


def handles(*numbers):
    """A command's data that lists those tensors."""
    return struct.pack(f"<{len(numbers)}I", *numbers)


def pack(*commands):
    return b"".join(msgpack.packb(command) for command in commands)


class Client:
    def __init__(self, endpoint):
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.routing_id = b"t" + os.urandom(16)
        self.socket.rcvtimeo = PATIENCE * 1000
        self.socket.linger = 0
        self.socket.connect(endpoint)
        self.token, self.sent, self.received = b"", 0, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.send(BYE)
        self.request(PING)
        self.socket.close()

    def send(self, kind, *frames, sequence=0):
        envelope = msgpack.packb([kind, self.token, sequence, self.received])
        self.socket.send_multipart([envelope, *frames])

    def receive(self, *kinds):
        """The next message of one of those kinds: its envelope, its body and its bulk bytes."""
        while True:
            first, body, bulk = (self.socket.recv_multipart() + [b"", b""])[:3]
            envelope = msgpack.unpackb(first)
            if envelope[0] in kinds:
                return envelope, body, bulk

    def request(self, kind, body=None):
        self.send(kind, *([] if body is None else [msgpack.packb(body)]), sequence=77)
        while (answer := self.receive(ANSWER, ERROR))[0][2] != 77:
            pass
        return answer[0], msgpack.unpackb(answer[1]) if answer[1] else None

    def hello(self):
        envelope, self.welcome = self.request(HELLO, {"protocol": 1})
        self.token = envelope[1]
        return self

    def error(self):
        body = msgpack.unpackb(self.receive(ERROR)[1])
        return body["status"], body["message"]

    def batch(self, body, bulk=b""):
        self.sent += 1
        self.send(DATA, body, bulk, sequence=self.sent)

    def replies(self):
        """The replies and the bulk bytes of the next DATA message."""
        envelope, body, bulk = self.receive(DATA, ERROR)
        assert envelope[0] == DATA and envelope[2] == self.received + 1, (envelope, body)
        self.received += 1
        unpacker = msgpack.Unpacker()
        unpacker.feed(body)
        return list(unpacker), bulk

    def run(self, *commands, bulk=b""):
        """Runs commands that have no reply, and returns the status and the text of a wait."""
        self.batch(pack(*commands, [WAIT, 0, [], [1]]), bulk)
        [(_, status, _, text)], _ = self.replies()
        return status, text

    def ask(self, *commands, bulk=b""):
        """Runs commands, of which only the last is answered: its status, text and document."""
        self.batch(pack(*commands), bulk)
        document = b""
        while True:
            replies, bulk = self.replies()
            for _, status, value, text, *more in replies:
                if not any(more):
                    return status, text, document
                document, bulk = document + bulk[:value], bulk[value:]

    def read(self, handle, size):
        """The bytes of a short read, or else its status and its message."""
        self.batch(pack([READ, 0, [handle], [2, 0, size]]))
        [(_, status, _, text)], bulk = self.replies()
        return bulk if status == OK else (status, text)
