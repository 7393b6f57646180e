//===- KernelToTile.cpp - From fusions to kernels and their launches ------===//

#include "kiln/Conversion/Passes.h"

#include "Routines.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringSet.h"

namespace kiln {
#define GEN_PASS_DEF_CONVERTKERNELTOTILE
#include "kiln/Conversion/Passes.h.inc"
} // namespace kiln

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;
using kernel::FusionOp;
using kernel::Plan;
using kernel::Port;

namespace {

/// Turns one function into a `launch.entry` that calls a routine for each
/// fusion.
class EntryBuilder {
public:
  EntryBuilder(func::FuncOp function, Routines &routines, const Gpu &gpu)
      : function(function), routines(routines), gpu(gpu), b(function) {}

  LogicalResult build() {
    for (Operation &op : function.front().without_terminator()) {
      auto fusion = dyn_cast<FusionOp>(op);
      if (!fusion || !fusion.getSchedules())
        return op.emitError("run --kernel-fuse and --kernel-schedule first");
      FailureOr<Plan> plan = Plan::analyze(fusion);
      if (failed(plan))
        return failure();
      plans.push_back(std::move(*plan));
    }
    if (failed(declareBuffers()))
      return failure();
    for (unsigned i = 0; i < function.getNumResults(); ++i)
      if (failed(checkOverwrite(i)))
        return failure();
    describeAccesses();
    reuseWorkspace();

    entry = launch::EntryOp::create(b, function.getLoc(), function.getName(),
                                    buffers);
    b.setInsertionPointToStart(entry.getBody());
    countFlops();
    for (size_t i = 0; i < plans.size(); ++i)
      buildCall(i);
    return success();
  }

private:
  //===--------------------------------------------------------------------===//
  // Buffers
  //===--------------------------------------------------------------------===//

  launch::Buffer &declare(Value value, launch::Role role, StringRef name) {
    kernel::BufferLayout layout = kernel::getBufferLayout(value);
    names.insert(name);
    numbers[value] = buffers.size();
    return buffers.emplace_back(
        launch::Buffer{.role = role,
                       .name = b.getStringAttr(name),
                       .type = cast<RankedTensorType>(value.getType()),
                       .colMajor = layout.columnMajor,
                       .pad = layout.pad,
                       .strided = layout.strided,
                       .swizzled = layout.swizzled});
  }

  /// Declares the rows in whole groups.
  void padRows(Value value) {
    launch::Buffer &buffer = buffers[numbers[value]];
    int64_t line =
        llvm::alignTo(buffer.type.getDimSize(1), std::exchange(buffer.pad, 1));
    buffer.type =
        buffer.type.clone({ShapedType::kDynamic, kernel::kPaddedRows, line});
    buffer.divisor *= kernel::kPaddedRows;
  }

  LogicalResult declareBuffers() {
    for (BlockArgument argument : function.getArguments()) {
      unsigned i = argument.getArgNumber();
      launch::Buffer &buffer =
          declare(argument, launch::Role::Argument,
                  kernel::getArgumentInfo(function, i).name);
      if (auto divisor = function.getArgAttrOfType<IntegerAttr>(
              i, kernel::kDivisorAttrName))
        buffer.divisor = divisor.getInt();
    }
    Operation *terminator = function.front().getTerminator();
    for (auto [i, value] : llvm::enumerate(terminator->getOperands())) {
      kernel::BufferInfo info = kernel::getResultInfo(function, i);
      if (numbers.contains(value) ||
          kernel::getBufferLayout(value) != info.layout)
        return terminator->emitError(
            "each result must be written by a fusion, "
            "in its own buffer and its declared layout");
      StringAttr overwritten =
          info.overwrites ? buffers[*info.overwrites].name : StringAttr();
      declare(value, launch::Role::Result, info.name).overwrites = overwritten;
    }

    unsigned temporaries = 0;
    for (const Plan &plan : plans) {
      for (const Port &port : plan.getStores()) {
        if (port.placement.columns.first)
          continue;
        while (!numbers.contains(port.buffer))
          if (std::string name = "t" + std::to_string(temporaries++);
              !names.contains(name))
            declare(port.buffer, launch::Role::Workspace, name);
        for (auto [extent, side] :
             llvm::zip(plan.getProblem().extents, port.placement.block))
          if (extent.isDynamic() && side != kAll)
            buffers[numbers[port.buffer]].divisor = extent.divisor * side;
        if (kernel::hasPaddedRows(port.buffer))
          padRows(port.buffer);
      }
    }
    return success();
  }

  /// A launch without products has a kernel for any address. One with products
  /// needs its widest accesses aligned, and the lines of its matrices.
  void describeAccesses() {
    for (launch::Buffer &buffer : buffers)
      buffer.align = buffer.getElementBytes();
    auto require = [&](Value value, int64_t elements) -> launch::Buffer & {
      launch::Buffer &buffer = buffers[numbers[value]];
      buffer.align = std::clamp(elements * buffer.getElementBits() / 8,
                                buffer.align, kMaxAccessBytes);
      return buffer;
    };
    for (const Plan &plan : plans) {
      if (!plan.getProblem().products)
        continue;
      for (const Port &port :
           llvm::concat<const Port>(plan.getLoads(), plan.getStores()))
        require(port.buffer, port.widths.aligned);
      for (Operation *product : plan.getDomain().getProducts())
        for (kernel::MatrixSource matrix :
             kernel::ProductOperands(product).values)
          require(plan.getBuffer(matrix.value), 2 * kMaxAccessBytes)
              .leadingAlign = kMaxAccessBytes;
    }
  }

