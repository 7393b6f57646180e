//===- DecodingCost.cpp - How long a decoding GEMM takes ------------------===//
//
// An SM goes through its instructions, of 64 columns by 16 of K each, at the
// pace of the slowest of the decoder, the tensor cores and the path from L2.
// Memory must meanwhile deliver each weight once. The constants are set from
// timings on an H200 and an H100, and take no part in the fit of the other
// models.
//
//===----------------------------------------------------------------------===//

#include "kiln/Schedule/Cost.h"
#include "kiln/Schedule/Decoding.h"
#include "kiln/Schedule/Tiling.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <cmath>

using namespace kiln;
using namespace kiln::decoding;

/// Of one product's instruction, and of each that its decoder adds.
static constexpr double kIssueCycles = 14, kDecoderCycles = 1.7;
/// The share of the tensor cores' time that hides a decoder of FP8.
static constexpr double kHiddenShare = 0.4;
/// What a warp loses that has its scheduler to itself.
static constexpr double kLoneWarpShare = 0.15;
static constexpr double kStageCycles = 60;
/// For each warpgroup that meets at it.
static constexpr double kBarrierCycles = 70;
static constexpr double kL2BytesPerCycle = 48;
/// Of the rows that a crew of warps gathers for experts.
static constexpr double kGatheredBytesPerCycle = 23;
static constexpr double kLatencyMicroseconds = 0.9;
static constexpr double kLaunchMicroseconds = 2, kClusterMicroseconds = 0.8,
                        kTailMicroseconds = 1.5;
/// For each sum that passes between teams or blocks, and each byte of a result.
static constexpr double kExchangeCycles = 0.1, kStoreCycles = 0.04;

/// Like a maximum, but what is nearly as slow adds a little.
static double join(std::initializer_list<double> times, double exponent) {
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, exponent);
  return std::pow(sum, 1 / exponent);
}

/// What a thread runs to decode its eight weights of one instruction, roughly.
static double countDecoderInstructions(const Encoding &encoding) {
  const ElementInfo &code = getInfo(encoding.code);
  bool hasTables = getInfo(encoding.weight).isFP8();
  double perGroup = encoding.scales.isArranged ? 3 : 8;
  if (hasTables)
    perGroup += encoding.zeros ? 32 : code.isInteger() ? 24 : 20;
  double count = encoding.block[1] == kAll
                     ? 0
                     : perGroup * kStepElements / encoding.block[1];
  if (hasTables)
    return count + (encoding.isArranged && !code.isInteger() ? 21 : 15);
  if (hasHeadroom(encoding) && encoding.hasGlobalScale)
    return count + 19;
  if (hasHeadroom(encoding))
    return count + (code.isInteger() && !encoding.zeros ? 9 : 13);
  bool isNarrow =
      !encoding.hasGlobalScale && (encoding.scales.type == encoding.weight ||
                                   getInfo(encoding.scales.type).bits == 8);
  return count + (isNarrow ? 15 : 30) + (encoding.isArranged ? 0 : 8);
}

/// For a step of one slab, given the cycles of what else the decoder's threads
/// do for it and of their reads.
static double getStepCycles(const Products &products, const Encoding &encoding,
                            const Pipeline &p, const Gpu &gpu,
                            double promoting = 0, double reads = 0) {
  double inMma = countStepsInMma(products.lhs.format.bits);
  double tensor =
      kSlabLines * kStepElements * p.tile[0] / gpu.mmaPerCycle / inMma;
  double decoder = kIssueCycles / inMma + promoting +
                   kDecoderCycles * countDecoderInstructions(encoding);
  return inMma > 1
             ? join({decoder + (1 - kHiddenShare) * tensor, tensor, reads}, 6)
             : join({decoder, tensor, reads}, 2);
}

bool decoding::isSlowerThanMemory(const Products &products, const Pipeline &p,
                                  const Gpu &gpu) {
  // A single wave leaves some SMs idle.
  constexpr double busyShare = 0.9;
  double bytesPerCycle = gpu.memoryBytesPerMicrosecond /
                         gpu.cyclesPerMicrosecond / (busyShare * gpu.sms);
  const Format &format = products.rhs.front().format;
  return getStepCycles(products, *format.encoding, p, gpu) * bytesPerCycle >
         toBytes(format.bits, kSlabLines * kStepElements);
}

namespace {
class Model {
public:
  Model(const Problem &problem, const Pipeline &p, const Gpu &gpu)
      : problem(problem), products(*problem.products), p(p), gpu(gpu),
        plan(decoding::plan(problem, p, gpu)),
        stageBytes(plan.stage.getBytes(1, /*hasBarriers=*/false)),
        steps(ceilDiv(
            ceilDiv(products.k.size, products.getBlockElements() * p.depth),
            p.split)),
        epilogueCycles(getEpilogueCycles()) {
    int64_t registers =
        getLayout(p).getNumRegisters() * std::ssize(products.rhs) + 80;
    if (!gpu.hasWarpgroupMma)
      mostResident = std::clamp<int64_t>(
          std::min(gpu.maxSharedBytesPerBlock / plan.sharedBytes,
                   kRegistersPerSm / (plan.threads * registers)),
          1, paces.size());
    for (int64_t blocks = 1; blocks <= mostResident; ++blocks)
      paces[blocks - 1] = getStageCycles(blocks);
  }

