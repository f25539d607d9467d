"""Patterns that put one fused op in the place of several. Importing a module registers them."""

from . import attention  # noqa: F401
