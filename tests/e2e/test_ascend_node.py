"""The Ascend back end finding its libraries and surviving its device, on the stand-in for ACL."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import wire
from ascend_node import (
    BF16,
    F32,
    FILL,
    GROUPED_MATMUL,
    INSTALLS,
    INT64,
    MATMUL,
    SOCS,
    AscendNode,
    Session,
)
from harness import eventually, json_lines

SMALL_BENCH = ("bench", "matmul", "--m", 8, "--n", 16, "--k", 64, "--iters", 1, "--json")


def kernel_of(daemon, *options):
    (result,) = json_lines(daemon.devctl(*SMALL_BENCH, *options))
    assert result["verified"]
    return result["kernel"]


def libraries_of(pid):
    paths = (line.split()[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    return {Path(path).name for path in paths if "/cann/" in path}


@pytest.mark.parametrize(
    ("install", "libraries"),
    [
        ("single", "ascendcl nnopbase opapi"),
        ("split", "acl_rt nnopbase opapi_math opapi_nn opapi_transformer"),
    ],
)
def test_each_layout_loads_only_in_the_worker(tmp_path, install, libraries):
    with AscendNode(tmp_path, install=install) as node, node.daemon() as daemon:
        assert kernel_of(daemon) == "aclnnMatmul"
        loaded = libraries_of(daemon.info()["devices"][0]["worker_pid"])
        assert loaded >= {f"lib{name}.so" for name in libraries.split()}
        assert "libhccl.so" not in loaded and not libraries_of(daemon.process.pid)


def test_an_install_in_the_home_folder_needs_no_variable(tmp_path):
    with AscendNode(tmp_path) as node:
        (tmp_path / "Ascend").mkdir()
        (tmp_path / "Ascend/cann").symlink_to(INSTALLS / "custom")
        node.env |= {"ASCEND_HOME_PATH": "", "HOME": str(tmp_path)}
        with node.daemon() as daemon:
            assert kernel_of(daemon) == "custom aclnnMatmul"


@pytest.mark.parametrize(("soc", "package"), [("950", "950"), ("910B", "910b")])
def test_a_toolkit_alone_names_the_missing_package(tmp_path, soc, package):
    with AscendNode(tmp_path, soc, "toolkit") as node:
        doctor = node.doctor()
        assert doctor.returncode == 1
        for text in (node.refusal(), node.refusal("--device", "ascend:0"), doctor.stdout):
            assert f"operator package Ascend-cann-{package}-ops is missing" in " ".join(
                text.split()
            )


def test_a_missing_dependency_is_named_and_the_package_is_not_blamed(tmp_path):
    with AscendNode(tmp_path, install="no-hccl") as node:
        for text in (node.refusal(), node.doctor().stdout):
            text = " ".join(text.split())
            assert "libopapi.so is there, but needs libhccl.so" in text
            assert "is missing" not in text


def test_groups_run_one_by_one_without_their_operator(tmp_path):
    with AscendNode(tmp_path, install="split-no-hccl") as node, node.daemon() as daemon:
        assert kernel_of(daemon, "--groups", 3) == "aclnnMatmul"
        assert "needs libhccl.so" in daemon.log() and "lacks aclnnGroupedMatmulV5" in daemon.log()


def test_ops_without_their_operators_are_refused_and_the_rest_run(tmp_path):
    with AscendNode(tmp_path) as node:
        shutil.copytree(INSTALLS / "split", tmp_path / "cann")
        (tmp_path / "cann/lib64/libopapi_nn.so").unlink()
        node.env["ASCEND_HOME_PATH"] = str(tmp_path / "cann")
        with node.daemon() as daemon, Session(daemon) as session:
            refused = daemon.devctl(*SMALL_BENCH)
            assert refused.returncode == 1 and "this device lacks" in refused.stderr
            assert "lacks aclnnMatmul, " in daemon.log()
            session.op(FILL, tensor := session.new(F32, 3), [], 2.5)
            assert session.get(tensor, F32, 3).tolist() == [2.5] * 3


@pytest.mark.parametrize("how", ["installed", "by variable"])
def test_a_custom_package_takes_precedence(tmp_path, how):
    with AscendNode(tmp_path, install="custom" if how == "installed" else "split") as node:
        if how == "by variable":
            package = INSTALLS / "custom/opp/vendors/example"
            node.env["ASCEND_CUSTOM_OPP_PATH"] = f"{tmp_path}/none::{package}:"
        with node.daemon() as daemon:
            assert kernel_of(daemon) == "custom aclnnMatmul"
            assert "custom aclnnMatmul" in (calls := node.calls()) and "aclnnMatmul" not in calls
            assert kernel_of(daemon, "--dtype", "mxfp8") == "aclnnQuantMatmulV5"


def test_a_wrong_custom_kernel_is_an_error_and_never_a_result(tmp_path):
    with AscendNode(tmp_path, install="custom", custom_bug=1) as node, node.daemon() as daemon:
        for _ in range(2):
            result = daemon.devctl(*SMALL_BENCH)
            assert result.returncode == 1
            assert "custom aclnnMatmul: wrong result of matmul into" in result.stderr
        assert node.calls().count("custom aclnnMatmul") == 1


def test_a_wrong_operator_gives_way_until_no_route_is_left(tmp_path):
    """The faulty package poses as CANN's own, in the library that is searched first."""
    with AscendNode(tmp_path, custom_bug=1) as node:
        lib = tmp_path / "cann/lib64"
        shutil.copytree(INSTALLS / "split/lib64", lib)
        (lib / "libopapi_math.so").rename(lib / "libopapi.so")
        shutil.copy(next(INSTALLS.glob("custom/**/libcust_opapi.so")), lib / "libopapi_math.so")
        node.env["ASCEND_HOME_PATH"] = str(lib.parent)
        with node.daemon() as daemon:
            result = daemon.devctl(*SMALL_BENCH, "--dtype", "bf16")
            assert "aclnnMatmul, widened to f32: wrong result of matmul" in result.stderr
            assert "matmul takes a slower route than aclnnMatmul: wrong result" in daemon.log()


