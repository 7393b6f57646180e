//===- Prologue.cpp - The launches that a GEMM of a few rows takes in -----===//

#include "kiln/Dialect/Kernel/Analysis/Prologue.h"

#include "kiln/Dialect/Kernel/IR/Signature.h"
#include "kiln/Schedule/Mapped.h"
#include "kiln/Schedule/SumOrder.h"

using namespace mlir;
using namespace kiln;
using namespace kiln::kernel;

/// Every block takes the rows one after another. On an H100, that takes longer
/// than a launch of their own from 4 rows on.
static constexpr int64_t kMostRows = 2;
/// What the guests of one block may move. A second row hides under nothing, and
/// pays only while they move little for each launch that they save.
static constexpr double kMostBytes = 96 << 10, kMostBytesOfLaunch = 32 << 10;
static constexpr size_t kMostGuests = 3;

//===----------------------------------------------------------------------===//
// Room
//===----------------------------------------------------------------------===//

std::optional<GuestTiling> Guest::fit(int64_t warps, const Gpu &gpu) const {
  // That for the most rows has the widest vectors.
  Attribute own = plan.getFusion().getSchedulesAttr().getValue().back();
  return GuestTiling::fit(plan.getProblem(),
                          std::get<Tiling>(getVariant(own).schedule), warps,
                          gpu);
}

int64_t kernel::countKeptBytes(Value buffer, int64_t m) {
  auto type = cast<RankedTensorType>(buffer.getType());
  SmallVector<int64_t> shape(type.getShape());
  llvm::replace(shape, ShapedType::kDynamic, m);
  type = type.clone(shape);
  BufferLayout layout = getBufferLayout(buffer);
  int64_t line = shape.empty() ? 1 : shape.end()[layout.columnMajor ? -2 : -1];
  int64_t elements =
      type.getNumElements() / line * *getLeadingDimension(type, layout);
  return llvm::alignTo(toBytes(type.getElementTypeBitWidth(), elements),
                       kCopyAlignment);
}

Problem Prologue::adapt(Problem section) const {
  section.products->gathersRows |= keepsLeft;
  return section;
}

int64_t Prologue::countSharedBytes(const Pipeline &pipeline, int64_t m,
                                   const Gpu &gpu) const {
  int64_t bytes = 0;
  for (const Guest &guest : guests) {
    bytes += guest.fit(4 * pipeline.warpgroups, gpu)
                 ->countSharedBytes(guest.plan.getProblem()) +
             2 * kCopyAlignment;
    for (Value buffer : guest.kept)
      bytes += countKeptBytes(buffer, m);
  }
  return bytes;
}

/// The ring may get shorter, as long as it still hides the memory's latency.
static bool hasRoom(const Prologue &prologue, const Plan &plan,
                    const Pipeline &whole, int64_t m, const Gpu &gpu) {
  constexpr int64_t enoughStages = 3;
  Gpu rest = gpu;
  rest.maxSharedBytesPerBlock -= prologue.countSharedBytes(whole, m, gpu);
  return llvm::all_of(plan.getSections(), [&](const Plan &section) {
    Problem problem = prologue.adapt(section.getProblem());
    auto p = std::get<Pipeline>(adaptToSection(whole, problem));
    return !check(problem, p, rest) &&
           planGemm(problem, p, rest, /*aligned=*/true).stages >= enoughStages;
  });
}

std::optional<Pipeline> Prologue::fit(const Plan &host, Pipeline p, int64_t m,
                                      const Gpu &gpu) const {
  constexpr int64_t mostTileRows = 64;
  if (p.multicast != Pair{1, 1} || p.tile[0] > mostTileRows || p.remainder ||
      llvm::any_of(guests, [&](const Guest &guest) {
        return !guest.fit(4 * p.warpgroups, gpu);
      }))
    return std::nullopt;
  SumOrder order = getSumOrder(host.getProblem(), p);
  // Shallower stages waste less of what is left.
  while (!hasRoom(*this, host, p, m, gpu)) {
    if (p.depth % 2 != 0)
      return std::nullopt;
    p.depth /= 2;
    p.stages = 0;
  }
  if (getSumOrder(host.getProblem(), p) != order)
    return std::nullopt;
  return p;
}

