//===- KernelBuilder.cpp - A kernel, and what the host passes it ----------===//

#include "KernelBuilder.h"

#include "Experts.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

Index Host::getExtent(Extent extent) {
  if (!extent.isDynamic())
    return Index::get(b, extent.size, 64);
  return getM().ceilDiv(extent.divisor) * extent.size;
}

/// The bytes from a buffer's start to that of `view`.
static Index getOffset(kernel::View view, Index leading) {
  Index step = view.skipsLines() ? leading : leading.like(1);
  int64_t bits =
      view.first * getElementTypeOrSelf(view.buffer).getIntOrFloatBitWidth();
  return bits % 8 == 0 ? step * (bits / 8) : step * bits / 8;
}

Value Host::getAddress(kernel::View view) {
  Value offset;
  if (view.first)
    offset = getOffset(view, getLeadingDimension(view.buffer));
  return launch::AddressOp::create(b, buffers.at(view.buffer), offset);
}

Index Host::getLayerBytes(Value buffer) {
  auto type = cast<RankedTensorType>(buffer.getType());
  Index elements = Index::get(b, 1, 64);
  if (type.getRank() > 0) {
    kernel::BufferLayout layout = kernel::getBufferLayout(buffer);
    Extent lines = kernel::getMatrix(buffer)[layout.columnMajor];
    if (layout.arranged != Arranged::No)
      lines.size = ceilDiv(lines.size, kSlabLines) * kSlabLines;
    elements = getLeadingDimension(buffer) * getExtent(lines);
  }
  return elements * type.getElementTypeBitWidth() / 8;
}

KernelBuilder::KernelBuilder(const kernel::Plan &plan, const Gpu &gpu,
                             Alignment alignment)
    : plan(plan), gpu(gpu), alignment(alignment),
      b(plan.getLoc(), plan.getLoc().getContext()) {
  kernel = tile::KernelOp::create(b, "kernel", kWarpSize);
  kernel.setTarget(gpu.name);
  b.createBlock(&kernel.getBodyRegion());
}

KernelBuilder &KernelBuilder::addGuest(const kernel::Plan &guest) {
  KernelBuilder &builder = guests.emplace_back(guest, gpu, alignment);
  std::exchange(builder.kernel, kernel).erase();
  builder.owner = this;
  builder.kept = kept;
  return builder;
}

KernelBuilder &KernelBuilder::replaceSuccessor(const kernel::Plan &successor) {
  replacesNext = true;
  return addGuest(successor);
}

KernelBuilder &
KernelBuilder::replacePredecessor(const kernel::Plan &predecessor,
                                  int64_t launches) {
  replacesPrevious = launches;
  return addGuest(predecessor);
}

Value KernelBuilder::addParameter(Type type, HostValue value) {
  if (owner)
    return owner->addParameter(type, std::move(value));
  arguments.push_back(std::move(value));
  return kernel.getBody()->addArgument(type, kernel.getLoc());
}

Value KernelBuilder::addTensorMap(kernel::View view,
                                  std::array<Extent, 2> sizes, Pair box,
                                  unsigned swizzle, unsigned l2Promotion,
                                  std::optional<Units> units) {
  Type own = getElementTypeOrSelf(view.buffer);
  Type element = units ? units->element : own;
  int64_t bits = own.getIntOrFloatBitWidth() * (units ? units->linesInRow : 1);
  int64_t layers =
      isStacked(view.buffer) ? plan.getProblem().mapping->experts : 0;
  Value map = addParameter(b.getType<tile::TensorMapType>(), [=](Host &host) {
    Index leading = host.getLeadingDimension(view.buffer);
    return launch::TensorMapOp::create(
        host.b, host.b.getType<launch::TensorMapType>(), host.getAddress(view),
        host.getExtent(sizes[0]), host.getExtent(sizes[1]),
        bits < 8 ? leading / (8 / bits) : leading * (bits / 8), element,
        llvm::to_vector_of<int32_t>(box), swizzle, l2Promotion,
        layers ? host.getLayerBytes(view.buffer) : Value(), layers);
  });
  return noteBuffer(map, view.buffer);
}

Value KernelBuilder::getKept(Value buffer) const {
  return kept.lookup(kernel::Launch{plan.getFusion(), map}.resolve(buffer));
}

void KernelBuilder::awaitKept(Value buffer) {
  if (Value copy = buffer ? getKept(buffer) : Value()) {
    auto place = copy.getDefiningOp<tile::BufferOp>();
    tile::WaitOp::create(b, place.getRing(), place.getCursor());
  }
}

Value KernelBuilder::getPointer(kernel::View view) {
  if (Value copy = getKept(view.buffer)) {
    if (view.first)
      copy = tile::AdvanceOp::create(
          b, copy.getType(), copy,
          getOffset(view, getLeadingDimension(view.buffer)));
    return noteBuffer(copy, view.buffer);
  }
  Value &pointer =
      pointers[{view.buffer, view.first, view.first && view.isRow}];
  if (!pointer)
    pointer = addParameter(b.getType<tile::PointerType>(),
                           [=](Host &host) { return host.getAddress(view); });
  return noteBuffer(pointer, view.buffer);
}

Value KernelBuilder::noteBuffer(Value parameter, Value buffer) {
  if (map && buffer.getParentBlock() != map->getBlock())
    mappedBuffers[parameter] = buffer;
  return parameter;
}

Index KernelBuilder::getLayerBytes(Value buffer) {
  Value &parameter = layerBytes[buffer];
  if (!parameter)
    parameter = addParameter(
        b.getI64Type(), [=](Host &host) { return host.getLayerBytes(buffer); });
  return {b, parameter};
}

