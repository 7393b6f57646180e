//===- Watcher.h - Reads what each launch of a call writes ----------------===//

#ifndef KILN_LIB_RUNTIME_WATCHER_H
#define KILN_LIB_RUNTIME_WATCHER_H

#include "kiln/Runtime/Bundle.h"

namespace kiln::runtime {

/// Where no watched buffer takes another's place and none is replaced, the call
/// runs as it always does, and all are read at its end. Otherwise each launch
/// is awaited, and its buffers are read before the next is made.
class Watcher {
public:
  /// The stub's `kstub_locate`.
  using Locate = DeviceAddress (*)(const void *call, int buffer,
                                   int64_t *leading);

  Watcher(const Device &device, llvm::ArrayRef<Watch> watches, Locate locate,
          RunResult &result);

  /// The stub's observer.
  static void beforeLaunch(void *watcher, const void *call, int launch);

  /// Waits for the call, of which `launched` is the outcome.
  llvm::Error finish(llvm::Error launched);

private:
  struct Place {
    DeviceAddress address;
    Placement placement;
  };

  void findPlaces(const void *call);
  /// Waits for the launches that were made, and reads what they wrote.
  llvm::Error catchUp();
  llvm::Error read(size_t index);

  const Device &device;
  llvm::ArrayRef<Watch> watches;
  Locate locate;
  RunResult &result;
  std::vector<Place> places;
  /// The watches whose launch was made, and which have not been read.
  std::vector<size_t> pending;
  /// The first, since none can pass through the stub.
  std::optional<std::string> failure;
};

} // namespace kiln::runtime

#endif // KILN_LIB_RUNTIME_WATCHER_H
