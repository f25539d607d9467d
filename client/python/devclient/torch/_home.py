"""Whether a to("cpu") means that a moved model is to come back to the host.

A moved model says that it is on the CPU, and libraries hand that answer back to its to(), to make
sure that all of it is in one place. That must not undo the move.
"""

from __future__ import annotations

import inspect
import sys

from torch import nn

from ._trace import pending
from ._weights.placeholder import HERE, Placeholder


def _is_own_device_as_text(model: nn.Module, target: object) -> bool:
    """`self.to(str(self.device))`: no literal, from a method of the model that reads .device."""
    if type(target) is not str or target != "cpu" or target is sys.intern("cpu"):
        return False
    frame = inspect.currentframe()
    while frame and (frame.f_globals is globals() or frame.f_code.co_name in ("to", "_to")):
        frame = frame.f_back
    if frame is None or "device" not in frame.f_code.co_names:
        return False
    return frame.f_locals.get("self") is model


def stays(model: nn.Module, target: object) -> bool:
    """`target` is the argument of to() that names the CPU.

    In a call of the model, every tensor says "cpu" wherever it is, so no such to() is meant.
    """
    return (
        target is HERE
        or isinstance(target, Placeholder)
        or pending.current.trace is not None
        or _is_own_device_as_text(model, target)
    )
