"""devctl recipe, against an oracle in NumPy."""

import json
import resource
import shutil

import numpy as np
import pytest
import recipe_oracle as oracle
from harness import devctl, json_lines
from proxies import CorruptingProxy
from recipe_oracle import RECIPES, Case

TRANSPOSES = [(0, 1), (0, 0), (1, 0), (1, 1)]
GROUPS = (3, 0, 17, 1, 0)
GROUPED_FP8 = "quant_grouped_matmul_mxfp8"
HIF8, GROUPED_HIF8 = "quant_matmul_hifp8", "quant_grouped_matmul_hif8_split_m"


def every_layout():
    for a, b in TRANSPOSES:
        for name in ("matmul_a16w16", "matmul_a32w32", "quant_matmul_int8"):
            yield Case(name, 19, 67, 35, a, b)
        for nz in (False, True):
            yield Case("quant_matmul_mxfp8", 19, 131, 37, a, b, nz=nz)
            yield Case("quant_matmul_mxfp4", 19 + a, 150, 70 + b, a, b, nz=nz)
            if not a:
                yield Case("quant_grouped_matmul_mxfp4", 25, 150, 70 + b, a, b, GROUPS, nz=nz)
                yield Case(GROUPED_FP8, 25, 131, 37, a, b, GROUPS, nz=nz)
        if not a:
            yield Case(GROUPED_FP8, 21, 131, 37, a, b, GROUPS, scale_nz=True)
        for scaling in ("_tt", "_tc"):
            yield Case(HIF8 + scaling, 19, 67, 35, a, b)
            if not a:
                yield Case(GROUPED_HIF8 + scaling, 25, 131, 37, a, b, GROUPS)
    for nz in (False, True):
        yield Case("quant_matmul_mxfp4", 6, 97, 10, 1, 0, nz=nz)  # the one layout with an odd K
    yield Case("weight_quant_matmul_mxfp8fp4", 19, 192, 48)
    yield Case("weight_quant_grouped_matmul_mxfp8fp4", 25, 128, 37, groups=GROUPS)
    yield Case(GROUPED_FP8, 7, 300, 9, 1, 0, (33, 0, 64, 1, 130, 0, 31))
    yield Case(GROUPED_FP8, 7, 128, 9, 1, 0, (64, 64))
    yield Case(GROUPED_FP8, 7, 40, 9, 1, 0, (0, 0))
    yield Case(GROUPED_FP8, 7, 40, 9, groups=(0, 0))
    yield Case(GROUPED_FP8, 310, 33, 5, groups=(1, 0, 2) * 100)
    yield Case(GROUPED_FP8, 170, 33, 5, groups=(70, 0, 97))
    yield Case("matmul_a16w16", 1, 1, 1)
    yield Case("quant_matmul_mxfp8", 1, 1, 1, nz=True)
    yield Case("quant_matmul_mxfp4", 130, 578, 194, 1, 0, nz=True)


CASES = list(every_layout())
SMALL = Case(GROUPED_FP8, 25, 131, 37, groups=GROUPS)


def recipe(daemon, case, folder, *options, **more):
    return daemon.devctl("recipe", *case.arguments, "--dir", folder, *options, **more)


def generate(case, folder, *options):
    sizes = ["--group-sizes", ",".join(map(str, case.groups))] * case.recipe.grouped
    return devctl("recipe", *case.arguments, "--dir", folder, "--generate", *sizes, *options)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.glob("*/*")}


def test_the_listing():
    assert [row["recipe"] for row in json_lines(devctl("recipe", "--json"))] == list(RECIPES)
    assert [line.split()[0] for line in devctl("recipe").stdout.splitlines()[1:]] == list(RECIPES)
    assert {case.name for case in CASES} == set(RECIPES)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_layout(daemon, tmp_path, case):
    oracle.make(case, tmp_path)
    (result,) = json_lines(recipe(daemon, case, tmp_path, "--json"))
    oracle.check(case, tmp_path)
    assert result["verified"] is True and result["endpoint"] == daemon.endpoint
    if sum(case.groups):
        assert result["kernel"] and result["device_us"] > 0
    written = {path.name for path in (tmp_path / "output").iterdir()}
    assert written == {case.recipe.result, case.recipe.expected}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_generated_files_are_a_case_that_passes(daemon, tmp_path, case):
    assert generate(case, tmp_path).returncode == 0
    oracle.check(case, tmp_path, case.recipe.expected)
    expected = oracle.read_output(case, tmp_path / "output" / case.recipe.expected)
    assert expected.astype(np.float64).any() == any(case.groups)
    (result,) = json_lines(recipe(daemon, case, tmp_path, "--json"))
    oracle.check(case, tmp_path)
    assert result["recipe_rule"] is True


