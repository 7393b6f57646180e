//===- ExpertWork.h - The work sources of a GEMM over experts -------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTWORK_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTWORK_H

#include "ExpertTiles.h"
#include "Work.h"

namespace kiln::lowering {

/// Work that the warps read from notices.
class ExpertWork : public WorkSource {
public:
  /// That depends on the ids, so the schedule says what to expect.
  bool readsWeightsOnce() const override {
    return gemm.pipeline.eviction.streamLoads;
  }

protected:
  explicit ExpertWork(const Gemm &gemm);
  /// Visits the tile of `notice`, as its expert's.
  Values take(const Notice &notice, Index rows, Index isFirst, Values carried,
              Visitor visit);

  const Gemm &gemm;
  Builder &b;
  KernelBuilder &kernel;
  Finder finder;
  /// Along K.
  int64_t steps;
};

/// For blocks with roles, which stay resident unless they split K. One role
/// posts the notices in a ring, from which all others read.
class PostedWork : public ExpertWork {
public:
  explicit PostedWork(const Gemm &gemm);

  /// That of the role that is being built.
  tile::Team team = {};

  /// The program of the role that posts.
  virtual void post();
  void forEach(Values carried, Visitor visit) override;
  void reach(const Work &work, Index step) override;

protected:
  /// `carried` ends in whether the block has had no tile yet.
  virtual Values heed(const Notice &notice, Index rows, Values carried,
                      Visitor visit);
  Notice getNotice(mlir::Value cursor) const;
  /// One of the counters that the sort has zeroed.
  mlir::Value getCounter(Index number);
  void awaitChoices();
  /// Waits until the next tile should be claimed, given the `last` notice.
  void awaitRequest(mlir::Value last);
  void request();

  mlir::Value ring;
  int64_t notices;

private:
  llvm::SmallVector<mlir::Type> types;
  /// If there is such a ring, a block asks in it for its next tile, when it
  /// reaches that step.
  mlir::Value requests;
  int64_t lastCall;
  /// The notice of the role that is being built.
  mlir::Value at;
};

std::unique_ptr<PostedWork> createPostedWork(const Gemm &gemm);
/// Work that also does that of the next launch. Null if the GEMM cannot.
std::unique_ptr<PostedWork> createCombiningWork(const Gemm &gemm);
/// A block for each tile that there could be.
std::unique_ptr<WorkSource> createExpertTilePerBlock(const Gemm &gemm);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTWORK_H
