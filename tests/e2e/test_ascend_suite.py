"""The unmodified devd passes the whole conformance suite on the stand-in for ACL, as each SoC."""

from pathlib import Path

import pytest
from ascend_node import SOCS, AscendNode
from conformance import run_suite, unsupported

UNSUPPORTED = Path(__file__).with_name("ascend_unsupported.txt").read_text().splitlines()


@pytest.mark.parametrize("soc", SOCS)
def test_the_suite_passes_on_every_route(tmp_path, soc):
    with AscendNode(tmp_path, soc) as node, node.daemon() as daemon:
        # No case quantises f16 in whole pairs of blocks. test_ascend_ops.py does.
        rows = run_suite(daemon, tmp_path)
        assert "warning" not in daemon.log()  # no route gave way to another
    listed = {line.split()[1] for line in UNSUPPORTED if line.startswith(f"{soc} ")}
    assert unsupported(rows).keys() == listed & {row["case"] for row in rows}, unsupported(rows)
