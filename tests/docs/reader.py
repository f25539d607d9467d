"""Types a page's examples as its reader would, on a host of their own: namespaces in which the
default port and the manual's host names lead only to a daemon that the test has started."""

import os
import re
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, run

PATH = f"{BUILD / 'bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
# With a namespace of process ids, whatever a page leaves running ends with the shell.
UNSHARE = (
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--pid",
    "--mount-proc",
    "--kill-child",
)

HOST = """
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/devd /run/no-cards
echo '127.0.0.1 localhost node1 node2 node7' > /run/hosts
mount --bind /run/hosts /etc/hosts
"""

# A reader would stop the last daemon, start this one in another terminal, and wait for its line.
SERVE = """
unset "${!DEVD_@}"
export DEVD_DEV_DIR=/run/no-cards
serve() {
    if [[ -n ${daemon:-} ]]; then kill "$daemon"; wait "$daemon"; fi
    exec {output}< <(exec "$@")
    daemon=$!
    read -r -u "$output" line
    [[ $line == 'listening on '* ]]
}
"""
STARTS_A_DAEMON = re.compile(r"^(?:build/bin/)?devd(?!\S)(?!.*--(?:check-config|help)).*", re.M)


def follow(page, folder, before=""):
    """`before` is shell that sets up what the page assumes."""
    tried = run(*UNSHARE, "sh", "-ec", HOST, env={"PATH": PATH})
    if tried.returncode != 0:
        pytest.skip(f"cannot make namespaces: {tried.stderr.strip()}")

    (folder / "build").symlink_to(BUILD)
    (folder / "client").symlink_to(ROOT / "client")
    for block in page.blocks:
        if named := re.match(r"# (\w+\.\w+)\n", block.text):
            (folder / named[1]).write_text(block.text)

    script = [HOST, SERVE, "serve devd --device cpu:0 --threads 1", before, "set -x"]
    script += [STARTS_A_DAEMON.sub(r"serve \g<0>", text) for text in page.unmarked("sh")]
    if python := page.unmarked("python"):
        (folder / "examples.py").write_text("".join(python))
        script.append("python examples.py")

    env = {
        "PATH": PATH,
        "HOME": str(folder),
        "XDG_STATE_HOME": str(folder / "state"),
        "PYTHONPATH": str(BUILD / "python"),
    }
    shell = ("bash", "-e", "-o", "pipefail", "-c", "\n".join(script))
    result = run(*UNSHARE, *shell, cwd=folder, env=env, input="")
    assert result.returncode == 0, f"{result.stdout[-2000:]}\n{result.stderr[-4000:]}"
    return result.stdout
