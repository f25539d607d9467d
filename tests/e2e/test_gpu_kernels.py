"""A GPU's kernels: where they come from, their checks, and the choice among them."""

import json
import os
import shutil

import pytest
from gpu_node import BUNDLES, FEW, GpuNode, bench, kernel_of, kernels, recovered
from harness import ROOT, Daemon, json_lines, run

MATRIX, PLAIN = "mfma_bf16_32x64", "fma_64x64"
SIX = ["gfx1100", "gfx906", "gfx908", "gfx90a", "gfx936", "gfx942"]


def own_bundle(folder, arch="gfx906", **changes):
    """Builds a one-variant bundle, as a kernel author would. The emulator has its symbol."""
    variant = {
        "name": "mine",
        "code": "mine",
        "symbol": "dev_fma_128x128",
        "ops": ["matmul"],
        "a": ["bf16"],
        "threads": 256,
        "tile": [128, 128],
        **changes,
    }
    (folder / "mine.hip").touch()
    (folder / "mine.json").write_text(json.dumps({"variants": [variant]}))
    built = run(
        ROOT / "kernels" / "gpu" / "devd-build-kernels",
        *("--compiler", ROOT / "tests" / "gpu" / "emulator" / "placeholder-cc"),
        *("--arch", arch, "--out", folder, folder / "mine.hip"),
    )
    assert built.returncode == 0, built.stderr
    return built.stdout.strip()


def test_every_back_ends_kernels_are_listed_with_no_such_device():
    with Daemon("--device", "cpu:0", "--kernel-dir", BUNDLES) as daemon:
        rows = json_lines(daemon.devctl("kernels", "--json"))
    found = {(row["backend"], row["arch"], row["name"], row["origin"]) for row in rows}
    assert len(found) == len(rows) > 100  # which takes more than one answer
    assert {("hip", arch, PLAIN, f"{arch}.kernels") for arch in SIX} <= found
    assert ("cuda", "sm_80", PLAIN, "sm_80.kernels") in found
    assert ("cpu", "portable", "portable", "embedded") in found


