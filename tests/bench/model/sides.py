"""A process for each side of a comparison, so that no threads or settings reach the other."""

import contextlib
import functools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor

from harness import Daemon


@contextlib.contextmanager
def tcp_daemon():
    with (
        tempfile.TemporaryDirectory() as state,
        Daemon("--device", "cpu:0", "--state-dir", state) as daemon,
    ):
        yield daemon


def _start(with_devd):
    if with_devd:
        import devclient.torch  # noqa: F401
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


@contextlib.contextmanager
def process(with_devd=True):
    """Gives call(function, *arguments), which runs in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (with_devd,)) as pool:
        yield lambda *call: pool.submit(*call).result()


@functools.lru_cache(1)
def load(name, auto_class, endpoint=None, weight_dtype=None):
    """In such a process: the model in f32, and on the device if there is an endpoint."""
    import transformers

    model = getattr(transformers, auto_class).from_pretrained(name, dtype="float32")
    if endpoint:
        import devclient.torch

        devclient.torch.to(model, devclient.connect(endpoint), weight_dtype=weight_dtype)
    return model
