//===- main.cpp - kernel-run ----------------------------------------------===//

#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Frontend/Limits.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Hardware/Gpu.h"
#include "kiln/Runtime/Case.h"
#include "kiln/Runtime/Support.h"
#include "kiln/Support/Spelling.h"
#include "kiln/Testing/Arguments.h"
#include "kiln/Testing/Backend.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/WithColor.h"

#include <csignal>
#include <mutex>

using namespace mlir;
using namespace kiln;
using llvm::Error;
using llvm::Expected;
using runtime::makeError;
using runtime::Tensor;
namespace cl = llvm::cl;

static constexpr StringLiteral kTool = "kernel-run";

static int refuse(const Twine &message) {
  llvm::WithColor::error(llvm::errs(), kTool) << message << "\n";
  return 1;
}

/// A user's name as part of a file's name, which then stays in its folder.
static std::string escapeFileName(StringRef name) {
  std::string text;
  for (char c : name)
    text +=
        llvm::isAlnum(c) || c == '_' || c == '-' || (c == '.' && !text.empty())
            ? std::string(1, c)
            : "%" + llvm::toHex(StringRef(&c, 1));
  return text;
}

namespace {

struct Flags {
  cl::OptionCategory category{"Options"};
  cl::cat in{category};
  cl::list<std::string> positional{cl::Positional, cl::desc("FILE"), in};
  cl::opt<std::string> entry{"entry", cl::value_desc("NAME"), in,
                             cl::desc("The function to run; by default, all")};
  cl::opt<std::string> backend{"backend", cl::value_desc("reference|sim|gpu"),
                               in, cl::desc("Where to run it")};
  cl::opt<std::string> target{
      "target", cl::value_desc("T"), in,
      cl::desc("The GPU to compile for; by default the card's own, or sm_90a")};
  cl::opt<bool> noFuse{"no-fuse", in,
                       cl::desc("Give every op a launch of its own")};
  cl::list<std::string> shapes{
      "shape", cl::value_desc("ARG=?x3584"), in,
      cl::desc("Replace an argument's shape, and infer the rest again")};
  cl::list<std::string> inputs{
      "inputs", cl::value_desc("IN.safetensors"), in,
      cl::desc("A file of tensors, or a checkpoint's index or folder")};
  cl::list<std::string> bindings{
      "bind", cl::value_desc("ARG=TENSOR[.T]"), in,
      cl::desc("Take an argument from a tensor of another name")};
  cl::opt<std::string> outputs{"outputs", cl::value_desc("OUT.safetensors"), in,
                               cl::desc("The file to write the results to")};
  cl::opt<std::string> raw{
      "raw", cl::value_desc("DIR"), in,
      cl::desc("Also write each result as it lay in memory, to DIR/NAME.bin")};
  cl::opt<bool> random{"random", in,
                       cl::desc("Make up the arguments that no file holds")};
  cl::opt<uint64_t> seed{
      "seed", cl::value_desc("S"), in,
      cl::desc("Of the random data, and of the simulator's order of threads")};
  cl::opt<int64_t> rows{"rows", cl::value_desc("M"), in,
                        cl::desc("The run-time size m")};
  cl::opt<bool> check{
      "check", in,
      cl::desc(
          "Compare with the reference, and print the error and its bound")};
  cl::opt<unsigned> extraStride{
      "extra-stride", cl::value_desc("N"), in,
      cl::desc("Add N elements to the stride of each strided buffer")};
  cl::opt<bool> inPlace{
      "in-place", in,
      cl::desc("Give each result the buffer that it may overwrite")};
  cl::opt<unsigned> sms{
      "sms", cl::value_desc("N"), cl::init(4), in,
      cl::desc("The multiprocessors of the simulated GPU; by default, 4")};
  cl::opt<std::string> saveCase{
      "save-case", cl::value_desc("DIR"), in,
      cl::desc("Write a bundle, the arguments and the expected results, to be "
               "checked on a machine with a card")};

