"""Builds deploy/containers with buildah on a bare Debian, with stand-ins for the toolkits."""

import json
import os
import shutil

import pytest
from consumer import must
from harness import BUILD, ROOT, eventually, json_lines
from island import Island
from release import BARE, DIST, HOST, JOB

FAKE_COMPILER = '#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\ncp /opt/dtk/empty.o "$2"\n'


def add_dtk(root):
    """HIP's stand-in runs the kernels from their source, so the compiler's output is not used."""
    dtk = root / "opt" / "dtk"
    shutil.copytree(BUILD / "tests" / "standin" / "dtk", dtk)
    shutil.copy(BUILD / "tests" / "libstandin_core.so", dtk / "lib")
    (dtk / "env.sh").write_text("export LD_LIBRARY_PATH=/opt/dtk/lib STANDIN_ARCHS=gfx936\n")
    (dtk / "bin").mkdir()
    (dtk / "bin" / "hipcc").write_text(FAKE_COMPILER)
    (dtk / "bin" / "hipcc").chmod(0o755)
    must("cc", "-c", "-xc", "/dev/null", "-o", dtk / "empty.o")


def add_cann(root):
    cann = root / "usr" / "local" / "Ascend" / "cann"
    shutil.copytree(BUILD / "tests" / "cann" / "split", cann)
    shutil.copy(BUILD / "tests" / "libacl_core.so", cann / "lib64")
    (cann / "set_env.sh").write_text("export LD_LIBRARY_PATH=/usr/local/Ascend/cann/lib64\n")


class Images:
    def __init__(self, island):
        self.island, self.folder = island, island.folder
        self.buildah = (
            "buildah",
            f"--root={self.folder}/images",
            "--runroot=/run/images",
            "--storage-driver=vfs",
        )

    def build(self, name, add_toolkit=None):
        """Returns the start of a command that runs the image, and its default arguments."""
        base = self.must("from", "scratch")
        self.must("add", base, BARE, "/")
        if add_toolkit:
            add_toolkit(self.folder / name)
            self.must("add", base, self.folder / name, "/")
        self.must("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", base)
        self.must("commit", "--rm", "--disable-compression", base, f"localhost/{name}-base")
        recipe = ROOT / "deploy" / "containers" / f"{name}.Containerfile"
        arguments = (f"--build-arg=BASE=localhost/{name}-base", f"--build-arg=ARCH={HOST}")
        self.must("build", "--pull-never", "-f", recipe, *arguments, "-t", name, DIST)
        config = json.loads(self.must("inspect", "--type=image", name))["OCIv1"]["config"]
        container = self.must("from", "--pull-never", name)
        start = (*self.buildah, "run", f"--volume={self.folder}/keys:/etc/devd:ro", container, "--")
        return (*start, *config["Entrypoint"]), config["Cmd"]

    def must(self, *command):
        return self.island.must(*self.buildah, *command, timeout=1200).strip()


@pytest.mark.parametrize(
    ("vendor", "add_toolkit", "device"),
    [("hygon", add_dtk, "hip:0"), ("ascend", add_cann, "ascend:0")],
)
def test_the_client_s_image_uses_the_node_s(tmp_path, vendor, add_toolkit, device):
    keys = tmp_path / "keys"
    keys.mkdir()
    for name in ("node.key", "user.key"):
        must(BUILD / "bin" / "devctl", "keygen", keys / name)
    shutil.copy(keys / "user.key.pub", keys / "clients")
    os.chown(keys / "node.key", 7717, 7717)
    os.chown(keys / "user.key", 65534, 65534)

    with Island(tmp_path, {"BUILDAH_ISOLATION": "chroot"}) as island:
        images = Images(island)
        (node, arguments), (devctl, _) = images.build(vendor, add_toolkit), images.build("client")
        island.start("devd", *node, *arguments)
        log = (tmp_path / "devd.log").read_text
        eventually(lambda: "listening on" in log() or island.servers[0].poll() is not None)
        assert "listening on" in log()
        given = ("--key", "/etc/devd/user.key", "--server-key", "/etc/devd/node.key.pub")
        [row] = json_lines(island.run(*devctl, *given, *JOB))
    shutil.rmtree(tmp_path / "images")
    assert row["verified"] and row["device"] == device
