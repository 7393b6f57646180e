//===- Families.cpp - The families that kernel-import knows ---------------===//
//
// Each follows the model's code in transformers.
// docs/contributing/adding-a-family.md shows how to write another.
//
//===----------------------------------------------------------------------===//

#include "Family.h"

#include "kiln/Importer/Import.h"

namespace kiln::importer {

// The descriptions read as tables.
// clang-format off

//===----------------------------------------------------------------------===//
// Dense models
//===----------------------------------------------------------------------===//

static Family llama() {
  return {.types = {"llama"},
          .defaults = R"({"max_position_embeddings": 2048})",
          .mlpBias = "mlp_bias"};
}

static Family mistral() {
  return {.types = {"mistral"},
          .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8})",
          .attention = Attention{.qkvBias = false, .outBias = false}};
}

static Family qwen2() {
  return {.types = {"qwen2"},
          .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32})",
          .attention = Attention{.qkvBias = true, .outBias = false}};
}

static Family qwen3() {
  return {.types = {"qwen3"},
          .defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 32, "head_dim": 128})",
          .attention = Attention{.qkNorm = true}};
}

static Family gemma2() {
  return {.types = {"gemma2"},
          .defaults = R"({"max_position_embeddings": 8192, "num_key_value_heads": 4, "head_dim": 256,
                          "hidden_activation": "gelu_pytorch_tanh", "final_logit_softcapping": 30,
                          "tie_word_embeddings": true})",
          .inert = "hidden_act query_pre_attn_scalar attn_logit_softcapping use_bidirectional_attention",
          .norm = Norm::OnePlus,
          .attention = Attention{.norms = {"input_layernorm", "post_attention_layernorm"}},
          .mlpNorms = {"pre_feedforward_layernorm", "post_feedforward_layernorm"},
          .activation = "hidden_activation",
          .logitCap = "final_logit_softcapping"};
}

static Family gemma3() {
  Family family = gemma2();
  family.types = {"gemma3_text"};
  family.wrappers = {"gemma3"};
  // Released configs leave out every size that is the default.
  family.defaults = R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
                        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                        "vocab_size": 262208, "max_position_embeddings": 131072,
                        "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
                        "rope_theta": 1e6, "rope_local_base_freq": 1e4, "sliding_window_pattern": 6})";
  family.attention->qkNorm = true;
  family.attention->localRope = true;
  return family;
}

static Family phi3() {
  return {.types = {"phi3"},
          .defaults = R"({"max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
                          "rms_norm_eps": 1e-5})",
          .inert = "full_attn_mod interpolate_factor lm_head_bias",
          .attention = Attention{.joined = "self_attn.qkv_proj.weight", .qkvBias = false, .outBias = false,
                                 .partialRope = true, .oldLongRopeNames = true},
          .mlp = {"mlp.gate_up_proj.weight", "mlp.gate_up_proj.weight", "mlp.down_proj.weight"}};
}

static Family olmo2() {
  return {.types = {"olmo2"},
          .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-5})",
          .norm = Norm::Scale,
          .attention = Attention{.norms = {.after = "post_attention_layernorm"},
                                 .qkNorm = true, .qkNormSpansHeads = true, .wideRope = true},
          .mlpNorms = {.after = "post_feedforward_layernorm"}};
}

static Family nemotron() {
  return {.types = {"nemotron"},
          .defaults = R"({"max_position_embeddings": 4096, "norm_eps": 1e-5, "hidden_act": "relu2",
                          "partial_rotary_factor": 0.5})",
          .inert = "kv_channels nemo_version",
          .norm = Norm::LayerOnePlus,
          .epsilon = "norm_eps",
          .attention = Attention{.partialRope = true},
          .mlp = {.up = "mlp.up_proj.weight", .down = "mlp.down_proj.weight"},
          .mlpBias = "mlp_bias"};
}

static Family granite() {
  Family family = llama();
  family.types = {"granite"};
  family.inert = "attention_multiplier embedding_multiplier";
  family.branchFactor = "residual_multiplier";
  family.logitDivisor = "logits_scaling";
  return family;
}

