//===- Checkpoint.h - The names, types and shapes of stored tensors -------===//

#ifndef KILN_LIB_IMPORTER_CHECKPOINT_H
#define KILN_LIB_IMPORTER_CHECKPOINT_H

#include "Settings.h"
#include "kiln/Runtime/Safetensors.h"

namespace kiln::importer {

/// A checkpoint's tensors, and which of them have been accounted for.
class Checkpoint {
public:
  /// Opens every shard. A folder without safetensors has no tensors.
  static llvm::Expected<Checkpoint> open(StringRef folder);

  bool hasTensors() const { return !tensors.empty(); }
  /// Null if there is none.
  const runtime::StoredTensor *peek(StringRef name) const;
  /// The same, and counts it as used.
  const runtime::StoredTensor *take(StringRef name);
  /// Sorted.
  std::vector<StringRef> getUnused() const;
  std::vector<StringRef> getNames() const;

private:
  struct Record {
    runtime::StoredTensor tensor;
    bool isUsed = false;
  };
  llvm::StringMap<Record> tensors;
};

/// All bytes of a small tensor. After a refusal they are zeros.
std::vector<uint8_t> readBytes(const runtime::StoredTensor &tensor,
                               Verdict &verdict);

/// "BF16 [576, 1536]".
std::string describe(StringRef type, ArrayRef<int64_t> shape);

} // namespace kiln::importer

#endif // KILN_LIB_IMPORTER_CHECKPOINT_H
