//===- Warp.cpp - Instructions that the lanes of a warp execute together --===//

#include "Machine.h"

#include "llvm/Support/ErrorHandling.h"

#include <cstring>

using namespace kiln::sim;
using llvm::Twine;

//===----------------------------------------------------------------------===//
// Meetings
//===----------------------------------------------------------------------===//

static bool executeSyncWarp(Warp &warp, uint32_t lanes) {
  Machine::orderLanes(warp, lanes);
  return true;
}

[[noreturn]] static void failOnExitedLane(Warp &warp, const Meeting &meeting) {
  uint32_t lane = __builtin_ctz(meeting.mask & ~warp.liveLanes);
  Machine::get().fail(
      FaultKind::Divergence, warp.threads[__builtin_ctz(meeting.arrived)],
      meeting.site,
      "needs the whole warp, but lane " + Twine(lane) + " exits without it");
}

/// Executes the meeting if nobody is missing. Returns the lanes that may go on.
static uint32_t tryToExecute(Warp &warp, size_t index) {
  Meeting meeting = warp.meetings[index];
  if (meeting.aligned && (meeting.mask & ~warp.liveLanes))
    failOnExitedLane(warp, meeting);
  if (meeting.arrived != (meeting.mask & warp.liveLanes))
    return 0;
  warp.meetings.erase(warp.meetings.begin() + index);
  return meeting.execute(warp, meeting.arrived) ? meeting.arrived : 0;
}

void Machine::meet(Meeting meeting, void *operands) {
  Thread &thread = self();
  Warp &warp = *thread.warp;
  uint32_t lane = 1U << thread.getLane();
  if (!(meeting.mask & lane))
    fail(FaultKind::Divergence, thread, meeting.site,
         "has the mask " + hex(meeting.mask) + ", which lacks its own lane");
  meeting.mask &= kAllLanes >> (kLanes - warp.threads.size());
  thread.operands = operands;
  thread.site = meeting.site;

  size_t index = 0;
  while (index < warp.meetings.size() &&
         warp.meetings[index].mask != meeting.mask)
    ++index;
  if (index == warp.meetings.size())
    warp.meetings.push_back(meeting);
  Meeting &open = warp.meetings[index];
  // Only bar.warp.sync is meant to pair up across branches.
  if (open.site != meeting.site &&
      (open.execute != executeSyncWarp || meeting.execute != executeSyncWarp))
    fail(FaultKind::Divergence, thread, meeting.site,
         "needs lane " + Twine(__builtin_ctz(open.arrived)) +
             ", which waits elsewhere",
         noteAt(open.site, "it waits at this " + open.site->op));
  open.arrived |= lane;

  wakeLanes(warp, tryToExecute(warp, index));
  suspend(meeting.site);
}

void Machine::leaveWarp(Thread &thread) {
  Warp &warp = *thread.warp;
  warp.liveLanes &= ~(1U << thread.getLane());
  for (size_t index = warp.meetings.size(); index--;)
    wakeLanes(warp, tryToExecute(warp, index));
}

void Machine::wakeLanes(Warp &warp, uint32_t lanes) {
  forEachLane(warp, lanes, [&](Thread &thread) { wake(thread); });
}

void Machine::orderLanes(Warp &warp, uint32_t lanes) {
  Release release;
  forEachLane(warp, lanes, [&](Thread &t) { release.add(t.knowledge); });
  SharedClock clock = std::move(release).share();
  forEachLane(warp, lanes, [&](Thread &t) { t.knowledge.others = clock; });
}

void ptx::syncWarp(const Site *site, uint32_t mask) {
  Machine::get().meet({site, mask, false, executeSyncWarp}, nullptr);
}

//===----------------------------------------------------------------------===//
// Exchanges of registers, which do not order memory accesses
//===----------------------------------------------------------------------===//

namespace {
struct ShuffleOperands {
  uint32_t value, source, result;
};
struct ReduceOperands {
  ptx::Reduction kind;
  uint32_t value;
};
} // namespace

static uint32_t getSourceLane(ptx::Shuffle mode, int lane, int operand,
                              uint32_t clamp) {
  int segment = clamp >> 8 & 31;
  int bound = (lane & segment) | (clamp & 31 & ~segment);
  auto ifInRange = [&](int source) { return source <= bound ? source : lane; };
  switch (mode) {
  case ptx::Shuffle::Up:
    return lane - operand >= bound ? lane - operand : lane;
  case ptx::Shuffle::Down:
    return ifInRange(lane + operand);
  case ptx::Shuffle::Butterfly:
    return ifInRange(lane ^ operand);
  case ptx::Shuffle::Index:
    return ifInRange((lane & segment) | (operand & ~segment));
  }
  llvm_unreachable("unknown shuffle");
}

static bool executeShuffle(Warp &warp, uint32_t lanes) {
  forEachLane(warp, lanes, [&](Thread &thread) {
    auto &mine = getOperands<ShuffleOperands>(thread);
    if (!(lanes >> mine.source & 1))
      Machine::get().fail(FaultKind::Divergence, thread, thread.site,
                          "reads lane " + Twine(mine.source) +
                              ", which does not take part");
    mine.result = getOperands<ShuffleOperands>(warp.threads[mine.source]).value;
  });
  return true;
}

