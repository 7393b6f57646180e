//===- main.cpp - kernel-run ----------------------------------------------===//

#include "Flags.h"
#include "Model.h"
#include "Report.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Frontend/Passes.h"
#include "kiln/Runner/Arguments.h"
#include "kiln/Runner/Backend.h"
#include "kiln/Runner/Cases.h"
#include "kiln/Target/ToolDiagnostics.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace kiln;
using llvm::Error;
using llvm::Expected;
using runtime::makeError;
using runtime::Tensor;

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

class Runner {
public:
  /// `model` is null unless the program was imported.
  Runner(const Flags &flags, StringRef path, Model *model)
      : flags(flags), path(path), model(model) {}

  Error run(ModuleOp program) {
    SmallVector<func::FuncOp> entries = kernel::getEntries(program);
    if (entries.empty() || llvm::any_of(entries, isFused))
      return makeError("{0} is already lowered; run the original program",
                       path);
    if (model)
      llvm::erase_if(entries, [&](func::FuncOp entry) {
        return !model->has(entry.getName());
      });
    if (entries.empty())
      return makeError("{0} has none of the functions that its bindings name",
                       path);
    if (entries.size() > 1 && (flags.writesResults() || !flags.expect.empty() ||
                               !flags.random || !flags.inputs.empty()))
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
    return report.conclude(flags.backend);
  }

private:
  using Seeds = std::map<std::string, runtime::RandomOptions>;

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

  static LoweringOptions getLowering(const BundleOptions &options) {
    return {.target = options.targets[0], .fuse = options.lowering.fuse};
  }

  Error run(func::FuncOp entry) {
    if (model)
      if (Error error = model->provideWeights(entry, source))
        return error;
    Seeds seeds;
    Expected<reference::Call> call = source.makeCall(entry, seeds);
    if (!call)
      return call.takeError();
    if (model)
      if (Error error = model->fitTable(*call))
        return error;
    for (const std::string &file : source.findUnusedFiles(entry))
      llvm::WithColor::warning(llvm::errs(), getToolName())
          << file << " gave @" << entry.getName() << " no argument; choose "
          << "its tensors with --bind ARG=TENSOR\n";
    std::vector<Tensor> expected;
    if (!flags.expect.empty())
      if (Error error = readExpected(flags.expect, *call).moveInto(expected))
        return error;
    if (!flags.saveCase.empty())
      if (Error error = saveCase(*call, seeds))
        return error;
    if (flags.backend.empty())
      return Error::success();

    Expected<runtime::RunResult> run =
        flags.backend == "reference" ? interpret(*call) : launch(*call);
    if (!run)
      return run.takeError();
    if (Error error = write(entry, *run))
      return error;
    if (flags.judgesResults() || !flags.inputs.empty())
      Report::listMadeUp(entry, seeds, flags.seed);
    if (flags.check)
      if (Error error = check(*call, *run))
        return error;
    if (!flags.expect.empty())
      return compare(*call, run->results, expected);
    if (!flags.check && !flags.writesResults())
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
                           ? runner::Backend::openGpu()
                           : runner::Backend::openSimulator(
                                 options.targets[0], flags.sms, flags.seed))
                          .moveInto(backend))
      return error;
    if (flags.backend == "gpu" && flags.target.empty())
      if (Error error = backend->getTarget().moveInto(options.targets[0]))
        return error;
    fused = runner::FusedProgram::get(program, getLowering(options));
    if (failed(fused))
      return llvm::make_error<runner::AlreadyReported>();
    return backend->compile(*fused->module, options).moveInto(bundle);
  }

  Expected<runtime::RunResult> launch(const reference::Call &call) {
    if (!bundle)
      if (Error error = compile(call.entry->getParentOfType<ModuleOp>()))
        return error;
    runtime::RunOptions options;
    options.extraStride = flags.extraStride;
    options.inPlace = flags.inPlace;
    options.keepRaw = !flags.raw.empty();
    options.shift = flags.shift;
    if (flags.check)
      return backend->watch(*bundle, fused->getTrace(call.entry), call,
                            options);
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

  Error check(const reference::Call &call, const runtime::RunResult &run) {
    auto comparisons = backend ? fused->getTrace(call.entry).check(call, run)
                               : reference::checkItself(call);
    if (!comparisons)
      return comparisons.takeError();
    report.add(call.entry, *comparisons);
    return Error::success();
  }

  Error compare(const reference::Call &call, ArrayRef<Tensor> results,
                ArrayRef<Tensor> expected) {
    std::optional<double> tolerance;
    if (flags.tolerance.getNumOccurrences())
      tolerance = flags.tolerance;
    auto comparisons = compareWithExpected(call, results, expected, tolerance);
    if (!comparisons)
      return comparisons.takeError();
    for (reference::Comparison &comparison : *comparisons)
      comparison.name += " against " + flags.expect;
    report.add(call.entry, *comparisons);
    return Error::success();
  }

  Error saveCase(const reference::Call &call, const Seeds &seeds) {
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
      options.emitShared = options.observable = true;
      savedProgram = runner::FusedProgram::get(
          entry->getParentOfType<ModuleOp>(), getLowering(options));
      if (failed(savedProgram))
        return llvm::make_error<runner::AlreadyReported>();
      FailureOr<BundleFiles> files =
          compileBundle(*savedProgram->module, options);
      if (failed(files))
        return llvm::make_error<runner::AlreadyReported>();
      savedManifest = files->manifest;
    }

    runtime::Case saved =
        runner::makeCase(call, savedManifest, std::move(*expectations), seeds);
    saved.extraStride = flags.extraStride;
    saved.shift = flags.shift;
    if (Error error =
            runner::addSteps(saved, call, savedProgram->getTrace(entry)))
      return error;
    return saved.write(
        llvm::formatv("{0}/{1}.{2}.{3}{4}", flags.saveCase.getValue(),
                      llvm::sys::path::stem(savedManifest),
                      escapeFileName(saved.entry), call.m, runtime::kCaseSuffix)
            .str());
  }

  const Flags &flags;
  StringRef path;
  Model *model;
  runner::ArgumentSource source;
  std::optional<runner::Backend> backend;
  std::optional<runtime::Bundle> bundle;
  std::string savedManifest;
  FailureOr<runner::FusedProgram> fused, savedProgram;
  Report report;
};

} // namespace

