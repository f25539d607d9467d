"""Patterns that put one fused op in the place of several. Importing a module registers them.

They go by structure alone, and give the same function, but for rounding less often.
"""

# isort: off
from . import rows  # noqa: F401  Rewrites run in this order.
from . import experts, identities, norms, neighbours  # noqa: F401
from . import activations, attention, rope  # noqa: F401