static int64_t findMaxM(const Prologue &prologue, const Plan &plan, Extent rows,
                        const Gpu &gpu) {
  int64_t served = 0;
  for (Attribute attribute : plan.getFusion().getSchedulesAttr()) {
    Variant variant = getVariant(attribute);
    int64_t last =
        variant.serves(prologue.mostRows) ? prologue.mostRows : variant.maxM;
    auto fits = [&](int64_t m) {
      return prologue.fit(plan, std::get<Pipeline>(variant.schedule), m, gpu)
          .has_value();
    };
    if (!rows.isDynamic() && last == prologue.mostRows)
      return fits(last) ? last : 0;
    while (rows.isDynamic() && served < last) {
      if (!fits(served + 1))
        return served;
      ++served;
    }
  }
  return served;
}

//===----------------------------------------------------------------------===//
// Guests
//===----------------------------------------------------------------------===//

namespace {

class Finder {
public:
  Finder(func::FuncOp entry, ArrayRef<Launch> launches, ArrayRef<Plan> plans)
      : launches(launches), plans(plans) {
    for (OpOperand &result : entry.front().getTerminator()->getOpOperands())
      if (auto argument =
              getResultInfo(entry, result.getOperandNumber()).overwrites)
        overwritten[result.get()] = entry.getArgument(*argument);
  }

  /// The rows of a GEMM that may have a prologue, in terms of the entry's m.
  std::optional<Extent> getRows(size_t host) const {
    const Problem &problem = plans[host].getProblem();
    if (!launches[host].fusion || !problem.products ||
        (problem.mapping && !problem.gathersRows()))
      return std::nullopt;
    Extent rows = problem.mapping ? problem.mapping->rows : problem.extents[0];
    bool isFew = rows.isDynamic() ? rows == Extent{1, 1}
                                  : rows.size > 0 && rows.size <= kMostRows;
    return isFew ? std::optional(rows) : std::nullopt;
  }

  /// Takes in launches from the last on, for as long as each is of use.
  std::optional<Prologue> absorb(size_t host, Extent rows) const {
    std::optional<Prologue> best;
    SmallVector<size_t> guests;
    for (size_t i = host; i-- > 0 && guests.size() < kMostGuests;) {
      // A few slots need no sort.
      if (!launches[i].fusion)
        continue;
      if (!canBeGuest(i, rows))
        break;
      guests.insert(guests.begin(), i);
      std::optional<Prologue> prologue = gather(guests, host, rows);
      if (!prologue)
        break;
      prologue->launches = static_cast<int64_t>(host - i);
      best = std::move(prologue);
    }
    return best;
  }

  /// Where the previous launch makes the ids in its prologue, so does this one.
  std::optional<Prologue> repeat(size_t host, Extent rows,
                                 const Prologue &previous) const {
    MapOp map = launches[host].map;
    size_t first = host - 1 - previous.launches;
    for (size_t i = first; map && i + 1 < host; ++i) {
      FusionOp fusion = launches[i].fusion;
      if (!fusion || fusion != map.getIds().getDefiningOp() ||
          llvm::any_of(previous.guests, [&](const Guest &guest) {
            return llvm::any_of(guest.kept, [&](Value buffer) {
              return llvm::is_contained(fusion.getInputs(), buffer);
            });
          }))
        continue;
      std::optional<Prologue> prologue = gather({i}, host, rows);
      if (prologue)
        prologue->mostRows = previous.mostRows;
      return prologue;
    }
    return std::nullopt;
  }

private:
  bool canBeGuest(size_t i, Extent rows) const {
    const Plan &plan = plans[i];
    const Problem &problem = plan.getProblem();
    return !launches[i].map && !problem.products && !problem.parts &&
           problem.extents[0] == rows && !problem.extents[1].isDynamic() &&
           problem.getGranule()[0] == 1 && !problem.ranksAlong[0] &&
           llvm::is_contained({int64_t{0}, kAll}, problem.getSegment(1)) &&
           plan.getSections().size() == 1 && plan.getLookups().empty() &&
           llvm::none_of(plan.getStores(), [](const Port &port) {
             return port.placement.run || port.placement.block[0] != 1;
           });
  }

  /// Whether a launch from `first` to `last` overwrites what `fusion` reads.
  /// Other blocks may not have read it yet.
  bool losesInput(FusionOp fusion, size_t first, size_t last) const {
    for (Launch launch : launches.slice(first, last - first + 1))
      for (Value result :
           launch.fusion ? launch.fusion.getResults() : ValueRange())
        if (llvm::is_contained(fusion.getInputs(),
                               overwritten.lookup(launch.resolve(result))))
          return true;
    return false;
  }

