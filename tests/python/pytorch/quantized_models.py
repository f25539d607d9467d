"""Tiny models in each maker's scheme, and what their makers' kernels would compute."""

import json

import schemes
import torch
import transformers
from safetensors.torch import load_file, save_file
from schemes import Layer

SIZES = {
    "vocab_size": 97,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "attention_bias": True,
}
MIXTURE = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 128}


class RoundedInputs(torch.overrides.TorchFunctionMode):
    """Finds each linear's layer by its weight, since experts are no modules."""

    def __init__(self, layers):
        super().__init__()
        self.layers = {tuple(layer.weight[0].tolist()): layer for layer in layers}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is not torch.nn.functional.linear:
            return function(*args, **kwargs or {})
        x, weight = args[:2]
        layer = self.layers.get(tuple(weight[0].tolist()))
        if not layer or not layer.round_input:
            return function(*args, **kwargs or {})
        rows = len(layer.weight)
        out = function(layer.round_input(x), weight[:rows], layer.bias)
        if rows == len(weight):
            return out
        ups = self.__torch_function__(
            function, types, (x, weight[rows:])
        )  # after an expert's gates
        return torch.cat([out, ups], -1)


class QuantizedModel:
    """A tiny model in a scheme, and the same one dequantised."""

    def __init__(self, folder, scheme, mixture, change=None):
        torch.manual_seed(0)
        self.folder, floats = folder / "quantised", folder / "floats"
        config = transformers.AutoConfig.for_model(
            "qwen3_moe" if mixture else "llama", **SIZES | (MIXTURE if mixture else {})
        )
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(floats)
        exact = load_file(floats / "model.safetensors")
        for name in sorted(exact):
            exact[name] = torch.randn_like(exact[name]) / 8 + ("norm" in name)

        self.layers, stored, kinds = [], dict(exact), dict.fromkeys(exact, "FLOAT")
        for name in [
            key[: -len(".weight")] for key in sorted(exact) if key.endswith("_proj.weight")
        ]:
            layer = Layer(name, stored.pop(f"{name}.weight"), exact.get(f"{name}.bias"))
            tensors = {f"{name}.{key}": value.contiguous() for key, value in scheme(layer).items()}
            exact[f"{name}.weight"] = layer.weight.contiguous()
            if scheme is schemes.modelslim and stored.pop(f"{name}.bias", None) is not None:
                exact[f"{name}.bias"] = layer.bias
                del kinds[f"{name}.bias"]
            stored |= tensors
            kinds |= dict.fromkeys(tensors, "W8A8")
            self.layers.append(layer)
        save_file(exact, floats / "model.safetensors", {"format": "pt"})
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            floats, experts_implementation="eager"
        )

        settings = json.loads((floats / "config.json").read_text())
        self.folder.mkdir()
        if schemes.CONFIGS[scheme]:
            settings["quantization_config"] = schemes.CONFIGS[scheme]
        else:
            description = (
                kinds | dict.fromkeys(change or {}, "FLOAT") | {"model_quant_type": "W8A8"}
            )
            (self.folder / "quant_model_description.json").write_text(json.dumps(description))
        (self.folder / "config.json").write_text(json.dumps(settings))
        save_file(stored | (change or {}), self.folder / "model.safetensors", {"format": "pt"})
        self.bytes = sum(tensor.nbytes for tensor in stored.values())
