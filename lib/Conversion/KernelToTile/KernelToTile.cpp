//===- KernelToTile.cpp - From fusions to kernels and their launches ------===//

#include "kiln/Conversion/Passes.h"

#include "KernelBuilder.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/StringSet.h"

#include <list>
#include <numeric>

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

/// Turns one function into a `launch.entry` and its kernels.
class EntryBuilder {
public:
  EntryBuilder(func::FuncOp function, SymbolTable &kernels, const Gpu &gpu)
      : function(function), kernels(kernels),
        gpu(gpu), host{lowering::Builder(function.getLoc(), function),
                       {},
                       DenseMap<Value, unsigned>()} {}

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

    host.entry = launch::EntryOp::create(host.b, function.getName(), buffers);
    host.b.setInsertionPointToStart(host.entry.getBody());
    countFlops();
    for (size_t i = 0; i < plans.size(); ++i)
      buildLaunch(i);
    host.entry.getBody()->walk<WalkOrder::PostOrder, ReverseIterator>(
        [](Operation *op) {
          if (isOpTriviallyDead(op))
            op->erase();
        });
    return success();
  }

private:
  //===--------------------------------------------------------------------===//
  // Buffers
  //===--------------------------------------------------------------------===//

  launch::Buffer &declare(Value value, launch::Role role, StringRef name) {
    kernel::BufferLayout layout = kernel::getBufferLayout(value);
    names.insert(name);
    host.buffers[value] = buffers.size();
    return buffers.emplace_back(
        launch::Buffer{.role = role,
                       .name = host.b.getStringAttr(name),
                       .type = cast<RankedTensorType>(value.getType()),
                       .colMajor = layout.columnMajor,
                       .pad = layout.pad,
                       .strided = layout.strided});
  }

  /// Declares the rows in whole groups.
  void padRows(Value value) {
    launch::Buffer &buffer = buffers[host.buffers[value]];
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
      if (host.buffers.contains(value) ||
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
        while (!host.buffers.contains(port.buffer))
          if (std::string name = "t" + std::to_string(temporaries++);
              !names.contains(name))
            declare(port.buffer, launch::Role::Workspace, name);
        for (auto [extent, side] :
             llvm::zip(plan.getProblem().extents, port.placement.block))
          if (extent.isDynamic() && side != kAll)
            buffers[host.buffers[port.buffer]].divisor = extent.divisor * side;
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
      launch::Buffer &buffer = buffers[host.buffers[value]];
      buffer.align = std::clamp(elements * buffer.getElementBytes(),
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
          require(plan.getBuffer(matrix.value), kMaxAccessBytes).leadingAlign =
              kMaxAccessBytes;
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
      host.entry.setFlops(static_cast<int64_t>(fixed));
      host.entry.setFlopsPerRow(static_cast<int64_t>(perRow));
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
    if (i == 0 || !gpu.hasDependentLaunch ||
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

  KernelBuilder &buildKernel(size_t i, const Variant &variant,
                             Alignment alignment, const Twine &suffix) {
    KernelBuilder &builder = built.emplace_back(plans[i], gpu, alignment);
    builder.eviction =
        std::visit([](const auto &schedule) { return schedule.eviction; },
                   variant.schedule);
    if (const auto *tiling = std::get_if<Tiling>(&variant.schedule))
      lowering::buildKernel(builder, *tiling);
    else
      lowering::buildKernel(builder, std::get<Pipeline>(variant.schedule),
                            {areWeightsReady(i), variant.maxM});
    builder.removeDeadCode();
    if (alignment == Alignment::Elements)
      builder.kernel->setAttr(launch::LaunchDialect::kLastResortAttrName,
                              host.b.getUnitAttr());
    else if (std::string choice =
                 kernel::nameChoice(plans[i].getFusion(), variant.schedule,
                                    alignment == Alignment::Full);
             !choice.empty())
      builder.kernel->setAttr("launch.choice", host.b.getStringAttr(choice));
    builder.kernel.setName(
        (function.getName() + "_" + Twine(i) + "_" + suffix).str());
    kernels.insert(builder.kernel);
    return builder;
  }

  void buildLaunch(size_t i) {
    FusionOp fusion = plans[i].getFusion();
    host.b.setLoc(fusion.getLoc());
    auto variants =
        llvm::map_to_vector(fusion.getSchedulesAttr(), kernel::getVariant);

    auto groups = groupBySchedule(variants);
    SmallVector<size_t> kernelOf(variants.size());
    SmallVector<KernelBuilder *> builders;
    for (ArrayRef<size_t> group : groups) {
      for (size_t v : group)
        kernelOf[v] = builders.size();
      builders.push_back(&buildKernel(i, variants[group.back()],
                                      Alignment::Full, Twine(group.front())));
    }
    // Ranges are many, so they only choose a kernel's number.
    Index chosen = host.getM().like(kernelOf.back());
    for (size_t v = variants.size() - 1; v-- > 0;)
      chosen = (host.getM() <= variants[v].maxM)
                   .select(chosen.like(kernelOf[v]), chosen);

    // Partial sums round as their tiles fall, so each schedule keeps its bits
    // through fallbacks of its own. Otherwise one schedule serves all.
    const Problem &problem = plans[i].getProblem();
    bool hasPartialSums =
        problem.parts && problem.partialBlock[0] != problem.partialBlock[1];
    Schedule shared = fusion.getFallback()
                          ? kernel::getVariant(*fusion.getFallback()).schedule
                          : variants.back().schedule;
    std::map<std::pair<size_t, Alignment>, KernelBuilder *> fallbacks;
    auto getFallback = [&](size_t v, Alignment alignment) -> KernelBuilder & {
      KernelBuilder *&known = fallbacks[{hasPartialSums ? v : 0, alignment}];
      if (!known)
        known = &buildKernel(
            i, {hasPartialSums ? variants[v].schedule : shared}, alignment,
            (hasPartialSums ? std::to_string(v) + "_" : "") +
                (alignment == Alignment::Elements ? "shifted" : "any"));
      return *known;
    };
    std::function<void(KernelBuilder &, size_t)> launchOrFallBack =
        [&](KernelBuilder &builder, size_t v) {
          builder.accepts(host).branch(
              [&] { builder.launch(host, i > 0); },
              [&] {
                launchOrFallBack(getFallback(v, builder.getFallbackAlignment()),
                                 v);
              });
        };
    std::function<void(int64_t, int64_t)> bisect = [&](int64_t first,
                                                       int64_t end) {
      int64_t middle = std::midpoint(first, end);
      if (middle > first)
        (chosen < middle)
            .branch([&] { bisect(first, middle); },
                    [&] { bisect(middle, end); });
      else
        launchOrFallBack(*builders[first], groups[first].front());
    };
    bisect(0, std::ssize(builders));
  }

  func::FuncOp function;
  SymbolTable &kernels;
  const Gpu &gpu;
  Host host;
  std::vector<Plan> plans;
  SmallVector<launch::Buffer> buffers;
  llvm::StringSet<> names;
  std::list<KernelBuilder> built;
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
    SymbolTable kernels(device);
    for (func::FuncOp function : functions) {
      if (failed(EntryBuilder(function, kernels, *gpu).build()))
        return signalPassFailure();
      function.erase();
    }
  }
};

} // namespace
