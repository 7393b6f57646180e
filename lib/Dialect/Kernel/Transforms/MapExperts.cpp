//===- MapExperts.cpp - From kernel.experts to a dense function -----------===//
//
// An expert's function is compiled as any dense function is, and only then run
// for all experts. So each use gets a copy of its own, whose arguments have the
// layouts that the caller's buffers have.
//
// What the function computes from its rows alone is the same for all of a row's
// slots. That moves to the caller, where it runs once and can fuse.
//
//===----------------------------------------------------------------------===//

#include "Fusion.h"

#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "llvm/ADT/BitVector.h"

namespace kiln::kernel {
#define GEN_PASS_DEF_KERNELMAPEXPERTS
#define GEN_PASS_DEF_KERNELCOUNTLAUNCHES
#include "kiln/Dialect/Kernel/Transforms/Passes.h.inc"
} // namespace kiln::kernel

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

static RankedTensorType getType(Value value) {
  return cast<RankedTensorType>(value.getType());
}

static bool hasRows(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && !type.hasStaticShape();
}

/// What is computed gets lines that TMA can read.
static BufferLayout getMappedLayout(Value input) {
  RankedTensorType type = getType(input);
  if (isa<BlockArgument>(input))
    return getBufferLayout(input);
  int64_t pad = kMaxAccessBytes * 8 / type.getElementTypeBitWidth();
  return {.pad = type.getShape().back() % pad == 0 ? 1 : pad};
}

namespace {

class Mapper {
public:
  Mapper(ExpertsOp op, SymbolTable &symbols, const Sizes &sizes)
      : op(op), b(op.getLoc(), op), inputs(op.getInputs()),
        function(symbols.lookup<func::FuncOp>(op.getCallee()).clone()),
        rows(getType(op).getShape().end()[-2]),
        divisor(std::max<int64_t>(sizes.getDivisor(op), 1)) {
    auto caller = op->getParentOfType<func::FuncOp>();
    function.setName((caller.getName() + "." + op.getCallee()).str());
    symbols.insert(function, caller->getIterator());
  }

  void run() {
    if (op.getIds())
      hoist();
    dropUnusedArguments();
    describe();
    passSchedule();
    op.replaceAllUsesWith(op.getIds() ? mapSlots() : mapSlabs());
    op.erase();
  }

private:
  void hoist() {
    IRMapping outside;
    for (auto [argument, input] : llvm::zip(function.getArguments(), inputs))
      if (hasRows(argument))
        outside.map(argument, input);
    for (Operation &inner : function.front().without_terminator()) {
      if (!llvm::all_of(inner.getOperands(),
                        [&](Value value) { return outside.contains(value); }))
        continue;
      Operation *outer = b.clone(inner, outside);
      if (auto slice = dyn_cast<SliceOp>(outer))
        if (Operation *view = slice.getInput().getDefiningOp();
            view && isFree(view)) {
          OpBuilder before(slice);
          slice.getInputMutable().set(CopyOp::create(before, op.getLoc(),
                                                     slice.getInput().getType(),
                                                     slice.getInput()));
        }
      if (isa<BroadcastOp>(outer) && divisor > 1)
        outer->setAttr(KernelDialect::kDivisorAttrName,
                       b.getI64IntegerAttr(divisor));
      for (auto [from, to] :
           llvm::zip(inner.getResults(), outer->getResults())) {
        if (!hasRows(from))
          continue;
        SmallVector<int64_t> shape(getType(from).getShape());
        shape.front() = rows;
        to.setType(getType(from).clone(shape));
        if (!isFree(&inner))
          replaced.emplace_back(from, to);
      }
    }
    for (auto [from, to] : replaced) {
      (void)function.insertArgument(inputs.size(), from.getType(), {},
                                    from.getLoc());
      from.replaceAllUsesWith(function.getArguments().back());
      inputs.push_back(to);
    }
  }

  void dropUnusedArguments() {
    eraseDeadOps(function);
    llvm::BitVector unused(inputs.size());
    SmallVector<Value> kept;
    for (auto [argument, input] : llvm::zip(function.getArguments(), inputs)) {
      if (argument.use_empty())
        unused.set(argument.getArgNumber());
      else
        kept.push_back(input);
    }
    (void)function.eraseArguments(unused);
    inputs = kept;
  }

  /// The experts among which a row chooses, as far as the program tells.
  int64_t getSpread() {
    if (auto route = op.getIds().getDefiningOp<RouteOp>())
      return getType(route.getLogits()).getShape().back();
    return op.getFirst() + op.getNumExperts();
  }

