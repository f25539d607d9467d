"""Two hosts with a router between them, in namespaces that need no privilege and touch no real
network. The hosts' own TCP crosses it, and the router loses what it is told to."""

import contextlib
import os
import shutil
import subprocess

import pytest
from harness import BUILD, DEVCTL, DEVD, PATIENCE, Daemon, json_lines, run

PATH = f"{BUILD / 'bin'}:{os.environ['PATH']}:/usr/sbin:/sbin"
NODE = "192.0.2.2"
ENDPOINT = f"tcp://{NODE}:7717"

# Without offloads the router sees packets of the size that a wire carries.
SET_UP = f"""
mount -t tmpfs tmpfs /run
echo '{NODE} node7' > /run/hosts
mount --bind /run/hosts /etc/hosts
join() {{
    ip netns add $1
    ip link add $1 type veth peer name eth0 netns $1
    ip address add $2.1/24 dev $1
    ip link set $1 up
    ip -n $1 address add $2.2/24 dev eth0
    ip -n $1 link set eth0 gso_max_segs 1 up
    ip -n $1 link set lo up
    ip -n $1 route add default via $2.1
}}
join node 192.0.2
join client 198.51.100
echo 1 > /proc/sys/net/ipv4/ip_forward
nft 'add table ip t; add chain ip t wire {{ type filter hook forward priority 0; }}'
nft 'add rule ip t wire numgen random mod 2 0 quota over 1 bytes counter; flush chain ip t wire'
echo ready
read -r _
"""


class Network:
    """Skips the test, with the reason, on a host that cannot make one."""

    def __init__(self):
        for tool in ("unshare", "nsenter", "ip", "ss", "nft"):
            if not shutil.which(tool, path=PATH):
                pytest.skip(f"{tool} is not installed")
        self.router = subprocess.Popen(
            ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", SET_UP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PATH": PATH},
        )
        if self.router.stdout.readline() != "ready\n":
            pytest.skip(f"cannot make network namespaces: {self.router.communicate()[1].strip()}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.router.communicate()

    def on(self, host, folder="/"):
        """The words that run a command on "node", "client" or "router"."""
        enter = f"nsenter --target {self.router.pid} --user --mount --net --preserve-credentials"
        words = [*enter.split(), "env", f"--chdir={folder}", f"PATH={PATH}"]
        return words if host == "router" else [*words, "nsenter", f"--net=/run/netns/{host}"]

    def must(self, host, *command):
        result = run(*self.on(host), *command)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def lose(self, which=""):
        """The packets that nftables' words match: by default all, which is a partition."""
        self.must("router", "nft", f"add rule ip t wire {which} counter drop")

    def packets_lost(self):
        return int(
            self.must("router", "nft", "list chain ip t wire").split("packets")[1].split()[0]
        )

    def heal(self):
        self.must("router", "nft", "flush chain ip t wire")

    def make_impatient(self, host):
        """Its TCP then gives a silent connection up in a second or two, and not in 15 minutes."""
        self.must(host, "sh", "-c", "echo 2 > /proc/sys/net/ipv4/tcp_retries2")

    def connections(self, host):
        lines = self.must(host, "ss", "-Htn", "state", "established").splitlines()
        return {tuple(line.split()[2:4]) for line in lines}

    def daemon(self, *args):
        program, *enter = self.on("node")
        settings = ("--device", "cpu:0", "--threads", 1, "--insecure", *args)
        return Daemon(*enter, DEVD, *settings, program=program, listen=(ENDPOINT,))

    def device(self):
        """As the node itself sees it, whatever the router does."""
        result = run(*self.on("node"), DEVCTL, "-e", ENDPOINT, "info", "--json")
        return json_lines(result)[0]["devices"][0]

    def ops(self):
        """That the open sessions have run."""
        result = run(*self.on("node"), DEVCTL, "-e", ENDPOINT, "top", "--json")
        return sum(session["ops"] for session in json_lines(result)[0]["sessions"])

    @contextlib.contextmanager
    def client(self):
        puppet = Puppet(self.on("client"), ENDPOINT)
        try:
            assert puppet.do("open") == "ok"
            yield puppet
        finally:
            puppet.end()


class Puppet:
    """A client with two sessions, which verifies all its results: see tests/chaos/puppet.c."""

    def __init__(self, enter, endpoint):
        command = [*enter, "env", f"DEVD_ENDPOINT={endpoint}", BUILD / "tests" / "puppet"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, bufsize=1, **pipes)

    def start(self, order):
        print(order, file=self.process.stdin)

    def finish(self):
        """The name of the order's status."""
        status, _, self.message = self.process.stdout.readline().partition(": ")
        return status

    def do(self, order):
        self.start(order)
        return self.finish()

    def end(self):
        try:
            self.process.communicate(timeout=PATIENCE)
        finally:
            self.process.kill()
        assert self.process.returncode == 0