def test_the_oracles_hif8_has_the_formats_landmarks():
    values = oracle.HIF8_VALUES
    assert values[[0, 1, 8, 0x10, 0x18, 0x6E, 0x7E, 0xEF]].tolist() == [
        0, 2**-22, 1, 2, 0.5, 32768, 2**-15, -np.inf
    ]  # fmt: skip
    assert np.isnan(values[0x80]) and len(set(values[np.isfinite(values)])) == 253


@pytest.mark.parametrize(("name", "groups"), [(HIF8, ()), (GROUPED_HIF8, GROUPS)])
def test_a_hif8_recipes_own_name_takes_the_scaling_from_the_files(daemon, tmp_path, name, groups):
    for suffix, scaling in ("_tt", "tensor"), ("_tc", "column"):  # the first one's files stay
        case = Case(name + suffix, 25, 40, 9, groups=groups)
        oracle.make(case, tmp_path)
        result = daemon.devctl("recipe", case.name, *case.arguments[1:], "--json", cwd=tmp_path)
        assert json_lines(result)[0]["scaling"] == scaling
        oracle.check(case, tmp_path)
    result = recipe(daemon, Case(name + "_tt", 25, 40, 9, groups=groups), tmp_path)
    assert result.returncode == 1 and "scale.bin has " in result.stderr
    assert "for scales per tensor" in result.stderr


def test_generating_is_seeded_and_removes_an_old_result(tmp_path):
    def files(seed):
        line = [GROUPED_FP8, 6, 100, 64, 8, "--generate", "--seed", seed]
        assert devctl("recipe", *line, cwd=tmp_path).returncode == 0
        return contents(tmp_path)

    first = files(1)
    (tmp_path / "output/npu_out.bin").write_text("stale")
    assert files(1) == first
    assert all(data != first[name] for name, data in files(2).items())
    sizes = np.frombuffer(first["input/input_groupList.bin"], np.int64)
    assert sizes.sum() == 100 and len(set(sizes)) > 2


