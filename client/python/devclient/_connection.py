"""What sessions and nodes have in common."""

from __future__ import annotations

import atexit
import math
import os
import weakref
from typing import TYPE_CHECKING, NoReturn, TypeAlias

from . import _native
from ._errors import from_status

if TYPE_CHECKING:
    from typing_extensions import Self

Path: TypeAlias = str | os.PathLike[str]

_LONGEST_TIMEOUT_MS = 2**32 - 1
_open: weakref.WeakSet[Connection] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Frees the device at once, even where a daemon thread or a cycle would keep a session."""
    for connection in list(_open):
        connection.close()


def milliseconds(timeout: float | None) -> int:
    if timeout is None:
        return 0
    if not timeout > 0:
        raise from_status("invalid argument", f"the timeout is {timeout}: give seconds above 0")
    return math.ceil(min(timeout * 1000, _LONGEST_TIMEOUT_MS))


class Connection:
    """It closes at close(), at the end of a `with`, or once nothing refers to it."""

    def __init__(
        self,
        as_node: bool,
        endpoint: str | None,
        device: str | None,
        module: str | None,
        key: Path | None,
        server_key: Path | None,
        timeout: float | None,
        shared_memory: bool,
    ) -> None:
        self._connection = _native.connect(
            as_node,
            endpoint,
            device,
            module,
            None if key is None else os.fspath(key),
            None if server_key is None else os.fspath(server_key),
            milliseconds(timeout),
            shared_memory,
        )
        self.endpoint = self._connection.endpoint()
        _open.add(self)

    @property
    def closed(self) -> bool:
        return self._connection.closed()

    def close(self) -> None:
        """Any thread may call it. One that is waiting on this connection gets DisconnectedError."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} cannot be pickled or copied: connect again in each process"
        )


def create_key(path: Path) -> str:
    """Makes a key pair, in `path` and `path`.pub, and returns the public key."""
    return _native.key_create(os.fsencode(path))
