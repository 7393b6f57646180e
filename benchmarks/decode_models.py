"""The models of decode_step.py, with random weights that are drawn on the device."""

from typing import Any

import torch
import transformers
from torch import Tensor

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
QWEN = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151936,
}
GPT_OSS = {
    "model_type": "gpt_oss",
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_local_experts": 32,
    "num_experts_per_tok": 4,
    "num_hidden_layers": 24,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 201088,
}
MXFP4_EXPERTS = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"],
}
# Each has its config, and the format to which Kiln casts it. gpt-oss is released in its format.
MODELS: dict[str, tuple[dict[str, Any], str | None]] = {
    "llama-fp8": (LLAMA, "fp8"),
    "llama-int4": (LLAMA, "int4"),
    "qwen-fp8": (QWEN, "fp8"),
    "gpt-oss": (GPT_OSS, None),
}
TINY = {
    "hidden_size": 128,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "num_experts": 12,
    "num_local_experts": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 64,
}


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


def fill(model: Any, device: torch.device, experts_are_copied: bool) -> Any:
    """Experts that will be copied into each layer are drawn once, which saves their memory."""
    torch.manual_seed(0)
    drawn: dict[str, Tensor] = {}
    for name, like in list(model.named_parameters()):
        owner, _, own = name.rpartition(".")
        key = own if experts_are_copied and ".experts." in name and "bias" not in own else name
        if key not in drawn:
            drawn[key] = draw(name, like, device)
        setattr(model.get_submodule(owner), own, torch.nn.Parameter(drawn[key], False))
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config).to(device)
    return model
