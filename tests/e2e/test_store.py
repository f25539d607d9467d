"""The store under a real daemon: its directory, disks that fail, and kills."""

import hashlib
import os
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import checkpoint_files as files
import msgpack
import pytest
from faults import device, faulty_daemon
from harness import DEVCTL, DEVD, PATIENCE, Daemon, devctl, eventually, json_lines, run

MIB = 1 << 20
OLD = {f"w{i}": files.tensor("U8", MIB // 4 + i) for i in range(8)} | {"b": files.tensor("F32", 9)}
NEW = {name: files.tensor(each["dtype"], *each["shape"]) for name, each in OLD.items()}
BYTES = sum(len(each["data"]) for each in OLD.values())


@pytest.fixture
def state(tmp_path):
    files.write(tmp_path / "old.safetensors", OLD)
    files.write(tmp_path / "new.safetensors", NEW)
    return tmp_path / "state"


def start(state, *args, **options):
    return Daemon("--device", "cpu:0", "--threads", 1, "--state-dir", state, *args, **options)


def start_after(setup, state):
    """A daemon in a mount namespace of its own, after a shell command on the folder $0."""
    if run("unshare", "-rm", "true").returncode != 0:
        pytest.skip("this host allows no mount namespace")
    state.mkdir(exist_ok=True)
    shell = ("-rm", "sh", "-c", setup + ' && exec "$@"', state)
    devd = (DEVD, "--device", "cpu:0", "--state-dir", state, "--store-size", "1G")
    return Daemon(*shell, *devd, program="unshare")


def try_load(daemon, state, which, *args, name="m"):
    path = state.parent / f"{which}.safetensors"
    return daemon.devctl("module", "load", name, path, "--json", *args)


def load(*args, **options):
    return json_lines(try_load(*args, **options))[0]


def listed(daemon):
    return json_lines(daemon.devctl("module", "list", "--json"))


def saved(daemon, state, name="m"):
    path = state.parent / "saved.safetensors"
    result = daemon.devctl("module", "save", name, path)
    assert result.returncode == 0, result.stderr
    return files.read(path)[0]


def kill_worker(daemon):
    before = daemon.info()["devices"][0]
    os.kill(before["worker_pid"], signal.SIGKILL)

    def replaced():
        now = daemon.info()["devices"][0]
        return now["restarts"] > before["restarts"] and now["state"] == "ready"

    eventually(replaced)


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_mode) for path in folder.rglob("*")}


def test_modules_come_back_as_their_durability_says(state):
    with start(state) as daemon:
        assert load(daemon, state, "old", "--keep")["bytes_sent"] == BYTES
        assert load(daemon, state, "new", name="../../n")["durability"] == "stored"
        kill_worker(daemon)
        assert (saved(daemon, state), saved(daemon, state, "../../n")) == (OLD, NEW)
        daemon.stop(signal.SIGKILL)
    with start(state) as daemon:
        assert saved(daemon, state) == OLD
        assert [(m["name"], m["state"]) for m in listed(daemon)] == [("m", "ready")]
        assert load(daemon, state, "new")["bytes_sent"] == 0
    assert not list(state.parent.rglob("n"))


def test_a_replacement_of_a_kept_module_is_kept_or_refused(state):
    with start(state) as daemon:
        load(daemon, state, "old", "--keep")
    with start(state, "--store-size", "3M") as daemon:
        refused = try_load(daemon, state, "new")
        assert refused.returncode == 1 and "the name stays as it was" in refused.stderr
        assert saved(daemon, state) == OLD
    with start(state) as daemon:
        assert saved(daemon, state) == OLD
        assert load(daemon, state, "new")["durability"] == "kept"
        daemon.stop(signal.SIGKILL)
    with start(state) as daemon:
        assert saved(daemon, state) == NEW


