//===- KernelToTile.cpp - From fusions to kernels and their launches ------===//

#include "kiln/Conversion/Passes.h"

#include "ExpertFacts.h"
#include "Experts.h"
#include "Routines.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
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
  EntryBuilder(func::FuncOp function, Routines &routines, const Gpu &gpu,
               bool hasPrologues)
      : function(function), routines(routines), gpu(gpu),
        hasPrologues(hasPrologues), b(function) {}

  LogicalResult build() {
    for (Operation &op : function.front().without_terminator())
      if (!isa<FusionOp, kernel::MapOp>(op))
        return op.emitError("run --kernel-fuse and --kernel-schedule first");
    for (kernel::Launch launch : kernel::listLaunches(function))
      if (failed(addStep(launch)))
        return failure();
    if (failed(declareBuffers()))
      return failure();
    for (unsigned i = 0; i < function.getNumResults(); ++i)
      if (failed(checkOverwrite(i)))
        return failure();
    for (size_t i = 1; i < steps.size(); ++i)
      if (canRunWithin(steps[i], steps[i - 1]))
        steps[i - 1].successor = steps[i].plan;
    if (hasPrologues)
      addPrologues();
    describeAccesses();
    reuseWorkspace();

    entry = launch::EntryOp::create(b, function.getLoc(), function.getName(),
                                    buffers);
    b.setInsertionPointToStart(entry.getBody());
    countFlops();
    if (ArrayAttr experts = describeExperts(function, plans); !experts.empty())
      entry->setAttr(launch::kExpertsAttrName, experts);
    if (kernel::isBatchInvariant(function))
      entry->setAttr(launch::kBatchInvariantAttrName, b.getUnitAttr());
    for (size_t i = 0; i < steps.size(); ++i)
      buildCall(i);
    return success();
  }

