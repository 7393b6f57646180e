//===- main.cpp - kernel-import -------------------------------------------===//

#include "kiln/Imported/Imported.h"
#include "kiln/Importer/Import.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"
#include "kiln/Support/Tool.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

#include <chrono>

using namespace kiln;
using namespace kiln::importer;
using llvm::Error;
using llvm::Expected;
using llvm::StringRef;
using runtime::makeError;
namespace cl = llvm::cl;

namespace {
struct Flags {
  cl::OptionCategory category{"Options"};
  cl::cat in{category};
  cl::opt<std::string> checkpoint{cl::Positional, cl::desc("CHECKPOINT"), in};
  cl::opt<std::string> directory{"o", cl::value_desc("DIR"), in,
                                 cl::desc("The folder to write to")};
  cl::opt<int64_t> tp{"tp", cl::value_desc("N"), cl::init(1), in,
                      cl::desc("Share heads and MLPs among N GPUs")};
  cl::opt<int64_t> ep{"ep", cl::value_desc("N"), cl::init(1), in,
                      cl::desc("Share whole experts among N GPUs")};
  cl::opt<int64_t> rank{"rank", cl::value_desc("R"), in,
                        cl::desc("Which of those GPUs this is; by default, 0")};
  cl::opt<bool> weights{
      "weights", in,
      cl::desc("Also write every weight as it lies in device memory")};
  cl::opt<std::string> quantize{
      "quantize", cl::value_desc("FORMAT"), in,
      cl::desc("Cast a 16-bit checkpoint's matrices")};
  cl::opt<bool> arrange{
      "arrange", in,
      cl::desc("Give narrow weights the layouts that GEMMs decode fastest")};
  cl::opt<bool> wideActivations{
      "keep-activations", in,
      cl::desc("Keep activations in 16 bits, also with FP8 weights")};
  cl::opt<std::string> type{
      "dtype", cl::value_desc("bf16|f16"), in,
      cl::desc("The model's type, in place of the config's")};
  cl::opt<int64_t> positions{
      "positions", cl::value_desc("P"), in,
      cl::desc("The rows of RoPE's table, in place of the config's context")};
  cl::opt<bool> head{
      "head", in,
      cl::desc("Add the entry logits, and the table of embeddings")};
  cl::opt<std::string> cache{
      "cache", cl::value_desc("PAGESxTOKENS"), in,
      cl::desc("Have qkv write k and v into paged caches of this size")};
  cl::opt<std::string> only{"only", cl::value_desc("ENTRY"), in,
                            cl::desc("Leave out the other entries")};
  cl::opt<bool> configOnly{"config-only", in,
                           cl::desc("Leave the checkpoint's tensors unread")};
  cl::opt<bool> list{"list", in, cl::desc("List the families and the formats")};
};

/// A bar on a terminal. Elsewhere, a line for every ten seconds.
class Progress {
public:
  ~Progress() {
    if (isTerminal && hasDrawn)
      llvm::errs() << "\r\033[K";
  }

