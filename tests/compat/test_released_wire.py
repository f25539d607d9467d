"""Today's daemon answers each release's recorded exchanges as that release did."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import replay
import wire_script
from baselines import each_release, read_rows, write_rows
from consumer import must
from harness import BUILD, ROOT
from outline import breaks, outline

# In an answer, only these keys' values are the same on every node.
EXACT = {"status", "protocol", "durability", "tensors", "bytes", "more", "owner", "user", "admin"}
FROM_THE_DAEMON = {"answer", "error"}
# The lines of a release's record that it refused, and that now work.
NOW_ACCEPTED = {("0.1.0", 37)}  # a cast to int32


def tables():
    """The numbers of the messages that a client sends, and of the commands and ops."""
    kinds = re.findall(r"DEV_MSG_(\w+) = (\d+)", (ROOT / "proto/transport/message.h").read_text())
    codes = (line.split() for line in must(BUILD / "tests" / "list_codes").splitlines())
    return {
        "kinds": {name.lower(): int(n) for name, n in kinds if name.lower() not in FROM_THE_DAEMON},
        "codes": {name: int(n) for n, name in codes},
    }


def unplayed(tables, steps):
    kinds = {step.get("kind", replay.wire.DATA) for step in steps}
    codes = {command[0] for step in steps for command in step.get("commands", ())}
    assert tables["kinds"] and tables["codes"]
    return [name for name, kind in tables["kinds"].items() if kind not in kinds] + [
        name for name, code in tables["codes"].items() if code not in codes
    ]


def offers(answer):
    """What a HELLO's answer may add to, and never take from."""
    able = answer["capabilities"]
    pairs = [f"matmul {a} x {b}" for a, row in enumerate(able["matmul"]) for b in row]
    return [f"op {code}" for code in able["ops"]] + pairs


def promise(step, got):
    """What every later daemon owes to that step."""
    if "commands" in step:
        return [each | {"value": "<int>"} for each in got] if step.get("timed") else got
    if got is None:
        return None
    body = outline(got["body"], EXACT)
    for backend in body.get("backends", ()):
        backend["warnings"] = []  # these depend on the host
    if "capabilities" in body:
        body["offers"] = offers(got["body"])
        body["least"] = {key: got["body"][key] for key in ("max_body", "max_bulk", "window")}
    return {"kind": got["kind"], "body": body}


def record(folder):
    steps, numbers = list(wire_script.steps()), tables()
    missing = unplayed(numbers, steps)
    assert not missing, f"wire_script.py needs a step for each of {missing}"
    with (
        tempfile.TemporaryDirectory() as state,
        replay.node(Path(state)) as daemon,
        replay.Player(daemon.endpoint) as player,
    ):
        rows = [step | {"expect": promise(step, player.play(step))} for step in steps]
    write_rows(folder / "wire.jsonl", rows)
    write_rows(folder / "wire_tables.json", [numbers])


def floats(reply):
    return np.frombuffer(replay.data(reply["bytes"]), "<f4")


def step_breaks(step, got):
    promised = step["expect"]
    if "commands" in step:
        if [each["id"] for each in got] != [each["id"] for each in promised]:
            return [f"the replies are {got}"]
        if step.get("rough") and "bytes" in got[0]:
            np.testing.assert_allclose(floats(got[0]), floats(promised[0]), 1e-5, 1e-6)
            got[0]["bytes"] = promised[0]["bytes"]
    elif got and "capabilities" in (body := got["body"]):
        body["offers"] = offers(body)
        body["least"] = {key: min(n, body[key]) for key, n in promised["body"]["least"].items()}
    return breaks(promised, got)


@each_release
def test_the_daemon_answers_as_it_did(release, tmp_path):
    with replay.node(tmp_path) as daemon, replay.Player(daemon.endpoint) as player:
        for line, step in enumerate(read_rows(release / "wire.jsonl"), 1):
            got = player.play(step)
            if (release.name, line) in NOW_ACCEPTED:
                assert {reply["status"] for reply in got} == {0}, got
            else:
                assert step_breaks(step, got) == [], f"line {line}: {json.dumps(step)}"


@each_release
def test_every_message_and_command_of_the_release_is_played(release):
    [released] = read_rows(release / "wire_tables.json")
    assert unplayed(released, read_rows(release / "wire.jsonl")) == []
    for name, table in tables().items():
        assert set(released[name].values()) <= set(table.values())
