"""devctl's command line and output, and the commands that only ask questions."""

import os
import re
import shlex
import socket
import subprocess

import pytest
from harness import DEVCTL, PATIENCE, Daemon, devctl, json_lines


def test_version():
    assert re.fullmatch(r"devctl \d+\.\d+\.\d+\n", devctl("--version").stdout)


def test_every_command_has_help_with_examples():
    overview = devctl("--help")
    listing = overview.stdout.split("Commands:\n")[1].split("\n\n")[0]
    commands = re.findall(r"^  (\w+(?: \w+)?)  ", listing, re.MULTILINE)
    assert {"info", "ping", "bench matmul", "bench copy", "bench latency", "recipe"} <= {*commands}
    for command in commands:
        page = devctl(*command.split(), "--help")
        assert (page.returncode, page.stderr) == (0, "")
        assert page.stdout.startswith(f"Usage: devctl {command} ")
        assert command in page.stdout.split("Examples:\n")[1]
        assert max(map(len, page.stdout.splitlines())) <= 80, page.stdout
        assert devctl("help", *command.split()).stdout == page.stdout


def test_help_for_a_family_lists_only_its_commands():
    listing = devctl("bench", "-h").stdout.split("Options")[0]
    assert "bench copy" in listing and "ping" not in listing


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no command was given"),
        ("inof", 'did you mean "info"?'),
        ("bnech matmul", 'did you mean "bench"?'),
        ("bench matmull", 'did you mean "bench matmul"?'),
        ("matmul", 'did you mean "bench matmul"?'),
        ("frobnicate", 'there is no command "frobnicate"\n'),
        ("bench", "needs one of op, matmul, "),
        ("info extra", 'takes only options, but was given "extra"'),
        ("info --jsno", 'did you mean "--json"?'),
        ("-json info", 'did you mean "--json"?'),
        ("-device cpu:0 info", 'did you mean "--device"?'),
        ("--endpiont x info", 'did you mean "--endpoint"?'),
        ("bench matmul --weight_dtype=f32", 'did you mean "--weight-dtype"?'),
        ("bench matmul -m 4", 'did you mean "--m"?'),
        ("info --time 5", 'there is no option --time; did you mean "--timeout"?'),
        ("info --js", "there is no option --js"),
        ("info -- --json", 'takes only options, but was given "--json"'),
        ("info --size 4", '--size is an option of "bench copy", not of "info"'),
        ("--nz ping", '--nz is an option of "recipe", not of "ping"'),
        ("info -e", "--endpoint needs a value"),
        ("info -e --json", "--endpoint needs a value"),
        ("info -e ''", "--endpoint is empty"),
        ("info --json=1", "--json takes no value"),
        ("-d a info -d b", '--device is given twice, as "a" and "b"'),
        ("--local -e a info", "takes no -e"),
        ("info --timeout 0", '--timeout is "0"'),
        ("bench copy --size 12Q", '--size is "12Q"'),
        ("bench matmul --dtype fp16", "must be f32, f16, bf16, int8, qint8, mxfp8, mxfp8_e5m2, "),
        ("module load m x --quantize int4", "qint4, qint8_g32 or fp8; or"),
        ("bench model x --activation-dtype qint4", "mxfp4, qint8_g32 or fp8; or"),
        ("bench matmul --weight-dtype qint4_g16", "fp8 or hif8; or qint{4,8}_{g32,g64,g128,row}"),
        ("bench matmul --weight-dtype qint4 --trans-b 0", "needs --trans-b 1"),
        ("bench matmul --m -1 --n 1 --k 1", '--m is "-1"'),
        ("bench matmul --m 1", "give all of --m, --n and --k"),
        ("bench matmul --iters 0", '--iters is "0"'),
        ("bench matmul --dtype f16 --weight-dtype bf16", "f16 × bf16 is not defined"),
        ("bench matmul --dtype mxfp4 --trans-b 0", "needs --trans-b 1"),
        ("bench matmul --groups 2 --batch 2", "goes with neither"),
        ("bench matmul --m 2000000000 --n 2000000000 --k 2000000000", "overflows"),
        ("'\x1b[2J'", 'there is no command "?[2J"'),
    ],
)
def test_bad_usage_exits_2(line, message):
    result = devctl(*shlex.split(line))
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "--help" in result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "-e {} --json --count 2 ping",
        "ping --count=2 --endpoint={} --json",
        "--count 2 --json ping -e{} -dcpu:0 --timeout=60",
        "--json -e {} --count 9 --count 2 -- ping",
    ],
)
def test_options_go_anywhere(daemon, line):
    (ping,) = json_lines(devctl(*line.format(daemon.endpoint).split()))
    assert (ping["endpoint"], ping["count"]) == (daemon.endpoint, 2)
    assert 0 < ping["ping_min_us"] <= ping["ping_us"] <= ping["ping_max_us"]


def test_the_environment_names_the_default_endpoint(daemon):
    result = devctl("ping", env={"DEVD_ENDPOINT": daemon.endpoint})
    assert result.stdout.startswith(f"{daemon.endpoint} answers in ")


def test_info():
    with Daemon("--device", "cpu:0", "--device", "cpu:1") as node:
        info = node.info()
        assert (info["endpoint"], info["sessions"]) == (node.endpoint, 0)
        assert devctl("--version").stdout.split()[1] == info["version"]
        assert [device["name"] for device in info["devices"]] == ["cpu:0", "cpu:1"]
        for device in info["devices"]:
            assert device["state"] == "ready"
            assert device["memory_used"] == 0 < device["memory_total"]
            assert os.path.exists(f"/proc/{device['worker_pid']}")

        title, headings, row = node.devctl("info", "-d", "cpu:1").stdout.splitlines()
        assert node.endpoint in title and row.startswith("cpu:1")
        assert headings.index("state") == row.index("ready")
        assert len(json_lines(node.devctl("info", "-d", "cpu", "--json"))[0]["devices"]) == 2
        missing = node.devctl("info", "-d", "hip:0")
        assert missing.returncode == 1 and "it has cpu:0, cpu:1" in missing.stderr


def test_no_daemon_names_the_endpoint_and_suggests_local():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{reserved.getsockname()[1]}"
        for command in (["info"], ["bench", "copy"]):
            result = devctl("-e", endpoint, "--timeout", 0.3, "--json", *command)
            assert (result.returncode, result.stdout) == (1, "")
            assert f"tcp://{endpoint}" in result.stderr and "--local" in result.stderr


@pytest.mark.parametrize("line", ["--help", "info", "info --json", "recipe"])
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_lost_output_exits_1(daemon, line, redirection):
    command = f"{shlex.quote(str(DEVCTL))} -e {daemon.endpoint} {line} {redirection}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 1
    assert "cannot write to standard output" in result.stderr
