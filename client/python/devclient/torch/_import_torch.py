"""Imports torch without the vendors' plug-ins, which fail on a host that lacks their libraries."""

import importlib
import os

from ..run import AUTOLOAD
from ._openmp import import_settings

_settings = import_settings() | ({} if AUTOLOAD in os.environ else {AUTOLOAD: "0"})
os.environ.update(_settings)
try:
    importlib.import_module("torch")
finally:
    for _name in _settings:
        os.environ.pop(_name, None)
