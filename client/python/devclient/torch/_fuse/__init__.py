"""Patterns that put one fused op in the place of several. Importing a module registers them."""

from . import rows  # isort: skip  Its rewrite is the first.  # noqa: F401
from . import activations, attention, experts, identities, neighbours, norms, rope  # noqa: F401
