//===- Allocate.cpp - Place shared memory and derive the barriers ---------===//

#include "kiln/Dialect/Tile/IR/Tile.h"
#include "kiln/Dialect/Tile/Transforms/Passes.h"
#include "kiln/Hardware/Gpu.h"
#include "kiln/Layout/Exchange.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/SetVector.h"

namespace kiln::tile {
#define GEN_PASS_DEF_TILEALLOCATE
#include "kiln/Dialect/Tile/Transforms/Passes.h.inc"
} // namespace kiln::tile

using namespace mlir;
using namespace kiln;
using namespace kiln::tile;

namespace {

/// The buffer that `op` reads with ordinary loads; null if it reads none.
/// Encoded weights do not count, since whoever copies them makes their fence.
BufferOp getReadBuffer(Operation *op) {
  return isa<ReadOp>(op) ? op->getOperand(0).getDefiningOp<BufferOp>()
                         : BufferOp();
}

/// Whether `op` may release the stage of `read`. Two cursors that one loop
/// carries are of different stages.
bool mayRelease(Operation &op, Operation *read) {
  Value cursor = getReadBuffer(read).getCursor();
  auto isCarried = [&](Value value) {
    return llvm::is_contained(op.getBlock()->getArguments(), value);
  };
  return op
      .walk([&](ReleaseOp release) {
        return release.getCursor() != cursor && isCarried(cursor) &&
                       isCarried(release.getCursor())
                   ? WalkResult::advance()
                   : WalkResult::interrupt();
      })
      .wasInterrupted();
}

/// Puts a fence between the `reads` and the next release, or their block's end.
/// A read runs under a product, and so does its fence, which at the release
/// would delay the next one. It also follows any other reads, so that all are
/// in flight together.
void fenceReads(const llvm::SetVector<Operation *> &reads) {
  llvm::SetVector<Block *> blocks;
  for (Operation *read : reads)
    blocks.insert(read->getBlock());
  for (Block *block : blocks) {
    Operation *last = nullptr;
    auto fence = [&] {
      if (Operation *read = std::exchange(last, nullptr)) {
        OpBuilder builder(read->getContext());
        builder.setInsertionPointAfter(read);
        FenceReadsOp::create(builder, read->getLoc());
      }
    };
    for (Operation &op : *block) {
      if (reads.contains(&op) || (last && getReadBuffer(&op)))
        last = &op;
      else if (last && mayRelease(op, last))
        fence();
    }
    fence();
  }
}

/// Whether an `Op` within `parent` that passes `test` fills a buffer of `ring`.
template <typename Op>
bool holds(Operation *parent, Value ring, bool (*test)(Op) = nullptr) {
  return parent
      ->walk([&](Op op) {
        auto buffer = op.getBuffer().template getDefiningOp<BufferOp>();
        return buffer && buffer.getRing() == ring && (!test || test(op))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool holdsFence(RoleOp role) {
  return role.walk([](FenceReadsOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

bool isAsynchronous(GatherOp op) {
  return isa<PointerType>(op.getPointer().getType());
}

bool endsAtOnce(GatherOp op) { return !isAsynchronous(op); }

/// In a crew, each thread arrives for its copies from global memory, and each
/// warp for its writes. The tensor cores see either only after a fence. The
/// readers make that one if there are such copies, for which it would wait.
int64_t countArrivals(CommitOp commit, RoleOp role) {
  if (role && role.getTeam() == Team::Warpgroups)
    return role.getWarps();
  if (!role || role.getTeam() != Team::Crew)
    return 1;
  Value ring = commit.getRing();
  commit.setGathered(holds<GatherOp>(role, ring, isAsynchronous));
  commit.setWritten(holds<WriteOp>(role, ring) ||
                    holds<GatherOp>(role, ring, endsAtOnce));
  if (!commit.getGathered() && holds<GatherOp>(role, ring)) {
    OpBuilder builder(commit);
    FenceReadsOp::create(builder, commit.getLoc());
  }
  return (commit.getGathered() ? getNumThreads(commit) : 0) +
         (commit.getWritten() || !commit.getGathered() ? role.getWarps() : 0);
}

/// The fence follows the reads that follow a wait, so that one serves both.
void fenceWaits(RingOp ring) {
  for (Operation *wait :
       llvm::make_filter_range(ring->getUsers(), llvm::IsaPred<WaitOp>)) {
    Operation *last = wait;
    while (last->getNextNode() &&
           !last->getNextNode()->hasTrait<OpTrait::IsTerminator>() &&
           (isa<ReadOp, PinOp>(last->getNextNode()) ||
            isPure(last->getNextNode())))
      last = last->getNextNode();
    if (isa_and_nonnull<FenceReadsOp>(last->getNextNode()))
      continue;
    OpBuilder builder(wait->getContext());
    builder.setInsertionPointAfter(last);
    FenceReadsOp::create(builder, wait->getLoc());
  }
}

/// Only stages that were freed share their memory: reductions need little, and
/// a ring lives as long as its kernel.
class Allocator {
public:
  /// `body` is the kernel's, or that of one of its sections.
  Allocator(KernelOp kernel, Block *body) : kernel(kernel), body(body) {}

  LogicalResult run() {
    for (RingOp ring : body->getOps<RingOp>())
      place(ring);
    WalkResult result = body->walk([&](Operation *op) -> WalkResult {
      if (auto stages = dyn_cast<StagesOp>(op))
        stages.setOffset(
            allocate(stages.getCount() * stages.getType().getBytes(),
                     stages.getType().getBuffer().getAlignment()));
      if (auto sort = dyn_cast<SortSlotsOp>(op))
        sort.setScratch(allocate(SortSlotsOp::kScratchBytes, kMaxAccessBytes));
      if (auto exchange = dyn_cast<ExchangeOp>(op))
        place(exchange);
      if (isa<FreeStagesOp>(op))
        peak = std::max(peak, std::exchange(size, 0));
      if (auto reduce = dyn_cast<ReduceOp>(op))
        return place(reduce);
      if (auto scatter = dyn_cast<ReduceScatterOp>(op))
        return place(scatter);
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      return failure();
    placeCopiesOut();
    uint64_t bytes = std::max(peak, size);
    if (bytes > kernel.getPlannedBytes().value_or(bytes))
      return kernel.emitOpError("needs ")
             << bytes << " bytes of shared memory, and its schedule planned "
             << *kernel.getPlannedBytes();
    kernel.setSharedBytes(std::max(bytes, kernel.getSharedBytes().value_or(0)));
    synchronize();
    return success();
  }

private:
  int64_t allocate(int64_t bytes, int64_t alignment) {
    int64_t offset = llvm::alignTo(size, alignment);
    size = offset + bytes;
    return offset;
  }

  int64_t addBarrier(Operation *user, int64_t count) {
    Operation *top = body->findAncestorOpInBlock(*user);
    if (!firstUser || top->isBeforeInBlock(firstUser))
      firstUser = top;
    offsets.push_back(allocate(kBarrierBytes, kBarrierBytes));
    arrivals.push_back(count);
    return offsets.back();
  }

  /// A buffer's stages lie together. The barriers that say "full" come first,
  /// then those that say "empty".
  void place(RingOp ring) {
    auto types = llvm::to_vector(ring.getBuffers().getAsValueRange<TypeAttr>());
    SmallVector<int64_t> places;
    for (Type type : types) {
      SharedBuffer buffer = cast<SharedType>(type).getBuffer();
      places.push_back(allocate(ring.getStages() * buffer.getBytes(),
                                buffer.getAlignment()));
    }
    ring.setOffsets(places);

    llvm::SetVector<int64_t> copied;
    llvm::MapVector<Operation *, int64_t> writers, readers;
    bool copierFences = false;
    for (Operation *user : ring->getUsers()) {
      auto role = user->getParentOfType<RoleOp>();
      if (auto copy = dyn_cast<CopyOp>(user)) {
        copied.insert(copy.getBuffer().getDefiningOp<BufferOp>().getIndex());
        ring.setMulticast(ring.getMulticast() || copy.getMulticast());
      } else if (auto commit = dyn_cast<CommitOp>(user)) {
        writers[role] = countArrivals(commit, role);
      } else if (isa<AcquireOp>(user)) {
        copierFences |=
            role && role.getTeam() == Team::Thread && holdsFence(role);
      } else if (isa<ReleaseOp>(user)) {
        readers[role] =
            role ? role.getWarps() : getNumThreads(user) / kWarpSize;
      }
    }
    // A ring that is filled only once needs no release.
    int64_t readingWarps =
        std::max<int64_t>(llvm::sum_of(llvm::make_second_range(readers)), 1);
    int64_t copiedBytes = 0;
    for (int64_t index : copied)
      copiedBytes += cast<SharedType>(types[index]).getBytes();
    ring.setCopiedBytes(copiedBytes);

    llvm::SetVector<Operation *> reads;
    body->walk([&](Operation *read) {
      BufferOp buffer = getReadBuffer(read);
      if (buffer && buffer.getRing() == ring &&
          copied.contains(buffer.getIndex()))
        reads.insert(read);
    });
    if (!copierFences)
      fenceReads(reads);
    if (holds<GatherOp>(ring->getParentOp(), ring, isAsynchronous))
      fenceWaits(ring);

    // A multicast overwrites the stage in every block, so it must wait for
    // the readers of all of them.
    if (ring.getMulticast()) {
      readingWarps *= kernel.getCluster();
      signalsUntilTheEnd = true;
    }
    ring.setBarriers(llvm::alignTo(size, kBarrierBytes));
    for (int64_t count :
         {llvm::sum_of(llvm::make_second_range(writers)), readingWarps})
      for (uint64_t stage = 0; stage < ring.getStages(); ++stage)
        addBarrier(ring, count);
  }

  template <typename Op>
  LogicalResult placeExchange(Op op) {
    for (Operation *parent = op->getParentOp(); parent != kernel;
         parent = parent->getParentOp())
      if (isa<LoopLikeOpInterface>(parent))
        return op.emitOpError("spans the cluster, so it cannot be in a loop");
    op.setBarrier(addBarrier(op, 1));
    return success();
  }

  LogicalResult place(ReduceOp op) {
    ReduceOp::Digits digits = op.getDigits();
    if (digits.getNumPartials() == 1)
      return success();
    int64_t results = op.getType().getNumElements();
    int64_t needed = results * digits.getNumPartials() * sizeof(float);
    op.setScratch(allocate(needed, kMaxAccessBytes));
    if (digits.blocks.empty())
      return success();
    if (product(digits.blocks) != static_cast<int64_t>(kernel.getCluster()))
      return op.emitOpError("must span all of the cluster or none of it");
    return placeExchange(op);
  }

  void place(ExchangeOp op) {
    const Layout &layout = getLayout(op.getType());
    if (Exchange::plan(layout, static_cast<int>(op.getDim()),
                       op.getPeriodAttr().getInt(),
                       op.getDistanceAttr().getInt())
            .route == Exchange::Route::SharedMemory)
      op.setScratch(allocate(layout.getNumRegisters() * getNumThreads(op) *
                                 op.getType().getElementTypeBitWidth() / 8,
                             kMaxAccessBytes));
  }

  LogicalResult place(ReduceScatterOp op) {
    int64_t share = getLayout(op.getType()).getNumRegisters() *
                    getNumThreads(op) * sizeof(float);
    int64_t needed = share * (kernel.getCluster() - 1);
    if (!op.getDrained()) {
      op.setScratch(allocate(needed, kMaxAccessBytes));
      return placeExchange(op);
    }
    // The ring was placed first, and its barriers follow its stages.
    op.setScratch(std::exchange(drainedBytes, drainedBytes + needed));
    auto rings = body->getOps<RingOp>();
    if (rings.empty() ||
        drainedBytes > static_cast<int64_t>(*(*rings.begin()).getBarriers()))
      return op.emitOpError("needs a ring of at least ")
             << drainedBytes << " bytes";
    return placeExchange(op);
  }

  void placeCopiesOut() {
    SmallVector<CopyOutOp> copies;
    body->walk([&](CopyOutOp op) { copies.push_back(op); });
    // Each buffer's size, and its last turn in the previous round.
    llvm::MapVector<uint64_t, int64_t> sizes;
    DenseMap<uint64_t, int64_t> turns, places;
    for (auto [i, op] : llvm::enumerate(copies)) {
      int64_t &bytes = sizes[op.getBuffer()];
      bytes = std::max(bytes, 2 * op.getTile().getType().getNumElements());
      turns[op.getBuffer()] = i - copies.size();
    }
    for (auto [buffer, bytes] : sizes)
      places[buffer] = allocate(bytes, kSwizzleAlignment);
    for (auto [i, op] : llvm::enumerate(copies)) {
      op.setScratch(places[op.getBuffer()]);
      op.setPending(i - std::exchange(turns[op.getBuffer()], i) - 1);
    }
  }

  /// Joining the cluster is put off until a barrier is needed, so that the
  /// loads before that point overlap the wait for the other blocks to start.
  void synchronize() {
    if (offsets.empty())
      return;
    Location loc = kernel.getLoc();
    bool cluster = kernel.getCluster() > 1;
    auto builder = OpBuilder::atBlockBegin(body);
    InitBarriersOp::create(builder, loc, offsets, arrivals);
    if (cluster)
      ArriveOp::create(builder, loc);
    builder.setInsertionPoint(firstUser);
    JoinOp::create(builder, loc, cluster ? Scope::Cluster : Scope::Block);
    if (signalsUntilTheEnd) {
      builder.setInsertionPointToEnd(body);
      ArriveOp::create(builder, loc);
      JoinOp::create(builder, loc, Scope::Cluster);
    }
  }

  KernelOp kernel;
  Block *body;
  int64_t size = 0, peak = 0, drainedBytes = 0;
  SmallVector<int64_t> offsets, arrivals;
  Operation *firstUser = nullptr;
  bool signalsUntilTheEnd = false;
};

struct TileAllocatePass : tile::impl::TileAllocateBase<TileAllocatePass> {
  void runOnOperation() override {
    getOperation()->walk([&](KernelOp kernel) {
      if (kernel.getSharedBytes())
        return;
      SmallVector<Block *> bodies;
      for (SectionsOp choice : kernel.getOps<SectionsOp>())
        for (Region &section : choice.getSections())
          bodies.push_back(&section.front());
      if (bodies.empty())
        bodies = {kernel.getBody()};
      for (Block *body : bodies)
        if (failed(Allocator(kernel, body).run()))
          return signalPassFailure();
    });
  }
};

} // namespace
