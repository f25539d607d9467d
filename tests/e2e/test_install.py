"""What `cmake --install` puts in place works, and holds nothing of the tests."""

from harness import BUILD, json_lines, run


def test_the_installed_programs_run_the_main_job(tmp_path):
    result = run("cmake", "--install", BUILD, "--prefix", tmp_path)
    assert result.returncode == 0, result.stderr
    programs = {path.name for path in (tmp_path / "bin").iterdir()}
    assert programs == {"devd", "devctl", "devd-build-kernels"}
    assert {path.name.split(".")[0] for path in tmp_path.rglob("lib*.*")} == {"libdevclient"}
    assert (tmp_path / "include" / "devclient.h").exists()

    job = ("--local", "-d", "cpu:0", "--json", "bench", "matmul", "--m", 3, "--n", 5, "--k", 7)
    assert json_lines(run(tmp_path / "bin" / "devctl", *job, "--iters", 1))[0]["verified"]
