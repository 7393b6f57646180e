//===- Product.cpp - Matrix products, and how far the tensor cores stray --===//
//
// The worst case of a long sum is no use as a bound: with K = 4096 in FP8 it is
// most of a typical result, and after a second product it is many times one.
// So the bound here is statistical. Errors of unrelated sign add as squares,
// and a sum whose terms do share a sign shows that by being large: for n terms
// with sum P and sum of squares Q, |P|/sqrt(Q) is near 1 for random signs and
// sqrt(n) for equal terms.
//
//===----------------------------------------------------------------------===//

#include "Ops.h"

#include "llvm/Support/Parallel.h"

namespace kiln::reference {

constexpr int64_t kTileRows = 4, kTileColumns = 8;

/// Vectors run along the columns, so every machine sums in the same order.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx2", "default")]]
#endif
static void multiplyTile(const double *a, const double *b, int64_t depth,
                         double *result) {
  double sums[kTileRows][kTileColumns] = {};
  for (int64_t k = 0; k < depth; ++k)
#pragma GCC unroll 4
    for (int64_t row = 0; row < kTileRows; ++row)
#pragma GCC unroll 8
      for (int64_t column = 0; column < kTileColumns; ++column)
        sums[row][column] += a[row * depth + k] * b[k * kTileColumns + column];
  std::copy_n(&sums[0][0], kTileRows * kTileColumns, result);
}

/// The sums over k of left(a[r, k]) * right(b[k, c]), in f64.
template <typename T, typename Left, typename Right>
static std::vector<double> sumProducts(const Matrix<T> &a, const Matrix<T> &b,
                                       Left left, Right right) {
  constexpr int64_t kPanelTiles = 4;
  int64_t rows = a.rows, columns = b.columns, depth = a.columns;
  std::vector<double> lhs((rows + kTileRows) * depth), sums(rows * columns);
  for (int64_t i = 0; i < a.size(); ++i)
    lhs[i] = left(a[i]);

  // A panel of b stays in the cache while all rows of a pass by.
  constexpr int64_t kPanelColumns = kPanelTiles * kTileColumns;
  int64_t panels = kernel::countBlocks(columns, kPanelColumns);
  llvm::parallelFor(0, panels, [&](int64_t panel) {
    int64_t first = panel * kPanelColumns;
    int64_t width = std::min(kPanelColumns, columns - first);
    std::vector<double> rhs(depth * kPanelColumns);
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t c = 0; c < width; ++c)
        rhs[(c / kTileColumns * depth + k) * kTileColumns + c % kTileColumns] =
            right(b(k, first + c));
    for (int64_t row = 0; row < rows; row += kTileRows)
      for (int64_t column = 0; column < width; column += kTileColumns) {
        double tile[kTileRows * kTileColumns];
        multiplyTile(lhs.data() + row * depth, rhs.data() + column * depth,
                     depth, tile);
        for (int64_t r = 0; r < std::min(kTileRows, rows - row); ++r)
          std::copy_n(&tile[r * kTileColumns],
                      std::min(kTileColumns, width - column),
                      &sums[(row + r) * columns + first + column]);
      }
  });
  return sums;
}

void multiply(Accumulation, const Matrix<float> &a, const Matrix<float> &b,
              Matrix<float> &y) {
  std::vector<double> sums =
      sumProducts(a, b, std::identity(), std::identity());
  for (int64_t i = 0; i < y.size(); ++i)
    y.set(i, float(sums[i]));
}

//===----------------------------------------------------------------------===//
// Bounds
//===----------------------------------------------------------------------===//

