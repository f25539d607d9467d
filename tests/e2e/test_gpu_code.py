"""The real code objects, and the command that builds them. None of this runs a kernel."""

import json
import re
import shutil
from collections import namedtuple

import pytest
from harness import BUILD, DEVCTL, DEVD, ROOT, run

Kernel = namedtuple("Kernel", "arch variant code symbol threads args_size")

LDS_LIMIT = 65536
PORTABLE = {"copy", "fill", "cast", "quantize_mx", "activate", "fma_64x64", "dot4_64x128"}
SETTINGS = dict(re.findall(r"^(\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M))

pytestmark = pytest.mark.skipif(
    bool(SETTINGS["DEVD_SANITIZE"]), reason="sanitizers do not change the GPU code"
)


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def describe(folder, bundle=None):
    """The kernels of a bundle file, or else the embedded ones, by the daemon's own reader."""
    command = [BUILD / "tests" / "describe_bundles", folder]
    if bundle:
        with bundle.open("rb") as file:
            text = output_of(*command, "-", stdin=file)
    else:
        text = output_of(*command)
    rows = [line.split() for line in text.splitlines()]
    return [Kernel(a, v, folder / c, s, int(t), int(size)) for a, v, c, s, t, size in rows]


def metadata(kernel):
    """The keys of the kernel's entry in the code object's notes."""
    notes = output_of("llvm-readelf-22", "--notes", kernel.code)
    entries = [
        dict(re.findall(r"^ {4}\.(\w+): +(\S+)$", "    " + entry, re.M))
        for entry in notes.split("\n  - ")
    ]
    (entry,) = [entry for entry in entries if entry.get("name") == kernel.symbol]
    return {key: int(value) for key, value in entry.items() if value.isdigit()}


# ---- What the build embedded --------------------------------------------------------------------


@pytest.fixture(scope="module")
def embedded(tmp_path_factory):
    kernels = [k for k in describe(tmp_path_factory.mktemp("code")) if k.arch.startswith("gfx")]
    if not kernels:
        pytest.skip("the build embedded no HIP kernels: it needs clang-22 and lld-22")
    return kernels


def test_each_architecture_has_every_listed_object(embedded):
    listing = (ROOT / "kernels/gpu/device/objects.txt").read_text().splitlines()
    rows = [line.split() for line in listing if not line.startswith("#")]
    assert {kernel.code.name for kernel in embedded} == {
        f"{arch}-{name}"
        for arch in re.findall(r"gfx\w+", SETTINGS["AMDGPU_TARGETS"])
        for name, _, archs, *_ in rows
        if archs == "all" or arch in archs.split(",")
    }


@needs("llvm-readelf-22")
def test_kernels_fit_the_hardware_and_the_hosts_launch(embedded):
    for kernel in embedded:
        found = metadata(kernel)
        assert found["vgpr_spill_count"] == found["sgpr_spill_count"] == 0, kernel
        assert found["private_segment_fixed_size"] == 0, kernel
        assert found["vgpr_count"] <= 256, kernel
        assert found["group_segment_fixed_size"] <= LDS_LIMIT // 3, kernel  # three blocks a CU
        assert found["kernarg_segment_size"] == kernel.args_size, kernel
        assert found["max_flat_workgroup_size"] == kernel.threads, kernel


@needs("llvm-objdump-22")
def test_kernels_use_the_intended_instructions(embedded):
    for kernel in embedded:
        text = output_of("llvm-objdump-22", f"--disassemble-symbols={kernel.symbol}", kernel.code)
        used = set(re.findall(r"^\t(\w+)", text, re.M))
        matrix = [name for name in used if name.startswith("v_mfma")]
        family, kind = [*kernel.variant.split("_"), ""][:2]
        if family == "mfma":
            operands = re.match(r"bf16|f16|f32|int8", kind)[0].replace("int", "i")
            assert len(matrix) == 1 and re.search(rf"x\d+_?{operands}", matrix[0]), kernel
        else:
            assert not matrix, kernel
        if family == "dot4":
            assert any(name.startswith("v_dot4") for name in used), kernel
        assert used & {"global_load_dwordx4", "global_store_dwordx4"}, kernel
        assert not [name for name in used if name.startswith(("flat_", "scratch_"))], kernel


@needs("readelf")
def test_the_stack_is_not_executable_and_the_bundles_are_read_only():
    for program in (DEVD, DEVCTL, BUILD / "tests" / "describe_bundles"):
        (stack,) = [
            line
            for line in output_of("readelf", "-lW", program).splitlines()
            if "GNU_STACK" in line
        ]
        assert stack.split()[6] == "RW" and "E" not in stack.split()[6:], program
    sections = output_of("readelf", "-SW", BUILD / "lib" / "libkernels_gpu_embedded.a")
    flags = re.findall(r"\.rodata\.devd_kernels +PROGBITS(?: +[0-9a-f]+){4} +(\w+)", sections)
    assert flags == (["A"] if any((BUILD / "bundles").glob("*.kernels")) else [])


def test_a_build_with_no_gpu_compiler_says_what_it_left_out(tmp_path):
    options = ["-DDEVD_HIP_COMPILER=", "-DDEVD_CUDA_COMPILER=", "-DDEVD_CUDA_TARGETS=sm_90"]
    said = output_of(
        "cmake", "-S", ROOT, "-B", tmp_path, "-DAMDGPU_TARGETS=gfx906,gfx90a:xnack-", *options
    )
    assert "Leaving out the hip kernels for gfx906 gfx90a: install clang-22 and lld-22" in said
    assert "Leaving out the cuda kernels for sm_90" in said
    output_of("cmake", "--build", tmp_path, "--target", "kernels_gpu_embedded")


# ---- The installed command ----------------------------------------------------------------------


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Installed, and so away from the source tree, under a name with a space."""
    prefix = tmp_path_factory.mktemp("installed") / "my prefix"
    output_of("cmake", "--install", BUILD / "kernels" / "gpu", "--prefix", prefix)
    return prefix / "bin" / "devd-build-kernels"


def fake_dtk(folder, script):
    (folder / "bin").mkdir()
    (folder / "bin" / "hipcc").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin" / "hipcc").chmod(0o755)
    return {"DTK_ROOT": str(folder)}


PLACEHOLDER = f'exec "{ROOT}/tests/gpu/emulator/placeholder-cc" "$@"'


def test_a_variant_that_dtk_refuses_is_left_out_with_a_warning(command, tmp_path):
    refusal = (
        'case "$*" in *gfx926* | *gfx928*MMAC_F16*) echo "x.hip:1: error: no" >&2; exit 1;; esac'
    )
    env = fake_dtk(tmp_path, f"{refusal}\n{PLACEHOLDER}")
    out = tmp_path / "my kernels"
    result = run(command, "--out", out, env=env)
    assert result.returncode == 1
    assert "warning: leaving mmac_f16_128x128 out of gfx928: x.hip:1: error: no" in result.stderr
    assert "no bundle for gfx926" in result.stderr
    built = {path.name: {k.variant for k in describe(tmp_path, path)} for path in out.iterdir()}
    assert sorted(built) == [f"gfx{number}.kernels" for number in (906, 928, 936, 938)]
    assert built["gfx936.kernels"] - built["gfx928.kernels"] == {"mmac_f16_128x128"}
    assert built["gfx906.kernels"] >= PORTABLE

    assert run(command, "--arch", "gfx928", "--out", out, env=env).returncode == 0
    strict = run(command, "--arch=gfx928:xnack-", "--strict", "--out", out, env=env)
    assert strict.returncode == 1 and "mmac_f16_128x128 does not compile" in strict.stderr
    assert len(list(out.iterdir())) == len(built)


def test_a_compiler_that_needs_its_own_header_gets_it(command, tmp_path):
    env = fake_dtk(tmp_path, f'case "$*" in *hip/hip_runtime.h*) {PLACEHOLDER};; esac; exit 1')
    output_of(command, "--arch", "gfx906", "--strict", cwd=tmp_path, env=env)
    assert {k.variant for k in describe(tmp_path, tmp_path / "gfx906.kernels")} >= PORTABLE


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--arch"], 2, "--arch needs a value"),
        (["--arch", ""], 2, "names no architecture"),
        (["--arch", "gfx906;../x"], 2, "../x is not an architecture"),
        (["--arch", "gfx*"], 2, "gfx* is not an architecture"),
        (["--fast"], 2, "--fast is not an option"),
        (["kernel.cu"], 2, "not a .hip file"),
        (["absent.hip"], 1, "cannot read"),
        (["--compiler", "absent-cc"], 1, "no compiler for gfx906: tried absent-cc"),
    ],
)
def test_bad_usage_is_named(command, tmp_path, words, status, message):
    result = run(command, *words, cwd=tmp_path)
    assert result.returncode == status and message in result.stderr
    assert not list(tmp_path.iterdir())


@needs("hipcc")
def test_hipcc_alone_builds_every_kernel(command, tmp_path):
    output_of(
        command, "--compiler", "hipcc", "--arch", "gfx906", "--strict", cwd=tmp_path, timeout=600
    )
    kernels = describe(tmp_path, tmp_path / "gfx906.kernels")
    assert {kernel.variant for kernel in kernels} >= PORTABLE
    for kernel in kernels:
        assert f"{kernel.symbol}.kd".encode() in kernel.code.read_bytes()


@needs("nvcc")
def test_nvcc_builds_every_kernel_without_local_memory(command, tmp_path):
    flags = "-Xptxas --warn-on-spills,--warn-on-local-memory-usage,--warning-as-error"
    output_of(
        command,
        "--arch",
        "sm_80",
        "--strict",
        cwd=tmp_path,
        env={"NVCC_APPEND_FLAGS": flags},
        timeout=600,
    )
    kernels = describe(tmp_path, tmp_path / "sm_80.kernels")
    assert {kernel.variant for kernel in kernels} >= PORTABLE
    for kernel in kernels:
        assert f".text.{kernel.symbol}\0".encode() in kernel.code.read_bytes()


@needs("clang-22", "llvm-readelf-22")
def test_the_manuals_own_variant_builds(command, tmp_path):
    manual = (ROOT / "docs" / "gpu-kernels.md").read_text().split("## A variant of your own")[1]
    source, variants = (
        re.search(rf"```{kind}\n(.*?)```", manual, re.S)[1] for kind in ("c", "json")
    )
    (tmp_path / "mine.hip").write_text(source)
    (tmp_path / "mine.json").write_text(variants)
    output_of(command, "--compiler", "clang-22", "--arch", "gfx90a", "mine.hip", cwd=tmp_path)
    (kernel,) = describe(tmp_path, tmp_path / "mine-gfx90a.kernels")
    assert kernel.variant == json.loads(variants)["variants"][0]["name"]
    assert metadata(kernel)["kernarg_segment_size"] == kernel.args_size
