"""Finds the layers of a transformers model, and checks that its config describes them."""

from typing import Any

import torch
from torch import Tensor, nn

from kiln_torch.layers import list_replaced
from kiln_torch.signature import KilnError

# Before the name of a layer's tensor, whatever the model calls its decoder.
ROOT = "model.layers."
# Attributes that some releases of transformers fix, whatever the config says.
OVERLOOKED = {"limit": "swiglu_limit", "alpha": "swiglu_alpha"}


def find_decoder(model: nn.Module) -> Any:
    """None for a model of another form."""
    found = (m for m in model.modules() if hasattr(m, "layers") and hasattr(m, "embed_tokens"))
    return next(found, None)


def list_tensors(decoder: Any) -> dict[str, Tensor]:
    return decoder.layers.state_dict(prefix=ROOT) if decoder is not None else {}


def read_tensor(decoder: Any, name: str) -> Tensor:
    owner, _, own_name = name.removeprefix(ROOT).rpartition(".")
    return getattr(decoder.layers.get_submodule(owner), own_name)


def find_device(decoder: Any, simulate: bool) -> torch.device:
    tensors = list_tensors(decoder)
    for name, tensor in tensors.items():
        if type(tensor) is not Tensor:
            raise KilnError(f"tensor '{name}' is a {type(tensor).__name__}, and not a plain tensor")
    devices = sorted({str(tensor.device) for tensor in tensors.values()})
    if len(devices) != 1:
        raise KilnError(f"its layers must be on one device, and are on {', '.join(devices)}")
    return check_device(torch.device(devices[0]), simulate)


def check_device(device: torch.device, simulate: bool) -> torch.device:
    if simulate and device.type != "cpu":
        raise KilnError(f"simulate=True takes a model on the CPU, and not on {device}")
    if not simulate and device.type != "cuda":
        raise KilnError(
            f"the model must be on a CUDA device, and not on {device}; with simulate=True, one on "
            "the CPU runs on the simulator"
        )
    return device


def _has_hooks(module: nn.Module) -> bool:
    """Other than those with which transformers collects a model's outputs."""
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    return any(
        getattr(hook, "__module__", "") != "transformers.utils.output_capturing" for hook in hooks
    )


def check_layers(decoder: Any, with_qkv: bool, is_quantized: bool) -> None:
    """The program follows the config, so it would not do what was changed in a layer itself."""
    config = decoder.config
    if len(decoder.layers) != config.num_hidden_layers:
        count = config.num_hidden_layers
        raise KilnError(f"it has {len(decoder.layers)} layers, but its config says {count}")
    if getattr(config, "output_router_logits", False):
        raise KilnError("its config has output_router_logits, and Kiln does not keep those")
    for index, layer in enumerate(decoder.layers):
        kind = type(layer)
        if not kind.__module__.startswith("transformers.models."):
            raise KilnError(f"layer {index} is a {kind.__name__}, which is not transformers' own")
        with torch.device("meta"):
            fresh = dict(kind(config, index).named_modules())
        replaced = tuple(name + "." for name in list_replaced(layer, with_qkv))
        for name, module in layer.named_modules():
            place = f"layers.{index}.{name}".rstrip(".")
            goes = (name + ".").startswith(replaced)
            if not goes and name not in (("", "self_attn") if with_qkv else ("",)):
                continue
            if "forward" in vars(module) or (goes and _has_hooks(module)):
                raise KilnError(
                    f"{place} has a hook or a forward of its own, which would no longer run"
                    + "; load the checkpoint with kiln_torch.from_pretrained" * is_quantized
                )
            # A quantizer brings its own classes, and the importer has checked their tensors.
            if type(module) is not type(fresh.get(name)) and not (is_quantized and goes):
                raise KilnError(f"{place} is a {type(module).__name__}, unlike the config's")
            for key, setting in OVERLOOKED.items():
                if (given := getattr(module, key, None)) not in (
                    None,
                    getattr(config, setting, given),
                ):
                    raise KilnError(f"{place}.{key} is {given}, unlike the config's {setting}")
            for key, wanted in vars(fresh[name]).items() if goes and name in fresh else ():
                is_setting = isinstance(wanted, int | float) and key != "training" and key[0] != "_"
                if is_setting and (given := getattr(module, key, wanted)) != wanted:
                    raise KilnError(f"{place}.{key} is {given}, but the config makes it {wanted}")