  /// Moves the further values of `--shape A=.. B=..` and `--bind` to their
  /// flags, and returns the program's path.
  Expected<std::string> takePath() {
    std::vector<std::string> paths;
    std::vector<std::pair<cl::list<std::string> *, std::string>> moves;
    for (auto [index, word] : llvm::enumerate(positional)) {
      cl::list<std::string> *owner = nullptr;
      unsigned nearest = 0;
      for (cl::list<std::string> *flag :
           {std::addressof(shapes), std::addressof(bindings)})
        for (unsigned use : llvm::seq<unsigned>(flag->size()))
          if (unsigned at = flag->getPosition(use);
              at > nearest && at < positional.getPosition(index))
            std::tie(owner, nearest) = std::pair(flag, at);
      if (owner && StringRef(word).contains('=') &&
          !StringRef(word).ends_with(".mlir"))
        moves.emplace_back(owner, word);
      else
        paths.push_back(word);
    }
    for (auto &[flag, word] : moves)
      flag->push_back(word);
    if (paths.size() != 1)
      return makeError(
          "expected one program, or - for standard input, but got "
          "{0}; use: kernel-run FILE --backend sim --random --rows "
          "M --check",
          paths.size());
    return paths.front();
  }

  Error verify() const {
    const StringRef backends[] = {"reference", "sim", "gpu"};
    if (backend.empty() && (saveCase.empty() || check || writesResults()))
      return makeError("say where to run: --backend reference, sim or gpu");
    if (!backend.empty() && !llvm::is_contained(backends, backend))
      return makeError("unknown back end '{0}'; {1}", backend.getValue(),
                       suggest(backend, backends));
    if (!target.empty())
      if (Expected<const Gpu &> gpu = findGpu(target); !gpu)
        return gpu.takeError();
    if (inputs.empty() && !random)
      return makeError("there are no arguments; give --inputs IN.safetensors, "
                       "or --random --rows M");
    if (rows < 0 || rows > limits::kElements)
      return makeError("--rows {0} is not from 0 to 2^40", rows.getValue());
    if (extraStride > 1 << 20)
      return makeError("--extra-stride is past the limit of 2^20");
    if (sms < 1 || sms > 1024)
      return makeError("--sms {0} is not from 1 to 1024", sms.getValue());
    for (const std::string &input : llvm::concat<const std::string>(
             ArrayRef<std::string>(inputs), ArrayRef<std::string>(positional)))
      if (llvm::sys::fs::equivalent(input, outputs))
        return makeError("--outputs would replace the input {0}; choose "
                         "another file",
                         input);
    return Error::success();
  }

  bool writesResults() const { return !outputs.empty() || !raw.empty(); }
};

class Runner {
public:
  Runner(const Flags &flags, StringRef path) : flags(flags), path(path) {}

  Error run(ModuleOp program) {
    SmallVector<func::FuncOp> entries(program.getOps<func::FuncOp>());
    if (entries.empty() || llvm::any_of(entries, isFused))
      return makeError("{0} is already lowered; run the original program",
                       path);
    if (entries.size() > 1 &&
        (flags.writesResults() || !flags.random || !flags.inputs.empty()))
      return makeError("{0} has several entries; choose one with --entry: {1}",
                       path,
                       llvm::join(llvm::map_range(entries,
                                                  [](func::FuncOp entry) {
                                                    return entry.getName();
                                                  }),
                                  ", "));
    if (Error error = openArguments())
      return error;
    for (func::FuncOp entry : entries)
      if (Error error = run(entry))
        return error;
    if (wrongResults)
      return makeError("{0} result(s) of the {1} back end are out of bounds",
                       wrongResults, flags.backend.getValue());
    return Error::success();
  }

private:
  Error openArguments() {
    for (const std::string &file : flags.inputs)
      if (Error error = source.addFile(file))
        return error;
    for (const std::string &binding : flags.bindings)
      if (Error error = source.addBinding(binding))
        return error;
    if (flags.random)
      source.seed = flags.seed;
    if (flags.rows.getNumOccurrences())
      source.rows = flags.rows;
    return Error::success();
  }