  enum class Use : uint8_t { None, Rows, Left, Other };

  /// The most demanding way in which the GEMM reads a buffer of the entry.
  Use getUse(size_t host, Value buffer) const {
    Launch launch = launches[host];
    auto isIt = [&](Value own) { return own && launch.resolve(own) == buffer; };
    Use use =
        launch.map && launch.map.getIds() == buffer ? Use::Rows : Use::None;
    for (Value input : launch.fusion.getInputs())
      if (isIt(input))
        use = std::max(
            use,
            launch.map && cast<ShapedType>(input.getType()).hasStaticShape()
                ? Use::Other
                : Use::Rows);
    for (const Plan &section : plans[host].getSections()) {
      auto reads = [&](const MatrixSource &source) {
        return source.value && isIt(section.getBuffer(source.value));
      };
      for (Operation *op : section.getDomain().getProducts()) {
        ProductOperands operands(op);
        if (reads(operands.values[0]) || reads(operands.scales[0]))
          use = std::max(use, Use::Left);
        if (reads(operands.values[1]) || reads(operands.scales[1]) ||
            reads(operands.zeros) || reads(operands.globalScale))
          return Use::Other;
      }
      if (llvm::any_of(section.getLookups(),
                       [&](const Port &port) { return isIt(port.buffer); }))
        return Use::Other;
    }
    return use;
  }

  /// Threads copy 16 bytes of a row at a time.
  bool canCopyLeft(size_t host) const {
    return llvm::all_of(plans[host].getSections(), [](const Plan &section) {
      const Products &products = *section.getProblem().products;
      return products.lhs.isKMajor && !products.k.isDynamic() &&
             products.k.size * products.lhs.format.bits / 8 % kMaxAccessBytes ==
                 0;
    });
  }

  std::optional<Prologue> gather(ArrayRef<size_t> guests, size_t host,
                                 Extent rows) const {
    Prologue prologue;
    for (auto [number, i] : llvm::enumerate(guests)) {
      FusionOp fusion = launches[i].fusion;
      Guest &guest = prologue.guests.emplace_back(Guest{plans[i], {}});
      for (Value result : fusion.getResults()) {
        Use use = getUse(host, result);
        if (use == Use::None &&
            llvm::none_of(guests.drop_front(number + 1), [&](size_t later) {
              return llvm::is_contained(launches[later].fusion->getOperands(),
                                        result);
            }))
          continue;
        BufferLayout layout = getBufferLayout(result);
        if (use == Use::Other || layout.strided || layout.swizzled ||
            (use == Use::Left && !canCopyLeft(host)))
          return std::nullopt;
        prologue.keepsLeft |= use == Use::Left;
        guest.kept.push_back(result);
      }
      if (guest.kept.empty() || losesInput(fusion, guests.front(), host))
        return std::nullopt;
    }
    auto isTooMuch = [&](int64_t m) {
      double bytes = 0;
      for (size_t i : guests)
        bytes += countBytes(plans[i].getProblem(), m);
      return bytes > (m > 1 ? kMostBytesOfLaunch * guests.size() : kMostBytes);
    };
    int64_t &most = prologue.mostRows;
    most = rows.isDynamic() ? kMostRows : rows.size;
    while (most > 0 && isTooMuch(most))
      --most;
    if (most < (rows.isDynamic() ? 1 : rows.size))
      return std::nullopt;
    return prologue;
  }

  ArrayRef<Launch> launches;
  ArrayRef<Plan> plans;
  /// The argument in whose buffer a result may lie.
  DenseMap<Value, Value> overwritten;
};

} // namespace

std::vector<std::optional<Prologue>>
kernel::findPrologues(func::FuncOp entry, ArrayRef<Launch> launches,
                      ArrayRef<Plan> plans, const Gpu &gpu) {
  std::vector<std::optional<Prologue>> all(launches.size());
  // In lockstep, no warp could fetch weights meanwhile.
  if (!gpu.hasWarpgroupMma)
    return all;
  Finder finder(entry, launches, plans);
  for (size_t i = 1; i < launches.size(); ++i) {
    std::optional<Extent> rows = finder.getRows(i);
    if (!rows)
      continue;
    const std::optional<Prologue> &previous = all[i - 1];
    all[i] = previous && previous->launches ? finder.repeat(i, *rows, *previous)
                                            : finder.absorb(i, *rows);
    if (all[i])
      all[i]->maxM = findMaxM(*all[i], plans[i], *rows, gpu);
  }
  return all;
}
