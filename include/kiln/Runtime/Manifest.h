//===- Manifest.h - What a bundle says about its entries ------------------===//

#ifndef KILN_RUNTIME_MANIFEST_H
#define KILN_RUNTIME_MANIFEST_H

#include "kiln/Runtime/Packing.h"

namespace kiln::runtime {

/// The newest version that this reader knows.
constexpr int64_t kManifestVersion = 1;

/// A static size, or ceil(m / block).
struct Dimension {
  int64_t size = 0;
  /// 0 for a static size.
  int64_t block = 0;

  int64_t at(int64_t m) const { return block ? (m + block - 1) / block : size; }
  bool operator==(const Dimension &) const = default;
};

/// An argument or a result.
struct BufferInfo {
  std::string name;
  ElementType type = ElementType::F32;
  llvm::SmallVector<Dimension, 2> dimensions;
  Layout layout;
  /// Bytes that its address must be a multiple of.
  int64_t alignment = 16;
  /// Bytes that a strided buffer's leading dimension must be a multiple of,
  /// also when it is used in place.
  int64_t leadingAlignment = 1;
  /// The index of the argument whose buffer this result may be given.
  std::optional<size_t> overwrites;
  /// Whether this result is a cache, of which a call writes only some slots.
  bool updates = false;

  /// The cache that it is meant to share a buffer with.
  std::optional<size_t> getUpdated() const {
    return updates ? overwrites : std::nullopt;
  }
  Shape getShape(int64_t m) const;
  /// A stride is rounded up to what the entry needs.
  Placement getPlacement(int64_t m, int64_t extraStride = 0) const;
  bool operator==(const BufferInfo &) const = default;
};

/// One `kernel.experts` of an entry. Buffers go by their indices.
struct ExpertsInfo {
  /// What the argument that decides the routing holds. `Rows` are those that
  /// the router's weight multiplies.
  enum class Source : uint8_t { None, Ids, Counts, Logits, Rows };

  /// The experts at hand are `count` from `first` on, of the `choices` that a
  /// token has.
  int64_t count = 1, first = 0, choices = 1;
  /// Of a token; 0 with counts.
  int64_t slots = 0;
  /// With counts, the rows of a slab.
  Dimension tokens;
  Source source = Source::None;
  size_t argument = 0;
  /// The buffers that have a tensor for each expert, and those that have a
  /// slab.
  std::vector<size_t> tensors, slabs;
  double flopsPerSlot = 0;
};

struct EntryInfo {
  /// The function's name in the program.
  std::string name;
  std::string packedSymbol;
  std::string workspaceSizeSymbol;
  /// The most that one call makes.
  int64_t launches = 0;
  /// The arguments, then the results, as `ENTRY_packed` takes them.
  std::vector<BufferInfo> buffers;
  size_t numArguments = 0;
  /// Whether it takes m.
  bool dynamic = false;
  /// The products take `fixedFlops + m * flopsPerRow` operations, if every slot
  /// or row of a slab is computed.
  double fixedFlops = 0;
  double flopsPerRow = 0;
  std::vector<ExpertsInfo> experts;

  llvm::ArrayRef<BufferInfo> getArguments() const {
    return llvm::ArrayRef(buffers).take_front(numArguments);
  }
  llvm::ArrayRef<BufferInfo> getResults() const {
    return llvm::ArrayRef(buffers).drop_front(numArguments);
  }
};

struct Manifest {
  std::string unloadSymbol;
  std::string lastErrorSymbol;
  std::vector<EntryInfo> entries;

  static llvm::Expected<Manifest> parse(llvm::StringRef text);
  static llvm::Expected<Manifest> read(llvm::StringRef path);

  llvm::Expected<const EntryInfo &> findEntry(llvm::StringRef name) const;
};

} // namespace kiln::runtime

#endif // KILN_RUNTIME_MANIFEST_H
