//===- Model.cpp - A family with its config's numbers ---------------------===//

#include "Model.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace kiln::importer {

constexpr int64_t kMostLayers = 1024, kMostExperts = 1024, kMostSlots = 32;

static StringRef readActivation(Settings &config, StringRef key) {
  constexpr std::pair<StringRef, StringRef> kActivations[] = {
      {"silu", "silu"},
      {"swish", "silu"},
      {"gelu", "gelu_erf"},
      {"gelu_python", "gelu_erf"},
      {"gelu_pytorch_tanh", "gelu_tanh"},
      {"gelu_python_tanh", "gelu_tanh"},
      {"gelu_new", "gelu_tanh"},
      {"gelu_fast", "gelu_tanh"},
      {"gelu_accurate", "gelu_tanh"},
      {"relu", "relu"},
      {"relu2", "relu_squared"},
      {"sigmoid", "sigmoid"}};
  StringRef name =
      config.getChoice(key, to_vector(make_first_range(kActivations)));
  return find_if(kActivations, [&](auto &row) { return row.first == name; })
      ->second;
}

static void readAttention(Model &model, Settings &config, int64_t positions) {
  const Attention &attention = *model.family->attention;
  model.heads = config.getSize("num_attention_heads", {}, 1, 1 << 12);
  model.kvHeads = config.getSize("num_key_value_heads", model.heads);
  model.headSize =
      config.getSize("head_dim", model.hidden / model.heads, 1, 1024);
  if (model.heads % model.kvHeads)
    config.reject("num_key_value_heads",
                  "it must divide num_attention_heads, which is " +
                      Twine(model.heads));
  model.qkvBias = attention.qkvBias.read(config);
  model.outBias = attention.outBias.read(config);
  model.qkNorm = attention.qkNorm.read(config);
  readRopes(model, config, positions);
}

static void readExperts(Model &model, Settings &config) {
  const Experts &experts = *model.family->experts;
  for (int64_t layer = 0; layer < model.layers; ++layer)
    model.hasExperts[layer] = experts.isInLayer(config, layer);
  model.experts =
      config.getSize(config.pick(experts.count), {}, 1, kMostExperts);
  model.top = config.getSize("num_experts_per_tok", {}, 1,
                             std::min(model.experts, kMostSlots));
  model.expertWidth = config.getSize(experts.width);
  model.normalize = experts.normalize.read(config);
  model.sharedWidth = !experts.sharedWidth.empty();
  for (StringRef key : experts.sharedWidth)
    model.sharedWidth *= config.getSize(key, {}, /*least=*/0);
  // DeepSeek's own code reads these, and transformers has one value of each.
  config.allowOnly("scoring_func", {("\"" + experts.score + "\"").str()});
  config.allowOnly("moe_layer_freq", {"1"});
  if (experts.choiceBias.empty())
    return;
  config.allowOnly("topk_method", {"\"noaux_tc\""});
  model.routedFactor = config.getNumber("routed_scaling_factor", 1);
  model.groups = config.getSize("n_group", 1);
  model.keptGroups = config.getSize("topk_group", 1, 1, model.groups);
  int64_t size = model.experts / model.groups;
  if (model.experts % model.groups || (model.groups > 1 && size < 2))
    config.reject("n_group", formatv("it must cut the {0} experts into equal "
                                     "groups of two or more",
                                     model.experts));
  if (model.top > size * model.keptGroups)
    config.reject("num_experts_per_tok",
                  formatv("the groups that are kept have only {0} experts",
                          size * model.keptGroups));
}

