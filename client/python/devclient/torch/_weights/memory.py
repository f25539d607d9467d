"""How much memory a session can have, and giving back the host's."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Sequence

from ..._errors import ResourceError
from ..._session import Session

_PRECISION = 256  # a limit is found to one part in this many


def size_text(nbytes: float) -> str:
    if nbytes < 1024:
        return f"{nbytes:.0f} bytes"
    for unit in ("KiB", "MiB", "GiB"):
        nbytes /= 1024
        if nbytes < 1024:
            return f"{nbytes:.1f} {unit}"
    return f"{nbytes / 1024:.1f} TiB"


def trim_heap() -> None:
    """glibc would keep most of the host memory that a model's parameters had."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _refusal(session: Session, nbytes: int) -> str | None:
    """The status of an allocation that fails. One that succeeds is freed again."""
    try:
        session.zeros(nbytes, "uint8")[:1].numpy()
    except ResourceError as error:
        return error.status
    return None


def _free(session: Session) -> int:
    _refusal(session, 1)  # the device catches up with what the session has freed
    with session.node() as node:
        device = next(each for each in node.info().devices if each.name == session.device.name)
    return max(device.memory_total - device.memory_used, 0)


def _pool(session: Session) -> tuple[str, str]:
    """A node's CPU devices have one memory between them."""
    name = session.device.name
    return session.endpoint, "cpu" if name.startswith("cpu") else name


def free_memory(sessions: Sequence[Session]) -> list[int]:
    """Of each one's device, now. Those that have the same memory get equal parts."""
    sharing = Counter(map(_pool, sessions))
    return [_free(session) // sharing[_pool(session)] for session in sessions]


def is_available(session: Session, wanted: int) -> bool:
    return wanted <= 0 or not _refusal(session, wanted)


def available(session: Session, wanted: int) -> int:
    """How many of that many bytes the session can have.

    A daemon does not tell its limits for sessions and users, so they are found by trying.
    """
    if is_available(session, wanted):
        return wanted
    low, high = 0, min(wanted, _free(session))
    if not high or _refusal(session, high) != "limit reached":
        return high
    while high - low > 1 + high // _PRECISION:
        middle = (low + high) // 2
        low, high = (low, middle) if _refusal(session, middle) else (middle, high)
    return low
