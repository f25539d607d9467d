"""Runs a model's steps on the pages of one batch."""

from __future__ import annotations

import itertools
import math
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
_PLANNED = 64  # steps whose inputs are worked out together, which costs little more than one


class _Inputs:
    """Arrays of int32 that reach each device in one write. The host holds `versions` of them."""

    def __init__(self, versions: int, /, **shapes: Shape) -> None:
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        self._spans = dict(zip(shapes, map(slice, [0, *ends], ends), strict=False))
        self._words = np.zeros((versions, ends[-1]), np.int32)
        self._address, self._nbytes = address(self._words), self._words[0].nbytes
        self.shapes = shapes
        self.copies: dict[Session, Tensor] = {}

    def tensor(self, name: str, session: Session) -> Tensor:
        if session not in self.copies:
            self.copies[session] = session.tensor(self._words[0])
        return self.copies[session][self._spans[name]].reshape(self.shapes[name])

    @classmethod
    def of(cls, **values: Array) -> _Inputs:
        inputs = cls(1, **{name: value.shape for name, value in values.items()})
        inputs.set(**values)
        return inputs

    def set(self, **values: Array) -> None:
        for name, value in values.items():
            self._words[:, self._spans[name]] = value.reshape(len(self._words), -1)

    def send(self, version: int = 0) -> None:
        for tensor in self.copies.values():
            tensor._handle.tensor_write(self._address + version * self._nbytes, self._nbytes)


