//===- Layer.h - Columns, RoPE and the cache, without any IR --------------===//

#ifndef KILN_LIB_REFERENCE_LAYER_H
#define KILN_LIB_REFERENCE_LAYER_H

#include "Numbers.h"

namespace kiln::reference {

struct RopeOptions {
  int64_t head = 0;
  bool interleaved = false;
  bool roundProducts = false;
};

/// A cache is [pages, parts, tokens, heads, headSize], or has heads first.
struct CacheShape {
  int64_t pages = 0, tokens = 0, heads = 0, headSize = 0;
  bool headsFirst = false;
};

/// As in Ops, results come last and already have their type and size.
template <typename T>
struct Layer {
  using In = const Matrix<T> &;
  using Out = Matrix<T> &;

  /// Takes every `step`th column from `first` on.
  static void takeColumns(In x, int64_t first, int64_t step, Out part);
  static void putColumns(In part, int64_t first, Out y);
  /// `from` and `to` are the shapes of `v` and `y`.
  static void repeat(In v, llvm::ArrayRef<int64_t> from,
                     llvm::ArrayRef<int64_t> to, Out y);
  static void rope(RopeOptions options, In x, In table,
                   llvm::ArrayRef<int64_t> positions, Out y);
  /// `cache` holds its old values.
  static void writeCache(CacheShape shape,
                         llvm::ArrayRef<const Matrix<T> *> parts,
                         llvm::ArrayRef<int64_t> slots, Out cache);
};

} // namespace kiln::reference

#endif // KILN_LIB_REFERENCE_LAYER_H
