//===- Trace.cpp - Which of a program's tensors each launch writes --------===//

#include "kiln/Runner/Trace.h"

#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace kiln::kernel;
using kiln::reference::Point;
using Step = Point::Step;

namespace kiln::runner {

//===----------------------------------------------------------------------===//
// From a fused value to the program's
//===----------------------------------------------------------------------===//

/// The program's op from which `op` was made, if there is one.
static Operation *getOrigin(Operation *op) {
  return op ? OpaqueLoc::getUnderlyingLocationOrNull<Operation *>(op->getLoc())
            : nullptr;
}

/// Looks through fusions and copies, to an op's result or the entry's argument.
static Value findSource(Value value) {
  while (true) {
    Operation *op = value.getDefiningOp();
    if (auto fusion = dyn_cast_if_present<FusionOp>(op))
      value = fusion.getBody()->getTerminator()->getOperand(
          cast<OpResult>(value).getResultNumber());
    else if (auto copy = dyn_cast_if_present<CopyOp>(op))
      value = copy.getInput();
    else if (Operation *parent = value.getParentBlock()->getParentOp();
             !op && isa<FusionOp>(parent))
      value = parent->getOperand(cast<BlockArgument>(value).getArgNumber());
    else
      return value;
  }
}

namespace {
class Matcher {
public:
  Matcher(func::FuncOp entry, func::FuncOp fused) : entry(entry) {
    fused.walk([&](GatedActOp op) { activations[getOrigin(op)] = op; });
  }

  std::optional<Point> match(Value stored) {
    Value source = findSource(stored);
    if (auto argument = dyn_cast<BlockArgument>(source))
      return Point{entry.getArgument(argument.getArgNumber())};
    auto result = cast<OpResult>(source);
    Operation *op = result.getOwner(), *origin = getOrigin(op);
    if (!origin)
      return std::nullopt;
    if (auto mlp = dyn_cast<GatedMlpOp>(origin)) {
      std::optional<Step> step = matchStep(mlp, result);
      return step ? std::optional(Point{mlp.getOutput(), *step}) : std::nullopt;
    }
    if (op->getName() == origin->getName() || isa<QuantizeByOp>(op)) {
      // Zero points of ui4 pass through a buffer of i8.
      Value own = origin->getResult(result.getResultNumber());
      return getElementTypeOrSelf(own) == getElementTypeOrSelf(stored)
                 ? std::optional(Point{own})
                 : std::nullopt;
    }
    // The last step of a weight's gradient.
    if (isa<SumRowsOp>(op))
      return Point{origin->getResults().back()};
    return std::nullopt;
  }

private:
  /// The parts of a gated MLP are told apart by how they meet its activation.
  std::optional<Step> matchStep(GatedMlpOp mlp, OpResult result) const {
    GatedActOp activation = activations.lookup(mlp);
    Operation *op = result.getOwner();
    if (!activation)
      return std::nullopt;
    if (op == activation)
      return mlp.getDownWeight() ? Step::Hidden : Step::Value;
    if (isProduct(op))
      return result == findSource(activation.getGate()) ? Step::Gate
             : result == findSource(activation.getUp()) ? Step::Up
                                                        : Step::Value;
    if (!isa<QuantizeOp, QuantizeByOp>(op))
      return std::nullopt;
    bool isCodes = result.getResultNumber() == 0;
    if (findSource(op->getOperand(0)) == activation.getOutput())
      return isCodes ? Step::HiddenCodes : Step::HiddenScales;
    return isCodes ? Step::InputCodes : Step::InputScales;
  }

