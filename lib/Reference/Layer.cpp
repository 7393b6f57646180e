//===- Layer.cpp - Columns, RoPE and the cache ----------------------------===//
//
// No step here is free to be inexact, so a kernel must give the same bits.
//
//===----------------------------------------------------------------------===//

#include "Layer.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"

namespace kiln::reference {

template <typename T>
void Layer<T>::takeColumns(In x, int64_t first, int64_t step, Out part) {
  for (int64_t row = 0; row < part.rows; ++row)
    for (int64_t column = 0; column < part.columns; ++column)
      part.set(row, column, x(row, first + column * step));
}

template <typename T>
void Layer<T>::putColumns(In part, int64_t first, Out y) {
  for (int64_t row = 0; row < part.rows; ++row)
    for (int64_t column = 0; column < part.columns; ++column)
      y.set(row, first + column, part(row, column));
}

template <typename T>
void Layer<T>::repeat(In v, llvm::ArrayRef<int64_t> from,
                      llvm::ArrayRef<int64_t> to, Out y) {
  for (int64_t i = 0; i < y.size(); ++i) {
    int64_t rest = i, source = 0, stride = 1;
    for (auto [small, large] : zip(reverse(from), reverse(to))) {
      source += rest % large % small * stride;
      rest /= large;
      stride *= small;
    }
    y.set(i, v[source]);
  }
}

template <typename T>
void Layer<T>::rope(RopeOptions options, In x, In table,
                    llvm::ArrayRef<int64_t> positions, Out y) {
  auto round = [&](T value) {
    return options.roundProducts ? roundTo(y.type, value) : value;
  };
  bool fuses = !options.roundProducts && getInfo(x.type).bits == 16 &&
               getInfo(table.type).bits == 16;
  auto addProduct = [&](T own, T cos, T turned) {
    return fuses ? multiplyAdd(own, cos, turned) : round(own * cos) + turned;
  };
  for (int64_t i = 0; i < x.size(); ++i)
    y.set(i, x[i]);

  int64_t pairs = table.columns / 2;
  for (auto [row, position] : llvm::enumerate(positions)) {
    bool isInTable = position >= 0 && position < table.rows;
    for (int64_t head = 0; head < x.columns; head += options.head) {
      for (int64_t i = 0; i < pairs; ++i) {
        T cos = isInTable ? round(table(position, i)) : T(NAN);
        T sin = isInTable ? round(table(position, pairs + i)) : T(NAN);
        int64_t first = head + (options.interleaved ? 2 * i : i);
        int64_t second = first + (options.interleaved ? 1 : pairs);
        T a = x(row, first), b = x(row, second);
        y.set(row, first, addProduct(a, cos, -round(b * sin)));
        y.set(row, second, addProduct(b, cos, round(a * sin)));
      }
    }
  }
}

/// What an element may hold after two rows have written it.
static float either(float, float later) { return later; }
static Interval either(Interval earlier, Interval later) {
  return hull(earlier, later);
}

template <typename T>
void Layer<T>::writeCache(CacheShape shape,
                          llvm::ArrayRef<const Matrix<T> *> parts,
                          llvm::ArrayRef<int64_t> slots, Out cache) {
  llvm::DenseSet<int64_t> written;
  for (auto [row, slot] : llvm::enumerate(slots)) {
    if (slot < 0 || slot >= shape.pages * shape.tokens)
      continue;
    bool isShared = !written.insert(slot).second;
    int64_t page = slot / shape.tokens, token = slot % shape.tokens;
    for (auto [part, x] : llvm::enumerate(parts)) {
      int64_t start = (page * parts.size() + part) * shape.tokens * shape.heads;
      for (int64_t head = 0; head < shape.heads; ++head) {
        int64_t line = start + (shape.headsFirst ? head * shape.tokens + token
                                                 : token * shape.heads + head);
        for (int64_t i = 0; i < shape.headSize; ++i) {
          T value = (*x)(row, head * shape.headSize + i);
          cache.set(line, i, isShared ? either(cache(line, i), value) : value);
        }
      }
    }
  }
}

template struct Layer<float>;
template struct Layer<Interval>;

} // namespace kiln::reference
