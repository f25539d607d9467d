"""A place for servers: its own loopback network, /run and processes, which all end with it."""

import subprocess
from pathlib import Path

from consumer import must
from harness import run

# With only 127.0.0.1, getaddrinfo() takes the host to have no IPv4.
SET_UP = """ip link set lo up && ip address add 127.0.0.2/8 dev lo && mount -t tmpfs tmpfs /run &&
    echo ready && exec bash -c 'read -r'
"""


class Island:
    """Needs root. Commands run in `folder`, where each server's log is too."""

    def __init__(self, folder, env):
        self.folder, self.servers = Path(folder), []
        unshare = "unshare --net --pid --mount-proc --fork --kill-child"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.init = subprocess.Popen([*unshare.split(), "sh", "-c", SET_UP], **pipes)
        assert self.init.stdout.readline() == b"ready\n", "this check needs root"
        at = f"/proc/{self.init.pid}/ns"
        self.enter = ["nsenter", f"--net={at}/net", f"--mount={at}/mnt"]
        self.enter += [f"--pid={at}/pid_for_children", "env", f"--chdir={folder}"]
        self.enter += [f"{name}={value}" for name, value in env.items()]

    def start(self, name, *command):
        with (self.folder / f"{name}.log").open("w") as log:
            words = [*self.enter, *map(str, command)]
            self.servers.append(subprocess.Popen(words, stdout=log, stderr=log))

    def run(self, *command, **options):
        return run(*self.enter, *command, **options)

    def must(self, *command, **options):
        return must(*self.enter, *command, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.init.communicate()
        for server in self.servers:
            server.wait()
        for log in self.folder.glob("*.log"):  # pytest shows these after a failure
            print(log.name, log.read_text()[-1000:], sep="\n")