def test_a_kept_module_with_a_damaged_blob_fails_and_is_mended_by_a_load(state):
    with start(state) as daemon:
        load(daemon, state, "old", "--keep")
    largest = max((state / "store" / "packs").iterdir(), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[MIB // 8] ^= 1
    largest.write_bytes(content)
    with start(state) as daemon:
        eventually(lambda: listed(daemon)[0]["state"] == "failed")
        assert "w7" in listed(daemon)[0]["detail"]
        assert daemon.info()["devices"][0]["memory_used"] == 0
        assert load(daemon, state, "old", "--keep")["bytes_sent"] == len(OLD["w7"]["data"])
    with start(state) as daemon:
        assert saved(daemon, state) == OLD


def test_a_kill_at_any_point_leaves_the_old_module_or_the_new(state):
    """The points are fractions of the time that a whole load took, once a first pack exists."""
    points, packs = int(os.environ.get("DEVD_KILL_POINTS", 8)), state / "store" / "packs"
    kept, seconds = None, 0
    for point in range(points + 2):
        with start(state, "--store-size", "5M") as daemon:
            found = saved(daemon, state) if kept else None
            assert point < 2 or found in kept
            fresh = {name: files.tensor(t["dtype"], *t["shape"]) for name, t in OLD.items()}
            path = files.write(state.parent / "fresh.safetensors", fresh)
            before = set(packs.iterdir())
            command = (DEVCTL, "-e", daemon.endpoint, "module", "load", "m", path, "--keep")
            client = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            while client.poll() is None and set(packs.iterdir()) <= before:
                time.sleep(0.0005)
            began = time.monotonic()
            if point == 0:
                assert client.wait(PATIENCE) == 0
                seconds = min(time.monotonic() - began, 1)
            time.sleep(seconds * max(point - 1, 0) / points)
            acknowledged = client.poll() == 0
            daemon.stop(signal.SIGKILL)
            client.kill()
            client.wait()
            kept = [fresh] if acknowledged else [found, fresh]
        assert sum(path.stat().st_size for path in packs.iterdir()) <= 5 * MIB


def assert_only_volatile(daemon, state, reason):
    loaded = load(daemon, state, "new", name="n")
    assert loaded["durability"] == "volatile" and reason in loaded["detail"]
    refused = try_load(daemon, state, "new", "--keep", name="k")
    assert refused.returncode == 1 and reason in refused.stderr
    assert saved(daemon, state, "n") == NEW and "k" not in [m["name"] for m in listed(daemon)]


def test_on_a_full_disk_a_module_is_volatile(state):
    with start_after('mount -t tmpfs -o size=3m none "$0"', state) as daemon:
        assert load(daemon, state, "old", "--keep")["durability"] == "kept"
        assert_only_volatile(daemon, state, "No space left on device")
        kill_worker(daemon)
        assert saved(daemon, state) == OLD and len(listed(daemon)) == 1


def seen_by(daemon, folder):
    """The folder as it is in the daemon's namespace."""
    return Path(f"/proc/{daemon.process.pid}/root{folder}")


def test_unused_blobs_leave_a_reserve_and_give_way_to_a_kept_module(state):
    mount = 'mount -t tmpfs -o size=20m none "$0" && head -c 15M /dev/zero > "$0"/other'
    with start_after(mount, state) as daemon:
        for i in range(12):
            files.write(state.parent / "junk.safetensors", {"w": files.tensor("U8", MIB // 2 + i)})
            assert load(daemon, state, "junk", name="junk")["durability"] == "stored"
            assert shutil.disk_usage(seen_by(daemon, state)).free >= MIB
        assert load(daemon, state, "old", "--keep")["durability"] == "kept"
        assert shutil.disk_usage(seen_by(daemon, state)).free >= MIB


def test_unused_blobs_go_while_another_program_fills_the_disk(state):
    with start_after('mount -t tmpfs -o size=20m none "$0"', state) as daemon:
        disk = seen_by(daemon, state)
        load(daemon, state, "old", "--keep")
        load(daemon, state, "new", name="n")
        json_lines(daemon.devctl("module", "drop", "n", "--json"))
        (disk / "other").write_bytes(bytes(shutil.disk_usage(disk).free))
        eventually(lambda: shutil.disk_usage(disk).free >= MIB)
        assert shutil.disk_usage(disk).free < 2 * MIB
        kill_worker(daemon)
        assert saved(daemon, state) == OLD


def test_a_start_on_a_disk_that_has_filled_evicts_only_unused_blobs(state):
    with start(state.parent / "before") as daemon:
        load(daemon, state, "old", "--keep")
        load(daemon, state, "new", name="n")
    mount = 'mount -t tmpfs -o size=20m none "$0" && cp -a "$0"/../before/store "$0"'
    with start_after(mount + ' && ! cat /dev/zero > "$0"/other', state) as daemon:
        assert shutil.disk_usage(seen_by(daemon, state)).free >= MIB
        assert saved(daemon, state) == OLD


@pytest.mark.parametrize("used_before", [True, False])
def test_on_a_read_only_disk_a_module_is_volatile(state, used_before):
    if used_before:
        with start(state) as daemon:
            load(daemon, state, "old", "--keep")
    with start_after('mount --bind "$0" "$0" && mount -o remount,bind,ro "$0"', state) as daemon:
        assert_only_volatile(daemon, state, "Read-only file system")
        if used_before:
            assert load(daemon, state, "old", name="again")["bytes_sent"] == 0
            assert try_load(daemon, state, "new").returncode == 1
            refused = daemon.devctl("module", "drop", "m")
            assert refused.returncode == 1 and "would come back" in refused.stderr
            assert saved(daemon, state) == OLD


def test_a_second_daemon_cannot_share_a_directory(state):
    with start(state / "devd") as first:
        holder = f"in use by another devd, process {first.process.pid} "
        second = run(
            DEVD, "--device", "cpu:0", "--listen", "127.0.0.1:0", "--state-dir", state / "devd"
        )
        assert (second.returncode, second.stdout) == (1, "") and holder in second.stderr
        with Daemon("--device", "cpu:0", env={"XDG_STATE_HOME": str(state)}) as by_default:
            assert "warning" in by_default.log() and holder in by_default.log()
            assert_only_volatile(by_default, state, holder)


def test_a_newer_format_is_left_untouched(state):
    (state / "store" / "packs").mkdir(parents=True)
    (state / "store" / "version").write_text("devd store 2\n")
    (state / "store" / "packs" / "0000000000000001").write_text("from the future")
    before = snapshot(state)
    with start(state) as daemon:
        assert_only_volatile(daemon, state, '"devd store 2"')
    assert snapshot(state) == before


def test_a_folder_that_is_not_a_store_is_left_untouched(state):
    (state / "store" / "packs").mkdir(parents=True)
    for name in ("draft", "lock", "packs/0000000000000001"):
        (state / "store" / name).write_text("somebody's own")
    before = snapshot(state)
    with start(state) as daemon:
        assert_only_volatile(daemon, state, "no store of devd's")
    assert snapshot(state) == before


def sealed(content):
    return content + hashlib.sha256(content).digest()


def key(blob):
    return hashlib.sha256(blob).digest() + struct.pack("<Q", len(blob))


def test_version_1_is_read_and_written_as_documented(state):
    """These bytes follow docs/store.md and are promised for ever: change the daemon, not them."""
    vector, double = struct.pack("<3f", 1, 2, 3), struct.pack("<d", 4)
    tensors = {
        "a": {"dtype": "F64", "shape": [1], "data": double},
        "b": {"dtype": "F32", "shape": [3], "data": vector},
    }
    records = [
        [1, "a", 0, 5, [8], 5, key(double)[:32], "f64", [1]],
        [1, "b", 0, 1, [3], 1, key(vector)[:32]],
        [3, "format", b"pt"],
    ]
    manifest = b"".join(map(msgpack.packb, records))
    blobs = [double, vector, manifest]
    keys = b"".join(map(key, blobs))
    store, name = state / "store", hashlib.sha256("cpu:0 modèle".encode()).hexdigest()
    for part in ("packs", "modules"):
        (store / part).mkdir(parents=True)
    (store / "version").write_text("devd store 1\n")
    with start(state) as daemon:
        load(daemon, state, "old")
        owner = listed(daemon)[0]["owner"].encode()
    head = sealed(struct.pack("<8sQ64s", b"devdpack", 4, owner))
    struck = struct.pack("<32sQ", b"", 2)
    (store / "packs" / "00000000000000ab").write_bytes(
        b"".join([head, struck, keys, b"??", *blobs])
    )
    about = struct.pack("<8s256s32s64sQQ", b"devdkept", "modèle".encode(), b"cpu:0", owner, 2, 20)
    record = sealed(about + key(manifest) + struct.pack("<Q", 3) + keys)
    (store / "modules" / name).write_bytes(record)
    with start(state) as daemon:
        assert saved(daemon, state, "modèle") == tensors
        (store / "modules" / name).unlink()
        assert load(daemon, state, "saved", "--keep", name="modèle")["bytes_sent"] == 0
    assert (store / "modules" / name).read_bytes() == record


def test_a_kept_module_outlives_limits_that_are_lowered_below_it(state):
    with start(state) as daemon:
        load(daemon, state, "old", "--keep")
    with start(state, "--store-size", "1M", "--user-memory", "1M") as daemon:
        assert saved(daemon, state) == OLD
        assert try_load(daemon, state, "new", "--keep").returncode == 1
    with start(state) as daemon:
        assert saved(daemon, state) == OLD


def test_a_restore_that_lacked_memory_is_tried_again_by_an_attach(state):
    """The owner then has a session, whose lowered limit must not bind the restore."""
    roomy, args = state.parent / "roomy", ("--state-dir", state)
    with faulty_daemon(args=args) as daemon:
        load(daemon, state, "old", "--keep")
    with faulty_daemon("full=alloc", off=roomy, args=(*args, "--user-memory", "1M")) as daemon:
        eventually(lambda: listed(daemon)[0]["state"] == "failed")
        refused = daemon.devctl("module", "save", "m", state.parent / "saved.safetensors")
        assert refused.returncode == 1 and "make room and attach it again" in refused.stderr
        roomy.touch()
        assert saved(daemon, state) == OLD
        assert [(m["state"], m["detail"]) for m in listed(daemon)] == [("ready", "")]


def test_a_private_daemon_leaves_nothing(state):
    path = state.parent / "old.safetensors"
    result = devctl(
        "--local", "module", "load", "m", path, "--json", env={"DEVD_STATE_DIR": str(state)}
    )
    assert json_lines(result)[0]["durability"] == "volatile" and not state.exists()


def test_workers_that_die_at_their_start_cost_no_module(state):
    off = state.parent / "off"
    off.touch()
    with faulty_daemon("segv=start", off=off, args=("--state-dir", state)) as daemon:
        load(daemon, state, "old")
        off.unlink()
        os.kill(device(daemon)["worker_pid"], signal.SIGKILL)
        eventually(lambda: device(daemon)["restarts"] >= 5)
        assert "cannot restore" not in daemon.log()
        off.touch()
        eventually(lambda: device(daemon)["state"] == "ready")
        assert saved(daemon, state) == OLD
