"""What one parameter needs of a checkpoint, and the weight that is made of that."""

from __future__ import annotations

from ... import _ops
from ..._arrays import FLOATS, QUANTIZED
from ..._module import Module
from ..._tensor import Tensor
from .._weights.activations import Activations, Chooser
from .._weights.forms import Form
from .._weights.places import Tie, Use
from .._weights.weight import FLOAT_TYPES, Weight
from .assemble import assemble
from .recipe import Recipe


class Need:
    """`form` is what was asked for. Quantised entries keep their type, if the layer can use it."""

    def __init__(self, tie: Tie, recipe: Recipe, form: Form) -> None:
        self.tie, self.names = tie, recipe.names
        self._recipe, self._form, self._floats = recipe, form, FLOAT_TYPES[form.dtype]
        self._uses = {use for place in tie.places if (use := place.use)}
        entries, rows = recipe.entries, recipe.rows()
        usable = rows is not None and self._takes_quantized(rows.transposed)
        are_floats = all(entry.dtype in FLOATS for entry in entries)

        # The type that was asked for, if the entries can have it as they lie. A load gives floats
        # that, so that the device never holds them.
        self.on_load = form.quantized if usable and are_floats else None
        if rows and usable and not are_floats:
            stored = next(entry.dtype for entry in entries if entry.dtype in QUANTIZED)
            form = Form(form.dtype, stored, rows.transposed)
        self.nbytes = form.nbytes(recipe.shape)

        # The bytes of the entries, unless one is the weight as it is loaded.
        is_ready = recipe.entry and (
            self.on_load or recipe.entry.dtype == (form.quantized or self._floats)
        )
        self.scratch_bytes = 0 if is_ready else sum(entry.bytes for entry in entries)

    def _takes_quantized(self, transposed: bool) -> bool:
        """Scales must run along K."""
        if not self._uses:
            return bool(self._form.quantized) and not transposed
        return all((use is Use.K_FIRST) == transposed for use in self._uses)

    def _converted(self, tensor: Tensor, transposed: bool) -> tuple[Tensor, bool]:
        form = self._form
        if tensor.dtype in QUANTIZED and self._takes_quantized(transposed):
            return tensor, transposed
        if tensor.dtype in QUANTIZED or (not form.quantized and tensor.dtype != self._floats):
            tensor = tensor.astype(self._floats)
        if not form.quantized:
            return tensor, transposed
        if transposed != form.transposed:
            tensor = _ops.copy(tensor.mT)
        rule = tensor.session._connection.weight_rounding(form.quantized)
        return _ops.quantize(tensor, form.quantized, scale_rounding=rule), form.transposed

    def _stored_rounding(self, module: Module, chooser: Chooser) -> Activations | None:
        """Entries that are joined cannot each have a scale of their own. Floats are more exact."""
        roundings = {chooser.as_stored(module, name) for name in self.names}
        return roundings.pop() if len(roundings) == 1 else None

    def weight(self, module: Module, chooser: Chooser) -> Weight:
        """`module` has the entries. Any work on the device is only queued."""
        tensor, transposed = self._converted(*assemble(self._recipe, module, self._floats))
        weight = Weight(self.tie.key, self.tie.parameter, self._form.dtype, tensor, transposed)
        if weight.quantized:
            weight.activations = chooser.as_asked(weight.quantized)
            weight.activations = weight.activations or self._stored_rounding(module, chooser)
        return weight
