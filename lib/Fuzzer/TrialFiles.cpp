//===- TrialFiles.cpp - Random programs as cases and as reproducers -------===//

#include "Batch.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Runner/Cases.h"
#include "kiln/Runtime/Isolation.h"
#include "kiln/Runtime/Safetensors.h"
#include "kiln/Runtime/Support.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::inPlace;
using kiln::runtime::makeError;
using kiln::runtime::Tensor;
using llvm::Error;
using llvm::Expected;
using namespace kiln::runner;

namespace kiln::fuzzer {

static bool isApproximate(Operation &op) {
  auto isSmooth = [](auto op) {
    return op.getActivation().kind != ActivationKind::Relu &&
           op.getActivation().kind != ActivationKind::ReluSquared;
  };
  return llvm::TypeSwitch<Operation *, bool>(&op)
      .Case<GatedActOp, GatedActBackwardOp, ActivationOp, ActivationBackwardOp>(
          isSmooth)
      .Default([](Operation *op) {
        return multiplies(*op) || isa<RmsNormOp, LayerNormOp, RouteOp>(op) ||
               (op->getName().getDialectNamespace() == "math" &&
                !llvm::is_contained({"absf", "ceil", "copysign", "floor", "fma",
                                     "round", "roundeven", "sqrt", "trunc"},
                                    op->getName().stripDialect()));
      });
}

static Error saveCase(const Backend &backend, const runtime::Bundle &simulated,
                      const Subject &subject, StringRef manifest) {
  reference::Call call = subject.getCall();
  Expected<runtime::RunResult> run =
      backend.watch(simulated, *subject.fused, call, subject.getRunOptions());
  if (!run)
    return run.takeError();
  auto expectations = reference::expect(call);
  if (!expectations)
    return expectations.takeError();

  SmallVector<bool> mayDiffer = findDependents(call.entry, isApproximate);
  for (auto [index, expectation] : llvm::enumerate(*expectations)) {
    const Tensor &result = run->results[index];
    expectation = {result, expectation.bound && mayDiffer[index]
                               ? std::optional(recentre(expectation, result))
                               : std::nullopt};
  }
  runtime::Case saved = makeCase(call, manifest, std::move(*expectations));
  saved.extraStride = subject.program.extraStride;
  saved.shift = subject.program.shift;
  if (Error error = addSteps(saved, call, *subject.fused, &*run))
    return error;
  return saved.write((llvm::sys::path::parent_path(manifest) + "/" +
                      saved.entry + runtime::kCaseSuffix)
                         .str());
}

Expected<int64_t> saveCases(ArrayRef<RandomProgram> programs,
                            const TrialOptions &options, StringRef folder) {
  if (programs.empty())
    return 0;
  auto work = [&](runtime::Send) -> Error {
    Batch batch(options);
    OwningOpRef<ModuleOp> whole =
        ModuleOp::create(UnknownLoc::get(&batch.context));
    for (const RandomProgram &program : programs) {
      Expected<Subject &> subject = batch.load(program);
      if (!subject)
        return subject.takeError();
      if (Error error = batch.add(*subject, /*unfusedToo=*/false))
        return error;
      for (Operation &function : *subject->scheduled)
        whole->push_back(function.clone());
    }
    Expected<Backend> backend = openBackend(options);
    if (!backend)
      return backend.takeError();
    Expected<runtime::Bundle> simulated = batch.compile(*backend);
    if (!simulated)
      return simulated.takeError();

    BundleOptions bundle;
    bundle.directory = folder;
    bundle.stem = "from_" + programs.front().getName();
    bundle.targets = {options.target};
    bundle.emitShared = bundle.observable = true;
    FailureOr<BundleFiles> files = compileBundle(*whole, bundle);
    if (failed(files))
      return makeError("{0}: {1}", bundle.stem, batch.firstError);
    trimBundle(files->manifest);
    for (const Subject &subject : batch.subjects)
      if (Error error =
              saveCase(*backend, *simulated, subject, files->manifest))
        return inPlace(subject.program.getName(), std::move(error));
    return Error::success();
  };
  if (Error error = runtime::runIsolated(work, [](const auto &) {}))
    return error;
  return programs.size();
}

Expected<std::string> saveFailure(const RandomProgram &program,
                                  const Verdict &verdict,
                                  const TrialOptions &options,
                                  StringRef folder) {
  if (std::error_code error = llvm::sys::fs::create_directories(folder))
    return makeError("cannot make the folder {0}: {1}", folder,
                     error.message());
  std::string stem = (folder + "/" + program.getName()).str();
  if (Error error = runtime::writeFile(stem + ".mlir", [&](raw_ostream &os) {
        os << "// " << StringRef(verdict.failure).split('\n').first << "\n"
           << llvm::formatv(
                  "// kernel-run {0}.mlir --inputs {0}.safetensors --backend "
                  "{1} --target {2} --sms {3} --seed {4} --rows {5} "
                  "--extra-stride {6} --shift {7}{8} --in-place --check\n",
                  stem, options.backend, options.target, options.sms,
                  program.seed, program.m, program.extraStride, program.shift,
                  verdict.getKind().starts_with("unfused") ? " --no-fuse" : "")
           << program.text;
      }))
    return error;

  Batch batch(options);
  Expected<Subject &> subject = batch.load(program);
  // The text of an invalid program is all that there is to write.
  if (!subject) {
    llvm::consumeError(subject.takeError());
    return stem + ".mlir";
  }
  reference::Call call = subject->getCall();
  std::vector<runtime::NamedTensor> tensors;
  for (auto [index, argument] : llvm::enumerate(call.arguments))
    tensors.push_back({getArgumentInfo(call.entry, index).name, &argument});
  if (Error error = runtime::writeSafetensors(stem + ".safetensors", tensors))
    return error;
  if (!options.prepare)
    return stem + ".mlir";
  // The compiler may be what crashes, and its failure is known already.
  llvm::consumeError(runtime::runIsolated(
      [&](runtime::Send) -> Error {
        llvm::consumeError(batch.add(*subject, /*unfusedToo=*/false));
        if (!subject->scheduled)
          return Error::success();
        return runtime::writeFile(stem + ".fused.mlir", [&](raw_ostream &os) {
          subject->scheduled->print(os);
        });
      },
      [](const auto &) {}));
  return stem + ".mlir";
}

} // namespace kiln::fuzzer