/// Keys that no decoder layer's arithmetic depends on, outside attention.
constexpr StringLiteral kInert =
    "_* architectures auto_map transformers* torchscript use_bfloat16 "
    "*_version "
    "*_token_id *_token_ids *_token_index vocab_size tie_* initializer_range "
    "*dropout *_pdrop pretraining_tp use_cache cache_implementation output_* "
    "return_dict* router_aux_loss_coef router_jitter_noise aux_loss_alpha "
    "num_nextn_predict_layers num_mtp_layers sliding_window* layer_types "
    "use_sliding_window max_window_layers attn_implementation is_* id2label "
    "label2id chunk_size_feed_forward add_cross_attention pruned_heads "
    "tf_legacy_loss do_sample early_stopping *_penalty *_ngram_size max_length "
    "min_length num_beam* num_return_sequences remove_invalid_values "
    "temperature top_k top_p typical_p "
    // A family that reads none of these has no tensor for them, which is
    // checked.
    "attention_bias mlp_bias qkv_bias use_qk_norm intermediate_size "
    "shared_expert_intermediate_size";

/// Only for a family whose attention is left to the engine.
constexpr StringLiteral kOfAttention =
    "num_attention_heads num_key_value_heads head_dim rope_* "
    "partial_rotary_factor *max_position_embeddings";

/// Settings that other implementations of these families heed, with the value
/// that changes nothing.
constexpr std::pair<StringRef, StringRef> kNeutral[] = {
    {"clip_qkv", "null"},
    {"per_layer_config", "{}"},
    {"swiglu_limit", "null"},
    {"residual_multiplier", "1"},
    {"routed_scaling_factor", "1"},
    {"rotary_pct", "1"},
    {"rope_interleaved", "false"},
    {"rope_interleave", "false"},
    {"rope_traditional", "false"},
    {"use_mrope", "false"},
    {"qk_layernorm", "false"},
    {"parallel_attn", "false"},
    {"use_parallel_residual", "false"}};

static void judgeOtherKeys(const Model &model, Settings &config) {
  if (!model.family->attention)
    config.skip(kOfAttention);
  for (auto [key, value] : kNeutral)
    if (!config.wasRead(key))
      config.allowOnly(key, {value});
  config.skip(kInert);
  config.skip(model.family->inert);
  constexpr size_t kMostListed = 20;
  if (std::vector<std::string> keys = config.getUnread(); !keys.empty())
    config.getVerdict().note(
        formatv("the config has keys that transformers' {0} does not read, and "
                "neither does Kiln: {1}{2}",
                model.type, join(ArrayRef(keys).take_front(kMostListed), ", "),
                keys.size() > kMostListed ? ", ..." : ""));
}

Model readModel(const Family &family, StringRef type, Settings &config,
                const Options &options) {
  config.addDefaults(family.defaults);
  config.addDefaults(R"({"hidden_act": "silu", "rms_norm_eps": 1e-6})");
  Model model;
  model.family = &family;
  model.type = type;
  model.layers = config.getSize("num_hidden_layers", {}, 1, kMostLayers);
  model.hidden = config.getSize("hidden_size");
  model.epsilon = config.getNumber(family.epsilon, {}, /*mayBeZero=*/true);
  if (!family.branchFactor.empty())
    model.branchFactor = config.getNumber(family.branchFactor, 1);
  if (family.attention)
    readAttention(model, config, options.positions);

  model.activation = readActivation(config, family.activation);
  if (family.clampedGate) {
    config.allowOnly(family.activation, {"\"silu\""});
    model.gateLimit = config.getNumber("swiglu_limit");
    model.gateAlpha = config.getNumber("swiglu_alpha");
  }
  model.mlpBias = family.mlpBias.read(config);
  model.hasExperts.resize(model.layers);
  if (family.experts)
    readExperts(model, config);
  if (is_contained(model.hasExperts, false))
    model.mlpWidth = config.getSize(family.mlpWidth);
  config.skip(family.mlpWidth);

  if (options.head) {
    model.vocabulary = config.getSize("vocab_size");
    model.isTied = config.getFlag("tie_word_embeddings");
  }
  if (!family.logitDivisor.empty())
    model.logitDivisor = config.getNumber(family.logitDivisor, 1);
  if (!family.logitCap.empty())
    model.logitCap = config.getNumber(family.logitCap, 0);
  judgeOtherKeys(model, config);
  return model;
}

} // namespace kiln::importer
