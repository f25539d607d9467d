"""A session: one connection, one device, one ordered queue."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import SupportsIndex

from numpy.typing import DTypeLike

from . import _arrays, _ops
from ._arrays import Shape
from ._connection import Connection, Path, milliseconds
from ._errors import Error, UnsupportedError, from_status
from ._graph import Graph, Timer
from ._info import SessionStats
from ._module import Module, OnProgress, Patterns, Source, State
from ._node import Node
from ._tensor import Tensor
from ._views import as_shape


class Session(Connection):
    """Make one with connect(). Calls queue; threads may share it, and then take turns."""

    def __init__(
        self,
        endpoint: str | None = None,
        device: str | None = None,
        *,
        module: str | None = None,
        key: Path | None = None,
        server_key: Path | None = None,
        timeout: float | None = None,
        shared_memory: bool = True,
    ) -> None:
        super().__init__(False, endpoint, device, module, key, server_key, timeout, shared_memory)
        self.device = self._connection.session_device()
        self._keys = key, server_key
        self._recorder: int | None = None  # the thread that is recording a graph
        self._unread_timers: set[Timer] = set()

    def __repr__(self) -> str:
        return f"<devclient.Session on {self.device.name} at {self.endpoint}>"

    def node(self) -> Node:
        """A new connection to the session's node, as the same user."""
        key, server_key = self._keys
        return Node(self.endpoint, key=key, server_key=server_key)

    def set_timeout(self, timeout: float | None) -> None:
        """In seconds, for each later wait. None is two minutes."""
        self._connection.session_set_timeout(milliseconds(timeout))

    def flush(self) -> None:
        """Sends the queue, so that the device can start."""
        self._connection.session_flush()

    def wait(self) -> None:
        """Waits for all queued work, and raises the first error that no call has yet reported."""
        self._connection.session_wait()

    def cancel(self) -> None:
        """Drops the ops that have not started, and stops a long one. Their outputs are marked."""
        self._connection.session_cancel()

    def stats(self) -> SessionStats:
        return self._connection.session_stats()

    def fileno(self) -> int:
        """For select or asyncio: readable once a Read that was not done is worth asking again."""
        return self._connection.session_descriptor()

    def _create(self, dtype: str, shape: Shape) -> Tensor:
        return Tensor(self, self._connection.tensor_create(dtype, shape), dtype, shape)

    def zeros(
        self, shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = "f32"
    ) -> Tensor:
        return self._create(_arrays.tensor_dtype(dtype), as_shape(shape))

    def arange(
        self,
        start: float,
        stop: float | None = None,
        step: float = 1,
        dtype: DTypeLike | None = None,
    ) -> Tensor:
        """As NumPy's, on the device. It is int64 if all three are integers, and else f32."""
        given = (0, start, step) if stop is None else (start, stop, step)
        whole = all(isinstance(each, Integral) for each in given)
        # As Python's own numbers, since NumPy's scalars wrap.
        start, stop, step = (int(n) if isinstance(n, Integral) else float(n) for n in given)
        count = _arrays.range_length(start, stop, step)
        name = _arrays.tensor_dtype(("int64" if whole else "f32") if dtype is None else dtype)
        if name in _arrays.INTEGERS and count:
            _arrays.require_exact_range(start, step, count, name)
        return _ops.arange(self.zeros(count, name), start, step)

    def tensor(self, data: object, dtype: DTypeLike | None = None) -> Tensor:
        """Uploads an array, a Quantized, a DLPack producer on the CPU or nested lists.

        The data keeps its type unless `dtype` is given, except that float64 becomes f32, and fp8
        becomes the MX type with scales of 1.
        """
        name = None if dtype is None else _arrays.tensor_dtype(dtype)
        host = _arrays.tensor_data(data, name)
        tensor = self._create(name or host.dtype, host.shape)
        tensor._write(host)
        return tensor

    @functools.cached_property
    def ops(self) -> frozenset[str]:
        """The names of the ops that the device has, for some types at least. It never waits."""
        return frozenset(self._connection.session_ops())

    def supports(self, op: _ops.Op | str, /, *args: object, **kwargs: object) -> bool:
        """Whether the device runs the op with these arguments. It waits for the daemon's answer.

        Arguments that no device would take raise as they do for the op.
        """
        if any(getattr(each, "session", self) is not self for each in (*args, *kwargs.values())):
            raise from_status("invalid argument", "the tensors must be this session's")
        try:
            _ops.require(op, *args, **kwargs)
        except UnsupportedError:
            return False
        return True

    def timer(self) -> Timer:
        return Timer(self)

    @contextlib.contextmanager
    def record(self, *parameters: Tensor) -> Iterator[Graph]:
        """Within the `with`, ops go into the graph and do not run, and other threads wait.

        A run may put other tensors, of the same layouts, in the place of `parameters`.
        """
        graph = Graph(self)
        handles = [parameter._handle for parameter in parameters]
        with self._connection:
            if self._recorder is not None:
                raise from_status("invalid argument", "a graph is already being recorded")
            try:  # from before the start, so that no Ctrl-C can leave the session recording
                self._recorder = threading.get_ident()
                self._connection.graph_begin()
                yield graph
                graph._handle = self._connection.graph_end(*handles)
            except BaseException:
                with contextlib.suppress(Error):
                    self._connection.graph_drop()
                raise
            finally:
                self._recorder = None

    def _is_recording(self) -> bool:
        return self._recorder == threading.get_ident()

    def _require_running(self, what: str) -> None:
        """For a call that needs the results of ops now, when they would only be recorded."""
        if self._is_recording():
            raise from_status(
                "invalid argument",
                f"{what} needs ops to run, so do it outside the graph's recording",
            )

    def load(
        self,
        source: Source,
        *,
        quantize: str | None = None,
        overrides: Mapping[str, str] | None = None,
        include: Patterns | None = None,
        exclude: Patterns = (),
        metadata: Mapping[str, str] | None = None,
        progress: OnProgress = None,
    ) -> Module:
        """Makes a module from a dict of arrays, a safetensors file or a Hugging Face folder.

        The device converts projections and experts to `quantize`, and embeddings and the output
        layer to 8 bits. `overrides` maps shell patterns to a type or to "keep": the first that
        matches a float matrix's name decides for it.

        `include` and `exclude` are shell patterns for a checkpoint's names. `progress` may not use
        this session.
        """
        dtype = None if quantize is None else _arrays.quantized_dtype(quantize, "quantize")
        rules = tuple(f"{pattern}={to}" for pattern, to in _arrays.overrides(overrides).items())
        state = State(source, include, exclude, metadata)
        handle = self._connection.module_load(state.native, dtype, rules, progress)
        return Module(self, handle)

    def attach(self, name: str) -> Module:
        """A published module, in one round trip whatever its size."""
        return Module(self, self._connection.module_attach(name))


def connect(
    endpoint: str | None = None,
    device: str | None = None,
    *,
    module: str | None = None,
    key: Path | None = None,
    server_key: Path | None = None,
    timeout: float | None = None,
    shared_memory: bool = True,
) -> Session:
    """Opens a session.

    endpoint       tcp://HOST:PORT, ipc://PATH, HOST or HOST:PORT, or several with commas between.
                   By default $DEVD_ENDPOINT, else tcp://127.0.0.1:7717.
    device         such as "hip" or "cpu:0"; by default the node's first
    module         take only a node and a device where this module is published
    key            the file of this client's secret key; by default $DEVD_KEY
    server_key     the daemon's public key, or its file; by default $DEVD_SERVER_KEY
    timeout        in seconds, for each wait; by default two minutes
    shared_memory  False keeps an ipc session on ZeroMQ
    """
    return Session(
        endpoint,
        device,
        module=module,
        key=key,
        server_key=server_key,
        timeout=timeout,
        shared_memory=shared_memory,
    )
