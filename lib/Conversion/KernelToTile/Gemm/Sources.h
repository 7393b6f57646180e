//===- Sources.h - How operands reach a stage -----------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_SOURCES_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_SOURCES_H

#include "Stages.h"
#include "Work.h"

namespace kiln::lowering {

/// Fills some of a slot's buffers. Whoever runs it keeps the stage's barriers.
class Source {
public:
  virtual ~Source() = default;

  /// Runs before a block's first tile, while the previous kernel drains.
  virtual void warmUp(const Work &work) {}
  /// Asks L2 for what `deliver` will read.
  virtual void prefetch(const Work &work, Index block) {}
  /// Loads to registers what passes through them. The stage need not be free.
  virtual Values fetch(const Work &work, Index block) { return {}; }
  /// What that takes of each thread.
  virtual int64_t countRegisters() const { return 0; }
  /// Writes the `block`th block of K, or starts its copy.
  virtual void deliver(const Work &work, Index block, const Slot &slot,
                       const Values &fetched) = 0;

  /// Whether it brings codes of a right operand, which the previous kernel may
  /// have no part in.
  virtual bool bringsWeights() const { return false; }
};

using Sources = llvm::SmallVector<std::unique_ptr<Source>>;

// CodeSources.cpp

/// For one thread, by TMA. What is `streamed` displaces nothing in L2.
std::unique_ptr<Source> createTmaSource(const Gemm &gemm,
                                        const Operand &operand, bool streamed);
/// For all threads of a block, by cp.async.
std::unique_ptr<Source> createAsyncCopySource(const Gemm &gemm,
                                              const Operand &operand);

// GatheredSources.cpp: for `threads` together, by cp.async.

/// The left operand's rows.
std::unique_ptr<Source> createGatheredCodeSource(const Gemm &gemm,
                                                 int64_t threads);
/// Along ScaleRoute::Copied, what TMA cannot bring.
std::unique_ptr<Source> createGatheredScaleSource(const Gemm &gemm,
                                                  int64_t threads);

// EncodedSources.cpp: by TMA and by cp.async, for weights that are decoded.

void addEncodedTmaSources(Sources &sources, const Gemm &gemm,
                          const Operand &operand, bool streamed);
void addEncodedAsyncSources(Sources &sources, const Gemm &gemm,
                            const Operand &operand);

// ScaleSources.cpp

/// Has a warp ask L2 for the scales of a tile's square blocks of weights. The
/// first would otherwise come from DRAM while all waits.
void prefetchBlockScales(const Gemm &gemm, const Work &work);
/// For one thread, along ScaleRoute::Copied.
Sources createCopiedScaleSources(const Gemm &gemm);
/// For one warp, along ScaleRoute::Fed.
Sources createFedScaleSources(const Gemm &gemm);

// Producers.cpp: the roles that fill a ring from any sources.

/// One thread fills each stage. `teams` of them take turns, and this is the
/// `team`th.
void buildCopyRole(const Gemm &gemm, WorkSource &work, const Ring &ring,
                   const Sources &sources, Index team, int64_t teams);
/// `teams` of warps take turns, and this is the `team`th.
void buildFeedRole(const Gemm &gemm, WorkSource &work, const Ring &ring,
                   const Sources &sources, Index team, int64_t teams);

/// Has TMA fill `buffer`, which is part of a ring's stage.
void copyBox(Builder &b, mlir::Value map, std::array<Index, 2> coordinates,
             mlir::Value buffer, bool multicast = false, bool streamed = false);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_SOURCES_H