def test_a_device_with_no_bundle_is_told_the_command(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx928")
    (node.kernel_dir / "cut.kernels").write_bytes((BUNDLES / "gfx936.kernels").read_bytes()[:999])
    (node.kernel_dir / "folder.kernels").mkdir()
    os.mkfifo(node.kernel_dir / "pipe.kernels")
    shutil.copy(BUNDLES / "gfx936.kernels", node.kernel_dir)
    log = node.refusal()
    assert f"devd-build-kernels --arch gfx928 --out '{node.kernel_dir}'" in log and "gfx936." in log
    assert "cut.kernels: " in log and log.count("it is not a regular file") == 2

    own_bundle(node.kernel_dir, "gfx928")
    with node.daemon() as daemon:
        assert kernel_of(daemon) == "mine"
        assert "this device lacks f32 × f32" in bench(daemon, "--dtype", "f32").stderr


def test_a_bundle_of_an_older_format_is_refused_with_the_command(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx936")
    current = node.kernel_dir / "gfx936.kernels"
    old = node.kernel_dir / "old.kernels"
    old.write_bytes(current.read_bytes().replace(b"devd-kernels 2", b"devd-kernels 1", 1))
    command = f"Build it again: devd-build-kernels --arch gfx936 --out '{node.kernel_dir}'"
    with node.daemon("--allow-sent-kernels") as daemon:
        assert "hip:0: ignoring old.kernels: the bundle has format 1" in daemon.log()
        for text in daemon.log(), daemon.devctl("kernels").stdout:
            assert command in text
        assert command in daemon.devctl("doctor", "--json").stdout
        assert "Build it again" in daemon.devctl("kernels", "add", old).stderr
    current.unlink()
    assert command in node.refusal()


def test_capabilities_come_from_the_kernels_that_are_on_and_follow_a_sent_bundle(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx906", off=f"{FEW},{PLAIN}")
    with node.daemon("--allow-sent-kernels") as daemon:
        assert "lacks that op; it has copy, fill, gather_rows" in bench(daemon).stderr
        assert daemon.devctl("kernels", "add", own_bundle(tmp_path)).returncode == 0
        assert kernel_of(daemon) == "mine"
        assert "this device lacks f32 × f32" in bench(daemon, "--dtype", "f32").stderr


def test_a_wrong_bundle_in_the_folder_does_not_displace_a_right_kernel(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx906")
    own_bundle(node.kernel_dir, name=PLAIN, tile=[256, 256])
    with node.daemon() as daemon:
        assert "fma_64x64 (mine-gfx906.kernels) is off: wrong result" in daemon.log()
        assert kernel_of(daemon, "--dtype", "f32") == PLAIN


@pytest.mark.parametrize(
    ("action", "restarts", "why"),
    [("skip", 0, "wrong result of matmul"), ("abort", 1, "crashed"), ("700", 1, "crashed")],
)
def test_a_fast_path_that_fails_its_check_stays_off(tmp_path, action, restarts, why):
    node = GpuNode(tmp_path, "dtk", "gfx90a")
    node.inject(f"run:dev_{MATRIX} {action}")
    with node.daemon() as daemon:
        assert why in kernels(daemon)[MATRIX]["why_off"] and kernel_of(daemon) == PLAIN
        assert f"{MATRIX} is off: " in daemon.devctl("kernels", "-d", "hip").stdout
        assert (f"in the check of {MATRIX}" in recovered(daemon, restarts)) == bool(restarts)

        node.inject("launch 700 once")  # the kernel would now pass, if it were tried again
        assert bench(daemon).returncode == 1
        recovered(daemon, restarts + 1)
        assert kernel_of(daemon) == (PLAIN if restarts else MATRIX)


def test_matrix_cores_that_flush_f16_subnormals_are_not_used_for_f16(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx936", off="", EMULATOR_FLUSH_SUBNORMALS=1)
    with node.daemon() as daemon:
        wrong = [name for name, row in kernels(daemon).items() if "wrong" in str(row["why_off"])]
        assert wrong == ["mmac_f16_128x128"]


def test_a_device_that_runs_nothing_right_fails_the_start(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx906")
    node.inject("run:* abort")
    assert "cannot start hip:0: its worker was killed by signal 6" in node.refusal()
    node.inject("run:* skip")
    assert "no kernel for gfx906 passes its check; copy: wrong result" in node.refusal()


@pytest.mark.parametrize(
    ("toolkit", "arch", "blas"), [("rocm7", "gfx906", "rocblas"), ("cuda", "sm_80", "cublas")]
)
def test_blas_takes_the_dense_shapes(tmp_path, toolkit, arch, blas):
    node = GpuNode(tmp_path, toolkit, arch)
    with node.daemon() as daemon:
        assert kernel_of(daemon, "--bias", "--batch", 3) == f"{blas}_bf16"
        assert kernel_of(daemon, "--dtype", "f16", "--out-dtype", "f32") == f"{blas}_f16"
        assert kernel_of(daemon, "--dtype", "f32", "--trans-a", 1, "--trans-b", 0) == f"{blas}_f32"
        assert kernel_of(daemon, shape=(2, 72, 64)) == PLAIN
        assert kernel_of(daemon, "--weight-dtype", "mxfp4") == PLAIN
        node.inject("gemm 2")
        assert kernel_of(daemon, "--bias") == PLAIN
        assert daemon.log().count(f"{blas} refuses a product") == 1


@pytest.mark.parametrize(("fault", "restarts"), [("gemm abort", 1), ("run:gemm skip", 0)])
def test_a_broken_blas_is_left_off(tmp_path, fault, restarts):
    node = GpuNode(tmp_path, "rocm7", "gfx906")
    node.inject(fault)
    with node.daemon() as daemon:
        assert kernels(daemon)["rocblas_bf16"]["state"] == "off" and kernel_of(daemon) == PLAIN
        assert daemon.info()["devices"][0]["restarts"] == restarts


def test_a_blas_that_flushes_subnormals_loses_those_types_alone(tmp_path):
    with GpuNode(tmp_path, "rocm7", "gfx90a").daemon() as daemon:
        for dtype, instead in ("f16", PLAIN), ("bf16", "mfma_bf16_32x64"):
            assert "wrong result" in kernels(daemon)[f"rocblas_{dtype}"]["why_off"]
            assert kernel_of(daemon, "--dtype", dtype) == instead
        assert kernel_of(daemon, "--dtype", "f32") == "rocblas_f32"


def test_sending_is_off_unless_the_operator_allows_it(tmp_path):
    with GpuNode(tmp_path, "dtk", "gfx906").daemon() as daemon:
        refused = daemon.devctl("kernels", "add", own_bundle(tmp_path))
        assert refused.returncode == 1 and "--allow-sent-kernels" in refused.stderr
        assert "mine" not in kernels(daemon)


def test_a_sent_bundle_is_checked_preferred_and_replaced(tmp_path):
    with GpuNode(tmp_path, "rocm7", "gfx906").daemon("--allow-sent-kernels") as daemon:
        added = json_lines(daemon.devctl("kernels", "add", own_bundle(tmp_path), "--json"))
        assert [(row["name"], row["origin"]) for row in added] == [("mine", "sent")]
        assert kernel_of(daemon) == "mine" and kernel_of(daemon, "--dtype", "f32") == "rocblas_f32"

        for changes, cause in [
            ({"tile": [256, 256]}, "wrong result of matmul"),
            ({"symbol": "absent"}, "cannot find its symbol"),
            ({"arch": "gfx90a"}, "the bundle is for hip gfx90a, but hip:0 is a gfx906"),
            ({"m": [1 << 40, 1 << 41]}, "small enough to check"),
        ]:
            refused = daemon.devctl("kernels", "add", own_bundle(tmp_path, **changes))
            assert refused.returncode == 1 and cause in refused.stderr
        refused = daemon.devctl("kernels", "add", __file__)
        assert refused.returncode == 1 and "not a kernel bundle" in refused.stderr
        assert kernel_of(daemon) == "mine"

        json_lines(daemon.devctl("kernels", "add", own_bundle(tmp_path, name="next"), "--json"))
        assert kernel_of(daemon) == "next" and "mine" not in kernels(daemon)
        assert daemon.info()["devices"][0]["restarts"] == 0


def test_a_sent_kernel_that_crashed_is_not_run_again(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx906")
    bundle = own_bundle(tmp_path)
    with node.daemon("--allow-sent-kernels") as daemon:
        node.inject("run:dev_fma_128x128 abort")
        assert "in the check of mine" in daemon.devctl("kernels", "add", bundle).stderr
        recovered(daemon, 1)
        assert "it crashed its check" in daemon.devctl("kernels", "add", bundle).stderr
        assert kernel_of(daemon) == PLAIN and daemon.info()["devices"][0]["restarts"] == 1

        mended = own_bundle(tmp_path, symbol="dev_fma_64x64", tile=[64, 64])  # the same code
        assert daemon.devctl("kernels", "add", mended).returncode == 0


def test_a_check_that_hangs_counts_as_a_crash(tmp_path):
    node = GpuNode(tmp_path, "dtk", "gfx906")
    with node.daemon("--allow-sent-kernels", "--op-timeout", 2) as daemon:
        node.inject("run:dev_fma_128x128 hang")
        assert daemon.devctl("kernels", "add", own_bundle(tmp_path)).returncode == 1
        assert "--op-timeout of 2 s, in the check of mine" in recovered(daemon, 1)


def test_tuning_overrides_the_table_but_never_picks_a_wrong_kernel(tmp_path):
    node = GpuNode(tmp_path, "rocm7", "gfx942")
    with node.daemon() as daemon:
        assert kernel_of(daemon) == "rocblas_bf16"
        node.inject("run:gemm skip", f"run:dev_{MATRIX} skip")  # both now take no time at all
        tuned = daemon.devctl("tune", "40x72x64", "--iters", 1, "--json")
        node.inject()
        assert tuned.returncode == 1 and "wrong result" in tuned.stderr
        rows = [json.loads(line) for line in tuned.stdout.splitlines()]
        assert {(row["kernel"], row["verified"], row["outcome"]) for row in rows} == {
            (PLAIN, True, "stored"),
            (MATRIX, False, ""),
            ("rocblas_bf16", False, ""),
        }
        assert kernel_of(daemon) == PLAIN
        assert kernel_of(daemon, shape=(40, 80, 64)) == "rocblas_bf16"

    node.env["DEVD_KERNELS_OFF"] += f",{PLAIN}"  # a winner that is off is passed over
    with node.daemon() as daemon:
        assert kernel_of(daemon) == "rocblas_bf16"
