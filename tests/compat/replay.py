"""Plays steps of the wire protocol to a daemon, and gives what came back in a form that does not
depend on how it was batched.

A step names a `client`, and has either a `kind` of message with its `body`, or a batch of
`commands` with their `bulk`. Bytes are written "hex:00ff". "$ticket" stands for the latest export's
ticket, and "$session" for the id of the newest session."""

import contextlib
import io
import time

import msgpack
import wire
from harness import PATIENCE, Daemon

READ, EXPORTS, ATTACH = 8, (56, 57), 48
ACK, RESUME, BYE, SESSIONS, CANCEL = 11, 12, 13, 20, 40
LAST = 999  # the id of the wait that ends every batch


def text(data):
    return "hex:" + bytes(data).hex()


def data(text):
    return bytes.fromhex(text.removeprefix("hex:"))


def plain(value):
    """A manifest's text may be a str or a bin."""
    return value.decode("latin-1") if isinstance(value, bytes) else value


@contextlib.contextmanager
def node(folder):
    """The daemon that the steps are for. It sees none of the host's cards, and with --insecure its
    user's name is the same on every host."""
    devices = ("--device", "cpu:0", "--device", "cpu:1", "--threads", 1, "--insecure")
    with Daemon(*devices, "--state-dir", folder, env={"DEVD_DEV_DIR": str(folder)}) as daemon:
        yield daemon


class Player(contextlib.ExitStack):
    def __init__(self, endpoint):
        super().__init__()
        self.endpoint, self.clients, self.variables = endpoint, {}, {}

    def play(self, step):
        if step["client"] not in self.clients:
            self.clients[step["client"]] = self.enter_context(wire.Client(self.endpoint))
        client = self.clients[step["client"]]
        return self.batch(client, step) if "commands" in step else self.message(client, step)

    def fill(self, value):
        if isinstance(value, list):
            return [self.fill(each) for each in value]
        if isinstance(value, dict):
            return {key: self.fill(each) for key, each in value.items()}
        if isinstance(value, str) and value.startswith("hex:"):
            return data(value)
        return self.variables.get(value, value)

    def message(self, client, step):
        if step["kind"] in (ACK, RESUME, BYE, CANCEL):
            client.send(step["kind"], sequence=step.get("sequence", 0))
            return None
        envelope, body = client.request(step["kind"], self.fill(step.get("body")))
        if step["kind"] == wire.HELLO and envelope[0] == wire.ANSWER:
            client.token, client.sent, client.received = envelope[1], 0, 0
        if step["kind"] == SESSIONS and body["sessions"]:
            self.variables["$session"] = body["sessions"][-1]["id"]
        return {"kind": envelope[0], "body": body or {}}

    def batch(self, client, step):
        """One reply for each id, with all the bytes that came for it. An ERROR has the id 0."""
        commands = self.fill(step["commands"])
        codes = {each[3][0]: each[0] for each in commands if each[0] in (READ, ATTACH, *EXPORTS)}
        client.batch(wire.pack(*commands), data(step.get("bulk", "")))
        replies, deadline = {}, time.monotonic() + PATIENCE
        while LAST not in replies:
            envelope, body, bulk = client.receive(wire.DATA, wire.ERROR, ACK)
            assert time.monotonic() < deadline, f"{step} got only {replies}"
            if envelope[0] == ACK:
                continue
            if envelope[0] == wire.ERROR:
                return [{"id": 0, "status": msgpack.unpackb(body)["status"]}]
            client.received = envelope[2]
            gather(replies, body, bulk, {id for id, code in codes.items() if code == READ})
            assert 0 not in replies, f"the daemon cannot decode {step}"
        for id, reply in replies.items():
            if codes.get(id) in EXPORTS and reply["status"] == 0:
                self.variables["$ticket"] = data(reply.pop("bytes"))
            if codes.get(id) == ATTACH and reply["status"] == 0:
                reply["records"] = records(data(reply.pop("bytes")))
        return list(replies.values())


def gather(replies, body, bulk, reads):
    for id, status, value, _, *more in msgpack.Unpacker(io.BytesIO(body)):
        reply = replies.setdefault(id, {"id": id})
        reply["status"] = status
        if status == 0 and (id in reads or any(more[:1])):
            reply["bytes"] = reply.get("bytes", "hex:") + bulk[:value].hex()
            bulk = bulk[value:]
        else:
            reply["value"] = value


def records(document):
    """Each as an object, by the place of its elements, so that it may gain more."""
    unpacker = msgpack.Unpacker(io.BytesIO(document), raw=True)
    return [
        {"number": number} | {str(at): plain(each) for at, each in enumerate(record)}
        for number, record in enumerate(unpacker)
    ]
