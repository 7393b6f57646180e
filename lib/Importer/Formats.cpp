//===- Formats.cpp - The formats that kernel-import reads -----------------===//
//
// First what each format stores, and then how each `quant_method` names them.
//
//===----------------------------------------------------------------------===//

#include "Format.h"

#include "kiln/Importer/Import.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace kiln::importer {

//===----------------------------------------------------------------------===//
// Formats
//===----------------------------------------------------------------------===//

// The descriptions read as tables.
// clang-format off

const Format &Format::getPlain() {
  static const Format plain = {.name = "", .codes = {{"weight"}, {"BF16", "F16", "F32"}}};
  return plain;
}

static Format fp8(Part scales, int64_t blockIn, int64_t blockOut) {
  return {.name = "FP8",
          .codes = {{"weight"}, {"F8_E4M3"}},
          .scales = std::move(scales),
          .blockIn = blockIn, .blockOut = blockOut};
}

static Part exponents(StringRef role) { return {{role}, {"U8", "F8_E8M0"}, ElementType::F8E8M0FNU}; }

static Part fp4Codes(StringRef role) { return {{role}, {"U8"}, ElementType::F4E2M1FN, Packing::Columns}; }

static Format mxfp8(StringRef scales) {
  Format format = fp8(exponents(scales), 32, 1);
  format.name = "MXFP8";
  return format;
}

static Format mxfp4(StringRef codes, StringRef scales) {
  return {.name = "MXFP4", .codes = fp4Codes(codes), .scales = exponents(scales), .blockIn = 32, .blockOut = 1};
}

static Format nvfp4(StringRef codes, StringRef global, Change change) {
  return {.name = "NVFP4",
          .codes = fp4Codes(codes),
          .scales = {{"weight_scale"}, {"F8_E4M3"}},
          .global = {.roles = {global}, .storedTypes = {"F32"}, .change = change},
          .blockIn = 16, .blockOut = 1};
}

static Format packedInt4(int64_t group) {
  return {.name = "int4",
          .codes = {{"weight_packed"}, {"I32"}, ElementType::U4, Packing::Columns},
          .scales = {{"weight_scale"}, {"BF16", "F16", "F32"}},
          .zeros = {{"weight_zero_point"}, {"I32"}, ElementType::U4, Packing::Rows},
          .blockIn = group, .blockOut = 1};
}

static Format awq(int64_t group) {
  return {.name = "AWQ",
          .codes = {{"qweight"}, {"I32"}, ElementType::U4, Packing::Awq, /*inputsFirst=*/true},
          .scales = {.roles = {"scales"}, .storedTypes = {"F16", "BF16", "F32"}, .inputsFirst = true},
          .zeros = {{"qzeros"}, {"I32"}, ElementType::U4, Packing::Awq, /*inputsFirst=*/true},
          .blockIn = group, .blockOut = 1};
}

static Format gptq(int64_t group, bool isVersion1) {
  Format format = awq(group);
  format.name = "GPTQ";
  format.codes.packing = Packing::Rows;
  format.zeros.packing = Packing::Columns;
  format.zeros.change = isVersion1 ? Change::PlusOne : Change::None;
  return format;
}

// clang-format on

//===----------------------------------------------------------------------===//
// Methods
//===----------------------------------------------------------------------===//

static bool coversAll(StringRef) { return true; }

static Quantization useEverywhere(Format format) {
  return {
      .formats = {std::move(format)}, .rules = {{coversAll, 0}}, .leftOut = {}};
}

/// As [outputs, inputs].
static std::pair<int64_t, int64_t> readBlock(Settings &settings,
                                             StringRef key) {
  auto sides = settings.getList<int64_t>(key, "two sizes");
  if (sides.size() == 2 &&
      all_of(sides, [](int64_t side) { return side >= 1 && side <= 1 << 24; }))
    return {sides[0], sides[1]};
  settings.reject(key, "it must be a list of two sizes");
  return {1, 1};
}

