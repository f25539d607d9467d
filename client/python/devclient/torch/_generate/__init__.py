"""transformers' generate() from recorded steps, on a paged cache: see docs/generation.md."""

from __future__ import annotations

import functools
import inspect
import sys


def install() -> None:
    """Takes over the decoding loops of moved models, once the program uses transformers."""
    if "transformers.generation.utils" in sys.modules:
        _install()


@functools.cache
def _install() -> None:
    mixin = sys.modules["transformers.generation.utils"].GenerationMixin
    # Older releases drive a model in another way, and keep their own loops.
    if "next_sequence_length" in inspect.signature(mixin.prepare_inputs_for_generation).parameters:
        from . import loops, room  # noqa: PLC0415  They import transformers.

        loops.install()
        room.install()
