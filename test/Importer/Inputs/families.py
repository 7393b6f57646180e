"""A tiny model of every family, with the settings that change its maths switched on."""

import functools

from common import SIZES, make, observe, save

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 96}
QWEN = EXPERTS | {"num_experts": 6}
DEEPSEEK = EXPERTS | {
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "n_shared_experts": 2,
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 2.5,
}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
GEMMA3 = {
    "head_dim": 64,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
LLAMA4 = {"num_local_experts": 4, "intermediate_size_mlp": 160, "interleave_moe_layer_step": 2}

FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.1},
    "mistral": {"head_dim": 48},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
    "gemma2": {"head_dim": 64, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA3,
    "phi3": {"partial_rotary_factor": 0.75},
    "olmo2": {},
    "nemotron": {"mlp_bias": True},
    "granite": {"residual_multiplier": 0.22, "logits_scaling": 6.0},
    "mixtral": {"num_local_experts": 6},
    "granitemoe": {"num_local_experts": 6, "residual_multiplier": 0.6},
    "qwen2_moe": QWEN | {"shared_expert_intermediate_size": 160, "decoder_sparse_step": 2},
    "qwen3_moe": QWEN | {"norm_topk_prob": True, "mlp_only_layers": [0]},
    "qwen3_next": QWEN
    | {
        "shared_expert_intermediate_size": 64,
        "head_dim": 32,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
    },
    "deepseek_v3": DEEPSEEK | LATENT,
    "glm4_moe": DEEPSEEK
    | {"n_group": 1, "topk_group": 1, "attention_bias": True, "use_qk_norm": True},
    "gpt_oss": {
        "num_local_experts": 6,
        "head_dim": 32,
        "swiglu_limit": 1.5,
        "max_position_embeddings": 1024,
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 8.0,
            "truncate": False,
            "original_max_position_embeddings": 128,
        },
    },
    "llama4_text": LLAMA4 | {"head_dim": 32},
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
GEMMA3_WITH_IMAGES = {"text_config": SIZES | GEMMA3, "vision_config": VISION}


@functools.cache
def tiny(family):
    """The folder, and what its layers compute."""
    model = make(family, **FAMILIES[family])
    return save(model), observe(model)
