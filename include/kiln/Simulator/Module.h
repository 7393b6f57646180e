//===- Module.h - NVVM kernels, compiled for the host on demand -----------===//

#ifndef KILN_SIMULATOR_MODULE_H
#define KILN_SIMULATOR_MODULE_H

#include "kiln/Hardware/Gpu.h"
#include "kiln/Simulator/Launch.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <string>
#include <vector>

namespace kiln::sim {

/// What a launch must know of a kernel.
struct Signature {
  struct Parameter {
    uint32_t offset;
    uint32_t bytes;
  };

  std::string name;
  std::vector<Parameter> parameters;
  uint32_t parameterBytes = 0;
  /// Each of these is 0 if the kernel does not say.
  uint32_t maxThreads = 0;
  uint32_t requiredThreads = 0;
  uint32_t blocksPerCluster = 0;
};

/// Kernels in the `llvm` and `nvvm` dialects. Not safe from several threads.
class Module {
public:
  /// `source` is MLIR text or bytecode; `name` goes into locations of text.
  static llvm::Expected<std::unique_ptr<Module>> parse(llvm::StringRef source,
                                                       llvm::StringRef name);
  ~Module();

  /// Null if there is none of that name.
  const Signature *findKernel(llvm::StringRef name) const;

  /// Compiles on the first call. Fails on an op that the simulator does not
  /// know, or that `gpu` does not have.
  llvm::Expected<const HostKernel &> compile(const Signature &kernel,
                                             const Gpu &gpu);

private:
  struct Impl;
  Module();
  std::unique_ptr<Impl> impl;
};

} // namespace kiln::sim

#endif // KILN_SIMULATOR_MODULE_H
