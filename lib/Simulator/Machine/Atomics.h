//===- Atomics.h - What strong accesses and fences leave behind -----------===//
//
// A strong load takes the oldest value that the memory model allows it, and a
// thread's next load of that place takes the one after. A loop that waits for
// a counter thus ends at the first value that satisfies it, and acquires only
// what that value carries, however far the other blocks happen to have come.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_LIB_SIMULATOR_MACHINE_ATOMICS_H
#define KILN_LIB_SIMULATOR_MACHINE_ATOMICS_H

#include "Clock.h"
#include "llvm/ADT/DenseMap.h"

#include <map>
#include <optional>

namespace kiln::sim {

/// What has been released, by who may acquire it: one block, one cluster, or
/// the whole GPU.
using Releases = JoinMap<Message>;

/// A value that a location has held.
struct Version {
  /// Counts the launch's strong writes; 0 for what was there before.
  uint64_t serial = 0;
  /// Nothing if it was never written.
  std::optional<uint64_t> value;
  Releases releases;
  /// Whoever comes after one of these events cannot see an older value.
  llvm::SmallVector<std::pair<ClusterId, Event>, 2> witnesses;
};

/// Bytes whose latest write was strong.
struct Location {
  uint32_t bytes = 0;
  /// The last few, oldest first.
  std::vector<Version> versions;
};

/// By address.
using Locations = std::map<uint64_t, Location>;

/// A weak write ends all that earlier writes of its bytes had released.
void forgetLocations(Locations &locations, uint64_t address, uint64_t bytes);

struct StrongState {
  /// What the thread's fences have released to its later strong writes.
  Releases fenced;
  /// The same, for its relaxed arrivals at barriers.
  SharedClock fencedClock;
  /// What a fence would acquire, after relaxed reads.
  Releases observed;
  /// By address, the serial of the version that it saw last.
  llvm::DenseMap<uint64_t, uint64_t> seen;
};

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_MACHINE_ATOMICS_H
