"""Making one of transformers' models on devices, straight from its checkpoint."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._connection import Path
from ..._errors import from_status
from ..._session import Session
from .._weights.activations import Chooser
from .._weights.forms import Quantizing
from .._weights.move import sessions_in
from .._weights.weight import FLOAT_TYPES
from .attach import take_values
from .folder import Folder
from .sharing import Sharing
from .source import Files, Source

_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")


def _class_named_by(config: Any, transformers: Any) -> Any:
    """Code that comes with a checkpoint is reached through an Auto class, which asks for trust."""
    if not config.architectures:
        raise from_status(
            "not found",
            "the config has no architectures: give a model_class, such as AutoModelForCausalLM",
        )
    name = config.architectures[0]
    remote = getattr(config, "auto_map", None) or {}
    autos = [auto for auto, path in remote.items() if str(path).endswith(f".{name}")]
    for each in (*autos, name):
        found = getattr(transformers, each, None)
        if hasattr(found, "from_config") or hasattr(found, "_from_config"):
            return found
    raise from_status(
        "not found", f"the config names {name}, which transformers lacks: give a model_class"
    )


def _stored_dtype(source: Source) -> torch.dtype:
    """As in transformers, that of the first floats."""
    types = {name: dtype for dtype, name in FLOAT_TYPES.items()}
    found = (types[entry.dtype] for entry in source.entries.values() if entry.dtype in types)
    return next(found, torch.get_default_dtype())


def _forget_quantizer(config: Any) -> None:
    """The layers are plain ones, and their state dict has floats."""
    for part in (config, *(getattr(config, name) for name in config.sub_configs)):
        for name in ("quantization_config", "compression_config"):
            if hasattr(part, name):
                delattr(part, name)


def _keep_in_f32(model: Any, dtype: torch.dtype) -> None:
    from transformers.core_model_loading import build_glob_alternation

    if plan := model._get_dtype_plan(dtype):
        pattern = build_glob_alternation(list(plan))[0]
        for key, tensor in model.state_dict(keep_vars=True).items():
            if tensor.is_floating_point() and pattern.search(key):
                tensor.data = tensor.data.float()


def _generation_config(folder: Folder, transformers: Any) -> Any:
    """Older checkpoints have the settings in the model's own config."""
    read = functools.partial(
        transformers.GenerationConfig.from_pretrained, folder.name, **folder.where
    )
    try:
        return read()
    except OSError:
        return read(config_file_name="config.json", _from_model_config=True)


def _check_quantizing(source: Source, quantizing: Quantizing) -> None:
    """As for a module's load, floats are converted, and quantised entries never are."""
    entries = source.entries.values()
    if quantizing.types and (scheme := next((e.scheme for e in entries if e.scheme), None)):
        raise from_status(
            "wrong type",
            f"{source.title} is already quantised, by {scheme}: leave weight_dtype and overrides "
            "out, or quantise the model's float checkpoint",
        )


def from_pretrained(
    folder_or_name: Path,
    dev: Session | Sequence[Session],
    weight_dtype: str | None = None,
    activation_dtype: str | None = None,
    *,
    overrides: Mapping[str, str] | None = None,
    dtype: torch.dtype | str | None = None,
    model_class: Any = None,
    name: str | None = None,
    keep: bool = False,
    **options: Any,
) -> Any:
    """One of transformers' models, in eval mode, whose weights go from its files to the devices.

    `dev`, `weight_dtype`, `activation_dtype` and `overrides` are as for to(). The class is the one
    that the config names, or `model_class`, such as AutoModel. `dtype` is the model's float type,
    by default the checkpoint's.

    With a `name`, processes share one copy: the model attaches to the module of that name, which is
    first published if it is not there. `keep` is then as for Module.publish(). A module of other
    weights, or of other types, is an error.

    The other options are transformers': `revision`, `token`, `cache_dir`, `local_files_only`,
    `force_download`, `subfolder`, `trust_remote_code`, `config`, `generation_config`, the config's
    fields, and the arguments of the class.
    """
    sessions, quantizing = sessions_in(dev), Quantizing(weight_dtype, overrides)
    choosers = {session: Chooser(session, activation_dtype) for session in sessions}
    for chooser in choosers.values() if quantizing.types else ():
        chooser.check(quantizing.types)
    if keep and name is None:
        raise from_status("invalid argument", "keep is for a published module: give it a name")
    if not (model_class is None or isinstance(model_class, type)):
        raise TypeError(f"model_class is {model_class!r}: give a class of transformers")
    import transformers

    if int(transformers.__version__.partition(".")[0]) < 5:
        raise ImportError(f"from_pretrained() needs transformers 5, not {transformers.__version__}")

    hub = {key: options.pop(key) for key in _HUB_OPTIONS if key in options}
    folder = Folder(os.fspath(folder_or_name), options.pop("subfolder", None) or "", hub)
    trust = {key: options.pop(key) for key in ("trust_remote_code",) if key in options}
    config, generation = options.pop("config", None), options.pop("generation_config", None)
    dtype, fields = options.pop("torch_dtype", None) or dtype, dict(options)
    if isinstance(config, transformers.PreTrainedConfig):
        config = copy.deepcopy(config)
    else:
        config, options = transformers.AutoConfig.from_pretrained(
            config or folder.name, return_unused_kwargs=True, **folder.where, **trust, **options
        )
        options = {k: v for k, v in options.items() if k not in (*folder.where, "name_or_path")}

    file = getattr(config, "transformers_weights", None)
    if name is None:
        source: Source = Files(sessions, folder, file)
    else:
        sharing = Sharing(sessions, folder, file, quantizing, name, keep)
        source = sharing.published() or sharing
    _check_quantizing(source, quantizing)

    if dtype is None or dtype == "auto":
        dtype = config.dtype or _stored_dtype(source)
    floats = getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype
    if floats not in FLOAT_TYPES:
        raise from_status(
            "wrong type", f"dtype is {dtype}: a device takes float32, float16 or bfloat16"
        )
    _forget_quantizer(config)
    chosen: Any = model_class or _class_named_by(config, transformers)
    with torch.inference_mode(False), torch.device("meta"):
        if hasattr(chosen, "from_config"):
            model = chosen.from_config(config, dtype=floats, **trust, **options)
        else:
            model = chosen._from_config(config, dtype=floats, **options)
        _keep_in_f32(model, floats)
    if model.can_generate():
        model.generation_config = copy.deepcopy(generation) or _generation_config(
            folder, transformers
        )
        model.generation_config.update(**fields)
    take_values(model, source, choosers, quantizing, strict=False)
    return model.eval()
