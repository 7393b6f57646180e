//===- TensorCores.cpp - wgmma and mma.sync -------------------------------===//
//
// Products are summed in f32, in the order of K. The card aligns and truncates
// them instead, so the last bits differ.
//
// A wgmma is computed when the last thread of its warpgroup issues it. Its
// reads of shared memory belong to the warpgroup's agent, whose epochs are the
// commit groups, so they last until a wait covers the group.
//
//===----------------------------------------------------------------------===//

#include "Machine.h"

#include <bit>
#include <cstring>

using namespace kiln::sim;
using llvm::Twine;

/// Every instruction here takes 32 bytes of K.
constexpr uint32_t kDepthBytes = 32;
constexpr uint32_t kWgmmaRows = 64;
constexpr uint32_t kWgmmaMaxColumns = 256;

static uint32_t getBytes(Format format) {
  return format == Format::E4M3 || format == Format::E5M2 ? 1 : 2;
}

/// Decodes `bytes` of packed elements to `to[0]`, `to[stride]`, ...
static void decode(Format format, const void *from, uint32_t bytes, float *to,
                   uint32_t stride) {
  const auto *data = static_cast<const uint8_t *>(from);
  if (getBytes(format) == 2) {
    for (uint32_t i = 0; i < bytes / 2; ++i)
      to[i * stride] = ptx::widen(format, data[2 * i] | data[2 * i + 1] << 8);
    return;
  }
  static const auto tables = [] {
    std::array<std::array<float, 256>, 2> values;
    for (uint32_t code = 0; code < 256; ++code) {
      values[0][code] = ptx::widen(Format::E4M3, code);
      values[1][code] = ptx::widen(Format::E5M2, code);
    }
    return values;
  }();
  for (uint32_t i = 0; i < bytes; ++i)
    to[i * stride] = tables[format == Format::E5M2][data[i]];
}

/// Adds `a`ᵀ·`b` to the sums of one warp, where `a` is [k][aRows] and `b` is
/// [k][n]. Sum 4j + 2r + e of lane l is row l / 4 + 8r, column
/// 8j + 2(l % 4) + e.
template <typename GetSums>
static void multiply(const float *a, uint32_t aRows, const float *b, uint32_t n,
                     uint32_t depth, bool accumulate, GetSums getSums) {
  for (uint32_t row = 0; row < 16; ++row) {
    std::array<float, kWgmmaMaxColumns> products;
    std::fill_n(products.begin(), n, 0.0F);
    for (uint32_t k = 0; k < depth; ++k) {
      float factor = a[k * aRows + row];
      const float *line = b + size_t{k} * n;
      for (size_t column = 0; column < n; ++column)
        products[column] += factor * line[column];
    }
    for (uint32_t quad = 0; quad < 4; ++quad) {
      uint32_t *sums = getSums(row % 8 * 4 + quad) + row / 8 * 2;
      for (uint32_t j = 0; j < n / 8; ++j) {
        for (uint32_t e = 0; e < 2; ++e) {
          float sum = products[8 * j + 2 * quad + e];
          if (accumulate)
            sum += std::bit_cast<float>(sums[4 * j + e]);
          sums[4 * j + e] =
              sum == sum ? std::bit_cast<uint32_t>(sum) : 0x7FFFFFFF;
        }
      }
    }
  }
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

namespace {
struct WgmmaOperands {
  const ptx::Wgmma *shape;
  uint64_t descriptorA, descriptorB;
  uint32_t *sums;
};

struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start((bits & 0x3FFF) << 4), leading((bits >> 16 & 0x3FFF) << 4),
        stride((bits >> 32 & 0x3FFF) << 4), baseOffset(bits >> 49 & 7),
        swizzleBytes(bits >> 62 ? 256 >> (bits >> 62) : 0) {}

  /// The address of 16 bytes: the `chunk`th of line `line`. In a K-major
  /// operand a line is an index of M or N, and otherwise one of K. These are
  /// the manual's canonical layouts.
  uint64_t locate(bool kMajor, uint32_t line, uint32_t chunk) const {
    uint32_t width = swizzleBytes ? swizzleBytes : 16;
    uint32_t chunks = width / 16;
    bool swapped = !kMajor && !swizzleBytes;
    return swizzle(start + line % 8 * width + chunk % chunks * 16 +
                       line / 8 * (swapped ? leading : stride) +
                       chunk / chunks * (swapped ? stride : leading),
                   swizzleBytes);
  }

  uint32_t start, leading, stride, baseOffset, swizzleBytes;
};
} // namespace

