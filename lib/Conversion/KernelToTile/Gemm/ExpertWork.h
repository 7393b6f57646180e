//===- ExpertWork.h - The tiles of a GEMM over experts --------------------===//
//
// Only the device knows how many rows each expert has. One warp of each block
// works the tiles out, and posts a notice of each in shared memory: the expert,
// the place, and with ids the slots that are its rows.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTWORK_H
#define KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTWORK_H

#include "Work.h"

namespace kiln::lowering {

class ExpertWork : public WorkSource {
public:
  /// The program of the role that posts the notices, if there are roles.
  virtual void post() {}
};

/// For blocks with roles, which stay resident unless they split K.
std::unique_ptr<ExpertWork> createPostedWork(const Gemm &gemm);
/// A block for each tile that there could be.
std::unique_ptr<WorkSource> createExpertTilePerBlock(const Gemm &gemm);

} // namespace kiln::lowering

#endif // KILN_CONVERSION_KERNELTOTILE_GEMM_EXPERTWORK_H
