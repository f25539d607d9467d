"""Connections, garbage collection, threads, signals, fork and exit."""

import dis
import gc
import os
import signal
import socket
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import PATIENCE, Daemon, eventually, json_lines, run

import devclient

BIG = 8 << 20


def is_waiting(thread):
    """Whether it is past the last argument of a read, and so inside the extension.

    The caller is another thread, which could not run unless the GIL were free.
    """
    frame, code = sys._current_frames()[thread.ident], devclient.Tensor._read_into.__code__
    (last,) = (step.offset for step in dis.get_instructions(code) if step.argval == "nbytes")
    return frame.f_code is code and frame.f_lasti > last


def when_waiting(action):
    waiter = threading.current_thread()
    thread = threading.Thread(target=lambda: (eventually(lambda: is_waiting(waiter)), action()))
    thread.start()
    return thread


@pytest.fixture
def on_signal():
    """Installs a handler, and has the signal arrive during this thread's next read."""
    threads, before = [], signal.getsignal(signal.SIGINT)

    def arrange(handler):
        signal.signal(signal.SIGINT, handler)
        threads.append(when_waiting(lambda: os.kill(os.getpid(), signal.SIGINT)))

    yield arrange
    for thread in threads:
        thread.join()
    signal.signal(signal.SIGINT, before)


def test_connecting(daemon, node, monkeypatch):
    monkeypatch.setenv("DEVD_ENDPOINT", daemon.endpoint)
    with devclient.connect(device="cpu:1") as dev:
        assert (dev.endpoint, dev.device.name) == (daemon.endpoint, "cpu:1")
        tensor = dev.zeros(1)
    assert dev.closed
    with pytest.raises(devclient.DisconnectedError, match="closed"):
        tensor.numpy()
    tensor.free()
    with pytest.raises(devclient.NotFoundError, match="cpu:0"):
        devclient.connect(device="hip:7")
    with pytest.raises(devclient.InvalidError, match="seconds above 0"):
        devclient.connect(timeout=0)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError):
            devclient.connect(f"127.0.0.1:{unused.getsockname()[1]}", timeout=0.2)


def test_keys(tmp_path):
    keys = {name: devclient.create_key(tmp_path / name) for name in ("node", "known", "unknown")}
    (tmp_path / "clients").write_text(f"{keys['known']} alice\n")
    options = ("--key", tmp_path / "node", "--clients", tmp_path / "clients")
    with Daemon("--device", "cpu:0", "--state-dir", tmp_path / "state", *options) as daemon:
        with devclient.connect(
            daemon.endpoint, key=tmp_path / "known", server_key=keys["node"]
        ) as dev:
            assert dev.tensor([3]).numpy() == 3
        with pytest.raises(devclient.DeniedError):
            devclient.Node(
                daemon.endpoint, key=tmp_path / "unknown", server_key=tmp_path / "node.pub"
            )


def test_a_node_answers_questions(daemon, dev):
    with devclient.Node(daemon.endpoints[1]) as node:
        node.ping()
        info = node.info()
        assert info.version == devclient.__version__
        assert [device.name for device in info.devices] == ["cpu:0", "cpu:1"]
        assert info.devices[0].worker_pid == dev.device.worker_pid
        kernels = json_lines(daemon.devctl("kernels", "--json"))
        assert [kernel.name for kernel in node.kernels()] == [row["name"] for row in kernels]
        hip = next(backend for backend in node.diagnose() if backend.kind == "hip")
        assert any("libamdhip64" in library.path for library in hip.libraries)
        node.end_session(max(session.id for session in node.sessions()))
    with pytest.raises(devclient.DisconnectedError) as caught:
        eventually(dev.wait)
    assert caught.value.status == "session lost"


def test_collection_frees_the_device_with_no_further_call(either, memory_used):
    eventually(lambda: memory_used() < BIG)
    cycle = [either.zeros(BIG, "uint8")]
    cycle.append(cycle)
    either.wait()
    eventually(lambda: memory_used() >= BIG)
    del cycle
    gc.collect()
    eventually(lambda: memory_used() < BIG)


def test_a_loop_of_temporaries_fits_in_little_memory(small_daemon):
    with devclient.connect(small_daemon.endpoint) as dev:
        for _ in range(100):
            dev.zeros(1 << 19, "uint8")
        dev.wait()
        with pytest.raises(devclient.ResourceError, match="MiB"):
            dev.zeros(BIG, "uint8").numpy()


def test_a_dropped_session_closes(daemon, node):
    eventually(lambda: node.info().sessions == 0)
    tensor = devclient.connect(daemon.endpoint).tensor([1])
    assert tensor.numpy() == 1
    del tensor
    assert eventually(lambda: node.info().sessions == 0)


def test_ctrl_c_leaves_the_session_usable(either, stalled, on_signal):
    tensor = either.tensor([1, 2])
    with stalled(either), pytest.raises(KeyboardInterrupt):
        on_signal(signal.default_int_handler)
        tensor.numpy()
    assert tensor.numpy().tolist() == [1, 2]


