"""Use a devd node's accelerators from a host that has no device libraries.

    with devclient.connect("node7") as dev:
        c = (dev.tensor(a) @ dev.tensor(b)).numpy()

This imports neither torch nor any vendor library. For PyTorch, import devclient.torch.
The names in __all__ are the interface. Whatever starts with an underscore may change.
"""

import typing as _typing

from . import _native
from ._arrays import Quantized
from ._connection import create_key
from ._errors import (
    CancelledError,
    DeniedError,
    DisconnectedError,
    Error,
    InvalidError,
    NotFoundError,
    ResourceError,
    TimedOutError,
    UnsupportedError,
)
from ._graph import Graph, Timer
from ._info import (
    BackendInfo,
    DeviceInfo,
    EntryInfo,
    KernelInfo,
    ModuleInfo,
    NodeInfo,
    PathInfo,
    Progress,
    SessionInfo,
    SessionStats,
    WarningInfo,
)
from ._matmul import Transposed
from ._module import Module
from ._node import Node
from ._ops import Op as _Op
from ._ops import ops
from ._session import Session, connect
from ._tensor import Read, Tensor

__version__ = _native.version
__all__ = [
    "BackendInfo",
    "CancelledError",
    "DeniedError",
    "DeviceInfo",
    "DisconnectedError",
    "EntryInfo",
    "Error",
    "Graph",
    "InvalidError",
    "KernelInfo",
    "Module",
    "ModuleInfo",
    "Node",
    "NodeInfo",
    "NotFoundError",
    "PathInfo",
    "Progress",
    "Quantized",
    "Read",
    "ResourceError",
    "Session",
    "SessionInfo",
    "SessionStats",
    "Tensor",
    "TimedOutError",
    "Timer",
    "Transposed",
    "UnsupportedError",
    "WarningInfo",
    "connect",
    "create_key",
    "ops",
]

# Each op is a function of the package, such as devclient.matmul.
globals().update(ops())
__all__ += ops()
if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _Op: ...


# Tracebacks and pickles must not name the private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