//===----------------------------------------------------------------------===//
// Mixtures of experts
//===----------------------------------------------------------------------===//

static const Experts::Storage kSeparate = {
    "mlp.gate.weight", {"mlp.experts.{expert}.gate_proj.weight", "mlp.experts.{expert}.up_proj.weight",
                        "mlp.experts.{expert}.down_proj.weight"}};
/// As transformers holds them in memory.
static const Experts::Storage kStacked = {
    "mlp.gate.weight", {"mlp.experts.gate_up_proj", "mlp.experts.gate_up_proj", "mlp.experts.down_proj"}};

static Family mixtral() {
  Family family = mistral();
  family.types = {"mixtral"};
  family.defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                        "rope_theta": 1e6})";
  family.experts = Experts{
      .storage = {{"block_sparse_moe.gate.weight",
                   {"block_sparse_moe.experts.{expert}.w1.weight", "block_sparse_moe.experts.{expert}.w3.weight",
                    "block_sparse_moe.experts.{expert}.w2.weight"}},
                  kStacked},
      .roundsWeights = false};
  return family;
}

static Family graniteMoe() {
  Family family = granite();
  family.types = {"granitemoe"};
  family.mlpBias = false;
  family.experts = Experts{
      .storage = {{"block_sparse_moe.router.layer.weight",
                   {"block_sparse_moe.input_linear.weight", "block_sparse_moe.input_linear.weight",
                    "block_sparse_moe.output_linear.weight"}},
                  {"block_sparse_moe.router.weight",
                   {"block_sparse_moe.experts.gate_up_proj", "block_sparse_moe.experts.gate_up_proj",
                    "block_sparse_moe.experts.down_proj"}}}};
  return family;
}

static Family qwen3Moe() {
  Family family = qwen3();
  family.types = {"qwen3_moe"};
  family.defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 4})";
  family.experts = Experts{
      .isInLayer = [](Settings &config, int64_t layer) {
        return (layer + 1) % config.getSize("decoder_sparse_step", 1) == 0 &&
               !llvm::is_contained(config.getList<int64_t>("mlp_only_layers", "layers"), layer);
      },
      .width = "moe_intermediate_size",
      .storage = {kSeparate, kStacked},
      .normalize = "norm_topk_prob"};
  return family;
}

static Family qwen2Moe() {
  Family family = qwen3Moe();
  family.types = {"qwen2_moe"};
  family.defaults = R"({"max_position_embeddings": 32768, "num_key_value_heads": 16, "qkv_bias": true})";
  family.attention = Attention{.qkvBias = "qkv_bias", .outBias = false};
  family.experts->shared = {"mlp.shared_expert.gate_proj.weight", "mlp.shared_expert.up_proj.weight",
                            "mlp.shared_expert.down_proj.weight"};
  family.experts->sharedWidth = {"shared_expert_intermediate_size"};
  family.experts->sharedGate = "mlp.shared_expert_gate.weight";
  return family;
}

static Family qwen3Next() {
  Family family = qwen2Moe();
  family.types = {"qwen3_next"};
  family.defaults = R"({"norm_topk_prob": true})";
  family.inert = "linear_* full_attention_interval";
  family.norm = Norm::OnePlus;
  family.attention.reset();
  return family;
}

static Family deepSeekV3() {
  return {.types = {"deepseek_v3", "kimi_k2"},
          .wrappers = {"kimi_k25"},
          .defaults = R"({"first_k_dense_replace": 3, "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
                          "routed_scaling_factor": 2.5, "n_shared_experts": 1})",
          .inert = "*_lora_rank *_head_dim ep_size seq_aux",
          .attention = {},
          .experts = Experts{
              .isInLayer = [](Settings &config, int64_t layer) {
                return layer >= config.getSize("first_k_dense_replace", {}, /*least=*/0);
              },
              .count = {"n_routed_experts", "num_local_experts"},
              .width = "moe_intermediate_size",
              .storage = {kSeparate, kStacked},
              .score = "sigmoid",
              .normalize = "norm_topk_prob",
              .roundsWeights = false,
              .choiceBias = "mlp.gate.e_score_correction_bias",
              .shared = {"mlp.shared_experts.gate_proj.weight", "mlp.shared_experts.up_proj.weight",
                         "mlp.shared_experts.down_proj.weight"},
              .sharedWidth = {"moe_intermediate_size", "n_shared_experts"}}};
}

