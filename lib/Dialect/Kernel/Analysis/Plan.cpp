//===- Plan.cpp - A fusion's domain, and how it meets memory --------------===//

#include "kiln/Dialect/Kernel/Analysis/Plan.h"

#include "kiln/Dialect/ElementTypes.h"
#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Dialect/Kernel/IR/Invariance.h"
#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "mlir/IR/TypeUtilities.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

BufferLayout kernel::getBufferLayout(Value buffer) {
  Operation *parent = buffer.getParentBlock()->getParentOp();
  auto around = dyn_cast<FusionOp>(parent);
  if (auto argument = dyn_cast<BlockArgument>(buffer))
    return around ? getBufferLayout(around.getOperand(argument.getArgNumber()))
                  : getArgumentInfo(cast<func::FuncOp>(parent),
                                    argument.getArgNumber())
                        .layout;
  if (around) {
    for (OpOperand &use : buffer.getUses())
      if (isa<YieldOp>(use.getOwner()))
        return getBufferLayout(around.getResult(use.getOperandNumber()));
    return {};
  }
  auto result = cast<OpResult>(buffer);
  Operation *op = result.getOwner();
  if (auto map = dyn_cast<MapOp>(op))
    return result == map.getOutput() ? map.getLayout() : BufferLayout();
  auto fusion = dyn_cast<FusionOp>(op);
  ArrayAttr layouts =
      fusion ? fusion.getLayouts()
             : op->getAttrOfType<ArrayAttr>(KernelDialect::kLayoutsAttrName);
  if (!layouts)
    return {};
  return cast<LayoutAttr>(layouts[result.getResultNumber()]).getValue();
}

std::optional<int64_t> kernel::getLeadingDimension(RankedTensorType type,
                                                   BufferLayout layout) {
  if (type.getRank() == 0)
    return 1;
  int64_t line = type.getShape().end()[layout.columnMajor ? -2 : -1];
  if (layout.strided || ShapedType::isDynamic(line))
    return std::nullopt;
  return llvm::alignTo(
      line, std::lcm(layout.pad, countPerByte(type.getElementTypeBitWidth())));
}

bool kernel::isWorkspace(Value buffer) {
  return buffer.getDefiningOp() &&
         llvm::all_of(buffer.getUsers(), llvm::IsaPred<FusionOp, MapOp>);
}

bool kernel::hasPaddedRows(Value buffer) {
  auto type = cast<RankedTensorType>(buffer.getType());
  if (!isWorkspace(buffer) || type.getRank() != 2 || !type.isDynamicDim(0) ||
      getBufferLayout(buffer).columnMajor || getBufferLayout(buffer).strided ||
      getMapping(buffer.getDefiningOp()))
    return false;
  return llvm::any_of(buffer.getUses(), [](OpOperand &use) {
    if (isa<MapOp>(use.getOwner()))
      return false;
    Value inside = cast<FusionOp>(use.getOwner())
                       .getBody()
                       ->getArgument(use.getOperandNumber());
    return llvm::any_of(inside.getUses(), [](OpOperand &operand) {
      auto product = dyn_cast<ProductOpInterface>(operand.getOwner());
      return product && product.getSide(0).matrix == &operand;
    });
  });
}

static bool isArranged(Value buffer) {
  return getBufferLayout(buffer).arranged != Arranged::No;
}

std::optional<std::string> kernel::checkArrangedUse(OpOperand &operand) {
  auto product = dyn_cast<DecodingMatmulOp>(operand.getOwner());
  MatrixSource source = skipTransposes(operand.get());
  // The codes, the scales and any zero points follow the left operand.
  unsigned number = operand.getOperandNumber();
  if (!product || number == 0 || number > (product.getZero() ? 3 : 2) ||
      !isa<BlockArgument>(source.value))
    return "only a kernel.dequantize that is the right operand of products, "
           "and nothing else, can read such a layout";
  BufferLayout layout = getBufferLayout(source.value);
  bool isCodes = &operand == &product.getCodesMutable();
  if (isCodes != (layout.arranged == Arranged::Codes))
    return isCodes ? "codes take arranged_codes"
                   : "scales and zero points take arranged_scales";
  if (layout.columnMajor == source.transposed)
    return std::string("its lines must run along K, so declare it ") +
           (source.transposed ? "row_major" : "col_major");
  if (!isCodes && product.getBlock().columns != 1)
    return "only scales for each column of the weight can be arranged";
  if (source.columns.count && (source.transposed != source.columns.areRows ||
                               source.columns.first % kSlabLines != 0))
    return "a part of it must have all of K, and start on a multiple of 64 "
           "columns";
  return std::nullopt;
}

