//===- Workload.h - Random buffers that live on the device ----------------===//

#ifndef KILN_RUNTIME_WORKLOAD_H
#define KILN_RUNTIME_WORKLOAD_H

#include "kiln/Runtime/Bundle.h"
#include "kiln/Runtime/Random.h"

#include <map>

namespace kiln::runtime {

/// Data for an argument that keeps a model's values in their usual range. An
/// argument that follows an FP8 one, or has one element, is taken for a scale,
/// and any other static matrix, or stack of them, for a weight.
RandomOptions getTypicalData(const EntryInfo &info, size_t argument);

/// Fills device memory at the speed of a copy, by repeating a random block.
class RandomFiller {
public:
  explicit RandomFiller(Device device) : device(std::move(device)) {}

  llvm::Error fill(const DeviceMemory &memory, ElementType type,
                   const RandomOptions &options);

private:
  Device device;
  std::map<std::tuple<ElementType, float, bool, bool, uint64_t>, DeviceMemory>
      blocks;
};

/// Several sets of buffers for the entries of one signature, at one m.
class Workload {
public:
  struct Options {
    int64_t m = 0;
    int64_t sets = 1;
    size_t workspaceSize = 0;
    /// Of the arguments that are neither scales nor weights.
    bool halfZeros = false;
    /// Of the routing of any experts, which each set has its own of.
    bool skewed = false;
  };

  static llvm::Expected<Workload> create(const Device &device,
                                         RandomFiller &filler,
                                         const EntryInfo &info,
                                         const Options &options);

  /// `set` wraps around.
  Call getCall(int64_t set) const;
  LaunchOptions getLaunchOptions(int64_t set) const;

  /// Fills all results and workspaces with kPoison, and waits.
  llvm::Error poison() const;

  /// The results of the first set, each as a vector of its buffer's elements.
  /// Of one that is larger than `limit` bytes, 256 evenly spread pieces with
  /// the first and the last.
  llvm::Expected<std::vector<Tensor>> sampleResults(size_t limit) const;

private:
  Workload(Device device, EntryInfo info, const Options &options)
      : device(std::move(device)), info(std::move(info)), options(options) {}

  /// How many of a buffer there are. The sets take turns at them.
  int64_t countCopies(size_t buffer) const;
  DeviceAddress getAddress(size_t buffer, int64_t set) const;
  llvm::Error route(const ExpertsInfo &experts) const;
  /// Gives the tokens consecutive positions, or slots.
  llvm::Error countUp(size_t buffer) const;

  Device device;
  EntryInfo info;
  Options options;
  /// The entry's buffers and then the workspace, each with all of its sets.
  std::vector<DeviceMemory> buffers;
};

} // namespace kiln::runtime

#endif // KILN_RUNTIME_WORKLOAD_H
