"""The tarballs, packages and wheels of `./run dist` need glibc 2.28 and nothing else."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from consumer import PRODUCT, must, with_find_package, with_pkg_config
from harness import PATIENCE, ROOT, Daemon, eventually, json_lines, run
from release import ARCHS, HOST, JOB, Release, artifact
from test_libraries import NO_ALGORITHMS

GLIBC = {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
GLIBC |= {"ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"}
USER = 54321  # not nobody, whom a daemon in a user namespace refuses


@pytest.fixture(scope="module")
def releases():
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        Path(name).chmod(0o755)
        for arch in ARCHS:
            Path(name, arch).mkdir()
        yield {arch: Release(arch, Path(name, arch)) for arch in ARCHS}


@pytest.fixture(params=ARCHS)
def release(releases, request):
    return releases[request.param]


@pytest.fixture
def native(releases):
    return releases.get(HOST) or pytest.skip(f"{HOST} was not built")


@pytest.fixture
def arm(releases):
    return releases.get("aarch64") or pytest.skip("aarch64 was not built")


def serve(release, folder, *options, **more):
    program = release.runnable(release.devd)
    if release.emulator and "--key" not in options:
        options += ("--insecure",)  # qemu lacks the netlink that names a loopback client's user
    return Daemon("--device", "cpu:0", "--state-dir", folder, *options, program=program, **more)


def defined(release, *args):
    lines = must(release.tool("nm"), "--portability", "--defined-only", *args).splitlines()
    return {line.split()[0] for line in lines if not line.endswith(":")}


def assert_needs_only_old_glibc(binary):
    text = must("readelf", "--wide", "--dynamic", "--version-info", "--program-headers", binary)
    assert set(re.findall(r"\(NEEDED\).*\[(.*)\]", text)) <= GLIBC
    assert "PATH)" not in text and re.search(r"GNU_STACK .* RW ", text)
    versions = re.findall(r"Name: (\S+)  Flags", text)
    assert all(re.fullmatch(r"GLIBC_2[.\d]+", version) for version in versions), versions
    assert max(int(version.split(".")[1]) for version in versions) <= 28
    if "AArch64" in must("readelf", "--file-header", binary):  # its kernels may have 64 KiB pages
        assert set(re.findall(r"^ +LOAD .* (\w+)$", text, re.M)) == {"0x10000"}


@pytest.mark.parametrize("name", ["bin/devd", "bin/devctl", "lib/libdevclient.so"])
def test_it_needs_only_glibc_2_28(release, name):
    assert_needs_only_old_glibc(release.prefix / name)


def test_no_bundled_symbol_can_reach_a_vendor_runtime_or_an_application(release):
    library = release.prefix / "lib" / "libdevclient.so"
    archive = library.with_suffix(".a")
    for names in defined(release, "--dynamic", library), defined(release, "--extern-only", archive):
        assert "dev_matmul" in names and not {name for name in names if name[:4] != "dev_"}
    assert all("@GLIBC_" in name for name in defined(release, "--dynamic", release.devd))  # stderr


def test_each_tarball_has_its_own_part_and_the_notices_of_what_it_bundles(release):
    common = {"jansson", "libsodium", "libstdc++", "libzmq", "msgpack-c", "openssl"}
    for name, program, notices in (
        ("devclient", "devctl", common),
        ("devd", "devd", common | {"inih", "libmicrohttpd"}),
    ):
        listing = must("tar", "-tf", release.tarball(name))
        assert re.findall(r"/bin/(devd|devctl)$", listing, re.M) == [program]
        assert set(re.findall(r"/notices/(.+)\.txt", listing)) == notices
        assert re.search(rf"/man/man./{program}\.", listing)


def test_a_plain_user_runs_the_main_job_with_no_network_and_only_glibc_2_28(native):
    libraries = native.folder / "glibc"
    libraries.mkdir()
    for name in GLIBC:
        if (native.sysroot / "lib64" / name).exists():
            shutil.copy(native.sysroot / "lib64" / name, libraries)
    jail = ["bwrap", "--unshare-all", "--clearenv", "--proc", "/proc", "--dev", "/dev"]
    jail += ["--tmpfs", "/tmp", "--ro-bind", libraries, "/lib64", "--symlink", "lib64", "/lib"]
    jail += ["--ro-bind", native.prefix, "/some where"]
    user = {"user": USER, "group": USER, "extra_groups": []} if os.getuid() == 0 else {}

    assert "version 2.28" in must(*jail, "/lib64/libc.so.6", **user)
    assert json_lines(run(*jail, "/some where/bin/devctl", "--local", *JOB, **user))[0]["verified"]


def test_the_daemon_has_every_kernel(release):
    program = release.devd.read_bytes()
    for arch in ("gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"):
        assert f"amdgcn-amd-amdhsa--{arch}".encode() in program
    listed = must(release.runnable(release.devctl), "--local", "-d", "cpu:0", "kernels", "--json")
    assert "portable" in listed
    unstripped = release.tools.parent / "build" / "bin" / "devd"
    sets = {"x86_64": "avx2 avx512 avx512_vnni avx512_bf16", "aarch64": "neon neon_dot"}
    names = defined(release, unstripped)
    for isa in sets[release.arch].split():
        assert any(re.fullmatch(f"dev_.*_{isa}", name) for name in names), isa


@pytest.mark.parametrize("static", [False, True])
def test_the_example_builds_against_the_tarball(release, tmp_path, static):
    with serve(release, tmp_path) as daemon:
        for compiler, source in ("gcc", "matmul.c"), ("g++", "matmul.cpp"):
            command = [release.tool(compiler), "-static-libgcc", "-Wl,--as-needed"]
            program = with_pkg_config(release.prefix, tmp_path, command, source, static)
            environment = {"DEVD_ENDPOINT": daemon.endpoint}
            assert must(release.runnable(program), env=environment) == PRODUCT


def test_an_application_may_have_its_own_libzmq_and_openssl(native, tmp_path):
    own = "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--no-as-needed -lzmq -lcrypto -ljansson -lstdc++"
    with serve(native, tmp_path) as daemon:
        for program in with_find_package(native.prefix, tmp_path, own):
            result = run(program, env={"DEVD_ENDPOINT": daemon.endpoint, "LD_DEBUG": "bindings"})
            assert result.stdout == PRODUCT and "libzmq.so" in result.stderr
            bindings = re.findall(r"binding file (\S+) \S+ to (\S+)", result.stderr)
            ours = {program.name, "libdevclient.so.0"}
            lenders = {Path(to).name for by, to in bindings if Path(by).name in ours}
            assert "libc.so.6" in lenders and lenders <= GLIBC | ours


def test_each_client_talks_to_each_daemon_with_keys(releases, release, tmp_path):
    for name in ("node", "user"):
        must(release.runnable(release.devctl), "keygen", tmp_path / name)
    keys = ("--key", tmp_path / "node", "--clients", tmp_path / "user.pub")
    with serve(release, tmp_path / "state", *keys) as daemon:
        for client in releases.values():
            keys = ("--key", tmp_path / "user", "--server-key", tmp_path / "node.pub")
            result = run(client.runnable(client.devctl), "-e", daemon.endpoint, *keys, *JOB)
            assert json_lines(result)[0]["verified"]


def has_keepalive(local_port, remote_port):
    """Whether that end of a loopback connection has its keepalive timer set."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    ends = [f"0100007F:{port:04X}" for port in (local_port, remote_port)]
    return any(row[1:3] == ends and row[5].startswith("02:") for row in rows)