bool View::skipsLines() const {
  return getBufferLayout(buffer).columnMajor != isRow;
}

int64_t View::getAlignment() const {
  auto type = cast<RankedTensorType>(buffer.getType());
  BufferLayout layout = getBufferLayout(buffer);
  int64_t step =
      skipsLines() ? getLeadingDimension(type, layout).value_or(layout.pad) : 1;
  return std::gcd(kMaxAccessBytes * 8 / type.getElementTypeBitWidth(),
                  first * step);
}

/// Whether TMA can start there, once the buffer and its lines are aligned.
static bool startsAligned(View view) {
  return view.skipsLines() ||
         view.getAlignment() == View(view.buffer).getAlignment();
}

Type Port::getElementType() const { return getElementTypeOrSelf(buffer); }

Access Port::getAccess(bool isStore) const {
  return {isStore,         getElementType().getIntOrFloatBitWidth() / 8.0,
          placement.block, contiguous,
          widths,          isReadAgain,
          replacesInput,   placement.run != 0};
}

Value Plan::getBuffer(Value value) const {
  if (!fusion)
    return value;
  auto argument = dyn_cast<BlockArgument>(value);
  return argument ? fusion->getOperand(argument.getArgNumber()) : Value();
}

bool Plan::hasEveryPoint(const Port &port) const {
  return llvm::all_of(std::array{0, 1}, [&](int dim) {
    return port.placement.block[dim] == 1 || problem.extents[dim] == Extent();
  });
}

static LineAlignment getLineAlignment(View view) {
  Value buffer = view.buffer;
  auto type = cast<RankedTensorType>(buffer.getType());
  BufferLayout layout = getBufferLayout(buffer);
  int64_t multiple = kMaxAccessBytes * 8 / type.getElementTypeBitWidth();
  std::optional<int64_t> leading = getLeadingDimension(type, layout);
  if (leading.value_or(0) % multiple != 0 || !startsAligned(view))
    return LineAlignment::Never;
  return (leading || layout.pad % multiple == 0) && isWorkspace(buffer)
             ? LineAlignment::Always
             : LineAlignment::InAlignedCalls;
}

void Plan::describe(Multiplicand &operand, const ProductOperands &sources,
                    int side) const {
  auto isKMajor = [&](MatrixSource source) {
    bool columnMajor = getBufferLayout(getBuffer(source.value)).columnMajor;
    return (columnMajor != source.transposed) == (side == 1);
  };
  operand.isKMajor = isKMajor(sources.values[side]);
  if (std::optional<Scales> &scales = operand.format.scales;
      operand.format.hasScalesAlongK() || (scales && sources.encoding)) {
    scales->isKMajor = isKMajor(sources.scales[side]);
    scales->alignment = getLineAlignment(getView(sources.scales[side]));
  }
  std::optional<Encoding> &encoding = operand.format.encoding;
  if (!encoding)
    return;
  auto describeTable = [&](GroupTable &table, const MatrixSource &source) {
    table.isKMajor = isKMajor(source);
    table.isArranged = isArranged(getBuffer(source.value));
  };
  encoding->isArranged = isArranged(getBuffer(sources.values[side].value));
  describeTable(encoding->scales, sources.scales[side]);
  if (encoding->zeros)
    describeTable(*encoding->zeros, sources.zeros);
}

