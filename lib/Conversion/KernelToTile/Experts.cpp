//===- Experts.cpp - Running dense code for one expert --------------------===//

#include "Experts.h"

#include "kiln/Dialect/Kernel/Analysis/Launches.h"
#include "kiln/Schedule/Mapped.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

bool lowering::isStacked(Value buffer) {
  std::optional<Mapping> mapping =
      kernel::getMapping(buffer.getParentBlock()->getParentOp());
  return mapping && (cast<ShapedType>(buffer.getType()).hasStaticShape() ||
                     !mapping->slots);
}

Index lowering::loadScalar(KernelBuilder &kernel, Value buffer, Index index) {
  lowering::Builder &b = kernel.b;
  Index zero = Index::get(b, 0, 64), one = Index::get(b, 1);
  Value tile = tile::LoadOp::create(
      b, tile::getTileType({}, getElementTypeOrSelf(buffer)),
      kernel.getPointer(buffer), zero, zero, index.to(64), one, one,
      /*contiguous=*/1, /*vector=*/1, /*streaming=*/false, IntegerAttr());
  return {b, tile::ScalarOp::create(b, tile)};
}

//===----------------------------------------------------------------------===//
// Redirecting
//===----------------------------------------------------------------------===//

Tile lowering::readRowNumbers(KernelBuilder &kernel, Value slots, Value buffer,
                              const Layout &layout) {
  lowering::Builder &b = kernel.b;
  Tile numbers(b, tile::ReadOp::create(
                      b, tile::getTileType(layout, b.getI32Type()), slots));
  if (!isa<BlockArgument>(buffer))
    return numbers;
  return numbers.apply<arith::DivUIOp>(
      numbers.bits(kernel.plan.getProblem().mapping->slots));
}

namespace {

class Redirector {
public:
  Redirector(KernelBuilder &kernel, const Client &client)
      : kernel(kernel), b(kernel.b), client(client) {}

  void visit(Operation *op) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(op);
    for (OpOperand &operand : op->getOpOperands()) {
      Value buffer = kernel.getMappedBuffer(operand.get());
      if (!buffer)
        continue;
      // The op's operands change in the first case and in the last.
      if (isa<tile::TensorMapType>(operand.get().getType()))
        return setLayer(op);
      if (isStacked(buffer))
        advance(operand, client.expert.to(64) * kernel.getLayerBytes(buffer));
      else if (client.slot)
        advance(operand, getRow(buffer) * getRowBytes(buffer));
      else
        return setRowNumbers(op, buffer);
    }
  }

private:
  void setLayer(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<tile::CopyOp, tile::PrefetchBoxOp, tile::CopyOutOp>(
            [&](auto op) { op.getLayerMutable().assign(Value(client.expert)); })
        .DefaultUnreachable("an op takes a tensor map, but no layer");
  }

  void advance(OpOperand &pointer, Index bytes) {
    pointer.set(tile::AdvanceOp::create(b, pointer.get(), bytes));
  }

  Index getRow(Value buffer) {
    int64_t slots = kernel.plan.getProblem().mapping->slots;
    return (Index(b, client.slot) / (isa<BlockArgument>(buffer) ? slots : 1))
        .to(64);
  }

  Index getRowBytes(Value buffer) {
    auto type = cast<RankedTensorType>(buffer.getType());
    Index step =
        type.getRank() == 1 || kernel::getBufferLayout(buffer).columnMajor
            ? Index::get(b, 1, 64)
            : kernel.getLeadingDimension(buffer);
    return step * type.getElementTypeBitWidth() / 8;
  }

