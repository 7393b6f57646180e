//===- Plan.cpp - A fusion's domain, and how it meets memory --------------===//

#include "kiln/Dialect/Kernel/Analysis/Plan.h"

#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

BufferLayout kernel::getBufferLayout(Value buffer) {
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    return getArgumentInfo(
               cast<func::FuncOp>(argument.getOwner()->getParentOp()),
               argument.getArgNumber())
        .layout;
  auto result = cast<OpResult>(buffer);
  ArrayAttr layouts = cast<FusionOp>(result.getOwner()).getLayouts();
  return cast<LayoutAttr>(layouts[result.getResultNumber()]).getValue();
}

std::optional<int64_t> kernel::getLeadingDimension(RankedTensorType type,
                                                   BufferLayout layout) {
  if (type.getRank() == 0)
    return 1;
  int64_t line =
      layout.columnMajor ? type.getDimSize(0) : type.getShape().back();
  if (layout.strided || ShapedType::isDynamic(line))
    return std::nullopt;
  return llvm::alignTo(line, layout.pad);
}

bool kernel::isWorkspace(Value buffer) {
  return buffer.getDefiningOp() &&
         llvm::all_of(buffer.getUsers(), llvm::IsaPred<FusionOp>);
}

bool kernel::hasPaddedRows(Value buffer) {
  auto type = cast<RankedTensorType>(buffer.getType());
  if (!isWorkspace(buffer) || type.getRank() != 2 || !type.isDynamicDim(0) ||
      getBufferLayout(buffer).columnMajor || getBufferLayout(buffer).strided)
    return false;
  return llvm::any_of(buffer.getUses(), [](OpOperand &use) {
    Value inside = cast<FusionOp>(use.getOwner())
                       .getBody()
                       ->getArgument(use.getOperandNumber());
    return llvm::any_of(inside.getUses(), [](OpOperand &operand) {
      return isProduct(operand.getOwner()) && operand.getOperandNumber() == 0;
    });
  });
}

Type Port::getElementType() const { return getElementTypeOrSelf(buffer); }

Access Port::getAccess(bool isStore) const {
  return {isStore,         getElementType().getIntOrFloatBitWidth() / 8,
          placement.block, contiguous,
          widths,          isReadAgain};
}

Value Plan::getBuffer(Value argument) const {
  return fusion->getOperand(cast<BlockArgument>(argument).getArgNumber());
}

bool Plan::hasEveryPoint(const Port &port) const {
  return llvm::all_of(std::array{0, 1}, [&](int dim) {
    return port.placement.block[dim] == 1 || problem.extents[dim] == Extent();
  });
}

Operation *Plan::getProducer(const Port &store) const {
  return getFusion()
      .getBody()
      ->getTerminator()
      ->getOperand(cast<OpResult>(store.buffer).getResultNumber())
      .getDefiningOp();
}

bool Plan::isKMajor(MatrixSource operand, int side) const {
  bool columnMajor = getBufferLayout(getBuffer(operand.value)).columnMajor;
  return (columnMajor != operand.transposed) == (side == 1);
}

Port Plan::getPort(Value buffer, Placement placement) const {
  auto type = cast<RankedTensorType>(buffer.getType());
  BufferLayout layout = getBufferLayout(buffer);
  std::optional<int64_t> leading = getLeadingDimension(type, layout);

  Port port = {buffer, placement};
  port.isReadAgain =
      !placement.isFull() ||
      llvm::any_of(buffer.getUsers(), [&](Operation *user) {
        return isa<FusionOp>(user) && fusion->isBeforeInBlock(user);
      });
  if (!placement.isVector()) {
    port.contiguous = layout.columnMajor == placement.transposed;
    port.stride = leading;
  } else {
    port.contiguous = placement.block[0] == kAll;
    // A single row or column that lies across the buffer's lines.
    if (type.getRank() == 2 && type.getDimSize(!layout.columnMajor) == 1 &&
        type.getDimSize(layout.columnMajor) != 1 && leading != 1) {
      port.contiguous = 1 - port.contiguous;
      port.stride = leading;
    }
  }

  int64_t side = placement.block[port.contiguous];
  if (side != 1)
    return port;
  // Every line, segment and period must start and end on a whole vector.
  const Extent &extent = domain.getExtents()[port.contiguous];
  int64_t width = kMaxAccessBytes * 8 / type.getElementTypeBitWidth();
  for (int64_t length :
       {port.stride.value_or(0), placement.period,
        std::max<int64_t>(problem.getSegment(port.contiguous), 0),
        extent.isDynamic() ? 0 : extent.size})
    width = std::gcd(width, length);
  if (placement.isScale) {
    port.widths.lucky = port.stride && !extent.isDynamic() ? width : 1;
    return port;
  }
  port.widths = {width, width};
  if (extent.isDynamic())
    port.widths.always = std::gcd(width, extent.size);
  if (!port.stride)
    port.widths.always = layout.strided ? 1 : port.widths.always;
  return port;
}