Port Plan::getPort(Value buffer, Placement placement) const {
  auto type = cast<RankedTensorType>(buffer.getType());
  BufferLayout layout = getBufferLayout(buffer);
  std::optional<int64_t> leading = getLeadingDimension(type, layout);

  Port port = {buffer, placement};
  port.isReadAgain =
      !placement.isFull() ||
      (fusion && llvm::any_of(buffer.getUsers(), [&](Operation *user) {
         return isa<FusionOp>(user) && fusion->isBeforeInBlock(user);
       }));
  if (placement.run) {
    port.contiguous = !placement.transposed;
    port.stride = leading;
    if (layout.columnMajor)
      return port;
  } else if (!placement.isVector()) {
    port.contiguous = layout.columnMajor == placement.transposed;
    port.stride = leading;
  } else {
    port.contiguous = placement.block[0] == kAll && !placement.slots[0];
    // A single row or column that lies across the buffer's lines.
    std::array<Extent, 2> matrix = getMatrix(buffer);
    if (placement.columns.count)
      matrix[!placement.columns.areRows] = {placement.columns.count};
    if (matrix[!layout.columnMajor] == Extent() &&
        matrix[layout.columnMajor] != Extent() && leading != 1) {
      port.contiguous = 1 - port.contiguous;
      port.stride = leading;
    }
  }

  int64_t side = placement.block[port.contiguous];
  if (side != 1 && side != placement.pitch)
    return port;
  // Every line, segment and period must start and end on a whole vector.
  const Extent &extent = domain.getExtents()[port.contiguous];
  int64_t width =
      layout.swizzled ? kSwizzledLength : port.getView().getAlignment();
  for (int64_t length :
       {port.stride.value_or(0), placement.period, placement.run,
        std::max<int64_t>(problem.getSegment(port.contiguous), 0) / side,
        extent.isDynamic() ? 0 : extent.size / side})
    width = std::gcd(width, length);
  // An expert's rows start and end anywhere, and its vector follows another's.
  if (problem.mapping && extent.isDynamic())
    width = 1;
  else if (problem.mapping && placement.isVector())
    width = std::gcd(width, leading.value_or(1) *
                                getMatrix(buffer)[layout.columnMajor].size);
  if (placement.isScale) {
    port.widths.lucky = port.stride && !extent.isDynamic() ? width : 1;
    return port;
  }
  port.widths = {width, width};
  if (extent.isDynamic()) {
    port.widths.always = std::gcd(width, extent.size);
    // One value for each row is not worth a GEMM's fallback at an odd m.
    if (problem.products && placement.isVector())
      port.widths.aligned = port.widths.always;
  }
  if (!port.stride)
    port.widths.always = layout.strided ? 1 : port.widths.always;
  return port;
}

Port Plan::getLookup(OpOperand &operand) const {
  Operation *op = operand.getOwner();
  Placement local =
      llvm::find_if(domain.getLookups(op), [&](const auto &lookup) {
        return lookup.operand == operand.getOperandNumber();
      })->placement;
  MatrixSource source = skipTransposes(operand.get());
  local.columns = source.columns;
  if (source.transposed)
    local.run = 1;
  return getPort(getBuffer(source.value), domain.place(op, local));
}

/// In place is safe if each thread reads just the elements that it later
/// writes.
std::optional<Plan::Hazard> Plan::findHazard(Value input, Value result) const {
  for (Operation *product : domain.getProducts())
    for (Value operand : product->getOperands())
      if (getBuffer(skipTransposes(operand).value) == input)
        return Hazard{product->getLoc(), "every tile of this product reads it"};
  for (Operation *op : domain.getOps())
    if (auto combine = dyn_cast<CombineOp>(op);
        combine && getBuffer(combine.getWeights()) == input)
      return Hazard{op->getLoc(), "all of a row's threads read its weights"};
  for (const Plan &section : getSections()) {
    auto isRewritten = [&](const Port &load) {
      return !load.placement.run && section.hasEveryPoint(load) &&
             llvm::any_of(section.stores, [&](const Port &store) {
               return store.buffer == result && !store.placement.run &&
                      load.placement.matches(store.placement);
             });
    };
    for (const Port &load :
         llvm::concat<const Port>(section.loads, section.lookups))
      if (load.buffer == input && !isRewritten(load))
        return Hazard{result.getLoc(), "its elements are read by other threads "
                                       "than those that write them"};
  }
  return std::nullopt;
}

/// Whether a call may give `result` the memory of `input`.
static bool mayOverwrite(Value result, Value input) {
  auto argument = dyn_cast<BlockArgument>(input);
  return argument && llvm::any_of(result.getUses(), [&](OpOperand &use) {
           auto end = dyn_cast<func::ReturnOp>(use.getOwner());
           return end &&
                  getResultInfo(end.getParentOp(), use.getOperandNumber())
                          .overwrites == argument.getArgNumber();
         });
}

