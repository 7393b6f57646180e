//===- Import.cpp - From a checkpoint to a program and bindings -----------===//

#include "Entries.h"

#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FileSystem.h"

#include <deque>

using namespace llvm;
using kiln::runtime::Json;
using kiln::runtime::makeError;

namespace kiln::importer {

constexpr int kConfigMebibytes = 16;

//===----------------------------------------------------------------------===//
// The folder
//===----------------------------------------------------------------------===//

namespace {
/// A checkpoint's JSON files. Settings point into the texts that it keeps.
class Configs {
public:
  Configs(StringRef folder, Verdict &verdict)
      : folder(folder), verdict(verdict) {}

  /// None if there is no such file, or after a refusal.
  std::optional<Settings> read(StringRef file, bool isRequired = false) {
    std::string path = inFolder(folder, file), storage;
    if (!isRequired && !sys::fs::exists(path) &&
        !sys::fs::is_symlink_file(path))
      return std::nullopt;
    auto contents = runtime::mapFile(path, kConfigMebibytes);
    if (!contents) {
      verdict.refuse(contents.takeError());
      return std::nullopt;
    }
    // Python writes a word that JSON lacks, where a number this large will do.
    SmallVector<StringRef> pieces;
    runtime::decodeText((*contents)->getBuffer(), storage)
        .split(pieces, "Infinity");
    Expected<Json> object =
        Json::readObject(texts.emplace_back(join(pieces, "1e999999")));
    if (object)
      return Settings(*object, path + ": ", verdict);
    verdict.refuse(runtime::inPlace(path, object.takeError()));
    return std::nullopt;
  }

private:
  StringRef folder;
  Verdict &verdict;
  std::deque<std::string> texts;
};
} // namespace

static Error checkFolder(StringRef folder) {
  if (sys::fs::is_directory(inFolder(folder, "snapshots")) &&
      !sys::fs::exists(inFolder(folder, "config.json")))
    return makeError("{0} holds all downloads of a model; give one of the "
                     "folders in its snapshots/",
                     folder);
  if (sys::fs::is_directory(folder))
    return Error::success();
  if (sys::fs::exists(folder))
    return makeError("{0} is a file; give the folder that holds config.json",
                     folder);
  return makeError(
      "there is no folder {0}; kernel-import downloads nothing, so "
      "fetch the model first, as with 'hf download'",
      folder);
}

/// Replaces the config of a model with an image encoder by that of its text.
static std::pair<const Family *, StringRef> findFamily(Settings &config,
                                                       bool &isWrapped) {
  StringRef type = config.getChoice("model_type", listFamilies());
  const Family *family = find_if(getFamilies(), [&](const Family &family) {
    return is_contained(family.types, type) ||
           is_contained(family.wrappers, type);
  });
  isWrapped = is_contained(family->wrappers, type);
  if (!isWrapped)
    return {family, type};
  std::optional<Settings> text = config.getObject("text_config");
  if (!text) {
    config.reject("text_config", "the model cannot be built without it");
    return {family, type};
  }
  for (StringRef key : {"dtype", "torch_dtype", "quantization_config"})
    if (std::optional<Json> value = config.find(key))
      text->addDefault(key, *value);
  config = *text;
  return {family,
          config.getChoice("model_type", family->types, family->types.front())};
}

static Quantization findQuantization(Configs &configs, Settings &config) {
  std::optional<Settings> settings = config.getObject(
      config.pick({"quantization_config", "compression_config"}));
  if (!settings)
    if (std::optional<Settings> file = configs.read("hf_quant_config.json")) {
      settings = file->getObject("quantization");
      if (!settings)
        settings = file;
    }
  if (!settings) {
    settings = configs.read("quantize_config.json");
    if (settings)
      settings->addDefaults(R"({"quant_method": "gptq"})");
  }
  return settings ? readQuantization(*settings) : Quantization();
}

static ElementType findType(Settings &config, const Checkpoint &checkpoint,
                            const Options &options) {
  StringRef key = config.pick({"dtype", "torch_dtype"});
  if (options.type)
    return *options.type;
  // Without the key, transformers takes the tensors' type.
  constexpr StringRef kNames[] = {"float32", "float16", "bfloat16"};
  static_assert(kElementTypes[2].type == ElementType::BF16, "in that order");
  StringRef stored = "bfloat16";
  for (StringRef name : checkpoint.getNames())
    if (name.ends_with("layers.0.post_attention_layernorm.weight"))
      for (auto [spelling, info] : zip(kNames, kElementTypes))
        if (checkpoint.peek(name)->type == info.storedName)
          stored = spelling;
  auto type =
      kElementTypes[find(kNames, config.getChoice(key, kNames, stored)) -
                    kNames]
          .type;
  if (type == ElementType::F32)
    config.getVerdict().note(
        "the model is in f32, so each of its GEMMs takes six of "
        "bf16; --dtype bf16 rounds it, and is far faster");
  return type;
}

//===----------------------------------------------------------------------===//
// The program
//===----------------------------------------------------------------------===//

namespace {
/// One function of the program, and its users.
struct Kind {
  Draft draft;
  std::vector<int64_t> layers;
  std::vector<Entry> entries;
};
} // namespace

static void addDraft(std::vector<Kind> &kinds, const Draft &draft,
                     std::optional<int64_t> layer) {
  auto kind = find_if(kinds, [&](const Kind &kind) {
    return std::tie(kind.draft.entry, kind.draft.text, kind.draft.expertText) ==
           std::tie(draft.entry, draft.text, draft.expertText);
  });
  if (kind == kinds.end())
    kind = kinds.insert(kind, {draft, {}, {}});
  auto entry = find_if(kind->entries, [&](const Entry &entry) {
    return entry.weights == draft.weights;
  });
  if (entry == kind->entries.end())
    entry = kind->entries.insert(entry, {draft.entry, "", {}, draft.weights});
  if (layer) {
    kind->layers.push_back(*layer);
    entry->layers.push_back(*layer);
  }
}

/// "mlp" if all layers share it, or else "mlp_dense" and "mlp_experts", with
/// the first layer's number where that is not enough.
static std::string nameFunction(ArrayRef<Kind> kinds, const Kind &kind) {
  bool kindsDiffer = false, hasEarlierTwin = false;
  for (const Kind &other : kinds)
    if (other.draft.entry == kind.draft.entry) {
      kindsDiffer |= other.draft.kind != kind.draft.kind;
      hasEarlierTwin |= other.draft.kind == kind.draft.kind && &other < &kind;
    }
  return kind.draft.entry + (kindsDiffer ? "_" + kind.draft.kind.str() : "") +
         (hasEarlierTwin ? "_" + std::to_string(kind.layers.front()) : "");
}

/// "Layers 0 to 2, 5. "
static std::string describeLayers(ArrayRef<int64_t> layers) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < layers.size(); first = ++last) {
    while (last + 1 < layers.size() && layers[last + 1] == layers[last] + 1)
      ++last;
    runs.push_back(std::to_string(layers[first]) +
                   (last > first ? " to " + std::to_string(layers[last]) : ""));
  }
  return layers.empty() ? ""
                        : (layers.size() > 1 ? "Layers " : "Layer ") +
                              join(runs, ", ") + ". ";
}