static Error run(Flags &flags) {
  Expected<std::string> path = takeProgramPath(
      flags.positional,
      {std::addressof(flags.shapes), std::addressof(flags.bindings)},
      "--backend sim --random --rows M --check");
  if (!path)
    return path.takeError();
  if (Error error = flags.verify())
    return error;

  Expected<std::string> file = importer::findProgram(*path);
  if (!file)
    return file.takeError();
  std::optional<Model> model;
  if (*file != *path) {
    if (Error error = Model::open(*path, flags).moveInto(model))
      return error;
  } else if (flags.layer.getNumOccurrences() || !flags.weights.empty() ||
             !flags.checkpoint.empty()) {
    return makeError("--layer, --weights and --checkpoint are for a folder "
                     "that kernel-import wrote, and {0} is none",
                     *path);
  }

  DialectRegistry registry;
  registerDialects(registry);
  MLIRContext context(registry);
  ToolDiagnostics diagnostics(context);
  OwningOpRef<ModuleOp> program =
      loadProgram(*file, context,
                  {flags.shapes,
                   model ? model->getFunction().str() : flags.entry.getValue(),
                   &diagnostics.sources});
  if (!program)
    return llvm::make_error<runner::AlreadyReported>();
  return Runner(flags, *file, model ? &*model : nullptr).run(*program);
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  setUpTool("kernel-run");
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(
      argc, argv, "Runs a program on the CPU, in the simulator or on a GPU\n");

  int status = 0;
  llvm::handleAllErrors(
      run(flags), [&](const runner::AlreadyReported &) { status = 1; },
      [&](const llvm::ErrorInfoBase &error) {
        status = refuse(error.message());
      });
  return status;
}