void Plan::findPorts() {
  problem = domain.getProblem();
  problem.mapping = getMapping(*domain.getOps().begin());
  problem.isBatchInvariant = isBatchInvariant(*domain.getOps().begin());
  loads.clear();
  lookups.clear();
  stores.clear();
  for (Operation *op : domain.getOps()) {
    for (const Footprint::Lookup &lookup : domain.getLookups(op))
      lookups.push_back(getLookup(op->getOpOperand(lookup.operand)));
    for (auto [value, placement] : domain.getSources(op)) {
      if (domain.computes(value))
        continue;
      Value buffer = getBuffer(value);
      auto *known = llvm::find_if(loads, [&](const Port &port) {
        return port.buffer == buffer && port.placement.matches(placement);
      });
      if (known == loads.end())
        loads.push_back(getPort(buffer, placement));
    }
  }
  auto addStore = [&](Value value, Value buffer) {
    if (!domain.computes(value))
      return;
    Placement placement = domain.getPlacement(cast<OpResult>(value));
    Operation *op = value.getDefiningOp();
    int64_t pieces = domain.getPieces(op);
    for (int64_t i = 0; i < std::max<int64_t>(pieces, 1); ++i) {
      if (isa<JoinOp>(op))
        placement.columns = {placement.columns.first + placement.columns.count,
                             getMatrix(op->getOperand(i))[1].size};
      if (pieces && !domain.getPlacement(op->getOpOperand(i)))
        continue;
      Port &port = stores.emplace_back(getPort(buffer, placement));
      port.piece = i;
      port.value = value;
      port.replacesInput = llvm::any_of(loads, [&](const Port &load) {
        return mayOverwrite(buffer, load.buffer);
      });
    }
  };
  if (fusion) {
    for (auto [value, buffer] :
         llvm::zip(fusion.getBody()->getTerminator()->getOperands(),
                   fusion.getResults()))
      addStore(value, buffer);
  } else {
    for (Operation *op : domain.getOps())
      for (Value result : op->getResults())
        if (domain.isNeededOutside(result))
          addStore(result, result);
  }

  for (const Port &port : loads)
    problem.accesses.append(std::max<int64_t>(port.placement.layers, 1),
                            port.getAccess(/*isStore=*/false));
  for (const Port &port : stores)
    problem.accesses.push_back(port.getAccess(/*isStore=*/true));
  for (auto [i, product] : llvm::enumerate(domain.getProducts())) {
    ProductOperands operands(product);
    problem.products->gathersRows = problem.gathersRows();
    if (i == 0)
      describe(problem.products->lhs, operands, 0);
    if (!operands.values[0].transposed &&
        hasPaddedRows(getBuffer(operands.values[0].value)))
      problem.products->rowMultiple = kPaddedRows;
    describe(problem.products->rhs[i], operands, 1);
  }
}

llvm::Expected<Plan> Plan::build(FusionOp fusion, ArrayRef<Operation *> ops,
                                 int64_t divisor) {
  // Divisors were checked when the ops were grouped.
  llvm::Expected<Domain> domain =
      Domain::analyzeInSections(ops, [](Value) { return 0; });
  if (!domain)
    return domain.takeError();
  domain->setDivisor(divisor);
  if (domain->getSections().size() == 1)
    return build(fusion, std::move(*domain));

  Plan all(fusion, std::move(*domain));
  std::vector<Problem> problems;
  for (const Domain &section : all.domain.getSections()) {
    llvm::Expected<Plan> own = build(fusion, section);
    if (!own)
      return own;
    all.loads.append(own->loads);
    all.lookups.append(own->lookups);
    all.stores.append(own->stores);
    problems.push_back(own->problem);
    all.sections.push_back(std::move(*own));
  }
  all.problem = Problem::join(std::move(problems));
  return all;
}

