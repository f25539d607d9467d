"""A call that is cut short leaves the thread as it was, and the model usable."""

import itertools
import os
import signal
import sys
import threading

import pytest
import torch
from custom_module import X, agree, pair
from daemons import running
from torch import nn
from torch_helpers import assert_close, randomized

import devclient.torch


def with_a_table(m, h):
    if m.table is None:
        m.table = torch.arange(6.0).cos()
    return nn.functional.elu(h * m.table)


def interrupter(events):
    """Python runs a signal's handler as a function starts, and after one of C's returns."""

    def profile(frame, event, _):
        nonlocal events
        if event in ("call", "c_return") and "devclient" in frame.f_code.co_filename:
            events -= 1
            if events < 0:
                raise KeyboardInterrupt

    return profile


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_point(dev):
    local, moved = pair(dev, with_a_table)
    local.table = moved.table = None
    expected = agree(local, moved)
    for events in itertools.count():
        moved.table = None
        try:
            sys.setprofile(interrupter(events))
            moved(X)
            finished = sys.getprofile() is not None
            sys.setprofile(None)
            if finished:
                break
        except KeyboardInterrupt:  # whose traceback keeps the call's frames alive
            product = torch.ones(9, requires_grad=True) * 2
            assert type(product) is torch.Tensor and product.requires_grad
            assert torch.is_autocast_cache_enabled()
            assert torch.equal(moved(X), expected)
    assert events > 100


def test_a_lack_of_memory_spoils_nothing_that_is_kept(small_daemon):
    def code(m, h):
        if m.table is None:
            m.table = m.wide(torch.ones(6)).cos()
        return (h[:, :1] * m.table).cumsum(0).sum(0)

    with devclient.connect(small_daemon.endpoint) as dev:
        models = pair(dev, code)
        for model in models:
            model.table, model.wide = None, randomized(nn.Linear(6, 4096))
        hog = dev.zeros((4 << 20) - (64 << 10), "uint8")
        with torch.no_grad(), pytest.raises(devclient.ResourceError):
            models[1](X)
        hog.free()
        agree(*models)


def test_a_cancel_spoils_nothing_that_is_kept(dev, stalled):
    local, moved = pair(dev, with_a_table)
    local.table = moved.table = None
    dev.set_timeout(0.01)
    with stalled(dev):
        pytest.raises(devclient.TimedOutError, moved, X)
        pytest.raises(devclient.TimedOutError, dev.cancel)
    dev.set_timeout(None)
    agree(local, moved)


def test_another_thread_reads_what_a_call_has_yet_to_run(dev):
    def code(m, h):
        found = []
        thread = threading.Thread(target=lambda: found.append(m.second(h).detach()))
        twice = h * 2
        thread.start()
        thread.join()
        return found[0] + twice.mul_(h)

    agree(*pair(dev, code))


def test_a_table_is_read_as_the_call_that_made_it_ends(dev):
    reading, ended, found = threading.Event(), threading.Event(), []

    def pause(frame, event, _):
        if frame.f_code.co_name == "settle":
            reading.set()
            ended.wait()

    def other():
        sys.setprofile(pause)
        found.append(moved(-X))

    def code(m, h):
        if m.table is None:
            m.table = torch.arange(6.0).cos()
            thread.start()
            assert reading.wait(30)
        return h * m.table

    thread = threading.Thread(target=other, daemon=True)
    local, moved = pair(dev, code)
    local.table, moved.table = torch.arange(6.0).cos(), None
    agree(local, moved)
    ended.set()
    thread.join()
    assert_close(found, [local(-X)])


def test_coming_home_frees_the_copies_of_parameters_on_the_host(dev, memory_used):
    dev.wait()
    before = memory_used()
    local, moved = pair(dev, lambda m, h: m.wide(h))
    local.wide, moved.wide = (randomized(nn.Linear(6, 4096)) for _ in range(2))
    expected = agree(local, moved)
    assert_close(moved.cpu()(X), expected)
    dev.wait()
    assert memory_used() == before


def test_a_device_that_is_lost_in_a_call():
    def code(m, h):
        total = h.sum().item()
        if m.worker:
            os.kill(m.worker, signal.SIGKILL)
        return m.second(h) * total

    with running() as daemon, devclient.connect(daemon.endpoint) as dev:
        moved = pair(dev, code)[1]
        for worker in dev.device.worker_pid, None:
            moved.worker = worker
            pytest.raises(devclient.DisconnectedError, moved, X)
        assert type(torch.ones(9) * 2) is torch.Tensor
