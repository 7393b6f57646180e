//===- Batch.cpp - Random programs, loaded and compiled together ----------===//

#include "Batch.h"

#include "kiln/Conversion/Passes.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "kiln/Frontend/Load.h"
#include "kiln/Runtime/Support.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace kiln::kernel;
using kiln::runtime::makeError;
using llvm::Error;
using llvm::Expected;
using namespace kiln::runner;

namespace kiln::fuzzer {

SmallVector<bool> findDependents(func::FuncOp entry,
                                 function_ref<bool(Operation &)> isOfKind) {
  DenseSet<Value> dependents;
  auto depends = [&](Value value) { return dependents.contains(value); };
  for (Operation &op : entry.front())
    if (isOfKind(op) || llvm::any_of(op.getOperands(), depends))
      dependents.insert_range(op.getResults());
  return SmallVector<bool>(
      llvm::map_range(entry.front().getTerminator()->getOperands(), depends));
}

bool keepsRowsApart(func::FuncOp entry) {
  auto hasDynamicRows = [](Type type) {
    return cast<ShapedType>(type).isDynamicDim(0);
  };
  auto hasOtherDynamicSize = [&](Type type) {
    auto shaped = dyn_cast<ShapedType>(type);
    return shaped && !shaped.hasStaticShape() && !hasDynamicRows(type);
  };
  return llvm::all_of(entry.getResultTypes(), hasDynamicRows) &&
         llvm::none_of(entry.front(), [&](Operation &op) {
           auto block = op.getAttrOfType<BlockAttr>("block");
           return multiplies(op) || (block && block.getValue().rows != 1) ||
                  isa<SumRowsOp, RmsNormBackwardOp, LayerNormBackwardOp>(op) ||
                  llvm::any_of(op.getOperandTypes(), hasOtherDynamicSize);
         });
}

Expected<Backend> openBackend(const TrialOptions &options) {
  return options.backend == "gpu"
             ? Backend::openGpu()
             : Backend::openSimulator(options.target, options.sms, /*seed=*/0);
}

runtime::RunOptions Subject::getRunOptions(bool inPlace) const {
  runtime::RunOptions options;
  options.extraStride = program.extraStride;
  options.shift = program.shift;
  options.inPlace = inPlace;
  return options;
}

Batch::Batch(const TrialOptions &options) : options(options) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error &&
        firstError.empty())
      firstError = diagnostic.str();
  });
}

Expected<Subject &> Batch::load(const RandomProgram &program) {
  Subject &subject = subjects.emplace_back(Subject{program});
  subject.source = loadProgram(
      llvm::MemoryBuffer::getMemBufferCopy(program.text, "random"), context);
  if (!subject.source)
    return makeError("invalid: {0}", firstError);
  return subject;
}

/// A program, fused or unfused.
struct Batch::Form {
  /// At the tile level, and as it left the fusion pass.
  OwningOpRef<ModuleOp> lowered = {}, grouped = {};
  std::optional<Trace> trace = {};
  std::string refusal = {};

  bool refusesOverwrite() const {
    return StringRef(refusal).contains("overwrit");
  }
};

/// The unfused form is left empty if it is the same as `fused`.
Batch::Form Batch::lower(Subject &subject, bool fuse, const Form *fused) {
  auto refuse = [&] { return Form{.refusal = std::exchange(firstError, "")}; };
  FailureOr<FusedProgram> program = FusedProgram::get(
      *subject.source, {.target = options.target, .fuse = fuse});
  if (failed(program))
    return refuse();
  ModuleOp module = *program->module;
  if (fused && fused->grouped && !options.prepare &&
      OperationEquivalence::isEquivalentTo(
          module, fused->grouped.get(), OperationEquivalence::IgnoreLocations))
    return {};

  Form form{std::move(program->module), fuse ? module.clone() : nullptr,
            program->traces.front()};
  if (!fuse)
    getEntries(module).front().setName(form.trace->name += "_unfused");
  PassManager schedule(&context), convert(&context);
  KernelScheduleOptions scheduling;
  scheduling.target = options.target;
  schedule.addPass(createKernelSchedule(scheduling));
  convert.addPass(createConvertKernelToTile({.target = options.target}));
  if (failed(schedule.run(module)) ||
      (fuse && options.prepare && failed(options.prepare(module))))
    return refuse();
  if (fuse)
    subject.scheduled = module.clone();
  if (failed(convert.run(module)))
    return refuse();

  // On a card, each kernel costs a run of ptxas.
  if (subject.isThorough() && options.backend != "gpu")
    return form;
  SmallVector<int64_t> sizes{subject.program.m};
  if (fuse && keepsRowsApart(subject.getEntry()))
    sizes.push_back(1);
  if (fuse && isBatchInvariant(subject.getEntry()))
    llvm::append_range(sizes, listOtherSizes(subject.program));
  keepReachableKernels(module, sizes, subject.program.shift == 0);
  return form;
}

Error Batch::add(Subject &subject, bool unfusedToo) {
  auto dropOverwrites = [entry = subject.getEntry()]() mutable {
    for (unsigned index : llvm::seq(entry.getNumResults()))
      entry.removeResultAttr(
          index, StringAttr::get(entry.getContext(),
                                 KernelDialect::kOverwritesAttrName));
  };
  Form fused = lower(subject, /*fuse=*/true), unfused;
  if (unfusedToo || fused.refusesOverwrite())
    unfused = lower(subject, /*fuse=*/false, &fused);
  // Whatever compiles unfused must compile fused, but not the other way round.
  if (unfused.refusesOverwrite()) {
    dropOverwrites();
    subject.declined = fused.refusesOverwrite();
    if (subject.declined)
      fused = lower(subject, /*fuse=*/true);
    unfused = unfusedToo ? lower(subject, /*fuse=*/false, &fused) : Form();
  }
  if (!unfused.refusal.empty())
    return makeError("unfused, refused: {0}", unfused.refusal);
  if (!fused.lowered)
    return makeError("fused, refused: {0}", fused.refusal);

  subject.fused = std::move(fused.trace);
  subject.unfused = std::move(unfused.trace);
  merge(*fused.lowered);
  if (unfused.lowered)
    merge(*unfused.lowered);
  return Error::success();
}

/// Moves the entries to `merged`, and the kernels to its module of them.
void Batch::merge(ModuleOp lowered) {
  if (!merged)
    merged = ModuleOp::create(lowered.getLoc());
  for (Operation &op : llvm::make_early_inc_range(lowered)) {
    Operation *same = merged->lookupSymbol(SymbolTable::getSymbolName(&op));
    if (!same) {
      op.moveBefore(merged->getBody(), merged->end());
      continue;
    }
    mlir::Block &kernels = same->getRegion(0).front();
    kernels.getOperations().splice(kernels.end(),
                                   op.getRegion(0).front().getOperations());
  }
}

Expected<runtime::Bundle> Batch::compile(const Backend &backend) {
  BundleOptions bundleOptions;
  bundleOptions.targets = {options.target};
  Expected<runtime::Bundle> bundle = backend.compile(*merged, bundleOptions);
  if (!bundle)
    return makeError("kernels, refused: {0} ({1})", firstError,
                     toString(bundle.takeError()));
  return bundle;
}

} // namespace kiln::fuzzer
