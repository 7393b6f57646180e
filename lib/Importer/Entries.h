//===- Entries.h - The entries of one layer -------------------------------===//

#ifndef KILN_LIB_IMPORTER_ENTRIES_H
#define KILN_LIB_IMPORTER_ENTRIES_H

#include "Blocks.h"

namespace kiln::importer {

/// An entry whose functions have no names yet. Layers whose drafts have the
/// same text share a function.
struct Draft {
  /// As `kernel-run --entry` takes it.
  std::string entry;
  /// Tells its function from the entry's others, such as "dense".
  StringRef kind;
  std::string summary;
  /// As `Function::finish` gives them. The second is that of `kExpertSymbol`,
  /// or empty.
  std::string text, expertText;
  std::vector<Weight> weights;
};

constexpr llvm::StringLiteral kExpertSymbol = "@expert";

/// Of the binder's layer.
std::vector<Draft> draftLayer(const Context &context);

/// The last norm and the head. `embedding` is given the table of embeddings.
Draft draftLogits(const Context &context, Weight &embedding);

/// This rank's heads of q, and of k and v.
std::pair<Range, Range> getHeads(const Context &context);

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_ENTRIES_H
