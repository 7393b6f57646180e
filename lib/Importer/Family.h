//===- Family.h - What tells one family of models from another ------------===//
//
// The defaults are Llama's. Tensors are named from their layer, so
// "mlp.up_proj.weight" stands for "model.layers.7.mlp.up_proj.weight".
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_IMPORTER_FAMILY_H
#define KILN_LIB_IMPORTER_FAMILY_H

#include "Settings.h"

namespace kiln::importer {

/// With n = x·rsqrt(mean(x²) + ε):
enum class Norm {
  /// round(w·round(n))
  RoundThenScale,
  /// round(w·n)
  Scale,
  /// round((1 + w)·n)
  OnePlus,
  /// LayerNorm with a bias, and the weight round(1 + w).
  LayerOnePlus
};

/// Fixed for a family, or else the value of a key of its config.
class Switch {
public:
  Switch(bool value = false) : value(value) {}
  Switch(const char *key) : key(key) {}

  bool read(Settings &config) const {
    return key ? config.getFlag(key) : value;
  }

private:
  const char *key = nullptr;
  bool value = false;
};

/// The modules of the norms on a residual branch. Either may be empty.
struct Branch {
  StringRef before = {}, after = {};
};

/// The weights of an MLP, or of all experts. Experts without "{expert}" in
/// their names are stacked in one tensor.
struct MlpNames {
  /// Without a gate it is down(act(up)). If the gate's name is that of `up`,
  /// they are joined, with the gate first.
  StringRef gate = {}, up = {}, down = {};
  /// Whether a joined gate and up take turns, column by column.
  bool interleaved = false;
  /// Whether a matrix is [inputs, outputs], unlike a Linear's.
  bool inputsFirst = false;
};

struct Attention {
  Branch norms = {.before = "input_layernorm"};
  /// One weight for q, k and v, if they are joined.
  StringRef joined = {};
  Switch qkvBias = "attention_bias", outBias = "attention_bias";
  /// Whether q and k are normalised, and whether over all heads at once.
  Switch qkNorm = false;
  bool qkNormSpansHeads = false;
  /// Whether it heeds `partial_rotary_factor`.
  bool partialRope = false;
  /// Whether RoPE's table and products stay in f32.
  bool wideRope = false;
  /// Whether layers with a sliding window have a RoPE of their own.
  bool localRope = false;
  /// Whether the scalings "su" and "yarn" mean "longrope".
  bool oldLongRopeNames = false;
};

struct Experts {
  /// Whether a layer has experts, in place of the dense MLP.
  bool (*isInLayer)(Settings &config, int64_t layer) = [](Settings &, int64_t) {
    return true;
  };
  /// Keys of the config.
  std::vector<StringRef> count = {"num_local_experts", "num_experts"};
  StringRef width = "intermediate_size";

  struct Storage {
    StringRef router;
    MlpNames experts;
  };
  /// The ways in which checkpoints store them, the usual one first.
  std::vector<Storage> storage = {};
  /// Whether the router and the experts have biases.
  bool biases = false;

  /// As `kernel.route` spells it.
  StringRef score = "softmax";
  Switch normalize = true;
  /// Whether the routing weights are rounded to the model's type.
  bool roundsWeights = true;
  /// Whether they scale an expert's input, in place of its result.
  bool scalesInput = false;
  /// The bias of DeepSeek's routing. That keeps its logits in f32, and reads
  /// `n_group`, `topk_group` and `routed_scaling_factor`.
  StringRef choiceBias = {};

  /// An MLP that every token takes. Its width is the product of these keys.
  MlpNames shared = {};
  std::vector<StringRef> sharedWidth = {};
  /// A weight whose sigmoid scales its result.
  StringRef sharedGate = {};
};

struct Family {
  /// Values of `model_type`, and those of models that hold one of these as
  /// their `text_config`.
  std::vector<StringRef> types = {}, wrappers = {};
  /// JSON: what the family's config class takes for absent keys.
  StringRef defaults = "{}";
  /// Keys that only attention or training reads, as `Settings::skip` takes
  /// them.
  StringRef inert = {};

  Norm norm = Norm::RoundThenScale;
  StringRef epsilon = "rms_norm_eps";
  /// A key whose value multiplies each branch before the residual.
  StringRef branchFactor = {};

  /// None if its attention has another form.
  std::optional<Attention> attention = Attention();

  Branch mlpNorms = {.before = "post_attention_layernorm"};
  MlpNames mlp = {"mlp.gate_proj.weight", "mlp.up_proj.weight",
                  "mlp.down_proj.weight"};
  Switch mlpBias = false;
  StringRef mlpWidth = "intermediate_size";
  StringRef activation = "hidden_act";
  /// Whether the gate is gpt-oss's, with `swiglu_limit` and `swiglu_alpha`.
  bool clampedGate = false;
  std::optional<Experts> experts = {};

  /// Keys for the logits: one that divides them, and c in c·tanh(logit/c).
  StringRef logitDivisor = {}, logitCap = {};
};

ArrayRef<Family> getFamilies();

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_FAMILY_H
