"""transformers' decoding loops, for a model that has moved. Other models see no difference."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.generation import utils

from .._trace.forward import is_wrapped
from . import ahead, edits, sampler
from .answer import Answer, log_general
from .step import guard_of

_EACH_STEPS = ("output_scores", "output_logits", "output_attentions", "output_hidden_states")
_CACHE_NAMES = ("cache", "past_key_values")
_USERS = "_is_user_defined"  # newer releases put it on a cache that the caller has passed in
_ARE_MARKED = _USERS in GenerationMixin._prepare_cache_for_generation.__code__.co_names


def _taking_over(original: Callable[..., Any], can_run_ahead: bool) -> Callable[..., Any]:
    @functools.wraps(original)
    def loop(model: Any, input_ids: torch.Tensor, *args: Any, **options: Any) -> Any:
        if args or not is_wrapped(model) or options.get("synced_gpus"):
            return original(model, input_ids, *args, **options)
        config, guard = options["generation_config"], guard_of(model)
        if guard.obstacle:
            log_general(model, guard.obstacle)
            return original(model, input_ids, **options)
        name = next((name for name in _CACHE_NAMES if name in options), "")
        may_be_users = not _ARE_MARKED or hasattr(options.get(name), _USERS)
        is_kept = config.return_dict_in_generate or may_be_users
        longest = options["stopping_criteria"].max_length or config.max_length
        with Answer(model, guard, longest - input_ids.shape[1], is_kept) as answer:
            if (
                can_run_ahead
                and name
                and config.use_cache
                and input_ids.ndim == 2
                and not any(getattr(config, each) for each in _EACH_STEPS)
                and sampler.runs_on_device(options["logits_processor"])
            ):
                return _sample(answer, name, input_ids, **options)
            return original(answer.model, input_ids, **options)

    return loop


def _sample(
    answer: Answer,
    cache_name: str,
    input_ids: torch.Tensor,
    /,
    *,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    synced_gpus: bool = False,
    streamer: Any = None,
    **arguments: Any,
) -> Any:
    config = generation_config
    text = ahead.Text(input_ids, stopping_criteria, config._pad_token_tensor, streamer)
    drawing = sampler.Sampler(logits_processor, bool(config.do_sample))
    arguments = ahead.run_ahead(answer, text, drawing, config, arguments)
    if streamer is not None:
        streamer.end()
    if not config.return_dict_in_generate:
        return text.tensor()
    has_encoder = answer.model.config.is_encoder_decoder
    result: Any = (
        utils.GenerateEncoderDecoderOutput if has_encoder else utils.GenerateDecoderOnlyOutput
    )
    return result(sequences=text.tensor(), **{cache_name: arguments[cache_name]})


def install() -> None:
    edits.note_registrations()
    for name, can_run_ahead in (("_sample", True), ("_beam_search", False)):
        setattr(GenerationMixin, name, _taking_over(getattr(GenerationMixin, name), can_run_ahead))
