"""A router's choice of experts, and their weights, as the parameters of `route`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..._arrays import FLOATS
from .._graph.view import Op, View
from .match import (
    either_way,
    is_positive,
    operand,
    reduced_rows,
    row_input,
    scaled,
    unrounded,
    unwidened,
    vector,
    with_constant,
)

_TINY = 1e-20  # which the op adds to the sum that it normalises by


class Routing(NamedTuple):
    logits: View
    bias: View | None
    params: dict[str, Any]


def chosen_by(x: View, role: str) -> Op | None:
    """The top_k of the largest that x is all of that output of."""
    op = x.op
    is_it = op.name == "top_k" and x.buffer.role == role and x.is_whole
    return op if is_it and not op.params["smallest"] else None


def _group_top(scores: View, groups: View) -> int | None:
    """How many of the best in each of the groups[T, G, size] add up to its score."""
    if reduced_rows(scores.unsqueeze(-1), "max") == groups:
        return 1
    best = reduced_rows(unrounded(scores).unsqueeze(-1), "sum")
    op = best and chosen_by(unwidened(best), "out")
    if best and op and op.inputs["in"] == groups and op.params["k"] == best.shape[-1]:
        return best.shape[-1]
    return None


def _in_best_groups(x: View) -> tuple[View, float, dict[str, int]] | None:
    """x as scores[T, E], with a constant in place of those outside the best groups."""
    choice = x.operands("select")
    if not choice:
        return None
    kept, scores, other = choice
    if inverse := operand(kept, "not"):
        kept, scores, other = inverse, other, scores
    marks = operand(kept, "cast") or kept  # one for each group, repeated for its experts
    marks = (
        marks.op.inputs["in"] if marks.op.name == "copy" and marks.is_whole else marks.unsqueeze(1)
    )
    if other.constant is None or marks.op.name != "scatter" or marks.ndim != 3:
        return None
    scatter, (tokens, groups, size) = marks.op, marks.shape
    if x.shape != (tokens, groups * size):
        return None
    blank, indices, mark = (scatter.inputs[role] for role in ("in", "indices", "values"))
    if marks != scatter.outputs["out"].unsqueeze(-1).expand(marks.shape):
        return None
    if blank.shape != (tokens, groups) or blank.constant != 0 or mark.constant != 1:
        return None
    best, grouped = chosen_by(indices, "indices"), scores.view(marks.shape)
    if not (best and grouped and scatter.params["dimension"] == 1):
        return None
    count = best.params["k"]
    if indices.shape != (tokens, count) or best.inputs["in"].shape != blank.shape:
        return None
    if not (top := _group_top(best.inputs["in"], grouped)):
        return None
    return scores, other.constant, {"groups": groups, "groups_kept": count, "group_top": top}


def _logits(scores: View) -> tuple[View, str] | None:
    scores = unrounded(scores)
    if (logits := operand(scores, "sigmoid")) and logits.dtype in FLOATS:
        return unwidened(logits), "sigmoid"
    logits = row_input(scores, "softmax")
    return (logits, "softmax") if logits and not scores.op.params.get("log") else None


def _normalized(weights: View) -> tuple[View, float] | None:
    """As values / (their sum + a constant)."""
    quotient = weights.operands("div")
    if not quotient:
        return None
    total, added = with_constant(quotient[1], "add") or (quotient[1], 0.0)
    terms = reduced_rows(unrounded(total), "sum")
    return (quotient[0], added) if terms and unwidened(terms) == unwidened(quotient[0]) else None


def _gathered(weights: View, top: Op) -> View | None:
    """The scores that the weights are the chosen ones of."""
    op = weights.op
    if op.name != "gather" or weights != op.outputs["out"] or op.params["dimension"] != 1:
        return None
    return op.inputs["in"] if op.inputs["indices"] == top.outputs["indices"] else None


def routing(top: Op, weights: View) -> Routing | None:
    """`top` chooses k of each token's E experts, and the weights are [T, k]."""
    ranked, values, k = top.inputs["in"], top.outputs["out"], top.params["k"]
    weights, scale = scaled(unrounded(weights))
    weights = unrounded(weights)
    if not is_positive(scale) or ranked.ndim != 2 or ranked.dtype not in FLOATS:
        return None
    params: dict[str, Any] = {"k": k, "scale": scale}
    if row_input(weights, "softmax") == values and not weights.op.params.get("log"):
        return Routing(ranked, None, params | {"scoring": "softmax", "normalize": True})

    normalized = _normalized(weights)
    weights = unrounded(normalized[0]) if normalized else weights
    scores = ranked if weights == values else _gathered(weights, top)
    bias, left_out = None, -math.inf
    if grouped := _in_best_groups(ranked):
        ranked, left_out, groups = grouped
        scores = ranked if weights == values else scores
        if k > groups["groups_kept"] * ranked.shape[1] // groups["groups"]:
            return None
        params |= groups
    if not (scores and scores.shape == ranked.shape and (found := _logits(scores))):
        return None
    if ranked != scores:
        addends = [vector(b) for a, b in either_way(ranked, "add") if a == scores]
        if not (addends and (bias := addends[0]) and bias.dtype in FLOATS):
            return None
    if left_out != -math.inf and (left_out or bias):  # 0 is below every score that has no bias
        return None
    logits, scoring = found
    is_large = scoring == "softmax" and not (bias or grouped)  # the sum is then at least 1 / E
    if normalized and normalized[1] != _TINY and (normalized[1] or not is_large):
        return None
    return Routing(logits, bias, params | {"scoring": scoring, "normalize": bool(normalized)})
