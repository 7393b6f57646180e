//===- ApplyTuning.cpp - Giving fusions the schedules of a tuning file ----===//

#include "kiln/TuningFile/ApplyTuning.h"

#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/TuningFile/TuningFile.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tuning;
using kernel::FusionOp;

static std::string hashFusion(FusionOp fusion, bool isInvariant) {
  std::string text = isInvariant ? "batch-invariant\n" : "";
  llvm::raw_string_ostream os(text);
  auto describeBuffer = [&](Value buffer) {
    kernel::BufferLayout layout = kernel::getBufferLayout(buffer);
    // A batch's padding follows from its type, and stored hashes leave it out.
    if (cast<ShapedType>(buffer.getType()).getRank() != 2)
      layout.pad = 1;
    os << buffer.getType() << layout.columnMajor << layout.strided << layout.pad
       << getName(layout.arranged) << (layout.swizzled ? " swizzled\n" : "\n");
  };
  llvm::for_each(fusion.getInputs(), describeBuffer);
  llvm::for_each(fusion.getOutputs(), describeBuffer);
  os << fusion.getDivisor() << "\n";
  if (Attribute mapping =
          kernel::getMappingAttr(fusion->getParentOfType<func::FuncOp>()))
    os << mapping << "\n";

  DenseMap<Value, size_t> numbers;
  auto number = [&](ValueRange values) {
    for (Value value : values) {
      numbers.try_emplace(value, numbers.size());
      os << value.getType();
    }
  };
  number(fusion.getBody()->getArguments());
  for (Operation &op : *fusion.getBody()) {
    os << "\n" << op.getName();
    if (Attribute properties = op.getPropertiesAsAttribute())
      os << properties;
    for (Value operand : op.getOperands())
      os << " %" << numbers.lookup(operand);
    number(op.getResults());
  }
  return llvm::utohexstr(llvm::xxh3_64bits(text), /*LowerCase=*/true, 16);
}

std::string tuning::getFingerprint(FusionOp fusion) {
  return hashFusion(fusion, kernel::isBatchInvariant(fusion));
}

/// A batch-invariant fusion that has no tuning of its own takes one that its
/// entry got before it had the attribute, which may then be refused.
static const Tuning *findTuning(FusionOp fusion, const TuningFile &file,
                                StringRef target) {
  auto find = [&](StringRef fingerprint) -> const Tuning * {
    for (const Tuning &tuning : llvm::reverse(file.tunings))
      if (tuning.target == target && tuning.fusion == fingerprint)
        return &tuning;
    return nullptr;
  };
  const Tuning *own = find(getFingerprint(fusion));
  if (own || !kernel::isBatchInvariant(fusion))
    return own;
  const Tuning *earlier = find(hashFusion(fusion, /*isInvariant=*/false));
  auto function = fusion->getParentOfType<func::FuncOp>();
  bool isOfEntry =
      earlier && (function.isPublic()
                      ? function.getName() == earlier->entry
                      : function.getName().starts_with(earlier->entry + "."));
  return isOfEntry ? earlier : nullptr;
}

/// The parser prints its own complaint, with the place in `text`.
static std::optional<Schedule> parseSchedule(StringRef text,
                                             MLIRContext *context) {
  Attribute attribute = parseAttribute(text, context);
  if (!isa_and_present<kernel::TilingAttr, kernel::PipelineAttr>(attribute))
    return std::nullopt;
  Variant variant = kernel::getVariant(attribute);
  return variant.maxM ? std::nullopt : std::optional(variant.schedule);
}

namespace {
struct ApplyTuningPass : PassWrapper<ApplyTuningPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ApplyTuningPass)

  ApplyTuningPass() = default;
  ApplyTuningPass(const ApplyTuningPass &other)
      : PassWrapper(other), file(other.file) {}
  StringRef getArgument() const override { return "kernel-apply-tuning"; }
  StringRef getDescription() const override {
    return "Give a tuning file's schedules to the fusions that have none";
  }

  void runOnOperation() override {
    if (failed(run()))
      signalPassFailure();
  }
  LogicalResult run();
  LogicalResult apply(FusionOp fusion, const Tuning &tuning, const Gpu &gpu);
  void reportUnused(const TuningFile &file, const llvm::StringSet<> &present,
                    const llvm::StringMap<const Tuning *> &usable);

  Option<std::string> path{*this, "file", llvm::cl::desc("The tuning file")};
  Option<std::string> target{*this, "target", llvm::cl::init("sm_90a"),
                             llvm::cl::desc("The GPU to compile for")};
  Option<bool> explain{*this, "explain",
                       llvm::cl::desc("Say where each tuning goes")};
  Option<bool> onlyMark{
      *this, "only-mark",
      llvm::cl::desc("Only mark the fusions that have an entry")};
  /// It may come through a pipe, so the passes of a pipeline share it.
  std::shared_ptr<std::optional<TuningFile>> file =
      std::make_shared<std::optional<TuningFile>>();
};
} // namespace

