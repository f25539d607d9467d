"""A rule for each ATen op that the device runs. Importing a module registers its rules."""

from . import (  # noqa: F401
    attention,
    convolution,
    creation,
    indexing,
    layers,
    layout,
    matmul,
    pointwise,
    pooling,
    reductions,
)
