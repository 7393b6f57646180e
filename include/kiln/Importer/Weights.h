//===- Weights.h - The values of a model's weights ------------------------===//

#ifndef KILN_IMPORTER_WEIGHTS_H
#define KILN_IMPORTER_WEIGHTS_H

#include "kiln/Importer/Bindings.h"
#include "kiln/Runtime/Safetensors.h"

namespace kiln::importer {

constexpr int64_t kWeightsVersion = 1;

/// Runs the one entry of a program's text. This library has no MLIR, so its
/// user brings the interpreter that quantizes.
using Evaluator = llvm::Expected<std::vector<runtime::Tensor>> (*)(
    llvm::StringRef program, std::vector<runtime::Tensor> arguments);

/// Makes weights from a checkpoint's tensors.
class Loader {
public:
  static llvm::Expected<Loader> open(llvm::StringRef checkpoint,
                                     Evaluator evaluate);

  /// The whole weight, in its logical order.
  llvm::Expected<runtime::Tensor> read(const Weight &weight, int64_t layer);

  /// `count` rows of one of its matrices or, if it is `col_major`, that many
  /// columns as the rows of the result. It reads only what those need.
  llvm::Expected<runtime::Tensor> readLines(const Weight &weight, int64_t layer,
                                            int64_t expert, int64_t first,
                                            int64_t count);

private:
  Loader(runtime::TensorFile tensors, Evaluator evaluate)
      : tensors(std::move(tensors)), evaluate(evaluate) {}

  runtime::TensorFile tensors;
  Evaluator evaluate;
  /// The largest magnitude of each matrix that was cast with a global scale.
  std::map<std::pair<std::string, int64_t>, float> largest;
};

/// Writes every weight as it lies in device memory, a piece at a time. On
/// failure, whatever was at `path` is still there.
llvm::Error
writeWeights(llvm::StringRef path, const Bindings &bindings, Loader &loader,
             llvm::function_ref<void(int64_t done, int64_t total)> progress);

/// What `writeWeights` wrote.
class WeightsFile {
public:
  /// Refuses a file that was made for other bindings.
  static llvm::Expected<WeightsFile> open(llvm::StringRef path,
                                          const Bindings &bindings);

  /// The whole weight, in its logical order.
  llvm::Expected<runtime::Tensor> read(const Weight &weight,
                                       int64_t layer) const;

private:
  explicit WeightsFile(runtime::TensorFile tensors)
      : tensors(std::move(tensors)) {}

  runtime::TensorFile tensors;
};

} // namespace kiln::importer

#endif // KILN_IMPORTER_WEIGHTS_H
