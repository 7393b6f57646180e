//===- Sections.cpp - Several kernels in one launch -----------------------===//
//
// Each section is built as a kernel of its own, so no skeleton knows of the
// others. Here the bodies become the arms of one branch, and each gets a range
// of the grid's blocks, which it sees as a whole grid.
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::lowering;

/// Deals `available` clusters out to sections that have `demands` units of
/// work, so that all end after the same, least number of waves.
static SmallVector<Index> shareEvenly(ArrayRef<Index> demands,
                                      Index available) {
  auto countClusters = [&](Index waves) {
    Index sum = available.like(0);
    for (Index demand : demands)
      sum = sum + demand.ceilDiv(waves);
    return sum;
  };
  Index all = countClusters(available.like(1)).max(1);
  // Each section but one may waste a cluster, so this many waves always do.
  auto wasted = static_cast<int64_t>(demands.size() - 1);
  Index waves = all.ceilDiv(available.max(wasted + 1) - wasted);
  Index least = all.ceilDiv(available);
  for (Index fewer : {least + 1, least})
    waves = (countClusters(fewer) <= available).select(fewer.min(waves), waves);
  return llvm::map_to_vector(
      demands, [&](Index demand) { return demand.ceilDiv(waves); });
}

void KernelBuilder::adoptSections(std::list<KernelBuilder> built,
                                  Sharer share) {
  if (!share)
    share = shareEvenly;
  sections = std::move(built);
  tile::KernelOp first = sections.front().kernel;
  replacesPrevious = sections.front().replacesPrevious;
  kernel->setAttrs(first->getAttrDictionary());
  auto cluster = static_cast<int64_t>(first.getCluster());

  // The grid is computed before the arguments, which find its results here.
  struct Range {
    Value sms, end;
  };
  auto ranges = std::make_shared<SmallVector<Range>>();
  setGrid([this, ranges, cluster, share](Host &host) {
    auto getBlocks = [&](const KernelBuilder &section, Index sms) {
      llvm::SaveAndRestore<Value> own(host.ownSms, sms);
      return Index(host.b, section.grid(host));
    };
    Index sms = host.getSms(), end = sms.like(0);
    SmallVector<Index> demands;
    for (const KernelBuilder &section : sections)
      demands.push_back(getBlocks(section, sms.like(INT32_MAX)) / cluster);
    ranges->clear();
    for (auto [section, clusters] :
         llvm::zip(sections, share(demands, (sms / cluster).max(1)))) {
      end = end + getBlocks(section, clusters * cluster);
      ranges->push_back({clusters * cluster, end});
    }
    return end;
  });

  Index block = getId(tile::Id::Block);
  SmallVector<Index> bounds = {block.like(0)};
  Values conditions;
  for (size_t i = 0; i < sections.size(); ++i) {
    bounds.emplace_back(b, addParameter(b.getI32Type(), [=](Host &host) {
                          return Index(host.b, (*ranges)[i].end).to(32);
                        }));
    if (i + 1 < sections.size())
      conditions.push_back(block < bounds.back());
  }
  auto choice = tile::SectionsOp::create(b, conditions, sections.size());

  for (auto [i, section] : llvm::enumerate(sections)) {
    tile::KernelOp own = section.kernel;
    assert(own.getThreads() == kernel.getThreads() &&
           own.getCluster() == kernel.getCluster());
    kernel.setEmptyMaps(kernel.getEmptyMaps() || own.getEmptyMaps());
    kernel.setPlannedBytes(
        std::max(kernel.getPlannedBytes(), own.getPlannedBytes()));
    for (auto [parameter, value] :
         llvm::zip(own.getBody()->getArguments(), section.arguments))
      parameter.replaceAllUsesWith(addParameter(
          parameter.getType(), [ranges, i = i, value = value](Host &host) {
            llvm::SaveAndRestore sms(host.ownSms, (*ranges)[i].sms);
            return value(host);
          }));

    Block *body = b.createBlock(&choice.getSections()[i]);
    Value number = block - bounds[i], count = bounds[i + 1] - bounds[i];
    own.walk([&](tile::IdOp id) {
      if (id.getKind() == tile::Id::Block)
        id.replaceAllUsesWith(number);
      else if (id.getKind() == tile::Id::Blocks)
        id.replaceAllUsesWith(count);
    });
    body->getOperations().splice(body->end(), own.getBody()->getOperations());
    own.erase();
    section.kernel = {};
  }
}