  BundleOptions getBundleOptions() const {
    BundleOptions options;
    if (!flags.target.empty())
      options.targets = {flags.target};
    options.lowering.fuse = !flags.noFuse;
    return options;
  }

  Error run(func::FuncOp entry) {
    runtime::Case saved;
    Expected<reference::Call> call = source.makeCall(entry, saved.seeded);
    if (!call)
      return call.takeError();
    if (!flags.saveCase.empty())
      if (Error error = saveCase(*call, saved))
        return error;
    if (flags.backend.empty())
      return Error::success();

    Expected<runtime::RunResult> run =
        flags.backend == "reference" ? interpret(*call) : launch(*call);
    if (!run)
      return run.takeError();
    if (Error error = write(entry, *run))
      return error;
    if (flags.check)
      return check(*call, run->results);
    if (!flags.writesResults())
      for (auto [index, result] : llvm::enumerate(run->results))
        llvm::outs() << entry.getName() << ": "
                     << kernel::getResultInfo(entry, index).name << ": "
                     << result.formatType() << ", not checked\n";
    return Error::success();
  }

  Expected<runtime::RunResult> interpret(const reference::Call &call) const {
    runtime::RunResult run;
    if (Error error = reference::evaluate(call).moveInto(run.results))
      return error;
    if (flags.raw.empty())
      return run;
    for (auto [index, result] : llvm::enumerate(run.results)) {
      kernel::BufferLayout layout =
          kernel::getResultInfo(call.entry, index).layout;
      run.raw.push_back(runtime::pack(
          result, runtime::Placement::get(
                      result.getElementType(), result.getShape(),
                      {layout.columnMajor, layout.pad, layout.strided},
                      flags.extraStride)));
    }
    return run;
  }

  Error compile(ModuleOp program) {
    BundleOptions options = getBundleOptions();
    if (Error error = (flags.backend == "gpu"
                           ? testing::Backend::openGpu()
                           : testing::Backend::openSimulator(
                                 options.targets[0], flags.sms, flags.seed))
                          .moveInto(backend))
      return error;
    if (flags.backend == "gpu" && flags.target.empty())
      if (Error error = backend->getTarget().moveInto(options.targets[0]))
        return error;
    return backend->compile(program, options).moveInto(bundle);
  }

  Expected<runtime::RunResult> launch(const reference::Call &call) {
    if (!bundle)
      if (Error error = compile(call.entry->getParentOfType<ModuleOp>()))
        return error;
    runtime::RunOptions options;
    options.extraStride = flags.extraStride;
    options.inPlace = flags.inPlace;
    options.keepRaw = !flags.raw.empty();
    return backend->run(*bundle, call, options);
  }

  Error write(func::FuncOp entry, const runtime::RunResult &run) const {
    std::vector<runtime::NamedTensor> results;
    for (auto [index, result] : llvm::enumerate(run.results))
      results.push_back({kernel::getResultInfo(entry, index).name, &result});
    if (!flags.raw.empty())
      if (std::error_code error = llvm::sys::fs::create_directories(flags.raw))
        return makeError("cannot make the folder {0}: {1}",
                         flags.raw.getValue(), error.message());
    if (!flags.outputs.empty())
      if (Error error = runtime::writeSafetensors(flags.outputs, results))
        return error;
    for (auto [result, bytes] : llvm::zip(results, run.raw))
      if (Error error = runtime::writeFile(
              flags.raw + "/" + escapeFileName(result.name) + ".bin",
              [&](raw_ostream &os) { os << llvm::toStringRef(bytes); }))
        return error;
    return Error::success();
  }

  Error check(const reference::Call &call, ArrayRef<Tensor> results) {
    auto comparisons = reference::check(call, results);
    if (!comparisons)
      return comparisons.takeError();
    for (const reference::Comparison &comparison : *comparisons) {
      llvm::outs() << func::FuncOp(call.entry).getName() << ": "
                   << comparison.format() << "\n";
      wrongResults += !comparison.passed();
    }
    llvm::outs().flush();
    return Error::success();
  }

