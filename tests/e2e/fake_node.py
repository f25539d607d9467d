"""A node made of folders: its own /dev, and toolkits of stand-in libraries from tests/probe."""

import shutil
from pathlib import Path

from harness import BUILD, Daemon, devctl, eventually, run

INVENTED = BUILD / "tests" / "devd_invented"  # its accelerators are of the kinds acme and zeta
RUNTIME = BUILD / "tests" / "probe" / "libprobe_runtime.so"
NEEDS_HCCL = BUILD / "tests" / "probe" / "libprobe_runtime_needing_hccl.so"
HCCL = BUILD / "tests" / "probe" / "libhccl.so"  # has none of a runtime's functions


class FakeNode:
    def __init__(self, root, program=INVENTED):
        self.root, self.program = root, program
        self.dev, self.lib, self.gate = root / "dev", root / "toolkit" / "lib", root / "gate"
        self.dev.mkdir()
        self.env = {
            "DEVD_PROGRAM": str(program),
            "DEVD_DEV_DIR": str(self.dev),
            "STAND_IN_HOME": str(self.lib.parent),
            "STAND_IN_LOG": str(root / "loads"),
        }

    def plug(self, *files):
        for name in files:
            (self.dev / name).parent.mkdir(exist_ok=True)
            (self.dev / name).touch()
        return self

    def install(self, name, library=RUNTIME):
        self.lib.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, self.lib / name)
        return self.lib / name

    def fit(self, kind, count):
        """Gives it working cards of an invented kind."""
        self.install(f"lib{kind}.so")
        self.plug(*([f"acme{n}" for n in range(count)] + ["acmectl"] if kind == "acme" else [kind]))
        self.env[f"{kind.upper()}_DEVICES"] = str(count)
        return self

    def close_gate(self):
        """Libraries hang as they load, until `gate` is touched."""
        self.env["STAND_IN_GATE"] = str(self.gate)

    def loaders(self):
        """The process of each time that a library was loaded."""
        log = Path(self.env["STAND_IN_LOG"])
        return [int(pid) for pid in log.read_text().split()] if log.exists() else []

    def await_loaders(self, count):
        eventually(lambda: len(self.loaders()) >= count)
        return self.loaders()

    def daemon(self, *args):
        return Daemon("--threads", 1, *args, program=self.program, env=self.env)

    def refusal(self, *args):
        """The log of a daemon that must not start."""
        result = run(self.program, "--listen", "127.0.0.1:0", *args, env=self.env)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert "Sanitizer" not in result.stderr
        return result.stderr

    def doctor(self, *args):
        return devctl("--local", "doctor", *args, env=self.env)
