//===- Rope.cpp - RoPE's frequencies, with their scalings -----------------===//
//
// A frequency's last bit is multiplied by the position, so each step here is
// f32 where it is in transformers.
//
//===----------------------------------------------------------------------===//

#include "Model.h"

#include <cmath>
#include <numbers>

using namespace llvm;

namespace kiln::importer {

constexpr int64_t kMostPositions = 1 << 24;
constexpr double kTurn = 2 * std::numbers::pi;

namespace {
/// What every scaling starts from.
struct Base {
  Settings &parameters;
  double theta;
  /// For each pair of columns, the inverse of its frequency.
  std::vector<float> powers;
  /// The context that the config states, and the one before any scaling.
  int64_t positions, original;

  template <typename Function>
  Rotations map(Function getFrequency) const {
    Rotations table;
    for (auto [pair, power] : enumerate(powers))
      table.frequencies.push_back(getFrequency(pair, power));
    return table;
  }
};
} // namespace

static Rotations scaleLinearly(const Base &base, float factor) {
  return base.map([&](size_t, float power) { return 1 / power / factor; });
}

static Rotations scaleAsLlama3(const Base &base) {
  float factor = base.parameters.getNumber("factor");
  double low = base.parameters.getNumber("low_freq_factor"),
         high = base.parameters.getNumber("high_freq_factor");
  return base.map([&](size_t, float power) {
    float frequency = 1 / power, length = 1 / frequency * float(kTurn);
    if (length > float(base.original / low))
      return frequency / factor;
    if (length < float(base.original / high))
      return frequency;
    float smooth =
        (1 / length * float(base.original) - float(low)) / float(high - low);
    return (1 - smooth) * frequency / factor + smooth * frequency;
  });
}

static Rotations scaleAsYarn(const Base &base, double factor) {
  Settings &parameters = base.parameters;
  double columns = 2.0 * base.powers.size();
  auto findPair = [&](StringRef key, double fallback) {
    double turns = parameters.getNumber(key, 0, /*mayBeZero=*/true);
    return columns *
           std::log(base.original / ((turns ? turns : fallback) * kTurn)) /
           (2 * std::log(base.theta));
  };
  double low = findPair("beta_fast", 32), high = findPair("beta_slow", 1);
  if (parameters.getFlag("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, columns - 1);
  if (low == high)
    high += 0.001;
  Rotations table = base.map([&](size_t pair, float power) {
    float kept = 1 - std::clamp((float(pair) - float(low)) / float(high - low),
                                0.0f, 1.0f);
    return 1 / (float(factor) * power) * (1 - kept) + 1 / power * kept;
  });

  auto magnify = [&](double scale) {
    return factor <= 1 ? 1 : 0.1 * scale * std::log(factor) + 1;
  };
  double scale = parameters.getNumber("mscale", 0, /*mayBeZero=*/true),
         scaleOfAll = parameters.getNumber("mscale_all_dim", 0, true);
  table.factor = parameters.getNumber(
      "attention_factor",
      scale && scaleOfAll ? magnify(scale) / magnify(scaleOfAll) : magnify(1));
  return table;
}

static Rotations scaleAsLongRope(const Base &base, StringRef key,
                                 double factor) {
  auto factors = base.parameters.getList<double>(key, "numbers");
  if (factors.size() != base.powers.size())
    base.parameters.reject(key, formatv("it must have {0} numbers, one for "
                                        "each pair of columns that rotates",
                                        base.powers.size()));
  factors.resize(base.powers.size(), 1);
  Rotations table = base.map([&](size_t pair, float power) {
    return 1 / (float(factors[pair]) * power);
  });
  table.factor = base.parameters.getNumber(
      "attention_factor",
      factor <= 1 ? 1
                  : std::sqrt(1 + std::log(factor) / std::log(base.original)));
  return table;
}

static int64_t countPairs(const Model &model, Settings &config,
                          Settings &parameters) {
  constexpr StringLiteral kKey = "partial_rotary_factor";
  Settings &owner =
      config.has(kKey) && !parameters.has(kKey) ? config : parameters;
  if (!model.family->attention->partialRope)
    owner.allowOnly(kKey, {"1"});
  double columns = std::floor(model.headSize * owner.getNumber(kKey, 1));
  if (columns >= 2 && columns <= model.headSize && int64_t(columns) % 2 == 0)
    return columns / 2;
  owner.reject(kKey, formatv("RoPE would rotate {0:f0} of a head's {1} "
                             "columns, and it needs whole pairs",
                             columns, model.headSize));
  return 1;
}

/// `thetaKey` is the config's key for parameters that have no `rope_theta`.
static Rope readRope(const Model &model, Settings &config,
                     std::optional<Settings> given, StringRef thetaKey,
                     int64_t wanted) {
  Settings parameters =
      given ? *given
            : Settings(cantFail(runtime::Json::readObject("{}")),
                       "config.json: ", config.getVerdict());
  constexpr StringLiteral kOriginal = "original_max_position_embeddings";
  int64_t positions = config.getSize("max_position_embeddings");
  Base base{
      parameters,
      parameters.getNumber("rope_theta", config.getNumber(thetaKey, 1e4)),
      {},
      positions,
      config.getSize(kOriginal, parameters.getSize(kOriginal, positions))};
  for (int64_t pair = 0, pairs = countPairs(model, config, parameters);
       pair < pairs; ++pair)
    base.powers.push_back(std::pow(double(float(base.theta)),
                                   double(float(pair) / float(pairs))));

  std::vector<StringRef> types = {"default", "linear", "dynamic",
                                  "llama3",  "yarn",   "longrope"};
  bool hasOldNames = model.family->attention->oldLongRopeNames;
  if (hasOldNames)
    types.push_back("su");
  StringRef typeKey = parameters.pick({"rope_type", "type"});
  StringRef type = parameters.getChoice(typeKey, types, "default");
  if (hasOldNames && (type == "su" || type == "yarn"))
    type = "longrope";

  Rope rope{"rope", positions, {}};
  auto getFactor = [&] {
    return parameters.getNumber("factor", double(positions) / base.original);
  };
  if (type == "linear") {
    rope.tables = {scaleLinearly(base, parameters.getNumber("factor"))};
  } else if (type == "llama3") {
    rope.tables = {scaleAsLlama3(base)};
  } else if (type == "yarn") {
    rope.tables = {scaleAsYarn(base, getFactor())};
    // Users add YaRN to a config, and leave its context as it was.
    rope.positions = std::clamp<double>(base.original * getFactor(), positions,
                                        kMostPositions);
  } else if (type == "longrope") {
    rope.tables = {scaleAsLongRope(base, "short_factor", getFactor()),
                   scaleAsLongRope(base, "long_factor", getFactor())};
    rope.tables[1].fromPosition = base.original;
  } else {
    rope.tables = {scaleLinearly(base, 1)};
  }
  if (type == "dynamic") {
    parameters.getNumber("factor");
    std::string limit =
        formatv("dynamic RoPE changes with a sequence's length past {0} "
                "positions, so its table stops there",
                positions);
    if (wanted > positions)
      parameters.reject(typeKey, limit);
    config.getVerdict().note(limit);
  }
  if (wanted)
    rope.positions = wanted;
  if (rope.tables.back().fromPosition >= rope.positions)
    rope.tables.pop_back();

  for (const Rotations &table : rope.tables)
    if (!std::isfinite(table.factor) ||
        !all_of(table.frequencies, [](double f) { return std::isfinite(f); }))
      parameters.reject(typeKey, "its parameters give RoPE no finite table");
  parameters.skip("finetuned");
  parameters.refuseUnread();
  return rope;
}

/// Gemma 3's layers with a sliding window turn faster, and are never scaled by
/// `rope_scaling`.
static void readLocalAndGlobal(Model &model, Settings &config,
                               int64_t positions) {
  constexpr StringLiteral kLocal = "sliding_attention",
                          kGlobal = "full_attention";
  std::optional<Settings> both = config.getObject("rope_parameters"),
                          global = config.getObject("rope_scaling"), local;
  if (both) {
    if (global)
      config.reject("rope_scaling", "there is rope_parameters too; keep one");
    global = both->getObject(kGlobal);
    local = both->getObject(kLocal);
    both->refuseUnread();
  }
  model.ropes = {
      readRope(model, config, global, "rope_theta", positions),
      readRope(model, config, local, "rope_local_base_freq", positions)};
  model.ropes[1].name = "rope.local";

  auto types = config.getList<std::string>("layer_types", "names");
  int64_t period = config.getSize("sliding_window_pattern", 6);
  if (config.has("layer_types") &&
      (std::ssize(types) != model.layers || any_of(types, [&](StringRef type) {
         return type != kLocal && type != kGlobal;
       })))
    return config.reject("layer_types", formatv("it must give each of the {0} "
                                                "layers {1} or {2}",
                                                model.layers, kLocal, kGlobal));
  for (int64_t layer = 0; layer < model.layers; ++layer)
    model.ropeOfLayer[layer] =
        types.empty() ? (layer + 1) % period != 0 : types[layer] == kLocal;
}

void readRopes(Model &model, Settings &config, int64_t positions) {
  model.ropeOfLayer.resize(model.layers);
  if (model.family->attention->localRope)
    return readLocalAndGlobal(model, config, positions);
  std::optional<Settings> parameters = config.getObject("rope_parameters");
  if (std::optional<Settings> old = config.getObject("rope_scaling");
      old && !old->getKeys().empty())
    parameters = old;
  model.ropes = {readRope(model, config, parameters, "rope_theta", positions)};
}

} // namespace kiln::importer
