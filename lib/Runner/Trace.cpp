//===- Trace.cpp - Which of a program's tensors each launch writes --------===//

#include "kiln/Runner/Trace.h"

#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/Analysis/Plan.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Dialect/Kernel/Transforms/Passes.h"
#include "kiln/Frontend/Passes.h"
#include "mlir/IR/AttrTypeSubElements.h"
#include "mlir/IR/IRMapping.h"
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

/// The program's `experts` that maps that op, if one does.
static Operation *getWithin(Operation *op) {
  auto loc = dyn_cast<OpaqueLoc>(op->getLoc());
  return loc ? OpaqueLoc::getUnderlyingLocationOrNull<Operation *>(
                   loc.getFallbackLocation())
             : nullptr;
}

/// Looks through fusions and copies, to an op's result or a function's
/// argument.
static Value findLocalSource(Value value) {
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
    auto note = [&](GatedActOp op) {
      activations[{getOrigin(op), getWithin(op)}] = op;
    };
    fused.walk(note);
    for (auto map : fused.getOps<MapOp>()) {
      map.getFunction().walk(note);
      inputs.map(map.getFunction().getArguments(), map.getInputs());
    }
  }

  /// `stored` is a result of the launch's fusion.
  std::optional<Point> match(Launch launch, Value stored) {
    if (launch.map && launch.map.getCounts() &&
        launch.resolve(stored) != stored)
      return Point{getOrigin(launch.map)->getResult(0)};
    Value source = findLocalSource(stored);
    if (auto argument = dyn_cast<BlockArgument>(source)) {
      if (launch.map)
        return std::nullopt;
      // The reference never holds all experts' tensors at once.
      Value own = entry.getArgument(argument.getArgNumber());
      bool isStacked = llvm::any_of(own.getUses(), [](OpOperand &use) {
        auto experts = dyn_cast<ExpertsOp>(use.getOwner());
        return experts && llvm::is_contained(experts.getExpertOperands(), &use);
      });
      return isStacked ? std::nullopt : std::optional(Point{own});
    }
    std::optional<Point> point =
        matchResult(cast<OpResult>(source), getElementTypeOrSelf(stored));
    Operation *within = getWithin(source.getDefiningOp());
    if (!point || !within)
      return point;
    point->within = within;
    point->isShared = !launch.map;
    auto type = cast<ShapedType>(point->value.getType());
    return ExpertsOp::isRows(type) && type.getRank() == 2 ? point
                                                          : std::nullopt;
  }

private:
  /// Also looks from a mapped function to its caller.
  Value findSource(Value value) const {
    return findLocalSource(inputs.lookupOrDefault(findLocalSource(value)));
  }

  std::optional<Point> matchResult(OpResult result, Type storedType) const {
    Operation *op = result.getOwner(), *origin = getOrigin(op);
    if (!origin)
      return std::nullopt;
    if (auto mlp = dyn_cast<GatedMlpOp>(origin)) {
      std::optional<Step> step = matchStep(mlp, result);
      return step ? std::optional(Point{mlp.getOutput(), *step}) : std::nullopt;
    }
    if (op->getName() == origin->getName() ||
        isa<QuantizeByOp, DecodingMatmulOp>(op)) {
      // Zero points of ui4 pass through a buffer of i8.
      Value own = origin->getResult(result.getResultNumber());
      return getElementTypeOrSelf(own) == storedType ? std::optional(Point{own})
                                                     : std::nullopt;
    }
    // The last step of a weight's gradient, or of a mixture.
    if (isa<SumRowsOp, CombineOp>(op))
      return Point{origin->getResults().back()};
    return std::nullopt;
  }

  /// The parts of a gated MLP are told apart by how they meet its activation.
  std::optional<Step> matchStep(GatedMlpOp mlp, OpResult result) const {
    Operation *op = result.getOwner();
    GatedActOp activation = activations.lookup({mlp, getWithin(op)});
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
  DenseMap<std::pair<Operation *, Operation *>, GatedActOp> activations;
  IRMapping inputs;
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
  DenseSet<Value> tables;
  for (auto [number, launch] : llvm::enumerate(listLaunches(fused))) {
    if (MapOp map = launch.map ? launch.map : launch.sorts)
      for (Value table : map.getTables())
        if (tables.insert(table).second)
          stores.push_back({int64_t(number), nextWorkspaceBuffer++,
                            cast<RankedTensorType>(table.getType())});
    if (!launch.fusion)
      continue;
    for (auto [own, yielded] :
         llvm::zip(launch.fusion.getResults(),
                   launch.fusion.getBody()->getTerminator()->getOperands())) {
      Value buffer = launch.resolve(own);
      auto returned = llvm::find_if(buffer.getUses(), [](OpOperand &use) {
        return isa<func::ReturnOp>(use.getOwner());
      });
      stores.push_back(
          {int64_t(number),
           returned == buffer.use_end()
               ? nextWorkspaceBuffer++
               : entry.getNumArguments() + returned->getOperandNumber(),
           cast<RankedTensorType>(buffer.getType()),
           getBufferLayout(buffer).columnMajor, matcher.match(launch, own),
           isReadInItsLaunch(yielded), getBufferLayout(buffer).swizzled});
    }
  }
}

std::vector<runtime::Watch> Trace::getWatches(int64_t m) const {
  std::vector<runtime::Watch> watches;
  for (const Store &store : stores) {
    runtime::Shape shape(store.type.getShape());
    // Of a buffer that is not judged, its start shows whose place it takes.
    llvm::replace(shape, ShapedType::kDynamic, std::min<int64_t>(m, 1));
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

/// Gives each `experts` a copy of its function, whose ops have both their own
/// origin and that of the `experts`.
static void traceMappedFunctions(ModuleOp module) {
  SymbolTable symbols(module);
  for (func::FuncOp entry : getEntries(module)) {
    for (auto experts : entry.getOps<ExpertsOp>()) {
      Operation *within = getOrigin(experts);
      func::FuncOp function = cast<ExpertsOp>(within).getFunction();
      func::FuncOp copy = function.clone();
      for (auto [op, same] : llvm::zip_equal(function.front(), copy.front()))
        same.setLoc(OpaqueLoc::get(&op, OpaqueLoc::get(within, op.getLoc())));
      experts.setCallee(symbols.insert(copy));
    }
  }
  eraseUnmappedFunctions(module);
}

FailureOr<FusedProgram> FusedProgram::get(ModuleOp program,
                                          const LoweringOptions &options) {
  FusedProgram fused{program.clone(), {}};
  auto entries = getEntries(program);
  auto copies = getEntries(*fused.module);
  for (auto [entry, copy] : llvm::zip_equal(entries, copies))
    for (auto [op, same] : llvm::zip_equal(entry.front(), copy.front()))
      same.setLoc(OpaqueLoc::get(&op, op.getLoc()));
  traceMappedFunctions(*fused.module);

  PassManager passes(program.getContext());
  buildFusePipeline(passes, {.target = options.target, .merge = options.fuse});
  if (failed(passes.run(*fused.module)))
    return failure();
  for (auto [entry, copy] : llvm::zip_equal(entries, copies))
    fused.traces.emplace_back(entry, copy);

  AttrTypeReplacer restorer;
  restorer.addReplacement([](OpaqueLoc loc) -> Attribute {
    auto inner = dyn_cast<OpaqueLoc>(loc.getFallbackLocation());
    return LocationAttr((inner ? inner : loc).getFallbackLocation());
  });
  restorer.recursivelyReplaceElementsIn(*fused.module, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/true);
  return fused;
}

} // namespace kiln::runner