static int64_t readGroup(Settings &settings, int64_t fallback) {
  int64_t group = settings.getSize("group_size", fallback, /*least=*/-1);
  if (group == 0 || (group > 0 && group % 16))
    settings.reject("group_size", "it must be a multiple of 16, or -1");
  return group <= 0 ? kAll : group;
}

static Quantization readFp8(Settings &settings) {
  bool isStatic = settings.getChoice("activation_scheme", {"dynamic", "static"},
                                     "dynamic") == "static";
  settings.getChoice("fmt", {"e4m3", "float8_e4m3fn"}, "e4m3");
  settings.allowOnly("expert_dtype", {"\"fp8\""});
  // Without the key, transformers has blocks, and vLLM has one scale.
  if (!isStatic && !settings.has("ignored_layers"))
    settings.addDefaults(R"({"weight_block_size": [128, 128]})");
  auto [out, in] = settings.has("weight_block_size")
                       ? readBlock(settings, "weight_block_size")
                       : std::pair(kAll, kAll);
  Format format = fp8({{"weight_scale_inv", "weight_scale", "scale"},
                       {"F32", "BF16", "F16", "F8_E8M0", "U8"}},
                      in, out);
  format.activations = {
      isStatic ? Activations::Static : Activations::Dynamic, in,
      settings.getChoice("scale_fmt", {"float", "ue8m0"}, "float") == "ue8m0"};
  settings.skip("dequantize");
  return useEverywhere(format);
}

static Quantization readMxfp8(Settings &settings) {
  settings.getChoice("activation_scheme", {"dynamic"}, "dynamic");
  if (settings.has("weight_block_size") &&
      readBlock(settings, "weight_block_size") !=
          std::pair<int64_t, int64_t>(1, 32))
    settings.reject("weight_block_size", "MXFP8 has [1, 32]");
  Format format = mxfp8("weight_scale_inv");
  format.activations.kind = Activations::Other;
  return useEverywhere(format);
}

static Quantization readGptOss(Settings &settings) {
  settings.skip("dequantize");
  Format format = mxfp4("blocks", "scales");
  format.codes.inputsFirst = format.scales.inputsFirst = false;
  Quantization quantization = useEverywhere(format);
  quantization.rules[0].covers = makeMatcher({"experts"}, settings, "");
  return quantization;
}

/// What AWQ's and GPTQ's tools record of calibration, and of their kernels.
constexpr StringLiteral kOfCalibration =
    "backend meta lm_head damp_* true_sequential act_group_aware static_groups "
    "dataset tokenizer batch_size pad_token_id model_* module_name_* mse "
    "block_name_to_quantize cache_block_outputs max_input_length *exllama* "
    "use_cuda_fp16 do_fuse fuse_max_seq_len modules_to_fuse hyb_act "
    "modules_in_block_to_quantize pack_impl autoround_version provider iters "
    "nsamples seqlen *lr enable_* amp low_gpu_mem_usage scale_dtype "
    "gradient_accumulate_steps to_quant_block_names";

static Quantization readAwq(Settings &settings) {
  settings.allowOnly("bits", {"4"});
  settings.allowOnly("zero_point", {"true"});
  settings.allowOnly("desc_act", {"false"});
  settings.allowOnly("pack_dtype", {"\"int32\""});
  for (StringRef key : {"version", "format", "checkpoint_format"})
    settings.getChoice(key, {"gemm"}, "gemm");
  settings.skip(kOfCalibration);
  settings.skip("sym");
  return useEverywhere(awq(readGroup(settings, 128)));
}