/// Reads an operand with `extent` rows or columns into `to`, as [k][extent].
static void readOperand(Thread &thread, Event event, Descriptor descriptor,
                        Format format, bool kMajor, uint32_t extent,
                        float *to) {
  Machine &machine = Machine::get();
  if (descriptor.baseOffset)
    machine.fail(FaultKind::IllegalInstruction, thread, thread.site,
                 "has a descriptor with a base offset, which the simulator "
                 "does not model");
  uint32_t perChunk = 16 / getBytes(format);
  uint32_t lines = kMajor ? extent : kDepthBytes / getBytes(format);
  uint32_t chunks = kMajor ? kDepthBytes / 16 : extent / perChunk;
  for (uint32_t line = 0; line < lines; ++line) {
    for (uint32_t chunk = 0; chunk < chunks; ++chunk) {
      uint64_t address = (thread.block->rank << kRankShift) +
                         descriptor.locate(kMajor, line, chunk);
      SharedRange range =
          machine.findShared(thread, thread.site, address, 16, 16);
      machine.accessShared(
          thread, makeAccess(thread, thread.site, Use::AsyncLoad, event),
          range);
      if (kMajor)
        decode(format, range.data(), 16, to + chunk * perChunk * extent + line,
               extent);
      else
        decode(format, range.data(), 16, to + line * extent + chunk * perChunk,
               1);
    }
  }
}

/// Decodes a lane's four registers of A into `to`, which is [k][rows]. Each is
/// 4 bytes of K, the (l % 4)th of a half of K. Register i is of row l / 4 + 8(i
/// % 2) and half i / 2.
static void readRegistersOfA(Format format, const uint32_t *registers,
                             uint32_t lane, float *to, uint32_t rows) {
  for (uint32_t i = 0; i < 4; ++i) {
    uint32_t k = (i / 2 * 16 + lane % 4 * 4) / getBytes(format);
    decode(format, registers + i, 4, to + (k * rows + lane / 4 + i % 2 * 8),
           rows);
  }
}

static Warpgroup &getWarpgroup(Thread &thread, const Site *site) {
  uint32_t index = thread.index / kWarpgroupThreads;
  if (index >= thread.block->warpgroups.size())
    Machine::get().fail(FaultKind::Divergence, thread, site,
                        "needs a warpgroup of 128 threads");
  return thread.block->warpgroups[index];
}

static bool executeWgmma(Warp &warp, uint32_t lanes) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  Warpgroup &warpgroup = getWarpgroup(thread, thread.site);
  if (warpgroup.arrivedWarps && warpgroup.site != thread.site)
    machine.fail(FaultKind::Divergence, thread, thread.site,
                 "needs its whole warpgroup, part of which waits elsewhere",
                 Machine::noteAt(warpgroup.site, "it waits here"));
  warpgroup.site = thread.site;
  if (++warpgroup.arrivedWarps < kWarpgroupThreads / kLanes)
    return false;
  warpgroup.arrivedWarps = 0;

  std::span<Thread> threads = thread.block->threads.subspan(
      thread.index / kWarpgroupThreads * kWarpgroupThreads, kWarpgroupThreads);
  const auto &operands = getOperands<WgmmaOperands>(thread);
  for (Thread &other : threads) {
    const auto &theirs = getOperands<WgmmaOperands>(other);
    if (theirs.descriptorA != operands.descriptorA ||
        theirs.descriptorB != operands.descriptorB)
      machine.fail(FaultKind::Divergence, other, other.site,
                   "has other descriptors than in thread " +
                       Twine(thread.index) + " of the same warpgroup");
    machine.wake(other);
  }

  // Static, or they would make 40 KiB of every thread's stack real.
  static std::array<float, kDepthBytes * kWgmmaRows> a;
  static std::array<float, kDepthBytes * kWgmmaMaxColumns> b;
  const ptx::Wgmma &shape = *operands.shape;
  Event group{warpgroup.agent, thread.wgmmaCommitted + 1};
  if (shape.hasRegistersForA)
    for (uint32_t i = 0; i < kWarpgroupThreads; ++i)
      readRegistersOfA(shape.formatA,
                       getOperands<WgmmaOperands>(threads[i]).sums +
                           shape.n / 2,
                       i % kLanes, &a[i / kLanes * 16], kWgmmaRows);
  else
    readOperand(thread, group, Descriptor(operands.descriptorA), shape.formatA,
                shape.kMajorA, kWgmmaRows, a.data());
  readOperand(thread, group, Descriptor(operands.descriptorB), shape.formatB,
              shape.kMajorB, shape.n, b.data());
  if (shape.negate)
    for (float &x : a)
      x = -x;
  for (uint32_t w = 0; w < kWarpgroupThreads / kLanes; ++w)
    multiply(
        &a[16 * w], kWgmmaRows, b.data(), shape.n,
        kDepthBytes / getBytes(shape.formatA), shape.accumulate,
        [&](uint32_t lane) {
          return getOperands<WgmmaOperands>(threads[w * kLanes + lane]).sums;
        });
  return false;
}

