"""What `./run dist` has made for one CPU, and the toolchain that made it."""

import os
import platform

from consumer import must
from harness import ROOT

DIST = ROOT / "build" / "dist"
BARE = ROOT / "build" / "check" / "debian"  # from debootstrap: systemd, and none of our libraries
HOST = platform.machine()
ARCHS = os.environ.get("DEVD_ARCHS", "x86_64 aarch64").split()
JOB = ("--json", "bench", "matmul", "--m", 33, "--n", 65, "--k", 96, "--iters", 1)


def artifact(pattern):
    found = list(DIST.glob(pattern))
    assert len(found) == 1, f"{DIST} should hold one {pattern}: run ./run dist"
    return found[0]


class Release:
    """Both tarballs, unpacked into one folder."""

    def __init__(self, arch, folder):
        self.arch, self.folder, self.prefix = arch, folder, folder / "devd"
        self.tools = ROOT / "build" / "portable" / arch / "tools"
        self.sysroot = self.tools / f"{arch}-conda-linux-gnu" / "sysroot"
        self.devd, self.devctl = self.prefix / "bin" / "devd", self.prefix / "bin" / "devctl"
        self.prefix.mkdir()
        for name in ("devd", "devclient"):
            must("tar", "-xf", self.tarball(name), "-C", self.prefix, "--strip-components=1")
        self.emulator = [] if arch == HOST else self.prepare_qemu()

    def tarball(self, name):
        return artifact(f"{name}-*-linux-{self.arch}.tar.gz")

    def tool(self, name):
        return self.tools / "bin" / f"{self.arch}-conda-linux-gnu-{name}"

    def prepare_qemu(self):
        shim = self.folder / "spawn_in_qemu.so"
        source = ROOT / "tests" / "dist" / "spawn_in_qemu.c"
        must(self.tool("gcc"), "-D_GNU_SOURCE", "-shared", "-fPIC", source, "-ldl", "-o", shim)
        settings = (f"QEMU_LD_PREFIX={self.sysroot}", f"QEMU_SET_ENV=LD_PRELOAD={shim}")
        return ["env", *settings, f"qemu-{self.arch}"]

    def runnable(self, program):
        """The program, or a script that runs it under qemu."""
        if not self.emulator:
            return program
        script = self.folder / f"emulated-{program.name}"
        script.write_text(f'#!/bin/sh\nexec {" ".join(self.emulator)} {program} "$@"\n')
        script.chmod(0o755)
        return script