def test_it_runs_in_the_current_folder_and_takes_flags_in_words(daemon, tmp_path):
    case = Case("matmul_a16w16", 5, 6, 7, 1, 0)
    oracle.make(case, tmp_path)
    shutil.rmtree(tmp_path / "output")
    result = daemon.devctl("recipe", "matmul_a16w16", 5, 6, 7, "TRUE", "f", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "kernel " in result.stdout and "time " in result.stdout
    assert "rule" not in result.stdout
    oracle.check(case, tmp_path)
    modes = {(tmp_path / name).stat().st_mode for name in contents(tmp_path)}
    assert len(modes) == 1


def test_a_folder_whose_name_is_not_text(daemon, tmp_path):
    folder = tmp_path / 'a "b"\n\udcff'
    oracle.make(SMALL, folder)
    (result,) = json_lines(recipe(daemon, SMALL, folder, "--json"))
    assert result["result_file"].endswith('a "b"??/output/npu_out.bin')
    oracle.check(SMALL, folder)


@pytest.mark.parametrize(
    ("name", "count", "change", "rule", "verified"),
    [
        ("matmul_a16w16", 2000, lambda x: x * (1 + 2**-8), False, True),
        ("matmul_a16w16", 2, lambda x: x * 1.05, True, False),
        ("matmul_a16w16", 3, lambda x: x * 1.05, False, False),
        ("matmul_a16w16", 1, lambda x: x * 1.2, False, False),
        ("matmul_a16w16", 1, lambda x: x * np.nan, False, False),
        ("matmul_a16w16", 1, lambda x: x * np.inf, False, False),
        ("matmul_a32w32", 2000, lambda x: x * 1.00009, True, True),
        ("matmul_a32w32", 3, lambda x: x * 1.0002, False, False),
        ("quant_matmul_int8", 1, lambda x: x + 1, False, False),
    ],
)
def test_an_expected_file_that_differs(daemon, tmp_path, name, count, change, rule, verified):
    case = Case(name, 40, 128, 50)
    generate(case, tmp_path)
    recipe(daemon, case, tmp_path)
    values = oracle.read_output(case, tmp_path / "output/npu_out.bin").ravel()
    values[:count] = change(values[:count].astype(np.float64))
    values.tofile(tmp_path / "output/cpu_output.bin")
    result = recipe(daemon, case, tmp_path, "--json")
    said = json.loads(result.stdout)
    assert (said["recipe_rule"], said["verified"]) == (rule, verified)
    assert result.returncode == (0 if verified else 1)
    assert verified or f"{count} of 2000 elements differ" in result.stderr


@pytest.mark.parametrize(
    ("made", "given", "cause"),
    [
        (Case("matmul_a16w16", 9, 70, 11, 1, 0), "9 70 11", "TRANS_A 1 and TRANS_B 0\n"),
        (Case("matmul_a32w32", 9, 70, 11, 0, 0), "9 70 11 1 1", "TRANS_A 0 and TRANS_B 0\n"),
        (Case("quant_matmul_int8", 9, 70, 11), "9 70 11 0 0", "TRANS_A 0 and TRANS_B 1\n"),
        (Case(HIF8 + "_tc", 9, 70, 11, 1, 0), "9 70 11", "TRANS_A 1 and TRANS_B 0\n"),
        (Case("quant_matmul_mxfp4", 8, 128, 64, nz=True), "8 128 64", "TRANS_B 1, with --nz"),
        (Case("quant_matmul_mxfp8", 8, 64, 32), "8 64 32 --nz", "TRANS_B 1, without --nz"),
        (Case(GROUPED_FP8, 9, 128, 16, groups=(3, 4), scale_nz=True), "2 9 128 16", "with --scale"),
    ],
    ids=str,
)
def test_wrong_flags_fail_and_the_right_ones_are_named(daemon, tmp_path, made, given, cause):
    oracle.make(made, tmp_path)
    result = daemon.devctl("recipe", made.arguments[0], *given.split(), "--dir", tmp_path)
    assert result.returncode == 1 and cause in result.stderr
    assert "WRONG" in result.stdout and "ok" not in result.stdout.split("check ")[1]


def test_wrong_flags_fail_where_the_error_bound_takes_in_their_product(daemon, tmp_path):
    generate(Case("matmul_a32w32", 2, 2**19, 2), tmp_path)
    result = recipe(daemon, Case("matmul_a32w32", 2, 2**19, 2, 0, 0), tmp_path)
    assert result.returncode == 1 and "TRANS_A 0 and TRANS_B 1\n" in result.stderr


def test_an_expected_file_of_other_inputs(daemon, tmp_path):
    generate(SMALL, tmp_path / "other", "--seed", 1)
    generate(SMALL, tmp_path)
    (tmp_path / "other/output/cpu_output.bin").replace(tmp_path / "output/cpu_output.bin")
    result = recipe(daemon, SMALL, tmp_path)
    assert result.returncode == 1 and "probably of other inputs" in result.stderr


def test_an_empty_group_along_k_must_be_zeros(daemon, tmp_path):
    case = Case(GROUPED_FP8, 7, 64, 9, 1, 0, (64, 0))
    generate(case, tmp_path)
    path = tmp_path / "output/cpu_output.bin"
    path.write_bytes(path.read_bytes()[:-2] + b"\x80\x3f")
    result = recipe(daemon, case, tmp_path)
    assert result.returncode == 1 and "1 of 126 elements differ" in result.stderr


def test_a_correct_sum_whose_terms_cancel_passes(daemon, tmp_path):
    """2^24 + 1 - 2^24 is 0 or 1 in f32, by the order of the sum."""
    case = Case("matmul_a32w32", 1, 3, 1)
    generate(case, tmp_path)
    np.array([2**24, 1, -(2**24)], "f4").tofile(tmp_path / "input/input_a.bin")
    np.ones(3, "f4").tofile(tmp_path / "input/input_b.bin")
    rules = set()
    for expected, status in (0, 0), (1, 0), (100, 1):
        np.array([expected], "f4").tofile(tmp_path / "output/cpu_output.bin")
        result = recipe(daemon, case, tmp_path, "--json")
        assert result.returncode == status
        rules.add((json.loads(result.stdout)["recipe_rule"], status))
    assert (False, 0) in rules


def test_the_rule_ignores_rows_after_the_groups(daemon, tmp_path):
    generate(SMALL, tmp_path)
    path = tmp_path / "output/cpu_output.bin"
    path.write_bytes(path.read_bytes()[:-2] + b"\xff\xff")
    assert json_lines(recipe(daemon, SMALL, tmp_path, "--json"))[0]["recipe_rule"] is True


@pytest.mark.parametrize(
    "case",
    [Case("matmul_a32w32", 99, 8, 99), Case(GROUPED_FP8, 99, 64, 99, 1, 0, (30, 34))],
    ids=str,
)
def test_a_wrong_result_exits_1(daemon, tmp_path, case):
    generate(case, tmp_path)
    with CorruptingProxy(daemon.endpoint) as proxy:
        result = devctl("-e", proxy.endpoint, "recipe", *case.arguments, "--json", cwd=tmp_path)
    assert result.returncode == 1 and "wrong result" in result.stderr
    assert json.loads(result.stdout)["verified"] is False
    with pytest.raises(AssertionError, match="wrong"):
        oracle.check(case, tmp_path)


@pytest.mark.parametrize("extra", [-1, 1])
@pytest.mark.parametrize(
    "name",
    [f"input/input_{part}.bin" for part in ("a", "b", "scaleA", "scaleB", "groupList")]
    + ["output/cpu_output.bin"],
)
def test_a_file_of_the_wrong_length(daemon, tmp_path, name, extra):
    oracle.make(SMALL, tmp_path)
    (tmp_path / "output/npu_out.bin").write_text("stale")
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes((data + b"\0")[: len(data) + extra])
    result = recipe(daemon, SMALL, tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{name} has {len(data) + extra} bytes, but must have {len(data)} " in result.stderr
    assert not (tmp_path / "output/npu_out.bin").exists()


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([3, -1, 0, 0, 0], "group 1 the size -1"),
        ([2**62] * 4 + [1], f"group 0 the size {2**62}"),
        ([3, 3, 20, 21, 21], "add up to 68, more than M = 25"),
    ],
)
def test_bad_group_sizes(daemon, tmp_path, sizes, message):
    oracle.make(SMALL, tmp_path)
    np.array(sizes, np.int64).tofile(tmp_path / "input/input_groupList.bin")
    result = recipe(daemon, SMALL, tmp_path)
    assert result.returncode == 1 and message in result.stderr