LogicalResult Plan::findPorts() {
  problem = domain.getProblem();
  loads.clear();
  stores.clear();
  for (Operation *op : domain.getOps()) {
    for (auto [value, placement] : domain.getSources(op)) {
      if (!isa<BlockArgument>(value))
        continue;
      Value buffer = getBuffer(value);
      auto *known = llvm::find_if(loads, [&](const Port &port) {
        return port.buffer == buffer && port.placement.matches(placement);
      });
      if (known == loads.end())
        loads.push_back(getPort(buffer, placement));
    }
  }
  for (auto [value, buffer] :
       llvm::zip(fusion.getBody()->getTerminator()->getOperands(),
                 fusion.getResults())) {
    Operation *producer = value.getDefiningOp();
    if (!producer || isFree(producer))
      return fusion.emitOpError("yields a value that it does not compute");
    stores.push_back(
        getPort(buffer, domain.getPlacement(cast<OpResult>(value))));
  }

  for (const Port &port : llvm::concat<const Port>(loads, stores)) {
    auto type = cast<RankedTensorType>(port.buffer.getType());
    if (port.placement.isVector() && type.getRank() == 2 &&
        !llvm::is_contained(type.getShape(), 1) &&
        getBufferLayout(port.buffer) != BufferLayout())
      return emitError(port.buffer.getLoc())
             << "the statistics of a batch, " << type
             << ", must be packed row by row; remove their kernel.layout";
    problem.accesses.push_back(
        port.getAccess(port.buffer.getDefiningOp() == fusion));
  }
  for (auto [i, product] : llvm::enumerate(domain.getProducts())) {
    ProductOperands operands(product);
    problem.products->lhs.isKMajor = isKMajor(operands.values[0], 0);
    if (!operands.values[0].transposed &&
        hasPaddedRows(getBuffer(operands.values[0].value)))
      problem.products->rowMultiple = kPaddedRows;
    problem.products->rhs[i].isKMajor = isKMajor(operands.values[1], 1);
  }
  return success();
}

FailureOr<Plan> Plan::analyze(FusionOp fusion) {
  SmallVector<Operation *> ops;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    if (isFree(&op))
      continue;
    for (auto [operand, local] :
         llvm::zip(op.getOperands(), getFootprint(&op).operands))
      if (!local && !isa<BlockArgument>(skipTransposes(operand).value))
        return op.emitOpError("needs this operand from memory, as an operand "
                              "of the fusion");
    ops.push_back(&op);
  }
  if (ops.empty())
    return fusion.emitOpError("computes nothing");
  for (Value input : fusion.getInputs())
    if (!isa<BlockArgument>(input) && !input.getDefiningOp<FusionOp>())
      return fusion.emitOpError("can only read arguments and other fusions");

  // Divisors were checked when the ops were fused.
  llvm::Expected<Domain> domain = Domain::analyze(ops, [](Value) { return 0; });
  if (!domain)
    return fusion.emitOpError("cannot be one kernel: ")
           << llvm::toString(domain.takeError());
  domain->setDivisor(fusion.getDivisor());

  Plan plan(fusion, std::move(*domain));
  if (failed(plan.findPorts()))
    return failure();
  if (std::optional<std::string> why = findObstacle(plan.problem))
    return fusion.emitOpError("cannot be one kernel: ") << *why;
  if (plan.problem.products) {
    auto next = dyn_cast<FusionOp>(fusion->getNextNode());
    plan.problem.precedesProducts =
        next && llvm::any_of(*next.getBody(),
                             [](Operation &op) { return isProduct(&op); });
    return plan;
  }

  auto ports = llvm::concat<const Port>(plan.loads, plan.stores);
  auto main = llvm::find_if(
      ports, [&](const Port &port) { return plan.hasEveryPoint(port); });
  if (main != ports.end() && (*main).contiguous == 0) {
    plan.domain.transpose();
    (void)plan.findPorts();
  }
  return plan;
}

using Counts = std::pair<int64_t, int64_t>;
static Pair convert(Counts counts) { return {counts.first, counts.second}; }
static Counts convert(Pair pair) { return {pair[0], pair[1]}; }

static Eviction getEviction(auto schedule) {
  return {schedule.getStreamLoads(), schedule.getStreamStores()};
}

Variant kernel::getVariant(Attribute schedule) {
  if (auto a = dyn_cast<TilingAttr>(schedule))
    return {Tiling{convert(a.getVector()), convert(a.getLanes()),
                   convert(a.getWarps()), convert(a.getRepeat()),
                   convert(a.getCluster()), a.getBand(), a.getRowsFirst(),
                   a.getLateWeights(), a.getResident(), getEviction(a)},
            a.getMaxM()};
  auto a = cast<PipelineAttr>(schedule);
  return {Pipeline{convert(a.getTile()), a.getWarpgroups(), a.getSwapped(),
                   a.getStages(), a.getDepth(), convert(a.getMulticast()),
                   a.getSplit(), a.getSplitTail(), a.getBand(), a.getPrefetch(),
                   a.getStaged(), a.getSlices(), getEviction(a)},
          a.getMaxM()};
}

Attribute kernel::getScheduleAttr(MLIRContext *context,
                                  const Variant &variant) {
  if (const auto *t = std::get_if<Tiling>(&variant.schedule))
    return TilingAttr::get(context, convert(t->vector), convert(t->lanes),
                           convert(t->warps), convert(t->repeat),
                           convert(t->cluster), t->band, t->rowsFirst,
                           t->lateWeights, t->resident, t->eviction.streamLoads,
                           t->eviction.streamStores, variant.maxM);
  const auto &p = std::get<Pipeline>(variant.schedule);
  return PipelineAttr::get(
      context, convert(p.tile), p.warpgroups, p.swapped, p.stages, p.depth,
      convert(p.multicast), p.split, p.splitTail, p.band, p.prefetch, p.staged,
      p.slices, p.eviction.streamLoads, p.eviction.streamStores, variant.maxM);
}

std::string kernel::nameChoice(FusionOp fusion, Schedule schedule,
                               bool aligned) {
  if (auto *pipeline = std::get_if<Pipeline>(&schedule)) {
    pipeline->stages = 0;
    pipeline->multicast = {1, 1};
  }
  std::string name;
  if (auto number = fusion->getAttrOfType<IntegerAttr>(kModelledAttrName))
    llvm::raw_string_ostream(name)
        << number.getValue() << (aligned ? " " : " any ")
        << getScheduleAttr(fusion.getContext(), {schedule});
  return name;
}
