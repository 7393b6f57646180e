//===- Rings.cpp - Rings, the copy engine and barriers --------------------===//
//
// A cursor becomes two i32: the stage, and the parity of the lap. Each stage
// has a barrier that says "full" and one that says "empty"; both flip once in
// each lap.
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"

#include "kiln/Hardware/Gpu.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {
enum class Signal { Full, Empty };
} // namespace

template <typename Op>
static RingOp getRing(Op op) {
  return op.getRing().template getDefiningOp<RingOp>();
}

template <typename Op>
static Value getBarrier(ThreadBuilder &b, Op op, Operands<Op> operands,
                        Signal signal) {
  RingOp ring = getRing(op);
  int64_t first = signal == Signal::Full ? 0 : ring.getStages();
  return b.advance(b.shared(*ring.getBarriers() + first * kBarrierBytes),
                   b.mul(operands.getCursor()[0], kBarrierBytes));
}

static Value flip(ThreadBuilder &b, Value parity) {
  return LLVM::XOrOp::create(b, parity, b.i32(1));
}

/// One lane arrives for its warp, once the others are done with the stage.
static void arriveAsWarp(ThreadBuilder &b, Value barrier,
                         Value condition = {}) {
  NVVM::SyncWarpOp::create(b, b.i32(-1));
  b.when(b.both(b.equal(b.rem(b.threadId(), kWarpSize), 0), condition), [&] {
    NVVM::MBarrierArriveOp::create(b, b.getI64Type(), barrier, Value());
  });
}

static void lowerRing(ThreadBuilder &, RingOp, Operands<RingOp>) {}

static Registers lowerFirst(ThreadBuilder &b, FirstOp, Operands<FirstOp>) {
  return {b.i32(0), b.i32(0)};
}

static Registers lowerNext(ThreadBuilder &b, NextOp op,
                           Operands<NextOp> operands) {
  Value stage = b.add(operands.getCursor()[0], 1);
  Value parity = operands.getCursor()[1];
  Value wraps = b.equal(stage, getRing(op).getStages());
  return {b.select(wraps, b.i32(0), stage),
          b.select(wraps, flip(b, parity), parity)};
}

/// Waits for the previous lap's release. A fresh barrier reports the phase
/// before its first as complete, so the first lap passes at once.
static void lowerAcquire(ThreadBuilder &b, AcquireOp op,
                         Operands<AcquireOp> operands) {
  b.waitForPhase(getBarrier(b, op, operands, Signal::Empty),
                 flip(b, operands.getCursor()[1]));
}

static void lowerCommit(ThreadBuilder &b, CommitOp op,
                        Operands<CommitOp> operands) {
  Value full = getBarrier(b, op, operands, Signal::Full);
  if (getNumThreads(op) == 1)
    return b.expectBytes(full, *getRing(op).getCopiedBytes());
  if (op.getGathered())
    NVVM::CpAsyncMBarrierArriveOp::create(b, full, /*noinc=*/true);
  if (op.getWritten() || !op.getGathered())
    arriveAsWarp(b, full);
}

static void lowerWait(ThreadBuilder &b, WaitOp op, Operands<WaitOp> operands) {
  b.waitForPhase(getBarrier(b, op, operands, Signal::Full),
                 operands.getCursor()[1]);
}

static void lowerRelease(ThreadBuilder &b, ReleaseOp op,
                         Operands<ReleaseOp> operands) {
  Value empty = getBarrier(b, op, operands, Signal::Empty);
  Value condition =
      op.getCondition() ? operands.getCondition().front() : Value();
  if (getNumThreads(op) == 1)
    return b.when(condition, [&] {
      NVVM::MBarrierArriveOp::create(b, b.getI64Type(), empty, Value());
    });
  if (!getRing(op).getMulticast())
    return arriveAsWarp(b, empty, condition);
  // Lane r tells block r. The arrival publishes no data, and at the cluster's
  // scope it would cost a memory barrier for the whole GPU.
  NVVM::SyncWarpOp::create(b, b.i32(-1));
  Value lane = b.rem(b.threadId(), kWarpSize);
  Value blocks = b.i32(op->getParentOfType<KernelOp>().getCluster());
  b.when(b.both(b.less(lane, blocks), condition), [&] {
    NVVM::MBarrierArriveOp::create(b, Type(), b.inBlock(empty, lane), Value());
  });
}

