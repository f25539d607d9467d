"""Runs a model's steps on the pages of one batch."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import torch

from ..._arrays import Array, Shape, address
from ..._session import Session
from ..._tensor import Read, Tensor
from .._graph.program import Bind, Recording
from .attention import Rows, Store
from .caches import on_device
from .pages import PAGE, Pages, pages_for
from .step import CHUNKS, Step, Steps
from .tracing import Context

_LEAST_ROOM = 256  # tokens that a sequence gets at once, since growing means recording again


class _Inputs:
    """Arrays of int32 that reach each device in one write."""

    def __init__(self, **shapes: Shape) -> None:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()]).tolist()
        self._spans = dict(zip(shapes, map(slice, [0, *ends], ends), strict=False))
        self._words = np.zeros(ends[-1], np.int32)
        self._address = address(self._words)
        self.arrays = {n: self._words[span].reshape(shapes[n]) for n, span in self._spans.items()}
        self.copies: dict[Session, Tensor] = {}

    def tensor(self, name: str, session: Session) -> Tensor:
        if session not in self.copies:
            self.copies[session] = session.tensor(self._words)
        return self.copies[session][self._spans[name]].reshape(self.arrays[name].shape)

    def write(self, **values: Array | int) -> None:
        for name, value in values.items():
            self.arrays[name][...] = value
        for tensor in self.copies.values():
            tensor._handle.tensor_write(self._address, self._words.nbytes)


def _chunk_for(tokens: int) -> int:
    """Rows that hold them all with little padding, or else as many of them as possible."""
    fitting = [rows for rows in CHUNKS if rows <= tokens + max(CHUNKS[0], tokens // 8)]
    return next((rows for rows in fitting if rows >= tokens), fitting[-1])


class Decoder:
    """A step reads one token of each sequence, and leaves the logits of the next."""

    def __init__(
        self, steps: Steps, pages: Pages, context: Mapping[Hashable, torch.Tensor], most: int
    ) -> None:
        """`most` is how many steps there can be."""
        self.pages = pages
        self.positions = np.zeros_like(pages.lengths)  # of the tokens that the next step reads
        self._steps, self._context, self._most = steps, context, most
        self._everyone = np.arange(batch := len(pages.lengths))
        self._room = 0  # for that many more steps
        self._recording: Recording | None = None
        self._ids = _Inputs(ids=(batch,))
        each = (batch,)
        self._moving = _Inputs(positions=each, slots=each, lengths=each, ends=each, past=())

    def reserve(self, prompts: Array | int = 0) -> None:
        """Makes room for that many tokens in each sequence, and for some steps after them."""
        self._recording = None  # it holds the old stores
        pages = self.pages
        pages.lengths += prompts
        longest = int(pages.lengths.max())
        self._room = max(1, min(self._most, max(_LEAST_ROOM, longest // 2)))
        width = pages_for(longest + self._room)
        if self._steps.first.is_wide:  # each width costs a trace, and each step reads all of it
            width = 1 << (pages_for(longest + 1) - 1).bit_length()
            self._room = min(self._room, width * PAGE - longest)
        pages.reserve(self._room, max(width, pages.table.shape[1]))
        pages.lengths -= prompts
        self._fixed = _Inputs(counts=self._everyone.shape, pages=pages.table.shape)
        self._fixed.write(counts=1, pages=pages.table)

    def read_prompts(self, ids: Array, positions: Array, real: Array) -> Read | None:
        """Queues the tokens for which `real` is true. The result tells whether that failed."""
        sequences, pages = real.nonzero()[0], self.pages
        ids, positions = ids[real], positions[real]
        slots = pages.slots(sequences, (pages.lengths[:, None] + real.cumsum(1) - 1)[real])
        start, done = 0, None
        while start < len(ids):
            rows = _chunk_for(len(ids) - start)
            part = slice(start, start + rows)
            counts = np.bincount(sequences[part], minlength=len(real))
            pages.lengths += counts
            inputs = _Inputs(
                **dict.fromkeys(("ids", "positions", "slots"), (rows,)),
                **dict.fromkeys(("counts", "lengths"), counts.shape),
            )
            for name, values in (("ids", ids), ("positions", positions), ("slots", slots)):
                inputs.arrays[name][: counts.sum()] = values[part]
            inputs.write(counts=counts, lengths=pages.lengths)
            step = self._steps.chunks()[rows]
            written = step.program.run(*self._operands(step, inputs, self._fixed))
            earlier, done = done, written[-1].start_read()
            if earlier is not None:  # with two in flight at most, Ctrl-C leaves little behind
                earlier.result()
            start += rows
        return done

    def step(self, ids: Array | None) -> None:
        """Without `ids` it reads what has been put in `tokens`."""
        if not self._room:
            self.reserve()
        recording, pages = self._recording or self._record(), self.pages
        if ids is not None:
            self._ids.write(ids=ids)
        slots, past = pages.slots(self._everyone, pages.lengths), pages.lengths[0]
        ends = pages.lengths + 1
        self._moving.write(
            positions=self.positions, slots=slots, lengths=ends, ends=ends, past=past
        )
        recording.run()
        self._advance(1)

    def rewind(self, steps: int) -> None:
        self._advance(-steps)

    def _advance(self, steps: int) -> None:
        self.pages.lengths += steps
        self.positions += steps
        self._room -= steps
        self._most -= steps

    def reorder(self, sources: Array) -> None:
        self.pages.reorder(sources)
        self._fixed.write(pages=self.pages.table)

    def close(self) -> None:
        """Frees the cache, even if a traceback still refers to this."""
        self._recording = None
        self.pages.stores.clear()

    def _record(self) -> Recording:
        step = self._steps.token(self.pages.table.shape[1])
        operands = self._operands(step, self._ids, self._moving, self._fixed)
        self._recording = step.program.record(*operands)
        self.logits = self._recording.outputs[-1].reshape(len(self._everyone), -1)
        # A token can be the next step's input only where one device has both ends of the model.
        session = self.logits.session
        self.tokens = self._ids.tensor("ids", session) if [*self._ids.copies] == [session] else None
        return self._recording

    def _operands(self, step: Step, *inputs: _Inputs) -> tuple[list[Session], Bind]:
        def bind(key: Hashable, session: Session) -> Tensor:
            if isinstance(key, Store):
                return self.pages.by_token(key.part)
            if isinstance(key, Rows):
                return self.pages.by_row(key.part)
            if isinstance(key, Context):
                return on_device(self._context[key.name], session)
            return next(each for each in inputs if key in each.arrays).tensor(str(key), session)

        return self._steps.sessions(step), self._steps.binding(step, bind)