static Quantization readGptq(Settings &settings) {
  Quantization quantization;
  StringRef version =
      settings.getChoice(settings.pick({"checkpoint_format", "format"}),
                         {"gptq", "gptq_v2"}, "gptq");
  settings.allowOnly("pack_dtype", {"\"int32\""});
  settings.allowOnly("is_marlin_format", {"false"});
  settings.getChoice("method", {"gptq"}, "gptq");
  int64_t group = readGroup(settings, 128);
  bool isSymmetric = settings.getFlag("sym", true),
       isInOrder = settings.getFlag("static_groups");
  auto add = [&](Settings &owner, Matcher covers) {
    owner.allowOnly("bits", {"4"});
    Format format = gptq(readGroup(owner, group), version == "gptq");
    format.isSymmetric = owner.getFlag("sym", isSymmetric);
    quantization.mayScatter |=
        owner.getFlag("desc_act") && !isInOrder && format.blockIn != kAll;
    quantization.rules.push_back(
        {std::move(covers), quantization.formats.size()});
    quantization.formats.push_back(format);
  };
  if (group == kAll)
    group = -1;
  if (std::optional<Settings> overrides = settings.getObject("dynamic"))
    for (StringRef key : overrides->getKeys()) {
      StringRef pattern = key;
      bool isLeftOut = pattern.consume_front("-:");
      pattern.consume_front("+:");
      Matcher covers =
          makeMatcher(("re:" + pattern).str(), settings, "dynamic");
      if (isLeftOut) {
        quantization.leftOut.push_back(covers);
      } else if (std::optional<Settings> own = overrides->getObject(key)) {
        add(*own, covers);
        own->skip(kOfCalibration);
        own->refuseUnread();
      }
    }
  add(settings, coversAll);
  settings.skip(kOfCalibration);
  return quantization;
}

/// compressed-tensors' `weights` and `input_activations` both have these.
constexpr StringLiteral kOfObservers = "observer observer_kwargs *_dtype";

static Format readCompressedWeights(Settings &weights) {
  weights.allowOnly("dynamic", {"false"});
  bool isFloat = weights.getChoice("type", {"int", "float"}, "int") == "float";
  weights.addDefaults(R"({"num_bits": 8})");
  weights.allowOnly("num_bits", isFloat ? ArrayRef<StringRef>{"4", "8"}
                                        : ArrayRef<StringRef>{"4"});
  bool isNarrow = weights.getSize("num_bits", 8) == 4;
  int64_t group = readGroup(weights, -1);
  StringRef strategy = weights.getChoice(
      "strategy", {"tensor", "channel", "group", "block", "tensor_group"},
      group != kAll               ? "group"
      : weights.has("group_size") ? "channel"
                                  : "tensor");
  if (isFloat)
    weights.allowOnly("symmetric", {"true"});
  std::optional<runtime::Json> scaleType = weights.find("scale_dtype");
  bool hasExponents = scaleType && scaleType->getText().contains("uint8");

  Format format = fp8({{"weight_scale"}, {"BF16", "F16", "F32"}}, kAll, kAll);
  if (!isFloat) {
    format = packedInt4(kAll);
    if (weights.getFlag("symmetric", true))
      format.zeros = {};
  } else if (isNarrow) {
    weights.allowOnly("group_size", {strategy == "tensor_group" ? "16" : "32"});
    weights.getChoice("strategy", {"tensor_group", "group"}, "group");
    return strategy == "tensor_group"
               ? nvfp4("weight_packed", "weight_global_scale",
                       Change::Reciprocal)
               : mxfp4("weight_packed", "weight_scale");
  } else if (hasExponents && group == 32) {
    return mxfp8("weight_scale");
  }
  if (strategy == "tensor_group")
    weights.reject("strategy", "only NVFP4 has that");
  format.blockIn = strategy == "group" ? group : kAll;
  format.blockOut = strategy == "tensor" ? kAll : 1;
  if (strategy == "block")
    std::tie(format.blockOut, format.blockIn) =
        readBlock(weights, "block_structure");
  return format;
}

