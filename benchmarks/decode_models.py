"""The models of decode_step.py, with random weights that are drawn on the device."""

import functools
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


def attend_with_sinks(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, sinks: Tensor
) -> Tensor:
    scores = (q @ k.mT).float() * scale + mask
    total = scores.logsumexp(-1, keepdim=True).logaddexp(sinks.view(*q.shape[1:3], 1).float())
    return (scores - total).exp().to(v.dtype) @ v


@functools.cache
def compile_sinks() -> Any:
    return torch.compile(attend_with_sinks, dynamic=False)


def warm_up_sinks(cache: tuple[int, ...], heads: int) -> None:
    def make(*shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.bfloat16, device="cuda")

    batch, _, length, size = cache
    tensors = make(batch, heads, 1, size), make(*cache), make(*cache), make(batch, 1, 1, length)
    attend(None, *tensors, scaling=size**-0.5, s_aux=torch.nn.Parameter(make(heads), False))


def attend(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **options: Any) -> Any:
    """For one token. A KV head's queries count as its tokens, so that the cache is not copied.

    All contenders get this. transformers does the same only in some releases, and never compiled.
    """
    packed, scale = q.reshape(*k.shape[:2], -1, q.shape[-1]), options["scaling"]
    if "s_aux" in options:
        is_plain = torch.compiler.is_compiling() or not q.is_cuda
        function = attend_with_sinks if is_plain else compile_sinks()
        attended = function(packed, k, v, mask, scale, options["s_aux"])
    else:
        attended = torch.nn.functional.scaled_dot_product_attention(packed, k, v, mask, scale=scale)
    return attended.reshape(len(q), 1, *q.shape[1::2]), None


transformers.AttentionInterface.register("packed", attend)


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
