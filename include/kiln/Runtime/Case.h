//===- Case.h - A call with its expected results, as a file ---------------===//
//
// A case is made where the compiler and the reference are, and checked where
// the card is. docs/contributing/gpu-tests.md describes the file.
//
//===----------------------------------------------------------------------===//

#ifndef KILN_RUNTIME_CASE_H
#define KILN_RUNTIME_CASE_H

#include "kiln/Runtime/Bundle.h"
#include "kiln/Runtime/Random.h"

#include <map>

namespace kiln::runtime {

constexpr int64_t kCaseVersion = 1;
constexpr llvm::StringLiteral kCaseSuffix = ".case.safetensors";

/// The maps go by the names of the entry's arguments and results.
struct Case {
  /// The manifest's path, from the case's folder.
  std::string bundle;
  std::string entry;
  int64_t m = 0;
  int64_t extraStride = 0;
  int64_t shift = 0;
  /// Each argument is either stored, or made again by `makeRandom`. One that is
  /// stored as a single element has that value throughout.
  std::map<std::string, Tensor> stored;
  std::map<std::string, RandomOptions> seeded;
  std::map<std::string, Tensor> expected;
  /// The error allowed in each element, or in all if there is one element. A
  /// result without a bound must have the expected bits.
  std::map<std::string, Tensor> bounds;
  /// The same for the buffers that each launch writes, by `nameStep`. These
  /// bounds hold if the launch is fed the expected values of the earlier ones.
  std::map<std::string, Tensor> steps, stepBounds;

  static std::string nameStep(const Watch &watch);

  static llvm::Expected<Case> read(llvm::StringRef path);
  llvm::Error write(llvm::StringRef path) const;

  llvm::Expected<std::vector<Tensor>> getArguments(const EntryInfo &info) const;

  /// Calls `called` with each launch fed so, and checks what each writes.
  llvm::Error checkSteps(const Device &device, const Entry &called,
                         llvm::ArrayRef<Tensor> arguments,
                         RunOptions options) const;
};

/// How one tensor differs from another. Any NaN equals any NaN.
struct Difference {
  int64_t elements = 0;
  /// Those whose bits differ.
  int64_t differing = 0;
  /// Those among them that pass their bound, and the index of the first.
  int64_t wrong = 0;
  int64_t firstWrong = -1;
  /// Infinite where only one side is a NaN.
  double largestError = 0;

  /// The tensors have one type and size. Without a bound, every element that
  /// differs is wrong.
  static Difference between(const Tensor &actual, const Tensor &expected,
                            const Tensor *bound = nullptr);
};

/// An error that names the first wrong element, if there is one.
llvm::Error checkTensor(const Tensor &actual, const Tensor &expected,
                        const Tensor *bound = nullptr);

} // namespace kiln::runtime

#endif // KILN_RUNTIME_CASE_H
