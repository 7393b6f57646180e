//===- Choice.cpp - A decision of the cost model that can be taken back ---===//

#include "kiln/Dialect/Kernel/Analysis/Choice.h"

using namespace mlir;
using namespace kiln;

Attribute kernel::getChoice(FusionOp fusion, Schedule schedule, bool aligned) {
  Attribute problem = fusion->getAttr(kModelledAttrName);
  if (!problem)
    return {};
  // Pipelines that differ only in their ring need the same registers.
  if (auto *pipeline = std::get_if<Pipeline>(&schedule)) {
    pipeline->stages = 0;
    pipeline->multicast = {1, 1};
  }
  Builder b(fusion);
  return b.getArrayAttr({problem, b.getBoolAttr(aligned),
                         getScheduleAttr(b.getContext(), {schedule})});
}
