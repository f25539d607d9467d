"""devctl bench layer, and the parts of bench latency."""

import pytest
from ascend_node import AscendNode
from faults import faulty_daemon
from harness import json_lines

SMALL = ("bench", "layer", "--hidden", 96, "--tokens", 5, "--experts", 6, "--iters", 3)


@pytest.mark.parametrize(
    ("dtype", "weights"), [("bf16", "bf16"), ("f16", "mxfp4"), ("f32", "int8"), ("bf16", "mxfp8")]
)
def test_both_blocks(daemon, dtype, weights):
    found = json_lines(daemon.devctl(*SMALL, "--dtype", dtype, "--weight-dtype", weights, "--json"))
    assert [(row["block"], row["inner"], row["experts"]) for row in found] == [
        ("mlp", 384, 0),
        ("moe", 48, 6),
    ]
    for row in found:
        assert row["verified"] and (row["iters"], row["weight_dtype"]) == (3, weights)
        assert 0 < row["device_us"] < row["step_us"] and 0 < row["overhead_us"] < row["step_us"]


@pytest.mark.parametrize(
    ("given", "rounded", "weights"),
    [("int8", "qint8_g32", "qint4"), ("qint8", "qint8", "int8"), ("fp8_g128", "fp8_g128", "fp8")],
)
def test_rounded_activations(daemon, given, rounded, weights):
    options = ("--activation-dtype", given, "--weight-dtype", weights, "--json")
    found = json_lines(daemon.devctl(*SMALL, *options))
    assert [(row["activation_dtype"], row["verified"]) for row in found] == [(rounded, True)] * 2
    with faulty_daemon("idle=quantize *") as faulty:
        assert "wrong result" in faulty.devctl(*SMALL, *options).stderr


def test_int8_activations_have_row_scales_on_a_device_without_groups(tmp_path):
    options = ("--activation-dtype", "int8", "--weight-dtype", "qint8", "--block", "mlp", "--json")
    with AscendNode(tmp_path) as node, node.daemon() as ascend:
        (row,) = json_lines(ascend.devctl(*SMALL, *options))
    assert (row["activation_dtype"], row["verified"]) == ("qint8", True)


@pytest.mark.parametrize("op", ["matmul", "activate", "gather_rows", "grouped_matmul", "sum_rows"])
def test_every_op_is_checked(op):
    with faulty_daemon(f"idle={op} *") as daemon:
        result = daemon.devctl(*SMALL)
    assert result.returncode == 1 and "WRONG" in result.stdout and "wrong result" in result.stderr


def test_more_choices_than_experts_is_bad_usage(daemon):
    result = daemon.devctl(*SMALL, "--top", 7)
    assert result.returncode == 2 and "--experts is only 6" in result.stderr


def test_latency_has_percentiles_and_graphs(daemon):
    (result,) = json_lines(daemon.devctl("bench", "latency", "--json"))
    for trip in ("ping", "step"):
        spread = [result[f"{trip}{part}_us"] for part in ("", "_p90", "_p99", "_p999", "_max")]
        assert spread[0] > 0 and spread == sorted(spread)
    assert result["graph_ops_s"] > 0 and result["pipelined_steps_s"] > 0
    assert result["shared_memory"] is False and result["verified"]
