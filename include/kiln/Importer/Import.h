//===- Import.h - From a checkpoint to a program and bindings -------------===//

#ifndef KILN_IMPORTER_IMPORT_H
#define KILN_IMPORTER_IMPORT_H

#include "kiln/Importer/Bindings.h"

namespace kiln::importer {

/// One GPU's part of a model.
struct Shard {
  int64_t ranks = 1, rank = 0;
  /// Whether ranks take whole experts, in place of heads and of a part of
  /// every expert.
  bool byExperts = false;
};

struct Options {
  Shard shard;
  /// In place of the config's.
  std::optional<ElementType> type;
  /// One of `listCasts`, or empty.
  std::string quantize;
  /// Keeps activations in 16 bits, whatever the format says.
  bool weightsOnly = false;
  /// Declares the weights that GEMMs decode in their arranged layouts.
  bool arrange = false;
  /// The rows of RoPE's table, or 0 for the config's.
  int64_t positions = 0;
  /// Adds the entry `logits`, and the embedding table.
  bool head = false;
  /// With pages, `qkv` writes k and v into caches of this size.
  int64_t cachePages = 0, pageTokens = 0;
  /// The one entry to write, or empty for all.
  std::string only;
  /// Leaves the checkpoint's tensors unread.
  bool configOnly = false;
};

struct Imported {
  std::string program;
  Bindings bindings;
  /// What a user might not expect.
  std::vector<std::string> notes;
};

/// `folder` holds a config.json, and perhaps the tensors. Each tensor that the
/// bindings name has been checked against the config.
llvm::Expected<Imported> importModel(llvm::StringRef folder,
                                     const Options &options);

/// The values of `model_type` that it takes.
std::vector<llvm::StringRef> listFamilies();
/// The values of `quant_method`.
std::vector<llvm::StringRef> listMethods();
/// The values of `--quantize`.
std::vector<llvm::StringRef> listCasts();

} // namespace kiln::importer

#endif // KILN_IMPORTER_IMPORT_H