def test_missing_inputs_and_sizes_past_memory(tmp_path):
    missing = devctl("recipe", "matmul_a16w16", 1, 2, 3, cwd=tmp_path)
    assert missing.returncode == 1
    assert "input/input_a.bin: No such file" in missing.stderr and "--generate" in missing.stderr
    huge = devctl("recipe", "matmul_a16w16", 10**7, 1, 10**7, "--generate", cwd=tmp_path)
    assert huge.returncode == 1 and "TiB of memory on this host" in huge.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_leaves_no_result(daemon, tmp_path):
    oracle.make(SMALL, tmp_path)
    result = recipe(
        daemon,
        SMALL,
        tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert result.returncode == 1 and "npu_out.bin: File too large" in result.stderr
    assert [path.name for path in (tmp_path / "output").iterdir()] == ["cpu_output.bin"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{HIF8}_tx 1 2 3", f'did you mean "{HIF8}"?'),
        (f"{HIF8}_tt 1 2 3 --nz", "has no NZ form"),
        (f"{GROUPED_HIF8}_tc 1 2 2 2 1 0", "only with TRANS_A 0"),
        ("matmul_a16w61 1 2 3", 'did you mean "matmul_a16w16"?'),
        ("quant_matmul_mxfp4_weight_nz 2 2 2", '"quant_matmul_mxfp4 --nz"'),
        ("matmul_a16w16 1 2", "takes M K N [TRANS_A TRANS_B], but was given 2"),
        ("matmul_a16w16 1 2 3 1", "but was given 4"),
        ("matmul_a16w16 1 0 3", 'K is "0"'),
        ("matmul_a16w16 -1 2 3", 'M is "-1"'),
        ("matmul_a16w16 1 2 3 0 maybe", 'TRANS_B is "maybe"'),
        ("matmul_a16w16 2000000000 2000000000 1", "overflows"),
        ("matmul_a16w16 1 2 3 --nz", "has no NZ form"),
        ("matmul_a16w16 1 2 3 --seed 1", "--seed goes with --generate"),
        ("matmul_a16w16 1 2 3 --generate --group-sizes 1", "has no groups"),
        ("quant_matmul_int8 1 131072 1", "at most 131071"),
        ("quant_matmul_mxfp4 2 3 2", "K is 3, but must be even"),
        ("quant_matmul_mxfp4 3 2 2 1 1", "M is 3, but must be even"),
        ("quant_matmul_mxfp4 2 2 3 0 0", "N is 3, but must be even"),
        ("quant_matmul_mxfp8 2 2 2 --scale-nz", "takes no --scale-nz"),
        ("weight_quant_matmul_mxfp8fp4 1 96 16", "needs a multiple of 64"),
        ("weight_quant_matmul_mxfp8fp4 1 64 17", "needs a multiple of 16"),
        ("weight_quant_matmul_mxfp8fp4 1 64 16 0 0", "only with TRANS_A 0 and TRANS_B 1"),
        ("quant_grouped_matmul_mxfp4 1 2 2 2 1 0", "only with TRANS_A 0"),
        (f"{GROUPED_FP8} 1 2 2 2 1 1", "need TRANS_B 0"),
        (f"{GROUPED_FP8} 1 2 2 2 --nz --scale-nz", "not both"),
        (f"{GROUPED_FP8} 2 8 2 2 --generate --group-sizes 1", "lists 1, but GROUP_NUM is 2"),
        (f"{GROUPED_FP8} 2 8 2 2 --generate --group-sizes 1,x", '--group-sizes is "x"'),
        (f"{GROUPED_FP8} 2 8 2 2 --generate --group-sizes 5,4", "add up to 9, more than M = 8"),
        ("--generate", "needs a recipe's name"),
    ],
)
def test_bad_usage_exits_2_and_touches_nothing(tmp_path, line, message):
    result = devctl("recipe", *line.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []
