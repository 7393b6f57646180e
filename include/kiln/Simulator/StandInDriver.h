//===- StandInDriver.h - Puts the simulator in the CUDA driver's place ----===//

#ifndef KILN_SIMULATOR_STANDINDRIVER_H
#define KILN_SIMULATOR_STANDINDRIVER_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <string>

namespace kiln::sim {

/// A handle on the loaded stand-in, which stays for the life of the process.
class StandInDriver {
public:
  /// Loads the stand-in, after which `dlopen("libcuda.so.1")` finds it.
  /// `devices` is "TARGET[:SMS],...". May be called again to change the
  /// settings. Fails if the process has loaded another driver already.
  static llvm::Expected<StandInDriver> load(llvm::StringRef devices,
                                            uint64_t seed);

  /// Makes a read of this device memory a fault until it is written. Returns
  /// false if the range is not within one allocation.
  bool markUninitialized(uint64_t address, uint64_t bytes) const;
  int64_t getLaunchCount() const;
  /// The message of the latest fault, which also went to standard error.
  std::string getFault() const;

  /// Any function of the driver or of Control.h; null if there is none.
  void *find(const char *function) const;

private:
  explicit StandInDriver(void *library) : library(library) {}
  void *library;
};

} // namespace kiln::sim

#endif // KILN_SIMULATOR_STANDINDRIVER_H