/// An instruction aligns its products and the running sum to the largest of
/// them, cuts each off after some bits, and cuts off their sum again.
static double boundAccumulation(Accumulation accumulation, int64_t depth,
                                double sum, double norm) {
  bool isFP8 = accumulation != Accumulation::Halves;
  double unit = isFP8 ? 0x1p-13 : 0x1p-23;
  double span =
      accumulation == Accumulation::FP8 ? std::min<int64_t>(depth, 128) : depth;
  double instructions = std::ceil(span / (isFP8 ? 32 : 16));
  double coherence = norm ? std::min(sum / norm, std::sqrt(span)) : 0;
  double ofTerms = std::sqrt(span) * (4 * norm + coherence * sum);
  double ofSums = instructions * (sum + norm);
  // The product of two scales may underflow before it meets the codes.
  double underflow = depth * (isFP8 ? 0x1p-117 : FLT_MIN);
  return unit * (ofTerms + ofSums) + underflow;
}

namespace {
/// About a row of the left operand, or a column of the right one.
struct Line {
  int64_t inexact = 0;
  bool hasNaN = false;

  void add(Interval x) {
    inexact += !x.isPoint();
    hasNaN |= x.isNaN();
  }
};
} // namespace

void multiply(Accumulation accumulation, const Matrix<Interval> &a,
              const Matrix<Interval> &b, Matrix<Interval> &y) {
  auto middle = [](Interval x) { return (double(x.low) + x.high) / 2; };
  auto sizeSquared = [](Interval x) {
    double size = std::max(-x.low, x.high);
    return size * size;
  };
  auto radiusSquared = [](Interval x) {
    double radius = (double(x.high) - x.low) / 2;
    return radius * radius;
  };
  std::vector<double> sums = sumProducts(a, b, middle, middle);
  std::vector<double> squares = sumProducts(a, b, sizeSquared, sizeSquared);
  std::vector<double> fromLeft, fromRight;
  if (!a.isExact())
    fromLeft = sumProducts(a, b, radiusSquared, sizeSquared);
  if (!b.isExact())
    fromRight = sumProducts(a, b, sizeSquared, radiusSquared);

  std::vector<Line> rows(a.rows), columns(b.columns);
  for (int64_t i = 0; i < a.size(); ++i)
    rows[i / a.columns].add(a[i]);
  for (int64_t k = 0; k < b.rows; ++k)
    for (int64_t column = 0; column < b.columns; ++column)
      columns[column].add(b(k, column));

  for (int64_t i = 0; i < y.size(); ++i) {
    Line row = rows[i / y.columns], column = columns[i % y.columns];
    double sum = std::fabs(sums[i]), norm = std::sqrt(squares[i]);
    if (row.hasNaN || column.hasNaN) {
      y.set(i, NAN);
      continue;
    }
    // With an Inf or an overflow, the order decides between Inf and NaN.
    if (!(sum + norm * std::sqrt(a.columns) < FLT_MAX)) {
      y.set(i, Interval::anything());
      continue;
    }
    // n errors add up to at most sqrt(n) times their norm. If their signs are
    // unrelated, the chance that they pass 7 times it is below 1e-10.
    auto inherit = [&](const std::vector<double> &errors, Line line) {
      if (!line.inexact)
        return 0.0;
      return std::sqrt(errors[i]) *
             std::min(std::sqrt(line.inexact), 7 + (norm ? sum / norm : 0));
    };
    double error = boundAccumulation(accumulation, a.columns, sum, norm) +
                   inherit(fromLeft, row) + inherit(fromRight, column);
    y.set(i, Interval(error ? sums[i] - error : -0.0, sums[i] + error));
  }
}

void allowOverflow(const Matrix<float> &a, const Matrix<float> &b,
                   Matrix<Interval> &y) {
  auto getLargest = [](const Matrix<float> &x) {
    double largest = 0;
    for (int64_t i = 0; i < x.size(); ++i)
      largest = std::fmax(largest, x[i]);
    return largest;
  };
  if (getLargest(a) * getLargest(b) * a.columns < FLT_MAX)
    return;
  std::vector<double> sums =
      sumProducts(a, b, std::identity(), std::identity());
  // An operand's NaN leaves no choice, and makes its sums NaN. A zero code with
  // an infinite scale is NaN only if the scale is applied first.
  for (int64_t i = 0; i < y.size(); ++i)
    if (sums[i] >= FLT_MAX)
      y.set(i, Interval::anything());
}

} // namespace kiln::reference