static Registers lowerBuffer(ThreadBuilder &b, BufferOp op,
                             Operands<BufferOp> operands) {
  RingOp ring = getRing(op);
  auto whole = cast<SharedType>(
      cast<TypeAttr>(ring.getBuffers()[op.getIndex()]).getValue());
  Value first = b.shared((*ring.getOffsets())[op.getIndex()] +
                         op.getFirstRow() * whole.getRowBytes());
  return {b.advance(first, b.mul(operands.getCursor()[0], whole.getBytes()))};
}

static Registers getCoordinates(auto operands) {
  Registers all = {operands.getInner().front(), operands.getOuter().front()};
  llvm::append_range(all, operands.getLayer());
  return all;
}

static void lowerCopy(ThreadBuilder &b, CopyOp op, Operands<CopyOp> operands) {
  Value target = operands.getBuffer().front(), blocks, policy;
  if (op.getMulticast()) {
    int64_t cluster = op->getParentOfType<KernelOp>().getCluster();
    blocks = b.constant(b.getI16Type(), (1 << cluster) - 1);
    auto space = static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster);
    target = LLVM::AddrSpaceCastOp::create(
        b, LLVM::LLVMPointerType::get(b.getContext(), space), target);
  }
  if (op.getStreaming())
    policy = b.streamingPolicy();
  NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
      b, target, operands.getMap().front(), getCoordinates(operands),
      getBarrier(b, op, operands, Signal::Full), ValueRange(), blocks, policy,
      NVVM::TMALoadMode::TILE, /*isCTAOnly=*/!op.getMulticast(),
      NVVM::CTAGroupKindAttr(), Value());
}

static void lowerPrefetchBox(ThreadBuilder &b, PrefetchBoxOp,
                             Operands<PrefetchBoxOp> operands) {
  NVVM::CpAsyncBulkTensorPrefetchOp::create(
      b, operands.getMap().front(), getCoordinates(operands), ValueRange(),
      NVVM::TMALoadMode::TILE, Value());
}

static void lowerInitBarriers(ThreadBuilder &b, InitBarriersOp op,
                              Operands<InitBarriersOp>) {
  b.when(b.equal(b.threadId(), 0), [&] {
    for (auto [offset, arrivals] : llvm::zip(op.getOffsets(), op.getArrivals()))
      NVVM::MBarrierInitOp::create(b, b.shared(offset), b.i32(arrivals),
                                   Value());
    NVVM::FenceMbarrierInitOp::create(b);
  });
}

static void lowerFenceReads(ThreadBuilder &b, FenceReadsOp,
                            Operands<FenceReadsOp>) {
  b.fenceAsyncProxy();
}

static void lowerArrive(ThreadBuilder &b, ArriveOp, Operands<ArriveOp>) {
  NVVM::ClusterArriveRelaxedOp::create(b, UnitAttr());
}

static void lowerJoin(ThreadBuilder &b, JoinOp op, Operands<JoinOp>) {
  if (op.getScope() == Scope::Block)
    b.synchronize(op);
  else
    NVVM::ClusterWaitOp::create(b, UnitAttr());
}

/// Barriers 0 and 1 are those of the block and of its first role.
static constexpr int64_t kFirstTurnBarrier = 2;

static void lowerAwaitTurn(ThreadBuilder &b, AwaitTurnOp op,
                           Operands<AwaitTurnOp> operands) {
  NVVM::BarrierOp::create(
      b, Type(), b.add(operands.getWarpgroup().front(), kFirstTurnBarrier),
      b.i32(getNumThreads(op)), NVVM::BarrierReductionAttr(), Value());
}

static void lowerPassTurn(ThreadBuilder &b, PassTurnOp op,
                          Operands<PassTurnOp> operands) {
  Value other = flip(b, operands.getWarpgroup().front());
  NVVM::BarrierArriveOp::create(b, b.add(other, kFirstTurnBarrier),
                                b.i32(getNumThreads(op)));
}

void tile::addRingLowerings(Lowerings &lowerings) {
  lowerings.add(lowerRing, lowerFirst, lowerNext, lowerAcquire, lowerCommit,
                lowerWait, lowerRelease, lowerBuffer, lowerCopy,
                lowerPrefetchBox, lowerInitBarriers, lowerFenceReads,
                lowerArrive, lowerJoin, lowerAwaitTurn, lowerPassTurn);
}