private:
  LogicalResult addStep(kernel::Launch launch) {
    if (!launch.fusion) {
      steps.push_back(
          {launch, llvm::cantFail(Plan::foresee({launch.sorts}, 1))});
      return success();
    }
    if (!launch.fusion.getSchedules())
      return launch.fusion.emitError(
          "run --kernel-fuse and --kernel-schedule first");
    FailureOr<Plan> plan = Plan::analyze(launch.fusion);
    if (failed(plan))
      return failure();
    steps.push_back({launch, *plan});
    plans.push_back(std::move(*plan));
    return success();
  }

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
                       .swizzled = layout.swizzled,
                       .arranged = layout.arranged});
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

  void declareTemporary(Value value) {
    while (!numbers.contains(value))
      if (std::string name = "t" + std::to_string(temporaries++);
          !names.contains(name))
        declare(value, launch::Role::Workspace, name);
  }

  /// Declares a map's results, and then what its function writes for all
  /// experts or slots. The function's arguments and result are the map's.
  void declareMapped(kernel::Launch launch) {
    kernel::MapOp map = launch.map ? launch.map : launch.sorts;
    Mapping mapping = *kernel::getMapping(map.getFunction());
    auto add = [&](Value value) -> launch::Buffer & {
      declareTemporary(value);
      launch::Buffer &buffer = buffers[numbers[value]];
      if (mapping.rows.isDynamic() && !buffer.type.hasStaticShape())
        buffer.divisor = mapping.rows.divisor;
      return buffer;
    };
    llvm::for_each(map.getTables(), add);
    if (!launch.map)
      return;
    for (Value value : getRoutineBuffers(kernel::Launch{launch.fusion})) {
      if (Value outer = launch.resolve(value); outer != value) {
        if (outer == map.getOutput())
          add(outer);
        numbers[value] = numbers.lookup(outer);
      } else if (!numbers.contains(value)) {
        RankedTensorType &type = add(value).type;
        SmallVector<int64_t> shape(type.getShape());
        if (!mapping.rows.isDynamic())
          llvm::replace(shape, ShapedType::kDynamic, mapping.rows.size);
        if (isStacked(value))
          shape.insert(shape.begin(), mapping.experts);
        else
          shape.insert(shape.begin() + 1, mapping.slots);
        type = type.clone(shape);
      }
    }
  }

  /// The numbers of the buffers that a launch reads or writes.
  SmallVector<int32_t> getNumbers(const Step &step) const {
    return llvm::map_to_vector(getRoutineBuffers(step), [&](Value buffer) {
      return static_cast<int32_t>(numbers.at(buffer));
    });
  }

  /// Those that it writes.
  SmallVector<int32_t> getWritten(const Step &step) const {
    kernel::Launch launch = step.launch;
    Values written;
    if (launch.fusion)
      llvm::append_range(written, launch.fusion.getResults());
    if (kernel::MapOp map = launch.map ? launch.map : launch.sorts)
      llvm::append_range(written, map.getTables());
    if (step.successor)
      llvm::append_range(written, step.successor->getFusion().getResults());
    return llvm::map_to_vector(written, [&](Value buffer) {
      return static_cast<int32_t>(numbers.at(buffer));
    });
  }

  void measure(const Port &store, const Problem &problem) {
    launch::Buffer &buffer = buffers[numbers[store.buffer]];
    buffer.updates = isa<kernel::CacheWriteOp>(store.value.getDefiningOp());
    for (auto [extent, side] :
         llvm::zip(problem.extents, store.placement.block))
      if (extent.isDynamic() && side != kAll && !buffer.type.hasStaticShape())
        buffer.divisor = extent.divisor * side;
    if (kernel::hasPaddedRows(store.buffer))
      padRows(store.buffer);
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

    for (const Step &step : steps) {
      kernel::Launch launch = step.launch;
      if (launch.map || launch.sorts)
        declareMapped(launch);
      if (launch.map || !launch.fusion)
        continue;
      for (Value result : FusionOp(launch.fusion).getResults())
        declareTemporary(result);
      for (const Plan &section : step.plan.getSections())
        for (const Port &port : section.getStores())
          if (port.piece == 0)
            measure(port, section.getProblem());
    }
    return success();
  }

  /// A launch without products has a kernel for any address. One with products
  /// needs its widest accesses aligned, and the lines of its matrices.
  void describeAccesses() {
    for (launch::Buffer &buffer : buffers)
      buffer.align = buffer.arranged == Arranged::No ? buffer.getElementBytes()
                                                     : kMaxAccessBytes;
    auto require = [&](Value value, int64_t elements) -> launch::Buffer & {
      launch::Buffer &buffer = buffers[numbers[value]];
      buffer.align = std::clamp(elements * buffer.getElementBits() / 8,
                                buffer.align, kMaxAccessBytes);
      return buffer;
    };
    for (const Plan &plan : plans) {
      if (!plan.getProblem().products)
        continue;
      for (const Port &port : llvm::concat<const Port>(
               plan.getLoads(), plan.getLookups(), plan.getStores()))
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
    DenseMap<int32_t, const Step *> lastUser;
    for (const Step &step : steps)
      for (int32_t number : getNumbers(step))
        lastUser[number] = &step;

    SmallVector<const launch::Buffer *> free;
    DenseSet<int32_t> placed;
    for (const Step &step : steps) {
      for (int32_t number : getWritten(step)) {
        launch::Buffer &buffer = buffers[number];
        auto *place = llvm::find_if(free, [&](const launch::Buffer *other) {
          return buffer.canTakePlaceOf(*other);
        });
        if (!placed.insert(number).second || place == free.end())
          continue;
        const launch::Buffer &last = **place;
        buffer.overwrites = last.overwrites ? last.overwrites : last.name;
        free.erase(place);
      }
      for (int32_t number : getNumbers(step))
        if (buffers[number].role == launch::Role::Workspace &&
            lastUser.lookup(number) == &step && lastUser.erase(number))
          free.push_back(&buffers[number]);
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
    auto writer = llvm::find_if(steps, [&](const Step &step) {
      return llvm::is_contained(getWritten(step), numbers.at(result));
    });
    for (const Step &step : llvm::make_range(writer + 1, steps.end()))
      if (llvm::is_contained(getNumbers(step), *info.overwrites))
        return refuse(step.plan.getLoc(), "a later launch still reads it here");

    // In a mapped function, other values stand for the two.
    Values own = getRoutineBuffers(kernel::Launch{writer->launch.fusion});
    Value written = *llvm::find_if(
        own, [&](Value v) { return writer->launch.resolve(v) == result; });
    for (Value read : own)
      if (writer->launch.resolve(read) == argument)
        if (std::optional<Plan::Hazard> hazard =
                writer->plan.findHazard(read, written))
          return refuse(hazard->loc, hazard->why);
    return success();
  }

  void countFlops() {
    double fixed = 0, perRow = 0;
    for (const Plan &plan : plans) {
      const Problem &problem = plan.getProblem();
      double none = kiln::countFlops(problem, 0);
      double each = kiln::countFlops(problem, 1) - none;
      if (std::optional<Mapping> mapping = problem.mapping) {
        none *= mapping->experts;
        each *= mapping->slots ? mapping->slots : mapping->experts;
        if (!mapping->rows.isDynamic())
          none += std::exchange(each, 0) * mapping->rows.size;
      }
      fixed += none;
      perRow += each;
    }
    if (fixed + perRow > 0 && fixed + perRow < 0x1p62) {
      entry.setFlops(static_cast<int64_t>(fixed));
      entry.setFlopsPerRow(static_cast<int64_t>(perRow));
    }
  }

  //===--------------------------------------------------------------------===//
  // Launches
  //===--------------------------------------------------------------------===//

  /// Whether `next` combines the slots that `step` writes, point by point, and
  /// overwrites nothing that `step` reads.
  bool canRunWithin(const Step &next, const Step &step) const {
    kernel::MapOp map = step.launch.map;
    if (!map || next.launch.map || next.launch.sorts ||
        !canCombineWithin(next.plan, step.plan) ||
        step.launch.resolve(step.plan.getStores().front().buffer) !=
            map.getOutput() ||
        !llvm::all_of(next.plan.getLoads(),
                      [&](const Port &port) {
                        return (port.placement.layers != 0) ==
                               (port.buffer == map.getOutput());
                      }) ||
        !map.getOutput().hasOneUse() ||
        *map.getOutput().user_begin() != next.launch.fusion)
      return false;
    return llvm::none_of(getWritten(next), [&](int32_t written) {
      return llvm::any_of(getNumbers(step), [&](int32_t read) {
        return buffers[written].overwrites == buffers[read].name;
      });
    });
  }

  void addPrologues() {
    auto all = kernel::findPrologues(
        function,
        llvm::map_to_vector(steps,
                            [](const Step &step) { return step.launch; }),
        llvm::map_to_vector<0>(steps,
                               [](const Step &step) { return step.plan; }),
        gpu);
    for (auto [step, prologue] : llvm::zip(steps, all))
      step.prologue = std::move(prologue);
  }

  /// Every kernel waits for its predecessor before it admits its successor. So
  /// when a launch starts, all that came before the previous one is complete,
  /// if that one was made: it is, whenever this one has rows to compute.
  /// `earlier` counts the steps up to that one.
  Ready findWhatIsReady(const Step &step, size_t earlier) const {
    if (earlier == 0 || !step.plan.getProblem().products ||
        !gpu.hasDependentLaunch)
      return {};
    const Step &previous = steps[earlier - 1];
    auto hasRows = [](const Step &one) {
      const Problem &problem = one.plan.getProblem();
      return problem.isDynamic() &&
             (!problem.mapping || problem.mapping->rows.isDynamic());
    };
    // A call with few slots does not make a launch that only sorts.
    if (!previous.launch.fusion || (hasRows(previous) && !hasRows(step)))
      return {};
    auto isFresh = [&](Value buffer) {
      return llvm::is_contained(getWritten(previous), numbers.at(buffer));
    };
    auto isFromPrologue = [&](Value buffer) {
      return previous.prologue && previous.prologue->launches > 0 &&
             llvm::is_contained(
                 previous.getGuests(),
                 step.launch.resolve(buffer).getDefiningOp<FusionOp>());
    };
    Ready ready;
    ready.weights = llvm::none_of(
        step.plan.getDomain().getProducts(), [&](Operation *product) {
          Value weights = step.plan.getBuffer(
              kernel::ProductOperands(product).values[1].value);
          return isFresh(weights) || isFromPrologue(weights);
        });
    kernel::MapOp map = step.launch.map;
    if (!map || isFresh(map.getChoices()))
      return ready;
    ready.choices =
        previous.launch.sorts ? Readiness::UnlessSorted : Readiness::Early;
    if (isFromPrologue(map.getChoices()))
      ready.choicesAreLateUpTo = previous.prologue->mostRows;
    return ready;
  }

  void buildCall(size_t i) {
    Step &step = steps[i];
    step.ready = findWhatIsReady(step, i);
    if (step.prologue)
      step.readyWithPrologue =
          findWhatIsReady(step, i - step.prologue->launches);
    launch::RoutineOp routine =
        routines.get(steps[i], function.getName() + "_" + Twine(i));
    launch::CallOp::create(b, steps[i].plan.getLoc(), routine.getName(),
                           getNumbers(steps[i]));
  }

  func::FuncOp function;
  Routines &routines;
  const Gpu &gpu;
  bool hasPrologues;
  OpBuilder b;
  launch::EntryOp entry;
  std::vector<Step> steps;
  /// Those of the steps that have a fusion.
  std::vector<Plan> plans;
  unsigned temporaries = 0;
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
      if (!kernel::getMappingAttr(function) &&
          failed(EntryBuilder(function, routines, *gpu, prologues).build()))
        return signalPassFailure();
    for (func::FuncOp function : functions)
      function.erase();
  }
};

} // namespace