uint32_t ptx::shuffle(const Site *site, Shuffle mode, uint32_t mask,
                      uint32_t value, uint32_t operand, uint32_t clamp) {
  uint32_t lane = Machine::self().getLane();
  ShuffleOperands operands{value,
                           getSourceLane(mode, lane, operand & 31, clamp), 0};
  Machine::get().meet({site, mask, false, executeShuffle}, &operands);
  return operands.result;
}

static uint32_t combine(ptx::Reduction kind, uint32_t a, uint32_t b) {
  switch (kind) {
  case ptx::Reduction::Add:
    return a + b;
  case ptx::Reduction::And:
    return a & b;
  case ptx::Reduction::Or:
    return a | b;
  case ptx::Reduction::Xor:
    return a ^ b;
  case ptx::Reduction::Min:
    return std::min<int32_t>(a, b);
  case ptx::Reduction::Max:
    return std::max<int32_t>(a, b);
  case ptx::Reduction::UMin:
    return std::min(a, b);
  case ptx::Reduction::UMax:
    return std::max(a, b);
  }
  llvm_unreachable("unknown reduction");
}

static bool executeReduce(Warp &warp, uint32_t lanes) {
  std::optional<uint32_t> total;
  forEachLane(warp, lanes, [&](Thread &thread) {
    auto [kind, value] = getOperands<ReduceOperands>(thread);
    total = total ? combine(kind, *total, value) : value;
  });
  forEachLane(warp, lanes, [&](Thread &thread) {
    getOperands<ReduceOperands>(thread).value = *total;
  });
  return true;
}

uint32_t ptx::reduce(const Site *site, Reduction kind, uint32_t mask,
                     uint32_t value) {
  ReduceOperands operands{kind, value};
  Machine::get().meet({site, mask, false, executeReduce}, &operands);
  return operands.value;
}

uint32_t ptx::ballot(const Site *site, uint32_t mask, uint32_t predicate) {
  return reduce(site, Reduction::Or, mask,
                predicate << Machine::self().getLane());
}

uint32_t ptx::elect(const Site *site, uint32_t mask) {
  uint32_t lane = Machine::self().getLane();
  return reduce(site, Reduction::UMin, mask, lane) == lane;
}

void ptx::setMaxRegisters(const Site *site, uint32_t count) {
  Machine &machine = Machine::get();
  Thread &thread = Machine::self();
  machine.meet({site, kAllLanes, true, [](Warp &, uint32_t) { return true; }},
               nullptr);
  thread.warp->registers = count;
  constexpr uint32_t registerFile = 65536;
  uint32_t total = 0;
  for (const Warp &warp : thread.block->warps)
    total += warp.registers * kLanes;
  if (total > registerFile)
    machine.fail(FaultKind::Deadlock, thread, site,
                 "brings the block to " + Twine(total) +
                     " registers, and an SM has " + Twine(registerFile));
}

//===----------------------------------------------------------------------===//
// ldmatrix and stmatrix
//===----------------------------------------------------------------------===//

namespace {
struct MatrixOperands {
  uint64_t address;
  uint32_t count;
  bool transposed;
  uint32_t *registers;
};
} // namespace

/// Lane 8i + r gives the address of row r of matrix i. Register i of lane l
/// holds elements 2(l % 4) and 2(l % 4) + 1 of that matrix's row l / 4, or of
/// its column if transposed.
template <Use Direction>
static bool moveMatrices(Warp &warp, uint32_t lanes) {
  Machine &machine = Machine::get();
  Thread &first = warp.threads[0];
  if (lanes != kAllLanes)
    machine.fail(FaultKind::Divergence, first, first.site,
                 "needs a warp of 32 threads");
  const auto &shape = getOperands<MatrixOperands>(first);
  for (uint32_t matrix = 0; matrix < shape.count; ++matrix) {
    std::array<uint8_t *, 8> rows;
    for (uint32_t row = 0; row < 8; ++row) {
      Thread &owner = warp.threads[8 * matrix + row];
      SharedRange range = machine.findShared(
          owner, owner.site, getOperands<MatrixOperands>(owner).address, 16,
          16);
      machine.accessShared(owner, makeAccess(owner, owner.site, Direction),
                           range);
      rows[row] = range.data();
    }
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      auto *pair = reinterpret_cast<uint8_t *>(
          getOperands<MatrixOperands>(warp.threads[lane]).registers + matrix);
      for (uint32_t half = 0; half < 2; ++half) {
        uint32_t row = lane / 4, column = lane % 4 * 2 + half;
        if (shape.transposed)
          std::swap(row, column);
        if (Direction == Use::Load)
          std::memcpy(pair + 2 * half, rows[row] + 2 * column, 2);
        else
          std::memcpy(rows[row] + 2 * column, pair + 2 * half, 2);
      }
    }
  }
  return true;
}

void ptx::loadMatrices(const Site *site, uint64_t address, uint32_t count,
                       uint32_t transposed, uint32_t *registers) {
  MatrixOperands operands{address, count, transposed != 0, registers};
  Machine::get().meet({site, kAllLanes, true, moveMatrices<Use::Load>},
                      &operands);
}

void ptx::storeMatrices(const Site *site, uint64_t address, uint32_t count,
                        uint32_t transposed, uint32_t *registers) {
  MatrixOperands operands{address, count, transposed != 0, registers};
  Machine::get().meet({site, kAllLanes, true, moveMatrices<Use::Store>},
                      &operands);
}