def inheritable(pid):
    """The descriptors that a program which that process starts would get, but the first three."""
    found = []
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        flags = int(re.search(r"flags:\s+(\d+)", path.read_text())[1], 8)
        if int(path.name) > 2 and not flags & os.O_CLOEXEC:
            found.append(os.readlink(f"/proc/{pid}/fd/{path.name}"))
    return found


def test_the_daemon_s_libzmq_has_keepalive_and_close_on_exec(release, tmp_path):
    with serve(release, tmp_path) as daemon:
        port = int(daemon.endpoint.rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as peer:
            assert peer.recv(1)  # libzmq greets once it has set the connection up
            eventually(lambda: has_keepalive(port, peer.getsockname()[1]))
            assert inheritable(daemon.process.pid) == []


def test_the_client_s_libzmq_has_keepalive_and_close_on_exec(release):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        port = server.getsockname()[1]
        command = [release.runnable(release.devctl), "-e", f"127.0.0.1:{port}", "ping"]
        with subprocess.Popen(command) as client:
            try:
                while True:  # the library first tries the address with a connection of its own
                    peer, (_, client_port) = server.accept()
                    with peer:
                        if peer.recv(1):
                            eventually(lambda at=client_port: has_keepalive(at, port))
                            assert inheritable(client.pid) == []
                            break
            finally:
                client.kill()


def test_the_host_s_openssl_configuration_is_not_read(release, tmp_path):
    (tmp_path / "openssl.cnf").write_text(NO_ALGORITHMS)
    environment = {"OPENSSL_CONF": str(tmp_path / "openssl.cnf")}
    size = 1 << 17  # enough to be given a fingerprint
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    checkpoint = tmp_path / "model.safetensors"
    checkpoint.write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    with serve(release, tmp_path / "state", env=environment) as daemon:
        devctl = (release.runnable(release.devctl), "-e", daemon.endpoint)
        must(*devctl, "module", "load", "model", checkpoint, env=environment)


@pytest.mark.parametrize(
    ("cpu", "isa", "cases"),
    [("cortex-a72", "neon", "*"), ("neoverse-n1", "neon_dot", "*matmul.*int8*")],
)
def test_arm_passes_the_conformance_suite(arm, tmp_path, cpu, isa, cases):
    environment = {"QEMU_CPU": cpu} if arm.emulator else {"DEVD_CPU_ISA": isa}
    with serve(arm, tmp_path, env=environment) as daemon:
        devctl = (arm.runnable(arm.devctl), "-e", daemon.endpoint)
        [row] = json_lines(run(*devctl, *JOB, "--dtype", "int8"))
        assert row["kernel"].endswith(isa)
        suite = ("--json", "test", "--filter", cases, "--jobs", 2, "--case-timeout", 900)
        rows = json_lines(run(*devctl, *suite, timeout=3600))
    outcomes = Counter(row["outcome"] for row in rows if "outcome" in row)
    print(isa, outcomes)
    assert outcomes["passed"] > 100 and len(outcomes) == 1


def test_the_packages_hold_what_the_tarballs_do(release, tmp_path):
    def files(root):
        paths = [path for path in root.rglob("*") if not path.is_dir()]
        return {str(path.relative_to(root)).replace("lib64/", "lib/") for path in paths}

    debian = {"x86_64": "amd64", "aarch64": "arm64"}[release.arch]
    for name in ("devd", "devclient"):
        must("dpkg-deb", "--extract", artifact(f"{name}_*_{debian}.deb"), tmp_path / "deb")
        rpm = artifact(f"{name}-*.{release.arch}.rpm")
        must(
            "rpm",
            "--install",
            "--root",
            tmp_path / "rpm",
            "--nodeps",
            "--noscripts",
            "--ignorearch",
            rpm,
        )
        needs = must("rpm", "--query", "--requires", "--package", rpm)
        assert set(re.findall(r"^([\w-]+\.so[.\d]*)\(", needs, re.M)) <= GLIBC
    assert files(tmp_path / "deb" / "usr") == files(release.prefix)
    assert files(tmp_path / "rpm" / "usr") == files(release.prefix)


def test_the_wheel_is_manylinux_2_28(release, tmp_path):
    wheel = artifact(f"devclient-*manylinux_2_28_{release.arch}*.whl")
    verdict = " ".join(must(sys.executable, "-m", "auditwheel", "show", wheel).split())
    [minor] = re.findall(
        rf'consistent with the following platform tag: "manylinux_2_(\d+)_{release.arch}"', verdict
    )
    assert int(minor) <= 28
    zipfile.ZipFile(wheel).extractall(tmp_path)
    [extension] = tmp_path.rglob("*.so*")
    assert_needs_only_old_glibc(extension)
    assert all(
        name.startswith(("PyInit_", "dev_")) for name in defined(release, "--dynamic", extension)
    )


def test_the_wheel_installs_offline_and_multiplies(native, tmp_path):
    wheel = artifact(f"devclient-*manylinux_2_28_{HOST}*.whl")
    must(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--target",
        tmp_path,
        wheel,
    )
    script = """if True:
        import devclient, numpy, zmq
        a = numpy.arange(4, dtype="f").reshape(2, 2)
        with devclient.connect() as dev:
            print(devclient.__file__, (dev.tensor(a) @ dev.tensor(a)).numpy().tolist())
    """
    with serve(native, tmp_path / "state") as daemon:
        output = must(
            sys.executable, "-c", script, cwd=tmp_path, env={"DEVD_ENDPOINT": daemon.endpoint}
        )
    assert output == f"{tmp_path}/devclient/__init__.py [[2.0, 3.0], [6.0, 11.0]]\n"


def conda_python(package):
    prefix = ROOT / "build" / "check" / package.replace("=", "-")
    if not prefix.exists():
        create = ("create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge")
        must("micromamba", *create, package, timeout=1200)
    return prefix


@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_the_extension_runs_on_3_10_when_built_with_later_headers(native, tmp_path, version):
    headers = conda_python(f"python={version}") / "include" / f"python{version}"
    includes = [f"-I{folder}" for folder in (headers, ROOT, native.prefix / "include")]
    sources = (ROOT / "client" / "python" / "native").glob("*.c")
    inputs = (*includes, *sources, native.prefix / "lib" / "libdevclient.a", "-ldl", "-lrt", "-lm")
    must(native.tool("gcc"), "-shared", "-fPIC", *inputs, "-pthread", "-o", tmp_path / "_native.so")
    (tmp_path / "devclient").mkdir()  # with the one module that it imports, which needs no NumPy
    shutil.copy(ROOT / "client" / "python" / "devclient" / "_errors.py", tmp_path / "devclient")
    script = """if True:
        import ctypes, sys, _native
        data = ctypes.create_string_buffer(b"abc")
        print([_native.memory_equals(ctypes.addressof(data), each) for each in (b"abc", b"abd")])
        connection = _native.connect(False, None, None, None, None, None, 0, True)
        counts = []
        for _ in range(3):
            for _ in range(100):
                with connection:
                    pass
            counts.append(sys.getrefcount(None))
        print(counts[2] - counts[1])
    """
    python = conda_python("python=3.10") / "bin" / "python"
    with serve(native, tmp_path / "state") as daemon:
        output = must(python, "-c", script, cwd=tmp_path, env={"DEVD_ENDPOINT": daemon.endpoint})
    assert output == "[True, False]\n0\n"


def test_a_free_threaded_python_is_refused_by_name(tmp_path):
    python = conda_python("python-freethreading=3.13") / "bin" / "python"
    options = ("-DSKBUILD=2", "-DDEVD_DAEMON=OFF", f"-DPython_EXECUTABLE={python}")
    result = run("cmake", "-S", ROOT, "-B", tmp_path, *options)
    assert result.returncode == 1 and "is a free-threaded Python" in " ".join(result.stderr.split())
