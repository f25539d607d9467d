"""Builds the example as an application's author would: in a folder of their own."""

import shlex
import shutil

from harness import ROOT, run

PRODUCT = "58 64\n139 154\n"


def must(*command, **options):
    """Runs a command that has to succeed, and returns its output."""
    result = run(*command, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


def copy_example(folder):
    folder.mkdir(exist_ok=True)
    for name in ("matmul.c", "matmul.cpp"):
        shutil.copy(ROOT / "client" / "examples" / "matmul.c", folder / name)


def with_pkg_config(prefix, folder, compiler, source, static=False):
    """Returns the program. `compiler` is a command and its flags."""
    copy_example(folder)
    [description] = prefix.rglob("devclient.pc")
    query = ("pkg-config", "--cflags", "--libs", *["--static"] * static, "devclient")
    flags = shlex.split(must(*query, env={"PKG_CONFIG_PATH": str(description.parent)}))
    if static:
        flags[flags.index("-ldevclient")] = "-l:libdevclient.a"
    else:
        flags.append(f"-Wl,-rpath,{description.parents[1]}")
    must(*compiler, "-Wall", "-Wextra", "-Wpedantic", "-Werror", source, *flags, cwd=folder)
    return folder / "a.out"


def with_cmake(folder, lists, *options):
    """Builds a project whose CMakeLists.txt goes on with `lists`, and returns the build folder."""
    copy_example(folder)
    (folder / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.16)\n" + lists)
    must("cmake", "-S", folder, "-B", folder / "build", *options)
    must("cmake", "--build", folder / "build", timeout=600)
    return folder / "build"


def with_find_package(prefix, folder, *options):
    """Returns two programs: C on the shared library, and C++ on the static one."""
    lists = """project(app C CXX)
        find_package(devclient 0.1 REQUIRED)
        find_package(devclient REQUIRED)
        add_executable(shared matmul.c)
        target_link_libraries(shared devclient::devclient)
        add_executable(static matmul.cpp)
        target_link_libraries(static devclient::static)
    """
    build = with_cmake(folder, lists, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    return build / "shared", build / "static"