Index KernelBuilder::getId(tile::Id kind) {
  if (kind == tile::Id::Block && ownBlock)
    return *ownBlock;
  return {b, tile::IdOp::create(b, kind)};
}

void KernelBuilder::narrow(Index block, std::optional<Index> m,
                           function_ref<void()> build) {
  llvm::SaveAndRestore<std::optional<Index>> first(ownBlock, block),
      second(ownM, m);
  build();
}

Index KernelBuilder::getLeadingDimension(Value buffer) {
  if (std::optional<int64_t> known =
          kernel::getLeadingDimension(cast<RankedTensorType>(buffer.getType()),
                                      kernel::getBufferLayout(buffer)))
    return Index::get(b, *known, 64);
  Value &parameter = leadingDimensions[buffer];
  if (!parameter)
    parameter = addParameter(b.getI64Type(), [=](Host &host) {
      return host.getLeadingDimension(buffer);
    });
  return {b, parameter};
}

Index KernelBuilder::getExtent(Extent extent) {
  if (!extent.isDynamic())
    return Index::get(b, extent.size, 64);
  if (ownM)
    return ownM->ceilDiv(extent.divisor) * extent.size;
  Value &parameter = extents[{extent.size, extent.divisor}];
  if (!parameter)
    parameter = addParameter(
        b.getI64Type(), [=](Host &host) { return host.getExtent(extent); });
  return {b, parameter};
}

int64_t KernelBuilder::chooseWidth(const kernel::Port &port, int64_t run) {
  int64_t width =
      std::gcd(run, alignment == Alignment::Full ? port.widths.aligned
                                                 : port.widths.always);
  // The stub vouches for the workspace, and for the buffers of a product.
  if (width > 1 && !kernel::isWorkspace(port.buffer) &&
      !plan.getProblem().products) {
    if (alignment == Alignment::Elements)
      return 1;
    int64_t &multiple = addressMultiples[port.buffer];
    multiple = std::max(multiple, toBytes(port.getElementType(), width));
  }
  if (width <= port.widths.always)
    return width;
  if (!port.stride) {
    int64_t &multiple = strideMultiples[port.buffer];
    multiple = std::max(multiple, width);
  }
  std::pair requirement = {plan.getProblem().extents[port.contiguous], width};
  if (requirement.first.isDynamic() &&
      !llvm::is_contained(extentMultiples, requirement))
    extentMultiples.push_back(requirement);
  return width;
}

void KernelBuilder::requireAlignedLines(Value buffer) {
  auto type = cast<RankedTensorType>(buffer.getType());
  kernel::BufferLayout layout = kernel::getBufferLayout(buffer);
  int64_t multiple = kMaxAccessBytes * 8 / type.getElementTypeBitWidth();
  if (!kernel::getLeadingDimension(type, layout) && layout.pad % multiple != 0)
    strideMultiples[buffer] = std::max(strideMultiples[buffer], multiple);
  if (!kernel::isWorkspace(buffer))
    addressMultiples[buffer] = kMaxAccessBytes;
}

void KernelBuilder::awaitPredecessor() {
  if (gpu.hasDependentLaunch)
    tile::AwaitPredecessorOp::create(b);
}

void KernelBuilder::admitSuccessor() {
  if (gpu.hasDependentLaunch)
    tile::AdmitSuccessorOp::create(b);
}

void KernelBuilder::removeDeadCode() {
  kernel.getBody()->walk<WalkOrder::PostOrder, ReverseIterator>(
      [](Operation *op) {
        if (isOpTriviallyDead(op))
          op->erase();
      });
}

Index KernelBuilder::accepts(Host &host) const {
  Index all = Index::always(host.b);
  for (const HostValue &condition : conditions)
    all = all & Index(host.b, condition(host));
  for (const KernelBuilder &part :
       llvm::concat<const KernelBuilder>(guests, sections))
    all = all & part.accepts(host);
  for (auto [buffer, bytes] : addressMultiples)
    all = all & Index(host.b, launch::IsAlignedOp::create(
                                  host.b, host.buffers.at(buffer), bytes));
  for (auto [buffer, multiple] : strideMultiples)
    all = all & (host.getLeadingDimension(buffer) % multiple).equals(0);
  for (auto [extent, multiple] : extentMultiples)
    all = all & (host.getExtent(extent) % multiple).equals(0);
  return all;
}

Alignment KernelBuilder::getFallbackAlignment() const {
  for (const KernelBuilder &section : sections)
    if (section.getFallbackAlignment() == Alignment::Addresses)
      return Alignment::Addresses;
  bool asksForSizes = !strideMultiples.empty() || !extentMultiples.empty();
  return asksForSizes || plan.getProblem().products ? Alignment::Addresses
                                                    : Alignment::Elements;
}

void KernelBuilder::launch(Host &host) {
  auto module = cast<SymbolOpInterface>(kernel->getParentOp());
  auto callee = SymbolRefAttr::get(
      module.getNameAttr(), FlatSymbolRefAttr::get(kernel.getNameAttr()));
  Value blocks = grid(host);
  Values values = llvm::map_to_vector(
      arguments, [&](const HostValue &value) { return value(host); });
  launch::KernelOp::create(
      host.b, callee, blocks, values,
      /*dependent=*/gpu.hasDependentLaunch, replacesNext,
      replacesPrevious
          ? host.b.getI32IntegerAttr(static_cast<int32_t>(replacesPrevious))
          : IntegerAttr());
}