  void setRowNumbers(Operation *op, Value buffer) {
    TypeSwitch<Operation *>(op)
        .Case<tile::LoadOp, tile::StoreOp>([&](auto op) {
          const Layout &layout = tile::getLayout(op.getTile());
          op.getRowNumbersMutable().assign(
              Value(readRowNumbers(kernel, client.slots, buffer,
                                   *layout.reduce({1, layout.getShape()[1]}))));
        })
        .Case<tile::PrefetchOp>([](auto op) { op.erase(); })
        .Case<tile::GatherOp, tile::IsAlignedOp>([](auto) {})
        .DefaultUnreachable("an op cannot take gathered rows");
  }

  KernelBuilder &kernel;
  lowering::Builder &b;
  const Client &client;
};

} // namespace

void lowering::buildFor(KernelBuilder &kernel, const Client &client,
                        function_ref<void()> build) {
  lowering::Builder &b = kernel.b;
  // Marks the start, and is dead.
  Operation *last = arith::ConstantIntOp::create(b, 0, 32);
  build();
  SmallVector<Operation *> built;
  for (Operation &op :
       llvm::make_range(std::next(last->getIterator()), b.getInsertionPoint()))
    op.walk([&](Operation *inner) { built.push_back(inner); });
  for (Operation *op : built)
    Redirector(kernel, client).visit(op);
}

//===----------------------------------------------------------------------===//
// Ids
//===----------------------------------------------------------------------===//

Ids::Ids(KernelBuilder &kernel, kernel::MapOp map, Extent rows)
    : b(kernel.b), pointer(kernel.getPointer(map.getIds())),
      element(getElementTypeOrSelf(map.getIds())),
      perRow(map.getIds().getType().getDimSize(1)), first(map.getFirst()),
      isWorkspace(kernel::isWorkspace(map.getIds())) {
  strides = {kernel.getLeadingDimension(map.getIds()), Index::get(b, 1, 64)};
  if (kernel::getBufferLayout(map.getIds()).columnMajor)
    std::swap(strides[0], strides[1]);
  else if (strides[0].getConstant() == perRow)
    widest = std::gcd(perRow, kMaxAccessBytes / toBytes(element));
  slots = {b,
           kernel.addParameter(b.getI32Type(), [rows, k = perRow](Host &host) {
             return (host.getExtent(rows) * k).to(32);
           })};
}

Index Ids::areMany() const { return slots >= mapped::kFewSlots + 1; }

void Ids::withWidestVector(function_ref<void(int64_t)> build) const {
  if (getSureVector() == widest)
    return build(widest);
  Index(b, tile::IsAlignedOp::create(b, pointer, toBytes(element, widest)))
      .branch([&] { build(widest); }, [&] { build(1); });
}

Index Ids::loadExpert(Index slot) const {
  Index zero = Index::get(b, 0, 64), one = Index::get(b, 1);
  Index place =
      (slot / perRow).to(64) * strides[0] + (slot % perRow).to(64) * strides[1];
  Value id = tile::ScalarOp::create(
      b,
      tile::LoadOp::create(b, tile::getTileType({}, element), pointer, zero,
                           zero, place, one, one, /*contiguous=*/1,
                           /*vector=*/1, /*streaming=*/false, IntegerAttr()));
  return (Index(b, id) - first).to(64);
}

//===----------------------------------------------------------------------===//
// Grids
//===----------------------------------------------------------------------===//