static Family glm4Moe() {
  return {.types = {"glm4_moe"},
          .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
                          "partial_rotary_factor": 0.5, "first_k_dense_replace": 1, "norm_topk_prob": true,
                          "n_shared_experts": 1})",
          .attention = Attention{.outBias = false, .qkNorm = "use_qk_norm", .partialRope = true},
          .experts = deepSeekV3().experts};
}

static Family gptOss() {
  return {.types = {"gpt_oss"},
          .defaults = R"({"max_position_embeddings": 131072, "num_key_value_heads": 8, "head_dim": 64,
                          "rms_norm_eps": 1e-5, "attention_bias": true, "swiglu_limit": 7, "swiglu_alpha": 1.702,
                          "rope_theta": 150000,
                          "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                              "original_max_position_embeddings": 4096}})",
          .inert = "experts_per_token initial_context_length",
          .norm = Norm::Scale,
          .clampedGate = true,
          .experts = Experts{
              .storage = {{"mlp.router.weight",
                           {.gate = "mlp.experts.gate_up_proj", .up = "mlp.experts.gate_up_proj",
                            .down = "mlp.experts.down_proj", .interleaved = true, .inputsFirst = true}}},
              .biases = true}};
}

static Family llama4() {
  return {.types = {"llama4_text"},
          .wrappers = {"llama4"},
          .defaults = R"({"rms_norm_eps": 1e-5})",
          .inert = "no_rope_* attn_* attention_chunk_size floor_scale for_llm_compressor",
          .attention = {},
          .mlp = {"feed_forward.gate_proj.weight", "feed_forward.up_proj.weight", "feed_forward.down_proj.weight"},
          .mlpWidth = "intermediate_size_mlp",
          .experts = Experts{
              .isInLayer = [](Settings &config, int64_t layer) {
                bool isInStep = (layer + 1) % config.getSize("interleave_moe_layer_step", 1) == 0;
                return config.has("moe_layers")
                           ? llvm::is_contained(config.getList<int64_t>("moe_layers", "layers"), layer)
                           : isInStep;
              },
              .storage = {{"feed_forward.router.weight",
                           {.gate = "feed_forward.experts.gate_up_proj", .up = "feed_forward.experts.gate_up_proj",
                            .down = "feed_forward.experts.down_proj", .inputsFirst = true}},
                          {"feed_forward.router.weight",
                           {"feed_forward.experts.{expert}.gate_proj.weight",
                            "feed_forward.experts.{expert}.up_proj.weight",
                            "feed_forward.experts.{expert}.down_proj.weight"}}},
              .score = "sigmoid",
              .normalize = false,
              .scalesInput = true,
              .shared = {"feed_forward.shared_expert.gate_proj.weight", "feed_forward.shared_expert.up_proj.weight",
                         "feed_forward.shared_expert.down_proj.weight"},
              .sharedWidth = {"intermediate_size"}}};
}

// clang-format on

ArrayRef<Family> getFamilies() {
  static const Family families[] = {
      llama(),      mistral(),    qwen2(),    qwen3(),    gemma2(),
      gemma3(),     phi3(),       olmo2(),    nemotron(), granite(),
      mixtral(),    graniteMoe(), qwen2Moe(), qwen3Moe(), qwen3Next(),
      deepSeekV3(), glm4Moe(),    gptOss(),   llama4()};
  return families;
}

std::vector<StringRef> listFamilies() {
  std::vector<StringRef> types;
  for (const Family &family : getFamilies()) {
    llvm::append_range(types, family.types);
    llvm::append_range(types, family.wrappers);
  }
  llvm::sort(types);
  return types;
}

} // namespace kiln::importer
