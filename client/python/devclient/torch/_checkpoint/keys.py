"""How the names in a checkpoint relate to the keys of a model, and which of them may be unused."""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from torch import nn

from ..._info import EntryInfo
from .._weights.left import listed
from .recipe import Recipe, Recorder

# Positions and causal masks, which older versions of transformers saved.
_OBSOLETE = re.compile(r"(^|\.)(rotary_emb\.inv_freq|position_ids|masked_bias|attn\.bias)$")
_HEAD = re.compile(r"\w*head|classifier|score|qa_outputs")


def _renamed(model: nn.Module, names: Collection[str]) -> Iterator[tuple[str, str, Any, str]]:
    """Each name, what transformers 5 renames it to, and any converter and pattern that take it."""
    mapping: Any = sys.modules.get("transformers.conversion_mapping")
    if mapping is None or not isinstance(model, sys.modules["transformers"].PreTrainedModel):
        yield from ((name, name, None, "") for name in names)
        return
    loading: Any = sys.modules["transformers.core_model_loading"]
    rules = mapping.get_model_conversion_mapping(model)
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
    by_pattern = {pattern: rule for rule in converters for pattern in rule.source_patterns}
    for name in sorted(names, key=loading.dot_natural_key):  # some rules depend on the order
        renamed, pattern = loading.rename_source_key(name, renamings, converters)
        yield name, renamed, by_pattern.get(pattern), pattern


class Keys:
    """Sorts a checkpoint's `entries`, by name, by what a model with those `keys` does with them."""

    def __init__(
        self, model: nn.Module, keys: Collection[str], entries: Mapping[str, EntryInfo]
    ) -> None:
        self.recipes: dict[str, Recipe] = {}  # by key
        self.failures: list[str] = []
        self._model = model
        self._base = getattr(model, "base_model_prefix", "") + "."
        recorder = Recorder()
        converters: dict[str, Any] = {}  # by the first key that each makes
        rest: dict[str, str] = {}
        for name, renamed, rule, pattern in _renamed(model, entries):
            key = next((key for key in self._spellings(renamed) if key in keys), None)
            if key and rule:
                converter = converters[key] = converters.get(key) or copy.deepcopy(rule)
                converter.add_tensor(key, name, pattern, recorder.tensor(entries[name]))
                continue
            key = key or next((key for key in self._spellings(name) if key in keys), None)
            if key and key not in self.recipes:
                self.recipes[key] = Recipe.of(entries[name])
            else:
                rest[name] = renamed
        for key, converter in converters.items():
            self._convert(key, converter, recorder)
        self._has_base = any(name.startswith(self._base) for name in entries)
        self._computed = {key for key, _ in model.named_buffers(remove_duplicate=False)} - {*keys}
        self._left_out = {  # as by bias=False
            f"{path}.{name}".removeprefix(".")
            for path, module in model.named_modules(remove_duplicate=False)
            for name, parameter in module._parameters.items()
            if parameter is None
        }
        self._unexpected = self._patterns("_keys_to_ignore_on_load_unexpected")
        self._missing = self._patterns("_keys_to_ignore_on_load_missing")
        self.unused = [name for name, key in rest.items() if not self._may_be_unused(key)]

    def _convert(self, key: str, converter: Any, recorder: Recorder) -> None:
        names = listed(sorted(converter.layer_targets[key]), 1)
        try:
            with recorder:
                made = converter.convert(key, model=self._model, config=self._model.config)
        except (RuntimeError, ValueError, IndexError) as error:
            self.failures.append(f"its {names} cannot be converted to {key}: {error}")
            return
        for target, tensor in made.items():
            if target in self.recipes:
                self.failures.append(f"it has {target} both whole and as {names}")
            self.recipes[target] = recorder.recipe(tensor[0] if type(tensor) is list else tensor)

    def _spellings(self, key: str) -> tuple[str, ...]:
        """Hugging Face saves some models with the base model's name before each key, some not."""
        return key, key.removeprefix(self._base), self._base + key

    def _patterns(self, attribute: str) -> set[str]:
        lists = (getattr(module, attribute, None) or () for module in self._model.modules())
        return {pattern for patterns in lists for pattern in patterns}

    def _matches(self, patterns: set[str], key: str) -> bool:
        return any(re.search(each, name) for each in patterns for name in self._spellings(key))

    def may_be_missing(self, key: str) -> bool:
        return self._matches(self._missing, key)

    def _may_be_unused(self, key: str) -> bool:
        return self._left_out.isdisjoint(self._spellings(key)) and (
            self._matches(self._unexpected, key)
            or not self._computed.isdisjoint(self._spellings(key))
            or _OBSOLETE.search(key) is not None
            or self._is_of_another_head(key)
        )

    def _is_of_another_head(self, key: str) -> bool:
        """Only transformers' models tell their body from their head."""
        body = getattr(self._model, "base_model", None)
        if body is None:
            return False
        if key.removeprefix(self._base).startswith("pooler."):
            return getattr(body, "pooler", None) is None
        first, *rest = key.split(".")
        if key.startswith(self._base) or not (self._has_base or _HEAD.fullmatch(first)):
            return False
        head = self._model._modules.get(first)
        if head is None:
            return first not in body._modules
        # BERT keeps the heads of two tasks in one module.
        return len(rest) > 1 and not rest[0].isdigit() and rest[0] not in head._modules
