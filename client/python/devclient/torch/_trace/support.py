"""Which ops a device runs."""

from __future__ import annotations

import weakref
from typing import Any

from ... import _native
from ..._errors import UnsupportedError
from ..._session import Session
from .._graph.graph import Graph
from .._graph.schedule import schedule
from .signature import Signature

_refusals: weakref.WeakKeyDictionary[Session, dict[Any, str | None]] = weakref.WeakKeyDictionary()


def runs_every_op(session: Session) -> bool:
    return session.device.name.partition(":")[0] == "cpu"


def refusal(session: Session, signature: Signature) -> str | None:
    """Why the device cannot run what the op is lowered to, if it cannot."""
    return None