def test_ctrl_c_ends_the_wait_for_a_turn(dev, on_signal):
    tensor, taken, finished = dev.tensor([1]), threading.Event(), threading.Event()

    def hold():
        with dev.record():
            devclient.fill(tensor, 2)
            taken.set()
            finished.wait(PATIENCE)

    with ThreadPoolExecutor() as pool:
        holder = pool.submit(hold)
        taken.wait(PATIENCE)
        with pytest.raises(KeyboardInterrupt):
            on_signal(signal.default_int_handler)
            tensor.numpy()
        finished.set()
    holder.result()


def test_a_timeout_leaves_the_session_usable(either, stalled):
    tensor = either.tensor([1])
    with stalled(either), pytest.raises(TimeoutError):
        either.set_timeout(0.01)
        tensor.numpy()
    either.set_timeout(None)
    assert tensor.numpy() == 1


def test_a_handler_may_drop_tensors_but_not_use_the_session(dev, stalled, on_signal, memory_used):
    tensor, doomed = dev.tensor([1]), [dev.zeros(BIG, "uint8")]
    dev.wait()
    with stalled(dev), pytest.raises(devclient.InvalidError, match="middle of another call"):
        on_signal(lambda *_: (doomed.clear(), dev.wait()))
        tensor.numpy()
    eventually(lambda: memory_used() < BIG)
    assert tensor.numpy() == 1


def test_a_handler_may_close_the_session(dev, stalled, on_signal):
    tensor = dev.tensor([1])
    with stalled(dev), pytest.raises(devclient.DisconnectedError, match="closed"):
        on_signal(lambda *_: dev.close())
        tensor.numpy()


def test_closing_ends_another_threads_wait(either, stalled):
    tensor, doomed = either.tensor([1]), [either.zeros(1)]
    with stalled(either):
        closer = when_waiting(lambda: (doomed.clear(), either.close()))
        with pytest.raises(devclient.DisconnectedError, match="closed"):
            tensor.numpy()
        closer.join()


def test_threads_share_a_session(either):
    def work(seed):
        for step in range(100):
            value = np.full((2, 2), seed + step, np.float32)
            cycle = [either.tensor(value)]
            cycle.append(cycle)
            assert ((cycle[0] @ cycle[0]).numpy() == value @ value).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_forked_workers(daemon):
    script = """if True:
        import gc, multiprocessing, sys, threading
        import devclient
        dev = devclient.connect(sys.argv[1])
        tensor, other = dev.tensor([7]), dev.tensor([8])

        def work(number):
            global other
            try:
                tensor.numpy()
            except devclient.DisconnectedError as error:
                assert error.status == "used after fork"
                other = None
                gc.collect()
                dev.close()
                with devclient.connect(sys.argv[1]) as own:
                    return int(own.tensor(number).numpy())

        def hold():
            with dev.record():
                devclient.fill(tensor, 0)
                taken.set()
                finished.wait()

        taken, finished = threading.Event(), threading.Event()
        threading.Thread(target=hold).start()
        taken.wait()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(work, range(4)))
        finished.set()
        print(tensor.numpy(), other.numpy())
    """
    result = run(sys.executable, "-c", script, daemon.endpoints[1])
    assert (result.returncode, result.stdout) == (0, "[0, 1, 2, 3]\n[7] [8]\n"), result.stderr


def test_exit_with_everything_still_open(daemon):
    script = """if True:
        import sys, threading
        import devclient
        dev = devclient.connect(sys.argv[1])
        cycle = [dev.zeros(1 << 20), dev.zeros(9).start_read()]
        cycle.append(cycle)
        started = threading.Event()

        def busy():
            try:
                while True:
                    dev.zeros(9).numpy()
                    started.set()
            except devclient.DisconnectedError:
                pass

        threading.Thread(target=busy, daemon=True).start()
        started.wait()
    """
    result = run(sys.executable, "-c", script, daemon.endpoint)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_borrowed_array_outlives_a_session_in_a_cycle(daemon):
    """The collector may take the array first, and freeing the tensor then sends the queue."""
    code = f"""
import gc, numpy, devclient
for endpoint in {daemon.endpoints}:
    dev = devclient.connect(endpoint)
    cycle = [dev.zeros(16 << 20, "uint8") for _ in range(4)]
    for tensor in cycle:
        tensor.write(numpy.empty(16 << 20, "uint8"), borrow=True)
    cycle.append(cycle)
    del dev, cycle, tensor
    gc.collect()
"""
    result = run(sys.executable, "-c", code, env={"MALLOC_MMAP_THRESHOLD_": "65536"})
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("end", ["wait", "failed wait", "close"])
def test_a_borrowed_array_is_kept_just_as_long_as_it_must_be(dev, stalled, end):
    tensor, array = dev.zeros(4), np.ones(4, np.float32)
    tensor.write(array, borrow=True)
    array = weakref.ref(array)
    with stalled(dev), pytest.raises(devclient.TimedOutError):
        dev.set_timeout(0.01)
        dev.wait()
    dev.set_timeout(None)
    assert array() is not None
    if end == "failed wait":
        devclient.gather_rows(tensor.reshape(4, 1), dev.tensor([9]))
        pytest.raises(devclient.InvalidError, dev.wait)
    else:
        getattr(dev, end)()
    assert array() is None
