"""Imports torch, and sets it up for a host that leaves its matmuls to devd.

The vendors' plug-ins stay off, since they fail on a host that lacks their libraries.

PyTorch's idle threads are kept off the cores that a CPU device on the same host needs. After each
parallel op OpenMP's threads spin for milliseconds, which is just when a layer's matmul runs. GNU's
runtime can be told otherwise only as it loads; LLVM's and Intel's at any time.
"""

import ctypes
import os

from .._session import Session
from ..run import AUTOLOAD

_SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
_THIS_HOST = ("ipc://", "tcp://127.", "tcp://localhost:", "tcp://[::1]:")


def _user_has_chosen() -> bool:
    return any(name in os.environ for name in _SETTINGS)


_settings = {} if _user_has_chosen() else {"GOMP_SPINCOUNT": "1000"}
_settings |= {} if AUTOLOAD in os.environ else {AUTOLOAD: "0"}
os.environ.update(_settings)
try:
    import torch
finally:
    for _name in _settings:
        os.environ.pop(_name, None)


def share_cores_with(session: Session) -> None:
    same_cores = session.device.name.startswith("cpu") and session.endpoint.startswith(_THIS_HOST)
    if not same_cores or _user_has_chosen():
        return
    set_spin_ms = getattr(ctypes.CDLL(torch._C.__file__), "kmp_set_blocktime", None)
    if set_spin_ms:
        set_spin_ms(0)