  func::FuncOp entry;
  DenseMap<Operation *, GatedActOp> activations;
};
} // namespace

/// Whether an op of its own fusion does more with `value` than store it.
static bool isReadInItsLaunch(Value value) {
  while (auto copy = value.getDefiningOp<CopyOp>())
    value = copy.getInput();
  SmallVector<Operation *> users(value.getUsers());
  while (!users.empty()) {
    Operation *user = users.pop_back_val();
    if (!isa<CopyOp, YieldOp>(user))
      return true;
    llvm::append_range(users, user->getUsers());
  }
  return false;
}

//===----------------------------------------------------------------------===//
// Traces
//===----------------------------------------------------------------------===//

Trace::Trace(func::FuncOp entry, func::FuncOp fused)
    : name(entry.getName()), sizes(*Sizes::infer(entry)),
      firstWorkspaceBuffer(entry.getNumArguments() + entry.getNumResults()) {
  Matcher matcher(entry, fused);
  int64_t nextWorkspaceBuffer = firstWorkspaceBuffer;
  for (auto [launch, fusion] : llvm::enumerate(fused.getOps<FusionOp>())) {
    for (auto [buffer, yielded] :
         llvm::zip(fusion.getResults(),
                   fusion.getBody()->getTerminator()->getOperands())) {
      auto returned = llvm::find_if(buffer.getUses(), [](OpOperand &use) {
        return isa<func::ReturnOp>(use.getOwner());
      });
      stores.push_back(
          {int64_t(launch),
           returned == buffer.use_end()
               ? nextWorkspaceBuffer++
               : entry.getNumArguments() + returned->getOperandNumber(),
           cast<RankedTensorType>(buffer.getType()),
           getBufferLayout(buffer).columnMajor, matcher.match(buffer),
           isReadInItsLaunch(yielded), getBufferLayout(buffer).swizzled});
    }
  }
}

std::vector<runtime::Watch> Trace::getWatches(int64_t m) const {
  std::vector<runtime::Watch> watches;
  for (const Store &store : stores) {
    runtime::Shape shape(store.type.getShape());
    llvm::replace(shape, ShapedType::kDynamic, int64_t(0));
    watches.push_back({store.launch, store.buffer,
                       reference::getElementType(store.type),
                       store.point ? store.point->getShape(sizes, m) : shape,
                       store.columnMajor, nullptr, store.swizzled});
  }
  return watches;
}

llvm::Expected<std::vector<reference::Comparison>>
Trace::check(const reference::Call &call, const runtime::RunResult &run) const {
  std::vector<reference::Observation> intermediates;
  std::vector<int64_t> launches;
  for (auto [store, tensor] : llvm::zip_equal(stores, run.watched)) {
    if (store.buffer < firstWorkspaceBuffer || !store.point || !tensor)
      continue;
    intermediates.push_back(
        {*store.point, &*tensor, isa<OpResult>(store.point->value)});
    launches.push_back(store.launch);
  }
  auto comparisons = reference::check(call, run.results, intermediates);
  if (comparisons)
    for (auto [launch, comparison] : llvm::zip_equal(
             launches, llvm::drop_begin(*comparisons, run.results.size())))
      comparison.name =
          "launch " + std::to_string(launch + 1) + ", " + comparison.name;
  return comparisons;
}

FailureOr<FusedProgram> FusedProgram::get(ModuleOp program,
                                          const LoweringOptions &options) {
  FusedProgram fused{program.clone(), {}};
  auto entries = getEntries(program);
  auto copies = getEntries(*fused.module);
  for (auto [entry, copy] : llvm::zip_equal(entries, copies))
    for (auto [op, same] : llvm::zip_equal(entry.front(), copy.front()))
      same.setLoc(OpaqueLoc::get(&op, op.getLoc()));

  PassManager passes(program.getContext());
  buildFusePipeline(passes, {.target = options.target, .merge = options.fuse});
  if (failed(passes.run(*fused.module)))
    return failure();
  for (auto [entry, copy] : llvm::zip_equal(entries, copies))
    fused.traces.emplace_back(entry, copy);

  AttrTypeReplacer restorer;
  restorer.addReplacement([](OpaqueLoc loc) -> Attribute {
    return LocationAttr(loc.getFallbackLocation());
  });
  restorer.recursivelyReplaceElementsIn(*fused.module, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/true);
  return fused;
}

} // namespace kiln::runner