  /// Gives the function what the dense passes ask of an entry.
  void describe() {
    function->setAttr(KernelDialect::kMappingAttrName,
                      b.getAttr<MappingAttr>(
                          op.getNumExperts(),
                          op.getIds() ? op.getNumSlots() : 0,
                          op.getIds() ? getSpread() : 0,
                          ShapedType::isDynamic(rows) ? 0 : rows, divisor));
    if (isBatchInvariant(op))
      function->setAttr(kBatchInvariantAttrName, b.getUnitAttr());
    function.removeArgAttrsAttr();
    function.removeResAttrsAttr();
    for (auto [argument, input] : llvm::zip(function.getArguments(), inputs)) {
      unsigned i = argument.getArgNumber();
      if (auto outer = dyn_cast<BlockArgument>(input))
        function.setArgAttr(
            i, KernelDialect::kNameAttrName,
            b.getStringAttr(getArgumentInfo(op->getParentOfType<func::FuncOp>(),
                                            outer.getArgNumber())
                                .name));
      // Each expert's vector must follow the last without a gap, and a row
      // must start on a whole byte.
      BufferLayout layout = getMappedLayout(input);
      bool isMatrix = getType(argument).getRank() == 2;
      bool splitsBytes = hasRows(argument) && layout.columnMajor &&
                         getType(input).getElementTypeBitWidth() < 8;
      if (isa<BlockArgument>(input) &&
          (isMatrix ? splitsBytes || layout.swizzled
                    : layout != BufferLayout()))
        input = CopyOp::create(b, input.getType(), input);
      layout = isMatrix ? getMappedLayout(input) : BufferLayout();
      layouts.push_back(b.getAttr<LayoutAttr>(layout));
      if (isMatrix)
        function.setArgAttr(i, KernelDialect::kLayoutAttrName, layouts.back());
    }
  }

  /// A written schedule goes to each product that has none.
  void passSchedule() {
    constexpr StringLiteral kName = KernelDialect::kScheduleAttrName;
    if (Attribute schedule = op->getAttr(kName))
      for (Operation &inner : function.front())
        if (isProduct(&inner) && !inner.hasAttr(kName))
          inner.setAttr(kName, schedule);
  }

  MapOp createMap(Type result, TypeRange tables, BufferLayout layout) {
    return MapOp::create(b, result, tables, function.getName(), inputs,
                         op.getIds(), op.getCounts(), op.getFirst(),
                         b.getArrayAttr(layouts), layout);
  }

  Value mapSlots() {
    auto row = cast<RankedTensorType>(function.getResultTypes().front());
    int64_t slots = op.getNumSlots(), experts = op.getNumExperts();
    MapOp map =
        createMap(row.clone({rows, slots, row.getDimSize(1)}),
                  {row.clone({rows, slots}, b.getI32Type()),
                   row.clone({experts + MapOp::kCounters}, b.getI32Type())},
                  {});
    bool skips = !op.getIds().getDefiningOp<RouteOp>() || op.getFirst() != 0 ||
                 getSpread() > experts;
    return CombineOp::create(b, op.getType(), map.getOutput(), op.getWeights(),
                             skips ? op.getIds() : Value(), op.getFirst(),
                             experts);
  }

  /// The result goes straight to the caller's buffer, if it has one.
  Value mapSlabs() {
    auto caller = op->getParentOfType<func::FuncOp>();
    OperandRange results = caller.front().getTerminator()->getOperands();
    auto found = llvm::find(results, op.getOutput());
    BufferLayout layout =
        found == results.end()
            ? BufferLayout()
            : getResultInfo(caller, found - results.begin()).layout;
    function.setResultAttr(0, KernelDialect::kLayoutAttrName,
                           b.getAttr<LayoutAttr>(layout));
    return createMap(op.getType(), {}, layout).getOutput();
  }

  ExpertsOp op;
  ImplicitLocOpBuilder b;
  SmallVector<Value> inputs;
  func::FuncOp function;
  /// The caller's number of rows, and what it is in terms of m if it is `?`.
  int64_t rows, divisor;
  /// Values of the function, and the caller's that take their place.
  SmallVector<std::pair<Value, Value>> replaced;
  SmallVector<Attribute> layouts;
};

struct MapExpertsPass : kernel::impl::KernelMapExpertsBase<MapExpertsPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (func::FuncOp entry : getEntries(getOperation())) {
      SmallVector<ExpertsOp> all(entry.getOps<ExpertsOp>());
      if (all.empty())
        continue;
      if (getLastStep(entry) != FusionStep::Decompose) {
        entry.emitError("run --kernel-decompose before --kernel-map-experts");
        return signalPassFailure();
      }
      FailureOr<Sizes> sizes = Sizes::infer(entry);
      if (failed(sizes))
        return signalPassFailure();
      for (ExpertsOp op : all)
        Mapper(op, symbols, *sizes).run();
      eraseDeadOps(entry);
    }
    DenseSet<StringRef> mapped;
    getOperation().walk([&](MapOp map) { mapped.insert(map.getCallee()); });
    for (auto function :
         llvm::make_early_inc_range(getOperation().getOps<func::FuncOp>()))
      if (function.isPrivate() && !mapped.contains(function.getName()))
        function.erase();
  }
};

struct CountLaunchesPass
    : kernel::impl::KernelCountLaunchesBase<CountLaunchesPass> {
  void runOnOperation() override {
    for (func::FuncOp entry : getEntries(getOperation())) {
      if (entry.getOps<MapOp>().empty())
        continue;
      SmallVector<Location> starts = llvm::map_to_vector(
          listLaunches(entry), [](Launch launch) { return launch.getLoc(); });
      if (failed(checkLaunches(entry, starts, merge)))
        return signalPassFailure();
    }
    markAllAnalysesPreserved();
  }
  using KernelCountLaunchesBase::KernelCountLaunchesBase;
};

} // namespace