  Error saveCase(const reference::Call &call, runtime::Case &saved) {
    func::FuncOp entry = call.entry;
    auto expectations = reference::expect(call);
    if (!expectations)
      return expectations.takeError();
    if (savedManifest.empty()) {
      BundleOptions options = getBundleOptions();
      options.directory = flags.saveCase;
      options.stem = path == "-" ? "kernels" : llvm::sys::path::stem(path);
      // Cases of one program may share a folder, and differ in what was kept.
      options.stem +=
          flags.entry.empty() ? "" : "_" + escapeFileName(flags.entry);
      options.stem += flags.noFuse ? "_unfused" : "";
      options.simulate = flags.backend == "sim";
      options.emitShared = true;
      FailureOr<BundleFiles> files =
          compileBundle(entry->getParentOfType<ModuleOp>(), options);
      if (failed(files))
        return llvm::make_error<testing::AlreadyReported>();
      savedManifest = files->manifest;
    }

    saved.bundle = llvm::sys::path::filename(savedManifest);
    saved.entry = entry.getName();
    saved.m = call.m;
    saved.extraStride = flags.extraStride;
    for (auto [index, argument] : llvm::enumerate(call.arguments))
      if (std::string name = kernel::getArgumentInfo(entry, index).name;
          !saved.seeded.contains(name))
        saved.stored[name] = argument;
    for (auto [index, expectation] : llvm::enumerate(*expectations)) {
      std::string name = kernel::getResultInfo(entry, index).name;
      saved.expected[name] = std::move(expectation.value);
      if (expectation.bound)
        saved.bounds[name] = std::move(*expectation.bound);
    }
    return saved.write(
        llvm::formatv("{0}/{1}.{2}.{3}{4}", flags.saveCase.getValue(),
                      llvm::sys::path::stem(savedManifest),
                      escapeFileName(saved.entry), call.m, runtime::kCaseSuffix)
            .str());
  }

  const Flags &flags;
  StringRef path;
  testing::ArgumentSource source;
  std::optional<testing::Backend> backend;
  std::optional<runtime::Bundle> bundle;
  std::string savedManifest;
  int wrongResults = 0;
};

} // namespace

static Error run(Flags &flags) {
  Expected<std::string> path = flags.takePath();
  if (!path)
    return path.takeError();
  if (Error error = flags.verify())
    return error;

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler withSource(sources, &context);
  ScopedDiagnosticHandler withoutSource(&context, [](Diagnostic &diagnostic) {
    return success(isa<UnknownLoc>(diagnostic.getLocation()) &&
                   diagnostic.getSeverity() == DiagnosticSeverity::Error &&
                   refuse(diagnostic.str()));
  });
  OwningOpRef<ModuleOp> program =
      loadProgram(*path, context, {flags.shapes, flags.entry, &sources});
  if (!program)
    return llvm::make_error<testing::AlreadyReported>();
  return Runner(flags, *path).run(*program);
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  llvm::setBugReportMsg("This is a fault in Kiln; please report it.\n");
  llvm::install_fatal_error_handler([](void *, const char *reason, bool) {
    // Never unlocked: of several threads that fail, only the first prints.
    static std::mutex printing;
    printing.lock();
    std::_Exit(refuse(Twine("LLVM cannot compile a kernel: ") + reason));
  });
  std::set_new_handler([] {
    std::_Exit(refuse("out of memory; use fewer rows or smaller shapes"));
  });
  // A limit on file size then fails a write, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);

  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::SetVersionPrinter(
      [](raw_ostream &os) { os << kTool << " " KILN_VERSION "\n"; });
  cl::ParseCommandLineOptions(
      argc, argv, "Runs a program on the CPU, in the simulator or on a GPU\n");

  int status = 0;
  llvm::handleAllErrors(
      run(flags), [&](const testing::AlreadyReported &) { status = 1; },
      [&](const llvm::ErrorInfoBase &error) {
        status = refuse(error.message());
      });
  return status;
}
