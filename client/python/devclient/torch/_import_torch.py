"""Imports torch without the vendors' plug-ins, which fail on a host that lacks their libraries."""

import importlib
import os

from ..run import AUTOLOAD

if AUTOLOAD in os.environ:
    importlib.import_module("torch")
else:
    os.environ[AUTOLOAD] = "0"
    try:
        importlib.import_module("torch")
    finally:
        del os.environ[AUTOLOAD]
