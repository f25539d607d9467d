"""Which ops a device runs."""

from __future__ import annotations

import weakref
from typing import Any

from ..._errors import UnsupportedError
from ..._session import Session
from .._graph.graph import Graph
from .._graph.program import Program, Step
from .._graph.schedule import schedule
from .._graph.strides import dense_strides, filled_strides
from .signature import Signature

_answers: weakref.WeakKeyDictionary[Session, dict[Any, bool]] = weakref.WeakKeyDictionary()


def runs_every_op(session: Session) -> bool:
    """With any types and strides. Only then may patterns choose ops that nobody has asked about."""
    return session.device.name.startswith("cpu:")


def refusal(session: Session, signature: Signature) -> str | None:
    """Why the device cannot run what the op is lowered to, if it cannot."""
    if session not in signature.refusals:
        with Graph(fuse=False) as g:
            program = schedule(g, signature.lower(g, signature.stand_ins(g)))
        lacking = next((step for step in program.steps if not _runs(session, program, step)), None)
        signature.refusals[session] = lacking and (
            f"{session.device.name} has no {lacking.name}"
            + " for its types and strides" * (lacking.name in session.ops)
        )
    return signature.refusals[session]


def _runs(session: Session, program: Program, step: Step) -> bool:
    """The device is asked once about each op with the same types, kinds of strides and choices."""
    if step.name not in session.ops:
        return False
    operands: list[Any] = []
    form: list[Any] = [step.name, *(each for each in step.params if isinstance(each, str | bool))]
    for operand in step.operands:
        if operand is not None:
            slot = program.slots[operand[0]]
            shape, strides, _ = operand[1] or (slot.shape, dense_strides(slot.shape), 0)
            form += len(operands), slot.dtype, strides == dense_strides(shape)
        operands.append(operand and (slot.dtype, shape, filled_strides(shape, strides)))
    answers = _answers.setdefault(session, {})
    if tuple(form) not in answers:
        try:
            session._connection.op_require_layouts(step.address, operands, step.params)
            answers[tuple(form)] = True
        except UnsupportedError:
            answers[tuple(form)] = False
    return answers[tuple(form)]