  /// A buffer takes the place of an equal one that no launch reads any more, so
  /// that the workspace does not grow with the layers. No kernel writes before
  /// its predecessor has ended.
  void reuseWorkspace() {
    DenseMap<Value, Operation *> lastUser;
    for (const Plan &plan : plans)
      for (Value buffer : getRoutineBuffers(plan.getFusion()))
        lastUser[buffer] = plan.getFusion();

    SmallVector<const launch::Buffer *> free;
    for (const Plan &plan : plans) {
      for (Value result : plan.getFusion().getResults()) {
        launch::Buffer &buffer = buffers[numbers[result]];
        auto *place = llvm::find_if(free, [&](const launch::Buffer *other) {
          return buffer.canTakePlaceOf(*other);
        });
        if (place == free.end())
          continue;
        const launch::Buffer &last = **place;
        buffer.overwrites = last.overwrites ? last.overwrites : last.name;
        free.erase(place);
      }
      for (Value buffer : getRoutineBuffers(plan.getFusion()))
        if (kernel::isWorkspace(buffer) &&
            lastUser.lookup(buffer) == plan.getFusion() &&
            lastUser.erase(buffer))
          free.push_back(&buffers[numbers[buffer]]);
    }
  }

  LogicalResult checkOverwrite(unsigned number) {
    kernel::BufferInfo info = kernel::getResultInfo(function, number);
    if (!info.overwrites)
      return success();
    Value argument = function.getArgument(*info.overwrites);
    auto result =
        cast<OpResult>(function.front().getTerminator()->getOperand(number));
    auto refuse = [&](Location loc, StringRef why) {
      return emitError(loc)
             << "'" << info.name << "' cannot overwrite '"
             << buffers[*info.overwrites].name.getValue() << "', because "
             << why << "; remove kernel.overwrites and give it a "
             << "buffer of its own";
    };
    for (Operation *reader : argument.getUsers())
      if (result.getOwner()->isBeforeInBlock(reader))
        return refuse(reader->getLoc(), "a later launch still reads it here");

    const Plan &plan = *llvm::find_if(plans, [&](const Plan &p) {
      return p.getFusion() == result.getOwner();
    });
    if (std::optional<Plan::Hazard> hazard = plan.findHazard(argument, result))
      return refuse(hazard->loc, hazard->why);
    return success();
  }

  void countFlops() {
    double fixed = 0, perRow = 0;
    for (const Plan &plan : plans) {
      fixed += kiln::countFlops(plan.getProblem(), 0);
      perRow += kiln::countFlops(plan.getProblem(), 1) -
                kiln::countFlops(plan.getProblem(), 0);
    }
    if (fixed + perRow > 0 && fixed + perRow < 0x1p62) {
      entry.setFlops(static_cast<int64_t>(fixed));
      entry.setFlopsPerRow(static_cast<int64_t>(perRow));
    }
  }

  //===--------------------------------------------------------------------===//
  // Launches
  //===--------------------------------------------------------------------===//

  /// Every kernel waits for its predecessor before it admits its successor. So
  /// when launch i starts, all that came before launch i − 1 is complete, if
  /// that launch was made: it is, whenever this one has rows to compute.
  bool areWeightsReady(size_t i) const {
    const Plan &plan = plans[i];
    if (i == 0 || !plan.getProblem().products || !gpu.hasDependentLaunch ||
        (plans[i - 1].getProblem().isDynamic() &&
         !plan.getProblem().isDynamic()))
      return false;
    return llvm::none_of(
        plan.getDomain().getProducts(), [&](Operation *product) {
          Value weights =
              plan.getBuffer(kernel::ProductOperands(product).values[1].value);
          return weights.getDefiningOp() == plans[i - 1].getFusion();
        });
  }

  void buildCall(size_t i) {
    FusionOp fusion = plans[i].getFusion();
    launch::RoutineOp routine = routines.get(
        plans[i], areWeightsReady(i), function.getName() + "_" + Twine(i));
    auto passed =
        llvm::map_to_vector(getRoutineBuffers(fusion), [&](Value buffer) {
          return static_cast<int32_t>(numbers.at(buffer));
        });
    launch::CallOp::create(b, fusion.getLoc(), routine.getName(), passed);
  }

  func::FuncOp function;
  Routines &routines;
  const Gpu &gpu;
  OpBuilder b;
  launch::EntryOp entry;
  std::vector<Plan> plans;
  SmallVector<launch::Buffer> buffers;
  /// Of each argument and each fusion's result, among the buffers.
  DenseMap<Value, unsigned> numbers;
  llvm::StringSet<> names;
};

struct ConvertKernelToTilePass
    : kiln::impl::ConvertKernelToTileBase<ConvertKernelToTilePass> {
  using ConvertKernelToTileBase::ConvertKernelToTileBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<func::FuncOp> functions(module.getOps<func::FuncOp>());
    if (functions.empty())
      return;
    llvm::Expected<const Gpu &> gpu = findGpu(target);
    if (!gpu) {
      emitError(module.getLoc(), llvm::toString(gpu.takeError()));
      return signalPassFailure();
    }

    OpBuilder builder(&getContext());
    auto device = gpu::GPUModuleOp::create(builder, module.getLoc(), "kernels");
    SymbolTable(module).insert(device, module.getBody()->begin());
    Routines routines(device, *gpu);
    for (func::FuncOp function : functions)
      if (failed(EntryBuilder(function, routines, *gpu).build()))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      function.erase();
  }
};

} // namespace
