"""The short form of the chaos benchmark, and that it notices each kind of failure."""

import re
import shutil
from pathlib import Path

import pytest
from faults import FAULTY_DEVD, faulty_env
from harness import BUILD, PATIENCE, run


def chaos(*args, **options):
    result = run(BUILD / "tests" / "bench_chaos", *args, timeout=5 * PATIENCE, **options)
    if kept := re.search(r"the daemon's log is (\S+)", result.stderr):
        print(Path(kept[1]).read_text()[-5000:])
        shutil.rmtree(Path(kept[1]).parent)
    return result


def test_work_stays_right_while_things_are_killed_and_cut():
    result = chaos("--clients", 16, "--faults", 30)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    faults = re.search(r"(\d+) connections cut, (\d+) clients killed, (\d+) workers", result.stdout)
    assert sum(map(int, faults.groups())) == 30 and "0" not in faults.groups()


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [("idle=copy f32*", "tally.* is wrong"), ("fatal=copy uint8*", "upload: device lost")],
)
def test_a_wrong_result_or_an_unprovoked_loss_fails_it(rule, complaint):
    faulty = ("--program", FAULTY_DEVD, "--device", "faulty:0")
    result = chaos("--clients", 2, "--faults", 9, *faulty, env=faulty_env(rule))
    assert result.returncode == 1 and re.search(complaint, result.stderr), result.stderr
