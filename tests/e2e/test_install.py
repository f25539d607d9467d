"""What `cmake --install` puts in place works after a move, and holds nothing of the tests."""

import re
import shutil

import pytest
from consumer import PRODUCT, must, with_cmake, with_find_package, with_pkg_config
from harness import BUILD, DEVCTL, DEVD, ROOT, json_lines, run

SANITIZERS = re.findall(r"^DEVD_SANITIZE:\w+=(.+)", (BUILD / "CMakeCache.txt").read_text(), re.M)
pytestmark = pytest.mark.skipif(bool(SANITIZERS), reason="sanitizers add nothing to these")


def install(prefix, *options):
    must("cmake", "--install", BUILD, "--prefix", prefix, *options)
    return {str(path.relative_to(prefix)) for path in prefix.rglob("*") if not path.is_dir()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    install(folder / "first")
    return (folder / "first").rename(folder / "moved")


def product(program, daemon):
    return must(program, env={"DEVD_ENDPOINT": daemon.endpoint})


def needs_shared_library(program):
    return "[libdevclient.so.0]" in must("readelf", "--dynamic", program)


def test_the_installed_programs_run_the_main_job(prefix):
    programs = {path.name for path in (prefix / "bin").iterdir()}
    assert programs == {"devd", "devctl", "devd-build-kernels", "devd-start"}
    assert {path.name.split(".")[0] for path in prefix.rglob("lib*.*")} == {"libdevclient"}

    job = ("--local", "-d", "cpu:0", "--json", "bench", "matmul", "--m", 3, "--n", 5, "--k", 7)
    assert json_lines(run(prefix / "bin" / "devctl", *job, "--iters", 1))[0]["verified"]


def test_the_two_components_share_out_every_file(tmp_path):
    client = install(tmp_path / "client", "--component", "client")
    daemon = install(tmp_path / "daemon", "--component", "daemon")
    assert {"bin/devctl", "include/devclient.h", "share/man/man3/libdevclient.3"} <= client
    assert {"bin/devd", "share/man/man8/devd.8"} <= daemon
    assert not client & daemon and client | daemon == install(tmp_path / "both")


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("compiler", "source"), [("cc", "matmul.c"), ("c++", "matmul.cpp")])
def test_the_example_builds_with_pkg_config(prefix, daemon, tmp_path, compiler, source, static):
    program = with_pkg_config(prefix, tmp_path, [compiler], source, static)
    assert needs_shared_library(program) != static
    assert product(program, daemon) == PRODUCT


def test_the_example_builds_with_find_package(prefix, daemon, tmp_path):
    shared, static = with_find_package(prefix, tmp_path)
    assert needs_shared_library(shared) and not needs_shared_library(static)
    assert product(shared, daemon) == product(static, daemon) == PRODUCT


def test_fetch_content_builds_the_library_alone_and_leaves_its_parent_as_it_was(daemon, tmp_path):
    repository = tmp_path / "devd"
    for folder in ("client", "cmake", "kernels", "proto"):
        shutil.copytree(ROOT / folder, repository / folder)
    shutil.copy(ROOT / "CMakeLists.txt", repository)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "All"), ("tag", "v")):
        must("git", *identity, *step, cwd=repository)

    lists = f"""project(app C)
        include(FetchContent)
        FetchContent_Declare(devd GIT_REPOSITORY "file://{repository}" GIT_TAG v)
        FetchContent_MakeAvailable(devd)
        add_executable(app matmul.c)
        target_link_libraries(app devclient::devclient)
    """
    build = with_cmake(tmp_path / "app", lists, "-GUnix Makefiles")
    assert product(build / "app", daemon) == PRODUCT

    flags = (build / "CMakeFiles" / "app.dir" / "flags.make").read_text()
    assert re.findall(r"^C_(\w+) = *(\S.*)", flags, re.M) == [
        ("INCLUDES", f"-I{build}/_deps/devd-src/client/include")
    ]
    cache = (build / "CMakeCache.txt").read_text()
    assert "\nCMAKE_BUILD_TYPE:STRING=\n" in cache
    assert not re.search("microhttpd|inih|HIP_COMPILER|CMAKE_INSTALL_LIBDIR", cache)
    assert not (build / "compile_commands.json").exists()
    must("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def words_of_page(prefix, name):
    [page] = prefix.glob(f"share/man/man?/{name}.?")
    must("mandoc", "-Tlint", "-Wwarning", page)
    return set(re.sub(".\b", "", must("mandoc", "-Tutf8", "-Owidth=900", page)).split())


def test_the_man_pages_say_all_that_the_help_and_the_header_do(prefix):
    def words_of_help(*command):
        return set(
            re.sub(r"^(Usage|\w.*(?=:$)):", "", must(*command, "--help"), flags=re.M).split()
        )

    assert not words_of_help(DEVD) - words_of_page(prefix, "devd")
    page = words_of_page(prefix, "devctl")
    for command in ([], ["test"], ["recipe"], ["bench", "matmul"]):
        assert not words_of_help(DEVCTL, *command) - page

    header = "".join(path.read_text() for path in (prefix / "include").glob("devclient*.h"))
    functions = set(re.findall(r"dev_\w+(?=\()", header))
    page = " ".join(words_of_page(prefix, "libdevclient"))
    assert "dev_matmul" in functions and functions == set(re.findall(r"dev_\w+(?=\()", page))
