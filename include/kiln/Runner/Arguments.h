//===- Arguments.h - Tensors for an entry's arguments ---------------------===//

#ifndef KILN_RUNNER_ARGUMENTS_H
#define KILN_RUNNER_ARGUMENTS_H

#include "kiln/Reference/Reference.h"
#include "kiln/Runtime/Random.h"
#include "kiln/Runtime/Safetensors.h"

#include <map>

namespace kiln::runner {

/// Data that suits an argument's use: scales are positive, and a product's
/// weights keep its result near 1. Ids and counts are in range.
runtime::RandomOptions chooseRandomOptions(mlir::BlockArgument argument,
                                           uint64_t seed, int64_t m);

/// Where the arguments of a call come from.
class ArgumentSource {
public:
  llvm::Error addFile(llvm::StringRef path);
  /// `ARG=TENSOR` or `ARG=TENSOR.T`.
  llvm::Error addBinding(llvm::StringRef text);

  /// Makers of arguments, by name. They win over files, but not over bindings.
  std::map<std::string, std::function<llvm::Expected<runtime::Tensor>()>>
      providers;
  /// If set, an argument that no file holds is random.
  std::optional<uint64_t> seed;
  /// m. If unset, the tensors decide.
  std::optional<int64_t> rows;

  /// `seeded` is given the options of each random argument, by its name.
  llvm::Expected<reference::Call>
  makeCall(mlir::func::FuncOp entry,
           std::map<std::string, runtime::RandomOptions> &seeded) const;

  /// The paths of the files that give `entry` no argument.
  std::vector<std::string> findUnusedFiles(mlir::func::FuncOp entry) const;

private:
  struct File {
    std::string path;
    runtime::TensorFile tensors;
  };

  bool contains(llvm::StringRef tensor) const;
  llvm::Expected<runtime::Tensor> read(llvm::StringRef tensor) const;
  llvm::Expected<runtime::Tensor> readArgument(const std::string &name) const;

  std::vector<File> files;
  std::map<std::string, std::string> bindings;
};

} // namespace kiln::runner

#endif // KILN_RUNNER_ARGUMENTS_H
