"""Ops that change nothing, and ops that the one before can do as it writes its result."""

from __future__ import annotations

from ..._arrays import FLOATS
from .._graph.graph import Graph, pattern
from .._graph.rewrite import Readers, rewrite
from .._graph.view import Op, View
from .match import has_rows, operand, reduced_rows, unwidened, vector, with_constant

# They compute in f32 whatever the type of their result.
_ROUND_TO_ANY = ("rms_norm", "layer_norm", "softmax", "route", "activate", "sum_rows")


@pattern("mul", "div", after=["constant", "fill"])
def by_one(g: Graph, out: View) -> View | None:
    found = with_constant(out, out.op.kind)
    return g.cast(found[0], out.dtype) if found and found[1] == 1 else None


@pattern("select", after=["constant"])
def foregone_choice(g: Graph, out: View) -> View | None:
    condition, a, b = out.op.inputs.values()
    return None if condition.constant is None else a if condition.constant else b


@pattern("cast", after=["cast"])
def there_and_back(g: Graph, out: View) -> View | None:
    wide = out.op.inputs["in"]
    before = operand(wide, "cast") if wide.dtype == "int64" else unwidened(wide)
    if before is None or before is wide or (wide.dtype == "int64" and before.dtype in FLOATS):
        return None
    return before if before.dtype == out.dtype else None


@pattern("softmax", after=["sub"])
def less_the_greatest(g: Graph, out: View) -> View | None:
    """The op subtracts each row's greatest by itself."""
    found = out.op.inputs["in"].operands("sub")
    if found and found[0].dtype in FLOATS and reduced_rows(found[1], "max") == found[0]:
        return g.like(out, {"in": found[0]})
    return None


@pattern("softmax", "rms_norm", "layer_norm", after=["cast"])
def narrow_input(g: Graph, out: View) -> View | None:
    """They read any float as f32."""
    x = out.op.inputs["in"]
    narrow = unwidened(x)
    if narrow is x or "residual" in out.op.inputs or narrow.strides[-1] != 1:
        return None
    return g.like(out, {"in": narrow})


@pattern("matmul", after=["cast"])
def narrow_factors(g: Graph, out: View) -> View | None:
    """It multiplies in f32 whatever their type, so a weight need not be cast at each call."""
    if out.op.inputs["b"].dtype != "f32":
        return None
    a, b = (unwidened(out.op.inputs[role]) for role in "ab")
    return g.like(out, {"a": a, "b": b}) if a.dtype == b.dtype != "f32" else None


@pattern("write")
def written_in_halves(g: Graph, out: View) -> View | None:
    """Two writes that leave nothing of the tensor before them are a `cat`."""
    second, base = out.op, out.op.inputs["base"]
    if base.op.name != "write" or not base.is_whole:
        return None
    parts = [op.inputs["values"] for op in (base.op, second)]
    if not (parts[0].shape and parts[1].shape) or parts[0].shape[:-1] != parts[1].shape[:-1]:
        return None
    left, right = (part.shape[-1] for part in parts)
    if out.size != parts[0].size + parts[1].size:
        return None
    whole = g.reshape(out, (*parts[0].shape[:-1], left + right))
    places = [out.strided(*op.params["where"]) for op in (base.op, second)]
    if places != [whole.slice(-1, 0, left), whole.slice(-1, left, right)]:
        return None
    return g.reshape(g.cat(parts, -1), out.shape)


def _write_into(op: Op, out: View) -> None:
    op.take("out", op.outputs["out"]._replace(buffer=out.buffer))


@rewrite("add")
def product_with_bias(g: Graph, add: Op, readers: Readers) -> bool:
    out = add.outputs["out"]
    for product, addend in (add.inputs.values(), reversed(add.inputs.values())):
        op = product.op
        if op.name != "matmul" or "bias" in op.inputs or readers[product.buffer] != [add]:
            continue
        bias = vector(addend)
        if not (bias and bias.op.static and bias.op.device in (None, op.device)):
            continue
        if product.is_whole and has_rows(product) and out.dtype == product.dtype:
            op.inputs["bias"] = bias
            _write_into(op, out)
            return True
    return False


@rewrite("cast")
def result_in_its_type(g: Graph, cast: Op, readers: Readers) -> bool:
    """The op before writes the type that its result is cast to."""
    x, out = cast.inputs["in"], cast.outputs["out"]
    op = x.op
    if x.buffer.role != "out" or readers[x.buffer] != [cast] or not x.is_whole:
        return False
    if op.name == "matmul":
        fits = out.dtype == "f32"
    else:
        fits = x.dtype == "f32" and op.name in _ROUND_TO_ANY
    if fits and x.dtype in FLOATS and out.dtype in FLOATS:
        _write_into(op, out)
        return True
    return False
