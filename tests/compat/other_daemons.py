"""Proxies that make today's daemon look like one of another version."""

import contextlib
import io
import threading

import msgpack
import wire
import zmq
from baselines import read_rows

SOMETHING = ["of a later version", {"nested": 1.5}]


class Translator(contextlib.AbstractContextManager):
    """Passes each message through a subclass's to_daemon() and to_client(), as an envelope and a
    list of the objects in its body. They may change both in place."""

    def __init__(self, upstream, listen="tcp://127.0.0.1:0"):
        self.context, self.upstream, self.stopping = zmq.Context(), upstream, False
        self.router = self.context.socket(zmq.ROUTER)
        self.router.bind(listen)
        self.endpoint = self.router.last_endpoint.decode()
        self.thread = threading.Thread(target=self.serve)
        self.thread.start()

    def to_daemon(self, envelope, objects):
        pass

    def to_client(self, envelope, objects):
        pass

    def serve(self):
        dealers = {}
        while not self.stopping:
            for socket in zmq.select([self.router, *dealers.values()], [], [], 0.05)[0]:
                frames = socket.recv_multipart()
                if socket is not self.router:
                    self.router.send_multipart([socket.routing_id, *edit(frames, self.to_client)])
                    continue
                if (address := frames.pop(0)) not in dealers:
                    dealers[address] = self.context.socket(zmq.DEALER)
                    dealers[address].routing_id = address
                    dealers[address].connect(self.upstream)
                dealers[address].send_multipart(edit(frames, self.to_daemon))

    def __exit__(self, *_):
        self.stopping = True
        self.thread.join()
        self.context.destroy(linger=0)


def edit(frames, change):
    first, body, bulk = (frames + [b"", b""])[:3]
    envelope, objects = msgpack.unpackb(first), list(msgpack.Unpacker(io.BytesIO(body)))
    change(envelope, objects)
    return [msgpack.packb(envelope), wire.pack(*objects), bulk]


def maps(value):
    """Every map within a value, the innermost first."""
    if isinstance(value, dict | list):
        for each in list(value.values() if isinstance(value, dict) else value):
            yield from maps(each)
    if isinstance(value, dict):
        yield value


class Later(Translator):
    """Adds to all that the daemon sends, in each way that the protocol may grow."""

    def to_client(self, envelope, objects):
        envelope.append(SOMETHING)
        for each in maps(objects):
            if "matmul" in each:
                each["ops"].append(30000)
                each["matmul"] = [[*row, 200] for row in each["matmul"]] + [[1, 200]]
            each["later"] = SOMETHING
        if envelope[0] == wire.DATA:
            for reply in objects:
                reply += [0] * (5 - len(reply)) + [SOMETHING]
        elif envelope[0] == wire.ANSWER and not objects:
            objects.append({"later": SOMETHING})


class Released(Translator):
    """Keeps from the client the keys that a release never sent, and lists in `refused` whatever
    that release would not have understood."""

    def __init__(self, upstream, release):
        steps = read_rows(release / "wire.jsonl")
        [self.tables] = read_rows(release / "wire_tables.json")
        answers = list(maps([step["expect"] for step in steps if "kind" in step]))
        self.keys = {key for each in answers for key in each}
        self.protocol = max(each.get("protocol", 0) for each in answers)
        self.commands = [command for step in steps for command in step.get("commands", ())]
        self.refused = []
        super().__init__(upstream)

    def knows(self, command):
        """Whether it has no more inputs and no more parameters than the release's had."""
        alike = [[*each, []] for each in self.commands if each[0] == command[0]]
        return alike and all(
            not any(given[max(len(each[at]) for each in alike) :])
            for at, given in enumerate(command[2:4], 2)
        )

    def to_daemon(self, envelope, objects):
        if envelope[0] not in self.tables["kinds"].values():
            self.refused.append(envelope)
        elif envelope[0] == wire.DATA:
            self.refused += [command for command in objects if not self.knows(command)]
        elif envelope[0] == wire.HELLO:
            [hello] = objects
            if hello.get("oldest", hello["protocol"]) > self.protocol:
                self.refused.append(hello)
            hello["protocol"] = self.protocol

    def to_client(self, envelope, objects):
        for each in maps(objects):
            for key in each.keys() - self.keys:
                del each[key]