/// The skeleton takes its part of the grid for all of it, and sees one row, or
/// one expert's count, as m.
void lowering::buildForAll(KernelBuilder &kernel,
                           function_ref<void()> skeleton) {
  lowering::Builder &b = kernel.b;
  const Problem &problem = kernel.plan.getProblem();
  Mapping mapping = *problem.mapping;
  bool bySlots = problem.gathersRows();
  auto dense = std::make_shared<KernelBuilder::HostValue>();
  auto countBlocks = [dense, bySlots](Host &host) {
    Host one = host;
    one.m = bySlots ? host.getM().like(1) : host.getM();
    return Index(host.b, (*dense)(one));
  };
  Index each(b, kernel.addParameter(b.getI32Type(), [=](Host &host) {
    return countBlocks(host).to(32);
  }));
  Index block = kernel.getId(tile::Id::Block), number = block / each;
  kernel.awaitPredecessor();

  Client client = {number};
  Index rows = kernel.getExtent({1, 1}), isNeeded = Index::always(b);
  if (bySlots) {
    Index expert = Ids(kernel, kernel.map, {1, 1}).loadExpert(number);
    client = {.expert = expert.to(32), .slot = number};
    rows = rows.like(1);
    isNeeded = expert < mapping.experts;
  } else if (problem.isDynamic()) {
    Value count = loadScalar(kernel, kernel.map.getCounts(), number);
    rows = Index(b, arith::MaxSIOp::create(b, count, number.like(0)))
               .to(64)
               .min(rows);
  }

  Index own = block % each;
  auto guard = scf::IfOp::create(b, isNeeded, /*withElseRegion=*/false);
  b.setInsertionPointToStart(guard.thenBlock());
  kernel.narrow(own, rows, [&] { buildFor(kernel, client, skeleton); });
  *dense = kernel.getGrid();
  kernel.setGrid([=](Host &host) {
    return countBlocks(host) * (bySlots ? host.getM() * mapping.slots
                                        : host.getM().like(mapping.experts));
  });

  // A slab's count may need fewer blocks than the slab has.
  b.setInsertionPoint(guard);
  if (!bySlots && problem.isDynamic()) {
    Host device = {b, {}, DenseMap<Value, unsigned>(), rows};
    guard.getConditionMutable().assign(own.to(64) <
                                       Index(device.b, (*dense)(device)));
  }
  b.setInsertionPointAfter(guard);
}

/// The sort's blocks come first, since each takes longer than a tile.
void lowering::buildBesideSort(KernelBuilder &kernel, kernel::MapOp map,
                               function_ref<void()> skeleton) {
  lowering::Builder &b = kernel.b;
  Mapping mapping = *kernel::getMapping(map.getFunction());
  auto countBlocks = [mapping, &kernel](Host &host) {
    Index slots = host.getExtent(mapping.rows) * mapping.slots;
    int64_t blocks = llvm::alignTo(mapping.experts, kernel.kernel.getCluster());
    return (slots <= mapped::kFewSlots)
        .select(slots.like(0), slots.like(blocks));
  };
  Index block = kernel.getId(tile::Id::Block);
  auto sort = [&] {
    kernel.awaitPredecessor();
    kernel.admitSuccessor();
    Ids ids(kernel, map, mapping.rows);
    Value tally = kernel.getPointer(map.getTally());
    (block < mapping.experts).branch([&] {
      ids.withWidestVector([&](int64_t vector) {
        ids.create<tile::SortSlotsOp>(vector, block,
                                      kernel.getPointer(map.getOrder()), tally,
                                      IntegerAttr());
      });
    });
    constexpr int64_t counters = kernel::MapOp::kCounters;
    block.equals(0).branch([&] {
      Index zero = Index::get(b, 0, 64);
      Tile zeros = Tile::constant(b, b.getI32IntegerAttr(0))
                       .broadcast(spreadOverWarp(1, counters));
      tile::StoreOp::create(b, zeros, tally, zero, zero,
                            zero.like(mapping.experts), Index::get(b, 1),
                            Index::get(b, counters), /*contiguous=*/1,
                            /*vector=*/1);
    });
  };
  if (!skeleton) {
    kernel.kernel.setThreads(kMaxThreadsPerBlock);
    kernel.setGrid(countBlocks);
    return sort();
  }

  Index sorters(b, kernel.addParameter(b.getI32Type(), [=](Host &host) {
    return countBlocks(host).to(32);
  }));
  (block < sorters).branch(sort, [&] {
    kernel.narrow(block - sorters, std::nullopt, skeleton);
  });
  kernel.setGrid([=, tiles = kernel.getGrid()](Host &host) {
    return countBlocks(host) + Index(host.b, tiles(host));
  });
}