uint32_t ptx::wgmma(const Site *site, const Wgmma *shape, uint64_t descriptorA,
                    uint64_t descriptorB, uint32_t *sums) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  if (!thread.wgmmaFenced)
    machine.fail(FaultKind::Race, thread, site,
                 "comes before the first wgmma.fence");
  WgmmaOperands operands{shape, descriptorA, descriptorB, sums};
  machine.meet({site, kAllLanes, true, executeWgmma}, &operands);
  return thread.wgmmaCommitted + 1;
}

void ptx::wgmmaFence(const Site *site) {
  getWarpgroup(Machine::self(), site);
  Machine::self().wgmmaFenced = true;
}

void ptx::wgmmaCommit(const Site *site) {
  getWarpgroup(Machine::self(), site);
  ++Machine::self().wgmmaCommitted;
}

/// The lanes leave together and in order, so one of them may then release a
/// stage that all have read.
static bool executeWgmmaWait(Warp &warp, uint32_t lanes) {
  Thread &first = warp.threads[0];
  first.knowledge.learn(
      {getWarpgroup(first, first.site).agent, first.wgmmaDone});
  Machine::orderLanes(warp, lanes);
  return true;
}

void ptx::wgmmaWait(const Site *site, uint32_t pending) {
  Thread &thread = Machine::self();
  if (thread.wgmmaCommitted - thread.wgmmaDone > pending)
    thread.wgmmaDone = thread.wgmmaCommitted - pending;
  Machine::get().meet({site, kAllLanes, true, executeWgmmaWait}, nullptr);
}

void ptx::checkWgmmaDone(const Site *site, uint32_t group) {
  Thread &thread = Machine::self();
  if (group > thread.wgmmaDone)
    Machine::get().fail(FaultKind::Race, thread, site,
                        "uses an accumulator of wgmma group " + Twine(group) +
                            ", and waits have covered only " +
                            Twine(thread.wgmmaDone));
}

//===----------------------------------------------------------------------===//
// mma.sync
//===----------------------------------------------------------------------===//

namespace {
struct MmaOperands {
  Format formatA, formatB;
  uint32_t *registers;
};
} // namespace

/// Register i of B is the (l % 4)th 4 bytes of half i of K, in column l / 4.
static bool executeMma(Warp &warp, uint32_t lanes) {
  if (lanes != kAllLanes)
    Machine::get().fail(FaultKind::Divergence, warp.threads[0],
                        warp.threads[0].site, "needs a warp of 32 threads");
  auto getRegisters = [&](uint32_t lane) {
    return getOperands<MmaOperands>(warp.threads[lane]).registers;
  };
  const auto &shape = getOperands<MmaOperands>(warp.threads[0]);
  uint32_t size = getBytes(shape.formatA);
  std::array<float, kDepthBytes * 16> a;
  std::array<float, kDepthBytes * 8> b;
  for (uint32_t lane = 0; lane < kLanes; ++lane) {
    auto getK = [&](uint32_t half) {
      return (half * 16 + lane % 4 * 4) / size;
    };
    readRegistersOfA(shape.formatA, getRegisters(lane), lane, a.data(), 16);
    for (uint32_t i = 0; i < 2; ++i)
      decode(shape.formatB, getRegisters(lane) + 4 + i, 4,
             &b[getK(i) * 8 + lane / 4], 8);
  }
  multiply(a.data(), 16, b.data(), 8, kDepthBytes / size, /*accumulate=*/true,
           [&](uint32_t lane) { return getRegisters(lane) + 6; });
  return true;
}

void ptx::mma(const Site *site, Format formatA, Format formatB,
              uint32_t *registers) {
  MmaOperands operands{formatA, formatB, registers};
  Machine::get().meet({site, kAllLanes, true, executeMma}, &operands);
}
