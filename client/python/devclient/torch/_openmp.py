"""Keeps PyTorch's idle threads off the cores that a CPU device on the same host needs.

After each parallel op OpenMP's threads spin for milliseconds, which is just when a layer's matmul
runs. GNU's runtime can be told otherwise only as it loads; LLVM's and Intel's at any time.
"""

import ctypes
import os

from .._session import Session

_SETTINGS = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
_THIS_HOST = ("ipc://", "tcp://127.", "tcp://localhost:", "tcp://[::1]:")


def _user_has_chosen() -> bool:
    return any(name in os.environ for name in _SETTINGS)


def import_settings() -> dict[str, str]:
    """For the environment while torch is imported."""
    return {} if _user_has_chosen() else {"GOMP_SPINCOUNT": "1000"}


def share_cores_with(session: Session) -> None:
    same_cores = session.device.name.startswith("cpu") and session.endpoint.startswith(_THIS_HOST)
    if not same_cores or _user_has_chosen():
        return
    import torch  # not above, since this module is needed before torch is

    set_spin_ms = getattr(ctypes.CDLL(torch._C.__file__), "kmp_set_blocktime", None)
    if set_spin_ms:
        set_spin_ms(0)
