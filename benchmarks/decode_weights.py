"""Builds the models of decode_step.py, with random weights that are drawn on the device."""

import re
from typing import Any

import torch
import transformers
from torch import Tensor

MXFP4_EXPERTS = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"],
}
SETS = 4


def outline(fields: dict[str, Any], as_released: bool) -> Any:
    """On the meta device."""
    config = transformers.AutoConfig.for_model(**fields)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.config._attn_implementation_internal = "packed"
    if as_released:
        model.config.quantization_config = MXFP4_EXPERTS
    for layer in model.model.layers if as_released else ():
        for name in "gate_up_proj", "down_proj":
            count, inputs, outputs = layer.mlp.experts._parameters.pop(name).shape
            for part, last in ("_blocks", [16]), ("_scales", []):
                shape = count, outputs, inputs // 32, *last
                tensor = torch.empty(shape, dtype=torch.uint8, device="meta")
                layer.mlp.experts.register_parameter(name + part, torch.nn.Parameter(tensor, False))
    return model.eval()


def draw(name: str, like: Tensor, device: torch.device) -> Tensor:
    """No norm's weight is 1 and no bias is 0, so that the check depends on all of them."""
    tensor = torch.empty_like(like, device=device)
    if name.endswith("_blocks"):
        return tensor.random_(256)
    if name.endswith("_scales"):
        return tensor.random_(127 - 8, 127 - 6)
    return tensor.normal_(1, 0.1) if "norm" in name else tensor.normal_(0, 0.02)


def fill(model: Any, device: torch.device, will_be_cast: bool) -> Any:
    """So that all contenders fit the card at once, the largest tensors come from a few sets.

    Those are the experts, or else the matrices that each layer will get its own cast of.
    """
    torch.manual_seed(0)
    has_experts = hasattr(model.model.layers[0].mlp, "experts")
    drawn: dict[str, Tensor] = {}
    for name, like in list(model.named_parameters()):
        key, (owner, _, own) = name, name.rpartition(".")
        if ".experts." in name if has_experts else will_be_cast and "_proj" in name:
            key = re.sub(r"\d+", lambda layer: str(int(layer[0]) % SETS), name)
        if key not in drawn:
            drawn[key] = draw(name, like, device)
        setattr(model.get_submodule(owner), own, torch.nn.Parameter(drawn[key], False))
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to(device)
    return model