static void writeFunctions(raw_ostream &os, ArrayRef<Kind> kinds,
                           Bindings &bindings) {
  int expertFunctions = 0;
  for (const Kind &kind : kinds) {
    std::string name = nameFunction(kinds, kind), text = kind.draft.text;
    if (!kind.draft.expertText.empty()) {
      std::string suffix =
          expertFunctions++ ? "_" + std::to_string(kind.layers.front()) : "";
      SmallVector<StringRef> pieces;
      StringRef(kind.draft.text).split(pieces, kExpertSymbol);
      text = join(pieces, kExpertSymbol.str() + suffix);
      os << "\n// One expert of @" << name << ".\nfunc.func private "
         << kExpertSymbol << suffix << kind.draft.expertText;
    }
    os << "\n"
       << wrap(describeLayers(kind.layers) + kind.draft.summary, "// ", "// ")
       << "func.func @" << name << text;
    for (Entry entry : kind.entries) {
      entry.function = name;
      bindings.entries.push_back(std::move(entry));
    }
  }
}

static std::string describeModel(const Context &context) {
  auto [ranks, rank, byExperts] = context.options.shard;
  std::string text =
      formatv("A {0} model in {1}, as kernel-import wrote it. ",
              context.model.type, getInfo(context.binder.getType()).name);
  if (ranks > 1)
    text += formatv("This is rank {0} of --{1} {2}; the ranks' y add up. ",
                    rank, byExperts ? "ep" : "tp", ranks);
  return text +
         "A ? is the number of tokens. A matrix is [inputs, outputs], so a "
         "column-major one lies in memory as a Linear's weight does. " +
         kBindingsFile.str() +
         " says where each weight comes from, by its name: "
         "edit the ops freely, but keep the weights' names, types and layouts.";
}