  void update(int64_t done, int64_t total) {
    constexpr int kWidth = 30;
    if (Clock::now() - last <
        std::chrono::milliseconds(isTerminal ? 200 : 10'000))
      return;
    last = Clock::now();
    hasDrawn = true;
    llvm::errs() << llvm::formatv(
        "{0}{1} [{2,-30}] {3:f2} of {4:f2} GB{5}", isTerminal ? "\r" : "",
        kWeightsFile, std::string(kWidth * done / total, '#'), done / 1e9,
        total / 1e9, isTerminal ? "" : "\n");
  }

private:
  using Clock = std::chrono::steady_clock;

  bool isTerminal = llvm::errs().is_displayed(), hasDrawn = false;
  Clock::time_point last = Clock::now();
};
} // namespace

static Expected<Options> getOptions(const Flags &flags) {
  if (flags.checkpoint.empty() || flags.directory.empty())
    return makeError("give a checkpoint's folder and one to write to: "
                     "kernel-import CHECKPOINT -o DIR");
  if (flags.tp.getNumOccurrences() && flags.ep.getNumOccurrences())
    return makeError("--tp and --ep exclude each other; choose one");
  Options options;
  bool byExperts = flags.ep.getNumOccurrences();
  int64_t ranks = byExperts ? flags.ep : flags.tp;
  if (ranks < 1 || ranks > 4096)
    return makeError("--{0} {1} is not from 1 to 4096", byExperts ? "ep" : "tp",
                     ranks);
  if (flags.rank < 0 || flags.rank >= ranks)
    return makeError("--rank {0} is not from 0 to {1}; --tp or --ep gives the "
                     "number of ranks",
                     flags.rank.getValue(), ranks - 1);
  options.shard = {ranks, flags.rank, byExperts && ranks > 1};
  if (flags.quantize.getNumOccurrences() &&
      !llvm::is_contained(listCasts(), flags.quantize))
    return makeError("--quantize has no format '{0}'; {1}",
                     flags.quantize.getValue(),
                     suggest(flags.quantize, listCasts()));
  if (flags.type == "bf16" || flags.type == "bfloat16")
    options.type = ElementType::BF16;
  else if (flags.type == "f16" || flags.type == "float16")
    options.type = ElementType::F16;
  else if (flags.type.getNumOccurrences())
    return makeError("--dtype is bf16 or f16, and not '{0}'",
                     flags.type.getValue());
  if (flags.positions.getNumOccurrences() &&
      (flags.positions < 1 || flags.positions > 1 << 24))
    return makeError("--positions {0} is not from 1 to 2^24",
                     flags.positions.getValue());
  auto [pages, tokens] = StringRef(flags.cache).split('x');
  auto readCount = [](StringRef text, int64_t &count) {
    return !text.getAsInteger(10, count) && count >= 1 && count <= 1 << 24;
  };
  if (flags.cache.getNumOccurrences() &&
      !(readCount(pages, options.cachePages) &&
        readCount(tokens, options.pageTokens)))
    return makeError("--cache takes the pages and the tokens of one, each from "
                     "1 to 2^24, as in 512x16; and not '{0}'",
                     flags.cache.getValue());
  options.only = flags.only;
  options.quantize = flags.quantize;
  options.weightsOnly = flags.wideActivations;
  options.positions = flags.positions;
  options.head = flags.head;
  options.arrange = flags.arrange;
  options.configOnly = flags.configOnly;
  return options;
}

static Error saveWeights(StringRef path, const Bindings &bindings) {
  Expected<Loader> loader = Loader::open(bindings.checkpoint, interpret);
  if (!loader)
    return loader.takeError();
  Progress progress;
  return writeWeights(
      path, bindings, *loader,
      [&](int64_t done, int64_t total) { progress.update(done, total); });
}

/// Moves the file into place only after `writeOthers` has succeeded, which runs
/// only if the file could be written. So a failure, or a kill during the long
/// part, leaves all of an earlier import.
static Error writeAround(StringRef path, StringRef text,
                         llvm::function_ref<Error()> writeOthers) {
  return runtime::streamFile(path, [&](llvm::raw_fd_ostream &os) -> Error {
    (os << text).flush();
    return os.has_error() ? Error::success() : writeOthers();
  });
}

static Error run(const Flags &flags) {
  Expected<Options> options = getOptions(flags);
  if (!options)
    return options.takeError();
  Expected<Imported> imported = importModel(flags.checkpoint, *options);
  if (!imported)
    return imported.takeError();
  const Bindings &bindings = imported->bindings;
  if (flags.weights && bindings.checkpoint.empty())
    return makeError("--weights needs the checkpoint's safetensors files");
  for (const std::string &note : imported->notes)
    llvm::WithColor::note(llvm::errs(), getToolName()) << note << "\n";

  StringRef folder = flags.directory;
  if (std::error_code code = llvm::sys::fs::create_directories(folder))
    return makeError("cannot make the folder {0}: {1}", folder, code.message());
  std::string weights = inFolder(folder, kWeightsFile);
  if (!flags.weights && llvm::sys::fs::exists(weights))
    llvm::WithColor::note(llvm::errs(), getToolName())
        << weights << " is from an earlier import; --weights writes it again\n";
  std::string json;
  llvm::raw_string_ostream os(json);
  bindings.print(os);
  return writeAround(inFolder(folder, kBindingsFile), json, [&] {
    return writeAround(inFolder(folder, kProgramFile), imported->program,
                       [&]() -> Error {
                         return flags.weights ? saveWeights(weights, bindings)
                                              : Error::success();
                       });
  });
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  setUpTool("kernel-import");
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv, "Writes the program of a Hugging Face checkpoint's layers\n");
  if (flags.list) {
    llvm::outs() << "model_type: " << llvm::join(listFamilies(), " ")
                 << "\nquant_method: " << llvm::join(listMethods(), " ")
                 << "\n--quantize: " << llvm::join(listCasts(), " ") << "\n";
    return 0;
  }
  if (Error error = run(flags))
    return refuse(toString(std::move(error)));
  return 0;
}
