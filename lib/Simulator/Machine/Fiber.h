//===- Fiber.h - A call stack that can be left and resumed ----------------===//

#ifndef KILN_LIB_SIMULATOR_MACHINE_FIBER_H
#define KILN_LIB_SIMULATOR_MACHINE_FIBER_H

#include <cstddef>
#include <cstdint>

// swapcontext makes a system call, which is 20 times the cost of a switch. The
// sanitizers need it, though: they cannot follow a switch of our own.
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define KILN_PORTABLE_FIBERS
#endif
#endif
#if !defined(__x86_64__) || defined(__SANITIZE_ADDRESS__) ||                   \
    defined(__SANITIZE_THREAD__)
#define KILN_PORTABLE_FIBERS
#endif

#ifdef KILN_PORTABLE_FIBERS
#include <ucontext.h>
#endif

namespace kiln::sim {

/// A fiber that was never reset stands for the host thread's own stack.
class Fiber {
public:
  /// The next switch to this fiber calls `entry`, which must not return.
  void reset(uint8_t *stack, size_t bytes, void (*entry)());
  /// Suspends this fiber, which must be the running one.
  void switchTo(Fiber &next);

private:
#ifdef KILN_PORTABLE_FIBERS
  ucontext_t context;
#else
  void *stackPointer = nullptr;
#endif
};

} // namespace kiln::sim

#endif // KILN_LIB_SIMULATOR_MACHINE_FIBER_H
