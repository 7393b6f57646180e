//===- Instructions.h - What a compiled kernel calls ----------------------===//
//
// One function for each PTX instruction that is more than plain arithmetic.
// They act for the running thread. Addresses are the device's; 16-bit and 8-bit
// floats travel as their bits.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_SIMULATOR_MACHINE_INSTRUCTIONS_H
#define KILN_LIB_SIMULATOR_MACHINE_INSTRUCTIONS_H

#include <cstdint>
#include <string>

namespace kiln::sim {

/// An op of the kernel, for messages.
struct Site {
  std::string location;
  std::string op;
};

enum class Format : uint32_t { F16, BF16, E4M3, E5M2 };

/// The threads with which an access or a fence can synchronise. The simulator
/// has one GPU, so `.sys` is `Gpu`.
enum class Scope : uint8_t { Weak, Block, Cluster, Gpu };
enum class Order : uint32_t { Relaxed, Acquire, Release, Both, Sequential };

namespace ptx {

// Scheduler.cpp

enum class Register : uint32_t {
  Thread,
  Threads,
  Block,
  Blocks,
  Lane,
  Cluster,
  Clusters,
  Rank,
  Ranks,
  SharedBase,
};
uint32_t readRegister(Register which);
void checkDivisor(const Site *site, uint64_t divisor);
void checkAssumption(const Site *site, uint32_t holds);
void sleep(const Site *site);

// GlobalAccess.cpp and SharedAccess.cpp. Each load and store checks its access,
// and returns the place in host memory.

uint8_t *loadGlobal(const Site *site, uint64_t address, uint32_t bytes,
                    uint32_t alignment);
/// ld.global.nc
uint8_t *loadInvariant(const Site *site, uint64_t address, uint32_t bytes,
                       uint32_t alignment);
uint8_t *storeGlobal(const Site *site, uint64_t address, uint32_t bytes,
                     uint32_t alignment);
uint8_t *loadShared(const Site *site, uint64_t address, uint32_t bytes,
                    uint32_t alignment);
uint8_t *storeShared(const Site *site, uint64_t address, uint32_t bytes,
                     uint32_t alignment);
/// Faults unless an address of the shared::cta window is the block's own.
void checkOwnShared(const Site *site, uint64_t address);
uint64_t mapToRank(const Site *site, uint64_t address, uint32_t rank);
/// discard.global.L2
void discard(const Site *site, uint64_t address);
void waitForPreviousGrid();
void launchDependents();

// Atomics.cpp

enum class Atomic : uint32_t {
  Load,
  Store,
  Exchange,
  CompareAndSwap,
  Add,
  Subtract,
  And,
  Or,
  Xor,
  Min,
  Max,
  UMin,
  UMax,
  Increment,
  Decrement,
  AddF32,
  AddF16,
  AddBF16,
};
/// An atomic, or a load or store that is relaxed, volatile or more.
struct Strong {
  Atomic kind;
  Order order;
  Scope scope;
  uint32_t bytes = 0;
  bool isShared = false;
  /// Whether it is a `red`, or a relaxed `atom` whose result is unused.
  bool isReduction = false;
};
/// Returns the value that it read.
uint64_t atomic(const Site *site, const Strong *op, uint64_t address,
                uint64_t operand, uint64_t expected);
void fence(Order order, Scope scope);
/// The memory to which a proxy fence applies.
enum class Fenced : uint32_t { Block, Cluster, Global, All };
void fenceAsyncProxy(Fenced memory);

// Warp.cpp

enum class Shuffle : uint32_t { Butterfly, Up, Down, Index };
enum class Reduction : uint32_t { Add, And, Or, Xor, Min, Max, UMin, UMax };
uint32_t shuffle(const Site *site, Shuffle mode, uint32_t mask, uint32_t value,
                 uint32_t operand, uint32_t clamp);
uint32_t reduce(const Site *site, Reduction kind, uint32_t mask,
                uint32_t value);
uint32_t ballot(const Site *site, uint32_t mask, uint32_t predicate);
uint32_t elect(const Site *site, uint32_t mask);
void syncWarp(const Site *site, uint32_t mask);
void setMaxRegisters(const Site *site, uint32_t count);
void loadMatrices(const Site *site, uint64_t address, uint32_t count,
                  uint32_t transposed, uint32_t *registers);
void storeMatrices(const Site *site, uint64_t address, uint32_t count,
                   uint32_t transposed, uint32_t *registers);

// Barriers.cpp

/// For `threads`: all that have not exited.
constexpr uint32_t kWholeBlock = ~0U;
void barrier(const Site *site, uint32_t id, uint32_t threads, uint32_t wait);
void clusterArrive(const Site *site, uint32_t aligned, uint32_t relaxed);
void clusterWait(const Site *site, uint32_t aligned);
void mbarrierInit(const Site *site, uint64_t address, uint32_t count);
void mbarrierInvalidate(const Site *site, uint64_t address);
void fenceMbarrierInit();
void mbarrierExpect(const Site *site, uint64_t address, uint32_t bytes);
void mbarrierArrive(const Site *site, uint64_t address, uint32_t count,
                    uint32_t relaxed);
void mbarrierWait(const Site *site, uint64_t address, uint32_t parity);
uint32_t mbarrierTest(const Site *site, uint64_t address, uint32_t parity,
                      uint32_t relaxed);

// Copies.cpp

/// For `ranks`: not a multicast.
constexpr uint32_t kNoMulticast = ~0U;
void tensorLoad(const Site *site, uint64_t to, uint64_t map, uint64_t mbarrier,
                uint32_t ranks, uint32_t rank, uint32_t *coordinates);
void tensorStore(const Site *site, uint64_t map, uint64_t from, uint32_t rank,
                 uint32_t *coordinates);
void checkTensorMap(const Site *site, uint64_t map);
void bulkLoad(const Site *site, uint64_t to, uint64_t from, uint64_t mbarrier,
              uint32_t bytes, uint32_t ranks);
void bulkStore(const Site *site, uint64_t to, uint64_t from, uint32_t bytes);
void bulkCopyShared(const Site *site, uint64_t to, uint64_t from,
                    uint64_t mbarrier, uint32_t bytes);
void bulkPrefetch(const Site *site, uint64_t from, uint32_t bytes);
void bulkCommit();
void bulkWait(uint32_t pending, uint32_t onlyReads);
void storeAsync(const Site *site, uint64_t to, uint64_t mbarrier,
                uint32_t words, uint32_t *registers);
/// cp.async: copies `sourceBytes`, and fills up to `bytes` with zeros.
void copyAsync(const Site *site, uint64_t to, uint64_t from, uint32_t bytes,
               uint32_t sourceBytes);
void copyCommit();
void copyWait(uint32_t pending);
void copyArrive(const Site *site, uint64_t mbarrier, uint32_t noIncrement);

// TensorCores.cpp

struct Wgmma {
  uint32_t n;
  Format formatA, formatB;
  /// Whether K is the operand's fastest index in shared memory.
  bool kMajorA, kMajorB;
  bool accumulate;
  bool negate;
  /// Whether A is four registers of each thread, which follow its sums.
  bool hasRegistersForA = false;
};
/// Returns the group that must be waited for before `sums` are used.
uint32_t wgmma(const Site *site, const Wgmma *shape, uint64_t descriptorA,
               uint64_t descriptorB, uint32_t *sums);
void wgmmaFence(const Site *site);
void wgmmaCommit(const Site *site);
void wgmmaWait(const Site *site, uint32_t pending);
void checkWgmmaDone(const Site *site, uint32_t group);
/// m16n8 with 32 bytes of K: 4 registers of A, 2 of B, then 4 sums.
void mma(const Site *site, Format formatA, Format formatB, uint32_t *registers);

// Arithmetic.cpp

float widen(Format format, uint32_t bits);
/// To nearest even. The 8-bit formats saturate, as cvt.satfinite does.
uint32_t narrow(Format format, float value);
uint32_t fusedMultiplyAdd16(Format format, uint32_t a, uint32_t b, uint32_t c);
/// The card's arithmetic has one NaN, and the host's has many.
float canonicalize(float value);
float maximum(float a, float b);
float minimum(float a, float b);
float maxNumber(float a, float b);
float minNumber(float a, float b);
/// max.NaN.xorsign.abs
float maxMagnitude(float a, float b);
float flushToZero(float value);
float reciprocal(float value);
float reciprocalRoot(float value);
uint32_t permute(uint32_t low, uint32_t high, uint32_t selector);

} // namespace ptx
} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_MACHINE_INSTRUCTIONS_H
