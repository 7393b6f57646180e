//===- staging.h - CPU tensors in the simulator's memory ------------------===//
//
// The simulated device has addresses of its own, so a call copies its tensors
// there and its results back. Tensors that share memory share it there too, and
// each keeps its alignment, so the stub refuses what it would on a card.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_TORCH_STAGING_H
#define KILN_TORCH_STAGING_H

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace staging {

/// The stand-in driver's handle, and a context of it.
struct Simulator {
  void *driver, *context;
};

/// A tensor in the host's memory: `count` runs of `width` bytes each.
struct Lines {
  char *start;
  size_t count, width, pitch;

  bool isEmpty() const { return width == 0; }
  char *getEnd() const { return start + (count - 1) * pitch + width; }

  template <typename Visit>
  void forEach(Visit visit) const {
    for (size_t line = 0; line < count && !isEmpty(); ++line)
      visit(line * pitch, width);
  }
};

/// The simulator's context and memory, for the time of one call.
class Call {
public:
  explicit Call(Simulator simulator) : driver(simulator.driver) {
    require("cuCtxPushCurrent_v2", simulator.context);
  }
  Call(const Call &) = delete;
  Call &operator=(const Call &) = delete;
  ~Call() {
    for (char *allocation : allocations)
      invoke("cuMemFree_v2", allocation);
    void *context = nullptr;
    invoke("cuCtxPopCurrent_v2", &context);
  }

  char *allocate(size_t bytes) {
    char *address = nullptr;
    require("cuMemAlloc_v2", &address, bytes);
    return allocations.emplace_back(address);
  }

  /// Places all tensors, copies the arguments, and returns the addresses.
  std::vector<void *> upload(const std::vector<Lines> &tensors,
                             size_t numArguments) {
    std::vector<size_t> order;
    for (size_t i = 0; i < tensors.size(); ++i)
      if (!tensors[i].isEmpty())
        order.push_back(i);
    std::sort(order.begin(), order.end(), [&](size_t a, size_t b) {
      return tensors[a].start < tensors[b].start;
    });

    // Each run of tensors whose spans cross gets one allocation.
    std::vector<void *> addresses(tensors.size());
    for (auto first = order.begin(); first != order.end();) {
      char *start = tensors[*first].start, *end = tensors[*first].getEnd();
      auto last = first + 1;
      for (; last != order.end() && tensors[*last].start < end; ++last)
        end = std::max(end, tensors[*last].getEnd());
      size_t shift = reinterpret_cast<uintptr_t>(start) % allocationAlignment;
      char *base = allocate(shift + (end - start)) + shift;
      for (; first != last; ++first)
        addresses[*first] = base + (tensors[*first].start - start);
    }
    for (size_t i = 0; i < numArguments; ++i)
      tensors[i].forEach([&](size_t offset, size_t bytes) {
        require("cuMemcpyHtoD_v2", static_cast<char *>(addresses[i]) + offset,
                tensors[i].start + offset, bytes);
      });
    return addresses;
  }

  /// Copies the results, and leaves the gaps between their lines alone.
  void download(const std::vector<Lines> &tensors,
                const std::vector<void *> &addresses,
                size_t numArguments) const {
    require("cuCtxSynchronize");
    for (size_t i = numArguments; i < tensors.size(); ++i)
      tensors[i].forEach([&](size_t offset, size_t bytes) {
        require("cuMemcpyDtoH_v2", tensors[i].start + offset,
                static_cast<char *>(addresses[i]) + offset, bytes);
      });
  }

private:
  static constexpr size_t allocationAlignment = 256;

  template <typename Result = int, typename... Arguments>
  Result invoke(const char *name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(driver, name))(
        arguments...);
  }

  template <typename... Arguments>
  void require(const char *name, Arguments... arguments) const {
    int status = invoke(name, arguments...);
    if (status == 0)
      return;
    const char *error = nullptr;
    invoke("cuGetErrorName", status, &error);
    throw std::runtime_error(std::string("the simulator's ") + name +
                             " failed with " + error + "\n" +
                             invoke<const char *>("kilnSimGetFault"));
  }

  void *driver;
  std::vector<char *> allocations;
};

} // namespace staging

#endif // KILN_TORCH_STAGING_H