llvm::Expected<Plan> Plan::build(FusionOp fusion, Domain domain) {
  Plan plan(fusion, std::move(domain));
  plan.findPorts();
  if (std::optional<std::string> why = findObstacle(plan.problem))
    return llvm::createStringError(*why);
  auto ports = llvm::concat<const Port>(plan.loads, plan.stores);
  for (const Port &port : ports)
    if (port.placement.columns.count != 1 &&
        isFolded(port.buffer, port.placement) &&
        getBufferLayout(port.buffer) != BufferLayout())
      return llvm::createStringError(
          "the statistics of a batch must be packed row by row, and these "
          "have another layout");
  for (Operation *product : plan.domain.getProducts())
    for (const MatrixSource &matrix : ProductOperands(product).values)
      if (!startsAligned(plan.getView(matrix)))
        return llvm::createStringError(
            "a product's operand must start on a multiple of 16 bytes");
  for (Operation *op : plan.domain.getOps())
    for (OpOperand &operand : op->getOpOperands())
      if (!isa<MapOp>(op) &&
          llvm::any_of(lookThroughFreeOps(operand.get()), isArranged))
        if (std::optional<std::string> why = checkArrangedUse(operand))
          return llvm::createStringError("an operand is arranged, and " + *why);
  if (plan.problem.products) {
    const Products &products = *plan.problem.products;
    if (products.decodes() &&
        !llvm::all_of(products.rhs, std::mem_fn(&Multiplicand::isKMajor)))
      return llvm::createStringError(
          "codes are decoded only with K as their contiguous dimension");
    return plan;
  }

  auto main = llvm::find_if(
      ports, [&](const Port &port) { return plan.hasEveryPoint(port); });
  // A ranking needs its points along the columns, however they lie in memory.
  auto [ranksDown, ranksAcross] = plan.problem.ranksAlong;
  bool hasLayers = llvm::any_of(
      plan.loads, [](const Port &port) { return port.placement.layers; });
  if (ranksDown || (!ranksAcross && !hasLayers && main != ports.end() &&
                    (*main).contiguous == 0)) {
    plan.domain.transpose();
    plan.findPorts();
  }
  return plan;
}

llvm::Expected<Plan> Plan::foresee(ArrayRef<Operation *> ops, int64_t divisor) {
  return build(FusionOp(), ops, divisor);
}

FailureOr<Plan> Plan::analyze(FusionOp fusion) {
  SmallVector<Operation *> ops;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    if (failed(checkFootprint(&op)))
      return failure();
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
    if (!isa<BlockArgument>(input) &&
        !isa<FusionOp, MapOp>(input.getDefiningOp()))
      return fusion.emitOpError("can only read arguments and other fusions");
  for (Value value : fusion.getBody()->getTerminator()->getOperands())
    if (!value.getDefiningOp() || isFree(value.getDefiningOp()))
      return fusion.emitOpError("yields a value that it does not compute");

  llvm::Expected<Plan> plan = build(fusion, ops, fusion.getDivisor());
  if (!plan)
    return fusion.emitOpError("cannot be one kernel: ")
           << llvm::toString(plan.takeError());
  return std::move(*plan);
}

using Counts = std::pair<int64_t, int64_t>;
static Pair convert(Counts counts) { return {counts.first, counts.second}; }
static Counts convert(Pair pair) { return {pair[0], pair[1]}; }

static Eviction getEviction(auto schedule) {
  return {schedule.getStreamLoads(), schedule.getStreamStores()};
}

Variant kernel::getVariant(Attribute schedule) {
  if (auto a = dyn_cast<TilingAttr>(schedule))
    return {Tiling{.vector = convert(a.getVector()),
                   .lanes = convert(a.getLanes()),
                   .warps = convert(a.getWarps()),
                   .repeat = convert(a.getRepeat()),
                   .cluster = convert(a.getCluster()),
                   .band = a.getBand(),
                   .rowsFirst = a.getRowsFirst(),
                   .lateWeights = a.getLateWeights(),
                   .resident = a.getResident(),
                   .eviction = getEviction(a)},
            a.getMaxM()};
  auto a = cast<PipelineAttr>(schedule);
  return {Pipeline{.tile = convert(a.getTile()),
                   .warpgroups = a.getWarpgroups(),
                   .swapped = a.getSwapped(),
                   .stages = a.getStages(),
                   .depth = a.getDepth(),
                   .multicast = convert(a.getMulticast()),
                   .split = a.getSplit(),
                   .splitTail = a.getSplitTail(),
                   .band = a.getBand(),
                   .prefetch = a.getPrefetch(),
                   .staged = a.getStaged(),
                   .slices = a.getSlices(),
                   .combines = a.getCombines(),
                   .remainder = a.getRemainder(),
                   .eviction = getEviction(a)},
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
  return PipelineAttr::get(context, convert(p.tile), p.warpgroups, p.swapped,
                           p.stages, p.depth, convert(p.multicast), p.split,
                           p.splitTail, p.band, p.prefetch, p.staged, p.slices,
                           p.combines, p.remainder, p.eviction.streamLoads,
                           p.eviction.streamStores, variant.maxM);
}