static Activations readCompressedActivations(Settings &inputs) {
  inputs.addDefaults(R"({"type": "int"})");
  inputs.getChoice("type", {"float"});
  inputs.allowOnly("symmetric", {"true"});
  inputs.allowOnly("actorder", {"false"});
  inputs.allowOnly("num_bits", {"4", "8"});
  inputs.allowOnly("dynamic", {"true", "false", "\"local\""});
  std::optional<runtime::Json> dynamic = inputs.find("dynamic");
  bool isDynamic = dynamic && dynamic->getText() == "true";
  int64_t group = readGroup(inputs, -1);
  StringRef strategy =
      inputs.getChoice("strategy", {"tensor", "token", "group", "tensor_group"},
                       group == kAll ? "tensor" : "group");
  Activations activations{Activations::Other, group};
  if (inputs.getSize("num_bits", 8) == 8) {
    if (!isDynamic && strategy == "tensor")
      activations.kind = Activations::Static;
    if (isDynamic && (strategy == "token" || strategy == "group"))
      activations.kind = Activations::Dynamic;
  }
  inputs.skip(kOfObservers);
  inputs.refuseUnread();
  return activations;
}

static void checkContainer(Settings &settings) {
  settings.getChoice("format",
                     {"float-quantized", "naive-quantized", "pack-quantized",
                      "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                      "mxfp8-quantized", "mixed-precision"},
                     "");
}

static Quantization readCompressedTensors(Settings &settings) {
  Quantization quantization;
  checkContainer(settings);
  for (StringRef key : {"sparsity_config", "transform_config"})
    if (std::optional<Settings> other = settings.getObject(key)) {
      // Weights that are sparse, but are stored whole, are ordinary.
      std::optional<runtime::Json> format = other->find("format");
      if (!other->getKeys().empty() &&
          (!format || format->getString() != "dense"))
        settings.reject(key, "that is not supported");
    }
  std::optional<Settings> groups = settings.getObject("config_groups");
  // A name wins over a regular expression, and that over a class.
  std::array<std::vector<Quantization::Rule>, 3> rules;
  for (StringRef key :
       groups ? groups->getKeys() : std::vector<std::string>()) {
    std::optional<Settings> group = groups->getObject(key);
    std::optional<Settings> weights =
        group ? group->getObject("weights") : group;
    if (!weights) {
      groups->reject(key, "a group without \"weights\" is not supported");
      continue;
    }
    checkContainer(*group);
    Format format = readCompressedWeights(*weights);
    if (std::optional<Settings> inputs = group->getObject("input_activations"))
      format.activations = readCompressedActivations(*inputs);
    if (std::optional<runtime::Json> order = weights->find("actorder"))
      quantization.mayScatter |=
          is_contained({"true", "\"group\"", "\"dynamic\""}, order->getText());
    std::array<std::vector<std::string>, 3> targets;
    for (const std::string &target :
         group->getList<std::string>("targets", "names"))
      if (target == "Linear" || target.ends_with("Experts"))
        targets[2].emplace_back(target == "Linear" ? "*" : "experts");
      else
        targets[target.starts_with("re:")].push_back(target);
    for (auto [list, patterns] : zip(rules, targets))
      list.push_back({makeMatcher(patterns, *group, "targets"),
                      quantization.formats.size()});
    quantization.formats.push_back(format);
    weights->skip(kOfObservers);
    weights->refuseUnread();
    group->refuseUnread();
  }
  for (const auto &list : rules)
    append_range(quantization.rules, list);
  settings.skip("version quantization_status global_compression_ratio "
                "run_compressed dequantize use_optimized_inference");
  return quantization;
}

static std::optional<Format> readModelOptAlgorithm(Settings &settings,
                                                   bool mayMix) {
  std::vector<StringRef> valid = {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8",
                                  "NVFP4", "W4A16_NVFP4"};
  if (mayMix)
    valid.push_back("MIXED_PRECISION");
  StringRef algorithm = settings.getChoice("quant_algo", valid);
  if (algorithm == "MIXED_PRECISION")
    return std::nullopt;
  Format format = fp8({{"weight_scale"}, {"F32", "BF16", "F16"}}, kAll, kAll);
  if (algorithm == "FP8") {
    format.activations.kind = Activations::Static;
  } else if (algorithm == "FP8_PER_CHANNEL_PER_TOKEN") {
    format.blockOut = 1;
    format.activations.kind = Activations::Dynamic;
  } else {
    format = algorithm == "MXFP8"
                 ? mxfp8("weight_scale")
                 : nvfp4("weight", "weight_scale_2", Change::None);
    settings.allowOnly("group_size", {std::to_string(format.blockIn)});
    if (algorithm != "W4A16_NVFP4")
      format.activations.kind = Activations::Other;
  }
  return format;
}

static Quantization readModelOpt(Settings &settings) {
  settings.allowOnly("has_zero_point", {"false"});
  settings.allowOnly("pre_quant_scale", {"false"});
  // `config_groups` repeats the algorithm in compressed-tensors' words.
  settings.skip("producer config_groups group_size");
  if (std::optional<Format> format = readModelOptAlgorithm(settings, true))
    return useEverywhere(*format);

  // There may be an entry for each expert, so they share a few rules.
  std::map<std::string, std::pair<Format, std::vector<std::string>>> modules;
  if (std::optional<Settings> layers = settings.getObject("quantized_layers"))
    for (StringRef module : layers->getKeys())
      if (std::optional<Settings> own = layers->getObject(module)) {
        Format format = *readModelOptAlgorithm(*own, false);
        auto &[kept, names] =
            modules[own->has("quant_algo")
                        ? own->find("quant_algo")->getText().str()
                        : ""];
        kept = format;
        names.push_back(module.str());
        own->skip("group_size");
        own->refuseUnread();
      }
  Quantization quantization;
  for (auto &[format, names] : make_second_range(modules)) {
    quantization.rules.push_back(
        {makeMatcher(names, settings, "quantized_layers"),
         quantization.formats.size()});
    quantization.formats.push_back(format);
  }
  return quantization;
}

constexpr std::pair<StringRef, Quantization (*)(Settings &)> kMethods[] = {
    {"awq", readAwq},           {"compressed-tensors", readCompressedTensors},
    {"fp8", readFp8},           {"gptq", readGptq},
    {"modelopt", readModelOpt}, {"mxfp4", readGptOss},
    {"mxfp8", readMxfp8}};

std::vector<StringRef> listMethods() {
  auto names = make_first_range(kMethods);
  return {names.begin(), names.end()};
}

Quantization readQuantization(Settings &settings) {
  if (settings.has("quant_algo"))
    settings.addDefaults(R"({"quant_method": "modelopt"})");
  StringRef method = settings.getChoice("quant_method", listMethods());
  Quantization quantization = find_if(kMethods, [&](auto &row) {
                                return row.first == method;
                              })->second(settings);
  for (StringRef key : {"modules_to_not_convert", "ignored_layers", "ignore",
                        "exclude_modules"})
    quantization.leftOut.push_back(makeMatcher(
        settings.getList<std::string>(key, "names"), settings, key));
  if (settings.has(settings.pick({"kv_cache_scheme", "kv_cache_quant_algo"})))
    settings.getVerdict().note(
        "the checkpoint asks for a quantized KV cache, "
        "which is attention's to keep; qkv gives k and v in 16 bits");
  settings.refuseUnread();
  return quantization;
}

const Format &Quantization::find(ArrayRef<std::string> spellings,
                                 bool isQuantized) const {
  auto applies = [&](const Matcher &covers) {
    return any_of(spellings, covers);
  };
  if (isQuantized && formats.size() == 1)
    return formats.front();
  if (isQuantized || none_of(leftOut, applies))
    for (const Rule &rule : rules)
      if (applies(rule.covers))
        return formats[rule.format];
  return Format::getPlain();
}

} // namespace kiln::importer
