//===- Stages.h - The planned stages, in shared memory --------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_STAGES_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_STAGES_H

#include "Gemm.h"

namespace kiln::lowering {

class Stages;

/// One block of K within one stage, or one span of that.
struct Slot {
  const Stages &stages;
  /// Says which stage.
  mlir::Value cursor;
  int64_t number;
  /// Whose scales it gives. Its codes are those of the whole block.
  int64_t span = 0;

  /// Consecutive rows, or all, of one of the plan's buffers.
  mlir::Value get(unsigned buffer, int64_t firstRow = 0,
                  int64_t rows = 0) const;
};

class Stages {
public:
  virtual ~Stages() = default;

  Slot getSlot(mlir::Value cursor, int64_t number = 0) const {
    return {*this, cursor, number};
  }
  llvm::SmallVector<Slot> getSlots(mlir::Value cursor) const;
  llvm::SmallVector<Slot> getSpans(mlir::Value cursor) const;

protected:
  explicit Stages(const Gemm &gemm);

  const Gemm &gemm;
  /// Of each of the plan's buffers.
  llvm::SmallVector<tile::SharedType> types;

private:
  friend Slot;
  virtual mlir::Value getBuffer(const Slot &slot, unsigned buffer,
                                int64_t firstRow, int64_t rows) const = 0;
};

/// Stages with barriers, between roles that fill them and a role that reads.
class Ring final : public Stages {
public:
  explicit Ring(const Gemm &gemm);

  mlir::Value first() const { return tile::FirstOp::create(gemm.b); }
  mlir::Value next(mlir::Value at) const {
    return tile::NextOp::create(gemm.b, ring, at);
  }
  void acquire(mlir::Value at) const {
    tile::AcquireOp::create(gemm.b, ring, at);
  }
  void commit(mlir::Value at) const {
    tile::CommitOp::create(gemm.b, ring, at);
  }
  void wait(mlir::Value at) const { tile::WaitOp::create(gemm.b, ring, at); }
  void release(mlir::Value at, mlir::Value condition = {}) const {
    tile::ReleaseOp::create(gemm.b, ring, at, condition);
  }

private:
  mlir::Value getBuffer(const Slot &slot, unsigned buffer, int64_t firstRow,
                        int64_t rows) const override;

  mlir::Value ring;
};

/// Stages that all threads fill and read, in lockstep. A cursor is a stage's
/// number, and buffers are taken whole.
class PlainStages final : public Stages {
public:
  explicit PlainStages(const Gemm &gemm);

private:
  mlir::Value getBuffer(const Slot &slot, unsigned buffer, int64_t firstRow,
                        int64_t rows) const override;

  Values buffers;
};

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_STAGES_H
