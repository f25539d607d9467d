"""Recorded ops, and timed ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _native
from ._errors import from_status
from ._tensor import Resource, Tensor

if TYPE_CHECKING:
    from ._session import Session

_MOST_UNREAD_TIMERS = 256


class Graph(Resource):
    """Ops that the daemon checks once and replays on one command. See Session.record()."""

    __slots__ = ()

    def __init__(self, session: Session) -> None:
        self.session = session

    def _recorded(self) -> _native.Handle:
        try:
            return self._handle
        except AttributeError:
            raise from_status("bad handle", "the graph's recording has not been finished") from None

    def run(self, *arguments: Tensor) -> None:
        """Queues the ops, on a tensor for each parameter or, with none, on the recorded ones."""
        self._recorded().graph_run(*[tensor._handle for tensor in arguments])

    def free(self) -> None:
        self._recorded().free()


class Timer:
    """The device's time on the ops queued within a `with`. Reading a result waits for them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._id = 0
        self._timing: tuple[float, str] | None = None

    def __enter__(self) -> Timer:
        if self._id:
            raise from_status("invalid argument", "a timer runs once: make another")
        # The library keeps a timer until it is read, so those that nobody reads are read here.
        unread = self._session._unread_timers
        if len(unread) >= _MOST_UNREAD_TIMERS:
            for timer in list(unread):
                timer._result()
        self._id = self._session._connection.timer_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._session._connection.timer_stop(self._id)
        self._session._unread_timers.add(self)

    def _result(self) -> tuple[float, str]:
        if self._timing is None:
            with self._session._connection:
                self._session._unread_timers.discard(self)
                self._timing = self._timing or self._session._connection.timer_finish(self._id)
        return self._timing

    @property
    def device_us(self) -> float:
        return self._result()[0]

    @property
    def kernel(self) -> str:
        """What ran the last of the ops."""
        return self._result()[1]
