"""docs/libraries.md and the chat example, with real models: `tests/python/run libraries`."""

import signal
import socket
import subprocess
import sys
import time

import openai
import pytest
from harness import ROOT, Daemon, run
from manual import Page

import devclient

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon("--device", "cpu:0", "--state-dir", tmp_path_factory.mktemp("state")) as started:
        yield started


def blocks_for(test, daemon):
    blocks = Page(ROOT / "docs" / "libraries.md").blocks
    return [each.text.replace("node7", daemon.endpoint) for each in blocks if each.mark[1] == test]


def python(*arguments, **options):
    result = run(sys.executable, *arguments, timeout=600, **options)
    assert result.returncode == 0 and "on the host" not in result.stderr, result.stderr
    return result.stdout


def test_the_manuals_examples_run(daemon):
    output = python("-c", "".join(blocks_for("the_manuals_examples_run", daemon)))
    assert "'role': 'assistant'" in output and "(2, 384)" in output and "tensor([[" in output


def test_the_manuals_server_answers(daemon, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    blocks = blocks_for("the_manuals_server_answers", daemon)
    server, client = (each.replace("8000", str(port)) for each in blocks)
    (tmp_path / "serve.py").write_text(server)
    with subprocess.Popen([sys.executable, tmp_path / "serve.py", SMOLLM2]) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None
                time.sleep(0.2)
            ops = devclient.Node(daemon.endpoint).info().devices[0].ops
            assert "Paris" in python("-c", client)
            chat = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused").chat
            asked = {"model": SMOLLM2, "messages": [{"role": "user", "content": QUESTION}]}
            whole = chat.completions.create(**asked, temperature=0).choices[0].message.content
            chunks = chat.completions.create(**asked, temperature=0, stream=True)
            parts = [each.choices[0].delta.content or "" for each in chunks]
            assert len(parts) > 5 and "".join(parts) == whole
            assert devclient.Node(daemon.endpoint).info().devices[0].ops > ops
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_chat_streams_and_outlives_an_interrupt(daemon):
    script = ROOT / "client/python/examples/chat.py"
    command = [sys.executable, script, "-e", daemon.endpoint, "--max-tokens", "4000"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as chat:
        print("Write a very long story about a river.", file=chat.stdin, flush=True)
        chat.stdout.readline(), chat.stdout.readline()
        begun = chat.stdout.read(40)
        chat.send_signal(signal.SIGINT)
        story, answer, _ = chat.communicate(QUESTION + "\n", timeout=120)[0].split("> ")
    assert chat.returncode == 0 and begun.startswith("> ") and len(story) < 400
    assert "Paris" in answer