def _chunk_for(tokens: int) -> int:
    """Rows that hold them all, with less than a page of padding, or else as many as possible."""
    fitting = [rows for rows in CHUNKS if rows <= tokens + max(CHUNKS[0], tokens // 8)]
    return next((rows for rows in fitting if rows >= tokens), fitting[-1])


class Decoder:
    """A step reads one token of each sequence, and leaves the logits of the next."""

    def __init__(
        self, steps: Steps, pages: Pages, context: Mapping[Hashable, torch.Tensor], most: int
    ) -> None:
        """`most` is how many tokens there can be."""
        self.pages = pages
        self._steps, self._context, self._most = steps, context, most
        self.waits = len(steps.first.program.stages) > 1  # in each step, for values that cross
        self._everyone = np.arange(batch := len(pages.lengths))
        self._shifts = np.zeros(batch, np.int64)  # from a token's place to its position
        self._roomy = self._planned = range(0)  # the steps that have pages, and inputs
        self._recording: Recording | None = None
        self._ids = _Inputs(1, ids=(batch,))
        each = dict.fromkeys(("positions", "slots", "lengths", "ends"), (batch,))
        self._moving = _Inputs(_PLANNED, **each, past=())

    @property
    def positions(self) -> Array:
        """Of the tokens that the next step reads."""
        return self.pages.lengths + self._shifts

    @positions.setter
    def positions(self, positions: Array) -> None:
        if not np.array_equal(positions, self.positions):
            self._shifts, self._planned = positions - self.pages.lengths, range(0)

    def reserve(self, prompts: Array) -> None:
        """Makes room for that many tokens in each sequence, and for some steps after them."""
        self._recording = None  # it holds the old stores
        pages = self.pages
        longest = int((pages.lengths + prompts).max())
        room = max(1, min(self._most - pages.steps, max(_LEAST_ROOM, longest // 2)))
        width = pages_for(longest + room)
        if self._steps.first.is_wide:  # each width costs a trace, and each step reads all of it
            width = 1 << (pages_for(longest + 1) - 1).bit_length()
            room = min(room, width * PAGE - longest)
        pages.reserve(prompts + room, max(width, pages.table.shape[1]))
        self._roomy = range(pages.steps + room)
        self._fixed = _Inputs.of(counts=np.ones_like(self._everyone), pages=pages.table)

    def read_prompts(self, ids: Array, positions: Array, real: Array) -> Read | None:
        """Queues the tokens for which `real` is true. The result tells whether that failed.

        If the chunks have logits, that leaves those of the last token.
        """
        sequences, pages = real.nonzero()[0], self.pages
        slots = pages.slots(sequences, (pages.lengths[:, None] + real.cumsum(1) - 1)[real])
        tokens, start, done = np.stack([ids[real], positions[real], slots]), 0, None
        while start < len(slots):
            rows = _chunk_for(len(slots) - start)
            part = slice(start, start + rows)
            outputs = self._read_chunk(rows, tokens[:, part], sequences[part])
            earlier, done = done, outputs[-1].start_read()
            if earlier is not None:  # with two in flight at most, Ctrl-C leaves little behind
                earlier.result()
            start += rows
        return done

    def _read_chunk(self, rows: int, tokens: Array, sequences: Array) -> list[Tensor]:
        """Its padding comes first, as a sequence of its own in page 0."""
        pages, step, padding = self.pages, self._steps.chunks()[rows], rows - len(sequences)
        counts = np.bincount(sequences, minlength=len(self._everyone))
        pages.extend(counts)
        ids, positions, slots = np.hstack([np.arange(padding) * np.c_[[0, 0, 1]], tokens])
        inputs = _Inputs.of(
            ids=ids,
            positions=positions,
            slots=slots,
            counts=np.append(padding, counts),
            lengths=np.append(padding, pages.lengths),
            pages=np.vstack([np.zeros_like(pages.table[0]), pages.table]),
        )
        outputs = step.program.run(*self._operands(step, inputs))
        if step.has_logits:
            self.logits = outputs.pop().reshape(1, -1)
        return outputs

    def tokens(self) -> Tensor | None:
        """Where a draw from `logits` can be the next step's input, if anywhere."""
        return self._ids.tensor("ids", self.logits.session) if self._steps.first.loops else None

    def step(self, ids: Array | None) -> None:
        """Without `ids` it reads what has been put in tokens()."""
        number = self.pages.steps
        if number not in self._planned:
            self._plan()
        recording = self._recording or self._record()
        if ids is not None:
            self._ids.set(ids=ids)
            self._ids.send()
        self._moving.send(number - self._planned.start)
        recording.run()
        self.pages.steps += 1

    def _plan(self) -> None:
        pages = self.pages
        if pages.steps not in self._roomy:
            self.reserve(np.zeros_like(self._everyone))
        self._planned = self._roomy[pages.steps : pages.steps + _PLANNED]
        places = pages.lengths + np.arange(_PLANNED).clip(max=len(self._planned) - 1)[:, None]
        self._moving.set(
            positions=places + self._shifts,
            slots=pages.slots(self._everyone, places),
            lengths=places + 1,
            ends=places + 1,
            past=places[:, 0],
        )

    def reorder(self, sources: Array) -> None:
        self.pages.reorder(sources)
        self._fixed.set(pages=self.pages.table)
        self._fixed.send()

    def close(self) -> None:
        """Frees the cache, even if a traceback still refers to this."""
        self._recording = None
        self.pages.free()

    def _record(self) -> Recording:
        step = self._steps.token(self.pages.table.shape[1])
        operands = self._operands(step, self._ids, self._moving, self._fixed)
        self._recording = step.program.record(*operands)
        self.logits = self._recording.outputs[-1].reshape(len(self._everyone), -1)
        return self._recording

    def _operands(self, step: Step, *inputs: _Inputs) -> tuple[list[Session], Bind]:
        def bind(key: Hashable, session: Session) -> Tensor:
            if isinstance(key, Store):
                return self.pages.by_token(key.part)
            if isinstance(key, Rows):
                return self.pages.by_row(key.part)
            if isinstance(key, Context):
                return on_device(self._context[key.name], session)
            return next(each for each in inputs if key in each.shapes).tensor(str(key), session)

        return self._steps.sessions(step), self._steps.binding(step, bind)
