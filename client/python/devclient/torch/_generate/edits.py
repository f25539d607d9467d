"""Counts the changes to modules' attributes, which spares a guard a walk for each token."""

from __future__ import annotations

import torch
from torch.nn.modules import module

_edits = [0]


def count() -> int:
    return _edits[0]


def note(*_: object) -> None:
    """nn.Module's patched __setattr__ and __delattr__ call it."""
    if not torch.compiler.is_compiling():  # the compiled code would depend on the count
        _edits[0] += 1


def note_registrations() -> None:
    module.register_module_module_registration_hook(note)
    module.register_module_parameter_registration_hook(note)
    module.register_module_buffer_registration_hook(note)
