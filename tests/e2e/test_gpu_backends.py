"""The HIP and CUDA back ends: finding devices, memory, and faults."""

import ctypes.util
import subprocess
from pathlib import Path

import pytest
import wire
from gpu_node import STANDINS, GpuNode, bench, kernel_of, kernels, recovered
from harness import DEVD, Daemon, json_lines, run

BOTH = pytest.mark.parametrize(("toolkit", "arch"), [("dtk", "gfx906"), ("cuda", "sm_80")])
MIB = 1 << 20


def served(daemon):
    return [(d["name"], d["arch"], d["description"]) for d in daemon.info()["devices"]]


@pytest.mark.parametrize("toolkit", ["dtk", "rocm5", "rocm7"])
def test_each_release_gives_its_devices(tmp_path, toolkit):
    node = GpuNode(tmp_path, toolkit, "gfx906", "gfx1100")
    with Daemon(env=node.env) as daemon:  # with no --device, it finds them
        assert served(daemon) == [
            ("hip:0", "gfx906", "Stand-in 0"),
            ("hip:1", "gfx1100", "Stand-in 1"),
        ]
        assert kernel_of(daemon, "-d", "hip:1", "--dtype", "mxfp8") == "fma_64x64"


def test_an_unknown_layout_of_properties_and_an_override(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx938")
    assert "no kernels for gfx938 (Stand-in 0)" in node.refusal()
    forced = GpuNode(tmp_path / "other", "dtk", "gfx906", DEVD_HIP_ARCH="gfx999")
    assert "no kernels for gfx999" in forced.refusal()


@pytest.mark.parametrize(
    ("toolkit", "arch"), [("dtk", "gfx906"), ("rocm5", "gfx906"), ("cuda", "sm_80")]
)
def test_the_runtimes_visibility_variable_is_honoured(tmp_path, toolkit, arch):
    node = GpuNode(tmp_path, toolkit, arch, arch, arch)
    variable = f"{node.kind.upper()}_VISIBLE_DEVICES"
    node.env[variable] = "2"
    with node.daemon() as daemon:
        assert served(daemon) == [(f"{node.kind}:0", arch, "Stand-in 2")]
    assert f"{node.kind}:1" in node.refusal(f"{node.kind}:1")
    node.env[variable] = "7"
    assert variable in node.refusal()


def test_hygons_own_device_file_is_missed(tmp_path):
    node = GpuNode(tmp_path, "dtk")
    (tmp_path / "mkfd").unlink()
    assert f"there is no {tmp_path}/mkfd" in node.refusal()


def test_a_later_cuda_device_takes_an_earlier_minor_bundle(tmp_path):
    node = GpuNode(tmp_path, "cuda", "sm_86", "sm_80", CUDA_VISIBLE_DEVICES=0)
    with node.daemon() as daemon:
        assert served(daemon)[0][1] == "sm_86" and kernel_of(daemon) == "cublas_bf16"


def test_a_library_that_is_no_runtime_is_refused(tmp_path):
    other = STANDINS / "cuda" / "lib64" / "libcuda.so.1"
    log = GpuNode(tmp_path, "dtk", "gfx906", DEVD_HIP_LIBRARY=other).refusal()
    assert "libcuda.so.1 lacks hipGetErrorString, hipInit" in log


@pytest.mark.parametrize(
    ("kind", "library", "answer"),
    [
        ("hip", ctypes.util.find_library("amdhip64"), "hipGetDeviceCount returned 100"),
        ("cuda", "/usr/local/cuda/lib64/stubs/libcuda.so", "cuInit returned 34"),
    ],
)
def test_the_real_library_resolves_every_symbol_and_finds_no_device(kind, library, answer):
    if not library or (kind == "cuda" and not Path(library).exists()) or Path("/dev/kfd").exists():
        pytest.skip(f"it needs the real {kind} library, and no card")
    env = {f"DEVD_{kind.upper()}_LIBRARY": library}
    result = run(
        DEVD, "--listen", "127.0.0.1:0", "--device", kind, env=env, stdin=subprocess.DEVNULL
    )
    assert result.returncode == 1 and answer in result.stderr


@BOTH
def test_cached_memory_is_reused_given_back_and_zeroed(tmp_path, toolkit, arch):
    node = GpuNode(tmp_path, toolkit, arch, STANDIN_MEMORY="128M")
    with node.daemon() as daemon, wire.Client(daemon.endpoint).hello() as client:
        assert 110 * MIB < daemon.info()["devices"][0]["memory_total"] < 128 * MIB
        for size in (60 * MIB, 110 * MIB, 110 * MIB, 1000):
            assert client.run(wire.create(1, wire.UINT8, size)) == (wire.OK, "")
            assert client.read(1, 1000) == bytes(1000)
            client.run([wire.WRITE, 1, [], [0, 4]], [wire.FREE, 1], bulk=b"mine")

        node.inject("alloc 2")
        status, text = client.run(wire.create(1, wire.UINT8, 50 * MIB))
        assert status == wire.NO_MEMORY and "error 2 (out of memory)" in text
        node.inject()
        assert client.run(wire.create(2, wire.UINT8, 50 * MIB)) == (wire.OK, "")


@BOTH
def test_a_fault_costs_one_worker_and_a_refusal_one_op(tmp_path, toolkit, arch):
    node = GpuNode(tmp_path, toolkit, arch, arch)
    node.env["DEVD_KERNELS_OFF"] += ",cublas*"
    with node.daemon() as daemon:
        for code in (9, 719):
            node.inject(f"launch {code}")
            refused = bench(daemon)
            assert f"cannot launch a kernel: {node.kind.upper()} error {code}" in refused.stderr
            assert "device lost" not in refused.stderr

        for restarts, (fault, cause) in enumerate(
            [
                ("run:dev_fma_* 700 once", "error 700 (an illegal memory access"),
                ("run:dev_fma_* abort once", "killed by signal 6 (Aborted) during matmul"),
                ("launch 700 once", "cannot launch a kernel"),
                ("download 1 once", "cannot download"),
            ],
            start=1,
        ):
            node.inject(fault)
            lost = bench(daemon)
            assert lost.returncode == 1 and "device lost" in lost.stderr and cause in lost.stderr
            assert cause in recovered(daemon, restarts)
        assert kernel_of(daemon) == "fma_64x64" and daemon.info()["devices"][1]["restarts"] == 0


def test_a_kernel_that_hangs_meets_the_op_timeout(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx906")
    with node.daemon("--op-timeout", 1) as daemon:
        node.inject("run:dev_fma_* hang once")
        assert "--op-timeout" in bench(daemon).stderr


@BOTH
def test_a_missing_stream_wait_is_caught(tmp_path, toolkit, arch):
    node = GpuNode(tmp_path, toolkit, arch)
    with node.daemon() as daemon:
        node.inject("follow skip")
        wrong = bench(daemon, "--dtype", "mxfp8")
        assert wrong.returncode == 1 and "wrong result" in wrong.stderr
    with node.daemon() as daemon:  # and by the checks at the start
        assert "wrong result" in kernels(daemon)["fma_64x64"]["why_off"]


def test_long_transfers_arrive_whole(tmp_path):
    with GpuNode(tmp_path, "rocm7", "gfx906").daemon() as daemon:
        copied = daemon.devctl("bench", "copy", "--size", 20 * MIB + 1, "--iters", 1, "--json")
        assert json_lines(copied)[0]["verified"]
