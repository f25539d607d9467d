"""The trace that each thread has open."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .trace import Trace


class _Current(threading.local):
    trace: Trace | None = None


current = _Current()


def flush() -> None:
    """Queues the calling thread's recorded ops, as is needed before a weight changes."""
    if current.trace is not None:
        current.trace.flush()
