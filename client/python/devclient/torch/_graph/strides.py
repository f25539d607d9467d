"""Arithmetic on shapes and strides. Each layer of a model asks the same, so answers are kept.

Strides and offsets count elements. A dimension of length 1 has a stride of 0, so that layouts of
the same elements in the same shape are equal.
"""

from __future__ import annotations

import functools
from typing import TypeAlias

from ..._arrays import Shape

Layout: TypeAlias = tuple[Shape, Shape, int]  # a shape, strides and an offset

memoized = functools.lru_cache(maxsize=1024)


@memoized
def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for length in reversed(shape):
        strides.append(0 if length == 1 else step)
        step *= length
    return tuple(reversed(strides))


@memoized
def normal_strides(shape: Shape, strides: Shape) -> Shape:
    return tuple([0 if n == 1 else s for n, s in zip(shape, strides, strict=True)])


@memoized
def filled_strides(shape: Shape, strides: Shape) -> Shape:
    """With a dense tensor's stride for each dimension of length 1."""
    filled, step = list(strides), 1
    for d in reversed(range(len(shape))):
        if shape[d] == 1:
            filled[d] = step
        step = max(filled[d], 1) * shape[d]
    return tuple(filled)


@memoized
def memory_order(strides: Shape) -> Shape:
    """The dimensions from the outermost in memory. Those with no stride keep their places."""
    moving = iter(sorted((d for d, s in enumerate(strides) if s), key=lambda d: -strides[d]))
    return tuple([next(moving) if stride else d for d, stride in enumerate(strides)])


@memoized
def permuted(shape: Shape, strides: Shape, order: Shape) -> tuple[Shape, Shape]:
    return tuple([shape[d] for d in order]), tuple([strides[d] for d in order])


@memoized
def sliced(shape: Shape, strides: Shape, dim: int, length: int, step: int) -> tuple[Shape, Shape]:
    lengths, steps = list(shape), list(strides)
    lengths[dim], steps[dim] = length, 0 if length == 1 else strides[dim] * step
    return tuple(lengths), tuple(steps)


@memoized
def composed(shape: Shape, strides: Shape, layout: Layout) -> tuple[Shape, int] | None:
    """The strides and offset, if there are any, of what the layout picks from a dense copy of a
    tensor with that shape and those strides."""
    runs: list[list[int]] = []  # of dimensions that merge, innermost first: length and stride
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= length
        elif length != 1:
            runs.append([length, stride])
    lengths, rests, offset = layout[0], list(layout[1]), layout[2]
    first, steps = 0, [0] * len(lengths)
    # Write the offset and each stride with a digit for each run. No sum of them may carry.
    for length, stride in () if 0 in lengths else runs:
        offset, last = divmod(offset, length)
        first += last * stride
        for d, rest in enumerate(rests):
            if rest:
                rests[d], digit = divmod(rest, length)
                steps[d] += digit * stride
                last += digit * (lengths[d] - 1)
        if last >= length:
            return None
    return tuple(steps), first


@memoized
def extent(shape: Shape, dim: int, layout: Layout) -> tuple[int, int] | None:
    """The least and the greatest index along `dim` that the layout picks from a dense tensor."""
    found = composed(shape, tuple([int(d == dim) for d in range(len(shape))]), layout)
    if found is None:
        return None
    steps, least = found
    return least, least + sum([(n - 1) * s for n, s in zip(layout[0], steps, strict=True)])


@memoized
def broadcast_shapes(first: Shape, *others: Shape) -> Shape:
    """Of shapes that are known to agree."""
    for other in others:
        more = len(other) - len(first)
        pairs = zip((1,) * more + first, (1,) * -more + other, strict=True)
        first = tuple([b if a == 1 else a for a, b in pairs])
    return first