@pytest.mark.parametrize("soc", SOCS)
def test_info_and_kernel_names_say_what_is_widened(tmp_path, soc):
    with AscendNode(tmp_path, soc) as node, node.daemon() as daemon:
        (device,) = daemon.info()["devices"]
        assert device["arch"] == SOCS[soc]
        assert ("widened to bf16" in device["description"]) == (soc == "910B")
        wanted = {"950": "aclnnQuantMatmulV5", "910B": "aclnnMatmul, widened to bf16"}[soc]
        assert kernel_of(daemon, "--dtype", "mxfp4") == wanted


def test_the_doctor_checks_every_device_and_no_other_can_be_named(tmp_path):
    with AscendNode(tmp_path, devices=3) as node:
        result = node.doctor("--json")
        checks = [json.loads(line) for line in result.stdout.splitlines()]
        assert result.returncode == 0, result.stdout
        right = [check["subject"] for check in checks if check.get("verified")]
        assert right == ["ascend:0", "ascend:1", "ascend:2"]
        assert "ascend:2" in node.refusal("--device", "ascend:3")


@pytest.mark.parametrize("first_use", [True, False], ids=["in the check", "in an op"])
def test_a_fault_replaces_that_worker_alone(tmp_path, first_use):
    with AscendNode(tmp_path, devices=2) as node, node.daemon() as daemon:
        if not first_use:
            kernel_of(daemon)
        before = [device["worker_pid"] for device in daemon.info()["devices"]]
        node.inject("507015 once 0")
        result = daemon.devctl(*SMALL_BENCH)
        assert result.returncode == 1 and "507015" in result.stderr
        eventually(lambda: daemon.log().count("ascend:0 is ready") == 2)
        faulted, spared = daemon.info()["devices"]
        assert faulted["worker_pid"] != before[0] and "507015" in faulted["last_fault"]
        assert spared["worker_pid"] == before[1]
        assert kernel_of(daemon) == "aclnnMatmul" + ", widened to f32" * first_use
        assert kernel_of(daemon, "-d", "ascend:1") == "aclnnMatmul"


def test_an_op_that_never_ends_replaces_the_worker(tmp_path):
    with AscendNode(tmp_path) as node, node.daemon("--op-timeout", 6) as daemon:
        kernel_of(daemon)
        node.inject("507046 once")
        assert daemon.devctl(*SMALL_BENCH).returncode == 1
        eventually(lambda: daemon.log().count("ascend:0 is ready") == 2)
        assert kernel_of(daemon) == "aclnnMatmul"


def test_a_lack_of_memory_fails_the_op_and_is_not_held_against_its_route(tmp_path):
    with AscendNode(tmp_path) as node, node.daemon() as daemon, Session(daemon) as session:
        a, b = session.put(BF16, np.ones((4, 8))), session.put(BF16, np.ones((2, 8, 8)))
        inputs, out = [a, b, 0, session.put(INT64, [1, 3])], session.new(BF16, 4, 8)
        node.inject("207001 always")
        status, text = session.run([GROUPED_MATMUL, out, inputs, [0, 0]])
        assert status == wire.NO_MEMORY and "working memory" in text and "aclrtMalloc" in text
        assert "ACL error 207001" in text
        node.fault.unlink()
        assert session.op(GROUPED_MATMUL, out, inputs, 0, 0) == "aclnnGroupedMatmulV5"
        assert (session.get(out, BF16, 4, 8) == 8).all()
        assert daemon.info()["devices"][0]["restarts"] == 0


def test_stopping_with_work_and_tensors_outstanding_leaks_nothing(tmp_path):
    with AscendNode(tmp_path, "910B") as node, node.daemon() as daemon:
        session = Session(daemon)
        a, out = session.put(BF16, np.ones((64, 64))), session.new(F32, 64, 64)
        session.op(MATMUL, out, [a, a, 0], 0, 1)
        session.batch(wire.pack(*[[MATMUL, out, [a, a, 0], [0, 1]]] * 200))
        assert daemon.stop() == 0
        session.socket.close()