  double getMicroseconds(int64_t m) const {
    int64_t rowsOfTiles = ceilDiv(problem.extents[0].at(m), p.tile[0]);
    int64_t blocks =
        rowsOfTiles * p.getClusterSize() *
        ceilDiv(problem.extents[1].at(m), p.tile[1] * p.multicast[1]);
    int64_t cluster = p.getClusterSize();
    int64_t sms = (cluster > 2 ? static_cast<int64_t>(gpu.sms * kClusterPacking)
                               : gpu.sms) /
                  cluster * cluster;
    int64_t perSm = ceilDiv(blocks, sms);
    int64_t rounds = perSm / mostResident, rest = perSm % mostResident;
    bool halvesTail = p.splitTail && 2 * (blocks - (perSm - 1) * sms) <= sms;
    double computing = toMicroseconds(
        steps * ((rounds - (halvesTail ? 0.5 : 0)) * paces[mostResident - 1] +
                 (rest ? paces[rest - 1] : 0)));
    double moving = (countOperandBytes(problem, m) + countBytes(problem, m)) /
                    gpu.memoryBytesPerMicrosecond;
    // Only a persistent block's ring fills under its epilogue.
    bool isPersistent = gpu.hasWarpgroupMma && p.split == 1;
    double starts = isPersistent ? 0 : ceilDiv(perSm, mostResident) - 1;
    double filling = toMicroseconds(stageBytes / kL2BytesPerCycle);
    return kLaunchMicroseconds + (cluster > 1 ? kClusterMicroseconds : 0) +
           (halvesTail ? kTailMicroseconds : 0) + filling +
           starts * (filling + kLatencyMicroseconds) +
           join({computing, moving}, 6) +
           toMicroseconds(perSm * epilogueCycles);
  }

private:
  double toMicroseconds(double cycles) const {
    return cycles / gpu.cyclesPerMicrosecond;
  }

  /// For one stage of each of the `blocks` that share an SM.
  double getStageCycles(int64_t blocks) const {
    int64_t instructions = p.tile[1] / kSlabLines * p.depth *
                           products.getBlockElements() / kStepElements;
    double inMma = countStepsInMma(products.lhs.format.bits);
    // Each span's sums are scaled and added, with the tensor cores idle.
    double promoting =
        products.promotes ? p.tile[0] * plan.stage.spans / 8.0 : 0;
    // Each warp of mma.sync reads all the tokens for its own slabs.
    int64_t slabs = countSlabs(products, p);
    double reads = gpu.hasWarpgroupMma ? 0 : p.tile[0] / inMma / slabs;
    double busy = 0;
    for (const Multiplicand &rhs : products.rhs)
      busy += instructions * getStepCycles(products, *rhs.format.encoding, p,
                                           gpu, promoting, reads);
    if (blocks * p.warpgroups == 1)
      busy *= 1 + kLoneWarpShare;
    busy = blocks * busy + (gpu.hasWarpgroupMma
                                ? kStageCycles
                                : kBarrierCycles * p.warpgroups / blocks);
    // A stage is in use for about as long again as it is on its way.
    double latency =
        kLatencyMicroseconds * gpu.cyclesPerMicrosecond / (plan.stages - 1);
    double tokenBytes = plan.stage.getCodeBytes(0) * p.depth;
    double shared = tokenBytes * (1 - 1.0 / p.multicast[1]);
    double cycles = join(
        {busy, blocks * (stageBytes - shared) / kL2BytesPerCycle, latency}, 6);
    if (products.gathersRows && gpu.hasWarpgroupMma)
      return std::max(cycles, tokenBytes / kGatheredBytesPerCycle);
    return cycles;
  }

  double getEpilogueCycles() const {
    double perPoint = (problem.work + 1) / 128;
    for (const Access &access : problem.accesses)
      if (access.block == Pair{1, 1})
        perPoint += access.elementBytes * kStoreCycles;
    int64_t teams = countTeams(p);
    int64_t exchanges = (teams > 1 ? teams : 0) + (p.split > 1 ? teams : 0);
    if (pairsProducts(p))
      perPoint += 3.0 / 128;
    return p.tile[0] * p.tile[1] *
           (perPoint * teams / p.split +
            exchanges * std::ssize(products.rhs) * kExchangeCycles);
  }

  const Problem &problem;
  const Products &products;
  const Pipeline &p;
  const Gpu &gpu;
  GemmPlan plan;
  double stageBytes, steps, epilogueCycles;
  int64_t mostResident = 1;
  /// By the number of blocks on an SM, from 1.
  std::array<double, 4> paces = {};
};
} // namespace

Times decoding::estimate(const Problem &problem, const Pipeline &p,
                         const Gpu &gpu, llvm::ArrayRef<int64_t> ms,
                         const CostConstants &) {
  Model model(problem, p, gpu);
  return llvm::map_to_vector(
      ms, [&](int64_t m) { return model.getMicroseconds(m); });
}
