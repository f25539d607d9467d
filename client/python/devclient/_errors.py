"""What a call can raise. The message is libdevclient's: the cause, the values and the remedy."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class Error(Exception):
    """The base of them all. `status` is the library's short name for it, such as "wrong shape"."""

    status = ""


class InvalidError(Error, ValueError):
    """An argument, shape, type, index, handle, file or state that does not fit."""


class NotFoundError(Error, LookupError):
    """No device, module, entry, session or file has that name."""


class DeniedError(Error, PermissionError):
    """The key is not admitted, or its user may not do that."""


class ResourceError(Error):
    """Out of memory, or at a limit."""


class UnsupportedError(Error):
    """Well formed, but this device or this package cannot do it."""


class CancelledError(Error):
    """Session.cancel() dropped the work."""


class TimedOutError(Error, TimeoutError):
    """The wait is over, but the work goes on and the session is usable."""


class DisconnectedError(Error, ConnectionError):
    """The connection was never made, is lost or closed, or is the parent's: open another."""


_STATUSES: dict[type[Error], tuple[str, ...]] = {
    InvalidError: (
        "invalid argument",
        "wrong shape",
        "wrong type",
        "out of range",
        "bad handle",
        "bad file",
        "state mismatch",
    ),
    NotFoundError: ("not found", "no such device"),
    DeniedError: ("denied",),
    ResourceError: ("out of memory", "limit reached"),
    UnsupportedError: ("unsupported",),
    CancelledError: ("cancelled",),
    TimedOutError: ("timed out",),
    DisconnectedError: (
        "unreachable",
        "version mismatch",
        "device lost",
        "session lost",
        "used after fork",
        "closed",
    ),
}


def printable(text: str) -> str:
    """Escapes C0, C1 and bidirectional controls, which the names in a message may have."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def from_status(status: str, message: str) -> Error:
    kind = next((kind for kind, names in _STATUSES.items() if status in names), Error)
    error = kind(printable(message))
    error.status = status
    return error
