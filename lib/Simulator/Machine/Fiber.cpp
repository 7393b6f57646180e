//===- Fiber.cpp - A call stack that can be left and resumed --------------===//

#include "Fiber.h"

using namespace kiln::sim;

#ifdef KILN_PORTABLE_FIBERS

void Fiber::reset(uint8_t *stack, size_t bytes, void (*entry)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  context.uc_stack.ss_size = bytes;
  context.uc_link = nullptr;
  makecontext(&context, entry, 0);
}

void Fiber::switchTo(Fiber &next) { swapcontext(&context, &next.context); }

#else

constexpr int kCalleeSavedRegisters = 6;

extern "C" void kilnSwitchStack(void **save, void *resume);
asm(R"(
  .pushsection .text
  .p2align 4
  .globl kilnSwitchStack
  .hidden kilnSwitchStack
  .type kilnSwitchStack, @function
kilnSwitchStack:
  pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
  retq
  .size kilnSwitchStack, . - kilnSwitchStack
  .popsection
)");

void Fiber::reset(uint8_t *stack, size_t bytes, void (*entry)()) {
  uint8_t *end = stack + bytes;
  auto *top =
      reinterpret_cast<void **>(end - reinterpret_cast<uintptr_t>(end) % 16);
  // As if `entry` had been called from address 0, where backtraces stop.
  *--top = nullptr;
  *--top = reinterpret_cast<void *>(entry);
  stackPointer = static_cast<void *>(top - kCalleeSavedRegisters);
}

void Fiber::switchTo(Fiber &next) {
  kilnSwitchStack(&stackPointer, next.stackPointer);
}

#endif
