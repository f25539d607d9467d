"""A rule for each ATen op that the device runs. Importing a module registers its rules."""

from . import attention, indexing, matmul, pointwise, reductions  # noqa: F401