static json::Object listFacts(const Context &context) {
  const Model &model = context.model;
  auto [ranks, rank, byExperts] = context.options.shard;
  json::Object facts{{"family", model.type},
                     {"type", getInfo(context.binder.getType()).name},
                     {"layers", model.layers},
                     {"hidden_size", model.hidden},
                     {"ranks", ranks},
                     {"rank", rank}};
  if (ranks > 1)
    facts["parallelism"] = byExperts ? "experts" : "tensor";
  if (model.family->attention) {
    auto [heads, kvHeads] = getHeads(context);
    facts["head_size"] = model.headSize;
    facts["heads"] = heads.count;
    facts["first_head"] = heads.start;
    facts["kv_heads"] = kvHeads.count;
    facts["first_kv_head"] = kvHeads.start;
    facts["positions"] = model.ropes.front().positions;
  }
  if (context.options.head)
    facts["vocabulary"] = model.vocabulary;
  return facts;
}

static void keepOnly(std::vector<Kind> &kinds, StringRef entry,
                     Verdict &verdict) {
  SetVector<StringRef> entries;
  for (const Kind &kind : kinds)
    entries.insert(kind.draft.entry);
  if (!entries.contains(entry))
    verdict.refuse("--only finds no entry '{0}' in this model; {1}", entry,
                   suggest(entry, entries.getArrayRef()));
  erase_if(kinds, [&](const Kind &kind) { return kind.draft.entry != entry; });
}

static Imported writeModel(const Context &context) {
  Imported imported;
  std::vector<Kind> kinds;
  for (int64_t layer = 0;
       layer < context.model.layers && !context.verdict.hasFailed(); ++layer) {
    context.binder.layer = layer;
    for (const Draft &draft : draftLayer(context))
      addDraft(kinds, draft, layer);
  }
  if (context.options.head)
    addDraft(kinds,
             draftLogits(context, imported.bindings.others.emplace_back()), {});
  context.binder.checkLeftovers(context.model);
  if (!context.options.only.empty())
    keepOnly(kinds, context.options.only, context.verdict);

  raw_string_ostream os(imported.program);
  os << wrap(describeModel(context), "// ", "// ")
     << "\n#col = #kernel.layout<col_major>\n";
  for (Arranged arranged : {Arranged::Codes, Arranged::Scales})
    if (context.options.arrange)
      os << formatv("#{0} = #kernel.layout<col_major, {0}>\n",
                    getName(arranged));
  context.aliases.print(os);
  writeFunctions(os, kinds, imported.bindings);
  imported.bindings.model = listFacts(context);
  imported.bindings.fingerprint = imported.bindings.computeFingerprint();
  return imported;
}

Expected<Imported> importModel(StringRef folder, const Options &options) {
  if (Error error = checkFolder(folder))
    return error;
  Verdict verdict;
  Configs configs(folder, verdict);
  std::optional<Settings> config =
      configs.read("config.json", /*isRequired=*/true);
  if (!config)
    return verdict.getError();
  bool isWrapped = false;
  auto [family, type] = findFamily(*config, isWrapped);
  Quantization quantization = findQuantization(configs, *config);
  config->pick({"dtype", "torch_dtype"});
  Model model = readModel(*family, type, *config, options);
  if (!options.quantize.empty() && !quantization.formats.empty())
    verdict.refuse(
        "--quantize takes a 16-bit checkpoint, and this one is in {0} "
        "already; Kiln never requantizes codes",
        quantization.formats.front().name);
  if (options.shard.byExperts && !is_contained(model.hasExperts, true))
    verdict.refuse(
        "--ep shares out experts, and this model has none; use --tp");
  if (options.cachePages && !family->attention)
    verdict.refuse("--cache is for the entry qkv, and the attention of {0} has "
                   "another form",
                   type);
  if (verdict.hasFailed())
    return verdict.getError();

  Checkpoint checkpoint;
  if (!options.configOnly)
    if (Error error = Checkpoint::open(folder).moveInto(checkpoint))
      return error;
  if (!options.configOnly && !checkpoint.hasTensors())
    verdict.note("the folder has no safetensors files, so the program is from "
                 "the config alone");
  if (!family->attention)
    verdict.note(
        formatv("the attention of {0} has another form, so it gets only "
                "the entry mlp",
                type));
  Binder binder(checkpoint, quantization, options,
                findType(*config, checkpoint, options), isWrapped, verdict);
  Aliases aliases;
  Imported imported = writeModel({model, options, binder, aliases, verdict});
  if (verdict.hasFailed())
    return verdict.getError();
  imported.notes = verdict.getNotes();
  if (SmallString<128> path; checkpoint.hasTensors()) {
    if (std::error_code code = sys::fs::real_path(folder, path))
      return makeError("{0}: {1}", folder, code.message());
    if (!json::isUTF8(path))
      return makeError("{0}: its path is not UTF-8, so {1} cannot hold it",
                       folder, kBindingsFile);
    imported.bindings.checkpoint = path.str();
  }
  return imported;
}

} // namespace kiln::importer
