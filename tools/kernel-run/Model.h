//===- Model.h - A folder that kernel-import wrote ------------------------===//

#ifndef KILN_TOOLS_KERNEL_RUN_MODEL_H
#define KILN_TOOLS_KERNEL_RUN_MODEL_H

#include "Flags.h"
#include "kiln/Importer/Weights.h"
#include "kiln/Runner/Arguments.h"

namespace kiln {

class Model {
public:
  static llvm::Expected<Model> open(llvm::StringRef folder, const Flags &flags);

  /// The function that --entry and --layer pick, or an empty string for all.
  llvm::StringRef getFunction() const { return function; }
  /// Whether --layer, if it is given, uses that function.
  bool has(llvm::StringRef name) const { return findEntry(name); }

  /// Makes `source` take a function's weights from the model: those of --layer,
  /// or else of the first layer that uses the function.
  llvm::Error provideWeights(mlir::func::FuncOp entry,
                             runner::ArgumentSource &source);
  /// Refuses positions that RoPE's table lacks, and picks LongRoPE's table.
  llvm::Error fitTable(reference::Call &call);

private:
  const importer::Entry *findEntry(llvm::StringRef name) const;
  llvm::Expected<runtime::Tensor> read(const importer::Entry &entry,
                                       const importer::Weight &weight);

  importer::Bindings bindings;
  std::string function;
  std::optional<int64_t> layer;
  /// At most one of these.
  std::optional<importer::Loader> loader;
  std::optional<importer::WeightsFile> file;
};

} // namespace kiln

#endif // KILN_TOOLS_KERNEL_RUN_MODEL_H