LogicalResult ApplyTuningPass::apply(FusionOp fusion, const Tuning &tuning,
                                     const Gpu &gpu) {
  FailureOr<kernel::Plan> plan = kernel::Plan::analyze(fusion);
  if (failed(plan))
    return failure();
  const Problem &problem = plan->getProblem();
  SmallVector<Attribute> schedules;
  for (const TunedVariant &variant : tuning.variants) {
    std::optional<Schedule> schedule =
        parseSchedule(variant.schedule, &getContext());
    std::optional<std::string> why =
        schedule ? check(problem, *schedule, gpu)
                 : "it does not read as a schedule, or has its own max_m";
    if (!why && !schedules.empty())
      why = checkSameSums(problem, kernel::getVariant(schedules[0]).schedule,
                          *schedule);
    if (why)
      return emitError(fusion.getLoc())
             << path << " gives these ops " << variant.schedule
             << ", which is illegal: " << *why << "; run kernel-tune again";
    schedules.push_back(
        kernel::getScheduleAttr(&getContext(), {*schedule, variant.maxM}));
  }
  fusion.setSchedulesAttr(ArrayAttr::get(&getContext(), schedules));

  // Tuning measures aligned calls only, so the others keep the model's choice.
  // A sum has none of its own: it must be tiled as the variants are.
  if (!problem.products && !problem.sumsAlong(0) && !problem.sumsAlong(1))
    if (std::optional<Schedule> fallback =
            chooseVariants(problem, gpu).fallback)
      fusion.setFallbackAttr(
          kernel::getScheduleAttr(&getContext(), {*fallback}));
  return success();
}

void ApplyTuningPass::reportUnused(
    const TuningFile &file, const llvm::StringSet<> &present,
    const llvm::StringMap<const Tuning *> &usable) {
  llvm::StringSet<> entries;
  for (const auto &tuning : usable)
    entries.insert(tuning.second->entry);
  for (const Tuning &tuning : file.tunings) {
    bool isOwnTarget = tuning.target == target;
    // In a file for several targets, the one for this target speaks for all.
    bool hasTwin =
        usable.contains(tuning.fusion) || entries.contains(tuning.entry);
    if (isOwnTarget ? present.contains(tuning.fusion) : hasTwin)
      continue;
    InFlightDiagnostic warning = emitWarning(UnknownLoc::get(&getContext()));
    warning << path << ": the tuning of launch " << tuning.launch << " of '"
            << tuning.entry << "' is not applied, because it was made for ";
    if (isOwnTarget)
      warning << "other ops, shapes or layouts";
    else
      warning << tuning.target << ", not " << target;
    warning << "; run kernel-tune again";
  }
}

LogicalResult ApplyTuningPass::run() {
  Location nowhere = UnknownLoc::get(&getContext());
  llvm::Expected<const Gpu &> gpu = findGpu(target);
  if (!gpu)
    return emitError(nowhere, toString(gpu.takeError()));
  if (!*file)
    if (llvm::Error error = TuningFile::read(path).moveInto(*file))
      return emitError(nowhere, toString(std::move(error)));
  llvm::StringMap<const Tuning *> usable;
  for (const Tuning &tuning : (*file)->tunings)
    if (tuning.target == target)
      usable[tuning.fusion] = &tuning;

  llvm::StringSet<> present;
  for (auto function : getOperation().getOps<func::FuncOp>()) {
    for (FusionOp fusion : function.getOps<FusionOp>()) {
      const Tuning *tuning = findTuning(fusion, **file, target);
      if (!tuning)
        continue;
      present.insert(tuning->fusion);
      bool isWritten = fusion.getSchedules().has_value();
      if (!isWritten)
        fusion->setAttr(kernel::kTunedAttrName,
                        StringAttr::get(&getContext(), path.getValue()));
      if (onlyMark)
        continue;
      if (!isWritten && failed(apply(fusion, *tuning, *gpu)))
        return failure();
      if (explain)
        emitRemark(fusion.getLoc())
            << "'" << function.getName() << "': "
            << (isWritten ? "the written schedule beats that of "
                          : "the schedules come from ")
            << path;
    }
  }
  if (!onlyMark)
    reportUnused(**file, present, usable);
  return success();
}

Passes tuning::createPasses(StringRef path, StringRef target, bool explain) {
  auto mark = std::make_unique<ApplyTuningPass>();
  auto apply = std::make_unique<ApplyTuningPass>(*mark);
  auto read = std::make_unique<ApplyTuningPass>(*mark);
  for (ApplyTuningPass *pass : {read.get(), mark.get(), apply.get()}) {
    pass->path = path.str();
    pass->target = target.str();
  }
  read->onlyMark = mark->onlyMark = true;
  apply->explain = explain;
  auto hasEntry = [file = mark->file,
                   target = target.str()](Operation *fusion) {
    return findTuning(cast<FusionOp>(fusion), **file, target) != nullptr;
  };
  return {std::move(read), hasEntry, std::move(mark), std::move(apply)};
}

void tuning::registerApplyTuningPass() { PassRegistration<ApplyTuningPass>(); }
