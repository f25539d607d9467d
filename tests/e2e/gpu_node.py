"""A node whose GPUs are the stand-ins of tests/gpu/standin, found by devd's own search."""

import functools
import shutil
from contextlib import contextmanager

from harness import BUILD, DEVD, Daemon, devctl, eventually, json_lines, run

STANDINS = BUILD / "tests" / "standin"
BUNDLES = BUILD / "tests" / "emulated-bundles"
TOOLKITS = {
    "dtk": {"DTK_ROOT": STANDINS / "dtk"},  # neither this nor the next has rocBLAS
    "rocm5": {"ROCM_PATH": STANDINS / "rocm5"},
    "rocm7": {"ROCM_PATH": STANDINS / "rocm7"},
    "cuda": {
        "DEVD_CUDA_LIBRARY": STANDINS / "cuda" / "lib64" / "libcuda.so.1",
        "CUDA_HOME": STANDINS / "cuda",
    },
}
DEVICE_FILES = {
    "dtk": ("mkfd", "kfd", "dri/renderD128"),
    "cuda": ("nvidia0", "nvidiactl", "nvidia-uvm"),
}
# Leaves few kernels to check, so that a worker starts quickly.
FEW = "*128*, stream*, *quantize*, activate, cast, sum_rows"


@functools.cache
def embedded():
    kernels = json_lines(devctl("--local", "kernels", "--json"))
    return {kernel["arch"] for kernel in kernels if kernel["backend"] != "cpu"}


class GpuNode:
    def __init__(self, root, toolkit, *archs, off=FEW, **env):
        self.kind = "cuda" if toolkit == "cuda" else "hip"
        self.state, self.faults = root / "state", root / "faults"
        self.kernel_dir = self.state / "kernels"
        self.kernel_dir.mkdir(parents=True)
        (root / "dri").mkdir()
        for name in DEVICE_FILES.get(toolkit, ("kfd", "dri/renderD128")):
            (root / name).touch()
        for arch in set(archs) - embedded():
            if (bundle := BUNDLES / f"{arch}.kernels").exists():
                shutil.copy(bundle, self.kernel_dir)
        settings = {
            "DTK_ROOT": "",
            "DEVD_DEV_DIR": root,
            "DEVD_STATE_DIR": self.state,
            "DEVD_KERNELS_OFF": off,
            "STANDIN_ARCHS": ",".join(archs),
            "STANDIN_FAULTS": self.faults,
        }
        self.env = {k: str(v) for k, v in {**settings, **TOOLKITS[toolkit], **env}.items()}

    def inject(self, *faults):
        """Replaces the faults in force, each a line as standin.h describes."""
        self.faults.write_text("\n".join(faults))

    @contextmanager
    def daemon(self, *args):
        """Also checks that the stand-in saw no misuse and no leak."""
        with Daemon("--device", self.kind, *args, env=self.env) as daemon:
            yield daemon
            assert daemon.stop() == 0 and "stand-in:" not in daemon.log()

    def refusal(self, device=None):
        """The log of a daemon that must not start."""
        command = (DEVD, "--listen", "127.0.0.1:0", "--device", device or self.kind)
        result = run(*command, env=self.env)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        assert "Sanitizer" not in result.stderr and "stand-in:" not in result.stderr
        return result.stderr


def kernels(daemon):
    """The first device's kernels, by name."""
    device = daemon.info()["devices"][0]["name"]
    return {
        row["name"]: row for row in json_lines(daemon.devctl("kernels", "-d", device, "--json"))
    }


def bench(daemon, *args, shape=(40, 72, 64)):
    m, n, k = shape
    sizes = ("--m", m, "--n", n, "--k", k)
    return daemon.devctl("bench", "matmul", *sizes, "--iters", 1, "--json", *args)


def kernel_of(daemon, *args, **options):
    """What runs a matmul, whose result is checked too."""
    return json_lines(bench(daemon, *args, **options))[0]["kernel"]


def recovered(daemon, restarts):
    """Waits for that many restarts of the first device's worker, and gives its last fault."""

    def device():
        found = daemon.info()["devices"][0]
        return found if found["state"] == "ready" and found["restarts"] == restarts else None

    return eventually(device)["last_fault"]
