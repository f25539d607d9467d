"""Use a devd node's accelerators from a host that has no device libraries.

    with devclient.connect("node7") as dev:
        c = (dev.tensor(a) @ dev.tensor(b)).numpy()

This imports neither torch nor any vendor library. For PyTorch, import devclient.torch.
"""

from . import _native
from .arrays import Quantized
from .connection import create_key
from .errors import (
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
from .graph import Graph, Timer
from .info import (
    DeviceInfo,
    EntryInfo,
    KernelInfo,
    ModuleInfo,
    NodeInfo,
    Progress,
    SessionInfo,
    SessionStats,
)
from .module import Module
from .node import Node
from .ops import (
    activate,
    cast,
    copy,
    dequantize,
    fill,
    gather_rows,
    grouped_matmul,
    matmul,
    quantize,
    sum_rows,
)
from .session import Session, connect
from .tensor import Read, Tensor

__version__ = _native.version
__all__ = [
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
    "UnsupportedError",
    "activate",
    "cast",
    "connect",
    "copy",
    "create_key",
    "dequantize",
    "fill",
    "gather_rows",
    "grouped_matmul",
    "matmul",
    "quantize",
    "sum_rows",
]
